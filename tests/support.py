"""What the tests share: waiting for things, and running real programs."""

import os
import queue
import subprocess
import sys
import textwrap
import threading
import time

#: How long a test waits for something that should take a moment. Only a failing test waits this long.
PATIENCE = 30


def wait_until(condition, what="the condition"):
    """For what gives no event, such as a row in a store. Returns the condition's value."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < PATIENCE, f"gave up waiting for {what}"
        time.sleep(min(max(0.005, waited / 50), 0.05))  # a long wait must not starve what it waits for
    return value


def write(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source).lstrip("\n"))
    return path


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")


class Program:
    """A Python process whose output is read as it comes."""

    def __init__(self, *arguments, cwd=None, env=None, stdin=subprocess.DEVNULL):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RUNNER_")}
        self.process = subprocess.Popen(
            [sys.executable, "-u", *map(str, arguments)],
            cwd=cwd,
            env=inherited | (env or {}),
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.pid = self.process.pid
        self._out, self._err, self._unread = [], [], queue.SimpleQueue()
        self._readers = [
            threading.Thread(target=self._read, args=pair, daemon=True)
            for pair in ((self.process.stdout, self._out), (self.process.stderr, self._err))
        ]
        for reader in self._readers:
            reader.start()

    def _read(self, stream, lines):
        with stream:
            for line in stream:
                lines.append(line)
                self._unread.put(line)

    @property
    def out(self):
        return "".join(self._out)

    @property
    def err(self):
        return "".join(self._err)

    def expect(self, text):
        """The next line, on either stream, that holds the text."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            try:
                if text in (line := self._unread.get(timeout=0.1)):
                    return line.rstrip("\n")
            except queue.Empty:
                if not any(reader.is_alive() for reader in self._readers) and self._unread.empty():
                    break
        raise AssertionError(f"never saw {text!r}\n--- out\n{self.out}--- err\n{self.err}")

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self):
        """The exit code."""
        try:
            code = self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"it did not exit\n--- out\n{self.out}--- err\n{self.err}") from None
        for reader in self._readers:
            reader.join(2)  # a child that outlives it may hold the pipe
        return code

    def kill(self):
        self.process.kill()
        self.process.wait()
