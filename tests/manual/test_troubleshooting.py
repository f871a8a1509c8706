"""Each message that docs/troubleshooting.md quotes is caused here, by a function named after its heading."""

import signal
import socket
import sqlite3
import threading
from contextlib import closing, contextmanager
from datetime import date
from pathlib import Path

import pytest
from freezegun import freeze_time
from manual_pages import DOCS, assert_shown, fenced, sections

from runner import Caller, PeriodicCaller, Runner, RunnerError, after, cron, on, periodic, retry, timeout

QUOTES = {
    anchor.replace("-", "_"): quotes
    for anchor, text in sections(DOCS / "troubleshooting.md").items()
    if (quotes := fenced(text, "text"))
}


@pytest.mark.parametrize("symptom", QUOTES)
def test_the_product_says_what_the_page_quotes(symptom, cli, caplog, monkeypatch):
    monkeypatch.chdir(cli.folder)
    said = "\n".join(globals()[symptom](cli)) + "\n" + "\n".join(caplog.messages)
    for quote in QUOTES[symptom]:
        assert_shown(quote, said)


def error_of(call, *arguments, **options):
    with pytest.raises(RunnerError) as caught:
        call(*arguments, **options)
    return f"{caught.type.__name__}: {caught.value}"


@contextmanager
def shop(runner):
    with Caller(runner, store="state.db", graceful=False) as caller:
        yield caller


def make_store():
    with shop(Shop) as caller:
        caller.store.migrate()


class Shop(Runner):
    def on_ship(self, order: int, day=None):
        return object()


def the_command_finds_no_runners(cli):
    yield cli.refusal("list")


def a_runner_file_does_not_load(cli):
    cli.save("import reqests")
    yield cli.refusal("list")


def a_handler_is_missing(cli):
    (cli.folder / "acme.py").write_text(
        "from runner import Runner\nclass Backup(Runner):\n    def on_dump(self): ..."
    )
    cli.save("from acme import Backup\nclass Shop(Runner):\n    def on_ship(self): ...")
    yield cli.refusal("run", "--tag", "shpi")
    check = cli("check")
    yield check.out + check.err


def an_argument_is_missing(cli):
    yield error_of(Caller(Shop).run, "ship")


def an_extra_is_missing(cli):
    make_store()
    without_flask = "import sys; sys.modules['flask'] = None; from runner.cli import main; main()"
    program = cli.python("-c", without_flask, "ui", "--store", "state.db")
    assert program.wait() == 2
    yield program.err


def a_schedule_does_not_fire(cli):
    make_store()
    health = cli("health", "--store", "state.db", code=1)
    yield health.out + health.err


def a_schedule_fires_at_the_wrong_hour(cli):
    yield error_of(periodic, "1d", tz="EST")


def a_cron_line_is_refused(cli):
    yield error_of(cron, "0 0 3 * * ?")


def slots_are_skipped_or_late(cli):
    cli.save("""
        import time
        class Sync(Runner):
            @periodic("100ms")
            @priority(1)
            def pull(self):
                time.sleep(1.2)
            @periodic("100ms")
            def push(self): ...
    """)
    daemon = cli.daemon()
    daemon.expect("and delayed")
    yield daemon.err


def a_slot_was_missed(cli):
    class Backup(Runner):
        @periodic("1d")
        def nightly(self): ...

    errors = []
    for moments in (["2030-01-01 23:59", "2030-01-02"], ["2030-01-05 18:00", "2030-01-05 18:01"]):
        with freeze_time(moments[0]) as clock, PeriodicCaller(Backup, store="state.db", tz="UTC") as caller:
            caller.on_error(errors.append)
            caller.tick()
            clock.move_to(moments[1])
            caller.tick()
    yield from (f"{type(error).__name__}: {error}" for error in errors)


def a_job_stays_queued(cli):
    with shop(Shop) as caller:
        yield caller.enqueue(Shop.on_ship, order=7).waiting_for.words
        yield caller.using(delay="1h").enqueue(Shop.on_ship, order=7).waiting_for.words
    cli("pause", "--store", "state.db")
    with shop(Shop) as caller:
        yield caller.jobs.get(1).waiting_for.words


def enqueue_refuses_a_value(cli):
    with shop(Shop) as caller:
        yield error_of(caller.enqueue, "ship", order="7")
        yield error_of(caller.enqueue, "ship", order=7, day=date(2030, 1, 1))


def enqueue_refuses_a_key(cli):
    with shop(Shop) as caller:
        caller.using(key="order-7").enqueue("ship", order=7)
        yield error_of(caller.using(key="order-7").enqueue, "ship", order=8)


def a_job_runs_more_than_once(cli):
    class Shop(Runner):
        def on_ship(self):
            raise OSError("the carrier is away")

    with shop(Shop) as caller:
        caller.enqueue("ship")
        caller.work(drain=True)
    return []  # it is in the log


def a_job_has_no_result(cli):
    with shop(Shop) as caller:
        job = caller.enqueue(Shop.on_ship, order=7)
        yield error_of(job.wait, "10ms")
        caller.work(drain=True)
        yield error_of(job.wait)


def a_handler_works_in_the_daemon_but_not_in_a_worker(cli):
    cli.save("""
        class Shop(Runner):
            @first_run
            def connect(self):
                self.db = "a connection"
            def on_ship(self):
                return self.db
    """)
    check = cli("check")
    yield check.out + check.err


def a_workflow_fails_after_a_deploy(cli):
    class Shop(Runner):
        first = "charge"

        def on_order(self, ctx):
            ctx.step(getattr(self, self.first))
            ctx.wait_for("approved")

        def charge(self): ...
        def reserve(self): ...

    with shop(Shop) as caller:
        job = caller.enqueue(Shop.on_order)
        caller.work(drain=True)
        Shop.first = "reserve"
        caller.jobs.send(job.id, "approved")
        caller.work(drain=True)
        yield job.refresh().error


def a_workflow_fails_under_runner_run(cli):
    class Shop(Runner):
        def on_order(self, ctx):
            ctx.wait_for("approved")

    yield error_of(Caller(Shop).run, "order")


def a_join_does_not_run(cli):
    class Etl(Runner):
        @on("extract")
        def orders(self): ...

        @on("extract")
        @retry(0)
        def visits(self):
            raise OSError

        @after("extract")
        def publish(self): ...

    with shop(Etl) as caller:
        caller.enqueue("extract")
        caller.work(drain=True)
        (join,) = caller.jobs.list(state="waiting")
        yield join.waiting_for.words


def a_handler_goes_on_after_its_timeout(cli):
    release = threading.Event()

    class Sync(Runner):
        @timeout("50ms")
        def on_pull(self):
            release.wait()

    with Caller(Sync) as caller:
        try:
            yield error_of(caller.run, "pull")
        finally:
            release.set()


def a_command_fails_that_worked_in_a_shell(cli):
    class Backup(Runner):
        def on_dump(self, ctx):
            ctx.sh("echo fine | grep ERROR | sort")

    yield error_of(Caller(Backup).run, "dump")


def a_process_handler_fails(cli):
    cli.save("""
        import os, threading
        class Photos(Runner):
            @process
            def on_resize(self):
                os.kill(os.getpid(), 9)
            @process
            def on_open(self):
                return threading.Lock()
    """)
    yield cli("run", "--tag", "resize", code=1).err
    yield cli("run", "--tag", "open", code=1).err


def an_edit_has_no_effect(cli):
    cli.save("class Shop(Runner):\n    def on_ship(self): ...")
    daemon = cli.daemon()
    cli.save("import reqests")
    daemon.signal(signal.SIGHUP)
    yield daemon.expect("reload failed")
    cli.stop(daemon)


def stopping_abandons_runs(cli):
    cli.save("""
        import time
        class Backup(Runner):
            @cron("@reboot")
            def dump(self):
                print("dumping")
                time.sleep(60)
    """)
    daemon = cli.start("periodic", "--grace", "0.1s")
    daemon.expect("dumping")
    cli.stop(daemon, code=1)
    yield daemon.err


def the_pages_port_is_in_use(cli):
    make_store()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        yield cli.refusal("ui", "--store", "state.db", "--port", taken.getsockname()[1])


def the_command_finds_no_store(cli):
    yield cli.refusal("status")


def the_store_has_an_older_format(cli):
    with closing(sqlite3.connect("state.db")) as database:
        database.executescript((Path(__file__).parents[1] / "stores" / "sqlite_format_1.sql").read_text())
    yield cli.refusal("status", "--store", "state.db")


def postgresql_does_not_answer(cli):
    pytest.importorskip("psycopg")
    yield cli("status", "--store", f"postgresql:///shop?host={cli.folder}", code=1).err
