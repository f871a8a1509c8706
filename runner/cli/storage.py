"""Which store a command means, and opening it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress

import click

from runner.cli import app, text
from runner.errors import StoreError, StoreUnavailable, UsageError
from runner.stores import Store, open_store

_MEMORY = ":memory:"


def open_for_writing(store: str | None, dirs: Sequence[str]) -> Store:
    """That store, or the default one of those folders. It is created on first use if there is none."""
    if store is not None:
        return open_store(store)
    path = _default_path(dirs)
    home = os.path.dirname(path)
    try:
        with suppress(FileExistsError):
            os.mkdir(home, 0o700)
        with suppress(FileExistsError), open(os.path.join(home, ".gitignore"), "x") as ignore:
            ignore.write("*\n")
    except OSError as error:
        raise StoreError(
            f"The default store {path} cannot be made: {error.strerror}. Choose another place with --store."
        ) from None
    return open_store(path)


def for_others(store: str | None, dirs: Sequence[str]) -> Store:
    """The command's store, created if need be, where what is written must outlast the command."""
    _refuse_memory(store)
    return _closed_afterwards(_of_app(store) or open_for_writing(store, _homes(dirs)))


def existing(store: str | None, dirs: Sequence[str], may_be_away: bool = False) -> Store:
    """The store, for a command that has no business creating one."""
    _refuse_memory(store)
    opened = _of_app(store) or open_store(_default_path(_homes(dirs)) if store is None else store)
    try:
        is_missing = is_absent(opened)
        if may_be_away and not is_missing:
            opened.members.alive()  # a fault that will not pass, such as an old format, is told at once
    except StoreUnavailable as error:
        if not may_be_away:
            raise
        text.note(f"Warning: {error}")
        is_missing = False
    if is_missing:
        raise UsageError(
            f"There is no store at {opened.location}: no daemon has run there, and no job was enqueued. "
            "Start `runner periodic`, or give the --app, --dir or --store that it uses."
        )
    return _closed_afterwards(opened)


def is_present(store: str | None, dirs: Sequence[str]) -> bool:
    """Whether the command's store has been created, and is one that other processes can see."""
    if store is None and (own := app.own_store()) is not None:
        return own.location != _MEMORY and not is_absent(own)
    if opened := if_present(store, _homes(dirs)):
        opened.close()
    return opened is not None


def if_present(store: str | None, dirs: Sequence[str]) -> Store | None:
    """That store, or the default one of those folders, if it has been created. The caller closes it."""
    if store == _MEMORY:
        return None
    with ExitStack() as cleanup:
        opened = cleanup.enter_context(closing(open_store(_default_path(dirs) if store is None else store)))
        if is_absent(opened):
            return None
        cleanup.pop_all()
        return opened


def is_absent(store: Store) -> bool:
    if hasattr(store, "exists"):
        return not store.exists()
    path = store.location
    try:
        return os.path.getsize(path) == 0
    except (FileNotFoundError, NotADirectoryError):
        return True
    except OSError as error:
        raise StoreError(
            f"The store {path} cannot be read: {error.strerror}. Run this as the user who owns it."
        ) from None


def _of_app(store: str | None) -> Store | None:
    """The app's own store. With --store, the app is not even imported."""
    if store is not None or (own := app.own_store()) is None:
        return None
    _refuse_memory(own.location)
    return own


def _homes(dirs: Sequence[str]) -> Sequence[str]:
    return [named.home] if (named := app.chosen()) else dirs


def _default_path(dirs: Sequence[str]) -> str:
    if not dirs or not dirs[0].strip():
        raise UsageError("--dir is empty. Give the folder of runner files, or --store.")
    return os.path.join(os.path.abspath(os.path.expanduser(dirs[0])), ".runner", "state.db")


def _refuse_memory(store: str | None) -> None:
    if store == _MEMORY:
        raise UsageError(f"A {_MEMORY} store is seen by one process only. Give --store a file or a URL.")


def _closed_afterwards(store: Store) -> Store:
    click.get_current_context().call_on_close(store.close)
    return store
