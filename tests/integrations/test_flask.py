import runpy

import anyio
import pytest

pytest.importorskip("flask")

from flask import Blueprint, Flask, g, render_template, request, stream_template
from jinja2 import DictLoader

from aioopenfeature.integrations.flask import setup
from tests.integrations.support import delivered, warnings_in
from tests.support.pages import ROOT

ADA, BOB = {"x-user": "ada"}, {"x-user": "bob"}
TEMPLATES = {
    "page": "{% from 'macros' import button %}{{ button() }}",
    "macros": "{% macro button() %}"
    "{% if feature_flags.get_boolean_value('mine', false) %}new{% else %}old{% endif %}"
    "{% endmacro %}",
}


def user(request):
    return {"targeting_key": g.user}


async def async_user(request):
    return {"targeting_key": request.headers.get("x-user")}


def shop(api, context=user):
    app, client = Flask(__name__), api.get_sync_client()
    app.jinja_loader = DictLoader(TEMPLATES)
    app.before_request(lambda: setattr(g, "user", request.headers.get("x-user")))
    setup(app, api, context)
    app.get("/page", endpoint="page")(lambda: render_template("page"))
    app.get("/stream", endpoint="stream")(lambda: stream_template("page"))

    @app.get("/async")
    async def in_a_loop_of_its_own():
        return "new" if await api.get_client().get_boolean_value("mine", False) else "old"

    @app.get("/sign-in/<then>")
    def sign_in(then):
        api.set_transaction_context({"targeting_key": "eve"})
        return {"ends": "", "streams": iter([""])}[then]

    app.teardown_request(lambda error: client.track("end"))
    return app


@pytest.mark.parametrize("path", ["/page", "/stream", "/async"])
@pytest.mark.parametrize("context", [user, async_user])
def test_views_templates_and_macros_see_the_user(api, sink, path, context, caplog):
    pytest.importorskip("asgiref")
    http = shop(api, context).test_client()
    assert [http.get(path, headers=one).text for one in (ADA, BOB)] == ["new", "old"]
    # Flask tears a streamed request down twice.
    assert list(dict.fromkeys(delivered(api, sink))) == [("end", "ada"), ("end", "bob")]
    exposures = [(e.context.targeting_key, e.variant) for e in sink.events if e.kind == "feature"]
    assert exposures == [("ada", "on"), ("bob", "off")]
    assert (sink.log, caplog.records) == (["open"], [])


@pytest.mark.parametrize("context", [user, None])
@pytest.mark.parametrize(("then", "status"), [("ends", 200), ("streams", 200), ("raises", 500)])
def test_a_views_own_context_ends_with_its_request(api, sink, context, then, status):
    http = shop(api, context).test_client()
    assert http.get(f"/sign-in/{then}").status_code == status
    assert api.get_transaction_context().targeting_key is None
    http.get("/page")
    assert delivered(api, sink) == [("end", "eve"), ("end", None)]


def test_error_handlers_see_the_user(api):
    app = shop(api)
    app.register_error_handler(404, lambda error: render_template("page"))
    assert app.test_client().get("/nowhere", headers=ADA).text == "new"


def test_a_failing_context_function_does_not_fail_the_request(api, caplog):
    http = shop(api, lambda request: request.headers["x-missing"]).test_client()
    assert http.get("/page", headers=ADA).text == "old"
    assert len(warnings_in(caplog, "The context function raised")) == 1


def test_with_no_api_it_uses_the_process_wide_instance(process_wide):
    app = Flask(__name__)
    app.jinja_loader = DictLoader(TEMPLATES)
    setup(app)
    with app.app_context(), process_wide.transaction_context({"targeting_key": "ada"}):
        assert render_template("page") == "new"


def test_set_up_mistakes_raise_at_set_up(api):
    with pytest.raises(TypeError, match=r"must be a flask\.Flask, not a Blueprint"):
        setup(Blueprint("shop", __name__))
    with pytest.raises(TypeError, match="context must be a function"):
        setup(Flask(__name__), api, {})
    with pytest.raises(RuntimeError, match="already"):
        setup(shop(api))


def test_the_examples_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(ROOT / "examples/flask_app.py"))
    pages = [example["app"].test_client().get("/", headers=one).text.strip() for one in (ADA, BOB)]
    anyio.run(example["api"].stop)
    assert pages == ["Buy in one click", "Go to the checkout"]
