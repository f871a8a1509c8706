"""Judging a torture run by the evidence that its processes wrote outside the store.

Besides the promises about jobs and slots, it checks four rules:

1. Work that was cut short is never recorded as a success.
2. Whatever ends failed, missed or interrupted reaches `on_error`.
3. If `health` passes, due work is being done.
4. No one job, row or handler stops unrelated work without that being reported.
"""

import re
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from itertools import accumulate, pairwise
from typing import NamedTuple

from torture_runners import ALLOWED, MUST_NOT_FAIL, NEVER_RAISE, QUEUED_CHAIN

UNFINISHED = ("queued", "running", "waiting")
#: A start this near to a stop of its process may have been cut short by it, and then cost no attempt.
_NEAR_A_STOP = 5.0
#: Each job of these kinds has a token of its own, and nothing may store it a second time.
_STORED_ONCE = ("part", "joined", "piece", "deserter", "nightly", *QUEUED_CHAIN)
#: A daemon that has just been restarted passes `health` before it meets a fault, so one pass proves nothing.
_PASSES_IN_A_ROW = 3
#: Work that must never stand still: any job's start, the slots of a threaded handler and of a plain one.
_STREAMS = ("jobs", "often", "plain")
_STATE_OF_ERROR = {"InterruptedRun": "interrupted", "MissedRun": "missed"}
_EXPECTED_ERROR = re.compile(
    r"as planned|planted store fault|InterruptedRun|MissedRun|JobFailed|HandlerTimeout|StoreUnavailable"
    r"|psycopg\.|database is locked"
)


class Stored(NamedTuple):
    """What the store says at the end."""

    jobs: dict  # by state, then by id: a pair of the job's kind and its token
    runs: list  # each with its id, handler, state, job_id and attempts
    slots: list | tuple = ()  # of the jobs of a stored schedule that is due each second
    attempts: dict | None = None  # by job id: its attempts, and its crashes
    last_words: set | tuple = ()  # the tokens of the poison jobs whose output and progress are there
    is_firing: bool = True  # the queued schedule has stored a job since the faults ended

    def in_state(self, *states):
        return {job for state in states for job in self.jobs.get(state, {}).values()}


class Report(NamedTuple):
    at: float
    handler: str
    error: str
    message: str
    job_id: int | None
    run_id: str
    process: str


class Evidence:
    """A job is a pair of its kind and its token."""

    def __init__(self):
        self.accepted, self.done, self.batches = set(), set(), []
        self.poisoned, self.exited, self.completed_runs = set(), set(), set()
        self.starts, self.spans, self.slots = defaultdict(list), defaultdict(list), Counter()
        self.progress, self.stops = defaultdict(list), defaultdict(list)
        self.reports, self.health, self.outages, self.troubles = [], [], [], []
        self.limited, self.turns = defaultdict(list), defaultdict(list)
        self.replaced, self.caught_up = set(), defaultdict(set)
        self.passed, self.repeated, self.wrong = {}, set(), set()
        self.claims, self.refused, self.last_words = defaultdict(set), set(), set()

    def add(self, events):
        for at, *event in events:
            self._take(at, event)
        return self

    def _take(self, at, event):
        match event:
            case "accepted", kind, tokens:
                self.accepted.update((kind, token) for token in tokens)
            case "offered", tokens:
                self.batches.append([("quick", token) for token in tokens])
            case "started", kind, token, attempt, family:
                self.starts[kind, token].append((at, attempt, family))
                insort(self.progress["jobs"], at)
            case "done", kind, token:
                self.done.add((kind, token))
            case "slot", name, slot:
                self.slots[name, slot] += 1
                insort(self.progress[name], at)
            case "occupied", name, began, run_id:
                self.spans[name].append((began, at))
                self.completed_runs.add(run_id)
            case "limited", kind, token, lane, most, began:
                self.limited[lane, most].append(((kind, token), began, at))
            case "claimed", lane, most, job_id, claimed_at:
                self.claims[lane, most].add((claimed_at, job_id))
            case "turn", kind, token, lane, number:
                self.turns[lane].append(((kind, token), number))
            case "refused", kind, token:
                self.refused.add((kind, token))
            case "last words", token:
                self.last_words.add(token)
            case "replaced", lane, number:
                self.replaced.add((lane, number))
            case "caught up", lane, number:
                self.caught_up[lane].add(number)
            case "passed", token, number, attempt:
                self.passed.setdefault((token, number), attempt)
            case "stepped", token, number, attempt:
                # A worker that was given up for dead may still be at an earlier attempt.
                if attempt >= self.passed.get((token, number), attempt + 1):
                    self.repeated.add((token, number))
            case "wrong", kind, token:
                self.wrong.add((kind, token))
            case "reported", *details:
                self.reports.append(Report(at, *details))
            case "health", problems:
                self.health.append((at, problems))
            case "stopped", family:
                self.stops[family].append(at)
            case "outage", began:
                self.outages.append((began, at))
            case "trouble", culprit, stream, began:
                self.troubles.append((culprit, stream, began, at))
            case "poisoned", process:
                self.poisoned.add(process)
            case "exited", process:
                self.exited.add(process)
            case _:
                raise ValueError(f"unknown evidence: {event}")

    def figures(self, stored):
        failed, runs = stored.in_state("failed"), Counter(run["state"] for run in stored.runs)
        done = Counter(kind for kind, _ in self.done)
        return {
            "jobs accepted": len(self.accepted),
            "job starts": sum(map(len, self.starts.values())),
            "jobs done": len(self.done),
            "jobs kept as failed": len(failed),
            "of those, one-attempt jobs killed between claim and start": sum(
                job[0] == "once" and job not in self.starts for job in failed
            ),
            "workers killed by poison jobs": len(self.poisoned),
            "jobs under a limit or a key": sum(map(len, self.limited.values())),
            "attempts under a rate": sum(map(len, self.claims.values())),
            "jobs refused for a key in use": len(self.refused),
            "jobs put off with Later": done["patient"],
            "coroutine jobs done": done["awaited"] + done["part"] + done["metered"],
            "workflows and joins done": done["flow"] + done["joined"],
            "workflows failed, retried and done": done["mended"],
            "workflows cancelled": sum(kind == "abandoned" for kind, _ in stored.in_state("cancelled")),
            "chains of the queued schedule": done["handed_on"],
            "slots backfilled": done["nightly"],
            "jobs whose output outlived a kill": len(stored.last_words),
            "jobs of the stored schedule": len(stored.slots),
            "slots fired": len(self.slots),
            "runs interrupted": runs["interrupted"],
            "runs missed": runs["missed"],
            "reports": len(self.reports),
            "health checks": len(self.health),
            "of those, failed": sum(bool(problems) for _, problems in self.health),
        }

    def breaches(self, stored, exclusive, stall_seconds):
        """Each broken promise, with those it was broken for.

        `exclusive`: no process can have been given up for dead while it was alive.
        `stall_seconds`: how long work may stand still before someone must be told.
        """
        found = self._of_jobs(stored) | {
            "slot fired twice": {slot for slot, count in self.slots.items() if count > 1},
            "stored slot without exactly one job": {
                pair for pair in pairwise(sorted(stored.slots)) if round(pair[1] - pair[0]) != 1
            },
            "queued schedule stopped firing": set() if stored.is_firing else {"handed"},
            "ran in two processes at once": {
                (name, later[0])
                for name, spans in self.spans.items()
                for earlier, later in pairwise(sorted(spans))
                if exclusive and later[0] < earlier[1]
            },
            "never happened": {
                name for name in ("accepted", "done", "slots", "health", "claims") if not getattr(self, name)
            },
            "job cut short, but a success": stored.in_state("succeeded") - self.done,
            "next step of a job that was cut short": {
                job for job in self.starts if job[0] == "second" and ("first", job[1]) not in self.done
            },
            "run cut short, but a success": {
                run["id"]
                for run in stored.runs
                if run["state"] == "succeeded" and run["handler"] in ("Clockwork.lengthy", "Clockwork.loop")
            }
            - self.completed_runs,
            **self._of_limits(exclusive),
            **self._of_workflows(stored),
            **self._of_records(stored),
            **self.unreported(stored),
            "reported twice, though its reporter lived": self._reported_twice(),
            "healthy while work stood still": self._healthy_while_still(stall_seconds),
            "stopped other work, and no one was told": self._unnamed_culprits(stall_seconds),
        }
        return {promise: sorted(victims) for promise, victims in found.items() if victims}

    def _of_jobs(self, stored):
        failed, unfinished = stored.in_state("failed"), stored.in_state(*UNFINISHED)
        owed = self.accepted | {("second", token) for kind, token in self.accepted if kind == "first"}
        succeeded = stored.in_state("succeeded")
        owed |= {("handed_on", token) for kind, token in succeeded if kind == "handed"}
        cancelled = {job for job in stored.in_state("cancelled") if job[0] == "abandoned"}
        counted = {job: self._counted_attempts(job) for job, each in self.starts.items() if len(each) > 1}
        return {
            "lost": owed - self.done - failed - unfinished - succeeded - cancelled,
            "stuck": unfinished,
            "failed, though it had attempts enough": {job for job in failed if job[0] in MUST_NOT_FAIL},
            "failed without having started": {
                job for job in failed if ALLOWED[job[0]] > 1 and job not in self.starts
            },
            "started too often": {job for job, each in counted.items() if len(each) > ALLOWED[job[0]]},
            "began one attempt twice": {job for job, each in counted.items() if len(set(each)) < len(each)},
            "batch stored in part": {
                jobs[0] for jobs in self.batches if 0 < sum(job in self.starts for job in jobs) < len(jobs)
            },
            "refused, but started": self.refused & self.starts.keys(),
        }

    def _of_workflows(self, stored):
        """One that nothing woke is "stuck"."""
        jobs = Counter(job for by_id in stored.jobs.values() for job in by_id.values())
        return {
            "stored step ran again": self.repeated,
            "got a wrong result, time or output": self.wrong,
            "child, join or slot stored twice": {
                job for job, count in jobs.items() if job[0] in _STORED_ONCE and count > 1
            },
        }

    def _of_records(self, stored):
        recorded = {(run["job_id"], run["attempts"]) for run in stored.runs}
        spent = [
            (id, job, *stored.attempts[id])
            for id, job in stored.jobs.get("succeeded", {}).items()
            if stored.attempts
        ]
        return {
            "attempt spent, though nothing went wrong": {
                job for _, job, attempts, crashes in spent if job[0] in NEVER_RAISE and attempts > crashes + 1
            },
            "attempt without a record": {
                job
                for id, job, attempts, _ in spent
                if any((id, earlier) not in recorded for earlier in range(1, attempts))
            },
            "stored output did not outlive a kill": self.last_words - set(stored.last_words),
        }

    def _of_limits(self, exclusive):
        """A place that leaked leaves its jobs "stuck"."""

        def counts(job):
            """A worker that was given up for dead may still run a job, which then starts again elsewhere."""
            return exclusive or len(self.starts.get(job, ())) <= 1

        exceeded = set()
        for (lane, most), spans in self.limited.items():
            edges = [edge for job, a, b in spans if counts(job) for edge in ((a, 1), (b, -1))]
            if max(accumulate(change for _, change in sorted(edges)), default=0) > most:
                exceeded.add(lane)
        return {
            "limit exceeded": exceeded,
            "rate exceeded": {
                (lane, first)
                for (lane, most), claims in self.claims.items()
                for times in [sorted(at for at, _ in claims)]
                for first, one_too_many in zip(times, times[most:], strict=False)
                if one_too_many - first < 0.9999
            },
            "out of its key's or backfill's order": {
                later[0]
                for turns in self.turns.values()
                for earlier, later in pairwise(turns)
                if later[1] < earlier[1] and counts(later[0])
            },
            "last replace never ran": {
                lane for lane, number in self.replaced if number > max(self.caught_up[lane], default=-1)
            },
        }

    def _counted_attempts(self, job):
        """A shutdown costs no attempt, unless the job has only one. A failing store may cause a shutdown."""
        return [
            attempt
            for at, attempt, family in self.starts[job]
            if ALLOWED[job[0]] == 1
            or not (
                # A frozen process hears its signal late.
                any(-_NEAR_A_STOP < at - stop < 3 * _NEAR_A_STOP for stop in self.stops[family])
                or self._in_outage(at, at + _NEAR_A_STOP)
            )
        ]

    def _in_outage(self, since, until):
        return any(began <= until and since <= ended for began, ended in self.outages)

    def unreported(self, stored):
        of_runs = {
            (each.handler, _STATE_OF_ERROR.get(each.error, "failed"), each.run_id)
            for each in self.reports
            if each.job_id is None
        }
        heard = Counter((handler, state) for handler, state, _ in of_runs)
        ended = Counter(
            (run["handler"], run["state"])
            for run in stored.runs
            if run["state"] in ("failed", "missed", "interrupted") and run["handler"].startswith("Clockwork.")
        )
        jobs = {each.job_id for each in self.reports}
        return {
            "failed job never reported": {
                job for id, job in stored.jobs.get("failed", {}).items() if id not in jobs
            },
            "run never reported": {(*kind, count) for kind, count in (ended - heard).items()},
        }

    def _reported_twice(self):
        """A report may come again only if its reporter was killed, or could not reach the store."""
        by_job = defaultdict(list)
        for each in self.reports:
            if each.job_id is not None:
                by_job[each.job_id].append(each)
        return {
            job_id
            for job_id, reports in by_job.items()
            for first, second in pairwise(reports)
            if (first.process in self.exited or first.process == second.process)
            and not self._in_outage(first.at, second.at)
        }

    def _stood_still(self, stream, since, until):
        times = self.progress[stream]
        return bisect_left(times, since) == bisect_left(times, until)

    def _healthy_while_still(self, seconds):
        rows = zip(*(self.health[skip:] for skip in range(_PASSES_IN_A_ROW)), strict=False)
        return {
            stream
            for checks in rows
            if not any(problems for _, problems in checks)
            for stream in _STREAMS
            if self._stood_still(stream, checks[0][0] - seconds, checks[-1][0])
        }

    def _unnamed_culprits(self, seconds):
        told = [(at, " ".join(problems)) for at, problems in self.health]
        told += [(each.at, each.message) for each in self.reports if each.error == "MissedRun"]
        return {
            culprit
            for culprit, stream, began, ended in self.troubles
            if self._stood_still(stream, ended - seconds, ended)
            and not any(began <= at <= ended and culprit in text for at, text in told)
        }


def unexpected_errors(log):
    """The last line of each traceback in the log that no fault accounts for. A kill may cut one off."""
    tracebacks = re.finditer(
        r"^( *)Traceback \(most recent call last\):\n(?:\1 .*\n)*+(.+)\n", log, re.MULTILINE
    )
    return sorted({each[2].strip() for each in tracebacks if not _EXPECTED_ERROR.search(each[2])})
