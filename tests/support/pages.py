"""Runs the code blocks of a Markdown page, in order, in one scratch folder.

- `python`: a script of its own. Top-level `await` is allowed.
- Any language with `title="name"`: saved as that file, for the blocks after it. Python is also
  run, unless a command on the page names it, and a `test_*.py` is run by pytest.
- `console`: each `$ ` line is a command that must succeed. The lines under it must appear in its
  output, in order; `...` stands for any text. A block that is only `$ uvicorn ... --port 8000`
  serves the next block, on a free port, and is then stopped as by Ctrl-C.
- `text`: the output of the block before it, matched in the same way.

Any other block fails. A page that needs servers says `<!-- run by tests/some/test_file.py -->`,
and that file calls `run_page` with their addresses in `env`. The same comment on the line above
one block leaves that block alone to the file that it names.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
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


def _options(folder, env, python):
    path = f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"
    return {
        "cwd": folder,
        "env": {**os.environ, "PATH": path, **(env or {})},
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "encoding": "utf-8",
    }


def run(command, folder, env=None, python=sys.executable):
    """Run a command with an interpreter's scripts on the path, and return its output."""
    shell = isinstance(command, str)
    done = subprocess.run(command, shell=shell, timeout=170, **_options(folder, env, python))
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}"
    assert "Traceback" not in done.stdout, done.stdout
    return done.stdout


@contextmanager
def _serving(command, folder, env, python):
    """Run uvicorn on a port that the system chooses, and give its address."""
    command = command.replace("--port 8000", "--port 0").split()
    with subprocess.Popen(command, **_options(folder, env, python)) as server:
        try:
            log = ""
            while not (address := re.search(r"running on http://(\S+)", log)):
                line = server.stdout.readline()
                assert line, f"{command} did not start:\n{log}"
                log += line
            yield address[1]
        finally:
            server.send_signal(signal.SIGINT)
            log += server.stdout.read()
        assert "Traceback" not in log, log


def assert_shows(output, expected):
    rest = " ".join(output.split())
    for line in expected.splitlines():
        for piece in (" ".join(part.split()) for part in line.split("...")):
            assert piece in rest, f"expected {piece!r} in:\n{output}"
            rest = rest[rest.index(piece) + len(piece) :]


def _steps(console):
    """Split a console block into its commands, each with the output that it shows."""
    steps = re.split(r"^\$ ", console, flags=re.MULTILINE)[1:]
    return [re.split(r"(?<!\\)\n", step, maxsplit=1) for step in steps]


def run_page(page, folder, env=None, python=sys.executable):
    (folder / "examples").symlink_to(ROOT / "examples")
    consoles = [block["body"] for block in blocks(page) if block["language"] == "console"]
    named = {word for body in consoles for command, _ in _steps(body) for word in command.split()}
    output = server = None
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
            if name not in named:
                is_test = Path(name).name.startswith("test_")
                runner = ["-m", "pytest", "-q"] if is_test else ["-c", _RUN_WITH_AWAIT]
                output = run([python, *runner, name], folder, env, python)
        elif language == "console" and re.fullmatch(r"\$ uvicorn .* --port 8000\n", body):
            server = body.removeprefix("$ ")
        elif language == "console":
            with ExitStack() as stack:
                if server:
                    address = stack.enter_context(_serving(server, folder, env, python))
                    body, server = body.replace("127.0.0.1:8000", address), None
                for command, expected in _steps(body):
                    output = run(command, folder, env, python)
                    assert_shows(output, expected)
        elif not title:
            assert language == "text", f"{page}: nothing runs a {language!r} block"
            assert output is not None, f"{page}: a text block must follow a block that runs"
            assert_shows(output, body)
    assert server is None, f"{page}: no block uses the server"
