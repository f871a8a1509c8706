"""`runner jobs export` and `runner jobs import`."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

import click

from runner.cli import flags, json_input, storage, text
from runner.errors import UsageError
from runner.wording import counted

_EXAMPLES = """\b
Examples:
  runner jobs export jobs.jsonl
  runner jobs import jobs.jsonl --store postgresql://db.internal/shop
"""


@click.command("export", epilog=_EXAMPLES)
@click.argument("file", default="-", type=click.Path(readable=False))
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@flags.stored
def export_command(file: str, force: bool, dirs: Sequence[str], store: str | None) -> None:
    """Write unfinished and failed jobs, and the newest slots.

    With no FILE they go to standard output. The store is left as it is. Jobs hold arguments, so only
    you can read the file.
    """
    from runner.jobs.transfer import export_jobs

    source = storage.existing(store, dirs)
    if file == "-":
        with click.open_file("-", "w", encoding="utf-8") as stream:
            count = export_jobs(source, stream)
            stream.flush()
    else:
        path = os.path.realpath(file)
        if path in (source.location, f"{source.location}-wal", f"{source.location}-shm"):
            raise UsageError(f"{file} is the store itself. Export to another file.")
        try:
            with _private_file(path, force) as stream:
                count = export_jobs(source, stream)
        except FileExistsError:
            fix = "It is not a plain file." if force else "Choose another name, or give --force."
            raise UsageError(f"{file} exists already, and was left as it is. {fix}") from None
        except OSError as error:
            raise UsageError(f"{file} cannot be written: {error.strerror}.") from None
    text.note(f"Exported {counted(count, 'job')} from {source.location}.")


@contextmanager
def _private_file(path: str, may_replace: bool) -> Iterator[TextIO]:
    """Whole or not at all: a failure leaves no half of a file, and harms no earlier one."""
    leftovers = []
    try:
        if not (may_replace and os.path.isfile(path)):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            leftovers.append(path)
        descriptor, draft = tempfile.mkstemp(".part", ".", os.path.dirname(path))
        leftovers.append(draft)
        with open(descriptor, "w", encoding="utf-8") as stream:
            yield stream
            stream.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
        leftovers.clear()
    finally:
        for leftover in leftovers:
            with suppress(OSError):
                os.remove(leftover)


@click.command("import", epilog=_EXAMPLES)
@click.argument("file", type=click.Path())
@flags.stored
def import_command(file: str, dirs: Sequence[str], store: str | None) -> None:
    """Add exported jobs under new ids, all or none.

    FILE may be - for standard input. A store refuses an export that it has imported before.
    """
    from runner.jobs.transfer import import_jobs

    with json_input.opened(file, errors="strict") as stream:
        target = storage.for_others(store, dirs)
        count = import_jobs(target, stream)
    text.say(f"Imported {counted(count, 'job')} into {target.location}.")
