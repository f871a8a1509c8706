"""Runs the benchmarks, each group in a fresh process, and prints their rows as Markdown."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.chart import draw
from benchmarks.measure import run_group

GROUPS = ("dispatch", "schedules", "startup", "jobs", "postgres", "pipelines", "calls", "growth")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of: {', '.join(GROUPS)}")
    parser.add_argument("--chart", type=Path, help="where to save the headline ratios as an SVG")
    given = parser.parse_args()
    if unknown := set(given.groups) - set(GROUPS):
        parser.error(f"unknown group {min(unknown)!r}; choose from {', '.join(GROUPS)}")
    # As in an ordinary install, every contender's bytecode is cached.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    rows = []
    for name in given.groups or GROUPS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            rows += fresh.submit(run_group, name).result()
    if given.chart:
        given.chart.write_text(draw([row for row in rows if row.charted]), encoding="utf-8")


if __name__ == "__main__":
    main()
