"""The marks that say how a handler is selected and run. Those that say when are in `runner.sources`."""

from __future__ import annotations

from functools import partialmethod
from typing import TYPE_CHECKING, Any, Literal, overload

from runner.backoff import SPREAD
from runner.declaring import options
from runner.declaring.marks import Decorator, Limit, MaxFailures, Method, Retry, function_of, marker, setting
from runner.durations import parse_rate, seconds
from runner.errors import expected

if TYPE_CHECKING:
    from runner.durations import Duration


def on(*tags: str) -> Decorator:
    """Run the method for any of these tags."""
    names = options.tag_names(tags, "@on(tag)")
    return marker("@on", lambda marks: marks._replace(tags=(*names, *marks.tags)))


def then(*tags: str) -> Decorator:
    """After success, run these tags with this run's arguments, its `result`, and a mapping's items."""
    names = options.tag_names(tags, "@then(tag)")
    return marker("@then", lambda marks: marks._replace(then=(*names, *marks.then)))


def after(tag: str) -> Decorator:
    """Run once when all that one call started for the tag has succeeded, with their `results` in order."""
    if callable(tag):
        raise expected("@after(tag)", "a tag", tag, options.NEEDS_PARENTHESES)
    return setting("@after", "after", options.tag_names((tag,), "@after(tag)")[0])


def named(name: str) -> Decorator:
    """Use `name` instead of the method's own in the handler's name."""
    return setting("@named", "name", options.text(name, "@named(name)"))


def priority(n: int) -> Decorator:
    """Run before handlers of lower priority. The default is 0."""
    return setting("@priority", "priority", options.whole_number(n, "@priority(n)"))


class _Switch:
    """A decorator that works bare or called."""

    def __init__(self, field: str, doc: str) -> None:
        self._field = field
        self.__doc__ = doc

    @overload
    def __call__(self, enabled: bool = True, /) -> Decorator: ...
    @overload
    def __call__(self, method: Method, /) -> Method: ...
    def __call__(self, given: Any = True, /) -> Any:
        if isinstance(given, bool):
            return setting(f"@{self._field}", self._field, given)
        if isinstance(given, int | float | str | None):
            raise expected(f"@{self._field}(enabled)", "True or False", given)
        return setting(f"@{self._field}", self._field, True)(given)


thread = _Switch("thread", "Run in the background, and give whoever asked a Future.")
process = _Switch("process", "Run in a child process, on its own instance of the runner.")
first_run = _Switch("first_run", "Run once when a PeriodicCaller starts, before its sources do.")
on_failure = _Switch("on_failure", "Get each `error` that nobody is waiting for, and its `handler`'s name.")


@overload
def queued(queue: str | Literal[False] = "default") -> Decorator: ...
@overload
def queued(method: Method, /) -> Method: ...
def queued(queue: Any = "default") -> Any:
    """Have whatever source fires it store a job in that queue, for any worker. False undoes the class's."""
    if callable(function_of(queue)) or isinstance(queue, partialmethod):
        return queued()(queue)
    return setting("@queued", "queued", None if queue is False else options.text(queue, "@queued(queue)"))


@overload
def resource(*, scope: Literal["process", "run"] = "process") -> Decorator: ...
@overload
def resource(method: Method, /) -> Method: ...
def resource(method: Any = None, /, *, scope: str = "process") -> Any:
    """Give what this generator yields to each handler or resource that has a parameter of its name.

    It is opened on first need and closed at shutdown, or with `scope="run"` for each attempt.
    """
    if scope not in ("process", "run"):
        raise expected("@resource(scope)", '"process" or "run"', scope)
    if isinstance(method, str):
        raise expected("@resource", "a method", method, f"Write @resource(scope={method!r}).")
    decorator = setting("@resource", "resource", scope)
    return decorator if method is None else decorator(method)


def retry(
    times: int,
    *,
    delay: Duration = 1,
    backoff: float = 2,
    max_delay: Duration | None = None,
    on: type[BaseException] | tuple[type[BaseException], ...] = Exception,
) -> Decorator:
    """Make up to `times` more attempts after an error of type `on`, waiting longer before each."""
    kinds = tuple(on) if isinstance(on, tuple | list) else (on,)
    if not kinds or not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise expected("@retry(on)", "an exception class or a tuple of them", on)
    if isinstance(backoff, bool) or not isinstance(backoff, int | float) or not 1 <= backoff <= 1000:
        raise expected("@retry(backoff)", "a number from 1 to 1,000", backoff)
    first = seconds(delay, "@retry(delay)")
    policy = Retry(
        options.whole_number(times, "@retry(times)", 0, options.LARGEST - 1),
        first,
        float(backoff),
        max(3600.0, first * SPREAD) if max_delay is None else seconds(max_delay, "@retry(max_delay)"),
        kinds,
    )
    return setting("@retry", "retry", policy)


def timeout(duration: Duration) -> Decorator:
    """Fail an attempt with `HandlerTimeout` once it has taken this long."""
    if callable(duration):
        raise expected("@timeout(duration)", "a duration", duration, options.NEEDS_PARENTHESES)
    return setting("@timeout", "timeout", seconds(duration, "@timeout(duration)", allow_zero=False))


def limit(
    concurrency: int | None = None, rate: str | None = None, per: str | None = None, per_process: bool = False
) -> Decorator:
    """Make runs wait, so that only so many go at once, or start in a period such as "10/s".

    `per` names a parameter, and counts for each of its values. Jobs count across all workers together,
    unless `per_process`.
    """
    if concurrency is None and rate is None:
        raise expected("@limit", "a concurrency or a rate", None, 'Try @limit(2) or @limit(rate="10/s").')
    policy = Limit(
        None if concurrency is None else options.whole_number(concurrency, "@limit(concurrency)", 1),
        None if rate is None else parse_rate(rate, "@limit(rate)"),
        None if per is None else options.text(per, "@limit(per)"),
        options.flag(per_process, "@limit(per_process)"),
    )
    return setting("@limit", "limit", policy)


def max_failures(n: int, *, stop: bool = False) -> Decorator:
    """After `n` failed runs in a row, end the handler's sources, or with `stop` the whole caller."""
    policy = MaxFailures(
        options.whole_number(n, "@max_failures(n)", 1), options.flag(stop, "@max_failures(stop)")
    )
    return setting("@max_failures", "max_failures", policy)
