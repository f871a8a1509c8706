"""The caller that a command works with: the `--app`, or a new one with the runner folders loaded into it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from typing import TYPE_CHECKING

from runner.caller import Caller
from runner.cli import app
from runner.declaring.base import Runner
from runner.declaring.loading import Folder, load_error
from runner.errors import LoadError

if TYPE_CHECKING:
    from datetime import tzinfo

    from runner.periodic_caller import PeriodicCaller
    from runner.stores import Store

OnError = Callable[[LoadError], object]


def distinct_folders(dirs: Sequence[str]) -> list[str]:
    if not dirs or not all(path.strip() for path in dirs):
        raise LoadError("--dir is empty. Give a folder of runner files, such as --dir runners.")
    return list({os.path.realpath(os.path.expanduser(path)): path for path in dirs}.values())


class Project:
    """One import of the folders."""

    def __init__(self, dirs: Sequence[str], recursive: bool) -> None:
        self._dirs = distinct_folders(dirs)
        self._recursive = recursive

    def load_into(self, caller: Caller, on_error: OnError | None = None, may_be_empty: bool = False) -> None:
        """Import the files and build the runners. With `on_error`, carry on past a broken one."""
        app.make_importable(os.getcwd())
        problems: list[LoadError] = []

        def refuse(problem: LoadError) -> None:
            if on_error is None:
                raise problem
            problems.append(problem)
            on_error(problem)

        files: dict[str, str] = {}
        for path in self._dirs:
            try:
                folder = Folder(path)
            except LoadError as problem:
                raise LoadError(
                    f"{problem} Name another with --dir, or make one with `runner init`."
                ) from None
            for runner_class in folder.load(self._recursive, refuse):
                try:
                    _add(caller, runner_class, folder, files)
                except LoadError as problem:
                    refuse(problem)
        if not caller.registry.by_name and not problems and not may_be_empty:
            raise self._nothing_found(has_runners=bool(files))

    def _nothing_found(self, has_runners: bool) -> LoadError:
        where = " or ".join(map(repr, self._dirs))
        if has_runners:
            return LoadError(f"The runners in {where} have no handlers. Name a method on_<tag>, or mark it.")
        deeper = "" if self._recursive else ", and --recursive looks in subfolders"
        return LoadError(
            f"There are no runners in {where}: no *.py file there defines a Runner subclass. "
            f"`runner init` writes a starter{deeper}."
        )


def inspected(
    dirs: Sequence[str], recursive: bool, tz: tzinfo | None, on_error: OnError | None = None
) -> PeriodicCaller:
    """A caller to look at. Whatever its runners print goes to standard error, and they store nothing."""
    from runner.periodic_caller import PeriodicCaller

    if own := _app_caller():
        return PeriodicCaller.over(own, tz)
    caller = PeriodicCaller(tz=tz, store=_throwaway_store, graceful=False)
    with redirect_stdout(sys.stderr):
        Project(dirs, recursive).load_into(caller, on_error)
    return caller


def for_enqueuing(dirs: Sequence[str], recursive: bool, store: str | None) -> Caller:
    """A caller whose jobs outlast the command. Whatever its runners print goes to standard error."""
    from runner.cli import storage

    if own := app.chosen_caller():
        opened = storage.for_others(store, dirs)
        own.override(store=None if store is None and own.has_store else lambda: opened)
        return own
    caller = Caller(graceful=False, store=partial(storage.for_others, store, dirs))
    with redirect_stdout(sys.stderr):
        Project(dirs, recursive).load_into(caller)
    return caller


@contextmanager
def for_running(dirs: Sequence[str], recursive: bool, store: str | None) -> Iterator[Caller]:
    """A caller that is closed afterwards. It opens its store only on need."""
    own, named = _app_caller(), app.chosen()
    opener = partial(_open_store, store, [named.home] if named else dirs)
    if own and (store is not None or not own.has_store):
        own.override(store=opener)
    with own or Caller(store=opener) as caller:
        if own is None:
            Project(dirs, recursive).load_into(caller)
        yield caller


def refuse_empty(caller: Caller, named: app.App) -> None:
    if not caller.registry.by_name:
        raise LoadError(f"--app {named.spec}: the caller has no handlers. Give it runners: Caller(Shop).")


def _app_caller() -> Caller | None:
    if (named := app.chosen()) and (caller := app.chosen_caller()):
        refuse_empty(caller, named)
        return caller
    return None


def _open_store(store: str | None, dirs: Sequence[str]) -> Store:
    from runner.cli import storage

    return storage.open_for_writing(store, dirs)


def _throwaway_store() -> Store:
    from runner.stores import open_store

    return open_store(":memory:")


def _add(caller: Caller, runner_class: type[Runner], folder: Folder, files: dict[str, str]) -> None:
    file = sys.modules[runner_class.__module__].__file__ or folder.path
    name = vars(runner_class).get("__runner_name__", runner_class.__name__)
    if name in files:
        raise LoadError(f"Two runners are named {name!r}: in {files[name]} and {file}. Rename one.")
    files[name] = file
    try:
        caller.add(runner_class)
    except (Exception, SystemExit) as error:
        # The library's advice for a constructor with parameters is of no use to someone with only a folder.
        problem = str(load_error(error, file, folder.path)).partition(" Add an instance instead")
        fix = " A runner in a folder is built with no arguments: give them defaults." if problem[1] else ""
        raise LoadError(problem[0] + fix) from error
