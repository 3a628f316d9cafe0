"""`health()` and `to_dict()` go into a framework's response as they are."""

import pytest

from aioopenfeature import OpenFeature
from aioopenfeature.errors import PermanentError
from tests.support.sinks import USER, Flags, Store


def through_fastapi(view):
    app = pytest.importorskip("fastapi").FastAPI()
    app.get("/")(view)
    with pytest.importorskip("fastapi.testclient").TestClient(app) as client:
        return client.get("/").json()


def through_flask(view):
    app = pytest.importorskip("flask").Flask(__name__)
    app.get("/")(view)
    return app.test_client().get("/").json


@pytest.mark.parametrize("serve", [through_fastapi, through_flask])
def test_an_endpoint_can_return_them(serve):
    with OpenFeature(Flags(), exporters=[Store(PermanentError("naïve \udcff"))]) as api:
        client = api.get_sync_client()
        for _ in range(2):
            client.track("purchase", USER)
            client.flush()
        answer = serve(api.health)
        assert answer == api.health()
        assert (answer["sinks"]["store"]["delivered"], answer["sinks"]["store"]["failed"]) == (1, 1)
        stats = api.stats()["store"]
        assert serve(stats.to_dict) == stats.to_dict()
