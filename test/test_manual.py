"""The manual's links and paths lead somewhere, and its table of public names is true."""

import re
from importlib import import_module

import pytest

from support import ROOT
from support.manual import prose_of, public_names

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors_of(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose_of(page)))
    assert [link for link in links if not leads_somewhere(page, link)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_paths_of_sources(page):
    folders = "tile_dialect|transforms|lowering|simulator|frontend|tools|test|benchmarks"
    paths = []
    for path in re.findall(rf"`((?:{folders})/[\w/{{}},.]*)`", prose_of(page)):
        before, choices, after = re.fullmatch(r"([^{]*)\{?([^}]*)\}?(.*)", path).groups()
        paths += [before + choice + after for choice in choices.split(",")]
    assert [x for x in paths if not ((ROOT / x).exists() or (ROOT / "test" / x).exists())] == []


def test_the_public_names_are_those_that_the_modules_export():
    names = public_names()
    assert "tilec.frontend" in names
    for name, listed in names.items():
        module = import_module(name)
        assert all(hasattr(module, each) for each in listed), name
        assert sorted(getattr(module, "__all__", listed)) == sorted(listed), name
