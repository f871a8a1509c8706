"""Judging a torture run by the evidence that its processes wrote outside the store."""

import json
from collections import Counter, defaultdict
from itertools import pairwise

from torture_roles import ALLOWED

_MAY_FAIL = ("once", "hopeless", "poison")


class Evidence:
    """A job is a pair of its kind and its token."""

    def __init__(self, lines):
        self.accepted, self.done, self.batches, self.poisoned = set(), set(), [], set()
        self.starts, self.spans, self.slots = defaultdict(list), defaultdict(list), Counter()
        for line in lines:
            match json.loads(line):
                case "accepted", kind, tokens:
                    self.accepted.update((kind, token) for token in tokens)
                case "offered", tokens:
                    self.batches.append([("quick", token) for token in tokens])
                case "started", kind, token, attempt:
                    self.starts[kind, token].append(attempt)
                case "done", kind, token:
                    self.done.add((kind, token))
                case "slot", name, at:
                    self.slots[name, at] += 1
                case "occupied", name, began, ended:
                    self.spans[name].append((began, ended))
                case "poisoned", pid:
                    self.poisoned.add(pid)

    def figures(self, failed):
        return {
            "jobs accepted": len(self.accepted),
            "job starts": sum(map(len, self.starts.values())),
            "jobs done": len(self.done),
            "jobs kept as failed": len(failed),
            "of those, one-attempt jobs killed between claim and start": sum(
                job[0] == "once" and job not in self.starts for job in failed
            ),
            "workers killed by poison jobs": len(self.poisoned),
            "slots fired": len(self.slots),
        }

    def breaches(self, failed, unfinished, exclusive):
        """Each broken promise, with those it was broken for. `failed` and `unfinished` are the store's jobs.

        `exclusive`: no process can have been given up for dead while it was alive.
        """
        owed = self.accepted | {("second", token) for kind, token in self.accepted if kind == "first"}
        starts = self.starts
        found = {
            "lost": owed - self.done - failed - unfinished,
            "stuck": unfinished,
            "failed, though it had attempts enough": {job for job in failed if job[0] not in _MAY_FAIL},
            "failed without having started": {
                job for job in failed if job[0] != "once" and job not in starts
            },
            "started too often": {job for job, each in starts.items() if len(each) > ALLOWED[job[0]]},
            "began one attempt twice": {job for job, each in starts.items() if len(set(each)) < len(each)},
            "batch stored in part": {
                batch[0] for batch in self.batches if 0 < sum(job in starts for job in batch) < len(batch)
            },
            "slot fired twice": {slot for slot, count in self.slots.items() if count > 1},
            "ran in two processes at once": {
                (name, later[0])
                for name, spans in self.spans.items()
                for earlier, later in pairwise(sorted(spans))
                if exclusive and later[0] < earlier[1]
            },
            "never happened": {name for name in ("accepted", "done", "slots") if not getattr(self, name)},
        }
        return {promise: sorted(victims) for promise, victims in found.items() if victims}
