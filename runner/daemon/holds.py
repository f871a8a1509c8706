"""Which handlers are paused, and which have given up."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable


class Holds:
    def __init__(self) -> None:
        self._everything = False
        self._exceptions: dict[str, bool] = {}
        #: Those whose `@max_failures` has been reached.
        self.given_up: set[str] = set()
        #: For the head of a chain that has given up, the step that failed. Resuming either resumes both.
        self.blamed: dict[str, str] = {}
        #: Hears of each pause and resume.
        self.on_change: Callable[[Collection[str] | None, bool], object] = lambda names, paused: None

    def pauses(self, name: str) -> bool:
        return self._exceptions.get(name, self._everything)

    def holds(self, name: str) -> bool:
        return self._exceptions.get(name, self._everything) or name in self.given_up

    def paused_among(self, names: Iterable[str]) -> list[str]:
        return list(filter(self.pauses, names)) if self._everything or self._exceptions else []

    def carry_on_from(self, old: Holds) -> None:
        """Put its pauses beneath these. What gave up there gets another chance, as it may be mended."""
        if old._everything or not self._everything:
            self._everything, self._exceptions = old._everything, old._exceptions | self._exceptions

    def change(self, names: Collection[str] | None, paused: bool) -> None:
        """Pause or resume some handlers, or with None all."""
        if names is None:
            self._everything, self._exceptions = paused, {}
        else:
            self._exceptions.update(dict.fromkeys(names, paused))
        self.on_change(names, paused)
        if not paused:
            resumed = set(self.given_up if names is None else names)
            pairs = [pair for pair in list(self.blamed.items()) if resumed.intersection(pair)]
            for head, _ in pairs:
                self.blamed.pop(head, None)
            self.given_up = self.given_up.difference(resumed, *pairs)
