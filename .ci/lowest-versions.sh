#!/usr/bin/env bash
# Runs the tests of the core and of flag files on the lowest versions that pyproject.toml allows.
# It needs `uv`. Arguments, if there are any, go to pytest in place of the usual selection.
set -euo pipefail
cd "$(dirname "$0")/.."

home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT

# Only our own dependencies are held at their floors. The test tools must fit around them.
uv venv --quiet --python "$(command -v python3)" "$home/venv"
uv pip install --quiet --python "$home/venv" --resolution lowest-direct --editable '.[file]'
uv pip freeze --quiet --python "$home/venv" --exclude-editable | tee "$home/lowest.txt"
uv pip install --quiet --python "$home/venv" --constraints "$home/lowest.txt" --group core-test

if (($# == 0)); then
    set -- -n auto tests/core tests/delivery tests/spec tests/model \
        tests/providers/test_file_{evaluation,goff,mistakes,reading,rules,wrappers}.py \
        --ignore tests/delivery/test_scale.py \
        --ignore tests/core/plugins --ignore tests/model/test_third_party.py
fi
"$home/venv/bin/pytest" -q -m "" "$@"
