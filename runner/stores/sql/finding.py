"""Finding the jobs that match a filter.

States, routes, keys and parents have indexes. Labels and pieces of text are found by reading down the
table, which is quick enough for a person, and costs adding a job nothing.
"""

from __future__ import annotations

import json

from runner.stores.records import JobFilter, JobRecord
from runner.stores.sql.database import Transaction, bounded, where
from runner.stores.sql.listing import HELD, PARTS, SELECT_JOBS, Part, count_part, heads, to_job
from runner.stores.sql.text import MARK, pack

_RECENT = 5000  # ids that `find` reads from the table before it turns to the indexes
_SORTABLE = 20_000


def matching(tx: Transaction, which: JobFilter) -> tuple[str, list[object]]:
    """A condition on `jobs`, and its parameters."""
    chosen, parameters = _apart_from_state(tx, which)
    states = ", ".join(dict.fromkeys(f"'{part.state}'" for part in _parts(which))) or "NULL"
    return f"state IN ({states}) AND {chosen}", parameters


def count(tx: Transaction, which: JobFilter) -> int:
    if which == JobFilter(*which[:3]):
        rows = (row for part in _parts(which) for row in count_part(tx, part))
        return sum(jobs for queue, handler, jobs in rows if _is_on(which, queue, handler))
    chosen, parameters = matching(tx, which)
    return int(tx.value(f"SELECT count(*) FROM jobs WHERE {chosen}", *parameters))


def find(tx: Transaction, which: JobFilter, limit: int) -> list[JobRecord]:
    chosen, parameters = matching(tx, which)
    if any(each is not None for each in (which.key, which.ids, which.parents)):
        ids = [job_id for (job_id,) in tx.rows(f"SELECT id FROM jobs WHERE {chosen}", *parameters)]
    elif which.state is None and any(each is not None for each in (which.label, which.search, which.error)):
        ids = _walk(tx, chosen, parameters, limit)
    else:
        older = (tx.value("SELECT max(id) FROM jobs") or 0) if which.before is None else bounded(which.before)
        older -= _RECENT
        ids = _walk(tx, f"{chosen} AND id > ?", [*parameters, older], limit)
        if len(ids) < limit and older > 0:
            ids = [job_id for part in _parts(which) for job_id in _newest(tx, part, which, limit)]
    newest = tx.array(sorted(ids, reverse=True)[:limit])
    return [to_job(row) for row in tx.rows(f"{SELECT_JOBS} WHERE id = ANY(?) ORDER BY id DESC", newest)]


def _parts(which: JobFilter) -> list[Part]:
    return [part for part in PARTS if which.state in (None, part.state)]


def _is_on(which: JobFilter, queue: str, handler: str) -> bool:
    return which.queue in (None, queue) and which.handler in (None, handler)


def _apart_from_state(tx: Transaction, which: JobFilter) -> tuple[str, list[object]]:
    ids, parents = (
        None if each is None else tx.array([*map(bounded, each)]) for each in (which.ids, which.parents)
    )
    chosen, parameters = where(
        {
            "handler = ?": pack(which.handler),
            "queue = ?": pack(which.queue),
            "key IS NOT NULL AND name_hash(key) = name_hash(?)": pack(which.key),
            "key = ?": pack(which.key),
            "label = ?": pack(which.label),
            "id < ?": None if which.before is None else bounded(which.before),
            "id = ANY(?)": ids,
            "parent IS NOT NULL AND parent = ANY(?)": parents,
            "strpos(error, ?) > 0": which.error and pack(which.error).removeprefix(MARK),
        }
    )
    if text := which.search:
        # As it was typed, and as JSON spells it inside a string.
        spellings = {pack(each) for each in (text, json.dumps(text, ensure_ascii=False)[1:-1])}
        ways = ["strpos(/* whole */ arguments, ?) > 0"] * len(spellings)
        ways += ["strpos(key, ?) > 0", "strpos(label, ?) > 0"]
        if text.isascii() and text.isdigit() and len(text) < 19:
            ways.append(f"id + 0 = {int(text)}")
        chosen, parameters = (
            f"{chosen} AND ({' OR '.join(ways)})",
            [*parameters, *spellings, *[pack(text)] * 2],
        )
    return chosen, parameters


def _newest(tx: Transaction, part: Part, which: JobFilter, limit: int) -> list[int]:
    """Few matches are quickest to sort, and many are quickest to meet by walking down the table."""
    chosen, parameters = _apart_from_state(tx, which._replace(before=None))
    matches = f"{part.condition} AND {chosen}"
    if which.before is not None:  # the sum keeps the database on this part's index
        matches += f" AND id + 0 < {bounded(which.before)}"
    if part is not HELD:  # naming the index's first column lets it go straight to the routes
        rows = tx.rows(heads(tx, part, tx.route, f"head.{tx.route[0]}"))
        keys = {key for queue, handler, key in rows if _is_on(which, queue, handler)}
        if not keys:
            return []
        matches, parameters = f"{matches} AND {tx.route[0]} = ANY(?)", [*parameters, tx.array(keys)]
    ((found, top),) = tx.rows(f"SELECT count(*), max(id + 0) FROM jobs WHERE {matches}", *parameters)
    if found > _SORTABLE:
        return _walk(tx, f"{matches} AND id <= ?", [*parameters, top], limit)
    if found <= 1:
        return [top] * found
    return [job_id for (job_id,) in tx.rows(f"SELECT id FROM jobs WHERE {matches}", *parameters)]


def _walk(tx: Transaction, condition: str, parameters: list[object], limit: int) -> list[int]:
    sql = f"SELECT id FROM jobs /* by id */ WHERE {condition} ORDER BY id DESC LIMIT ?"
    return [job_id for (job_id,) in tx.rows(sql, *parameters, limit)]
