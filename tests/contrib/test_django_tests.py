"""A project's own tests."""

import textwrap

import psycopg

RUNNERS = """
    from runner import on, process, thread, timeout

    class Kinds(Runner):
        @timeout("1m")
        def on_count(self) -> int:
            return Order.objects.count()

        @on("count")
        @thread
        def threaded(self) -> int:
            return Order.objects.count()

        @on("count")
        @process
        def child(self) -> int:
            return Order.objects.count()

        @on("count")
        async def coroutine(self) -> int:
            return await Order.objects.acount()

        @process
        def on_look_around(self):
            from django.db import connection
            from runner.contrib.django import caller

            connection.ensure_connection()
            return connection.settings_dict["NAME"], caller.store.location
"""
TESTS = """
    from contextlib import suppress
    from django.db import connection, transaction
    from django.test import TestCase, TransactionTestCase
    from freezegun import freeze_time
    from runner.contrib.django import caller
    from shop.models import Order

    def orders():
        return sorted(job.arguments["order"] for job in caller.jobs.list(state="queued"))

    class EveryKind(TestCase):
        def test_sees_the_tests_transaction(self):
            Order.objects.create(item="lamp")
            jobs = caller.enqueue("count")
            caller.work(inline=True)
            self.assertEqual([job.wait(0) for job in jobs], [1] * 4)

        def test_a_child_stays_away_from_the_real_database_and_store(self):
            (seen,) = caller.run("look_around")
            self.assertEqual(seen, (connection.settings_dict["NAME"], ":memory:"))

        async def test_enqueues_from_a_coroutine(self):
            (job,) = await caller.aenqueue("ship", order=1)
            self.assertEqual(caller.jobs.list(), [job])

        def test_a_rollback_spares_other_jobs(self):
            (cancelled,) = caller.enqueue("ship", order=1)
            caller.jobs.cancel(cancelled.id)
            caller.using(key="k").enqueue("ship", order=2)
            with suppress(KeyError), transaction.atomic():
                caller.using(key="k").enqueue("ship", order=2)
                caller.enqueue_many("ship", [{"order": 3}])
                raise KeyError
            self.assertEqual([job.state for job in caller.jobs.list()], ["queued", "cancelled"])

        def test_a_rollback_undoes_replacements_and_changes_to_schedules(self):
            (job,) = caller.using(key="k", delay="1h").enqueue("ship", order=1)
            caller.jobs.send(job.id, "go")
            kept = caller.schedules.set("kept", "ship", every="1h", args={"order": 1})
            with suppress(KeyError), transaction.atomic():
                for order in (2, 3):
                    caller.using(key="k", replace=True, label="new").enqueue("ship", order=order)
                caller.schedules.set("new", "ship", every="1h", args={"order": 1})
                caller.schedules.pause("kept")
                caller.schedules.delete("kept")
                self.assertEqual(orders(), [3])
                raise KeyError
            self.assertEqual([each.record for each in caller.jobs.list()], [job.record])
            self.assertEqual([each.record for each in caller.schedules.list()], [kept.record])

        def test_a_delayed_job_comes_due_under_freezegun(self):
            order = Order.objects.create(item="lamp")
            with freeze_time() as frozen:
                caller.using(delay="1h").enqueue("ship", order=order.pk)
                self.assertEqual(caller.work(inline=True)["succeeded"], 0)
                frozen.tick(3600)
                self.assertEqual(caller.work(inline=True)["succeeded"], 2)

    class WithData(TestCase):
        @classmethod
        def setUpTestData(cls):
            for order in (0, 1):
                caller.using(key="k", replace=True).enqueue("ship", order=order)
            caller.schedules.set("hourly", "ship", every="1h", args={"order": 1})

        def test_one(self):
            self.assertTrue(caller.schedules.delete("hourly"))
            with self.captureOnCommitCallbacks(execute=True):
                caller.enqueue("ship", order=2)
            self.assertEqual(orders(), [1, 2])
            self.assertEqual(caller.work(inline=True)["succeeded"], 4)

        test_two = test_one

    class WithCommits(TransactionTestCase):
        def test_one(self):
            self.assertEqual(caller.jobs.list(), [])
            self.client.post("/buy/piano")
            order = self.client.post("/buy/lamp").json()["order"]
            self.assertEqual(orders(), [order])

        test_two = test_one
"""


def test_tests_work_their_jobs_inline_and_never_touch_the_real_store(project_on_each, request):
    project = project_on_each
    shop = (project.folder / "shop/runners.py").read_text()
    project.write("shop/runners.py", shop + textwrap.dedent(RUNNERS))
    project.write("shop/test_more.py", TESTS)
    assert "Ran 12 tests" in project.manage("test", "--noinput").err
    assert not list(project.folder.glob("runner.sqlite3*"))
    if "postgres_url" in request.fixturenames:
        with psycopg.connect(request.getfixturevalue("postgres_url")) as real:
            tables = "SELECT * FROM pg_tables WHERE schemaname NOT IN ('pg_catalog', 'information_schema')"
            assert real.execute(tables).fetchall() == []
