"""`Caller(executor=)`, with a real Dask cluster and with the standard library's executors."""

import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest
from executor_runners import Crunch
from support import PATIENCE, write

from runner import Caller, HandlerTimeout, ProcessError, UsageError, load_dir


@pytest.fixture(scope="module")
def dask_client(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    import dask

    # Without this, Dask itself runs a task again when its worker dies, up to three times.
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=4,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            worker_dashboard_address=None,
            local_directory=str(tmp_path_factory.mktemp("dask")),
            env={"PYTHONPATH": str(Path(__file__).parent)},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module", params=["dask", "processes", "threads"])
def executor(request):
    if request.param == "dask":
        yield request.getfixturevalue("dask_client").get_executor()
    elif request.param == "processes":
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            yield pool
    else:
        with ThreadPoolExecutor(4) as pool:
            yield pool


@pytest.fixture
def caller(executor):
    with Caller(Crunch, store=":memory:", executor=executor) as caller:
        yield caller


def result(caller, tag, **arguments):
    return caller.run(tag, **arguments)[0].result(PATIENCE)


def test_results_come_from_the_executors_workers_which_share_resources(caller, executor):
    futures = [caller.run("where")[0] for _ in range(8)]
    assert len({tuple(each.result(PATIENCE)) for each in futures}) == 1
    assert futures[0].result()[0] == executor.submit(os.getpid).result()


def test_equal_calls_each_run(caller):
    futures = [caller.run("random")[0] for _ in range(8)]
    assert len({each.result(PATIENCE) for each in futures}) == 8


def test_callers_in_turn_get_their_own_runners_and_leave_the_executor_open(executor):
    for factor in range(10):
        with Caller(Crunch(factor), executor=executor) as caller:
            assert result(caller, "scale", number=7) == 7 * factor


def test_an_error_keeps_its_class_and_shows_where_it_was_raised(caller):
    caller.on_error(lambda error: None)
    with pytest.raises(KeyError, match="lost") as raised:
        result(caller, "fail")
    assert "in on_fail" in str(raised.value.__cause__)


def test_retries_and_chains(caller):
    caller.enqueue("flaky")
    while caller.jobs.counts()["queued"]:
        caller.work(drain=True)
    assert [(job.attempts, job.result) for job in caller.jobs.list()] == [(1, 6), (3, {"attempts": 3})]


def test_a_timeout_tells_the_handler_and_no_attempt_starts_beside_it(caller, tmp_path):
    result(caller, "scale", number=1)  # so that the timeout is not spent on imports
    (job,) = caller.enqueue("slow", folder=str(tmp_path))
    while job.refresh().state in ("queued", "running"):
        caller.work(drain=True)
    assert (job.wait(0), job.attempts) == (True, 2)


SUMS = """
    from runner import Runner, process

    class Sums(Runner):
        @process
        def on_sum(self):
            return 3
"""


def test_runners_from_a_folder(executor, tmp_path):
    write(tmp_path / "sums.py", SUMS)
    with Caller(*load_dir(tmp_path), executor=executor) as caller:
        assert caller.run("sum") == [3]


def test_a_cluster_that_outlives_an_edit_does_not_run_the_old_code(dask_client, script, tmp_path):
    program = f"""
        from distributed import Client
        from runner import Caller, load_dir

        with Client({dask_client.scheduler.address!r}) as client:
            print(Caller(*load_dir("edited"), executor=client.get_executor()).run("sum"))
    """
    write(tmp_path / "edited/sums.py", SUMS)
    script(program).expect("[3]")
    write(tmp_path / "edited/sums.py", SUMS.replace("3", "4"))
    script(program).expect("Restart its workers")


def test_a_dask_worker_that_dies_costs_one_attempt(dask_client):
    with Caller(Crunch, store=":memory:", executor=dask_client.get_executor()) as caller:
        (job,) = caller.enqueue("die")
        while job.refresh().state == "queued":
            caller.work(drain=True)
        assert job.wait(0) == 2


def test_a_call_that_times_out_in_the_executors_queue_never_starts(tmp_path):
    free = threading.Event()
    with ThreadPoolExecutor(1) as pool, Caller(Crunch, executor=pool) as caller:
        caller.on_error(lambda error: None)
        pool.submit(free.wait, PATIENCE)
        with pytest.raises(HandlerTimeout):
            result(caller, "touch", path=tmp_path / "ran")
        free.set()
    assert not (tmp_path / "ran").exists()


def test_an_executor_that_is_shut_down_fails_the_attempt():
    with ThreadPoolExecutor(1) as pool:
        pass
    with Caller(Crunch, executor=pool) as caller, pytest.raises(ProcessError, match="after shutdown"):
        caller.on_error(lambda error: None)
        result(caller, "scale", number=1)


def test_a_dask_client_is_refused_with_the_fix(dask_client):
    with pytest.raises(UsageError, match=r"get_executor\(\)"):
        Caller(Crunch, executor=dask_client)
