"""A table that is larger than the spill limit is written while it is read, from one moment."""

import gc
import os
import re
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

import ddbmigrate
from ddbmigrate.connectors.sql import ranges
from ddbmigrate.mappings.errors import Interrupted
from tests.destinations import command
from tests.sql.databases import SERVERS, opened
from tests.sql.following import assert_same, create_orders, synced
from tests.sql.servers import PASSWORD

ROWS, LIMIT = 30_000, 400_000
COLUMNS = ("id", "day", "sym", "qty")


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(ranges, "SLICE_BYTES", 60_000)
    monkeypatch.setattr(ranges, "SMALL_TABLE_ROWS", 1000)


def trades(database, rows=ROWS):
    day = "DATE '2024-01-01' + " + (
        "INTERVAL n DIV 1000 DAY" if "postgres" not in database.address.lower() else "(n / 1000)::int"
    )
    database.run(
        f"""CREATE TABLE trades (id int PRIMARY KEY, day date NOT NULL, sym varchar(9), qty int, pad text);
        INSERT INTO trades SELECT n, {day}, concat('s', n % 7), n, concat(n, repeat('x', 130))
        FROM {database.numbers(rows)};
        CREATE TABLE notes (id int PRIMARY KEY); INSERT INTO notes VALUES (1)"""
    )
    database.analyse("trades")
    return database


class Watcher:
    """A progress display that calls `act` with the rows written so far, and keeps the phases."""

    def __init__(self, act=lambda rows: None):
        self.act, self.phases, self._lock = act, [], threading.Lock()

    def start(self, phase, total):
        self.phases.append([phase, 0])

    def advance(self, rows):
        with self._lock:
            self.phases[-1][1] += rows
            if self.phases[-1][0] == "Loading":
                self.act(self.phases[-1][1])

    def rows_in(self, name):
        return sum(rows for phase, rows in self.phases if phase == name)


def spilled_bytes(folder):
    size = 0
    for root, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                size += Path(root, name).stat().st_size * name.endswith((".arrows", ".unfinished"))
    return size


@pytest.mark.mysql
@pytest.mark.parametrize("route", SERVERS)
def test_a_table_ten_times_the_limit_arrives_from_one_moment_within_it(new_database, on_stage, route):
    database, sizes = trades(new_database(route)), []

    def act(rows):
        if not sizes:  # a row that is yet to be read gets a key in a slice that has been read
            database.run(
                f"UPDATE trades SET id = -1 WHERE id = {ROWS}; DELETE FROM trades WHERE id = {ROWS - 1}"
            )
        sizes.append(spilled_bytes(on_stage.folder))

    watcher = Watcher(act)
    result = ddbmigrate.load(
        database.address, on_stage.address, table="trades", spill_limit=LIMIT, progress=watcher
    )
    assert on_stage.rows("trades").nbytes > 10 * LIMIT >= 10 * max(sizes) > 0
    assert (result.rows, result.notes, watcher.rows_in("Loading")) == (ROWS, [], ROWS)
    assert watcher.rows_in("Scanning") < ROWS / 5
    assert sorted(on_stage.bag("trades", "id", "qty").elements()) == [(n, n) for n in range(1, ROWS + 1)]
    assert spilled_bytes(on_stage.folder) == 0


@pytest.mark.parametrize("route", ["mysql", "postgresql"])
@pytest.mark.parametrize(
    "change",
    [
        "qty = 0",
        "qty = -2147483648",
        "sym = NULL",
        "sym = ''",
        "sym = repeat('y', 300)",
        "day = '1900-01-01'",
    ],
)
def test_the_servers_aggregates_give_the_plan_that_reading_every_row_gives(
    new_database, on_stage, route, change
):
    database = trades(new_database(route), 6000)
    retype = "MODIFY sym text" if route == "mysql" else "ALTER sym TYPE text"
    database.run(f"ALTER TABLE trades {retype}; UPDATE trades SET {change} WHERE id = 1500")

    def planned(**options):
        options |= {"table": "trades", "dry_run": True, "partition_by": "RANGE:day"}
        (table,) = ddbmigrate.load(database.address, on_stage.address, **options).tables
        return [(column.name, column.type) for column in table.plan.columns], table.plan.rows, table.script

    assert planned(spill_limit=1000) == planned()


@pytest.mark.mysql
@pytest.mark.parametrize("route", SERVERS)
def test_the_server_counts_each_days_rows(new_database, route):
    database = new_database(route)
    kind, invalid = ("datetime(6)", "0000-00-00") if "mysql" in route else ("timestamptz", "infinity")
    days = ["1969-12-31 23:59:59.999999", "1970-01-01 00:00:00", "1970-01-01 23:59:59", "2024-02-29 12:00:00"]
    values = ", ".join(f"('{day}')" for day in [*days, invalid])
    in_utc = "" if "mysql" in route else "SET TIME ZONE 'UTC';"
    database.run(f"{in_utc} CREATE TABLE t (at {kind}); INSERT INTO t VALUES {values}, (NULL)")
    with opened(database.address) as source:
        assert source.rows_per_day(source.table("t"), "at", True) == {-1: 1, 0: 2, 19782: 1, None: 2}


@pytest.mark.parametrize("route", ["mysql", "postgresql"])
def test_random_ids_give_each_days_rows_closely(new_database, route):
    database = trades(new_database(route))
    database.run("DELETE FROM trades WHERE id % 2 = 0 AND id > 20000")
    database.analyse("trades")
    with opened(database.address) as source:
        days = source.rows_per_day(source.table("trades"), "day", False)
    rows = [days[19723 + day] for day in range(30)]
    assert rows == pytest.approx([1000] * 20 + [500] * 10, rel=0.15) and len(set(rows)) > 10


@pytest.mark.parametrize("mode", [None, "overwrite"])
@pytest.mark.parametrize(
    ("change", "column", "value"),
    [
        ("qty = -2147483648", "qty", -(2**31)),
        ("pad = concat('a', char(0), 'b')", "pad", b"a\0b"),
        ("day = NULL", "day", None),
    ],
)
def test_a_value_that_the_sample_missed_starts_the_table_again_from_the_same_moment(
    new_database, destination, change, column, value, mode
):
    database = trades(new_database("mysql"), 6000)
    if mode:
        ddbmigrate.load(database.address, destination.address, table="trades", where="id = 1")
    database.run("ALTER TABLE trades MODIFY day date")
    database.run(f"UPDATE trades SET sym = NULL WHERE id = 1; UPDATE trades SET {change} WHERE id = 4500")
    database.run("UPDATE trades SET pad = NULL WHERE id = 1")
    watcher = Watcher(lambda rows: database.run("DELETE FROM trades WHERE id = 6000"))
    options = {"spill_limit": LIMIT, "progress": watcher, "mode": mode, "yes": True, "jobs": 1 if mode else 3}
    result = ddbmigrate.load(database.address, destination.address, **options)
    assert (result.rows, result.notes) == (6001, [])
    assert destination.values("trades", "id") == list(range(1, 6001))
    assert dict(destination.bag("trades", "id", column).elements())[4500] == value
    phases = [phase for phase, _ in watcher.phases]
    assert "Asking the server" not in phases[: phases.index("Loading")]


@pytest.mark.parametrize(("value", "kind"), [("'NaN'", "STRING"), ("0.125", "DECIMAL128(4)")])
def test_so_does_a_number_with_no_scale_in_a_first_sync(new_database, on_stage, value, kind):
    database = trades(new_database("postgresql"), 6000)
    database.run(f"ALTER TABLE trades ADD n numeric DEFAULT 1; UPDATE trades SET n = {value} WHERE id = 4500")
    options = {"table": "trades", "cursor": "qty", "spill_limit": LIMIT}
    assert synced(database.address, on_stage, **options).written == 6000
    assert {c.name: c.type for c in ddbmigrate.plan(on_stage.address).tables[0].plan.columns}["n"] == kind
    database.run("UPDATE trades SET qty = 9000 WHERE id = 1")
    table = synced(database.address, on_stage, **options)
    assert (table.method, table.written) == ("cursor", 1)
    assert ddbmigrate.verify(database.address, on_stage.address, table="trades").equal


@pytest.mark.parametrize("route", ["mysql", "postgresql"])
def test_a_finding_that_the_aggregates_show_stops_it_before_any_row(new_database, on_stage, route):
    database = trades(new_database(route), 6000)
    database.run("UPDATE trades SET sym = '' WHERE id = 1500; UPDATE trades SET sym = NULL WHERE id = 4500")
    with pytest.raises(ddbmigrate.UndecidedError) as stopped:
        ddbmigrate.load(database.address, on_stage.address, spill_limit=1000)
    assert [(finding.kind, finding.count) for finding in stopped.value.findings] == [("empty-text", 1)]
    assert on_stage.tables() == []


@pytest.mark.parametrize(("sampled", "missed"), [("''", "NULL"), ("NULL", "''")])
def test_null_and_empty_text_stop_it_where_the_sample_has_only_one(new_database, on_stage, sampled, missed):
    database = trades(new_database("mysql"), 6000)
    database.run(f"UPDATE trades SET sym = IF(id = 1, {sampled}, {missed}) WHERE id IN (1, 4500)")
    with pytest.raises(ddbmigrate.UndecidedError, match=r"\[empty-text\]"):
        ddbmigrate.load(database.address, on_stage.address, spill_limit=LIMIT)
    assert 0 < on_stage.rows("trades").num_rows < 4500
    ddbmigrate.load(database.address, on_stage.address, spill_limit=LIMIT, accept="empty-text")
    assert on_stage.values("trades", "id") == list(range(1, 6001))


def test_a_finding_that_they_miss_stops_it_part_way_until_it_is_decided(new_database, destination):
    database = trades(new_database("mysql"), 6000)
    database.run(
        "ALTER TABLE trades ADD g varchar(4) CHARSET gbk; UPDATE trades SET g = _gbk X'AAA1' WHERE id = 4500"
    )
    with pytest.raises(ddbmigrate.UndecidedError, match="stopped before this batch"):
        ddbmigrate.load(database.address, destination.address, spill_limit=LIMIT)
    assert 0 < destination.rows("trades").num_rows < 4500
    ddbmigrate.load(database.address, destination.address, spill_limit=LIMIT, reject="encoding")
    assert destination.values("trades", "id") == [n for n in range(1, 6001) if n != 4500]


@pytest.mark.parametrize("mode", [None, "overwrite"])
def test_an_interrupted_stream_resumes_and_says_that_it_is_of_two_moments(new_database, destination, mode):
    database, options = (
        trades(new_database("postgresql"), 8000),
        {"spill_limit": LIMIT, "mode": mode, "yes": True},
    )
    if mode:
        ddbmigrate.load(database.address, destination.address, where="id = 1")

    def interrupt(rows):
        if rows > 3000:
            raise KeyboardInterrupt

    with pytest.raises(Interrupted):
        ddbmigrate.load(database.address, destination.address, progress=Watcher(interrupt), **options)
    assert (
        destination.rows("trades").num_rows == 1 if mode else 0 < destination.rows("trades").num_rows < 8000
    )
    listed = [(table.name, table.state) for table in ddbmigrate.status(destination.address).tables]
    assert sorted(listed)[1:] == [("trades", "interrupted")] and len(listed) == 2
    watcher = Watcher()
    (note,) = ddbmigrate.load(database.address, destination.address, progress=watcher, **options).notes
    assert "could not be read at one moment, since an earlier run read some" in note
    assert watcher.rows_in("Comparing") + watcher.rows_in("Scanning") < 10
    assert_same(database, destination, "trades", COLUMNS)
    assert ddbmigrate.verify(database.address, destination.address).equal


def test_an_interrupted_comparison_prints_no_error_of_arrows(new_database, on_stage, capfd):
    database = trades(new_database("mysql"), 4000)
    places, options = (database.address, on_stage.address), {"table": "trades", "spill_limit": LIMIT}
    ddbmigrate.load(*places, **options)
    database.run("UPDATE trades SET qty = 0 WHERE id = 1")

    class Stopping(Watcher):
        def advance(self, rows):
            if self.phases[-1][0] == "Sorting":
                raise KeyboardInterrupt

    with suppress(Interrupted):
        ddbmigrate.sync(*places, progress=Stopping(), jobs=1, **options)
    gc.collect()
    assert "Error ignored" not in capfd.readouterr().err


def test_status_tells_an_overwrite_that_was_given_up_from_the_table_in_use(new_database, on_stage):
    places, options = (trades(new_database("mysql"), 4000).address, on_stage.address), {"table": "trades"}
    ddbmigrate.load(*places, **options)

    def interrupt(rows):
        raise KeyboardInterrupt

    with pytest.raises(Interrupted):
        ddbmigrate.load(
            *places, mode="overwrite", yes=True, spill_limit=LIMIT, progress=Watcher(interrupt), **options
        )
    ddbmigrate.sync(*places, **options)
    listed = [(table.name, table.state) for table in ddbmigrate.status(on_stage.address).tables]
    assert sorted(listed) == [("trades", "done"), ("trades_incoming", "interrupted")]


@pytest.mark.mysql
@pytest.mark.parametrize("route", SERVERS)
def test_sums_hold_beside_a_writer_that_never_rests(new_database, on_stage, route):
    database, stop = trades(new_database(route), 6000), threading.Event()

    def transfer():
        with closing(database.server.connect(database.name)) as session:
            run = getattr(session, "query", None) or session.run
            while not stop.wait(0.002):
                run("UPDATE trades SET qty = qty + CASE id WHEN 1 THEN 1 ELSE -1 END WHERE id IN (1, 6000)")

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(transfer)
        try:
            result = ddbmigrate.load(database.address, on_stage.address, table="trades")
        finally:
            stop.set()
        writer.result()
    rows = dict(on_stage.bag("trades", "id", "qty").elements())
    assert (result.notes, sum(rows.values())) == ([], 6000 * 6001 // 2)
    assert int(database.run("SELECT qty FROM trades WHERE id = 1")) > rows[1]


def test_a_first_sync_streams_and_hands_over_without_comparing(new_database, destination):
    database = trades(new_database("postgresql"), 8000)
    options = {"table": "trades", "cursor": "qty", "spill_limit": LIMIT}
    moved = []

    def move(rows):
        if not moved:
            moved.append(database.run("UPDATE trades SET sym = 'late', qty = 9000 WHERE id = 7999"))

    ddbmigrate.sync(database.address, destination.address, progress=Watcher(move), **options)
    assert "late" not in destination.bag("trades", "sym")
    (table,) = ddbmigrate.sync(database.address, destination.address, **options).tables
    assert (table.method, table.written) == ("cursor", 1)
    assert_same(database, destination, "trades", COLUMNS)


@pytest.mark.parametrize("route", ["mysql", "postgresql"])
def test_a_sync_goes_on_from_a_loads_snapshot(new_database, destination, route):
    database = create_orders(new_database(route))
    changes = [
        "UPDATE orders SET qty = -1, changed = changed WHERE id = 2",
        "UPDATE orders SET id = 99 WHERE id = 3",
    ]
    watcher = Watcher(lambda rows: database.run("; ".join(changes)))
    ddbmigrate.load(database.address, destination.address, progress=watcher)
    assert destination.values("orders", "id") == list(range(1, 21))
    assert synced(database.address, destination).method == "cursor"
    assert_same(database, destination)


def test_small_tables_are_of_one_moment_too(new_database, on_stage):
    database = new_database("postgresql")
    database.run("CREATE TABLE a AS SELECT 1 AS id; CREATE TABLE b AS SELECT 1 AS id")

    class Writer(Watcher):
        def advance(self, rows):
            database.run("INSERT INTO a VALUES (2); INSERT INTO b VALUES (2)")

    assert ddbmigrate.load(database.address, on_stage.address, jobs=1, progress=Writer()).notes == []
    assert on_stage.values("a", "id") == on_stage.values("b", "id") == [1]


def test_a_database_with_no_snapshot_says_so(new_database, on_stage):
    database = new_database("sqlite")
    database.run("PRAGMA journal_mode = DELETE; CREATE TABLE a (id int); CREATE TABLE b (id int)")
    (note,) = ddbmigrate.load(database.address, on_stage.address).notes
    assert note.startswith("a, b could not be read at one moment")


@pytest.mark.parametrize("function", ["pg_export_snapshot()", "pg_lock_status()"])
def test_so_does_a_postgresql_that_refuses_one(new_database, on_stage, function):
    database = new_database("postgresql")
    database.run("CREATE TABLE a AS SELECT 1 AS id; CREATE TABLE b AS SELECT 1 AS id")
    database.run(f"REVOKE EXECUTE ON FUNCTION {function} FROM PUBLIC")
    result = ddbmigrate.load(database.address, on_stage.address)
    assert result.rows == 2 and "the server gives no snapshot (permission denied" in result.notes[0]


def test_the_rate_limit_holds_for_reading_too(new_database, on_stage):
    database = new_database("postgresql")
    query = "SELECT clock_timestamp() AS sent, repeat('x', 1000) || n AS pad FROM generate_series(1, 40000) n"
    ddbmigrate.load(database.address, on_stage.address, query=query, rate_limit=12_000)
    first, *_, last = on_stage.values("query", "sent")
    assert (last - first).total_seconds() > 1  # sockets hold some of the rows, and a second's worth is free


def test_times_in_utc_beside_local_ones_are_pointed_out(new_database, on_stage):
    database = new_database("mysql")
    database.run("CREATE TABLE t (made datetime, changed timestamp NULL, day date)")
    for name in ("plan", "load"):
        said = " ".join(command(name, database.address, on_stage.address).stdout.split())
        assert "the times of changed arrive as UTC, and those of made stay as they are" in said
    (table,) = ddbmigrate.plan(database.address, timezone={"made": "Asia/Shanghai"}).tables
    assert not any("UTC" in note for note in table.plan.notes)


def test_the_limit_is_a_size(tmp_path):
    assert "500MB or 4GB" in command("load", tmp_path, tmp_path / "x", "--spill-limit", "4", expect=2).stderr


class DiskWatcher(Watcher):
    """Keeps the most bytes that rows took beside the journal and in TMPDIR."""

    def __init__(self, tmp_path, monkeypatch):
        super().__init__()
        self.folder, self.most = tmp_path, 0
        (self.folder / "scratch").mkdir(exist_ok=True)
        monkeypatch.setattr(tempfile, "tempdir", str(self.folder / "scratch"))
        monkeypatch.setenv("XDG_STATE_HOME", str(self.folder / "state"))

    def start(self, phase, total):
        super().start(phase, total)
        self.advance(0)

    def advance(self, rows):
        super().advance(rows)
        self.most = max(self.most, spilled_bytes(self.folder))


def one_statement(database, kind):
    """Return the options that read the trades as a view, a query or a table with no key, named `flat`."""
    if kind == "query":
        return {"query": "SELECT * FROM trades", "as_name": "flat"}
    database.run(f"CREATE {kind} flat AS SELECT * FROM trades")
    if kind == "table":
        database.analyse("flat")
    return {"table": "flat"}


@pytest.mark.parametrize(
    ("route", "kind"), [("mysql", "view"), ("mysql", "table"), ("postgresql", "query"), ("postgres", "view")]
)
def test_one_statement_ten_times_the_limit_is_loaded_and_verified_within_it(
    new_database, on_stage, tmp_path, monkeypatch, route, kind
):
    database, watcher = trades(new_database(route)), DiskWatcher(tmp_path, monkeypatch)
    options = one_statement(database, kind) | {"spill_limit": LIMIT, "progress": watcher}
    result = ddbmigrate.load(database.address, on_stage.address, **options)
    assert (result.rows, result.notes) == (ROWS, [])
    assert sorted(on_stage.bag("flat", "id", "qty").elements()) == [(n, n) for n in range(1, ROWS + 1)]
    assert ddbmigrate.verify(database.address, on_stage.address, **options).equal
    assert ddbmigrate.load(database.address, on_stage.address, **options).rows == 0
    assert on_stage.rows("flat").nbytes > 10 * LIMIT >= 10 * watcher.most > 0


@pytest.mark.parametrize("command", [ddbmigrate.load, ddbmigrate.sync])
def test_one_statement_that_is_cut_short_starts_again(new_database, destination, command):
    database = trades(new_database("postgresql"), 8000)
    options = one_statement(database, "view") | {"spill_limit": LIMIT}

    def interrupt(rows):
        if rows > 3000:
            raise KeyboardInterrupt

    with pytest.raises(Interrupted):
        ddbmigrate.load(database.address, destination.address, progress=Watcher(interrupt), **options)
    assert 0 < destination.rows("flat").num_rows < 8000
    database.run("UPDATE trades SET qty = 0 WHERE id = 1")
    assert command(database.address, destination.address, **options).exit_code == 0
    assert_same(database, destination, "flat", COLUMNS)


CHANGES = """UPDATE trades SET qty = -qty WHERE id IN (5, 7000); DELETE FROM trades WHERE id = 3000;
INSERT INTO trades VALUES (90000, '2025-06-01', 's1', 1, 'new')"""


@pytest.mark.parametrize("kind", ["keyed", "view"])
@pytest.mark.parametrize("mend", ["reconcile", "repair"])
def test_a_comparison_keeps_only_rows_near_a_difference(
    new_database, destination, tmp_path, monkeypatch, kind, mend
):
    database, watcher = trades(new_database("mysql"), 8000), DiskWatcher(tmp_path, monkeypatch)
    chosen = one_statement(database, kind) if kind == "view" else {"table": "trades"}
    places, options = (database.address, destination.address), chosen | {"spill_limit": LIMIT}
    ddbmigrate.load(*places, **chosen)
    database.run(CHANGES)
    (whole,), (narrowed,) = (ddbmigrate.verify(*places, **each).tables for each in (chosen, options))
    assert (narrowed.source_rows, narrowed.target_rows) == (8000, 8000)
    assert (narrowed.missing, narrowed.extra, narrowed.changed) == (1, 1, 2)
    assert narrowed.checksums == whole.checksums
    if mend == "repair":
        assert ddbmigrate.verify(*places, repair=True, yes=True, progress=watcher, **options).equal
    else:
        (held,) = ddbmigrate.sync(*places, progress=watcher, **options).tables
        assert (held.written, [(loss.count, loss.fate) for loss in held.losses]) == (3, [(1, "held")])
        assert synced(database.address, destination, progress=watcher, **options).removed == 1
    assert_same(database, destination, chosen["table"], COLUMNS)
    assert ddbmigrate.verify(*places, **chosen).equal
    # With no key, rows are deleted by their day, and the others of those three days are put back.
    assert watcher.most <= LIMIT + (3000 * 170 if kind == "view" else 0)


def test_differences_that_outgrow_the_limit_say_which_limit_they_need(new_database, on_stage):
    database = trades(new_database("mysql"), 8000)
    ddbmigrate.load(database.address, on_stage.address, table="trades")
    database.run("UPDATE trades SET qty = 0")
    with pytest.raises(ddbmigrate.UsageError, match="the limit is 400 KB") as stopped:
        ddbmigrate.verify(database.address, on_stage.address, table="trades", spill_limit=LIMIT)
    enough = re.search(r"--spill-limit (\w+)", stopped.value.remedy)[1]
    command("sync", database.address, on_stage.address, "--table", "trades", "--spill-limit", enough)
    assert set(on_stage.values("trades", "qty")) == {0}


def test_a_row_that_changes_between_the_readings_of_a_reconcile_arrives_once(new_database, on_stage):
    database = trades(new_database("mysql"), 8000)
    database.run("ALTER TABLE trades ENGINE = MyISAM")  # which has no snapshots
    options = {"table": "trades", "spill_limit": LIMIT * 2, "partition_by": "DATE:day"}
    ddbmigrate.load(database.address, on_stage.address, **options)
    database.run("UPDATE trades SET qty = 0 WHERE id = 5")

    class Writer(Watcher):
        def start(self, phase, total):
            super().start(phase, total)
            if phase == "Sorting":
                database.run("UPDATE trades SET day = '2030-01-01' WHERE id = 4500")

    synced(database.address, on_stage, progress=Writer(), **options)
    assert_same(database, on_stage, "trades", COLUMNS)


@pytest.mark.parametrize("limit", [4000, 2_000_000])  # with room for a note of each row, and without
@pytest.mark.parametrize("route", ["mysql", "postgresql"])
def test_a_sync_goes_on_from_a_streamed_load(new_database, on_stage, route, limit):
    database = create_orders(new_database(route), 3000)
    database.run("ALTER TABLE orders ADD pad text; UPDATE orders SET changed = NULL WHERE id IN (8, 9)")
    database.analyse("orders")
    ddbmigrate.load(database.address, on_stage.address, spill_limit=limit)
    database.run(
        """UPDATE orders SET qty = -1 WHERE id = 2; DELETE FROM orders WHERE id IN (9, 1500, 3000);
        INSERT INTO orders VALUES (-1, '2024-01-01', 1, '2020-01-01', NULL)"""
    )
    table = synced(database.address, on_stage)
    assert (table.method, table.written, table.removed) == ("cursor", 2, 3)
    assert_same(database, on_stage)
    assert not ddbmigrate.sync(database.address, on_stage.address).has_news


@pytest.mark.parametrize("route", ["mysql", "postgresql", "sqlite"])
def test_the_limit_holds_where_the_catalogue_understates_a_table(
    new_database, on_stage, tmp_path, monkeypatch, route
):
    """MySQL's size lags behind an insert, PostgreSQL's is compressed, and SQLite has none."""
    database, watcher = new_database(route), DiskWatcher(tmp_path, monkeypatch)
    text = "hex(zeroblob(10000))" if route == "sqlite" else "repeat('x', 20000)"
    database.run(
        f"""CREATE TABLE t (id integer PRIMARY KEY, body text NOT NULL);
        INSERT INTO t SELECT n, {text} FROM {database.numbers(2000)}"""
    )
    ddbmigrate.load(database.address, on_stage.address, spill_limit=4_000_000, progress=watcher)
    assert on_stage.values("t", "id") == list(range(1, 2001))
    assert 0 < watcher.most <= 4_000_000


@pytest.mark.parametrize("kind", ["keyed", "view"])
def test_plan_and_audit_keep_no_copy_of_a_large_table(new_database, on_stage, tmp_path, monkeypatch, kind):
    database, watcher = trades(new_database("mysql"), 8000), DiskWatcher(tmp_path, monkeypatch)
    database.run("UPDATE trades SET qty = -2147483648 WHERE id = 6000")
    chosen = one_statement(database, kind) if kind == "view" else {"table": "trades"}
    options = chosen | {"spill_limit": LIMIT, "progress": watcher}
    (audited,) = ddbmigrate.audit(database.address, **options).tables
    assert (audited.read, {c.name: c.lowest for c in audited.columns}["qty"]) == (8000, "-2147483648")
    ddbmigrate.plan(database.address, output=tmp_path / "plan.yaml", **options)
    assert watcher.most <= LIMIT
    monkeypatch.setenv("DDBMIGRATE_MYSQL_PASSWORD", PASSWORD)
    ddbmigrate.load(tmp_path / "plan.yaml", on_stage.address, spill_limit=LIMIT, progress=watcher)
    assert watcher.rows_in("Loading") == 8000 and min(on_stage.values(chosen["table"], "qty")) == -(2**31)
    command("audit", database.address, "--table", chosen["table"], "--spill-limit", "400KB")
