"""A drop folder in three steps: each CSV file in data/inbox becomes totals in data/reports.

With the daemon running:

    printf 'customer,amount\\nada,12.50\\nada,7.50\\n' > runners_example/data/inbox/monday.csv
"""

import csv
import json
from collections import defaultdict
from decimal import Decimal, InvalidOperation
from pathlib import Path

from _data import DATA, folder

from runner import Context, Fail, Runner, first_run, on, retry, then, watch


class Orders(Runner):
    @first_run
    def make_inbox(self) -> None:
        folder("inbox")

    @watch(DATA / "inbox", "*.csv")
    @then("total_orders")
    def read(self, path: Path) -> dict[str, list[tuple[str, Decimal]]]:
        with path.open(newline="", encoding="utf-8-sig") as file:
            reader = csv.DictReader(file, restval="")
            try:
                return {"orders": [(row["customer"], Decimal(row["amount"])) for row in reader]}
            except (KeyError, InvalidOperation):
                raise Fail(f"{path.name}, line {reader.line_num}: expected customer,amount") from None

    @on("total_orders")
    @then("write_report")
    def total(self, orders: list[tuple[str, Decimal]]) -> dict[str, dict[str, Decimal]]:
        totals: dict[str, Decimal] = defaultdict(Decimal)
        for customer, amount in orders:
            totals[customer] += amount
        return {"totals": totals}

    @on("write_report")
    @retry(3, on=OSError)
    def report(self, path: Path, totals: dict[str, Decimal], ctx: Context) -> None:
        """`totals` comes from the step before, and `path` all the way from the first."""
        (folder("reports") / f"{path.stem}.json").write_text(json.dumps(totals, default=str))
        ctx.log.info("%s: totals for %d customers", path.name, len(totals))
