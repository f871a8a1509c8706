"""Call my methods when...: dispatch by tag, aligned schedules, chains, triggers and durable jobs."""

from runner.version import __version__

TYPE_CHECKING = False  # spares the import of `typing`

if TYPE_CHECKING:
    from runner.caller import Caller
    from runner.declaring.base import Runner
    from runner.declaring.decorators import (
        after,
        first_run,
        limit,
        max_failures,
        named,
        on,
        on_failure,
        priority,
        process,
        queued,
        resource,
        retry,
        then,
        thread,
        timeout,
    )
    from runner.declaring.entry_points import load_entry_points
    from runner.declaring.handler import Handler
    from runner.declaring.loading import load_dir
    from runner.declaring.signatures import injected
    from runner.errors import (
        CommandError,
        Fail,
        HandlerTimeout,
        InterruptedRun,
        JobFailed,
        KeyInUse,
        Later,
        LoadError,
        MissedRun,
        MissingArgumentError,
        ProcessError,
        ReplayMismatch,
        ResultNotStored,
        RunnerError,
        Stop,
        StoreError,
        StoreUnavailable,
        UsageError,
        WaitTimeout,
    )
    from runner.execution.context import Context
    from runner.execution.state import HandlerStatus
    from runner.jobs.job import Job
    from runner.jobs.schedules import StoredSchedule
    from runner.periodic_caller import PeriodicCaller
    from runner.sources.files import watch
    from runner.sources.item_runs import Item
    from runner.sources.items import populate
    from runner.sources.loops import repeat
    from runner.sources.schedule import cron, periodic
    from runner.sources.triggers import trigger
    from runner.stores.outputs import Progress
    from runner.stores.protocol import Store

# A name's module is imported when the name is first used, so a program pays only for what it uses.
_NAMES = {
    "declaring.base": "Runner",
    "caller": "Caller",
    "declaring.decorators": "after first_run limit max_failures named on on_failure priority process "
    "queued resource retry then thread timeout",
    "errors": "CommandError Fail HandlerTimeout InterruptedRun JobFailed KeyInUse Later LoadError "
    "MissedRun MissingArgumentError ProcessError ReplayMismatch ResultNotStored RunnerError Stop "
    "StoreError StoreUnavailable UsageError WaitTimeout",
    "execution.context": "Context",
    "execution.state": "HandlerStatus",
    "declaring.handler": "Handler",
    "jobs.job": "Job",
    "jobs.schedules": "StoredSchedule",
    "declaring.loading": "load_dir",
    "declaring.signatures": "injected",
    "declaring.entry_points": "load_entry_points",
    "periodic_caller": "PeriodicCaller",
    "sources.files": "watch",
    "sources.item_runs": "Item",
    "sources.items": "populate",
    "sources.loops": "repeat",
    "sources.schedule": "cron periodic",
    "sources.triggers": "trigger",
    "stores.outputs": "Progress",
    "stores.protocol": "Store",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}

__all__ = [
    "Caller",
    "CommandError",
    "Context",
    "Fail",
    "Handler",
    "HandlerStatus",
    "HandlerTimeout",
    "InterruptedRun",
    "Item",
    "Job",
    "JobFailed",
    "KeyInUse",
    "Later",
    "LoadError",
    "MissedRun",
    "MissingArgumentError",
    "PeriodicCaller",
    "ProcessError",
    "Progress",
    "ReplayMismatch",
    "ResultNotStored",
    "Runner",
    "RunnerError",
    "Stop",
    "Store",
    "StoreError",
    "StoreUnavailable",
    "StoredSchedule",
    "UsageError",
    "WaitTimeout",
    "__version__",
    "after",
    "cron",
    "first_run",
    "injected",
    "limit",
    "load_dir",
    "load_entry_points",
    "max_failures",
    "named",
    "on",
    "on_failure",
    "periodic",
    "populate",
    "priority",
    "process",
    "queued",
    "repeat",
    "resource",
    "retry",
    "then",
    "thread",
    "timeout",
    "trigger",
    "watch",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'runner' has no attribute {name!r}")
        value = globals()[name] = getattr(__import__(f"runner.{_MODULES[name]}", fromlist=[name]), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
