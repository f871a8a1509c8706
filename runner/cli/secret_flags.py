"""Keeping the URLs of `--notify` and `--heartbeat` out of the process list and handlers' environment."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

_VARIABLES = {"--notify": "RUNNER_NOTIFY", "--heartbeat": "RUNNER_HEARTBEAT"}


def move_to_environment(arguments: Sequence[str]) -> None:
    """Start this process again with those flags as variables, since `ps` shows flags to every user."""
    head = sys.orig_argv[: len(sys.orig_argv) - len(arguments)]
    is_our_command_line = [*head, *arguments] == sys.orig_argv
    if not is_our_command_line or sys.platform == "win32" or not {"periodic", "worker"} & {*arguments[:1]}:
        return
    kept, variables, words = [], dict[str, str](), iter(arguments)
    for word in words:
        flag, has_value, value = word.partition("=")
        if flag not in _VARIABLES:
            kept.append(word)
            continue
        if not (value := value if has_value else next(words, "")).strip():
            return  # it is about to be refused
        earlier = variables.get(_VARIABLES[flag]) if flag == "--notify" else None
        variables[_VARIABLES[flag]] = f"{earlier}\n{value}" if earlier else value
    if variables:
        os.execve(sys.executable, [sys.executable, *head[1:], *kept], os.environ | variables)


def remove_from_environment() -> None:
    """Once they have been read. Children get them over their channel."""
    for name in _VARIABLES.values():
        os.environ.pop(name, None)
