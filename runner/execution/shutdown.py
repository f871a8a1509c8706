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
from typing import Any, Protocol

from runner.clock import SIGNAL_CHECK_SECONDS
from runner.execution import exit_hook
from runner.execution.environment import Environment
from runner.execution.run import current
from runner.execution.tracebacks import GENERATED
from runner.execution.waiting import running_loop


class Stoppable(Protocol):
    """A running scheduler, as this layer needs it."""

    #: The thread that is inside its `run()`, if any.
    blocked_thread: int | None

    def request_stop(self) -> None: ...

    def stop(self, timeout: float | None = None) -> bool: ...


class Watched(Protocol):
    """What this file needs of each caller's engine."""

    env: Environment
    graceful: bool
    scheduler: Stoppable | None

    def join(self, timeout: float | None = None) -> bool: ...

    def calls_under_way(self) -> set[object]: ...

    def heed_signals(self) -> None: ...

    def after_fork(self) -> None: ...


#: The signal that is being put off, if any. Generated code tests this very list.
signals: list[int] = []

_DEFAULTS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
_EXECUTORS = "concurrent.futures.process"
_POLL_SECONDS = 0.005
#: An exit this soon after a second Ctrl-C is taken to be its result, and waits for nothing.
_FORCED_SECONDS = 5.0

_engines: list[weakref.ref[Watched]] = []
_reminders: list[int] = []
#: Whether the wait is over, but the main thread had gone into another handler by then.
_overdue = False
_forced_at: float | None = None
_inherited_depth = 0


def watch(engine: Watched) -> None:
    _engines.append(weakref.ref(engine, _engines.remove))
    if engine.graceful:
        hook_signals()


def is_terminating() -> bool:
    """Whether SIGTERM will end the process when this thread comes out of its handlers."""
    return signal.SIGTERM in signals and threading.current_thread() is threading.main_thread()


def was_forced() -> bool:
    return _forced_at is not None and time.monotonic() - _forced_at < _FORCED_SECONDS


def in_signal_handler() -> bool:
    """Whether a signal has interrupted the main thread to run this code."""
    if threading.current_thread() is not threading.main_thread():
        return False
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    frame: FrameType | None = sys._getframe()
    while frame is not None and not (frame.f_code in handlers and _was_given_its_caller(frame)):
        frame = frame.f_back
    return frame is not None


def _was_given_its_caller(frame: FrameType) -> bool:
    """Python passes a signal handler the frame that it interrupts. Only that tells it from a plain call."""
    from inspect import getargvalues

    names, rest, _, values = getargvalues(frame)
    given = [*map(values.get, names), *values.get(rest or "", ())]
    return any(each is frame.f_back for each in given if each is not None)


def would_settle() -> bool:
    """Whether the signal that was put off could act, once the innermost `dispatch` had ended."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename != GENERATED:
        frame = frame.f_back
    return _may_act(frame and frame.f_back)


def settle() -> None:
    """Act on the signal that was put off, if the main thread has just come out of its last handler."""
    asking = sys._getframe(1)
    if signals and _may_act(asking.f_back if asking.f_code.co_filename == GENERATED else asking):
        number = signals[0]
        if not running_loop():
            _wait_for_handlers()
        _act(number)


def _may_act(frame: FrameType | None) -> bool:
    if threading.current_thread() is not threading.main_thread() or _inside_handler(frame):
        return False
    return _overdue or not running_loop()  # other handlers may need this loop, so `_drain` does the waiting


def _all_engines() -> list[Watched]:
    return [engine for reference in tuple(_engines) if (engine := reference())]


def _graceful_engines() -> list[Watched]:
    return [engine for engine in _all_engines() if engine.graceful]


def hook_signals() -> None:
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
    if not any(map(_is_busy, engines)):
        _act(number)
    _overdue = False
    signals.append(number)
    for engine in engines:
        engine.env.shutdown.cancel_called = True  # waking takes locks, so `_drain` does that
        engine.heed_signals()
        if engine.scheduler:
            engine.scheduler.request_stop()
    with suppress(RuntimeError):  # the interpreter is exiting, and `_at_exit` will act
        _thread.start_new_thread(_drain, (number,))


def _drain(number: int) -> None:
    """Wait beside the main thread, which may be anywhere, and then have it act."""
    for engine in _graceful_engines():
        scope = engine.env.shutdown
        if scope.cancel_called:  # not if the main thread has acted already, and the program has carried on
            scope.cancel()
    _wait_for_handlers()
    if signals:
        _reminders.append(number)
    # A signal that lands just before the main thread blocks does not wake it, so keep sending.
    while signals and number in _reminders:
        if hasattr(signal, "pthread_kill"):
            signal.pthread_kill(threading.main_thread().ident or 0, number)
        else:
            _thread.interrupt_main(signal.Signals(number))
        time.sleep(SIGNAL_CHECK_SECONDS)


def _is_busy(engine: Watched) -> bool:
    env = engine.env
    has_to_close = env.executors.has_children or env.has_open_resources
    return bool(engine.scheduler or env.background or engine.calls_under_way() or has_to_close)


def _wait_for_handlers() -> None:
    engines = _graceful_engines()

    def under_way() -> set[object]:
        return set[object]().union(*(engine.calls_under_way() for engine in engines))

    # Only the calls of this moment: threads of the program that keep calling must not hold the signal off.
    calls = under_way()
    while signals and (calls or any(engine.scheduler or not engine.join(0) for engine in engines)):
        time.sleep(_POLL_SECONDS)
        calls &= under_way()
    if signal.SIGTERM in signals:
        for engine in engines:
            engine.env.let_go()  # or multiprocessing would warn of leaked semaphores


def _depth(frame: FrameType | None) -> int:
    depth = 0
    while frame is not None:
        depth += frame.f_code.co_filename == GENERATED
        frame = frame.f_back
    return depth


def _inside_handler(frame: FrameType | None) -> bool:
    here = threading.get_ident()
    return _depth(frame) > _inherited_depth or any(
        engine.scheduler and engine.scheduler.blocked_thread == here for engine in _graceful_engines()
    )


def _act(number: int) -> None:
    """Do what the signal would have done without us."""
    signals.clear()
    engines = _graceful_engines()
    if number == signal.SIGINT:
        for engine in engines:
            if engine.scheduler is None:
                engine.env.carry_on()
        raise KeyboardInterrupt from None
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
        engine.env.kill()


def _at_exit(last_chance: bool = False) -> None:
    """Stop schedulers and wait for background runs, if possible while new threads can still start."""
    others = set(threading.enumerate()) - {threading.current_thread()}
    program_goes_on = not last_chance and any(
        not thread.daemon and type(thread).__module__ != _EXECUTORS for thread in others
    )
    engines = [engine for engine in _all_engines() if not (program_goes_on and engine.scheduler)]
    try:
        for engine in engines:
            if engine.scheduler and not was_forced():
                engine.scheduler.stop()
        # One caller's runs may start another's.
        while not was_forced() and (busy := [engine for engine in engines if engine.env.background]):
            busy[0].join()
        for engine in engines:
            engine.env.executors.end_children() if was_forced() else engine.env.let_go()
    finally:
        if was_forced() or last_chance:
            _kill_children()
    if signals and signals[0] == signal.SIGTERM:
        _act(signal.SIGTERM)


def _after_fork() -> None:
    global _inherited_depth
    signals.clear()
    _reminders.clear()
    if (run := current.get()) is not None:
        for each in run.and_outer():
            each.is_forked = True
    current.set(None)
    _inherited_depth = _depth(sys._getframe())
    for number, default in _DEFAULTS.items():
        if signal.getsignal(number) is _on_signal:
            signal.signal(number, default)
    for engine in _all_engines():
        engine.after_fork()


exit_hook.callbacks.append(_at_exit)
exit_hook.register()
atexit.register(_at_exit, last_chance=True)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
