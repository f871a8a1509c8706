"""Turn what a user gives as `tz` into a `tzinfo` that knows its future changes."""

from __future__ import annotations

import os
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from typing import TypeAlias

from runner.errors import UsageError, brief, expected, unknown

Zone: TypeAlias = str | tzinfo | int | float | timedelta | None

_WANTED = 'a zone name such as "Europe/Paris", a tzinfo, an offset such as "+09:00", or seconds east of UTC'
_LONGEST_NAME = 200
#: The zone database has these as offsets that never change, though people mean a place that has summer time.
_MISLEADING = ("EST", "MST", "HST")
#: The zones that people mostly mean by an abbreviation.
_MEANT = {
    abbreviation: zones
    for abbreviations, zones in (
        ("ET EST EDT", '"America/New_York", or "-05:00" for no summer time'),
        ("CT CST CDT", '"America/Chicago", or "Asia/Shanghai" for China'),
        ("MT MST MDT", '"America/Denver", or "America/Phoenix" for no summer time'),
        ("PT PST PDT", '"America/Los_Angeles"'),
        ("HST HDT", '"Pacific/Honolulu", or "America/Adak" for the Aleutians'),
        ("BST", '"Europe/London"'),
        ("CEST", '"Europe/Paris" or your own city'),
        ("IST", '"Asia/Kolkata", "Europe/Dublin" or "Asia/Jerusalem"'),
        ("JST", '"Asia/Tokyo"'),
        ("AEST AEDT", '"Australia/Sydney", or "Australia/Brisbane" for no summer time'),
    )
    for abbreviation in abbreviations.split()
}


def resolve_zone(tz: object, where: str) -> tzinfo:
    """The zone that `tz` stands for; `None` is the machine's own."""
    if tz is None:
        return _machine_zone(where)
    if isinstance(tz, tzinfo):
        return _from_tzinfo(tz, where)
    if isinstance(tz, str) and 0 < len(tz.strip()) <= _LONGEST_NAME:
        return _from_text(tz.strip(), where)
    if isinstance(tz, timedelta):
        return _fixed(tz.total_seconds(), tz, where)
    if isinstance(tz, int | float) and not isinstance(tz, bool):
        return _from_seconds(tz, tz, where)
    raise expected(where, _WANTED, tz)


def zone_name(zone: tzinfo) -> str:
    """A name to show: "Europe/Paris", "UTC", "UTC+09:00"."""
    if key := getattr(zone, "key", None):
        return str(key)
    offset = zone.utcoffset(None)
    return str(zone if offset is None else timezone(offset))


def lasting_name(zone: tzinfo, instant: float) -> str:
    """A name that another process can resolve: the zone's own, or else its offset at that instant."""
    if key := getattr(zone, "key", None):
        return str(key)
    return zone_name(timezone(datetime.fromtimestamp(instant, zone).utcoffset() or timedelta()))


def require_same_zone(own: tzinfo | None, tz: object, where: str) -> None:
    """Refuse a `tz` that would be ignored, because the schedule's text names another zone."""
    if own is not None and tz is not None and zone_name(resolve_zone(tz, where)) != zone_name(own):
        raise expected(where, f"no other zone than the schedule's own, {zone_name(own)}", tz, "Give one.")


def _from_seconds(east: float, given: object, where: str) -> tzinfo:
    if abs(east) < 86400 and east % 900:  # no zone has such an offset, so it is likely minutes or hours
        fix = 'A number counts seconds: nine hours east is 32400, or "+09:00".'
        raise expected(where, "an offset that is a multiple of 15 minutes", given, fix)
    return _fixed(east, given, where)


def _abbreviation(text: str, where: str) -> UsageError:
    meant = _MEANT.get(text.upper(), 'one such as "America/Los_Angeles"')
    return expected(where, "a zone's name", text, f"An abbreviation is ambiguous. Write {meant}.")


def _fixed(east: float, given: object, where: str) -> tzinfo:
    if not abs(east) < 86400 or east % 60:
        fix = 'A number counts seconds: nine hours east is 32400, or "+09:00".'
        raise expected(where, "an offset of whole minutes and under 24 hours", given, fix)
    return timezone(timedelta(seconds=east))


def _from_text(text: str, where: str) -> tzinfo:
    import re

    if text.upper() in ("UTC", "Z"):
        return UTC
    if text.lower() == "local":
        return _machine_zone(where)
    offset = re.fullmatch(r"(?i:UTC|GMT)?\s*([+-])([01]?[0-9]|2[0-3]):([0-5][0-9])", text)
    if offset := offset or re.fullmatch(r"([+-])([01][0-9]|2[0-3]|[0-9]$)([0-5][0-9])?", text):
        east = int(offset[2]) * 3600 + int(offset[3] or 0) * 60
        return _fixed(-east if offset[1] == "-" else east, text, where)
    if re.fullmatch(r"0|[+-]?[1-9][0-9]*", text):
        return _from_seconds(int(text), text, where)
    if text.upper() in _MEANT:
        raise _abbreviation(text, where)
    if zone := _named(text) or _from_windows(text):
        return zone
    if re.match(r"(?i:UTC|GMT)?\s*[+-]|[0-9]", text):
        fix = 'Write "+09:00" for east of UTC or "-09:00" for west: "UTC+9" is read both ways.'
        raise expected(where, _WANTED, text, fix)
    raise _unknown_zone(text, where)


def _unknown_zone(text: str, where: str) -> UsageError:
    import re

    if re.search(r"(?i) time$", text):  # the nearest name by its letters may be hours away
        standard = re.sub(r"(?i)( standard| daylight| summer)? time$", " standard time", text)
        zone = _from_windows(standard)
        fix = f"Did you mean {zone_name(zone)!r}?" if zone else 'Name a city, as in "Europe/Paris".'
        return UsageError(f"{where}: unknown time zone {brief(text)}. {fix}")
    city = "/" + re.split("[/,)]", text.lower())[-1].strip().replace(" ", "_")
    names = sorted(_names().values())
    for name in names:
        if name.lower().endswith(city):
            return UsageError(f"{where}: unknown time zone {brief(text)}. Did you mean {name!r}?")
    if text.isalpha() and len(text) <= 4 and text.upper().endswith("T"):  # the nearest name is another zone
        return _abbreviation(text, where)
    return unknown("time zone", text, names, where)


@lru_cache(maxsize=1024)
def _named(name: str) -> tzinfo | None:
    """The zone of that name, in any letter case."""
    import re
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    name = name.replace(" ", "_")
    if not re.fullmatch(r"[\w+-]+(/[\w+-]+){0,3}", name, re.ASCII):
        return None
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):  # also a folder, or a file that holds no zone
        spelled = _names().get(name.lower())  # listing every zone is slow, so it comes second
        return ZoneInfo(spelled) if spelled else None


def _from_windows(name: str) -> tzinfo | None:
    """The zone that Windows calls "W. Australia Standard Time" or the like."""
    if " " not in name:  # Windows also has "UTC+12", which others read as west of UTC
        return None
    key = _windows_names().get(_letters(name))
    return _named(key) if key else None


@cache
def _windows_names() -> dict[str, str]:
    from tzlocal.windows_tz import win_tz

    return {_letters(name): key for name, key in win_tz.items() if " " in name}


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


@cache
def _names() -> dict[str, str]:
    from zoneinfo import available_timezones

    return {name.lower(): name for name in available_timezones()}


def _from_tzinfo(zone: tzinfo, where: str) -> tzinfo:
    """Swap dateutil's and pytz's named zones for zoneinfo's: theirs stop changing in 2037."""
    library = type(zone).__module__.partition(".")[0]
    if library == "dateutil" and type(zone).__name__ == "tzlocal":
        return _machine_zone(where)
    if library in ("dateutil", "pytz"):
        source = getattr(zone, "zone", None) or getattr(zone, "_filename", None)
        zone = (source and _named(_name_in_path(str(source)))) or zone
    if (key := getattr(zone, "key", None)) in _MISLEADING:
        raise _abbreviation(str(key), where)
    try:
        datetime(2000, 1, 1, tzinfo=UTC).astimezone(zone)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise expected(where, "a tzinfo that can convert from UTC", zone, f"It raised: {error}.") from None
    return zone


def _name_in_path(path: str) -> str:
    if os.path.isabs(path) and "zoneinfo/" not in path:  # a link, such as /etc/localtime
        path = os.path.realpath(path)
    return path.rpartition("zoneinfo/")[2]


def _machine_zone(where: str) -> tzinfo:
    zone = _configured_zone(where)
    if getattr(zone, "key", None) in _MISLEADING:  # the machine's clock does keep that offset all year
        return timezone(datetime.now(zone).utcoffset() or timedelta())
    return zone


def _configured_zone(where: str) -> tzinfo:
    setting = os.environ.get("TZ")
    if setting is None:
        import tzlocal

        try:
            return tzlocal.get_localzone()
        except (LookupError, ValueError, OSError) as error:
            raise UsageError(
                f"{where}: cannot tell this machine's time zone ({error}). Give one, or set TZ."
            ) from None
    setting = setting.strip().removeprefix(":")
    if setting in ("", "UTC"):
        return UTC
    if zone := _from_file(setting) if os.path.isabs(setting) else _from_posix(setting):
        return zone
    raise _unknown_zone(setting, f"{where}, from the TZ environment variable")


@lru_cache(maxsize=16)
def _from_file(path: str) -> tzinfo | None:
    import struct
    from zoneinfo import ZoneInfo

    if named := _named(_name_in_path(path)):
        return named
    try:
        with open(path, "rb") as file:
            return ZoneInfo.from_file(file, key=path)
    except (OSError, ValueError, struct.error):
        return None


@lru_cache(maxsize=16)
def _from_posix(setting: str) -> tzinfo | None:
    """Read a name, or else a rule such as "CET-1CEST,M3.5.0,M10.5.0/3", as the C library does."""
    import io
    import re
    import struct
    from zoneinfo import ZoneInfo

    if named := _named(setting):
        return named
    name, offset = r"(?:[A-Za-z]{3,}|<[\w+-]+>)", r"[+-]?[0-9:]+"
    parts = re.fullmatch(rf"{name}{offset}({name}(?:{offset})?(,[!-~]+)?)?", setting, re.ASCII)
    if not parts:
        return None
    rule = f"{setting},M3.2.0,M11.1.0" if parts[1] and not parts[2] else setting  # the C library's default
    # zoneinfo reads such rules only from the footer of a zone file (RFC 8536), so wrap it in an empty one.
    block = struct.pack(">4sc15x6l", b"TZif", b"3", 0, 0, 0, 0, 1, 1) + bytes(7)
    try:
        return ZoneInfo.from_file(io.BytesIO(block * 2 + f"\n{rule}\n".encode()), key=setting)
    except ValueError:
        return None
