"""What an operator can learn from a store alone, with none of the runners loaded. Looking writes nothing.

Orders go the other way, through `runner.monitor.steering`.
"""

from runner.monitor.health import problems
from runner.monitor.members import Process, processes
from runner.monitor.view import HandlerView, Overview, job_totals, listings, overview

__all__ = [
    "HandlerView",
    "Overview",
    "Process",
    "job_totals",
    "listings",
    "overview",
    "problems",
    "processes",
]
