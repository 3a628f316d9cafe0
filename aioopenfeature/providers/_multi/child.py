"""What a MultiProvider's strategy is given."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import attrs

from aioopenfeature._contracts.composite import Caller
from aioopenfeature._model.flags import FlagEvaluationDetails, FlagType
from aioopenfeature._model.snapshot import EMPTY
from aioopenfeature._model.status import ProviderStatus
from aioopenfeature._model.structure import EvaluationContext

#: For the children's hooks, the evaluation in progress. With None, as in a listing, none runs.
current_caller: ContextVar[Caller | None] = ContextVar(
    "aioopenfeature MultiProvider caller", default=(None, EMPTY)
)


@attrs.define(eq=False, slots=False)
class Child:
    """One provider's part in one evaluation."""

    name: str
    status: ProviderStatus
    flag_key: str
    flag_type: FlagType
    default_value: Any
    evaluation_context: EvaluationContext
    _ask: Callable[[], Awaitable[FlagEvaluationDetails[Any]]]

    async def evaluate(self) -> FlagEvaluationDetails[Any]:
        """Ask this provider, with its own hooks. A failure comes back in the details."""
        return await self._ask()
