"""Hearing from the kernel that a file was touched: through inotify on Linux, and kqueue elsewhere.

watchdog would pass each event through threads and queues of its own, while a job waits to start.
"""

from __future__ import annotations

import os
import select
import sys
from collections.abc import Sequence

from runner.stores.records import Topic
from runner.stores.wakeups import TOPICS

if sys.platform == "linux":
    import ctypes
    import struct

    _IN_ATTRIB = 4
    _EVENT = struct.Struct("iIII")  # a watch on a file, unlike one on a folder, adds no name to it
    _libc = ctypes.CDLL(None, use_errno=True)

    def _checked(result: int) -> int:
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result

    class Watcher:
        def __init__(self, interruptions: int) -> None:
            self._descriptor = _checked(_libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK))
            self._topics: dict[int, Topic] = {}
            self._interruptions = interruptions
            self._poll = select.poll()
            self._poll.register(self._descriptor, select.POLLIN)
            self._poll.register(interruptions, select.POLLIN)

        def watch(self, topic: Topic, path: str, descriptor: int) -> None:
            watch = _checked(_libc.inotify_add_watch(self._descriptor, os.fsencode(path), _IN_ATTRIB))
            self._topics[watch] = topic

        def wait(self, timeout: float) -> Sequence[Topic]:
            """Those that were touched, all if it was interrupted, or none at the timeout."""
            ready = dict(self._poll.poll(timeout * 1000))
            if self._interruptions in ready:
                os.read(self._interruptions, 1 << 16)
                return TOPICS
            if not ready:
                return ()
            events = _EVENT.iter_unpack(os.read(self._descriptor, 1 << 16))
            touched = {self._topics.get(event[0]) for event in events}
            # An event of no watch says that the queue overflowed.
            return [topic for topic in TOPICS if topic in touched or None in touched]

        def close(self) -> None:
            os.close(self._descriptor)

elif sys.platform != "win32":

    class Watcher:
        def __init__(self, interruptions: int) -> None:
            self._queue = select.kqueue()
            self._pid = os.getpid()
            self._topics: dict[int, Topic] = {}
            self._interruptions = interruptions
            self._queue.control([select.kevent(interruptions)], 0)

        def watch(self, topic: Topic, path: str, descriptor: int) -> None:
            self._topics[descriptor] = topic
            flags = select.KQ_EV_ADD | select.KQ_EV_CLEAR
            event = select.kevent(descriptor, select.KQ_FILTER_VNODE, flags, select.KQ_NOTE_ATTRIB)
            self._queue.control([event], 0)

        def wait(self, timeout: float) -> Sequence[Topic]:
            """Those that were touched, all if it was interrupted, or none at the timeout."""
            ready = [event.ident for event in self._queue.control(None, 8, timeout)]
            if self._interruptions in ready:
                os.read(self._interruptions, 1 << 16)
                return TOPICS
            return [self._topics[descriptor] for descriptor in ready]

        def close(self) -> None:
            if os.getpid() == self._pid:  # a forked child does not inherit the queue
                self._queue.close()
