"""One attempt's dealings with the store: its steps, its waits and its children."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from hashlib import blake2b
from typing import Any, NoReturn, TypeVar

from runner.clock import Clock
from runner.errors import Fail, JobFailed, StoreUnavailable, expected
from runner.execution.waiting import Latch, call_on_loop, running_loop
from runner.execution.workflow import Mappings, Suspended, Waits, Wanted
from runner.jobs import codec
from runner.jobs.schemas import JobSchemas
from runner.jobs.target import refuse_untaken
from runner.jobs.workflows.groups import following_job, new_group_id, result_of
from runner.jobs.workflows.replay import Replay, mismatch, swallowed
from runner.jobs.workflows.writer import StepWriter
from runner.stores.records import Claim, Links, NewJob, StepKind, StepRecord
from runner.stores.workflows import DEEPEST, Hold, Member, TooDeep, WorkflowStore
from runner.wording import headline

T = TypeVar("T")

MOST_CHILDREN = 1_000_000
_SECONDS_BETWEEN_TRIES = 0.5


class WorkflowJournal:
    """The handler's threads call it. When the attempt has ended, `verdict` says what that meant."""

    front = Replay

    def __init__(
        self,
        store: WorkflowStore,
        writer: StepWriter,
        schemas: JobSchemas,
        clock: Clock,
        member: int,
        claim: Claim,
        is_cancelled: Callable[[], bool],
    ) -> None:
        self._store, self._writer, self._schemas, self._clock = store, writer, schemas, clock
        self._claim, self._is_cancelled = claim, is_cancelled
        self._hold = Hold(member, claim.id, claim.attempt)
        self._stored: dict[int, StepRecord] | None = None
        self._is_suspended = self._has_ended = False
        self._failure: Fail | None = None
        self._failed_gathers: list[tuple[JobFailed, int | None]] = []
        #: By position, each gather that has raised, as `keep_errors` would store it.
        self._with_errors: dict[int, StepRecord] = {}
        #: For the outcome: the step that it waits at, and the group that it waits for or was failed by.
        self.links = Links(claim.group_id)

    @property
    def has_failed_children(self) -> bool:
        """Whether the attempt has ended in the `JobFailed` of a gather."""
        return self.links.awaits is not None and self.links.step is None

    def stored(self) -> dict[int, StepRecord]:
        """By position, as they were when the attempt began."""
        if self._stored is None:
            self._stored = self._patiently(partial(self._writer.reads.ask, self._claim.id))
        return self._stored

    def save(self, position: int, name: str, digest: str, result: str | None, began: float) -> None:
        self._save(self._step(position, name, digest, result, began))

    async def save_on_loop(
        self, position: int, name: str, digest: str, result: str | None, began: float
    ) -> None:
        step, loop = self._step(position, name, digest, result, began), running_loop()
        answer = loop.create_future()
        settle = partial(call_on_loop, loop, lambda value: answer.done() or answer.set_result(value))
        self._writer.saves.submit((self._hold, step), len(result or ""), settle)
        if await answer is not True:
            import asyncio

            await asyncio.to_thread(self._save, step)

    def wait(self, position: int, kind: StepKind, name: str, delay: float | None, until: float | None) -> Any:
        step = self.stored().get(position)
        if step is None or step.finished_at is None:
            step = self._over(StepRecord(self._claim.id, position, kind, name, until=until), delay)
        return None if step.result is None else codec.load_result(step.result)[0]

    def gather(self, which: Any, mappings: Mappings, wanted: Wanted, position: int, name: str) -> Any:
        step, digest = self.stored().get(position), blake2b(digest_size=8)
        checked = self._each_mapping(mappings, digest.update)
        if step is None:
            step = self._start_children(which, checked, digest.hexdigest, position, name)
        else:
            sum(1 for _ in checked)
            if step.digest != digest.hexdigest():
                change = f"(ctx.gather of {name}) has other mappings than when it began"
                raise self.fail(mismatch(self._claim.handler, position, change))
            if step.finished_at is None:
                step = self._over(step)
        return self._results(step, wanted)

    def keep_errors(self, position: int) -> None:
        """The handler has gone on from this gather's `JobFailed`, so every replay must raise that."""
        if step := self._with_errors.pop(position, None):
            self._save(step._replace(finished_at=self._clock.now()))

    def give_way(self) -> NoReturn:
        """End the attempt at no cost, so that any worker may go on from here."""
        self._is_suspended = True
        raise Suspended

    def fail(self, error: Fail) -> Fail:
        self._failure = self._failure or error
        return error

    def verdict(self, error: BaseException | None) -> BaseException | None:
        """Given what the attempt raised, the error that it is to end with."""
        self._has_ended = True
        if self._failure is not None:
            is_raised = type(error) is type(self._failure) and str(error) == str(self._failure)
            return error if is_raised else self._failure
        if error is None:
            return swallowed(self._claim.handler) if self._is_suspended else None
        if isinstance(error, Suspended) or (
            isinstance(error, BaseExceptionGroup) and error.split(Suspended)[1] is None
        ):
            return Waits(0)
        self.links = Links(self._claim.group_id)
        for failure, group_id in self._failed_gathers:
            if _is_caused_by(error, str(failure)):
                self.links = Links(self._claim.group_id, None, group_id)
        return error

    def _step(self, position: int, name: str, digest: str, result: str | None, began: float) -> StepRecord:
        if self._has_ended:  # as for a thread that has outlived its timeout
            raise Suspended
        return StepRecord(self._claim.id, position, "step", name, digest, result, began, self._clock.now())

    def _save(self, step: StepRecord) -> None:
        if not self._patiently(partial(self._writer.saves.ask, (self._hold, step), len(step.result or ""))):
            self.give_way()

    def _over(self, step: StepRecord, delay: float | None = None, children: Any = ()) -> StepRecord:
        """The wait as it is stored, if it is over. If not, the job is suspended."""
        if self._has_ended:
            raise Suspended
        answer = self._patiently(partial(self._store.wait, self._hold, step, delay, children))
        if answer is None:
            self.give_way()
        step, is_over = answer
        if not is_over:
            if not self._is_suspended:
                self.links = Links(self._claim.group_id, step.position, step.group_id)
            self.give_way()
        return step

    def _patiently(self, action: Callable[[], T]) -> T:
        """An outage must not cost the result of a step that has been done. Each action may be repeated."""
        while True:
            try:
                return action()
            except StoreUnavailable:
                if self._has_ended or self._is_cancelled():
                    self.give_way()
                Latch().wait(self._clock, _SECONDS_BETWEEN_TRIES)

    def _each_mapping(self, mappings: Mappings, note: Callable[[bytes], object]) -> Iterator[dict[str, Any]]:
        for arguments in mappings:
            if not isinstance(arguments, Mapping):
                raise expected("ctx.gather", "a mapping of arguments", type(arguments).__name__)
            arguments = dict(arguments)
            note(codec.spelling((), arguments))
            yield arguments

    def _start_children(
        self, which: Any, mappings: Iterator[dict[str, Any]], digest: Callable[[], str], at: int, name: str
    ) -> StepRecord:
        from runner.stores.sql.spool import Spool

        claim, group_id, schemas = self._claim, new_group_id(), self._schemas.select(which)
        blanks = [
            following_job(each, claim, "")._replace(parent=claim.id, group_id=group_id) for each in schemas
        ]
        blanks = [
            job._replace(queue=each.handler.marks.queued or job.queue)
            for job, each in zip(blanks, schemas, strict=True)
        ]
        with Spool() as spool:
            page: list[str] = []
            names, size = None, 0
            for count, arguments in enumerate(mappings, 1):
                if count * len(schemas) > MOST_CHILDREN:
                    limit = f"{claim.handler}: ctx.gather() takes at most {MOST_CHILDREN:,} children."
                    raise self.fail(Fail(f"{limit} Give each child more work, or let children gather too."))
                if arguments.keys() != names:
                    refuse_untaken(schemas, arguments, f"ctx.gather({name!r})")
                    for schema in schemas:
                        schema.require(arguments)
                    names = set(arguments)
                page += [schema.encode(arguments) for schema in schemas]
                if (size := size + len(page[-1]) + 500) > 1 << 20:
                    spool.append(page)
                    page, size = [], 0
            spool.append(page)
            step = StepRecord(claim.id, at, "gather", name, digest(), group_id=group_id)
            try:
                return self._over(step, children=_Children(spool, blanks))
            except TooDeep:
                raise self.fail(Fail(f"{claim.handler}: gathers nest at most {DEEPEST} deep.")) from None

    def _results(self, step: StepRecord, wanted: Wanted) -> list[Any]:
        assert step.group_id is not None
        # Once the handler has gone on with some errors, retrying those children must not change its past.
        errors: dict[str, str] = json.loads(step.result or "{}")
        results: list[Any] = []
        members = self._patiently(lambda: _begun(self._store.members(step.group_id or 0)))
        place = -1
        for place, member in enumerate(members):
            if step.finished_at is None and member.state != "succeeded":
                if member.state not in ("failed", "cancelled"):  # it has just been retried
                    self.give_way()
                errors[str(place)] = _failure_of(member)
            error = errors.get(str(place)) if errors else None
            if error or wanted.results:
                results.append(JobFailed(error) if error else self._result_of(member))
        if place + 1 != step.size:
            raise self.fail(
                Fail(f"{self._claim.handler}: children of step {step.position + 1} were deleted.")
            )
        if errors and not wanted.errors:
            first, *others = errors.values()
            failure = JobFailed(first + (f"\nSo did {len(others):,} more of its gather." if others else ""))
            self._failed_gathers.append((failure, step.group_id))
            if step.finished_at is None:
                self._with_errors[step.position] = step._replace(result=json.dumps(errors))
            raise failure
        if step.finished_at is None:
            self._save(
                step._replace(result=json.dumps(errors) if errors else None, finished_at=self._clock.now())
            )
        return results

    def _result_of(self, member: Member) -> Any:
        try:
            return result_of(self._schemas, member)
        except Fail as error:
            raise self.fail(error) from None


class _Children:
    """May be read again, if the store has to be asked again."""

    def __init__(self, pages: Any, blanks: list[NewJob]) -> None:
        self._pages, self._blanks = pages, [(job[0], job[2:]) for job in blanks]

    def __iter__(self) -> Iterator[NewJob]:
        blanks, new = self._blanks, tuple.__new__
        for page in self._pages:
            for index, text in enumerate(page):
                handler, rest = blanks[index % len(blanks)]
                yield new(NewJob, (handler, text, *rest))


def _begun(members: Any) -> Iterator[Member]:
    """The store is asked at the first step of the iterator."""
    from itertools import chain, islice

    rest = iter(members)
    return chain(list(islice(rest, 1)), rest)


def _failure_of(member: Member) -> str:
    who = f"Job {member.id} ({member.handler})"
    return (
        f"{who} failed: {headline(member.error or '')[:500]}"
        if member.state == "failed"
        else f"{who} was cancelled."
    )


def _is_caused_by(error: BaseException | None, message: str) -> bool:
    """By text, since an error that comes from a child process is a copy."""
    for _ in range(100):
        if error is None or (isinstance(error, JobFailed) and str(error) == message):
            break
        error = (
            error.exceptions[0]
            if isinstance(error, BaseExceptionGroup)
            else error.__cause__ or error.__context__
        )
    return error is not None
