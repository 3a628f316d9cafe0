# arq, for the test of its recipe. Sourced by .ci/run.
# It needs an older client of Redis than Celery does, so it has a folder of its own.

export AIOOPENFEATURE_TEST_ARQ="$TOOLS/arq"
uv pip install --quiet --target "$AIOOPENFEATURE_TEST_ARQ" 'arq>=0.28'
