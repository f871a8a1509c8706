"""Asking work to end, and killing what will not."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from runner.execution.waiting import Callback

_Hooks = dict[object, tuple[Callback | None, Callback | None]]


class CancelScope:
    """Something that can be cancelled: a whole caller, one request, or one attempt.

    Most are never cancelled or waited on, so the defaults stand on the class and cost nothing.
    """

    #: Of this scope alone. `ctx.cancelled` also looks at the scopes around the attempt.
    cancel_called = False
    #: Whether its commands and child processes are to be killed too.
    is_aborted = False

    @property
    def hooks(self) -> _Hooks:
        hooks: _Hooks = vars(self).setdefault("_hooks", {})
        return hooks

    def cancel(self) -> None:
        """Ask it to end, and wake whatever waits in it."""
        self.cancel_called = True
        for wake, _ in self.hooks.copy().values():
            if wake is not None:
                wake()

    def kill(self) -> bool:
        """Kill its commands and children; say whether it had any. Safe in a signal handler."""
        self.is_aborted = True
        killers = [kill for _, kill in self.hooks.copy().values() if kill is not None]
        for kill in killers:
            kill()
        return bool(killers)

    def abort(self) -> bool:
        """Kill, and cancel."""
        killed = self.kill()
        self.cancel()
        return killed


@contextmanager
def hooked(
    scopes: Iterable[CancelScope], wake: Callback | None = None, kill: Callback | None = None
) -> Iterator[None]:
    """For the block, call `wake` when any scope is cancelled and `kill` when any is killed, or has been."""
    token, scopes = object(), tuple(scopes)
    try:
        for scope in scopes:
            scope.hooks[token] = wake, kill
        if kill and any(scope.is_aborted for scope in scopes):
            kill()
        if wake and any(scope.cancel_called for scope in scopes):
            wake()
        yield
    finally:
        for scope in scopes:
            scope.hooks.pop(token, None)
