"""Runs the code blocks of a Markdown page, in order, in one scratch folder.

- `python`: a script of its own. Top-level `await` is allowed.
- Any language with `title="name"`: saved as that file, for the blocks after it. Python is also
  run, and a `test_*.py` is run by pytest.
- `console`: each `$ ` line is a command that must succeed. The lines under it must appear in its
  output, in order; `...` stands for any text.
- `text`: the output of the block before it, matched in the same way.

Any other block fails. A page that needs servers says `<!-- run by tests/some/test_file.py -->`,
and that file calls `run_page` with their addresses in `env`. The same comment on the line above
one block leaves that block alone to the file that it names.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

_BLOCK = re.compile(
    r"(?:^<!-- run by (?P<owner>\S+) -->\n)?^```(?P<language>\w*)(?P<info>.*)\n"
    r"(?P<body>(?s:.*?))^```$",
    re.MULTILINE,
)
_RUN_WITH_AWAIT = """
import ast, asyncio, inspect, pathlib, sys
name = sys.argv.pop(1)
code = compile(pathlib.Path(name).read_bytes(), name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
result = eval(code)
if inspect.iscoroutine(result):
    asyncio.run(result)
"""


def blocks(page):
    return list(_BLOCK.finditer((ROOT / page).read_text(encoding="utf-8")))


def run(command, folder, env=None):
    """Run a command with this interpreter's scripts on the path, and return its output."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command,
        shell=isinstance(command, str),
        cwd=folder,
        env={**os.environ, "PATH": path, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=170,
    )
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}"
    assert "Traceback" not in done.stdout, done.stdout
    return done.stdout


def assert_shows(output, expected):
    rest = " ".join(output.split())
    for line in expected.splitlines():
        for piece in (" ".join(part.split()) for part in line.split("...")):
            assert piece in rest, f"expected {piece!r} in:\n{output}"
            rest = rest[rest.index(piece) + len(piece) :]


def run_page(page, folder, env=None):
    (folder / "examples").symlink_to(ROOT / "examples")
    output = None
    for number, block in enumerate(blocks(page)):
        language, body = block["language"], block["body"]
        if block["owner"]:
            assert Path(page).name in (ROOT / block["owner"]).read_text(encoding="utf-8")
            continue
        title = re.search(r'title="([^"]+)"', block["info"])
        name = title[1] if title else f"block_{number}.py"
        if title or language == "python":
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(body, encoding="utf-8")
        if language == "python":
            is_test = Path(name).name.startswith("test_")
            runner = ["-m", "pytest", "-q"] if is_test else ["-c", _RUN_WITH_AWAIT]
            output = run([sys.executable, *runner, name], folder, env)
        elif language == "console":
            for step in re.split(r"^\$ ", body, flags=re.MULTILINE)[1:]:
                command, expected = re.split(r"(?<!\\)\n", step, maxsplit=1)
                output = run(command, folder, env)
                assert_shows(output, expected)
        elif not title:
            assert language == "text", f"{page}: nothing runs a {language!r} block"
            assert output is not None, f"{page}: a text block must follow a block that runs"
            assert_shows(output, body)
