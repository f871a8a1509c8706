import collections
import dataclasses
import gc
import logging
import queue
import sys
import weakref
from unittest.mock import Mock

import pytest
from calling_helpers import ask, counts, declare, every_call
from support import PATIENCE

from runner import Caller, Runner, on, on_failure, retry, thread


def failing(place="thread", *marks):
    return declare(place, lambda ctx: 1 / 0, *marks)


@every_call
@pytest.mark.parametrize("place", ["plain", "async"])
def test_the_asker_gets_the_very_exception_with_a_note(place, call):
    error, reported = ValueError("no"), []

    def body(ctx):
        raise error

    with Caller(declare(place, body)) as caller:
        caller.on_error(reported.append)
        for _ in range(2):
            with pytest.raises(ValueError) as caught:
                ask(caller, call)
    assert caught.value is error and error.__notes__ == ["in handler Shop.on_x"]
    assert not reported and counts(caller) == (0, 2, 2)


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("mark", [on("y"), retry(0), thread], ids=["inline", "step", "thread"])
@pytest.mark.parametrize("kind", [Frozen, StopIteration, SystemExit, GeneratorExit, KeyError])
def test_odd_exceptions_come_through(kind, mark):
    class Shop(Runner):
        @mark
        def on_x(self):
            raise kind

    with Caller(Shop) as caller:
        caller.on_error(lambda error: None)
        with pytest.raises(kind):
            ask(caller)
    assert counts(caller) == (0, 1, 1)


@every_call
def test_a_frozen_exception_comes_out_of_a_coroutine(call):
    def body(ctx):
        raise Frozen

    with Caller(declare("async", body)) as caller, pytest.raises(Frozen):
        ask(caller, call)


@pytest.mark.parametrize("place", ["thread", "async thread"])
def test_with_no_callback_an_error_is_logged_and_join_raises_it_once(place, caplog):
    with Caller(failing(place), logger=logging.getLogger("mine")) as caller:
        futures = caller.run("x") + caller.run("x")
        with pytest.raises(ZeroDivisionError) as caught:
            caller.join()
        assert caught.value in [future.exception() for future in futures]
        assert "1 more background run failed" in caught.value.__notes__[-1]
        assert caller.join()
    assert [(each.name, each.handler) for each in caplog.records] == [("mine", "Shop.on_x")] * 2


def test_leaving_the_block_raises_an_error_that_nobody_saw():
    with pytest.raises(ZeroDivisionError), Caller(failing()) as caller:
        caller.run("x")


def test_callbacks_of_every_shape_get_the_error(caplog):
    got, in_deque, in_queue, mock = [], collections.deque(), queue.SimpleQueue(), Mock()

    async def awaited(error, ctx):
        await ctx.sleep(0)
        got.append(error)

    with Caller(failing()) as caller:
        for callback in (
            got.append,
            awaited,
            lambda e, ctx: got.append(ctx.handler == "Shop.on_x" and e),
            lambda ctx, e: got.append(e),
            lambda e, ctx, /: got.append(e),
            lambda *, error, ctx=None: got.append(error),
            lambda *anything: got.extend(anything),
            in_deque.append,
            in_queue.put,
            mock,
            print,
        ):
            assert caller.on_error(callback) is callback
        error = caller.run("x")[0].exception(PATIENCE)
    assert [*got, *in_deque, in_queue.get_nowait(), *mock.call_args.args] == [error] * 10
    assert not caplog.records


def test_a_broken_callback_loses_neither_error(caplog):
    caller, got = Caller(failing()), []
    caller.on_error(lambda error: {}["broken"])
    caller.on_error(got.append)
    caller.run("x")
    with pytest.raises(ZeroDivisionError):
        caller.close()
    assert got and [each.exc_info[0] for each in caplog.records] == [KeyError, ZeroDivisionError]


@pytest.mark.parametrize("background", [False, True])
def test_on_failure_gets_the_error_and_the_name(background):
    got = []

    class Alerts(Runner):
        @on_failure
        @thread(background)
        def alert(self, handler, error):
            got.append((handler, type(error)))

    with Caller(failing(), Alerts) as caller:
        caller.run("x")
    assert got == [("Shop.on_x", ZeroDivisionError)]


@pytest.mark.parametrize("background", [False, True])
def test_a_failing_on_failure_is_not_told_of_itself(background, caplog):
    class Alerts(Runner):
        @on_failure
        @thread(background)
        def alert(self):
            sys.exit(1)

    with pytest.raises((SystemExit, ZeroDivisionError)), Caller(failing(), Alerts) as caller:
        caller.run("x")
    assert counts(caller, "Alerts.alert") == (0, 1, 1)
    assert {each.exc_info[0] for each in caplog.records} == {SystemExit, ZeroDivisionError}


@pytest.mark.parametrize("place", ["thread", "async thread"])
def test_what_a_failed_run_built_is_freed(place):
    class Huge(list): ...

    built = []

    def body(ctx):
        huge = Huge()
        built.append(weakref.ref(huge))
        raise ValueError

    with Caller(declare(place, body)) as caller:
        caller.on_error(lambda error: None)
        [future] = caller.run("x")
    gc.collect()
    assert future.exception() and built[0]() is None


@pytest.mark.parametrize(
    ("statement", "shown"), [("1 / 0", "ZeroDivisionError"), ("sys.exit(3)", "SystemExit")]
)
def test_with_no_logging_set_up_the_traceback_is_on_standard_error(script, statement, shown):
    program = script(f"""
        import sys
        from runner import Caller, Runner, thread

        class Shop(Runner):
            @thread
            def on_x(self):
                {statement}

        Caller(Shop).run("x")
    """)
    program.wait()
    assert all(text in program.err for text in ("Traceback", "Shop.on_x", statement, shown))
    assert "execution" not in program.err
