"""What one attempt writes and how far it has come. Any thread may add to it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

#: So much is kept of the start, and so much of the end.
KEPT_BYTES = 32 * 1024

#: Done, total and message.
Progress = tuple[float, float | None, str | None]
#: Copies what is new in a file to an output.
Reader = Callable[["Output"], object]


class Output:
    """A subclass says where it goes, and learns from `changed` that there is news."""

    progress: Progress | None = None
    #: Whether `changed` has been called since the news was last collected.
    has_news = False

    def __init__(self) -> None:
        # Reentrant, since a signal handler or a finalizer may print in the middle of a write.
        self.lock = threading.RLock()
        self.readers: tuple[Reader, ...] = ()

    def add(self, data: bytes, skipped: int = 0) -> None:
        """`skipped` bytes came before `data`, and are lost. Called under the lock."""
        raise NotImplementedError

    def changed(self) -> None:
        raise NotImplementedError

    def write(self, text: str) -> None:
        data = text.encode(errors="backslashreplace")
        with self.lock:
            self.catch_up()
            if len(data) > 2 * KEPT_BYTES:
                self.add(data[:KEPT_BYTES])
                self.add(data[-KEPT_BYTES:], len(data) - 2 * KEPT_BYTES)
            elif data:
                self.add(data)

    def catch_up(self) -> None:
        """Take in what running commands have written."""
        with self.lock:
            for read in self.readers:
                read(self)

    @contextmanager
    def following(self, readers: Sequence[Reader]) -> Iterator[None]:
        with self.lock:
            self.readers += tuple(readers)
        self.changed()
        try:
            yield
        finally:
            with self.lock:
                self.catch_up()
                self.readers = tuple(each for each in self.readers if each not in readers)


#: Stands in for the current attempt's output. False: nothing is to be copied.
chosen: ContextVar[Output | bool] = ContextVar("runner.output", default=True)


@contextmanager
def copying_to(output: Output | None) -> Iterator[None]:
    """For code on a thread that knows no attempt, or that passes on what has been copied already."""
    token = chosen.set(output or False)
    try:
        yield
    finally:
        chosen.reset(token)


class KeptOutput(Output):
    """Its start and its end, in memory."""

    def __init__(self) -> None:
        super().__init__()
        self._head, self._tail = bytearray(), bytearray()
        #: The bytes written in all.
        self.size = 0

    def add(self, data: bytes, skipped: int = 0) -> None:
        self.size += skipped + len(data)
        if skipped:
            self._tail.clear()
        elif (room := KEPT_BYTES - len(self._head)) > 0:
            self._head += data[:room]
            data = data[room:]
        self._tail += data
        del self._tail[:-KEPT_BYTES]
        if not self.has_news:
            self.changed()

    def kept(self) -> tuple[bytes, bytes, int]:
        """The start, the end, and the size of the whole."""
        with self.lock:
            return bytes(self._head), bytes(self._tail), self.size
