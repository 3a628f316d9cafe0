# tests/benchmarks/peers.py runs Statsig in a network namespace, and brings its loopback up with
# `ip`. Sourced by .ci/run.

if ! command -v ip >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends iproute2
fi
