import io
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from job_support import SetClock, counts

from runner import Fail, Runner, limit, periodic, retry, watch
from runner.errors import StoreUnavailable, UsageError
from runner.jobs.transfer import export_jobs, import_jobs
from runner.monitor import steering
from runner.stores import open_store


class Shop(Runner):
    def on_ship(self, day: date | str):
        return repr(day)

    def on_fail(self):
        raise Fail("é\0\udc80")


def exported(caller):
    export_jobs(caller.store, file := io.StringIO())
    return file.getvalue()


def imported(caller, text):
    return import_jobs(caller.store, io.StringIO(text, newline=""))


@pytest.fixture
def export(new_caller):
    """Three jobs, a newest slot and a pause."""
    source = new_caller(Shop, store=":memory:")
    source.enqueue_many("ship", ({"day": str(n)} for n in range(3)))
    source.store.schedules.slots({"Shop.tick": 100.0})
    steering.pause(source.store)
    return exported(source)


def is_empty(caller):
    store = caller.store
    return not (counts(caller) or store.schedules.slots({}) or store.notes.get("control"))


def test_unfinished_and_failed_jobs_go_there_and_back(store, new_caller):
    source, target, back = (
        new_caller(Shop, store=":memory:"),
        new_caller(Shop),
        new_caller(Shop, store=":memory:"),
    )
    source.enqueue("ship", day="done")
    source.enqueue("fail")
    source.work(drain=True)
    source.using(queue="q", priority=2, key="k", label="L", delay="1h").enqueue("ship", day="later")
    source.enqueue("ship", day=date(2030, 1, 2))
    assert export_jobs(source.store, file := io.StringIO()) == imported(target, file.getvalue()) == 3
    assert imported(back, exported(target)) == 3
    assert [job.record[1:] for job in back.jobs.list()] == [
        job.record[1:] for job in source.jobs.list(limit=3)
    ]
    target.work(drain=True)
    assert target.jobs.list("succeeded")[0].result == "datetime.date(2030, 1, 2)"


def test_slots_pauses_and_remembered_files_go_along(store, new_caller, tmp_path):
    seen, folder = [], tmp_path / "in"
    folder.mkdir()
    (folder / "old.csv").touch()

    class Daily(Runner):
        @periodic("1h", catch_up=True)
        def hourly(self):
            seen.append("hourly")

        @periodic("1m", catch_up=True)
        def paused(self):
            seen.append("paused")

        @watch(folder, settle=0)
        def arrived(self, path):
            seen.append(path.name)

    def start(time, **options):
        caller = new_caller(Daily, clock=SetClock(time), **options)
        caller.tick()
        caller.tick()
        caller.stop()
        return caller

    start("07:30")  # the new store was tried out before, so its own newest slots are older
    start("08:30", store=tmp_path / "old.db")
    old = start("09:10", store=tmp_path / "old.db")
    steering.pause(old.store, "Daily.paused")
    (folder / "old.csv").write_text("changed")
    start("09:15", store=tmp_path / "old.db")
    imported(new_caller(), exported(old))
    (folder / "new.csv").touch()
    seen.clear()
    start("09:20")
    assert seen == ["new.csv"]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\n \n" + text.replace("\n", "\n\n"),
        str.rstrip,
    ],
)
def test_the_way_it_was_saved_changes_nothing(new_caller, export, save):
    assert imported(target := new_caller(), save(export)) == 3
    assert [job.arguments["day"] for job in target.jobs.list()] == ["2", "1", "0"]


def test_an_export_is_imported_once_even_by_two_at_a_time(store, new_caller, export):
    def attempt(caller):
        try:
            return imported(caller, export)
        except UsageError as error:
            return "already been imported" in str(error)

    callers = [new_caller() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(attempt, callers)) == [True, True, True, 3]
    assert attempt(callers[0]) is True
    assert counts(callers[0]) == {"queued": 3}


def test_a_file_cut_short_anywhere_is_refused(new_caller, export):
    target = new_caller()
    for length in [*range(0, len(export) - 1, 7), export.rindex("{")]:
        with pytest.raises(UsageError, match=r"truncated|header|empty"):
            imported(target, export[:length])
    assert is_empty(target)


def with_job(**changes):
    return lambda line: json.dumps({"job": json.loads(line)["job"] | changes})


@pytest.mark.parametrize(
    ("number", "spoil", "message"),
    [
        (1, lambda line: '{"day": 1}', "expected the header"),
        (1, lambda line: line.replace('"version": 1', '"version": 2'), "Upgrade runner"),
        (3, lambda line: "nonsense", "not JSON"),
        (3, lambda line: "{}", "expected one job"),
        (3, lambda line: "[" * 100_000, "(recursion|overflow)"),
        (3, with_job(state="succeeded"), "state"),
        (3, with_job(priority=2**40), "priority"),
        (3, with_job(run_at=float("nan")), "run_at"),
        (3, with_job(queue="a\0"), "queue"),
        (3, with_job(arguments="[1]"), "arguments"),
        (7, lambda line: '{"end": 4}', "counts 4 records"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_stored(new_caller, export, number, spoil, message):
    lines = export.splitlines()
    lines[number - 1] = spoil(lines[number - 1])
    with pytest.raises(UsageError, match=f"line {number}: .*{message}"):
        imported(target := new_caller(), "\n".join(lines))
    assert is_empty(target)


def test_two_exports_in_one_file_and_other_encodings_are_refused(new_caller, export):
    with pytest.raises(UsageError, match="line 8: it follows"):
        imported(target := new_caller(), export * 2)
    with pytest.raises(UsageError, match="not utf-8 text"):
        import_jobs(target.store, io.TextIOWrapper(io.BytesIO(export.encode("utf-16")), "utf-8"))
    assert is_empty(target)


def test_a_store_that_fails_late_keeps_nothing(store, new_caller, export, monkeypatch):
    def full(*_):
        raise StoreUnavailable("The disk is full.")

    target = new_caller()
    with monkeypatch.context() as patch:
        patch.setattr("runner.stores.sql.adding.restore_chunk", full)
        with pytest.raises(StoreUnavailable):
            imported(target, export)
    assert is_empty(target)
    assert imported(target, export) == 3


def test_memory_stays_bounded(new_caller, tmp_path):
    source, path = new_caller(Shop), tmp_path / "jobs.jsonl"
    source.enqueue_many("ship", ({"day": f"{n}" + "x" * 20_000} for n in range(2000)))
    target = open_store(tmp_path / "target.db")
    tracemalloc.start()
    try:
        with path.open("w+") as file:
            export_jobs(source.store, file)
            file.seek(0)
            assert import_jobs(target, file) == 2000
        assert tracemalloc.get_traced_memory()[1] < 15_000_000  # of 40 MB
    finally:
        tracemalloc.stop()
        target.close()


def test_a_job_that_waits_for_a_retry_stays_ahead_of_its_key(store, new_caller):
    seen = []

    class Ledger(Runner):
        @limit(1, per="account")
        @retry(1, delay="1h")
        def on_post(self, account, entry):
            seen.append(entry)
            assert entry != "first"

    source, target = new_caller(Ledger, store=":memory:"), new_caller(Ledger)
    source.enqueue("post", account=1, entry="first")
    source.work(drain=True)
    source.enqueue("post", account=1, entry="second")
    source.enqueue("post", account=2, entry="other")
    assert imported(target, exported(source)) == 3
    target.work(drain=True)
    assert seen == ["first", "other"]
    target.jobs.cancel(target.jobs.list(search="first")[0].id)
    target.work(drain=True)
    assert seen == ["first", "other", "second"]
