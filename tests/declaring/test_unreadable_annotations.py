"""Types that are imported only for a type checker."""

import json
import sys
from datetime import date
from decimal import Decimal

import pytest
from support import write

from runner import Caller, ResultNotStored, UsageError, load_dir

SOURCE = """
{future}
import dataclasses, datetime, decimal, enum, functools, json
from typing import TYPE_CHECKING
from runner import Runner, retry

if TYPE_CHECKING:
    from decimal import Decimal
    from runner import Context

@dataclasses.dataclass
class Order:
    total: {q}Decimal{q}

class Shop(Runner):
    class Size(enum.Enum):
        BIG = "big"

    def on_pay(self, amount: {q}{kind}{q}, day: datetime.date, ctx: {q}Context{q}) -> {q}{kind}{q}:
        print(repr(day))
        return decimal.Decimal(amount)

    def on_order(self, order: Order): ...

    def on_pick(self, size: {q}Size{q}, count: {q}Count{q} = 1):
        print(size, repr(count))

def layer(ctx: {q}Context{q}, call):
    return call()

def alert(error: {q}Decimal{q}): ...
"""
STYLES = {
    "postponed": {"future": "from __future__ import annotations", "q": ""},
    "quoted": {"future": "", "q": '"'},
    **({"lazy": {"future": "", "q": ""}} if sys.version_info >= (3, 14) else {}),
}
WHY = r"cannot be read \((NameError|AttributeError): .*'Decimal'.*TYPE_CHECKING"
DAY = date(2030, 1, 2)


@pytest.fixture(params=STYLES)
def style(request):
    return STYLES[request.param]


@pytest.fixture(params=["Decimal", "list[Decimal] | None", "json.Decimal"])
def caller(request, style, tmp_path):
    write(tmp_path / "shop.py", SOURCE.format(kind=request.param, **style))
    with Caller(*load_dir(tmp_path), store=":memory:", graceful=False) as caller:
        yield caller


def module_of(caller):
    return sys.modules[type(caller.handlers[0].runner).__module__]


def test_dispatch_needs_no_annotation(caller):
    caller.use(module_of(caller).layer)
    caller.on_error(module_of(caller).alert)
    assert caller.run("pay", amount=2, day=None) == [2]


def test_a_job_needs_only_the_annotations_of_its_typed_values(caller, capsys):
    with pytest.raises(UsageError, match=f"'amount', a Decimal.*{WHY}"):
        caller.enqueue("pay", amount=Decimal(2), day=DAY)
    with pytest.raises(UsageError, match=f"'order', an Order.*{WHY}"):
        caller.enqueue("order", order=module_of(caller).Order(Decimal(2)))
    (job,) = caller.enqueue("pay", amount=2, day=DAY)
    assert caller.work(drain=True)["succeeded"] == 1
    assert capsys.readouterr().out == f"{DAY!r}\n"
    with pytest.raises(ResultNotStored, match=WHY):
        job.wait()


def test_a_worker_that_cannot_read_the_annotation_says_so(style, tmp_path):
    callers = []
    for kind in ("decimal.Decimal", "Decimal"):
        write(tmp_path / "shop.py", SOURCE.format(kind=kind, **style))
        callers.append(Caller(*load_dir(tmp_path), store=tmp_path / "state.db", graceful=False))
    with callers[0] as producer, callers[1] as worker:
        worker.on_error(lambda error: None)
        (job,) = producer.using(max_attempts=1).enqueue("pay", amount=Decimal(2), day=DAY)
        assert worker.work(drain=True)["failed"] == 1
        assert "name 'Decimal' is not defined" in job.refresh().error


def test_the_command_converts_what_it_can_and_explains_the_rest(style, tmp_path, python):
    write(tmp_path / "runners/shop.py", SOURCE.format(kind="Decimal", **style))
    write(tmp_path / "args.json", json.dumps({"amount": "2", "day": "2030-01-02"}))
    program = python("-m", "runner", "run", "--tag", "pick", "--arg", "size=big", "--arg", "count=2")
    assert (program.wait(), program.out) == (0, "Size.BIG 2\n"), program.err
    for given in (("--arg", "amount=2", "--arg", "day=2030-01-02"), ("--args-file", "args.json")):
        program = python("-m", "runner", "run", "--tag", "pay", *given)
        assert program.wait() == 2
        assert "'amount' cannot be converted" in program.err
        assert "name 'Decimal' is not defined" in program.err
