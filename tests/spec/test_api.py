"""Sections 1.1, 1.6 and 1.8: providers, domains, shutdown and instances."""

import importlib
import inspect
import logging
from enum import Enum

import anyio
import pytest

import aioopenfeature.api
from aioopenfeature import EvaluationContext, OpenFeature, ProviderEvent, ProviderStatus, Reason
from tests.spec.support import Heard, Living, Slow, Spy, Stub, settle, until

pytestmark = pytest.mark.anyio


@pytest.mark.spec("1.1.2.1", "1.1.5", "2.1.1")
async def test_a_client_follows_the_provider_that_is_set(api, client):
    for name in ("first", "second"):
        provider = Stub(name, name)
        await api.set_provider(provider)
        assert await client.get_string_value("flag", "") == name
        assert api.get_provider() is provider
        assert api.get_provider_metadata().name == name


async def test_with_no_provider_every_flag_has_its_default(client):
    details = await client.get_string_details("flag", "mine")
    assert (details.value, details.reason, details.error_code) == ("mine", Reason.DEFAULT, None)
    assert client.get_provider_status() is ProviderStatus.NOT_READY


@pytest.mark.spec("1.1.2.2", "2.4.1")
@pytest.mark.parametrize("domain", [None, "shop"])
async def test_initialize_gets_the_global_context_and_the_domain(api, domain):
    api.set_evaluation_context({"region": "eu"})
    await api.set_provider(provider := Living(), domain)
    assert provider.initialized_with == (EvaluationContext(None, {"region": "eu"}), domain)


@pytest.mark.spec("1.1.2.2")
async def test_a_provider_is_not_asked_before_it_is_initialized(api, client):
    provider = Living(gate=anyio.Event())
    await api.set_provider(provider, wait=False)
    assert (await client.get_boolean_details("flag", False)).error_code == "PROVIDER_NOT_READY"
    assert provider.contexts == []
    provider.gate.set()
    await until(lambda: client.get_provider_status() == "READY")
    assert await client.get_boolean_value("flag", False) is True


@pytest.mark.spec("1.1.2.4")
async def test_set_provider_waits_for_initialize_and_its_handlers(api):
    provider = Living(gate=anyio.Event())
    api.add_handler(ProviderEvent.PROVIDER_READY, heard := Heard())

    async def let_it_finish():
        await until(lambda: provider.life)
        assert not heard
        provider.gate.set()

    async with anyio.create_task_group() as group:
        group.start_soon(let_it_finish)
        await api.set_provider(provider)
        assert heard.names == ["stub"]


@pytest.mark.spec("1.1.2.3", "2.5.1")
async def test_a_replaced_provider_is_shut_down(api):
    await api.set_provider(old := Living())
    await api.set_provider(new := Living())
    await until(lambda: "shutdown" in old.life)
    assert (old.life, new.life) == (["initialize", "shutdown"], ["initialize"])


@pytest.mark.spec("1.1.2.3")
async def test_a_replaced_provider_first_finishes_its_evaluations(api, client):
    class Old(Slow, Living):
        pass

    async def evaluate():
        old.life.append(await client.get_string_value("flag", ""))

    await api.set_provider(old := Old("answered"))
    async with anyio.create_task_group() as group:
        group.start_soon(evaluate)
        await old.entered.wait()
        await api.set_provider(Stub("new"))
        assert await client.get_string_value("flag", "") == "new"
        old.release.set()
    await until(lambda: "shutdown" in old.life)
    assert old.life == ["initialize", "answered", "shutdown"]


async def test_setting_the_same_provider_again_changes_nothing(api):
    api.add_handler(ProviderEvent.PROVIDER_READY, heard := Heard())
    await api.set_provider(provider := Living())
    await api.set_provider(provider)
    await settle()
    assert (provider.life, heard.names) == (["initialize"], ["stub"])


async def test_a_provider_that_comes_back_is_initialized_again(api, client):
    first, second = Living("first"), Living("second")
    for provider in (first, second, first):
        await api.set_provider(provider)
    assert await client.get_string_value("flag", "") == "first"
    assert first.life == ["initialize", "shutdown", "initialize"]


@pytest.mark.spec("1.1.3", "1.1.5", "1.1.6")
async def test_a_domain_has_its_own_provider_or_else_the_default(api):
    shop, other = api.get_client("shop"), api.get_client("other")
    await api.set_provider(Stub("default", "default"))
    for name in ("first", "second"):
        await api.set_provider(Stub(name, name), "shop")
        assert await shop.get_string_value("flag", "") == name
        assert await other.get_string_value("flag", "") == "default"
        assert api.get_provider_metadata("shop").name == name
        assert api.get_provider_metadata("other").name == "default"


async def test_a_domain_may_be_an_enum_everywhere(api):
    domain = Enum("Domain", {"SHOP": "shop"}).SHOP
    await api.set_provider(provider := Stub(), domain)
    assert await api.get_client(domain).get_boolean_value("flag", False) is True
    assert api.get_provider("shop") is provider
    assert api.get_provider(domain) is provider
    assert api.get_provider_metadata(domain).name == "stub"


@pytest.mark.spec("1.1.2.3")
async def test_a_shared_provider_lives_once_until_its_last_domain_is_rebound(api):
    shared = Living()
    await api.set_provider(shared, "a")
    await api.set_provider(shared, "b")
    await api.set_provider(Stub(False), "a")
    await settle()
    assert shared.life == ["initialize"]
    assert await api.get_client("b").get_boolean_value("flag", False) is True
    await api.set_provider(Stub(False), "b")
    await api.shutdown()
    assert shared.life == ["initialize", "shutdown"]


@pytest.mark.spec("1.1.7")
@pytest.mark.parametrize("domain", [None, "", "é\ud800", 7, [], ...], ids=ascii)
async def test_get_client_never_fails(api, domain):
    await api.set_provider(Stub())
    assert await api.get_client(domain).get_boolean_value("flag", False) is True


@pytest.mark.spec("1.1.8.1", "2.4.3", "2.4.4")
@pytest.mark.parametrize(("first", "second"), [("a", "b"), (None, "b"), ("a", None)])
async def test_a_domain_scoped_provider_serves_one_domain(api, first, second):
    provider = Living()
    provider.domain_scoped = True
    await api.set_provider(provider, first)
    await api.set_provider(other := Stub(), second)
    with pytest.raises(ValueError, match="domain-scoped"):
        await api.set_provider(provider, second)
    await api.set_provider(provider, first)
    assert (api.get_provider(first), api.get_provider(second)) == (provider, other)
    assert (provider.life, provider.initialized_with[1]) == (["initialize"], first)


async def test_a_domain_scoped_provider_that_moves_learns_its_new_domain(api):
    provider = Living()
    provider.domain_scoped = True
    await api.set_provider(provider, "a")
    await api.set_provider(Stub(), "a", wait=False)
    await api.set_provider(provider, "b")
    assert provider.initialized_with[1] == "b"


@pytest.mark.spec("1.2.2")
async def test_a_client_has_immutable_metadata(api):
    metadata = api.get_client("shop", "1.2").get_metadata()
    assert (metadata.domain, metadata.version) == ("shop", "1.2")
    with pytest.raises(AttributeError):
        metadata.domain = "other"


@pytest.mark.spec("1.6.1", "2.5.1", "2.5.3")
async def test_shutdown_reaches_every_provider_once_although_one_raises(api):
    class Broken(Living):
        async def shutdown(self):
            await super().shutdown()
            raise RuntimeError("cannot close")

    providers = {None: Living(), "a": Broken(), "b": Living()}
    for domain, provider in providers.items():
        await api.set_provider(provider, domain)
    await api.shutdown()
    await api.shutdown()
    assert [one.life for one in providers.values()] == [["initialize", "shutdown"]] * 3


@pytest.mark.spec("1.6.2")
async def test_shutdown_resets_everything(api, client):
    class Propagator:
        def get_transaction_context(self):
            return EvaluationContext("propagated")

        def set_transaction_context(self, context):
            raise AssertionError("this propagator was removed")

    api.add_hooks([hook := Spy()])
    api.add_handler(ProviderEvent.PROVIDER_READY, heard := Heard())
    client.add_handler(ProviderEvent.PROVIDER_READY, heard)
    api.set_evaluation_context({"global": 1})
    api.set_transaction_context_propagator(Propagator())
    await api.set_provider(Stub("old"))
    await api.set_provider(Stub("old"), "shop")
    await api.shutdown()
    heard.clear()

    assert await api.get_client("shop").get_string_value("flag", "default") == "default"
    await api.set_provider(provider := Stub("new"))
    assert await client.get_string_value("flag", "") == "new"
    await settle()
    assert (provider.contexts, hook.log, heard.names) == ([EvaluationContext()], [], [])


@pytest.mark.spec("1.1.1")
async def test_the_process_wide_instance_is_the_same_for_every_importer():
    try:
        await aioopenfeature.api.set_provider(provider := Stub())
        assert importlib.import_module("aioopenfeature.api").get_provider() is provider
    finally:
        await aioopenfeature.api.shutdown()


@pytest.mark.spec("1.8.1")
async def test_instances_share_nothing(api, client):
    api.add_hooks([hook := Spy()])
    api.add_handler(ProviderEvent.PROVIDER_READY, heard := Heard())
    api.set_evaluation_context({"global": 1})
    await api.set_provider(Stub("mine", "mine"))
    with api.transaction_context({"transaction": 1}):
        async with OpenFeature(provider := Stub("other")) as other:
            assert await other.get_client().get_string_value("flag", "") == "other"
            await other.shutdown()
    assert (provider.contexts, hook.log, heard.names) == ([EvaluationContext()], [], ["mine"])
    assert await client.get_string_value("flag", "") == "mine"


@pytest.mark.spec("1.8.2", "1.8.3")
def test_the_module_has_the_methods_of_an_instance_and_not_its_factory():
    module, instance = aioopenfeature.api, OpenFeature()
    methods = {name for name in dir(instance) if not name.startswith("_")} - {"from_config"}
    assert set(module.__all__) == methods | {"configure", "load_config"}
    for name in methods:
        assert getattr(module, name).__func__ is getattr(OpenFeature, name)
    assert not hasattr(module, "OpenFeature")
    assert not inspect.iscoroutinefunction(module.configure)


@pytest.mark.spec("1.8.4")
async def test_a_provider_in_two_instances_at_once_is_warned_about(caplog):
    provider = Living()
    with caplog.at_level(logging.WARNING):
        async with OpenFeature(provider):
            pass
        async with OpenFeature(provider):
            assert caplog.messages == []
            async with OpenFeature(provider):
                assert "another OpenFeature instance" in caplog.text
