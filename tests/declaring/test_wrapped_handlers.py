"""Whatever is named or marked as a handler is loaded, or refused by name."""

import contextlib
import dataclasses
import functools
from datetime import date
from functools import partial, partialmethod

import pytest

from runner import Caller, Runner, UsageError, cron, on


def method(self, day: "date", n=1) -> "date":
    return day if n == 2 else None


def twice(self, day: "date") -> "date":
    return day


def free(n, day: "date") -> "date":
    return day


async def coroutine(self, n, day: "date") -> "date":
    return day


def generator(self, n=1):
    yield


async def async_generator(self):
    yield


class Callable:
    def __call__(self, day: "date") -> "date":
        return day


class Yielding:
    def __call__(self):
        yield


class Binding:
    """A decorator that is a descriptor, and not itself callable."""

    def __init__(self, function):
        self.function = function

    def __get__(self, instance, owner):
        return self.function.__get__(instance, owner)


def shop(**members):
    return type("Shop", (Runner,), members)


@pytest.mark.parametrize(
    "member",
    [
        partialmethod(method, n=2),
        partialmethod(coroutine, 2),
        partialmethod(staticmethod(free), 2),
        staticmethod(partial(free, 2)),
        classmethod(twice),
        classmethod(functools.cache(twice)),
        functools.cache(twice),
        functools.lru_cache(2)(twice),
        Callable(),
        Callable().__call__,
        Binding(twice),
    ],
    ids=lambda member: type(member).__name__,
)
def test_a_wrapped_method_is_a_handler(member):
    day = date(2030, 1, 2)
    with Caller(shop(on_go=member), store=":memory:", graceful=False) as caller:
        assert caller.run("go", day=day, unused=1) == [day]
        (job,) = caller.enqueue("go", day=day)
        caller.work(drain=True)
        assert job.wait() == day


@pytest.mark.filterwarnings("ignore:functools.partial will be a method descriptor")
def test_a_bare_partial_is_a_handler():
    # From Python 3.14 it is given the runner, as a function is.
    assert Caller(shop(on_go=partial(lambda *_, n, m: n + m, n=1))).run("go", m=2) == [3]


def test_marks_go_above_or_below_a_partialmethod():
    class Shop(Runner):
        @on("report")
        def report(self, kind="daily"):
            return kind

        unmarked = partialmethod(report, "never")
        above = on("report")(partialmethod(report, "weekly"))
        below = partialmethod(on("report")(lambda self, kind: kind), "yearly")

    assert Caller(Shop).run("report") == ["daily", "weekly", "yearly"]


@pytest.mark.parametrize("kind", [property, functools.cached_property, functools.singledispatchmethod])
def test_what_cannot_be_a_handler_is_refused(kind):
    with pytest.raises(UsageError, match=r"Shop\.on_go: .* cannot be a handler"):
        Caller(shop(on_go=kind(twice)))
    with pytest.raises(UsageError, match=r"Shop\.go: .* cannot be a handler"):
        Caller(shop(go=kind(on("x")(lambda self, a: a))))
    assert not Caller(shop(go=kind(twice))).handlers


def test_a_decorator_class_that_hides_the_marks_is_refused():
    class Shop(Runner):
        @Binding
        @cron("@daily")
        def go(self): ...

    with pytest.raises(UsageError, match=r"Shop\.go: a decorator above its marks"):
        Caller(Shop)


@pytest.mark.parametrize(
    "member",
    [
        contextlib.contextmanager(generator),
        contextlib.asynccontextmanager(async_generator),
        partialmethod(generator, 2),
        functools.cache(generator),
        Yielding(),
    ],
)
def test_a_wrapped_generator_is_refused_where_nothing_would_run_it(member):
    with Caller(shop(on_go=member), store=":memory:") as caller, pytest.raises(UsageError, match="yields"):
        caller.enqueue("go")


def test_data_is_no_handler():
    class Library:
        on_line = property(lambda self: True)

    @dataclasses.dataclass(slots=True)
    class Shop(Library, Runner):
        on_sale: bool = True
        on_call = "ann"
        on_error = KeyError

    assert not Caller(Shop()).handlers
