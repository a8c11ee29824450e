import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import ddbmigrate
from ddbmigrate.connectors.sql import ranges, relation
from ddbmigrate.mappings.errors import StateError
from ddbmigrate.mappings.records import replace
from tests.sql.databases import ROUTES, SERVERS, batches_of, opened

ROWS = 3000
# Columns, key, and the key's values for row n.
KEYS = {
    "dense": ("a bigint", "a", "n"),
    "gaps": ("a bigint", "a", "n * n * n * n * n - 9000000000000000000"),
    "skew": ("a bigint", "a", "CASE WHEN n < 2990 THEN n ELSE n * 1000000000000 END"),
    "composite": ("a int, b int, c int", "a, b, c", "n % 2, n % 7, n"),
    "decimals": ("a decimal(30,20)", "a", "1 + n * 0.00000000000000000001"),
    "texts": ("a varchar(30)", "a", "concat(substr('aAbB''\\é中 %', CAST(n % 10 + 1 AS INTEGER), 1), n)"),
    "padded": ("a char(9)", "a", "concat('k', n)"),
    "days": ("a date, b int", "a, b", "DATE '2024-01-01', n"),
}
MYSQL_KEYS = {
    "descending": ("a int, b int", "a DESC, b DESC", "n % 3, n"),
    "unsigned_top": ("a bigint unsigned", "a", "18446744073709551615 - n"),
    "no_case": (
        "a varchar(9) COLLATE utf8mb4_unicode_ci, b int",
        "a, b",
        "elt(n % 7 + 1, 'a', 'A', 'a ', 'á', 'B', 'b', 'ß'), n",
    ),
    "gbk": ("a varchar(9) CHARSET gbk", "a", "concat(elt(n % 3 + 1, '誠', '浦', 'z'), n)"),
    "bytes": ("a binary(16)", "a", "unhex(left(sha2(n, 256), 32))"),
    "fold": ("a timestamp(6)", "a", "TIMESTAMP '2024-11-03 05:00:00' + INTERVAL n * 2400001 MICROSECOND"),
    "enum_last": ("a int, b enum('z','a')", "a, b", "n DIV 2, elt(n % 2 + 1, 'z', 'a')"),
    "zero_days": ("a date, b int", "a, b", "IF(n < 700, '0000-00-00', '2024-01-01'), n"),
}
POSTGRES_KEYS = {
    "ids": ("a uuid", "a", "md5(n::text)::uuid"),
    "fold": ("a timestamptz", "a", "timestamptz '2024-11-03 05:00Z' + n * interval '2.400001 s'"),
    "endless": ("a date, b int", "a, b", "CASE WHEN n < 700 THEN date '-infinity' ELSE '2024-01-01' END, n"),
}


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(ranges, "SLICE_BYTES", 12_000)
    monkeypatch.setattr(ranges, "SMALL_TABLE_ROWS", 100)


def fill(database, name, columns, key, values):
    constraint = f", PRIMARY KEY ({key})" if key else ""
    database.run(
        f"CREATE TABLE {name} ({columns}, n int{constraint}); INSERT INTO {name} "
        f"SELECT {values}, n FROM {database.numbers(ROWS)}"
    )
    database.analyse(name)


def numbers_by_slice(source, table, slices):
    def numbers(part):
        return [n for batch in source.read(table, part, ["n"]) for n in batch.data["n"].to_pylist()]

    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(numbers, slices))


@pytest.mark.mysql
@pytest.mark.parametrize("route", SERVERS)
def test_slices_are_balanced_disjoint_and_complete(new_database, route, subtests):
    database = new_database(route)
    keys = KEYS | (POSTGRES_KEYS if "postgres" in route else MYSQL_KEYS)
    for name, (columns, key, values) in keys.items():
        fill(
            database,
            name,
            columns,
            key,
            values if "postgres" in route else values.replace("INTEGER", "SIGNED"),
        )
    with opened(database.address) as source:
        for name in keys:
            with subtests.test(name):
                table = source.table(name)
                kept = [replace(part, locator=json.loads(json.dumps(part.locator))) for part in table.slices]
                found = numbers_by_slice(source, table, kept)
                assert sorted(n for numbers in found for n in numbers) == list(range(1, ROWS + 1))
                assert len({part.name for part in kept}) == len(kept) > 3
                assert max(map(len, found)) < ROWS / 2


@pytest.mark.parametrize("route", ROUTES)
def test_first_runs_slices_cover_rows_written_later(new_database, route):
    database = new_database(route)
    fill(database, "t", "a integer", "a", "n * 10")
    with opened(database.address) as source:
        first = source.table("t").slices
    database.run(
        "INSERT INTO t VALUES (-5, -1), (15005, -2), (999999, -3); DELETE FROM t WHERE n % 2 = 0 AND n > 0"
    )
    with opened(database.address) as source:
        copy = pickle.loads(pickle.dumps(source))
        found = numbers_by_slice(copy, source.table("t"), first)
        copy.close()
    assert len(first) > 3
    assert sorted(n for numbers in found for n in numbers) == [-3, -2, -1, *range(1, ROWS, 2)]


@pytest.mark.parametrize("route", ROUTES)
def test_a_table_with_no_usable_key_is_one_slice(new_database, route):
    database = new_database(route)
    fill(database, "twins", "a int", None, "1")
    fill(database, "nullable", "a int UNIQUE", None, "nullif(n, 5)")
    fill(database, "floats", "a float", "a", "n / 10.0")
    with opened(database.address) as source:
        for name in ("twins", "nullable", "floats"):
            table = source.table(name)
            assert [sorted(each) for each in numbers_by_slice(source, table, table.slices)] == [
                list(range(1, ROWS + 1))
            ]
        assert source.table("nullable").unique_key == ()


@pytest.mark.parametrize("route", SERVERS)
def test_a_large_table_is_sliced_by_an_index_that_is_not_unique(new_database, route, monkeypatch):
    monkeypatch.setattr(relation, "LARGE_TABLE_BYTES", 1000)
    database = new_database(route)
    fill(database, "ticks", "sym varchar(9) NOT NULL, at int NOT NULL", None, "concat('s', n % 3), n % 50")
    database.run("CREATE INDEX by_time ON ticks (sym, at)")
    with opened(database.address) as source:
        table = source.table("ticks")
        found = numbers_by_slice(source, table, table.slices)
    assert (len(found) > 3, table.unique_key) == (True, ())
    assert sorted(n for numbers in found for n in numbers) == list(range(1, ROWS + 1))


@pytest.mark.parametrize("route", ROUTES)
def test_batches_stay_small_when_huge_rows_follow_tiny_ones(new_database, route):
    database = new_database(route)
    huge = "replace(hex(zeroblob(50000)), '0', 'x')" if route == "sqlite" else "repeat('x', 100000)"
    text = f"CASE WHEN n > 20 THEN {huge} ELSE 'x' END"
    database.run(
        f"CREATE TABLE t (id integer PRIMARY KEY, v {'mediumtext' if 'mysql' in route else 'text'});"
        f"INSERT INTO t SELECT n, {text} FROM {database.numbers(80)}"
    )
    with opened(database.address) as source:
        batches = batches_of(source, source.table("t"), batch_bytes=500_000)
    assert [len(v) for batch in batches for v in batch.data["v"].to_pylist()] == [1] * 20 + [100_000] * 60
    assert max(batch.data.nbytes for batch in batches) < 1_000_000


def test_a_bound_that_is_not_a_plain_value_never_reaches_the_server(new_database):
    database = new_database("mysql")
    fill(database, "t", "a int", "a", "n")
    with opened(database.address) as source:
        table = source.table("t")
        edited = replace(table.slices[0], locator={"key": ["a"], "after": ["0 OR 1"], "through": None})
        with pytest.raises(StateError):
            batches_of(source, table, [edited])


def test_rows_are_counted_where_the_first_column_is_left_out(new_database, on_stage):
    database = new_database("mysql")
    database.run("CREATE TABLE t (note INT, price DOUBLE); INSERT INTO t VALUES (1, 1.5), (2, 2.5)")
    ddbmigrate.load(database.address, on_stage.address, drop="note")
    assert on_stage.values("t", "price") == [1.5, 2.5]
