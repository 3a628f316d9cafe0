import re

import pytest

from tests.support.pages import ROOT, blocks, run, run_page

PAGES = ["README.md", *sorted(str(p.relative_to(ROOT)) for p in ROOT.glob("docs/**/*.md"))]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_every_code_block_runs(page, tmp_path):
    owner = re.search(r"<!-- run by (\S+) -->\n(?!```)", (ROOT / page).read_text(encoding="utf-8"))
    if owner:
        assert f'run_page("{page}"' in (ROOT / owner[1]).read_text(encoding="utf-8")
    else:
        run_page(page, tmp_path)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_tutorial_needs_only_what_it_installs(tmp_path):
    clone, shop = tmp_path / "clone", tmp_path / "shop"
    clone.mkdir()
    shop.mkdir()
    for name in ("pyproject.toml", "README.md", "aioopenfeature"):
        (clone / name).symlink_to(ROOT / name)
    env = {"PYTHONPATH": "", "TMPDIR": str(tmp_path)}
    run(["bash", "-ec", blocks("docs/tutorial.md")[0]["body"]], clone, env)
    run_page("docs/tutorial.md", shop, env, python=clone / ".venv/bin/python")


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_a_newcomers_examples_run_as_plain_files(page):
    scripts = [block["body"] for block in blocks(page) if block["language"] == "python"]
    assert scripts
    for script in scripts:
        compile(script, page, "exec")  # An `await` outside a function is a SyntaxError.


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text(encoding="utf-8").partition("## Documentation")[2]
    assert [page for page in PAGES[1:] if f"]({page})" not in table] == []


def test_the_manual_stays_short():
    pages = [page for page in PAGES if page != "docs/reference.md"]
    words = {page: len((ROOT / page).read_text(encoding="utf-8").split()) for page in pages}
    assert sum(words.values()) < 30_000, words


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)\s]+))?\)", text):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), f"{page} links to {path}"
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w\- ]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in slugs, f"{page} links to {path}#{anchor}"


def test_every_example_is_named_by_a_test_or_a_page():
    sources = [*ROOT.glob("tests/**/*.py"), *(ROOT / page for page in PAGES)]
    text = "".join(source.read_text(encoding="utf-8") for source in sources)
    examples = [p.stem for p in (ROOT / "examples").iterdir() if not p.name.startswith(("_", "."))]
    assert [name for name in examples if name not in text] == []
