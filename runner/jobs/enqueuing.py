"""Checking a request for jobs, and storing it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from runner.declaring import options
from runner.durations import EARLIEST, LATEST, seconds
from runner.errors import UsageError, expected
from runner.execution.context import Context
from runner.execution.groups import Shared
from runner.jobs import meta as metas
from runner.jobs.calls import EnqueueCalls
from runner.jobs.job import Job, Jobs
from runner.jobs.target import Target, refuse_untaken
from runner.jobs.workflows.groups import join_arguments, new_group_id
from runner.stores import borrowing
from runner.stores.records import NewJob

if TYPE_CHECKING:
    from runner.declaring.handler import Which
    from runner.durations import Duration

R = TypeVar("R")

_IF_KEY_IN_USE: dict[bool | None, Literal["refuse", "replace", "keep"]] = {
    None: "refuse",
    True: "replace",
    False: "keep",
}
_new: Any = tuple.__new__  # a named tuple's own constructor would be a fifth of the cost in bulk


class Enqueuer(EnqueueCalls):
    """What `caller.using(...)` gives: `enqueue` and its kin, with options kept apart from arguments."""

    def __init__(
        self,
        jobs: Jobs,
        queue: str | None = None,
        priority: int | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        key: str | None = None,
        max_attempts: int | None = None,
        label: str | None = None,
        connection: object = None,
        replace: bool | None = None,
        meta: Mapping[str, str] | None = None,
    ) -> None:
        if delay is not None and at is not None:
            raise UsageError("using() got both `delay` and `at`. Give one.")
        if at is not None and (not isinstance(at, datetime) or at.utcoffset() is None):
            raise expected("using(at)", "a datetime with a zone", at, "For local time, add .astimezone().")
        if at is not None and not EARLIEST <= at.timestamp() <= LATEST:
            raise expected("using(at)", "a time from 0001-01-03 to 9999-12-29", at)
        if options.optional_flag(replace, "using(replace)") and key is None:
            raise UsageError("using(replace=True) needs a `key`, which says what to replace.")
        self._jobs, self._connection = jobs, connection
        self._queue = None if queue is None else options.text(queue, "using(queue)")
        self._priority = None if priority is None else options.whole_number(priority, "using(priority)")
        self._delay = 0.0 if delay is None else seconds(delay, "using(delay)")
        self._at = None if at is None else at.timestamp()
        self._key = None if key is None else options.text(key, "using(key)")
        self._if_key_in_use = _IF_KEY_IN_USE[replace]
        self._label = None if label is None else options.text(label, "using(label)")
        self._max_attempts = (
            None if max_attempts is None else options.whole_number(max_attempts, "using(max_attempts)", 1)
        )
        self._meta = {} if meta is None else metas.checked(meta, "using(meta)")
        self._meta_text = None if meta is None else metas.dump(meta, "using(meta)")
        #: For each target, the fields of its jobs that come after the arguments.
        self._rests: dict[str, tuple[Target, tuple[Any, ...]]] = {}

    def new_jobs(self, which: Which, mappings: Iterable[Mapping[str, Any]]) -> Iterator[NewJob]:
        """Check and encode jobs for each mapping of arguments, but store nothing and call no hook."""
        targets = self._jobs.targets(which)
        return self._each_job(which, targets, mappings, [self._meta_text] * len(targets))

    def _enqueue(self, which: Which, values: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if isinstance(which, str):
            if values:
                raise UsageError(f"{which}: give arguments by name, as in enqueue({which!r}, order=7).")
            try:
                new_jobs = self._checked(which, self._jobs.targets(which), named)
            except UsageError:
                if not self._jobs.has_news_of(which):
                    raise
                new_jobs = self._checked(which, self._jobs.targets(which), named)
            added = self._add(new_jobs)
            return added if new_jobs[-1].joins is None else added[: sum(not job.joins for job in new_jobs)]
        schema = self._jobs.schema_of(which)
        return self._add(self._checked(which, [schema], schema.by_name(values, named) if values else named))[
            0
        ]

    def _checked(self, which: Which, targets: Sequence[Target], arguments: dict[str, Any]) -> list[NewJob]:
        _check_names(which, targets, arguments)
        new_jobs = [_new(NewJob, (each.name, each.encode(arguments), *self._rest(each))) for each in targets]
        if joins := self._jobs.joins(which):
            if self._key is not None and len(targets) > 1:
                raise UsageError(
                    f"using(key) cannot enqueue {which!r}: each handler would hold the key by itself, "
                    f"so {joins[0].name} could join part of a call. Give the key to one handler that has "
                    f"@then({which!r})."
                )
            group_id = new_group_id()
            new_jobs = [each._replace(group_id=group_id) for each in new_jobs]
            new_jobs += [self._join(each, arguments, group_id, self._meta_text) for each in joins]
        if self._key is not None and (job_id := _running_job()):
            return [each._replace(enqueued_by=job_id) for each in new_jobs]
        return new_jobs

    def _join(self, join: Target, shared: Mapping[str, Any], group_id: int, meta: str | None) -> NewJob:
        text = join.encode(join_arguments(join, shared))
        return self._blank(join)._replace(arguments=text, joins=group_id, meta=meta)

    def _add(self, new_jobs: list[NewJob]) -> list[Job[Any]]:
        jobs = self._jobs
        if not jobs.hooks:
            return jobs.add(new_jobs, self._connection)

        def store(texts: list[str | None]) -> list[Job[Any]]:
            each = zip(new_jobs, texts, strict=True)
            return jobs.add([job._replace(meta=text) for job, text in each], self._connection)

        routes = [(each.handler, each.queue) for each in new_jobs]
        return metas.around(jobs.hooks, self._meta, routes, store, lambda stored, index: [stored[index]])

    def _enqueue_many(self, which: Which, mappings: Iterable[Mapping[str, Any]]) -> int:
        if self._key is not None:
            raise UsageError("enqueue_many() cannot take a `key`: all but its first job would be dropped.")
        if isinstance(mappings, Mapping | str) or not isinstance(mappings, Iterable):
            raise expected("enqueue_many", "an iterable of mappings", type(mappings).__name__)
        jobs = self._jobs
        if isinstance(which, str):
            jobs.has_news_of(which)  # the mappings cannot be read a second time
        targets, joins = jobs.targets(which), jobs.joins(which)

        def store(texts: list[str | None]) -> int:
            each = self._each_joined(which, targets, joins, mappings, texts) if joins else None
            count = jobs.add_many(each or self._each_job(which, targets, mappings, texts), self._connection)
            return count - len(joins)

        routes = [(each.name, self._queue or each.queue) for each in targets]
        return metas.around(jobs.hooks, self._meta, routes, store, lambda count, _: count // len(targets))

    async def _off_loop(self, call: Callable[[EnqueueCalls], R]) -> R:
        given = self._connection
        if borrowing.is_asynchronous(given):
            return await borrowing.lend(given, lambda borrowed: call(self._on(borrowed)))
        enqueuer = self if given is None else self._on(borrowing.for_this_thread(given))
        return await self._jobs.off_loop(lambda: call(enqueuer))

    def _on(self, connection: object) -> Enqueuer:
        twin = copy(self)
        twin._connection = connection
        return twin

    def _each_joined(
        self,
        which: Which,
        targets: Sequence[Target],
        joins: Sequence[Target],
        mappings: Iterable[Mapping[str, Any]],
        meta_texts: Sequence[str | None],
    ) -> Iterator[NewJob]:
        group_id, shared = new_group_id(), Shared()

        def noted() -> Iterator[Mapping[str, Any]]:
            for arguments in mappings:
                yield arguments  # which refuses what is no mapping
                shared.add(arguments)

        yield from self._each_job(which, targets, noted(), meta_texts, group_id)
        yield from (self._join(each, shared.values, group_id, meta_texts[0]) for each in joins)

    def _each_job(
        self,
        which: Which,
        targets: Sequence[Target],
        mappings: Iterable[Mapping[str, Any]],
        meta_texts: Sequence[str | None],
        group_id: int | None = None,
    ) -> Iterator[NewJob]:
        blanks = [
            (target.encode, target.name, self._blank(target)._replace(meta=text, group_id=group_id)[2:])
            for target, text in zip(targets, meta_texts, strict=True)
        ]
        checked: Any = None
        for arguments in mappings:
            if type(arguments) is not dict:
                if not isinstance(arguments, Mapping):
                    raise expected("enqueue_many", "a mapping of arguments", type(arguments).__name__)
                arguments = dict(arguments)
            if arguments.keys() != checked:
                _check_names(which, targets, arguments)
                checked = set(arguments)
            for encode, name, rest in blanks:
                yield _new(NewJob, (name, encode(arguments)) + rest)  # noqa: RUF005  # unpacking is slower

    def _rest(self, target: Target) -> tuple[Any, ...]:
        known = self._rests.get(target.name)
        if known is None or known[0] is not target:
            known = self._rests[target.name] = target, self._blank(target)[2:]
        return known[1]

    def _blank(self, target: Target) -> NewJob:
        return NewJob(
            target.name,
            "",
            self._max_attempts or target.max_attempts,
            self._queue or target.queue,
            target.priority if self._priority is None else self._priority,
            self._delay,
            self._at,
            self._key,
            self._label,
            attempts_given=self._max_attempts is not None,
            meta=self._meta_text,
            if_key_in_use=self._if_key_in_use,
        )


def _running_job() -> int | None:
    try:
        return Context.current().job_id
    except UsageError:
        return None


def _check_names(which: Which, targets: Sequence[Target], arguments: dict[str, Any]) -> None:
    if not targets[0].names.issuperset(arguments):
        refuse_untaken(targets, arguments, which if isinstance(which, str) else targets[0].name)
    for target in targets:
        target.require(arguments)
