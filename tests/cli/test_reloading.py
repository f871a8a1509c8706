import os
import shutil
import signal
from itertools import pairwise

from support import wait_until, write


def ticker(word, name="Shop", imports=""):
    return f"""
        {imports}
        class {name}(Runner):
            @periodic("50ms")
            @thread
            def tick(self): print({word})
    """


def reloaded(daemon):
    daemon.signal(signal.SIGHUP)
    daemon.expect("Reloaded")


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


def test_no_slot_is_lost_or_doubled(cli):
    cli.save("""
        import sys
        class Shop(Runner):
            @periodic("100ms", overlap="allow")
            @thread
            def tick(self, ctx):
                since, slot = (round(at.timestamp() * 10) for at in (ctx.since, ctx.scheduled_at))
                sys.stdout.write(f"{slot} {since}\\n")
    """)
    daemon = cli.daemon()
    for _ in range(15):
        reloaded(daemon)
        seen = len(daemon.out)
        wait_until(lambda seen=seen: len(daemon.out) > seen)
    cli.stop(daemon)
    periods = sorted(tuple(map(int, line.split())) for line in daemon.out.splitlines())
    assert len({slot for slot, _ in periods}) == len(periods)
    # On a busy machine slots merge, and then the run's period reaches back over them.
    assert all(since <= earlier for (earlier, _), (_, since) in pairwise(periods))


def test_a_scale_order_outlasts_reloads_of_a_worker(cli):
    cli.save("class Shop(Runner):\n def on_go(self): print('old')")
    worker = cli.daemon("--workers", "2", command="worker")

    def workers():
        return [process["workers"] for process in cli.json("status")["processes"]]

    cli("scale", "7")
    wait_until(lambda: workers() == [7])
    cli.save("class Shop(Runner):\n def on_go(self): print('new', self.caller.workers)")
    reloaded(worker)
    reloaded(worker)
    cli("enqueue", "--tag", "go")
    worker.expect("new 7")
    wait_until(lambda: workers() == [7])


def test_fifty_reloads_keep_no_old_code_threads_or_files(cli):
    cli.save("""
        import gc, os, threading
        class Shop(Runner):
            @periodic("1h")
            def hourly(self): pass
            @periodic("20ms")
            async def often(self): pass
            def on_count(self):
                kept = sum(isinstance(each, type) and each.__name__ == "Shop" for each in gc.get_objects())
                print("counts", kept, threading.active_count(), len(os.listdir("/dev/fd")))
    """)
    daemon = cli.daemon()

    def counts():
        cli("poke", "count")
        return [int(word) for word in daemon.expect("counts").split()[1:]]

    first = counts()
    for _ in range(50):
        reloaded(daemon)
    wait_until(
        lambda: all(now <= then + spare for now, then, spare in zip(counts(), first, (1, 3, 12), strict=True))
    )
    cli.stop(daemon)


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


def test_a_limit_holds_across_reloads_of_a_worker(cli):
    cli.save("""
        import os
        class Shop(Runner):
            @limit(1)
            def on_slow(self, ctx):
                print("slow began")
                while not os.path.exists("release"):
                    ctx.sleep(0.01)
            def on_quick(self): print("quick ran")
    """)
    worker = cli.daemon(command="worker")
    cli("enqueue", "--tag", "slow")
    cli("enqueue", "--tag", "slow")
    wait_until(lambda: "slow began" in worker.out)
    reloaded(worker)
    reloaded(worker)
    cli("enqueue", "--tag", "quick")
    worker.expect("quick ran")
    assert len(cli.json("jobs", "list", "--state", "queued")) == worker.out.count("slow began") == 1
    (cli.folder / "release").touch()
    wait_until(lambda: worker.out.count("slow began") == 2)
    cli.stop(worker)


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
