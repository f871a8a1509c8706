"""Every error that the package raises, and the one shape that their messages share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from datetime import timedelta


class RunnerError(Exception):
    """The base of every error that the package raises."""


class UsageError(RunnerError, ValueError):
    """A bad option, name or value, or a call that cannot work at this moment."""


class MissingArgumentError(UsageError, TypeError):
    """A handler requires an argument that was not given."""


class LoadError(UsageError):
    """A runner folder or file cannot be loaded."""


class HandlerTimeout(RunnerError, TimeoutError):
    """An attempt outlasted its `@timeout`, or a command the `timeout` given to `ctx.sh`."""

    #: For a command, as in `CommandError`.
    stdout: Any = ""
    stderr: Any = ""


class WaitTimeout(RunnerError, TimeoutError):
    """A job had not finished when `wait` gave up."""


class CommandError(RunnerError):
    """A command started by `ctx.sh` failed."""

    returncode: int | None = None
    #: The end of each stream: text, or bytes under `text=False`.
    stdout: Any = ""
    stderr: Any = ""


class ProcessError(RunnerError):
    """The child of a `@process` handler died, or a value could not cross to it or back."""


class MissedRun(RunnerError):
    """A slot passed during downtime and was not made up."""


class InterruptedRun(RunnerError):
    """A run was cut off by a crash or by the end of the grace time."""


class JobFailed(RunnerError):
    """The job that was waited for ended failed or cancelled."""


class KeyInUse(RunnerError):
    """An unfinished job has that key, and other arguments."""


class ResultNotStored(RunnerError):
    """The job succeeded, but what its handler returned could not be stored."""


class StoreError(RunnerError):
    """The store refused: it is foreign, damaged, newer, or cannot be opened as asked."""


class StoreUnavailable(StoreError):
    """The store cannot answer now (locked, disk full, connection lost); trying again may work."""


class Stop(RunnerError):
    """Raise it in a handler to end its chain or loop quietly."""


class Fail(RunnerError):
    """Raise it in a handler to fail with no further attempt."""


class ReplayMismatch(Fail):
    """A job that runs again does not make the steps that are stored for it."""


class Later(RunnerError):
    """Raise it in a handler to run again after that long, at no cost in attempts."""

    def __init__(self, duration: float | timedelta | str) -> None:
        super().__init__(duration)
        #: As it was given. The run reads it, and fails if it is no duration.
        self.duration = duration


def expected(where: str, wanted: str, got: object, fix: str = "") -> UsageError:
    """Build the error for a bad value: where it stood, what was expected, what came, and the fix."""
    return UsageError(f"{where}: expected {wanted}, got {brief(got)}.{' ' + fix if fix else ''}")


def unknown(kind: str, name: str, known: Iterable[str], where: str = "") -> UsageError:
    """Build the error for a name that matches nothing, with the nearest one that does."""
    prefix = f"{where}: " if where else ""
    return UsageError(f"{prefix}unknown {kind} {brief(name)}. {suggestion(name, known)}")


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or else lists a few."""
    from difflib import get_close_matches

    by_lower_case = {choice.lower(): choice for choice in sorted(known)}
    if near := get_close_matches(name[:200].lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[near[0]]!r}?"
    choices = [repr(choice) for choice in by_lower_case.values()]
    if not choices:
        return "There are none."
    return f"Choices: {', '.join(choices[:10])}{', ...' if len(choices) > 10 else '.'}"


def brief(value: object) -> str:
    """A repr short enough for a message."""
    try:
        text = repr(value)
    except ValueError:  # an integer with more digits than Python will print
        return f"a huge {type(value).__name__}"
    return text if len(text) <= 120 else f"{text[:117]}..."
