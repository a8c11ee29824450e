"""A cluster reads a SQL source from one snapshot, as threads do."""

import pytest

import ddbmigrate
from tests.sql.conftest import mariadb, new_database, postgres  # noqa: F401
from tests.sql.test_streams import LIMIT, Watcher, small_slices, trades  # noqa: F401


@pytest.mark.parametrize("route", ["postgresql", "mysql"])
def test_a_stream_is_of_one_moment(dask, new_database, on_stage, route):  # noqa: F811
    database = trades(new_database(route), 6000)
    watcher = Watcher(lambda rows: database.run("UPDATE trades SET id = -1 WHERE id = 6000"))
    options = {"cluster": dask.address, "spill_limit": LIMIT, "rate_limit": 100_000, "progress": watcher}
    assert ddbmigrate.load(database.address, on_stage.address, table="trades", **options).notes == []
    assert on_stage.values("trades", "id") == list(range(1, 6001))


def test_a_rate_limit_serves_a_workers_later_tasks_too(dask, new_database, on_stage):  # noqa: F811
    database = trades(new_database("postgresql"), 6000)
    ddbmigrate.load(
        database.address, on_stage.address, table="trades", cluster=dask.address, rate_limit=50_000
    )
    assert on_stage.values("trades", "id") == list(range(1, 6001))
