"""What the runs of one caller share: threads, the event loop, children, and the record of what is running."""

from __future__ import annotations

import contextvars
import sys
import threading
import time
import weakref
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from runner.clock import Clock
from runner.declaring.registry import Registry
from runner.errors import UsageError
from runner.execution import shutdown
from runner.execution.attempt import Body
from runner.execution.context import Context, running_loop
from runner.execution.plans import Plans
from runner.execution.pool import Pool
from runner.execution.reporting import Errors
from runner.execution.run import Chain, Run, current
from runner.execution.state import HandlerStatus, States
from runner.execution.step import advance
from runner.execution.timer import Timer
from runner.execution.waiting import Changes, Latch

if TYPE_CHECKING:
    import logging
    from datetime import tzinfo
    from random import Random

    from runner.execution.coroutines import Coroutines
    from runner.execution.processes import Processes

#: Beyond this many at once, `@thread` runs wait by priority.
MAX_THREADS = 256

Middleware = Callable[[Context, Callable[[], Any]], Any]


class Engine:
    advance = staticmethod(advance)

    def __init__(
        self, registry: Registry, clock: Clock, workers: int, graceful: bool, logger: logging.Logger | None
    ) -> None:
        self.registry = registry
        self.clock = clock
        self.monotonic: Callable[[], float] = time.monotonic if type(clock) is Clock else clock.monotonic
        self.graceful = graceful
        self.states = States()
        self.errors = Errors(self, logger)
        self.plans = Plans(self)
        self.middleware: tuple[Middleware, ...] = ()
        #: Those of the running daemon, which reach every handler that it fires.
        self.arguments: Mapping[str, Any] = {}
        self._fresh_start(workers)
        shutdown.watch(self)

    def _fresh_start(self, workers: int) -> None:
        self.threads = Pool("runner-thread", MAX_THREADS)
        #: For bodies under `@timeout`, which must never wait for a thread.
        self.helpers = Pool("runner-helper", sys.maxsize)
        #: For items and jobs.
        self.workers = Pool("runner-worker", workers)
        #: Each run under way, and when it began. Plain direct calls are kept in `plans` instead.
        self.running: dict[Run, float] = {}
        self.background: set[Run] = set()
        self.joining: set[Run] = set()
        #: The waits that shutdown ends.
        self.waits: dict[Run, Latch] = {}
        self.changes = Changes(self.clock)
        self.daemon: shutdown.Stoppable | None = None
        self.stopping = False
        self._lock = threading.Lock()
        self._started: dict[str, Any] = {}

    def after_fork(self) -> None:
        """Only the forking thread came along, so nothing is running here and no lock can be trusted."""
        if self.has_children:
            self._started["processes"].disown()
        self._inherited = vars(self).copy()  # collecting a waiting run would set off those behind it
        self._fresh_start(self.workers.size)
        self.registry.lock = threading.RLock()
        self.errors.forget_unseen()
        self.plans.after_fork()
        for state in self.states.values():
            state.reset_gate()

    @cached_property
    def zone(self) -> tzinfo:
        """For schedules that name none. Finding the machine's is slow, so it is done only on need."""
        from runner.schedules import resolve_zone

        return resolve_zone(None, "tz")

    @cached_property
    def random(self) -> Random:
        from random import SystemRandom  # unlike a seeded one, it differs after a fork

        return SystemRandom()

    @property
    def timer(self) -> Timer:
        timer: Timer = self._started.get("timer") or self._start("timer", self._new_timer)
        return timer

    @property
    def coroutines(self) -> Coroutines:
        coroutines: Coroutines = self._started.get("coroutines") or self._start("coroutines", self._new_loop)
        return coroutines

    @property
    def processes(self) -> Processes:
        from runner.execution.processes import Processes

        processes: Processes = self._start("processes", Processes)
        return processes

    @property
    def has_children(self) -> bool:
        return "processes" in self._started

    def end_children(self) -> None:
        """End the idle `@process` children now, and the busy ones when their runs end."""
        if processes := self._started.pop("processes", None):
            processes.close()

    def provide(self, **parts: Any) -> None:
        """Use this `timer` or these `coroutines` instead of starting its own."""
        self._started.update(parts)

    def _start(self, name: str, make: Callable[[], Any]) -> Any:
        with self._lock:
            if name not in self._started:
                self._started[name] = make()
            return self._started[name]

    def _new_timer(self) -> Timer:
        log = self.errors.log
        timer = Timer(self.clock, lambda error: log.critical("The retry timer died", exc_info=error))
        contextvars.Context().run(timer.duty.start)  # this run's variables would keep the caller alive
        weakref.finalize(self, timer.duty.stop, 0).atexit = False
        return timer

    def _new_loop(self) -> Coroutines:
        from runner.execution.coroutines import Coroutines

        coroutines = Coroutines()
        weakref.finalize(self, coroutines.close).atexit = False
        return coroutines

    def context(self, run: Run) -> Context:
        """The `ctx` of the run's current attempt."""
        context = run.context
        if context is None:
            chain = run.chain
            context = run.context = Context(run.handler.name, run.id, run.attempt, self.clock)
            context.logger, context.job_id = self.errors.logger, chain.job_id
            if (since := run.since or chain.since) is not None:
                context.slot, context.period_start = chain.scheduled_at, since
                context.zone = chain.zone or self.zone
            if chain.is_cancelled:
                context.cancelled, context.aborted = True, chain.aborted
        return context

    def wait_on_loop(self, awaitable: Awaitable[Any], run: Run) -> Any:
        """Await a coroutine where the run's own would be."""
        body = Body(Run(run.state, {}, Chain(self)), timed=False)
        body.run.outer = run
        if run.chain.loop is not None and run.chain.loop.is_running():
            body.run.chain.loop = run.chain.loop
        self.coroutines.start(body, awaitable)
        return body.collect()

    def cancel(self, chain: Chain | None = None) -> None:
        """Ask one chain's runs to end, or at shutdown everyone's: `ctx.cancelled`, and no more retries."""
        if chain is None:
            self.stopping = True
        else:
            chain.cancelled = True
        self.wake(chain)

    def wake(self, chain: Chain | None = None) -> None:
        """Tell the runs that are under way or waiting that they have been cancelled."""
        for run, over in self.waits.copy().items():
            if chain in (None, run.chain):
                over.open()
        for run in list(self.running):
            if chain in (None, run.chain) and (context := run.context):
                context.cancel()

    def abort(self, chain: Chain | None = None) -> None:
        """Cancel, and kill the coroutines, children and commands."""
        if chain is not None:
            chain.aborted = True
        self.cancel(chain)
        for run in list(self.running):
            if chain in (None, run.chain) and (context := run.context):
                context.abort()

    def own_runs(self) -> list[Run]:
        """The runs that this code is executing inside, innermost first."""
        run = current.get()
        return [] if run is None else [each for each in run.and_outer() if each in self.running]

    def join(self, timeout: float | None = None) -> bool:
        """Wait for the background runs, but for those that are themselves waiting here."""
        own = self.own_runs()
        loop = running_loop()

        def idle() -> bool:
            if "coroutines" in self._started:
                self.coroutines.end_stranded()
            if not own and loop is None:
                return not self.background
            others = self.background - self.joining if own else self.background.copy()
            if others and own:
                self._refuse_held_places(others)
            if others and loop is not None and "coroutines" in self._started and not self.clock.virtual:
                self._refuse_held_loop(others, loop)
            return not others

        self.joining.update(own)
        self.changes.notify()
        try:
            return self.changes.wait_for(idle, timeout)
        finally:
            self.joining.difference_update(own)

    def _refuse_held_places(self, others: set[Run]) -> None:
        """Refuse to wait for a run that needs a place or a thread, if runs that are joining hold them all."""
        joining = self.joining.copy()
        held = Counter(run.state.gate for run in joining if run.in_gate)
        for other in others:
            if other.at_gate and (gate := other.state.gate) and held[gate] == gate.concurrency:
                name = other.handler.name
                raise UsageError(f"join() would never end: a run of {name} waits for this one's @limit.")
        if sum(run.state.marks.timeout is None for run in joining & self.background) >= self.threads.size:
            raise UsageError(f"join() would never end: all {self.threads.size} threads are waiting in it.")

    def _refuse_held_loop(self, others: set[Run], loop: object) -> None:
        for run in self.coroutines.runs_on(loop):
            if run not in self.joining and not others.isdisjoint(run.and_outer()):
                raise UsageError(
                    f"join() would block the event loop that {run.handler.name} needs. "
                    "Use `await asyncio.to_thread(caller.join)`, or `async with caller`."
                )

    def status(self) -> dict[str, HandlerStatus]:
        # Before the handlers are listed, since another thread may add a runner and run it meanwhile.
        under_way = [(run.handler, began) for run, began in self.running.copy().items()]
        plans = self.plans.all()
        table = {}
        for handler in self.registry.handlers:
            state = self.states[handler]
            table[handler.name] = HandlerStatus(
                running=0,
                executed=state.executed,
                failed=state.failed,
                skipped=state.skipped,
                busy=0.0,
                last_error=state.last_error,
                next_at=None,
            )
        for plan in plans:
            finished, running = plan.tally()
            under_way += running
            for handler, count in finished:
                table[handler.name]["executed"] += count
        now = self.monotonic()
        for handler, began in under_way:
            table[handler.name]["running"] += 1
            table[handler.name]["busy"] = max(table[handler.name]["busy"], now - began)
        return table

    def close(self) -> None:
        """Let go of threads, the loop and children. Whatever is needed later starts again."""
        self.end_children()
        with self._lock:
            # Taken before looking, so that a run which another thread starts is seen or gets a new one.
            timer = self._started.pop("timer", None)
            idle = not self.background and all(run.lingering for run in list(self.running))
            if timer and not idle:
                self._started["timer"] = timer
        if idle:
            if "coroutines" in self._started:
                self.coroutines.close()
            if timer:
                timer.duty.stop()
        self.helpers.rest(all_done=not self.running)
        for pool in (self.threads, self.workers):
            pool.rest(all_done=not self.background)
