import json
import traceback
from datetime import UTC, datetime
from pathlib import Path

import pytest

from aioopenfeature import Delivery, EvaluationContext, OpenFeature
from aioopenfeature import api as process_wide
from aioopenfeature._core.config.toml import read_config

FULL = """
private_attributes = ["email"]
exposure_window = 0
evaluation_timeout = 2.5
startup_timeout = 3
shutdown_timeout = 4

[provider]
plugin = "in-memory"
flags.checkout = { default_variant = "b", variants = { b = "Café" } }

[domains.billing]
plugin = "in-memory"
flags.checkout = { default_variant = "c", variants = { c = "C" } }

[[exporters]]
plugin = "file"
directory = "events"
name = "local"
kinds = ["tracking"]
delivery = { batch_size = 7 }

[delivery]
queue_size = 50

[context]
targeting_key = "service"
since = 2024-01-02T00:00:00Z
"""

PROBE = """
    {future}
    import os, pathlib, typing
    from aioopenfeature import Provider

    class Probe(Provider):
        def __init__(
            self,
            path: pathlib.Path = None,
            like: str | os.PathLike[str] | None = None,
            paths: list[pathlib.Path] = (),
            text: str | int = "",
            count: typing.Optional[int] = None,
            seconds: float = 0,
            on: bool = False,
            bare=None,
            limit: int | typing.Literal["auto"] = 0,
            {extra}
        ):
            self.options = locals()

    def fussy(url: str, how: str):
        password = url.split(":")[2].split("@")[0]
        forms = dict(whole=url, quoted=repr(url), part=password, upper=url.upper())
        raise ValueError("cannot use " + forms[how])
"""


@pytest.fixture(params=["objects", "text", "unresolvable text"])
def probe(request, install):
    """A plugin that shows its options, with each kind of annotation."""
    future = "" if request.param == "objects" else "from __future__ import annotations"
    extra = "later: Unimported = None," if request.param == "unresolvable text" else ""
    source = PROBE.format(future=future, extra=extra)
    install("acme", source, providers="probe = acme:Probe\nfussy = acme:fussy")


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "etc" / "flags.toml"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def options(write, probe):
    def options(lines):
        config = read_config(write(f'[provider]\nplugin = "probe"\n{lines}'))
        return config.arguments["provider"].options

    return options


@pytest.mark.anyio
async def test_a_file_sets_up_a_working_instance(write, tmp_path, monkeypatch):
    write(FULL)
    monkeypatch.chdir(tmp_path)
    async with OpenFeature.from_config("etc/flags.toml") as api:
        assert await api.get_client().get_string_value("checkout", "A") == "Café"
        assert await api.get_client("billing").get_string_value("checkout", "A") == "C"
        await api.get_client().track("purchase", {"email": "private", "plan": "pro"})
    [file] = [path for path in (tmp_path / "etc/events").rglob("*") if path.is_file()]
    event = json.loads(file.read_text())
    assert (event["userKey"], event["evaluationContext"]["plan"]) == ("service", "pro")
    assert "private" not in file.read_text()
    assert api.stats()["local"].delivered == 1


@pytest.mark.parametrize(
    "content",
    [
        FULL.encode(),
        FULL.encode("utf-8-sig"),
        FULL.encode("utf-16"),
        ("\ufeff" + FULL).encode("utf-16-be"),
        FULL.replace("\n", "\r\n").encode(),
        FULL.replace("\n", "\r").encode(),
    ],
    ids=["plain", "bom", "utf-16", "utf-16-be", "crlf", "cr"],
)
def test_every_key_is_read_however_the_file_was_saved(write, content):
    config = read_config(write(content))
    arguments = dict(config.arguments)
    assert arguments.pop("provider").flag("checkout").variants == {"b": "Café"}
    [exporter] = arguments.pop("exporters")
    assert (exporter.kinds, exporter.delivery) == (("tracking",), Delivery(batch_size=7))
    assert list(config.domains) == ["billing"]
    assert arguments == {
        "private_attributes": ("email",),
        "exposure_window": 0,
        "evaluation_timeout": 2.5,
        "startup_timeout": 3,
        "shutdown_timeout": 4,
        "delivery": Delivery(queue_size=50),
        "context": EvaluationContext("service", {"since": datetime(2024, 1, 2, tzinfo=UTC)}),
    }


def test_paths_are_relative_to_the_file(options, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/app")
    got = options('path = "a"\nlike = "s3://b/c"\npaths = ["../d", "/e", "~/f"]\ntext = "g"')
    assert (got["path"], got["like"], got["text"]) == (tmp_path / "etc/a", "s3://b/c", "g")
    assert got["paths"] == [tmp_path / "d", Path("/e"), Path("/home/app/f")]
    assert options('like = "b"')["like"] == tmp_path / "etc/b"


def test_a_spool_is_relative_to_the_file_and_not_to_a_links_target(write, tmp_path):
    exporter = '[[exporters]]\nplugin = "file"\ndirectory = "e"\n[exporters.delivery]\nspool = "b"'
    link = tmp_path / "link.toml"
    link.symlink_to(write(f'[delivery]\nspool = "a"\n{exporter}'))
    arguments = read_config(link).arguments
    assert arguments["delivery"].spool == tmp_path / "a"
    assert arguments["exporters"][0].delivery.spool == tmp_path / "b"


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("text", "007", "007"),
        ("count", "7", 7),
        ("seconds", "0.5", 0.5),
        ("on", "False", False),
        ("on", "1", True),
        ("bare", "7", "7"),
        ("limit", "64", 64),
        ("limit", "auto", "auto"),
        ("text", '"\n[context] ${HOME} \\1', '"\n[context] ${HOME} \\1'),
    ],
)
def test_a_variable_becomes_what_its_option_takes(options, monkeypatch, name, text, expected):
    monkeypatch.setenv("VALUE", text)
    assert repr(options(f'{name} = "${{VALUE}}"')[name]) == repr(expected)


def test_variables_have_defaults_an_escape_and_reach_every_depth(options, monkeypatch):
    monkeypatch.setenv("A", "a")
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.delenv("UNSET", raising=False)
    got = options(
        'bare = { k = ["${A}-${A:-x}", "${UNSET:-x}", "${EMPTY:-y}", "${EMPTY}", "$${A} $A $$"] }'
    )
    assert got["bare"] == {"k": ["a-a", "x", "y", "", "${A} $A $$"]}


FILE = '[[exporters]]\nplugin = "file"\ndirectory = "events"\n'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[provder]", "unknown key 'provder' (did you mean 'provider'?)"),
        ("startup_timout = 1", "unknown key 'startup_timout' (did you mean 'startup_timeout'?)"),
        ("[delivery]\nqueue = 1", "unknown option 'queue' (did you mean 'queue_size'?)"),
        (FILE + FILE + "knids = []", "exporters #2: the exporter plugin 'file' of aioopenfeature"),
        (FILE + "delivery.retry = 1", "unknown option 'retry' (did you mean 'retry_for'?)"),
        (FILE + "delivery = 1", "exporters #1: expected a table"),
        ('[provider]\nplugn = "file"', 'provider: needs plugin = "...", and has only: plugn'),
        ('[provider]\nplugin = "nope"', "provider: unknown provider plugin 'nope'"),
        ("[provider]\nplugin = 1", "plugin must be a string"),
        ('provider = "file"', "provider: expected a table"),
        ('[domains.a]\nplugin = "file"', "domains.a: the provider plugin 'file' of aioopenfeature"),
        ('[domains]\nplugin = "file"', "[domains.NAME]"),
        ('[exporters]\nplugin = "file"', "double brackets"),
        ('[context]\nprivate_attributes = ["email"]', "move it above the first table"),
        (FILE + "shutdown_timeout = 1", "move it above the first table"),
        ('[server]\nprivate_attributes = ["email"]', "server: private_attributes is a setting"),
        ("server = 1", "server: expected a table"),
        ('private_attributes = "email"', "private_attributes must be a list"),
        ('startup_timeout = "5s"', "startup_timeout must be a number"),
        ("[delivery]\nqueue_size = 0", "delivery: queue_size must be at least 1"),
        ('[delivery]\nspool = ""', "spool must not be empty"),
        ('[delivery]\nspool = "C:\\temp\\new"', "put backslashes in 'single quotes'"),
        ('[delivery]\nspool = "C:\\Users"', "put backslashes in 'single quotes'"),
        (
            '[context]\na = "${UNSET_A}"\nb = ["${UNSET_B}"]',
            "not set: UNSET_A (for context.a), UNSET_B (for context.b #1)",
        ),
        ('[context]\na = "${OPEN"', "context.a: write ${NAME}"),
        ("startup_timeout = ${T}", "put a variable in quotes"),
        ("\n[provider]\nplugin = \u201cfile\u201d", "line 3, column 10); use straight quotes"),
        ("startup_timeout\u00a0= 1", "invisible character"),
        ('\n[context]\ncity = "Zürich"'.encode("latin-1"), "line 3 is not UTF-8"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(write, content, message):
    path = write(content)
    with pytest.raises(ValueError, match=r"flags\.toml: ") as raised:
        read_config(path)
    assert message in str(raised.value)


def test_a_missing_file_or_extra_keeps_its_kind_of_error(write, install, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.toml"):
        read_config(tmp_path / "absent.toml")
    install("acme", "import acme_absent", providers="needy = acme:Needy")
    with pytest.raises(ImportError, match=r"flags\.toml: provider: .*acme_absent"):
        read_config(write('[provider]\nplugin = "needy"'))


@pytest.mark.parametrize(
    "content",
    [
        *(
            f'[provider]\nplugin = "fussy"\nurl = "${{SECRET}}"\nhow = "{how}"'
            for how in ("whole", "quoted", "part", "upper")
        ),
        '[provider]\nplugin = "${SECRET}"',
        '[delivery]\noverflow = "${SECRET}"',
        FILE + 'kinds = ["${SECRET}"]',
    ],
)
def test_no_error_repeats_the_value_of_a_variable(write, install, monkeypatch, content):
    install("acme", PROBE.format(future="", extra=""), providers="fussy = acme:fussy")
    monkeypatch.setenv("SECRET", "db://app:hunter2@inside\n")
    with pytest.raises(ValueError, match=r"\$\{SECRET\}") as raised:
        read_config(write(content))
    assert raised.value.__context__ is None
    assert "hunter2" not in "".join(traceback.format_exception(raised.value)).lower()


IN_MEMORY = 'plugin = "in-memory"\n'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"[providers.billing]\n{IN_MEMORY}", "[domains.NAME]"),
        (f'[[providers]]\n{IN_MEMORY}domain = "billing"', "[domains.NAME]"),
        (f"[[provider]]\n{IN_MEMORY}", "[domains.NAME]"),
        (f'[provider]\n{IN_MEMORY}domain = "billing"', "[domains.NAME]"),
        (f"[provider.billing]\n{IN_MEMORY}", "[domains.NAME]"),
        (f"[provider]\n{IN_MEMORY}[provider.billing]\n{IN_MEMORY}", "[domains.NAME]"),
        (f"[provider]\n{IN_MEMORY}[provider.domains.billing]\n{IN_MEMORY}", "[domains.NAME]"),
        (f"[domains.billing.provider]\n{IN_MEMORY}", "[domains.NAME]"),
        (f"[[domains]]\n{IN_MEMORY}", "[domains.NAME]"),
        (f"[domains.shop.eu]\n{IN_MEMORY}", "if it has a dot"),
        (FILE + "batch_size = 5", "'batch_size': it belongs under [delivery], or in delivery = {"),
        (f'[provider]\n{IN_MEMORY}spool = "spool"', "'spool': it belongs under [delivery]"),
        ('[context.attributes]\nplan = "pro"', "directly under [context]"),
        ('[context]\ntargeting-key = "a"', "'targeting-key' (did you mean 'targeting_key'?)"),
        ('[context]\ntargetingkey = "a"', "did you mean 'targeting_key'?"),
        ("[context]\ntargeting_key = 1.5", "targeting_key must be a string"),
    ],
)
def test_a_likely_guess_at_the_layout_is_told_the_right_one(write, content, message):
    with pytest.raises(ValueError, match=r"flags\.toml: ") as raised:
        OpenFeature.from_config(write(content))
    assert message in str(raised.value)


def test_the_parent_of_a_linked_folder_is_the_one_that_the_system_finds(tmp_path):
    release = tmp_path / "releases" / "5"
    release.mkdir(parents=True)
    (tmp_path / "current").symlink_to(release)
    (release / "flags.toml").write_text('[delivery]\nspool = "../spool"')
    spool = read_config(tmp_path / "current" / "flags.toml").arguments["delivery"].spool
    assert Path(spool).resolve() == (tmp_path / "releases" / "spool").resolve()


def test_a_default_name_does_not_depend_on_how_the_files_path_is_spelt(write):
    path = write(FILE)
    (path.parent / "sub").mkdir()
    direct, detour = map(OpenFeature.from_config, [path, path.parent / "sub" / ".." / path.name])
    assert list(direct.stats()) == list(detour.stats())


@pytest.mark.anyio
async def test_a_file_sets_up_the_process_wide_instance(write, tmp_path):
    routed = FULL.replace('kinds = ["tracking"]', 'accept = ["check*"]')
    try:
        client = process_wide.get_client("billing")
        process_wide.configure(before_send=lambda event: event.replace(variant="kept"))
        process_wide.load_config(write(f'exposure_attributes = ["plan"]\n{routed}'))
        assert await client.get_string_value("checkout", "A", {"plan": "pro"}) == "C"
        assert await process_wide.get_client().get_all_details() != {}
    finally:
        await process_wide.shutdown()
    [file] = [path for path in (tmp_path / "etc/events").rglob("*") if path.is_file()]
    event = json.loads(file.read_text())
    assert (event["variation"], event["assignment"]["attributes"]) == ("kept", {"plan": "pro"})
    with pytest.raises(ValueError, match=r"flags\.toml: the targeting key cannot be private"):
        process_wide.load_config(write('private_attributes = ["targetingKey"]'))


@pytest.mark.parametrize("content", ["", "\ufeff\r\n", "# To do\n"])
def test_an_empty_file_warns(write, caplog, content):
    OpenFeature.from_config(write(content))
    [message] = caplog.messages
    assert "flags.toml is empty" in message


def test_numbers_and_booleans_are_read_as_variables_hold_them(options):
    got = options('count = "007\\n"\nseconds = ".5"\non = " TRUE "')
    assert (got["count"], got["seconds"], got["on"]) == (7, 0.5, True)
    with pytest.raises(ValueError, match="on must be true or false"):
        options('on = "maybe"')


def test_only_a_process_that_serves_needs_the_servers_variables(write, monkeypatch):
    monkeypatch.delenv("KEY", raising=False)
    path = write('[server]\napi_keys = ["${KEY}"]\nmax_events_per_minute = "${LIMIT:-60}"')
    OpenFeature.from_config(path)
    with pytest.raises(ValueError, match=r"flags\.toml: .*not set: KEY \(for server.api_keys #1"):
        _ = read_config(path).server
    monkeypatch.setenv("KEY", "007")
    assert read_config(path).server == {"api_keys": ["007"], "max_events_per_minute": 60}
    assert read_config(write(FILE)).server == {}
