"""Stored requests for runs: making them, and looking after them. `sources.worker` runs them."""
