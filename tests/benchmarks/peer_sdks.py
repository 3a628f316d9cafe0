"""The same flag and the same event in each SDK that `peers` compares. Every key is a dummy.

The flag is on for staff, who are known by their email address, and for half of everyone else. Each
class takes the loopback collector's URL, a folder, and whether evaluations record exposures.
"""

import json

EMAIL, STAFF = "someone@mail.example", "@corp.example"
#: In seconds. Nothing is sent or polled during a run unless the benchmark asks for it.
NEVER = 3600


class Ours:
    def __init__(self, url, folder, exposures):
        from aioopenfeature import Delivery, EvaluationContext, OpenFeature, TrackingEventDetails
        from aioopenfeature.exporters import WebhookExporter
        from aioopenfeature.providers import FileProvider

        is_staff = {"ends_with": [{"var": "email"}, STAFF]}
        flag = {
            "state": "ENABLED",
            "variants": {"on": True, "off": False},
            "defaultVariant": "off",
            "targeting": {"if": [is_staff, "on", {"fractional": [["on", 50], ["off", 50]]}]},
        }
        path = folder / "flags.json"
        path.write_text(json.dumps({"flags": {"checkout": flag}}))
        kinds = ["tracking", "feature"] if exposures else ["tracking"]
        self._api = OpenFeature(
            FileProvider(path, poll_interval=0),
            exporters=[WebhookExporter(url, kinds=kinds)],
            delivery=Delivery(flush_interval=NEVER, timeout=NEVER),
            startup_timeout=NEVER,
        )
        client = self._api.get_client()
        self.track = lambda user: client.track(
            "purchase",
            EvaluationContext(user, {"plan": "pro", "country": "DE"}),
            TrackingEventDetails(9.5, {"currency": "EUR", "items": 2}),
        )
        self.evaluate = lambda user: client.get_boolean_value(
            "checkout", False, EvaluationContext(user, {"email": EMAIL, "plan": "pro"})
        )

    async def flush(self):
        assert await self._api.flush(NEVER)


class LaunchDarkly:
    def __init__(self, url, folder, exposures):
        from ldclient import Config, Context, LDClient
        from ldclient.integrations import Files

        halves = [{"variation": variation, "weight": 50_000} for variation in (0, 1)]
        is_staff = {"attribute": "email", "op": "endsWith", "values": [STAFF]}
        flag = {
            "key": "checkout",
            "on": True,
            "version": 1,
            "salt": "salt",
            "variations": [True, False],
            "rules": [{"id": "staff", "variation": 0, "clauses": [is_staff]}],
            "fallthrough": {"rollout": {"kind": "experiment", "variations": halves}},
        }
        path = folder / "flags.json"
        path.write_text(json.dumps({"flags": {"checkout": flag}}))
        self._sends_events = exposures
        config = Config(
            "dummy",
            **dict.fromkeys(["base_uri", "stream_uri", "events_uri"], url),
            update_processor_class=Files.new_data_source(paths=[str(path)]),
            diagnostic_opt_out=True,
            send_events=exposures,
            flush_interval=NEVER,
        )
        self._client = client = LDClient(config)
        self.track = lambda user: client.track(
            "purchase",
            Context.builder(user).set("plan", "pro").set("country", "DE").build(),
            {"currency": "EUR", "items": 2},
            9.5,
        )
        self.evaluate = lambda user: client.variation(
            "checkout", Context.builder(user).set("email", EMAIL).set("plan", "pro").build(), False
        )

    async def flush(self):
        if self._sends_events:
            self._client.flush()
            self._client._event_processor._wait_until_inactive()  # Its flush does not wait.


def statsig_gates():
    """Give what Statsig's SDK downloads at its start."""

    def rule(name, percent):
        return {
            **dict.fromkeys(["name", "id", "salt"], name),
            "conditions": [name],
            "passPercentage": percent,
            "returnValue": True,
            "idType": "userID",
        }

    condition = {"additionalValues": {}, "idType": "userID"}
    is_staff = {"type": "user_field", "field": "email", "operator": "str_ends_with_any"}
    gate = {
        "type": "feature_gate",
        "entity": "feature_gate",
        "salt": "salt",
        "enabled": True,
        "defaultValue": False,
        "idType": "userID",
        "version": 1,
        "rules": [rule("staff", 100), rule("everyone", 50)],
    }
    return {
        "has_updates": True,
        "time": 1,
        "feature_gates": {"checkout": gate},
        "condition_map": {
            "staff": {**condition, **is_staff, "targetValue": [STAFF]},
            "everyone": {**condition, "type": "public"},
        },
        "dynamic_configs": {},
        "layer_configs": {},
        "experiment_to_layer": {},
    }


class Statsig:
    """Only for a network namespace: it reports errors to an address that no option changes."""

    def __init__(self, url, folder, exposures):
        import statsig_python_core as statsig
        from statsig_python_core import StatsigUser

        options = statsig.StatsigOptions(
            specs_url=f"{url}/gates",
            log_event_url=url,
            id_lists_url=url,
            enable_id_lists=False,
            fallback_to_statsig_api=False,
            disable_country_lookup=True,
            disable_disk_access=True,
            specs_sync_interval_ms=NEVER * 1000,
            init_timeout_ms=60_000,
            output_log_level="error",
        )
        self._client = client = statsig.Statsig("secret-dummy", options)
        client.initialize().wait()
        quiet = statsig.FeatureGateEvaluationOptions(disable_exposure_logging=True)
        gate_options = None if exposures else quiet
        self.track = lambda user: client.log_event(
            StatsigUser(user, country="DE", custom={"plan": "pro"}),
            "purchase",
            9.5,
            {"currency": "EUR", "items": 2},
        )
        self.evaluate = lambda user: client.check_gate(
            StatsigUser(user, email=EMAIL, custom={"plan": "pro"}), "checkout", gate_options
        )

    async def flush(self):
        self._client.flush_events().wait()


class Eppo:
    """It delivers nothing. It gives each exposure to a function, which here only counts them."""

    def __init__(self, url, folder, exposures):
        import eppo_client as eppo

        self.logged = logged = []

        class Logger(eppo.AssignmentLogger):
            def log_assignment(self, event):
                logged.append(None)

        def half(variation, start):
            shard = {"salt": "salt", "ranges": [{"start": start, "end": start + 5000}]}
            return {"variationKey": variation, "shards": [shard]}

        is_staff = {"attribute": "email", "operator": "MATCHES", "value": r"@corp\.example$"}
        staff = {
            "key": "staff",
            "rules": [{"conditions": [is_staff]}],
            "splits": [{"variationKey": "on", "shards": []}],
            "doLog": False,
        }
        others = {"key": "others", "splits": [half("on", 0), half("off", 5000)], "doLog": exposures}
        flag = {
            "key": "checkout",
            "enabled": True,
            "variationType": "BOOLEAN",
            "variations": {key: {"key": key, "value": key == "on"} for key in ("on", "off")},
            "allocations": [staff, others],
            "totalShards": 10_000,
        }
        document = {
            "createdAt": "2026-01-01T00:00:00Z",
            "format": "SERVER",
            "environment": {"name": "benchmark"},
            "flags": {"checkout": flag},
        }
        flags = eppo.Configuration(flags_configuration=json.dumps(document).encode())
        config = eppo.ClientConfig(
            api_key="dummy",
            base_url=url,
            assignment_logger=Logger(),
            poll_interval_seconds=None,
            is_graceful_mode=False,
            initial_configuration=flags,
        )
        client = eppo.init(config)
        self.evaluate = lambda user: client.get_boolean_assignment(
            "checkout", user, {"email": EMAIL, "plan": "pro"}, False
        )

    async def flush(self):
        pass
