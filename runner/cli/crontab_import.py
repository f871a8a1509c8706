"""What `runner init --from-crontab` needs of this machine: the file, its users and its variables."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from runner.cli import json_input
from runner.crontab import Crontab, Note, read_crontab
from runner.crontab.names import words_of
from runner.errors import UsageError

_LONGEST_FILE = 1 << 20
#: Debian's cron gives commands the variables in these files too.
_SYSTEM_VARIABLES = ("/etc/environment", "/etc/default/locale")


def load(path: str, system: bool) -> Crontab:
    """A crontab with at least one entry."""
    if os.name != "posix":
        raise UsageError("A crontab's commands need a POSIX system.")
    name, place = json_input.name_of(path), Path(os.path.abspath(path))
    with json_input.opened(path) as stream:
        text = stream.read(_LONGEST_FILE + 1)
    if len(text) > _LONGEST_FILE:
        raise UsageError(f"{name}: it is over the limit of {_LONGEST_FILE >> 20} MiB.")
    is_system = system or place == Path("/etc/crontab") or place.parent.name == "cron.d"
    try:
        crontab = read_crontab(text, system=is_system)
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
    if not crontab.entries:
        reasons = [f" Line {note.line}: {note.text}" for note in crontab.notes if note.left_out]
        raise UsageError(f"{name} has no line that can be run, so nothing was written.{''.join(reasons[:3])}")
    crontab.notes = sorted([*crontab.notes, *_user_notes(crontab)], key=lambda note: note.line)
    return crontab


def file_and_class_names(path: str) -> tuple[str, str]:
    """Named after the crontab, so that several can share a folder."""
    words = [word[:20] for word in words_of(Path(path).name) if word not in ("cron", "crontab", "txt")]
    words = ["crontab", *words[:5]]
    return f"{'_'.join(words)}.py", "".join(map(str.capitalize, words))


def system_variables(crontab: Crontab) -> dict[str, list[str]]:
    """By file, the names that it sets and the crontab does not."""
    found = {}
    for path in _SYSTEM_VARIABLES:
        with suppress(OSError):
            names = re.findall(r"(?m)^(?:export )?(\w+)=", Path(path).read_text("utf-8", "replace"))
            if missing := [name for name in names if name not in crontab.entries[0].variables]:
                found[path] = missing
    return found


def _user_notes(crontab: Crontab) -> list[Note]:
    """One for each user, at their first line, unless that is whoever runs this."""
    import pwd

    notes = []
    for user, line in {entry.user: entry.line for entry in reversed(crontab.entries) if entry.user}.items():
        try:
            if pwd.getpwnam(user).pw_uid != os.getuid():
                needs = "" if user == "root" else ", or as root with util-linux's setpriv"
                notes.append(Note(line, f"For the lines of {user}, run the daemon as that user{needs}."))
        except KeyError:
            notes.append(Note(line, f"This machine has no user {user}, so that user's lines fail here."))
    return notes
