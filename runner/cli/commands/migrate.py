"""`runner migrate`."""

from __future__ import annotations

from collections.abc import Sequence

import click

from runner.cli import flags, storage, text


@click.command(
    "migrate", epilog="\b\nExamples:\n  runner migrate\n  runner migrate --store postgresql:///shop"
)
@flags.stored
def migrate_command(dirs: Sequence[str], store: str | None) -> None:
    """Bring the store up to this release's format, or create it.

    Stop the daemons and workers of the older release first. It is all or nothing, and safe to repeat.
    """
    opened = storage.for_others(store, dirs)
    done = "Created" if storage.is_absent(opened) else "Migrated"
    text.say(f"{done} {opened.location}." if opened.migrate() else f"{opened.location} is up to date.")
