"""A `@process` child's log records go to its parent, which alone knows where and how they are written."""

from __future__ import annotations

import logging
import math
import time
from contextlib import suppress
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, wait

from runner.clock import SIGNAL_CHECK_SECONDS

_PLAIN = (str, int, float, bool, type(None))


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

    def end_run(self) -> None:
        self.acquire()
        try:
            self._pipe.send(None)
        finally:
            self.release()


def relay(pipe: Connection, child_ended: int, own: logging.Logger, seconds: float = math.inf) -> None:
    """In the parent: log what the child sends, until its run is over or it has died."""
    deadline = time.monotonic() + seconds
    with suppress(EOFError, OSError):
        while time.monotonic() < deadline:
            ready = wait([pipe, child_ended], SIGNAL_CHECK_SECONDS)
            if pipe in ready:
                if (fields := pipe.recv()) is None:
                    return
                logger = own if fields["name"] == "runner" else logging.getLogger(fields["name"])
                if logger.isEnabledFor(fields["levelno"]):
                    logger.handle(logging.makeLogRecord(fields))
            elif ready:
                return
