"""Describes a process's handlers in the store, and compares them with those that it knew before."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from runner.declaring import folder_imports
from runner.declaring.handler import Handler
from runner.execution.environment import Environment
from runner.runtime import messages
from runner.runtime.messages import Listing, Profile
from runner.stores.protocol import Store
from runner.stores.records import JobCount
from runner.wording import counted, some


def lacking(handler: Handler, arguments: Collection[str]) -> list[str]:
    """The arguments that a poke could not give the handler."""
    if any(source.exclusive for source in handler.marks.sources):  # a loop has its own
        return []
    return [name for name in handler.signature.required if name not in arguments]


class Listings:
    def __init__(self, env: Environment, arguments: Mapping[str, Any], is_daemon: bool) -> None:
        self._env, self._arguments, self._is_daemon = env, arguments, is_daemon
        #: The zone of each handler's first schedule. The timetable fills it in.
        self.zones: dict[str, str] = {}
        self.timings: dict[str, list[str]] = {}
        #: Handlers whose schedules differ from those that the store last knew.
        self.rescheduled: set[str] = set()

    def publish(self, store: Store, others: Collection[Profile]) -> None:
        """`others` are the live members, but for those that this one replaces."""
        known = messages.listings(store)
        ours = {handler.name: self._listing(handler) for handler in self._env.registry.handlers}
        elsewhere = {name for profile in others for name in profile["handlers"]}
        self._keep_renamed_paused(store, known, ours, elsewhere)
        changed = {}
        for name, listing in ours.items():
            before = known.get(name)
            if before is None or (before != listing and self._is_daemon):
                changed[name] = listing
            if (
                before
                and before["zone"]
                and (before["when"], before["zone"]) != (listing["when"], listing["zone"])
            ):
                self.rescheduled.add(name)
        if self._is_daemon:
            # A folder that has moved, as in a deploy, is known by the handlers that came from it.
            homes = {each.get("home") for name in ours for each in (ours[name], known.get(name)) if each}
            for name, listing in known.items():
                if name not in ours and name not in elsewhere and listing.get("home") in homes - {None}:
                    changed[name] = {**listing, "home": None}
        if changed:
            store.notes.set(messages.HANDLERS, {name: json.dumps(each) for name, each in changed.items()})

    def warn_of_orphans(self, store: Store, others: Collection[Profile]) -> None:
        """Warn of the pauses and jobs whose handler no live process has."""
        loaded = {*self._env.registry.by_name, *(name for profile in others for name in profile["handlers"])}
        if paused := sorted(_paused(store) - loaded):
            message = (
                "These are paused, but no process has them: %s. If one has gone, run `runner forget NAME`"
            )
            self._env.log.warning(message, some(paused))
        # Counting every job is slow in a large store, so it is done only if there is something to tell.
        has_any = _unloaded_jobs(store.jobs.counts(most=1), loaded)
        if has_any and (waiting := _unloaded_jobs(store.jobs.counts(), loaded)):
            jobs = [f"{name} ({counted(number, 'job')})" for name, number in sorted(waiting.items())]
            message = "Jobs wait for handlers that no process has: %s. @named keeps an old name"
            self._env.log.warning(message, some(jobs))

    def _keep_renamed_paused(
        self,
        store: Store,
        known: Mapping[str, Listing],
        ours: Mapping[str, Listing],
        elsewhere: Collection[str],
    ) -> None:
        """Pause a new handler if a paused one with the same method name has gone: its class was renamed."""
        new = [name for name in ours if name not in known]
        for old in sorted(_paused(store) - ours.keys()) if new else ():
            for name in (name for name in new if name.rpartition(".")[2] == old.rpartition(".")[2]):
                if old not in elsewhere or (old in known and known[old].get("home") == ours[name]["home"]):
                    store.notes.set(messages.CONTROL, {messages.PAUSE + name: messages.pause_order(True)})
                    message = "%s stays paused, as it looks like %s renamed. To start it: runner resume %s"
                    self._env.log.warning(message, name, old, name)

    def _listing(self, handler: Handler) -> Listing:
        registry = self._env.registry
        fed = [tag for source in handler.marks.sources for tag in source.feeds]
        then = (*registry.followers(handler), *registry.tagged(fed)) if fed or handler.marks.then else ()
        return Listing(
            tags=list(handler.tags),
            when=handler.when,
            sourced=bool(handler.marks.sources or handler.marks.first_run),
            then=[follower.name for follower in (*then, *registry.joins(handler.tags))],
            zone=self.zones.get(handler.name),
            needs=lacking(handler, self._arguments),
            timeout=handler.marks.timeout,
            timings=self.timings.get(handler.name, []),
            priority=handler.priority,
            queued=handler.marks.queued,
            shares_limit=shares_limit(handler),
            home=_home_of(handler),
        )


def _unloaded_jobs(counts: Iterable[JobCount], loaded: Collection[str]) -> Counter[str]:
    waiting = Counter[str]()
    for count in counts:
        if count.state == "queued" and count.handler not in loaded:
            waiting[count.handler] += count.jobs
    return waiting


def shares_limit(handler: Handler) -> bool:
    limit = handler.marks.limit
    return bool(limit and limit.concurrency and not limit.per_process and limit.per is None)


def _home_of(handler: Handler) -> str:
    package = folder_imports.packages.get(folder_imports.package_of(type(handler.runner).__module__))
    return handler.name.rpartition(".")[0] if package is None else package.folder


def _paused(store: Store) -> set[str]:
    """The handlers that an order pauses by name."""
    pauses = messages.pauses_in(store.notes.get(messages.CONTROL))
    return {name for name, is_paused in pauses.items() if is_paused} - {messages.EVERYTHING}
