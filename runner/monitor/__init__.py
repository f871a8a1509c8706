"""What an operator can learn from a store alone, with none of the runners loaded. Looking writes nothing.

Orders go the other way, through `runner.monitor.steering`.
"""

from runner.monitor import chains, queues
from runner.monitor.absences import Absence, Absences
from runner.monitor.health import problems
from runner.monitor.members import Process, processes
from runner.monitor.verdict import Verdict, judge
from runner.monitor.view import (
    HandlerView,
    Overview,
    attempts,
    earlier_attempts,
    job_totals,
    leaders,
    listings,
    overview,
    stranded,
)

__all__ = [
    "Absence",
    "Absences",
    "HandlerView",
    "Overview",
    "Process",
    "Verdict",
    "attempts",
    "chains",
    "earlier_attempts",
    "job_totals",
    "judge",
    "leaders",
    "listings",
    "overview",
    "problems",
    "processes",
    "queues",
    "stranded",
]
