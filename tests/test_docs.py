"""The manual's code runs, its links lead somewhere, and its API reference is up to date."""

import re
from pathlib import Path

import pytest

from docs import write_api
from neuroforest import nn

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if code_blocks(page)], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in code_blocks(page):
        exec(compile(block, page.name, "exec"), namespace)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [(page.parent / path if path else page, anchor) for path, anchor in found]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    assert [path for path, _ in links(page) if not path.exists()] == []
    assert [(path.name, anchor) for path, anchor in links(page) if anchor and anchor not in anchors(path)] == []


def test_the_readme_leads_to_every_page():
    readme, *pages = PAGES
    assert set(pages) - {path for path, _ in links(readme)} == set()


def test_the_readmes_figures_are_those_of_the_results():
    figures = re.findall(r"\*\*\d[^*]*\*\*", prose(ROOT / "README.md"))
    results = "".join(map(prose, ROOT.glob("docs/performance*.md")))
    assert figures and [figure for figure in figures if figure not in results] == []


def test_the_api_reference_is_up_to_date():
    assert write_api.PAGE.read_text(encoding="utf-8") == write_api.render(), "run python -m docs.write_api"


def test_a_default_is_shown_by_its_value_or_else_as_it_is_written():
    assert write_api.signature("f", nn.NeuralForest.balance_penalty) == "f(x, *, smoothing=0.001)"
    assert "activation=F.relu," in write_api.signature("f", nn.FastFeedForward.__init__)


def test_the_api_reference_refuses_a_public_name_with_no_docstring(monkeypatch):
    monkeypatch.setattr(nn.NeuralForest.leaf_index, "__doc__", None)
    with pytest.raises(ValueError, match="leaf_index is public"):
        write_api.render()
