"""Keeps the torture run's processes going, and hurts them."""

import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import torture_runners

_ROLES = Path(__file__).with_name("torture_roles.py")
_COMMAND = [sys.executable, "-m", "runner"]
_SHARED = ["--workers", "4", "--grace", "500ms", "--queue", "default", "--queue", "stubborn"]
#: The roles that run the command. Any other is played by `torture_roles.py`.
COMMANDS = {
    "runner worker": [*_COMMAND, "worker", *_SHARED, "--queue", "poison"],
    "runner periodic": [*_COMMAND, "periodic", *_SHARED],
}
#: How long a process may take to leave after SIGTERM, an outage of its store included.
_EXIT_SECONDS = 60
_START_SECONDS = 3
#: For this long after a fault of the store, a process may exit with an error because of it.
_AFTERMATH_SECONDS = 25


class Member:
    """One place in the fleet. Whenever its process has ended, a new one takes the place."""

    def __init__(self, fleet, role, store):
        self.role = role
        self._fleet, self._store = fleet, store
        self.process = self.family = None
        self._wake_at = self._leave_by = None
        self._expected = ()

    @property
    def busy_pids(self):
        """Those of its family that are past start-up, and have done something."""
        return [int(each.name) for each in (self._fleet.flags / f"busy-{self.family}").iterdir()]

    @property
    def name(self):
        """Its process's, as `torture_runners.PROCESS` has it."""
        return f"{self.family}-{self.process.pid}"

    @property
    def is_frozen(self):
        """If so, it may be holding a lock on the store."""
        return self._wake_at is not None

    def hurt(self, number, seconds=0.0):
        if number in (signal.SIGTERM, signal.SIGHUP):
            self._fleet.witness("stopped", self.family)
        is_starting = not self.busy_pids
        self.process.send_signal(number)
        if number == signal.SIGSTOP:
            self._wake_at = time.monotonic() + seconds
        elif number == signal.SIGHUP:
            self._expected += (-number,) * is_starting  # it may have no handler yet
        else:
            # The command exits 1 when the grace time ends, and 143 at a second signal.
            self._expected += (0, -number, *((1, 143) if self.role in COMMANDS else ()))
            self._leave_by = self._leave_by or time.monotonic() + _EXIT_SECONDS

    def kill_a_child(self):
        """Say whether its supervisor had one."""
        for pid in self.busy_pids:
            parent = subprocess.run(["ps", "-o", "ppid=", "-p", str(pid)], capture_output=True, text=True)
            if parent.stdout.strip() == str(self.process.pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                    return True
        return False

    def tend(self, replace=True):
        now = time.monotonic()
        if self.process is not None and (code := self.process.poll()) is not None:
            self._note_exit(code)
            self.process = self._wake_at = self._leave_by = None
        if self.process is None and replace:
            (self.process, self.family), self._expected = self._fleet.spawn(self.role, self._store), ()
        if self._wake_at is not None and now >= self._wake_at:
            self.process.send_signal(signal.SIGCONT)
            self._wake_at = None
        if self._leave_by is not None and now >= self._leave_by:
            self._fleet.surprises[self.name] = f"{self.role} ignored SIGTERM"
            self.hurt(signal.SIGKILL)

    def _note_exit(self, code):
        if code in self._expected:
            self._fleet.figures["exits with 1 after SIGTERM"] += code == 1
        elif code > 0 and time.monotonic() < self._fleet.outage_ended_at + _AFTERMATH_SECONDS:
            self._fleet.figures["exits over the store"] += 1
        else:
            self._fleet.surprises[self.name] = f"{self.role} exited with {code}"


class Fleet:
    def __init__(self, folder, store, chance, plant, dead_after):
        self.folder, self.store, self.plant = folder, store, plant
        # A log for each family, or the lines of two tracebacks could mix.
        self.logs, self.flags = folder / "logs", folder / "flags"
        for name in ("flags", "flags/crowded", "logs", "runners"):
            (folder / name).mkdir()
        shutil.copy(torture_runners.__file__, folder / "runners" / "work.py")
        self.members = []
        #: By name, the processes that ended unasked or would not end.
        self.surprises = {}
        self.figures = Counter()
        self.outage_ended_at = -math.inf
        self._evidence_read = 0
        self._chance, self._settings = chance, {"plant": plant, "dead_after": dead_after}

    def witness(self, *words):
        torture_runners.append(self.folder, *words)

    def new_evidence(self):
        """The events that were added since the last call, in the order of their writing."""
        with (self.folder / "evidence.jsonl").open("rb") as file:
            file.seek(self._evidence_read)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._evidence_read += len(line)
                yield json.loads(line)

    def command(self, *arguments):
        options = {"cwd": self.folder, "env": _environment(self.store), "capture_output": True, "text": True}
        return subprocess.run([*_COMMAND, *arguments], timeout=_EXIT_SECONDS, **options)

    def ask(self, *arguments):
        """What the command says with `--json`."""
        done = self.command(*arguments, "--json")
        if not done.stdout:
            raise RuntimeError(f"`runner {arguments[0]}` gave no answer: {done.stderr}")
        return json.loads(done.stdout)

    def check_health(self):
        self.witness("health", self.ask("health")["problems"])

    @contextmanager
    def outage(self):
        """For the block, the store is failing on purpose."""
        began, self.outage_ended_at = time.monotonic(), math.inf
        try:
            yield
        finally:
            self.outage_ended_at = time.monotonic()
            self.witness("outage", began)

    def add(self, role, store):
        self.members.append(Member(self, role, store))
        self.members[-1].tend()

    def spawn(self, role, store):
        family = self._chance.getrandbits(48)
        (self.flags / f"busy-{family}").mkdir()
        settings = self._settings | {"store": store, "folder": str(self.folder), "family": family}
        with (self.logs / f"{family}.log").open("ab") as log:
            process = subprocess.Popen(
                COMMANDS.get(role) or [sys.executable, _ROLES, role],
                cwd=self.folder,
                env=_environment(store) | {"TORTURE": json.dumps(settings)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return process, family

    def live(self, seconds, until=lambda: False, every=0.02):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not until():
            time.sleep(every)
            for member in self.members:
                member.tend()

    def await_busy(self, member, seconds=_START_SECONDS):
        self.live(seconds, until=lambda: member.busy_pids)

    def dismiss(self, *roles):
        """End these roles, or else all, with SIGTERM and for good."""
        leaving = [member for member in self.members if member.role in roles or not roles]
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


def _environment(store):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RUNNER_")}
    return inherited | {"RUNNER_STORE": store}
