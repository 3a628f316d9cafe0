"""The steps of the specification's Gherkin suites. Each pattern must match a step's whole text."""

import json
import re
from inspect import isawaitable

import anyio
import pytest
from msgspec.structs import replace

from aioopenfeature import EvaluationContext, FlagEvaluationOptions, Reason
from aioopenfeature.errors import ProviderFatalError
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider
from tests.spec.support import AsyncSpy, Living, Spy, Stub

STEPS = {}
EMAIL = "ballmer@macrosoft.com"
#: The expressions in test-flags.json, in Python.
EVALUATORS = {
    None: None,
    f"email == '{EMAIL}' ? 'zero' : ''": (
        lambda _, context: "zero" if context.attributes.get("email") == EMAIL else ""
    ),
    f"!customer && email == '{EMAIL}' && age > 10 ? 'internal' : ''": lambda _, context: (
        "internal"
        if not context.attributes.get("customer")
        and context.attributes.get("email") == EMAIL
        and context.attributes.get("age", 0) > 10
        else ""
    ),
}
INSIDER = {"fn": "Sulisław", "ln": "Świętopełk", "age": 29, "customer": False}
#: evaluation.feature uses this flag, which test-flags.json does not define.
CONTEXT_AWARE = InMemoryFlag(
    "external",
    {"internal": "INTERNAL", "external": "EXTERNAL"},
    context_evaluator=lambda _, context: "internal" if context.attributes == INSIDER else None,
)


def read_flags(definitions):
    flags = {
        key: InMemoryFlag(
            flag.get("defaultVariant"),
            flag["variants"],
            flag.get("flagMetadata"),
            "DISABLED" if flag.get("disabled") else "ENABLED",
            EVALUATORS[flag.get("contextEvaluator")],
        )
        for key, flag in definitions.items()
    }
    return {**flags, "context-aware": CONTEXT_AWARE}


class Caching(InMemoryProvider):
    """The suite expects its provider to call a repeated answer CACHED."""

    last = None

    async def resolve(self, *question):
        answer = await super().resolve(*question)
        repeated, self.last = question == self.last, question
        return replace(answer, reason=Reason.CACHED) if repeated else answer


class World:
    def __init__(self, api, flags):
        self.api, self.client, self.flags = api, api.get_client(), flags
        self.attributes = {}
        self.context = self.options = None

    async def run(self, step):
        found = [(act, m) for one, act in STEPS.items() if (m := re.fullmatch(one, step["text"]))]
        assert len(found) == 1, f"{len(found)} definitions of the step {step['text']!r}"
        [(act, match)] = found
        arguments = list(match.groups())
        if "argument" in step:
            rows = step["argument"]["dataTable"]["rows"]
            arguments.append([[cell["value"] for cell in row["cells"]] for row in rows])
        if isawaitable(result := act(self, *arguments)):
            await result

    def call(self, suffix):
        method = getattr(self.client, f"get_{self.kind}_{suffix}")
        context = self.context or EvaluationContext(None, self.attributes)
        return method(self.key, self.default, context, self.options)


def step(*patterns):
    def register(act):
        STEPS.update(dict.fromkeys(patterns, act))
        return act

    return register


def parse(kind, text):
    if text == "null":
        return None
    return text if kind.lower() == "string" else json.loads(text.replace('\\"', '"'))


def assert_same(actual, expected):
    """Equality alone would take False for 0, and 0 for 0.0."""
    assert json.dumps(actual, sort_keys=True) == json.dumps(expected, sort_keys=True)


# Providers.


@step("a (stable|stale) provider")
async def _(world, state):
    await world.api.set_provider(provider := Caching(world.flags))
    if state == "stale":
        provider.emit_provider_stale()


@step("a not ready provider")
async def _(world):
    await world.api.set_provider(Living(gate=anyio.Event()), wait=False)


@step("a (error|fatal) provider")
async def _(world, state):
    failure = ProviderFatalError() if state == "fatal" else OSError()
    with pytest.raises(type(failure)):
        await world.api.set_provider(Living(failure=failure))


@step('the provider status should be "(.*)"')
def _(world, status):
    assert world.client.get_provider_status() == status


# Evaluating.


@step(r'a (\w+)-flag with key "(.*)" and a fallback value "(.*)"')
def choose_flag(world, kind, key, default):
    world.kind, world.key, world.default = kind.lower(), key, parse(kind, default)


@step("the flag was evaluated with details(?: using the evaluation options)?")
async def evaluate(world):
    world.details = await world.call("details")
    world.value = world.details.value


@step(r'an? (\w+) flag with key "(.*)" is evaluated with (?:default value "?(.*?)"?|a null .*)')
async def _(world, kind, key, default):
    choose_flag(world, kind, key, default or "null")
    world.value = await world.call("value")


@step(
    r'an? (\w+) flag with key "(.*)" is evaluated with details and '
    r'(?:default value "?(.*?)"?|a null default value)',
    r'a non-existent (\w+) flag with key "(.*)" is evaluated with details and a fallback '
    r'value "(.*)"',
)
async def _(world, kind, key, default):
    choose_flag(world, kind, key, default or "null")
    await evaluate(world)


@step(r'a string flag with key "(.*)" is evaluated as an integer, .* a fallback value (\d+)')
async def _(world, key, default):
    choose_flag(world, "integer", key, default)
    await evaluate(world)


@step('a flag with key "(.*)" is evaluated with default value "(.*)"')
async def _(world, key, default):
    choose_flag(world, "string", key, default)
    world.value = await world.call("value")


@step("the flag was evaluated with details asynchronously")
async def _(world):
    async def meanwhile():
        world.log.append("another task")

    world.log = []
    world.client.add_hooks([AsyncSpy(log=world.log)])
    async with anyio.create_task_group() as group:
        group.start_soon(meanwhile)
        await evaluate(world)


@step("the evaluation should complete without blocking")
def _(world):
    assert world.log.index("another task") < world.log.index("spy.finally_after")


# Answers.


@step(
    r'the resolved (?:boolean|string|integer|float) value should be "?(.*?)"?',
    'the resolved (?:details value|string response) should be "(.*)"',
)
def check_value(world, text):
    assert_same(world.value, parse(world.kind, text))


@step('the variant should be "([^"]*)", and the reason should be "(.*)"')
def check_variant_and_reason(world, variant, reason):
    assert (world.details.variant, world.details.reason) == (variant, reason)


@step(
    r'the resolved \w+ details value should be "?([^"]*)"?, the variant should be "(.*)", '
    'and the reason should be "(.*)"'
)
def _(world, text, variant, reason):
    check_value(world, text)
    check_variant_and_reason(world, variant, reason)


def zipped(keys, values):
    """The suite quotes booleans as it does strings."""
    values = [{"true": True, "false": False}.get(v, v) for v in json.loads(f"[{values}]")]
    return dict(zip(json.loads(f"[{keys}]"), values, strict=True))


@step(
    "the resolved object (?:details )?value should be contain fields (.*), "
    "with values (.*), respectively"
)
def _(world, keys, values):
    assert_same(world.value, zipped(keys.replace(" and", ""), values.replace(" and", ",")))


@step('the (reason|error-code|flag key|variant) should be "([^"]*)"')
def _(world, name, expected):
    assert getattr(world.details, re.sub("[- ]", "_", name)) == expected


@step(r"the default \w+ value should be returned")
def _(world):
    assert_same(world.value, world.default)


@step('the reason should indicate an error and the error code should indicate .* with "(.*)"')
def _(world, code):
    assert (world.details.reason, world.details.error_code) == ("ERROR", code)


@step("the resolved metadata should contain")
def _(world, table):
    expected = {key: parse(kind, text) for key, kind, text in table[1:]}
    assert_same(world.details.flag_metadata, expected)


@step("the resolved metadata is empty")
def _(world):
    assert world.details.flag_metadata == {}


@step("the evaluation details should be immutable")
def _(world):
    with pytest.raises(AttributeError):
        world.details.value = None
    with pytest.raises(TypeError):
        world.details.flag_metadata["key"] = None


# Contexts.


@step("context contains keys (.*) with values (.*)")
def _(world, keys, values):
    world.attributes = zipped(keys, values)


@step('a context containing a key "(.*)", with type "(.*)" and with value "(.*)"')
def _(world, key, kind, text):
    world.attributes[key] = parse(kind, text)


@step('a context containing a key "(.*)" with null value')
def _(world, key):
    world.attributes[key] = None


@step('the resolved flag value is "(.*)" when the context is empty')
async def _(world, expected):
    world.attributes = {}
    assert await world.call("value") == expected


@step("an evaluation context with modifiable data")
def _(world):
    world.context = {"targetingKey": "u", "tags": ["a"]}
    world.client.add_hooks([Spy(adds={"tags": ["b"], "added": True})])


@step("the original evaluation context should remain unmodified")
def _(world):
    assert world.context == {"targetingKey": "u", "tags": ["a"]}


@step("a stable provider with retrievable context is registered")
async def _(world):
    await world.api.set_provider(Stub())


@step('A context entry with key "(.*)" and value "(.*)" is added to the "(.*)" level')
def add_entry(world, key, value, level):
    {
        "API": world.api.set_evaluation_context,
        "Transaction": world.api.set_transaction_context,
        "Client": world.client.set_evaluation_context,
        "Invocation": world.attributes.update,
        "Before Hooks": lambda entry: world.client.add_hooks([Spy(adds=entry)]),
    }[level]({key: value})


@step("A table with levels of increasing precedence")
def _(world, table):
    world.levels = [level for [level] in table]


@step(
    'Context entries for each level .* down to the "(.*)" level, with key "(.*)" and value "(.*)"'
)
def _(world, last, key, value):
    # Were every level given `value`, the scenario would pass in any order of merging.
    for level in world.levels[: world.levels.index(last)]:
        add_entry(world, key, f"overwritten at {level}", level)
    add_entry(world, key, value, last)


@step("Some flag was evaluated")
async def _(world):
    choose_flag(world, "boolean", "flag", "false")
    await evaluate(world)


@step('The merged context contains an entry with key "(.*)" and value "(.*)"')
def _(world, key, value):
    assert world.api.get_provider().contexts[-1].attributes[key] == value


# Hooks.


@step("a client with added hook")
def _(world):
    world.hook = Spy()
    world.client.add_hooks([world.hook])


@step('the "(.*)" hook should have been executed')
def _(world, stage):
    assert stage in world.hook.seen


@step('the "(.*)" hooks should be called with evaluation details')
def _(world, stages, table):
    for stage in stages.replace("finally", "finally_after").split(", "):
        for kind, name, text in table[1:]:
            assert_same(getattr(world.hook.seen[stage][1], name), parse(kind, text))


@step("evaluation options containing specific hooks")
def _(world):
    world.log = []
    world.options = FlagEvaluationOptions([Spy("1", world.log), AsyncSpy("2", world.log)])


@step("the specified hooks should execute during evaluation")
def _(world):
    for hook in world.options.hooks:
        assert list(hook.seen) == ["before", "after", "finally_after"]


@step("the hook order should be maintained")
def _(world):
    assert "".join(entry[0] for entry in world.log) == "122121"
