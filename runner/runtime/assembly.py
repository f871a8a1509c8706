"""Builds a scheduler's parts, and gives each just the others that it needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from runner.declaring.handler import Handler
from runner.durations import in_words
from runner.execution.environment import Environment
from runner.execution.executors.serial import SerialExecutor
from runner.execution.reporting import Errors
from runner.execution.timer import Timer
from runner.runtime.coordinator import Coordinator
from runner.runtime.core import SchedulerCore
from runner.runtime.handover import Handover, Succession
from runner.runtime.heartbeat import SelfReport
from runner.runtime.history import History
from runner.runtime.inheritance import Inheritance
from runner.runtime.job_format import JobFormat
from runner.runtime.journal import Journal
from runner.runtime.leases import Leases
from runner.runtime.lifecycle import Lifecycle
from runner.runtime.listings import Listings, lacking
from runner.runtime.membership import MemberParts, Membership
from runner.runtime.orders import Orders
from runner.runtime.outputs import Outputs
from runner.runtime.overlap import Guards
from runner.runtime.pauses import Change, Pauses
from runner.runtime.placement import Placement
from runner.runtime.queueing import Queueing
from runner.runtime.recovery import Recovery
from runner.runtime.requests import FireRequest
from runner.runtime.reruns import Reruns
from runner.runtime.runs import Runs
from runner.runtime.services import Services
from runner.runtime.source_context import SourceContext
from runner.runtime.stalls import Stalls
from runner.runtime.store_link import StoreLink
from runner.stores.protocol import Store
from runner.wording import some

NewPlacement = Callable[[Environment, SerialExecutor], Placement]


class Options(NamedTuple):
    kind: str  # "daemon"; "worker" if it only works jobs; or "run" for one `runner run`
    store: Store | None
    pauses: Pauses
    arguments: Mapping[str, Any]
    queues: frozenset[str] | None
    succession: Succession | None = None
    #: If not, the store is only for jobs, and no source is shared through it.
    keeps_history: bool = True
    #: None if it stores no run as a job, as a worker does not.
    job_format: JobFormat | None = None


class Assembly:
    """Only `Scheduler` holds one. Its methods carry messages from one part's thread to another's."""

    def __init__(
        self, env: Environment, errors: Errors, options: Options, new_placement: NewPlacement
    ) -> None:
        self._env, self._options = env, options
        store, pauses, succession = options.store, options.pauses, options.succession
        job_format = options.job_format
        lifecycle = self.lifecycle = Lifecycle(env)
        timer = self.timer = Timer("runner-scheduler", env.clock, lifecycle.break_down, self._advance)
        services = self.services = Services(env, lifecycle)
        serial = self.serial = SerialExecutor(env.monotonic, self._warn_of_delay)
        placement = self.placement = new_placement(env, serial)
        journal = self.journal = None if store is None else Journal(env, lifecycle, services, timer, store)
        recorder = journal if options.keeps_history else None
        history = None if recorder is None else History(env, recorder)
        outputs = None if journal is None else Outputs(env, journal.outputs)
        reruns = Reruns(env, options.arguments, job_format.new_job if job_format else None)
        runs = self.runs = Runs(env, errors, lifecycle, pauses, placement, timer, history, outputs, reruns)
        handover = self._handover = (
            Handover(env, runs, journal, succession) if journal and succession else None
        )
        queueing = self._queueing = None
        handlers = env.registry.handlers if options.kind == "daemon" else ()
        if store and journal and job_format and any(handler.marks.queued for handler in handlers):
            queueing = self._queueing = Queueing(
                env, lifecycle, services, runs, store, journal, options.arguments, job_format
            )
            queueing.on_settled = timer.service.wake
        orders = Orders(pauses, self.scale, self._obey_poke)
        core = SchedulerCore(
            env,
            lifecycle,
            pauses,
            runs,
            timer,
            serial,
            recorder,
            options.arguments,
            env.clock.now(),
            services.warn,
            orders.pauses,
            lambda: () if handover is None else handover.peers,
            queueing,
        )
        guards, leases = Guards(core), Leases(lifecycle)
        self._guards = guards
        self._stalls = Stalls(env, lifecycle, runs, placement, guards.losing)
        replica_id = succession.replica_id if succession else None
        self.report = SelfReport(core, services, self._stalls, options.kind, options.queues, replica_id)
        self.membership: Membership | None = None
        self._recovery: Recovery | None = None
        link = None if store is None or journal is None else self._link(store, journal, orders, leases)
        self.context = SourceContext(core, guards, placement, services, leases, handover, link)
        self.context.each_second(self._look_for_stalls)
        self.report.broken_sources = lambda: self.context.broken
        inheritance = None
        if handover is not None:
            inheritance = Inheritance(env, lifecycle, pauses, guards, handover, core.started_at)
        self.coordinator = Coordinator(
            core,
            guards,
            placement,
            inheritance,
            [handler for handler in handlers if handler.marks.first_run],
            lambda: all(part.settled for part in (journal, self._recovery, queueing) if part is not None),
            lambda: services.cannot_settle,
        )
        lifecycle.changes.subscribers.append(self._phase_changed)

    def refresh(self, change: Change | None = None) -> None:
        """A pause or the number of workers has changed."""
        self.timer.call_soon(partial(self.coordinator.refresh, change))
        if self._recovery is not None:
            self._recovery.look_again()

    def scale(self, workers: int) -> None:
        self._env.executors.scale(workers)
        self.refresh()

    def _link(self, store: Store, journal: Journal, orders: Orders, leases: Leases) -> StoreLink:
        env, options, lifecycle = self._env, self._options, self.lifecycle
        is_daemon = options.kind == "daemon"
        listings = Listings(env, options.arguments, is_daemon)
        recovery = self._recovery = Recovery(
            env,
            lifecycle,
            options.pauses,
            self.runs,
            journal,
            options.arguments,
            not is_daemon,
            self._run_again,
        )
        recovery.on_settled, self.runs.on_unreported = self.timer.service.wake, recovery.look_again
        parts = MemberParts(
            orders,
            listings,
            leases,
            recovery,
            self._handover,
            self.report.profile,
            self.report.heartbeat,
            self._sync_sources,
            lambda: self.timer.call_soon(self.coordinator.refresh),
        )
        self.membership = Membership(env, lifecycle, self.services, store, journal, parts)
        return StoreLink(store, journal, self.membership, listings, recovery)

    def _advance(self) -> None:
        self.coordinator.advance()

    def _phase_changed(self) -> None:
        """It may be called in a signal handler."""
        self.serial.halted = self.lifecycle.is_cut_short
        self.serial.wake()
        self.timer.service.wake()
        if self.journal is not None and self._recovery is not None:
            self.journal.service.wake()
            self._recovery.look_again()
        if self._queueing is not None:
            self._queueing.service.wake()

    def _sync_sources(self) -> None:
        for source in self.coordinator.sources:
            source.sync()

    def _look_for_stalls(self) -> None:
        if self._stalls.look() and self.membership is not None:
            self.membership.service.wake()

    def _obey_poke(self, name: str, ordered_at: float) -> None:
        handler = self._env.registry.by_name.get(name)
        if handler is None or self._options.kind != "daemon" or self.lifecycle.is_ending:
            return
        if needs := lacking(handler, self._options.arguments):
            self._env.log.warning("%s cannot be poked: it needs the argument %r", name, needs[0])
        else:
            self.timer.call_soon(partial(self.coordinator.poke, [handler], ordered_at))

    def _run_again(self, handler: Handler, fire: FireRequest) -> None:
        def request() -> None:
            guard = self._guards[handler]
            guard.request(fire._replace(shared=guard.shared))

        self.timer.call_soon(request)

    def _warn_of_delay(self, slow: Handler, seconds: float) -> None:
        chain = self._env.registry.reachable([slow])
        names = dict.fromkeys(
            turn.handler.name for turn in self.serial.waiting() if turn.handler not in chain
        )
        if names:
            message = "%s took %s and delayed %s. Give it @thread to let them run beside it"
            self.services.warn(("delay", slow), message, slow.name, in_words(seconds), some([*names], 5))
