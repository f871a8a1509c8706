"""A method's name for each entry: from the comment above it, or else from its command."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator

from runner.crontab.reading import Entry

_LONGEST = 48
#: A method of such a name would hide what the class's body or the framework needs.
_TAKEN = {"caller", "cron", "thread", "on"}
#: Column headings, commands and variables that are commented out, and the marks of other tools.
_NO_TITLE = re.compile(r"(?i)^[0-9*~][\d*/,-]*\s+[\d*]|^@|^\w+=|\b(dom|mday|dow|wday)\b|\*\s+\*|\||://")
#: Commands that only prepare for the one that matters.
_PREAMBLE = re.compile(r"cd|test|\[\[?|sleep|source|\.|export|set|umask|command|if|for")
_WRAPPER = re.compile(
    r"env|exec|then|do|nice|ionice|nohup|time|timeout|flock|chronic|cronic|sudo|(ba|da|z)?sh|"
    r"python[0-9.]*|php[0-9.]*|perl|ruby|node|bundle|.*\.lock|.*\.pid"
)


def method_names(entries: Iterable[Entry]) -> Iterator[str]:
    used: set[str] = set()
    counts = Counter[str]()
    for entry in entries:
        name = base = _name(_from_heading(entry.heading) or _from_command(entry.command) or ["job"])
        while name in used:
            counts[base] += 1
            name = f"{base}_{counts[base] + 1}"
        used.add(name)
        yield name


def words_of(text: str) -> list[str]:
    """The text's words, in lower-case ASCII."""
    plain = unicodedata.normalize("NFKD", text[:1000].replace("'", "")).encode("ascii", "ignore").decode()
    return re.findall("[a-z0-9]+", plain.lower())


def _name(words: list[str]) -> str:
    name = "_".join(words)
    if len(name) > _LONGEST:
        name = name[: _LONGEST + 1].rpartition("_")[0] or name[:_LONGEST]
    # A name that starts with "on_" would answer a tag.
    is_unfit = name in _TAKEN or keyword.iskeyword(name) or re.match(r"[0-9]|on_|.$", name)
    return f"run_{name}" if is_unfit else name


def _from_heading(comments: tuple[str, ...]) -> list[str]:
    """A long comment is prose, and one in another script would leave only scraps."""
    if comments and _NO_TITLE.search(comments[-1]):
        return []
    titles = [line for line in comments if any(map(str.isalpha, line)) and not _NO_TITLE.search(line)]
    if not 0 < len(titles) <= 2:
        return []
    title = re.split(r"[.;,] | \(", titles[0].removeprefix("Ansible: "))[0]
    words = words_of(title)
    is_readable = 2 * len("".join(words)) > sum(map(str.isalnum, title)) and any(len(w) > 2 for w in words)
    return words if is_readable and len("_".join(words)) <= _LONGEST else []


def _from_command(command: str) -> list[str]:
    """The program, with a plain word that follows it. Other arguments may be secrets."""
    for part in re.split(r"&&|\|\||[;|]", command[:1000]):
        words = [word.strip("\"'(){}") for word in part.split()]
        words = [word for word in words if word]
        if not words or _PREAMBLE.fullmatch(words[0]):
            continue
        for index, word in enumerate(words):
            program = word.rpartition("/")[2]
            if word.startswith((">", "<", "#")):
                break
            if re.match(r"[-0-9]|\w+=|\$\w+$", word) or _WRAPPER.fullmatch(program):
                continue
            following = "".join(words[index + 1 : index + 2])
            action = following if re.fullmatch(r"[a-z][a-z_:-]*", following) else ""
            return words_of(f"{program.partition('.')[0]} {action}")
    return []
