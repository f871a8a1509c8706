import json

import pytest
from support import write

FAILING = """
    class Shop(Runner):
        @periodic("50ms")
        def fail(self, ctx):
            ctx.log.info("one\\n2027-01-01 00:00:00 ERROR forged", extra={"ratio": float("nan")})
            raise OSError("disk\\n2027-01-01 00:00:00 INFO forged \\x1b[2J")
        @on_failure
        def alert(self, handler):
            print("alert for", handler)
"""


def started(cli, *arguments, first="begun"):
    program = cli.start("periodic", *arguments)
    program.expect(first)
    return program


def test_it_fires_on_boundaries_on_the_thread_that_built_the_runner(cli):
    cli.save("""
        import sqlite3
        class Shop(Runner):
            def __init__(self):
                self.db = sqlite3.connect(":memory:")
            @periodic("250ms")
            def tick(self, ctx, factor: int):
                print(f"tick {ctx.scheduled_at:%f%z}", *self.db.execute("SELECT ? * 2", [factor]))
    """)
    daemon = cli.daemon("--arg", "factor=21", "--tz", "Asia/Tokyo")
    daemon.expect("tick")
    cli.stop(daemon)
    assert set(daemon.out.splitlines()) <= {f"tick {ms:03}000+0900 (42,)" for ms in (0, 250, 500, 750)}
    assert f"The store is {cli.folder.resolve()}/runners/.runner/state.db" in daemon.err


def test_errors_are_logged_beside_on_failure_and_forge_nothing(cli):
    cli.save(FAILING)
    daemon = started(cli, first="alert for Shop.fail")
    daemon.expect("alert for Shop.fail")
    cli.stop(daemon)
    assert "ERROR   Shop.fail failed" in daemon.err
    assert 'shop.py", line 6' in daemon.err
    assert "\x1b" not in daemon.err
    assert not any(line.startswith("2027-01-01") for line in daemon.err.splitlines())


def test_json_logs_and_fail_fast(cli):
    cli.save(FAILING)
    lines = cli("periodic", "--log-format", "JSON", "--fail-fast", code=1).err.splitlines()
    records = [json.loads(line, parse_constant=pytest.fail) for line in lines]
    said, failed = (record for record in records if record.get("handler") == "Shop.fail")
    assert said["run_id"] == failed["run_id"]
    assert failed["error"].startswith("OSError: disk\n")
    assert "shop.py" in failed["traceback"]


@pytest.mark.parametrize(
    ("marks", "body", "code"),
    [("@thread", "self.caller.stop()", 0), ("@max_failures(2, stop=True)", "1 / 0", 1)],
)
def test_a_handler_can_end_the_daemon(cli, marks, body, code):
    cli.save(f"class Shop(Runner):\n @periodic('20ms')\n {marks}\n def go(self): {body}")
    assert "Stopped" in cli("periodic", code=code).err


def test_what_cannot_start_exits_2_and_leaves_no_store(cli):
    cli.save("class Shop(Runner):\n @periodic(1)\n def go(self, size): pass")
    assert "needs the argument 'size'" in cli.refusal("periodic")
    assert "does not exist" in cli.refusal("periodic", "--dir", "nowhere", "--reload")
    assert sorted(path.name for path in cli.folder.rglob("*")) == ["runners", "shop.py"]


@pytest.mark.parametrize("when", ["on import", "in a handler"])
@pytest.mark.parametrize(
    "call",
    [
        "dictConfig({'version': 1})",
        "dictConfig({'version': 1, 'root': {'handlers': [], 'level': 'CRITICAL'}})",
        "fileConfig('logging.ini')",
    ],
)
def test_configuring_logging_silences_no_error(cli, when, call):
    sections = "[loggers]", "keys=root", "[handlers]", "keys=", "[formatters]", "keys=", "[logger_root]"
    write(cli.folder / "logging.ini", "\n".join([*sections, "handlers="]))
    cli.save(f"""
        from logging.config import dictConfig, fileConfig
        {call if when == "on import" else ""}
        class Shop(Runner):
            @first_run
            def set_up(self): {call if when == "in a handler" else "pass"}
            @periodic("20ms")
            def go(self): 1 / 0
    """)
    lines = cli("periodic", "--fail-fast", "--log-format", "json", code=1).err.splitlines()
    assert any("ZeroDivisionError" in json.loads(line).get("traceback", "") for line in lines)


def test_an_error_that_stops_the_daemon_is_logged_with_its_traceback(cli):
    cli.save("class Shop(Runner):\n @periodic('20ms')\n @max_failures(1, stop=True)\n def go(self): 1 / 0")
    records = map(json.loads, cli("periodic", "--log-format", "json", code=1).err.splitlines())
    [record] = (each for each in records if each["message"] == "Stopped by an error")
    assert record["error"].startswith("ZeroDivisionError")
    assert 'shop.py", line 5' in record["traceback"]


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--processes", "0", "1<=x<=256"),
        ("--coroutines", "100001", "1<=x<=100000"),
        ("--max-memory", "512", 'a size with its unit, such as "512M"'),
        ("--max-memory", "0G", "a size"),
    ],
)
def test_bad_numbers_are_refused(cli, flag, value, message):
    assert message in cli.refusal("worker", flag, value)


def test_the_largest_numbers_that_the_flags_take_are_ones_that_the_caller_takes(cli):
    cli.save(
        "class Shop(Runner):\n @first_run\n def go(self): print(self.caller.workers); self.caller.stop()"
    )
    assert cli("periodic", "--workers", "1000", "--coroutines", "100000").out == "1000\n"
    assert cli("periodic").out == "10\n"
