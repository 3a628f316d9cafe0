"""Response bodies that are generated after their handler has returned."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any, TypeVar

from aioopenfeature import OpenFeature

T = TypeVar("T")

_END: Any = object()


class BodyContext:
    """The transaction context as the handler left it, for each step of its body.

    It is set only during a step, because a server may drop a body half read, or serve another
    request on this thread between two chunks. What one step sets, the next one sees.
    """

    def __init__(self, api: OpenFeature) -> None:
        self._api = api
        self._context = api.get_transaction_context()

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *exc_info: object) -> None:
        self._swap()

    def _swap(self) -> None:
        current = self._api.get_transaction_context()
        self._api.set_transaction_context(self._context)
        self._context = current

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        with self:
            return function(*arguments)

    def chunks(self, body: Iterable[bytes]) -> Iterator[bytes]:
        iterator = self.call(iter, body)
        while (chunk := self.call(next, iterator, _END)) is not _END:
            yield chunk

    async def async_chunks(self, body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        while True:
            with self:
                chunk = await anext(body, _END)
            if chunk is _END:
                return
            yield chunk
