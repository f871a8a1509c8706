import html
import json
import re
import time
import traceback
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import PATIENCE, wait_until
from web_support import BEARER, JSON, ODD, QUEUE, TOKEN, Scene, scene_fixture  # noqa: F401

from runner import PeriodicCaller, Runner, monitor
from runner.execution.executors.child import ChildTraceback
from runner.monitor import steering
from runner.runtime import messages
from runner.stores import open_store
from runner.stores.records import NewJob, RunRecord
from runner.web import create_app
from runner.wording import headline


def visit(store):
    client = create_app(store, TOKEN, loopback=True).test_client()
    client.environ_base["HTTP_AUTHORIZATION"] = BEARER["Authorization"]
    return client


def words(response):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", response.text)).split())


def order(client, path, **query):
    response = client.post(path, query_string=query, headers=JSON)
    return response.status_code, response.json["message"]


def with_runs(*runs):
    """Each is a handler, a state, the seconds since it began, and any other fields."""
    store, now = open_store(":memory:"), time.time()
    store.history.record(
        0,
        [
            RunRecord(f"r{n}", name, name, "schedule", state, now - ago, None, now - ago + 2)._replace(**more)
            for n, (name, state, ago, more) in enumerate(runs)
        ],
    )
    return store


def test_the_overview_says_what_failed_and_why_until_it_is_put_right(scene):
    client = visit(scene.store)
    shown = words(client.get("/"))
    assert "2 handlers need attention" in shown and "1 job failed" in shown
    assert re.search(
        r"Shop\.on_archive failed \w+ \d\d:\d\d , in the chain of Shop\.backup OSError: private-error", shown
    )

    scene.shop.broken = False
    assert order(client, "/handler/poke", name="Shop.backup") == (200, "Poked Shop.backup.")
    wait_until(lambda: "Jobs need attention" in words(client.get("/")))
    assert order(client, f"/jobs/{scene.failed.id}/retry")[0] == 200
    scene.failed.wait(PATIENCE)
    assert "All is well" in words(client.get("/"))
    assert (client.get("/healthz").status_code, client.get("/healthz").text) == (200, "ok\n")

    steering.pause(scene.store)
    assert "Healthy, with 5 handlers paused" in words(client.get("/"))
    scene.caller.stop()
    shown = words(client.get("/"))
    assert "Nothing is running" in shown and "1 job of Shop.on_send cannot start" in shown
    assert "It cannot start" in words(client.get(f"/jobs/{scene.waiting.id}"))


def test_a_form_that_is_sent_twice_acts_once(scene):
    client, form = visit(scene.store), {"once": "a", "argument-text": "x"}
    places = [
        client.post("/enqueue?handler=Shop.on_send", data=form | {"once": mark}).location for mark in "aab"
    ]
    assert places == ["/jobs/4", "/jobs/4", "/jobs/5"]


def test_a_bulk_order_reaches_no_job_that_came_after_its_question(scene):
    client = visit(scene.store)
    before = re.search(r'name="before" value="(\d+)"', client.get("/jobs/cancel").text)[1]
    (newer,) = scene.caller.using(delay="1h").enqueue("send", text="x")
    form = {"before": before, "expect": "queued"}
    assert "1 job cancelled" in words(client.post("/jobs/cancel", data=form))
    assert client.post("/jobs/cancel", data=form).status_code == 409
    assert "Nothing to cancel" in words(client.get("/jobs/cancel?selected=1"))
    assert client.post("/jobs/cancel?selected=1", data=form | {"before": 99}).status_code == 409
    assert (scene.waiting.refresh().state, newer.refresh().state) == ("cancelled", "queued")


def test_errors_that_differ_by_a_number_are_one_group_whose_text_finds_them():
    errors = [
        f"OSError: order {n}: '{n}' {why}" for n in range(4) for why in ("was refused for good", "is lost")
    ]
    errors += [
        "HTTPError: 503",
        "HTTPError: 503",
        "HTTPError: 404",
        "OSError: order 9: 'x' was refused for good",
    ]
    groups = monitor.queues.error_groups(SimpleNamespace(error=error) for error in errors)
    assert [group[1:] for group in groups] == [
        *[(" was refused for good", 5), (" is lost", 4)],
        *[("HTTPError: 503", 2), ("HTTPError: 404", 1)],
    ]


def test_every_page_works_on_postgresql(postgres_url):
    scene = Scene(postgres_url)
    with scene.caller:
        client = visit(scene.store)
        assert [client.get(path).status_code for path in scene.paths] == [200] * len(scene.paths)
        assert "2 handlers need attention" in words(client.get("/"))
        scene.caller.stop()


def test_an_order_that_cannot_be_carried_out_says_why(scene):
    client = visit(scene.store)
    for path, query, reason in (
        ("/handler/poke", {"name": "Shop.on_send"}, "needs the argument 'text'"),
        ("/handler/poke", {"name": ""}, "expected a handler's name"),
        ("/handler/pause", {}, "expected a handler's name"),
        ("/handler/pause", {"name": "Shop.bakup"}, "Did you mean 'Shop.backup'"),
        (f"/jobs/{scene.done.id}/retry", {}, "Only a failed or cancelled job"),
        (f"/jobs/{scene.done.id}/cancel", {}, "already succeeded"),
        ("/jobs/999/cancel", {}, "no job 999"),
    ):
        status, message = order(client, path, **query)
        assert status == 400 and reason in message
    scene.caller.stop()
    assert "No running daemon has" in order(client, "/handler/poke", name="Shop.backup")[1]
    assert "holds for the next to start" in order(client, "/handler/pause", name="Shop.backup")[1]


def test_a_running_job_is_asked_to_stop(scene):
    (job,) = scene.caller.enqueue("linger")
    wait_until(lambda: job.refresh().state == "running")
    assert order(visit(scene.store), f"/jobs/{job.id}/cancel")[0] == 200
    wait_until(lambda: job.refresh().state == "cancelled")


def test_bad_addresses_get_a_reason():
    client = visit(":memory:")
    for path, status, reason in (
        ("/?span=2y", 400, "unknown span"),
        ("/?page=0", 400, "expected a whole number"),
        ("/?page=" + "9" * 5000, 400, "expected a whole number"),
        ("/runs?from=nan_1", 400, "a place in the list"),
        ("/jobs?from=-1", 400, "expected a whole number"),
        ("/runs?state=faild", 400, "Did you mean 'failed'"),
        ("/jobs?queue=%00", 400, "no NUL"),
        ("/run", 400, "id: expected text"),
        ("/run?id=gone", 404, "may have been pruned"),
        ("/handler?name=Nobody.home", 404, "Nobody.home"),
        ("/jobs/7", 404, "no job 7"),
        ("/jobs/" + "9" * 30, 404, "Not Found"),
        ("/runs?state=+FAILED&page=3&self=1", 200, "No runs match"),
        ("/?q=+", 200, "No daemon has used this store yet"),
    ):
        response = client.get(path)
        assert response.status_code == status and reason in words(response), path


def test_a_store_that_does_not_answer_is_reported(tmp_path):
    (path := tmp_path / "state.db").write_text("not a database " * 100)
    client = visit(path)
    assert [client.get(each).status_code for each in ("/", "/healthz", "/metrics")] == [503] * 3
    assert "The store is away" in words(client.get("/")) and "state.db" in words(client.get("/"))
    stranger = create_app(path, TOKEN, loopback=True).test_client()
    assert "state.db" not in stranger.get("/").text + stranger.get("/healthz").text


def test_handlers_are_paged_and_found_by_name_or_tag():
    store = with_runs(*((f"Many.h{n:02}", "succeeded", 60, {}) for n in range(60)))
    listing = {"tags": ["Nightly"], "when": [], "then": [], "zone": None, "needs": [], "timeout": None}
    store.notes.set(messages.HANDLERS, {"Many.h42": json.dumps(listing)})
    client = visit(store)

    def rows(query):
        return [int(n) for n in re.findall(r'id="handler-Many\.h(\d+)"', client.get(f"/?{query}").text)]

    assert rows("") + rows("page=2") + rows("page=3") == list(range(60))
    assert len(rows("")) == 25 and rows("page=9") == rows("page=3")
    assert rows("q=nightly+MANY") == [42] and rows("q=h0") == list(range(10)) and rows("show=paused") == []


def walk(client, path, pattern, way="next"):
    """The numbers on each page, and the last page's address."""
    pages = []
    while True:
        text = client.get(path).text
        pages.append([int(n) for n in re.findall(pattern, text)])
        if not (onward := re.search(rf'rel="{way}" href="([^"]+)"', text)):
            return pages, path
        path = html.unescape(onward[1])


def test_runs_are_paged_to_the_end_and_back_though_many_began_at_once():
    runs = [
        ("A.b", "failed" if n == 70 else "succeeded", 0, {"started_at": 1e9 - n // 120}) for n in range(260)
    ]
    client, pattern = visit(with_runs(*runs)), r'id="run-r(\d+)"'
    pages, last = walk(client, "/runs", pattern)
    assert len(pages) == 6 and sorted(n for page in pages for n in page) == list(range(260))
    assert "Page 6 of 6" in words(client.get(last)) and walk(client, last, pattern, "prev")[0] == pages[::-1]
    assert walk(client, "/handler?name=A.b&state=failed", pattern)[0] == [[70]]


def test_jobs_are_paged_to_the_end():
    store = open_store(":memory:")
    store.jobs.add_many(NewJob("A.b", "{}", 1) for _ in range(2100))
    pages, _ = walk(visit(store), "/jobs?state=queued", r'id="job-(\d+)"')
    assert [n for page in pages for n in page] == list(range(2100, 0, -1))


def marks(response):
    return [(state, float(x)) for state, x in re.findall(r'"mark (\w+)" x="([\d.]+)%"', response.text)]


def test_a_failure_stands_out_of_a_crowded_timeline_at_its_time():
    crowd = [("A.b", "failed" if n == 450 else "succeeded", 12 * 3600 + n - 450, {}) for n in range(900)]
    client = visit(with_runs(*crowd))
    drawn = marks(client.get("/"))
    assert len(drawn) <= 3 and drawn[-1] == ("failed", pytest.approx(37.5, abs=0.2))
    assert marks(client.get("/?span=1h")) == []


def test_a_missed_slot_is_drawn_when_it_was_due_and_says_why():
    missed = {"scheduled_at": time.time() - 8 * 3600, "error": "No daemon was running."}
    client = visit(with_runs(("A.b", "missed", 5, missed)))
    assert marks(client.get("/")) == [("missed", pytest.approx(50, abs=0.2))]
    assert "Why No daemon was running." in words(client.get("/run?id=r0"))


def test_a_timeline_says_where_its_knowledge_ends():
    few, many = (visit(with_runs(*(("A.b", "succeeded", n, {}) for n in range(size)))) for size in (9, 1100))
    assert "Earlier runs are not drawn" in many.get("/").text
    assert "Earlier runs are not drawn" not in few.get("/").text


def test_durations_leave_out_what_never_ran():
    client = visit(with_runs(("A.b", "succeeded", 9, {}), ("A.b", "skipped", 5, {})))
    assert "median 2 s · longest 2 s The last 1 run," in re.sub(
        r"2 s, succeeded, \S+ \S+ ", "", words(client.get("/handler?name=A.b"))
    )


@pytest.mark.parametrize(
    ("zone", "shown"), [("Asia/Tokyo", "2020 12:00:00"), ("../etc", "2020 03:00:00"), ("", "2020 03:00:00")]
)
def test_times_are_in_the_browsers_zone(zone, shown):
    client = visit(with_runs(("A.b", "succeeded", 0, {"started_at": 1577847600})))
    client.set_cookie("runner-zone", zone)
    assert f"Wed 1 Jan {shown}" in words(client.get("/runs"))


def test_a_job_due_at_the_end_of_time_breaks_no_page():
    store = open_store(":memory:")
    store.jobs.add([NewJob("A.b", "{}", 1, at=253402300799)])
    client = visit(store)
    client.set_cookie("runner-zone", "Pacific/Kiritimati")
    assert "Dec 9999" in words(client.get("/jobs")) and "Dec 9999" in words(client.get("/jobs/1"))


def test_the_cause_is_the_line_that_names_the_error():
    def formatted(error, earlier=None):
        try:
            raise error from earlier
        except Exception:
            error.add_note("in handler A.b")
            return traceback.format_exc()

    inner = KeyError("inner")
    assert headline(formatted(inner)) == "KeyError: 'inner'"
    assert headline(formatted(ValueError("two\nlines"), inner)) == "ValueError: two"
    assert headline(formatted(ExceptionGroup("several", [inner]))) == "KeyError: 'inner'"
    assert headline(formatted(ValueError("\n  late\nmore"))) == "ValueError: late"
    for quoted in (
        formatted(inner),
        formatted(OSError("next"), inner),
        formatted(ExceptionGroup("", [inner])),
    ):
        quoting = RuntimeError(f"The child said:\n{quoted}")
        assert headline(formatted(quoting)) == "RuntimeError: The child said:"
        assert headline(formatted(quoting, inner)) == "RuntimeError: The child said:"
        assert headline(formatted(OSError("last"), quoting)) == "OSError: last"
        assert (
            headline(formatted(OSError("last"), ChildTraceback(f"in it\n{quoted.strip()}")))
            == "OSError: last"
        )
    assert headline("It was paused.") == "It was paused."
    assert len(headline("x" * 9000)) == 300


def test_metrics_parse_and_keep_odd_names(scene):
    text = visit(scene.store).get("/metrics").text
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert samples["runner_healthy",] == samples["runner_processes", "daemon"] == 1
    assert samples["runner_runs_total", "Shop.on_archive", "failed"] == 1
    assert samples["runner_handler_last_run_success", "Shop.on_archive"] == 0
    assert samples["runner_handler_last_run_success", "Shop.backup"] == 1
    assert samples["runner_handler_next_run_timestamp_seconds", ODD] == scene.view(ODD).upcoming[0]
    assert ("runner_handler_last_run_success", ODD) not in samples
    assert samples["runner_jobs", "Shop.on_send", QUEUE, "failed"] == 1
    assert samples["runner_job_attempts_total", "failed", QUEUE] == 1
    assert samples["runner_oldest_due_job_seconds", "default"] == 0


def test_a_failed_reload_is_shown_and_its_reason_needs_the_token(scene, request):
    class Idle(Runner):
        def on_nothing(self): ...

    scheduler = PeriodicCaller(Idle, store=scene.store, graceful=False).prepare({})
    scheduler.run_in_background()
    request.addfinalizer(scheduler.stop)
    scheduler.report_failed_reload("<b>private-reason")
    trusted, stranger = visit(scene.store), create_app(scene.store, TOKEN, loopback=True).test_client()
    wait_until(lambda: "&lt;b&gt;private-reason" in trusted.get("/").text)
    page = words(stranger.get("/"))
    assert "failed, so older code is running" in page and "private-reason" not in page
    assert stranger.get("/healthz").status_code == 200
