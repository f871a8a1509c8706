"""What the shared logic asks of a database.

Shared statements are PostgreSQL's, with `?` for parameters. SQLite rewrites the few forms that it
lacks: row locks, `= ANY(?)`, `strpos()` and `json_each_text()`. PostgreSQL limits the size of an index
entry, so it indexes names by `digest()` or `name_hash()`, which SQLite leaves out. `/* by id */` keeps
SQLite off the indexes.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ClassVar

from runner.errors import StoreUnavailable
from runner.stores.records import Topic
from runner.stores.sql.spool import Spool

Row = tuple[Any, ...]
Columns = Mapping[str, Sequence[Any]]
#: A piece of a statement, and then its parameters.
Clause = tuple[str, *tuple[object, ...]]

NO_LIMIT = 2**61
#: Marks a query whose plan takes longer to make than to run, and is the same however large the tables are.
#: PostgreSQL prepares it, unless a pooler shares the connection.
ONE_PLAN = "/* one plan */"


class Conflict(StoreUnavailable):
    """A unique index refused a row."""


class Transaction(ABC):
    #: When it began, on the store's clock.
    now: float
    #: Whom to wake if it commits.
    topics: set[Topic]
    #: The columns by which the indexes of `jobs` tell one queue and handler from another.
    route: ClassVar[tuple[str, ...]]

    @staticmethod
    @abstractmethod
    def skip_scan(condition: str, group: Sequence[str], order: str, columns: str) -> str:
        """A query for `columns` of `head`, each group's first job, that takes one seek for each group.

        It ends in a WHERE clause.
        """

    @abstractmethod
    def rows(self, sql: str, *parameters: object) -> list[Row]:
        """Run a query."""

    @abstractmethod
    def pages(self, sql: str, *parameters: object, size: int) -> Iterator[list[Row]]:
        """Run a query whose rows may not fit in memory."""

    @abstractmethod
    def run(self, sql: str, *parameters: object) -> int:
        """Run a statement and count the rows that it changed."""

    @abstractmethod
    def run_each(self, sql: str, rows: Sequence[Row]) -> None:
        """Run a statement once for each row of parameters."""

    @abstractmethod
    def insert(self, table: str, columns: Columns, on_conflict: str = "") -> int:
        """Insert many rows in order, given by column, and count them."""

    @abstractmethod
    def update_each(
        self, column: str, by_job: Mapping[int, str | int | None], others: Clause, condition: Clause
    ) -> None:
        """Give each of these jobs that meets the condition its own value, beside the other assignments."""

    @abstractmethod
    def insert_one(self, sql: str, row: Row) -> int | None:
        """Run the INSERT of one job and return the new row's id, if it made one."""

    @abstractmethod
    def array(self, values: Collection[int] | Collection[str]) -> object:
        """The parameter for `= ANY(?)`."""

    @abstractmethod
    def lock_state(self) -> None:
        """Wait for others who write slots, runs, leases or notes. It comes before any row lock."""

    @abstractmethod
    def lock_limits(self, handlers: Collection[str]) -> None:
        """Wait for others who claim under these handlers' limits. Call it at most once."""

    @abstractmethod
    def lock_groups(self, groups: Collection[int] | None) -> None:
        """Wait for others who end jobs of these groups, or with None of any. It precedes row locks."""

    @abstractmethod
    def last_job_id(self) -> int:
        """That of the job which this transaction has just inserted."""

    def send(self, sql: str, *parameters: object) -> None:
        """`run`, but it may wait to share the next statement's round trip, and raise only then."""
        self.run(sql, *parameters)

    def value(self, sql: str, *parameters: object) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(sql, *parameters)
        return rows[0][0] if rows else None

    def set_arguments(self, job_id: int, arguments: str) -> None:
        self.run("UPDATE jobs SET arguments = ? WHERE id = ?", arguments, job_id)

    def hold_member(self, member: int) -> bool:
        """Whether the member is still registered. If so, it stays so until this commits."""
        return bool(self.rows("SELECT 1 FROM members WHERE id = ? FOR KEY SHARE", member))


class Database(ABC):
    location: str
    #: Pruning then leaves the rest for another time.
    is_closing = False

    @abstractmethod
    def read(self) -> AbstractContextManager[Transaction]:
        """A view of one moment, which holds up no writer."""

    @abstractmethod
    def write(self) -> AbstractContextManager[Transaction]:
        """A transaction that commits durably when the block ends without an error."""

    @abstractmethod
    def joining(self, connection: object) -> AbstractContextManager[Transaction]:
        """A part of the application's own transaction."""

    @abstractmethod
    def migrate(self) -> bool:
        """Bring the tables up to date, and say whether they changed."""

    @abstractmethod
    def give_way(self) -> None:
        """Let other writers in, between the commits of a long task."""

    @abstractmethod
    def close(self) -> None:
        """Let go of connections."""

    @contextmanager
    def write_state(self) -> Iterator[Transaction]:
        """`write`, for slots, runs, leases and notes, whose writers take turns."""
        with self.write() as tx:
            tx.lock_state()
            yield tx

    def snapshot(self, sql: str, *parameters: object, size: int = 500) -> Iterator[list[Row]]:
        """A query's rows as of one moment, in pages. However slow the reader, no connection is held."""
        with Spool() as spool:
            with self.read() as tx:
                for page in tx.pages(sql, *parameters, size=size):
                    spool.append(page)
            yield from spool

    def delete_in_steps(self, delete: str, query: str, *parameters: object) -> None:
        """Give `delete` the ids that `query` finds, a few in each commit."""
        for page in self.snapshot(query, *parameters):
            if self.is_closing:
                return
            with self.write() as tx:
                tx.run(delete, tx.array([row[0] for row in page]))
            self.give_way()


def where(conditions: Mapping[str, object]) -> tuple[str, list[object]]:
    """Join those conditions whose parameter is not None."""
    given = {condition: value for condition, value in conditions.items() if value is not None}
    return " AND ".join(given) or "true", list(given.values())


def bounded(number: int) -> int:
    """The nearest id or limit that a database takes."""
    return max(0, min(number, NO_LIMIT))
