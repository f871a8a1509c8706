"""The Django app. Add "runner.contrib.django" to INSTALLED_APPS; see docs/django.md."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runner.contrib.django.backend import Backend
    from runner.periodic_caller import PeriodicCaller

    #: Has the runners of every installed app.
    caller: PeriodicCaller

__all__ = ["Backend", "application", "caller"]


def application() -> PeriodicCaller:
    """Set Django up, and give the caller. For `runner --app runner.contrib.django:application`."""
    from runner.contrib.django import children, project

    children.set_up()
    return project.caller()


def __getattr__(name: str) -> Any:
    # Django imports this module while it is still reading INSTALLED_APPS, so nothing is built before need.
    if name == "caller":
        from runner.contrib.django import project

        return project.caller()
    if name == "Backend":
        import django

        if django.VERSION < (6, 0):
            from django.core.exceptions import ImproperlyConfigured

            raise ImproperlyConfigured(f"django.tasks needs Django 6.0, and this is {django.get_version()}.")
        from runner.contrib.django.backend import Backend

        return Backend
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
