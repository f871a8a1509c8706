"""Schedules as pure functions from an instant to the next slot.

A decorator's options become a `Pattern`; bound to a zone, that becomes a `Schedule`.
"""

from runner.schedules.cron import cron_line
from runner.schedules.intervals import every
from runner.schedules.schedule import Pattern, Schedule
from runner.schedules.zones import Zone, resolve_zone, zone_name

__all__ = ["Pattern", "Schedule", "Zone", "cron_line", "every", "resolve_zone", "zone_name"]
