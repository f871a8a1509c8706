"""A temporary list on disk, so that no transaction stays open while the application's code runs."""

from __future__ import annotations

import marshal
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from runner.errors import StoreUnavailable, UsageError

_IN_MEMORY = 4 << 20


class Spool:
    """Takes plain values (numbers, text, and containers of them), then gives them back in order."""

    def __enter__(self) -> Spool:
        from tempfile import SpooledTemporaryFile

        self._file = SpooledTemporaryFile(_IN_MEMORY)
        self._sizes: list[int] = []
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # closing tries a failed write again
            self._file.close()

    def append(self, value: Any) -> None:
        try:
            self._sizes.append(self._file.write(marshal.dumps(value)))
            self._file.flush()
        except ValueError as error:
            raise UsageError("store: expected jobs made of plain text and numbers.") from error
        except OSError as error:
            raise StoreUnavailable(f"Cannot write a temporary file: {error}. Make room in TMPDIR.") from error

    def __iter__(self) -> Iterator[Any]:
        self._file.seek(0)
        for size in self._sizes:
            yield marshal.loads(self._file.read(size))
