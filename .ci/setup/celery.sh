# Redis, the broker for the tests of Celery and the other job queues. Sourced by .ci/run.

if ! command -v redis-server >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq redis-server
fi
