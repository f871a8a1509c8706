"""Listening, and stopping at a signal."""

from __future__ import annotations

import errno
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from urllib.parse import urlencode

from waitress.server import create_server

from runner.declaring import options
from runner.errors import UsageError
from runner.stores.protocol import Store
from runner.web.access import LARGEST_BODY, checked_token, is_loopback
from runner.web.app import build


def run(store: Store, host: str, port: int, token: str, announce: Callable[[str], object]) -> None:
    token = checked_token(token)
    host = options.text(host, "host").strip().removeprefix("[").removesuffix("]")
    with _listen(host, options.whole_number(port, "port", 0, 65535)) as listener:
        address, port = listener.getsockname()[:2]
        server = create_server(
            build(store, token, is_loopback(address)),
            sockets=[listener],
            threads=8,
            ident="runner",
            max_request_body_size=LARGEST_BODY,
            asyncore_use_poll=True,
            # The page must see that a proxy has passed a request on, since it then asks for more.
            clear_untrusted_proxy_headers=False,
        )
        try:
            with _until_signal():
                announce(link(host, address, port, token))
                sys.stdout.flush()  # a pipe would hold a printed link back until the end
                server.run()
        finally:
            server.task_dispatcher.shutdown()
            server.close()


def link(host: str, address: str, port: int, token: str) -> str:
    """Where to point a browser, when `host` was asked for and `address` was bound."""
    if is_loopback(address):
        host = address
    elif ip_address(address).is_unspecified:
        host = socket.gethostname()
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/?{urlencode({'token': token})}"


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            message = f"Port {port} on {host} is in use. Choose another with --port; 0 takes any free one."
        else:
            message = f"Cannot listen on {host!r}, port {port}: {error}. Check --host and --port."
        raise UsageError(message) from None


@contextmanager
def _until_signal() -> Iterator[None]:
    """Turn both signals into KeyboardInterrupt, which is what ends waitress's loop."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
