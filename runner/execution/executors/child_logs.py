"""A `@process` child's log records and output go to its parent, which alone knows where they are written."""

from __future__ import annotations

import logging
import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from runner.clock import SIGNAL_CHECK_SECONDS
from runner.execution import capture
from runner.execution.output import Output, Progress, copying_to

_PLAIN = (str, int, float, bool, type(None))
_COLLECT_SECONDS = 0.1


class _News(NamedTuple):
    data: bytes
    skipped: int
    progress: Progress | None


class SentOutput(Output):
    """In the child. Text is sent at once, so that the last line before a crash arrives."""

    def __init__(self, send: Callable[[object], None]) -> None:
        super().__init__()
        self._send, self._pid = send, os.getpid()
        self._closed = threading.Event()
        self._collector: threading.Thread | None = None

    def find(self) -> Output | None:
        """A process that the handler has forked must keep off the pipe."""
        return self if os.getpid() == self._pid else None

    def add(self, data: bytes, skipped: int = 0) -> None:
        if not self._closed.is_set():  # else a thread that was left behind would write to the next run
            self._send(_News(data, skipped, self.progress))

    def changed(self) -> None:
        with self.lock:
            self.has_news = True
            if self._collector is None:
                self._collector = threading.Thread(target=self._collect, name="runner-output", daemon=True)
                self._collector.start()

    def close(self) -> None:
        with self.lock:
            if self.progress is not None:
                self.add(b"")
            self._closed.set()

    def _collect(self) -> None:
        sent = None
        while True:
            with self.lock:
                self.catch_up()
                if self.progress is not sent:
                    sent = self.progress
                    self.add(b"")
            if self._closed.wait(_COLLECT_SECONDS):
                return


class Sender(QueueHandler):
    """In the child."""

    def __init__(self, pipe: Connection) -> None:
        super().__init__(None)  # type: ignore[arg-type]
        self._pipe = pipe
        self.setFormatter(logging.Formatter())

    def enqueue(self, record: logging.LogRecord) -> None:
        fields = vars(record).items()
        self._pipe.send({name: value if type(value) in _PLAIN else str(value) for name, value in fields})

    def logger(self, level: int) -> logging.Logger:
        """The one for `ctx.log`. Other loggers are sent too, unless the user's code has set logging up."""
        logging.basicConfig(level=level, handlers=[self])
        logger = logging.Logger("runner", level)
        logger.addHandler(self)
        return logger

    def output(self, with_prints: bool) -> SentOutput:
        capture.copy_logs()
        if with_prints:
            capture.copy_prints()
        return SentOutput(self._send)

    def end_run(self) -> None:
        self._send(None)

    def _send(self, message: object) -> None:
        self.acquire()
        try:
            self._pipe.send(message)
        finally:
            self.release()


def relay(
    pipe: Connection,
    child_ended: int,
    own: logging.Logger,
    seconds: float = math.inf,
    find_output: Callable[[], Output | None] = lambda: None,
) -> None:
    """In the parent: log what the child sends, until its run is over or it has died."""
    deadline = time.monotonic() + seconds
    with suppress(EOFError, OSError):
        while time.monotonic() < deadline:
            ready = wait([pipe, child_ended], SIGNAL_CHECK_SECONDS)
            if pipe in ready:
                if (fields := pipe.recv()) is None:
                    return
                if type(fields) is _News:
                    _keep(fields, find_output())
                else:
                    _log(fields, own)
            elif ready:
                return


def _keep(news: _News, output: Output | None) -> None:
    if output is not None:
        with output.lock:
            output.progress = news.progress
            output.add(news.data, news.skipped)


def _log(fields: dict[str, Any], own: logging.Logger) -> None:
    logger = own if fields["name"] == "runner" else logging.getLogger(fields["name"])
    if logger.isEnabledFor(fields["levelno"]):
        with copying_to(None):  # the child has done that
            logger.handle(logging.makeLogRecord(fields))
