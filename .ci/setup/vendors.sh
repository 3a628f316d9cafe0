# Providers written for the official SDK, for tests/bridge. Their latest releases pin that SDK
# to versions that exclude one another, so each version has an environment of its own.

_vendor_environment() {
    local home="$TOOLS/vendors/$1"
    [ -x "$home/bin/python" ] || uv venv --quiet --python "$(command -v python)" "$home"
    uv pip install --quiet --python "$home/bin/python" --editable . --group core-test \
        "openfeature-sdk~=$1.0" "${@:2}"
}

_vendors=(
    growthbook-openfeature-provider==0.0.6
    launchdarkly-openfeature-server==0.8.3
    openfeature-hooks-opentelemetry==0.3.1 opentelemetry-sdk
    openfeature-provider-env-var==0.1.1
    openfeature-provider-flagd==0.6.1
    openfeature-provider-ofrep==0.3.0
    openfeature-provider-posthog==0.1.125
    openfeature-provider-unleash==0.1.2
    split-openfeature-provider==1.1.0 'splitio-client[asyncio]'
)
_vendor_environment 0.9 "${_vendors[@]}" configcat-openfeature-provider==1.0.0 \
    gofeatureflag-python-provider==1.3.0 openfeature-provider-flagsmith==1.0.0
_vendor_environment 0.11 "${_vendors[@]}" configcat-openfeature-provider==1.1.0
# No vendor here: this one is for the bridge's own tests.
_vendor_environment 0.10

export AIOOPENFEATURE_TEST_VENDORS="$TOOLS/vendors"
