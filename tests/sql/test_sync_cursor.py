"""Following a table by its cursor column, or by comparing every row."""

import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import ddbmigrate
from examples.kdb_writer import Vector
from tests.kdb.q_peer import Peer
from tests.sql.databases import SERVERS
from tests.sql.following import assert_at_rest, assert_same, create_orders, synced
from tests.stage.looking import data_files


@pytest.fixture
def orders(new_database):
    return create_orders(new_database("mysql"))


@pytest.mark.parametrize("route", SERVERS)
def test_ties_late_rows_nulls_moves_and_deletes_by_default(new_database, route, destination):
    database = create_orders(new_database(route))
    layout = {"partition_by": "day"}
    first = synced(database.address, destination, **layout)
    assert (first.method, first.written, first.position) == ("first load", 20, "changed 2024-01-01 20:00:00")
    assert "its cursor is changed: the server sets it" in first.notes[0]
    for statement, written, removed in (
        ("INSERT INTO orders VALUES (21, '2024-01-01', 1, '2024-01-01 20:00:00')", 1, 0),
        ("INSERT INTO orders VALUES (22, '2024-01-01', 1, '1960-01-01'), (23, '2024-01-01', 1, NULL)", 2, 0),
        ("UPDATE orders SET qty = 0 WHERE id = 1", 1, 0),
        ("UPDATE orders SET day = '2024-02-02' WHERE id IN (2, 23)", 2, 0),
        ("UPDATE orders SET id = 99 WHERE id = 3", 1, 1),
        # As many rows as before, at the same time.
        (
            "DELETE FROM orders WHERE id = 4;"
            "INSERT INTO orders VALUES (24, '2024-01-01', 1, '2024-01-01 04:00')",
            1,
            1,
        ),
    ):
        database.run(statement)
        table = synced(database.address, destination)
        assert (table.method, table.written, table.removed) == ("cursor", written, removed), statement
        assert_same(database, destination)
    assert_at_rest(database.address, destination)
    (status,) = ddbmigrate.status(destination.address).tables
    assert status.position.startswith("changed 20") and status.lag_seconds < 60
    assert status.loaded == status.read == 23


def test_an_update_that_commits_hours_late(orders, on_stage):
    synced(orders.address, on_stage)
    with closing(orders.server.connect(orders.name)) as slow:
        slow.begin()
        slow.query("UPDATE orders SET qty = -1, changed = '2024-01-01 21:00:00' WHERE id = 5")
        orders.run("UPDATE orders SET qty = -2 WHERE id = 6")
        assert synced(orders.address, on_stage).written == 1
        slow.commit()
    assert synced(orders.address, on_stage).written == 1
    assert_same(orders, on_stage)


def test_a_pass_fetches_only_what_changed(new_database, on_stage):
    database = create_orders(new_database("mysql"), 20_000)
    synced(database.address, on_stage)
    database.run("UPDATE orders SET qty = 0 WHERE id % 5000 = 0")
    sent = "SELECT variable_value FROM information_schema.global_status WHERE variable_name = 'BYTES_SENT'"
    before = int(database.run(sent))
    assert synced(database.address, on_stage).written == 4
    assert int(database.run(sent)) - before < 20_000


def test_it_continues_a_load_with_its_rules_and_filter(orders, destination):
    wanted = {"where": "qty < 15"}
    ddbmigrate.load(orders.address, destination.address, derive={"twice": "qty * 2"}, **wanted)
    orders.run("UPDATE orders SET qty = 0, changed = changed WHERE id = 1; DELETE FROM orders WHERE id = 2")
    planned = synced(orders.address, destination, dry_run=True, **wanted)
    assert (planned.method, planned.written, planned.removed) == ("cursor", 1, 1)
    assert synced(orders.address, destination, **wanted).method == "cursor"
    orders.run("UPDATE orders SET qty = 21 - qty WHERE id IN (3, 18)")
    for dry_run in (True, False):
        table = synced(orders.address, destination, dry_run=dry_run, **wanted)
        assert (table.method, table.written, table.removed) == ("cursor", 1, 1)
    assert_same(orders, destination, **wanted)
    assert destination.bag("orders", "id", "twice")[18, 6] == 1
    assert_at_rest(orders.address, destination, derive={"twice": "qty * 2"}, **wanted)


@pytest.mark.parametrize(
    ("route", "options"), [("mysql", {}), ("sqlite", {}), ("postgres", {"options": {"dialect": "standard"}})]
)
def test_a_named_integer_cursor_is_remembered_and_ranges_grow(new_database, route, options, on_stage):
    database = new_database(route)
    database.run("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (-7), (10), (50)")
    assert "no column is known" in synced(database.address, on_stage, dry_run=True, **options).notes[0]
    synced(database.address, on_stage, cursor="id", type={"id": "INT"}, partition_by="RANGE:id", **options)
    database.run("INSERT INTO t VALUES (-3), (20), (5000); DELETE FROM t WHERE id = -7")
    assert synced(database.address, on_stage, **options).method == "cursor"
    assert on_stage.values("t", "id") == [-3, 10, 20, 50, 5000]


@pytest.mark.parametrize(
    ("route", "kind"),
    [("mysql", "timestamp(3) NULL"), ("mysql", "date"), ("postgres", "timestamptz"), ("postgres", "date")],
)
def test_every_type_of_time_and_one_far_ahead(new_database, on_server, route, kind):
    database = new_database(route)
    database.run(f"CREATE TABLE t (n int, at {kind}); INSERT INTO t VALUES (1, '2024-11-03 05:30:00.5')")
    synced(database.address, on_server, cursor="at")
    for rows in ("(2, '2024-11-03 06:30:00.5'), (3, '2037-01-01')", "(4, '1971-01-01'), (5, '2024-11-04')"):
        database.run(f"INSERT INTO t VALUES {rows}; DELETE FROM t WHERE n = 1")
        table = synced(database.address, on_server)
        assert (table.method, table.written, table.position[:10]) == ("cursor", 2, "at 2024-11")
    assert on_server.values("t", "n") == [2, 3, 4, 5]


def test_identical_rows_without_a_key_are_counted(new_database, destination):
    database = create_orders(new_database("mysql"), 5, key="")
    database.run("INSERT INTO orders SELECT * FROM orders")
    synced(database.address, destination)
    database.run(
        """INSERT INTO orders SELECT * FROM orders WHERE id IN (1, 5);
        DELETE FROM orders WHERE id = 2 LIMIT 1; UPDATE orders SET qty = 0 WHERE id = 3 LIMIT 1"""
    )
    table = synced(database.address, destination)
    assert (table.method, table.written, table.removed) == ("cursor", 5, 2)
    assert_same(database, destination)
    assert_at_rest(database.address, destination)


def test_many_scattered_deletions(new_database, on_stage):
    database = create_orders(new_database("mysql"), 990)
    synced(database.address, on_stage, engine="OLAP")
    database.run("DELETE FROM orders WHERE id % 3 = 0 OR id % 7 = 0")
    assert synced(database.address, on_stage).removed == 424
    assert_same(database, on_stage)


def test_invalid_dates_stop_it_and_rejects_follow_their_rows(orders, on_stage):
    synced(orders.address, on_stage)
    orders.run("INSERT INTO orders VALUES (21, '2024-01-01', 1, '0000-00-00'), (22, '2024-01-01', 1, now())")
    (stopped,) = ddbmigrate.sync(orders.address, on_stage.address).tables
    assert stopped.exit_code == 3 and stopped.findings[0].column == "changed"
    orders.run("UPDATE orders SET day = '2024-00-00' WHERE id = 1")
    table = synced(orders.address, on_stage, reject="invalid-date")
    assert (table.written, table.removed, table.rejected, table.exit_code) == (1, 1, 2, 5)
    assert synced(orders.address, on_stage).exit_code == 0

    orders.run("UPDATE orders SET day = '2024-03-03' WHERE id = 1")
    synced(orders.address, on_stage)
    assert ddbmigrate.status(on_stage.address).tables[0].rejected == 1
    ddbmigrate.load(orders.address, on_stage.address, replay=True, reject="invalid-date")
    assert_same(orders, on_stage, where="id <> 21")


@pytest.mark.parametrize("reconcile", [False, True])
@pytest.mark.parametrize("way_on", ["mend", "accept", "replay"])
def test_a_rejected_update_is_no_deletion_and_never_doubles_its_row(orders, on_stage, way_on, reconcile):
    places = orders.address, on_stage.address
    orders.run("ALTER TABLE orders ADD due date")
    ddbmigrate.sync(*places, reject="invalid-date", partition_by="DATE:day")
    orders.run("UPDATE orders SET due = '0000-00-00', day = '2024-01-02' WHERE id = 2")
    for _ in range(2):
        (table,) = ddbmigrate.sync(*places, reconcile=reconcile).tables
        assert "1 row whose new values were set aside, held back" in table.losses[0].describe()
    if way_on == "mend":
        orders.run("UPDATE orders SET due = NULL WHERE id = 2")
    elif way_on == "accept":
        ddbmigrate.sync(*places, reconcile=True, accept="invalid-date")
    else:
        ddbmigrate.load(*places, replay=True, accept="invalid-date")
        assert on_stage.values("orders", "id") == list(range(1, 21))
    assert ddbmigrate.sync(*places).exit_code == 0
    assert_same(orders, on_stage)
    assert ddbmigrate.status(on_stage.address).tables[0].rejected == 0


def test_views_and_tables_with_no_safe_cursor_are_compared(new_database, destination):
    database = new_database("mysql")
    database.run(
        """CREATE TABLE t (id int PRIMARY KEY AUTO_INCREMENT, qty int); CREATE VIEW v AS SELECT * FROM t;
        INSERT INTO t (qty) VALUES (1), (2), (3)"""
    )
    ddbmigrate.sync(database.address, destination.address, mirror_deletions=True)
    database.run("UPDATE t SET qty = 9 WHERE id = 1; DELETE FROM t WHERE id = 2")
    for table in ddbmigrate.sync(database.address, destination.address).tables:
        assert table.method == "reconcile" and "compares every row" in table.notes[0]
        assert destination.values(table.name, "qty") == [3, 9]
    assert (
        "no column 'idd'"
        in ddbmigrate.sync(database.address, destination.address, cursor="idd").tables[0].error
    )


def test_a_running_q_process_is_compared_and_its_new_days_arrive(on_stage):
    peer = Peer()
    try:
        days = peer.partitioned["t"] = {8766: [{"n": Vector("long", [1, 2])}]}
        ddbmigrate.sync(peer.address, on_stage.address)
        days[8767] = [{"n": Vector("long", [4])}]
        assert ddbmigrate.sync(peer.address, on_stage.address).tables[0].method == "reconcile"
        days[8766] = [{"n": Vector("long", [1])}]
        assert "--mirror-deletions" in ddbmigrate.sync(peer.address, on_stage.address).tables[0].error
        assert on_stage.values("t", "n") == [1, 2, 4]
        synced(peer.address, on_stage, mirror_deletions=True)
        assert on_stage.values("t", "n") == [1, 4]
        assert_at_rest(peer.address, on_stage)
    finally:
        peer.stop()


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_rows_of_others_stay(orders, new_database, destination, mode):
    theirs = create_orders(new_database("mysql"), 2)
    theirs.run("UPDATE orders SET id = -id")
    ddbmigrate.load(theirs.address, destination.address)
    synced(orders.address, destination, mode=mode)
    orders.run("UPDATE orders SET qty = 0 WHERE id = 1; DELETE FROM orders WHERE id = 2")
    synced(orders.address, destination)
    assert "lie among rows of others" in synced(orders.address, destination, reconcile=True).notes[-1]
    assert destination.values("orders", "id") == [-2, -1, *range(1, 21)]
    assert destination.bag("orders", "id", "qty")[1, 0] == 1


def test_a_row_that_someone_adds_to_our_table_stops_it(orders, on_server):
    synced(orders.address, on_server)
    on_server.duplicate("orders", 0, id=-1)
    (table,) = ddbmigrate.sync(orders.address, on_server.address, reconcile=True).tables
    assert "someone else has written" in table.error and -1 in on_server.values("orders", "id")


def test_a_new_column_is_filled_and_a_retyped_one_stops_its_table_alone(orders, destination):
    orders.run("CREATE TABLE other (n int); INSERT INTO other VALUES (1)")
    ddbmigrate.sync(orders.address, destination.address)
    orders.run("ALTER TABLE orders ADD note varchar(5) DEFAULT 'old' FIRST, ADD blank int")
    assert synced(orders.address, destination, table="orders", dry_run=True).written == 20
    synced(orders.address, destination, table="orders")
    assert_same(orders, destination, columns=("id", "note", "blank"))
    orders.run("ALTER TABLE orders MODIFY note text, MODIFY qty bigint")
    assert_at_rest(orders.address, destination)

    orders.run("ALTER TABLE orders MODIFY qty varchar(9); INSERT INTO other VALUES (2)")
    stopped, _ = ddbmigrate.sync(orders.address, destination.address).tables
    assert "column qty is" in stopped.error and "--mode overwrite" in stopped.error
    assert destination.values("other", "n") == [1, 2]
    ddbmigrate.load(orders.address, destination.address, table="orders", mode="overwrite", yes=True)
    assert ddbmigrate.sync(orders.address, destination.address).exit_code == 0


def test_the_journal_does_not_grow(orders, on_stage):
    def entries():
        with closing(sqlite3.connect(on_stage.journal())) as journal:
            tables = [
                name for (name,) in journal.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            ]
            return [journal.execute(f"SELECT count(*) FROM {name}").fetchone() for name in tables]

    sizes = []
    for number in range(1, 7):
        orders.run(
            f"UPDATE orders SET qty = 0 WHERE id = {number}; DELETE FROM orders WHERE id = {number + 9}"
        )
        synced(orders.address, on_stage, reconcile=number == 4)
        sizes.append(entries())
    assert sizes[2] == sizes[-1] and not list(on_stage.journal().parent.rglob("*.arrows"))


@pytest.mark.parametrize("fault", ["lose_reply", "late_commit"])
def test_a_deletion_in_doubt_cannot_take_the_new_row(orders, on_server, fault):
    synced(orders.address, on_server, engine="OLAP")
    orders.run("UPDATE orders SET qty = 0 WHERE id = 1")
    struck = on_server.server.inject(fault, on="delete")
    synced(orders.address, on_server)
    struck.release()
    assert struck.fired == 1
    assert_same(orders, on_server)
    assert_at_rest(orders.address, on_server)


def test_an_emptied_real_time_table_keeps_its_history_unless_mirrored(on_stage):
    peer = Peer()
    try:
        peer.tables["t"] = {"n": Vector("long", [1, 2])}
        ddbmigrate.sync(peer.address, on_stage.address)
        peer.tables["t"] = {"n": Vector("long", [3])}
        assert "--mirror-deletions" in ddbmigrate.sync(peer.address, on_stage.address).tables[0].error
        assert on_stage.values("t", "n") == [1, 2, 3]
        synced(peer.address, on_stage)
        assert on_stage.values("t", "n") == [3]
    finally:
        peer.stop()


@pytest.mark.parametrize("engine", ["OLAP", "PKEY"])
@pytest.mark.parametrize("key", ["a, b", "id", None])
def test_random_changes_whatever_the_key(new_database, destination, key, engine):
    """Few values, so that a deletion by key or by cursor also meets rows that are to stay."""
    if engine == "PKEY" and not key:
        engine = "TSDB"
    database, chance = new_database("mysql"), random.Random(5)
    database.run(
        f"""CREATE TABLE t (id int, a int, b int, day date NOT NULL, qty int, turn int NOT NULL
        {f", PRIMARY KEY ({key})" if key else ""});
        INSERT INTO t SELECT seq, seq DIV 6, seq % 6, '2024-01-01', 0, 0 FROM seq_0_to_35"""
    )
    synced(database.address, destination, cursor="turn", partition_by="day", engine=engine)
    for turn in (0, 1, 1, 2):
        kept, moved, changed, gone = (", ".join(map(str, chance.sample(range(36), 3))) for _ in range(4))
        database.run(
            f"""UPDATE t SET turn = {turn} WHERE id IN ({kept});
            UPDATE t SET turn = {turn}, day = day + INTERVAL 1 DAY WHERE id IN ({moved});
            UPDATE t SET turn = {turn}, qty = qty + 1 WHERE id IN ({changed});
            DELETE FROM t WHERE id IN ({gone})"""
        )
        assert synced(database.address, destination).method == "cursor"
        assert_same(database, destination, "t", ("id", "a", "b", "day", "qty", "turn"))
    assert_at_rest(database.address, destination)


def test_many_passes_leave_few_files(orders, on_stage):
    synced(orders.address, on_stage)
    for number in range(21, 37):
        orders.run(f"INSERT INTO orders (id, day) VALUES ({number}, '2024-01-01')")
        synced(orders.address, on_stage)
    assert len(data_files(Path(on_stage.address))) < 8
    assert_same(orders, on_stage)
