import json
import signal

import pytest
from support import write

GREETER = """
    class Shop(Runner):
        def on_greet(self, name="world"):
            print(f"hello, {name}")
"""


def test_it_greets_and_opens_no_store(cli):
    cli.save(GREETER)
    done = cli("run", "--tag", "greet", "--arg", "name=a=b")
    assert (done.out, done.err) == ("hello, a=b\n", "")
    assert not (cli.folder / "runners/.runner").exists()


def test_a_small_run_imports_nothing_heavy(cli):
    source = """
        import sys
        from runner import Runner
        class Shop(Runner):
            def on_greet(self, name="world"):
                print(*sys.modules)
    """
    write(cli.folder / "runners/shop.py", source)
    write(cli.folder / "pyproject.toml", '[project.scripts]\nrunner = "runner.cli:main"\n')
    loaded = set(cli("run", "--tag", "greet", "--arg", "name=x").out.split())
    assert "click" in loaded
    heavy = {"rich", "logging", "sqlite3", "msgspec", "tomllib", "json", "asyncio", "watchdog", "dateutil"}
    assert not loaded & heavy


def test_tags_and_names_run_once_each_by_priority_with_their_own_types(cli):
    cli.save("""
        import time
        class Shop(Runner):
            @on("a", "b")
            def both(self, n: int): print("both", repr(n))
            @priority(5)
            def untagged(self, n): print("untagged", repr(n))
            @on("b")
            @thread
            def late(self, ctx, n=0.5):
                time.sleep(0.1)
                ctx.log.info("late %r", n)
    """)
    done = cli("run", "--tag", "a", "--tag", "b", "--handler", "Shop.untagged", "--arg", "n=07")
    assert done.out == "untagged '07'\nboth 7\n"
    assert "Shop.late: late 7.0" in done.err


@pytest.mark.parametrize("mark", ["", "@thread"])
def test_a_failure_shows_the_users_own_traceback(cli, mark):
    cli.save(f"""
        class Shop(Runner):
            @then("second")
            def on_go(self): pass
            {mark}
            def on_second(self):
                raise UsageError("out of stock")
    """)
    error = cli("run", "--tag", "go", code=1).err
    assert "Shop.on_second failed" in error
    assert 'shop.py", line 7' in error
    assert error.count("File ") == 1


def test_a_missing_argument_stops_every_handler(cli):
    cli.save("""
        class Shop(Runner):
            def on_go(self): print("ran")
            @on("go")
            def second(self, size): pass
    """)
    assert "Shop.second needs the argument 'size'" in cli.refusal("run", "--tag", "go")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--tag", "gret"], "Did you mean 'greet'?"),
        (["run", "--tag", "Shop.on_greet"], "Use --handler"),
        (["run", "--handler", "Shop.greet"], "Did you mean 'Shop.on_greet'?"),
        (["run", "--tag", "greet", "--arg", "nmae=x"], "Did you mean 'name'?"),
        (["run", "--tag", "greet", "--arg", "name"], "expected NAME=VALUE"),
        (["run", "--tag", "greet", "--args-file", "none.json"], "none.json cannot be read"),
        (["run"], "Choices: 'greet'"),
        (["run", "--dir", "nowhere", "--tag", "greet"], "'nowhere' does not exist"),
        (["run", "--dir", "", "--tag", "greet"], "--dir is empty"),
        (["run", "--dir", ".", "--tag", "greet"], "There are no runners in '.'"),
        (["periodc"], "Did you mean 'periodic'?"),
        (["status", "postgresql://me:p@ss@db/shop", "postgresql://me:p@ss@db/shop"], "me:***@db/shop"),
    ],
)
def test_bad_usage_gets_one_clear_message(cli, arguments, message):
    cli.save(GREETER)
    assert message in cli.refusal(*arguments)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def broken(:", "runners/shop.py:2: SyntaxError"),
        ("import sys\nsys.exit(3)", "runners/shop.py:3: calls sys.exit(3)"),
        ("class A(Runner):\n def __init__(self):\n  1 / 0", "runners/shop.py:4: ZeroDivisionError"),
        ("class A(Runner):\n def __init__(self, db): pass", "give them defaults"),
        ("class A(Runner):\n @periodic('1M')\n def a(self): pass", "runners/shop.py:3: @periodic"),
    ],
)
def test_a_runner_that_does_not_load_is_named_with_its_line(cli, source, message):
    cli.save(source)
    assert message in cli.refusal("run", "--tag", "greet")


def test_folders_repeat_and_go_deeper_and_the_working_directory_is_importable(cli):
    write(cli.folder / "myapp.py", "NAME = 'app'")
    write(cli.folder / "difflib.py", "raise SystemExit('the standard library was shadowed')")
    cli.save(GREETER, "deep/shop.py")
    source = "import myapp, runner\nclass B(runner.Runner):\n def on_greet(self): print(myapp.NAME)"
    write(cli.folder / "more/b.py", source)
    folders = ["--dir", "runners", "--dir", "more", "--dir", "./more", "--recursive"]
    assert cli("run", *folders, "--tag", "greet").out == "hello, world\napp\n"
    assert "Did you mean" in cli.refusal("run", *folders, "--tag", "gret")
    write(cli.folder / "more/c.py", "import runner\nclass Shop(runner.Runner): pass")
    message = cli.refusal("run", *folders, "--tag", "greet")
    assert "deep/shop.py and " in message
    assert "more/c.py" in message


def test_a_handler_that_enqueues_gets_the_private_default_store(cli):
    cli.save("""
        class Shop(Runner):
            def on_go(self): self.caller.enqueue("later")
            def on_later(self): pass
    """)
    cli("run", "--tag", "go")
    assert [job["handler"] for job in cli.json("jobs", "list")] == ["Shop.on_later"]
    home = cli.folder / "runners/.runner"
    assert home.stat().st_mode & 0o777 == 0o700
    assert (home / ".gitignore").read_text() == "*\n"


def test_an_args_file_is_converted_by_annotation_and_yields_to_flags(cli):
    cli.save("""
        import datetime
        class Shop(Runner):
            def on_go(self, day: datetime.date, sizes, name): print(repr(day), sizes, name)
    """)
    content = json.dumps({"day": "2027-03-01", "sizes": [1, 2], "name": "file"}, indent=1)
    (cli.folder / "a.json").write_text(content, encoding="utf-8-sig", newline="\r\n")
    done = cli("run", "--tag", "go", "--args-file", "a.json", "--arg", "name=flag")
    assert done.out == "datetime.date(2027, 3, 1) [1, 2] flag\n"


def test_sigterm_lets_the_running_handler_finish_and_starts_no_other(cli):
    cli.save("""
        class Shop(Runner):
            def on_go(self, ctx):
                print("begun")
                ctx.sleep(1000)
                print("finished")
            @on("go")
            def second(self): print("second")
    """)
    program = cli.start("run", "--tag", "go")
    program.expect("begun")
    cli.stop(program, code=-signal.SIGTERM)
    assert program.out == "begun\nfinished\n"


def test_a_process_handler_runs_from_a_folder(cli):
    cli.save("""
        class Shop(Runner):
            @process
            def on_go(self, n: int): print(n * 2)
    """)
    assert cli("run", "--tag", "go", "--arg", "n=21").out == "42\n"


def test_an_ascii_locale_fails_no_handler(cli):
    cli.save("class Shop(Runner):\n def on_go(self): print('Zo\\xeb')")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert cli("run", "--tag", "go", env=ascii_only).out == "Zo\\xeb\n"
