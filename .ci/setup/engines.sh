# The three engines that tests/providers compares ours with, and the peers of the `rules` benchmark.

export AIOOPENFEATURE_TEST_ENGINES="$TOOLS/engines"

if [ ! -d "$TOOLS/engines/node/node_modules/@openfeature/flagd-core" ]; then
    npm install --silent --no-audit --no-fund --prefix "$TOOLS/engines/node" \
        @openfeature/flagd-core@4.0.1 @openfeature/core json-logic-engine@5.0.7
fi

# GO Feature Flag's provider carries its engine. It pins an older openfeature-sdk, so it lives apart.
[ -x "$TOOLS/engines/goff/bin/python" ] ||
    uv venv --quiet --python "$(command -v python)" "$TOOLS/engines/goff"
uv pip install --quiet --python "$TOOLS/engines/goff/bin/python" gofeatureflag-python-provider==1.3.0

uv pip install --quiet openfeature-flagd-core==2.0.0 growthbook==4.1.1 'launchdarkly-server-sdk>=9.21'
