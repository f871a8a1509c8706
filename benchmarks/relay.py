"""A process that stands between clients and a server on loopback, and makes each round trip longer."""

import multiprocessing
import queue
import socket
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


@contextmanager
def delayed(url, seconds):
    """The URL of the same database, `seconds` further away. With 0, there is no relay."""
    if not seconds:
        yield url
        return
    parts = urlsplit(url)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = (listener, (parts.hostname, parts.port), seconds)
        relay = multiprocessing.get_context("spawn").Process(target=_serve, args=arguments, daemon=True)
        relay.start()
        try:
            yield url.replace(f":{parts.port}/", f":{listener.getsockname()[1]}/")
        finally:
            relay.kill()
            relay.join()


def _serve(listener, target, seconds):
    while True:
        client, server = listener.accept()[0], socket.create_connection(target)
        for each in (client, server):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Reading goes on during the wait, so that what is sent back to back is delayed once, as on a wire.
        under_way = queue.SimpleQueue()
        for work, *arguments in (
            (_receive, client, under_way, seconds),
            (_deliver, under_way, server),
            (_copy, server, client),
        ):
            threading.Thread(target=work, args=arguments, daemon=True).start()


def _receive(source, under_way, seconds):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            under_way.put((time.monotonic() + seconds, data))
    under_way.put(None)


def _deliver(under_way, sink):
    with suppress(OSError):
        for due, data in iter(under_way.get, None):
            time.sleep(max(0, due - time.monotonic()))
            sink.sendall(data)
        sink.shutdown(socket.SHUT_RDWR)


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_RDWR)
