"""What `periodic` and `worker` ask of each child. The supervisor reads it once, from flags and settings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple


class Work(NamedTuple):
    """Plain data only: see `runner.supervisor.channel`."""

    argv: list[str]
    dirs: Sequence[str]
    recursive: bool
    keep_going: bool
    #: None for the default store, which is in `store_dirs`. Both are resolved, so a deploy moves neither.
    store: str | None
    store_dirs: Sequence[str]
    queues: Sequence[str] | None
    workers: int | None
    coroutines: int | None
    fail_fast: bool
    log_format: str
    log_level: str
    notify: Sequence[str] = ()
    heartbeat: str | None = None
    #: The fields of an `App`, which takes the place of `dirs`.
    app: tuple[str, str] | None = None
    #: A file that stands in for an app's own store, if that is in memory.
    temporary_store: str | None = None
    #: For `periodic`: the fields of each `Given` argument. None for `worker`.
    arguments: dict[str, tuple[Any, ...]] | None = None
    tz: str | int | None = None
    drain: bool = False
    #: Whether the supervisor draws a progress bar on the terminal.
    has_bar: bool = False
