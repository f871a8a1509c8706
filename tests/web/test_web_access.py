import re
from contextlib import closing

import pytest
from web_support import BEARER, JSON, TOKEN, scene_fixture, sign_in  # noqa: F401

from runner import UsageError
from runner.stores import open_store
from runner.web import create_app

OURS = {"Origin": "http://localhost", "Sec-Fetch-Site": "same-origin"}
FOLDER = "/~[0-9a-f]{20}"
PAUSE = "/handler/pause?name=Shop.backup"


def client(store, loopback=True, signed_in=False):
    made = create_app(store, TOKEN, loopback=loopback).test_client()
    return sign_in(made) if signed_in else made


def test_loopback_shows_outcomes_but_nothing_private_without_the_token(scene):
    stranger, owner = client(scene.store), client(scene.store, signed_in=True)
    for path in [*scene.paths, "/metrics", "/healthz"]:
        response = stranger.get(path)
        assert response.status_code == 200, path
        assert "private-" not in response.text and "OSError" not in response.text, path
    shown = "".join(owner.get(path).text for path in scene.paths)
    for word in ("argument", "result", "error", "key", "label"):
        assert f"private-{word}" in shown
    assert TOKEN not in shown


def test_only_someone_with_the_token_searches_by_what_only_they_may_see(scene):
    stranger = client(scene.store)
    for path in ("/jobs", "/jobs/retry", "/jobs/cancel"):
        assert [stranger.get(f"{path}?{name}=private").status_code for name in ("q", "error")] == [401, 401]
    for path in (
        "/schedules",
        "/enqueue",
        "/handler/backfill?name=Shop.backup",
        f"/jobs/{scene.done.id}/arguments",
    ):
        assert stranger.get(path).status_code == 401
    scene.caller.enqueue("send", text=str(scene.done.id))
    assert re.findall(r'id="job-(\d+)"', stranger.get(f"/jobs?q={scene.done.id}").text) == [
        str(scene.done.id)
    ]


def test_every_route_needs_the_token_elsewhere_and_every_change_on_loopback(scene):
    for loopback in (True, False):
        stranger = client(scene.store, loopback)
        urls = stranger.application.url_map
        values = {"number": scene.waiting.id, "part": "result", "filename": "live.js"}
        for rule in urls.iter_rules():
            values["order"] = "cancel" if "cancel" in rule.rule else "pause"
            path = urls.bind("localhost").build(
                rule.endpoint, {name: values[name] for name in rule.arguments}
            )
            for method in rule.methods & ({"POST"} if loopback else {"GET", "HEAD", "POST", "OPTIONS"}):
                response = stranger.open(f"{path}?name=Shop.backup", method=method, headers=OURS)
                assert response.status_code == (200 if path == "/healthz" else 401), (method, path)
                assert "Shop" not in response.text.replace("name%3DShop.backup", "")  # the way back
    assert not scene.view("Shop.backup").paused
    assert scene.waiting.refresh().state == "queued"


def test_elsewhere_the_token_opens_everything_under_any_name(scene):
    remote = client(scene.store, loopback=False)
    for path in [*scene.paths, "/metrics"]:
        assert remote.get(path, base_url="http://ops.example", headers=BEARER).status_code == 200
    refused = remote.get("/metrics", headers={"Authorization": f"Bearer {TOKEN}x"})
    assert (refused.status_code, refused.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_an_application_is_closed_unless_told_that_it_is_on_loopback():
    assert create_app(":memory:", TOKEN).test_client().get("/").status_code == 401


def test_health_gives_its_reasons_only_to_those_who_may_see_the_page():
    remote = client(":memory:", loopback=False)
    assert (remote.get("/healthz").status_code, remote.get("/healthz").text) == (503, "unhealthy\n")
    assert "No daemon is alive" in remote.get("/healthz", headers=BEARER).text
    assert "No daemon is alive" in client(":memory:").get("/healthz").text


@pytest.mark.parametrize(
    "arrival", [{"headers": {"X-Forwarded-For": "192.0.2.7"}}, {"environ_base": {"REMOTE_ADDR": "192.0.2.7"}}]
)
def test_a_request_passed_on_to_loopback_from_elsewhere_needs_the_token(arrival):
    assert client(":memory:").get("/", **arrival).status_code == 401


def test_loopback_refuses_a_foreign_host_even_with_the_token():
    local = client(":memory:")
    for host in ("other.example", "localhost.example:80", "127.0.0.1.example", "a@localhost", "192.0.2.7"):
        for path in ("/", "/healthz", "/static/live.js", f"/?token={TOKEN}"):
            assert local.get(path, headers={"Host": host, **BEARER}).status_code == 403, host
    for host in ("localhost", "LocalHost:9000", "127.0.0.1:8642", "[::1]:8642"):
        assert local.get("/", headers={"Host": host}).status_code == 200, host


def test_a_post_from_any_other_origin_is_refused(scene):
    owner = client(scene.store, signed_in=True)
    for headers in (
        {},
        {"Origin": "null"},
        {"Origin": "http://other.example"},
        {"Origin": "http://localhost:9000"},
        {"Origin": "https://localhost"},
        {"Origin": "http://localhost:9000", "Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", **BEARER},
    ):
        assert owner.post(PAUSE, headers=headers).status_code == 403, headers
    assert owner.get(PAUSE).status_code == 405
    assert not scene.view("Shop.backup").paused
    for headers, status in ((OURS, 200), ({"Origin": "http://localhost"}, 409), (BEARER, 409)):
        assert owner.post(PAUSE, headers=headers).status_code == status, headers  # 409: already paused
    assert scene.view("Shop.backup").paused


def test_the_link_trades_its_token_for_a_cookie():
    response = client(":memory:", loopback=False).get(f"/jobs?state=failed&token={TOKEN}")
    assert response.status_code == 303 and re.fullmatch(rf"{FOLDER}/jobs\?state=failed", response.location)
    cookie = response.headers["Set-Cookie"]
    assert TOKEN not in cookie + response.text and "HttpOnly" in cookie and "SameSite=Lax" in cookie


def test_a_cookie_is_good_for_one_token_only():
    cookie = client(":memory:").get(f"/?token={TOKEN}").headers["Set-Cookie"].partition(";")[0]
    for token, status in ((TOKEN, 200), (TOKEN[::-1], 401)):
        server = create_app(":memory:", token).test_client(use_cookies=False)
        assert server.get("/", headers={"Cookie": cookie}).status_code == status


@pytest.mark.parametrize("wrong", ["", "nonsense", "ключ", TOKEN[:-1]])
def test_a_wrong_token_leads_to_the_form(wrong):
    remote = client(":memory:", loopback=False)
    response = remote.get("/", query_string={"token": wrong})
    assert response.location == "/sign-in?refused=1" and "Set-Cookie" not in response.headers
    assert "not this server" in remote.post("/sign-in", data={"token": wrong}, headers=OURS).text
    assert remote.get("/").status_code == 401
    response = remote.post("/sign-in", data={"token": f" {TOKEN}\r\n"}, headers=OURS)
    assert remote.get(response.location).status_code == 200


def test_signing_in_never_leads_to_another_host():
    response = client(":memory:").get(f"/?token={TOKEN}", environ_overrides={"PATH_INFO": "//other.example/"})
    assert re.fullmatch(f"{FOLDER}/", response.location)
    for onward in ("//other.example", "/../..//other.example", "https://other.example", "/\\other", "/?a=\n"):
        sent = {"query_string": {"next": onward}, "data": {"token": TOKEN}, "headers": OURS}
        assert re.fullmatch(f"{FOLDER}/", client(":memory:").post("/sign-in", **sent).location)


def test_the_folder_alone_opens_nothing_and_an_old_one_leads_to_the_new():
    remote, old = client(":memory:", loopback=False), f"/~{'0' * 20}"
    jobs = remote.get(f"{old}/jobs?token={TOKEN}").location
    assert re.fullmatch(f"{FOLDER}/jobs", jobs) and old not in jobs
    assert remote.get(jobs).status_code == remote.get(jobs.removesuffix("/jobs")).status_code == 200
    assert client(":memory:", loopback=False).get(jobs).status_code == 401
    assert client(":memory:").get(f"{old}/jobs").status_code == 200
    assert jobs != remote.get(f"/jobs?token={TOKEN}", base_url="http://localhost:9000").location


def test_behind_tls_and_under_a_prefix_the_cookie_and_links_keep_to_both():
    remote, base = client(":memory:", loopback=False), "https://ops.example/runner"
    response = remote.get(f"/?token={TOKEN}", base_url=base)
    assert re.fullmatch(f"/runner{FOLDER}/", response.location)
    assert {"Secure", f"Path={response.location[:-1]}"} <= set(response.headers["Set-Cookie"].split("; "))
    home = remote.get(response.location.removeprefix("/runner"), base_url=base)
    assert f'href="{response.location}jobs"' in home.text


@pytest.mark.parametrize("weak", ["", "hunter2", "z" * 40, "has a space in the middle", "ü" + TOKEN, None])
def test_a_weak_token_is_refused_without_being_repeated(weak):
    with pytest.raises(UsageError, match="token: expected 16 to 512") as caught:
        create_app(":memory:", weak)
    assert not weak or weak not in str(caught.value)


def test_every_answer_has_the_policy_and_no_page_is_cached():
    local = client(":memory:")
    for path in ("/", "/nowhere", "/sign-in", "/healthz", f"/?token={TOKEN}"):
        headers = local.get(path).headers
        policy = headers["Content-Security-Policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )
        assert headers["Cache-Control"] == "no-store"


def test_no_store_password_reaches_the_page(postgres_url):
    with closing(open_store(postgres_url)) as store:
        store.migrate()
    working = f"{postgres_url}{'&' if '?' in postgres_url else '?'}sslpassword=sesame"
    refused = f"{working}&user=nobody&password=sesame"
    for url, status in ((working, 200), (refused, 503)):
        owner = client(url, signed_in=True)
        assert owner.get("/").status_code == status
        assert "postgresql://" in owner.get("/").text
        for path in ("/", "/jobs", "/jobs/1", "/healthz", "/metrics"):
            assert "sesame" not in owner.get(path).text
        assert "sesame" not in owner.post("/jobs/1/retry", headers=OURS | JSON).text
