import json
import shutil
import tarfile
from pathlib import Path

import pytest
from support import wait_until, write

EXAMPLES = Path(__file__).parents[2] / "runners_example"


@pytest.fixture
def data(cli):
    """The examples, copied into the test's folder; gives the folder that they write to."""
    shutil.copytree(EXAMPLES, cli.folder / "runners", ignore=shutil.ignore_patterns("data", ".runner"))
    return cli.folder / "runners/data"


def test_they_check_clean_and_greet(cli, data):
    cli("check", "--strict")
    assert cli("run", "--tag", "greet").out == "hello, world\n"
    assert not data.exists()


def test_the_daemon_runs_them_all(cli, data):
    cli("run", "--tag", "post", "--arg", "body=shipped")
    cli("enqueue", "--tag", "invoice", "--arg", "number=7", "--arg", "amount=19.9", "--arg", "due=2027-03-01")
    write(data / "inbox/monday.csv", "customer,amount\nada,12.50\nbo,1\nada,7.50\n")
    write(data / "inbox/bad.csv", "customer,amount\nada,lots\n")
    daemon = cli.daemon()
    assert int(daemon.expect("heartbeat")[-2:]) % 2 == 0
    made = ["reports/monday.json", "alerts/alerts.log", "outbox/message-1.txt", "invoices/7.txt"]
    wait_until(lambda: all((data / name).exists() for name in made))
    cli.stop(daemon)
    report, alerts, message, invoice = ((data / name).read_text() for name in made)
    assert json.loads(report) == {"ada": "20.00", "bo": "1"}
    assert "bad.csv, line 2" in alerts
    assert message == "shipped"
    assert invoice == "Invoice 7: 19.90, due 2027-03-01\n"
    assert json.loads((data / "metrics/disk.jsonl").read_text().splitlines()[0])["partial"] is True
    assert {path.name for path in cli.folder.iterdir()} == {"runners"}


def test_the_crontab_runs_its_commands(cli, data):
    write(data / "reports/monday.json", "{}")
    cli("run", "--handler", "Crontab.backup", "--handler", "Crontab.disk_report")
    with tarfile.open(data / "backups/reports.tar.gz") as archive:
        assert "reports/monday.json" in archive.getnames()
    assert len((data / "backups/disk.txt").read_text().splitlines()) == 2
