"""The class that users subclass."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from runner.declaring import options
from runner.errors import UsageError

if TYPE_CHECKING:
    from runner.caller import Caller


class _NoCallerError(UsageError, AttributeError):
    pass


class _NoCaller:
    """Stands behind `self.caller` until a caller sets it."""

    def __get__(self, runner: object, owner: type) -> object:
        if runner is None:
            return self
        raise _NoCallerError(
            f"This {owner.__name__} has no caller. Give a Caller the class, and `self.caller` is set "
            "before __init__ runs. The instance in a @process child never has one."
        )


class Runner:
    """Subclass it and mark methods. `class Backup(Runner, name="db")` names its handlers `db.method`."""

    if TYPE_CHECKING:
        caller: Caller
    else:
        caller = _NoCaller()

    def __init_subclass__(cls, name: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if name is not None:
            setattr(cls, "__runner_name__", options.text(name, f"class {cls.__name__}(name)"))  # noqa: B010

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        runner = super().__new__(cls)
        if args or kwargs:
            if cls.__init__ is object.__init__:
                raise TypeError(f"{cls.__name__}() takes no arguments")
            vars(runner)["__built_with__"] = args, kwargs
        return runner


def declared_name(runner: Runner) -> str | None:
    """The name in the runner's own class statement. A subclass does not inherit it."""
    return vars(type(runner)).get("__runner_name__")


def built_with(runner: Runner) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments of the runner's constructor, from which a `@process` child builds its own."""
    arguments: tuple[tuple[Any, ...], dict[str, Any]] = vars(runner).get("__built_with__", ((), {}))
    return arguments
