"""The runner folders that a command was given, loaded into a caller."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from runner.caller import Caller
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
        _make_importable(os.getcwd())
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

    caller = PeriodicCaller(tz=tz, store=_throwaway_store, graceful=False)
    with redirect_stdout(sys.stderr):
        Project(dirs, recursive).load_into(caller, on_error)
    return caller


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


def _make_importable(folder: str) -> None:
    """After the standard library, which no file of the user's may shadow, and before installed packages."""
    installed = (index for index, entry in enumerate(sys.path) if entry.endswith("-packages"))
    position = next(installed, len(sys.path))
    if folder not in sys.path[:position]:
        sys.path.insert(position, folder)
