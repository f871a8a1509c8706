"""The page behind nginx, which adds TLS, all on loopback."""

import socket
import subprocess

import pytest
from browser_support import *  # noqa: F403
from browser_support import button, link, program
from playwright.sync_api import expect
from support import PATIENCE, wait_until
from web_support import TOKEN, scene_fixture  # noqa: F401

# The `location` block is the one in docs/web.md.
NGINX = """
    daemon off; master_process off; pid nginx.pid; error_log stderr;
    events {}
    http {
        access_log off;
        client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
        server {
            listen 127.0.0.1:%d ssl;
            ssl_certificate cert.pem; ssl_certificate_key key.pem;
            location / {
                proxy_pass %s;
                proxy_set_header X-Forwarded-For $remote_addr;
                proxy_set_header X-Forwarded-Proto $scheme;
            }
        }
    }
"""


@pytest.fixture
def proxy(base, tmp_path):
    (folder := tmp_path / "nginx").mkdir()
    make = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=x"
    subprocess.run([program("openssl"), *make.split()], cwd=folder, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    (folder / "nginx.conf").write_text(NGINX % (port, base))
    nginx = subprocess.Popen([program("nginx"), "-p", f"{folder}/", "-c", "nginx.conf", "-e", "stderr"])

    def has_started():
        assert nginx.poll() is None, "nginx did not start"
        return (folder / "nginx.pid").exists()  # written once it holds the port

    try:
        wait_until(has_started)
        yield f"https://127.0.0.1:{port}"
    finally:
        nginx.terminate()
        nginx.wait(PATIENCE)


def test_behind_tls_it_asks_for_the_token_and_then_takes_orders(browser, scene, proxy):
    with browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        assert page.goto(f"{proxy}/jobs?state=queued").status == 401 and "Shop" not in page.content()
        page.get_by_label("paste its token").fill(TOKEN)
        page.keyboard.press("Enter")
        link(page, "Cancel all 1…").click()
        button(page, "Cancel those ticked").click()
        link(page, "Back to the jobs").click()
        button(page, f"Retry job {scene.waiting.id}").click()
        expect(page.locator(f"#job-{scene.waiting.id} .badge")).to_have_text("succeeded")
        assert page.url.startswith(f"{proxy}/~")
        assert [each["secure"] for each in context.cookies() if each["httpOnly"]] == [True]
        button(page, "Sign out").click()
        expect(page.get_by_role("heading")).to_have_text("Sign in")
