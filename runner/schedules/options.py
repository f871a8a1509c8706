"""The options that decorators and stored schedules have in common."""

from __future__ import annotations

from typing import Any, Literal

from runner.durations import seconds
from runner.errors import expected

#: A greatest age in seconds; True for any age; False for never; "all"; None for the usual rule.
CatchUpRule = float | bool | Literal["all"] | None


def overlap_rule(given: Any, where: str) -> Literal["skip", "queue", "allow"]:
    rule: Any = given.strip().lower() if isinstance(given, str) else given
    if rule not in ("skip", "queue", "allow"):
        raise expected(f"{where}(overlap)", '"skip", "queue" or "allow"', given)
    return given if given == rule else rule  # type: ignore[no-any-return]


def catch_up_rule(given: Any, where: str) -> CatchUpRule:
    if given is None or isinstance(given, bool):
        return given
    if isinstance(given, str) and given.strip().lower() == "all":
        return "all"
    return seconds(given, f"{where}(catch_up)")


def is_worth_running(catch_up: CatchUpRule, age: float, until_next: float) -> bool:
    """Whether the newest slot that was missed runs late."""
    if catch_up is None:
        return age < until_next
    return bool(catch_up) if isinstance(catch_up, bool | str) else age <= catch_up
