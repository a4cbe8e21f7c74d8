"""The manual's links lead somewhere, and the README leads to every page."""

import re

import pytest

from scratch import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def links(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", prose))
    return [((page.parent / path).resolve() if path else page, part) for path, _, part in targets]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_to_a_file_and_a_heading(page):
    broken = [
        (path.name, part)
        for path, part in links(page)
        if not path.exists() or (part and part not in anchors(path))
    ]
    assert not broken


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links(PAGES[0])}
