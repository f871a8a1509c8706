"""The `ctx` that a handler may ask for."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Collection, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from runner.clock import Clock
from runner.durations import seconds
from runner.errors import UsageError

if TYPE_CHECKING:
    import logging
    import os
    from datetime import datetime, tzinfo

    from runner.durations import Duration

Hook = Callable[[], object]


class Context:
    """What a handler can know about its attempt, and ways to wait that notice shutdown."""

    #: True at timeout, when its job is cancelled, and at shutdown.
    cancelled = False
    aborted = False
    job_id: int | None = None
    #: UTC instants, and the zone to show them in.
    slot: float | None = None
    period_start: float | None = None
    zone: tzinfo | None = None
    logger: logging.Logger | None = None
    #: Whether `sh` gives each command a process group of its own.
    groups_commands = True
    _unawaited: tuple[tuple[Coroutine[Any, Any, Any], str], ...] = ()
    #: Whether `sh` has killed a command, whose own children outlive it unless it had a group.
    killed_command = False

    def __init__(self, handler: str, run_id: str, attempt: int, clock: Clock) -> None:
        self.handler = handler
        self.run_id = run_id
        #: From 1.
        self.attempt = attempt
        self._clock = clock
        # A plain handler that a coroutine calls is inside a loop, but can await nothing.
        self._blocked_loop = running_loop()
        self._wakers: list[Hook] = []
        self._killers: list[Hook] = []

    @property
    def scheduled_at(self) -> datetime | None:
        """The slot that this run is for, in its schedule's zone."""
        return self._local(self.slot)

    @property
    def since(self) -> datetime | None:
        """When the period that this run covers began."""
        return self._local(self.period_start)

    @property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """The caller's logger, with this run's `handler`, `run_id` and `job_id` on each record."""
        from runner.execution.logs import RunLogger

        return RunLogger(self.logger, {"handler": self.handler, "run_id": self.run_id, "job_id": self.job_id})

    def sleep(self, duration: Duration) -> Any:
        """Sleep, but wake when cancelled; answer True if the whole time passed. Await it in a coroutine."""
        length = seconds(duration, "ctx.sleep(duration)")
        return (
            self._to_await(self._sleep_on_loop(length), "sleep")
            if self._in_coroutine()
            else self._sleep(length)
        )

    def sh(
        self,
        command: str | Sequence[str | os.PathLike[str]],
        *,
        timeout: Duration | None = None,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        input: str | bytes | None = None,
        ok: int | Collection[int] = 0,
        text: bool = True,
        stdout: str | os.PathLike[str] | None = None,
        shell: str | os.PathLike[str] | None = None,
    ) -> Any:
        """Run a list as it is, or a string in a shell; return a `CompletedProcess`. Await it in a coroutine.

        Raises `CommandError` unless the exit code is among `ok`. `env` adds to this process's environment.
        `text=False` gives bytes, and `stdout` names a file to write to. A string runs in bash under
        `pipefail`, unless `shell` names another.
        """
        from runner.execution.commands.command import Command

        prepared = Command(
            self,
            command,
            timeout=timeout,
            cwd=cwd,
            env=env,
            input=input,
            ok=ok,
            text=text,
            stdout=stdout,
            shell=shell,
        )
        return self._to_await(prepared.run_on_loop(), "sh") if self._in_coroutine() else prepared.run()

    def cancel(self) -> None:
        """Ask the handler to end."""
        self.cancelled = True
        for wake in tuple(self._wakers):
            wake()

    def abort(self) -> bool:
        """Cancel and kill. Say whether there was anything to kill."""
        killed = self.kill()
        self.cancel()
        return killed

    def kill(self) -> bool:
        """Kill what can be killed: a coroutine, a child, commands. Safe in a signal handler."""
        self.aborted = True
        killers = tuple(self._killers)
        for kill in killers:
            kill()
        return bool(killers)

    @contextmanager
    def hooked(self, wake: Hook | None = None, kill: Hook | None = None) -> Iterator[None]:
        """For the block, call `wake` on `cancel` and `kill` on `abort`, even if that has already come."""
        hooks = [(hook, hooks) for hook, hooks in ((wake, self._wakers), (kill, self._killers)) if hook]
        for hook, registered in hooks:
            registered.append(hook)
        try:
            if kill and self.aborted:
                kill()
            if wake and self.cancelled:
                wake()
            yield
        finally:
            for hook, registered in hooks:
                registered.remove(hook)

    async def refuse_unawaited(self) -> None:
        """A coroutine handler has returned. It did not succeed if it left out an `await`."""
        import asyncio

        if any(_is_unstarted(coroutine) for coroutine, _ in self._unawaited):
            await asyncio.sleep(0)  # one that was given to a task starts now
        unawaited, self._unawaited = self._unawaited, ()
        for coroutine, name in unawaited:
            if _is_unstarted(coroutine):
                coroutine.close()
                raise UsageError(f"{self.handler} never awaited ctx.{name}(). Write `await ctx.{name}(...)`.")

    def _to_await(self, coroutine: Coroutine[Any, Any, Any], name: str) -> Coroutine[Any, Any, Any]:
        self._unawaited = (
            *(each for each in self._unawaited[:1] if _is_unstarted(each[0])),
            (coroutine, name),
        )
        return coroutine

    def _in_coroutine(self) -> bool:
        return running_loop() not in (None, self._blocked_loop)

    def _sleep(self, length: float) -> bool:
        event = threading.Event()
        with self.hooked(wake=event.set):
            return not self._clock.wait(event, length)

    async def _sleep_on_loop(self, length: float) -> bool:
        import asyncio

        if self._clock.virtual:
            return self._sleep(length)
        loop, event = asyncio.get_running_loop(), asyncio.Event()
        with self.hooked(wake=lambda: call_on_loop(loop, event.set)):
            timer = loop.call_later(length, event.set)
            try:
                await event.wait()
            finally:
                timer.cancel()
        return not self.cancelled

    def _local(self, instant: float | None) -> datetime | None:
        from datetime import UTC, datetime

        return None if instant is None else datetime.fromtimestamp(instant, self.zone or UTC)

    def __repr__(self) -> str:
        return f"<Context of {self.handler}, attempt {self.attempt}>"


def _is_unstarted(coroutine: Coroutine[Any, Any, Any]) -> bool:
    from inspect import CORO_CREATED, getcoroutinestate

    return getcoroutinestate(coroutine) == CORO_CREATED


def running_loop() -> Any:
    """The event loop that this thread is in, if any. Never imports asyncio."""
    find = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    return find() if find else None


def call_on_loop(loop: Any, callback: Callable[..., object], *args: object) -> bool:
    """Call from any thread; answer False if the loop has closed."""
    try:
        loop.call_soon_threadsafe(callback, *args)
    except RuntimeError:
        return False
    return True
