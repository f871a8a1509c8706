"""Questions about the jobs that slots have stored."""

from __future__ import annotations

import json
from collections.abc import Iterable

from runner.stores.records import JobRecord
from runner.stores.sql.database import Transaction
from runner.stores.sql.listing import SELECT_JOBS, to_job

# A join that waits for a failed job must not hold up every later slot.
UNFINISHED = """series IS NOT NULL AND finished_at IS NULL AND (joins + 0 = awaits + 0) IS NOT TRUE"""
OF_HANDLER = "name_hash(handler) = name_hash(?) AND scheduled_at IS NOT NULL"


def busy(tx: Transaction, series: Iterable[str]) -> set[str]:
    if not tx.rows(f"SELECT 1 FROM jobs WHERE {UNFINISHED} LIMIT 1"):
        return set()
    # One seek for each name, however many jobs a series has.
    has_job = f"SELECT 1 FROM jobs WHERE {UNFINISHED} AND name_hash(series) = name_hash(asked.value) LIMIT 1"
    sql = f"SELECT value FROM json_each_text(?) AS asked WHERE ({has_job}) IS NOT NULL"
    return {name for (name,) in tx.rows(sql, json.dumps(dict(enumerate({*series})), ensure_ascii=False))}


def slot_jobs(tx: Transaction, handler: str, limit: int, finished: bool = False) -> list[JobRecord]:
    condition = f"{OF_HANDLER}{' AND finished_at + 0 IS NOT NULL' * finished}"
    sql = f"{SELECT_JOBS} WHERE {condition} ORDER BY scheduled_at DESC, id DESC LIMIT ?"
    return [to_job(row) for row in tx.rows(sql, handler, limit)]
