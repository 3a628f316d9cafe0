"""What the benchmarks share: taking turns, child processes, and printing ratios."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parents[2]


def interleave(rounds, contenders):
    """Run each contender once a round, in rotating order, and return each one's figures."""
    names = list(contenders)
    figures = {name: [] for name in names}
    for number in range(rounds):
        shift = number % len(names)
        for name in names[shift:] + names[:shift]:
            figures[name].append(contenders[name]())
    return figures


def in_child(module, function, *arguments):
    """Call a function of a benchmark in a fresh process, and return its JSON result."""
    done = subprocess.run(
        child_command(module, function, *arguments), cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def child_command(module, function, *arguments):
    call = f"m.{function}(*{arguments!r})"
    code = f"import json, tests.benchmarks.{module} as m; print(json.dumps({call}))"
    return [sys.executable, "-c", code]


def peak_megabytes():
    with open("/proc/self/status") as status:
        return int(status.read().split("VmHWM:")[1].split()[0]) / 1024


def show(title, unit, figures, *ratios):
    """Print medians, then each (numerator, denominator) as a ratio taken round by round."""
    print(f"\n{title}")
    for name, values in figures.items():
        print(f"  {name:44}{median(values):12,.2f} {unit}")
    for top, bottom, *note in ratios:
        each = [a / b for a, b in zip(figures[top], figures[bottom], strict=True)]
        spread = f"{median(each):.2f} ({min(each):.2f} to {max(each):.2f})"
        print(f"  {top} / {bottom}: {spread}", *filter(None, note), sep="; ", flush=True)
