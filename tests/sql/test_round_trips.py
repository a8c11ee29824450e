"""Generated rows, written as SQL literals and read back."""

from datetime import date, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ddbmigrate
from tests.sql.databases import opened, read_whole

LONGEST_TIME = timedelta(hours=838, minutes=59, seconds=59)


def time_literal(value):
    seconds, micros = divmod(abs(value) // timedelta(microseconds=1), 10**6)
    sign = "-" if value < timedelta(0) else ""
    return f"'{sign}{seconds // 3600}:{seconds // 60 % 60}:{seconds % 60}.{micros:06}'"


def decimals(digits, scale):
    limit = f"{'9' * (digits - scale)}.{'9' * scale}"
    return st.decimals(f"-{limit}", limit, places=scale)


COLUMNS = {
    "mediumint": (st.integers(-(2**23), 2**23 - 1), str),
    "bigint unsigned": (st.integers(0, 2**64 - 1), str),
    "bit(23)": (st.integers(0, 2**23 - 1), str),
    "float": (st.floats(width=32, allow_nan=False, allow_infinity=False), "{:.17e}".format),
    "double": (st.floats(allow_nan=False, allow_infinity=False), "{:.17e}".format),
    "decimal(18,0)": (decimals(18, 0), "{:f}".format),
    "decimal(18,18)": (decimals(18, 18), "{:f}".format),
    "decimal(25,5)": (decimals(25, 5), "{:f}".format),
    "date": (st.dates(date(1, 1, 1)), "'{}'".format),
    "datetime(6)": (st.datetimes(datetime(1, 1, 1)), "'{}'".format),
    "time(6)": (st.timedeltas(-LONGEST_TIME, LONGEST_TIME), time_literal),
    "text": (st.text(max_size=400), lambda value: f"X'{value.encode().hex()}'"),
    "blob": (st.binary(max_size=2000), lambda value: f"X'{value.hex()}'"),
}
ROWS = st.lists(st.tuples(*(st.none() | values for values, _ in COLUMNS.values())), min_size=1, max_size=25)


@pytest.mark.mysql
@pytest.mark.parametrize("route", ["mysql", "mysql-odbc"])
def test_generated_rows_come_back_unchanged(new_database, route):
    database = new_database(route)
    declared = ", ".join(f"v{place} {kind}" for place, kind in enumerate(COLUMNS))
    database.run(f"CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, {declared})")

    def literals(row):
        pairs = zip(row, COLUMNS.values(), strict=True)
        return ", ".join("NULL" if value is None else written(value) for value, (_, written) in pairs)

    @settings(max_examples=25)
    @given(ROWS, st.sampled_from([1024, 3000, 1 << 20]))
    def check(rows, batch_bytes):
        database.run(
            "DELETE FROM t; INSERT INTO t VALUES " + ", ".join(f"(NULL, {literals(r)})" for r in rows)
        )
        found = read_whole(source, "t", batch_bytes=batch_bytes).drop_columns("id")
        assert [tuple(row.values()) for row in found.to_pylist()] == rows

    with opened(database.address) as source:
        check()


def test_every_day_of_four_centuries(new_database):
    query = "SELECT DATE '1900-01-01' + INTERVAL seq DAY AS d FROM seq_0_to_146097"
    with opened(new_database("mysql").address, query=query) as source:
        days = read_whole(source, "query")["d"].cast("int32").to_pylist()
    assert days == list(range(-25567, -25567 + 146098))


def test_rows_on_either_side_of_the_protocols_packet_size(new_database):
    # A row of 0xFFFFFF bytes fills a packet, and is followed by an empty one.
    sizes = [0xFFFFFF - 7, 0xFFFFFF - 6, 1, 0xFFFFFF - 5, 2 * 0xFFFFFF - 11]
    lengths = " UNION ALL ".join(f"SELECT {size} AS n" for size in sizes)
    with opened(
        new_database("mysql").address, query=f"SELECT repeat('x', n) AS v FROM ({lengths}) s"
    ) as source:
        values = read_whole(source, "query")["v"].to_pylist()
    assert [(len(value), value.count("x")) for value in values] == [(size, size) for size in sizes]


def test_a_wide_tables_numbers_and_times_come_through_odbc_packed(new_database):
    database, kinds = (
        new_database("mysql-odbc"),
        ["int(6) zerofill", "decimal(18,9)", "datetime(2)", "date"] * 5,
    )
    values = ["42", "-123456789.000000001", "'2024-02-29 23:59:59.05'", "'1000-01-01'"] * 5
    alternating = [value if place % 3 else "NULL" for place, value in enumerate(values)]
    database.run(
        f"""CREATE TABLE t ({", ".join(f"c{place} {kind}" for place, kind in enumerate(kinds))});
        INSERT INTO t VALUES ({", ".join(values)}), ({", ".join(alternating)})"""
    )
    exact = [
        42,
        Decimal("-123456789.000000001"),
        datetime(2024, 2, 29, 23, 59, 59, 50_000),
        date(1000, 1, 1),
    ] * 5
    with opened(database.address) as source:
        rows = [list(row.values()) for row in read_whole(source, "t").to_pylist()]
    assert rows == [exact, [value if place % 3 else None for place, value in enumerate(exact)]]


@pytest.mark.parametrize("charset", ["utf8mb4", "gbk"])
def test_a_text_that_ends_a_packed_value_keeps_its_commas_and_its_nulls(new_database, charset):
    database, texts = new_database("mysql-odbc"), [None, "", ",", "a,,b,", " 订单 ", ",,,,,,,,"]
    rows = ", ".join(
        f"({'NULL' if text is None else repr(text)}, {n or 'NULL'})" for n, text in enumerate(texts)
    )
    database.run(f"CREATE TABLE t (text varchar(8) CHARSET {charset}, n int); INSERT INTO t VALUES {rows}")
    with opened(database.address) as source:
        assert read_whole(source, "t").to_pydict() == {"text": texts, "n": [None, 1, 2, 3, 4, 5]}


@pytest.mark.parametrize("route", ["mysql", "postgresql", "mysql-odbc"])
def test_text_that_repeats_goes_through_rules_filters_and_cursors(new_database, on_stage, route):
    """It is read with a dictionary."""
    database = new_database(route)
    database.run(
        f"""CREATE TABLE t (id int PRIMARY KEY, sym varchar(4), day varchar(10), pad varchar(4));
        INSERT INTO t SELECT n, NULLIF(concat('é', n % 3), 'é0'), concat('2024-01-0', 1 + n % 2), ''
        FROM {database.numbers(3000)}"""
    )
    options = {"cursor": "day", "where": "day <> '2024-01-01'", "derive": {"big": "upper(sym)"}}
    for method in ("first load", "cursor"):
        (table,) = ddbmigrate.sync(database.address, on_stage.address, **options).tables
        assert table.method == method, table.notes
    assert on_stage.bag("t", "sym", "big", "pad") == {
        (None, None, None): 500,
        ("é1", "É1", None): 500,
        ("é2", "É2", None): 500,
    }
    ddbmigrate.load(database.address, on_stage.address, as_name="filled", fill={"sym": "forward"})
    assert on_stage.bag("filled", "sym") == {"é1": 1000, "é2": 2000}
