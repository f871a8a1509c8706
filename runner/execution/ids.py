"""Ids for runs."""

from __future__ import annotations

import itertools
import os
import threading

_local = threading.local()


def new_id() -> str:
    """Unique among all processes that share a store. Each thread counts on from a random number."""
    try:
        return f"{next(_local.numbers):x}"
    except AttributeError:
        _local.numbers = itertools.count((int.from_bytes(os.urandom(7)) | 1 << 55) << 24)
        return new_id()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: vars(_local).clear())
