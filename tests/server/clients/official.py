"""Evaluates flags with a provider for the official SDK, and prints their details as JSON."""

import json
import sys

from gofeatureflag_python_provider.options import EvaluationType, GoFeatureFlagOptions
from gofeatureflag_python_provider.provider import GoFeatureFlagProvider
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext

kind, url, key, defaults = sys.argv[1:]
if kind == "ofrep":
    provider = OFREPProvider(url, headers_factory=lambda: {"Authorization": f"Bearer {key}"})
else:
    remote = GoFeatureFlagOptions(endpoint=url, api_key=key, evaluation_type=EvaluationType.REMOTE)
    provider = GoFeatureFlagProvider(options=remote)
api.set_provider_and_wait(provider)

client, context = api.get_client(), EvaluationContext("cy", {"plan": "pro"})
types = {bool: "boolean", str: "string", int: "integer", float: "float", dict: "object"}
found = {}
for flag, default in json.loads(defaults).items():
    details = getattr(client, f"get_{types[type(default)]}_details")(flag, default, context)
    found[flag] = [details.value, details.reason, details.error_code]
api.shutdown()
print(json.dumps(found))
