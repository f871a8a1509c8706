"""The state that a running caller's sources share, and what they ask of it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextvars import ContextVar, copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from runner.daemon.failures import Failures
from runner.daemon.holds import Holds
from runner.daemon.lane import Lane
from runner.daemon.outage import Outage
from runner.daemon.overlap import Occasion, Turnstiles
from runner.daemon.source import Source
from runner.declaring.handler import Handler
from runner.execution.duty import Duty
from runner.execution.engine import Engine
from runner.execution.run import Run
from runner.execution.timer import Timer
from runner.execution.waiting import Changes, Latch
from runner.runtime import messages

if TYPE_CHECKING:
    from runner.daemon.journal import Journal
    from runner.daemon.presence import Presence
    from runner.stores.protocol import Store

Service = TypeVar("Service")

#: One kind of warning about one handler is logged at most this often.
_WARNING_SECONDS = 60.0

#: The mark of the daemon on whose behalf this code is executing.
_inside: ContextVar[object] = ContextVar("runner.daemon", default=None)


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
        #: What runs off the lane start from. Copy it: nothing may change it.
        self.variables = copy_context()
        self._mark = object()
        self.variables.run(_inside.set, self._mark)
        failures = Failures(self)
        self.failed, self.report, self.crash = failures.failed, failures.report, failures.crash
        self.changes = Changes(engine.clock)
        self.lane = Lane(self)
        self.timer = Timer(engine.clock, self.crash)
        self.duties: list[Duty] = [self.timer.duty]
        self.turnstiles = Turnstiles(self)
        self.outage = Outage(self)
        self.sources: list[Source] = []
        self.leasing: list[Source] = []
        self.looking: list[Source] = []
        self.leases: set[str] = set()
        #: The runs that shutdown waits for.
        self.runs: set[Run] = set()
        self.broken: set[str] = set()
        #: Why the last attempt to replace it failed.
        self.reload_error: str | None = None
        self.zones: dict[str, str] = {}
        self.publishers: list[Callable[[], object]] = []
        self.rows_written = 0
        self.observer: Callable[[Run, Any, BaseException | None], object] | None = None
        #: The daemon that this one takes over from, until it has.
        self.predecessor: Daemon | None = None
        #: This daemon, and those before and after it in reloads that have not ended, oldest first.
        self.lineage: list[Daemon] = [self]
        #: Opens once the sources have started.
        self.started = Latch()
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
        #: Where sourced runs are recorded and slots claimed. None also if the store is only for jobs.
        self.history = self.journal

    @property
    def peer(self) -> int:
        return self.presence.peer if self.presence else 0

    @property
    def timer_late(self) -> float:
        """Seconds by which the duties that keep time are overdue for a step."""
        return max(duty.lateness for duty in self.duties if duty.keeps_time)

    @property
    def is_inside(self) -> bool:
        """Whether this code is a handler, callback or iterator that the daemon would wait for."""
        return _inside.get() is self._mark

    def predecessors(self) -> Iterator[Daemon]:
        """The one that it replaces, and behind that any which that one had yet to replace."""
        previous = self.predecessor
        while previous is not None:
            yield previous
            previous = previous.predecessor

    def elders(self) -> list[Daemon]:
        """Those before it that have yet to end."""
        lineage = self.lineage[:]
        return lineage[: lineage.index(self)] if self in lineage else []

    def heirs(self) -> list[Daemon]:
        lineage = self.lineage[:]
        return lineage[lineage.index(self) + 1 :] if self in lineage else []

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
        if type(source).look is not Source.look:
            self.looking.append(source)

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

    def settle(self) -> None:
        """Without threads: take turns, and step the duties that they wake, until nothing is left."""
        while self.interruption is None:
            woken = [duty for duty in self.duties if duty.woken and not duty.keeps_time]
            if not woken and not self.lane:
                return
            for duty in woken:
                duty.step()
            self.lane.take_round()

    def is_shared(self, handler: Handler, per_process: bool | None) -> bool:
        """Whether callers on one store share a source between them, rather than each having its own."""
        if per_process is None:
            per_process = "partial" in handler.signature.supplied
        return self.history is not None and not per_process

    def paused_everywhere(self, name: str) -> bool:
        return self.presence is not None and messages.paused_by(self.presence.orders, name)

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

    def outlive_reload(self, reason: str) -> None:
        self.reload_error = reason
        if self.presence is not None:
            self.presence.list_again()

    def set_leases(self, leases: set[str]) -> None:
        changed, self.leases = self.leases ^ leases, leases
        for source in self.leasing:
            if source.lease in changed and self.firing:
                source.refresh()
        for heir in self.heirs():
            if heir.presence is not None:
                heir.presence.duty.wake()  # to take what this one has let go

    def lacking(self, handler: Handler) -> list[str]:
        """The arguments that a poke could not give the handler."""
        if any(source.exclusive for source in handler.marks.sources):  # a loop has its own
            return []
        return [name for name in handler.signature.required if name not in self.arguments]

    def poke(self, handlers: Collection[Handler], ordered_at: float | None = None) -> None:
        """Fire now. `ordered_at` marks an operator's order, which every daemon hears and one acts on."""
        for handler in handlers:
            if self.lacking(handler):
                handler.require(self.arguments, "It cannot be poked: call it with run() instead.")
        self.started.then(partial(self._poke, handlers, ordered_at))  # never before the set-up

    def _poke(self, handlers: Collection[Handler], ordered_at: float | None) -> None:
        with self.lock:
            for handler in handlers:
                if self.stopping:  # no error, or a handler that pokes would fail whenever a stop came first
                    self.log.warning("%s was poked too late: the caller is stopping", handler.name)
                elif not any(source.poke() for source in self.sources if source.handler is handler):
                    turnstile = self.turnstiles[handler]
                    at = self.engine.clock.now() if ordered_at is None else ordered_at
                    stream = None if ordered_at is None else "#poke"
                    turnstile.request(Occasion("poke", at, turnstile.overlap, turnstile.shared, stream))

    def forget(self, run: Run) -> None:
        self.runs.discard(run)
        if not self.runs:
            if self.changes.listeners:
                self.changes.notify()
            if self.stopping:
                self.lane.wake()

    def warn(self, subject: object, message: str, *details: object) -> None:
        now = self.engine.monotonic()
        if now - self._warned.get(subject, -_WARNING_SECONDS) >= _WARNING_SECONDS:
            self._warned[subject] = now
            self.log.warning(message, *details)
