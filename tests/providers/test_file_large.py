"""Many flags in one file: what they cost the garbage collector, and that they stay apart."""

import gc
import json

import pytest

from tests.providers.flag_files import SPLIT, flag, serving

pytest.importorskip("aioopenfeature.providers._file.formats")
pytestmark = [pytest.mark.anyio, pytest.mark.slow]

USER = {"targetingKey": "user-1"}


def in_flagd(variants, weights=(50, 50), **fields):
    arms = [list(arm) for arm in zip(variants, weights, strict=True)]
    return flag(variants=variants, targeting={"fractional": arms}, **fields)


def in_goff(variants, weights=(50, 50), **fields):
    shares = dict(zip(variants, weights, strict=True))
    return {"variations": variants, "defaultRule": {"percentage": shares}, **fields}


@pytest.mark.parametrize("name", ["flags.json", "flags.yaml"])
@pytest.mark.parametrize("form", [in_flagd, in_goff])
async def test_a_load_never_holds_more_than_a_few_objects_for_each_flag(tmp_path, name, form):
    flags = {f"flag-{number}": form({"a": "A", "b": "B"}) for number in range(2_000)}
    text = json.dumps({"flags": flags} if form is in_flagd else flags)
    async with serving(tmp_path / name, {"flags": {"first": flag(targeting=SPLIT)}}):
        import aioopenfeature.providers._engine.goff.compiler  # noqa: F401
    gc.collect()
    counts = [len(gc.get_objects())]

    def count(phase, _):
        if phase == "stop":
            counts.append(len(gc.get_objects()))

    gc.callbacks.append(count)
    try:
        async with serving(tmp_path / name, text) as client:
            gc.collect()
            assert await client.get_string_value("flag-1999", "?", USER) in "AB"
    finally:
        gc.callbacks.remove(count)
    assert max(counts) - counts[0] < 2 * len(flags)


@pytest.mark.parametrize("form", [in_flagd, in_goff])
async def test_flags_that_python_takes_for_equal_keep_their_own_answers(tmp_path, form):
    values = [1, True, "1", 1.5, "x" * 200, "x" * 199 + "y", {"n": 1}, {"n": True}]
    flags = {f"value-{n}": form({"a": value, "b": value}) for n, value in enumerate(values)}
    variants = {"a": "same", "b": "same"}
    flags |= {f"weight-{n}": form(variants, (n, 100 - n)) for n in range(1, 20)}
    flags |= {f"note-{n}": form(variants, metadata={"n": v}) for n, v in enumerate(values[:4])}
    async with serving(tmp_path / "flags.json", {"flags": flags}) as client:
        answers = await client.get_all_details(USER)
    assert json.dumps([answers[f"value-{n}"].value for n in range(8)]) == json.dumps(values)
    assert [answers[f"weight-{n}"].split.weights["a"] for n in range(1, 20)] == [*range(1, 20)]
    assert repr([answers[f"note-{n}"].flag_metadata["n"] for n in range(4)]) == repr(values[:4])


@pytest.mark.parametrize("note", ["\ud800", 10**30, "é"])
@pytest.mark.parametrize("key", ["flags", "metadata", "variants"])
async def test_odd_names_and_notes_are_read(tmp_path, key, note):
    content = {"flags": {key: flag(description=note)}}
    async with serving(tmp_path / "flags.json", content) as client:
        assert await client.get_string_value(key, "?") == "A"
