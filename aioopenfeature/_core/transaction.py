"""The context of the request, or other unit of work, that is in progress."""

from contextvars import ContextVar
from typing import Protocol

from aioopenfeature._model.structure import NO_CONTEXT, ContextLike, EvaluationContext, as_context


class Propagator(Protocol):
    """Keeps an evaluation context for the transaction in progress."""

    def get_transaction_context(self) -> ContextLike | None: ...

    def set_transaction_context(self, transaction_context: EvaluationContext, /) -> object: ...


class ContextVarPropagator:
    """The default. A task sees the context that was set where it was started."""

    def __init__(self) -> None:
        variable = ContextVar("aioopenfeature transaction context", default=NO_CONTEXT)
        self.get_transaction_context = variable.get
        self.set_transaction_context = variable.set


class TransactionScope:
    """Sets a transaction context for a `with` block, and then puts the earlier one back."""

    __slots__ = ("_context", "_earlier", "_propagator")

    def __init__(self, propagator: Propagator, context: EvaluationContext) -> None:
        self._propagator = propagator
        self._context = context

    def __enter__(self) -> EvaluationContext:
        self._earlier = self._propagator.get_transaction_context()
        self._propagator.set_transaction_context(self._context)
        return self._context

    def __exit__(self, *exc_info: object) -> None:
        self._propagator.set_transaction_context(as_context(self._earlier))
