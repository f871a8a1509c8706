"""The messages between a supervisor and one child, over a pair of pipes.

A message is a kind and its details. Details are plain data, never our own classes, because after a
deploy the child may be another version of this package, on another Python.

| to the child | means |
| --- | --- |
| start | always first: what to run, and which child it takes over from |
| retire | fire nothing new, let all that is under way end, and exit |
| stop | the same, but ask running handlers to end |
| abandon | give up on the runs, and exit now |
| reload_failed | its replacement did not come up |

| from the child | means |
| --- | --- |
| loaded | the user's code is imported and built |
| ready | its `@first_run` handlers have run |
| heartbeat | its timer's lateness, its memory and its counts of jobs |
| signalled | a signal reached it; the supervisor decides what follows |
| failed | a handler failed under --fail-fast |
| stop_called | the user's code has called `caller.stop()` |
| abandoned | the handlers whose runs it gave up |
| ended | it has stopped, and with what error, if any |
"""

from __future__ import annotations

import os
import pickle
import sys
import threading
from contextlib import suppress
from typing import Any

Message = tuple[str, dict[str, Any]]

_PICKLE_PROTOCOL = 5
_HEADER_BYTES = 8


class Channel:
    def __init__(self, reading: int, writing: int) -> None:
        self.reading, self.writing = reading, writing
        self._sending = threading.Lock()

    @classmethod
    def inherited(cls, reading: str, writing: str) -> Channel:
        """The child's end, from what `passed_on` gave. The child's own children do not get it."""
        ends = [int(reading), int(writing)]
        if sys.platform == "win32":
            import msvcrt

            ends = [msvcrt.open_osfhandle(end, 0) for end in ends]
        for end in ends:
            os.set_inheritable(end, False)
        return cls(*ends)

    def passed_on(self) -> list[str]:
        """Let the next process inherit this end, and give the words by which it finds it."""
        ends = [self.reading, self.writing]
        for end in ends:
            os.set_inheritable(end, True)
        if sys.platform == "win32":
            import msvcrt

            ends = [msvcrt.get_osfhandle(end) for end in ends]
        return [str(end) for end in ends]

    def send(self, kind: str, /, **details: Any) -> None:
        """If the other side has gone, nothing happens here: `receive` tells of that."""
        body = pickle.dumps((kind, details), _PICKLE_PROTOCOL)
        unsent = memoryview(len(body).to_bytes(_HEADER_BYTES) + body)
        with self._sending, suppress(OSError):
            while unsent:
                unsent = unsent[os.write(self.writing, unsent) :]

    def receive(self) -> Message | None:
        """Wait for the next message. None once the other side has gone."""
        try:
            message: Message = pickle.loads(self._read(int.from_bytes(self._read(_HEADER_BYTES))))
        except (EOFError, OSError):
            return None
        return message

    def close(self) -> None:
        ends, self.reading, self.writing = (self.reading, self.writing), -1, -1
        for end in ends:
            with suppress(OSError):
                os.close(end)

    def _read(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            if not (part := os.read(self.reading, min(size - len(data), 1 << 16))):
                raise EOFError
            data += part
        return data


def connected_pair() -> tuple[Channel, Channel]:
    (down_read, down_write), (up_read, up_write) = os.pipe(), os.pipe()
    return Channel(up_read, down_write), Channel(down_read, up_write)
