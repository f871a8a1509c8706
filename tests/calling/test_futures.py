import concurrent.futures
import threading

import pytest

from runner.execution.futures import new_future


def test_it_is_built_as_this_python_builds_a_future():
    ours, standard = vars(new_future()), vars(concurrent.futures.Future())
    assert type(new_future()) is concurrent.futures.Future
    assert list(ours) and ours.keys() == standard.keys()
    assert all(ours[name] == standard[name] for name in ours if name != "_condition")


@pytest.mark.parametrize("end", ["set_result", "set_exception", "cancel"])
def test_every_waiter_wakes(end):
    future, seen = new_future(), []
    with pytest.raises(TimeoutError):
        future.result(0.001)

    def wait():
        try:
            seen.append(future.result())
        except (KeyError, concurrent.futures.CancelledError) as error:
            seen.append(error)

    waiters = [threading.Thread(target=wait) for _ in range(5)]
    for waiter in waiters:
        waiter.start()
    future.cancel() if end == "cancel" else getattr(future, end)(KeyError())
    for waiter in waiters:
        waiter.join()
    assert len(seen) == 5


def test_it_waits_beside_standard_futures():
    ours, standard = new_future(), concurrent.futures.Future()
    threading.Timer(0.001, ours.set_result, [1]).start()
    done, waiting = concurrent.futures.wait([ours, standard], return_when="FIRST_COMPLETED")
    assert (done, waiting) == ({ours}, {standard})
