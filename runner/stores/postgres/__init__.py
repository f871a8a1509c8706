"""The store on PostgreSQL, built on procrastinate's schema."""

from runner.stores.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
