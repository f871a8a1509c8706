"""What an alert says. Errors and output are the user's text, and must stay text wherever they are shown."""

from __future__ import annotations

import re
import shlex
import socket
from collections.abc import Sequence
from datetime import UTC, datetime

from runner.alerts.destinations import Message
from runner.alerts.incidents import News, ended_at
from runner.monitor.outputs import output_of
from runner.stores.protocol import Store
from runner.wording import counted, headline, some

#: Of many handlers that fail together, so many are shown in full, and so many are named.
_MOST_IN_FULL, _MOST_NAMED = 3, 100
_DETAIL_CHARACTERS = 4000
_TITLE_CHARACTERS = 200
_VERBS = {"failed": "failed", "interrupted": "was interrupted", "missed": "missed a slot"}
#: Chat services take these for a call to everyone, or for a link under another name, even in plain text.
_MARKUP = re.compile(r"(?i)@(?=(?:everyone|here|channel|all|room)\b)|<(?=[@#!][^\s<>]+>|https?:[^\s<>]+\|)")


def about_handlers(store: Store, news: Sequence[News]) -> Message:
    bad = [each for each in news if each.kind != "recovery"]
    good = [each for each in news if each.kind == "recovery"]
    if len(news) == 1:
        title = _summary(news[0])
    else:
        groups = {"failing": bad, "recovered": good}
        title = "; ".join(
            f"{counted(len(group), 'handler')} {word}: {some([each.handler for each in group], 3)}"
            for word, group in groups.items()
            if group
        )
    lines = [_one_line(_summary(each)) for each in (*bad, *good)[:_MOST_NAMED]]
    if len(news) > _MOST_NAMED:
        lines.append(f"And {len(news) - _MOST_NAMED:,} more: see `runner status`.")
    for each in bad[:_MOST_IN_FULL]:
        lines += ["", *_details(store, each)]
    if len(news) == 1 and good:
        lines.append(f"It had been failing since {_moment(good[0].began_at)}.")
    return _message("failure" if bad else "success", title, [*lines, "", f"Store: {store.location}"])


def about_daemon(title: str, details: str, kind: str = "failure") -> Message:
    return _message(kind, title, [_one_line(title), "", *_quoted(details)])


def _summary(news: News) -> str:
    if news.run is None:
        return f"{news.handler} has recovered"
    verb = "is still failing" if news.kind == "reminder" else _VERBS[news.run.state]
    return f"{news.handler} {verb}: {headline(news.run.error or 'no cause was recorded')}"


def _details(store: Store, news: News) -> list[str]:
    run = news.run
    assert run is not None
    facts = [f"Handler: {run.handler}", f"At: {_moment(ended_at(run))}"]
    if news.kind == "reminder":
        facts.append(f"Failing since: {_moment(news.began_at)}")
    job = None if run.job_id is None else store.jobs.get(run.job_id)
    if (slot := (job or run).scheduled_at) is not None:
        facts.append(f"Slot: {_moment(slot)}")
    if run.cause:
        facts.append(f"For: {run.cause}")
    output = output_of(store, run)
    if run.job_id is None:
        facts.append(f"See: runner history --run {run.id}")
        if output is not None and not output.is_open and run.state == "failed":
            facts.append(f"Again: runner retry {run.id}")
    else:
        counts = (
            each for each in store.jobs.counts() if (each.handler, each.state) == (run.handler, "failed")
        )
        facts.append(
            f"Job: {run.job_id}, of {counted(sum(each.jobs for each in counts), 'failed job')} so far"
        )
        facts.append(f"See: runner jobs list --state failed --handler {shlex.quote(run.handler)}")
    lines = [*map(_one_line, facts), "", *_quoted(run.error or "")]
    if output is not None and output.size:
        lines += [
            "",
            f"Output (runner logs --run {output.run_id}):",
            *_quoted(output.text.replace("\r\n", "\n")),
        ]
    return lines


def _quoted(text: str) -> list[str]:
    """Its end, indented, so that no line of it can pass for one of ours."""
    cut = text if len(text) <= _DETAIL_CHARACTERS else f"...{text[-_DETAIL_CHARACTERS:]}"
    return [f"    {_one_line(line.expandtabs(4))}" for line in cut.rstrip().split("\n")]


def _message(kind: str, title: str, lines: Sequence[str]) -> Message:
    title = _one_line(f"[{socket.gethostname()}] {title}")[:_TITLE_CHARACTERS]
    return Message(kind, title, "\n".join(lines))


def _one_line(text: str) -> str:
    spelled = "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
    return _MARKUP.sub("\\g<0>\N{ZERO WIDTH SPACE}", spelled)


def _moment(instant: float) -> str:
    return f"{datetime.fromtimestamp(instant, UTC).astimezone():%Y-%m-%d %H:%M:%S %Z}"
