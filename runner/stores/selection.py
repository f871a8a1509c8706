"""Which of the due jobs one exchange may claim: the rules that every store shares.

A crash costs every claimed job an attempt, started or not. So a fragile job, one that has been
through a crash or is on its last attempt, is claimed only to start at once. A suspect may be what
kills workers, so it shares its member with no fragile job and no other suspect.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from operator import ge

from runner.stores.records import FRAGILE, ORDINARY, SUSPECT, Claim, Demand


class _Space:
    """What is left of the demand, or of one of its rooms."""

    __slots__ = ("ahead", "left")

    def __init__(self, limit: int, free: int) -> None:
        self.left = limit
        self.ahead = limit - free  # the last places, whose jobs would have to wait


class Selection:
    """Offer due jobs, best first, to `fit` and then to `fit_bytes`. A job refused once stays refused."""

    def __init__(self, demand: Demand) -> None:
        self.bytes_left = demand.max_bytes
        self._is_empty = True
        self._highest_risk = ORDINARY
        self._whole = _Space(demand.limit, demand.free)
        self._rooms = [(room.handlers, _Space(room.limit, room.free)) for room in demand.rooms]
        self._spaces: dict[str, list[_Space]] = {}

    @property
    def left(self) -> int:
        """How many more jobs may be claimed."""
        return self._whole.left

    def holds(self, risk: int) -> None:
        """Take note that the member has a job of this risk."""
        self._highest_risk = max(self._highest_risk, risk)

    def space_for(self, handler: str, risk: int) -> int:
        """How many jobs of this kind are worth offering."""
        if self._clashes(risk):
            return 0
        spaces = self._spaces_of(handler)
        most = min(space.left for space in spaces)
        if risk != ORDINARY:  # one more than can start, which keeps the jobs behind it from overtaking
            startable = min(space.left - space.ahead for space in spaces)
            most = min(most, 1 if risk == SUSPECT else max(0, startable) + 1)
        return max(0, most)

    def fit(self, candidates: Sequence[Claim]) -> list[Claim]:
        """Those that there is room for."""
        if len(candidates) > 20 and self._takes_all(candidates):
            return list(candidates)
        claims, known = [], self._spaces
        for claim in candidates:
            spaces = known.get(claim.handler) or self._spaces_of(claim.handler)
            for space in spaces:
                if space.left <= 0:
                    break
            else:
                if (claim.crashes or claim.attempt >= claim.max_attempts) and not self._admit(claim, spaces):
                    continue
                for space in spaces:
                    space.left -= 1
                claims.append(claim)
        return claims

    def fit_bytes(self, arguments: Sequence[str]) -> int:
        """How many of these jobs' arguments fit. If not all, the selection is over."""
        count = len(arguments)
        if (total := size("".join(arguments))) <= self.bytes_left:
            self.bytes_left -= total
        else:
            for number, text in enumerate(arguments):
                self.bytes_left -= size(text)
                if self.bytes_left < 0:
                    count = max(number, int(self._is_empty))
                    break
            self._whole.left = 0
        self._is_empty = self._is_empty and not count
        return count

    def _takes_all(self, candidates: Sequence[Claim]) -> bool:
        """The common case, with no step of Python for each job: all are ordinary, and all fit."""
        _, handlers, _, _, _, attempts, max_attempts, crashes, *_ = zip(*candidates, strict=True)
        if any(crashes) or any(map(ge, attempts, max_attempts)):
            return False
        needed: Counter[_Space] = Counter()
        for handler, count in Counter(handlers).items():
            for space in self._spaces_of(handler):
                needed[space] += count
        if any(count > space.left for space, count in needed.items()):
            return False
        for space, count in needed.items():
            space.left -= count
        return True

    def _admit(self, claim: Claim, spaces: list[_Space]) -> bool:
        if self._clashes(claim.risk):
            return False
        if busy := [space for space in spaces if space.left <= space.ahead]:
            # It is next in line there. Were the jobs behind it claimed, no place might ever be free.
            for space in busy:
                space.left = 0
            return False
        self.holds(claim.risk)
        return True

    def _clashes(self, risk: int) -> bool:
        return min(risk, self._highest_risk) >= FRAGILE and max(risk, self._highest_risk) == SUSPECT

    def _spaces_of(self, handler: str) -> list[_Space]:
        if handler not in self._spaces:
            self._spaces[handler] = [self._whole, *(room for names, room in self._rooms if handler in names)]
        return self._spaces[handler]


def size(text: str) -> int:
    """In bytes of UTF-8."""
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))
