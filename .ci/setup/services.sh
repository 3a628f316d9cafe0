# Servers for the tests of the PostgreSQL, SQS, Kinesis and BigQuery exporters. Sourced by .ci/run.
# Kafka's mock cluster comes with confluent-kafka, and the Pub/Sub stand-in is in the tests.

if ! compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq postgresql
fi
if [ ! -x /usr/sbin/pgbouncer ]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq pgbouncer
fi

# Each emulator has a venv of its own, so that its pins do not choose the clients under test.
install_emulator() {
    local venv="$TOOLS/$1"
    shift
    [ -x "$venv/bin/python" ] || uv venv --quiet --python "$(command -v python)" "$venv"
    uv pip install --quiet --python "$venv/bin/python" "$@"
}

install_emulator moto 'moto[server]==5.2.7'
export AIOOPENFEATURE_TEST_MOTO="$TOOLS/moto/bin/python"

# Pinned, because tests/exporters/run_bqemulator.py replaces some of its private functions.
install_emulator bqemulator 'bqemulator==1.4.0' numpy
export AIOOPENFEATURE_TEST_BQEMULATOR="$TOOLS/bqemulator/bin/python"
