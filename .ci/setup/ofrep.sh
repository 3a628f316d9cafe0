# A third-party OFREP server for tests/providers, in an environment of its own.
[ -x "$TOOLS/fast-feature/bin/python" ] || uv venv --quiet "$TOOLS/fast-feature"
uv pip install --quiet --python "$TOOLS/fast-feature/bin/python" 'fast-feature[standalone,admin]==0.0.2'
mkdir -p "$TOOLS/ofrep-bin"
ln -sf "$TOOLS/fast-feature/bin/fast-feature" "$TOOLS/ofrep-bin/"
export PATH="$PATH:$TOOLS/ofrep-bin"
