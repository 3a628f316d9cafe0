# The experiment report's tests: local Spark for the join, and Chromium for the HTML page.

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
