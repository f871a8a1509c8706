"""Spaces out the garbage collector's full passes while thousands of runs are under way.

CPython makes a full pass after some 85,000 more objects have come than gone. A crowd of runs is that many
live objects, so each pass walks them all and frees none: for 10,000 waiting coroutines, 40% of the time.
Only the oldest generation's threshold is raised, in step with the crowd, and it is put back afterwards.
"""

from __future__ import annotations

import gc
import os
import threading

#: Twice what a waiting coroutine run holds, so old garbage can grow to about twice the crowd's own size.
_OBJECTS_A_RUN = 40
_SMALLEST_CROWD = 2000


class _Threshold:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        #: By owner, the most runs that it has had since it last had few.
        self.crowds: dict[object, int] = {}
        #: The program's own threshold, and the one that we have set in its place.
        self.original = self.raised = -1

    def apply(self) -> None:
        young, middle, old = gc.get_threshold()
        if old != self.raised:  # the program has set it since
            self.original = old
        passes = sum(self.crowds.values()) * _OBJECTS_A_RUN // max(1, young * middle)
        self.raised = max(self.original, passes)
        if self.raised != old:
            gc.set_threshold(young, middle, self.raised)


_threshold = _Threshold()


def allow_for(owner: object, runs: int) -> None:
    """Say how many runs the owner has under way. It must end by saying 0."""
    if runs < _SMALLEST_CROWD and owner not in _threshold.crowds:
        return
    with _threshold.lock:
        if runs < _SMALLEST_CROWD:
            _threshold.crowds.pop(owner, None)
        else:
            _threshold.crowds[owner] = max(runs, _threshold.crowds.get(owner, 0))
        _threshold.apply()


def _after_fork() -> None:
    _threshold.lock = threading.Lock()
    for owner in list(_threshold.crowds):
        allow_for(owner, 0)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
