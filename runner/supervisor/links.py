"""Paths as the user wrote them, through links such as `current`, which a deploy points elsewhere.

The system resolves the working directory when a process starts. Only $PWD remembers the way there.
"""

from __future__ import annotations

import os
import sys


def working_directory() -> str:
    named = os.environ.get("PWD", "")
    return os.path.normpath(named) if _leads_to(os.path.normpath(named), os.getcwd()) else os.getcwd()


def absolute(path: str) -> str:
    """A path that leads where the given one will lead in a child that starts after a deploy."""
    path = os.path.expanduser(path)
    return path if os.path.isabs(path) else through_links(os.path.abspath(path))


def through_links(path: str) -> str:
    """An absolute path at or below a folder that $PWD names, spelled the way $PWD spells that folder."""
    named = working_directory()
    while (above := os.path.dirname(named)) != named:
        real = os.path.realpath(named)
        if (path + os.sep).startswith(real + os.sep):
            return named + path.removeprefix(real)
        named = above
    return path


def interpreter() -> str:
    """A script's first line names the Python of its own release, so prefer the way to the script."""
    folder, name = os.path.split(sys.executable)
    beside_script = os.path.dirname(os.path.abspath(sys.argv[0]))
    if beside_script != os.path.realpath(folder) and _leads_to(beside_script, folder):
        folder = beside_script
    return os.path.join(through_links(folder), name)


def _leads_to(path: str, folder: str) -> bool:
    return os.path.isabs(path) and os.path.realpath(path) == os.path.realpath(folder)
