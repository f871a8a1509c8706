"""`runner check`."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from datetime import tzinfo

import click

from runner.cli import arguments, flags, text
from runner.cli.project import inspected
from runner.declaring import checks, passed_over
from runner.declaring.registry import Registry
from runner.errors import LoadError, UsageError
from runner.wording import counted


@click.command("check", epilog="\b\nExamples:\n  runner check\n  runner check --strict --arg region=eu")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@flags.arguments
@flags.zone
@flags.folders
@flags.as_json
def check_command(
    strict: bool,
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
    broken: list[LoadError] = []
    try:
        registry = inspected(dirs, recursive, tz, broken.append).registry
    except LoadError as problem:  # it found no runners, perhaps because all are imported ones
        raise LoadError(" ".join([str(problem), *passed_over.warnings([])])) from None
    with redirect_stdout(sys.stderr):
        # With a file missing, every tag in it would look like one more fault.
        errors = [*map(str, broken)] or _faults(registry, given)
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


def _faults(registry: Registry, given: Mapping[str, arguments.Given]) -> list[str]:
    faults, handlers = list(checks.faults(registry, given)), registry.handlers
    try:
        arguments.Converter(registry, handlers).values(arguments.taken_by(registry, handlers, given))
    except UsageError as error:
        faults.append(error)
    return list(dict.fromkeys(map(str, faults)))
