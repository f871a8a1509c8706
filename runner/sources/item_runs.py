"""One item of a `@populate` loop, and its runs."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from runner.declaring import options
from runner.declaring.handler import Handler
from runner.declaring.signatures import Signature, read_signature
from runner.errors import expected
from runner.execution import tracebacks
from runner.runtime.source import SourceContext, SourceRequest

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


class ItemRequest(SourceRequest):
    """Waits for a worker, and only then takes its item, so that priority, pause and clear reach the rest."""

    pooled = True
    is_recorded = False
    item: Item | None = None

    def __init__(
        self,
        context: SourceContext,
        targets: Sequence[Handler],
        next_item: Callable[[], tuple[Item, Mapping[str, Any]] | None],
        on_done: Callable[[ItemRequest], object],
    ) -> None:
        super().__init__(targets[0], "item", context.arguments, on_done)
        self._context, self._next_item = context, next_item
        if len(targets) > 1:
            self.also = tuple(targets[1:])

    def take(self) -> Mapping[str, Any] | None:
        if (taken := self._next_item()) is None:
            return None
        self.item, arguments = taken
        if self.item.callback is not None:
            self.keeps_errors = False
        return arguments

    def call_back(self) -> None:
        """Tell the item's callback how it went."""
        item = self.item
        assert item is not None and item.callback is not None
        try:
            outcome = {"item": item.data, "result": self.result, "error": self.error}
            if isinstance(answer := item.signature.call(item.callback, outcome), Awaitable):
                self._context.await_here(self.handler, answer)
        except (Exception, SystemExit) as error:
            tracebacks.name_handler(error, f"{self.handler.name}, in its item's callback")
            self._context.report(self.handler, error)
