"""`runner retry`."""

from __future__ import annotations

from collections.abc import Sequence

import click

from runner import monitor
from runner.cli import flags, storage, text
from runner.jobs.job import Jobs


@click.command("retry", epilog="\b\nExample:\n  runner history --state failed\n  runner retry RUN_ID")
@click.argument("run_id", type=flags.NAME)
@flags.stored
def retry_command(run_id: str, dirs: Sequence[str], store: str | None) -> None:
    """Run a failed step again, and go on with its chain.

    It gets the arguments and the slot that it had. It is stored as a job, which any daemon or worker runs.
    """
    opened = storage.existing(store, dirs)
    job = Jobs(opened).retry_run(run_id)
    text.say(f"{job.handler} is {job.state} as job {job.id}. See: runner logs --job {job.id} --follow")
    if not any(
        job.handler in each.profile["handlers"]
        and (each.profile["queues"] is None or job.queue in each.profile["queues"])
        for each in monitor.processes(opened)
    ):
        text.note("No running daemon or worker takes it, so it waits for one.")
