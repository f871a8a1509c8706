"""A handler as a producer sees it, whether its code is here or a worker has published it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from runner.errors import MissingArgumentError, UsageError, brief, expected, unknown
from runner.jobs.codec import BadValue


class Target(ABC):
    name: str
    #: The defaults for its jobs.
    queue: str
    priority: int
    max_attempts: int
    #: The arguments of its whole chain, since each step passes its own on.
    names: frozenset[str]
    takes_any: bool
    required: frozenset[str]
    #: `ctx` and resources, which no argument may replace.
    supplied: frozenset[str]

    @abstractmethod
    def encode(self, arguments: dict[str, Any]) -> str:
        """The text for a new job, with the arguments that its chain takes. Raises `BadValue`."""

    def takes(self, name: str) -> bool:
        return name in self.names or (self.takes_any and name not in self.supplied)

    def require(self, given: Collection[str], fix: str = "Pass it by name, or give it a default.") -> None:
        if not self.required.issubset(given):
            missing = sorted(self.required.difference(given))
            fix = "For the run's context, call it `ctx`." if missing[0] == "context" else fix
            raise MissingArgumentError(
                f"{self.name} needs the argument {missing[0]!r}, which was not given. {fix}"
            )

    def _taken(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in arguments.items() if self.takes(name)}

    def _misfit(self, name: str, wanted: str, value: object, detail: str = "") -> BadValue:
        got = "None" if value is None else f"a value of type {type(value).__name__}"
        return BadValue(
            f"{self.name}: expected {wanted} for {brief(name)}, got {got}.{detail and f' {detail}.'}", name
        )


def refuse_untaken(targets: Sequence[Target], names: Collection[str], where: str) -> None:
    """Refuse an argument that none of them takes."""
    for name in names:
        if not isinstance(name, str):
            raise expected(where, "text as an argument's name", name)
        if not any(target.takes(name) for target in targets):
            if any(name in target.supplied for target in targets):
                raise UsageError(f"{where}: `{name}` is supplied when the job runs, and cannot be enqueued.")
            raise unknown("argument", name, {each for target in targets for each in target.names}, where)
