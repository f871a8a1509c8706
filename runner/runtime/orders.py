"""Operators' orders, as one process obeys them: pause, resume, scale and poke."""

from __future__ import annotations

from collections.abc import Callable

from runner.runtime import messages
from runner.runtime.pauses import Pauses

_EVERYTHING = messages.PAUSE + messages.EVERYTHING


class Orders:
    """Called on membership's thread."""

    def __init__(
        self, pauses: Pauses, scale: Callable[[int], object], poke: Callable[[str, float], object]
    ) -> None:
        self._pauses, self._scale, self._poke = pauses, scale, poke
        self._known: dict[str, str] | None = None

    def pauses(self, name: str) -> bool:
        """Whether the stored orders pause the handler. Any thread may ask."""
        return messages.paused_by(self._known or {}, name)

    def obey(self, orders: dict[str, str]) -> None:
        """Act on the orders that have changed. At start-up only pauses stand: the rest were for others."""
        known, self._known = self._known, orders
        changed = {key: value for key, value in orders.items() if (known or {}).get(key) != value}
        if _EVERYTHING in changed:  # it wipes out the exceptions, so set those again after it
            pauses = {key: value for key, value in orders.items() if key.startswith(messages.PAUSE)}
            changed = {_EVERYTHING: changed[_EVERYTHING], **changed, **pauses}
        for key, value in changed.items():
            word, name = value.partition(" ")[0], key.partition(":")[2]
            if key.startswith(messages.PAUSE):
                if known is not None or word == "pause" or orders.get(_EVERYTHING, "").startswith("pause"):
                    self._pauses.change(None if key == _EVERYTHING else [name], word == "pause")
            elif known is not None and key == messages.SCALE:
                self._scale(int(word))
            elif known is not None and key.startswith(messages.POKE):
                self._poke(name, float(word))
