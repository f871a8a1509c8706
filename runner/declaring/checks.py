"""What start-up refuses before anything runs, and what `runner check` warns of."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from runner.declaring.handler import Handler
from runner.declaring.registry import Registry
from runner.errors import UsageError
from runner.wording import some

_ABOUT_A_FAILURE = frozenset({"error", "handler", "arguments", "run_id", "job_id", "output"})
_FIX = "Pass it to run(), or as --arg, or give it a default."


def refuse_faults(registry: Registry, arguments: Collection[str] | None) -> None:
    """Raise the first of `faults`, or refuse an argument that nothing takes."""
    for fault in faults(registry, arguments):
        raise fault
    registry.refuse_untaken(arguments or (), registry.handlers)


def faults(registry: Registry, arguments: Collection[str] | None) -> Iterator[UsageError]:
    """Bad chains and sources, and unless `arguments` is None, sourced handlers that would lack one."""
    handlers = registry.handlers
    try:
        registry.reachable(handlers)
    except UsageError as error:
        yield error
    for handler in handlers:
        try:
            _check(registry, handler, arguments)
        except UsageError as error:
            yield error


def _check(registry: Registry, handler: Handler, arguments: Collection[str] | None) -> None:
    marks = handler.marks
    for source in marks.sources:
        source.check(handler.runner, handler)
        if source.feeds and handler in registry.tagged(source.feeds):
            raise UsageError(
                f"{handler.name} has the tag that its own items run. Give the work its own method."
            )
        if source.feeds:
            registry.targets(handler, source.feeds, f"@{source.kind}")  # refuses those that cannot run
            is_queued = {bool(each.marks.queued) for each in registry.tagged(source.feeds)}
            if len(is_queued) > 1 and (joins := registry.joins(source.feeds)):
                raise UsageError(
                    f"{joins[0].name} cannot wait for items that are jobs and for others that are not. "
                    f"Give @queued to all the handlers of {source.feeds[0]!r}, or to none."
                )
    if arguments is None or not (marks.sources or marks.first_run or marks.on_failure):
        return
    _refuse_queued_steps(registry, handler)
    if handler.signature.required:
        supplies = [source.supplies for source in marks.sources]
        supplies += [frozenset()] * marks.first_run + [_ABOUT_A_FAILURE] * marks.on_failure
        for supplied in supplies:
            if supplied is not None:
                handler.require({*arguments, *supplied}, _FIX)


def _refuse_queued_steps(registry: Registry, sourced: Handler) -> None:
    """A chain is all jobs or none, so one that a source runs in place could not honour a later `@queued`."""
    starts = [(sourced, sourced.marks.then)] if sourced.marks.sources else []
    for source in sourced.marks.sources:
        for target in registry.tagged(source.feeds):
            starts.append((target, target.marks.then))
            _refuse_if_queued(target, registry.joins(source.feeds))
    for first, tags in starts:
        seen = list(tags)
        for tag in seen:  # grows as it goes
            steps = (*registry.tagged([tag]), *registry.joins([tag]))
            _refuse_if_queued(first, steps)
            seen += {later for step in steps for later in step.marks.then}.difference(seen)


def _refuse_if_queued(first: Handler, steps: Collection[Handler]) -> None:
    for step in () if first.marks.queued else steps:
        if step.marks.queued:
            raise UsageError(
                f"{step.name} is @queued, but it follows {first.name}, whose chain runs in the daemon. "
                f"Give {first.name} @queued too, so that each step is a job, or have it call enqueue."
            )


def warnings(registry: Registry) -> Iterator[str]:
    handlers = registry.handlers
    plain = [each.name for each in handlers if each.scheduled and not (each.thread or each.marks.queued)]
    if len(plain) > 1:
        shown = some(plain, 5)
        yield f"{shown} take turns on one thread, so a slow one delays the rest. Give a slow one @thread."
    for handler in handlers:
        if handler.method in ("on_error", "on_failure") and not handler.marks.on_failure:
            tag = handler.method.removeprefix("on_")
            yield f"{handler.name} only answers the tag {tag!r}. To get errors, mark it @on_failure."
    yield from _chains_that_meet(registry)
    yield from _set_up_that_workers_skip(handlers)


def _chains_that_meet(registry: Registry) -> Iterator[str]:
    for tag, handlers in registry.by_tag.items():
        for target in dict.fromkeys(each for handler in handlers for each in handler.marks.then):
            names = [handler.name for handler in handlers if target in handler.marks.then]
            if len(names) > 1:
                yield (
                    f"{some(names, 5)} share the tag {tag!r}, and each has @then({target!r}), which so runs "
                    f"{len(names)} times. To run it once, when all have succeeded, give it @after({tag!r})."
                )


def _set_up_that_workers_skip(handlers: Collection[Handler]) -> Iterator[str]:
    from runner.declaring.attributes import attributes_read_by, attributes_set_only_by

    for set_up in handlers:
        for attribute in sorted(attributes_set_only_by(set_up)) if set_up.marks.first_run else ():
            users = [
                each.name
                for each in handlers
                if each.runner is set_up.runner
                and _can_be_a_job(each)
                and attribute in attributes_read_by(each)
            ]
            if users:
                yield (
                    f"{some(users, 5)} can run as a job, and `self.{attribute}` is set by {set_up.name}, "
                    "a @first_run, which `runner worker` skips. Make it a @resource."
                )


def _can_be_a_job(handler: Handler) -> bool:
    marks = handler.marks
    return bool(marks.queued or marks.tags or marks.after) and not marks.first_run
