import signal
import socket
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from web_support import TOKEN, start_server

from runner import UsageError
from runner.web import serve
from runner.web.server import link


def get(address, path, headers=None):
    connection = HTTPConnection(urlsplit(address).netloc)
    connection.request("GET", path, headers=headers or {})
    with connection.getresponse() as response:
        response.read()
    connection.close()
    return response


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_it_serves_on_loopback_until_a_signal_and_logs_no_token(script, number):
    program, address = start_server(script, "state.db", token=())
    url = urlsplit(address)
    token = url.query.removeprefix("token=")
    assert url.hostname == "127.0.0.1" and len(token) >= 32
    assert get(address, f"/?{url.query}").headers["Set-Cookie"]
    assert get(address, f"/nowhere?{url.query}").status == 303
    assert get(address, "/").status == 200
    assert get(address, "/", {"Host": "other.example"}).status == 403
    assert get(address, "/", {"X-Forwarded-For": "192.0.2.7"}).status == 401
    program.signal(number)
    assert program.wait() == 0
    assert program.out == f"{address}\nreturned\n"
    assert token not in program.err and "Traceback" not in program.err


def test_it_gives_back_the_port_and_the_signal_handlers():
    before, links = signal.getsignal(signal.SIGTERM), []

    def announce(address):
        links.append(address)
        signal.raise_signal(signal.SIGTERM)

    serve(":memory:", port=0, token=f"{TOKEN}\n", announce=announce)
    serve(":memory:", port=urlsplit(links[0]).port, token=TOKEN, announce=announce)
    assert links[0] == links[1] and signal.getsignal(signal.SIGTERM) is before


def test_a_busy_port_and_bad_options_are_usage_errors():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        for options, reason in (
            ({"port": port}, f"Port {port} on 127.0.0.1 is in use"),
            ({"port": 70000}, "port: expected a whole number from 0 to 65,535"),
            ({"host": ""}, "host: expected text"),
            ({"port": 0, "token": ""}, "token: expected"),
        ):
            with pytest.raises(UsageError, match=reason):
                serve(":memory:", announce=pytest.fail, **options)


def test_the_link_names_a_host_that_a_browser_can_reach():
    assert link("localhost", "::1", 80, "a&b") == "http://[::1]:80/?token=a%26b"
    assert link("0.0.0.0", "0.0.0.0", 80, "t") == f"http://{socket.gethostname()}:80/?token=t"
    assert link("ops.example", "192.0.2.7", 80, "t") == "http://ops.example:80/?token=t"


def test_without_the_extra_it_imports_and_says_what_to_install(script):
    program = script("""
        import sys
        sys.modules.update(dict.fromkeys(["flask", "waitress", "werkzeug", "prometheus_client"]))
        import runner.web
        runner.web.serve(":memory:", port=0)
    """)
    assert program.wait() == 1
    assert "UsageError: The page needs an extra. Run: pip install 'runner-framework[web]'" in program.err
