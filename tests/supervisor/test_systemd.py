import os
import signal
import socket
import tempfile

import pytest
from supervisor_helpers import SAY, pids, said
from support import PATIENCE

WAITING = f"""
    {SAY}
    class Shop(Runner):
        @first_run
        def set_up(self):
            say("up", os.getpid(), os.environ.get("NOTIFY_SOCKET"))
            while not os.path.exists("release"):
                time.sleep(0.01)
"""


class Systemd:
    def __init__(self, listener, path):
        listener.bind(path)
        self._listener = listener
        self.env = {"NOTIFY_SOCKET": path, "WATCHDOG_USEC": "300000"}

    def hear(self, start, patience=PATIENCE):
        """The messages up to the next that starts so."""
        self._listener.settimeout(patience)
        heard = [self._listener.recv(4096).decode()]
        while not heard[-1].startswith(start):
            assert len(heard) < PATIENCE * 10, f"never heard {start!r}"
            heard.append(self._listener.recv(4096).decode())
        return heard


@pytest.fixture
def systemd():
    with tempfile.TemporaryDirectory() as short, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        yield Systemd(listener, f"{short}/notify")


def test_it_hears_of_each_stage_and_is_asked_for_time_during_a_set_up(cli, systemd):
    cli.save(WAITING)
    daemon = cli.start("periodic", env=systemd.env)
    assert "READY" not in str(systemd.hear("EXTEND_TIMEOUT_USEC=30000000"))
    (cli.folder / "release").touch()
    systemd.hear("READY=1\nSTATUS=1 handler")
    daemon.signal(signal.SIGHUP)
    systemd.hear("RELOADING=1\nMONOTONIC_USEC=")
    systemd.hear("READY=1\nSTATUS=1 handler")
    cli.save("def broken(:")
    daemon.signal(signal.SIGHUP)
    systemd.hear("READY=1\nSTATUS=The last reload failed")
    daemon.signal(signal.SIGTERM)
    systemd.hear("STOPPING=1")
    assert daemon.wait() == 0
    assert [words[1] for words in said(daemon, "up")] == ["None", "None"]


def test_the_watchdog_goes_hungry_while_one_child_is_frozen(cli, systemd):
    cli.save(WAITING)
    (cli.folder / "release").touch()
    daemon = cli.start("periodic", "--processes", "2", env=systemd.env)
    systemd.hear("READY=1")
    systemd.hear("WATCHDOG=1")
    frozen = pids(daemon, "up", 2)[1]
    os.kill(frozen, signal.SIGSTOP)
    with pytest.raises(TimeoutError):
        systemd.hear("nothing", patience=1)
    os.kill(frozen, signal.SIGCONT)
    systemd.hear("WATCHDOG=1")
