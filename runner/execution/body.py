"""A handler's code while it runs elsewhere: on the event loop, or on a helper thread."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from runner.execution.run import Run
from runner.execution.waiting import Latch


class Body(Latch):
    """Opens when the code has ended."""

    __slots__ = ("_error", "_result", "deadline", "on_late_error", "run")

    def __init__(self, run: Run) -> None:
        self.is_open = False
        self._callbacks = []
        self.run = run
        #: On the monotonic clock. None without `@timeout`, and until a child process is ready.
        self.deadline: float | None = None
        #: Set once it has been given up, when nobody will collect its error.
        self.on_late_error: Callable[[BaseException], object] | None = None
        self._result: Any = None
        self._error: BaseException | None = None

    def finish(self, result: Any = None, error: BaseException | None = None) -> None:
        if self.run.is_forked:
            exit_forked_child(error)
        self._result, self._error = result, error
        if error is not None and self.on_late_error is not None:
            self.on_late_error(error)
        self.open()

    def outcome(self) -> Any:
        """Return or raise what the code did."""
        if self._error is None:
            return self._result
        try:
            raise self._error
        finally:
            self._error = None


def exit_forked_child(error: BaseException | None) -> NoReturn:
    """A child that a handler forked has left the handler. The run is its parent's, so it ends here."""
    code = error.code if isinstance(error, SystemExit) else int(error is not None)
    with suppress(Exception):
        if not isinstance(code, int | None):
            print(code, file=sys.stderr)
        elif error is not None and not isinstance(error, SystemExit):
            sys.excepthook(type(error), error, error.__traceback__)
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code or 0 if isinstance(code, int | None) else 1)
