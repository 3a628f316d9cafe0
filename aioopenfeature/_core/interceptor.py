"""How the test helpers and the command line step between an instance and its plugins."""

from collections.abc import Callable, Mapping

import attrs

from aioopenfeature._core.runners.provider import Resolve
from aioopenfeature._model.events import Event


@attrs.define(eq=False, kw_only=True)
class Interceptor:
    """What one helper or command changes about an instance. `Operations.intercept` applies it."""

    #: Flags that are answered here, in place of every provider. The newest interceptor wins.
    overrides: Mapping[str, Resolve] = attrs.Factory(dict)
    #: Called with every event as it is made, in the caller's thread.
    on_event: Callable[[Event], object] | None = None
    #: Whether events are kept from every sink, and exporters are left unopened.
    mutes_sinks: bool = False
    #: Called with the error of each failed `get_all_details`, in place of the usual warning.
    on_listing_error: Callable[[Exception], object] | None = None
