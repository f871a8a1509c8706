"""Imports a folder of runner files as a private package, in which `import helpers` means the sibling.

The folder is never put on `sys.path`, so its files shadow nothing and two folders never mix. What
goes there is a note: a path that does not exist, and that spells the folder and its package's name. Process
pools hand `sys.path` to their children, which can then import the same modules by the same names.
"""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from importlib.util import find_spec, spec_from_file_location
from types import CodeType, ModuleType
from typing import NamedTuple

_PARENT = "_runner_folders"
_NOTE = os.sep + "<runner folder>"
#: Stands in a module's name for each dot in the stem of a file such as `backup.v2.py`.
DOT = "\u00b7"


class Package(NamedTuple):
    folder: str
    #: Each imported module's file and its text then, so that a child process runs the very same code.
    sources: dict[str, tuple[str, bytes]]

    def copy(self) -> Package:
        return Package(self.folder, self.sources.copy())


packages: dict[str, Package] = {}
_finders: dict[str, dict[str, FileFinder]] = {}
#: The folder that each name stands for. A second import of `runners` is `runners#2`: no name serves twice.
_homes: dict[str, str] = {}
_imports: dict[str, Iterator[int]] = {}


def open_package(folder: str) -> str:
    """Make the folder importable, afresh, and return its package's name."""
    _read_notes()
    stem = "".join(char if char.isalnum() else "_" for char in os.path.basename(folder)) or "root"
    names = (stem if number == 1 else f"{stem}_{number}" for number in itertools.count(1))
    home = next(name for name in names if _homes.setdefault(name, folder) == folder)
    while True:
        number = next(_imports.setdefault(home, itertools.count(1)))
        if (name := f"{_PARENT}.{home}" + f"#{number}" * (number > 1)) not in packages:
            adopt(name, Package(folder, {}))
            return name


def adopt(name: str, package: Package) -> None:
    packages[name] = package
    _finders[name] = {}
    if (note := package.folder + _NOTE + _home_of(name)) not in sys.path:
        sys.path.append(note)


def install_finder() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def package_of(module: str) -> str:
    """The name of the folder's package, for one of its modules."""
    return ".".join(module.split(".", 2)[:2])


def _home_of(package: str) -> str:
    return package.removeprefix(f"{_PARENT}.").partition("#")[0]


def _read_notes() -> None:
    """Learn of the folders that a parent process had loaded."""
    for entry in sys.path.copy():
        if isinstance(entry, str) and _NOTE in entry:
            folder, _, home = entry.rpartition(_NOTE)
            _homes.setdefault(home, folder)


def _folders() -> set[str]:
    return {os.path.realpath(package.folder) for package in list(packages.values())}


def _sources(module: str) -> dict[str, tuple[str, bytes]]:
    return packages[package_of(module)].sources


def _find(name: str, directory: str) -> ModuleSpec | None:
    if known := _sources(name).get(name):
        return spec_from_file_location(name, known[0], loader=_Loader(name, known[0]))
    finders = _finders[package_of(name)]
    if directory not in finders:
        finders[directory] = FileFinder(directory, (_Loader, [".py"]))
    if DOT in (stem := name.rpartition(".")[2]):
        file = os.path.join(directory, stem.replace(DOT, ".") + ".py")
        return spec_from_file_location(name, file, loader=_Loader(name, file))
    return finders[directory].find_spec(name)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is None or not name.startswith(f"{_PARENT}."):
            return None
        if name != package_of(name):
            return _find(name, next(iter(path))) if package_of(name) in packages else None
        if name not in packages:  # another process named it, as when a pickle is read
            _read_notes()
            if _home_of(name) not in _homes:
                return None
            adopt(name, Package(_homes[_home_of(name)], {}))
        init = os.path.join(packages[name].folder, "__init__.py")
        has_init = name in _sources(name) or os.path.isfile(init)
        spec = ModuleSpec(name, _Loader(name, init) if has_init else None, origin=init, is_package=True)
        spec.has_location = has_init
        spec.submodule_search_locations = [packages[name].folder]
        return spec


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        # Never cached bytecode: that misses an edit of the same length within the same second.
        sources = _sources(fullname)
        if fullname not in sources:
            sources[fullname] = self.path, self.get_data(self.path)
        source = sources[fullname][1]
        code = compile(source, self.path, "exec", dont_inherit=True)
        siblings = {name: found for name in set(_imported_names(code)) if (found := self._sibling(name))}
        return _redirect(source, self.path, siblings.get) if siblings else code

    def _sibling(self, name: str) -> str | None:
        """The package that holds the module which `import name` means here, if it is in the folder."""
        if name in sys.stdlib_module_names:
            return None
        is_package = os.path.basename(self.path) == "__init__.py"
        package = self.name if is_package else self.name.rpartition(".")[0]
        directory = os.path.dirname(self.path)
        while package != _PARENT:
            inside = _find(f"{package}.{name}", directory)
            if inside is not None and inside.origin != self.path:
                return None if _belongs_outside(name, inside) else package
            package, directory = package.rpartition(".")[0], os.path.dirname(directory)
        return None


def _belongs_outside(name: str, inside: ModuleSpec) -> bool:
    """Whether the name already means another module, which the sibling must not shadow."""
    try:
        outside = find_spec(name)
    except ValueError:  # imported, but with no spec
        return True
    if outside is None:
        return False
    places = outside.submodule_search_locations or [outside.origin or ""]
    homes = {os.path.realpath(os.path.dirname(place)) for place in places}
    if any(os.path.basename(home) in ("site-packages", "dist-packages") for home in homes):
        return True
    # A plain directory, a private helper or a runner file is found only because it lies on `sys.path`.
    if outside.origin is None or name.startswith("_") or homes & _folders():
        return False
    return inside.origin is None or os.path.realpath(outside.origin) != os.path.realpath(inside.origin)


def _imported_names(code: CodeType) -> Iterator[str]:
    """Every name that the code might import: more than it does, but far cheaper than its syntax tree."""
    for name in code.co_names:
        yield name.partition(".")[0]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _imported_names(constant)


def _redirect(source: bytes, path: str, holder_of: Callable[[str], str | None]) -> CodeType:
    """Compile the source with its imports of siblings spelled out in full."""
    import ast

    def spelled_out(alias: ast.alias) -> list[ast.alias]:
        top = alias.name.partition(".")[0]
        if (package := holder_of(top)) is None:
            return [alias]
        names = [alias.name] if alias.asname else [alias.name, top]  # `import a.b` binds `a`
        return [
            ast.copy_location(ast.alias(f"{package}.{name}", alias.asname or top), alias) for name in names
        ]

    tree = ast.parse(source, path)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            node.names = [new for alias in node.names for new in spelled_out(alias)]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            package = holder_of(node.module.partition(".")[0])
            node.module = f"{package}.{node.module}" if package else node.module
    return compile(tree, path, "exec", dont_inherit=True)
