import enum
import functools
import inspect
import itertools

import pytest

import runner
from runner import (
    Caller,
    Runner,
    RunnerError,
    first_run,
    limit,
    max_failures,
    named,
    on,
    on_failure,
    priority,
    process,
    retry,
    then,
    thread,
    timeout,
)


def forwarding(method):
    @functools.wraps(method)
    def wrapper(*args, **kwargs):
        return method(*args, **kwargs)

    return wrapper


def names(caller):
    return [handler.name for handler in caller.handlers]


class Shop(Runner):
    def on_greet(self):
        return self


def test_tags_stack_and_add_to_the_name_and_a_handler_runs_once():
    class Tagged(Runner):
        @on("b", "c")
        @on("d", "a")
        def on_a(self):
            return 1

        def helper(self): ...

    caller = Caller(Tagged)
    assert [handler.tags for handler in caller.handlers] == [("a", "b", "c", "d")]
    assert [caller.run(tag) for tag in "abcd"] == [[1]] * 4
    assert caller.run("a", "b", "a") == [1]


@pytest.mark.parametrize(
    "Tags", [enum.StrEnum("Tags", {"GO": "go"}), enum.Enum("Tags", {"GO": "go"}, type=str)]
)
def test_a_string_enum_is_its_value(Tags):
    class Tagged(Runner):
        @on(Tags.GO)
        def go(self):
            return 1

    assert Caller(Tagged).run(Tags.GO) == Caller(Tagged).run("go") == [1]


def test_order_is_priority_then_adding_then_definition():
    class First(Runner):
        @on("x")
        def z(self): ...
        @on("y")
        def a(self): ...
        @priority(-1)
        def on_x(self): ...

    class Second(Runner):
        def on_x(self): ...
        @priority(5)
        def on_y(self): ...

    caller = Caller(First, Second)
    order = []
    caller.use(lambda ctx, call: order.append(ctx.handler))
    caller.run("y", "x")
    assert order == names(caller) == ["Second.on_y", "First.z", "First.a", "Second.on_x", "First.on_x"]


@pytest.mark.parametrize("switch", [thread, process, first_run, on_failure])
def test_switches_work_bare_or_called(switch):
    class Switched(Runner):
        @switch
        def bare(self): ...
        @switch()
        def called(self): ...
        @switch(False)
        def off(self): ...

    handlers = Caller(Switched).handlers
    assert [bool(each.thread or each.process or each.when) for each in handlers] == [True, True, False]


@pytest.mark.parametrize("kind", [staticmethod, classmethod])
def test_decorators_go_in_any_order(kind):
    for order in itertools.permutations([on("x"), priority(3), retry(1), kind, forwarding]):
        if order.index(kind) < order.index(forwarding):
            continue  # Python's own rule: a function around a descriptor binds as a plain method
        member = (lambda n=0: n) if kind is staticmethod else (lambda cls, n=0: n)
        for decorator in order:
            member = decorator(member)
        Ordered = type("Ordered", (Runner,), {"method": member})
        with Caller(Ordered) as caller:
            assert (caller.run("x", n=2), caller.handlers[0].priority, Ordered.method(4)) == ([2], 3, 4)


def test_a_marked_method_is_the_same_function():
    async def method(self, a: int = 1) -> int: ...

    for mark in (on("x"), then("y"), thread, process, retry(1), timeout(1), limit(1), named("n")):
        assert mark(method) is method
    assert inspect.iscoroutinefunction(method)


@pytest.mark.parametrize(
    ("declare", "says"),
    [
        (lambda: on(), "at least one tag"),
        (lambda: on(""), "@on"),
        (lambda: on(["a", "b"]), "@on"),
        (lambda: on(3), "got 3"),
        (lambda: on("a\0"), "NUL"),
        (lambda: on(len), "parentheses"),
        (lambda: on("x")(Shop), "a method"),
        (lambda: on("x")(property(len)), "a method"),
        (lambda: then(), "@then"),
        (lambda: named(" "), "@named"),
        (lambda: priority("1"), "whole number"),
        (lambda: priority(1.5), "whole number"),
        (lambda: priority(True), "whole number"),
        (lambda: priority(1)(priority(2)(lambda self: 0)), "twice"),
        (lambda: thread(1), "True or False"),
        (lambda: process("yes"), "True or False"),
        (lambda: retry(len), "parentheses"),
        (lambda: retry(-1), "@retry(times)"),
        (lambda: retry(1, delay="soon"), "@retry(delay)"),
        (lambda: retry(1, backoff=0.5), "@retry(backoff)"),
        (lambda: retry(1, backoff=float("nan")), "@retry(backoff)"),
        (lambda: retry(1, max_delay=-1), "@retry(max_delay)"),
        (lambda: retry(1, on=ValueError()), "@retry(on)"),
        (lambda: retry(1, on=()), "@retry(on)"),
        (lambda: timeout(0), "above zero"),
        (lambda: timeout(None), "@timeout"),
        (lambda: timeout(len), "parentheses"),
        (lambda: limit(), "a concurrency or a rate"),
        (lambda: limit(0), "@limit(concurrency)"),
        (lambda: limit(rate="fast"), "10/s"),
        (lambda: limit(rate="0/s"), "above zero"),
        (lambda: max_failures(0), "@max_failures(n)"),
        (lambda: max_failures(1, stop="yes"), "True or False"),
        (lambda: type("Bad", (Runner,), {}, name=""), "class Bad"),
        (lambda: Caller([Shop]), "Unpack"),
        (lambda: Caller(object), "Runner subclass"),
        (lambda: Caller(workers=0), "workers"),
        (lambda: Caller(max_attempts=0), "max_attempts"),
        (lambda: Caller(graceful="no"), "graceful"),
        (lambda: Caller(logger="app"), "getLogger"),
        (lambda: Caller(naming="lower"), "naming"),
        (lambda: Caller(Shop, naming=lambda _: None), "name of a Shop"),
        (lambda: Caller().add(Shop, Shop, name="x"), "one runner"),
    ],
)
def test_a_bad_option_fails_where_it_stands(declare, says):
    with pytest.raises(RunnerError) as caught:
        declare()
    assert says in str(caught.value)


def test_discovery_runs_no_property():
    class Touchy:
        def __getattr__(self, name):
            raise AssertionError(name)

    class Lazy(Shop):
        proxy = Touchy()

        @property
        def fire(self):
            raise AssertionError

        @functools.cached_property
        def client(self):
            raise AssertionError

    assert names(Caller(Lazy)) == ["Lazy.on_greet"]


@pytest.mark.parametrize("kind", [property, functools.cached_property])
def test_a_marked_property_is_refused(kind):
    class Wrong(Runner):
        @kind
        @on("x")
        def value(self): ...

    with pytest.raises(RunnerError, match=r"Wrong\.value"):
        Caller(Wrong)


def test_an_attribute_that_hides_a_handler_is_refused():
    class Hidden(Runner):
        def __init__(self):
            self.report = []

        @on("x")
        def report(self): ...

    with pytest.raises(RunnerError, match=r"self\.report"):
        Caller(Hidden)


def test_overrides_keep_replace_or_remove_marks():
    class Mixin:
        @on("mixed")
        def mixed(self): ...

    class Base(Runner):
        @on("old")
        @priority(2)
        def kept(self): ...
        @on("old")
        @priority(2)
        def replaced(self): ...
        @on("old")
        def removed(self): ...

    class Child(Mixin, Base):
        removed = None

        def kept(self):
            return "child"

        @on("new")
        def replaced(self): ...

    caller = Caller(Child)
    marks = {each.method: (each.tags, each.priority) for each in caller.handlers}
    assert marks == {"kept": (("old",), 2), "replaced": (("new",), 0), "mixed": (("mixed",), 0)}
    assert caller.run("old") == ["child"]
    assert len(Caller(Base).run("old")) == 3


def test_names():
    class Backup(Runner, name="db"):
        @named("dump")
        def method(self): ...

    class Nightly(Backup): ...

    caller = Caller(Backup, Nightly, Shop, Shop, Shop, naming=lambda each: type(each).__name__.lower())
    caller.add(Backup(), name="eu")
    expected = ["db.dump", "nightly.dump", "shop.on_greet", "shop#2.on_greet", "shop#3.on_greet", "eu.dump"]
    assert names(caller) == expected


def test_clashing_names_are_refused():
    class Twice(Runner):
        def on_a(self): ...
        @named("on_a")
        def other(self): ...

    with pytest.raises(RunnerError, match=r"Twice\.on_a"):
        Caller(Twice)
    with Caller(Shop, store=":memory:") as caller, pytest.raises(RunnerError, match="go by name"):
        caller.add(Shop)


def test_an_instance_counts_once_and_a_class_has_its_caller_in_init():
    class Early(Runner):
        def __init__(self):
            self.seen = self.caller

        def on_greet(self):
            return self.seen

    shop = Shop()
    with pytest.raises(RunnerError, match="no caller"):
        _ = shop.caller
    caller = Caller(shop, shop, Early).add(shop)
    assert caller.run("greet") == [shop, caller]
    assert shop.caller is caller


def test_a_class_that_needs_arguments_asks_for_an_instance():
    class Needy(Runner):
        def __init__(self, url): ...

    with pytest.raises(RunnerError, match=r"url.*instance"):
        Caller(Needy)


def test_every_public_name_resolves_and_every_error_is_a_runner_error():
    values = [getattr(runner, name) for name in runner.__all__]
    errors = [each for each in values if isinstance(each, type) and issubclass(each, BaseException)]
    assert errors and all(issubclass(each, RunnerError) for each in errors)
    assert not hasattr(runner, "nothing")
