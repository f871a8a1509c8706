"""Text that travels with a job, and the hooks that add to it."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, TypeVar

from runner.declaring.signatures import read_signature
from runner.errors import UsageError, expected

MOST_ENTRIES, LARGEST_BYTES = 64, 8192
_OFFERED = ("meta", "handler", "queue")

Stored = TypeVar("Stored")


def checked(meta: object, where: str) -> dict[str, str]:
    if not isinstance(meta, Mapping):
        raise expected(where, "a mapping of text to text", type(meta).__name__)
    for name, value in meta.items():
        if not isinstance(name, str) or not name:
            raise expected(where, "text as a name", name)
        if not isinstance(value, str):
            raise UsageError(f"{where}: expected text for {name[:100]!r}, got a {type(value).__name__}.")
    return dict(meta)


def dump(meta: object, where: str) -> str | None:
    if not (entries := checked(meta, where)):
        return None
    text = json.dumps(entries, ensure_ascii=False, separators=(",", ":"))
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise UsageError(f"{where}: expected text with no lone surrogate.") from None
    if len(entries) > MOST_ENTRIES or size > LARGEST_BYTES:
        raise UsageError(
            f"{where}: expected at most {MOST_ENTRIES} entries and 8 KiB, "
            f"got {len(entries):,} and {size:,} bytes. Pass larger data as an argument."
        )
    return text


class Hook:
    """An `on_enqueue` callback."""

    def __init__(self, callback: Callable[..., Any]) -> None:
        where = "on_enqueue(callback)"
        is_async = inspect.iscoroutinefunction(callback) or inspect.isasyncgenfunction(callback)
        if not callable(callback) or is_async:
            raise expected(where, "a plain function or generator", callback)
        self._callback, self._signature = callback, read_signature(callback)
        for name in (*self._signature.required, *self._signature.supplied):
            if name not in _OFFERED:
                raise expected(where, "parameters among `meta`, `handler` and `queue`", name)

    def call(self, meta: dict[str, str], handler: str, queue: str) -> Generator[Any, Any, Any] | None:
        """Let it add to `meta`. A generator is run up to its `yield`, and returned."""
        given = self._signature.call(self._callback, {"meta": meta, "handler": handler, "queue": queue})
        generator = given if inspect.isgenerator(given) else None
        if generator is not None:
            given = next(generator, None)
        if given is not None:
            meta.update(checked(given, "What an on_enqueue callback gives"))
        return generator


def around(
    hooks: Sequence[Hook],
    meta: Mapping[str, str],
    routes: Sequence[tuple[str, str]],
    store: Callable[[list[str | None]], Stored],
    share: Callable[[Stored, int], object],
) -> Stored:
    """Call the hooks for each handler and queue, then `store` with each one's meta.

    A hook that yields is sent its `share` of what was stored, or has the error raised in it.
    """
    waiting: list[tuple[int, Generator[Any, Any, Any]]] = []
    try:
        texts = []
        for index, (handler, queue) in enumerate(routes):
            own = dict(meta)
            for hook in hooks:
                if generator := hook.call(own, handler, queue):
                    waiting.append((index, generator))
            texts.append(dump(own, "meta, after on_enqueue"))
        stored = store(texts)
    except BaseException as error:
        for _, generator in reversed(waiting):
            _finish(generator, generator.throw, error)
        raise
    for index, generator in reversed(waiting):
        _finish(generator, generator.send, share(stored, index))
    return stored


def _finish(generator: Generator[Any, Any, Any], resume: Callable[[Any], object], outcome: object) -> None:
    """The outcome is settled. If a hook's error hid a stored job, the caller would enqueue it again."""
    try:
        resume(outcome)
        generator.close()
    except StopIteration:
        pass
    except BaseException as error:
        if error is outcome:
            return
        if not isinstance(error, Exception):
            raise
        import logging

        logging.getLogger("runner").exception("An on_enqueue callback failed after its `yield`")
