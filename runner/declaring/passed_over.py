"""The runners that loading a folder left out, though their author may expect them to run."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from glob import escape, glob
from types import ModuleType

from runner.declaring import folder_imports
from runner.declaring.base import Runner
from runner.declaring.loading import is_loadable, shown
from runner.declaring.members import marked_methods
from runner.errors import UsageError

#: A class's file and name. These, unlike the class, are the same however the file was imported.
Origin = tuple[str, str]


def warnings(loaded: Collection[type[Runner]]) -> Iterator[str]:
    """Of each such runner in this process's folders, unless it only serves as a base class."""
    modules = [
        module
        for name, module in sys.modules.copy().items()
        if folder_imports.package_of(name) in folder_imports.packages and _is_runner_file(name, module)
    ]
    used = {_origin(base) for each in loaded for base in each.__mro__}
    used |= {_origin(base) for module in modules for each in _classes(module) for base in each.__mro__[1:]}
    for module in modules:
        for name, value in vars(module).items():
            is_imported = is_loadable(value) and value.__module__ != module.__name__ and name[0] != "_"
            if is_imported and _origin(value) not in used and _has_handlers(value):
                yield (
                    f"{shown(module.__file__ or '')} imports the runner {name}, which is not loaded. To load "
                    f'it, write __all__ = ["{name}"] there. If it should not run, import it as _{name}.'
                )
    for package in folder_imports.packages.values():
        for file in sorted(glob(os.path.join(escape(package.folder), "[!_]*", "__init__.py"))):
            for name in _runners_written_in(file):
                if (os.path.realpath(file), name) not in used:
                    yield f"{shown(file)} defines the runner {name}, which only --recursive loads."


def _is_runner_file(name: str, module: ModuleType) -> bool:
    is_private = any(part.startswith("_") for part in name.split(".")[2:])
    return not is_private and getattr(module, "__file__", None) is not None


def _classes(module: ModuleType) -> list[type]:
    return [value for value in vars(module).values() if issubclass(type(value), type)]


def _origin(each: type) -> Origin:
    file = getattr(sys.modules.get(each.__module__), "__file__", None)
    return os.path.realpath(file) if file else each.__module__, each.__qualname__


def _has_handlers(runner_class: type[Runner]) -> bool:
    try:
        return any(marked_methods(runner_class))
    except UsageError:  # it has one, though a faulty one
        return True


def _runners_written_in(file: str) -> Iterator[str]:
    """Read, not imported: nobody has asked for this file to be run."""
    with suppress(OSError, SyntaxError, ValueError), open(file, "rb") as stream:
        classes = [node for node in ast.parse(stream.read()).body if isinstance(node, ast.ClassDef)]
        for node in classes:
            bases = (ast.unparse(base).rpartition(".")[2] for base in node.bases)
            if "Runner" in bases and not node.name.startswith("_"):
                yield node.name
