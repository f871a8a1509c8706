"""Read a crontab as Debian's cron does, with the additions of cronie and the BSDs."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from urllib.parse import quote

from runner.crontab.times import carried_times
from runner.errors import UsageError, brief
from runner.schedules import resolve_zone

_LONGEST_LINE = 10_000
_MOST_LINES = 10_000
_VARIABLE = re.compile(r"""("[^"=]+"|'[^'=]+'|[^\s="']+)\s*=\s*(.*)""")
_TIMES = re.compile(r"-?(@every\s+\S+|@\S+|(?:\S+\s+){4}\S+)(?:\s+(.*))?")
_USER = re.compile(r"([A-Za-z_][\w.@-]*\$?)(?:\s+(.*))?", re.ASCII)
#: A command that starts so shows that the file has a user column. CERN's `root` takes options.
_USUAL_USER = re.compile(r"(root|www-data|nobody|apache)\s+[^\s-]")
_FLOCK_GIVES_UP = re.compile(r"\bflock(?:\s+-\S+){0,4}?\s+(?:-[a-z]{0,4}[nw]|--(?:nb|nonblock|wait|timeout))")


@dataclass(frozen=True)
class Note:
    """What differs from cron at one line."""

    line: int
    text: str
    left_out: bool = False


@dataclass(frozen=True)
class Entry:
    """A line that runs a command."""

    line: int
    times: str
    command: str
    input: str
    user: str | None
    variables: dict[str, str]
    zone: str | None
    delay_minutes: int
    may_overlap: bool
    #: The comments directly above it.
    heading: tuple[str, ...]


@dataclass
class Crontab:
    entries: list[Entry] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    #: Comments, and the lines that were left out, by line number.
    comments: dict[int, str] = field(default_factory=dict)


class _LeftOut(Exception):
    """The line cannot be carried over. The message says why."""


def read_crontab(text: str, *, system: bool) -> Crontab:
    """`system` says that a user's name stands before each command, as in /etc/crontab.

    A bad entry is left out. A bad variable raises `UsageError`, since commands might do harm without it.
    """
    if "\0" in text:
        raise UsageError("it is not UTF-8 text. Save it as UTF-8.")
    reader, lines = _Reader(system), text.removesuffix("\n").split("\n")
    if len(lines) > _MOST_LINES:
        raise UsageError(f"it is over the limit of {_MOST_LINES:,} lines.")
    for number, line in enumerate(lines, start=1):
        try:
            if len(line) > _LONGEST_LINE:
                raise UsageError(f"it is over the limit of {_LONGEST_LINE:,} characters.")
            reader.read(number, line.lstrip())
        except UsageError as error:
            raise UsageError(f"line {number}: {error}") from None
    return reader.crontab


class _Reader:
    def __init__(self, system: bool) -> None:
        self.crontab = Crontab()
        self._system = system
        self._variables: dict[str, str] = {}
        self._heading: list[str] = []
        self._number = 0
        self._remarks: list[str] = []

    def read(self, number: int, line: str) -> None:
        if line.startswith("#"):
            self.crontab.comments[number] = line.strip("# \t")
            self._heading.append(self.crontab.comments[number])
            return
        self._number, self._remarks = number, []
        try:
            if variable := _VARIABLE.fullmatch(line):
                self._set(variable[1].strip("\"'"), _unquoted(variable[2].rstrip(" \t")))
            elif line:
                self.crontab.entries.append(self._entry(line))
        except _LeftOut as reason:
            self.crontab.comments[number] = line
            self.crontab.notes.append(Note(number, f"Left out. {reason}", left_out=True))
        else:
            self.crontab.notes += [Note(number, remark) for remark in self._remarks]
        self._heading = []

    def _set(self, name: str, value: str) -> None:
        if name == "LOGNAME":
            self._remarks.append("cron ignores LOGNAME in a crontab, and so does this file.")
            return
        if name == "MAILTO" and value:
            to = quote(value.replace(" ", ""), "@,", errors="replace") if "@" in value else "ADDRESS"
            self._remarks.append(
                "MAILTO sends nothing here. To be mailed each failure with its output, start the daemon with "
                f"--notify 'mailtos://USER:PASSWORD@SERVER?to={to}'."
            )
        elif name == "CRON_TZ" and value:
            resolve_zone(value, name)
            self._remarks.append("The lines below fire in this zone, as in cronie. Debian's cron ignores it.")
        elif name == "TZ":
            self._remarks.append("TZ reaches the commands, but as in cron it does not move their times.")
        elif name == "RANDOM_DELAY" and _minutes(value):
            self._remarks.append("RANDOM_DELAY became jitter, which picks a new delay for each run.")
        self._variables = self._variables | {name: value}

    def _entry(self, line: str) -> Entry:
        if re.match(r"export\s+\w+=", line):
            raise UsageError("cron has no `export`: write NAME=value.")
        if not (parts := _TIMES.fullmatch(line)):
            raise _LeftOut("It is neither NAME=value nor five time fields and a command.")
        try:
            times, remarks = carried_times(parts[1])
        except UsageError as error:
            raise _LeftOut(str(error)) from None
        self._remarks += remarks
        user, rest = self._user_and_rest(parts[2] or "")
        # The BSDs' options: -n mails only failures, -q logs nothing, and -s forbids overlap.
        options = re.match(r"(?:-[nqs]+\s+)+", rest)
        command, given = _command_and_input(rest[options.end() :] if options else rest)
        if not command.strip():
            raise _LeftOut("It has no command.")
        if re.search("[\ud800-\udfff]", given):
            raise _LeftOut("Its input is not UTF-8. Save the crontab as UTF-8.")
        if given and re.search(r"\bdate\b", command) and "+" in command.split()[-1]:
            self._remarks.append(r"As in cron, the command ends at the first %. For `date`, write \%.")
        if _FLOCK_GIVES_UP.search(command) and not re.search(r"\s(-E|--conflict-exit-code)", command):
            self._remarks.append(
                "flock exits with 1 when it finds the lock taken, and here that is a failure. "
                "To skip such a run quietly, give flock -E 0."
            )
        return Entry(
            line=self._number,
            times=times,
            command=command,
            input=given,
            user=user,
            variables=self._variables,
            zone=self._variables.get("CRON_TZ") or None,
            delay_minutes=_minutes(self._variables.get("RANDOM_DELAY", "")),
            may_overlap=not (options and "s" in options[0]),
            heading=tuple(self._heading),
        )

    def _user_and_rest(self, rest: str) -> tuple[str | None, str]:
        if re.match(r"(?:[0-9*?][0-9*?,/#L-]*+|(?i:sun|mon|tue|wed|thu|fri|sat)(?:[,-]\S++)?)\s", rest):
            raise _LeftOut("It has more than five time fields, and cron has none for seconds or years.")
        if not self._system:
            if named := _USUAL_USER.match(rest):
                raise UsageError(f"it names the user {named[1]}. Give --system.")
            return None, rest
        if not (parts := _USER.fullmatch(rest)):
            got = brief(rest.split()[0]) if rest else "nothing"
            raise _LeftOut(f"In a system crontab a user's name follows the times, and here is {got}.")
        return parts[1], parts[2] or ""


def _unquoted(value: str) -> str:
    if not value.startswith(('"', "'")):
        return value
    inner, closed, rest = value[1:].partition(value[0])
    if not closed or rest:
        raise UsageError("cron takes a quoted value only if the closing quote ends the line.")
    return inner


def _minutes(text: str) -> int:
    return int(text) if re.fullmatch("[0-9]{1,4}", text) else 0


def _command_and_input(text: str) -> tuple[str, str]:
    r"""The first % that is not escaped starts the input, in which each further one is a line break.

    In the command `\\` stands for one backslash. In the input only `\%` is an escape.
    """
    end = next((mark.start() for mark in re.finditer(r"\\.|%", text) if mark[0] == "%"), len(text))
    given = re.sub(r"\\?%", lambda mark: "\n" if mark[0] == "%" else "%", text[end + 1 :])
    if given.removesuffix("\\")[-1:] not in ("", "\n"):  # cron ends the last line, if it has seen one begin
        given += "\n"
    return re.sub(r"\\([\\%])", r"\1", text[:end]), given
