"""The geometry of the timeline, the durations, a chain and a queue, in percent. The templates draw it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from datetime import timedelta
from statistics import median
from typing import NamedTuple

from runner.monitor import HandlerView
from runner.monitor.chains import GRAVITY, Step
from runner.stores.protocol import Store
from runner.stores.records import JobTimes, Retention, RunRecord, StepRecord, took
from runner.web.wording import local, placed_at

_HOUR, _DAY = 3600, 86400
#: Name to how far back it looks, and the step between labels. It looks a third as far ahead.
SPANS = {
    "1h": (_HOUR, 900),
    "24h": (_DAY, 6 * _HOUR),
    "7d": (7 * _DAY, 2 * _DAY),
    "30d": (30 * _DAY, 7 * _DAY),
}
_COLUMNS = 160
_MOST_RUNS, _MOST_JOBS = Retention().runs_per_handler, 100


class Window(NamedTuple):
    now: float
    span: str

    @property
    def start(self) -> float:
        return self.now - SPANS[self.span][0]

    @property
    def end(self) -> float:
        return self.now + SPANS[self.span][0] / 3

    def x(self, instant: float) -> float:
        return round(min(max((instant - self.start) / (self.end - self.start), 0), 1) * 100, 2)

    def ticks(self) -> list[tuple[float, str]]:
        """Round times on the reader's clock, clear of the edges and of the label for now."""
        step, ticks = SPANS[self.span][1], []
        moment = local(self.start).replace(hour=0, minute=0, second=0, microsecond=0)
        while moment.timestamp() < self.end:
            x = self.x(moment.timestamp())
            if 5 < x < 95 and abs(x - self.x(self.now)) > 10:
                ticks.append((x, f"{moment:%H:%M}" if step < _DAY else f"{moment.day} {moment:%b}"))
            moment += timedelta(seconds=step)
        return ticks


class Event(NamedTuple):
    """A run, or a job's latest attempt."""

    state: str
    start: float
    end: float
    run_id: str | None = None
    job_id: int | None = None
    runs: int = 1  # how many it stands for
    step: str | None = None  # its handler, if it is a later step of this one's chain


class Mark(NamedTuple):
    x: float
    width: float
    event: Event
    among: int  # how many began in its column


class Timeline(NamedTuple):
    marks: list[Mark]
    coming: list[tuple[float, float]]  # x and instant
    known_from: float  # left of this x there may be runs that are pruned or were not read
    known_until: float  # right of this x there may be slots that the daemon has not published
    tally: dict[str, int]


def timelines(
    store: Store, handlers: Sequence[HandlerView], window: Window, with_jobs: Container[str]
) -> dict[str, Timeline]:
    """A step that failed is drawn for the handler that began its chain too."""
    failed_steps = defaultdict[str, list[Event]](list)
    has_chains = any(each.listing is None or each.listing["then"] for each in handlers)
    for state in ("failed", "interrupted") if has_chains else ():
        for run in store.history.find(state=state, since=window.start, limit=_MOST_RUNS):
            if run.origin != run.handler:
                failed_steps[run.origin].append(_event(run, window.now)._replace(step=run.handler))
    jobs = defaultdict[str, list[JobTimes]](list)
    if names := [each.name for each in handlers if each.name in with_jobs]:
        for job in store.jobs.times(names, window.start, _MOST_JOBS):
            if job.state != "waiting":  # it is neither running nor due at any time
                jobs[job.handler].append(job)
    runs = defaultdict[str, list[RunRecord]](list)
    for run in store.history.during([each.name for each in handlers], window.start, _MOST_RUNS):
        runs[run.handler].append(run)
    return {
        each.name: _timeline(each, window, runs[each.name], jobs[each.name], failed_steps[each.name])
        for each in handlers
    }


def _timeline(
    handler: HandlerView,
    window: Window,
    runs: list[RunRecord],
    jobs: list[JobTimes],
    failed_steps: list[Event],
) -> Timeline:
    latest = {(job.id, job.started_at) for job in jobs if job.state != "queued"}  # drawn from the job itself
    events = [_event(run, window.now) for run in runs if (run.job_id, run.started_at) not in latest]
    events = [event for event in events if event.end >= window.start] + failed_steps
    events += [
        Event(job.state, job.started_at, job.finished_at or window.now, job_id=job.id)
        for job in jobs
        if job.state != "queued" and job.started_at and (job.finished_at or window.now) >= window.start
    ]
    drawn = {event.run_id for event in events}
    if (run := handler.running) and run["age"] > window.now - window.start and run["run_id"] not in drawn:
        events.append(Event("running", window.now - run["age"], window.now, run["run_id"], run["job_id"]))
    known_from = runs[-1].started_at if len(runs) >= _MOST_RUNS else 0
    for state in ("succeeded", "failed"):
        if len(ends := [job.finished_at or 0 for job in jobs if job.state == state]) >= _MOST_JOBS:
            known_from = max(known_from, sorted(ends)[-_MOST_JOBS])
    held = handler.paused or handler.given_up
    slots = [
        *([] if held else handler.upcoming),
        *(job.run_at for job in jobs if job.state == "queued"),
    ]
    coming = {window.x(slot): slot for slot in sorted(slots, reverse=True) if window.now < slot < window.end}
    tally = Counter[str]()
    for event in events:
        tally[event.state] += event.runs
    known_until = window.x(handler.upcoming[-1]) if handler.upcoming and not held else 100
    return Timeline(_marks(events, window), sorted(coming.items()), window.x(known_from), known_until, tally)


def _event(run: RunRecord, now: float) -> Event:
    start = placed_at(run)
    return Event(run.state, start, start + (run.finished_at or now) - run.started_at, run.id, runs=run.count)


def _marks(events: Iterable[Event], window: Window) -> list[Mark]:
    """At most one for each column, and the gravest last, so that no success hides a failure."""
    start, size = window.start, (window.end - window.start) / _COLUMNS
    columns: dict[float, list[Event]] = {}
    for event in events:
        # Columns are fixed in time, so that marks stay put as the window slides.
        columns.setdefault(max(event.start, start) // size, []).append(event)
    marks = []
    for together in columns.values():
        event = max(together, key=lambda each: (GRAVITY.index(each.state), each.end - each.start))
        x = window.x(event.start)
        width = round(max(window.x(event.end) - x, 100 / _COLUMNS), 2)
        marks.append(Mark(x, width, event, sum(each.runs for each in together)))
    return sorted(marks, key=lambda mark: (GRAVITY.index(mark.event.state), mark.x))


class Durations(NamedTuple):
    bars: list[tuple[RunRecord, float]]  # oldest first, with heights
    median: float
    longest: float


def durations(newest_first: Sequence[RunRecord]) -> Durations | None:
    # A record of several runs has no one duration, and of jobs the history has only the failures.
    single = [run for run in reversed(newest_first) if run.count == 1 and run.job_id is None]
    timed = [(run, seconds) for run in single if (seconds := took(run)) is not None]
    if not timed:
        return None
    longest = max(seconds for _, seconds in timed)
    bars = [(run, round(max(2, 100 * seconds / (longest or 1)), 1)) for run, seconds in timed]
    return Durations(bars, median(seconds for _, seconds in timed), longest)


def waterfall(steps: Sequence[Step], now: float) -> list[tuple[Step, tuple[float, float] | None]]:
    """Each step, with the x and the width of its bar if it has started."""
    spans = {
        at: (record.started_at, record.finished_at or now)
        for at, step in enumerate(steps)
        if (record := step.record) and record.started_at and record.state != "queued"
    }
    bars = _bars(spans)
    return [(step, bars.get(at)) for at, step in enumerate(steps)]


def call_bars(calls: Sequence[StepRecord], end: float) -> list[tuple[StepRecord, tuple[float, float]]]:
    """`waterfall` for the calls of a workflow."""
    bars = _bars({at: (call.started_at, call.finished_at or end) for at, call in enumerate(calls)})
    return list(zip(calls, bars.values(), strict=True))


def _bars(spans: dict[int, tuple[float, float]]) -> dict[int, tuple[float, float]]:
    first = min((start for start, _ in spans.values()), default=0)
    scale = 99 / (max((end - first for _, end in spans.values()), default=0) or 1)
    return {
        at: (round((start - first) * scale, 2), round(max(1, (end - start) * scale), 2))
        for at, (start, end) in spans.items()
    }
