"""Partition keys against plain Python, and what a design or a batch is refused for."""

import bisect
import datetime as dt
import struct

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ddbmigrate.mappings.design import WHOLE_TABLE, Column, Level, Scheme, Scope, TableDesign
from ddbmigrate.mappings.errors import TargetError, UsageError
from ddbmigrate.mappings.murmur import murmur2
from ddbmigrate.mappings.partitions import parse_value, partition_keys, split, value_text
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.refusals import check_design, check_rows
from ddbmigrate.mappings.types import (
    BLOB,
    CHAR,
    DATE,
    DOUBLE,
    INT,
    LONG,
    MINUTE,
    MONTH,
    NANOTIMESTAMP,
    STRING,
    SYMBOL,
    TIMESTAMP,
    UUID,
)

DAY = 86_400 * 10**9
BY_DATE, BY_HASH = Level("VALUE", DATE, (0, 1)), Level("HASH", SYMBOL, buckets=10)
TICKS = TableDesign(
    "ticks",
    (Column("time", NANOTIMESTAMP), Column("sym", SYMBOL), Column("px", DOUBLE)),
    Scheme("TSDB", (BY_DATE, BY_HASH)),
    partition_columns=("time", "sym"),
    sort_columns=("sym", "time"),
)
BUCKETS = {"AAPL": 9, "TSLA": 4, "GS": 1, "MS": 8, "GE": 3, "BA": 7, "UAL": 5, "WMT": 2}  # from the manual


def keys(values, column_type, level):
    return partition_keys(pa.array(values, column_type.arrow), column_type, level).to_pylist()


def ticks(*rows):
    names = TICKS.names
    return pa.RecordBatch.from_pylist(
        [dict(zip(names, row, strict=True)) for row in rows], TICKS.arrow_schema
    )


def plain_murmur(data):
    def mixed(number):
        return number * 0x5BD1E995 % 2**32

    state, whole = len(data), len(data) // 4 * 4
    for (word,) in struct.iter_unpack("<I", data[:whole]):
        state = mixed(state) ^ mixed(mixed(word) ^ mixed(word) >> 24)
    if data[whole:]:
        state = mixed(state ^ int.from_bytes(data[whole:], "little"))
    state = mixed(state ^ state >> 13)
    return state ^ state >> 15


@given(st.lists(st.binary(max_size=20)))
@example([b"", b"abc", *(bytes(range(256)) * 2 + b"\xff" * spare for spare in range(4)), b"abcde"])
def test_murmur(values):
    assert murmur2(pa.array([b"skipped", *values])[1:]).tolist() == [plain_murmur(value) for value in values]


def test_hash_buckets():
    for text_type in (SYMBOL, STRING):
        assert keys([*BUCKETS, None], text_type, BY_HASH) == [*BUCKETS.values(), None]
    assert keys([-1, 8, None], CHAR, Level("HASH", CHAR, buckets=7)) == [(2**32 - 1) % 7, 1, None]
    assert keys([-1], LONG, Level("HASH", LONG, buckets=7)) == [(2**64 - 1) % 7]
    printed = bytes(range(16))
    assert keys([printed, None], UUID, Level("HASH", UUID, buckets=997)) == [
        plain_murmur(printed[::-1]) % 997,
        None,
    ]


@given(st.lists(st.integers(1 - 2**63, 2**63 - 1)))
@example([1 - 2**63, -1, 0, 2**63 - 1])
def test_fine_times_fall_in_their_day_and_month(counts):
    dates = [dt.date(1970, 1, 1) + dt.timedelta(count // DAY) for count in counts]
    assert keys(counts, NANOTIMESTAMP, BY_DATE) == [count // DAY for count in counts]
    assert keys(counts, NANOTIMESTAMP, Level("VALUE", MONTH)) == [d.year * 12 + d.month - 1 for d in dates]


def test_a_time_beyond_the_schemes_type_has_no_partition():
    assert keys([2**62, 0], TIMESTAMP, BY_DATE) == [None, 0]


@given(
    st.data(),
    st.sampled_from([(INT, st.integers(-9, 9)), (STRING, st.text("ab中😀", min_size=1, max_size=20))]),
)
def test_ranges_hold_their_low_bound_only(data, kind):
    column_type, cells = kind
    bounds = sorted(data.draw(st.sets(cells, min_size=2)))
    values = data.draw(st.lists(cells | st.sampled_from(bounds)))
    expected = [
        bisect.bisect(bounds, value) - 1 if bounds[0] <= value < bounds[-1] else None for value in values
    ]
    assert keys([*values, None], column_type, Level("RANGE", column_type, tuple(bounds))) == [*expected, None]


def test_lists_and_values():
    level = Level("LIST", SYMBOL, lists=(("A", "B"), ("C",)))
    assert keys(["C", "B", "D", None], SYMBOL, level) == [1, 0, None, None]
    assert keys(["a", "a b", "a\x7f", None], SYMBOL, Level("VALUE", SYMBOL)) == ["a", None, None, None]


@given(st.lists(st.tuples(st.integers(-2 * DAY, 2 * DAY), st.sampled_from(list(BUCKETS)), st.floats(0, 1))))
def test_split_keeps_every_row_in_order(rows):
    expected = {}
    for time, sym, px in rows:
        expected.setdefault((time // DAY, BUCKETS[sym]), []).append(px)
    groups = [(key, part["px"].to_pylist()) for key, part in split(ticks(*rows), TICKS, [0, 1])]
    assert sorted(groups) == sorted(expected.items())


@pytest.mark.parametrize(
    ("value_type", "value", "texts"),
    [
        (DATE, 19_724, ["2024-01-02", "2024.01.02"]),
        (MONTH, 24_288, ["2024-01", "2024.01M"]),
        (MINUTE, 570, ["09:30", "09:30:00"]),
        (INT, -42, ["-42", -42]),
    ],
)
def test_values_as_people_write_them(value_type, value, texts):
    assert value_text(value, value_type) == texts[0]
    assert [parse_value(text, value_type) for text in texts] == [value, value]


@pytest.mark.parametrize(
    ("text", "value_type"),
    [
        (20240102, DATE),
        ("today", DATE),
        ("", DATE),
        ("2024-02-30", DATE),
        ("2024-01-02", MONTH),
        (-128, CHAR),
    ],
)
def test_wrong_values(text, value_type):
    with pytest.raises(ValueError):
        parse_value(text, value_type)


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"name": "a b"}, "'a_b' would be"),
        ({"columns": (*TICKS.columns, Column("PX", INT))}, "ignores letter case"),
        ({"partition_columns": ("time", "px")}, "cannot go under HASH"),
        ({"partition_columns": ("time", "sym", "sym")}, "each on a column of its own"),
        ({"scheme": Scheme("TSDB", (Level("RANGE", DATE, (1, 1)), BY_HASH))}, "rising"),
        (
            {"scheme": Scheme("OLAP", TICKS.levels), "columns": (*TICKS.columns, Column("b", BLOB))},
            "OLAP cannot",
        ),
        ({"scheme": Scheme("PKEY", TICKS.levels), "primary_key": ("sym",)}, "every partition column"),
        ({"scheme": Scheme("IOTDB", TICKS.levels)}, "time as the last"),
        ({"sort_columns": ("time",)}, "only be the last"),
        ({"sort_columns": ("px", "time")}, "cannot be a sort column"),
        ({"compression": {"px": "delta"}}, "delta cannot compress px"),
        ({"compression": {"px": "gzip"}}, "gzip cannot compress px"),
        ({"compression": {"price": "zstd"}}, "not among its columns"),
    ],
)
def test_designs_that_dolphindb_would_refuse(changes, problem):
    check_design(TICKS)
    with pytest.raises(UsageError, match=problem):
        check_design(replace(TICKS, **changes))


@pytest.mark.parametrize(
    ("scope", "rows", "problem"),
    [
        (WHOLE_TABLE, ticks((0, "GS", 1.0)).select([1, 0, 2]), "in order"),
        (WHOLE_TABLE, ticks((0, None, 1.0)), "no partition takes"),
        (WHOLE_TABLE, ticks((0, "GS", 1.0), (2 * DAY, "GS", 1.0)), "1970-01-03 of time does not exist"),
        (Scope(0, 0), ticks((0, "GS", 1.0), (DAY, "GS", 1.0)), "outside its scope"),
    ],
)
def test_batches_that_would_lose_rows(scope, rows, problem):
    check_rows(TICKS, scope, ticks((DAY - 1, "GS", 1.0)))
    with pytest.raises(TargetError, match=problem):
        check_rows(TICKS, scope, rows)


@pytest.mark.parametrize("count", [1000, 70_000])
def test_split_keeps_every_kind_of_column_with_its_row_and_rows_in_their_order(count):
    numbers = np.random.default_rng(1).integers(0, 40, count)
    types = {"day": DATE, "place": LONG, "sym": SYMBOL, "text": STRING, "small": CHAR, "gaps": DOUBLE}
    columns = tuple(Column(name, each) for name, each in types.items())
    design = TableDesign("t", columns, Scheme("OLAP", (Level("VALUE", MONTH),)), partition_columns=("day",))
    texts = pa.array(numbers).cast(pa.string())
    arrays = [(numbers * 20).astype("M8[D]"), np.arange(count), texts.dictionary_encode(), texts]
    arrays += [numbers.astype(np.int8), pa.array(numbers / 2, mask=numbers % 3 == 0)]
    rows = pa.record_batch(arrays, names=list(types))[5:]
    months = (numbers * 20).astype("M8[D]").astype("M8[M]").astype(int)[5:] + 1970 * 12
    found = dict(split(rows, design, [0]))
    assert found == {(month,): rows.filter(months == month) for month in set(months.tolist())}
