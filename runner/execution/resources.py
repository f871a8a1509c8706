"""The resources that a process's runs share: opened on first need, and closed in reverse order."""

from __future__ import annotations

import logging
import threading
from contextlib import suppress
from contextvars import Context as Variables
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any

from runner.clock import Clock
from runner.declaring.resources import Resource, Step
from runner.errors import UsageError
from runner.execution import logs, tracebacks
from runner.execution.cancellation import CancelScope
from runner.execution.layers import Layer, ResourceLayer, at_once
from runner.execution.waiting import Callback, Latch, running_loop

if TYPE_CHECKING:
    from runner.execution.keepers import Keeper


def layer_of(resource: Resource, arguments: dict[str, Any]) -> Layer:
    made = resource.signature.call(resource.function, arguments)
    return ResourceLayer(made, resource.name, resource.is_async)


def name_resource(error: BaseException, resource: Resource) -> None:
    with suppress(AttributeError, TypeError):  # a frozen exception takes no note
        error.add_note(f"while opening the resource {resource.name}")


def _in_thread(task: Callback) -> None:
    threading.Thread(target=task, name="runner-resource", daemon=True).start()


class _Shared:
    """One resource, for one event loop if it is bound to one."""

    layer: Layer

    def __init__(self, resource: Resource, loop: Any) -> None:
        self.resource, self.loop = resource, loop
        self.ready = Latch()
        self.error: BaseException | None = None
        #: As it first was, since each waiter that raises the error adds to it.
        self.traceback: TracebackType | None = None
        self.keeper: Keeper | None = None
        self.opening_thread: int | None = None
        #: Its own, since it belongs to no run.
        self.variables = Variables()


class Generation:
    """What is opened between two closes."""

    def __init__(self, pool: ResourcePool) -> None:
        self._pool = pool
        self._by_key: dict[object, _Shared] = {}
        self.opened: list[_Shared] = []
        #: The attempts that are using it.
        self.users: set[CancelScope] = set()

    @property
    def is_in_use(self) -> bool:
        """An attempt that has been given up may never end, so it does not count."""
        return any(not user.is_aborted for user in self.users)

    async def value(self, step: Step, arguments: dict[str, Any], loop: Any) -> Any:
        """`loop` is that of the attempt's task; None on a thread. All who wait share an error."""
        resource = step.resource
        its_loop = loop if step.bound_by else None
        key = id(resource.runner), resource.method, its_loop
        if (shared := self._by_key.get(key)) is None:
            new = _Shared(resource, its_loop)
            if (shared := self._by_key.setdefault(key, new)) is new:
                self._open(key, shared, arguments, loop)
        if not shared.ready.is_open:
            if shared.opening_thread == threading.get_ident():
                raise UsageError(f"The resource {resource.name} runs a handler that needs it.")
            if loop is None:
                shared.ready.wait(self._pool.clock)
            else:
                from runner.execution.keepers import opened

                await opened(shared.ready)
        if shared.error is not None:
            raise BaseException.with_traceback(shared.error, shared.traceback)
        return shared.layer.value

    def close(self) -> None:
        while self.opened:
            try:
                shared = self.opened.pop()
            except IndexError:  # its loop has ended meanwhile
                return
            if shared.keeper is not None:
                shared.keeper.leave((None, None), self._pool.clock)
            else:
                self._note_closed(shared, shared.variables.run(at_once, shared.layer.leave(None, None))[1])

    def _open(self, key: object, shared: _Shared, arguments: dict[str, Any], loop: Any) -> None:
        if shared.loop is not None:
            self._open_in_task(key, shared, arguments)
        elif loop is None:
            self._open_here(key, shared, arguments)
        else:  # it may block
            _in_thread(partial(self._open_here, key, shared, arguments))

    def _open_here(self, key: object, shared: _Shared, arguments: dict[str, Any]) -> None:
        shared.opening_thread = threading.get_ident()
        try:
            shared.layer = shared.variables.run(layer_of, shared.resource, arguments)
            shared.variables.run(at_once, shared.layer.enter())
        except BaseException as error:
            self._note_opened(key, shared, error)
        else:
            self._note_opened(key, shared, None)

    def _open_in_task(self, key: object, shared: _Shared, arguments: dict[str, Any]) -> None:
        from runner.execution.keepers import Keeper, opened

        async def wait_for_later_ones() -> None:
            order = self.opened.copy()
            for later in order[order.index(shared) + 1 :] if shared in order else ():
                if later.keeper is not None and later.loop is shared.loop:
                    await opened(later.keeper.left)

        def forget() -> None:
            if shared.error is None:
                del self._by_key[key]
                with suppress(ValueError):
                    self.opened.remove(shared)
                self._note_closed(shared, keeper.ending[1])

        try:
            shared.layer = layer_of(shared.resource, arguments)
        except BaseException as error:
            self._note_opened(key, shared, error)
            return
        keeper = shared.keeper = Keeper(shared.layer, shared.loop, wait_for_later_ones)
        keeper.entered.then(lambda: self._note_opened(key, shared, keeper.entry[1]))
        keeper.left.then(forget)
        keeper.start(shared.variables)

    def _note_opened(self, key: object, shared: _Shared, error: BaseException | None) -> None:
        if error is None:
            self.opened.append(shared)
        else:
            name_resource(error, shared.resource)
            shared.error, shared.traceback = error, error.__traceback__
            del self._by_key[key]  # so that the next attempt tries again
        shared.ready.open()
        self._pool.close_if_retired(self)  # whoever asked for it may have been given up

    def _note_closed(self, shared: _Shared, error: BaseException | None) -> None:
        if error is not None:
            tracebacks.trim(error)
            log = logs.usable(self._pool.logger)
            log.error("The resource %s could not be closed", shared.resource.name, exc_info=error)


class ResourcePool:
    def __init__(self, clock: Clock, logger: logging.Logger | None) -> None:
        self.clock, self.logger = clock, logger
        self._lock = threading.RLock()
        #: Held while closing, so that a second `close` returns only when the first is done.
        self._closing = threading.RLock()
        self._current = Generation(self)

    @property
    def is_open(self) -> bool:
        return bool(self._current.opened)

    def join(self, user: CancelScope) -> Generation:
        with self._lock:
            self._current.users.add(user)
            return self._current

    def leave(self, generation: Generation, user: CancelScope) -> None:
        with self._lock:
            generation.users.discard(user)
        self.close_if_retired(generation)

    def close(self) -> None:
        """Now, or else when the last attempt that uses them ends. Later attempts open their own."""
        with self._lock:
            generation, self._current = self._current, Generation(self)
        self.close_if_retired(generation)
        if not running_loop():
            with self._closing:
                pass

    def close_if_retired(self, generation: Generation) -> None:
        if generation is self._current:
            return
        with self._lock:
            if generation.is_in_use or not generation.opened:
                return
        if running_loop() is None:
            self._close(generation)
        elif any(shared.loop for shared in generation.opened.copy()):  # it cannot be waited for here
            _in_thread(partial(self._close, generation))
        else:
            generation.close()

    def _close(self, generation: Generation) -> None:
        with self._closing:
            generation.close()
