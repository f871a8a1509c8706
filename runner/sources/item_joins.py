"""`@after` for the items of one fetch of a `@populate`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from runner.execution.groups import Group, in_groups
from runner.runtime.source import SourceContext, SourceRequest


class ItemJoins:
    def __init__(self, context: SourceContext, tag: str, series: str) -> None:
        self._context, self._series = context, series
        self._group = Group(context.registry, tag)
        #: Whether every item has been worked, or stored as a job.
        self.is_whole = True
        #: Set if the items become jobs. Then so do the joins, and the store makes them wait.
        self.group_id: int | None = None
        if self._group.handlers[0].marks.queued:
            from runner.jobs.workflows.groups import new_group_id

            self.group_id = new_group_id()

    def add(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """Give the arguments for an item's runs."""
        return in_groups(arguments, [(self._group, self._group.add(arguments))])

    def run(self, done: Callable[[], object]) -> None:
        """The fetch has no more items. Run the joins in turn, and then call `done`."""
        context, group = self._context, self._group
        joins = iter(group.joins if self.is_whole else ())

        def run_next(_: object = None) -> None:
            if (join := next(joins, None)) is None:
                done()
                return
            arguments = group.arguments() if self.group_id is None else group.shared
            request = SourceRequest(join, "item", {**context.arguments, **arguments}, run_next)
            request.pooled, request.expendable = True, False
            request.series, request.joins = self._series, self.group_id
            context.submitter(group.handlers if self.group_id else [join])(request)

        run_next()
