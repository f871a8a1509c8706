"""A coroutine that a plain handler returns is awaited, however the handler came by it."""

import asyncio
from concurrent.futures import Future
from contextlib import closing
from types import FunctionType

import pytest
from app_support import app_fixture, sources_and_places  # noqa: F401
from support import PATIENCE

from runner import Caller, Runner, on, retry, thread, timeout


async def fetch():
    await asyncio.sleep(0)
    return "fetched"


def by_call(self):
    return fetch()


def by_attribute(self):
    return self.made_earlier


def by_subscript(self):
    return vars(self)["made_earlier"]


def by_choice(self):
    return None or self.made_earlier


def by_argument(self, given):
    return given


def by_context(self, ctx):
    return self.made_earlier


@pytest.mark.parametrize("call", ["run", "arun"])
@pytest.mark.parametrize(
    ("body", "marks"),
    [
        *((body, ()) for body in (by_call, by_attribute, by_subscript, by_choice, by_argument, by_context)),
        *((by_attribute, (mark,)) for mark in (thread, retry(1), timeout("10m"))),
    ],
)
def test_in_a_call(body, marks, call):
    # A copy, since marks stay on a function; and named as if it were written in the class.
    method = FunctionType(body.__code__.replace(co_name="fetch"), globals())
    for mark in (on("fetch"), *marks):
        mark(method)
    shop = type("Shop", (Runner,), {"fetch": method})()

    def finished(result):
        return result.result(PATIENCE) if isinstance(result, Future) else result

    async def awaited(given):
        return await asyncio.to_thread(finished, *await caller.arun("fetch", given=given))

    with Caller(shop, graceful=False) as caller:
        for _ in range(2):  # a first call may take another path than later ones
            with closing(fetch()) as given:
                shop.made_earlier = given
                if call == "arun":
                    assert asyncio.run(awaited(given)) == "fetched"
                else:
                    assert finished(*caller.run("fetch", given=given)) == "fetched"


@sources_and_places(every_place_under=[])
def test_under_a_source(app, source, place):
    save(app, source, place)
    app.fire()
    assert app.expect("got")[0] == "got fetched"


@pytest.mark.parametrize("place", ["thread", "process", "timeout"])
def test_in_a_job(app, place):
    save(app, "job", place)
    app.fire()
    assert app.expect("got") == ["got fetched"]


def save(app, source, place):
    app.save(
        """
        class Shop(Runner):
            @property
            def made_earlier(self):
                return asyncio.sleep(0, "fetched")

            @source
            @place
            @then("show")
            def fetch(self):
                return self.made_earlier

            def on_show(self, result):
                note("got", result)
        """,
        place,
        source,
    )
