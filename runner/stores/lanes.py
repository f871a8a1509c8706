"""A lane is what one limit counts: a handler's jobs, or those with one value of its `per` argument."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b

import msgspec

from runner.stores.records import JobLimit

_Values = dict[str, msgspec.Raw]
#: Arguments of which some have a type, such as a date, are stored with a list of those names.
_decode = msgspec.json.Decoder(_Values | tuple[_Values, msgspec.Raw]).decode


def value_of(limit: JobLimit, arguments: str) -> str:
    """The JSON of a job's `per` argument. A job that cannot be read has the default, and fails later."""
    try:
        stored = _decode(arguments)
        raw = (stored[0] if isinstance(stored, tuple) else stored).get(limit.per or "")
        if raw is None:
            return limit.default
        text = str(raw, "utf-8")
        return json.dumps(json.loads(text), sort_keys=True) if text[0] in "[{" else text
    except (msgspec.DecodeError, ValueError, RecursionError):
        return limit.default


@lru_cache(maxsize=4096)
def _short_lane(handler: str, value: str) -> int:
    return _hash(handler, value)


def lane_of(handler: str, value: str = "") -> int:
    """A 64-bit hash, so that a value of any length makes a small index entry."""
    return _short_lane(handler, value) if len(value) < 200 else _hash(handler, value)


def _hash(handler: str, value: str) -> int:
    digest = blake2b(f"{handler}\0{value}".encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def dump_limits(limits: Mapping[str, JobLimit]) -> str:
    return json.dumps(dict(limits)) if limits else ""


@lru_cache(maxsize=64)
def load_limits(text: str) -> Mapping[str, JobLimit]:
    return msgspec.json.decode(text or "{}", type=dict[str, JobLimit])
