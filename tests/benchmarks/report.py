"""The experiment report on Parquet, beside a hand-written DuckDB query for the same numbers.

    python -m tests.benchmarks.report [--quick] [--released CHECKOUT] [--events N] [--rounds N]

"Full" is the report with aliases, CUPED and a segment, on as many events. "Released" is the plain
report from another checkout, on the same files. "Steps" is the plain report on a ramp of five
steps, to which users return. "Overview" decides on 20 flags that share the exposures, with the same
metrics, and "one flag" is the report on one of those.

Each run is a process of its own, so that its peak memory is its own. "Work" is the time from the
call to the numbers; "process" adds starting Python and the imports.
"""

import argparse
import json
import math
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

import duckdb

#: FileExporter's columns. A fifth of the rows are exposures, and one action in 100 is a repeat.
FEATURES = """
SELECT 'feature' AS kind, 'user' AS contextKind, 'user-' || u AS userKey,
    ms // 1000 AS creationDate, 'checkout' AS key,
    CASE WHEN hash(u) % 2 = 0 THEN 'off' ELSE 'on' END AS variation, 'true' AS value,
    i % 997 = 0 AS "default", '' AS version, 'SERVER' AS source,
    printf('5f3a9c1e7b2d4f608a1c%012x', i) AS eventId, ms AS creationDateMs,
    NULL::DOUBLE AS numericValue,
    '{{"reason":"TARGETING_MATCH","weights":{{"on":50,"off":50}},"attributes":{{"country":"c'
        || hash(u, 'country') % 20 || '"}}}}' AS assignment
FROM (SELECT i, hash(i, 'user') % {users} AS u, 1767225600000 + i * 1209600000 // {total} AS ms
      FROM range({start}, {stop}) AS r(i) WHERE i % 5 = 0)
"""
ACTIONS = """
SELECT 'tracking' AS kind, 'user' AS contextKind, 'user-' || u AS userKey,
    ms // 1000 AS creationDate, CASE WHEN i % 5 < 3 THEN 'purchase' ELSE 'view' END AS key,
    '{{"targetingKey":"user-' || u || '"}}' AS evaluationContext,
    '{{"value":' || price || '}}' AS trackingEventDetails,
    printf('5f3a9c1e7b2d4f608a1c%012x', i) AS eventId, ms AS creationDateMs, price AS value
FROM (SELECT i, hash(i, 'user') % {users} AS u, 1767225600000 + i * 1209600000 // {total} AS ms,
          (hash(i, 'price') % 10000)::DOUBLE / 100 AS price
      FROM (SELECT CASE WHEN n % 125 = 2 THEN n - 1 ELSE n END AS i
            FROM range({start}, {stop}) AS r(n) WHERE n % 5 > 0))
"""
#: For the full report, a tenth of the users are exposed as visitors, and sign in later.
VISITORS = """
SELECT * REPLACE (CASE WHEN hash(userKey) % 10 = 0 THEN 'visitor' || userKey[5:] ELSE userKey END
    AS userKey) FROM ({rows})
"""
LOGINS = """
SELECT * REPLACE (CASE WHEN login THEN '$alias' ELSE key END AS key,
    CASE WHEN login THEN '{{"previousKey":"visitor' || userKey[5:] || '"}}'
        ELSE trackingEventDetails END AS trackingEventDetails)
FROM (SELECT *, key = 'view' AND hash(userKey) % 10 = 0 AS login FROM ({rows}))
"""
#: For the ramp, the share goes up every fifth of the time, and a user's bucket stays the same.
RAMP = """
SELECT * EXCLUDE (share) REPLACE (
    CASE WHEN hash(userKey) % 100 < share THEN 'on' ELSE 'off' END AS variation,
    replace(assignment, '"on":50,"off":50', printf('"on":%d,"off":%d', share, 100 - share))
        AS assignment)
FROM (SELECT *, [1, 5, 10, 25, 50][1 + (creationDateMs - 1767225600000) // 241920000] AS share
      FROM ({rows}))
"""
#: For the overview, the exposures are shared out among 20 flags, each with its own arms.
FLAGS = """
SELECT * EXCLUDE (flag) REPLACE (flag AS key,
    CASE WHEN hash(flag || userKey) % 2 = 0 THEN 'off' ELSE 'on' END AS variation)
FROM (SELECT *, CASE WHEN hash(eventId) % 20 = 0 THEN 'checkout'
    ELSE 'flag-' || hash(eventId) % 20 END AS flag FROM ({rows}))
"""
BY_HAND = """
WITH users AS (
    SELECT userKey, min(variation) AS variant, min(creationDateMs) AS exposed
    FROM read_parquet($folder || '/feature-*')
    WHERE key = 'checkout' AND NOT "default" AND variation <> 'SdkDefault' AND userKey <> ''
    GROUP BY userKey HAVING min(variation) = max(variation)
), purchases AS (
    SELECT DISTINCT eventId, userKey, creationDateMs, value
    FROM read_parquet($folder || '/tracking-*') WHERE key = 'purchase'
), totals AS (
    SELECT variant, (count(p.userKey) > 0)::INT AS bought, coalesce(sum(value), 0) AS spent
    FROM users u LEFT JOIN purchases p ON u.userKey = p.userKey AND creationDateMs >= exposed
    GROUP BY u.userKey, variant
)
SELECT count(*), avg(bought), stddev(bought), avg(spent), stddev(spent)
FROM totals GROUP BY variant ORDER BY variant
"""


@contextmanager
def connect():
    # An in-memory database spills to `.tmp` in the current directory, unless told otherwise.
    with (
        tempfile.TemporaryDirectory() as scratch,
        duckdb.connect(config={"temp_directory": scratch}) as database,
    ):
        database.execute("SET enable_progress_bar = false")
        yield database


def generate(folder, total):
    for name in ("plain", "full", "steps", "flags"):
        os.mkdir(f"{folder}/{name}")
    with connect() as database:
        for start in range(0, total, 250_000):
            stop = min(start + 250_000, total)
            for kind, query, full in (
                ("feature", FEATURES, VISITORS),
                ("tracking", ACTIONS, LOGINS),
            ):
                rows = query.format(start=start, stop=stop, total=total, users=total // 10)
                plain = f"{folder}/plain/{kind}-{start}.parquet"
                database.sql(rows).write_parquet(plain)
                for name, change in (("steps", RAMP), ("flags", FLAGS)):
                    path = f"{folder}/{name}/{kind}-{start}.parquet"
                    if kind == "feature":
                        database.sql(change.format(rows=rows)).write_parquet(path)
                    else:
                        os.link(plain, path)
                rows = full.format(rows=rows)
                database.sql(rows).write_parquet(f"{folder}/full/{kind}-{start}.parquet")


def by_hand():
    from scipy.stats import ttest_ind_from_stats

    def run(folder):
        with connect() as database:
            off, on = database.execute(BY_HAND, {"folder": folder}).fetchall()
        numbers = [off[0], on[0]]
        for n in (1, 3):
            arms = (*off[n : n + 2], off[0], *on[n : n + 2], on[0])
            numbers += off[n], on[n], ttest_ind_from_stats(*arms, equal_var=False).pvalue
        return numbers

    return run


def by_report(steps=1, **options):
    import ibis.backends.duckdb  # noqa: F401
    import pandas  # noqa: F401
    import tea_tasting  # noqa: F401

    from aioopenfeature.experiments import report

    def run(folder):
        result = report(
            folder, flag="checkout", control="off", metrics=["purchase", "purchase:sum"], **options
        )
        assert len(result.splits) == steps
        numbers = list(result.users.values())
        for row in result.results:
            numbers += row.control_mean, row.mean, row.p_value
        return numbers

    return run


def by_overview():
    by_report()  # For its imports.
    from aioopenfeature.experiments import overview

    def run(folder):
        result = overview(folder, metrics=["purchase", "purchase:sum"])
        assert [len(flag.report.results) for flag in result.flags] == [2] * 20
        return []

    return run


FOLDERS = {"full": "full", "steps": "steps", "one flag": "flags", "overview": "flags"}
WAYS = {
    "by hand": by_hand,
    "report": by_report,
    "full": lambda: by_report(cuped="7d", segments=["country"]),
    "steps": lambda: by_report(steps=5),
    "one flag": by_report,
    "overview": by_overview,
    "released": by_report,
}


def work(way, folder):
    run = WAYS[way]()
    wall, cpu = time.perf_counter(), time.process_time()
    numbers = run(f"{folder}/{FOLDERS.get(way, 'plain')}")
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / 1e6 * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps({"numbers": numbers, "work": wall, "cpu": cpu, "memory": megabytes}))


def in_process(*arguments, checkout=None):
    environment = os.environ | {"PYTHONPATH": checkout} if checkout else None
    command = [sys.executable, "-P", __file__, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment).stdout


def measure(total, rounds, released):
    runs = {way: [] for way in WAYS if released or way != "released"}
    with tempfile.TemporaryDirectory() as folder:
        in_process("--generate", folder, str(total))
        for _ in range(rounds):
            for way in runs:
                checkout = released if way == "released" else None
                started = time.perf_counter()
                run = json.loads(in_process("--work", way, folder, checkout=checkout))
                runs[way].append(run | {"process": time.perf_counter() - started})
    pairs = zip(runs["report"][0]["numbers"], runs["by hand"][0]["numbers"], strict=True)
    if not all(math.isclose(ours, theirs, rel_tol=1e-6) for ours, theirs in pairs):
        raise SystemExit(f"the numbers differ: {runs}")
    figures = {}
    for way, results in runs.items():
        found = {k: statistics.median(r[k] for r in results) for k in ("work", "cpu", "process")}
        figures[way] = found = found | {"memory": max(r["memory"] for r in results)}
        print(
            f"{total:>10,} events  {way:8} work {found['work']:5.2f} s  CPU {found['cpu']:5.2f} s  "
            f"process {found['process']:5.2f} s  peak {found['memory']:5,.0f} MB"
        )
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one small run, to see that it works")
    parser.add_argument("--released", metavar="CHECKOUT", help="also run the report from there")
    parser.add_argument("--events", type=int, default=10_000_000, help="the size of the larger run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--work", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--generate", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        return work(*arguments.work)
    if arguments.generate:
        return generate(arguments.generate[0], int(arguments.generate[1]))
    sizes, rounds = (
        ([20_000], 1)
        if arguments.quick
        else ([arguments.events // 10, arguments.events], arguments.rounds)
    )
    figures = [measure(total, rounds, arguments.released) for total in sizes]
    ours, theirs = figures[-1]["report"], figures[-1]["by hand"]
    print("Both ways gave the same numbers.")
    if not arguments.quick:
        for what in ("work", "process"):
            print(
                f"{what}: {ours[what] / theirs[what]:.2f} times the hand-written query, "
                f"{ours[what] / figures[0]['report'][what]:.1f} times the smaller run"
            )
        print(f"CPU: full is {figures[-1]['full']['cpu'] / ours['cpu']:.2f} times plain")
        for what in ("work", "cpu"):
            print(
                f"{what}: five steps are {figures[-1]['steps'][what] / ours[what]:.2f} times plain"
            )
            overview, one = figures[-1]["overview"][what], figures[-1]["one flag"][what]
            print(
                f"{what}: the overview is {overview / ours[what]:.2f} times plain, and "
                f"{overview / one:.2f} times the report on one of its flags"
            )
        if arguments.released:
            print(
                f"CPU: plain is {ours['cpu'] / figures[-1]['released']['cpu']:.2f} times released"
            )


if __name__ == "__main__":
    main()
