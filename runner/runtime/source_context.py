"""All that a source may ask of the scheduler."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from runner.declaring.handler import Handler
from runner.execution import tracebacks
from runner.execution.attempt import await_here
from runner.execution.executors.serial import Errand
from runner.execution.limiter import Limiter
from runner.execution.run import Request, Run
from runner.execution.service import Service, Step
from runner.execution.waiting import Callback
from runner.runtime.booking import Booking
from runner.runtime.core import SchedulerCore
from runner.runtime.handover import Handover
from runner.runtime.leases import Lease, Leases
from runner.runtime.lifecycle import Phase
from runner.runtime.overlap import Guards, OverlapGuard
from runner.runtime.placement import Placement
from runner.runtime.requests import SourceRequest
from runner.runtime.services import Services
from runner.runtime.store_link import StoreLink

if TYPE_CHECKING:
    from datetime import tzinfo
    from random import Random


class SourceContext:
    """A source submits runs, asks for room, sets timers, holds leases, keeps notes and reports.

    Any thread may use it, but for `guard`.
    """

    def __init__(
        self,
        core: SchedulerCore,
        guards: Guards,
        placement: Placement,
        services: Services,
        leases: Leases,
        handover: Handover | None,
        link: StoreLink | None,
    ) -> None:
        env = self._env = core.env
        self._lifecycle, self._pauses, self._runs = core.lifecycle, core.pauses, core.runs
        self._guards, self._placement, self._services = guards, placement, services
        self._leases, self._handover, self._keeps_history = leases, handover, core.journal is not None
        self._each_second: list[Callback] = []
        self._broken: dict[str, str] = {}
        self.clock, self.monotonic, self.registry = env.clock, env.monotonic, env.registry
        #: They reach every handler by name.
        self.arguments, self.started_at = core.arguments, core.started_at
        #: None without a store.
        self.link = link
        #: Each runs a callback on the scheduler's thread. Those that set a timer give a ticket for `cancel`.
        self.call_soon, self.call_later = core.timer.call_soon, core.timer.call_later
        self.call_at, self.cancel = core.timer.call_at, core.timer.cancel
        #: Logs a warning, but only now and then for one subject.
        self.warn = services.warn
        self.submit: Callable[[SourceRequest], None] = core.runs.submit
        self.new_booking: Callable[[], Booking] = partial(Booking, core)
        #: Whether the handler of that name is paused, or has given up.
        self.is_suspended, self.is_paused_everywhere = core.pauses.is_suspended, core.is_paused_everywhere
        #: None unless a handler is `@queued`.
        self.queueing = core.queueing
        #: Reports an error that belongs to no handler.
        self.report_own = core.runs.report_own

    @property
    def zone(self) -> tzinfo:
        return self._env.zone

    @property
    def random(self) -> Random:
        return self._env.random

    @property
    def log(self) -> Any:
        return self._env.log

    @property
    def is_firing(self) -> bool:
        """Whether sources may start something now."""
        return self._lifecycle.is_firing

    @property
    def is_ending(self) -> bool:
        return self._lifecycle.is_ending

    @property
    def is_stopping(self) -> bool:
        """Whether it is ending for good, rather than for a reload."""
        return self._lifecycle.has_reached(Phase.STOPPING)

    @property
    def is_fresh_start(self) -> bool:
        """False in a process that replaces another, or is one of several, under one command."""
        return self._handover is None or self._handover.is_first

    @property
    def broken(self) -> dict[str, str]:
        """The handlers with a source that has raised and ended, and the end of each traceback."""
        return dict(sorted(self._broken.copy().items()))

    def guard(self, handler: Handler) -> OverlapGuard:
        """For a slot, which runs only if the overlap rule lets it. Use it on the scheduler's thread."""
        return self._guards[handler]

    def submitter(self, handlers: Iterable[Handler]) -> Callable[[SourceRequest], None]:
        """`submit`, or if one of these is `@queued`, its like that stores a job for it."""
        if self.queueing is not None and any(handler.marks.queued for handler in handlers):
            return self.queueing.submit
        return self.submit

    def stop(self) -> None:
        self._lifecycle.move_to(Phase.STOPPING)

    def capacity(self, handler: Handler) -> int:
        """How many runs of its kind may go at once: the workers, or the coroutines."""
        return self._placement.capacity(self._env.states[handler])

    def takes_a_thread(self, handler: Handler) -> bool:
        return self._placement.takes_a_thread(self._env.states[handler])

    def limiters(self, handler: Handler) -> list[Limiter]:
        """Those that a run of it has to pass besides: its `@limit`, and the one on child processes."""
        children = self._env.executors.children if handler.process else None
        return [each for each in (self._env.states[handler].limiter, children) if each is not None]

    def ask_for_room(self, task: Callback) -> None:
        """Run a task on a worker thread, when its turn for one comes."""
        self._placement.errand(task, self._placement.workers)

    def in_turn(self, handler: Handler, task: Callback) -> None:
        """Run some of a handler's own code where the handler would run."""
        if handler.thread:
            self._placement.errand(task)
        else:
            self._placement.serial.submit(
                Errand(handler, partial(self._placement.serial_variables.run, task))
            )

    def in_background(self, task: Callback) -> None:
        """Run the user's code where it can hold nothing up."""
        self._placement.errand(task)

    def await_here(self, handler: Handler, awaitable: Awaitable[Any]) -> Any:
        return await_here(self._env, awaitable, Run(self._env.states[handler], {}, Request()))

    def spawn(self, awaitable: Awaitable[Any], done: Callable[[Any, BaseException | None], None]) -> Callback:
        """Await something on the caller's loop. Returns a function that cancels it."""
        return self._env.executors.coroutines.spawn(awaitable, done)

    def event_loop(self) -> Any:
        return self._env.executors.coroutines.loop

    def service(self, name: str, step: Step, every: float = 3600.0) -> Service:
        """A loop on a thread of its own, for whatever may block. Make it before the source starts."""
        return self._services.add(name, step, every)

    def each_second(self, callback: Callback) -> None:
        """Call it on the scheduler's thread about once a second of real time, and at each `tick`."""
        self._each_second.append(callback)

    def second_passed(self) -> None:
        for callback in self._each_second:
            callback()

    def is_shared(self, handler: Handler, per_process: bool | None) -> bool:
        """Whether the processes on one store share a source between them, rather than each having its own."""
        if per_process is None:
            per_process = "partial" in handler.signature.supplied
        return self._keeps_history and not per_process

    def lease(self, name: str, shared: bool) -> Lease:
        """One that is not shared still passes from a process to the one that replaces it."""
        if shared:
            return self._leases.add(name)
        return self._leases.add(
            f"{self._handover.replica_id} {name}" if self._handover else None, is_private=True
        )

    def pass_on(self, key: str, value: object) -> None:
        """Leave something for the process that replaces this one in a reload."""
        if self._handover is not None and not self.is_stopping:
            self._handover.pass_on(key, value)

    def inherited(self, key: str) -> Any:
        """Take what the process that this one replaces has passed on, or None."""
        return self._handover and self._handover.take(key)

    def report(self, handler: Handler, error: BaseException, is_failed_run: bool = False) -> None:
        """Report an error that came outside any run."""
        if is_failed_run:
            self._env.states.note_error(state := self._env.states[handler], error)
            self._env.states.count(state, failed=1)
        self._runs.report(handler, error, keep=True)

    def report_broken(self, handler: Handler, error: BaseException) -> None:
        """A source has raised, and ended."""
        self._broken[handler.name] = tracebacks.full_text(error)[-4000:]
        self.report(handler, error)

    def run_late(self, handler: Handler, arguments: Mapping[str, Any]) -> None:
        """Run it on this thread, for a value that came after the scheduler had ended."""
        self._runs.run_late(handler, arguments)
