"""Logs on standard error, one record to a line: for people, or as JSON."""

from __future__ import annotations

import json
import logging
import sys
import threading
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from runner.cli.text import indented, safe
from runner.errors import InterruptedRun, MissedRun

if TYPE_CHECKING:
    from runner.execution.context import Context

log = logging.getLogger("runner")

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "child_failure"}
_COLOURS = {"WARNING": "yellow", "ERROR": "red", "CRITICAL": "red"}


def configure(log_format: str, log_level: str) -> None:
    """Take every logger's records, unless the user's code has set logging up already."""
    handler = _StandardError()
    handler.setFormatter(_Json() if log_format == "json" else _Readable(sys.stderr.isatty()))
    logging.basicConfig(level=log_level.upper(), handlers=[handler])
    logging.lastResort = handler  # for when the user's code takes every handler away
    keep_enabled()
    logging.getLogger("watchdog").setLevel(logging.WARNING)  # it logs each event, its own log's included
    if log_format == "json":
        logging.captureWarnings(True)
        threading.excepthook = _log_thread_error


def keep_enabled() -> None:
    """`dictConfig` and `fileConfig` disable the loggers that exist, and every error would vanish."""
    log.disabled = False
    if not log.isEnabledFor(logging.ERROR):
        log.setLevel(logging.ERROR)


def log_error(error: BaseException, ctx: Context) -> None:
    """An `on_error` callback."""
    from runner.execution.briefs import cause_of

    fields = {"handler": ctx.handler, "run_id": ctx.run_id, "job_id": ctx.job_id}
    if cause := cause_of(getattr(ctx.facts.request, "source", ""), ctx.arguments):
        fields["cause"] = cause
    if is_about_the_past(error):
        keep_enabled()
        log.warning("%s (%s)", error, type(error).__name__, extra=fields)
    else:
        log_failure(error, fields)


def log_failure(error: BaseException, fields: dict[str, Any]) -> None:
    from runner.execution import tracebacks  # not at the top, which a supervisor imports too

    keep_enabled()
    tracebacks.trim(error)
    log.error("%s failed", fields["handler"], exc_info=error, extra=fields)


def is_about_the_past(error: BaseException) -> bool:
    """Whether it reports what happened while no daemon was up, rather than a failure of this one."""
    return isinstance(error, MissedRun | InterruptedRun)


def _log_thread_error(details: threading.ExceptHookArgs) -> None:
    if details.exc_type is not SystemExit:
        keep_enabled()
        log.error("The thread %s failed", details.thread and details.thread.name, exc_info=details.exc_value)


class _StandardError(logging.Handler):
    """Looks the stream up for each record, since a progress bar stands in for it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(f"{self.format(record)}\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)


class _Formatter(logging.Formatter):
    @staticmethod
    def moment(record: logging.LogRecord) -> datetime:
        return datetime.fromtimestamp(record.created, UTC).astimezone()

    @staticmethod
    def extras(record: logging.LogRecord) -> dict[str, Any]:
        fields = vars(record).items()
        return {name: value for name, value in fields if name not in _STANDARD_FIELDS and value is not None}

    def trace(self, record: logging.LogRecord) -> str:
        error = self.formatException(record.exc_info) if record.exc_info and record.exc_info[1] else None
        if failure := getattr(record, "child_failure", None):  # an error from another process, as text
            error = failure.traceback
        return "\n".join(filter(None, (error, record.stack_info)))


class _Readable(_Formatter):
    def __init__(self, coloured: bool) -> None:
        super().__init__()
        self._coloured = coloured

    def format(self, record: logging.LogRecord) -> str:
        message, extras = record.getMessage(), self.extras(record)
        subject = str(extras.pop("handler", "" if record.name in ("runner", "root") else record.name))
        if subject and not message.startswith(subject):
            message = f"{subject}: {message}"
        if record.levelno < logging.ERROR:
            extras.pop("run_id", None)
        if extras:
            message += f"  [{' '.join(f'{name}={value}' for name, value in extras.items())}]"
        level = f"{record.levelname:7}"
        if self._coloured and record.levelname in _COLOURS:
            level = click.style(level, fg=_COLOURS[record.levelname])
        line = f"{self.moment(record):%Y-%m-%d %H:%M:%S} {level} {safe(message)}"
        return f"{line}\n{indented(trace)}" if (trace := self.trace(record)) else line


class _Json(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, Any] = {
            "time": self.moment(record).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info and (error := record.exc_info[1]):
            from runner.execution import tracebacks

            fields["error"] = tracebacks.summary(error)
        elif failure := getattr(record, "child_failure", None):
            fields["error"] = failure.reason
        if trace := self.trace(record):
            fields["traceback"] = trace
        extras = {str(name): value for name, value in self.extras(record).items() if name not in fields}
        try:
            return json.dumps(fields | extras, default=str, allow_nan=False)
        except (TypeError, ValueError):  # a value that JSON cannot hold must not lose the record
            return json.dumps(fields | {name: str(value) for name, value in extras.items()})
