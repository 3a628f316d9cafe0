"""Keeping an application's configured sinks out of its tests."""

import pytest

from aioopenfeature import Delivery, OpenFeature, api
from aioopenfeature.testing import Recorder
from tests.support.sinks import USER, Store, Tracker, track, warnings


@pytest.mark.anyio
@pytest.mark.parametrize("spooled", [False, True])
async def test_nothing_is_opened_sent_or_spooled(spooled, tmp_path, caplog):
    provider, store = Tracker(), Store(delivery=Delivery(spool=tmp_path if spooled else None))
    instance = OpenFeature(provider, exporters=[store])
    with Recorder(instance, send=False) as recorder:
        async with instance:
            await instance.add_exporter(late := Store(name="late"))
            assert await instance.get_client().get_boolean_value("flag", False, USER)
            await track(instance, "purchase")
            assert await instance.flush()
            assert await instance.persist()
            assert instance.health()["ok"]
            await instance.remove_exporter(late)
    recorder.assert_tracked("purchase")
    recorder.assert_exposed("flag")
    assert store.log == late.log == store.events == late.events == provider.events == []
    assert (list(tmp_path.iterdir()), warnings(caplog)) == ([], [])


@pytest.mark.anyio
async def test_it_holds_for_what_is_set_up_within_the_block():
    with Recorder(send=False) as recorder:
        await api.shutdown()
        api.configure(exporters=[store := Store()])
        await api.start()
        await track(api, "purchase")
        await api.shutdown()
    recorder.assert_tracked("purchase")
    assert (store.log, store.events) == ([], [])


@pytest.mark.parametrize("started", [False, True])
def test_sending_resumes_when_the_last_block_ends(started):
    instance = OpenFeature(exporters=[store := Store()])
    client = instance.get_sync_client()
    if started:
        client.track("before", USER)
    with Recorder(instance, send=False):
        with Recorder(instance, send=False):
            client.track("inner", USER)
        client.track("outer", USER)
    client.track("after", USER)
    assert client.flush()
    with instance:
        pass
    assert store.names == ["before"] * started + ["after"]


def test_send_must_be_a_bool():
    with pytest.raises(TypeError, match="send"):
        Recorder(send="no")
