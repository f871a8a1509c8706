"""Finding the runners in a folder."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

from runner.declaring import folder_imports
from runner.declaring.base import Runner
from runner.declaring.marks import marks_of
from runner.declaring.members import under_partials
from runner.errors import LoadError, RunnerError, expected

_METHODS = (FunctionType, property, classmethod, staticmethod)


def load_dir(
    path: str | os.PathLike[str],
    recursive: bool = False,
    on_error: Callable[[LoadError], object] | None = None,
) -> list[type[Runner]]:
    """Import a folder's `*.py` afresh, in sorted order, and return the `Runner` subclasses defined there.

    An imported one counts if the file's `__all__` names it. A broken file, or a second runner of one name,
    raises `LoadError`, or is passed to `on_error` and skipped.
    """
    return Folder(path).load(recursive, on_error)


class Folder:
    """One import of a folder."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or path == "":
            raise expected("load_dir(path)", "a folder's path", path)
        self.path = os.path.abspath(os.path.expanduser(path))
        if not os.path.isdir(self.path):
            what = "is a file, not a folder" if os.path.exists(self.path) else "does not exist"
            where = "" if os.path.isabs(path) else f" (looked for in {os.getcwd()})"
            raise LoadError(f"The runner folder {os.fspath(path)!r} {what}{where}.")
        self._package = folder_imports.open_package(self.path)

    def load(
        self, recursive: bool = False, on_error: Callable[[LoadError], object] | None = None
    ) -> list[type[Runner]]:
        if on_error is not None and not callable(on_error):
            raise expected("load_dir(on_error)", "a function of the error", on_error)

        def refuse(problem: LoadError) -> None:
            if on_error is None:
                raise problem
            on_error(problem)

        modules = []
        for package, file in _files(self.path, self._package, recursive):
            try:
                module = _import(package, file)
                modules.append((module, file, runners_in(module)))
            except (Exception, SystemExit) as error:
                problem = load_error(error, file, self.path)
                problem.__cause__ = error
                refuse(problem)
        # The rest waits until every file is imported, since a later one may use a base class or a mixin.
        bases = {base for _, _, runners in modules for each in runners for base in each.__mro__[1:]}
        found: dict[str, tuple[type[Runner], str]] = {}
        for module, file, runners in modules:
            for runner_class in runners:
                if _is_init(file) and runner_class in bases and runner_class not in _exported(module):
                    continue  # a package's shared base class
                name = vars(runner_class).get("__runner_name__", runner_class.__name__)
                first, first_file = found.setdefault(name, (runner_class, file))
                if first is not runner_class:
                    places = f"in {shown(first_file)} and {shown(file)}"
                    refuse(LoadError(f"Two runners are named {name!r}: {places}. Rename one."))
            for problem in _strays(module, file):
                refuse(problem)
        return [runner_class for runner_class, _ in found.values()]


def _files(directory: str, package: str, recursive: bool) -> Iterator[tuple[str, str]]:
    try:
        entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
    except OSError as error:
        raise LoadError(f"The runner folder {directory!r} cannot be read: {error.strerror}.") from None
    yield from ((package, entry.path) for entry in entries if _is_init(entry.path))
    for entry in entries:
        if entry.name.startswith(("_", ".")):
            continue
        if not entry.is_dir():
            if entry.name.endswith(".py"):
                yield package, entry.path
        elif recursive and "." not in entry.name and _is_source_folder(entry):
            yield from _files(entry.path, f"{package}.{entry.name}", recursive)


def _is_init(file: str) -> bool:
    return os.path.basename(file) == "__init__.py"


def _is_source_folder(entry: os.DirEntry[str]) -> bool:
    leads_back = (os.path.realpath(os.path.dirname(entry.path)) + os.sep).startswith(
        os.path.realpath(entry.path) + os.sep
    )
    return not leads_back and not os.path.exists(os.path.join(entry.path, "pyvenv.cfg"))


def _import(package: str, file: str) -> ModuleType:
    stem = os.path.basename(file).removesuffix(".py")
    os.stat(file)  # for a broken link, says more than the import would
    if _is_init(file):
        return import_module(package)
    module = import_module(f"{package}.{stem.replace('.', folder_imports.DOT)}")
    if hasattr(module, "__path__"):
        raise LoadError(f"the package {stem}{os.sep} beside it has the same name, and hides it. Rename one.")
    return module


def runners_in(module: ModuleType) -> list[type[Runner]]:
    own = [each for each in vars(module).values() if is_loadable(each) and each.__module__ == module.__name__]
    return list(dict.fromkeys([*own, *_exported(module)]))


def _exported(module: ModuleType) -> list[type[Runner]]:
    names = vars(module).get("__all__", ())
    if isinstance(names, str):
        raise expected("__all__", "a list of names", names)
    members = vars(module)
    return [members[name] for name in names if is_loadable(members.get(name))]


def is_loadable(value: Any) -> bool:
    """Whether it is a runner class that is neither private nor abstract."""
    is_runner = issubclass(type(value), type) and issubclass(value, Runner) and value is not Runner
    return is_runner and not value.__name__.startswith("_") and not _is_abstract(value)


def _strays(module: ModuleType, file: str) -> Iterator[LoadError]:
    """Schedules and other sources that belong to no runner, and so would never fire."""
    for name, value in list(vars(module).items()):
        if name.startswith("_") or not issubclass(type(value), type | FunctionType):
            continue
        if value.__module__ != module.__name__:
            continue
        if isinstance(value, type):
            members = [] if _leads_to_runner(value) else vars(value).values()
            fix = f"Write `class {name}(Runner):`."
        else:
            members = [] if _is_a_method(value) else [value]
            fix = "Make it a method of a Runner subclass."
        for member in members:
            if (marks := marks_of(member)) and (marks.sources or marks.first_run):
                line = getattr(getattr(member, "__code__", None), "co_firstlineno", 1)
                yield LoadError(
                    f"{shown(file)}:{line}: {name} is in no runner, so it would never fire. {fix}"
                )
                break


def _leads_to_runner(owner: type) -> bool:
    return issubclass(owner, Runner) or any(map(_leads_to_runner, type.__subclasses__(owner)))


def _is_a_method(function: object, owner: type[Runner] = Runner) -> bool:
    is_own = any(under_partials(member) is function for member in vars(owner).values())
    return is_own or any(_is_a_method(function, each) for each in owner.__subclasses__())


def _is_abstract(runner_class: type) -> bool:
    """Whether it has an `@abstractmethod` left. Python itself checks that only in subclasses of `ABC`."""
    members = {name: each for owner in runner_class.__mro__[-2::-1] for name, each in vars(owner).items()}
    return any(
        issubclass(type(member), _METHODS) and getattr(member, "__isabstractmethod__", False)
        for member in members.values()
    )


def load_error(error: BaseException, file: str, folder: str) -> LoadError:
    """Say what went wrong, at the last line inside `folder` that it passed through."""
    line = None
    entry = error.__traceback__
    while entry is not None:
        if entry.tb_frame.f_code.co_filename.startswith(folder + os.sep):
            file, line = entry.tb_frame.f_code.co_filename, entry.tb_lineno
        entry = entry.tb_next
    if isinstance(error, SyntaxError) and error.filename and os.path.isfile(error.filename):
        file, line, what = error.filename, error.lineno, f"{type(error).__name__}: {error.msg}"
    else:
        what = describe(error)
    return LoadError(f"{shown(file)}{f':{line}' if line else ''}: {what}")


def describe(error: BaseException) -> str:
    """Why an import failed."""
    if isinstance(error, SystemExit):
        return f"calls sys.exit({'' if error.code is None else repr(error.code)}) while it is being loaded"
    return (
        str(error)
        if isinstance(error, RunnerError)
        else f"{type(error).__name__}: {error}{_pipx_hint(error)}"
    )


def _pipx_hint(error: BaseException) -> str:
    """pipx gives the command an environment of its own, which `pip install` does not reach."""
    name = (error.name or "") if isinstance(error, ModuleNotFoundError) else ""
    if not name or "." in name or not os.path.isfile(os.path.join(sys.prefix, "pipx_metadata.json")):
        return ""
    command = f"pipx inject {os.path.basename(sys.prefix)} PACKAGE"
    return f". This command was installed by pipx, so add the package that has {name!r} with `{command}`."


def shown(file: str) -> str:
    return file.removeprefix(os.getcwd() + os.sep)
