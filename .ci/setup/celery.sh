# The broker for the tests of the Celery integration. Sourced by .ci/run.

if ! command -v redis-server >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq redis-server
fi
