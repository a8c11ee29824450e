from datetime import date
from decimal import Decimal

import psutil
import pytest

import ddbmigrate
from ddbmigrate.mappings.errors import MigrateError, SourceError, UsageError
from tests.sql.databases import ROUTES, opened, read_whole

HOSTILE = [
    "a`b",
    'a"b',
    "a'b",
    "x; DROP TABLE t; --",
    "100%s {0} ?",
    "表 名",
    "select",
    "a\\",
    "{fn x}",
    "c0",
    "t",
]


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


@pytest.fixture(scope="module", params=ROUTES)
def shop(request, new_database):
    database = new_database(request.param)
    database.run("""
        CREATE TABLE orders (id integer PRIMARY KEY, code varchar(8) NOT NULL, price decimal(9,2), day date);
        CREATE INDEX by_day ON orders (day);
        INSERT INTO orders VALUES (1, 'b', 1.25, '2024-02-29'), (2, '中', NULL, NULL),
            (3, 'a', -7, '2001-01-01');
        CREATE VIEW priced AS SELECT code, price FROM orders WHERE price IS NOT NULL;
        CREATE TABLE vacant (id integer PRIMARY KEY);
    """)
    return database


def test_keys_indexes_and_nulls_are_described(shop):
    with opened(shop.address) as source:
        table = source.table("orders")
        assert source.table_names() == ["orders", "priced", "vacant"]
        assert read_whole(source, "vacant").num_rows == 0
        with pytest.raises(UsageError, match="Did you mean 'orders'"):
            source.table("order")
    assert (table.kind, table.repeatable, table.unique_key, table.indexed) == (
        "table",
        False,
        ("id",),
        ("id", "day"),
    )
    assert [column.nullable for column in table.columns] == [False, False, True, True]
    assert [column.may_be_symbol for column in table.columns] == [False, True, False, False]
    assert [str(column.rule.target) for column in table.columns[1:]] == ["STRING", "DECIMAL32(2)", "DATE"]


def test_a_view_is_read_with_its_columns_in_the_order_asked(shop):
    with opened(shop.address) as source:
        view = source.table("priced")
        (batch,) = source.read(view, view.slices[0], ["price", "code"])
    assert view.kind == "view"
    assert batch.data.schema.names == ["price", "code"]
    assert batch.data.to_pydict() == {"price": [Decimal("1.25"), Decimal(-7)], "code": ["b", "a"]}


def test_a_query_is_one_table(shop):
    query = "SELECT id + 1 AS next, code, price, day FROM orders WHERE code NOT LIKE 'z%' -- all of them\n;"
    with opened(shop.address, query=query) as source:
        assert source.table_names() == ["query"]
        found = read_whole(source, "query").sort_by("next").to_pydict()
    assert (found["next"], found["code"]) == ([2, 3, 4], ["b", "中", "a"])
    assert [price and Decimal(price) for price in found["price"]] == [Decimal("1.25"), None, -7]
    assert [day and str(day) for day in found["day"]] == ["2024-02-29", None, "2001-01-01"]


@pytest.mark.parametrize("query", ["DELETE FROM orders", "SELECT nothing FROM orders", ";", "SELEC 1"])
def test_a_bad_query_is_refused_and_changes_nothing(shop, query):
    with pytest.raises((UsageError, SourceError)), opened(shop.address, query=query) as source:
        read_whole(source, "query")
    with opened(shop.address) as source:
        assert read_whole(source, "orders").num_rows == 3


@pytest.mark.parametrize("route", ["mysql", "postgres", "postgresql", "sqlite"])
def test_a_query_keeps_its_order(new_database, route):
    database = new_database(route)
    database.run(f"CREATE TABLE t (n integer PRIMARY KEY); INSERT INTO t SELECT n FROM {database.numbers(5)}")
    with opened(database.address, query="SELECT n FROM t ORDER BY n DESC") as source:
        assert read_whole(source, "query")["n"].to_pylist() == [5, 4, 3, 2, 1]


@pytest.mark.parametrize("route", ROUTES)
def test_hostile_names_stay_names(new_database, route):
    database = new_database(route)
    for name in HOSTILE:
        database.run(
            f"CREATE TABLE {quoted(name)} (other text, {quoted(name)} integer PRIMARY KEY);"
            f"INSERT INTO {quoted(name)} VALUES ('x', 1)"
        )
    with opened(database.address) as source:
        assert source.table_names() == sorted(HOSTILE)
        for name in HOSTILE:
            assert read_whole(source, name).to_pylist() == [{"other": "x", name: 1}]


@pytest.mark.parametrize("route", ROUTES)
def test_many_tables_share_a_connection(new_database, route):
    database = new_database(route)
    database.run(
        "".join(
            f"CREATE TABLE t{n} (n integer PRIMARY KEY); INSERT INTO t{n} VALUES ({n});" for n in range(60)
        )
    )
    logins = "SHOW GLOBAL STATUS LIKE 'Connections'"
    before = int(database.run(logins).split()[1]) if "mysql" in route else 0
    with opened(database.address) as source:
        assert [read_whole(source, f"t{n}")["n"].to_pylist() for n in range(60)] == [[n] for n in range(60)]
        assert sum("worker.py" in child.cmdline()[-1] for child in psutil.Process().children()) <= 1
    if "mysql" in route:
        assert int(database.run(logins).split()[1]) - before < 6


def test_a_sync_compares_small_tables_in_one_snapshot(new_database, tmp_path):
    database = new_database("mysql")
    database.run("".join(f"CREATE TABLE t{n} (n integer, note text);" for n in range(12)))
    ddbmigrate.load(database.address, tmp_path)
    database.run("INSERT INTO t3 VALUES (1, 'a'); INSERT INTO t8 VALUES (2, 'b')")
    begun = "SHOW GLOBAL STATUS LIKE 'Com_begin'"
    before = int(database.run(begun).split()[1])
    tables = ddbmigrate.sync(database.address, tmp_path, jobs=1).tables
    assert {table.name: table.written for table in tables if table.written} == {"t3": 1, "t8": 1}
    assert int(database.run(begun).split()[1]) - before == 1


@pytest.mark.parametrize("route", ["mysql", "mysql-odbc"])
def test_mysql_comments_labels_hidden_columns_and_broken_views(new_database, route):
    database = new_database(route)
    database.run("""
        CREATE TABLE t (side enum('buy','sell') NOT NULL COMMENT '方向', hidden int INVISIBLE DEFAULT 7,
            u uuid, ip inet6, wide varchar(4) CHARSET utf16, clock time) ENGINE = MyISAM;
        INSERT INTO t VALUES ('sell', '123e4567-e89b-12d3-a456-426655440000', '::1', '😀', '00:00:00');
        CREATE TABLE gone (n int); CREATE VIEW broken AS SELECT n FROM gone; DROP TABLE gone;
    """)
    with opened(database.address) as source:
        table = source.table("t")
        *values, clock = read_whole(source, "t").to_pylist()[0].values()
        with pytest.raises(SourceError, match="broken"):
            source.table("broken")
    assert (values, clock.total_seconds()) == (
        ["sell", 7, "123e4567-e89b-12d3-a456-426655440000", "::1", "😀"],
        0,
    )
    assert (table.columns[0].comment, table.columns[0].max_distinct) == ("方向", 3)
    assert "MyISAM" in table.notes[0]


@pytest.mark.parametrize("route", ["mysql", "mysql-odbc"])
def test_a_mysql_query_keeps_hard_values(new_database, route):
    database = new_database(route)
    database.run("""
        CREATE TABLE t (u bigint unsigned, f double, g varchar(4) CHARSET gbk, b varbinary(4),
            d decimal(20,3));
        INSERT INTO t VALUES (18446744073709551615, 0.30000000000000004, '誠', X'FF00',
            -12345678901234567.891);
    """)
    with opened(database.address, query="SELECT t.*, NULL AS nothing FROM t") as source:
        (row,) = read_whole(source, "query").to_pylist()
    assert list(row.values()) == [
        2**64 - 1,
        0.1 + 0.2,
        "誠",
        b"\xff\0",
        Decimal("-12345678901234567.891"),
        None,
    ]


@pytest.mark.parametrize("route", ["postgres", "postgresql"])
def test_postgres_schemas_partitions_and_children_give_each_row_once(new_database, route):
    database = new_database(route)
    database.run("""
        CREATE SCHEMA other; CREATE DOMAIN amount AS numeric(6,1);
        CREATE TABLE other.t (n amount); INSERT INTO other.t VALUES (1.5);
        COMMENT ON COLUMN other.t.n IS '金额';
        CREATE TABLE whole (n int PRIMARY KEY) PARTITION BY RANGE (n);
        CREATE TABLE part PARTITION OF whole DEFAULT; INSERT INTO whole VALUES (2);
        CREATE TABLE parent (n int NOT NULL); CREATE TABLE child () INHERITS (parent);
        CREATE UNIQUE INDEX ON parent (n) WHERE n > 100;
        INSERT INTO parent VALUES (3); INSERT INTO child VALUES (4);
    """)
    with opened(database.address) as source:
        found = {name: read_whole(source, name)["n"].to_pylist() for name in source.table_names()}
        assert source.table("other.t").columns[0].comment == "金额"
        assert source.table("parent").unique_key == ()
    assert found == {"other.t": [Decimal("1.5")], "whole": [2], "parent": [3], "child": [4]}
    with opened(database.address, options={"schema": "other"}) as source:
        assert source.table_names() == ["t"]


def test_an_unknown_database_is_read_through_the_drivers_own_catalogue(new_database):
    database = new_database("postgres")
    database.run("""
        CREATE TABLE "a""b" (id bigint PRIMARY KEY, price numeric(20,4), day date, at timestamp(6),
            clock time(6), x float8, small real, raw bytea, note text);
        INSERT INTO "a""b" VALUES (-9223372036854775808, 1234567890123456.7891, '2024-02-29',
            '2024-01-02 03:04:05.123456', '01:02:03.000004', 0.1::float8 + 0.2, 0.1, '\\x00ff', '😀');
        CREATE TABLE longer AS SELECT * FROM "a""b"; UPDATE longer SET note = repeat('😀', 9000);
    """)
    with opened(database.address, options={"dialect": "standard"}) as source:
        assert source.table('a"b').unique_key == ("id",)
        for name, note in (('a"b', "😀"), ("longer", "😀" * 9000)):
            (row,) = read_whole(source, name).to_pylist()
            assert (str(row.pop("at")), str(row.pop("clock"))) == (
                "2024-01-02 03:04:05.123456",
                "1:02:03.000004",
            )
            assert row == {
                "id": -(2**63),
                "price": Decimal("1234567890123456.7891"),
                "day": date(2024, 2, 29),
                "x": 0.30000000000000004,
                "small": 0.10000000149011612,
                "raw": b"\0\xff",
                "note": note,
            }


@pytest.mark.parametrize(
    ("declared", "altered", "value"),
    [("int", "bigint", 2**40), ("float", "double", 0.1), ("decimal(9,2)", "decimal(9,4)", 1.2345)],
)
@pytest.mark.parametrize("route", ["mysql", "mysql-odbc"])
def test_a_column_altered_after_it_was_described_is_not_misread(
    new_database, route, declared, altered, value
):
    database = new_database(route)
    database.run(f"CREATE TABLE t (v {declared})")
    with opened(database.address) as source:
        table = source.table("t")
        database.run(f"ALTER TABLE t MODIFY v {altered}; INSERT INTO t VALUES ({value})")
        try:
            (batch,) = source.read(table, table.slices[0], ["v"])
        except MigrateError as error:
            assert "not of the declared type" in error.problem
        else:
            assert batch.flaws["v"][0].originals.to_pylist() == [str(value)]


def test_a_sqlite_datetime_that_holds_an_epoch(new_database, on_stage):
    database = new_database("sqlite")
    database.run("CREATE TABLE t (at DATETIME); INSERT INTO t VALUES (1705311000123)")
    with pytest.raises(ddbmigrate.UndecidedError, match="1705311000123"):
        ddbmigrate.load(database.address, on_stage.address)
    ddbmigrate.load(database.address, on_stage.address, integer={"at": "epoch_ms"})
    assert list(map(str, on_stage.values("t", "at"))) == ["2024-01-15 09:30:00.123000"]
