"""Marks on a class, `@queued`, `@limit(per=)`, and a method where a tag or name goes."""

import asyncio

import pytest

from runner import (
    Caller,
    PeriodicCaller,
    Runner,
    UsageError,
    limit,
    on_failure,
    priority,
    process,
    queued,
    retry,
    then,
    thread,
    timeout,
)


def marks(*runners):
    return {handler.method: handler.marks for handler in Caller(*runners).handlers}


def test_marks_on_a_class_are_defaults_that_a_method_overrides():
    @retry(2, delay=0)
    @thread
    @priority(5)
    class Shop(Runner):
        def on_flaky(self, ctx):
            if ctx.attempt < 3:
                raise OSError
            return ctx.attempt

        @thread(False)
        @priority(0)
        def on_here(self):
            return "here"

        def helper(self): ...

    with Caller(Shop) as caller:
        assert caller.run("flaky")[0].result(5) == 3
        assert caller.run("here") == ["here"]
        assert [(each.method, each.priority) for each in caller.handlers] == [("on_flaky", 5), ("on_here", 0)]


def test_the_nearest_class_wins_and_a_base_is_unchanged():
    @timeout(1)
    @queued("mail")
    class Base(Runner):
        def on_a(self): ...

    @timeout(2)
    @process
    class Child(Base):
        @queued(False)
        def on_b(self): ...

        @on_failure
        def alert(self, error): ...

    found = {name: (each.timeout, each.queued, each.process) for name, each in marks(Child).items()}
    assert found == {"on_a": (2, "mail", True), "on_b": (2, None, True), "alert": (2, None, False)}
    assert marks(Base)["on_a"].timeout == 1


@pytest.mark.parametrize("mark", [then("a"), limit(1), on_failure])
def test_other_marks_are_refused_on_a_class(mark):
    with pytest.raises(UsageError, match="expected a method"):
        mark(type("Shop", (Runner,), {}))


def test_queued_works_bare_or_called():
    class Shop(Runner):
        @queued
        def a(self): ...
        @queued()
        def b(self): ...
        @queued(queue="mail")
        def c(self): ...

    assert [each.queued for each in marks(Shop).values()] == ["default", "default", "mail"]
    with pytest.raises(UsageError, match=r"@queued\(queue\)"):
        queued("")


@pytest.mark.parametrize("name", ["custmer", "ctx"])
def test_a_limit_is_refused_for_a_parameter_that_is_not_there(name):
    class Shop(Runner):
        @limit(1, per=name)
        def on_a(self, customer, ctx): ...

    with pytest.raises(UsageError, match=rf"Shop.on_a, @limit\(per\): unknown parameter '{name}'.*customer"):
        Caller(Shop)


class Shop(Runner):
    def __init__(self, town="Oslo"):
        self.town = town

    def on_ship(self, order=0):
        return self.town, order

    def helper(self): ...


class Rival(Runner):
    def on_ship(self):
        return "rival"


def test_a_method_selects_its_handler_and_no_other_of_that_tag():
    with PeriodicCaller(Shop, Rival) as caller:
        assert caller.run(Shop.on_ship, order=1) == [("Oslo", 1)]
        assert caller.run(Rival.on_ship, Shop.on_ship) == [("Oslo", 0), "rival"]
        assert asyncio.run(caller.arun(Rival.on_ship)) == ["rival"]
        assert caller.run_handler(Shop.on_ship, order=2) == ("Oslo", 2)
        caller.pause(Shop.on_ship)
        with pytest.raises(UsageError, match=r"Shop\.helper is no handler"):
            caller.run(Shop.helper)


def test_a_bound_method_picks_one_of_two_runners():
    first, second = Shop(), Shop("Rome")
    caller = Caller(first, second)
    assert caller.run(second.on_ship) == [("Rome", 0)]
    assert len(caller.run(Shop.on_ship)) == 2
    with pytest.raises(UsageError, match=r"both Shop\.on_ship and Shop#2\.on_ship"):
        caller.run_handler(Shop.on_ship)


def test_a_method_of_a_base_selects_its_override():
    class Outlet(Shop):
        def on_ship(self):
            return "outlet"

    assert Caller(Outlet).run(Shop.on_ship) == ["outlet"]
