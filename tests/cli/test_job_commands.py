import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest
from support import write

SHOP = """
    from datetime import date
    class Shop(Runner):
        def on_bill(self, n: int, due: date | None = None):
            if n < 0:
                raise Fail("negative\\n\\x1b[2J")
            print("billed", n, repr(due))
            return n * 2
"""


@pytest.fixture
def shop(cli):
    cli.save(SHOP)
    return cli


def states(cli, *options):
    return {job["id"]: job["state"] for job in cli.json("jobs", "list", *options)}


def test_a_job_is_enqueued_worked_and_shown(shop):
    queued = shop("enqueue", "--tag", "bill", "--arg", "n=4", "--arg", "due=2027-03-01", "--label", "[b]\nx")
    assert queued.out == "Job 1 of Shop.on_bill is queued.\n"
    assert "No worker is alive" in queued.err
    assert "No worker can take 1 queued job of Shop.on_bill" in shop("status").out
    worked = shop("worker", "--drain")
    assert worked.out == "billed 4 datetime.date(2027, 3, 1)\n1 succeeded, 0 failed, 0 retrying\n"
    assert shop("status", "bill").out.count("\n  └ Jobs: 1 succeeded\n") == 1
    job = shop.json("jobs", "show", "1")
    assert (job["state"], job["result"], job["arguments"]) == ("succeeded", 8, {"n": 4, "due": "2027-03-01"})
    assert shop("jobs", "list").out.splitlines()[1].endswith(r'[b]\nx  n=4 due="2027-03-01"')


def test_the_options_of_using(shop):
    options = [
        "--queue",
        "mail",
        "--priority",
        "-3",
        "--key",
        "k",
        "--max-attempts",
        "2",
        "--tz",
        "Asia/Tokyo",
    ]
    command = ["enqueue", "--handler", "Shop.on_bill", "--arg", "n=1", *options, "--at", "2040-01-01 09:00"]
    [job] = shop.json(*command)
    wanted = {"queue": "mail", "priority": -3, "max_attempts": 2, "run_at": "2040-01-01T09:00:00+09:00"}
    assert wanted.items() <= job.items()
    assert shop.json(*command) == [job | {"created": False}]
    assert "not both" in shop.refusal(*command, "--delay", "5m")


def test_a_worker_takes_only_its_queues(shop):
    worker = shop.daemon("--queue", "mail", command="worker")
    assert "No worker is alive" in shop("enqueue", "--tag", "bill", "--arg", "n=1").err
    assert shop("enqueue", "--tag", "bill", "--arg", "n=2", env={"RUNNER_QUEUE": "mail"}).err == ""
    worker.expect("billed 2")
    shop.stop(worker)
    assert states(shop) == {1: "queued", 2: "succeeded"}


def test_lines_from_standard_input_as_windows_saves_them(shop):
    path = shop.folder / "jobs.jsonl"
    path.write_bytes(b'\xef\xbb\xbf{"n": 1}\r\n\r\n  \r\n{"n": 2, "due": "2027-03-02"}')
    with path.open() as stdin:
        done = shop("enqueue", "--tag", "bill", "--from-file", "-", "--arg", "due=2027-03-01", stdin=stdin)
    assert done.out == "Queued 2 jobs.\n"
    arguments = [job["arguments"] for job in shop.json("jobs", "list")]
    assert arguments == [{"n": 2, "due": "2027-03-02"}, {"n": 1, "due": "2027-03-01"}]


def test_a_file_may_hold_one_array(shop):
    path, command = shop.folder / "jobs.json", ("enqueue", "--tag", "bill", "--from-file", "jobs.json")
    path.write_bytes(b'\xef\xbb\xbf\r\n [\r\n  {"n": 1},\r\n  {"n": 2}\r\n]')
    assert shop(*command).out == "Queued 2 jobs.\n"
    for content, message in {
        '[{"n": 3}, 4]': "jobs.json, item 2: expected an object",
        '[{"n": 3}, {"n": "7"}]': "jobs.json, item 2: ",
        '\n[{"n": 3},\n{"n" 4}]': "line 3, column 6). Give one array",
    }.items():
        path.write_text(content)
        assert message in shop.refusal(*command)
    assert [job["arguments"] for job in shop.json("jobs", "list")] == [{"n": 2}, {"n": 1}]


def test_a_bad_line_is_named_and_nothing_is_stored(shop):
    faults = {
        b'{"n": 2': "not JSON",
        b"[2]": "got a list",
        b'{"m": 2}': "unknown argument 'm'",
        b"{}": "needs the argument 'n'",
        b'{"n": 2, "due": "soon"}': "'due' does not fit",
        b'{"n": "\xe9"}': "not UTF-8",
        b" " * (9 << 20): "over the limit",
    }
    shop("enqueue", "--tag", "bill", "--arg", "n=0")
    for line, message in faults.items():
        (shop.folder / "jobs.jsonl").write_bytes(b'{"n": 1}\n\n' + line + b'\n{"n": 3}\n')
        refusal = shop.refusal("enqueue", "--tag", "bill", "--from-file", "jobs.jsonl")
        assert "jobs.jsonl, line 3: " in refusal
        assert message in refusal
    assert states(shop) == {1: "queued"}


def test_failed_jobs_are_kept_retried_and_purged_only_on_request(shop):
    write(shop.folder / "jobs.jsonl", '{"n": -1}\n{"n": 2}\n{"n": 3}\n')
    shop("enqueue", "--tag", "bill", "--from-file", "jobs.jsonl")
    assert "Job 3 of Shop.on_bill is cancelled" in shop("jobs", "cancel", "99", "3", code=2).out
    assert "1 succeeded, 1 failed" in shop("worker", "--drain", code=1).out
    shown = shop("jobs", "show", "1").out
    assert 'shop.py", line' in shown
    assert "\n    \\x1b[2J" in shown
    assert "Only a failed or cancelled job" in shop.refusal("jobs", "retry", "2")
    stray = {f"RUNNER_{name}": "failed" for name in ("STATE", "STATES", "JOBS_PURGE_STATE", "QUEUE")}
    assert "Deleted 2 jobs" in shop("jobs", "purge", env=stray).out
    assert "--handler" in shop.refusal("jobs", "purge", "--state", "failed", "--handler", "")
    assert "Deleted 0 jobs" in shop("jobs", "purge", "--state", "FAILED", "--older-than", "1d").out
    shop("jobs", "retry", "--failed")
    assert states(shop) == {1: "queued"}


def test_export_is_private_overwrites_nothing_and_imports(shop):
    shop("enqueue", "--tag", "bill", "--arg", "n=1")
    shop("jobs", "export", "out.jsonl")
    export = shop.folder / "out.jsonl"
    assert export.stat().st_mode & 0o777 == 0o600
    first = export.read_text()
    assert "give --force" in shop.refusal("jobs", "export", "out.jsonl")
    assert export.read_text() == first
    assert "the store itself" in shop.refusal("jobs", "export", "runners/.runner/state.db", "--force")
    export.write_text("old")
    shop("jobs", "export", "out.jsonl", "--force")
    assert "Imported 1 job" in shop("jobs", "import", "out.jsonl", "--store", "new.db").out
    assert states(shop, "--store", "new.db") == {1: "queued"}
    assert len(shop("jobs", "export").out.splitlines()) == len(first.splitlines())


@pytest.mark.parametrize(
    "command", ["status", "history", "jobs list", "jobs purge", "jobs export x", "poke", "pause", "ui"]
)
def test_a_command_that_reads_creates_no_store(shop, command):
    assert "There is no store at" in shop.refusal(*command.split())
    assert [path.name for path in shop.folder.rglob("*")] == ["runners", "shop.py"]


def test_a_store_that_cannot_serve_is_refused(shop):
    notes = write(shop.folder / "notes.txt", "not a store\n" * 100)
    assert "is not a runner store" in shop.refusal("status", "--store", notes)
    assert "is not a runner store" in shop.refusal("periodic", "--store", notes)
    assert notes.read_text() == "not a store\n" * 100
    assert "one process only" in shop.refusal(
        "enqueue", "--tag", "bill", "--arg", "n=1", "--store", ":memory:"
    )
    write(shop.folder / "runners/.runner", "in the way")
    assert "--store" in shop.refusal("periodic")


def test_no_password_reaches_the_output(shop):
    url = f"postgresql://me:hunter2@/shop?host={shop.folder}"  # no server listens in the test's folder
    for command in ("status", "health", "worker"):
        program = shop.start(command, env={"RUNNER_STORE": url})
        assert program.wait() in (1, 2)
        assert "hunter2" not in program.out + program.err
        assert "Traceback" not in program.err


def test_the_same_commands_work_on_postgresql(shop, postgres_url):
    env = {"RUNNER_STORE": postgres_url}
    shop("enqueue", "--tag", "bill", "--arg", "n=4", env=env)
    assert "1 succeeded" in shop("worker", "--drain", env=env).out
    assert shop.json("status", env=env)["queues"]["default"]["succeeded"] == 1


def test_a_drain_draws_its_progress_on_a_terminal(cli):
    cli.save("import sys\nclass Shop(Runner):\n def on_wait(self): sys.stdin.read()")
    cli("enqueue", "--tag", "wait")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "runner", "worker", "--drain"]
    env = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, cwd=cli.folder, env=env, stdin=subprocess.PIPE, stderr=theirs) as worker:
        os.close(theirs)
        drawn = b""
        while b"0 succeeded, 0 failed" not in drawn:
            drawn += os.read(ours, 4096)
        worker.stdin.close()
        with suppress(OSError):  # how Linux says that the other end has closed
            while os.read(ours, 4096):
                pass
    os.close(ours)
    assert "━".encode() in drawn
    assert worker.returncode == 0


def test_keys_and_meta(shop):
    command = ["enqueue", "--tag", "bill", "--key", "k", "--meta", "tenant=a=b", "--arg"]
    shop(*command, "n=1")
    assert "Say --replace for" in shop.refusal(*command, "n=2")
    assert "no other was added" in shop(*command, "n=3", "--no-replace").out
    assert "now has these arguments" in shop(*command, "n=4", "--replace").out
    job = shop.json("jobs", "show", "1")
    assert (job["arguments"], job["meta"]) == ({"n": 4}, {"tenant": "a=b"})
    assert "waiting for   No live worker has Shop.on_bill" in shop("jobs", "show", "1").out


def test_filters_find_count_retry_and_cancel(shop):
    write(shop.folder / "jobs.jsonl", '{"n": -11}\n{"n": -12}\n{"n": -13}\n')
    shop("enqueue", "--tag", "bill", "--from-file", "jobs.jsonl", "--label", "import")
    shop("worker", "--drain", code=1)
    assert "--before 2" in shop("jobs", "list", "--limit", "2").err
    assert states(shop, "--label", "import", "--before", "2") == {1: "failed"}
    assert shop("jobs", "count", "--error", "negative").out == "3\n"
    assert shop("jobs", "retry", "--search", "-12").out == "Queued 1 job again.\n"
    assert "--all" in shop.refusal("jobs", "cancel")
    assert "Cancelled 1 job" in shop("jobs", "cancel", "--label", "import").out
    assert states(shop) == {1: "failed", 2: "cancelled", 3: "failed"}


def test_enqueue_needs_no_code_once_a_worker_has_been_there(shop):
    shop("worker", "--drain", "--store", "jobs.db")
    (shop.folder / "runners").rename(shop.folder / "elsewhere")
    command = ["enqueue", "--store", "jobs.db", "--tag", "bill"]
    shop(*command, "--arg", "n=4", "--arg", "due=Mar 1, 2027")
    assert "not a valid integer" in shop.refusal(*command, "--arg", "n=four")
    assert "Did you mean 'due'" in shop.refusal(*command, "--arg", "n=4", "--arg", "dew=1")
    assert "There is no store" in shop.refusal("enqueue", "--store", "typo.db", "--tag", "bill")
    worked = shop("worker", "--drain", "--store", "jobs.db", "--dir", "elsewhere")
    assert worked.out.startswith("billed 4 datetime.date(2027, 3, 1)\n")


def test_a_drain_says_which_limit_it_waits_at_and_a_tag_finds_those_jobs(cli):
    cli.save("""
        class Mail(Runner):
            @limit(rate="1/h")
            def on_send(self, n: int): ...
    """)
    cli("enqueue", "--tag", "send", "--from-file", write(cli.folder / "three", '{"n": 1}\n' * 3))
    worker = cli.start("worker", "--drain")
    worker.expect("Waiting for 2 jobs of Mail.on_send, which is at its limit of 1 in 1 h")
    assert "Cancelled 2 jobs" in cli("jobs", "cancel", "--handler", "send", "--state", "queued").out
    worker.kill()
    assert "Did you mean 'Mail.on_send'" in cli("jobs", "count", "--handler", "Mail.on_snd").err
