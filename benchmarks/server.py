"""The throwaway PostgreSQL server that a group's rows share. It syncs each commit to disk."""

import sys
from contextlib import contextmanager
from pathlib import Path

_started = []


class NoServer(Exception):
    pass


def postgres_server():
    if not _started:
        sys.path.append(str(Path(__file__).parent.parent / "tests"))
        from postgres_server import PostgresServer, why_unavailable

        if reason := why_unavailable():
            raise NoServer(reason)
        _started.append(PostgresServer(durable=True))
    return _started[0]


@contextmanager
def new_database():
    """Dropped afterwards, so that vacuuming it does not slow the next contender."""
    url = postgres_server().new_database()
    try:
        yield url
    finally:
        postgres_server().drop_database(url)


def settle(url, vacuum=False):
    """Give every contender fresh statistics, and no checkpoint to pay for.

    `vacuum` also clears away what the set-up left behind, as autovacuum would within a minute.
    """
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("VACUUM ANALYZE" if vacuum else "ANALYZE")
        connection.execute("CHECKPOINT")


@contextmanager
def skipped_if_missing():
    try:
        yield
    except NoServer as reason:
        print(f"Skipped: {reason}.", file=sys.stderr)


def stop():
    while _started:
        _started.pop().stop()
