"""Settings: options that may also come from a RUNNER_* variable, or from [tool.runner] in pyproject.toml.

Only those named here can. So no variable that a CI system sets, and none left in a shell, can change what
`jobs purge` deletes.
"""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Mapping
from typing import Any, NamedTuple

import click
from click.core import ParameterSource

from runner.errors import UsageError, expected, unknown
from runner.supervisor.links import through_links

_TEXT = "text", (str,)
_TEXTS = "text or a list of texts", (str, list)
_FLAG = "true or false", (bool, str)
_COUNT = "a whole number", (int, str)

#: Each setting, and what pyproject.toml may hold for it.
SETTINGS: dict[str, tuple[str, tuple[type, ...]]] = {
    "app": _TEXT,
    "dir": _TEXTS,
    "recursive": _FLAG,
    "store": _TEXT,
    "tz": ("a zone's name", (str, int)),
    "tag": _TEXTS,
    "arg": ('a table, or a list such as ["name=value"]', (dict, list, str)),
    "args-file": _TEXT,
    "queue": _TEXTS,
    "workers": _COUNT,
    "coroutines": _COUNT,
    "processes": _COUNT,
    "max-memory": ('a size such as "512M"', (str,)),
    "max-attempts": _COUNT,
    "reload": _FLAG,
    "fail-fast": _FLAG,
    "keep-going": _FLAG,
    "grace": ("a duration", (str, int, float)),
    "notify": _TEXTS,
    "heartbeat": _TEXT,
    "log-format": _TEXT,
    "log-level": _TEXT,
    "host": _TEXT,
    "port": _COUNT,
    "token": _TEXT,
}
_SECRETS = ("notify", "heartbeat", "token")
_PATHS = ("dir", "store", "args-file")
# Every way in which TOML can spell the table. Most projects have none, and are spared the parser's import.
_MAY_HAVE_TABLE = r"""(?im)tool["']?\s*\.\s*["']?runner|^[ \t]*\[?[ \t]*["']?tool["']?[ \t]*[]=]"""


class Table(NamedTuple):
    """[tool.runner], with its paths made absolute."""

    file: str
    values: dict[str, Any]


def variable_of(key: str) -> str:
    return f"RUNNER_{key.upper().replace('-', '_')}"


class Setting(click.Option):
    """An option whose flag's name is one of `SETTINGS`."""

    def __init__(self, declarations: list[str], **details: Any) -> None:
        self.key = declarations[0].removeprefix("--").partition("/")[0]
        super().__init__(declarations, envvar=variable_of(self.key), show_envvar=True, **details)

    def value_from_envvar(self, ctx: click.Context) -> Any:
        if self.key in ("queue", "tag") and (text := self.resolve_envvar_value(ctx)):
            return [name.strip() for name in text.split(",")]
        if self.key == "notify" and (text := self.resolve_envvar_value(ctx)):
            return [text]  # a URL may hold spaces
        return super().value_from_envvar(ctx)

    def consume_value(self, ctx: click.Context, opts: Mapping[str, Any]) -> tuple[Any, ParameterSource]:
        value, source = super().consume_value(ctx, opts)
        if ctx.resilient_parsing:
            return value, source
        values = table().values
        if source is ParameterSource.DEFAULT and self.key in values:
            value, source = values[self.key], ParameterSource.DEFAULT_MAP
            value = [value] if self.multiple and isinstance(value, str) else value
        ctx.meta[f"runner.source.{self.key}"] = source
        return value, source

    def get_error_hint(self, ctx: click.Context | None) -> str:
        source = ctx and ctx.meta.get(f"runner.source.{self.key}")
        if source is ParameterSource.DEFAULT_MAP:
            return f"{self.key} in [tool.runner] of pyproject.toml"
        return variable_of(self.key) if source is ParameterSource.ENVIRONMENT else f"'--{self.key}'"


def table() -> Table:
    """The settings in the nearest pyproject.toml, read once for each invocation."""
    meta = click.get_current_context().meta
    if "runner.table" not in meta:
        _point_out_misspelt_variables()
        file = _nearest_pyproject()
        meta["runner.table"] = Table(file, _read(file) if file else {})
    found: Table = meta["runner.table"]
    return found


def texts(key: str) -> list[str]:
    """A setting of text, for a command that has no option for it."""
    value = os.environ.get(variable_of(key)) or table().values.get(key, [])
    return [value] if isinstance(value, str) else list(value)


def _nearest_pyproject() -> str:
    folder = os.getcwd()
    while not os.path.isfile(file := os.path.join(folder, "pyproject.toml")):
        above = os.path.dirname(folder)
        # A file in a folder such as /tmp could be anyone's, and it would choose the code that runs.
        if above == folder or os.stat(above).st_mode & stat.S_ISVTX:
            return ""
        folder = above
    return file


def _read(file: str) -> dict[str, Any]:
    try:
        with open(file, encoding="utf-8-sig") as stream:
            text = stream.read()
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    if "runner" not in text.lower() or not re.search(_MAY_HAVE_TABLE, text):
        return {}
    import tomllib

    try:
        found: Any = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not valid TOML: {error}.") from None
    for name in ("tool", "runner"):
        found = next((value for key, value in found.items() if key.lower() == name), {})
        if not isinstance(found, dict):
            raise UsageError(f"{file}: tool.runner must be a table. Start it with the line [tool.runner].")
    values: dict[str, Any] = {}
    for written, value in found.items():
        key = written.lower().replace("_", "-")
        if key not in SETTINGS:
            raise unknown("setting", written, SETTINGS, f"{file}, [tool.runner]")
        if key in values:
            raise UsageError(f"{file}, [tool.runner]: {key} is set twice. Keep one.")
        values[key] = _checked(key, value, file)
    return values


def _checked(key: str, value: Any, file: str) -> Any:
    wanted, kinds = SETTINGS[key]
    if type(value) not in kinds or (type(value) is list and not all(type(each) is str for each in value)):
        if key in _SECRETS:
            raise UsageError(f"{file}, [tool.runner], {key}: expected {wanted}.")
        raise expected(f"{file}, [tool.runner], {key}", wanted, value)
    if key not in _PATHS:
        return value
    paths = [_beside(file, each) for each in (value if type(value) is list else [value])]
    if key == "dir":  # so that a reload follows a link that a deploy has swapped
        paths = [through_links(path) for path in paths]
    return paths if type(value) is list else paths[0]


def _beside(file: str, path: str) -> str:
    if not path.strip() or path == ":memory:" or ":/" in path or "=" in path:  # the store judges these
        return path
    return os.path.normpath(os.path.join(os.path.dirname(file), os.path.expanduser(path)))


def _point_out_misspelt_variables() -> None:
    """Never an error, since other programs use the same prefix."""
    known = [variable_of(key).removeprefix("RUNNER_") for key in SETTINGS]
    for name in os.environ:
        if name.startswith("RUNNER_") and (rest := name.removeprefix("RUNNER_")) not in known:
            from difflib import get_close_matches

            if near := get_close_matches(rest.upper(), known, n=1, cutoff=0.8):
                from runner.cli.text import note

                note(f"Warning: {name} is no setting, and is ignored. Did you mean RUNNER_{near[0]}?")
