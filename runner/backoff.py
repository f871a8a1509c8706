"""The one rule for how long to wait after repeated failures."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from random import Random

#: With `random`, a wait is lengthened by up to this factor, so that those who failed together part.
SPREAD = 1.25


def backoff(
    failures: int, first: float, longest: float, factor: float = 2.0, random: Random | None = None
) -> float:
    """Seconds to wait after that many failures in a row: `first`, growing by `factor`, up to `longest`."""
    longest = max(first, longest)
    try:
        wait = min(first * factor ** (failures - 1), longest)
    except OverflowError:
        wait = longest if first else 0.0
    if random is None:
        return wait
    # Near the longest wait there is no room above, so the range moves down instead of narrowing.
    upper = min(wait * SPREAD, longest)
    return random.uniform(upper / SPREAD, upper)
