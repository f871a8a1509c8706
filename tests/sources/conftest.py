import pytest
from support import PATIENCE

from runner import PeriodicCaller


@pytest.fixture
def periodic_caller():
    """Makes callers in UTC, each with its reported errors in `errors`, and stops them afterwards."""
    made = []

    def make(*runners, collect=True, **options):
        caller = PeriodicCaller(*runners, **{"tz": "UTC", "graceful": False, **options})
        caller.errors = []
        if collect:
            caller.on_error(caller.errors.append)
        made.append(caller)
        return caller

    yield make
    for caller in made:
        assert caller.stop(PATIENCE)
        caller.close()
