"""Being process 1, as in a container: it inherits every orphan, and signals have no default effect on it."""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn


def leave_an_init_behind() -> None:
    """Fork, and return in the child. The parent only passes signals on and reaps.

    Reaping in the process that runs handlers would steal the exit codes of their own children.
    """
    if sys.platform == "win32":
        return
    passed_on = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
    awaited = {*passed_on, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {*awaited, signal.SIGTTOU})
    if child := os.fork():
        _serve(child, awaited)
    # In a group of its own, so that a Ctrl-C does not reach it twice.
    os.setpgid(0, 0)
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        os.tcsetpgrp(terminal.fileno(), os.getpid())
    signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(child: int, awaited: set[signal.Signals]) -> NoReturn:
    while True:
        if (number := signal.sigwait(awaited)) != signal.SIGCHLD:
            os.kill(child, number)
            continue
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                os._exit(code if code >= 0 else 128 - code)
