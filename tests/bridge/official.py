"""Providers and hooks as people write them for the official SDK."""

import threading

import pytest

pytest.importorskip("openfeature.provider")

from openfeature.flag_evaluation import FlagResolutionDetails, Reason
from openfeature.provider import AbstractProvider, Metadata

#: How long a test waits for another thread before it gives up.
PATIENCE = 20


class Official(AbstractProvider):
    """Answers every flag with `answer(flag_key, default_value, evaluation_context)`."""

    def __init__(self, answer=None, hooks=()):
        self.answer = answer or (lambda *_: FlagResolutionDetails("B", reason=Reason.STATIC))
        self.hooks = list(hooks)
        self.contexts = []
        self.threads = []

    def get_metadata(self):
        return Metadata("official")

    def get_provider_hooks(self):
        return self.hooks

    def resolve_string_details(self, flag_key, default_value, evaluation_context=None):
        self.contexts.append(evaluation_context)
        self.threads.append(threading.current_thread())
        return self.answer(flag_key, default_value, evaluation_context)

    resolve_boolean_details = resolve_integer_details = resolve_string_details
    resolve_float_details = resolve_object_details = resolve_string_details


class Living(Official):
    """Also records its life, and the events that it is given."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.life = []
        self.tracked = []

    def attach(self, on_emit):
        self.life.append("attach")
        super().attach(on_emit)

    def initialize(self, evaluation_context):
        self.life.append("initialize")
        self.initial_context = evaluation_context

    def track(self, tracking_event_name, evaluation_context=None, tracking_event_details=None):
        self.tracked.append((tracking_event_name, evaluation_context, tracking_event_details))

    def shutdown(self):
        self.life.append("shutdown")

    def detach(self):
        self.life.append("detach")
        super().detach()


def raising(error):
    def fail(*args, **kwargs):
        raise error

    return fail
