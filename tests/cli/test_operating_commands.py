import re
import urllib.request

import pytest
from support import wait_until

BACKUP = """
    import time
    class Backup(Runner):
        @cron("@yearly")
        @on("backup")
        @max_failures(2)
        def nightly(self):
            raise OSError("no space \\x1b[31mleft")
        @cron("@yearly")
        @thread
        @timeout("50ms")
        def hang(self):
            time.sleep(1000)
"""


@pytest.fixture
def daemon(cli):
    cli.save(BACKUP)
    return cli.daemon("--grace", "0")


def handler(cli, name="Backup.nightly"):
    [found] = cli.json("status", name)["handlers"]
    return found


def test_status_and_history_say_whether_the_backup_ran_and_why_not(cli, daemon):
    assert cli("health").out == "Healthy.\n"
    [child] = cli.json("status")["processes"]
    assert f"Sent to the daemon {child['pid']}" in cli("poke", "backup").out
    wait_until(lambda: handler(cli)["failed"])
    shown = cli("status").out
    assert f"Alive: daemon {child['pid']}" in shown
    row = r"Backup.nightly +failed .* \d{4}-01-01 00:00:00 +0 +1 +0\n  └ OSError: no space \\x1b\[31mleft\n"
    assert re.search(row, shown), shown
    [run] = cli.json("history", "backup", "--since", "2 hours ago", "--state", "Failed")
    assert run["source"] == "poke"
    assert 'shop.py", line 8' in cli("history", "--run", run["id"]).out
    assert cli("history", "--since", "1 Jan 2999").out == "No runs match.\n"
    assert "Did you mean 'backup'?" in cli.refusal("history", "bakup")
    daemon.kill()
    assert "No daemon is alive" in cli("status").out


def test_health_gives_the_reason(cli, daemon):
    def is_unwell(reason):
        health = cli.start("health")
        return health.wait() == 1 and reason in health.out

    for _ in range(2):
        cli("poke", "backup")
        daemon.expect("Backup.nightly failed")
    wait_until(lambda: is_unwell("Backup.nightly has given up"))
    cli("resume", "backup")
    wait_until(lambda: not is_unwell("has given up"))
    cli("poke", "Backup.hang")
    wait_until(lambda: is_unwell("Backup.hang is past its timeout"))
    assert "(past its timeout)" in cli("status").out
    daemon.kill()
    assert is_unwell("No daemon is alive")
    assert cli.json("health", "--store", "none.db", code=1)["healthy"] is False


def test_orders_say_so_when_no_daemon_runs_and_a_pause_outlasts_a_restart(cli):
    cli.save("""
        class Shop(Runner):
            @periodic("20ms")
            def held(self): print("held")
            @periodic("20ms")
            def free(self): print("free")
    """)
    cli.stop(cli.daemon())
    assert "nothing was poked" in cli("poke", code=1).err
    assert "nothing was scaled" in cli("scale", "3", code=1).err
    assert "WHICH" in cli.refusal("poke", "")
    assert "No daemon is running" in cli("pause", "Shop.held").out
    daemon = cli.daemon()
    wait_until(lambda: daemon.out.count("free") > 3)
    assert "held" not in daemon.out
    assert handler(cli, "Shop.held")["paused"]
    cli("resume")
    daemon.expect("held")


def test_ui_prints_a_link_with_the_token_and_serves(cli, daemon):
    token = "a-token-that-is-long-enough"
    page = cli.start("ui", "--port", "0", env={"RUNNER_TOKEN": token})
    link = page.expect("http://127.0.0.1:")
    assert token in link
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(re.search(r"http://[\d.:]+", link)[0] + "/healthz") as answer:
        assert answer.status == 200
    cli.stop(page)
