"""Moving what matters from one store to another, as JSON Lines.

The first line is a header, and the last counts those between, so that a file cut short is noticed.
Each of the others is `{"job": ...}`, its `{"step": ...}`, `{"message": ...}` or `{"place": ...}`, or
`{"schedule": ...}`, `{"slot": ...}` or `{"note": ...}`.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from functools import partial
from typing import IO, Annotated, Any

import msgspec
from msgspec import Meta, Struct

from runner.declaring import options
from runner.errors import UsageError
from runner.jobs import codec
from runner.runtime import messages
from runner.stores.protocol import Store
from runner.stores.records import (
    Dumped,
    JobRecord,
    JobState,
    Message,
    Place,
    ScheduleRecord,
    Snapshot,
    StepKind,
    StepRecord,
)
from runner.stores.sql.spool import Spool

FORMAT, VERSION = "runner-jobs", 1
_LONGEST_LINE = 32 * 1024 * 1024
_PARTS = {StepRecord: "step", Message: "message", Place: "place"}

Count = Annotated[int, Meta(ge=0, le=options.LARGEST)]
Group = Annotated[int, Meta(ge=1, le=2**63 - 1)]
Instant = Annotated[float, Meta(ge=-62_135_683_200, le=253_402_387_200)]  # any `datetime`, in any zone


class _Header(Struct):
    format: str
    version: int
    id: str = ""


class _Job(Struct, forbid_unknown_fields=True):
    id: int
    handler: str
    arguments: str
    max_attempts: Annotated[int, Meta(ge=1, le=options.LARGEST)]
    queue: str
    priority: Annotated[int, Meta(ge=-options.LARGEST, le=options.LARGEST)]
    key: str | None
    label: str | None
    state: JobState
    attempts: Count
    crashes: Count
    result: str | None
    error: str | None
    enqueued_at: Instant
    run_at: Instant
    started_at: Instant | None
    finished_at: Instant | None
    attempts_given: bool = True
    meta: str | None = None
    scheduled_at: Instant | None = None
    since: Instant | None = None
    zone: str | None = None
    series: str | None = None
    parent: int | None = None
    group_id: Group | None = None
    joins: Group | None = None
    behind: Annotated[int, Meta(ge=1, le=2**63 - 1)] | None = None
    cancelling: bool = False
    awaits: Group | None = None

    def __post_init__(self) -> None:
        options.text(self.handler, "handler")
        options.text(self.queue, "queue")
        codec.load(self.arguments)
        if self.state in ("succeeded", "cancelled") and self.group_id is None:
            raise ValueError(f"a job whose state is {self.state} is exported only as part of a workflow")
        for name in ("zone", "series"):
            if (text := getattr(self, name)) is not None:
                options.text(text, name)
        if self.meta is not None:
            msgspec.json.decode(self.meta, type=dict[str, str])


class _Step(Struct, forbid_unknown_fields=True):
    job: int
    position: Count
    kind: StepKind
    name: str
    digest: Annotated[str, Meta(pattern="^[0-9a-f]*$")]
    result: str | None
    started_at: Instant
    finished_at: Instant | None
    until: Instant | None
    group_id: Group | None
    size: Count
    depth: Count

    def __post_init__(self) -> None:
        if (self.kind == "gather") != (self.group_id is not None):
            raise ValueError("expected a group for a gather, and for no other step")


class _Message(Struct, forbid_unknown_fields=True):
    job: int
    name: str
    value: str
    sent_at: Instant


class _Place(Struct, forbid_unknown_fields=True):
    job: int
    lane: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class _Schedule(Struct, forbid_unknown_fields=True):
    name: Annotated[str, Meta(max_length=200)]
    handler: str
    job: str
    rules: str
    paused: bool
    revision: Annotated[int, Meta(ge=0, le=2**62)]
    since: Instant
    slot: Instant | None
    due_at: Instant | None

    def __post_init__(self) -> None:
        options.text(self.name, "name")
        options.text(self.handler, "handler")
        if not (self.job + self.rules).isprintable():
            raise ValueError("expected printable text as a schedule's job and rules")


class _Line(Struct, forbid_unknown_fields=True):
    job: _Job | None = None
    step: _Step | None = None
    message: _Message | None = None
    place: _Place | None = None
    schedule: _Schedule | None = None
    slot: tuple[str, Instant] | None = None  # key, newest
    note: tuple[str, str, str] | None = None  # topic, key, value
    end: int | None = None

    def __post_init__(self) -> None:
        if self.note is not None and self.note[0] == messages.HANDLERS:  # a bad one would break `status`
            options.text(self.note[1], "a handler's name")
            msgspec.convert(json.loads(self.note[2]), messages.Listing)


def export_jobs(store: Store, text_file: IO[str]) -> int:
    """Write unfinished and failed jobs, schedules, slots, pauses and remembered files; count the jobs."""
    write = partial(_write, text_file)
    slots = store.schedules.slots({})  # first, so that a store that cannot be read leaves no header
    write({"format": FORMAT, "version": VERSION, "id": os.urandom(16).hex()})
    jobs = others = 0
    for each in store.jobs.dump():
        if isinstance(each, JobRecord):
            jobs += write({"job": each._asdict()})
        else:
            others += write({_PARTS[type(each)]: each._asdict()})
    others += sum(write({"slot": slot}) for slot in slots.items())
    others += sum(write({"schedule": each._asdict()}) for each in _schedules(store))
    others += sum(write({"note": note}) for note in _lasting_notes(store))
    write({"end": jobs + others})
    return jobs


def _write(text_file: IO[str], line: object) -> int:
    text_file.write(json.dumps(line) + "\n")  # unlike msgspec, it keeps a traceback's lone surrogates
    return 1


def _schedules(store: Store) -> Iterator[ScheduleRecord]:
    after = None
    while page := store.schedules.find(after=after, limit=1000):
        yield from page
        after = page[-1].name


def _lasting_notes(store: Store) -> Iterator[tuple[str, str, str]]:
    notes = store.notes.get
    for key, order in notes(messages.CONTROL).items():
        if key.startswith(messages.PAUSE):
            yield messages.CONTROL, key, order
    for topic in (messages.HANDLERS, messages.TOPICS, *notes(messages.TOPICS)):
        for key, value in notes(topic).items():
            yield topic, key, value


def import_jobs(store: Store, text_file: IO[str]) -> int:
    """Add all that `export_jobs` wrote, or nothing; count the jobs added, which get new ids."""
    lines = _numbered(text_file)
    export = _export_id(lines)
    slots: dict[str, float] = {}
    notes: dict[str, dict[str, str]] = {}

    def jobs() -> Iterator[Dumped]:
        for line in _body(lines):
            if line.job is not None:
                yield JobRecord(*msgspec.structs.astuple(line.job))
            if line.step is not None:
                yield StepRecord(*msgspec.structs.astuple(line.step))
            if line.message is not None:
                yield Message(*msgspec.structs.astuple(line.message))
            if line.place is not None:
                yield Place(*msgspec.structs.astuple(line.place))
            if line.schedule is not None:
                spool.append([msgspec.structs.astuple(line.schedule)])
            if line.slot is not None:
                slots[line.slot[0]] = line.slot[1]
            if line.note is not None:
                notes.setdefault(line.note[0], {})[line.note[1]] = line.note[2]

    def schedules() -> Iterator[ScheduleRecord]:
        yield from (ScheduleRecord._make(row) for (row,) in spool)

    with Spool() as spool:
        return store.jobs.restore(jobs(), Snapshot(export, slots, notes, schedules()))


def _numbered(text_file: IO[str]) -> Iterator[tuple[int, str]]:
    try:
        for number, line in enumerate(iter(partial(text_file.readline, _LONGEST_LINE), ""), 1):
            if len(line) == _LONGEST_LINE:
                raise _bad_line(number, "it is over 32 MiB long")
            if text := line.removeprefix("\ufeff").strip():
                yield number, text
    except UnicodeDecodeError as error:
        raise UsageError(f"The export is not {error.encoding} text. Nothing was imported.") from None


def _export_id(lines: Iterator[tuple[int, str]]) -> str:
    number, text = next(lines, (1, ""))
    wanted = "expected the header that `runner jobs export` writes"
    try:
        header: _Header = _parse(number, text, _Header)
    except UsageError:
        raise _bad_line(number, wanted if text else "the file is empty") from None
    if header.format == FORMAT and header.version > VERSION:
        raise _bad_line(number, f"expected version {VERSION}, got {header.version}. Upgrade runner")
    if (header.format, header.version) != (FORMAT, VERSION) or not header.id:
        raise _bad_line(number, wanted)
    return header.id


def _body(lines: Iterator[tuple[int, str]]) -> Iterator[_Line]:
    job_id = None
    for count, (number, text) in enumerate(lines):
        line: _Line = _parse(number, text, _Line)
        if msgspec.structs.astuple(line).count(None) != len(_Line.__struct_fields__) - 1:
            raise _bad_line(number, "expected one job, step, message, place, schedule, slot or note")
        job_id = job_id if line.job is None else line.job.id
        if (part := line.step or line.message or line.place) and part.job != job_id:
            raise _bad_line(number, f"it belongs to job {part.job}, and does not follow that")
        if line.end is None:
            yield line
        elif line.end != count:
            raise _bad_line(number, f"it counts {line.end:,} records, but {count:,} came before it")
        elif extra := next(lines, None):
            raise _bad_line(extra[0], "it follows the export's last line")
        else:
            return
    raise UsageError("The export is truncated: its last line is missing. Nothing was imported.")


def _parse(number: int, text: str, kind: type) -> Any:
    try:
        return msgspec.convert(json.loads(text), kind)
    except json.JSONDecodeError as error:
        raise _bad_line(number, f"it is truncated, or is not JSON (column {error.colno})") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise _bad_line(number, str(error).rstrip(".")) from None


def _bad_line(number: int, fault: str) -> UsageError:
    return UsageError(f"The export cannot be read at line {number}: {fault}. Nothing was imported.")
