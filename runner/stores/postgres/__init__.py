"""The store on PostgreSQL."""

from runner.stores.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
