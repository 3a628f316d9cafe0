# The second type checker for tests/typing.
npm install --silent --no-audit --no-fund --prefix "$TOOLS/pyright" pyright@1.1.414
export PATH="$PATH:$TOOLS/pyright/node_modules/.bin"
