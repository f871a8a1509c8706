"""`runner run`. It is started often, so it imports only what the handlers at hand need."""

from __future__ import annotations

import gc
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import click
from click.core import ParameterSource

from runner.caller import Caller
from runner.cli import arguments, flags, project
from runner.declaring.handler import Handler
from runner.declaring.registry import Registry, by_rank
from runner.errors import StoreError, UsageError, suggestion, unknown
from runner.execution import tracebacks
from runner.execution.context import Context


@click.command(
    "run",
    epilog="""\b
Examples:
  runner run --tag greet --arg name=Ada
  runner run --dir jobs --tag extract --tag load --args-file night.json
  runner run --handler Backup.nightly
""",
)
@flags.setting("--tag", "tags", multiple=True, metavar="TAG", help="Run the handlers with it. May repeat.")
@click.option("--handler", "names", multiple=True, metavar="NAME", help="Run it, tagged or not. May repeat.")
@flags.arguments
@flags.folders
@flags.store
@flags.logging
def run_command(
    tags: Sequence[str],
    names: Sequence[str],
    pairs: Sequence[str],
    args_file: str | None,
    dirs: Sequence[str],
    recursive: bool,
    store: str | None,
    log_format: str,
    log_level: str,
) -> int:
    """Run handlers once, by tag or by name.

    Waits for those in the background too, and exits 1 if any failed. Where a store exists, the run of a
    scheduled handler is recorded there, and obeys its overlap rule.
    """
    gc.freeze()  # all that is imported so far lives to the end, so no collection need look at it
    report = _Report(log_format, log_level)
    if (log_format, log_level) != ("text", "info"):
        report.logs()
    given = arguments.gather(pairs, args_file)
    with project.for_running(dirs, recursive, store) as caller:
        caller.on_error(report.background_error)
        registry = caller.registry
        handlers = select(registry, tags, names)
        given = arguments.taken_by(registry, handlers, given)
        calls = {handler: arguments.Converter(registry, [handler]).values(given) for handler in handlers}
        for handler in handlers:
            handler.require(given, "Give it with --arg NAME=VALUE.")
            if not handler.marks.then:
                handler.refuse_yielding()
        if "logging" in sys.modules or any(map(_may_log, caller.handlers)):
            report.logs()
        recorded = _to_be_recorded(handlers, store, dirs)
        joins = {join: arguments.Converter(registry, [join]).values(given) for join in registry.joins(tags)}
        joins = {join: values for join, values in joins.items() if _all_among(registry, join, handlers)}
        for join in joins:
            join.require({*given, "results"}, "Give it with --arg NAME=VALUE.")
        for handler, values in calls.items():
            if not (report.run_recorded if handler in recorded else report.run)(caller, handler, values):
                break
        else:
            for join, values in joins.items():
                results = report.results_of(registry.tagged([join.marks.after]))
                if results is not None and not report.run(caller, join, values | {"results": results}):
                    break
        try:
            caller.join()
        except (Exception, SystemExit):  # an @on_failure handler's own error, which has been logged
            report.failed = True
    return int(report.failed)


def _all_among(registry: Registry, join: Handler, handlers: Sequence[Handler]) -> bool:
    """A tag that is only a setting may have yielded to --handler."""
    return set(registry.tagged([join.marks.after])).issubset(handlers)


def select(registry: Registry, tags: Sequence[str], names: Sequence[str]) -> list[Handler]:
    """What --tag and --handler mean. A tag that is only a setting yields to --handler."""
    if names and click.get_current_context().get_parameter_source("tags") is not ParameterSource.COMMANDLINE:
        tags = ()
    if not tags and not names:
        choices = suggestion("", registry.by_tag or registry.by_name)
        raise UsageError(f"Give --tag TAG or --handler NAME. {choices}")
    for tag in tags:
        if tag not in registry.by_tag:
            if tag in registry.by_name:
                raise UsageError(f"{tag} is a handler's name, not a tag. Use --handler {tag}.")
            raise unknown("tag", tag, registry.by_tag)
    return sorted({*registry.tagged(tags), *map(registry.named, names)}, key=by_rank)


def _to_be_recorded(handlers: Sequence[Handler], store: str | None, dirs: Sequence[str]) -> list[Handler]:
    """The scheduled ones, if a store exists. One that takes `partial` works on its own process's state."""
    scheduled = [each for each in handlers if each.scheduled and "partial" not in each.signature.supplied]
    if not scheduled:
        return []
    from runner.cli import storage

    try:
        return scheduled if storage.is_present(store, dirs) else []
    except StoreError as error:
        raise type(error)(f"{error} To run it unrecorded, give --store :memory:.") from None


def _may_log(handler: Handler) -> bool:
    marks = handler.marks
    has_policy = marks.retry or marks.timeout or marks.thread or marks.process
    return bool(has_policy) or "ctx" in handler.signature.supplied


class _Report:
    """Logs failures, and remembers whether there were any."""

    def __init__(self, log_format: str, log_level: str) -> None:
        self._log_options = log_format, log_level
        self.failed = False
        self._is_recording = False
        self._results: dict[Handler, Any] = {}

    def logs(self) -> ModuleType:
        from runner.cli import logs

        logs.configure(*self._log_options)
        return logs

    def background_error(self, error: BaseException, ctx: Context) -> None:
        logs = self.logs()
        # On joining a store, this process may be the one to report what others left behind.
        if not (self._is_recording and logs.is_about_the_past(error)):
            self.failed = True
        logs.log_error(error, ctx)

    def run_recorded(self, caller: Caller, handler: Handler, values: dict[str, Any]) -> bool:
        """As `run`, through the store."""
        from runner.cli import manual

        logs, self._is_recording = self.logs(), True
        failures = sum(row["failed"] for row in caller.status().values())
        try:
            has_run = manual.run(caller, handler, values)
        except SystemExit as error:  # a handler's own, which the scheduler passes on
            logs.log_failure(error, {"handler": tracebacks.named_handler(error) or handler.name})
            has_run = True
        finally:
            self._is_recording = False
        if not has_run:
            logs.log.error("%s was not run. To run it beside the other, give --store :memory:", handler.name)
        went_well = has_run and failures == sum(row["failed"] for row in caller.status().values())
        self.failed |= not went_well
        return went_well

    def results_of(self, handlers: Sequence[Handler]) -> list[Any] | None:
        """Waits for those in the background. None if one has failed."""
        results = {each: self._results.get(each) for each in handlers}
        futures = {each: result for each, result in results.items() if each.thread and result is not None}
        if any(future.exception() for future in futures.values()):
            return None
        return [futures[each].result() if each in futures else results[each] for each in handlers]

    def run(self, caller: Caller, handler: Handler, values: dict[str, Any]) -> bool:
        """Run the handler, and say whether to go on to the next."""
        try:
            self._results[handler] = caller.run_handler(handler.name, **values)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self.failed = True
            self.logs().log_failure(error, {"handler": tracebacks.named_handler(error) or handler.name})
            return False
        return True
