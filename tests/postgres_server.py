"""A throwaway PostgreSQL on loopback, for the tests, the benchmarks and the torture run."""

from __future__ import annotations

import atexit
import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

import pytest

_FOLDERS = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql*/bin")


def find_programs() -> Path | None:
    """The folder that has `initdb` and `postgres`."""
    folders = [folder for pattern in _FOLDERS for folder in sorted(Path("/").glob(pattern), reverse=True)]
    if on_path := shutil.which("initdb"):
        folders.insert(0, Path(on_path).resolve().parent)
    return next((folder for folder in folders if (folder / "postgres").exists()), None)


def why_unavailable() -> str | None:
    if not find_spec("psycopg"):
        return "the postgres extra is not installed"
    return None if find_programs() else "no PostgreSQL server program (initdb, postgres) is installed"


class PostgresServer:
    """Running once it is made, and a context manager. Benchmarks need `durable`; tests can do without."""

    def __init__(self, durable: bool = True, standby_of: PostgresServer | None = None) -> None:
        if reason := why_unavailable():
            raise RuntimeError(reason)
        self._programs = find_programs()
        self._durable = durable
        self._owner = os.getpid()
        self._numbers = itertools.count(1)
        self._process = None
        self._folder = Path(tempfile.mkdtemp(prefix="runner-postgres-"))
        self._as_user = _give_away(self._folder)
        self.password = standby_of.password if standby_of else secrets.token_hex(12)
        atexit.register(self.stop)
        if standby_of:
            maker = self._spawn("pg_basebackup", "-d", standby_of.url, "-R", "-c", "fast", "--no-sync")
        else:
            secret = self._folder / "password"
            secret.write_text(self.password)
            secret.chmod(0o644)  # inside a private folder
            access = ["-U", "runner", "-A", "md5", f"--pwfile={secret}"]
            maker = self._spawn("initdb", *access, "-E", "UTF8", "--no-locale", "--no-sync")
        if maker.wait():
            raise RuntimeError(f"PostgreSQL's files could not be made:\n{self.log()}")
        self.port = _unused_port()
        self.url = self._url("postgres")
        self.start()

    def _spawn(self, program: str, *options: str) -> subprocess.Popen:
        with (self._folder / "log").open("ab") as log:
            return subprocess.Popen(
                [self._programs / program, "-D", self._folder / "data", *options],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._folder,
                start_new_session=True,
                **self._as_user,
            )

    def _url(self, database: str) -> str:
        return f"postgresql://runner:{self.password}@127.0.0.1:{self.port}/{database}"

    def log(self) -> str:
        return (self._folder / "log").read_text()

    def start(self) -> None:
        """Start on the same port and data, unless it is running, and wait until it answers."""
        import psycopg

        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=200"]
        settings.append(f"fsync={'on' if self._durable else 'off'}")
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            if self._process is None or self._process.poll() is not None:
                self._process = self._spawn("postgres", "-p", str(self.port), *(f"--{s}" for s in settings))
            with suppress(psycopg.OperationalError):
                psycopg.connect(self.url, connect_timeout=5).close()
                return
            time.sleep(0.05)
        raise RuntimeError(f"PostgreSQL did not start:\n{self.log()}")

    def new_database(self) -> str:
        """The URL of a new, empty database."""
        name = f"test_{os.getpid()}_{next(self._numbers)}"
        # From version 15 the default is to copy through the log, which is slower.
        is_logged = int((self._folder / "data" / "PG_VERSION").read_text()) >= 15
        self._administer(f"CREATE DATABASE {name}{' STRATEGY FILE_COPY' * is_logged}")
        return self._url(name)

    def drop_database(self, url: str) -> None:
        self._administer(f"DROP DATABASE {urlsplit(url).path[1:]} WITH (FORCE)")

    def _administer(self, statement: str) -> None:
        import psycopg

        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(statement)

    def promote(self) -> None:
        """Make a standby take writes."""
        self._administer("SELECT pg_promote()")

    def crash(self) -> None:
        """End every server process at once, with no checkpoint. It stays down until `restart`."""
        self._end(signal.SIGQUIT)

    def restart(self) -> None:
        """Shut down cleanly if it is running, then start again."""
        self._end(signal.SIGINT)
        self.start()

    def stop(self) -> None:
        """End it for good and delete its files."""
        if os.getpid() == self._owner:
            self.crash()
            shutil.rmtree(self._folder, ignore_errors=True)

    def _end(self, how: signal.Signals) -> None:
        if self._process is not None:
            self._process.send_signal(how)
            self._process.wait()
            self._process = None

    def __enter__(self) -> PostgresServer:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def _give_away(folder: Path) -> dict:
    """PostgreSQL and PgBouncer refuse to run as root. The result is for `Popen`."""
    if os.geteuid():
        return {}
    import pwd

    user = pwd.getpwnam("nobody")
    os.chown(folder, user.pw_uid, user.pw_gid)
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


def _unavailable(reason: str) -> None:
    (pytest.fail if os.environ.get("REQUIRE_ALL_TESTS") == "1" else pytest.skip)(reason)


@contextmanager
def pooler(url: str, connections: int = 1) -> Iterator[str]:
    """The URL of a PgBouncer in transaction mode, whose clients share this many server connections."""
    import psycopg

    if not (program := shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")):
        _unavailable("PgBouncer is not installed")
    parts, port = urlsplit(url), _unused_port()
    pooled = url.replace(f":{parts.port}/", f":{port}/")
    with tempfile.TemporaryDirectory(prefix="runner-pooler-") as name:
        folder = Path(name)
        (folder / "users").write_text(f'"{parts.username}" "{parts.password}"\n')
        settings = [
            f"[databases]\n* = host={parts.hostname} port={parts.port}\n[pgbouncer]",
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir = {folder}",
            f"auth_type = md5\nauth_file = {folder}/users",
            f"pool_mode = transaction\ndefault_pool_size = {connections}\n",
        ]
        (folder / "settings.ini").write_text("\n".join(settings))
        with (folder / "log").open("wb") as log:
            process = subprocess.Popen([program, folder / "settings.ini"], stderr=log, **_give_away(folder))
        try:
            deadline = time.monotonic() + 60
            while True:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"PgBouncer did not start:\n{(folder / 'log').read_text()}")
                with suppress(psycopg.OperationalError):
                    psycopg.connect(pooled, connect_timeout=5).close()
                    break
                time.sleep(0.02)
            yield pooled
        finally:
            process.kill()
            process.wait()


def _unused_port() -> int:
    """Below the range that clients draw from, so that none takes it while the server is down."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", 15_000 + secrets.randbelow(15_000)))
            return probe.getsockname()[1]


class Relay:
    """Stands between one client and the server of `url`; the client uses `self.url`. A context manager."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._target = (parts.hostname, parts.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets: set[socket.socket] = set()
        self._flowing = threading.Event()
        self._flowing.set()
        self._refusing = self._closed = False
        self.url = url.replace(f":{parts.port}/", f":{self._listener.getsockname()[1]}/")
        threading.Thread(target=self._accept, name="relay", daemon=True).start()

    def cut(self, silently: bool = True) -> None:
        """Hold every byte back, as a broken network does; or else hang up on every connection."""
        if silently:
            self._flowing.clear()
        else:
            self._refusing = True
            _hang_up(*self._sockets)

    def mend(self) -> None:
        self._refusing = False
        self._flowing.set()

    def close(self) -> None:
        self._closed = True
        self.cut(silently=False)
        self._flowing.set()
        with suppress(OSError):
            socket.create_connection(self._listener.getsockname()).close()  # ends `accept`

    def _accept(self) -> None:
        with self._listener:
            while not self._closed:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), name="relay", daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            self._sockets.add(client)
            if not self._refusing:
                answers = threading.Thread(
                    target=self._copy, args=(server, client), name="relay", daemon=True
                )
                answers.start()
                self._copy(client, server)
                answers.join()
        self._sockets.discard(client)

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self._flowing.wait()
                sink.sendall(data)
        self._flowing.wait()
        _hang_up(source, sink)

    def __enter__(self) -> Relay:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _hang_up(*sockets: socket.socket) -> None:
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


_shared: list[PostgresServer] = []


@pytest.fixture(scope="session")
def postgres_server():
    """One for the process, however many modules import this fixture. It is stopped at exit."""
    if reason := why_unavailable():
        _unavailable(reason)
    if not _shared:
        _shared.append(PostgresServer(durable=False))
    return _shared[0]


@pytest.fixture
def postgres_url(postgres_server):
    url = postgres_server.new_database()
    yield url
    postgres_server.start()  # the test may have left it down
    postgres_server.drop_database(url)
