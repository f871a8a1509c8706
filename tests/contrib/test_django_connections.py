"""Django's connections, wherever a handler runs."""

import signal

import pytest
from postgres_server import PostgresServer

from runner import Caller, Runner

KINDS = ("plain", "timed", "coroutine", "child", "child_coroutine")
RUNNERS = """
    from runner import Runner, process, retry, timeout
    from shop.models import Order

    class Shop(Runner):
        def on_ship(self, order): ...

        @retry(0)
        def on_plain(self) -> int:
            return Order.objects.count()

        @retry(0)
        @timeout("1m")
        def on_timed(self) -> int:
            return Order.objects.count()

        @retry(0)
        async def on_coroutine(self) -> int:
            return await Order.objects.acount()

        @retry(0)
        @process
        def on_child(self) -> int:
            return Order.objects.count()

        @retry(0)
        @process
        async def on_child_coroutine(self) -> int:
            return await Order.objects.acount()
"""
Shop = type("Shop", (Runner,), {f"on_{kind}": lambda self: None for kind in KINDS})


def work_each_kind(caller):
    for kind in KINDS:  # one at a time, so that each meets the thread or child that it had before
        assert caller.enqueue(kind)[0].wait("30s") == 0, kind


def test_every_kind_of_handler_works_at_its_first_attempt_after_a_restart(project, postgres_server):
    with PostgresServer(durable=False) as server, Caller(Shop, store=server.url) as producer:
        project.use_postgres(server.url, CONN_MAX_AGE=None)
        project.write("shop/runners.py", RUNNERS)
        project.manage("migrate")
        worker = project.start("runner", "worker", "--workers", "1")
        work_each_kind(producer)
        server.restart()
        work_each_kind(producer)
        worker.signal(signal.SIGTERM)
        assert worker.wait() == 0


@pytest.mark.parametrize("options", [{}, {"OPTIONS": {"pool": {"min_size": 0, "max_size": 1}}}])
def test_an_idle_worker_holds_none_of_djangos_connections(project, postgres_url, options):
    pytest.importorskip("psycopg_pool")
    project.use_postgres(postgres_url, **options)
    project.write("shop/runners.py", RUNNERS)
    project.run("""
        import threading
        from asgiref.sync import SyncToAsync
        from django.db import connection
        from django.db.backends.signals import connection_created
        from runner.contrib.django import caller

        opened = []
        connection.close()
        connection_created.connect(lambda connection, **_: opened.append(connection), weak=False)
        for kind in ("plain", "timed", "coroutine"):
            caller.enqueue_many(kind, [{}] * 5)
        assert caller.work(drain=True)["succeeded"] == 15
        SyncToAsync.single_thread_executor.submit(int).result()
        assert opened and all(each.connection is None for each in opened)
    """)


def test_a_handler_called_from_a_view_leaves_its_connection_alone(project, postgres_url):
    project.use_postgres(postgres_url)
    project.write("shop/runners.py", RUNNERS)
    project.run("""
        from django.db import transaction
        from runner.contrib.django import caller
        from shop.models import Order

        with transaction.atomic():
            Order.objects.bulk_create([Order(item="lamp") for _ in range(3)])
            assert caller.run("plain") == [3]
        assert [caller.run("plain") for _ in Order.objects.iterator(chunk_size=1)] == [[3]] * 3
    """)
