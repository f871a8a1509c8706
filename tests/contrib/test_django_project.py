"""Finding runners, choosing the store, `manage.py runner`, and enqueuing inside transactions."""

import json
import signal

import pytest


def test_a_job_exists_only_if_its_transaction_commits(project_on_each):
    project_on_each.run("""
        from contextlib import suppress
        from asgiref.sync import async_to_sync
        from django.db import transaction
        from django.test import Client
        from runner import UsageError
        from runner.contrib.django import caller

        def orders():
            return sorted(job.arguments["order"] for job in caller.jobs.list())

        client = Client(HTTP_HOST="localhost")
        assert client.post("/buy/piano").status_code == 400
        assert orders() == []
        bought = client.post("/buy/lamp").json()["order"]
        assert orders() == [bought]

        with transaction.atomic():
            (kept,) = caller.enqueue("ship", order=10)
            with suppress(KeyError), transaction.atomic():
                caller.enqueue("ship", order=11)
                caller.enqueue_many("ship", [{"order": 12}])
                async_to_sync(caller.aenqueue)("ship", order=13)
                raise KeyError
            assert caller.enqueue_many("ship", ({"order": each} for each in (14, 15))) == 2
            with suppress(UsageError):
                caller.enqueue("ship", ordr=16)
                raise AssertionError("a bad job is refused at once, not at the commit")
            assert orders() == [bought]
        assert orders() == [bought, 10, 14, 15]
        assert caller.jobs.get(kept.id).arguments == {"order": 10}
    """)
    assert project_on_each.manage("runner", "worker", "--drain").out.count("is on its way") == 4


def test_on_postgres_the_job_is_part_of_the_transaction(project, postgres_url):
    project.use_postgres(postgres_url)
    project.run("""
        from django.db import connection, transaction
        from runner.contrib.django import caller

        seen = []
        with transaction.atomic():
            transaction.on_commit(lambda: seen.extend(caller.jobs.list()))
            (job,) = caller.enqueue("ship", order=1)
            assert job.id
        assert seen == [job]
        assert connection.settings_dict["PASSWORD"] not in caller.store.location
    """)
    assert not list(project.folder.glob("*.sqlite3"))


def test_a_job_waits_for_every_open_transaction(project):
    project.set("DATABASES['other'] = DATABASES['default'] | {'NAME': BASE_DIR / 'other.sqlite3'}")
    project.set("RUNNER = {'store': BASE_DIR / 'chosen.db'}")
    program = project.run("""
        from django.db import transaction
        from runner import UsageError
        from runner.contrib.django import caller

        for undone in ("default", "other", None):
            with transaction.atomic("other"):
                with transaction.atomic():
                    (job,) = caller.enqueue("ship", order=1)
                    transaction.set_rollback(undone == "default")
                transaction.set_rollback(undone == "other", "other")
                try:
                    job.id
                except UsageError as error:
                    print(job, error)
        assert caller.jobs.list() == [job]
        assert caller.store.location.endswith("chosen.db")
    """)
    assert program.out.count("stored only when its atomic() block commits") == 3


def test_the_command_finds_the_project_from_any_folder(project, tmp_path_factory):
    elsewhere = {"cwd": tmp_path_factory.mktemp("elsewhere")}
    project.write("more/other_settings.py", "from settings import *\nINSTALLED_APPS += ['depot']")
    project.write("more/depot/__init__.py", "")
    project.write("more/depot/runners/__init__.py", "from shop.runners import Shop")
    project.write(
        "more/depot/runners/stock.py",
        """
        from runner import Runner, first_run

        class Stock(Runner):
            @first_run
            def count(self):
                print("counted in", self.caller.zone)
        """,
    )
    project.set("TIME_ZONE = 'Asia/Tokyo'")
    options = ("--settings=other_settings", "--pythonpath", project.folder / "more")
    listed = project.manage("runner", "list", "--json", *options, **elsewhere).out
    assert "Stock.count" in listed and "Shop.on_ship" in listed
    daemon = project.start("runner", "periodic", *options, **elsewhere)
    daemon.expect("counted in Asia/Tokyo")
    daemon.signal(signal.SIGTERM)
    assert daemon.wait() == 0
    assert (project.folder / "runner.sqlite3").exists()
    assert not list(elsewhere["cwd"].iterdir())


def test_the_command_has_its_own_help_and_works_through_call_command(project):
    assert "manage.py runner" in project.manage("runner", "--help").out
    program = project.run("""
        from django.core.management import CommandError, call_command

        call_command("runner", "enqueue", "--tag", "ship", "--arg", "order=7")
        call_command("runner", "jobs", "list", "--json")
        try:
            call_command("runner", "enqueue", "--tag", "shpi")
        except CommandError as error:
            assert error.returncode == 2
        else:
            raise AssertionError
    """)
    assert json.dumps("Shop.on_ship") in program.out


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("RUNNER = {'stor': 'x'}", "Did you mean 'store'"),
        ("RUNNER = 'postgresql://u:secret@h/d'", "expected a dict, got a str"),
        ("RUNNER = {'workers': 0}", "settings.RUNNER: workers"),
        ("RUNNER = {'database': 'defalt'}", "Did you mean 'default'"),
        ("INSTALLED_APPS += ['twin']", "in shop.runners and twin.runners"),
        ("INSTALLED_APPS += ['broken']", "No module named 'nowhere'"),
    ],
)
def test_bad_settings_are_refused_at_start_up(project, setting, message):
    project.write("twin/runners.py", "import runner\nclass Shop(runner.Runner): ...")
    project.write("broken/runners.py", "import nowhere")
    project.set(setting)
    said = project.manage("check", code=1).err
    assert message in said and "secret" not in said


def test_a_key_in_use_costs_a_transaction_no_other_job(project_on_each):
    project_on_each.run("""
        from contextlib import suppress
        from django.db import transaction
        from runner import KeyInUse
        from runner.contrib.django import caller

        caller.using(key="a").enqueue("ship", order=1)
        with transaction.atomic():
            with suppress(KeyInUse):
                caller.using(key="a").enqueue("ship", order=2)
                raise AssertionError("it is refused at once")
            caller.using(key="b").enqueue("ship", order=3)
            with suppress(KeyInUse):
                caller.using(key="b").enqueue("ship", order=4)
            caller.enqueue("ship", order=5)
        assert [job.arguments["order"] for job in caller.jobs.list()] == [5, 3, 1]
    """)


def test_a_schedule_changes_only_if_its_transaction_commits(project_on_each):
    project_on_each.run("""
        from django.db import transaction
        from runner.contrib.django import caller

        caller.schedules.set("old", "ship", every="1h", args={"order": 1})
        for is_undone, names in ((True, ["old"]), (False, ["new"])):
            with transaction.atomic():
                assert caller.schedules.set("new", "ship", every="1h", args={"order": 2}).next_at
                assert caller.schedules.delete("old")
                transaction.set_rollback(is_undone)
            assert [each.name for each in caller.schedules.list()] == names
    """)
