"""Ctrl-C reaches the application, whichever of our tasks is running when it comes."""

import pytest

from tests.support.sinks import run_script


@pytest.mark.parametrize("place", ["open", "export"])
def test_ctrl_c_inside_a_plugin_ends_the_program_and_its_event_is_delivered(backend, place):
    out, log = run_script(
        f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        presses = [signal.SIGINT]

        class Interrupted(Store):
            async def {place}(self, *arguments):
                while presses:
                    signal.raise_signal(presses.pop())
                await super().{place}(*arguments)

        api = OpenFeature(exporters=[store := Interrupted()], delivery=Delivery(flush_interval=0))
        async def main():
            await track(api, "a")
            with anyio.fail_after(30):
                await never()
        try:
            run(main)
        except KeyboardInterrupt:
            print(store.names, counts(api))
        """,
        backend=backend,
    )
    assert (out, log) == (["['a'] (1, 0, 0, 0)"], [])
