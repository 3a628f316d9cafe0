"""Builds each real provider offline or on loopback, so that `checkout` is "B" for user `u1`."""

import itertools
import json
import os

from tests.support.http import Response

FLAGSMITH_ENVIRONMENT = {
    "api_key": "dummy",
    "name": "test",
    "project": {"segments": []},
    "identity_overrides": [],
    "updated_at": "2024-01-01T00:00:00Z",
    "feature_states": [
        {
            "feature": {"id": 1, "name": "checkout"},
            "enabled": True,
            "feature_state_value": "B",
            "featurestate_uuid": "00000000-0000-0000-0000-000000000001",
            "multivariate_feature_state_values": [],
        }
    ],
}


def flagd_flags(value):
    flag = {"state": "ENABLED", "variants": {"b": value}, "defaultVariant": "b"}
    return json.dumps({"flags": {"checkout": flag}})


def launchdarkly_flags(variation):
    flag = {"key": "checkout", "on": True, "salt": "", "variations": ["A", "B"]}
    flag |= {"version": 2 - variation, "fallthrough": {"variation": variation}}
    return json.dumps({"flags": {"checkout": flag}})


class Recipes:
    """One method for each provider. The current directory is a scratch folder."""

    def __init__(self, stub, folder, monkeypatch, clean_up):
        self.stub, self.url, self.folder = stub, stub.url, folder
        self.monkeypatch, self.clean_up = monkeypatch, clean_up
        #: The answer for each start of a path.
        self.routes = {}
        self._clock = itertools.count(1_700_000_000)
        stub.respond = self._respond

    def _respond(self, request):
        body = next((b for p, b in self.routes.items() if request.path.startswith(p)), {})
        if isinstance(body, Response):
            return body
        return Response(200, body, {"Content-Type": "application/json"})

    def posted(self, path):
        return [r.json for r in self.stub.requests if r.method == "POST" and path in r.path]

    def write(self, name, text):
        """Replace a file at once, with a later time: vendors go by that, and clocks are coarse."""
        (self.folder / "new").write_text(text)
        os.utime(self.folder / "new", (next(self._clock),) * 2)
        os.replace(self.folder / "new", self.folder / name)
        return str(self.folder / name)

    def flagd(self):
        from openfeature.contrib.provider.flagd import FlagdProvider
        from openfeature.contrib.provider.flagd.config import ResolverType

        path = self.write("flags.json", flagd_flags("B"))
        return FlagdProvider(
            resolver_type=ResolverType.FILE, offline_flag_source_path=path, deadline_ms=20
        )

    def ofrep(self):
        from openfeature.contrib.provider.ofrep import OFREPProvider

        flags = "/ofrep/v1/evaluate/flags/"
        self.routes[flags + "checkout"] = {"value": "B", "variant": "b", "reason": "SPLIT"}
        self.routes[flags + "bare"] = {"value": "B", "reason": "STATIC"}
        missing = {"errorCode": "FLAG_NOT_FOUND", "errorDetails": "no such flag"}
        self.routes[flags] = Response(404, missing, {"Content-Type": "application/json"})
        provider = OFREPProvider(self.url)
        self.clean_up(provider.session.close)
        return provider

    def env_var(self):
        from openfeature.contrib.provider.envvar import EnvVarProvider

        self.monkeypatch.setenv("checkout", "B")
        return EnvVarProvider()

    def flagsmith(self):
        from flagsmith import Flagsmith
        from flagsmith.analytics import EventProcessorConfig
        from openfeature_flagsmith.provider import FlagsmithProvider

        self.routes["/environment-document"] = FLAGSMITH_ENVIRONMENT
        self.flagsmith_client = client = Flagsmith(
            "ser.dummy",
            api_url=self.url,
            enable_local_evaluation=True,
            enable_events=True,
            event_processor_config=EventProcessorConfig(
                events_api_url=self.url, flush_interval_seconds=0.1
            ),
        )
        self.clean_up(client.__del__)
        return FlagsmithProvider(client)

    def posthog(self):
        from openfeature.contrib.provider.posthog import PostHogProvider
        from posthog import Posthog

        flag = {"key": "checkout", "enabled": True, "variant": "B"}
        self.routes["/flags"] = {
            "flags": {"checkout": flag | {"metadata": {"id": 1, "version": 1}}}
        }
        client = Posthog("dummy", host=self.url, enable_local_evaluation=False, flush_interval=0.05)
        self.clean_up(client.shutdown)
        return PostHogProvider(client)

    def unleash(self):
        from openfeature.contrib.provider.unleash import UnleashProvider
        from UnleashClient.cache import FileCache

        payload = {"type": "string", "value": "B"}
        feature = {
            "name": "checkout",
            "enabled": True,
            "strategies": [{"name": "default"}],
            "variants": [
                {"name": "b", "weight": 1000, "stickiness": "default", "payload": payload}
            ],
        }
        self.routes["/client/features"] = {"version": 1, "features": [feature]}
        cache = FileCache("test", directory=str(self.folder))
        return UnleashProvider(self.url, self.folder.name, "dummy", cache=cache)

    def launchdarkly(self):
        from ld_openfeature import Config, LaunchDarklyProvider
        from ldclient.integrations import Files

        path = self.write("flags.json", launchdarkly_flags(1))
        flags = Files.new_data_source([path], True, poll_interval=0.02, force_polling=True)
        addresses = dict.fromkeys(["base_uri", "stream_uri", "events_uri"], self.url)
        return LaunchDarklyProvider(
            Config("dummy", update_processor_class=flags, diagnostic_opt_out=True, **addresses)
        )

    def go_feature_flag(self):
        from gofeatureflag_python_provider.options import GoFeatureFlagOptions
        from gofeatureflag_python_provider.provider import GoFeatureFlagProvider

        flag = {"variations": {"b": "B"}, "defaultRule": {"variation": "b"}}
        self.routes["/v1/flag/configuration"] = {"flags": {"checkout": flag}}
        options = GoFeatureFlagOptions(endpoint=self.url, wasm_pool_size=1)
        return GoFeatureFlagProvider(options=options)

    def _split_options(self):
        path = self.write("split.yaml", "- checkout:\n    treatment: B\n")
        # The key "localhost" is Split's offline mode.
        options = {"splitFile": path, "IPAddressesEnabled": False}
        return {"SdkKey": "localhost", "ConfigOptions": options}

    def split(self):
        from split_openfeature_provider import SplitProvider

        provider = SplitProvider(self._split_options())
        self.clean_up(provider._split_client_wrapper.destroy)
        return provider

    def split_async(self):
        from split_openfeature_provider import SplitProviderAsync

        return SplitProviderAsync(self._split_options())

    def configcat(self):
        from configcat_openfeature_provider import ConfigCatProvider
        from configcatclient import ConfigCatOptions
        from configcatclient.localfiledatasource import LocalFileFlagOverrides
        from configcatclient.overridedatasource import OverrideBehaviour

        after_2020 = {
            "c": [{"u": {"a": "since", "c": 19, "d": 1577836800}}],
            "s": {"v": {"s": "C"}},
        }
        flags = {"f": {"checkout": {"t": 1, "v": {"s": "B"}, "r": [after_2020]}}}
        path = self.write("configcat.json", json.dumps(flags))
        overrides = LocalFileFlagOverrides(path, OverrideBehaviour.LocalOnly)
        options = ConfigCatOptions(base_url=self.url, flag_overrides=overrides)
        return ConfigCatProvider("dummy", options)

    def growthbook(self):
        from growthbook_openfeature_provider import GrowthBookProvider, GrowthBookProviderOptions

        self.routes["/api/features/"] = {"features": {"checkout": {"defaultValue": "B"}}}
        # Its client caches flags by key for the life of the process.
        options = GrowthBookProviderOptions(api_host=self.url, client_key=self.folder.name)
        return GrowthBookProvider(options)
