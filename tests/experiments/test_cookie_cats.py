"""Tactile Entertainment's A/B test of 90,189 Cookie Cats players, replayed through the SDK.

The expected figures were worked out from the original table with scipy and numpy alone.
"""

import csv
import gzip

import anyio
import pytest

from aioopenfeature import Delivery, FlagResolutionDetails, OpenFeature, Provider
from aioopenfeature.experiments import report
from aioopenfeature.exporters import FileExporter

pytestmark = pytest.mark.slow

FORMATS = ["jsonl", "csv", "parquet"]
#: The two means, the lift with its interval in percent, and the p-value.
EXPECTED = {
    "retention_1": (0.448188, 0.442283, -1.318, -2.745, 0.131, 0.07441),
    "retention_7": (0.190201, 0.182000, -4.312, -6.889, -1.663, 0.001557),
    "rounds:sum": (52.456264, 51.298776, -2.207, -6.883, 2.704, 0.3759),
}


class AsRecorded(Provider):
    name = "as recorded"

    async def resolve(self, flag_key, default_value, evaluation_context, flag_type):
        version = evaluation_context.attributes["version"]
        return FlagResolutionDetails(value=version, variant=version)


@pytest.fixture(scope="module")
def folder(reference_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cookie-cats")

    async def replay(players):
        exporters = [FileExporter(folder / format, format) for format in FORMATS]
        delivery = Delivery(queue_size=300_000, timeout=120)
        async with OpenFeature(
            AsRecorded(), exporters=exporters, delivery=delivery, shutdown_timeout=120
        ) as api:
            client = api.get_client()
            for row in players:
                player = {"targetingKey": row["userid"], "version": row["version"]}
                await client.get_string_value("gate", "none", player)
                if rounds := int(row["sum_gamerounds"]):
                    await client.track("rounds", player, {"value": rounds})
                for day in ("retention_1", "retention_7"):
                    if row[day] == "True":
                        await client.track(day, player)

    with gzip.open(reference_data / "cookie-cats" / "cookie_cats.csv.gz", "rt") as file:
        anyio.run(replay, csv.DictReader(file))
    return folder


def ask(source, metrics, **options):
    return report(source, flag="gate", control="gate_30", metrics=metrics, **options)


def assert_gives(row, control_mean, mean, lift, low, high, p_value):
    assert (row.control_mean, row.mean) == pytest.approx((control_mean, mean), abs=1e-6)
    assert [100 * x for x in (row.lift, *row.lift_ci)] == pytest.approx([lift, low, high], abs=1e-3)
    assert float(f"{row.p_value:.4g}") == p_value
    assert row.adjusted_p_value == row.p_value


@pytest.mark.parametrize("format", FORMATS)
def test_the_reference_results_from_each_format(folder, format):
    result = ask(folder / format, EXPECTED)
    assert result.users == {"gate_30": 44_700, "gate_40": 45_489}
    assert result.srm_p_value == pytest.approx(0.008608, abs=1e-6)
    assert (any(result.excluded.values()), result.warnings) == (False, ())
    for row, expected in zip(result.results, EXPECTED.values(), strict=True):
        assert_gives(row, *expected)
    assert result.verdicts["retention_7"] == '"gate_40" is 4.3% lower than "gate_30".'


@pytest.mark.parametrize("format", FORMATS)
def test_capped_at_493_rounds(folder, format):
    # That is the 99th percentile of all players. The cap leaves out the 3,994 with no rounds.
    percentile = 100 - 90_189 / (90_189 - 3_994)
    (row,) = ask(folder / format, "rounds:sum", cap=percentile).results
    assert_gives(row, 49.135839, 48.853921, -0.574, -2.780, 1.682, 0.6152)


def test_day_7_is_not_yet_certain_for_someone_who_kept_looking(folder):
    result = ask(folder / "parquet", "retention_7", sequential=True)
    (row,) = result.results
    # gbstats gives -8.741% to +0.117% on the linear scale; ours is on the log of the ratio.
    assert row.lift_ci == pytest.approx((-0.08741, 0.00117), abs=0.0011)
    assert 0.05 < row.p_value < 0.1
    assert result.verdicts["retention_7"].startswith("No clear difference")
