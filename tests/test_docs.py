"""The manual's examples run, print what they say, and its links lead somewhere."""

import re

import pytest
from manual_pages import DOCS, ROOT, anchor_of
from support import write

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run -->\n)?```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)


def named(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


@named([page for page in PAGES if blocks(page)])
def test_examples_run_and_print_what_follows_them(page, script, tmp_path):
    for _, source, _ in blocks(page):
        compile(source, page.name, "exec")
        if file := re.match(r"# (\S+\.py)\n", source):  # the reader is told to save it
            write(tmp_path / file[1], source)
    runnable = [(source, output) for skipped, source, output in blocks(page) if not skipped]
    program = script("\n".join(source for source, _ in runnable))
    assert program.wait() == 0, program.err
    for _, output in runnable:
        assert output in program.out


@named(PAGES)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in map(anchor_of, headings), link


@named([ROOT / "README.md", DOCS / "README.md"])
def test_the_index_leads_to_every_page(page):
    linked = re.findall(r"([\w-]+\.md)\)", page.read_text(encoding="utf-8"))
    assert {each.name for each in DOCS.glob("*.md")} - {"README.md"} <= set(linked)
