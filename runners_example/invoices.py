"""Queued work: a job is stored first, so it survives a crash, and it is tried again if it fails.

runner enqueue --dir runners_example --tag invoice --arg number=7 --arg amount=19.90 --arg due=2027-03-01
runner worker --dir runners_example --drain
runner jobs list --dir runners_example
"""

from datetime import date
from decimal import Decimal

from _data import folder

from runner import Fail, Runner, retry


class Invoices(Runner):
    @retry(5, delay="10s")
    def on_invoice(self, number: int, amount: Decimal, due: date | None = None) -> str:
        if amount <= 0:
            raise Fail(f"Invoice {number} is for {amount}")  # another attempt would not help
        # A job runs at least once, so running it twice must do no harm.
        path = folder("invoices") / f"{number}.txt"
        path.write_text(f"Invoice {number}: {amount:.2f}, due {due or 'on receipt'}\n")
        return path.name
