"""How the process ends: signals, exit and fork. There is one hook of each kind, for all callers.

The first SIGINT or SIGTERM is put off until the running handlers have ended; a second acts at once.
A signal handler can interrupt code that holds any lock, so the ones here take none and never wait.
"""

from __future__ import annotations

import _thread
import atexit
import os
import signal
import sys
import threading
import time
import weakref
from contextlib import suppress
from types import FrameType
from typing import TYPE_CHECKING, Any, Protocol

from runner.clock import SIGNAL_CHECK_SECONDS
from runner.errors import UsageError
from runner.execution.context import running_loop
from runner.execution.run import current
from runner.execution.tracebacks import GENERATED

if TYPE_CHECKING:
    from runner.execution.dispatch import Seat
    from runner.execution.engine import Engine


class Stoppable(Protocol):
    """A running daemon, as this layer needs it."""

    #: The thread that is inside its `run()`, if any.
    blocked_thread: int | None

    def request_stop(self) -> None: ...
    def stop(self, timeout: float | None = None) -> bool: ...


#: The signal that is being put off, if any. Generated code tests this very list.
signals: list[int] = []
#: Whether the main program has ended.
exiting = False

_DEFAULTS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
_EXECUTORS = "concurrent.futures.process"
_POLL_SECONDS = 0.005
#: An exit this soon after a second Ctrl-C is taken to be its result, and waits for nothing.
_FORCED_SECONDS = 5.0

_engines: list[weakref.ref[Engine]] = []
_reminders: list[int] = []
#: Whether the wait is over, but the main thread had gone into another handler by then.
_overdue = False
_forced_at: float | None = None
_inherited_depth = 0


def watch(engine: Engine) -> None:
    _engines.append(weakref.ref(engine, _engines.remove))
    if engine.graceful:
        _hook_signals()


def before_running(engine: Engine) -> None:
    if multiprocessing := sys.modules.get("multiprocessing"):
        process = multiprocessing.current_process()
        if process.name.startswith("RunnerChild") and getattr(process, "_inheriting", False):
            raise UsageError(
                "The child of a @process handler imports the main script, and must not run it again. "
                'Put what the script does under `if __name__ == "__main__":`.'
            )
    if engine.registry.uses_processes:
        import runner.execution.processes  # noqa: F401  # too late once the exit has begun
    if engine.graceful:
        _hook_signals()


def is_terminating() -> bool:
    """Whether SIGTERM will end the process when this thread comes out of its handlers."""
    return signal.SIGTERM in signals and threading.current_thread() is threading.main_thread()


def was_forced() -> bool:
    return _forced_at is not None and time.monotonic() - _forced_at < _FORCED_SECONDS


def in_signal_handler() -> bool:
    """Whether this code was called by a signal handler that is a function or a method."""
    if threading.current_thread() is not threading.main_thread():
        return False
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code not in handlers:
        frame = frame.f_back
    return frame is not None


def settle(asking: FrameType | None = None, own_seat: Seat | None = None) -> None:
    """Act on the signal that was put off, if the main thread has just come out of its last handler.

    A dispatch that has handlers left gives its frame and its seat, so as not to be waited for.
    """
    if not signals or threading.current_thread() is not threading.main_thread():
        return
    asking = asking or sys._getframe(1)
    if _inside_handler(asking.f_back if asking.f_code.co_filename == GENERATED else asking):
        return
    number = signals[0]
    if not running_loop():
        _wait_for_handlers(own_seat)
    elif not _overdue:  # other handlers may need this loop, so the wait is left to `_drain`
        return
    _act(number)


def _all_engines() -> list[Engine]:
    return [engine for reference in tuple(_engines) if (engine := reference())]


def _graceful_engines() -> list[Engine]:
    return [engine for engine in _all_engines() if engine.graceful]


def _hook_signals() -> None:
    if threading.current_thread() is threading.main_thread():
        for number, default in _DEFAULTS.items():
            if signal.getsignal(number) is default:
                signal.signal(number, _on_signal)


def _on_signal(number: int, frame: FrameType | None) -> None:
    global _forced_at, _overdue
    if number in _reminders:
        _reminders.remove(number)
        if signals and not _inside_handler(frame):
            _act(number)
        _overdue = True
        return
    engines = _graceful_engines()
    if signals:
        _forced_at = time.monotonic()
        _act(number)
    if not any(each.daemon or each.background or _calls(each) or each.has_children for each in engines):
        _act(number)
    _overdue = False
    signals.append(number)
    for engine in engines:
        engine.stopping = True
        for plan in engine.plans.all():
            if plan.taken_seats():
                plan.heed_signals()
        if engine.daemon:
            engine.daemon.request_stop()
    with suppress(RuntimeError):  # the interpreter is exiting, and `_at_exit` will act
        _thread.start_new_thread(_drain, (number,))


def _drain(number: int) -> None:
    """Wait beside the main thread, which may be anywhere, and then have it act."""
    for engine in _graceful_engines():
        if engine.stopping:  # not if the main thread has acted already, and the program has carried on
            engine.wake()
    _wait_for_handlers()
    if signals:
        _reminders.append(number)
    while (
        signals and number in _reminders
    ):  # one that lands just before the main thread blocks does not wake it
        if hasattr(signal, "pthread_kill"):
            signal.pthread_kill(threading.main_thread().ident or 0, number)
        else:
            _thread.interrupt_main(signal.Signals(number))
        time.sleep(SIGNAL_CHECK_SECONDS)


def _calls(engine: Engine) -> set[object]:
    """The direct calls under way."""
    inline = {(seat, seat.calls) for plan in engine.plans.all() for seat in plan.taken_seats()}
    return {*inline, *(run for run in list(engine.running) if not run.lingering)}


def _wait_for_handlers(own_seat: Seat | None = None) -> None:
    engines = _graceful_engines()
    # Only the calls of this moment: threads of the program that keep calling must not hold the signal off.
    calls = set().union(*map(_calls, engines)) - {own_seat and (own_seat, own_seat.calls)}
    while signals and (calls or any(engine.daemon or not engine.join(0) for engine in engines)):
        time.sleep(_POLL_SECONDS)
        calls &= set().union(*map(_calls, engines))
    if signal.SIGTERM in signals:
        for engine in engines:
            engine.end_children()  # or multiprocessing would warn of leaked semaphores


def _depth(frame: FrameType | None) -> int:
    depth = 0
    while frame is not None:
        depth += frame.f_code.co_filename == GENERATED
        frame = frame.f_back
    return depth


def _inside_handler(frame: FrameType | None) -> bool:
    here = threading.get_ident()
    return _depth(frame) > _inherited_depth or any(
        engine.daemon and engine.daemon.blocked_thread == here for engine in _graceful_engines()
    )


def _act(number: int) -> None:
    """Do what the signal would have done without us."""
    signals.clear()
    engines = _graceful_engines()
    if number == signal.SIGINT:
        for engine in engines:
            engine.stopping = engine.daemon is not None and engine.stopping
        raise KeyboardInterrupt
    if was_forced():
        _kill_children()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, RuntimeError, ValueError):
            stream.flush()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # process 1 is not ended by a signal that it has no handler for


def _kill_children() -> None:
    for engine in _all_engines():
        for run in list(engine.running):
            if context := run.context:
                context.kill()


def _at_exit(last_chance: bool = False) -> None:
    """Stop daemons and wait for background runs, if possible while new threads can still start."""
    global exiting
    exiting = True
    others = set(threading.enumerate()) - {threading.current_thread()}
    program_goes_on = not last_chance and any(
        not thread.daemon and type(thread).__module__ != _EXECUTORS for thread in others
    )
    engines = [engine for engine in _all_engines() if not (program_goes_on and engine.daemon)]
    try:
        for engine in engines:
            if engine.daemon and not was_forced():
                engine.daemon.stop()
        # One caller's runs may start another's.
        while not was_forced() and (busy := [engine for engine in engines if engine.background]):
            busy[0].join()
        for engine in engines:
            engine.end_children()
    finally:
        if was_forced() or last_chance:
            _kill_children()
    if signals and signals[0] == signal.SIGTERM:
        _act(signal.SIGTERM)


def hook_exit() -> None:
    """Be first at exit: the executors' own hooks make them refuse the work of handlers still running."""
    with suppress(RuntimeError):
        threading._register_atexit(_at_exit)  # type: ignore[attr-defined]


def _after_fork() -> None:
    global _inherited_depth
    signals.clear()
    _reminders.clear()
    current.set(None)
    _inherited_depth = _depth(sys._getframe())
    for number, default in _DEFAULTS.items():
        if signal.getsignal(number) is _on_signal:
            signal.signal(number, default)
    for engine in _all_engines():
        engine.after_fork()


hook_exit()
atexit.register(_at_exit, last_chance=True)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
