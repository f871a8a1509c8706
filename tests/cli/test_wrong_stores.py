"""A PostgreSQL URL that is not the daemon's, and a daemon that is listed but dead."""

import psycopg
from support import wait_until


def test_looking_at_an_empty_database_creates_nothing(cli, postgres_url):
    for command in ("status", "ui"):
        assert "There is no store at postgresql://" in cli.refusal(command, "--store", postgres_url)
    with psycopg.connect(postgres_url) as connection:
        assert not connection.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'runner_store'").fetchall()


def test_the_page_is_not_served_on_a_database_that_refuses(cli, postgres_url):
    assert "does not exist" in cli.refusal("ui", "--port", "0", "--store", f"{postgres_url}_typo")


def test_an_unreadable_url_gets_the_whole_hint(cli):
    message = cli.refusal("status", "--store", "postgresql://me:hunter@2@127.0.0.1:1/db")
    assert "write @ / % and spaces" in message and "hunter" not in message


def test_a_poke_that_no_daemon_hears_is_not_called_done(cli, postgres_url):
    cli.save("class Shop(Runner):\n  @cron('@yearly')\n  def count(self): print('counted')")
    daemon = cli.daemon("--store", postgres_url)
    assert "Poked Shop.count" in cli("poke", "--store", postgres_url).out
    wait_until(lambda: "counted" in daemon.out)
    daemon.kill()
    assert "did not answer" in cli("poke", "--store", postgres_url, code=1).err
