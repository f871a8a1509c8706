"""What an operator can learn from a store alone, with none of the runners loaded. Looking writes nothing.

Orders go the other way, through `runner.monitor.steering`.
"""

from runner.monitor.absences import Absence, Absences
from runner.monitor.health import problems
from runner.monitor.members import Process, processes
from runner.monitor.view import HandlerView, Overview, earlier_attempts, job_totals, listings, overview

__all__ = [
    "Absence",
    "Absences",
    "HandlerView",
    "Overview",
    "Process",
    "earlier_attempts",
    "job_totals",
    "listings",
    "overview",
    "problems",
    "processes",
]
