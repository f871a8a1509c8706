"""`--app`: the command on a caller that the application builds."""

import signal

import pytest
from support import write

APP = """
    from runner import *

    class Shop(Runner):
        @periodic("50ms")
        def tick(self):
            print("tick {word}", self.caller.workers, flush=True)

        def on_greet(self, name: str = "you"):
            print("hello", name, flush=True)

    def wrap(ctx, call):
        print("around", ctx.handler, flush=True)
        return call()

    def create():
        caller = Caller(Shop, {options})
        caller.use(wrap)
        return caller

    caller = create()
    import atexit; atexit.register(caller.close)
    empty = Caller()
    password = "hunter2"
    def nothing(): pass
    async def later(): pass
    def broken(): raise KeyError("gone")
"""
OWN = ("--app", "shop.jobs:caller")


def save(cli, word="old", options="store='own.db', workers=3"):
    write(cli.folder / "shop" / "__init__.py", "")
    write(cli.folder / "draft", APP.format(word=word, options=options)).replace(cli.folder / "shop/jobs.py")


def test_commands_use_the_callers_handlers_middleware_and_store(cli):
    save(cli)
    assert cli("run", *OWN, "--tag", "greet").out == "around Shop.on_greet\nhello you\n"
    assert [each["name"] for each in cli.json("list", *OWN)] == ["Shop.tick", "Shop.on_greet"]
    assert [each["handler"] for each in cli.json("next", "--app", "shop.jobs:create")] == ["Shop.tick"]
    cli("enqueue", *OWN, "--tag", "greet", "--arg", "name=Ada")
    assert "around Shop.on_greet\nhello Ada\n" in cli("worker", *OWN, "--drain").out
    assert [job["state"] for job in cli.json("jobs", "list", *OWN)] == ["succeeded"]
    assert cli.json("status", *OWN)["store"] == str(cli.folder / "own.db")


def test_a_plain_caller_fires_its_schedules_and_follows_edits(cli):
    save(cli)
    daemon = cli.daemon(*OWN, "--reload")
    daemon.expect("tick old 3")
    save(cli, "new")
    daemon.expect("tick new 3")
    (cli.folder / "shop/jobs.py").write_text("caller = (")
    daemon.expect("The reload failed")
    daemon.expect("tick new 3")
    cli.stop(daemon)
    assert "shop/jobs.py:1: SyntaxError" in daemon.err


def test_flags_outrank_the_caller(cli):
    save(cli)
    daemon = cli.daemon(*OWN, "--workers", "5", "--store", "other.db")
    daemon.expect("tick old 5")
    cli.stop(daemon)
    assert (cli.folder / "other.db").exists()
    assert not (cli.folder / "own.db").exists()


def test_a_store_in_memory_outlasts_a_reload_and_is_refused_to_other_commands(cli):
    save(cli, options="store=':memory:'")
    daemon = cli.daemon(*OWN)
    daemon.signal(signal.SIGHUP)
    daemon.expect("Reloaded")
    cli.stop(daemon)
    assert "one process only" in cli.refusal("status", *OWN)


def test_as_a_setting_it_is_found_from_a_subfolder_and_yields_to_a_dir_flag(cli):
    save(cli, options="")
    cli.save("class Other(Runner):\n    def on_other(self): pass")
    write(cli.folder / "pyproject.toml", '[tool.runner]\napp = "shop.jobs:caller"')
    cli("enqueue", "--tag", "greet", cwd=cli.folder / "runners")
    assert cli.json("status")["store"] == str(cli.folder / ".runner" / "state.db")
    assert [each["name"] for each in cli.json("list", "--dir", "runners")] == ["Other.on_other"]
    assert "Give one of them" in cli.refusal("list", *OWN, "--dir", "runners")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("shop/jobs.py", "Try shop.jobs:caller"),
        ("shop.job:caller", "There is no module 'shop.job'"),
        ("shop.jobs:calller", "has no 'calller'. Did you mean 'caller'?"),
        ("shop.jobs:Shop", "Shop is the class Shop. Write caller = Caller(Shop)"),
        ("shop.jobs:password", "password is a value of type str."),
        ("shop.jobs:password.upper", "password.upper() gave a value of type str."),
        ("shop.jobs:nothing", "nothing() gave None"),
        ("shop.jobs:later", "later() gave a coroutine"),
        ("shop.jobs:broken", "shop/jobs.py:26: KeyError: 'gone'"),
        ("shop.jobs:empty", "the caller has no handlers"),
    ],
)
def test_a_wrong_app_says_what_it_found(cli, spec, words):
    save(cli)
    assert words in cli.refusal("periodic" if "Shop" in spec else "list", "--app", spec)
