"""What a process tells the one that replaces it in a reload, through the store.

Slots, overlap and leases need nothing here, since any two members share them. This carries the rest: the
capacity that the old process still uses, its pauses, and whatever its sources pass on.
"""

from __future__ import annotations

import hmac
import pickle
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any, NamedTuple

from runner.execution.environment import Environment
from runner.runtime import capacity
from runner.runtime.capacity import Usage
from runner.runtime.journal import Journal
from runner.runtime.messages import Profile
from runner.runtime.runs import Runs
from runner.stores.protocol import Store

_TOPIC = "handover"


class Succession(NamedTuple):
    """What the supervisor tells a child about those that came before it."""

    #: The same for all the processes of one replica, old and new.
    replica_id: str
    #: Known to them alone. What they pass on is pickled, and is read only if it was signed with this.
    secret: bytes
    #: Whether an older one is alive and firing.
    replaces: bool
    #: Whether it is the very first that the command has started.
    is_first: bool


class Handover:
    """`sync` runs on membership's thread. Any thread may pass something on, or take what was."""

    def __init__(self, env: Environment, runs: Runs, journal: Journal, succession: Succession) -> None:
        self._env, self._runs, self._journal = env, runs, journal
        self.replica_id, self._secret, self.replaces, self.is_first = succession
        #: The other live members of this replica: those that it replaces, or that replace it.
        self.peers: tuple[int, ...] = ()
        #: Whether an older process has yet to publish its `Usage`, and whether one is still firing.
        self.awaits_usage = self.awaits_retirement = self.replaces
        self._inherited: dict[str, Any] = {}
        self._read: dict[str, str] = {}
        self._own_keys: set[str] = set()
        #: By member, what each older process last published.
        self._older: dict[int, Usage] = {}
        self._is_retired = False
        self._published: Usage | None = None

    @property
    def is_active(self) -> bool:
        return self.awaits_retirement or self._is_retired or bool(self.peers)

    def pass_on(self, key: str, value: object) -> None:
        try:
            data = pickle.dumps(value)
        except Exception as error:
            self._env.log.warning("The place of %s cannot be passed on, so it starts afresh: %s", key, error)
            data = pickle.dumps(None)
        self._own_keys.add(key)
        self._journal.note(
            _TOPIC, f"{self.replica_id} {key}", b64encode(self._signature(data) + data).decode()
        )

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
        member, before = self._journal.member, (self.awaits_retirement, self._older, self._read.copy())
        self.peers = tuple(
            each for each, profile in others.items() if profile.get("replica_id") == self.replica_id
        )
        if (self._is_retired or self.peers) and (usage := self._usage()) != self._published:
            self.pass_on(f"usage {member}", usage)
            self._journal.flush()
            self._published = usage
        if self.replaces:
            self._read_notes(store)
            older = [each for each in self.peers if each < member]
            self._reserve_for(older)
            self.awaits_usage &= not self._older.keys() >= set(older)
            self.awaits_retirement &= self.awaits_usage or not all(
                each.is_retired for each in self._older.values()
            )
        return before != (self.awaits_retirement, self._older, self._read)

    def delete_stale_notes(self, store: Store, others: Mapping[int, Profile]) -> None:
        """Delete the notes of replicas that have no other live member, this one included."""
        live = {profile.get("replica_id") for profile in others.values()}
        if stale := [key for key in store.notes.get(_TOPIC) if key.partition(" ")[0] not in live]:
            store.notes.set(_TOPIC, dict.fromkeys(stale))

    def _signature(self, data: bytes) -> bytes:
        return hmac.digest(self._secret, data, "sha256")

    def _read_notes(self, store: Store) -> None:
        for name, text in store.notes.get(_TOPIC).items():
            replica_id, _, key = name.partition(" ")
            if replica_id != self.replica_id or key in self._own_keys or self._read.get(key) == text:
                continue
            self._read[key] = text
            try:
                signed = b64decode(text)
                if hmac.compare_digest(signed[:32], self._signature(signed[32:])):
                    self._inherited[key] = pickle.loads(signed[32:])
            except Exception as error:  # such as a result of a class that the edit has removed
                self._env.log.warning("The place of %s cannot be read, so it starts afresh: %s", key, error)

    def _reserve_for(self, older: list[int]) -> None:
        known = self._older
        latest = {each: self.take(f"usage {each}") or known.get(each) for each in older}
        self._older = {each: usage for each, usage in latest.items() if usage is not None}
        if self._older != known:
            capacity.reserve(self._env, self._older.values(), known.values())

    def _usage(self) -> Usage:
        return capacity.measure(
            self._env, self._runs.open.copy() | self._env.running.copy(), self._is_retired
        )
