"""What a store keeps of an attempt besides its record: output, progress, and how to run it again."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple, Protocol

from runner.wording import counted


class Progress(NamedTuple):
    """What `ctx.progress` was last told."""

    done: float
    total: float | None = None
    message: str | None = None

    @property
    def fraction(self) -> float | None:
        """From 0 to 1; None without a total."""
        return max(0, min(self.done, self.total)) / self.total if self.total and self.total > 0 else None

    def __str__(self) -> str:
        words = _amount(self.done) if self.total is None else f"{_amount(self.done)} of {_amount(self.total)}"
        if (fraction := self.fraction) is not None:
            words += f" ({int(round(fraction * 100, 6))}%)"
        return f"{words}: {self.message}" if self.message else words


def _amount(number: float) -> str:
    return f"{round(number, 2):,}".removesuffix(".0")


class OutputRecord(NamedTuple):
    """One for each run and attempt that has anything to keep."""

    run_id: str  # as `ctx.run_id` gives it
    attempt: int
    handler: str
    started_at: float
    job_id: int | None = None
    #: Whether more may come. When read, that also takes a member that is still registered.
    is_open: bool = False
    size: int = 0  # the bytes written, of which `head` are the first and `tail` the last
    head: bytes = b""
    tail: bytes = b""
    progress: Progress | None = None
    #: For a failed run, the job that would run it again. Only `rerun` reads it.
    rerun: str | None = None
    #: Given by the store, and higher for each that is added.
    number: int = 0

    @property
    def text(self) -> str:
        return self.text_from(0)

    def text_from(self, start: int) -> str:
        """What came after the first `start` bytes, with a line for any that were not kept."""
        tail_at = self.size - len(self.tail)
        lost = tail_at - max(start, len(self.head))
        gap = f"\n[{counted(lost, 'byte')} left out]\n".encode() if lost > 0 else b""
        return (self.head[start:] + gap + self.tail[max(0, start - tail_at) :]).decode(errors="replace")


class OutputStore(Protocol):
    """The part of `HistoryStore` that reads what `record` was given as `outputs`."""

    def outputs(
        self,
        handler: str | None = None,
        run_id: str | None = None,
        job_id: int | None = None,
        limit: int = 100,
        after: int | None = None,
    ) -> list[OutputRecord]:
        """Those that match, newest first; with `after`, those with a higher number, oldest first."""

    def progress(self, job_ids: Collection[int] | None = None) -> list[OutputRecord]:
        """Those with progress, oldest first and without their text: of these jobs, or else the open ones."""

    def rerun(self, run_id: str) -> str | None:
        """The `rerun` of the run's last attempt."""
