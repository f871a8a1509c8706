"""In a child of `periodic` or `worker`: from the runner folders to a scheduler that is ready to run."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from runner.caller import Caller
from runner.cli import arguments, logs, storage
from runner.cli.project import Project
from runner.cli.work import Work
from runner.errors import LoadError, StoreError
from runner.periodic_caller import PeriodicCaller
from runner.runtime.handover import Succession
from runner.runtime.scheduler import Scheduler
from runner.wording import counted

if TYPE_CHECKING:
    from runner.execution.context import Context
    from runner.stores import Store


class Loaded(NamedTuple):
    caller: Caller
    scheduler: Scheduler
    #: For the supervisor's log, and for the child that replaces this one.
    facts: dict[str, Any]


def load(
    work: Work,
    succession: Succession,
    is_first: bool,
    predecessor: Mapping[str, Any] | None,
    on_error: Callable[[BaseException, Context], None],
    cleanup: ExitStack,
) -> Loaded:
    """`predecessor` is the `facts` of the child that is running now, if there is one."""

    @cache  # on first use, so that runners which do not load leave no store behind
    def store() -> Store:
        return cleanup.enter_context(closing(storage.for_writing(work.store, work.store_dirs)))

    caller = _new_caller(work, store=store, workers=work.workers, coroutines=work.coroutines, graceful=False)
    caller.on_error(on_error)
    dirs = [_pinned(path) for path in work.dirs]
    broken: list[LoadError] = []
    try:
        project = Project(dirs, work.recursive)
        project.load_into(caller, broken.append if work.keep_going else None, may_be_empty=not is_first)
    finally:
        logs.keep_enabled()
        _drop_doubtful_bytecode(dirs)
    names = [handler.name for handler in caller.handlers]
    if predecessor is not None and not set(predecessor["names"]).issubset(names):
        # Even under --keep-going, an edit that breaks running handlers leaves their last good code running.
        for error in broken:
            if str(error) not in predecessor["broken"]:
                raise error
    for error in broken:
        logs.log.error("Going on without a broken file. %s", error)
    scheduler = _prepare(caller, work, succession)
    for error in broken:
        scheduler.report_broken_file(error)
    facts = {
        "handlers": counted(len(names), "handler"),
        "names": names,
        "broken": [str(error) for error in broken],
        "origin": ", ".join(work.dirs),
        "store": caller.store.location,
        "queued": count_queued(caller, work) if work.has_bar else None,
    }
    return Loaded(caller, scheduler, facts)


def _pinned(folder: str) -> str:
    """Resolved, if a link leads there: what is imported later must come from the same release."""
    path = os.path.abspath(os.path.expanduser(folder))
    return os.path.realpath(path) if os.path.isdir(path) and os.path.realpath(path) != path else folder


def _new_caller(work: Work, **options: Any) -> Caller:
    if work.arguments is None:
        return Caller(**options)
    return PeriodicCaller(tz=work.tz, queues=work.queues, **options)


def _prepare(caller: Caller, work: Work, succession: Succession) -> Scheduler:
    if work.arguments is None:
        return caller.prepare_work(work.queues, work.drain, succession=succession)
    registry, handlers = caller.registry, caller.handlers
    given = {name: arguments.Given(*fields) for name, fields in work.arguments.items()}
    values = arguments.Converter(registry, handlers).values(arguments.taken_by(registry, handlers, given))
    assert isinstance(caller, PeriodicCaller)
    return caller.prepare(values, succession=succession)


def count_queued(caller: Caller, work: Work) -> int | None:
    """The jobs that this worker could take, now or later. None if the store does not answer."""
    try:
        counts = caller.store.jobs.counts()
    except StoreError:
        return None
    return sum(
        count.jobs
        for count in counts
        if count.state == "queued"
        and count.handler in caller.registry.by_name
        and (work.queues is None or count.queue in work.queues)
    )


def _drop_doubtful_bytecode(dirs: Sequence[str]) -> None:
    """Python checks bytecode against its source's size and second, and misses a second edit within that."""
    homes = tuple(os.path.abspath(os.path.expanduser(each)) + os.sep for each in (os.curdir, *dirs))
    for module in sys.modules.copy().values():
        # Not `getattr`, which would make a lazily imported module load.
        with suppress(AttributeError, OSError, TypeError):
            spec = object.__getattribute__(module, "__spec__")
            is_the_users = spec.origin.startswith(homes) and "-packages" not in spec.origin
            if is_the_users and os.stat(spec.cached).st_mtime < os.stat(spec.origin).st_mtime + 2:
                os.remove(spec.cached)
