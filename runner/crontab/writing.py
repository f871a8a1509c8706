"""The runner file for a crontab."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from runner.crontab.literals import call, comment, item, string
from runner.crontab.names import method_names
from runner.crontab.reading import Crontab, Entry

_HEAD = '''\
"""A crontab's lines, as handlers. `runner periodic` runs them.

These make a line behave as it does under cron:

- @thread: it runs beside the others.
- overlap="allow": it starts even if its last run has not ended. Take that out to skip
  such a run, as `flock -n` does.
- catch_up=False: a run that is missed while the daemon is down is not made up. With
  True it is, once, as under anacron.

Unlike cron, runner mails no output, and counts an exit code other than 0 as a failure.
To be told of failures, start it with --notify.
"""

import os
import pwd

from runner import Context, Runner, cron, thread
'''

_RUN = '''\
def run(ctx: Context, command: str, variables: dict[str, str], input: str = "") -> None:
    """Run a command as cron does: at home, and with none of the daemon's variables."""
    account = pwd.getpwuid(os.getuid())
    env = {"HOME": account.pw_dir, "LOGNAME": account.pw_name} | variables
    unset = dict.fromkeys(os.environ)
    ctx.sh(command, shell=env["SHELL"], cwd=env["HOME"], env=unset | env, input=input)
'''

# The variables are set after setpriv has given up root, since some, such as LD_PRELOAD, can run code.
_RUN_AS = '''\
def run(
    ctx: Context,
    user: str,
    command: str,
    variables: dict[str, str],
    input: str = "",
) -> None:
    """Run a command as cron does: as the user, at home, with none of our variables."""
    account = pwd.getpwnam(user)
    env = {"HOME": account.pw_dir, "LOGNAME": account.pw_name} | variables
    home = env["HOME"] if os.path.isdir(env["HOME"]) else "/"  # `nobody` has none
    unset = dict.fromkeys(os.environ)
    if account.pw_uid == os.getuid():
        ctx.sh(command, shell=env["SHELL"], cwd=home, env=unset | env, input=input)
        return
    # Only root can become another user. The variables are set after that.
    ids = [f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--init-groups"]
    pairs = [f"{name}={value}" for name, value in env.items()]
    shell = ["/usr/bin/env", "-i", "--", *pairs, env["SHELL"], "-c", command]
    ctx.sh(["/usr/bin/setpriv", *ids, *shell], cwd=home, env=unset, input=input)
'''

_DEFAULTS = {"SHELL": "/bin/sh", "PATH": "/usr/bin:/bin"}


def runner_source(crontab: Crontab, class_name: str) -> str:
    """The crontab has at least one entry."""
    definitions, variable_names = _variables(crontab.entries)
    remarks = _remarks(crontab)
    body: list[str] = []
    previous = 0
    for entry, name, variables in zip(
        crontab.entries, method_names(crontab.entries), variable_names, strict=True
    ):
        body += [
            *_comments(remarks, range(previous + 1, entry.line + 1)),
            *_method(entry, name, variables),
            "",
        ]
        previous = entry.line
    body += _comments(remarks, range(previous + 1, max(remarks, default=0) + 1))
    the_class = "\n".join([f"class {class_name}(Runner):", *body]).rstrip()
    run = _RUN if crontab.entries[0].user is None else _RUN_AS
    return "\n".join([_HEAD, *definitions, "", "", the_class, "", "", run])


def _variables(entries: Sequence[Entry]) -> tuple[list[str], list[str]]:
    """The code that defines each set of variables, and the name of each entry's set."""
    lines = comment("What commands get, with HOME and LOGNAME. As in cron, $NAME is not expanded here.")
    names: list[str] = []
    known: dict[str, str] = {}
    for entry in entries:
        wanted = _DEFAULTS | entry.variables
        changed = {name: value for name, value in wanted.items() if known.get(name) != value}
        if not changed:
            names.append(names[-1])
            continue
        name = f"ENV_FROM_LINE_{entry.line}" if names else "ENV"
        lines.append(f"{name} = {names[-1]} | {{" if names else f"{name} = {{")
        for key, value in changed.items():
            lines += item("    ", f"{string(key)}: ", value)
        lines.append("}")
        names.append(name)
        known = wanted
    return lines, names


def _remarks(crontab: Crontab) -> dict[int, list[str]]:
    """By line: our notes on it, and then its own text if that is not code here."""
    remarks: dict[int, list[str]] = {}
    for note in crontab.notes:
        remarks.setdefault(note.line, []).append(f"Line {note.line}: {note.text}")
    for number, text in crontab.comments.items():
        remarks.setdefault(number, []).append(text)
    return remarks


def _comments(remarks: dict[int, list[str]], numbers: range) -> Iterator[str]:
    """Comments that stood apart in the crontab stay apart."""
    is_open = False
    for number in numbers:
        lines = [line for text in remarks.get(number, ()) for line in comment(text, "    ")]
        yield from lines
        if is_open and number not in remarks and number != numbers[-1]:
            yield ""
        is_open = bool(lines) or (is_open and number in remarks)


def _method(entry: Entry, name: str, variables: str) -> list[str]:
    options = [("", entry.times)]
    if entry.times.lower() != "@reboot":
        options += [("tz=", entry.zone)] if entry.zone else []
        options += [("jitter=", f"{entry.delay_minutes}m")] if entry.delay_minutes else []
        options += [("overlap=", "allow" if entry.may_overlap else "skip"), ("catch_up=False", "")]
    arguments = [("ctx", ""), *([("", entry.user)] if entry.user else []), ("", entry.command)]
    arguments += [(variables, ""), *([("input=", entry.input)] if entry.input else [])]
    return [
        *call("    ", "@cron", options),
        "    @thread",
        f"    def {name}(self, ctx: Context) -> None:",
        *call("        ", "run", arguments),
    ]
