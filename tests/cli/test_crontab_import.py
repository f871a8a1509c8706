"""`runner init --from-crontab`, and what the file that it writes then does."""

import os
import pwd
import shutil
import subprocess
import sys

import pytest
from support import wait_until

ME = pwd.getpwuid(os.getuid())
CRONTAB = """\
MAILTO=ops@example.org
# m h dom mon dow command

# Nightly backup
30 2 * * * pg_dump shop | gzip > "/var/backups/shop-$(date +\\%F).sql.gz" && find /var/backups -name 'shop-*'
CRON_TZ=Asia/Tokyo
GREETING = "it's a value that is long enough to need a second line, once it stands in the file"
0 22 * * 1-5 mail -s "It's 10pm" joe%Joe,%%Where are your kids?%
@reboot cd /app && ./start
"""


def imported(cli, text, *options, name="crontab", code=0):
    path = cli.folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return cli("init", "--from-crontab", name, *options, code=code)


def test_the_file_is_private_passes_the_check_and_fires_when_cron_would(cli):
    done = imported(cli, CRONTAB)
    assert "with 3 handlers" in done.out
    assert "Line 1: MAILTO" in done.err
    assert (cli.folder / "runners/crontab.py").stat().st_mode & 0o077 == 0
    cli("check", "--strict")
    coming = cli("next", "--tz", "UTC", "--from", "2030-01-05 00:00", "--json").out
    assert "2030-01-05T02:30:00+00:00" in coming
    assert "2030-01-07T22:00:00+09:00" in coming
    assert "exists already" in cli.refusal("init", "--from-crontab", "crontab")


def test_the_files_pass_ruff(cli):
    pytest.importorskip("ruff")
    imported(cli, CRONTAB)
    imported(cli, f"@daily {ME.pw_name} true", name="cron.d/app")
    for command in (["check"], ["format", "--diff"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--isolated", "--no-cache", cli.folder / "runners"]
        assert subprocess.run(ruff).returncode == 0


def test_a_crontab_reads_the_same_however_it_was_saved(cli):
    imported(cli, CRONTAB)
    saved = "\ufeff" + CRONTAB.replace("30 2 * * * ", " 30\t2\t*  * *\t").rstrip().replace("\n", "\r\n")
    (cli.folder / "saved").write_bytes(saved.encode())
    with (cli.folder / "saved").open() as stdin:
        cli("init", "--from-crontab", "-", "--dir", "other", stdin=stdin)
    assert (cli.folder / "other/crontab.py").read_text() == (cli.folder / "runners/crontab.py").read_text()


@pytest.mark.parametrize("user", ["", ME.pw_name], ids=["own", "system"])
def test_a_command_gets_crons_environment_directory_and_input(cli, user):
    home = cli.folder / "home"
    home.mkdir()
    line = rf"@daily {user} false | env > env; cat > input; echo $0 100\% > said%a%b\%"
    imported(cli, f"HOME={home}\nA=$HOME\n# Look\n{line}", *["--system"] * bool(user))
    cli("run", "--handler", "Crontab.look", env={"SECRET": "ours"})
    variables = dict(line.split("=", 1) for line in (home / "env").read_text().splitlines())
    for set_by_the_shell in ("PWD", "SHLVL", "_"):
        variables.pop(set_by_the_shell, None)
    small = {"SHELL": "/bin/sh", "PATH": "/usr/bin:/bin", "LOGNAME": ME.pw_name}
    assert variables == small | {"HOME": str(home), "A": "$HOME"}
    assert (home / "input").read_text() == "a\nb%\n"
    assert (home / "said").read_text() == "/bin/sh 100%\n"


@pytest.mark.skipif(os.getuid() or not shutil.which("/usr/bin/setpriv"), reason="needs root and setpriv")
def test_a_system_line_runs_as_its_user(cli):
    line = "@daily nobody echo $(id -un) $(id -G) $LOGNAME $A ${SECRET-} $(cat); false%in"
    assert "For the lines of nobody" in imported(cli, f"A=1\n# Who\n{line}", "--system").err
    done = cli("run", "--handler", "Crontab.who", env={"SECRET": "ours"}, code=1)
    assert f"nobody {pwd.getpwnam('nobody').pw_gid} nobody 1 in" in done.err


def test_lines_run_side_by_side_and_over_their_own_last_run(cli):
    wait = "until [ -e go ]; do sleep 0.1; done"
    lines = "".join(f"@every_second echo >> {number}; {wait}\n" for number in range(6))
    imported(cli, f"HOME={cli.folder}\n{lines}")
    daemon = cli.daemon()
    files = [cli.folder / str(number) for number in range(6)]
    wait_until(lambda: all(file.exists() and file.stat().st_size > 1 for file in files))
    (cli.folder / "go").touch()
    cli.stop(daemon)


def test_a_line_that_is_left_out_is_named_and_fails_the_command(cli):
    done = imported(cli, "@daily true\n0 25 * * * \x1b[2J", code=1)
    assert "Line 2: Left out." in done.err
    assert "left out 1 line" in done.out
    cli("check", "--strict")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"# nothing\n", "no line that can be run"),
        ("@daily true".encode("utf-16"), "Save it as UTF-8"),
        (b"17 * * * * root run-parts /etc/cron.hourly", "line 1: it names the user root. Give --system"),
    ],
)
def test_a_file_that_cannot_serve_is_refused_and_nothing_is_written(cli, content, message):
    assert message in imported(cli, content, code=2).err
    assert not (cli.folder / "runners").exists()
