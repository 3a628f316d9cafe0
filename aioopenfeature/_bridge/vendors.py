"""What some providers need that their methods and signatures do not show."""

import attrs


@attrs.frozen
class Quirks:
    """One provider's departures from the specification."""

    #: Its async methods are the only working ones, and they use asyncio.
    needs_asyncio: bool = False
    #: A failed `initialize` returns normally, and leaves this attribute false.
    ready_attribute: str | None = None
    #: Its `shutdown` closes a client that only its constructor makes.
    single_use: bool = False
    #: Its date rules take a `datetime`, and never match the same moment as text.
    reads_datetimes: bool = False
    #: It reports changes through an `add_handler` of its own, and not through `attach`.
    own_handlers: bool = False


_KNOWN = {
    "configcat_openfeature_provider.ConfigCatProvider": Quirks(
        single_use=True, reads_datetimes=True
    ),
    "growthbook_openfeature_provider.GrowthBookProvider": Quirks(
        needs_asyncio=True, ready_attribute="initialized"
    ),
    "ld_openfeature.LaunchDarklyProvider": Quirks(single_use=True),
    "openfeature.UnleashProvider": Quirks(single_use=True, own_handlers=True),
    "split_openfeature_provider.SplitProviderAsync": Quirks(needs_asyncio=True),
}


def quirks_of(provider: object) -> Quirks:
    """Look a provider up by the top-level package and name of its class, or of a base class."""
    names = (f"{c.__module__.partition('.')[0]}.{c.__name__}" for c in type(provider).__mro__)
    return next((_KNOWN[name] for name in names if name in _KNOWN), Quirks())
