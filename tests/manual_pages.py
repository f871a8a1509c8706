"""Reading the manual's pages, for the tests that hold them to the product."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def sections(page):
    """The text under each heading below the title, by its anchor."""
    _, *parts = re.split(r"^##+ (.*)\n", page.read_text(encoding="utf-8"), flags=re.M)
    return {anchor_of(heading): text for heading, text in zip(parts[::2], parts[1::2], strict=True)}


def fenced(text, language):
    """The code blocks of that language, less those that follow `<!-- not run -->`."""
    found = re.findall(rf"^(<!-- not run -->\n)?```{language}\n(.*?)^```$", text, re.M | re.S)
    return [block for skipped, block in found if not skipped]


def is_shown(quote, said):
    """Whether each line of the quote is in what was said. `...` stands for any text."""
    for line in quote.splitlines():
        pieces = (r"\s+".join(map(re.escape, piece.split())) for piece in line.split("..."))
        if not re.search(".*".join(pieces), said):
            return False
    return True


def assert_shown(quote, said):
    for line in quote.splitlines():
        assert is_shown(line, said), f"{line!r} is not in:\n{said}"
