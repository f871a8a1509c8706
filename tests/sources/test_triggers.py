"""`@trigger` on queues, iterables and async iterables."""

import asyncio
import itertools
import queue
import random
import threading

import pytest
from source_helpers import Flag, HandClock, Seen, ends, simulated, threads_since
from support import PATIENCE, wait_until

from runner import Runner, Stop, UsageError, first_run, limit, periodic, then, thread, trigger


class Counter:
    """Sources of 0, 1, 2, ... that know how many have been taken."""

    def __init__(self, count):
        self.count, self.taken = count, lambda: self.given
        self.given = 0

    def generator(self):
        for value in range(self.count):
            self.given += 1
            yield value

    async def async_generator(self):
        for value in self.generator():
            yield value
            await asyncio.sleep(0)

    def filled(self, source):
        for value in range(self.count):
            source.put_nowait(value)
        self.taken = lambda: self.count - source.qsize()
        return source

    def queue(self):
        return self.filled(queue.Queue())

    def async_queue(self):
        return self.filled(asyncio.Queue())


KINDS = ["generator", "async_generator", "queue", "async_queue"]


def triggered(source, function=lambda self, event: event, threaded=False):
    return type("Job", (Runner,), {"value": thread(threaded)(trigger(source)(_copy(function)))})()


def _copy(function):
    copy = type(function)(function.__code__, function.__globals__, closure=function.__closure__)
    vars(copy).update(vars(function))
    return copy


@pytest.mark.parametrize("kind", KINDS)
def test_each_value_runs_in_order_and_none_is_taken_early(periodic_caller, kind):
    counter, seen = Counter(50), Seen()
    job = triggered(getattr(counter, kind)(), lambda self, event: seen.put((event, counter.taken())))
    periodic_caller(job).start()
    assert seen.take(50) == [(value, value + 1) for value in range(50)]


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_simulate_takes_every_value(kind, threaded):
    runs = simulated(triggered(getattr(Counter(30), kind)(), threaded=threaded), seconds=1)
    assert [run.result for run in runs] == list(range(30))


@pytest.mark.parametrize("make", [queue.Queue, queue.SimpleQueue, asyncio.Queue])
def test_simulate_sees_a_value_that_a_handler_puts(make):
    class Job(Runner):
        values = make()

        @periodic(10)
        def put(self):
            self.values.put_nowait({"name": "a"})

        @trigger("values")
        def value(self, name, event): ...

    assert ends(simulated(Job, seconds=30), "value") == [10, 20, 30]


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_stopping_at_any_moment_drops_no_value_and_leaves_no_thread(periodic_caller, kind, threaded):
    chance, before = random.Random(kind), threading.enumerate()
    for _ in range(12):
        counter, seen, moment, last = Counter(3000), [], Flag(), chance.randrange(-5, 40)

        class Job(Runner):
            @thread(threaded)
            @then("follow")
            @trigger(getattr(counter, kind)())
            def value(self): ...

            @thread(last % 2 == 0)
            def on_follow(self, event, seen=seen, last=last, moment=moment):
                seen.append(event)
                if event == last:
                    moment.set()

        caller = periodic_caller(Job).start()
        if last >= 0:
            moment.expect()
        assert caller.stop(PATIENCE)
        assert sorted(seen) == list(range(counter.taken()))
        assert (threads_since(before), caller.errors) == ([], [])


def test_a_chain_that_ends_on_other_threads_never_stalls_the_trigger(periodic_caller):
    class Job(Runner):
        @then("follow")
        @trigger(range(3000))
        def value(self): ...

        @thread
        def on_follow(self): ...

    caller = periodic_caller(Job).start()
    assert caller.wait(PATIENCE) and caller.status()["Job.on_follow"].executed == 3000


def test_a_threaded_trigger_takes_as_many_as_there_are_workers(periodic_caller):
    counter, began, release = Counter(100), Seen(), Flag()
    job = triggered(counter.queue(), lambda self: (began.put(None), release.expect()), threaded=True)
    caller = periodic_caller(job, workers=3).start()
    began.take(3)
    caller.workers = 5
    began.take(2)
    caller.stop(0)
    release.set()
    assert caller.stop(PATIENCE) and counter.taken() == 5


def test_no_value_is_taken_to_wait_for_a_rate():
    counter = Counter(100)
    runs = simulated(triggered(counter.queue(), limit(rate="2/m")(lambda self: None)), seconds=90)
    assert (ends(runs), counter.taken()) == ([0, 0, 60, 60], 4)


@pytest.mark.parametrize("release", ["resume", "stop"])
def test_a_value_that_comes_during_a_pause_is_kept(periodic_caller, release):
    values, waiting, given, seen = queue.Queue(), Flag(), Flag(), []

    def source():
        waiting.set()
        value = values.get()
        given.set()
        yield value

    class Other(Runner):
        def on_probe(self):
            probes.put(list(seen))

    probes = Seen()
    caller = periodic_caller(triggered(source(), lambda self, event: seen.append(event)), Other).start()
    waiting.expect()
    caller.pause()
    values.put(7)
    given.expect()
    assert not caller.wait(0.05)
    caller.poke("probe")
    assert probes.take() == []
    getattr(caller, release)()
    assert caller.wait(PATIENCE) and seen == [7]


def test_a_blocked_iterator_holds_no_stop_and_its_late_value_still_runs(periodic_caller):
    waiting, release, seen = Flag(), Flag(), Seen()

    def source():
        waiting.set()
        release.expect()
        yield "late"

    caller = periodic_caller(triggered(source(), lambda self, event: seen.put(event))).start()
    waiting.expect()
    assert caller.stop(PATIENCE)
    release.set()
    assert seen.take() == "late"


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("error", [OSError, asyncio.CancelledError, Stop])
def test_a_source_that_raises_is_reported_and_ends_alone(periodic_caller, error, is_async):
    def source():
        yield 1
        raise error

    async def async_source():
        for value in source():
            yield value

    caller = periodic_caller(triggered(async_source() if is_async else source()), triggered([1, 2, 3]))
    assert caller.start().wait(PATIENCE)
    assert [status.executed for status in caller.status().values()] == [1, 3]
    assert [type(each) for each in caller.errors] == ([] if error is Stop else [error])


@pytest.mark.parametrize("handler_counts_too", [False, True])
def test_a_queues_join_returns_when_its_values_are_handled(periodic_caller, handler_counts_too):
    values = queue.Queue()
    caller = periodic_caller(
        triggered(values, lambda self: handler_counts_too and values.task_done())
    ).start()
    for count in (1, 2):
        values.put(None)
        values.join()
        wait_until(lambda count=count: caller.status()["Job.value"].executed == count)
    assert not caller.wait(0.01)


def test_an_asyncio_queue_works_under_serve(periodic_caller):
    seen = []

    async def main():
        values = asyncio.Queue()
        caller = periodic_caller(triggered(values, lambda self, event: seen.append(event)))
        task = asyncio.create_task(caller.serve())
        for value in range(3):
            await values.put(value)
            await values.join()
        caller.stop()
        await task

    asyncio.run(main())
    assert seen == [0, 1, 2]


def test_the_set_up_may_make_the_attribute():
    class Job(Runner):
        @first_run
        def set_up(self):
            self.values = [1, 2]

        @trigger("values", [3])
        def value(self, event):
            return event

    assert sorted(run.result for run in simulated(Job, seconds=0)[1:]) == [1, 2, 3]


def test_a_tick_takes_all_of_a_queue_but_one_value_of_an_iterable(periodic_caller):
    caller = periodic_caller(triggered(Counter(5).queue()), triggered(itertools.count()), clock=HandClock())
    caller.tick()
    caller.tick()
    assert [status.executed for status in caller.status().values()] == [5, 2]


@pytest.mark.parametrize("sources", [(), (5,), ({"a": 1},), (queue.Queue,), (lambda self: None,)])
def test_a_source_of_the_wrong_type_fails_at_the_decorator(sources):
    with pytest.raises(UsageError, match="expected a queue"):
        trigger(*sources)


def test_an_unknown_attribute_is_refused_with_the_nearest(periodic_caller):
    job = triggered("valuez")
    with pytest.raises(UsageError, match="Did you mean 'value'"):
        periodic_caller(job).start()
