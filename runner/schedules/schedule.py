"""What every kind of schedule offers. Floats are for callers: inside, time is whole microseconds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from datetime import date, tzinfo
from typing import Any

SECOND = 1_000_000
DAY = 86400 * SECOND
EPOCH_ORDINAL = date(1970, 1, 1).toordinal()

# Kept clear of the ends of `datetime`, so that no zone or search can overflow it.
FIRST_INSTANT = (date(100, 1, 1).toordinal() - EPOCH_ORDINAL) * DAY
LAST_INSTANT = (date(9800, 1, 1).toordinal() - EPOCH_ORDINAL) * DAY


def microseconds(instant: float) -> int:
    """The last microsecond that, as a float, is not after `instant`: a slot converts back to itself."""
    if not FIRST_INSTANT / SECOND < instant < LAST_INSTANT / SECOND:
        return LAST_INSTANT if instant > 0 else FIRST_INSTANT
    count = round(instant * SECOND)
    while count / SECOND > instant:
        count -= 1
    while (count + 1) / SECOND <= instant:
        count += 1
    return count


class Pattern(ABC):
    """A checked schedule that has no start yet, and mostly no zone. Equal patterns give equal schedules."""

    __slots__ = ("_key", "zone")

    #: Whether it fires when the program starts, as "@reboot" does, and has no slots.
    at_start = False

    def __init__(self, key: Hashable, zone: tzinfo | None = None) -> None:
        self._key = key
        #: The zone that the schedule itself names, which `bind` prefers to any other.
        self.zone = zone

    @property
    @abstractmethod
    def words(self) -> str:
        """The schedule in plain words."""

    @property
    def spelling(self) -> dict[str, Any] | None:
        """Options of `schedules.set` that give the same slots, if it can be put so."""
        return None

    @abstractmethod
    def bind(self, zone: tzinfo, started_at: float) -> Schedule:
        """The schedule in `zone`, for a caller that started at that instant."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._key == other._key and self.zone == other.zone

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"<Pattern {self.words}>"


class Schedule(ABC):
    """A set of slots, in seconds since the epoch. Equal schedules have the same slots.

    One that `follows_clock` keeps a rhythm, as "every 5 min" does, so it goes on when the clock is set back.
    Any other names fixed times, as "at 02:30" does, and fires once for each.
    """

    __slots__ = ("_key", "follows_clock", "zone")

    aligned = True

    def __init__(self, key: Hashable, zone: tzinfo, *, follows_clock: bool) -> None:
        self._key = key
        self.zone = zone
        self.follows_clock = follows_clock

    @abstractmethod
    def _next(self, instant: int) -> int | None:
        """The first slot strictly after `instant`, both in microseconds."""

    def after(self, instant: float) -> float | None:
        """The first slot strictly after `instant`, or `None` if the schedule has ended."""
        slot = self._next_until(microseconds(instant), LAST_INSTANT)
        return None if slot is None else slot / SECOND

    def latest(self, after: float, until: float) -> float | None:
        """The newest slot that is later than `after` and not later than `until`."""
        end = microseconds(until)
        newest = self._next_until(microseconds(after), end)
        if newest is None:
            return None
        # Look back from the end in doubling strides, then halve what is left: the cost depends on
        # how far back the newest slot lies, not on how many came before it.
        empty_from, stride = end, 0
        while (following := self._next_until(newest, end)) is not None:
            stride = 2 * stride or following - newest
            probe = max(empty_from - stride, (following + empty_from) // 2)
            found = self._next_until(probe, end)
            newest, empty_from = (following, probe) if found is None else (found, empty_from)
        return newest / SECOND

    def count(self, after: float, until: float, most: int) -> int:
        """The number of slots later than `after` and not later than `until`, or `most` if there are more."""
        instant, end, total = microseconds(after), microseconds(until), 0
        while total < most and (slot := self._next_until(instant, end)) is not None:
            more, instant = self._evenly_after(slot, end)
            total += 1 + more
        return min(total, max(most, 0))

    def _evenly_after(self, slot: int, end: int) -> tuple[int, int]:
        """How many slots after `slot`, up to `end`, can be counted by division, and the last of them."""
        return 0, slot

    def _next_until(self, instant: int, end: int) -> int | None:
        slot = self._next(instant)
        return slot if slot is not None and slot <= end else None

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._key == other._key and self.zone == other.zone

    def __hash__(self) -> int:
        return hash(self._key)  # without the zone, since dateutil's zones cannot be hashed

    def __repr__(self) -> str:
        return f"<Schedule {self._key!r} in {self.zone}>"
