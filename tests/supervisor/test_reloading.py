import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from supervisor_helpers import SAY, pids, reloaded, said, says_again, ticker
from support import is_running, wait_until, write


def test_changed_new_and_removed_files_take_effect(cli):
    shop = cli.save(ticker("'one'"))
    daemon = cli.daemon("--reload")
    before = shop.stat()
    shop.write_text(shop.read_text().replace("one", "two"))
    os.utime(shop, ns=(before.st_atime_ns, before.st_mtime_ns))  # the same length, and the same second
    daemon.expect("two")
    cli.save(ticker("'new'", "Other"), "other.py")
    daemon.expect("Reloaded: 2 handlers")
    shop.unlink()
    daemon.expect("Reloaded: 1 handler")
    wait_until(lambda: daemon.out.split()[-5:] == ["new"] * 5)
    cli.stop(daemon)


def test_helpers_are_reloaded_however_they_are_imported(cli):
    write(cli.folder / "runners/_near.py", "WORD = 'a'")
    write(cli.folder / "runners/lib/far.py", "WORD = 'a'")
    cli.save(ticker("'=' + _near.WORD + far.WORD", imports="import _near; from runners.lib import far"))
    daemon = cli.daemon("--reload")
    write(cli.folder / "runners/_near.py", "WORD = 'b'")
    daemon.expect("=ba")
    write(cli.folder / "runners/lib/far.py", "WORD = 'b'")
    daemon.expect("=bb")


def test_code_outside_the_folders_reloads_even_within_one_second(cli):
    module = write(cli.folder / "pricing.py", "WORD = 'one'")
    cli.save(ticker("pricing.WORD", imports="import pricing"))
    daemon = cli.daemon()
    before = module.stat()
    module.write_text("WORD = 'two'")
    os.utime(module, ns=(before.st_atime_ns, before.st_mtime_ns))
    reloaded(daemon)
    says_again(daemon, "two")


def test_a_broken_edit_keeps_the_last_good_code(cli):
    cli.save(ticker("'good'"))
    daemon = cli.daemon("--reload", "--fail-fast")
    cli.save("def broken(:")
    assert "runners/shop.py:2: SyntaxError" in daemon.expect("The reload failed")
    cli.save("class Shop(Runner):\n @then('nowhere')\n def on_a(self): pass")
    assert "unknown tag 'nowhere'" in daemon.expect("The reload failed")
    seen = len(daemon.out)
    wait_until(lambda: "good" in daemon.out[seen:])
    cli.save(ticker("'mended'"))
    daemon.expect("mended")
    cli.stop(daemon)


def test_other_files_trigger_nothing(cli):
    cli.save(ticker("'one'"))
    daemon = cli.daemon("--reload")
    for name in (".runner/a.py", "__pycache__/a.py", ".#shop.py", "notes.txt", "data/output"):
        write(cli.folder / "runners" / name, "x")
    seen = daemon.out.count("one")
    wait_until(lambda: daemon.out.count("one") > seen + 12)
    assert "Reloading" not in daemon.err


def test_a_folder_that_a_deploy_replaces_is_still_followed(cli):
    cli.save(ticker("'one'"))
    daemon = cli.daemon("--reload", "--store", "state.db")
    shutil.rmtree(cli.folder / "runners")
    cli.save(ticker("'two'"))
    daemon.expect("two")
    cli.save(ticker("'three'"))
    daemon.expect("three")
    cli.stop(daemon)


def test_a_long_run_is_not_cut_off_and_holds_nothing_up(cli):
    cli.save("""
        import os
        class Old(Runner):
            @repeat(1)
            def long(self, ctx):
                print("begun")
                while not os.path.exists("release"):
                    assert ctx.sleep(0.01)
                print("old run finished")
    """)
    daemon = cli.start("periodic")
    daemon.expect("begun")
    cli.save(ticker("'new code'"))
    daemon.signal(signal.SIGHUP)
    daemon.expect("new code")
    (cli.folder / "release").touch()
    daemon.expect("old run finished")
    cli.stop(daemon)
    assert [run["state"] for run in cli.json("history", "Old.long")] == ["succeeded"]


def test_an_edit_that_fails_its_set_up_is_a_failed_reload(cli):
    source = """
        class Shop(Runner):
            @first_run
            def set_up(self): self.word = {}
            @periodic("50ms")
            def tick(self): print(self.word)
    """
    cli.save(source.format("'good'"))
    daemon = cli.daemon("--fail-fast")
    cli.save(source.format("oops"))
    daemon.signal(signal.SIGHUP)
    assert "Shop.set_up failed at start-up: NameError" in daemon.expect("The reload failed")
    seen = len(daemon.out)
    wait_until(lambda: "good" in daemon.out[seen:])
    cli.save(source.format("'mended'"))
    reloaded(daemon)
    wait_until(lambda: "mended" in daemon.out)
    cli.stop(daemon)


def test_status_tells_of_a_failed_reload_until_one_succeeds(cli):
    def errors():
        return [process["reload_error"] for process in cli.json("status")["processes"]]

    cli.save(ticker("'good'"))
    daemon = cli.daemon()
    cli.save("class Shop(Runner):\n @periodic('1h')\n def tick(self): pass\n @first_run\n def go(self): oops")
    daemon.signal(signal.SIGHUP)
    daemon.expect("The reload failed")
    assert "NameError" in wait_until(lambda: errors()[0])
    assert "last reload failed, so older code is running. Shop.go failed" in cli("status").out
    assert "50" in cli.json("status", "Shop.tick")["handlers"][0]["when"][0]
    cli("health")
    cli.save(ticker("'mended'"))
    reloaded(daemon)
    wait_until(lambda: errors() == [None])


ALERTING = f"""
    {SAY}
    class Alerts(Runner):
        @on_failure
        def alert(self, error): say("alert", error)
"""


@pytest.mark.parametrize(
    ("source", "reason"),
    [("def broken(:", "SyntaxError"), ("import os; os._exit(3)", "exited with code 3")],
)
def test_a_failed_reload_is_tried_and_reported_once(cli, source, reason):
    cli.save(ALERTING, "alerts.py")
    cli.save(ticker("'good'"))
    daemon = cli.daemon("--processes", "3", "--fail-fast")
    cli.save(source)
    daemon.signal(signal.SIGHUP)
    assert reason in wait_until(lambda: " ".join(*said(daemon, "alert") or [[]]))
    says_again(daemon, "good", 3)
    cli.stop(daemon)
    assert daemon.err.count("ERROR") == len(said(daemon, "alert")) == 1


@pytest.mark.parametrize(
    ("source", "stage"),
    [
        ("import time; print('stuck'); time.sleep(1000)", "importing"),
        (
            "class Shop(Runner):\n @first_run\n def go(self, ctx): print('stuck'); ctx.sleep(1000)",
            "setting up",
        ),
    ],
)
def test_a_start_that_is_stuck_yields_to_a_newer_edit(cli, source, stage):
    cli.save(ALERTING, "alerts.py")
    cli.save(ticker("'good'"))
    daemon = cli.daemon()
    cli.save(source)
    daemon.signal(signal.SIGHUP)
    daemon.expect("stuck")
    says_again(daemon, "good")
    cli.save(ticker("'mended'"))
    reloaded(daemon)
    assert stage in wait_until(lambda: " ".join(*said(daemon, "alert") or [[]]))
    cli.stop(daemon)


def test_keep_going_starts_without_a_broken_file_and_keeps_good_code_at_a_reload(cli):
    cli.save(ALERTING, "alerts.py")
    cli.save(ticker("'one'"))
    cli.save("def broken(:", "other.py")
    assert "other.py:2: SyntaxError" in cli.refusal("periodic")
    daemon = cli.daemon("--keep-going", "--fail-fast")
    assert "other.py:2:" in wait_until(lambda: " ".join(*said(daemon, "alert") or [[]]))
    wait_until(lambda: (health := cli.start("health")).wait() == 1 and "other.py" in health.out + health.err)
    cli.save(ticker("'two'"))
    reloaded(daemon)
    cli.save("def broken(:")
    daemon.signal(signal.SIGHUP)
    assert "shop.py:2" in daemon.expect("The reload failed")
    says_again(daemon, "two")
    cli.save(ticker("'three'"))
    cli.save("", "other.py")
    reloaded(daemon)
    wait_until(lambda: cli.start("health").wait() == 0)
    cli.stop(daemon)


@pytest.mark.parametrize("named_by", ["--dir", "PWD", "pyproject.toml"])
def test_a_swapped_link_is_followed_and_the_store_stays(cli, named_by):
    current = cli.folder / "current"

    def deploy(release):
        folder = cli.folder / release
        write(folder / "pyproject.toml", '[tool.runner]\ndir = "runners"' if "toml" in named_by else "")
        (folder / "runners").mkdir()
        cli.save(ticker(f"{release!r}, self.caller.store.location")).replace(folder / "runners/shop.py")
        (cli.folder / "next").symlink_to(folder)
        (cli.folder / "next").replace(current)

    deploy("one")
    if named_by == "--dir":
        daemon = cli.daemon("--dir", "current/runners", "--reload")
    else:
        daemon = cli.daemon("--store", "state.db", "--reload", cwd=current, env={"PWD": str(current)})
    says_again(daemon, "one")
    deploy("two")
    says_again(daemon, "two")
    assert said(daemon, "two")[0] == said(daemon, "one")[0]
    cli.stop(daemon)


@pytest.mark.parametrize("started_as", ["{current}/venv/bin/runner", "venv/bin/runner"])
def test_the_interpreter_is_found_through_a_swapped_link(cli, started_as):
    current = cli.folder / "current"
    for release in ("one", "two"):
        programs = cli.folder / release / "venv/bin"
        write(programs / "runner", "from runner.cli import main; main()")
        write(programs.parent / "pyvenv.cfg", f"home = {Path(sys.executable).resolve().parent}")
        (programs / "python").symlink_to(Path(sys.executable).resolve())
    current.symlink_to("one")
    cli.save(ticker("os.path.basename(os.path.dirname(os.path.realpath(sys.prefix)))"))
    # As a script's first line would: by the release's own path.
    run_script = "import os, sys; os.execv(sys.argv[1], sys.argv[1:])"
    script = started_as.format(current=current)
    daemon = cli.python(
        *("-c", run_script, cli.folder / "one/venv/bin/python", script),
        *("periodic", "--dir", cli.folder / "runners"),
        cwd=current if script == started_as else cli.folder,
        env={"PWD": str(current), "PYTHONPATH": os.pathsep.join(sys.path)},
    )
    says_again(daemon, "one")
    current.unlink()
    current.symlink_to("two")
    reloaded(daemon)
    says_again(daemon, "two")
    cli.stop(daemon)


def test_settings_and_standard_input_are_read_once(cli):
    settings = write(cli.folder / "pyproject.toml", "[tool.runner.arg]\nday = 2027-03-01")
    cli.save(
        f"{SAY}\nclass Shop(Runner):\n @first_run\n def go(self, day, n): say('got', day, n, sys.argv[1])"
    )
    with write(cli.folder / "input", '{"n": 7}').open() as stdin:
        daemon = cli.daemon("--args-file", "-", stdin=stdin)
    settings.write_text("[tool.runner]\nnonsense")
    reloaded(daemon)
    cli.stop(daemon)
    assert said(daemon, "got") == [["2027-03-01", "7", "periodic"]] * 2


def test_a_memory_store_outlasts_a_reload_and_not_the_command(cli):
    source = """
        class Shop(Runner):
            @first_run
            def go(self):
                self.caller.using(delay="1h").enqueue("later")
                print("jobs", self.caller.jobs.counts()["queued"])
            def on_later(self): pass
    """
    cli.save(source)
    (temporary := cli.folder / "temporary").mkdir()
    daemon = cli.daemon("--store", ":memory:", env={"TMPDIR": str(temporary)})
    reloaded(daemon)
    cli.stop(daemon)
    assert said(daemon, "jobs") == [["1"], ["2"]]
    assert not list(temporary.iterdir()) and not (cli.folder / "runners/.runner").exists()


def test_replaced_children_do_not_pile_up(cli):
    cli.save(f"""
        {SAY}
        class Shop(Runner):
            @first_run
            @thread
            def for_ever(self, ctx):
                say("begun", os.getpid())
                ctx.sleep(1000)
    """)
    daemon = cli.daemon()
    for _ in range(10):
        reloaded(daemon)
    assert [is_running(pid) for pid in pids(daemon, "begun", 11)] == [False] * 2 + [True] * 9
    cli.stop(daemon)


def test_a_burst_of_signals_ends_in_the_newest_code(cli):
    cli.save(ticker("'one'"))
    daemon = cli.daemon()
    daemon.signal(signal.SIGHUP)
    daemon.expect("Reloading")
    cli.save(ticker("'two'"))
    for _ in range(200):
        daemon.signal(signal.SIGHUP)
    says_again(daemon, "two")
    cli.stop(daemon)
    assert daemon.err.count("Reloading") < 10
