"""Exactly once, while workers die, stall and repeat each other. The first day holds identical rows."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Client

import ddbmigrate
from ddbmigrate.cluster.worker import run_task
from examples.kdb_writer import Vector
from tests.commands.ticks import ALL_SIZES, INFINITY, write_day


@pytest.mark.parametrize(
    ("target", "step"), [("on_stage", "inserted"), ("on_server", "granted"), ("on_server", "inserted")]
)
def test_a_worker_is_killed(dask, trap, hdb, request, target, step):
    destination, caught = request.getfixturevalue(target), trap(step, signal.SIGKILL)
    for number, sizes in {1: [10, 11, 10, 11], 2: [20, 21], 3: [30]}.items():
        write_day(hdb, number, sizes, at=Vector("timestamp", [INFINITY] * len(sizes)))
    result = ddbmigrate.load(hdb, destination.address, cluster=dask.address, accept="infinity")
    assert (result.rows, [finding.count for finding in result.tables[0].findings]) == (7, [7])
    assert dask.processes[caught()["pid"]].wait() == -signal.SIGKILL
    assert destination.values("trade", "size") == ALL_SIZES


@pytest.mark.parametrize("step", ["uploaded", "granted", "inserted"])
def test_a_stopped_worker_wakes_after_its_task_ran_elsewhere(dask, trap, hdb, destination, step, caplog):
    """Dask still counts on the stopped one, so only its lease stands between it and a second copy."""
    caught = trap(step, signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        load = pool.submit(ddbmigrate.load, hdb, destination.address, cluster=dask.address)
        stopped = caught()
        try:
            arguments = dask.client.run_on_scheduler(
                lambda key, dask_scheduler: dask_scheduler.tasks[key].run_spec.args, stopped["key"]
            )
            others = list(dask.client.nthreads().keys() - {stopped["worker"]})
            dask.client.submit(run_task, *arguments, workers=others).result(timeout=30)
        finally:
            dask.wake(stopped["pid"])
        assert load.result().rows == 7
    assert destination.values("trade", "size") == ALL_SIZES
    assert "ran twice" in caplog.text


def test_a_worker_that_dask_gave_up_on_wakes_after_the_load(dask, trap, hdb, destination):
    async def give_up(worker, dask_scheduler):
        await dask_scheduler.remove_worker(worker, stimulus_id="silent for too long")

    caught = trap("granted", signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        load = pool.submit(ddbmigrate.load, hdb, destination.address, cluster=dask.address)
        stopped = caught()
        try:
            dask.client.run_on_scheduler(give_up, stopped["worker"])
            assert load.result(timeout=30).rows == 7
        finally:
            dask.wake(stopped["pid"])
    dask.processes[stopped["pid"]].wait(timeout=40)
    assert destination.values("trade", "size") == ALL_SIZES


@pytest.mark.parametrize("partition_by", ["date", "none"])
def test_every_task_runs_twice(dask, hdb, on_server, on_stage, monkeypatch, partition_by):
    """The second load reads a live source, through copies that both runs of a task make."""
    submit, twins = Client.submit, []

    def twice(client, *arguments, key):
        twins.append(submit(client, *arguments, key=f"{key}-twin"))
        return submit(client, *arguments, key=key)

    monkeypatch.setattr(Client, "submit", twice)
    for source, destination in [(hdb, on_server), (on_server.address, on_stage)]:
        options = {"cluster": dask.address, "partition_by": partition_by}
        assert ddbmigrate.load(source, destination.address, **options).rows == 7
        assert destination.values("trade", "size") == ALL_SIZES
    (table,) = ddbmigrate.verify(on_server.address, on_stage.address, **options).tables
    assert (table.source_rows, table.differs) == (7, False)
    assert twins
