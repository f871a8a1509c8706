"""Hears the server's notifications on a connection of its own, and gets it back when it is lost.

Behind a pooler it polls: LISTEN would stay on a server connection that others go on to use.
"""

from __future__ import annotations

import selectors
import socket
from collections.abc import Iterable
from contextlib import suppress

import psycopg

from runner.errors import StoreError, StoreUnavailable
from runner.stores import wakeups
from runner.stores.postgres.schema import CHANNEL
from runner.stores.postgres.server import Connection, Server
from runner.stores.records import Topic
from runner.stores.wakeups import TOPICS

_RECONNECT = 0.5
#: Seconds between wake-ups behind a pooler.
POLL = 1.0


class Notifications:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._connection: Connection | None = None
        self._is_pooled = False
        with suppress(StoreUnavailable, psycopg.Error):  # `receive` keeps trying
            self._connect()
        self._bell, self._push = socket.socketpair()

    def _connect(self) -> None:
        connection = self._server.connect()
        if connection.is_pooled:
            self._is_pooled = True
            connection.close()
            return
        connection.add_notify_handler(lambda _: None)  # or psycopg would hoard those that it meets
        connection.execute(f"LISTEN {CHANNEL}".encode())
        self._connection = connection

    def receive(self) -> Iterable[Topic]:
        try:
            return self._receive()
        except (StoreError, psycopg.Error):
            self._disconnect()
            return ()

    def _receive(self) -> Iterable[Topic]:
        connection = self._connection
        with selectors.DefaultSelector() as selector:
            selector.register(self._bell, selectors.EVENT_READ)
            if connection:
                selector.register(connection.fileno(), selectors.EVENT_READ)
            wait = wakeups.SPARE_WAKE if connection else POLL if self._is_pooled else _RECONNECT
            ready = [key.fileobj for key, _ in selector.select(wait)]
        if self._bell in ready:
            return ()
        if connection and ready:
            connection.pgconn.consume_input()
            heard = {
                notice.extra.decode(errors="replace") for notice in iter(connection.pgconn.notifies, None)
            }
            return [topic for topic in TOPICS if topic in heard]
        if connection:
            connection.execute("SELECT 1")  # a connection can die without a sound
        elif not self._is_pooled:
            self._connect()
        return TOPICS

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def interrupt(self) -> None:
        self._push.send(b".")

    def close(self) -> None:
        self._disconnect()
        self.abandon()

    def abandon(self) -> None:
        self._bell.close()
        self._push.close()
