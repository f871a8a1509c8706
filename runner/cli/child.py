"""A child of `periodic` or `worker`: it runs the user's code, and does what its supervisor says.

Three threads share the work. "runner-main" imports, builds and runs the runners, so that plain handlers can
use what `__init__` opened. "runner-orders" obeys the supervisor. The main thread passes signals on and sends
heartbeats.
"""

from __future__ import annotations

import io
import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, NoReturn

from runner.cli import exit_code_of, logs, progress, tolerate_any_text
from runner.cli.loading import Loaded, count_queued, load
from runner.cli.logs import log
from runner.cli.text import without_passwords
from runner.cli.work import Work
from runner.errors import LoadError, RunnerError
from runner.execution import capture, tracebacks
from runner.execution.commands import guardian
from runner.runtime.handover import Succession
from runner.stores.sqlite import liveness
from runner.supervisor import memory, signals
from runner.supervisor.channel import Channel

if TYPE_CHECKING:
    from runner.execution.context import Context

#: A signal that lands on another thread does not wake the main one, so it never sleeps for long.
_LONGEST_SLEEP = 5.0
_FLUSH_SECONDS = 0.5


def main() -> None:
    channel = Channel.inherited(*sys.argv[1:])
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=channel.close)
    _seem_alive_until_commands_are_killed(channel)
    if message := channel.receive():
        _Child(channel, message[1]).run()


def _seem_alive_until_commands_are_killed(channel: Channel) -> None:
    """If this process dies, nobody may run its jobs again while its commands still run.

    The supervisor learns of its death from the channel, and other workers on a SQLite store from a file's
    lock. The guardians of its commands hold both until they have done their killing.
    """
    copies: list[int] = []

    def hold(lock: int) -> None:
        copies.append(copy := os.dup(lock))  # the store may close its own while a guardian is starting
        guardian.held_by_guardians.add(copy)

    def close_copies() -> None:
        while copies:
            os.close(copies.pop())

    guardian.held_by_guardians.add(channel.writing)
    liveness.on_hold.append(hold)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=close_copies)


class _Child:
    def __init__(self, channel: Channel, start: dict[str, Any]) -> None:
        self._channel = channel
        self._start = start
        self._work = Work(**start["work"])
        if not start["is_first_replica"]:
            self._work = self._work._replace(heartbeat=None)
        #: Signals' numbers, and None when it is time to exit.
        self._inbox: SimpleQueue[int | None] = SimpleQueue()
        self._lock = threading.Lock()
        #: Held by whichever thread is ending the process.
        self._ending = threading.Lock()
        self._loaded: Loaded | None = None
        self._is_ready = self._is_stopping = self._has_ended = False
        self._still_queued: int | None = None
        self._failure: dict[str, Any] | None = None

    def run(self) -> None:
        work, heartbeat_seconds = self._work, self._start["heartbeat_seconds"]
        sys.argv[:] = work.argv
        tolerate_any_text()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)  # what handlers print reaches a journal as it comes
        if work.has_bar:
            progress.write_over_the_bar()
        capture.copy_prints()
        logs.configure(work.log_format, work.log_level)
        signals.send_to(self._inbox.put)
        threading.Thread(target=self._obey, name="runner-orders", daemon=True).start()
        threading.Thread(target=self._load_and_run, name="runner-main", daemon=True).start()
        while True:
            try:
                number = self._inbox.get(timeout=min(heartbeat_seconds, _LONGEST_SLEEP))
            except Empty:
                if heartbeat_seconds < float("inf"):
                    self._send_heartbeat()
                continue
            if number is None:
                break
            self._channel.send("signalled", number=number)
        with self._ending:
            self._has_ended = True
            self._send_heartbeat()
            self._channel.send("ended", failure=self._failure)

    def _load_and_run(self) -> None:
        start = self._start
        is_first = start["is_first"] and start["is_first_replica"]
        succession = Succession(
            start["replica_id"], start["secret"], start["predecessor"] is not None, is_first
        )
        try:
            with ExitStack() as cleanup:
                loaded = load(
                    self._work, succession, start["is_first"], start["predecessor"], self._on_error, cleanup
                )
                with self._lock:
                    if self._is_stopping:
                        return
                    self._loaded = loaded
                self._channel.send("loaded")
                loaded.scheduler.stop_called.then(partial(self._channel.send, "stop_called"))
                loaded.scheduler.on_ready(partial(self._on_ready, loaded.facts))
                if self._work.drain and start["is_first_replica"]:
                    from runner.cli.limit_notices import telling_of_limits

                    cleanup.enter_context(telling_of_limits(loaded.caller, lambda: loaded.scheduler.summary))
                loaded.scheduler.run()
                if self._work.drain:
                    self._still_queued = count_queued(loaded.caller, self._work)
        except BaseException as error:
            self._failure = _described(error, is_refusal=not self._is_ready)
        finally:
            self._inbox.put(None)

    def _on_ready(self, facts: dict[str, Any]) -> None:
        self._is_ready = True
        self._channel.send("ready", memory=self._size(), **facts)

    def _on_error(self, error: BaseException, ctx: Context) -> None:
        loaded = self._loaded
        if isinstance(error, LoadError) and not (loaded and ctx.handler in loaded.facts["names"]):
            return  # a failed reload or a broken file, which has been logged, and stops nothing
        logs.log_error(error, ctx)
        if not self._work.fail_fast or logs.is_about_the_past(error):
            return
        # A failed set-up fails the reload, which even under --fail-fast leaves the old code running.
        if not (loaded and loaded.scheduler.would_fail_reload(ctx.handler)):
            self._channel.send("failed", handler=ctx.handler)
            if loaded:
                loaded.scheduler.request_stop()  # at once, or more runs would start meanwhile

    def _size(self) -> int:
        return memory.resident() if self._start["reports_memory"] else 0

    def _send_heartbeat(self) -> None:
        if loaded := self._loaded:
            scheduler = loaded.scheduler
            counts = dict(scheduler.summary) if self._work.drain else {}
            if self._still_queued is not None:
                counts["still_queued"] = self._still_queued
            self._channel.send("heartbeat", lateness=scheduler.lateness, size=self._size(), counts=counts)

    def _obey(self) -> None:
        while message := self._channel.receive():
            match message:
                case "stop", _:
                    self._stop()
                case "abandon", {"timeout": timeout}:
                    self._abandon(timeout)
                case "retire", _ if self._loaded:
                    self._loaded.scheduler.retire()
                case "reload_failed", {"reason": reason} if self._loaded:
                    self._loaded.scheduler.report_failed_reload(reason)
        os._exit(1)  # the supervisor was killed

    def _stop(self) -> None:
        with self._lock:
            self._is_stopping = True
        if self._loaded:
            self._loaded.scheduler.request_stop()
        else:
            self._inbox.put(None)  # an import may hang, and is not waited for

    def _abandon(self, timeout: float) -> NoReturn:
        """Name the runs that are given up. A store that does not answer gets only `timeout` seconds."""
        self._ending.acquire()
        if self._has_ended:
            threads = (each for each in threading.enumerate() if not each.daemon and each.is_alive())
            names = ", ".join(each.name for each in threads if each is not threading.main_thread())
            _briefly(_FLUSH_SECONDS, log.warning, "Exiting without waiting for %s", names or "exit hooks")
        elif loaded := self._loaded:
            running = [name for name, row in loaded.caller.status().items() if row["running"]]
            self._channel.send("abandoned", handlers=running)
            self._send_heartbeat()
            _briefly(timeout, lambda: self._channel.send("abandoned", handlers=loaded.scheduler.abandon()))
        _briefly(_FLUSH_SECONDS, _flush)
        os._exit(1)


def _described(error: BaseException, is_refusal: bool) -> dict[str, Any]:
    """The fields of a `Failure`. Our own errors at start-up say all in their messages, unlike a handler's."""
    if is_refusal and isinstance(error, RunnerError) and not tracebacks.named_handler(error):
        return {"reason": without_passwords(str(error)), "exit_code": exit_code_of(error)}
    tracebacks.trim(error)
    return {"reason": tracebacks.summary(error), "exit_code": 1, "traceback": tracebacks.full_text(error)}


def _briefly(seconds: float, task: Callable[..., object], *arguments: object) -> None:
    """For what may be stuck, such as a write to a full pipe."""
    thread = threading.Thread(target=task, args=arguments, daemon=True)
    try:
        thread.start()
    except RuntimeError:  # no thread can start once the interpreter is exiting; the supervisor can kill us
        task(*arguments)
    else:
        thread.join(seconds)


def _flush() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):
            stream.flush()
