"""docs/reference.md has every public name, command and setting, with the right parameters, and no others."""

import ast
import inspect
import re
import tomllib
from importlib import import_module

import click
import pytest
from manual_pages import DOCS, ROOT, sections

import runner
from runner.cli import main
from runner.cli.settings import SETTINGS, variable_of
from runner.testing import SimulatedRun

PAGE = DOCS / "reference.md"
#: What stands between backticks, without a mark's `@`.
SPANS = [span.removeprefix("@") for span in re.findall(r"`([^`]+)`", PAGE.read_text(encoding="utf-8"))]
NAMES = {span.partition("(")[0] for span in SPANS}

MODULES = ["runner", "runner.testing", "runner.web", "runner.stores", "runner.stores.contract"]
MODULES += ["runner.contrib.django"]
#: Modules without `__all__`, and the names in them that are public.
LOOSE = {"runner.contrib.otel": ["instrument"], "runner.jobs.transfer": ["export_jobs", "import_jobs"]}

_caller = runner.Caller(store=":memory:")
#: By what the page calls an instance.
CLASSES = {
    "caller": runner.PeriodicCaller,
    "ctx": runner.Context,
    "job": runner.Job,
    "jobs": type(_caller.jobs),
    "schedules": type(_caller.schedules),
    "schedule": runner.StoredSchedule,
    "handler": runner.Handler,
    "status": runner.HandlerStatus,
    "progress": runner.Progress,
    "run": SimulatedRun,
}
#: These have no underscore only because other modules of the package use them.
INTERNAL = {
    "caller": "clock has_store over override prepare prepare_run prepare_work",
    "ctx": "abort blocked_loop cancel cancel_called clock facts find_output given hooked hooks is_aborted "
    "kill refuse_unawaited saw_cancellation scopes shutdown unawaited",
    "job": "record",
    "jobs": "add add_many has_news_of joins off_loop schema_of targets",
    "schedule": "record schedule",
    "handler": "awaits function is_async is_generator is_named_by know_resources marks may_await method rank "
    "refuse_unknown_limit_key refuse_yielding require signature wrapped",
}
#: The tests' clock, and what lets a decorator go without parentheses.
INTERNAL_PARAMETERS = {"self", "clock", "method"}


def members(cls):
    inherited = {name for base in (dict, tuple) if issubclass(cls, base) for name in dir(base)}
    names = {*dir(cls), *inspect.get_annotations(cls)} - inherited
    return {name for name in names if not name.startswith("_")}


def exported():
    for module, names in ({name: import_module(name).__all__ for name in MODULES} | LOOSE).items():
        for name in names:
            yield module, name


def commands(group=main, path="runner"):
    for name in group.list_commands(click.Context(group)):
        command = group.get_command(click.Context(group), name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}"


def test_it_has_every_exported_name():
    missing = [pair for pair in exported() if not {pair[1], ".".join(pair)} & NAMES]
    assert not missing


@pytest.mark.parametrize("instance", CLASSES)
def test_it_has_every_public_member_and_no_other(instance):
    cls = CLASSES[instance]
    listed = {
        name.partition(".")[2] for name in NAMES if name.startswith((f"{instance}.", f"{cls.__name__}."))
    }
    assert listed == members(cls) - set(INTERNAL.get(instance, "").split())


def test_it_has_every_command_and_no_other():
    spans = re.findall(r"`(runner(?: [a-z]+)+)", sections(PAGE)["commands"])
    assert set(spans) == set(commands())


def test_it_has_every_setting_and_no_other():
    rows = re.findall(r"^\| `([\w-]+)` \| `(\w+)`", sections(PAGE)["settings"], re.M)
    assert dict(rows) == {key: variable_of(key) for key in SETTINGS}


def test_it_has_every_extra_for_users():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    rows = re.findall(r"^\| `(\w+)` \|", sections(PAGE)["extras"], re.M)
    assert set(rows) == extras.keys() - {"test", "lint", "bench"}


def test_its_parameters_and_defaults_are_the_real_ones():
    modules = {name: module for module, name in exported()}
    # Neither is a signature: one is a mention, and the other is `run` with its tag left out.
    calls = [span for span in SPANS if re.fullmatch(r"[\w.]+\(.*\)", span)]
    calls = [span for span in calls if span not in ("stop()", "caller.run(**kwargs)")]
    for span in calls:
        name, _, rest = span.partition("(")
        owner, _, member = name.rpartition(".")
        if owner:
            real = getattr(CLASSES.get(owner) or getattr(runner, owner), member)
        else:
            real = getattr(import_module(modules[name]), name)
        assert written_parameters(rest[:-1]) == real_parameters(real), span


def written_parameters(text):
    arguments = ast.parse(f"def f({text}): ...").body[0].args
    names = [each.arg for each in arguments.args]
    defaults = [None] * (len(names) - len(arguments.defaults)) + arguments.defaults
    names += [each.arg for each in arguments.kwonlyargs]
    defaults += arguments.kw_defaults
    found = {name: default and ast.unparse(default) for name, default in zip(names, defaults, strict=True)}
    return found | {each.arg: None for each in (arguments.vararg, arguments.kwarg) if each}


def real_parameters(function):
    def text(default):
        is_required = default is inspect.Parameter.empty or type(default) is object
        return None if is_required else getattr(default, "__name__", repr(default))

    parameters = inspect.signature(function).parameters
    return {name: text(each.default) for name, each in parameters.items() if name not in INTERNAL_PARAMETERS}
