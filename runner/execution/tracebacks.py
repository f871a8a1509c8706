"""Errors as their owners want to see them: named, and without our frames on top."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FrameType

#: The file name of the functions that `dispatch` generates.
GENERATED = "<runner dispatch>"

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_SUSPENDABLE = 0x20 | 0x80 | 0x200  # a code object's flags for generators and coroutines
_LONGEST_TEXT = 20_000
_NOTE = "in handler "


def _is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith((_PACKAGE, GENERATED))


def trim(error: BaseException) -> None:
    """Make the traceback begin at the user's own code."""
    entry = error.__traceback__
    while entry is not None and _is_ours(entry.tb_frame):
        entry = entry.tb_next
    BaseException.with_traceback(error, entry)


def raiser(error: BaseException) -> CodeType | None:
    """The code of the call out of which a caught error has just come; None if it came out of no call."""
    inner = error.__traceback__ and error.__traceback__.tb_next
    return inner.tb_frame.f_code if inner else None


def name_handler(error: BaseException, handler: str) -> None:
    note = _NOTE + handler
    with suppress(AttributeError, TypeError):  # a frozen exception takes no note
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)


def named_handler(error: BaseException) -> str | None:
    """The innermost handler that `name_handler` has put on the error."""
    notes = (note for note in getattr(error, "__notes__", ()) if note.startswith(_NOTE))
    return next((note.removeprefix(_NOTE) for note in notes), None)


def summary(error: BaseException) -> str:
    """The error's type and message."""
    try:
        message = str(error)
    except Exception:
        message = "(its message cannot be shown)"
    return _fit(f"{type(error).__name__}: {message}" if message else type(error).__name__, 1000)


def full_text(error: BaseException) -> str:
    from traceback import format_exception

    return _fit("".join(format_exception(error)), _LONGEST_TEXT)


def _fit(text: str, most: int) -> str:
    """Text that any store can keep."""
    if len(text) > most:
        text = f"{text[: most // 2]} [...] {text[-most // 2 :]}"
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, and all that led to it or that it groups."""
    seen = set()
    errors: list[BaseException | None] = [error]
    while errors:
        each = errors.pop()
        if each is None or id(each) in seen:
            continue
        seen.add(id(each))
        errors += [each.__cause__, each.__context__]
        if isinstance(each, BaseExceptionGroup):
            errors += each.exceptions
        yield each


def free_locals(error: BaseException) -> None:
    """Drop the variables of a reported error's frames, which may be huge. The traceback still prints."""
    for each in causes(error):
        entry = each.__traceback__
        while entry is not None:
            # Clearing would close a suspended coroutine, such as another run that has caught the same error.
            if not entry.tb_frame.f_code.co_flags & _SUSPENDABLE:
                with suppress(RuntimeError):
                    entry.tb_frame.clear()
            entry = entry.tb_next
