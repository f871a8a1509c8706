"""What the jobs of one handler hold: which arguments, of which types, and how many attempts."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from runner.declaring.annotations import Unreadable, return_type
from runner.declaring.handler import Handler
from runner.declaring.registry import Registry
from runner.declaring.signatures import annotation_of
from runner.errors import UsageError
from runner.jobs import codec

if TYPE_CHECKING:
    from logging import Logger

_SECONDS_BETWEEN_WARNINGS = 60


class JobSchema:
    """A job carries the arguments of its whole chain, since each step passes its own on."""

    def __init__(
        self, registry: Registry, handler: Handler, default_attempts: int, logger: Logger | None
    ) -> None:
        self.handler = handler
        self._registry = registry
        self._logger = logger
        self._warning_lock = threading.Lock()
        self._next_warning = float("-inf")
        self._steps = registry.steps(handler)
        self.takes_any = any(step.signature.takes_any for step in self._steps)
        self.names = frozenset(name for step in self._steps for name in step.signature.names) - {"ctx"}
        self.required = frozenset(handler.signature.required)
        retry = handler.marks.retry
        self.max_attempts = retry.times + 1 if retry else default_attempts
        self.type_of = lru_cache(1000)(self._type_of)
        self._enums = {name for name in self.names if codec.holds_enum(self.type_of(name))}

    def _type_of(self, name: str) -> Any:
        """As this step or a later one annotates it, or else the earlier one that passed it on."""
        return _first(self._annotations(name))

    def _annotations(self, name: str) -> Iterator[Any]:
        yield from (_annotation(step, name) for step in self._steps)
        for step in self._earlier:
            if name != "result":
                yield _annotation(step, name)
            elif self.handler in self._registry.followers(step):
                yield return_type(step.function)

    @cached_property
    def _earlier(self) -> list[Handler]:
        registry = self._registry
        return [step for step in registry.handlers if step.marks.then and self._follows(step)]

    def _follows(self, step: Handler) -> bool:
        try:
            return step is not self.handler and self.handler in self._registry.reachable([step])
        except UsageError:  # a broken chain is refused when its own jobs are asked for
            return False

    @cached_property
    def _result_type(self) -> Any:
        return return_type(self.handler.function)

    @cached_property
    def _result_enums(self) -> tuple[str, ...]:
        return ("result",) if codec.holds_enum(self._result_type) else ()

    def result_type(self, name: str) -> Any:
        return self._result_type

    def dump_result(self, result: Any) -> str:
        """The text for a result. If it cannot be stored, the job has still succeeded: the text says why."""
        try:
            return codec.dump({"result": result}, self.result_type, self.handler.name, self._result_enums)
        except UsageError as error:
            self._warn(error)
            return codec.dump_refusal(str(error))
        except BaseException as error:  # the result's own code may raise anything
            return codec.dump_refusal(f"{self.handler.name}: its result raised {type(error).__name__}.")

    def _warn(self, error: UsageError) -> None:
        import logging

        with self._warning_lock:
            if (now := time.monotonic()) < self._next_warning:
                return
            self._next_warning = now + _SECONDS_BETWEEN_WARNINGS
        logger = self._logger or logging.getLogger("runner")
        logger.warning("A job succeeded, but its result is not stored. %s", error)

    def dump(self, arguments: Mapping[str, Any]) -> str:
        """The text for a job of this handler, holding those of the arguments that its chain takes."""
        if not self.takes_any and not self.names.issuperset(arguments):
            arguments = {name: value for name, value in arguments.items() if name in self.names}
        return codec.dump(arguments, self.type_of, self.handler.name, self._enums)

    def load(self, text: str, inherited: Mapping[str, Any]) -> dict[str, Any]:
        """A stored job's own arguments. Refuses a job that the handler, as it is now, does not fit."""
        arguments = codec.load(text, self.type_of)
        if not self.takes_any and not self.names.issuperset(arguments):
            name = min(arguments.keys() - self.names)
            raise UsageError(f"{self.handler.name} no longer takes the stored argument {name!r}.")
        if not arguments.keys() >= self.required:
            self.handler.require({*arguments, *inherited}, "Give it a default.")
        return arguments


def _first(kinds: Iterable[Any]) -> Any:
    """The first type that can be read, or else the first that cannot."""
    unread = None
    for kind in kinds:
        if isinstance(kind, Unreadable):
            unread = unread or kind
        elif kind is not None:
            return kind
    return unread


def _annotation(handler: Handler, name: str) -> Any:
    signature = handler.signature
    return _first(annotation_of(each, signature) for each in signature.parameters if each.name == name)


class JobSchemas(dict[str, JobSchema]):
    def __init__(self, registry: Registry, default_attempts: int, logger: Logger | None = None) -> None:
        self.registry = registry
        self._default_attempts = default_attempts
        self._logger = logger

    def __missing__(self, name: str) -> JobSchema:
        schema = JobSchema(self.registry, self.registry.named(name), self._default_attempts, self._logger)
        return self.setdefault(name, schema)
