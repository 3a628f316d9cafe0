"""`record_exposure(timestamp=...)`, with which the server dates what a browser showed."""

from datetime import UTC, datetime, timedelta, timezone

import pytest

from aioopenfeature import FlagEvaluationDetails, OpenFeature
from aioopenfeature.exporters import LogExporter
from aioopenfeature.testing import Recorder

DETAILS = FlagEvaluationDetails("banner", True, "on")
USER = {"targeting_key": "ada"}
NOON = datetime(2026, 3, 1, 12, 0, 0, 250_000, tzinfo=UTC)


@pytest.mark.parametrize(
    "given", [NOON, NOON.replace(tzinfo=None), NOON.astimezone(timezone(timedelta(hours=9)))]
)
def test_an_exposure_has_the_time_that_it_was_given(given):
    with OpenFeature() as api, Recorder(api) as recorder:
        api.get_sync_client().record_exposure(DETAILS, USER, timestamp=given)
    assert recorder.assert_exposed("banner").timestamp == NOON


def test_what_is_no_time_fails_the_exposure_and_does_not_raise(caplog):
    with OpenFeature(exporters=[LogExporter(name="log")]) as api:
        api.get_sync_client().record_exposure(DETAILS, USER, timestamp="noon")
    assert (api.stats()["log"].failed, api.stats()["log"].delivered) == (1, 0)
    assert "invalid exposure: its timestamp is a str, not a datetime" in caplog.text
