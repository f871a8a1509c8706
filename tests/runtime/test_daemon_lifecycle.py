"""Starting again, stopping and failing, within one process."""

import contextvars
import threading

import pytest
from source_helpers import Flag, HandClock, Seen, threads_since, tick_after
from support import PATIENCE

from runner import (
    Item,
    Runner,
    UsageError,
    first_run,
    periodic,
    populate,
    repeat,
    retry,
    then,
    thread,
    trigger,
)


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
    scheduler = caller.prepare({})
    scheduler.run_in_background()
    assert scheduler.finished.wait(HandClock(), PATIENCE)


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


def test_a_thread_that_stops_the_caller_leaves_the_error_to_run(periodic_caller):
    answers = Seen()

    class Job(Runner):
        @first_run
        def bad(self, ctx):
            other = threading.Thread(target=lambda: answers.put(self.caller.stop()))
            contextvars.Context().run(other.start)  # one that inherits this context counts as the handler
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
            if threading.current_thread().name == "runner-scheduler":
                raise OSError("no clock")
            return super().now()

    with pytest.raises(OSError, match="no clock"):
        periodic_caller(Failing, clock=Breaking()).run()


def test_a_timer_that_dies_strands_no_retry(periodic_caller):
    class Breaking(HandClock):
        def monotonic(self):
            if job.failed and threading.current_thread().name == "runner-scheduler":
                raise OSError("no clock")
            return super().monotonic()

    class Job(Runner):
        failed = False

        @retry(1, delay="1h")
        @repeat()
        def flaky(self):
            self.failed = True
            raise KeyError

    caller = periodic_caller(job := Job(), clock=Breaking())
    with pytest.raises(OSError, match="no clock"):
        caller.run()
    assert [type(error) for error in caller.errors] == [KeyError]


def test_a_hung_handler_shows_in_status_with_its_age(periodic_caller):
    began, clock = Flag(), HandClock()

    class Job(Runner):
        @repeat()
        def hung(self, ctx):
            began.set()
            ctx.sleep("1h")

    caller = periodic_caller(Job, clock=clock).start()
    began.expect()
    clock.advance(90)
    status = caller.status()["Job.hung"]
    assert (status.running, status.busy) == (1, 90)
