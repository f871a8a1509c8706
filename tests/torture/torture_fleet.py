"""Keeps the torture run's processes going, and hurts them."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

_ROLES = Path(__file__).with_name("torture_roles.py")
#: How long a process may take to leave after SIGTERM, an outage of its store included.
_EXIT_SECONDS = 60
_START_SECONDS = 3


class Member:
    """One place in the fleet. Whenever its process has ended, a new one takes the place."""

    def __init__(self, fleet, role, store):
        self.role = role
        self._fleet, self._store = fleet, store
        self.process = None
        self._wake_at = self._leave_by = None
        self._expected = ()

    @property
    def is_busy(self):
        """Whether its process is past start-up, and has done something."""
        return self._fleet.evidence.with_name(f"busy-{self.process.pid}").exists()

    def hurt(self, number, seconds=0.0):
        self.process.send_signal(number)
        if number == signal.SIGSTOP:
            self._wake_at = time.monotonic() + seconds
        else:
            self._expected += (0, -number)
            self._leave_by = self._leave_by or time.monotonic() + _EXIT_SECONDS

    def tend(self, replace=True):
        now = time.monotonic()
        if self.process is not None and (code := self.process.poll()) is not None:
            if code not in self._expected:
                self._fleet.surprises[self.process.pid] = f"{self.role} exited with {code}"
            self.process = self._wake_at = self._leave_by = None
        if self.process is None and replace:
            self.process, self._expected = self._fleet.spawn(self.role, self._store), ()
        if self._wake_at is not None and now >= self._wake_at:
            self.process.send_signal(signal.SIGCONT)
            self._wake_at = None
        if self._leave_by is not None and now >= self._leave_by:
            self._fleet.surprises[self.process.pid] = f"{self.role} ignored SIGTERM"
            self.hurt(signal.SIGKILL)


class Fleet:
    def __init__(self, folder, chance, **settings):
        self.evidence, self.log = folder / "evidence.jsonl", folder / "processes.log"
        self.evidence.touch()
        self.members = []
        #: By pid, the processes that ended unasked or would not end.
        self.surprises = {}
        self._chance, self._settings = chance, settings

    def add(self, role, store):
        self.members.append(Member(self, role, store))
        self.members[-1].tend()

    def spawn(self, role, store):
        own = {"store": store, "evidence": str(self.evidence), "seed": self._chance.getrandbits(48)}
        with self.log.open("ab") as log:
            return subprocess.Popen(
                [sys.executable, _ROLES, role],
                env=os.environ | {"TORTURE": json.dumps(self._settings | own)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def live(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            time.sleep(0.02)
            for member in self.members:
                member.tend()

    def await_busy(self, member):
        deadline = time.monotonic() + _START_SECONDS
        while not member.is_busy and time.monotonic() < deadline:
            self.live(0.02)

    def dismiss(self, *roles):
        """End these roles with SIGTERM, for good."""
        leaving = [member for member in self.members if member.role in roles]
        for member in leaving:
            member.hurt(signal.SIGTERM)
        while any(member.process for member in leaving):
            time.sleep(0.02)
            for member in self.members:
                member.tend(replace=member not in leaving)
        self.members = [member for member in self.members if member not in leaving]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for member in self.members:
            if member.process is not None:
                member.process.kill()
                member.process.wait()
