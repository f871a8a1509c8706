"""`--app`: a caller that the application builds, in place of runner folders."""

from __future__ import annotations

import os
import re
import sys
from contextlib import redirect_stdout
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import click
from click.core import ParameterSource

from runner.cli import settings
from runner.errors import LoadError, UsageError, expected, suggestion
from runner.supervisor import links

if TYPE_CHECKING:
    from runner.caller import Caller
    from runner.stores import Store

_WANTED = "a Caller, or a function that gives one"
_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
#: Weakest first.
_SOURCES = (ParameterSource.DEFAULT_MAP, ParameterSource.ENVIRONMENT, ParameterSource.COMMANDLINE)


class App(NamedTuple):
    """A program that embeds the command passes one as `main(obj=...)`. Only flags outrank that."""

    #: "module:attribute".
    spec: str
    #: A folder to import from. `--reload` watches it, and the default store is in it.
    home: str


def checked(spec: object, where: str) -> str:
    if not isinstance(spec, str) or not re.fullmatch(f"{_DOTTED}:{_DOTTED}", spec.strip()):
        path, _, name = str(spec).partition(":")
        module = os.path.normpath(path).removesuffix(".py").replace(os.sep, ".")
        guess = f"{module}:{name.removesuffix('()') or 'caller'}"
        fix = f"Try {guess}." if re.fullmatch(f"{_DOTTED}:{_DOTTED}", guess) else ""
        raise expected(where, "MODULE:NAME, such as shop.jobs:caller", spec, fix)
    return spec.strip()


def chosen() -> App | None:
    """The app of the command under way, unless folders were named with more force."""
    ctx = click.get_current_context()
    app_source, dir_source = ctx.meta.get("runner.source.app"), ctx.meta.get("runner.source.dir")
    if ParameterSource.COMMANDLINE not in (app_source, dir_source) and (embedded := ctx.find_object(App)):
        return App(embedded.spec, os.fspath(embedded.home))
    if app_source not in _SOURCES:
        return None
    if app_source is dir_source:
        raise UsageError("--app takes the place of --dir. Give one of them.")
    if dir_source in _SOURCES[_SOURCES.index(app_source) :]:
        return None
    is_from_file = app_source is ParameterSource.DEFAULT_MAP
    home = os.path.dirname(settings.table().file) if is_from_file else os.getcwd()
    return App(ctx.meta["runner.app"], links.through_links(home))


def chosen_caller() -> Caller | None:
    """Its caller, built once for the command. What it prints meanwhile goes to standard error."""
    meta = click.get_current_context().meta
    if "runner.caller" not in meta:
        with redirect_stdout(sys.stderr):
            built = meta["runner.caller"] = (app := chosen()) and load(app)
        meta["runner.has_own_store"] = built is not None and built.has_store
    caller: Caller | None = meta["runner.caller"]
    return caller


def own_store() -> Store | None:
    """The store that the application gave its caller, as opposed to one that the command supplies."""
    caller = chosen_caller()
    return caller.store if caller and click.get_current_context().meta["runner.has_own_store"] else None


def load(app: App) -> Caller:
    from runner.caller import Caller
    from runner.declaring.loading import load_error

    home = os.path.realpath(app.home)  # what is imported later must come from the same release
    make_importable(home)
    module_name, _, path = app.spec.partition(":")
    try:
        found: object = import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise _wrong(app, f"There is no module {error.name!r} in {home} or installed.") from None
        raise _wrong(app, str(load_error(error, module_name, home))) from error
    try:
        for name in path.split("."):
            found = _attribute(app, found, name)
        is_function = callable(found) and not isinstance(found, Caller | type)
        if callable(found) and is_function:
            found = found()
    except _WrongApp:
        raise
    except (Exception, SystemExit) as error:
        raise _wrong(app, str(load_error(error, module_name, home))) from error
    if not isinstance(found, Caller):
        raise _wrong(
            app, f"Expected {_WANTED}, but {path}{'() gave' if is_function else ' is'} {_kind(found)}"
        )
    return found


def source_folders(app: App) -> list[str]:
    """Where its code is, as far as that can be told without running any."""
    from importlib.machinery import PathFinder

    found = PathFinder.find_spec(re.split("[.:]", app.spec)[0])
    inside = os.path.realpath(app.home) + os.sep
    packages = (found and found.submodule_search_locations) or ()
    elsewhere = (each for each in packages if not (os.path.realpath(each) + os.sep).startswith(inside))
    return [app.home, *(each for each in elsewhere if "-packages" not in each)]


def make_importable(folder: str) -> None:
    """After the standard library, which no file of the user's may shadow, and before installed packages."""
    installed = (index for index, entry in enumerate(sys.path) if entry.endswith("-packages"))
    position = next(installed, len(sys.path))
    if folder not in sys.path[:position]:
        sys.path.insert(position, folder)


class _WrongApp(LoadError):
    pass


def _wrong(app: App, problem: str) -> LoadError:
    return _WrongApp(f"--app {app.spec}: {problem}")


def _attribute(app: App, owner: object, name: str) -> object:
    from runner.caller import Caller

    if hasattr(owner, name):
        return getattr(owner, name)
    members = getattr(owner, "__dict__", {})
    callers = [key for key, value in members.items() if issubclass(type(value), Caller)]
    choices = suggestion(name, callers or [key for key in members if not key.startswith("_")])
    where = getattr(owner, "__file__", None) or type(owner).__name__
    raise _wrong(app, f"{where} has no {name!r}. {choices}")


def _kind(found: object) -> str:
    """Never its value, which may be a secret."""
    from inspect import iscoroutine

    from runner.declaring.base import Runner

    if found is None:
        return "None."
    if iscoroutine(found):
        found.close()
        return "a coroutine. Make it a plain function."
    if isinstance(found, ModuleType):
        return f"the module {found.__name__}."
    kind = found if isinstance(found, type) else type(found)
    fix = f" Write caller = Caller({kind.__name__}), and name that." if issubclass(kind, Runner) else ""
    return f"{'the class' if kind is found else 'a value of type'} {kind.__name__}.{fix}"
