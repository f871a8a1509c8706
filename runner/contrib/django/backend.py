"""The back end for `django.tasks`: each task is a job of the runner `django`.

Django wants a result's id at once, even inside a transaction that holds the job back. So the id is a random
text of our own, which is the job's key.
"""

from __future__ import annotations

import os
import re
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from inspect import iscoroutinefunction
from traceback import format_exception
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.core import checks
from django.tasks import Task, TaskContext, TaskResult, TaskResultStatus, task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import TaskError
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json
from django.utils.module_loading import import_string

from runner.contrib.django import project
from runner.declaring.base import Runner
from runner.declaring.decorators import on
from runner.jobs.job import Job

_STATUS = {
    "running": TaskResultStatus.RUNNING,
    "succeeded": TaskResultStatus.SUCCESSFUL,
    "failed": TaskResultStatus.FAILED,
    "cancelled": TaskResultStatus.FAILED,
}
# A failed job keeps only its traceback, so a note on the exception carries the rest.
_NOTE = "Raised as {} in worker {}"
_READ_NOTE = re.compile(r"Raised as (\S+) in worker (\S+)$", re.MULTILINE)


class Backend(BaseTaskBackend):
    supports_async_task = supports_defer = supports_get_result = supports_priority = True

    def enqueue(self, task: Task[Any, Any], args: Any, kwargs: Any) -> TaskResult[Any, Any]:
        self.validate_task(task)
        _import(task.module_path)  # as the worker will
        due = task.run_after
        if due is not None and timezone.is_naive(due):
            due = timezone.make_aware(due, timezone.get_default_timezone())
        call: dict[str, Any] = {
            "id": uuid.uuid4().hex,
            "path": task.module_path,
            "backend": self.alias,
            "queue_name": task.queue_name,
            "priority": int(task.priority),
            "run_after": due and due.isoformat(),
            "enqueued_at": datetime.now().astimezone().isoformat(),
            "args": normalize_json(args),
            "kwargs": normalize_json(kwargs),
        }
        project.caller().using(
            queue=task.queue_name,
            priority=int(task.priority),
            at=due,
            key=call["id"],
            label=task.module_path,
            max_attempts=1,  # Django's tasks are not written to be run twice
        ).enqueue("django.async_task" if iscoroutinefunction(task.func) else "django.task", call=call)
        result = _result(call, task)
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult[Any, Any]:
        is_ours = isinstance(result_id, str) and re.fullmatch("[0-9a-f]{32}", result_id)
        for job in project.caller().jobs.list(key=result_id) if is_ours else ():
            if job.handler in ("django.task", "django.async_task"):
                return _stored_result(job)
        raise TaskResultDoesNotExist(result_id)

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        from django.apps import apps

        if apps.is_installed("runner.contrib.django"):
            return []
        hint = 'Add "runner.contrib.django" to INSTALLED_APPS.'
        return [checks.Error(f"The task back end {self.alias!r} needs its app.", hint, id="runner.E001")]


class Tasks(Runner, name="django"):
    @on("django.tasks")
    def task(self, call: dict[str, Any]) -> dict[str, Any]:
        with _noting_errors():
            attempt = _Attempt(call)
            task_started.send(attempt.sender, task_result=attempt.result)
            try:
                return attempt.succeeded(attempt.result.task.call(*attempt.args, **attempt.result.kwargs))
            except BaseException as error:
                attempt.failed(error)
                raise
            finally:
                task_finished.send(attempt.sender, task_result=attempt.result)

    @on("django.tasks")
    async def async_task(self, call: dict[str, Any]) -> dict[str, Any]:
        with _noting_errors():
            attempt = _Attempt(call)
            # Receivers are plain functions, which may use the ORM.
            await sync_to_async(task_started.send)(attempt.sender, task_result=attempt.result)
            try:
                value = await attempt.result.task.acall(*attempt.args, **attempt.result.kwargs)
                return attempt.succeeded(value)
            except BaseException as error:
                attempt.failed(error)
                raise
            finally:
                await sync_to_async(task_finished.send)(attempt.sender, task_result=attempt.result)


class _Attempt:
    """The `TaskResult` that a running task and the receivers of its signals see."""

    def __init__(self, call: dict[str, Any]) -> None:
        now = timezone.now()
        self.result = result = replace(
            _result(call),
            status=TaskResultStatus.RUNNING,
            started_at=now,
            last_attempted_at=now,
            worker_ids=[_worker_id()],
        )
        self.sender = type(task_backends[result.backend])
        self.args: list[Any] = [
            *([TaskContext(task_result=result)] if result.task.takes_context else []),
            *result.args,
        ]

    def succeeded(self, value: object) -> dict[str, Any]:
        value = normalize_json(value)
        _set(self.result, status=TaskResultStatus.SUCCESSFUL, finished_at=timezone.now(), _return_value=value)
        return {"value": value, "worker": _worker_id()}

    def failed(self, error: BaseException) -> None:
        traceback = "".join(format_exception(error))
        self.result.errors.append(TaskError(exception_class_path=_class_path(error), traceback=traceback))
        _set(self.result, status=TaskResultStatus.FAILED, finished_at=timezone.now())


@contextmanager
def _noting_errors() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        error.add_note(_NOTE.format(_class_path(error), _worker_id()))
        raise


def _result(call: dict[str, Any], task: Task[Any, Any] | None = None) -> TaskResult[Any, Any]:
    """As it is when the task has just been enqueued."""
    task = task or _import(call["path"]).using(
        priority=call["priority"],
        queue_name=call["queue_name"],
        run_after=_local(call["run_after"] and datetime.fromisoformat(call["run_after"])),
        backend=call["backend"],
    )
    return TaskResult(
        task=task,
        id=call["id"],
        status=TaskResultStatus.READY,
        enqueued_at=_local(datetime.fromisoformat(call["enqueued_at"])),
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=call["args"],
        kwargs=call["kwargs"],
        backend=call["backend"],
        errors=[],
        worker_ids=[],
    )


def _stored_result(job: Job[Any]) -> TaskResult[Any, Any]:
    result, started_at = _result(job.arguments["call"]), _local(job.started_at)
    status = _STATUS.get(job.state, TaskResultStatus.READY)
    if status != TaskResultStatus.READY:
        _set(result, status=status, started_at=started_at, last_attempted_at=started_at)
        _set(result, finished_at=_local(job.finished_at))
    if status == TaskResultStatus.SUCCESSFUL:
        returned: Any = job.result
        _set(result, _return_value=returned["value"], worker_ids=[returned["worker"]])
    elif status == TaskResultStatus.FAILED:
        # There is no note if the job was cancelled, or its worker died.
        traceback = job.error or "The job was cancelled."
        path, worker = [("runner.errors.JobFailed", "unknown"), *_READ_NOTE.findall(traceback)][-1]
        result.errors.append(TaskError(exception_class_path=path, traceback=traceback))
        result.worker_ids.extend([worker] if job.attempts else [])
    return result


def _import(path: str) -> Task[Any, Any]:
    task = import_string(path)
    if not isinstance(task, Task):
        raise InvalidTask(f"{path} is no task, so a worker would not run it. Put @task above its `def`.")
    return task


def _set(result: TaskResult[Any, Any], **fields: object) -> None:
    for name, value in fields.items():
        object.__setattr__(result, name, value)  # it is frozen for its readers, not for its back end


def _local(moment: datetime | None) -> datetime | None:
    if moment is None or settings.USE_TZ:
        return moment
    return timezone.make_naive(moment, timezone.get_default_timezone())


def _class_path(error: BaseException) -> str:
    return f"{type(error).__module__}.{type(error).__qualname__}"


def _worker_id() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"
