# Prometheus, and the exporter that it scrapes, for the test of `publish_metrics`. Sourced by .ci/run.

if ! command -v prometheus >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends prometheus
fi
uv pip install --quiet 'opentelemetry-exporter-prometheus>=0.67b1'
