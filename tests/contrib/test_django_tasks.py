"""The back end for `django.tasks`, against Django's documented contract."""

import pytest

pytest.importorskip("django.tasks", reason="needs Django 6, and so Python 3.12")

SETTING = "TASKS = {'default': {'BACKEND': 'runner.contrib.django.Backend', 'QUEUES': ['default', 'mail']}}"
TASKS = """
    from django.tasks import task
    from shop.models import Order

    ran = []

    class Refused(Exception): ...

    @task
    def add(a, b=0):
        ran.append(a)
        return a + b, "sum"

    @task(takes_context=True)
    def about(context):
        result = context.task_result
        stored = about.get_result(result.id)
        return [context.attempt, result.id, result.status, stored.status]

    @task
    async def count():
        return await Order.objects.acount()

    @task
    def die():
        import os

        os._exit(1)

    @task
    def refuse(how):
        if how == "result":
            return object()
        raise Refused("first line\\nValueError: second line") from KeyError(1)
"""
TESTS = """
    from datetime import datetime, timedelta
    from django.tasks import TaskResultStatus as Status, default_task_backend as backend, signals, task
    from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
    from django.test import TestCase, override_settings
    from django.utils import timezone
    from runner.contrib.django import Backend, caller
    from shop import tasks
    from shop.models import Order

    def worked(result):
        caller.work(inline=True)
        result.refresh()
        return result

    def unmarked(): ...

    class Contract(TestCase):
        def test_a_result_from_ready_to_successful(self):
            result = tasks.add.enqueue(1, b=2)
            for each in (result, tasks.add.get_result(result.id)):
                self.assertEqual((each.status, each.args, each.kwargs), (Status.READY, [1], {"b": 2}))
                self.assertEqual((each.attempts, each.started_at, each.backend), (0, None, "default"))
                self.assertEqual((each.task, each.enqueued_at), (tasks.add, result.enqueued_at))
            self.assertLess(len(result.id), 64)
            self.assertEqual(worked(result).return_value, [3, "sum"])
            self.assertEqual((result.attempts, result.errors, result.is_finished), (1, [], True))
            self.assertTrue(result.enqueued_at <= result.started_at <= result.finished_at)
            self.assertEqual(result.last_attempted_at, result.started_at)

        def test_a_failure_is_final_and_names_its_class(self):
            for how, kind in (("raise", tasks.Refused), ("result", TypeError)):
                with self.assertLogs("django.tasks", "ERROR"):
                    result = worked(tasks.refuse.enqueue(how))
                (error,) = result.errors
                self.assertEqual((result.status, result.attempts), (Status.FAILED, 1))
                self.assertIs(error.exception_class, kind)
                self.assertIn(kind.__name__, error.traceback)
                self.assertRaises(ValueError, lambda: result.return_value)

        def test_a_cancelled_task_has_failed_without_an_attempt(self):
            result = tasks.add.enqueue(1)
            caller.jobs.cancel(caller.jobs.list()[0].id)
            self.assertEqual((worked(result).status, result.attempts), (Status.FAILED, 0))

        def test_context(self):
            result = worked(tasks.about.enqueue())
            self.assertEqual(result.return_value, [1, result.id, "RUNNING", "RUNNING"])

        def test_a_coroutine(self):
            Order.objects.create(item="lamp")
            self.assertEqual(worked(tasks.count.enqueue()).return_value, 1)

        async def test_the_async_calls(self):
            result = await tasks.add.aenqueue(1)
            await result.arefresh()
            self.assertEqual((await tasks.add.aget_result(result.id)).status, Status.READY)

        def test_priority_queue_and_run_after(self):
            tasks.ran.clear()
            later = tasks.add.using(run_after=timezone.now() + timedelta(hours=1))
            waiting = later.enqueue(0)
            tasks.add.using(queue_name="mail").enqueue(1)
            for priority in (-100, 100, 5):
                tasks.add.using(priority=priority).enqueue(priority)
            caller.work("default", inline=True)
            self.assertEqual(tasks.ran, [100, 5, -100])
            self.assertEqual(backend.get_result(waiting.id).task, later)

        @override_settings(USE_TZ=False, TIME_ZONE="Asia/Tokyo")
        def test_without_zones(self):
            now = datetime.now()
            result = worked(tasks.add.using(run_after=now).enqueue(1))
            self.assertEqual(backend.get_result(result.id).task.run_after, now)
            self.assertTrue(now <= result.enqueued_at <= result.finished_at <= datetime.now())

        def test_signals(self):
            heard = []

            def hear(sender, task_result, **details):
                heard.append((sender, task_result.status, Order.objects.count()))

            for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
                signal.connect(hear)
                self.addCleanup(signal.disconnect, hear)
            worked(tasks.add.enqueue(1))
            worked(tasks.count.enqueue())
            self.assertEqual(heard, [(Backend, each, 0) for each in ("READY", "RUNNING", "SUCCESSFUL")] * 2)

        def test_refusals(self):
            self.assertRaises(TypeError, tasks.add.enqueue, datetime.now())
            self.assertRaises(InvalidTask, tasks.add.using, queue_name="other")
            self.assertRaisesRegex(InvalidTask, "Put @task above", task(unmarked).enqueue)
            self.assertEqual(caller.jobs.list(), [])
            for unknown in ("", "7", "0" * 32, "\\0", None):
                self.assertRaises(TaskResultDoesNotExist, backend.get_result, unknown)
            self.assertRaises(TaskResultMismatch, tasks.count.get_result, tasks.add.enqueue(1).id)
"""


def test_the_contract(project):
    project.set(SETTING)
    project.write("shop/tasks.py", TASKS)
    project.write("shop/tests.py", TESTS)
    assert "Ran 10 tests" in project.manage("test").err


def test_a_worker_in_another_process_runs_what_was_committed(project_on_each):
    project_on_each.set(SETTING)
    project_on_each.write("shop/tasks.py", TASKS)
    project_on_each.run("""
        from django.core.management import call_command
        from django.db import transaction
        from runner.contrib.django import caller
        from shop import tasks

        with transaction.atomic():
            tasks.add.enqueue(1)
            transaction.set_rollback(True)
        with transaction.atomic():
            results = [tasks.add.enqueue(2, 3), tasks.count.enqueue()]
        call_command("runner", "worker", "--drain")
        for result in results:
            result.refresh()
        assert [result.return_value for result in results] == [[5, "sum"], 0]
        assert len(caller.jobs.list()) == 2
    """)


def test_a_task_whose_worker_dies_has_failed_and_is_not_run_again(project):
    project.set(SETTING)
    project.write("shop/tasks.py", TASKS)
    project.run("""
        from contextlib import suppress
        from django.core.management import CommandError, call_command
        from runner import JobFailed
        from runner.contrib.django import caller
        from shop import tasks

        result = tasks.die.enqueue()
        with suppress(CommandError):
            call_command("runner", "worker", "--drain")
        caller.work(drain=True)
        result.refresh()
        assert (result.status, result.attempts) == ("FAILED", 1)
        assert result.errors[0].exception_class is JobFailed
    """)
