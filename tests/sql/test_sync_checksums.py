"""Changes that a cursor does not show, and the checksums that find them."""

import shutil
import threading
import time
from contextlib import closing
from datetime import datetime

import pytest

import ddbmigrate
from ddbmigrate.connectors import changes
from ddbmigrate.connectors.sql import checks
from ddbmigrate.connectors.sql.cursor import Cursor
from ddbmigrate.connectors.sql.source import SqlSource
from ddbmigrate.mappings.errors import TransientError
from ddbmigrate.mappings.records import replace
from tests.destinations import command
from tests.shared_files import SHARED, needs_shared
from tests.sql.databases import ROUTES, SERVERS
from tests.sql.following import assert_same, create_orders, replace_progress, synced
from tests.sql.hard_values import MYSQL
from tests.sql.test_hard_values import FINDINGS

HOUR = 3600


@pytest.fixture
def orders(new_database):
    return create_orders(new_database("mysql"))


@pytest.fixture
def rows_read(monkeypatch):
    """The sizes of the batches that the source has handed over."""
    sizes, read = [], SqlSource.read

    def counting(*arguments, **settings):
        for batch in read(*arguments, **settings):
            sizes.append(len(batch.data))
            yield batch

    monkeypatch.setattr(SqlSource, "read", counting)
    return sizes


@pytest.fixture
def wait(monkeypatch):
    """Moves on the time at which a pass believes that it began."""
    tracker, waited = SqlSource.tracker, [time.time()]
    monkeypatch.setattr(
        SqlSource, "tracker", lambda source, request: tracker(source, replace(request, now=sum(waited)))
    )
    return waited.append


def by_cursor(database, destination, **options):
    table = synced(database.address, destination, **options)
    assert table.method == "cursor", table.notes
    return table


@pytest.mark.mysql
@pytest.mark.parametrize("action", ["CASCADE", "SET NULL"])
def test_a_foreign_key_cascades(orders, destination, action):
    orders.run(
        f"""CREATE TABLE amounts (n int PRIMARY KEY); INSERT INTO amounts SELECT qty FROM orders;
        ALTER TABLE orders ADD FOREIGN KEY (qty) REFERENCES amounts (n)
        ON DELETE {action} ON UPDATE CASCADE"""
    )
    synced(orders.address, destination, table="orders")
    for statement in ("UPDATE amounts SET n = 77 WHERE n = 2", "DELETE FROM amounts WHERE n = 3"):
        orders.run(statement)
        by_cursor(orders, destination, table="orders")
        assert_same(orders, destination)


@pytest.mark.mysql
@pytest.mark.parametrize("route", SERVERS)
def test_rows_are_exchanged_for_as_many_with_other_guids_and_the_same_cursor(new_database, route, on_stage):
    database = new_database(route)
    rows = "SELECT concat('6f9619ff-8b86-d011-b42d-', 100000000000 + n + {}), DATE '2024-01-01' FROM {}"
    database.run(
        f"""CREATE TABLE t (id varchar(36) PRIMARY KEY, day date); INSERT INTO t VALUES ('new', '2024-06-01');
        INSERT INTO t {rows.format(0, database.numbers(10))}"""
    )
    synced(database.address, on_stage, cursor="day")
    database.run(f"DELETE FROM t WHERE id <> 'new'; INSERT INTO t {rows.format(10, database.numbers(10))}")
    table = by_cursor(database, on_stage)
    assert (table.written, table.removed) == (10, 10)
    assert_same(database, on_stage, "t", ("id", "day"))


def test_an_update_in_the_second_of_the_insert_that_commits_a_minute_later(orders, on_stage, wait):
    synced(orders.address, on_stage)
    with closing(orders.server.connect(orders.name)) as slow:
        slow.begin()
        slow.query("UPDATE orders SET qty = -1, changed = changed WHERE id = 20")
        wait(63)
        assert by_cursor(orders, on_stage).written == 0
        slow.commit()
    assert by_cursor(orders, on_stage).written == 1
    assert_same(orders, on_stage)


@pytest.mark.mysql
@pytest.mark.parametrize("route", ROUTES)
def test_the_least_change_is_found(new_database, route, on_stage):
    database = new_database(route)
    single = "float" if "mysql" in route else "real"
    database.run(
        f"""CREATE TABLE t (id integer PRIMARY KEY, a varchar(9), b varchar(9), f {single},
        d double precision);
        INSERT INTO t VALUES (1, NULL, 'x,y', 16777214, 0.3), (2, 'p', 'q', 1, 1), (3, 'r', 's', 2, 2),
        (9, 'z', 'z', 0, 0)"""
    )
    synced(database.address, on_stage, cursor="id")
    for change, column, value in (
        ("a = 'n'", "a", "n"),
        ("a = 'N'", "a", "N"),
        ("a = 'N '", "a", "N "),
        ("a = 'N ,x', b = 'y'", "b", "y"),
        ("a = NULL", "a", None),
        ("a = b, b = NULL", "a", "y"),
        ("f = 16777215", "f", 16777215),
        ("d = 0.30000000000000004", "d", 0.1 + 0.2),
    ):
        database.run(f"UPDATE t SET {change} WHERE id = 1")
        assert by_cursor(database, on_stage).written == 1, change
        assert on_stage.bag("t", "id", column)[1, value] == 1
    database.run("UPDATE t SET a = CASE id WHEN 2 THEN 'r' ELSE 'p' END WHERE id IN (2, 3)")
    assert by_cursor(database, on_stage).written == 2


@pytest.mark.parametrize("route", SERVERS)
def test_null_that_becomes_empty_text_is_a_finding(new_database, route, on_stage):
    database = new_database(route)
    database.run("CREATE TABLE t (id int PRIMARY KEY, a text); INSERT INTO t VALUES (1, NULL), (2, 'x')")
    synced(database.address, on_stage, cursor="id")
    database.run("UPDATE t SET a = '' WHERE id = 1")
    (table,) = ddbmigrate.sync(database.address, on_stage.address).tables
    assert [finding.column for finding in table.findings] == ["a"]


@needs_shared
@pytest.mark.mysql
def test_a_change_in_a_column_of_any_type_is_found(new_database, on_stage, rows_read):
    database = new_database("mysql")
    database.run((SHARED / "cases/sql/mysql.sql").read_text().replace(" hard", f" {database.name}"))
    clean = [name for name in MYSQL if name not in FINDINGS["mysql"]]
    database.run("".join(f"INSERT INTO {name} (id) VALUES (99);" for name in clean))
    options = {"table": clean, "cursor": "id"}
    ddbmigrate.sync(database.address, on_stage.address, **options)
    rows_read.clear()
    assert not ddbmigrate.sync(database.address, on_stage.address, **options).has_news
    assert sum(rows_read) == len(clean)
    # Each first row takes the value of the second.
    database.run("".join(f"UPDATE {t} a, {t} b SET a.v = b.v WHERE a.id = 1 AND b.id = 2;" for t in clean))
    tables = ddbmigrate.sync(database.address, on_stage.address, **options).tables
    assert {table.method for table in tables} == {"cursor"}
    assert sum(table.written for table in tables) > len(clean) // 2
    assert ddbmigrate.verify(database.address, on_stage.address, table=clean).equal


def test_identical_rows_that_change_in_pairs(new_database, destination):
    database = create_orders(new_database("mysql"), 5, key="")
    database.run("INSERT INTO orders SELECT * FROM orders")
    synced(database.address, destination)
    database.run("UPDATE orders SET qty = 0, changed = changed WHERE id = 2")
    assert by_cursor(database, destination).written == 2
    assert_same(database, destination)


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("is_undone", [False, True])
@pytest.mark.parametrize("method", ["first load", "reconcile", "cursor"])
def test_a_change_right_beside_a_read(orders, on_stage, monkeypatch, method, moment, is_undone):
    """Undone, it leaves the server with the checksum that it had at the start of the pass."""
    change, read = "UPDATE orders SET qty = qty {} 100, changed = changed WHERE id = 2", SqlSource.read
    if method != "first load":
        synced(orders.address, on_stage)
        orders.run("DELETE FROM orders WHERE id = 1")

    def racing(*arguments, **settings):
        if moment == "before":
            orders.run(change.format("+"))
        yield from read(*arguments, **settings)
        if moment == "after":
            orders.run(change.format("+"))
        if is_undone:
            orders.run(change.format("-"))

    with monkeypatch.context() as patch:
        patch.setattr(SqlSource, "read", racing)
        assert synced(orders.address, on_stage, reconcile=method == "reconcile").method == method
    by_cursor(orders, on_stage)
    assert_same(orders, on_stage)


@pytest.mark.parametrize("route", SERVERS)
def test_updates_all_over_a_table_read_no_other_rows(new_database, route, on_stage, rows_read):
    database = create_orders(new_database(route), 5000)
    synced(database.address, on_stage)
    for turn, dry_run in ((1, True), (1, False), (2, False), (1, False)):
        database.run(f"UPDATE orders SET qty = qty + 1 WHERE id % 100 = {turn}")
        rows_read.clear()
        assert by_cursor(database, on_stage, dry_run=dry_run).written == 50
        assert sum(rows_read) <= 101


@pytest.mark.parametrize("harm", ["lost", "stale", "garbled"])
def test_the_cache_only_saves_work(new_database, on_stage, harm):
    database = create_orders(new_database("mysql"), 900)
    synced(database.address, on_stage)
    (cache,) = (on_stage.journal().parent / "sync").iterdir()
    earlier = cache.read_bytes()
    database.run("UPDATE orders SET qty = 0, changed = '2024-01-01' WHERE id IN (5, 500)")
    by_cursor(database, on_stage)
    if harm == "lost":
        shutil.rmtree(cache.parent)
    else:
        cache.write_bytes(earlier if harm == "stale" else earlier[7:])
    for number in (5, 500):
        database.run(
            f"""UPDATE orders SET qty = 1 WHERE id = {number}; DELETE FROM orders WHERE id = {number + 1};
            UPDATE orders SET qty = 1, changed = changed WHERE id = {number + 2}"""
        )
        by_cursor(database, on_stage)
        assert_same(database, on_stage)


@pytest.mark.parametrize(("route", "hours"), [("mysql", 0.9), ("mysql", 11), ("mysql", 24), ("sqlite", 5)])
def test_a_large_table_is_checked_within_a_day(new_database, on_stage, monkeypatch, wait, route, hours):
    monkeypatch.setattr(checks, "WHOLE_CHECK_ROWS", 1000)
    database = new_database(route)
    database.run(
        f"""CREATE TABLE t (id integer PRIMARY KEY, qty int);
        INSERT INTO t SELECT n, 0 FROM {database.numbers(4001)}"""
    )
    synced(database.address, on_stage, cursor="id")
    for day in (1, 2):
        database.run(f"UPDATE t SET qty = {day} WHERE id % 100 = 0")
        before, found = ddbmigrate.status(on_stage.address).tables[0].round_ended, []
        for _ in range(int(24 / hours)):
            wait(hours * HOUR)
            found.append(by_cursor(database, on_stage).written)
            if sum(found) == 40:
                break
        assert on_stage.bag("t", "qty")[day] == 40
        assert max(found) <= 40 * hours / 12 + 4
        assert ddbmigrate.status(on_stage.address).tables[0].round_ended > before


def test_a_large_table_shows_deletions_and_late_rows_at_once(new_database, on_stage, monkeypatch, rows_read):
    monkeypatch.setattr(checks, "WHOLE_CHECK_ROWS", 4000)
    database = create_orders(new_database("mysql"), 5000)
    synced(database.address, on_stage)
    database.run("UPDATE orders SET qty = 0 WHERE id % 100 = 7")
    for statement in (
        "DELETE FROM orders WHERE id = 4000",
        "INSERT INTO orders VALUES (0, '2024-01-01', 0, '2024-04-01')",
        "UPDATE orders SET qty = 0, changed = '2024-05-01' WHERE id = 1000",
        "UPDATE orders SET qty = 0, changed = changed WHERE id = 4990",
    ):
        database.run(statement)
        rows_read.clear()
        by_cursor(database, on_stage, mirror_deletions=True)
        assert sum(rows_read) < 700
        assert on_stage.bag("orders", "qty")[0] == int(database.run("SELECT sum(qty = 0) FROM orders"))
    assert 4000 not in on_stage.values("orders", "id")


@pytest.mark.parametrize("route", ["mysql", "postgresql", "sqlite"])
def test_scattered_deletions_read_only_their_neighbours(
    new_database, on_stage, monkeypatch, rows_read, route
):
    monkeypatch.setattr(checks, "WHOLE_CHECK_ROWS", 1000)
    database = new_database(route)
    database.run(
        f"CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t SELECT n FROM {database.numbers(60_000)}"
    )
    synced(database.address, on_stage, cursor="id")
    left = set(range(1, 60_001))
    for every, most_read in ((499, 5_000), (251, 10_000), (23, 60_000)):
        database.run(f"DELETE FROM t WHERE id % {every} = 0")
        left -= set(range(0, 60_001, every))
        rows_read.clear()
        by_cursor(database, on_stage, mirror_deletions=True)
        assert on_stage.values("t", "id") == sorted(left) and sum(rows_read) < most_read
    rows_read.clear()
    assert not by_cursor(database, on_stage).removed and sum(rows_read) < 1000


@pytest.mark.parametrize("fails", [False, True])
def test_older_rows_are_checked_on_a_second_connection(orders, on_stage, monkeypatch, fails):
    synced(orders.address, on_stage)
    totals, threads = Cursor.totals, []

    def noting(*arguments):
        threads.append(threading.current_thread())
        if fails and len(threads) == 1:
            raise TransientError("the connection was lost")
        return totals(*arguments)

    monkeypatch.setattr(checks, "SMALL_TABLE_ROWS", 0)
    monkeypatch.setattr(Cursor, "totals", noting)
    for jobs in (2, 1):
        orders.run(f"UPDATE orders SET qty = 0 WHERE id = {jobs}; DELETE FROM orders WHERE id = {jobs + 5}")
        threads.clear()
        table = by_cursor(orders, on_stage, jobs=jobs)
        assert (table.written, table.removed, threads[0] is threading.current_thread()) == (1, 1, jobs == 1)
    assert_same(orders, on_stage)


def test_more_rows_tie_with_the_highest_value_than_a_pass_can_list(orders, on_stage, monkeypatch):
    monkeypatch.setattr(changes, "MOST_CHANGED_ROWS", 10)
    synced(orders.address, on_stage)
    orders.run("UPDATE orders SET changed = '2025-01-01'")
    assert "more than 10 rows" in synced(orders.address, on_stage).notes[-1]
    orders.run("UPDATE orders SET qty = 0 WHERE id = 1")
    assert by_cursor(orders, on_stage).written == 1


def test_status_says_when_the_last_round_ended(orders, on_stage, wait):
    synced(orders.address, on_stage)
    wait(48 * HOUR)
    by_cursor(orders, on_stage)
    ended = ddbmigrate.status(on_stage.address).tables[0].round_ended
    assert datetime.fromisoformat(ended).timestamp() == pytest.approx(time.time() + 48 * HOUR, abs=HOUR)
    shown = command("status", on_stage.address).stdout
    assert "all rows checked" in shown and ended in shown


def test_a_position_without_checksums_costs_one_comparison(orders, on_stage):
    synced(orders.address, on_stage)
    mark = 1_704_139_200_000_000
    progress = {"cursor": "changed", "mark": mark, "since": 1.7e9, "floor": mark, "total": [19, 1, 1]}
    replace_progress(on_stage, progress)
    orders.run("UPDATE orders SET qty = 0, changed = changed WHERE id = 1")
    assert synced(orders.address, on_stage).method == "reconcile"
    by_cursor(orders, on_stage)
    assert_same(orders, on_stage)
