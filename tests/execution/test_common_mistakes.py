"""Mistakes that would otherwise pass for success."""

import asyncio
import dataclasses
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from support import write

from runner import (
    Caller,
    CommandError,
    LoadError,
    PeriodicCaller,
    Runner,
    UsageError,
    cron,
    first_run,
    load_dir,
    on,
    on_failure,
    periodic,
    repeat,
    then,
)


@pytest.mark.parametrize(
    ("source", "fix"),
    [
        (
            "class Nightly:\n    @cron('@daily')\n    def go(self): ...",
            r"a.py:3: .*`class Nightly\(Runner\):`",
        ),
        ("@cron('@daily')\ndef go(): ...", "a.py:2: go is in no runner"),
    ],
)
def test_a_schedule_outside_any_runner_is_refused(tmp_path, source, fix):
    write(tmp_path / "a.py", f"from runner import cron\n{source}")
    with pytest.raises(LoadError, match=fix):
        load_dir(tmp_path)


def test_a_mixin_or_function_that_a_later_file_uses_is_no_stray(tmp_path):
    mixin = (
        "class Mixin:\n    @cron('@daily')\n    def go(self): ...\n@cron('@hourly')\ndef shared(self): ..."
    )
    write(tmp_path / "a.py", f"from runner import cron\n{mixin}")
    write(tmp_path / "b.py", "import a, runner\nclass B(a.Mixin, runner.Runner):\n    more = a.shared")
    assert [handler.name for handler in Caller(*load_dir(tmp_path)).handlers] == ["B.go", "B.more"]


def test_a_decorator_that_hides_the_marks_is_refused():
    def logged(method):
        return lambda self: method(self)

    class Nightly(Runner):
        @logged
        @cron("@daily")
        def go(self): ...

    with pytest.raises(UsageError, match=r"Nightly\.go: a decorator above its marks"):
        Caller(Nightly)


@pytest.mark.parametrize("parameters", ["", "name='x'", "ctx", "*, name"])
def test_a_method_without_self_is_refused(parameters):
    members = {}
    exec(f"def on_go({parameters}): ...", members)
    with pytest.raises(UsageError, match=r"A\.on_go lacks `self`"):
        Caller(type("A", (Runner,), {"on_go": members["on_go"]}))


def test_a_generator_is_refused_where_nothing_would_read_it():
    class Rows(Runner):
        def on_read(self):
            yield 1

        @then("read")
        def on_start(self): ...

        @then("sum")
        def on_stream(self):
            yield from (1, 2)

        def on_sum(self, result):
            self.total = sum(result)

    rows = Rows()
    with Caller(rows, store=":memory:") as caller:
        for refused in (lambda: caller.enqueue("read"), lambda: caller.run("start")):
            with pytest.raises(UsageError, match=r"Rows\.on_read yields"):
                refused()
        caller.run("stream")
        assert (list(caller.run("read")[0]), rows.total) == ([1], 3)


def test_a_coroutine_that_a_plain_method_returns_is_awaited():
    class Api(Runner):
        async def fetch(self, name):
            return name

        def on_get(self, name):
            return self.fetch(name)

    with Caller(Api) as caller:
        assert caller.run("get", name="a") == asyncio.run(caller.arun("get", name="a")) == ["a"]


def test_a_forgotten_await_fails_the_run(tmp_path):
    class Shell(Runner):
        async def on_forget(self, ctx):
            ctx.sh("true")
            await ctx.sleep(0)

        async def on_gather(self, ctx):
            self.kept = asyncio.create_task(ctx.sleep(0))
            return await asyncio.gather(ctx.sleep(0), ctx.sleep(0))

    with Caller(Shell) as caller:
        with pytest.raises(UsageError, match=r"Write `await ctx\.sh"):
            caller.run("forget")
        assert caller.run("gather") == [[True, True]]


def test_a_shell_line_does_not_blame_its_first_word():
    class Shell(Runner):
        def on_go(self, ctx):
            ctx.sh("cd . && false")

    with pytest.raises(CommandError, match="the shell line that starts 'cd' exited with code 1"):
        Caller(Shell).run("go")


def test_a_failing_alert_stops_nothing_and_is_recorded():
    class Flaky(Runner):
        @first_run
        def work(self):
            raise ValueError

        @repeat(1)
        def later(self):
            self.went_on = True

        @on_failure
        def alert(self, error):
            raise OSError("no mail today")

    flaky = Flaky()
    caller = PeriodicCaller(flaky, store=":memory:", queues=()).start()
    assert caller.wait() and caller.stop() and flaky.went_on
    (alert,) = caller.store.history.find("Flaky.alert")
    assert alert.state == "failed" and "no mail today" in alert.error


@dataclasses.dataclass
class Visit:
    times: list[datetime]


@pytest.mark.parametrize("fold", [0, 1])
def test_a_time_in_a_repeated_hour_is_enqueued_as_its_instant(fold):
    class Diary(Runner):
        def on_note(self, at: datetime, visit: Visit):
            return [at.timestamp(), visit.times[0].timestamp()]

    at = datetime(2027, 11, 7, 1, 30, fold=fold, tzinfo=ZoneInfo("America/New_York"))
    with Caller(Diary, store=":memory:") as caller:
        (job,) = caller.enqueue("note", at=at, visit=Visit([at]))
        caller.work(drain=True)
        assert job.wait() == [at.timestamp()] * 2


def test_waiting_for_a_job_on_the_loop_that_must_run_it_is_refused():
    class Api(Runner):
        @first_run
        async def ready(self):
            self.up.set()

        @on("fetch")
        async def fetch(self):
            return 1

    async def main():
        api = Api()
        api.up = asyncio.Event()
        caller = PeriodicCaller(api, store=":memory:")
        serving = asyncio.create_task(caller.serve())
        await api.up.wait()
        (job,) = caller.enqueue("fetch")
        with pytest.raises(UsageError, match="to_thread"):
            job.wait()
        assert await asyncio.to_thread(job.wait) == 1
        caller.stop()
        await serving

    asyncio.run(main())


@pytest.mark.parametrize(
    ("declare", "hint"),
    [
        (lambda: cron("0 9 * * * /bin/backup"), "Leave the command out"),
        (lambda: cron("0 0 9 * * mon"), "seconds first"),
        (lambda: cron("@daily", tz="PST"), "abbreviation is ambiguous"),
        (lambda: periodic(print), "needs parentheses"),
    ],
)
def test_a_habit_from_elsewhere_gets_its_own_hint(declare, hint):
    with pytest.raises(UsageError, match=hint):
        declare()
