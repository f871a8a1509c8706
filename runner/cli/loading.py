"""In a child of `periodic` or `worker`: from the user's code to a scheduler that is ready to run."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from runner.caller import Caller
from runner.cli import app, arguments, logs, storage
from runner.cli.project import Project, refuse_empty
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
        return cleanup.enter_context(closing(storage.open_for_writing(work.store, work.store_dirs)))

    dirs = [_pinned(path) for path in (work.dirs if work.app is None else [work.app[1]])]
    broken: list[LoadError] = []
    try:
        if work.app is None:
            caller = _new_caller(work, store)
            caller.on_error(on_error)
            project = Project(dirs, work.recursive)
            project.load_into(caller, broken.append if work.keep_going else None, may_be_empty=not is_first)
        else:
            caller = _adopted(app.App(*work.app), work, store, cleanup)
            caller.on_error(on_error)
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
    cleanup.callback(scheduler.detach_if_unstarted)
    if work.notify or work.heartbeat:
        from runner.alerts.source import AlertSource

        scheduler.sources.append(AlertSource(scheduler.context, work.notify, work.heartbeat))
    for error in broken:
        scheduler.report_broken_file(error)
    facts = {
        "handlers": counted(len(names), "handler"),
        "names": names,
        "broken": [str(error) for error in broken],
        "origin": work.app[0] if work.app else ", ".join(work.dirs),
        "store": caller.store.location,
        "queued": count_queued(caller, work) if work.has_bar else None,
    }
    return Loaded(caller, scheduler, facts)


def _pinned(folder: str) -> str:
    """Resolved, if a link leads there: what is imported later must come from the same release."""
    path = os.path.abspath(os.path.expanduser(folder))
    return os.path.realpath(path) if os.path.isdir(path) and os.path.realpath(path) != path else folder


def _new_caller(work: Work, store: Callable[[], Store]) -> Caller:
    options: dict[str, Any] = {"workers": work.workers, "coroutines": work.coroutines, "graceful": False}
    if work.arguments is None:
        return Caller(store=store, **options)
    return PeriodicCaller(tz=work.tz, queues=work.queues, store=store, **options)


def _adopted(named: app.App, work: Work, store: Callable[[], Store], cleanup: ExitStack) -> Caller:
    caller = app.load(named)
    refuse_empty(caller, named)
    if work.store is not None or not caller.has_store:
        caller.override(store=store)
    else:
        if caller.store.location == ":memory:":  # it must outlast this process, for the sake of reloads
            caller.override(store=partial(storage.open_for_writing, work.temporary_store, ()))
        cleanup.enter_context(closing(caller.store))
    caller.override(workers=work.workers, coroutines=work.coroutines, graceful=False)
    return caller if work.arguments is None else PeriodicCaller.over(caller, work.tz, work.queues)


def _queues(caller: Caller, work: Work) -> Collection[str] | None:
    """Those of a worker. An app whose daemon works no jobs leaves them all to workers."""
    if work.queues is None and isinstance(caller, PeriodicCaller):
        return caller.queues or None
    return work.queues


def _prepare(caller: Caller, work: Work, succession: Succession) -> Scheduler:
    if work.arguments is None:
        return caller.prepare_work(_queues(caller, work), work.drain, succession=succession)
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
    queues = _queues(caller, work)
    return sum(
        count.jobs
        for count in counts
        if count.state == "queued"
        and count.handler in caller.registry.by_name
        and (queues is None or count.queue in queues)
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
