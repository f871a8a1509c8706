import asyncio
import logging

import pytest
from calling_helpers import ask, declare
from support import is_running, wait_until

from runner import Caller, CommandError, HandlerTimeout, Runner, UsageError, timeout


def inside(body, *marks):
    with Caller(declare("plain", body, *marks)) as caller:
        return ask(caller)


def test_what_a_direct_call_knows(caplog):
    caplog.set_level(logging.INFO)
    first, second = inside(lambda ctx: ctx), inside(lambda ctx: ctx)
    assert (first.handler, first.attempt, first.cancelled) == ("Shop.on_x", 1, False)
    assert first.scheduled_at is first.since is first.job_id is None
    assert first.run_id != second.run_id
    first.log.info("%d orders", 3, extra={"mine": 1})
    [record] = caplog.records
    assert (record.message, record.handler, record.run_id) == ("3 orders", "Shop.on_x", first.run_id)
    assert record.mine == 1


def test_sleep_and_sh_are_awaited_in_a_coroutine():
    class Shop(Runner):
        async def on_x(self, ctx):
            return await ctx.sleep("1ms"), (await ctx.sh("echo hi")).stdout

    with Caller(Shop) as caller:
        assert ask(caller, "run") == ask(caller, "arun") == (True, "hi\n")


def test_sleep_and_sh_block_in_a_plain_handler_that_a_coroutine_calls():
    async def main():
        return inside(lambda ctx: (ctx.sleep("1ms"), ctx.sh("echo hi").stdout))

    assert asyncio.run(main()) == (True, "hi\n")


def test_a_list_is_run_as_it_is_and_a_string_in_a_shell(tmp_path):
    assert inside(lambda ctx: ctx.sh(["echo", "$HOME; *", tmp_path])).stdout == f"$HOME; * {tmp_path}\n"
    done = inside(lambda ctx: ctx.sh("cat; echo $A; pwd >&2", cwd=tmp_path, env={"A": "a"}, input="é "))
    assert (done.stdout, done.stderr) == ("é a\n", f"{tmp_path.resolve()}\n")


def test_a_failure_has_the_end_of_standard_error_and_none_of_the_arguments():
    with pytest.raises(CommandError) as caught:
        inside(lambda ctx: ctx.sh("KEY='very secret' sh -c 'seq 100000 >&2; exit 3' secret"))
    message = str(caught.value)
    assert message.startswith("Shop.on_x: the command 'sh' exited with code 3") and message.endswith("100000")
    assert caught.value.returncode == 3 and len(message) < 5000 and "secret" not in message


@pytest.mark.parametrize(
    ("command", "options", "kind"),
    [
        (["no-such-program"], {}, CommandError),
        ("echo \0", {}, CommandError),
        ("echo 'open", {}, CommandError),
        ([], {}, UsageError),
        (["sleep", 1], {}, UsageError),
        ("true", {"input": b"x"}, UsageError),
        ("true", {"env": {"PORT": 80}}, UsageError),
        ("true", {"timeout": 0}, UsageError),
    ],
)
def test_a_bad_command(command, options, kind):
    with pytest.raises(kind):
        inside(lambda ctx: ctx.sh(command, **options))


def test_a_timeout_ends_a_command_and_logs_nothing_more(caplog):
    with pytest.raises(HandlerTimeout, match="'sleep'"):
        inside(lambda ctx: ctx.sh("sleep 1000", timeout="20ms"))
    with Caller(declare("plain", lambda ctx: ctx.sh("sleep 1000"), timeout("50ms"))) as caller:
        with pytest.raises(HandlerTimeout):
            caller.run("x")
        wait_until(lambda: not caller.status()["Shop.on_x"].running)
    assert not caplog.records


@pytest.mark.parametrize("tag", ["plain", "awaited"])
def test_an_abandoned_command_dies_with_its_group(tmp_path, tag):
    file = tmp_path / "pid"
    command = "sleep 1000 & echo $! > new; mv new pid; wait"

    class Shop(Runner):
        def on_plain(self, ctx):
            ctx.sh(command, cwd=tmp_path)

        async def on_awaited(self, ctx):
            await ctx.sh(command, cwd=tmp_path)

    async def main():
        async with Caller(Shop) as caller:
            caller.on_error(lambda error: None)
            task = asyncio.create_task(caller.arun(tag))
            await asyncio.to_thread(wait_until, file.exists)
            task.cancel()

    asyncio.run(main())
    wait_until(lambda: not is_running(int(file.read_text())))
