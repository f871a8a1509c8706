"""Which handlers are paused, and which have given up."""

from __future__ import annotations

from collections.abc import Collection, Iterable


class Holds:
    def __init__(self) -> None:
        self._everything = False
        self._exceptions: dict[str, bool] = {}
        #: Those whose `@max_failures` has been reached.
        self.given_up: set[str] = set()

    def pauses(self, name: str) -> bool:
        return self._exceptions.get(name, self._everything)

    def holds(self, name: str) -> bool:
        return self._exceptions.get(name, self._everything) or name in self.given_up

    def paused_among(self, names: Iterable[str]) -> list[str]:
        return list(filter(self.pauses, names)) if self._everything or self._exceptions else []

    def change(self, names: Collection[str] | None, paused: bool) -> None:
        """Pause or resume some handlers, or with None all."""
        if names is None:
            self._everything, self._exceptions = paused, {}
        else:
            self._exceptions.update(dict.fromkeys(names, paused))
        if not paused:
            self.given_up = set() if names is None else self.given_up.difference(names)
