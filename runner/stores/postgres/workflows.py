"""A step is one round trip: a function of the schema, which keeps its plans, called outside a transaction."""

from __future__ import annotations

import json
from collections.abc import Sequence

from runner.stores.postgres.database import DURABLY, PostgresDatabase
from runner.stores.postgres.schema import SCHEMA
from runner.stores.records import StepRecord
from runner.stores.sql.database import ONE_PLAN, bounded
from runner.stores.sql.steps import to_step
from runner.stores.sql.text import pack
from runner.stores.sql.workflows import SqlWorkflows
from runner.stores.workflows import Hold

_SAVE = f"{ONE_PLAN} SELECT {SCHEMA}.save_steps(?::text::json), {DURABLY}"
_ADD = f"{ONE_PLAN} SELECT {SCHEMA}.add_step(?, ?, ?, ?, ?, ?, ?, ?, ?), {DURABLY}"
_READ = f"{ONE_PLAN} SELECT array_agg({SCHEMA}.steps_of(id)) FROM unnest(?::bigint[]) AS id"


class PostgresWorkflows(SqlWorkflows):
    _database: PostgresDatabase

    def steps(self, *job_ids: int) -> list[StepRecord]:
        ids = f"{{{','.join(str(bounded(each)) for each in {*job_ids})}}}"
        texts = self._database.alone(_READ, ids, writing=False) or ()
        rows = (row for text in texts if text for row in json.loads(text))
        return [to_step(tuple(row[name] for name in StepRecord._fields)) for row in rows]

    def save(self, finished: Sequence[tuple[Hold, StepRecord]], /) -> list[bool]:
        if len(finished) == 1 and finished[0][1].kind == "step":  # the common case needs no JSON
            hold, step = finished[0]
            row = (step.position, pack(step.name), step.digest, pack(step.result), *step[6:8])
            if self._database.alone(_ADD, *hold, *row, writing=True):
                return [True]
        rows = [
            {**step._asdict(), "name": pack(step.name), "result": pack(step.result)}
            | {"member": hold.member, "attempt": hold.attempt, "place": place}
            for place, (hold, step) in enumerate(finished)
        ]
        held = set(self._database.alone(_SAVE, json.dumps(rows, ensure_ascii=False), writing=True) or ())
        return [place in held for place in range(len(finished))]
