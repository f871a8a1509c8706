"""The torture run is worth something only if each of its checks can fail."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from torture_checks import Evidence, Stored, unexpected_errors
from torture_steward import Steward

from runner import Caller, Runner


def started(at, kind, token, attempt=1, family=1):
    return [at, "started", kind, token, attempt, family]


def reported(at, job_id=None, pid=1, error="RuntimeError", message="", run_id="r"):
    return [at, "reported", "Work.once" if job_id else "Clockwork.loop", error, message, job_id, run_id, pid]


def health(since, *problems):
    return [[since + second, "health", problems] for second in range(3)]


def runs(*states):
    run = {"handler": "Clockwork.loop", "job_id": None, "attempts": 1}
    return {"runs": [run | {"id": state, "state": state} for state in states]}


def second_attempt(crashes, recorded=True):
    first = {"id": "r", "handler": "Work.quick", "state": "interrupted", "job_id": 1, "attempts": 1}
    return {"succeeded": {1: ("quick", "a")}, "attempts": {1: (2, crashes)}, "runs": [first] * recorded}


def claimed(*times):
    return [[9, "claimed", "k", 2, job_id, at] for job_id, at in enumerate(times)]


def progress(at, *streams):
    return [started(at, "quick", at) if each == "jobs" else [at, "slot", each, at] for each in streams]


SOUND = [
    [0, "accepted", "quick", ["a"]],
    started(1, "quick", "a"),
    [1, "done", "quick", "a"],
    *progress(1, "often", "plain"),
    [2, "occupied", "loop", 1, "x"],
    [3, "occupied", "loop", 2, "y"],
    *health(2),
    [3, "claimed", "metered", 5, 1, 3],
]
FIRST_ALONE = [[0, "accepted", "first", ["b"]], started(1, "first", "b"), [1, "done", "first", "b"]]
ONCE_FAILED = {"failed": {7: ("once", "b")}}
HOG = [70, "trouble", "Clockwork.hog", "plain", 40]
TWICE = "reported twice, though its reporter lived"
WRONG = "got a wrong result, time or output"
SPENT = "attempt spent, though nothing went wrong"
STILL = "healthy while work stood still"
UNTOLD = "stopped other work, and no one was told"


def breaches(events, runs=(), **jobs):
    others = {name: jobs.pop(name) for name in Stored._fields if name in jobs}
    evidence = Evidence().add(sorted(events, key=lambda event: event[0]))
    return list(evidence.breaches(Stored(jobs, runs, **others), exclusive=True, stall_seconds=20))


def test_sound_evidence_passes_and_no_evidence_does_not():
    assert breaches(SOUND, succeeded={1: ("quick", "a")}) == []
    assert breaches([]) == ["never happened"]


@pytest.mark.parametrize(
    ("events", "in_store", "breach"),
    [
        ([[0, "accepted", "slow", ["b"]], started(1, "slow", "b")], {}, "lost"),
        ([[1, "passed", "b", 0, 1], [2, "stepped", "b", 0, 2]], {}, "stored step ran again"),
        ([[1, "wrong", "flow", "b"]], {}, WRONG),
        (
            [[1, "done", "part", "b"]],
            {"succeeded": dict.fromkeys((1, 2), ("part", "b"))},
            "child, join or slot stored twice",
        ),
        (FIRST_ALONE, {}, "lost"),
        ([[0, "accepted", "slow", ["b"]]], {"queued": {7: ("slow", "b")}}, "stuck"),
        ([reported(2, 7)], {"failed": {7: ("quick", "a")}}, "failed, though it had attempts enough"),
        ([reported(2, 7)], {"failed": {7: ("hopeless", "b")}}, "failed without having started"),
        ([started(1, "once", "b"), [1, "stopped", 1], started(2, "once", "b", 2)], {}, "started too often"),
        ([started(2, "quick", "a"), [2, "stopped", 2], [50, "stopped", 1]], {}, "began one attempt twice"),
        ([[0, "offered", ["a", "b"]]], {}, "batch stored in part"),
        ([[2, "slot", "often", 1]], {}, "slot fired twice"),
        ([[4, "occupied", "loop", 2.5, "z"]], {}, "ran in two processes at once"),
        ([[5 + n, "limited", "paired", n, "", 2, 4] for n in range(3)], {}, "limit exceeded"),
        (claimed(4, 5.2, 5.9, 6.1), {}, "rate exceeded"),
        (
            [[n, "turn", "ordered", n, "k", -n] for n in (4, 5)],
            {},
            "out of its key's or backfill's order",
        ),
        ([[4, "refused", "quick", "a"]], {}, "refused, but started"),
        ([[0, "accepted", "slow", ["b"]]], {"cancelled": {7: ("slow", "b")}}, "lost"),
        ([[1, "done", "handed", 1.0]], {"succeeded": {7: ("handed", 1.0)}}, "lost"),
        ([], {"is_firing": False}, "queued schedule stopped firing"),
        ([], second_attempt(crashes=0), SPENT),
        ([], second_attempt(crashes=1, recorded=False), "attempt without a record"),
        ([[4, "last words", "b"]], {}, "stored output did not outlive a kill"),
        ([[4, "replaced", "k", 2], [5, "caught up", "k", 1]], {}, "last replace never ran"),
        ([], {"slots": [1, 2, 2]}, "stored slot without exactly one job"),
        ([], {"slots": [1, 3]}, "stored slot without exactly one job"),
        # Rule 1
        ([started(1, "polling", "b")], {"succeeded": {7: ("polling", "b")}}, "job cut short, but a success"),
        ([started(1, "first", "b"), started(2, "second", "b")], {}, "next step of a job that was cut short"),
        ([], runs("succeeded"), "run cut short, but a success"),
        # Rule 2
        ([reported(2, 8)], ONCE_FAILED, "failed job never reported"),
        ([], runs("failed"), "run never reported"),
        ([reported(2)], runs("missed"), "run never reported"),
        ([reported(2, error="InterruptedRun")] * 2, runs("interrupted", "interrupted"), "run never reported"),
        ([reported(2, 7), reported(3, 7)], ONCE_FAILED, TWICE),
        ([reported(2, 7), [3, "exited", 1], reported(4, 7, pid=2)], ONCE_FAILED, TWICE),
        # Rule 3
        ([*progress(45, "often", "plain"), *health(50)], {}, STILL),
        ([*progress(45, "jobs", "plain"), *health(50)], {}, STILL),
        ([*progress(45, "jobs", "often"), *health(50)], {}, STILL),
        # Rule 4
        ([HOG], {}, UNTOLD),
        ([HOG, *health(60, "Work.hang is past its timeout")], {}, UNTOLD),
    ],
)
def test_each_breach_is_noticed(events, in_store, breach):
    assert breaches(SOUND + events, **in_store) == [breach]


@pytest.mark.parametrize(
    ("events", "in_store"),
    [
        pytest.param(
            [[2, "stopped", 1], started(3, "quick", "a", family=2)], {}, id="a stop cost no attempt"
        ),
        pytest.param([reported(2, 7), reported(4, 7, pid=2)], ONCE_FAILED, id="the reporter was killed"),
        pytest.param([reported(2, 7), [3, "outage", 1], reported(4, 7)], ONCE_FAILED, id="an outage"),
        pytest.param([reported(2, error="MissedRun")], runs("missed"), id="a missed slot was reported"),
        pytest.param(claimed(4, 4, 5, 5, 6), {}, id="a rate was used in full"),
        pytest.param([], second_attempt(crashes=1), id="a crash cost an attempt"),
        pytest.param([[4, "last words", "b"]], {"last_words": {"b"}}, id="output outlived a kill"),
        pytest.param(health(50, "The store refuses"), {}, id="health failed"),
        pytest.param([HOG, *health(60, "Clockwork.hog is in the way")], {}, id="health named the culprit"),
        pytest.param([HOG, reported(60, error="MissedRun", message="Clockwork.hog")], {}, id="a report did"),
        pytest.param([HOG, *progress(60, "plain")], {}, id="other work went on"),
    ],
)
def test_what_is_allowed_passes(events, in_store):
    assert breaches(SOUND + events, **in_store) == []


@pytest.mark.parametrize("indent", ["", "    "])
def test_only_a_traceback_that_no_fault_accounts_for_is_noticed(indent):
    def traceback(last):
        lines = ["Traceback (most recent call last):", '  File "x.py", line 1', "    as planned", last]
        return "".join(f"{indent}{line}\n" for line in lines)

    log = traceback("RuntimeError: as planned") + "A line\n" + traceback("KeyError: 7")
    assert unexpected_errors(log) == ["KeyError: 7"]
    assert unexpected_errors(traceback("RuntimeError: as planned")[:-12]) == []


def test_what_was_copied_outlasts_pruning_but_an_unfinished_job_may_not_vanish(tmp_path):
    class Work(Runner):
        def on_quick(self, token): ...

    with Caller(Work, store=tmp_path / "state.db") as caller:
        steward = Steward(SimpleNamespace(flags=tmp_path), caller)
        caller.enqueue("quick", token="a")
        caller.work(drain=True)
        (waiting,) = caller.enqueue("quick", token="b")
        assert steward.stored(0).in_state("queued") == {("on_quick", "b")}
        caller.jobs.cancel(waiting.id)
        assert caller.jobs.purge() == 2
        assert steward.stored(0).jobs == {"succeeded": {1: ("on_quick", "a")}}


@pytest.mark.long
def test_planted_faults_fail_the_run(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, Path(__file__).with_name("torture.py"), "--faults=0", "--stall=1", "--plant"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 1
    for breach in (
        "slot fired twice",
        "rate exceeded",
        "job cut short, but a success",
        "failed job never reported",
        "run never reported",
        STILL,
        UNTOLD,
    ):
        assert f"BREACH: {breach}" in run.stdout, run.stdout + run.stderr
