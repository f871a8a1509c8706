"""`runner list` and `runner next`: what the runner files declare."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from typing import TYPE_CHECKING

import click

from runner.cli import flags, moments, storage, text
from runner.cli.project import inspected
from runner.declaring.handler import Handler
from runner.declaring.registry import Registry
from runner.declaring.signatures import REQUIRED, SUPPLIED
from runner.durations import in_words
from runner.errors import StoreError, UsageError
from runner.periodic_caller import MOST_UPCOMING
from runner.sources.schedule import coming_slots
from runner.wording import counted

if TYPE_CHECKING:
    from runner.jobs.schedules import StoredSchedule

_DEEPEST_INDENT = 30
_MOST_STORED = 20


@click.command("list", epilog="\b\nExamples:\n  runner list\n  runner list --dir jobs --recursive --json")
@flags.folders
@flags.as_json
def list_command(dirs: Sequence[str], recursive: bool, as_json: bool) -> None:
    """Show the handlers, their schedules and their chains."""
    registry = inspected(dirs, recursive, None).registry
    registry.reachable(registry.handlers)
    if as_json:
        text.write_json([_described(registry, handler) for handler in registry.handlers])
    else:
        text.write_table(["HANDLER", "TAGS", "WHEN", "ARGUMENTS", "HOW"], list(_trees(registry)))


def _fed(registry: Registry, handler: Handler) -> tuple[Handler, ...]:
    tags = [tag for source in handler.marks.sources for tag in source.feeds]
    return registry.targets(handler, tags, "@populate")


def _described(registry: Registry, handler: Handler) -> dict[str, object]:
    return {
        "name": handler.name,
        "tags": handler.tags,
        "when": handler.when,
        "priority": handler.priority,
        "thread": handler.thread,
        "process": handler.process,
        "async": handler.is_async,
        "arguments": [
            {"name": each.name, "required": each.default is REQUIRED}
            for each in handler.signature.parameters
            if each.name not in SUPPLIED
        ],
        "then": [each.name for each in registry.followers(handler)],
        "after": handler.marks.after,
        "feeds": [each.name for each in _fed(registry, handler)],
        "how": list(_how(handler)),
    }


def _trees(registry: Registry) -> Iterator[list[str]]:
    """A row for each handler, under the one that leads to it. Each one's own steps are shown once."""
    steps = {
        each: (*registry.followers(each), *_fed(registry, each), *registry.joins(each.tags))
        for each in registry.handlers
    }
    led_to = {step for following in steps.values() for step in following}
    shown: set[Handler] = set()
    for root in sorted(steps, key=lambda each: each in led_to and not each.when):
        waiting = [] if root in shown and not root.when else [(root, "", "", "")]
        while waiting:
            handler, branch, indent, cause = waiting.pop()
            following = () if handler in shown else steps[handler]
            again = " (see above)" if handler in shown and steps[handler] else ""
            shown.add(handler)
            when = cause or "; ".join(handler.when) or "on request"
            tags, how = ", ".join(handler.tags), ", ".join(_how(handler))
            yield [branch + handler.name + again, tags or "-", when, _parameters(handler) or "-", how]
            indent = indent[-3 * _DEEPEST_INDENT :]
            for index, step in enumerate(reversed(following)):
                corner, bar = ("├─ ", "│  ") if index else ("└─ ", "   ")
                cause = "then" if step in registry.followers(handler) else "for each item"
                if step.marks.after in handler.tags:
                    cause = f"once, after all of {step.marks.after!r}"
                waiting.append((step, indent + corner, indent + bar, cause))


def _parameters(handler: Handler) -> str:
    """Names only: a default may be a secret."""
    own = (each for each in handler.signature.parameters if each.name not in SUPPLIED)
    names = [each.name if each.default is REQUIRED else f"[{each.name}]" for each in own]
    return " ".join(names + ["[...]"] * handler.signature.takes_any)


def _how(handler: Handler) -> Iterator[str]:
    marks = handler.marks
    places = {"thread": marks.thread, "process": marks.process, "async": handler.is_async}
    yield from (name for name, applies in places.items() if applies)
    if marks.queued:
        yield f"queued in {marks.queued}"
    if marks.priority:
        yield f"priority {marks.priority}"
    if marks.retry:
        yield f"retry {marks.retry.times}"
    if marks.timeout:
        yield f"timeout {in_words(marks.timeout)}"
    if marks.limit and marks.limit.concurrency:
        yield f"{marks.limit.concurrency} at a time"
    if marks.limit and marks.limit.rate:
        yield f"{marks.limit.rate[0]} in {in_words(marks.limit.rate[1])}"
    if marks.max_failures:
        yield f"gives up after {counted(marks.max_failures.failures, 'failure')}"


@click.command(
    "next",
    epilog="""\b
Examples:
  runner next
  runner next Backup.nightly --count 10 --from "2027-03-27 12:00" --tz Europe/Paris
""",
)
@click.argument("which", required=False, type=flags.NAME)
@click.option(
    "--count",
    type=click.IntRange(1, MOST_UPCOMING),
    help="Slots for each handler; by default 5 with WHICH, and otherwise 1.",
)
@click.option("--from", "start", metavar="TIME", help="Look on from this time instead of now.")
@flags.zone
@flags.folders
@flags.store
@flags.as_json
def next_command(
    which: str | None,
    count: int | None,
    start: str | None,
    tz: tzinfo | None,
    dirs: Sequence[str],
    recursive: bool,
    store: str | None,
    as_json: bool,
) -> None:
    """Show the coming slots of schedules.

    WHICH is a tag, a handler's name or a stored schedule's. Each slot is shown in its schedule's zone.
    Of many stored schedules, only the first 20 are shown.
    """
    after = datetime.now(UTC) if start is None else moments.instant(start, tz, "--from")
    caller = inspected(dirs, recursive, tz)
    stored = _stored(caller.registry, which, store, dirs)
    is_stored = any(each.name == which for each in stored)
    chosen = caller.handlers if which is None else () if is_stored else caller.registry.select(which)
    scheduled = [handler.name for handler in chosen if handler.scheduled]
    if which is not None and not scheduled and not stored:
        raise UsageError(f"{which} has no schedule. Give it @periodic or @cron.")
    count = count or (1 if which is None else 5)
    slots = [(slot, name, "") for name in scheduled for slot in caller.upcoming(name, count, after)]
    for each in (each for each in stored if not each.paused):
        with suppress(UsageError):  # `runner schedules list` says why it cannot be read
            coming = coming_slots([each.schedule], after.timestamp(), count)
            slots += [(slot, each.handler, each.name) for slot in coming]
    slots.sort(key=lambda each: each[0].timestamp())
    if as_json:
        text.write_json(
            [
                {"handler": name, "at": slot.isoformat()} | ({"schedule": own} if own else {})
                for slot, name, own in slots
            ]
        )
    elif not slots:
        text.say("No schedule has a slot left." if scheduled or stored else "No handler has a schedule.")
    else:
        now = time.time()
        rows = [
            [
                f"{slot:%a} {slot.isoformat(' ')}",
                moments.relative(slot.timestamp(), now),
                f"{name} ({own})" if own else name,
            ]
            for slot, name, own in slots
        ]
        text.write_table(["SLOT", "FROM NOW", "HANDLER"], rows)


def _stored(
    registry: Registry, which: str | None, store: str | None, dirs: Sequence[str]
) -> list[StoredSchedule]:
    """The stored schedules to show. The command is of use with no store too."""
    from runner.jobs.schedules import Schedules

    try:
        schedules = Schedules(storage.existing(store, dirs))
        if which is None:
            return schedules.soonest(_MOST_STORED)
        if which not in registry.by_name and not registry.tagged([which]):
            return [each for each in [schedules.get(which)] if each is not None]
        return [
            each
            for handler in registry.select(which)
            for each in schedules.list(handler.name, limit=_MOST_STORED)
        ]
    except UsageError:
        return []
    except StoreError as error:
        text.note(f"Warning: stored schedules are left out. {error}")
        return []
