"""Making what an evaluation holds fit for logs and traces."""

from aioopenfeature._model.structure import NO_CONTEXT, EvaluationContext
from aioopenfeature._wire.redact import redact, scalars


def masked(message: object, context: EvaluationContext = NO_CONTEXT) -> str:
    """Give an error's message without credentials, and without the values in `context`.

    Providers quote what they could not read, and a hook is not told which attributes are private.
    """
    return redact(message, map(str, scalars(context.to_dict())))
