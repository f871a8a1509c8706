"""The process that `periodic` and `worker` are: it keeps children running, and runs no code of the user's.

All state belongs to the main thread. Other threads and signal handlers only post tasks to its inbox. After
each task, `_reconcile` compares what is running with what should be, and starts what is missing.
"""

from __future__ import annotations

import logging
import math
import os
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from runner.durations import in_words
from runner.supervisor import memory, signals
from runner.supervisor.channel import Message
from runner.supervisor.child import HURRIED_ABANDON_SECONDS, Child, Failure
from runner.supervisor.launcher import Launcher
from runner.supervisor.replica import MOST_EXITING, Replica
from runner.supervisor.systemd import Notifier
from runner.wording import some

log = logging.getLogger("runner")

#: A signal that lands on another thread does not wake this one, so it never sleeps for long.
_LONGEST_SLEEP = 1.0
#: `timeout` and other wrappers send one signal twice over: to the process, and to its group.
#: A busy machine can put a tenth of a second between the two.
_ECHO_SECONDS = 0.2
_PROGRESS_SECONDS = 0.1


class Policy(NamedTuple):
    processes: int
    grace: float
    max_memory: int | None
    fail_fast: bool
    #: Under --drain: hears each child's counts of jobs. A child that ends has then finished its part.
    on_progress: Callable[[Child, Mapping[str, int]], object] | None
    #: Hears that the code is not running as it should: a phrase such as "cannot start", and why.
    on_failure: Callable[[str, str], object]
    #: Hears that a start, a restart or a reload has worked.
    on_running: Callable[[], object]


class Supervisor:
    def __init__(
        self, launcher: Launcher, systemd: Notifier, policy: Policy, work: Mapping[str, Any]
    ) -> None:
        """`work` is what each child is to run. It is passed on unread."""
        self._launcher, self._systemd, self._policy, self._work = launcher, systemd, policy, work
        self._inbox: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._replicas = [Replica() for _ in range(policy.processes)]
        self._secret = os.urandom(32)
        self._heartbeat_seconds = min(
            systemd.watchdog_interval,
            memory.CHECK_SECONDS if policy.max_memory else math.inf,
            _PROGRESS_SECONDS if policy.on_progress else math.inf,
        )
        self._has_started = self._is_stopping = self._wants_reload = self._is_reloading = False
        #: Of the reload under way: whether its code has come up in one replica, and whether it failed in any.
        self._canary_passed = self._reload_failed = False
        self._latest_ready: dict[str, Any] = {}
        self._signalled_at = math.inf
        self._second_signal: signal.Signals | None = None
        self._abandoned: set[str] = set()
        self._code = 0

    def run(self) -> int:
        """Supervise until the last child has exited, and give the exit code."""
        signals.send_to(lambda number: self._post(self._signalled, number, time.monotonic()))
        self._reconcile()
        while self._children or not self._is_stopping:
            with suppress(Empty):
                self._inbox.get(timeout=self._seconds_to_wait())()
            self._reconcile()
        signals.ignore()
        second = self._second_signal
        if self._abandoned:
            reason = f"{second.name} came again" if second else self._grace_is_over
            log.warning("%s. Abandoned: %s", reason, some(sorted(self._abandoned), 100))
        elif self._has_started:
            log.info("Stopped")
        return 128 + second if second else self._code or int(bool(self._abandoned))

    def reload(self) -> None:
        """From any thread."""
        self._post(self._want_reload)

    @property
    def _children(self) -> list[Child]:
        return [child for replica in self._replicas for child in replica.children]

    @property
    def _grace_is_over(self) -> str:
        return f"The grace time of {in_words(self._policy.grace)} is over"

    def _post(self, task: Callable[..., object], *details: object) -> None:
        self._inbox.put(partial(task, *details))

    def _seconds_to_wait(self) -> float:
        now = time.monotonic()
        starts = (replica.start_at for replica in self._replicas if replica.start_at > now)
        due = min([self._systemd.due, *starts, *(child.deadline for child in self._children)])
        return max(0.0, min(due - now, _LONGEST_SLEEP))

    def _reconcile(self) -> None:
        now, replicas = time.monotonic(), self._replicas
        for child in self._children:
            child.enforce_deadline()
        if now >= self._systemd.due:
            self._feed_watchdog(now)
        if self._is_stopping:
            return
        self._announce()
        if all(replica.is_drained for replica in replicas) and not self._children:
            self._stop()
            return
        # A rollout ends before the next begins, or a stream of reloads would reach one replica only.
        is_rolling_out = self._canary_passed and any(replica.is_stale for replica in replicas)
        if (
            self._wants_reload
            and not is_rolling_out
            and all(now >= replica.may_reload_at for replica in replicas)
        ):
            self._begin_reload()
        for replica in replicas:
            # New code is tried in one replica first, so that a broken edit fails once.
            is_its_turn = replica.is_stale and (
                self._canary_passed or not any(each.starting for each in replicas)
            )
            if (is_its_turn or now >= replica.start_at) and not replica.starting and not self._is_stopping:
                self._start(replica)
        if any(replica.starting and replica.starting.is_loaded for replica in replicas):
            self._systemd.extend_timeout()

    def _feed_watchdog(self, now: float) -> None:
        firing = [child for replica in self._replicas if (child := replica.firing)]
        delays = [max(child.lateness, now - child.heard_at - self._heartbeat_seconds) for child in firing]
        self._systemd.feed_watchdog(max(delays, default=0.0 if self._children else math.inf))

    def _announce(self) -> None:
        """Say so when the start, or a reload, has reached every replica."""
        ready, replicas = self._latest_ready, self._replicas
        if not self._has_started and ready and all(replica.has_started for replica in replicas):
            self._has_started = True
            message = "Started: %s from %s, as process %d. The store is %s"
            log.info(message, ready["handlers"], ready["origin"], os.getpid(), ready["store"])
            self._systemd.ready(ready["handlers"])
            self._policy.on_running()
        if self._is_reloading and not any(replica.is_stale or replica.starting for replica in replicas):
            self._is_reloading = False
            if not self._reload_failed:
                log.info("Reloaded: %s", ready["handlers"])
            self._systemd.ready("The last reload failed" if self._reload_failed else ready["handlers"])

    def _want_reload(self) -> None:
        self._wants_reload = True

    def _begin_reload(self) -> None:
        for replica in self._replicas:
            if stuck := replica.starting:
                stuck.stop()
                replica.release(stuck)
                stage = "setting up" if stuck.is_loaded else "importing"
                reason = f"Process {stuck.pid} was still {stage}, and was given up for a newer reload"
                log.warning("%s", reason)
                if replica.firing:
                    replica.firing.send("reload_failed", reason=reason)
                else:
                    replica.start_at = 0.0
            replica.is_stale = not replica.is_drained
        self._wants_reload = self._canary_passed = self._reload_failed = False
        log.info("Reloading")
        if self._has_started:
            self._is_reloading = True
            self._systemd.reloading()

    def _start(self, replica: Replica) -> None:
        if len(replica.exiting) >= MOST_EXITING:
            if not any(child.is_stopping or child.has_ended for child in replica.exiting):
                message = "%d replaced processes are still running, so the oldest, %d, is stopped"
                log.warning(message, len(replica.exiting), replica.exiting[0].pid)
                replica.exiting[0].stop()
            return
        replica.is_stale, replica.start_at = False, math.inf
        try:
            replica.starting = Child(
                self._launcher, self._policy.grace, partial(self._post, self._on_message, replica)
            )
        except OSError as error:
            self._start_failed(replica, Failure(f"A new process cannot be started: {error}", 1))
            self._post(self._reconcile)
            return
        replica.starting.send(
            "start",
            work=self._work,
            replica_id=replica.replica_id,
            secret=self._secret,
            is_first=not replica.has_started,
            is_first_replica=replica is self._replicas[0],
            predecessor=replica.firing.ready if replica.firing else None,
            heartbeat_seconds=self._heartbeat_seconds,
            reports_memory=self._policy.max_memory is not None,
        )

    def _on_message(self, replica: Replica, child: Child, message: Message) -> None:
        match message:
            case "loaded", _:
                child.note_loaded()
            case "ready", details if child is replica.starting:
                child.ready = self._latest_ready = details
                child.heard_at = time.monotonic()
                child.memory_limit = memory.limit_for(details["memory"], self._policy.max_memory)
                self._canary_passed = True
                replica.promote()
                if self._has_started and not any(each.is_stale or each.starting for each in self._replicas):
                    self._policy.on_running()
            case "heartbeat", details:
                self._note_heartbeat(replica, child, **details)
            case "signalled", {"number": signals.HANGUP}:
                self._wants_reload |= not self._is_reloading  # or one SIGHUP to the group counts twice
            case "signalled", _:
                child.stop()
            case "failed", {"handler": handler}:
                self._code = 1
                self._stop(f"{handler} failed, and --fail-fast is set")
            case "stop_called", _ if (
                child in replica.exiting and not child.has_ended
            ):  # not from an exit hook
                self._stop()  # a child that has not been replaced ends, and that stops the rest
            case "abandoned", {"handlers": handlers}:
                child.abandoned.update(handlers)
            case "ended", {"failure": failure}:
                child.note_ended()
                self._ended(replica, child, failure and Failure(**failure), has_died=False)
            case "exited", _:
                self._exited(replica, child)

    def _note_heartbeat(
        self, replica: Replica, child: Child, lateness: float, size: int, counts: Mapping[str, int]
    ) -> None:
        child.heard_at, child.lateness = time.monotonic(), lateness
        if self._policy.on_progress:
            self._policy.on_progress(child, counts)
        is_steady = replica.starting is None and replica.start_at == math.inf and not self._is_stopping
        if size > child.memory_limit and child is replica.firing and is_steady:
            log.warning("Process %d has grown to %s, and is replaced", child.pid, memory.in_words(size))
            replica.start_at = 0.0

    def _exited(self, replica: Replica, child: Child) -> None:
        self._launcher.forget(child.pid)
        if not child.has_ended:
            self._ended(replica, child, child.cause_of_death(), has_died=True)
        replica.exiting.remove(child)
        if self._is_stopping:
            self._abandoned |= child.abandoned
        elif child.abandoned:
            log.warning("%s. Abandoned: %s", self._grace_is_over, some(sorted(child.abandoned), 100))

    def _ended(self, replica: Replica, child: Child, failure: Failure | None, has_died: bool) -> None:
        was_starting, was_replaced = child is replica.starting, child in replica.exiting
        replica.release(child)
        if was_replaced:
            if failure:
                failure.log("The replaced code ended with an error")
            if replica.is_drained:  # its last jobs may have queued more, which nobody is left to take
                replica.is_drained, replica.start_at = False, 0.0
        elif self._is_stopping and was_starting and replica.has_started:
            pass  # what it was to replace is stopping too
        elif self._is_stopping:
            if failure and (self._has_started or not self._code):  # a failed start is told once
                self._fail(failure)
        elif was_starting and (failure or child.is_stopping):
            self._start_failed(replica, failure or Failure(f"Process {child.pid} was stopped", 1))
        elif failure and (self._policy.fail_fast or not has_died):
            self._fail(failure._replace(exit_code=1))
        elif failure or child.is_stopping:
            reason = failure.reason if failure else f"Process {child.pid} was stopped"
            self._restart(replica, reason, lived=time.monotonic() - child.started_at)
        elif self._policy.on_progress:
            replica.has_started = replica.is_drained = True
            replica.is_stale, replica.start_at = False, math.inf
        else:
            self._stop()  # a handler asked for it

    def _start_failed(self, replica: Replica, failure: Failure) -> None:
        if not replica.has_started:
            self._fail(failure)
            return
        self._reload_failed = True
        what = "failed to reload, and runs its last good code" if replica.firing else "cannot start a process"
        self._policy.on_failure(what, failure.traceback or failure.reason)
        if replica.firing is None:
            self._restart(replica, f"A new process did not come up. {failure.reason}", lived=0.0)
            return
        log.error("The reload failed, so the last good code keeps running. %s", failure.reason)
        replica.firing.send("reload_failed", reason=failure.reason)
        if not self._is_reloading:  # it was to replace one that has grown
            replica.start_later(lived=0.0)
        for each in self._replicas:
            each.is_stale &= self._canary_passed

    def _restart(self, replica: Replica, reason: str, lived: float) -> None:
        if replica.starting or replica.is_drained:
            log.error("%s", reason)
        else:
            log.error("%s. Another starts in %s", reason.rstrip("."), in_words(replica.start_later(lived)))

    def _fail(self, failure: Failure) -> None:
        failure.log("Stopped by an error")
        what = "was stopped by an error" if self._has_started else "cannot start"
        self._policy.on_failure(what, failure.traceback or failure.reason)
        self._code = self._code or (1 if self._has_started else failure.exit_code)
        self._stop()

    def _signalled(self, number: int, at: float) -> None:
        if number == signals.HANGUP:
            self._wants_reload = True
        elif self._signalled_at == math.inf:
            self._stop()
            time.sleep(_ECHO_SECONDS)
            self._signalled_at = time.monotonic()
            message = "Stopping on %s: running handlers get %s to end. A second signal exits at once"
            log.info(message, signal.Signals(number).name, in_words(self._policy.grace))
        elif at > self._signalled_at and self._second_signal is None:
            self._second_signal = signal.Signals(number)
            for child in self._children:
                child.abandon(HURRIED_ABANDON_SECONDS)

    def _stop(self, reason: str | None = None) -> None:
        if self._is_stopping:
            return
        self._is_stopping = True
        for child in self._children:
            child.stop()
        self._systemd.stopping()
        if reason is not None:
            log.info("Stopping: %s", reason)
