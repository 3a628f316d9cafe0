# The experiment report's tests: Spark, ClickHouse and BigQuery for the join, and Chromium for the HTML page.

report_packages=()
command -v java >/dev/null || report_packages+=(default-jre-headless)
command -v chromium >/dev/null || report_packages+=(chromium)
if ((${#report_packages[@]})); then
    apt-get -o DPkg::Lock::Timeout=600 update -qq
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -y -qq \
        --no-install-recommends "${report_packages[@]}" fonts-dejavu-core
fi

# Ibis supports no later Spark. It is half a gigabyte, which is why `[test]` leaves it out.
uv pip install --quiet 'pyspark>=4.0,<4.1'

# ClickHouse in the tests' own process, and what Ibis needs for it and for BigQuery's emulator.
uv pip install --quiet 'chdb>=4.6' 'clickhouse-connect>=1.14' 'ibis-framework[bigquery]'

# tea-tasting 2 needs Python 3.12, so the statistics are tested with it in a second environment.
export AIOOPENFEATURE_TEST_TEA_TASTING_2="$TOOLS/tea2/bin/python"
report_python=$(compgen -G "$HOME/.pyenv/versions/3.12*/bin/python" | tail -n 1) || report_python=3.12
uv venv --quiet --clear --python "$report_python" "$TOOLS/tea2"
uv pip install --quiet --python "$TOOLS/tea2" --editable '.[report]' 'tea-tasting>=2' \
    pytest pytest-asyncio pytest-timeout
