from source_helpers import each_store, periodic_caller  # noqa: F401
