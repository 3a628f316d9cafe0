"""The commonest parts of a compiled rule.

Each is used as a bound method, which is as quick to call as a closure. But it is one object to the
garbage collector, where a closure is one for each variable, and with 10,000 flags of closures each
full collection stops the application for half a second. Nothing here may refer back to itself.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from msgspec import Struct

from aioopenfeature._model.snapshot import to_plain
from aioopenfeature._model.structure import EvaluationContext

#: Takes the scope: the evaluation context or, inside `map` and its like, a pair of the scope
#: outside and the current item.
Node: TypeAlias = Callable[[Any], Any]
#: Reports a malformed value. The message never holds the value, which may be private.
Warn: TypeAlias = Callable[[str], None]

#: A context holds tuples, dates and NaN, which a rule must see as JSON. These need no conversion.
PLAIN = frozenset({str, int, bool})


class MalformedError(Exception):
    """An operand is of no use to its operator, which then gives `result`."""

    def __init__(self, problem: str, result: bool | None = None) -> None:
        super().__init__(problem)
        self.result = result


class Part(Struct, frozen=True, gc=False):
    """A part of a compiled flag, which the garbage collector need not visit."""


class _Constant(Part, frozen=True):
    value: Any

    def run(self, *_: object) -> Any:
        return self.value


def always(value: Any) -> Callable[..., Any]:
    return _Constant(value).run


class Attribute(Part, frozen=True):
    name: str

    def run(self, context: EvaluationContext) -> Any:
        value = context._fields.get(self.name)
        return value if type(value) in PLAIN or value is None else to_plain(value)


class If(Part, frozen=True):
    holds: Node
    then: Node
    otherwise: Node

    def run(self, scope: Any) -> Any:
        return self.then(scope) if self.holds(scope) else self.otherwise(scope)


class And(Part, frozen=True):
    left: Node
    right: Node

    def run(self, scope: Any) -> Any:
        return self.left(scope) and self.right(scope)


class Or(Part, frozen=True):
    left: Node
    right: Node

    def run(self, scope: Any) -> Any:
        return self.left(scope) or self.right(scope)


class Pipe(Part, frozen=True):
    """Passes a node's value through a function."""

    source: Node
    function: Callable[[Any], Any]

    def run(self, scope: Any) -> Any:
        return self.function(self.source(scope))


class Default(Part, frozen=True):
    """Gives a node's value or, if that is absent, the fallback's."""

    preferred: Node
    fallback: Node

    def run(self, scope: Any) -> Any:
        value = self.preferred(scope)
        return self.fallback(scope) if value is None else value


class _Operation(Part, frozen=True):
    function: Callable[..., Any]
    #: The result if an operand is absent, alone in a tuple. Empty if the function decides.
    if_absent: tuple[bool | None, ...]
    warn: Warn

    def _apply(self, values: list[Any]) -> Any:
        try:
            return self.function(*values)
        except MalformedError as error:
            self.warn(str(error))
            return error.result


class Call(_Operation, frozen=True):
    """An operator's function, and its operands."""

    #: The operands, with None in the places of those that are computed.
    constants: tuple[Any, ...]
    places: tuple[int, ...]
    computed: tuple[Node, ...]

    def run(self, scope: Any) -> Any:
        values = list(self.constants)
        for place, node in zip(self.places, self.computed, strict=False):
            values[place] = value = node(scope)
            if value is None and self.if_absent:
                return self.if_absent[0]
        return self._apply(values)

    def spread(self, scope: Any) -> Any:
        """Take a lone operand that gives a list for the list of operands."""
        value = self.computed[0](scope)
        if value is None and self.if_absent:
            return self.if_absent[0]
        return self._apply(value if type(value) is list else [value])


class Comparison(_Operation, frozen=True):
    """An attribute beside a constant. When they have one type, nothing needs coercing."""

    name: str
    constant: Any
    kind: type
    shortcut: Callable[[Any, Any], bool]

    def run(self, context: EvaluationContext) -> Any:
        value = context._fields.get(self.name)
        if type(value) is self.kind:
            return self.shortcut(value, self.constant)
        if value is not None and type(value) not in PLAIN:
            value = to_plain(value)
        if value is None and self.if_absent:
            return self.if_absent[0]
        return self._apply([value, self.constant])
