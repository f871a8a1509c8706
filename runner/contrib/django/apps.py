"""Adds each installed app's runners to the caller, when Django has loaded the models."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType

import django
from django.apps import AppConfig, apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string, module_has_submodule

from runner.contrib.django import project
from runner.declaring.base import Runner
from runner.declaring.loading import runners_in


class RunnerConfig(AppConfig):
    name = "runner.contrib.django"
    label = "runner"

    def ready(self) -> None:
        caller = project.caller()
        found: dict[str, type[Runner]] = {}
        for runner_class in _runner_classes():
            name = vars(runner_class).get("__runner_name__", runner_class.__name__)
            if (first := found.setdefault(name, runner_class)) is not runner_class:
                raise ImproperlyConfigured(
                    f"Two runners are named {name!r}: in {first.__module__} and {runner_class.__module__}. "
                    f'Give one a name of its own: class {runner_class.__name__}(Runner, name="...").'
                )
        # Django calls `ready` again whenever a test overrides INSTALLED_APPS.
        caller.add(*(each for name, each in found.items() if name not in caller.registry.runners))


def _runner_classes() -> Iterator[type[Runner]]:
    for app in apps.get_app_configs():
        if app.module is not None and module_has_submodule(app.module, "runners"):
            for module in _with_submodules(import_module(f"{app.name}.runners")):
                yield from runners_in(module)
    if django.VERSION >= (6, 0):
        from runner.contrib.django.backend import Backend, Tasks

        backends = (import_string(each["BACKEND"]) for each in getattr(settings, "TASKS", {}).values())
        if any(issubclass(each, Backend) for each in backends):
            yield Tasks


def _with_submodules(module: ModuleType) -> Iterator[ModuleType]:
    yield module
    for each in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not each.name.startswith("_"):
            yield from _with_submodules(import_module(f"{module.__name__}.{each.name}"))
