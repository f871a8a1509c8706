"""A program that makes one delivery: a JSON request on standard input, and a JSON answer on standard output.

It is a process of its own because URLs hold secrets. Apprise and the HTTP libraries log them, and error
trackers record them, but here none of the user's logging or instrumentation exists. A delivery that hangs
can be killed, and a daemon never imports Apprise.

The answer is null, or what went wrong, in words of our own. It imports nothing of this package.
"""

from __future__ import annotations

import json
import logging
import re
import sys
from typing import Any

_FETCH_SECONDS = 10.0
#: What a library's complaint may hold, and what can be said of it without quoting it.
_CAUSES = {
    r"\b(?:error=|HTTP Error )(\d{3})\b": r"the server answered with the status \1",
    r"Socket Exception: .*?\(([45]\d\d), ": r"the mail server answered with the code \1",
    r"(?i)certificate": "its certificate was not accepted",
    r"(?i)refused": "the connection was refused",
    r"(?i)timed out": "the server did not answer",
    r"(?i)name or service|nodename|name resolution|getaddrinfo": "its host was not found",
    r"(?i)STARTTLS|SMTP AUTH": "the mail server lacks the encryption or log-in that the URL asks for",
}


class _Complaints(logging.Handler):
    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING or str(record.msg).startswith("Socket Exception"):
            self.text += f"{record.getMessage()}\n"


def _cause(complaint: str) -> str:
    for pattern, words in _CAUSES.items():
        if found := re.search(pattern, complaint):
            return found.expand(words)
    return "it was not accepted"


def _notify(url: str, message: dict[str, str] | None) -> str | None:
    """With no message, only check the URL."""
    import apprise

    complaints, log = _Complaints(), logging.getLogger("apprise")
    log.addHandler(complaints)
    log.setLevel(logging.DEBUG)
    service = apprise.Apprise.instantiate(url, asset=apprise.AppriseAsset(app_id="runner"))
    if service is None:
        return "Apprise knows no such service, or a part of it is wrong or missing"
    if url.lower().startswith("mailto") and not getattr(service, "targets", True):
        return "it names no whole mail address to send to"
    if message is None:
        return None
    sender = apprise.Apprise(service)
    kind = apprise.NotifyType(message["kind"])
    # Told that it is text, Apprise escapes it for services that take HTML or Markdown.
    sent = sender.notify(message["body"], message["title"], kind, body_format=apprise.NotifyFormat.TEXT)
    return None if sent else _cause(complaints.text)


def _fetch(url: str) -> None:
    from base64 import b64encode
    from urllib.parse import quote, unquote, urlsplit
    from urllib.request import Request, urlopen

    parts = urlsplit(url)
    user, _, host = parts.netloc.rpartition("@")
    address = quote(parts._replace(netloc=host.encode("idna").decode()).geturl(), safe="%/:=&?~#+!$,;'@()*[]")
    request = Request(address, headers={"User-Agent": "runner"})
    if user:
        request.add_unredirected_header(
            "Authorization", f"Basic {b64encode(unquote(user).encode()).decode()}"
        )
    urlopen(request, timeout=_FETCH_SECONDS).close()


def _answer(request: dict[str, Any]) -> str | None:
    try:
        if request["task"] == "notify":
            return _notify(request["url"], request["message"])
        _fetch(request["url"])
    except Exception as error:
        return f"{_cause(str(error))} ({type(error).__name__})"
    return None


if __name__ == "__main__":
    answer = _answer(json.load(sys.stdin))
    sys.stdout.write(f"\n{json.dumps(answer)}")
