"""One item of a `@populate` loop, and its runs."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from runner.daemon.firing import Firing
from runner.declaring import options
from runner.declaring.signatures import Signature, read_signature
from runner.errors import expected
from runner.execution import tracebacks
from runner.execution.run import Chain, Run, passed_on

if TYPE_CHECKING:
    from runner.sources.items import Items
    from runner.stores.records import RunState

_OUTCOME = ("item", "result", "error")
_signatures: dict[object, Signature] = {}


class Item:
    """Gives an item a priority, or a callback that takes any of `item`, `result` and `error` by name."""

    __slots__ = ("callback", "data", "priority", "signature")

    def __init__(self, data: Any, priority: int = 0, callback: Callable[..., object] | None = None) -> None:
        self.data = data
        self.priority = options.whole_number(priority, "Item(priority)") if priority else 0
        self.callback = callback
        if callback is not None:
            self.signature = _signature_of(callback)

    def __repr__(self) -> str:
        return f"Item({self.data!r}, priority={self.priority})"


def _signature_of(callback: Callable[..., object]) -> Signature:
    code = None if hasattr(callback, "__wrapped__") else getattr(callback, "__code__", None)
    if code in _signatures:
        return _signatures[code]
    signature = read_signature(callback) if callable(callback) else None
    if signature is None or not set(signature.required) <= set(_OUTCOME):
        wanted = "a function whose parameters are among `item`, `result` and `error`"
        raise expected("Item(callback)", wanted, callback)
    shareable = code is not None and len(signature.required) == len(signature.parameters)
    if shareable and len(_signatures) < 100:
        _signatures[code] = signature
    return signature


class ItemChain(Firing):
    """An item's handlers, and the plain steps of their chains, take turns on one worker thread."""

    _error: BaseException | None = None
    _result: Any = None
    _ran = False

    def __init__(self, items: Items, item: Item) -> None:
        super().__init__(items.daemon, items.targets[0], "item", self._over)
        self._items = items
        self._item = item
        daemon = self.daemon
        arguments = passed_on(daemon.arguments, "item", item.data)
        runs = [Run(state, arguments, self) for state in items.targets]
        self._open = len(runs)
        daemon.runs.update(runs)
        first = self._first = runs[0]
        if len(runs) > 1:
            first.waiting = runs[:0:-1]

    def work(self) -> None:
        first = self._first
        first.variables = self.daemon.variables.copy()
        self.engine.background.add(first)
        first()

    def start(self, run: Run) -> None:
        Chain.start(self, run)

    def place(self, run: Run) -> None:
        if self.frees_thread(run):
            Chain.place(self, run)
        else:
            self.daemon.work(run.handler, run)

    def frees_thread(self, run: Run) -> bool:
        return run.state.marks.thread and run.parent is not None

    def follow(self, run: Run, result: Any) -> None:
        Chain.follow(self, run, result)

    def followers(self, run: Run, result: Any) -> list[Run]:
        followers = super().followers(run, result)
        self._open += len(followers)
        self.daemon.runs.update(followers)
        return followers

    def expendable(self, run: Run) -> bool:
        return not self._ran

    def began(self, run: Run) -> None:
        self._ran = True
        if run is self._first:
            self._items.passed_gate()

    def dropped(self, run: Run) -> None:
        if run is self._first:
            self._items.passed_gate()

    def ended(self, run: Run, result: Any, error: BaseException | None) -> None:
        if run is self._first:
            self._result = result
        super().ended(run, result, error)

    def record(self, run: Run, state: RunState, error: str | None = None) -> None:
        if state == "failed":  # items are not stored, but their failures are history
            super().record(run, state, error)

    def report(self, run: Run, error: BaseException) -> None:
        self._error = error if self._error is None else self._error
        origin = (run.state if run.parent is None else self.origin).handler
        self.daemon.failed(run, error, origin, in_lane=False, keep=self._item.callback is None)

    def _over(self, chain: Firing) -> None:
        item, first = self._item, self._first
        try:
            if item.callback is not None and self._ran:
                outcome = {"item": item.data, "result": self._result, "error": self._error}
                answer = self.daemon.variables.copy().run(item.signature.call, item.callback, outcome)
                if isinstance(answer, Awaitable):
                    self.engine.wait_on_loop(answer, first)
        except (Exception, SystemExit) as error:
            tracebacks.name_handler(error, f"{first.state.handler.name}, in its item's callback")
            self.daemon.report(first.state.handler, error, keep=True)
        finally:
            del self._first, self._done  # no cycle is left for the collector
            self._error = None
            self._items.item_done()
