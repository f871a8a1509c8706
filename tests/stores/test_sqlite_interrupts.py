"""Real signals, at any point of an enqueue."""

import pytest

PROGRAM = """
    import random, signal, sys, threading
    from collections import Counter
    from concurrent.futures import ThreadPoolExecutor
    from itertools import count
    from runner import Caller, Runner

    class Notes(Runner):
        def on_note(self, value):
            pass

    caller, other = Caller(Notes, store="state.db"), Caller(Notes, store="state.db")
    chance, numbers = random.Random(7), count()
"""

WAYS = {
    "alone": "caller.enqueue('note', value=-1)",
    "large": "caller.enqueue('note', value='x' * 4000)",
    "with a key": "caller.using(key=str(next(numbers))).enqueue('note', value=-1)",
    "many": "caller.enqueue_many('note', [{'value': -1}])",
    "opening": "caller.store.close(); caller.enqueue('note', value=-1)",
}


@pytest.mark.parametrize("way", WAYS)
def test_ctrl_c_leaves_no_lock_held(script, way):
    longest = 3e-3 if way == "opening" else 6e-4
    source = f"""{PROGRAM}
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    sys.unraisablehook = lambda unraisable: None  # an interrupt in a finalizer is lost; the timer repeats
    other.enqueue("note", value=0)
    # A first call imports. Python exits by SIGINT if an interrupt, even a caught one, met an `eval` there.
    {WAYS[way]}
    with ThreadPoolExecutor(1) as pool:
        for _ in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, {longest}), 1)
                while True:
                    {WAYS[way]}
            except KeyboardInterrupt:  # here the traceback keeps alive all that the call had made
                signal.setitimer(signal.ITIMER_REAL, 0)
                for each in (caller, other):  # the second has locks of its own, as another process would
                    pool.submit(each.enqueue, "note", value=0).result(20)
    print("done")
    """
    program = script(source)
    assert (program.wait(), program.out) == (0, "done\n"), program.err


def test_ctrl_c_in_the_thread_that_writes_for_others_adds_their_jobs_once(script):
    source = f"""{PROGRAM}
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    is_over = threading.Event()

    def produce(name):
        accepted = []
        while not is_over.is_set():
            accepted.append(f"{{name}} {{len(accepted)}}")
            caller.enqueue("note", value=accepted[-1])
        return accepted

    caller.enqueue("note", value=-1)
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(produce, name) for name in "xyz"]
        for _ in range(400):
            try:
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, 2e-3))
                while True:
                    caller.enqueue("note", value=-1)
            except KeyboardInterrupt:
                pass
        is_over.set()
        accepted = sum(len(future.result(20)) for future in futures)
    stored = Counter(job.arguments for job in caller.store.jobs.dump() if "-1" not in job.arguments)
    print(len(stored) == accepted, set(stored.values()))
    """
    program = script(source)
    assert (program.wait(), program.out) == (0, "True {1}\n"), program.err


def test_a_signal_handler_may_enqueue_in_the_middle_of_an_enqueue(script):
    source = f"""{PROGRAM}
    handled = []
    signal.signal(signal.SIGALRM, lambda *_: handled.append(caller.enqueue("note", value=0)))
    accepted = len(caller.enqueue("note", value=-1))
    for turn in range(300):
        signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, 6e-4))
        while len(handled) == turn:
            accepted += len(caller.enqueue("note", value=-1))
        accepted += len(other.enqueue("note", value=-1))
    print(caller.jobs.counts()["queued"] - accepted)
    """
    program = script(source)
    assert (program.wait(), program.out) == (0, "300\n"), program.err
