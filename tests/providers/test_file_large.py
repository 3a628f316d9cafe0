"""Many flags in one file: what they cost the garbage collector, and that they stay apart."""

import gc
import json

import pytest

from aioopenfeature import EvaluationContext
from aioopenfeature.providers import FileProvider
from tests.providers.flag_files import SPLIT, flag, running, save, serving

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


async def test_flags_share_a_fixed_answer_only_if_all_of_it_is_equal(tmp_path):
    def fixed(number, value="A", **fields):
        return flag(variants={"a": value, f"own-{number}": value}, targeting=rule, **fields)

    rule = {"if": [{"var": "targetingKey"}, "a"]}
    flags = [fixed(0), fixed(1), fixed(2, 1), fixed(3, True), fixed(4, metadata={"n": 1})]
    content = {"flags": {str(number): one for number, one in enumerate(flags)}}
    provider = FileProvider(save(tmp_path / "flags.json", content))
    async with running(provider):
        answers = list((await provider.resolve_all(EvaluationContext("user-1"))).values())
    assert [answer is answers[0] for answer in answers] == [True, True, False, False, False]
    assert repr([answer.value for answer in answers[2:4]]) == "[1, True]"


@pytest.mark.parametrize("note", ["\ud800", 10**30, "é"])
@pytest.mark.parametrize("key", ["flags", "metadata", "variants"])
async def test_odd_names_and_notes_are_read(tmp_path, key, note):
    content = {"flags": {key: flag(description=note)}}
    async with serving(tmp_path / "flags.json", content) as client:
        assert await client.get_string_value(key, "?") == "A"
