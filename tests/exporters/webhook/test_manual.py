import runpy

from tests.support.pages import run_page


def test_the_manuals_receiver_takes_what_its_sender_posts(stub, tmp_path):
    env = {"WEBHOOK_URL": stub.url, "WEBHOOK_SECRET": "dummy"}
    run_page("docs/exporters-webhook.md", tmp_path, env)
    receive = runpy.run_path(str(tmp_path / "receiver.py"))["receive"]
    [request] = stub.requests
    signature, store = request.headers["X-Hub-Signature-256"], {}
    assert receive(request.body + b" ", signature, b"dummy", store) == 401
    assert [receive(request.body, signature, b"dummy", store) for _ in range(2)] == [204, 204]
    assert [event["key"] for event in store.values()] == ["purchase"]
