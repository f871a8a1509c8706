"""Every policy means the same under every source, for every kind of handler."""

import time

import policy_grid
import pytest
from policy_grid import KINDS, POLICIES, RATE_SECONDS, SOURCES
from source_helpers import HandClock
from support import PATIENCE, wait_until, write

from runner import Fail, HandlerTimeout


class StillWallClock(HandClock):
    """Waits take real time, but a slot comes only when the test says so."""

    def monotonic(self):
        return time.monotonic()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("source", SOURCES)
def test_policies(periodic_caller, tmp_path, monkeypatch, caplog, source, kind):
    monkeypatch.chdir(tmp_path)
    options = {"store": ":memory:", "max_attempts": 1} if source == "job" else {}
    clock = StillWallClock() if source == "schedule" else None
    caller = periodic_caller(getattr(policy_grid, f"{source}_{kind}"), workers=4, clock=clock, **options)
    errors = {policy: [] for policy in POLICIES}
    caller.on_error(lambda error, ctx: errors[ctx.handler.removeprefix("Job.")].append(type(error)))
    counts = {policy: 1 if source == "start" else count for policy, (_, count) in POLICIES.items()}
    for policy, count in counts.items():
        write(tmp_path / policy, "")
        for number in range(count):
            write(tmp_path / "inbox" / policy / str(number), "")
            if source == "job":
                caller.enqueue(policy, folder=str(tmp_path))

    def notes(policy, column=0):
        return [line.split()[column] for line in (tmp_path / policy).read_text().splitlines()]

    def is_over(policy):
        if policy in ("retried", "narrow", "slow"):
            return notes(policy).count("followed") == counts[policy]
        return caller.status()[f"Job.{policy}"].executed if policy == "stopped" else errors[policy]

    started_at = time.monotonic()
    caller.start(folder=str(tmp_path))
    if clock:
        clock.step(0.015)
    wait_until(lambda: all(map(is_over, POLICIES)))
    assert caller.stop(PATIENCE)

    assert (notes("retried"), errors["retried"]) == (["began"] * 3 + ["ended", "followed"], [])
    assert (notes("exhausted"), errors["exhausted"]) == (["began"] * 2, [KeyError])
    assert (notes("failed"), errors["failed"]) == (["began"], [Fail])
    assert (set(notes("stopped")), errors["stopped"]) == ({"began"}, [])
    assert set(notes("timed_out")) <= {"began"} and errors["timed_out"] == [HandlerTimeout]
    assert [word for word in notes("narrow") if word != "followed"] == ["began", "ended"] * counts["narrow"]
    assert max(map(float, notes("slow", 1))) >= started_at + (counts["slow"] - 1) * RATE_SECONDS
    assert "Job.given_up failed 1 times in a row" in caplog.text
    # Those that were under way together may all fail, but none is fired after them.
    assert len(errors["given_up"]) <= {"start": 1, "loop": 1, "schedule": 20}.get(source, 4)
