import functools

import pytest

from runner import Caller, Context, MissingArgumentError, Runner, on, retry, thread


def forwarded(method):
    @functools.wraps(method)
    def wrapper(self, *args, **kwargs):
        return method(self, *args, **kwargs)

    return wrapper


def call(method, arguments):
    with Caller(type("Shop", (Runner,), {"on_x": method})) as caller:
        [result] = caller.run("x", **arguments)
        return result.result() if caller.handlers[0].thread else result


@pytest.mark.parametrize(
    "way", [on("y"), retry(1), thread, forwarded], ids=["inline", "step", "thread", "wrap"]
)
@pytest.mark.parametrize(
    ("parameters", "arguments", "gets"),
    [
        ("", {"extra": 1}, {}),
        ("a=1", {"a": 2}, {"a": 2}),
        ("a=1", {"a": None}, {"a": None}),
        ("a=1, b=2, /", {"b": 5}, {"a": 1, "b": 5}),
        ("a, /, b, *, c, d=4", {"c": 3, "b": 2, "a": 1, "z": 0}, {"a": 1, "b": 2, "c": 3, "d": 4}),
        ("a, **more", {"a": 1, "z": 2, "not a name": 3}, {"a": 1, "more": {"z": 2, "not a name": 3}}),
        ("a, /, **more", {"a": 1, "z": 2}, {"a": 1, "more": {"z": 2}}),
        ("*rest", {}, {"rest": ()}),
        ("*rest", {"rest": [1, 2]}, {"rest": (1, 2)}),
        ("*rest", {"rest": "ab"}, {"rest": ("ab",)}),
        ("a=1, *rest, k=0, **more", {"rest": (2,), "z": 3}, {"a": 1, "rest": (2,), "k": 0, "more": {"z": 3}}),
        ("tags, name, arguments=1", {"tags": 1, "name": 2}, {"tags": 1, "name": 2, "arguments": 1}),
        ("**more", {"this": 1}, {"more": {}}),
        ("ctx, partial", {"ctx": "mine", "partial": "too"}, {"ctx": "mine", "partial": "too"}),
        ("partial", {}, {"partial": False}),
    ],
)
def test_arguments_go_by_name(way, parameters, arguments, gets):
    method = eval(f"lambda this, {parameters}: {{k: v for k, v in locals().items() if k != 'this'}}")
    method.__code__ = method.__code__.replace(co_name="on_x")
    assert call(way(method), arguments) == gets


def test_an_argument_may_be_called_self():
    assert call(lambda this, self: self, {"self": 1}) == 1
    assert call(lambda self, /, **more: more, {"self": 1}) == {"self": 1}


@pytest.mark.parametrize(
    "method", [lambda self, ctx: ctx, lambda self, ctx, /: ctx, lambda self, *, ctx=None: ctx]
)
def test_ctx_is_supplied_to_any_kind_of_parameter(method):
    assert isinstance(call(method, {}), Context)


def test_a_missing_argument_stops_every_handler():
    ran = []

    class Shop(Runner):
        def on_x(self):
            ran.append(1)

        @on("x")
        @thread
        def later(self, *, order): ...

    caller = Caller(Shop)
    for ask in (lambda: caller.run("x"), lambda: caller.run_where(lambda handler: True)):
        with pytest.raises(MissingArgumentError, match=r"Shop\.later needs the argument 'order'"):
            ask()
    assert not ran
    assert caller.status()["Shop.on_x"].executed == 0


def test_a_key_error_in_a_handler_is_not_a_missing_argument():
    with pytest.raises(KeyError):
        call(lambda self, a: {}[a], {"a": "a"})


def test_a_wrapper_that_names_its_parameters_has_its_own_signature():
    def inner(self, user):
        return user

    @functools.wraps(inner)
    def wrapper(self, token):
        return inner(self, token.upper())

    assert call(wrapper, {"token": "t", "user": "ignored"}) == "T"


def test_a_wrapper_that_forwards_only_by_position():
    def inner(self, a, b=2):
        return a, b

    assert call(functools.wraps(inner)(lambda *args: inner(*args)), {"a": 1, "z": 0}) == (1, 2)


def test_a_cached_method():
    assert call(functools.cache(lambda self, a: a), {"a": 1, "z": []}) == 1


@pytest.mark.parametrize("wrap", [forwarded, lambda method: lambda self, a: method(self, a)])
def test_a_plain_wrapper_of_a_coroutine_is_awaited(wrap):
    async def inner(self, a):
        return a

    assert call(wrap(inner), {"a": 1}) == 1
