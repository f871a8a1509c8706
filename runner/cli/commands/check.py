"""`runner check`."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from datetime import tzinfo

import click

from runner.cli import arguments, flags, settings, text
from runner.cli.project import inspected
from runner.declaring import checks, passed_over
from runner.declaring.registry import Registry
from runner.errors import LoadError, UsageError
from runner.wording import counted

_AS_SET = "\0"


@click.command(
    "check",
    epilog="\b\nExamples:\n  runner check\n  runner check --strict --arg region=eu\n  runner check --notify",
)
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option(
    "--notify",
    multiple=True,
    is_flag=False,
    flag_value=_AS_SET,
    metavar="[URL]",
    help="Send a test message there; with no URL, to those of the notify setting.",
)
@flags.arguments
@flags.zone
@flags.folders
@flags.as_json
def check_command(
    strict: bool,
    notify: Sequence[str],
    pairs: Sequence[str],
    args_file: str | None,
    tz: tzinfo | None,
    dirs: Sequence[str],
    recursive: bool,
    as_json: bool,
) -> int:
    """Find what would stop the daemon from starting.

    It builds the runners, but runs no handler and opens no store. Give it the arguments that the daemon
    gets. Exits 2 if a runner does not load, and 1 for any other fault.
    """
    given = arguments.gather(pairs, args_file)
    undelivered = _try_alerts(notify)
    broken: list[LoadError] = []
    try:
        registry = inspected(dirs, recursive, tz, broken.append).registry
    except LoadError as problem:  # it found no runners, perhaps because all are imported ones
        raise LoadError(" ".join([str(problem), *passed_over.warnings([])])) from None
    with redirect_stdout(sys.stderr):
        # With a file missing, every tag in it would look like one more fault.
        errors = [*map(str, broken)] or _faults(registry, given)
    errors += undelivered
    warnings, handlers = list(checks.warnings(registry)), len(registry.by_name)
    if not broken:
        warnings += passed_over.warnings([type(runner) for runner in registry.runners.values()])
    code = 2 if broken else int(bool(errors or (strict and warnings)))
    if as_json:
        text.write_json({"ok": not code, "handlers": handlers, "errors": errors, "warnings": warnings})
        return code
    for error in errors:
        text.say(f"Error: {error}", "red")
    for warning in warnings:
        text.say(f"Warning: {warning}", "yellow")
    counts = {"handler": handlers, "error": len(errors), "warning": len(warnings)}
    text.say(", ".join(counted(count, noun) for noun, count in counts.items()))
    return code


def _try_alerts(asked: Sequence[str]) -> list[str]:
    """Refuse a bad URL in the settings, as the daemon would. Send the test messages, and say which failed."""
    as_set, heartbeat = settings.texts("notify"), next(iter(settings.texts("heartbeat")), None)
    if not asked and not as_set and heartbeat is None:
        return []
    from runner.alerts import destinations, messages

    if _AS_SET in asked and not as_set:
        raise UsageError("--notify has no URL. Give one, or set RUNNER_NOTIFY or notify in [tool.runner].")
    wanted = [url for each in asked for url in (as_set if each == _AS_SET else [each])]
    urls = destinations.split_urls(wanted or as_set)
    destinations.refuse_bad_urls(urls, heartbeat)
    message = messages.about_daemon("A test from runner check", "Failures will be reported here.", "info")
    problems = []
    for destination in destinations.notify_destinations(urls if asked else ()):
        if problem := destination.send(message):
            problems.append(f"The test message did not reach {destination.name}: {problem}.")
        else:
            text.note(f"Sent a test message to {destination.name}.")
    return problems


def _faults(registry: Registry, given: Mapping[str, arguments.Given]) -> list[str]:
    faults, handlers = list(checks.faults(registry, given)), registry.handlers
    try:
        arguments.Converter(registry, handlers).values(arguments.taken_by(registry, handlers, given))
    except UsageError as error:
        faults.append(error)
    return list(dict.fromkeys(map(str, faults)))
