"""Reused threads that grow with need, up to a cap beyond which tasks wait by priority."""

from __future__ import annotations

import threading
import time
from collections import deque
from contextlib import suppress
from contextvars import Context

from runner.execution import exit_hook
from runner.execution.waiting import Callback

#: A thread with nothing to do ends after this many seconds.
IDLE_SECONDS = 20.0
_LEAVING_SECONDS = 2.0


class ThreadPool:
    """One thread is woken at a time, and wakes the next if work is left: quick tasks never pay for a herd.

    The threads are daemons, so that a second Ctrl-C can end the process at once.
    """

    def __init__(self, name: str, size: int) -> None:
        self.size = size
        #: `size`, less what is withheld.
        self.places = size
        self._withheld: dict[str, int] = {}
        self._name = name
        self._lock = threading.Lock()
        self._by_priority: dict[int, deque[Callback]] = {}
        self._queues: list[deque[Callback]] = []
        self._threads: set[threading.Thread] = set()
        self._idle: dict[threading.Thread, threading.Lock] = {}
        #: Threads that end as soon as they have nothing to do.
        self._leaving: set[threading.Thread] = set()
        self._waking = False

    def submit(self, task: Callback, priority: int = 0, /) -> None:
        try:
            self._by_priority[priority].append(task)
        except KeyError:
            self._new_queue(priority).append(task)
        if not self._waking:
            self._wake()

    def resize(self, size: int) -> None:
        self.size = size
        self.withhold("", 0)

    def withhold(self, reason: str, places: int) -> None:
        """Use this many fewer threads, until it is called again with the same reason."""
        with self._lock:
            self._withheld[reason] = places
            self.places = max(0, self.size - sum(self._withheld.values()))
        if any(self._queues):
            self._wake()

    def rest(self, all_done: bool = False) -> None:
        """End each thread once it is idle. With `all_done` the tasks are all but over, so wait for that."""
        with self._lock:
            idle, self._idle = self._idle, {}
            self._threads.difference_update(idle)
            self._leaving = self._threads.copy()
            busy = self._threads - {threading.current_thread()} if all_done else set()
        for wakeup in idle.values():
            wakeup.release()
        deadline = time.monotonic() + _LEAVING_SECONDS  # another thread may have brought new work
        for thread in (*idle, *busy):
            if thread.is_alive():
                thread.join(deadline - time.monotonic())

    def _new_queue(self, priority: int) -> deque[Callback]:
        with self._lock:
            by_priority = {priority: deque[Callback](), **self._by_priority}
            self._queues = [by_priority[level] for level in sorted(by_priority, reverse=True)]
            self._by_priority = by_priority
            return by_priority[priority]

    def _wake(self) -> None:
        with self._lock:
            if self._waking or len(self._threads) - len(self._idle) >= self.places:
                return
            self._waking = True
            if self._idle:
                self._idle.popitem()[1].release()
                return
            thread = threading.Thread(target=self._work, name=self._name, daemon=True)
            self._threads.add(thread)
        try:
            exit_hook.come_before_executors()
            Context().run(thread.start)  # on the free-threaded build it would keep this run's variables
        except RuntimeError:  # no more threads, or the interpreter is exiting
            with self._lock:
                self._threads.remove(thread)
                self._waking = False
                alone = not self._threads
            while alone and (task := self._take()):
                task()

    def _take(self) -> Callback | None:
        for queue in self._queues:
            if queue:
                with suppress(IndexError):
                    return queue.popleft()
        return None

    def _work(self) -> None:
        thread = threading.current_thread()
        wakeup = threading.Lock()
        wakeup.acquire()
        self._waking = False
        while True:
            self._drain()
            with self._lock:
                if len(self._threads) - len(self._idle) <= self.places and any(self._queues):
                    continue
                if thread in self._leaving:
                    self._threads.remove(thread)
                    return
                self._idle[thread] = wakeup
            if not wakeup.acquire(timeout=IDLE_SECONDS):
                with self._lock:
                    if self._idle.pop(thread, None) is not None:
                        self._threads.remove(thread)
                        return
                wakeup.acquire()  # woken just as it gave up
            if thread not in self._threads:
                return
            self._waking = False

    def _drain(self) -> None:
        threads = self._threads
        while len(threads) <= self.places or len(threads) - len(self._idle) <= self.places:
            for queue in self._queues:
                if queue:
                    break
            else:
                return
            try:
                task = queue.popleft()
            except IndexError:
                continue
            if not self._waking and (self._idle or len(threads) < self.places) and any(self._queues):
                self._wake()
            try:
                task()
            except BaseException as error:  # tasks report their own errors, so this one is ours
                threading.excepthook(
                    threading.ExceptHookArgs((type(error), error, error.__traceback__, None))
                )
            del task
