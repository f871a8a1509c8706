"""The state that a running caller's sources share, and what they ask of it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from runner.daemon import bulletin
from runner.daemon.holds import Holds
from runner.daemon.lane import Lane
from runner.daemon.outage import Outage
from runner.daemon.overlap import Occasion, Turnstiles
from runner.daemon.source import Source
from runner.errors import UsageError
from runner.execution import tracebacks
from runner.execution.duty import Duty
from runner.execution.engine import Engine
from runner.execution.run import Chain, Run
from runner.execution.timer import Timer
from runner.execution.waiting import Changes
from runner.handler import Handler

if TYPE_CHECKING:
    from runner.daemon.journal import Journal
    from runner.daemon.presence import Presence
    from runner.stores.protocol import Store

Service = TypeVar("Service")

#: One kind of warning about one handler is logged at most this often.
_WARNING_SECONDS = 60.0


class Daemon:
    """`Lifecycle` starts and stops it."""

    def __init__(
        self,
        engine: Engine,
        store: Store | None,
        holds: Holds,
        arguments: Mapping[str, Any],
        kind: str,
        queues: frozenset[str] | None,
        manual: bool,
    ) -> None:
        self.engine = engine
        self.store = store
        self.holds = holds
        self.arguments = arguments
        self.kind = kind
        self.queues = queues
        #: Under `tick` and `simulate` no duty has a thread, and whoever ticks steps them.
        self.manual = manual
        self.handlers = engine.registry.handlers
        self.log = engine.errors.log
        self.started_at = engine.clock.now()
        self.lock = threading.RLock()
        self.variables = copy_context()
        self.changes = Changes(engine.clock)
        self.lane = Lane(self)
        self.timer = Timer(engine.clock, self.crash)
        self.duties: list[Duty] = [self.timer.duty]
        self.turnstiles = Turnstiles(self)
        self.outage = Outage(self)
        self.sources: list[Source] = []
        self.leasing: list[Source] = []
        self.leases: set[str] = set()
        #: The runs that shutdown waits for.
        self.runs: set[Run] = set()
        self.broken: set[str] = set()
        self.zones: dict[str, str] = {}
        self.publishers: list[Callable[[], object]] = []
        self.rows_written = 0
        self.observer: Callable[[Run, Any, BaseException | None], object] | None = None
        #: The daemon that this one takes over from, until it has.
        self.predecessor: Daemon | None = None
        self.firing = self.stopping = self.retiring = False
        #: Whether the last run has ended. Set under the lock, after which nothing may be fired.
        self.drained = False
        self.failure: BaseException | None = None
        self.interruption: BaseException | None = None
        self.on_stop: Callable[[], object] = lambda: None
        self.on_retire: Callable[[], object] = lambda: None
        self._services: dict[object, Any] = {}
        self._warned: dict[object, float] = {}
        self.journal: Journal | None = None
        self.presence: Presence | None = None
        if store is not None:
            from runner.daemon import journal, presence

            self.presence, self.journal = presence.Presence(self, store), journal.Journal(self, store)

    @property
    def peer(self) -> int:
        return self.presence.peer if self.presence else 0

    @property
    def timer_late(self) -> float:
        """Seconds by which the duties that keep time are overdue for a step."""
        return max(duty.lateness for duty in self.duties if duty.keeps_time)

    def duty(self, name: str, step: Callable[[], float | None], **options: Any) -> Duty:
        """A loop that lives as long as the daemon. Make it before the source starts."""
        duty = Duty(name, step, self.crash, **options)
        self.duties.append(duty)
        return duty

    def service(self, make: Callable[[Daemon], Service]) -> Service:
        """The one instance that all sources of a kind share."""
        if make not in self._services:
            self._services[make] = make(self)
        service: Service = self._services[make]
        return service

    def running_service(self, make: Callable[[Daemon], Service]) -> Service | None:
        return self._services.get(make)

    def add(self, source: Source) -> None:
        self.sources.append(source)
        if source.lease is not None:
            self.leasing.append(source)

    def open_sources(self) -> None:
        """Make the sources that the handlers' marks declare."""
        for handler in self.handlers:
            marks = handler.marks.sources
            for kind in {type(mark): None for mark in marks}:
                for source in kind.open(self, handler, [mark for mark in marks if type(mark) is kind]):
                    self.add(source)

    def work(self, handler: Handler, task: Callable[[], object]) -> None:
        """Give a task to the threads for items and jobs; under `tick`, to the thread that ticks."""
        if self.manual and not self.engine.clock.virtual:
            self.lane.put(handler, task)
        else:
            self.engine.workers.submit(task)

    def is_shared(self, handler: Handler, per_process: bool | None) -> bool:
        """Whether callers on one store share a source between them, rather than each having its own."""
        if per_process is None:
            per_process = "partial" in handler.signature.supplied
        return self.store is not None and not per_process

    def paused_everywhere(self, name: str) -> bool:
        return self.presence is not None and bulletin.paused_by(self.presence.orders, name)

    def refresh(self) -> None:
        for handler, state in list(self.engine.states.items()):
            if state.gave_up and handler.name not in self.holds.given_up:
                state.streak, state.gave_up = 0, False
        if self.firing:
            for source in self.sources:
                source.refresh()
        if self.presence is not None:
            self.presence.duty.wake()
        self.changes.notify()

    def set_leases(self, leases: set[str]) -> None:
        changed, self.leases = self.leases ^ leases, leases
        for source in self.leasing:
            if source.lease in changed and self.firing:
                source.refresh()

    def lacking(self, handler: Handler) -> list[str]:
        """The arguments that a poke could not give the handler."""
        if any(source.exclusive for source in handler.marks.sources):  # a loop has its own
            return []
        return [name for name in handler.signature.required if name not in self.arguments]

    def poke(self, handlers: Collection[Handler], ordered_at: float | None = None) -> None:
        """Fire now. `ordered_at` marks an operator's order, which every daemon hears and one acts on."""
        if self.stopping:
            raise UsageError("poke() came too late: the caller is stopping.")
        for handler in handlers:
            if self.lacking(handler):
                handler.require(self.arguments, "It cannot be poked: call it with run() instead.")
        for handler in handlers:
            if not any(source.poke() for source in self.sources if source.handler is handler):
                turnstile = self.turnstiles[handler]
                at, stream = (self.engine.clock.now(), None) if ordered_at is None else (ordered_at, "#poke")
                turnstile.request(Occasion("poke", at, turnstile.overlap, turnstile.shared, stream))

    def forget(self, run: Run) -> None:
        self.runs.discard(run)
        if not self.runs:
            if self.changes.listeners:
                self.changes.notify()
            if self.stopping:
                self.lane.wake()

    def failed(
        self, run: Run, error: BaseException, origin: Handler, in_lane: bool, keep: bool = True
    ) -> None:
        """Report a sourced run's error, and act on what it means for its sources and for the daemon."""
        errors, state = self.engine.errors, run.state
        if isinstance(error, KeyboardInterrupt | SystemExit) and _on_main_thread():
            self.interruption = error  # a signal, not the handler's doing
            return
        state.streak += 1
        policy = state.marks.max_failures
        if policy is None and in_lane and not origin.marks.max_failures:
            self.crash(error, run) if not errors.offer(error, run) else tracebacks.free_locals(error)
            return
        errors.report(error, run, keep=keep and policy is None)
        if policy is not None and state.streak >= policy.failures and not state.gave_up:
            if policy.stop:
                self.crash(error)
            else:
                self._give_up(
                    {state.handler, origin}, f"{state.handler.name} failed {state.streak} times in a row"
                )

    def _give_up(self, handlers: Iterable[Handler], reason: str) -> None:
        for handler in handlers:
            self.holds.given_up.add(handler.name)
            self.engine.states[handler].gave_up = True
            self.log.error("%s, so the sources of %s have ended until it is resumed", reason, handler.name)
        self.refresh()

    def report(
        self, handler: Handler, error: BaseException, keep: bool = False, scheduled_at: float | None = None
    ) -> None:
        """Report an error that belongs to no run, on a thread where a slow callback delays nothing."""
        chain = _Report(self, error, keep)
        chain.scheduled_at = chain.since = scheduled_at
        run = Run(self.engine.states[handler], {}, chain)
        tracebacks.trim(error)
        run.state.last_error = tracebacks.summary(error)
        self.runs.add(run)
        task = partial(self.variables.copy().run, chain.deliver, run)
        self.lane.put(handler, task) if self.manual else self.engine.threads.submit(task)

    def crash(self, error: BaseException, unreported: Run | None = None) -> None:
        """Stop, and have `run()` raise the error."""
        with self.lock:
            is_first = self.failure is None
            self.failure = error if is_first else self.failure
        if not is_first and unreported is not None:
            self.engine.errors.log_failure(unreported, error)
        elif not is_first and error is not self.failure:
            self.log.error("Another error came while stopping", exc_info=error)
        self.on_stop()

    def warn(self, subject: object, message: str, *details: object) -> None:
        now = self.engine.monotonic()
        if now - self._warned.get(subject, -_WARNING_SECONDS) >= _WARNING_SECONDS:
            self._warned[subject] = now
            self.log.warning(message, *details)


class _Report(Chain):
    def __init__(self, daemon: Daemon, error: BaseException, keep: bool) -> None:
        super().__init__(daemon.engine)
        self._daemon, self._error, self._keep = daemon, error, keep

    def deliver(self, run: Run) -> None:
        try:
            self.engine.errors.report(self._error, run, self._keep)
        finally:
            self._daemon.forget(run)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
