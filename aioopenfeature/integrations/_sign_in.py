"""Django's default context: the user who is signed in, also when that changes during a request.

Django's `login` and `alogin`, and the authentication of Django REST framework, all assign
`request.user`. No signal covers them all, so the assignment itself is watched.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from django.utils.functional import LazyObject, empty

from aioopenfeature import EvaluationContext, OpenFeature


def signed_in_user(request: Any) -> EvaluationContext | None:
    """Give the context of a request's user. This may query the database."""
    user = getattr(request, "user", None)
    return EvaluationContext(user.pk) if user is not None and user.is_authenticated else None


@contextmanager
def following(api: OpenFeature, request: Any) -> Iterator[None]:
    """Within the block, make whoever signs in to `request` the user of the transaction context."""
    if not isinstance(request, _Watched):
        request.__class__ = _watched_subclass(request.__class__)
    token = _follower.set(_Follower(api, request))
    try:
        yield
    finally:
        _follower.reset(token)


class _Follower:
    """Keeps one request's transaction context in step with its user."""

    def __init__(self, api: OpenFeature, request: Any) -> None:
        self.request = request
        self._api = api
        #: The context that the request has, unless the application has set another.
        self._default = api.get_transaction_context()

    def follow(self) -> None:
        if _is_not_loaded(self.request.user):
            return  # Loading it would query the database, and this thread may be the loop's.
        try:
            user = signed_in_user(self.request)
        except Exception:
            return  # An application may assign any object, such as one with no primary key.
        if user is None:
            return  # What is tracked after a sign-out is still the doing of the user who left.
        current = self._api.get_transaction_context()
        if current == self._default:
            self._api.set_transaction_context(user)
        elif current.targeting_key == self._default.targeting_key:
            # The application has added attributes, and has left the choice of the user to us.
            self._api.set_transaction_context(current.merge(user))
        self._default = user


#: Held here and not on the request, so that an assignment after the response, or in a thread that
#: serves other requests too, cannot leave a user behind there.
_follower: ContextVar[_Follower | None] = ContextVar("aioopenfeature sign-ins", default=None)


class _Watched:
    """Mixed into the class of a request."""

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name == "user":
            follower = _follower.get()
            if follower is not None and follower.request is self:
                follower.follow()


@cache
def _watched_subclass(request_class: type) -> type:
    return type(request_class.__name__, (request_class, _Watched), {})


def _is_not_loaded(user: Any) -> bool:
    # `isinstance` would load a lazy object of any other kind, to learn its class.
    return issubclass(type(user), LazyObject) and user._wrapped is empty
