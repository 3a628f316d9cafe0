import pytest

pytest.importorskip("starlette", reason="starlette is missing: the extra [server] has it")
pytest.register_assert_rewrite("tests.server.support")


@pytest.fixture
def anyio_backend():
    """The tests that ask for trio too say so themselves."""
    return "asyncio"


@pytest.fixture
def flag_file(tmp_path):
    from tests.server.support import FLAGS, write_flags

    return write_flags(tmp_path / "flags.json", FLAGS)
