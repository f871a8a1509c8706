"""Keeps any Python string exactly.

Databases refuse NUL characters and lone surrogates, which do turn up in tracebacks and file names.
Such a string is stored escaped, behind a mark; every other string is stored as it is.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TypeVar

MARK = "\ufdd0"  # a code point that Unicode keeps for internal use
_AWKWARD = re.compile(f"[\0\ud800-\udfff{MARK}]")

Text = TypeVar("Text", bound=str | None)


def pack(text: Text) -> Text | str:
    if text is None or (text.isascii() and "\0" not in text) or not _AWKWARD.search(text):
        return text
    return MARK + text.encode("unicode_escape").decode()


def unpack(text: Text) -> Text | str:
    if isinstance(text, str) and text[:1] == MARK:
        return text[1:].encode().decode("unicode_escape", "replace")  # a bad row must stop no one
    return text


def pack_all(texts: Sequence[str | None]) -> Sequence[str | None]:
    """`pack` for a column, at the cost of one check when none of it needs escaping."""
    whole = "".join(filter(None, texts))
    return texts if pack(whole) is whole else [pack(text) for text in texts]
