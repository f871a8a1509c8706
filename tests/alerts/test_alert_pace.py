"""How often alerts come, over hours of history in a real store."""

import itertools

import pytest

from runner.alerts.announcer import Announcer
from runner.stores import open_store
from runner.stores.records import RunRecord

START, HOUR = 1_800_000_000.0, 3600


class Scene:
    key = name = "test"

    def __init__(self, store):
        self.store, self.member, self.ids = store, store.members.join("{}"), itertools.count()
        self.announcer, self.titles = Announcer(store, self, START), []

    def send(self, message):
        self.titles.append(message.title.partition("] ")[2])

    def ends(self, second, state, handlers=("Shop.sync",), took=0):
        at, error = START + second, None if state == "succeeded" else "down"
        runs = [
            RunRecord(str(next(self.ids)), name, name, "schedule", state, at - took, None, at, 1, error)
            for name in handlers
        ]
        self.store.history.record(self.member, runs)
        self.store.notes.set("handlers", dict.fromkeys(handlers, "{}"))
        self.announcer.step(at)


@pytest.fixture
def scene():
    store = open_store(":memory:")
    yield Scene(store)
    store.close()


def test_a_lasting_failure_is_told_at_once_and_after_one_hour_and_after_five(scene):
    for second in range(0, 6 * HOUR, 60):
        scene.ends(second, "failed")
    scene.ends(6 * HOUR, "succeeded")
    reminder = "Shop.sync is still failing: down"
    assert scene.titles == ["Shop.sync failed: down", reminder, reminder, "Shop.sync has recovered"]


def test_failing_and_succeeding_by_turns_is_not_told_each_time(scene):
    for second, state in zip(range(0, HOUR, 10), itertools.cycle(["failed", "succeeded"]), strict=False):
        scene.ends(second, state)
    assert len(scene.titles) == 3
    scene.ends(2 * HOUR, "succeeded")
    assert scene.titles[3:] == ["Shop.sync has recovered"]


def test_one_failure_gets_no_reminder_and_one_from_before_the_start_is_no_news(scene):
    scene.ends(-5, "failed", ["Shop.old"])
    scene.ends(0, "missed")
    scene.announcer.step(START + 48 * HOUR)
    assert scene.titles == ["Shop.sync missed a slot: down"]


def test_handlers_that_fail_together_or_one_after_another_share_messages(scene):
    scene.ends(0, "failed", [f"Shop.a{number}" for number in range(200)])
    assert [title[:20] for title in scene.titles] == ["200 handlers failing"]
    for number in range(1, 50):
        scene.ends(number, "failed", [f"Shop.b{number}"])
    assert len(scene.titles) == 6
    scene.announcer.step(START + 700)
    assert [title[:19] for title in scene.titles[6:]] == ["44 handlers failing"]


def test_a_long_run_that_fails_is_not_hidden_by_later_failures(scene):
    scene.ends(0, "failed", ["Shop.sync"] * 30)
    scene.ends(1, "failed", ["Shop.backup"], took=HOUR)
    scene.announcer.step(START + 61)
    assert scene.titles == ["Shop.sync failed: down", "Shop.backup failed: down"]
