"""`client.js` alone. tests/test_browser_flags.py has it in a browser."""

import shutil

import pytest

from tests.server.support import SCRIPTS
from tests.support.pages import ROOT, run
from tests.support.servers import program


@pytest.mark.slow
def test_batching_and_retries(tmp_path):
    shutil.copy(ROOT / "aioopenfeature/server/client.js", tmp_path / "client.mjs")
    tests = shutil.copy(SCRIPTS / "client.test.mjs", tmp_path)
    output = run([program("node", "Node.js 20"), "--test-reporter=tap", tests], tmp_path)
    assert "# pass 18\n# fail 0\n" in output
