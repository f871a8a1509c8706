"""What a process tells the one that replaces it in a reload, through the store.

Slots, overlap and leases need nothing here, since any two members share them. This carries the rest: the
places that the old process still uses, its pauses, and whatever its sources pass on.
"""

from __future__ import annotations

import hmac
import pickle
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from runner.execution.environment import Environment
from runner.runtime.journal import Journal
from runner.runtime.messages import Profile
from runner.runtime.runs import Runs
from runner.stores.protocol import Store

_TOPIC = "handover"


class Succession(NamedTuple):
    """A process's place under a supervisor."""

    #: The same for all the processes that fill one place, one after another.
    family: str
    #: Known to them alone. What they pass on is pickled, and is read only if it was signed with this.
    secret: bytes
    #: Whether an older one is alive and firing.
    replaces: bool
    #: Whether it is the very first that the command has started.
    is_first: bool


class _Usage(NamedTuple):
    is_retired: bool
    threads: int
    coroutines: int
    #: By handler and its `@limit`: the places, and the recent starts.
    limits: dict[tuple[str, object], tuple[int, list[float]]]


class Handover:
    """`sync` runs on membership's thread. Any thread may pass something on, or take what was."""

    def __init__(self, env: Environment, runs: Runs, journal: Journal, succession: Succession) -> None:
        self._env, self._runs, self._journal = env, runs, journal
        self.family, self._secret, self.replaces, self.is_first = succession
        #: The other live members of the family.
        self.relatives: tuple[int, ...] = ()
        #: Whether an older one has yet to say which places it uses, and whether one is still firing.
        self.is_uninformed = self.is_pending = self.replaces
        self._inherited: dict[str, Any] = {}
        self._read: dict[str, str] = {}
        self._own_keys: set[str] = set()
        self._elders: dict[int, _Usage] = {}
        self._is_retired = False
        self._published: _Usage | None = None

    @property
    def is_active(self) -> bool:
        return self.is_pending or self._is_retired or bool(self.relatives)

    def pass_on(self, key: str, value: object) -> None:
        try:
            data = pickle.dumps(value)
        except Exception as error:
            self._env.log.warning("The place of %s cannot be passed on, so it starts afresh: %s", key, error)
            data = pickle.dumps(None)
        self._own_keys.add(key)
        self._journal.note(_TOPIC, f"{self.family} {key}", b64encode(self._signature(data) + data).decode())

    def take(self, key: str) -> Any:
        """What an older process has passed on under this key since it was last taken, or None."""
        return self._inherited.pop(key, None)

    def retire(self) -> None:
        """All that the next process needs in order to start firing has been passed on."""
        for key, value in self._inherited.copy().items():
            if key not in self._own_keys:
                self.pass_on(key, value)
        self._is_retired = True

    def sync(self, store: Store, others: Mapping[int, Profile]) -> bool:
        """Say whether there is news from an older process."""
        member, before = self._journal.member, (self.is_pending, self._elders, self._read.copy())
        self.relatives = tuple(
            each for each, profile in others.items() if profile.get("family") == self.family
        )
        if (self._is_retired or self.relatives) and (usage := self._usage()) != self._published:
            self.pass_on(f"usage {member}", usage)
            self._journal.flush()
            self._published = usage
        if self.replaces:
            self._read_notes(store)
            elders = [each for each in self.relatives if each < member]
            self._leave_room(elders)
            self.is_uninformed &= not self._elders.keys() >= set(elders)
            self.is_pending &= self.is_uninformed or not all(
                each.is_retired for each in self._elders.values()
            )
        return before != (self.is_pending, self._elders, self._read)

    def clear_away(self, store: Store, others: Mapping[int, Profile]) -> None:
        """Delete what families with no other live member have left, this one included."""
        live = {profile.get("family") for profile in others.values()}
        if stale := [key for key in store.notes.get(_TOPIC) if key.partition(" ")[0] not in live]:
            store.notes.set(_TOPIC, dict.fromkeys(stale))

    def _signature(self, data: bytes) -> bytes:
        return hmac.digest(self._secret, data, "sha256")

    def _read_notes(self, store: Store) -> None:
        for name, text in store.notes.get(_TOPIC).items():
            family, _, key = name.partition(" ")
            if family != self.family or key in self._own_keys or self._read.get(key) == text:
                continue
            self._read[key] = text
            try:
                signed = b64decode(text)
                if hmac.compare_digest(signed[:32], self._signature(signed[32:])):
                    self._inherited[key] = pickle.loads(signed[32:])
            except Exception as error:  # such as a result of a class that the edit has removed
                self._env.log.warning("The place of %s cannot be read, so it starts afresh: %s", key, error)

    def _leave_room(self, elders: list[int]) -> None:
        """Old and new together stay within the workers, the coroutines and each unchanged `@limit`."""
        env, known = self._env, self._elders
        latest = {each: self.take(f"usage {each}") or known.get(each) for each in elders}
        self._elders = {each: usage for each, usage in latest.items() if usage is not None}
        if self._elders == known:
            return
        usages = self._elders.values()
        env.executors.workers.withhold("reload", sum(usage.threads for usage in usages))
        env.executors.coroutine_places.reserve(sum(usage.coroutines for usage in usages))
        for handler in env.registry.handlers:
            if limiter := env.states[handler].limiter:
                key = handler.name, tuple(handler.marks.limit or ())
                uses = {each: usage.limits.get(key, (0, [])) for each, usage in self._elders.items()}
                seen = {at for usage in known.values() for at in usage.limits.get(key, (0, []))[1]}
                starts = [at for _, recent in uses.values() for at in recent if at not in seen]
                limiter.reserve(sum(places for places, _ in uses.values()), starts)

    def _usage(self) -> _Usage:
        env = self._env
        threads, coroutines, places = set[object](), set[object](), Counter[object]()
        for run in self._runs.open.copy() | env.running.copy():
            request: Any = run.request
            if getattr(request, "pooled", False) and not run.lingering:
                (coroutines if run.state.is_coroutine and not env.middleware else threads).add(request)
            # A chain keeps a place for each step that it has yet to reach. A job's steps are other jobs.
            places.update([run.handler] if request.job_id else env.registry.reachable([run.handler]))
        limits: dict[tuple[str, object], tuple[int, list[float]]] = {}
        for handler, state in env.states.copy().items():
            if state.limiter is not None:
                key = handler.name, tuple(handler.marks.limit or ())
                limits[key] = places[handler], state.limiter.recent_starts()
        return _Usage(self._is_retired, len(threads), len(coroutines), limits)
