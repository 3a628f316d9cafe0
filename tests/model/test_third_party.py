"""Values from numpy, pandas and pydantic, none of which the package imports."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from aioopenfeature import EvaluationContext, Flag, OpenFeature, TrackingEventDetails
from aioopenfeature.testing import FlagOverrides

np = pytest.importorskip("numpy")
pd = pytest.importorskip("pandas")
pydantic = pytest.importorskip("pydantic")


@pytest.mark.parametrize(
    ("given", "written"),
    [
        (np.int64(2**62), 2**62),
        (np.float32(0.5), 0.5),
        (np.float64("nan"), None),
        (np.longdouble(1.5), 1.5),
        (np.bool_(True), True),
        (np.str_("text"), "text"),
        (np.bytes_(b"hi"), "aGk="),
        (np.array([[1, 2], [3, 4]]), [[1, 2], [3, 4]]),
        (np.array(7), 7),
        (np.datetime64("2024-05-01T12:00:00.000000001"), "2024-05-01T12:00:00Z"),
        (np.datetime64("NaT", "ns"), None),
        ({np.int64(1): 0, np.str_("a"): 0}, {"1": 0, "a": 0}),
        (pd.Timestamp("2024-05-01 12:00+02:00"), "2024-05-01T12:00:00+02:00"),
        (pd.NaT, None),
    ],
    ids=repr,
)
def test_numpy_and_pandas_values_become_plain(given, written, caplog):
    assert repr(EvaluationContext(None, {"x": given}).to_dict()) == repr({"x": written})
    assert caplog.messages == []


@pytest.mark.parametrize(
    "given", [np.timedelta64(5, "ns"), np.timedelta64(5, "s"), np.clongdouble()]
)
def test_what_has_no_plain_form_is_left_out_whatever_its_unit(given, caplog):
    assert EvaluationContext(None, {"x": given}).attributes == {}
    assert "'x'" in caplog.text


def test_numpy_scalars_serve_as_key_and_value():
    assert (
        EvaluationContext(np.int64(7)) == EvaluationContext(np.float64(7)) == EvaluationContext(7)
    )
    values = [TrackingEventDetails(one).value for one in (np.int32(0), np.float64(1.5))]
    assert repr(values) == "[0, 1.5]"


def test_a_pydantic_model_is_a_mapping_without_its_secrets(caplog):
    class User(pydantic.BaseModel):
        joined: datetime
        credit: Decimal
        token: pydantic.SecretStr
        notes: str = pydantic.Field(exclude=True)

    user = User(joined="2024-05-01T12:00:00Z", credit="1.5", token="hunter2", notes="private")
    expected = {"joined": datetime(2024, 5, 1, 12, tzinfo=UTC), "credit": 1.5}
    assert EvaluationContext("u", {"user": user}).attributes == {"user": expected}
    assert "'user.token'" in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.anyio
async def test_a_flag_builds_pydantic_models_with_their_own_rules(anyio_backend):
    older = pytest.importorskip("pydantic.v1")

    class Strict(pydantic.BaseModel, strict=True):
        seats: int = pydantic.Field(alias="maxSeats", gt=0)
        sizes: tuple[int, ...] = (1,)

    @pydantic.dataclasses.dataclass
    class Record:
        maxSeats: pydantic.PositiveInt

    class Older(older.BaseModel):
        seats: int = older.Field(alias="maxSeats", gt=0)

    async with OpenFeature() as api:
        for model in (Strict, Record, Older):
            flag, five = Flag("limits", model(maxSeats=1)), model(maxSeats=5)
            for served, got in [({"maxSeats": 5}, five), (five, five), ({"maxSeats": 0}, None)]:
                with FlagOverrides({flag: served}, api):
                    details = await api.get_client().get_details(flag)
                assert details.value == (got or flag.default)
                assert details.error_code == (None if got else "TYPE_MISMATCH")
