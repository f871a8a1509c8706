"""A report for each customer, on the customer's own schedule."""

import json
import os
from pathlib import Path

from runner import Context, PeriodicCaller, Runner, limit, retry

HOME = Path(os.environ.get("REPORTS_HOME", "."))


def fetch_usage(customer: int, since: str, until: str) -> dict[str, object]:
    """Stands for an outside API that allows five calls a second."""
    return {"customer": customer, "since": since, "until": until}


class Reports(Runner):
    @limit(rate="5/s")  # between all workers
    @retry(5, delay="30s")
    def on_report(self, customer: int, ctx: Context) -> None:
        assert ctx.since and ctx.scheduled_at
        usage = fetch_usage(customer, ctx.since.isoformat(), ctx.scheduled_at.isoformat())
        # Named by its slot, so that a second attempt writes the same file.
        path = HOME / "out" / f"{customer}-{ctx.scheduled_at:%Y%m%dT%H%M%S%z}.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(usage))
        # Each report puts the index off again, so a burst of them gives one rebuild.
        self.caller.using(key="index", replace=True, delay="2s").enqueue(Reports.on_index)

    def on_index(self) -> int:
        names = sorted(path.name for path in (HOME / "out").glob("*.json"))
        (HOME / "index.txt").write_text("\n".join(names))
        return len(names)


caller = PeriodicCaller(Reports, store=HOME / "reports.db")


def subscribe(customer: int, line: str, zone: str) -> str:
    """For a settings page. A `UsageError` says what is wrong with the customer's line or zone."""
    schedule = caller.schedules.set(
        f"report-{customer}",
        Reports.on_report,
        cron=line,
        tz=zone,
        args={"customer": customer},
        min_interval="1h",
    )
    return f"Your report comes {schedule.when}."


def unsubscribe(customer: int) -> None:
    caller.schedules.delete(f"report-{customer}")
