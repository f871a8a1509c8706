"""Starting, stopping and failing, within one process."""

import asyncio
import threading

import pytest
from source_helpers import Flag, HandClock, Seen, ends, methods, simulated, threads_since, tick_after
from support import PATIENCE, wait_until

from runner import (
    Item,
    MissingArgumentError,
    Runner,
    UsageError,
    first_run,
    on,
    periodic,
    populate,
    priority,
    process,
    repeat,
    retry,
    then,
    thread,
    trigger,
    watch,
)


def test_first_runs_go_by_priority_and_before_the_sources():
    class Job(Runner):
        @priority(9)
        @repeat(1)
        def loop(self): ...

        @first_run
        def second(self): ...

        @first_run
        @priority(1)
        @then("follow")
        def first(self): ...

        def on_follow(self): ...

    assert methods(simulated(Job, seconds=0)) == ["first", "on_follow", "second", "loop"]


@pytest.mark.parametrize(("also", "began"), [(first_run, 10), (periodic("1d"), 0)])
def test_sources_wait_for_the_retries_of_a_mere_set_up(also, began):
    class Job(Runner):
        @also
        @first_run
        @retry(1, delay=10, max_delay=10)
        def connect(self, ctx):
            assert ctx.attempt == 2

        @repeat(1)
        def loop(self): ...

    assert ends(simulated(Job, seconds=60), "loop") == [began]


def test_arguments_reach_every_handler_by_name():
    class Job(Runner):
        @then("follow")
        @periodic(1)
        def beat(self, name):
            return name

        def on_follow(self, city):
            return city

    runs = simulated(Job, seconds=1, args={"name": "a", "city": "b"})
    assert [run.result for run in runs] == ["a", "b"]


def needs_name(self, name): ...


def yields(self):
    yield


@pytest.mark.parametrize(
    ("marks", "function", "arguments", "message"),
    [
        ([periodic(1)], needs_name, {}, "needs the argument 'name'"),
        ([first_run], needs_name, {}, "needs the argument 'name'"),
        ([repeat()], needs_name, {}, "needs the argument 'name'"),
        ([watch(".")], needs_name, {}, "needs the argument 'name'"),
        ([periodic(1)], needs_name, {"name": 1, "nmae": 2}, "Did you mean 'name'"),
        ([first_run, then("nowhere")], needs_name, {"name": 1}, "unknown tag 'nowhere'"),
        ([first_run, then("a"), on("a")], needs_name, {"name": 1}, "cycle"),
        ([populate("nowhere")], yields, {}, "unknown tag 'nowhere'"),
        ([populate("a"), on("a")], yields, {}, "its own items"),
        ([populate("other"), process], yields, {}, "Return a list"),
        ([trigger("number")], needs_name, {}, "expected a queue"),
        ([repeat(), periodic(1)], needs_name, {}, "cannot go together"),
    ],
)
def test_faults_are_refused_before_anything_runs(periodic_caller, marks, function, arguments, message):
    method = type(function)(function.__code__, {})
    for mark in marks:
        method = mark(method)

    class Job(Runner):
        number, faulty = 1, method

        @first_run
        @priority(9)
        def on_other(self):
            raise AssertionError

    with pytest.raises(UsageError, match=message):
        periodic_caller(Job, collect=False).run(**arguments)


def test_a_refused_start_leaves_the_caller_ready_for_another(periodic_caller):
    class Job(Runner):
        @first_run
        def greet(self, name): ...

    caller = periodic_caller(Job)
    with pytest.raises(MissingArgumentError):
        caller.start()
    assert caller.start(name="a").wait(PATIENCE)


def test_a_caller_starts_once_at_a_time_and_again_after_a_stop(periodic_caller):
    class Job(Runner):
        @repeat(2)
        def loop(self): ...

    before, caller = threading.enumerate(), periodic_caller(Job)
    assert caller.stop()
    with pytest.raises(UsageError, match="start"):
        caller.wait()
    for total in (2, 4, 6):
        caller.start()
        for again in (caller.start, caller.run, caller.tick):
            with pytest.raises(UsageError, match="already been started"):
                again()
        assert caller.wait(PATIENCE) and caller.stop(PATIENCE)
        assert caller.status()["Job.loop"].executed == total
        assert threads_since(before) == []


def test_tick_starts_no_thread_and_cannot_be_nested(periodic_caller):
    class Job(Runner):
        @periodic(1)
        def beat(self):
            self.caller.tick()

    before, caller = threading.enumerate(), periodic_caller(Job, clock=HandClock())
    tick_after(caller, 0, 1)
    assert threads_since(before) == []
    assert "during another tick" in str(caller.errors[0])


def test_stop_lets_the_running_chain_end_and_says_whether_it_has(periodic_caller):
    began, release, seen = Flag(), Flag(), []

    class Job(Runner):
        @then("follow")
        @repeat()
        def head(self):
            began.set()
            release.expect()

        @thread
        def on_follow(self, ctx):
            seen.append(ctx.cancelled)

    caller = periodic_caller(Job).start()
    began.expect()
    assert not caller.stop(0.01)
    wait_until(lambda: caller.engine.stopping)
    release.set()
    assert caller.stop(PATIENCE) and seen == [True]


class Stoppers:
    """Each stops its caller from another place."""

    class Plain(Runner):
        @repeat()
        def loop(self):
            self.caller.stop()

    class Threaded(Runner):
        @thread
        @repeat()
        def loop(self):
            self.caller.stop()

    class Coroutine(Runner):
        @repeat()
        async def loop(self):
            self.caller.stop()

    class ItemCallback(Runner):
        @populate("work")
        def fetch(self):
            return [Item(1, callback=lambda: self.caller.stop())]

        def on_work(self): ...

    class ItemGenerator(Runner):
        @thread
        @populate("work")
        def fetch(self):
            yield from range(1500)
            self.caller.stop()

        def on_work(self): ...

    class TriggerIterator(Runner):
        def values(self):
            self.caller.stop()
            yield 1

        @trigger("values")
        def value(self): ...

    class ErrorCallback(Runner):
        def __init__(self):
            self.caller.on_error(lambda error: self.caller.stop())

        @thread
        @repeat()
        def loop(self):
            raise OSError


@pytest.mark.parametrize("name", [name for name in vars(Stoppers) if not name.startswith("_")])
def test_stop_never_waits_for_the_code_that_called_it(periodic_caller, name):
    caller = periodic_caller(getattr(Stoppers, name))
    lifecycle = caller.prepare({})
    lifecycle.run_in_background()
    assert lifecycle.finished.wait(HandClock(), PATIENCE)


def test_wait_inside_a_handler_raises(periodic_caller):
    class Job(Runner):
        @first_run
        def waits(self):
            self.caller.wait()

    with pytest.raises(UsageError, match="would wait for the handler"):
        periodic_caller(Job, collect=False).run()


class Failing(Runner):
    ran = False

    @periodic(0.01)
    def bad(self):
        raise KeyError("bad")

    @periodic(0.01)
    def good(self):
        self.ran = True


def test_a_plain_error_goes_to_the_callback_and_the_slot_goes_on(periodic_caller):
    caller = periodic_caller(job := Failing(), clock=HandClock())
    tick_after(caller, 0, 1, 1)
    assert job.ran and len(caller.errors) == 2


def test_a_plain_error_with_no_callback_is_raised_by_run(periodic_caller):
    with pytest.raises(KeyError, match=r"Failing\.bad"):
        periodic_caller(Failing, collect=False).run()


def test_after_start_it_is_raised_by_wait(periodic_caller):
    with pytest.raises(KeyError):
        periodic_caller(Failing, collect=False).start().wait()


def test_a_thread_that_stops_the_caller_leaves_the_error_to_run(periodic_caller):
    answers = Seen()

    class Job(Runner):
        @first_run
        def bad(self, ctx):
            threading.Thread(target=lambda: answers.put(self.caller.stop())).start()
            ctx.sleep(PATIENCE)
            raise KeyError

    for _ in range(20):
        with pytest.raises(KeyError):
            periodic_caller(Job, collect=False).run()
        assert answers.take()


def test_a_threaded_error_stops_nothing_and_is_kept_for_join(periodic_caller, caplog):
    class Job(Runner):
        @thread
        @repeat(1)
        def bad(self):
            raise KeyError

    caller = periodic_caller(Job, collect=False).start()
    assert caller.wait(PATIENCE) and "Job.bad failed" in caplog.text
    with pytest.raises(KeyError):
        caller.join()


def test_when_the_timer_dies_so_does_run(periodic_caller):
    class Breaking(HandClock):
        def now(self):
            if threading.current_thread().name == "runner-schedules":
                raise OSError("no clock")
            return super().now()

    with pytest.raises(OSError, match="no clock"):
        periodic_caller(Failing, clock=Breaking()).run()


def test_serve_awaits_coroutines_on_the_programs_loop(periodic_caller):
    loops = []

    class Job(Runner):
        @then("follow")
        @repeat(1)
        async def plain(self, name):
            loops.append(asyncio.get_running_loop())

        @thread
        async def on_follow(self):
            loops.append(asyncio.get_running_loop())
            self.caller.stop()

    async def main():
        await periodic_caller(Job).serve(name="a")
        return asyncio.get_running_loop()

    assert [asyncio.run(main())] * 2 == loops


def test_cancelling_serve_lets_the_running_chain_end(periodic_caller):
    class Job(Runner):
        @repeat()
        async def loop(self, ctx):
            self.began.set()
            self.slept = await ctx.sleep(PATIENCE)

    async def main():
        job.began = asyncio.Event()
        task = asyncio.create_task(periodic_caller(job).serve())
        await job.began.wait()
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    job = Job()
    assert asyncio.run(main()) and job.slept is False


@pytest.mark.parametrize("store", [None, ":memory:"])
def test_a_stop_at_the_first_moment_of_serve_is_heard(periodic_caller, store):
    async def main():
        task = asyncio.create_task(caller.serve())
        await asyncio.sleep(0)
        caller.stop()
        await asyncio.wait_for(task, PATIENCE)
        return task.result()

    caller = periodic_caller(Failing, store=store)
    assert asyncio.run(main()) is None


def test_serve_raises_a_plain_error(periodic_caller):
    with pytest.raises(KeyError):
        asyncio.run(periodic_caller(Failing, collect=False).serve())
