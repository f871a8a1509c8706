"""The values for %, backslashes and quotes are those that Debian's cron 3.0pl1-162 gives."""

import ast
import os
import pwd
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner import Caller
from runner.crontab import read_crontab, runner_source
from runner.errors import UsageError


def read(text, system=False):
    return read_crontab(text, system=system)


def methods(text):
    source = ast.parse(runner_source(read(text), "Crontab"))
    [the_class] = [node for node in source.body if isinstance(node, ast.ClassDef)]
    return the_class.body


@pytest.mark.parametrize(
    ("written", "command", "stdin"),
    [
        (r"date +\%F # kept ", "date +%F # kept ", ""),
        (r"a\%b \\%c", "a%b \\", "c\n"),
        (r"x%in%%put\%y\z\\%w%", "x", "in\n\nput%y\\z\\%w\n"),
        ("x%", "x", ""),
        ("x%\\", "x", "\\"),
        (r"a\\b \\\\ c\\\%d '%'", r"a\b \\ c\%d '", "'\n"),
        (r"x \#\n%a\\b\\\%d", r"x \#\n", r"a\\b\\%d" + "\n"),
        ("ends\\", "ends\\", ""),
    ],
)
def test_percent_signs_and_backslashes(written, command, stdin):
    [entry] = read(f"* * * * * {written}").entries
    assert (entry.command, entry.input) == (command, stdin)


@pytest.mark.parametrize(
    ("line", "variables"),
    [
        ("A = b c  ", {"A": "b c"}),
        ('A=" q" ', {"A": " q"}),
        ("A='it\"s'", {"A": 'it"s'}),
        ('A=a"b"', {"A": 'a"b"'}),
        ("A=''", {"A": ""}),
        (r"A=$HOME:~\%x%y # z", {"A": r"$HOME:~\%x%y # z"}),
        ('"A B"=1', {"A B": "1"}),
        ("LOGNAME=other", {}),
    ],
)
def test_a_variable_holds_for_the_lines_below_it(line, variables):
    before, after = read(f"@daily a\n{line}\n@daily X=1 b").entries
    assert (before.variables, after.variables, after.command) == ({}, variables, "X=1 b")


@pytest.mark.parametrize(
    ("text", "decorator", "note"),
    [
        ("-5\t4 * *  sun x", "'5 4 * * sun', overlap='allow'", None),
        ("@daily -ns x", "'@daily', overlap='skip'", None),
        ("@reboot x", "cron('@reboot')", "daemon starts"),
        ("*/90 */36 * * * x", "'*/60 */24 * * *'", "once an hour"),
        ("~ 2~5 * * * x", "'0 2 * * *'", "random"),
        ("0 0 * * 6#2 x", "'0 0 * * 6#2'", "every week"),
        ("CRON_TZ=Asia/Tokyo\n@daily x", "tz='Asia/Tokyo'", "Debian"),
        ("TZ=Asia/Tokyo\n@daily x", "'@daily', overlap", "does not move"),
        ("RANDOM_DELAY=30\n@daily x", "jitter='30m'", "jitter"),
        ("MAILTO=a@x.org, b@x.org\n@daily x", "catch_up=False", "--notify 'mailtos://"),
        ("@daily tar cf $(date +%F).tar .", "'@daily'", r"write \%"),
        ("@daily /usr/bin/flock -xn /run/a.lock x", "'@daily'", "flock -E 0"),
        ("@daily flock --verbose -w 5 /run/a.lock x", "'@daily'", "flock -E 0"),
        ("@daily flock -n -E 0 /run/a.lock x", "'@daily'", None),
        ("@daily flock /run/a.lock rsync -n a b", "'@daily'", None),
    ],
)
def test_what_is_carried_over_and_what_is_said(text, decorator, note):
    [method], notes = methods(text), read(text).notes
    assert decorator in ast.unparse(method.decorator_list[0])
    if note is None:
        assert not notes
    else:
        assert (notes[0].line, notes[0].left_out) == (1, False)
        assert note in notes[0].text


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("0 22-6 * * * root x", "wraps"),
        ("0 0 * * sat-sun root x", "wraps"),
        ("0 0 31 2 * root x", "never fire"),
        ("61 * * * * root x", "minute field"),
        ("0 0 3 * * * root x", "more than five"),
        ("0 0 3 * * MON-FRI root x", "more than five"),
        ("H 2 * * * root x", "Jenkins"),
        ("@dayly root x", "@daily"),
        ("@daily root", "no command"),
        ("@daily /bin/x", "a user's name"),
        ("@daily root cat%caf\udce9", "UTF-8"),
        ("no crontab for ada at all", "neither"),
    ],
)
def test_a_line_that_cannot_be_carried_over_is_named_and_stops_no_other(line, reason):
    crontab = read(f"\n{line}\n@daily root fine", system=True)
    [note], [entry] = crontab.notes, crontab.entries
    assert (note.line, note.left_out, entry.command) == (2, True, "fine")
    assert reason in note.text
    assert "# Line 2: Left out." in runner_source(crontab, "Crontab")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("export DIR=/tmp/x", "no `export`"),
        ('DIR="/tmp/x" # scratch', "closing quote"),
        ("CRON_TZ=Asia/Tokio", "Asia/Tokyo"),
        ("@daily root backup", "--system"),
        pytest.param("#" * 10_001, "limit", id="long"),
    ],
)
def test_a_fault_that_would_change_other_lines_refuses_the_file(line, message):
    with pytest.raises(UsageError, match=f"^line 2: .*{message}"):
        read(f"\n{line}\n@daily rm -r $DIR/*")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("# Nightly backup, to S3\n@daily x1\n@daily /opt/sync.sh -q", "nightly_backup sync"),
        ("# m h dom mon dow command\n@daily cd /app && nice python3 manage.py clean_up", "manage_clean_up"),
        ("# Old one\n#0 1 * * * old\n@daily flock -n /run/a.lock $BIN/new", "new"),
        ("# Résumé\n@daily x\n# 备份\n@daily curl https://x/secret", "resume curl"),
        ("@daily cron\n@daily import\n# On call\n@daily x\n@daily 7z", "run_cron run_import run_on_call job"),
        ("@daily ab_2\n@daily ab\n@daily ab", "ab_2 ab ab_3"),
    ],
)
def test_names(text, names):
    assert [method.name for method in methods(text)] == names.split()


PIECES = st.sampled_from([*"\"'\\%#{} \t\f\x1b\x85\u2028é字\udce9", '"""', "\\N", "noqa", "word " * 9, "=x"])
TEXT = st.lists(PIECES, max_size=12).map("".join)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(TEXT, TEXT, TEXT, st.booleans())
def test_whatever_a_crontab_holds_stays_text(comment, value, command, system):
    user = pwd.getpwuid(os.getuid()).pw_name if system else ""
    crontab = read(
        f"#{comment}\nA=a{value}\n@daily {user} ok\n@daily {user} x{command}\n?{comment} x", system
    )
    namespace, calls = {}, []
    exec(runner_source(crontab, "Crontab").encode(), namespace)
    ctx = SimpleNamespace(sh=lambda line, env, input, **_: calls.append((line, env["A"], input)))
    for name, method in vars(namespace["Crontab"]).items():
        if not name.startswith("_"):
            method(None, ctx)
    assert calls == [(entry.command, entry.variables["A"], entry.input) for entry in crontab.entries]


FIELDS = st.lists(st.sampled_from([*"*?,-/~#LH0179٣²", "60", "mon", "9" * 5000]), min_size=1, max_size=3).map(
    "".join
)
STARTS = st.lists(st.just("*") | FIELDS, min_size=5, max_size=5).map(" ".join) | st.sampled_from(
    [
        "@reboot",
        "@every 5m",
        "@every",
        "-@daily",
        "#",
        "# coding: x\r",
        "CRON_TZ=",
        "RANDOM_DELAY=",
        "MAILTO=",
        "A=",
    ]
)
WORDS = st.lists(TEXT | st.sampled_from(["root", "-s", "class", "None", "date +%F", "\r", "5"]), max_size=3)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(STARTS, WORDS), max_size=4), st.booleans())
def test_any_crontab_gives_a_file_that_loads_or_a_usage_error(lines, system):
    text = "\n".join([*(" ".join([start, *words]) for start, words in lines), "@daily me last"])
    try:
        crontab = read(text, system)
    except UsageError as error:
        assert str(error).startswith("line ")
        return
    exec(runner_source(crontab, "Crontab").encode(), namespace := {})
    assert len(Caller(namespace["Crontab"]).handlers) == len(crontab.entries)
