"""Models as arguments and results, and values that contradict their annotations."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, NewType, NotRequired, Protocol, TypedDict

import msgspec
import pytest

from runner import Runner, then
from runner.errors import UsageError

attrs, pydantic = pytest.importorskip("attrs"), pytest.importorskip("pydantic")
UserId = NewType("UserId", int)


@dataclass
class Plain:
    id: int
    day: date


@attrs.define
class Attrs:
    id: int
    day: date


class Struct(msgspec.Struct):
    id: int
    day: date


class Model(pydantic.BaseModel):
    id: int
    day: date


class Cat(pydantic.BaseModel, strict=True):
    lives: Decimal = pydantic.Field(alias="Lives")
    home: Path = pydantic.Field(Path("."), serialization_alias="Home")


class Secret(pydantic.BaseModel):
    word: pydantic.SecretStr


@dataclass
class Box:
    model: Model


class Row(TypedDict):
    id: int
    note: NotRequired[str]


class Sized(Protocol):
    def __len__(self) -> int: ...


def taker(kind):
    class Taker(Runner):
        def on_take(self, value):
            self.got = value
            return value

        on_take.__annotations__ = {"value": kind, "return": kind}  # noqa: RUF012

    return Taker()


@pytest.fixture(params=["with code", "without code"])
def sides(request, new_caller):
    """Gives a runner, its worker and a producer."""

    def make(kind):
        worker = new_caller(runner := taker(kind))
        if request.param == "with code":
            return runner, worker, worker
        worker.work(drain=True)
        return runner, worker, new_caller()

    return make


DAY = date(2030, 1, 2)
MODELS = [Plain, Attrs, Struct, Model]


@pytest.mark.parametrize(
    ("kind", "given", "wanted"),
    [
        *((kind, kind(id=1, day=DAY), None) for kind in MODELS),
        *((kind, {"id": 1, "day": "2030-01-02"}, kind(id=1, day=DAY)) for kind in MODELS),
        (list[Model] | None, [{"id": 1, "day": DAY}], [Model(id=1, day=DAY)]),
        (list[Cat | Model], [Model(id=1, day=DAY), Cat(Lives=Decimal(9))], None),
        (Cat, {"Lives": "9"}, Cat(Lives=Decimal(9))),
        (Box, Box(Model(id=1, day=DAY)), None),
        (str | Path, "a", None),
        (str | Path, Path("a"), None),
        (dict[int, date], {1: DAY}, None),
        (tuple[int, str], (1, "a"), None),
        (bytes, b"\xff", None),
        (float, 7, None),
        (UserId, 7, None),
        (Sequence[int], [1], None),
        (Iterable[int], [1], None),
        (Literal["a", 1], 1, None),
        (Row, {"id": 1}, None),
        (Sized, "abc", None),
        (Any, [None], None),
    ],
)
def test_values_arrive_and_come_back(sides, kind, given, wanted):
    runner, worker, producer = sides(kind)
    (job,) = producer.enqueue("take", value=given)
    worker.work(drain=True)
    assert repr(runner.got) == repr(worker.jobs.get(job.id).result) == repr(wanted or given)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (int, None),
        (int, "s3cret"),
        (int, "7"),
        (int, 1.5),
        (str, 7),
        (str, DAY),
        (UserId, "7"),
        (int | None, "7"),
        (list[int], [1, "s3cret"]),
        (dict[str, int], {"a": None}),
        (Literal["a"], "s3cret"),
        (Row, {"note": "s3cret"}),
        *((kind, {"id": "s3cret", "day": DAY}) for kind in MODELS),
        *((kind, {"id": 1}) for kind in MODELS),
        (Model, 7),
    ],
)
def test_what_contradicts_its_annotation_is_refused(sides, kind, value):
    *_, producer = sides(kind)
    for call in (
        lambda: producer.enqueue("take", value=value),
        lambda: producer.enqueue_many("take", [{"value": value}]),
    ):
        with pytest.raises(UsageError, match=r"Taker.on_take: expected .* for 'value'") as refusal:
            call()
        assert refusal.value.parameter == "value"
        assert "s3cret" not in str(refusal.value)


def test_what_a_model_would_lose_is_refused(new_caller):
    with pytest.raises(UsageError, match="no field 'dya'"):
        new_caller(taker(Plain)).enqueue("take", value={"id": 1, "day": DAY, "dya": DAY})
    with pytest.raises(UsageError, match="would not come back equal"):
        new_caller(taker(Secret)).enqueue("take", value=Secret(word="s3cret"))


def test_a_later_step_gets_its_model_and_does_not_bind_the_first(new_caller):
    class Steps(Runner):
        @then("second")
        def on_first(self, order, most: int = None):  # noqa: RUF013
            return {"order": {"id": order, "day": "2030-01-02"}}

        def on_second(self, order: Model):
            self.got = order

    caller = new_caller(steps := Steps())
    caller.enqueue("first", order=7, most=None)
    caller.work(drain=True)
    assert steps.got == Model(id=7, day=DAY)
