"""What the last release stored opens whole, and its work goes on."""

import sqlite3
from contextlib import closing

import pytest

import ddbmigrate
from tests.feeds.conftest import broker, start_broker  # noqa: F401
from tests.second_day.cases import fill, held, load, numbers_in, sync, verify
from tests.second_day.conftest import mariadb, source  # noqa: F401
from tests.second_day.sources import TABLE, TOO_LARGE, Files, Kdb, MySql

# ruff: noqa: F811


def arguments(verb, source, destination, *options):
    return verb, source.address, destination.address, "--as", TABLE, *options


def test_the_release_itself_is_run(released, tmp_path, on_stage):
    fill(source := Files(tmp_path), 1)
    released(*arguments("load", source, on_stage))
    with closing(sqlite3.connect(on_stage.journal())) as journal:
        assert journal.execute("PRAGMA user_version").fetchone() == (2,)


def test_a_finished_load_verifies_and_is_not_repeated(released, source, destination, tmp_path):
    fill(source, 1, 4)
    released(*arguments("load", source, destination))
    assert [table.state for table in ddbmigrate.status(destination.address).tables] == ["done"]
    assert verify(source, destination).equal and load(source, destination).rows == 0
    assert ddbmigrate.load(destination.address, tmp_path / "copy").rows == 40


@pytest.mark.parametrize("layout", ["DATE:time", "HASH:sym:2"])
def test_an_interrupted_load_continues(released, source, destination, layout):
    fill(source, 1, 4, 7)
    released(*arguments("load", source, destination, "--partition-by", layout, "-j", 1), dies_at=1)
    assert 0 < len(held(destination)) < 60
    load(source, destination, partition_by=layout)
    assert held(destination) == numbers_in(source) and verify(source, destination).equal


def test_a_sync_of_slices_goes_on(released, source, destination):
    fill(source, 1, 4, 7)
    released(*arguments("sync", source, destination, "--settle", 0))
    assert not sync(source, destination).has_news
    fill(source, 10)
    source.write(name := source.name_for(1), [row._replace(price=2.5) for row in source.slices[name]])
    source.remove(source.name_for(4))
    assert sync(source, destination).exit_code == 3 and len(held(destination)) == 80
    assert sync(source, destination, mirror_deletions=True).exit_code == 0
    assert held(destination) == numbers_in(source) and verify(source, destination).equal


def test_a_sync_by_cursor_goes_on(released, mariadb, destination):
    with closing(MySql(mariadb)) as source:
        fill(source, 1, 4)
        released(*arguments("sync", source, destination))
        fill(source, 7)
        source.write(name := source.name_for(1), [row._replace(price=2.5) for row in source.slices[name]])
        assert sync(source, destination).exit_code == 0
        assert held(destination) == numbers_in(source) and verify(source, destination).equal
        assert not sync(source, destination).has_news


def test_rows_that_were_set_aside_can_be_replayed(released, tmp_path, destination):
    fill(source := Kdb(tmp_path), 1)
    first, *rest = source.slices[name := source.name_for(1)]
    source.write(name, [first._replace(size=TOO_LARGE), *rest])
    released(*arguments("load", source, destination, "--type", "size=SHORT", "--reject", "range"), expect=5)
    load(source, destination, type={"size": "SHORT"}, accept=["range"], replay=True)
    assert held(destination) == numbers_in(source)


def test_a_plan_loads_and_continues_its_own_load(released, source, destination, tmp_path, monkeypatch):
    monkeypatch.setenv("DDBMIGRATE_DOLPHINDB_PASSWORD", "123456")
    fill(source, 1, 4)
    released(*arguments("plan", source, destination, "--output", plan := tmp_path / "plan.yaml"))
    released("load", plan)
    fill(source, 7)
    assert ddbmigrate.load(plan).rows == 20 and ddbmigrate.verify(plan).equal
    assert ddbmigrate.load(plan, tmp_path / "other").rows == 60


def test_volumes_keep_their_files_keys_and_history(released, destination, tmp_path):
    fill(files := Files(tmp_path), 1, 4, 7)
    first, second, third = (files.root / name for name in files.slices)
    copy = f"COPY INTO {TABLE} FROM VOLUME v USING CSV OPTIONS ('header' = 'true')"
    script = f"""CREATE STORAGE CONNECTION c TYPE S3 ACCESS_KEY = 'a' SECRET_KEY = 'b' REGION = 'us-east-1'
        ENDPOINT = 'http://127.0.0.1:1'; CREATE VOLUME v; PUT '{first}', '{second}' TO VOLUME v;
        CREATE TABLE {TABLE} (n INT, time TIMESTAMP_NTZ, sym STRING, size INT, price DOUBLE, note INT);
        {copy}"""
    released("sql", script, "--target", destination.address)

    script = f"PUT '{third}' TO VOLUME v; {copy}; SHOW CONNECTIONS"
    _, copied, connections = ddbmigrate.sql(script, target=destination.address).statements
    assert [row[1] for row in copied.rows] == ["SKIPPED", "SKIPPED", "SUCCESS"]
    assert held(destination) == numbers_in(files) and connections.rows[0][0] == "c"


def test_a_copy_that_spelt_out_its_default_options_is_recognised(released, on_stage, tmp_path):
    (file := tmp_path / "a.csv").write_text("1,2\n,\n")
    copy = "COPY INTO t FROM USER VOLUME USING CSV OPTIONS ('empty_rows' = 'keep', 'skip_footer' = '0')"
    script = f"PUT '{file}' TO USER VOLUME; CREATE TABLE t (a INT, b INT); {copy}"
    released("sql", script, "--target", on_stage.address)
    assert ddbmigrate.sql(copy, target=on_stage.address).rows == [["a.csv", "SKIPPED", 0, None]]


def test_messages_that_wait_in_an_inbox_arrive_once(released, broker, destination):
    feed = ("sync", broker.url("t"), destination.address)
    released(*feed)
    broker.publish("t", {"id": 1}, {"id": 2})
    released(*feed)
    broker.publish("t", {"id": 3}, {"id": 4})
    released(*feed, dies_at=1)
    broker.publish("t", {"id": 5})
    ddbmigrate.sync(*feed[1:])
    assert destination.values("t", "id") == [1, 2, 3, 4, 5]
