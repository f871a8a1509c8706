"""Once `close` has returned, nothing touches the store's files."""

import threading

from support import wait_until

from runner import Caller, Runner
from runner.stores.records import Retention


class Shop(Runner):
    def on_ship(self): ...


def test_close_cuts_a_pruning_short_and_waits_for_it(tmp_path):
    caller = Caller(Shop, store=tmp_path / "state.db")
    caller.enqueue_many("ship", [{}] * 40_000)
    caller.jobs.cancel_all()
    pruning = threading.Thread(target=caller.store.prune, args=(Retention(finished_jobs=0),))
    pruning.start()
    wait_until(lambda: caller.jobs.count() < 40_000)
    caller.close()
    pruning.join()
    assert not (tmp_path / "state.db-wal").exists()
