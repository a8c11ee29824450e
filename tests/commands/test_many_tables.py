"""Many small tables share their requests and flushes, and each row still arrives once."""

import sqlite3
import subprocess
import zlib
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

import ddbmigrate
from ddbmigrate.mappings.errors import CountMismatch
from tests.destinations import COMMAND, ServerDestination
from tests.sql.servers import NotInstalled, check_odbc_drivers
from tests.standin import StandIn

IDS = {f"t{number:02}": list(range(number + 1)) for number in range(12)}


@pytest.fixture
def source(tmp_path):
    """A live source, whose rows are spilled. Every other table has a key."""
    try:
        check_odbc_drivers()
    except NotInstalled as missing:
        pytest.skip(str(missing))
    with closing(sqlite3.connect(tmp_path / "many.db")) as database, database:
        for name, ids in IDS.items():
            database.execute(f"CREATE TABLE {name} (id INTEGER {'PRIMARY KEY' * (len(ids) % 2)}, note TEXT)")
            database.executemany(f"INSERT INTO {name} VALUES (?, 'confidential')", [(id_,) for id_ in ids])
    return f"odbc:Driver=SQLite3;Database={tmp_path}/many.db"


@pytest.fixture
def server():
    with StandIn() as server:
        yield server


def held(destination):
    return {name: destination.values(name, "id") for name in destination.tables()}


def start(source, server):
    arguments = [COMMAND, "load", source, server.url("db"), "-j", "1"]
    return subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)


def test_every_table_arrives_and_a_second_run_adds_nothing(source, destination):
    assert ddbmigrate.load(source, destination.address).rows == 78
    assert ddbmigrate.load(source, destination.address).rows == 0
    assert held(destination) == IDS
    assert ddbmigrate.verify(source, destination.address).exit_code == 0


def test_a_sync_mends_the_changed_tables_and_passes_a_damaged_one(source, server, tmp_path):
    destination = ServerDestination(server)
    ddbmigrate.load(source, destination.address)
    with closing(sqlite3.connect(tmp_path / "many.db")) as database, database:
        database.executescript(
            "INSERT INTO t02 VALUES (50, 'new'); INSERT INTO t07 VALUES (60, 'new');"
            "UPDATE t04 SET note = 'other' WHERE id = 1; DELETE FROM t09 WHERE id = 0"
        )
    server.insert(destination.database_of("t05"), "t05", {"id": [70], "note": ["theirs"]})
    result = ddbmigrate.sync(source, destination.address)
    assert {table.name: table.written for table in result.tables if table.written} == dict.fromkeys(
        ["t02", "t04", "t07"], 1
    )
    assert [table.name for table in result.tables if table.error] == ["t05", "t09"]
    assert held(destination) == IDS | {
        "t02": [0, 1, 2, 50],
        "t05": [*IDS["t05"], 70],
        "t07": [*IDS["t07"], 60],
    }
    assert sorted(destination.values("t04", "note")) == ["confidential"] * 4 + ["other"]


def test_tables_that_exist_are_described_together(source, server):
    ddbmigrate.load(source, server.url("db"))
    before = len(server.scripts())
    assert ddbmigrate.verify(source, server.url("db")).exit_code == 0
    assert len([script for script in server.scripts()[before:] if "schema(loadTable" in script]) == 1


def test_small_files_arrive(tmp_path, destination):
    (folder := tmp_path / "files").mkdir()
    for name, ids in IDS.items():
        (folder / f"{'x' * len(ids)}.csv").write_text("\n".join([f"id,{name}", *(f"{id_},1" for id_ in ids)]))
    ddbmigrate.load(folder, destination.address)
    assert held(destination) == {"x" * len(ids): ids for ids in IDS.values()}


def test_the_tables_share_their_requests(source, server):
    ddbmigrate.load(source, server.url("db"), jobs=1)
    assert len(server.scripts("insert")) == 1
    assert len([script for script in server.scripts() if '"t05"' in script and "journal" not in script]) == 4


@pytest.mark.parametrize(("setting", "database"), [("?kind=memory", None), ("?catalog=c", "c_db")])
def test_shared_tables_and_those_of_a_catalog_arrive(server, setting, database):
    tables = {name: pa.table({"id": ids}) for name, ids in IDS.items()}
    ddbmigrate.load(tables, server.url("db") + setting)
    assert {name: server.rows(database, name)["id"].to_pylist() for name in IDS} == IDS


def test_growing_tables_with_partitions_arrive(destination):
    today = np.datetime64("now", "ms")
    tables = {name: pa.table({"id": ids, "at": today - np.array(ids) * 10**9}) for name, ids in IDS.items()}
    ddbmigrate.load(tables, destination.address)
    assert held(destination) == IDS


def test_an_answered_error_in_a_shared_request_needs_no_administrator(source, server):
    server.configure(refuse_fence=True)
    struck = server.inject("busy", committed=True, error="Out of memory")
    ddbmigrate.load(source, server.url("db"), jobs=1)
    assert struck.fired
    assert held(ServerDestination(server)) == IDS


@pytest.mark.parametrize(
    ("fault", "how"),
    [
        ("lose_reply", {}),
        ("cut_request", {}),
        ("late_commit", {}),
        ("lock_conflict", {}),
        ("busy", {"committed": True}),
        ("lose_reply", {"on": "upload", "matching": "mig_b1"}),
        ("lose_reply", {"on": "other", "matching": 'tableName="t05"'}),
        ("lose_reply", {"on": "read", "matching": "mig_a1"}),
    ],
)
def test_a_fault_in_a_shared_request_costs_no_row(source, server, fault, how):
    struck = server.inject(fault, **how)
    ddbmigrate.load(source, server.url("db"), jobs=1)
    assert struck.fired
    assert held(ServerDestination(server)) == IDS


def test_an_error_in_the_middle_of_a_request_repeats_no_row(source, server):
    stall = server.inject("stall")
    with start(source, server):
        stall.wait()
        server.configure(max_transaction_bytes=100)  # which the first few tables fit
        stall.release()
    server.configure(max_transaction_bytes=10**8)
    ddbmigrate.load(source, server.url("db"))
    assert held(ServerDestination(server)) == IDS


@pytest.mark.parametrize("loses_journal", [False, True])
@pytest.mark.parametrize("fault", ["stall", "hold_before_commit", "hold_after_commit"])
def test_a_run_that_is_killed_at_its_insert_is_finished_by_the_next(source, server, fault, loses_journal):
    hold, destination = server.inject(fault), ServerDestination(server)
    with start(source, server) as run:
        hold.wait()
        run.kill()
    records = server.rows("db", "ddbmigrate_journal")["content"].to_pylist()
    assert not any(b"confidential" in zlib.decompress(zlib.decompress(b64decode(each))) for each in records)
    hold.release()
    if loses_journal:
        destination.lose_journal()
    ddbmigrate.load(source, destination.address)
    assert held(destination) == IDS


def test_rows_that_someone_else_adds_stop_the_load_and_name_the_table(source, server):
    stall = server.inject("stall")
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(ddbmigrate.load, source, server.url("db"), jobs=1)
        stall.wait()
        database = ServerDestination(server).database_of("t01")
        server.insert(database, "t01", {"id": [7, 8], "note": ["a", "b"]})  # as many as ours
        stall.release()
        with pytest.raises(CountMismatch, match="t01"):
            run.result()
    assert ServerDestination(server).values("t01", "id") == [7, 8]
