"""The contract suite on each store that the package has."""

import psycopg
import pytest
from postgres_server import postgres_server  # noqa: F401

from runner.stores import open_store
from runner.stores.contract import StoreContract


class TestMemory(StoreContract):
    @pytest.fixture
    def store(self):
        return open_store(":memory:")

    @pytest.fixture
    def kill(self, store):
        return store.liveness.release


class TestSqliteFile(TestMemory):
    @pytest.fixture
    def store(self, tmp_path):
        store = open_store(tmp_path / "state.db")
        yield store
        store.close()


class TestPostgres(StoreContract):
    @pytest.fixture(scope="class")
    @classmethod
    def url(cls, postgres_server):  # noqa: F811
        url = postgres_server.new_database()
        yield url
        postgres_server.drop_database(url)

    @pytest.fixture
    def admin(self, url):
        with psycopg.connect(url, autocommit=True) as connection:
            yield connection
            connection.execute("DROP SCHEMA IF EXISTS runner_store CASCADE")

    @pytest.fixture
    def store(self, url, admin):
        store = open_store(url)
        store.migrate()
        store.members.restart_grace = 0
        yield store
        store.close()

    @pytest.fixture
    def kill(self, admin):
        silence = "UPDATE runner_store.members SET seen_at = seen_at - 31"
        return lambda peer: admin.execute(f"{silence} WHERE id = %s", [peer])
