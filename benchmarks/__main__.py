"""Runs the benchmarks, each group in a fresh process, and prints their rows as Markdown."""

import argparse
import importlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.chart import draw
from benchmarks.measure import run_group

GROUPS = (
    *("dispatch", "handlers", "schedules", "startup", "jobs", "postgres"),
    *(
        "coroutines",
        "blocking",
        "limits",
        "stored_schedules",
        "workflows",
        "pipelines",
        "calls",
        "growth",
        "page",
    ),
)
#: The groups whose rows can be run alone, and at a small size.
WITH_NAMED_ROWS = ("handlers", "coroutines", "blocking", "limits", "stored_schedules", "workflows")


def selection(text):
    """A group, and the name of one of its rows or ""."""
    group, _, row = text.partition(":")
    if group not in GROUPS:
        raise argparse.ArgumentTypeError(f"unknown group {group!r}; choose from {', '.join(GROUPS)}")
    if row and group not in WITH_NAMED_ROWS:
        raise argparse.ArgumentTypeError(f"only {', '.join(WITH_NAMED_ROWS)} have rows that run alone")
    if row and row not in (known := importlib.import_module(f"benchmarks.{group}").ROWS):
        raise argparse.ArgumentTypeError(f"{group} has no row {row!r}; choose from {', '.join(known)}")
    return group, row


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "selected",
        nargs="*",
        type=selection,
        metavar="GROUP[:ROW]",
        help=f"any of: {', '.join(GROUPS)}; or one row of {', '.join(WITH_NAMED_ROWS)}, as in handlers:ctx",
    )
    parser.add_argument("--small", action="store_true", help="one short round, to see that those rows work")
    parser.add_argument("--chart", type=Path, help="where to save the headline ratios as an SVG")
    given = parser.parse_args()
    selected = given.selected or [(group, "") for group in (WITH_NAMED_ROWS if given.small else GROUPS)]
    if given.small and any(group not in WITH_NAMED_ROWS for group, _ in selected):
        parser.error(f"--small applies only to {', '.join(WITH_NAMED_ROWS)}")
    # As in an ordinary install, every contender's bytecode is cached.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    rows = []
    for group, row in selected:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            rows += fresh.submit(run_group, group, row, given.small).result()
    if given.chart:
        given.chart.write_text(draw([row for row in rows if row.charted]), encoding="utf-8")


if __name__ == "__main__":
    main()
