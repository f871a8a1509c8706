"""Taking and showing measurements."""

import gc
import importlib
import time
from typing import NamedTuple

from benchmarks import server
from runner import Runner


class Row(NamedTuple):
    """Less is better in every unit, so the ratio is how many times better ours is."""

    work: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    unit: str = "s"
    charted: bool = False
    target: float | None = None  # the least ratio that we accept

    @property
    def ratio(self):
        return None if self.theirs is None else self.theirs / self.ours

    def as_markdown(self):
        if self.theirs is None:
            return f"| {self.work} | {show(self.ours, self.unit)} | | |"
        peer = f"{self.peer}: {show(self.theirs, self.unit)}"
        ratio = f"{self.ratio:.1f}x" if self.ratio >= 1 else f"{self.ratio:.2g}x"
        if self.target is not None:
            ratio += f" ({'meets' if self.ratio >= self.target else '**misses**'} {self.target:g}x)"
        return f"| {self.work} | {show(self.ours, self.unit)} | {peer} | {ratio} |"


def show(value, unit):
    if unit == "bytes":
        return f"{value / 2**20:.1f} MiB"
    if unit == "%":
        return f"{value:.3f}%"
    scale, name = next(
        pair for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")) if value >= pair[0]
    )
    return f"{value / scale:.3g} {name}".replace("1e+03", "1000")


def alternate(contenders, rounds=5, pick=min):
    """Each contender's best round, or other `pick`. They take turns, so that noise falls on all alike."""
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            gc.collect()
            samples[name].append(measure())
    return {name: pick(values) for name, values in samples.items()}


def against(work, ours, peers, rounds=5, pick=min, **details):
    """A row for ours against the best of the peers."""
    bests = alternate({"": ours, **peers}, rounds, pick)
    own = bests.pop("")
    best = min(bests, key=bests.get, default="")
    return Row(work, own, best, bests.get(best), **details)


def timed(action, count=1):
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) / count


def check(condition, what):
    """Unlike `assert`, never optimised away."""
    if not condition:
        raise AssertionError(f"the benchmark did not do its work: {what}")


def runner_class(count, make_method):
    """A runner with `count` handlers, each made and marked by `make_method(number)`."""
    methods = {}
    for number in range(count):
        name = f"handler_{number}"
        method = methods[name] = make_method(number)
        method.__code__ = method.__code__.replace(co_name=name)  # as if written with `def`, not wrapped
    return type("Bench", (Runner,), methods)


def run_group(name, only, small):
    module = importlib.import_module(f"benchmarks.{name}")
    print(f"\n### {module.__doc__.rstrip('.')}\n")
    print("| work | runner | compared with | ratio |\n| --- | --- | --- | --- |")
    rows = []
    try:
        for row in _measure(module, only, small):
            print(row.as_markdown(), flush=True)
            rows.append(row)
    finally:
        server.stop()
    return rows


def _measure(module, only, small):
    """A group has either `ROWS`, which names a function of `small` for each row, or one `rows()`."""
    if not hasattr(module, "ROWS"):
        with server.skipped_if_missing():
            yield from module.rows()
        return
    for name in [only] if only else module.ROWS:
        with server.skipped_if_missing():
            yield module.ROWS[name](small)
