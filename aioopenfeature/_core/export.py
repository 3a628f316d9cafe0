"""The transaction context as it may leave the process, in the message of a job."""

from aioopenfeature._core.lifetime.runtime import Runtime
from aioopenfeature._model.structure import EvaluationContext, as_context


def exportable_context(runtime: Runtime) -> EvaluationContext:
    """Give the transaction context less the private attributes, which no broker may hold."""
    context = as_context(runtime.propagator.get_transaction_context())
    private = runtime.dispatcher.private_attributes
    return context if private is None else private.remove_from(context)
