"""The manual: its code runs with no GPU, its links lead somewhere, and it leaves nothing out."""

import re
import runpy
from pathlib import Path
from types import ModuleType

import pytest

import memspace as ms
from memspace.cli import COMMANDS
from memspace.policies.cache_hints import CACHE_HINTS

ROOT = Path(__file__).parents[1]
README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def script_of(page):
    """The Python blocks, at the line numbers that they have in the page."""
    text, script = page.read_text(), ""
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n")) + block[2]
    return script


def prose_of(page):
    return BLOCK.sub("", page.read_text())


def links_of(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose_of(page)))
    parts = (target.partition("#") for target in targets if "://" not in target)
    return [((page.parent / (path or page.name)).resolve(), anchor) for path, _, anchor in parts]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*filter(script_of, PAGES)], ids=lambda page: page.name)
def test_code_runs(page, tmp_path, monkeypatch):
    script = tmp_path / f"{page.stem}.py"
    script.write_text(script_of(page))
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in links_of(page):
        assert path.exists()
        assert not anchor or anchor in anchors_of(path)


def test_readme_lists_every_page_and_example():
    wanted = {path.resolve() for path in (*DOCS.glob("*.md"), *ROOT.glob("examples/*.py"))}
    assert wanted - {path for path, _ in links_of(README)} == set()


def test_api_lists_the_public_names_and_no_others():
    borrowed = {"Any", "TYPE_CHECKING", "import_module"}
    public = {
        name
        for name, member in vars(ms).items()
        if not name.startswith("_") and not isinstance(member, ModuleType) and name not in borrowed
    }
    public |= {*ms._TOOLS, "__version__", *(f"testing.{name}" for name in ms.testing.__all__)}
    listed = re.findall(r"`ms\.((?:testing\.)?\w+)", (DOCS / "api.md").read_text())
    assert set(listed) == public


@pytest.mark.parametrize(
    ("page", "names"),
    [("api.md", [f"memspace {name}" for name in COMMANDS]), ("policies.md", list(CACHE_HINTS))],
)
def test_tables_are_whole(page, names):
    text = (DOCS / page).read_text()
    assert [name for name in names if not re.search(f'`"?{re.escape(name)}"?`', text)] == []
