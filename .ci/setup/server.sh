# The stock clients and the browser that tests/server points at the flag server.

export AIOOPENFEATURE_TEST_CLIENTS="$TOOLS/clients"

command -v chromium >/dev/null || apt-get -o DPkg::Lock::Timeout=600 install --yes --quiet chromium

if [ ! -d "$TOOLS/clients/node_modules/playwright-core" ]; then
    npm install --silent --no-audit --no-fund --prefix "$TOOLS/clients" \
        @openfeature/core@1.12.0 @openfeature/web-sdk@1.10.0 @openfeature/server-sdk@1.23.0 \
        @openfeature/ofrep-web-provider@0.4.3 @openfeature/ofrep-provider@0.1.3 \
        esbuild@0.28.2 playwright-core@1.66.1
fi

# These providers pin an older openfeature-sdk, so they live apart.
[ -x "$TOOLS/clients/python/bin/python" ] ||
    uv venv --quiet --python "$(command -v python)" "$TOOLS/clients/python"
uv pip install --quiet --python "$TOOLS/clients/python/bin/python" \
    openfeature-provider-ofrep==0.3.0 gofeatureflag-python-provider==1.3.0
