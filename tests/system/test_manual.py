"""The manual's links, anchors and paths lead somewhere."""

import re

import pytest
from harness import SOURCE

PAGES = sorted([*SOURCE.glob("*.md"), *SOURCE.glob("docs/*.md")])
SOURCE_FOLDERS = (
    "client|common|daemon|debian|docs|kubernetes|monitoring|packaging|proto|systemd|tests"
)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text())


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    return re.findall(r"\]\((?!\w+://)([^)]+)\)", prose_of(page))


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    assert [link for link in links_of(page) if not leads_somewhere(page, link)] == []


@each_page
def test_paths_from_the_top_of_the_source_exist(page):
    paths = re.findall(rf"(?<![\w/.-])(?:\./)?((?:{SOURCE_FOLDERS})/[\w/.*-]*)", page.read_text())
    # Capitals stand for a name of the reader's choice.
    patterns = {re.sub(r"[A-Z]{2,}", "*", path).rstrip("./") for path in paths}
    assert sorted(pattern for pattern in patterns if not any(SOURCE.glob(pattern))) == []


def test_the_readme_lists_every_page():
    listed = {SOURCE / link.partition("#")[0] for link in links_of(SOURCE / "README.md")}
    assert {page for page in PAGES if page.name != "README.md"} - listed == set()


def test_the_recipes_for_slurm_are_the_files_that_are_tested():
    shown = re.findall(r"(?ms)^```sh\n(#!.*?)^```$", (SOURCE / "docs/slurm.md").read_text())
    assert sorted(shown) == sorted(
        path.read_text() for path in SOURCE.glob("client/examples/slurm/*")
    )
