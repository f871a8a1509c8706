"""`--notify` and `--heartbeat`, through the command, with a mail server and a webhook on loopback."""

import asyncio
import email
import email.policy
import json
import re
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import wait_until, write

from runner import Caller, Runner

pytest.importorskip("apprise")
smtp = pytest.importorskip("aiosmtpd.smtp")

SECRET = "s3cr3t-t0ken"


@pytest.fixture(autouse=True)
def own_surroundings(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def hook():
    class Requests(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.answer(server.messages, message)

        def do_GET(self):
            self.answer(server.fetches, self.path)

        def answer(self, received, item):
            status = server.status
            if status == 200:
                received.append(item)
            self.send_response(status)
            self.end_headers()

        def log_message(self, *details):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Requests) as server:
        server.messages, server.fetches, server.status = [], [], 200
        server.url = f"json://127.0.0.1:{server.server_port}/{SECRET}"
        server.ping = f"http://127.0.0.1:{server.server_port}/{SECRET}"
        server.titles = lambda: [each["title"].partition("] ")[2] for each in server.messages]
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def mailbox():
    class Mailbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    box, loop = Mailbox(), asyncio.new_event_loop()
    start = loop.create_server(lambda: smtp.SMTP(box, hostname="localhost", loop=loop), "127.0.0.1", 0)
    server = loop.run_until_complete(start)
    box.url = (
        f"mailto://127.0.0.1:{server.sockets[0].getsockname()[1]}?from=cron@example.org&to=ops@example.org"
    )
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    yield box
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    server.close()
    loop.close()


def test_a_crontabs_failure_and_recovery_reach_mail_and_a_webhook(cli, hook, mailbox):
    script = "echo '<b>dumping</b> @everyone'; printf 'disk \\033[31mfull\\n' >&2; test -e mended"
    write(cli.folder / "backup.sh", script)
    write(cli.folder / "tab", f"HOME={cli.folder}\n# Backup\n0 2 29 2 * sh backup.sh\n")
    cli("init", "--from-crontab", "tab")
    flags = ("--notify", mailbox.url, f"--notify={hook.url}", "--heartbeat", hook.ping)
    daemon = cli.daemon(*flags, "--log-level", "debug")
    family = ["ps", "-ww", "-o", "args=", "-p", str(daemon.pid)]
    title = subprocess.run(family, capture_output=True, text=True).stdout
    assert "periodic" in title
    assert "127.0.0.1" not in title
    cli("poke")
    wait_until(lambda: hook.messages and mailbox, "the failure")
    (run_id,) = re.findall(r"runner retry (\w+)", mailbox[0].get_content())
    assert cli("logs", "--run", run_id).out == "<b>dumping</b> @everyone\ndisk \\x1b[31mfull\n"
    (cli.folder / "mended").touch()
    cli("retry", run_id)
    assert "dumping" in cli("logs", "--job", "1", "--follow").out
    wait_until(lambda: len(hook.messages) == len(mailbox) == 2, "the recovery")
    cli.stop(daemon)

    failure, recovery = hook.messages
    assert (failure["type"], recovery["type"]) == ("failure", "success")
    assert "backup failed" in failure["title"]
    assert "disk \\x1b[31mfull" in failure["title"]
    assert "stdout: <b>dumping</b>" in failure["message"]
    for body in (failure["message"], mailbox[0].get_content()):
        output = body.partition(f"Output (runner logs --run {run_id}):")[2].splitlines()
        assert (output[1][:18], output[2]) == ("    <b>dumping</b>", "    disk \\x1b[31mfull")
    assert "@everyone" not in failure["message"]
    assert mailbox[0]["To"] == "ops@example.org"
    assert mailbox[0].get_content_type() == "text/plain"
    assert "stdout: <b>dumping</b>" in mailbox[0].get_content()
    assert mailbox[1]["Subject"].endswith("backup has recovered")
    assert hook.fetches == [f"/{SECRET}"]
    assert SECRET not in daemon.out + daemon.err
    stored = b"".join(
        path.read_bytes() for path in (cli.folder / "runners/.runner").glob("state.db*") if path.is_file()
    )
    assert SECRET.encode() not in stored


def test_daemons_tell_once_between_them_and_not_again_after_a_restart(cli, hook):
    cli.save("""
        import os
        class Shop(Runner):
            @periodic("50ms")
            def sync(self): raise OSError(f"down {os.environ.get('RUNNER_NOTIFY')}")
    """)
    settings = {"RUNNER_NOTIFY": hook.url}
    daemons = [cli.daemon(env=settings), cli.daemon("--processes", "2", env=settings)]
    wait_until(lambda: hook.messages)
    for daemon in daemons:
        cli.stop(daemon)
    daemon = cli.daemon(env=settings)
    daemon.expect("Shop.sync failed")
    cli.stop(daemon)
    assert hook.titles() == ["Shop.sync failed: OSError: down None"]


def test_a_crowd_of_failed_jobs_is_one_message_even_from_a_worker_that_exits(cli, hook):
    class Shop(Runner):
        def on_ship(self, order): ...

    cli.save("class Shop(Runner):\n    def on_ship(self, order): raise Fail('no carrier')")
    with Caller(Shop, store=cli.folder / "jobs.db") as caller:
        caller.enqueue_many("ship", ({"order": number} for number in range(300)))
    cli("worker", "--drain", "--store", "jobs.db", "--notify", hook.url, code=1)
    (title,) = hook.titles()
    assert title.startswith("Shop.on_ship failed")
    assert "no carrier" in title


def test_a_run_that_a_kill_cut_off_is_told(cli, hook):
    cli.save("""
        import os
        class Shop(Runner):
            @cron("0 2 29 2 *")
            def backup(self): os.kill(os.getpid(), 9)
    """)
    daemon = cli.daemon("--notify", hook.url)
    cli.start("poke")
    wait_until(lambda: hook.messages)
    cli.stop(daemon)
    assert hook.titles()[0].startswith("Shop.backup was interrupted")


def test_alerts_go_on_after_a_reload_and_under_fail_fast(cli, hook):
    cli.save("class Shop(Runner):\n    @cron('0 2 29 2 *')\n    def backup(self): raise OSError('full')")
    daemon = cli.daemon("--notify", hook.url, "--fail-fast")
    daemon.signal(signal.SIGHUP)
    daemon.expect("Reloaded")
    cli.start("poke")
    assert daemon.wait() == 1
    assert hook.titles() == ["Shop.backup failed: OSError: full"]


def test_a_daemon_that_cannot_start_says_so_once_and_then_that_it_runs(cli, hook):
    write(cli.folder / "pyproject.toml", f'[tool.runner]\nnotify = "{hook.url}"')
    cli.save("1 / 0")
    for _ in range(2):
        cli("periodic", code=2)
    cli.save("class Shop(Runner):\n    def on_ship(self): pass")
    daemon = cli.daemon()
    cli.save("[][0]")
    daemon.signal(signal.SIGHUP)
    daemon.expect("The reload failed")
    cli.stop(daemon)
    broken, mended, reload = hook.titles()
    assert "cannot start: runners/shop.py:2: ZeroDivisionError" in broken
    assert mended.endswith("has recovered")
    assert "failed to reload" in reload


def test_destinations_that_fail_harm_no_run_and_are_not_shown(cli, hook):
    hook.status = 503
    cli.save("""
        class Shop(Runner):
            @periodic("50ms")
            def sync(self): print("turn", flush=True); raise OSError("down")
    """)
    daemon = cli.daemon("--notify", hook.url, "--heartbeat", hook.ping, "--log-level", "debug")
    wait_until(lambda: "An alert did not reach" in daemon.err and "The heartbeat did not" in daemon.err)
    turns = daemon.out.count("turn")
    wait_until(lambda: daemon.out.count("turn") > turns)
    hook.status = 200
    cli.stop(daemon)
    assert daemon.err.count("answered with the status 503") >= 2
    assert SECRET not in daemon.err
    assert hook.titles() == ["Shop.sync failed: OSError: down"]


def test_no_heartbeat_goes_while_health_fails(cli, hook):
    cli.save("class Shop(Runner):\n    @cron('0 2 29 2 *')\n    def backup(self): pass")
    cli.stop(cli.daemon())
    worker = cli.daemon("--heartbeat", hook.ping, command="worker")
    assert "only workers" in cli("health", code=1).out
    cli.stop(worker)
    assert not hook.fetches


def test_check_sends_a_test_message_only_when_asked(cli, hook):
    cli.save("class Shop(Runner):\n    def on_ship(self): pass")
    settings = {"RUNNER_NOTIFY": hook.url}
    cli("check", env=settings)
    assert not hook.messages
    cli("check", "--notify", env=settings)
    assert hook.titles() == ["A test from runner check"]
    hook.status = 404
    assert "the status 404" in cli("check", "--notify", hook.url, code=1).out
    assert "has no URL" in cli.refusal("check", "--notify")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--notify", f"nosuch://{SECRET}"], "Cannot use the --notify URL"),
        (["--notify", f"mailto://me:{SECRET}@127.0.0.1?from=a@example.org&to=root"], "no whole mail address"),
        (["--notify", ""], "Cannot use the --notify URL"),
        (["--heartbeat", f"ftp://127.0.0.1/{SECRET}"], "must start https://"),
        ([f"json://127.0.0.1/{SECRET}"], "unexpected extra argument"),
    ],
)
def test_a_bad_url_is_refused_without_being_shown(cli, words, cause):
    refusal = cli.refusal("periodic", *words)
    assert cause in refusal
    assert SECRET not in refusal
