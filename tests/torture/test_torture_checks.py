"""The torture run is worth something only if each of its checks can fail."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from torture_checks import Evidence

SOUND = [
    ["accepted", "quick", ["a"]],
    ["started", "quick", "a", 1],
    ["done", "quick", "a"],
    ["slot", "often", 1.0],
    ["occupied", "loop", 1.0, 2.0],
    ["occupied", "loop", 2.0, 3.0],
]
FIRST_ALONE = [["accepted", "first", ["b"]], ["started", "first", "b", 1], ["done", "first", "b"]]


def breaches(events, failed=(), unfinished=()):
    return list(Evidence(map(json.dumps, events)).breaches(set(failed), set(unfinished), exclusive=True))


def test_sound_evidence_passes_and_no_evidence_does_not():
    assert breaches(SOUND) == []
    assert breaches([]) == ["never happened"]


@pytest.mark.parametrize(
    ("events", "in_store", "breach"),
    [
        ([["accepted", "slow", ["b"]], ["started", "slow", "b", 1]], {}, "lost"),
        (FIRST_ALONE, {}, "lost"),
        ([["accepted", "slow", ["b"]]], {"unfinished": [("slow", "b")]}, "stuck"),
        ([], {"failed": [("quick", "a")]}, "failed, though it had attempts enough"),
        ([], {"failed": [("hopeless", "b")]}, "failed without having started"),
        ([["started", "once", "b", 1], ["started", "once", "b", 2]], {}, "started too often"),
        ([["started", "quick", "a", 1]], {}, "began one attempt twice"),
        ([["offered", ["a", "b"]]], {}, "batch stored in part"),
        ([["slot", "often", 1.0]], {}, "slot fired twice"),
        ([["occupied", "loop", 2.5, 4.0]], {}, "ran in two processes at once"),
    ],
)
def test_each_breach_is_noticed(events, in_store, breach):
    assert breaches(SOUND + events, **in_store) == [breach]


def test_a_planted_fault_fails_the_run(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, Path(__file__).with_name("torture.py"), "--faults=0", "--plant=double-slots"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 1
    assert "BREACH: slot fired twice" in run.stdout, run.stderr
