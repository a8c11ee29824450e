"""A live table is added to a table that has rows: within the spill limit, and each row once."""

import subprocess
import time

import pytest

import ddbmigrate
from ddbmigrate.mappings.errors import Interrupted
from tests.destinations import COMMAND, command_json
from tests.sql.following import assert_same, create_orders, synced
from tests.sql.test_kills import tables_in_journal
from tests.sql.test_streams import COLUMNS, DiskWatcher, Watcher, one_statement, small_slices, trades  # noqa: F401

ROWS, LIMIT = 16_000, 220_000
OTHERS = list(range(-500, 0))


@pytest.fixture
def large(new_database):
    return trades(new_database("mysql"), ROWS)


def fill(new_database, destination, change="id = -id", name="trades", **options):
    """Give the target 500 rows of another database, in the partitions that ours go to."""
    theirs = trades(new_database("mysql"), 500)
    theirs.run(f"UPDATE trades SET {change}")
    ddbmigrate.load(theirs.address, destination.address, table="trades", as_name=name, **options)


@pytest.mark.parametrize(("engine", "kind"), [("PKEY", "table"), ("OLAP", "table"), ("OLAP", "view")])
def test_an_append_ten_times_the_limit_stays_within_it(
    new_database, large, on_stage, tmp_path, monkeypatch, engine, kind
):
    chosen = one_statement(large, kind) if kind == "view" else {"table": "trades"}
    fill(new_database, on_stage, name=chosen["table"], engine=engine, partition_by="DATE:day")
    watcher = DiskWatcher(tmp_path, monkeypatch)
    options = chosen | {"mode": "append", "spill_limit": LIMIT, "progress": watcher}
    assert ddbmigrate.load(large.address, on_stage.address, **options).rows == ROWS
    assert on_stage.values(chosen["table"], "id") == [*OTHERS, *range(1, ROWS + 1)]
    assert on_stage.rows(chosen["table"]).nbytes > 10 * LIMIT >= 10 * watcher.most > 0
    assert ddbmigrate.verify(large.address, on_stage.address, **chosen).equal


@pytest.mark.mysql
def test_an_append_that_is_killed_twice_adds_each_row_once(new_database, large, destination):
    fill(new_database, destination, engine="OLAP", partition_by="DATE:day")
    arguments = ["load", large.address, destination.address, "-t", "trades", "--mode", "append"]
    arguments += ["--spill-limit", "1MB"]
    for rows in (1000, 6000):
        with subprocess.Popen(
            [COMMAND, *arguments, "--rate-limit", "8000"], stdin=subprocess.DEVNULL
        ) as child:
            while child.poll() is None and sum(each.loaded for each in tables_in_journal(destination)) < rows:
                time.sleep(0.05)
            child.kill()
    assert 0 < command_json(*arguments)["rows"] < ROWS - 5000
    assert destination.values("trades", "id") == [*OTHERS, *range(1, ROWS + 1)]


def test_an_appended_view_that_is_cut_short_goes_on(new_database, large, on_stage):
    options = one_statement(large, "view") | {"mode": "append"}
    fill(new_database, on_stage, name="flat", engine="OLAP", partition_by="DATE:day")

    def interrupt(rows):
        if rows > 3000:
            raise KeyboardInterrupt

    with pytest.raises(Interrupted):
        ddbmigrate.load(
            large.address, on_stage.address, progress=Watcher(interrupt), spill_limit=LIMIT, **options
        )
    assert 500 < on_stage.rows("flat").num_rows < ROWS
    ddbmigrate.load(large.address, on_stage.address, **options)
    assert on_stage.values("flat", "id") == [*OTHERS, *range(1, ROWS + 1)]


@pytest.mark.parametrize("engine", ["PKEY", "OLAP"])
def test_rows_that_the_table_has_from_elsewhere_are_taken_over(
    new_database, large, destination, tmp_path, monkeypatch, engine
):
    fill(new_database, destination, "id = id", engine=engine, partition_by="DATE:day")
    watcher = DiskWatcher(tmp_path, monkeypatch)
    options = {"table": "trades", "mode": "append", "spill_limit": 2 * LIMIT, "progress": watcher}
    ddbmigrate.load(large.address, destination.address, **options)
    assert_same(large, destination, "trades", COLUMNS)
    assert watcher.most <= 2 * LIMIT
    assert ddbmigrate.verify(large.address, destination.address, table="trades").equal


@pytest.mark.parametrize(
    ("engine", "change", "kind"),
    [("PKEY", "qty = 0", "duplicate-key"), ("OLAP", "qty = IF(id > 40, 0, id)", "duplicate-rows")],
)
def test_a_clash_stops_it_before_any_row(new_database, large, on_stage, engine, change, kind):
    fill(new_database, on_stage, change, engine=engine, partition_by="DATE:day")
    options = {"table": "trades", "mode": "append", "spill_limit": LIMIT, "newest_first": True}
    with pytest.raises(ddbmigrate.UndecidedError) as stopped:
        ddbmigrate.load(large.address, on_stage.address, **options)
    assert [finding.kind for finding in stopped.value.findings] == [kind]
    assert on_stage.rows("trades").num_rows == 500


def test_slices_that_must_be_compared_and_do_not_fit_stop_it(new_database, large, on_stage):
    fill(
        new_database,
        on_stage,
        "id = -30 * id; UPDATE trades SET id = -id",
        partition_by="none",
        engine="PKEY",
    )
    with pytest.raises(ddbmigrate.UsageError, match="the limit is 220 KB"):
        ddbmigrate.load(large.address, on_stage.address, table="trades", mode="append", spill_limit=LIMIT)
    assert on_stage.rows("trades").num_rows == 500


def test_rows_are_merged_by_a_key_that_the_source_lacks_within_the_limit(
    large, on_stage, tmp_path, monkeypatch
):
    large.run("UPDATE trades SET qty = 5 WHERE id = 9000")  # on another day than row 5
    watcher = DiskWatcher(tmp_path, monkeypatch)
    options = {"table": "trades", "mode": "upsert", "primary_key": "qty", "partition_by": "DATE:day"}
    options |= {"spill_limit": LIMIT, "progress": watcher}
    with pytest.raises(ddbmigrate.UndecidedError, match="duplicate-key"):
        ddbmigrate.load(large.address, on_stage.address, **options)
    ddbmigrate.load(large.address, on_stage.address, accept="duplicate-key", **options)
    assert on_stage.values("trades", "id") == [n for n in range(1, ROWS + 1) if n != 5]
    assert 0 < watcher.most <= LIMIT


@pytest.mark.parametrize("limit", [None, 20_000])
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_another_append_adds_only_the_new_rows(new_database, destination, key, limit):
    database = create_orders(new_database("mysql"), key=key)
    database.analyse("orders")

    def append():
        (table,) = ddbmigrate.load(
            database.address, destination.address, mode="append", spill_limit=limit
        ).tables
        return table.loaded_now, " ".join(table.plan.notes)

    assert (append()[0], append()[0]) == (20, 0)
    database.run("INSERT INTO orders VALUES (21, '2024-03-01', 1, now()), (-1, '2024-01-01', 1, NULL)")
    assert (append()[0], append()[0]) == (2, 0)
    assert_same(database, destination)
    database.run(
        """UPDATE orders SET qty = 0, changed = changed WHERE id = 3; DELETE FROM orders WHERE id = 4;
        INSERT INTO orders VALUES (22, '2024-01-01', 1, '2024-05-01')"""
    )
    rows, notes = append()
    assert (
        rows == 1
        and "1 row changed in the source" in notes
        and "1 row that the source no longer has" in notes
    )
    assert destination.values("orders", "id") == [-1, *range(1, 23)]
    assert destination.bag("orders", "id", "qty")[3, 3] == 1
    assert append()[0] == 0
    (held,) = ddbmigrate.sync(database.address, destination.address).tables
    assert [(loss.count, loss.fate) for loss in held.losses] == [(1, "held")]
    synced(database.address, destination)
    assert_same(database, destination)
    assert ddbmigrate.verify(database.address, destination.address).equal


def test_another_append_leaves_a_row_that_has_moved_where_it_is(new_database, destination):
    database = create_orders(new_database("mysql"))
    places = database.address, destination.address
    ddbmigrate.load(*places, partition_by="DATE:day")
    database.run(
        """UPDATE orders SET day = '2024-02-01' WHERE id = 3;
        INSERT INTO orders VALUES (21, '2024-02-01', 1, now())"""
    )
    assert [ddbmigrate.load(*places, mode="append").rows for _ in range(2)] == [1, 0]
    assert destination.values("orders", "id") == list(range(1, 22))
    synced(database.address, destination)
    assert_same(database, destination)
    assert ddbmigrate.verify(*places).equal


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_another_append_keeps_the_values_of_a_dropped_column(new_database, on_stage, key):
    database = create_orders(new_database("mysql"), key=key)
    places = database.address, on_stage.address
    ddbmigrate.load(*places)
    database.run("ALTER TABLE orders DROP qty")
    synced(database.address, on_stage, keep_deleted=True)
    database.run(
        """UPDATE orders SET id = 99, changed = changed WHERE id = 3;
        UPDATE orders SET changed = '2024-03-01' WHERE id = 4;
        INSERT INTO orders VALUES (21, '2024-01-01', '2024-04-01')"""
    )
    ddbmigrate.load(*places, mode="append")
    rows = on_stage.bag("orders", "id", "qty")
    assert [rows[n, n] for n in range(1, 21)] == [1] * 20 and rows[21, None] == 1
    assert rows.total() == 22  # one of the two changed rows cannot be matched, and is added


@pytest.mark.parametrize("how", ["append", "sync"])
@pytest.mark.parametrize(
    ("first", "second"),
    [(None, "qty > 10"), ("qty > 5", "qty > 10"), ("qty > 10", "qty > 5"), ("qty > 10", None)],
)
def test_overlapping_filters_miss_no_new_row_and_cost_others_none(new_database, on_stage, first, second, how):
    theirs, ours = (
        create_orders(new_database("mysql"), 5, key=""),
        create_orders(new_database("mysql"), key=""),
    )
    theirs.run("UPDATE orders SET id = -id, changed = '2023-01-01'")
    ddbmigrate.load(theirs.address, on_stage.address)
    places = ours.address, on_stage.address
    ddbmigrate.load(*places, mode="append", where=first)
    for new in (21, 22):
        ours.run(f"INSERT INTO orders VALUES ({new}, '2024-01-01', {new}, now())")
        if how == "sync" and new == 22:
            synced(ours.address, on_stage, where=second, reconcile=True)
        else:
            ddbmigrate.load(*places, mode="append", where=second)
        assert on_stage.bag("orders", "id")[new] == 1
        assert ddbmigrate.status(on_stage.address).tables[0].loaded == on_stage.rows("orders").num_rows
    ddbmigrate.load(*places, mode="append")
    synced(ours.address, on_stage, reconcile=True)
    assert on_stage.values("orders", "id") == [*range(-5, 0), *range(1, 23)]


@pytest.mark.parametrize("limit", [None, 2 * LIMIT])
@pytest.mark.parametrize("engine", ["OLAP", "PKEY"])
@pytest.mark.parametrize("mode", [None, "append"])
def test_a_table_that_grows_by_a_filter_gets_each_row_once(
    large, on_stage, tmp_path, monkeypatch, mode, engine, limit
):
    places, watcher = (large.address, on_stage.address), DiskWatcher(tmp_path, monkeypatch)
    options = {"table": "trades", "spill_limit": limit, "progress": watcher}
    ddbmigrate.load(*places, where="qty <= 100", engine=engine, partition_by="DATE:day", **options)
    large.run(
        """UPDATE trades SET qty = 500, day = '2024-01-09' WHERE id = 7;
        UPDATE trades SET qty = 50 WHERE id = 9000"""
    )
    (table,) = ddbmigrate.load(*places, mode=mode, **options).tables
    assert on_stage.values("trades", "id") == list(range(1, ROWS + 1))
    assert (table.loaded_now, table.loaded) == (ROWS - 100, ROWS)
    assert "1 row changed in the source" in " ".join(table.plan.notes)
    assert watcher.most <= (limit or watcher.most)
    assert ddbmigrate.sync(*places, **options).exit_code == 0
    assert_same(large, on_stage, "trades", COLUMNS)


def test_a_restart_asks_before_it_removes_rows_that_the_database_may_have_lost(new_database, destination):
    database = create_orders(new_database("mysql"))
    places = database.address, destination.address
    ddbmigrate.load(*places)
    database.run("DELETE FROM orders WHERE id = 20")
    with pytest.raises(ddbmigrate.UsageError, match="rows that the source has lost"):
        ddbmigrate.load(*places, restart=True)
    assert destination.values("orders", "id") == list(range(1, 21))
    destination.empty("orders")
    ddbmigrate.load(*places, restart=True)
    assert destination.values("orders", "id") == list(range(1, 20))


@pytest.mark.parametrize("limit", [None, LIMIT])
@pytest.mark.parametrize("first", [None, "id <= 3000"])
def test_an_upsert_also_writes_the_rows_that_another_filter_took(new_database, on_stage, first, limit):
    database = trades(new_database("mysql"), 4000)
    places, options = (database.address, on_stage.address), {"table": "trades", "spill_limit": limit}
    ddbmigrate.load(*places, where=first, engine="PKEY", partition_by="none", **options)
    for qty in (0, 1):
        database.run(f"UPDATE trades SET qty = {qty} WHERE id = 2500")
        assert ddbmigrate.load(*places, mode="upsert", where="id > 2000", **options).rows == 2000
        assert_same(database, on_stage, "trades", COLUMNS)


@pytest.mark.parametrize("limit", [None, LIMIT])
@pytest.mark.parametrize("where", ["day >= '2024-01-04'", "qty >= 3000"])  # whole partitions, and not
@pytest.mark.parametrize("how", ["append", "overwrite", "sync", "repair"])
def test_a_row_that_moves_into_the_filter_is_not_doubled(new_database, on_stage, how, where, limit):
    database = trades(new_database("mysql"), 4000)
    places, options = (database.address, on_stage.address), {"table": "trades", "spill_limit": limit}
    ddbmigrate.load(*places, engine="OLAP", partition_by="DATE:day", **options)
    database.run(
        """UPDATE trades SET day = '2024-01-04', qty = 9000 WHERE id = 5;
        UPDATE trades SET qty = 9001 WHERE id = 1500"""
    )
    if how == "append":
        assert ddbmigrate.load(*places, mode="append", where=where, **options).rows == 0
    elif how == "overwrite":
        ddbmigrate.load(*places, mode="overwrite", where=where, yes=True, **options)
    elif how == "sync":
        assert ddbmigrate.sync(*places, where=where, **options).exit_code == 0
    else:
        assert ddbmigrate.verify(*places, repair=True, where=where, **options).equal
    assert on_stage.values("trades", "id") == list(range(1, 4001))
    assert on_stage.bag("trades", "id", "qty")[5, 5 if how == "append" else 9000] == 1
    assert ddbmigrate.sync(*places, **options).exit_code == 0
    assert_same(database, on_stage, "trades", COLUMNS)


def test_a_load_under_a_new_filter_that_is_stopped_after_its_stream_still_compares(new_database, on_stage):
    database = trades(new_database("mysql"), 4000)
    places, options = (database.address, on_stage.address), {"table": "trades", "spill_limit": LIMIT}
    ddbmigrate.load(*places, where="qty <= 100", **options)
    database.run("UPDATE trades SET qty = 50 WHERE id = 3000")  # which neither filter's slices now bring

    class Stopping(Watcher):
        def start(self, phase, total):
            if phase == "Summing up":
                raise KeyboardInterrupt
            super().start(phase, total)

    with pytest.raises(Interrupted):
        ddbmigrate.load(*places, progress=Stopping(), **options)
    assert ddbmigrate.load(*places, **options).rows == 1
    assert_same(database, on_stage, "trades", COLUMNS)
    assert ddbmigrate.load(*places, **options).rows == 0


@pytest.mark.parametrize("is_ours", [True, False])
def test_an_overwrite_replaces_a_key_outside_its_filter_only_if_it_may(new_database, destination, is_ours):
    first = create_orders(new_database("mysql"))
    ddbmigrate.load(first.address, destination.address, engine="PKEY", partition_by="DATE:day")
    second = first if is_ours else create_orders(new_database("mysql"))
    second.run("UPDATE orders SET qty = 99 WHERE id = 1")
    options = {"mode": "overwrite", "where": "qty > 10", "yes": True}
    if not is_ours:
        with pytest.raises(ddbmigrate.UndecidedError, match="outside the filter"):
            ddbmigrate.load(second.address, destination.address, **options)
        assert_same(first, destination)
        options["accept"] = "duplicate-key"
    ddbmigrate.load(second.address, destination.address, **options)
    assert_same(second, destination)


@pytest.mark.parametrize("mode", [None, "append"])
def test_a_load_after_an_interrupted_upsert_knows_the_rows_that_it_had_not_reached(
    new_database, on_stage, mode
):
    database = trades(new_database("mysql"), 4000)
    places, options = (database.address, on_stage.address), {"table": "trades", "spill_limit": LIMIT}
    ddbmigrate.load(*places, engine="PKEY", partition_by="none", **options)

    def interrupt(rows):
        if rows > 500:
            raise KeyboardInterrupt

    with pytest.raises(Interrupted):
        ddbmigrate.load(*places, mode="upsert", progress=Watcher(interrupt), **options)
    database.run("UPDATE trades SET id = 5000 WHERE id = 3999")
    assert ddbmigrate.load(*places, mode=mode, **options).rows == 1
    assert on_stage.values("trades", "id") == [*range(1, 4001), 5000]
