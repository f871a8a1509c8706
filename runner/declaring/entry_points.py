"""Finding the runners that installed packages offer."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType

from runner.declaring import options
from runner.declaring.base import Runner
from runner.declaring.loading import describe, runners_in
from runner.declaring.members import marked_methods
from runner.errors import LoadError, expected


def load_entry_points(
    group: str, on_error: Callable[[LoadError], object] | None = None
) -> list[type[Runner] | Runner]:
    """Import a group's entry points, by name. Each is a `Runner` subclass, an instance, or a module of them.

    A broken one raises `LoadError`, or is passed to `on_error` and skipped.
    """
    from importlib.metadata import entry_points

    group = options.text(group, "load_entry_points(group)")
    if on_error is not None and not callable(on_error):
        raise expected("load_entry_points(on_error)", "a function of the error", on_error)
    found: dict[int, type[Runner] | Runner] = {}
    for entry in sorted(entry_points(group=group), key=lambda each: (each.name, each.value)):
        try:
            found.update((id(runner), runner) for runner in _runners(entry.load()))
        except (Exception, SystemExit) as error:
            package = f" of {entry.dist.name}" if entry.dist else ""
            problem = LoadError(f"The entry point {entry.name} = {entry.value}{package}: {describe(error)}")
            problem.__cause__ = error
            if on_error is None:
                raise problem from error
            on_error(problem)
    return list(found.values())


def _runners(value: object) -> list[type[Runner] | Runner]:
    found: list[type[Runner] | Runner] = []
    if isinstance(value, ModuleType):
        found += runners_in(value)
    elif isinstance(value, Runner) or (isinstance(value, type) and issubclass(value, Runner)):
        found.append(value)
    if not found:
        raise expected("its value", "a Runner subclass, an instance, or a module that defines one", value)
    for runner in found:  # a faulty one is refused now, while `on_error` can still skip it
        list(marked_methods(runner if isinstance(runner, type) else type(runner)))
    return found
