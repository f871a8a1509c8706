"""examples/reports does what its README says."""

import importlib.util
from pathlib import Path

import pytest

from runner import UsageError
from runner.testing import simulate


@pytest.fixture
def reports(tmp_path, monkeypatch):
    monkeypatch.setenv("REPORTS_HOME", str(tmp_path))
    path = Path(__file__).parents[2] / "examples" / "reports" / "reports.py"
    spec = importlib.util.spec_from_file_location("reports", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    with module.caller:
        yield module


def test_customers_get_their_reports_within_the_rate_and_one_index_follows(reports, tmp_path):
    for customer in range(12):
        reports.subscribe(customer, "0 9 * * Mon", "Asia/Tokyo" if customer else "Europe/Paris")
    reports.unsubscribe(11)
    with pytest.raises(UsageError, match="at least 1 h apart"):
        reports.subscribe(11, "* * * * *", "UTC")
    schedules = [
        {"name": each.name, "which": each.handler, "cron": each.cron, "tz": each.tz, "args": each.args}
        for each in reports.caller.schedules.list()
    ]
    runs = simulate(reports.Reports, start="2030-01-06", until="3d", tz="UTC", schedules=schedules)
    calls = [run.finished_at.timestamp() for run in runs if run.handler == "Reports.on_report"]
    assert len(calls) == 11 and all(
        later - first > 0.999 for first, later in zip(calls, calls[5:], strict=False)
    )
    assert [run.result for run in runs if run.handler == "Reports.on_index"] == [10, 11]
    assert "0-20300107T090000+0100.json" in (tmp_path / "index.txt").read_text().split()
