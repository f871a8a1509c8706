"""A real daemon with markup in everything that it can name, for the tests of the page."""

import threading
from urllib.parse import urlencode

import pytest
from support import PATIENCE, wait_until

from runner import Fail, PeriodicCaller, Runner, cron, first_run, monitor, named, on, then, thread

TOKEN = "correct-horse-battery-staple"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
JSON = {"Accept": "application/json"}


def sign_in(client):
    """From here on it asks for each path in the folder that the link led to, as a browser would."""
    folder, plain_open = client.get(f"/?token={TOKEN}").location.rstrip("/"), client.open
    client.open = lambda path, **options: plain_open(folder + path, **options)
    return client


def markup(word):
    return f"""{word}"'></pre></svg><img src=x class=injected onerror=window.injected=1>"""


TAG, NAME, QUEUE = markup("tag"), markup("../a?b#c&d"), markup("queue")
ARGUMENT, RESULT, ERROR, KEY, LABEL = (
    markup(f"private-{word}") for word in ("argument", "result", "error", "key", "label")
)
ODD = f"Shop.{NAME}"


class Shop(Runner):
    def __init__(self):
        self.broken = True
        self.poked = threading.Semaphore(0)

    @first_run
    @cron("0 3 1 1 *")
    @then("archive")
    def backup(self):
        pass

    @thread
    def on_archive(self):
        if self.broken:
            raise OSError(ERROR)

    @named(NAME)
    @on(TAG)
    @cron("0 4 1 1 *")
    def odd(self):
        self.poked.release()

    def on_send(self, text, fail: int = 0):
        if fail and self.broken:
            raise Fail(ERROR)
        return RESULT

    def on_linger(self, ctx):
        ctx.sleep(PATIENCE)
        raise Fail("cut short")


class Scene:
    """A failed chain; and jobs that have succeeded, have failed, and wait."""

    def __init__(self, store):
        self.address, self.shop = store, Shop()
        self.caller = PeriodicCaller(self.shop, store=store, tz="UTC", graceful=False)
        self.caller.on_error(lambda error: None)
        self.store = self.caller.store
        self.caller.start()
        using = self.caller.using
        (self.done,) = using().enqueue("send", text=ARGUMENT)
        (self.failed,) = using(queue=QUEUE, key=KEY, label=LABEL).enqueue("send", text=ARGUMENT, fail=1)
        (self.waiting,) = using(delay="2h").enqueue("send", text=ARGUMENT * 20)
        wait_until(
            lambda: (self.done.refresh().state, self.failed.refresh().state) == ("succeeded", "failed")
        )
        (self.failed_run,) = wait_until(lambda: self.store.history.find("Shop.on_archive", "failed"))
        wait_until(lambda: self.view(ODD).upcoming and self.view("Shop.backup").last)

    def view(self, name):
        return wait_until(
            lambda: [each for each in monitor.overview(self.store).handlers if each.name == name]
        )[0]

    @property
    def paths(self):
        """Every kind of page."""
        return [
            *(
                "/",
                "/runs",
                "/jobs",
                "/jobs?state=failed",
                "/queues",
                "/queues?last=24h",
                f"/run?id={self.failed_run.id}",
            ),
            *(f"/handler?{urlencode({'name': name})}" for name in (ODD, "Shop.on_archive", "Shop.on_send")),
            *(f"/jobs/{job.id}" for job in (self.done, self.failed, self.waiting)),
        ]


@pytest.fixture(name="scene")
def scene_fixture(request, tmp_path):
    is_postgres = getattr(request, "param", None) == "postgres"
    scene = Scene(request.getfixturevalue("postgres_url") if is_postgres else tmp_path / "state.db")
    yield scene
    scene.caller.stop()
    scene.caller.close()


on_both_stores = pytest.mark.parametrize("scene", ["sqlite", "postgres"], indirect=True)

SERVER = """
    import logging, sys
    from runner.web import serve

    logging.basicConfig(level=logging.DEBUG)
    serve(sys.argv[1], port=int(sys.argv[2]), token=sys.argv[3] if sys.argv[3:] else None)
    print("returned")
"""


def start_server(script, store, port=0, token=(TOKEN,)):
    """The process, and the link that it printed."""
    program = script(SERVER, store, port, *token, name="server.py")
    return program, program.expect("http://")
