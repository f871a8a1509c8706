"""Samples the free disk space each second, and appends a summary to data/metrics/disk.jsonl every 15 s."""

import json
import shutil

from _data import DATA, folder

from runner import Context, Runner, periodic, repeat


class Metrics(Runner):
    # Plain handlers take turns on one thread, so these two share the list without a lock.
    def __init__(self) -> None:
        self.samples: list[int] = []

    @repeat(delay="1s", per_process=True)
    def sample(self) -> None:
        self.samples.append(shutil.disk_usage(DATA.parent).free)

    @periodic("15s")
    def flush(self, partial: bool, ctx: Context) -> None:
        """`partial` is true for the first window, and for one last call at shutdown: no sample is lost."""
        if not self.samples:
            return
        summary = {
            "since": ctx.since and ctx.since.isoformat(),
            "partial": partial,
            "samples": len(self.samples),
            "least_free_bytes": min(self.samples),
        }
        with (folder("metrics") / "disk.jsonl").open("a") as file:
            print(json.dumps(summary), file=file)
        self.samples.clear()
