# The web server from which tests/providers/test_file_servers.py fetches flags. Sourced by .ci/run.

if [ ! -x /usr/sbin/nginx ]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends nginx-light
fi
