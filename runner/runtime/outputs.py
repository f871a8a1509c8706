"""Gives a recorded attempt an output once it has something to keep, and leaves that to the journal."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from runner.execution import capture
from runner.execution.environment import Environment
from runner.execution.output import KEPT_BYTES, KeptOutput
from runner.execution.run import Run
from runner.stores.outputs import OutputRecord, Progress

_LONGEST_MESSAGE = 200
#: While the store is away, the output of further runs is dropped past this many bytes.
_MOST_UNWRITTEN = 64 << 20
_ROW_BYTES = 1000


class StoredOutput(KeptOutput):
    is_open = True
    #: What the store has of it.
    written: tuple[object, ...] | None = None
    #: Whether the store has it as closed. Until then, its end must not get ahead of its record.
    is_whole = False
    rerun: str | None = None

    def __init__(self, identity: OutputRecord, on_news: Callable[[StoredOutput], object]) -> None:
        super().__init__()
        self.identity = identity
        self._on_news = on_news

    def changed(self) -> None:
        self.has_news = True
        self._on_news(self)

    def text(self) -> str:
        self.catch_up()  # after a timeout, its command may not have been waited for
        return self._as_record().text

    def collect(self) -> OutputRecord:
        """All of it so far. Later news calls `on_news` again."""
        with self.lock:
            self.catch_up()
            self.has_news = False
            record = self._as_record()
            if self.readers:  # a command does not say when it writes
                self.changed()
        return record

    def _as_record(self) -> OutputRecord:
        head, tail, size = self.kept()
        said = self.progress
        progress = said and Progress(said[0], said[1], said[2] and said[2][:_LONGEST_MESSAGE])
        fields = self.is_open, size, head, tail, progress, self.rerun, 0
        return OutputRecord._make((*self.identity[:5], *fields))


#: The outputs that had been closed at one moment, and their size.
Closed = tuple[dict[StoredOutput, object], int]


class Outputs:
    """Called on the threads where runs are."""

    def __init__(self, env: Environment, unwritten: Unwritten) -> None:
        self._env, self._unwritten = env, unwritten
        self._lock = threading.RLock()
        capture.copy_logs()

    def of(self, run: Run) -> StoredOutput:
        """That of its latest attempt."""
        output: StoredOutput | None = run.output
        if output is not None and output.identity.attempt == run.attempt:
            return output
        if output is not None and output.is_open and run.attempt < output.identity.attempt:
            return output  # `Later` has taken the attempt back
        with self._lock:
            if run.output is output:
                name, now = run.handler.name, self._env.clock.now()
                identity = OutputRecord(run.id, run.attempt, name, now, run.request.job_id)
                run.output = StoredOutput(identity, self._unwritten.add_growing)
            made: StoredOutput = run.output
            return made

    def close(self, run: Run, has_failed: bool, rerun: str | None) -> None:
        """Its latest attempt has ended. If that wrote nothing, it is kept only for `has_failed`."""
        if not has_failed and (run.output is None or not run.output.is_open):
            return
        output = self.of(run)
        output.rerun, output.is_open = rerun, False
        self._unwritten.add_closed(output)


class Unwritten:
    """The outputs that have news for the store. Any thread may add one; one at a time may write them."""

    def __init__(self, wake: Callable[[], object]) -> None:
        self._wake = wake
        # No lock guards this one, since a signal handler may print.
        self.growing: dict[StoredOutput, None] = {}
        #: With a mark that is new each time, since one may be closed again while it is being written.
        self.closed: dict[StoredOutput, object] = {}
        self._lock = threading.Lock()
        self._bytes = 0

    def add_growing(self, output: StoredOutput) -> None:
        self.growing[output] = None
        self._wake()

    def add_closed(self, output: StoredOutput) -> None:
        self.growing.pop(output, None)
        with self._lock:
            if self._bytes > _MOST_UNWRITTEN and output.written is None:
                return
            self._bytes += _ROW_BYTES + min(output.size, 2 * KEPT_BYTES) + len(output.rerun or "")
            self.closed[output] = object()
            if len(self.closed) == 1:
                self._wake()

    def closed_so_far(self) -> Closed:
        with self._lock:
            return self.closed.copy(), self._bytes

    @contextmanager
    def writing(self, so_far: Closed, with_growing: bool) -> Iterator[list[OutputRecord]]:
        """Give those that have changed. They count as written unless the block raises."""
        closed, size = so_far
        growing = list(self.growing.copy()) if with_growing else []
        for output in growing:
            self.growing.pop(output, None)
        records = {output: output.collect() for output in (*growing, *closed)}
        news = {
            output: record
            for output, record in records.items()
            if _state(record) != output.written and (record.is_open or output in closed or output.is_whole)
        }
        try:
            yield list(news.values())
        except BaseException:
            for output in growing:
                if not output.has_news:
                    output.changed()
            raise
        for output, record in news.items():
            output.written = _state(record)
        with self._lock:
            self._bytes -= size
            for output, mark in closed.items():
                output.is_whole = True
                if self.closed[output] is mark:
                    del self.closed[output]
            if self.closed:
                self._wake()


def _state(record: OutputRecord) -> tuple[object, ...] | None:
    """None for one that is not worth a row yet."""
    if record.is_open and not record.size and record.progress is None:
        return None
    return record.is_open, record.size, record.progress, record.rerun is None
