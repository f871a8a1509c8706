"""`runner ui`."""

from __future__ import annotations

from collections.abc import Sequence

import click

from runner.cli import flags, logs, storage, text
from runner.web import DEFAULT_PORT, serve


@click.command(
    "ui",
    epilog="\b\nExamples:\n  runner ui\n  RUNNER_TOKEN=$(cat token.txt) runner ui --host 0.0.0.0 --port 9000",
)
@flags.setting("--host", default="127.0.0.1", show_default=True, type=flags.NAME, help="Where to listen.")
@flags.setting(
    "--port", default=DEFAULT_PORT, show_default=True, type=click.IntRange(0, 65535), help="0 is any."
)
@flags.setting("--token", help="The secret that the page asks for; by default a new one each time.")
@flags.stored
@flags.logging
def ui_command(
    host: str,
    port: int,
    token: str | None,
    dirs: Sequence[str],
    store: str | None,
    log_format: str,
    log_level: str,
) -> None:
    """Serve a page that shows and steers the daemons.

    It needs the `web` extra, and also serves /healthz and /metrics. Open the link that it prints.
    """
    logs.configure(log_format, log_level)
    serve(
        storage.existing(store, dirs, may_be_away=True), host=host, port=port, token=token, announce=text.say
    )
