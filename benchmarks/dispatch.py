"""Dispatch."""

import timeit
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import blinker
import pluggy
import psygnal
import pyee

from benchmarks.measure import against, check, timed
from runner import Caller, Runner, on, thread

THREAD_RUNS = 20_000


class Receiver:
    """Each library gets the form of handler that it calls quickest. All use 2 of the 4 arguments."""

    @pluggy.HookimplMarker("bench")
    def event(self, a, b):
        return a

    def with_keywords(self, sender, a, b, c, d):
        return a

    def with_all(self, a, b, c, d):
        return a


class Recorder(Receiver):
    """Stands in for `Receiver` once, to show that the wiring delivers."""

    def __init__(self):
        self.seen = []

    @pluggy.HookimplMarker("bench")
    def event(self, a, b):
        self.seen.append((a, b))

    def with_keywords(self, sender, a, b, c, d):
        self.event(a, b)

    def with_all(self, a, b, c, d):
        self.event(a, b)


on("event")(Receiver.event)


class QuietRunner(Receiver, Runner):
    pass


class RecordingRunner(Recorder, Runner):
    pass


def with_runner(receivers):
    return Caller(*receivers), "target.run('event', a=1, b=2, c=3, d=4)"


def with_pluggy(receivers):
    class Spec:
        @pluggy.HookspecMarker("bench")
        def event(self, a, b, c, d): ...

    manager = pluggy.PluginManager("bench")
    manager.add_hookspecs(Spec)
    for receiver in receivers:
        manager.register(receiver)
    return manager.hook, "target.event(a=1, b=2, c=3, d=4)"


def with_blinker(receivers):
    signal = blinker.Signal()
    for receiver in receivers:
        signal.connect(receiver.with_keywords, weak=False)
    return signal, "target.send(None, a=1, b=2, c=3, d=4)"


def with_pyee(receivers, arguments="a=1, b=2, c=3, d=4"):
    emitter = pyee.EventEmitter()
    for receiver in receivers:
        emitter.on("event", receiver.with_all)
    return emitter, f"target.emit('event', {arguments})"


def with_pyee_by_position(receivers):
    return with_pyee(receivers, "1, 2, 3, 4")


def with_psygnal(receivers):
    signal = psygnal.SignalInstance((int, int, int, int))
    for receiver in receivers:
        signal.connect(receiver.event)
    return signal, "target.emit(1, 2, 3, 4)"


def one_call(wire, handlers):
    recorders = [RecordingRunner() for _ in range(handlers)]
    target, statement = wire(recorders)
    timeit.timeit(statement, globals={"target": target}, number=1)
    check(all(recorder.seen == [(1, 2)] for recorder in recorders), wire.__name__)

    receivers = [QuietRunner() for _ in range(handlers)]
    target, statement = wire(receivers)
    timer = timeit.Timer(statement, "import gc; gc.enable()", globals={"target": target, "kept": receivers})
    calls = 100_000 // (handlers + 4)
    return lambda: timer.timeit(calls) / calls


class Background(Runner):
    @on("event")
    @thread
    def event(self, a):
        return a


def in_threads(submit_all):
    results = []
    seconds = timed(lambda: results.extend(future.result() for future in submit_all()), THREAD_RUNS)
    check(results == list(range(THREAD_RUNS)), "results from threads")
    return seconds


def rows():
    peers = {"pluggy": with_pluggy, "blinker": with_blinker, "pyee": with_pyee, "psygnal": with_psygnal}
    for handlers in (1, 10, 100):
        work = f"`run(tag)`, {handlers} handler{'s' * (handlers > 1)}"
        contenders = {name: one_call(wire, handlers) for name, wire in peers.items()}
        yield against(work, one_call(with_runner, handlers), contenders, rounds=41, charted=True)
        by_position = {"pyee by position": one_call(with_pyee_by_position, handlers)}
        yield against(work, one_call(with_runner, handlers), by_position, rounds=41)

    with Caller(Background) as caller, ThreadPoolExecutor() as pool:
        method = Background().event
        ours = partial(in_threads, lambda: [caller.run("event", a=a)[0] for a in range(THREAD_RUNS)])
        theirs = partial(in_threads, lambda: [pool.submit(method, a) for a in range(THREAD_RUNS)])
        work = "each of 20,000 `@thread` runs"
        yield against(work, ours, {"`ThreadPoolExecutor`": theirs}, 21, charted=True, target=1.3)
