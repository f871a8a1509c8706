"""A Celery project's tasks.py, moved over. Each comment gives what stood there."""

import sqlite3
from contextlib import closing

from runner import PeriodicCaller, Runner, cron, limit, resource, retry, then, timeout


class Billing(Runner):
    # @worker_process_init.connect, and a base class with after_return
    @resource(scope="run")
    def ledger(self):
        with closing(sqlite3.connect("ledger.db")) as connection, connection:
            connection.execute("CREATE TABLE IF NOT EXISTS charges (invoice PRIMARY KEY, cents)")
            yield connection

    # @app.task(bind=True, autoretry_for=(OSError,), max_retries=5, retry_backoff=True, rate_limit="10/s")
    # chain(charge.s(7, 1200), receipt.s())
    @retry(5, on=OSError)
    @limit(rate="10/s")
    @then("receipt")
    def on_charge(self, invoice: int, cents: int, ledger, ctx):
        ctx.log.info("attempt %d", ctx.attempt)
        ledger.execute("INSERT OR IGNORE INTO charges VALUES (?, ?)", (invoice, cents))  # safe to repeat
        return {"amount": f"{cents / 100:.2f}"}

    # @app.task(soft_time_limit=30)
    @timeout("30s")
    def on_receipt(self, invoice: int, amount: str):
        print(f"Invoice {invoice}: received {amount}")

    # beat_schedule = {"total": {"task": "tasks.total", "schedule": crontab(hour=6, minute=0)}}
    @cron("0 6 * * *")
    def total(self, ledger):
        print("Charged", ledger.execute("SELECT sum(cents) FROM charges").fetchone()[0], "cents")


# app = Celery(broker="redis://...", backend="redis://...")
caller = PeriodicCaller(Billing, store="jobs.db", tz="UTC")

if __name__ == "__main__":
    # charge.delay(7, 1200)
    caller.enqueue(Billing.on_charge, invoice=7, cents=1200)
