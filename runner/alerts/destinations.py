"""Where alerts and heartbeats go. A URL is a secret, so it is never shown: `name` stands for it."""

from __future__ import annotations

import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from runner.errors import UsageError

_DELIVERY_PROGRAM = os.path.join(os.path.dirname(__file__), "delivery.py")
_DELIVERY_SECONDS = 30.0


class Message(NamedTuple):
    kind: str  # "failure", "success" or "info"
    title: str
    body: str


class Destination:
    """Each delivery gives None, or why it failed."""

    def __init__(self, option: str, url: str, number: int | None = None) -> None:
        self._url = url
        self.name = f"the {option} URL" if number is None else f"{option} URL {number}"

    @cached_property
    def key(self) -> str:
        """The same in every process. It is short and slow to make, so that it is no way to the password."""
        return hashlib.pbkdf2_hmac("sha256", os.fsencode(self._url), b"runner", 50_000, 5).hex()

    def fault(self) -> str | None:
        """Whether Apprise can make sense of it. Nothing is sent."""
        return self._deliver(task="notify", message=None)

    def send(self, message: Message) -> str | None:
        body = message.body.replace(self._url, "***")
        return self._deliver(task="notify", message=message._replace(body=body)._asdict())

    def fetch(self) -> str | None:
        return self._deliver(task="fetch")

    def _deliver(self, **request: Any) -> str | None:
        try:
            done = subprocess.run(
                [sys.executable, "-P", _DELIVERY_PROGRAM],
                input=json.dumps({"url": self._url, **request}).encode(),
                capture_output=True,
                timeout=_DELIVERY_SECONDS,
                start_new_session=True,  # a Ctrl-C must not cut the last message off
            )
            problem: str | None = json.loads(done.stdout.rpartition(b"\n")[2])
        except subprocess.TimeoutExpired:
            return "the server did not answer"
        except (OSError, ValueError) as error:
            return f"the process that delivers it failed ({type(error).__name__})"
        return problem


def notify_destinations(urls: Sequence[str]) -> list[Destination]:
    distinct = list(dict.fromkeys(urls))
    return [
        Destination("--notify", url, number if len(distinct) > 1 else None)
        for number, url in enumerate(distinct, 1)
    ]


def split_urls(texts: Sequence[str]) -> list[str]:
    """One text may hold several, apart by line breaks, or by spaces or commas before a scheme."""
    between = r"\s*\n\s*|[\s,]+(?=[A-Za-z][A-Za-z0-9+.-]*://)"
    return [url for text in texts for url in re.split(between, text.strip())]


def refuse_bad_urls(notify: Sequence[str], heartbeat: str | None) -> None:
    if heartbeat is not None and not _is_web_address(heartbeat):
        raise UsageError("The --heartbeat URL must start https:// or http://, and name a host.")
    if notify and not find_spec("apprise"):
        raise UsageError("--notify needs an extra. Run: pip install 'runner-framework[notify]'")
    for destination in notify_destinations(notify):
        if fault := destination.fault():
            raise UsageError(
                f"Cannot use {destination.name}: {fault}. It is not shown, as it may hold a secret. "
                "For mail, write 'mailtos://USER:PASSWORD@SERVER?to=ops@example.org'."
            )


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        is_web = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return is_web and url.isprintable() and " " not in url
