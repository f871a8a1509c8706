"""The tests that every store must pass. Needs pytest.

Subclass `StoreContract` under a name that starts with `Test`, and give it two fixtures: `store`, an
empty store; and `kill`, a function that makes the store see a member as dead, without rescuing it.
"""

import pytest

pytest.register_assert_rewrite(
    *(
        f"{__name__}.{name}"
        for name in (
            "jobs",
            "claims",
            "members",
            "slots",
            "stored_schedules",
            "history",
            "attempts",
            "demands",
            "keys",
            "limits",
            "finding",
            "workflows",
        )
    )
)

from runner.stores.contract.attempts import AttemptTests  # noqa: E402
from runner.stores.contract.claims import ClaimTests  # noqa: E402
from runner.stores.contract.demands import DemandTests  # noqa: E402
from runner.stores.contract.finding import FindingTests  # noqa: E402
from runner.stores.contract.history import HistoryTests  # noqa: E402
from runner.stores.contract.jobs import JobTests  # noqa: E402
from runner.stores.contract.keys import KeyTests  # noqa: E402
from runner.stores.contract.limits import LimitTests  # noqa: E402
from runner.stores.contract.members import MemberTests  # noqa: E402
from runner.stores.contract.slots import SlotTests  # noqa: E402
from runner.stores.contract.stored_schedules import StoredScheduleTests  # noqa: E402
from runner.stores.contract.workflows import WorkflowTests  # noqa: E402

__all__ = ["StoreContract"]


class StoreContract(
    JobTests,
    KeyTests,
    LimitTests,
    FindingTests,
    ClaimTests,
    DemandTests,
    AttemptTests,
    MemberTests,
    SlotTests,
    StoredScheduleTests,
    HistoryTests,
    WorkflowTests,
):
    """Every test of the `Store` protocol."""
