"""--max-memory: sizes as people write them, and how large a process is."""

from __future__ import annotations

import logging
import math
import re

from runner.errors import expected

CHECK_SECONDS = 2.0
_UNITS = {unit: 1024**power for power, unit in enumerate("kmgt", 1)}


def size(value: object, where: str) -> int:
    """In bytes. A bare number is refused, since other tools read it as bytes, kilobytes or megabytes."""
    found = re.fullmatch(r"\s*([0-9]{1,15}(?:\.[0-9]+)?)\s*([kmgt])(?:i?b|i)?\s*", str(value).lower())
    if not found or not (count := int(float(found[1]) * _UNITS[found[2]])):
        raise expected(where, 'a size with its unit, such as "512M" or "1.5G"', value)
    return count


def in_words(count: float) -> str:
    return f"{count / _UNITS['m']:,.0f} MiB"


def resident() -> int:
    import psutil

    return psutil.Process().memory_info().rss


def limit_for(at_start: int, max_memory: int | None) -> float:
    """A child that is too large from the start would be replaced over and over, by others as large."""
    if max_memory is None or at_start < max_memory:
        return max_memory or math.inf
    message = "A process needs %s just to start, which is over --max-memory. It will be replaced at %s"
    logging.getLogger("runner").warning(message, in_words(at_start), in_words(2 * at_start))
    return 2 * at_start
