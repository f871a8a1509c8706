"""Copies log records and printed text to the output of the attempt that they come from.

Both still go where they went. The attempt is found in context variables, so runs side by side stay apart.
"""

from __future__ import annotations

import logging
import sys
from contextlib import suppress
from functools import cache, wraps
from typing import TextIO

from runner.execution.context import current_output
from runner.execution.output import Output, chosen

_FORMATTER = logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%H:%M:%S")

#: Whether printed text is copied in this process.
copies_prints = False


@cache
def copy_logs() -> None:
    """This wraps `callHandlers`, since a handler of ours would turn `basicConfig` and `lastResort` off."""
    call_handlers = logging.Logger.callHandlers

    @wraps(call_handlers)
    def call_and_copy(self: logging.Logger, record: logging.LogRecord) -> None:
        if (output := _output()) is None:
            return call_handlers(self, record)
        token = chosen.set(False)  # what the handlers print is this very record
        try:
            call_handlers(self, record)
            with suppress(Exception):  # the handlers have complained of a record that has no text
                output.write(f"{_FORMATTER.format(logging.makeLogRecord(vars(record)))}\n")
        finally:
            chosen.reset(token)

    logging.Logger.callHandlers = call_and_copy  # type: ignore[method-assign]


def copy_prints() -> None:
    """Only for a process that is ours. The streams stay the objects that they were."""
    global copies_prints
    if not copies_prints:
        copies_prints = True
        for stream in {sys.stdout, sys.stderr} - {None}:
            _copy_writes(stream)


def _copy_writes(stream: TextIO) -> None:
    write = stream.write

    def write_and_copy(text: str, /) -> int:
        if isinstance(text, str) and text and (output := _output()) is not None:
            output.write(text)  # first, since the stream may be a pipe that nobody reads
        return write(text)

    with suppress(AttributeError):
        stream.write = write_and_copy  # type: ignore[method-assign]


def _output() -> Output | None:
    output = chosen.get()
    return current_output() if output is True else output or None
