import struct
import tracemalloc
from collections import Counter
from decimal import Context, Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddbmigrate.comparison import Comparison, RowExample, compare, count_duplicates, spill
from ddbmigrate.mappings.design import Scheme, TableDesign
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import DdbType
from tests.contract.samples import EDGE_VALUES, SCALARS, batch
from tests.contract.tables import MONDAY, TUESDAY, columns, ticks


def table(**types):
    return TableDesign("t", columns(**types), Scheme("TSDB"))


def side(design, rows, size=3):
    return lambda: (batch(design, rows[start : start + size]) for start in range(0, len(rows), size))


def outcome(result):
    return result.missing, result.extra, result.changed, result.columns


@pytest.fixture
def check(tmp_path):
    def run(design, expected, actual, names=None):
        result = compare(design, side(design, expected), side(design, actual, 50), tmp_path, names)
        assert not list(tmp_path.iterdir())
        return result

    return run


def neighbour(value, kind):
    """The value with its lowest bit changed."""
    if kind.is_array:
        return [neighbour(value[0], kind.element), *value[1:]]
    if kind.family == "float":
        layout = "<f" if kind.width == 4 else "<d"
        return struct.unpack(layout, neighbour(struct.pack(layout, value), DdbType("BLOB")))[0]
    if isinstance(value, Decimal):
        return Context(prec=38).add(value, Decimal(1).scaleb(-kind.scale))
    if isinstance(value, str):
        return chr(ord(value[0]) ^ 1) + value[1:]
    if isinstance(value, bytes):
        return bytes([value[0] ^ 1]) + value[1:]
    return not value if kind.family == "bool" else value ^ 1


@pytest.mark.parametrize("name", EDGE_VALUES)
def test_four_small_faults_are_caught_in_every_type(check, name):
    design = table(id="INT", twice="INT", value=name)
    values = EDGE_VALUES[name]
    kind = DdbType.parse(name)

    def rows(values):
        return [(number, 2 * number, value) for number, value in enumerate(values)]

    assert check(design, rows(values), rows(values)[::-1]) == Comparison(len(values), len(values))
    one_bit = rows([neighbour(values[0], kind), *values[1:]])
    assert outcome(check(design, rows(values), one_bit)) == (0, 0, 1, ("value",))
    assert outcome(check(design, rows(values) * 2, (rows(values) * 2)[1:])) == (1, 0, 0, ())
    swapped = rows([values[1], values[0], *values[2:]])
    assert outcome(check(design, rows(values), swapped)) == (0, 0, 2, ("value",))
    zero, null = (values[0], None) if name in SCALARS else (values[0], [None])
    assert outcome(check(design, rows([null]), rows([zero]))) == (0, 0, 1, ("value",))


def test_two_lost_identical_rows_do_not_cancel(check):
    design = table(x="INT")
    assert outcome(check(design, [(1,), (1,), (2,)], [(2,), (3,), (3,)]))[:3] == (0, 0, 2)


def test_missing_extra_and_changed_rows_are_told_apart_and_shown(check):
    same = [(MONDAY, "A", 1, 1.5)]
    expected = [*same, (MONDAY, "B", 2, 2.5), (MONDAY, "C", 3, 3.5)]
    result = check(ticks(), expected, [*same, (MONDAY, "B", 2, None), (MONDAY, "D", 4, 4.5)])
    assert outcome(result) == (1, 1, 1, ("price",))

    def shown(sym, seq, price):
        return {"day": "2024-01-01", "sym": sym, "seq": seq, "price": price}

    assert result.examples == (
        RowExample("changed", shown("B", "2", "2.5"), shown("B", "2", None)),
        RowExample("missing", shown("C", "3", "3.5"), None),
        RowExample("extra", None, shown("D", "4", "4.5")),
    )


def test_rows_that_changed_in_different_columns_are_each_paired(check):
    design = table(**dict.fromkeys("abcdefg", "INT"))
    expected = [(number,) * 7 for number in range(9)]
    actual = [(0, -1, -1, 0, 0, 0, 0), (1, 1, 1, 1, 1, 1, -1), *expected[3:]]
    assert outcome(check(design, expected, actual)) == (1, 0, 2, ("b", "c", "g"))


def test_source_row_pairs_rows_that_have_nothing_else_in_common(check):
    design = table(a="INT", b="INT", source_row="LONG")
    assert outcome(check(design, [(1, 1, 0), (2, 2, 1)], [(8, 8, 0)])) == (1, 0, 1, ("a", "b"))


def test_only_the_chosen_columns_count(check):
    design = table(a="INT", b="INT")
    assert check(design, [(1, 1)], [(1, 2)], ["a"]) == Comparison(1, 1)


def test_an_empty_side(check):
    design = table(a="INT")
    assert check(design, [], []) == Comparison(0, 0)
    assert outcome(check(design, [(1,)] * 4, [])) == (4, 0, 0, ())
    assert outcome(check(design, [], [(1,)])) == (0, 1, 0, ())


def test_the_signature_follows_the_differing_rows_alone(check):
    design = table(a="INT")
    first = check(design, [(1,), (2,)], [(1,)]).signature
    assert first == check(design, [(7,), (2,), (1,)], [(1,), (7,)]).signature
    assert first != check(design, [(1,), (3,)], [(1,)]).signature
    assert first != check(design, [(1,)], [(1,), (2,)]).signature


@pytest.mark.parametrize(("keep", "survivor", "loser"), [("FIRST", 1.0, 2.0), ("LAST", 2.0, 1.0)])
def test_a_keyed_table_is_compared_after_merging_within_partitions(check, keep, survivor, loser):
    design = ticks(engine="TSDB", keep_duplicates=keep)
    other_day = (TUESDAY, None, 1, 3.0)
    written = [(MONDAY, None, 1, 1.0), other_day, (MONDAY, None, 1, 2.0)]
    assert check(design, written, [(MONDAY, None, 1, survivor), other_day]) == Comparison(2, 2)
    assert outcome(check(design, written, [(MONDAY, None, 1, loser), other_day])) == (0, 0, 1, ("price",))
    assert outcome(check(design, written, [(MONDAY, None, 2, survivor), other_day])) == (1, 1, 0, ())


def test_duplicate_keys_are_counted_and_shown(tmp_path):
    design = ticks(engine="TSDB", keep_duplicates="LAST")
    rows = [
        (MONDAY, "A", 1, 0.0),
        (TUESDAY, "A", 1, 0.0),
        (MONDAY, "B", 1, 0.0),
        *[(MONDAY, "A", 1, 9.0)] * 2,
    ]
    assert count_duplicates(design, side(design, rows)(), tmp_path) == (2, [{"sym": "A", "seq": "1"}])
    assert count_duplicates(design, side(design, rows[:3])(), tmp_path) == (0, [])
    assert count_duplicates(design, iter([]), tmp_path) == (0, [])


small_rows = st.lists(st.tuples(st.none() | st.integers(0, 9), st.integers(0, 2)), max_size=40)


@given(
    small_rows, small_rows, st.sampled_from([100, 400, 1 << 20]), st.sampled_from(["ALL", "FIRST", "LAST"])
)
def test_counts_match_a_counter_at_any_chunk_size(tmp_path, written, actual, chunk_bytes, keep):
    design = replace(table(k="INT", v="INT"), sort_columns=("k",), keep_duplicates=keep)
    expected = {"ALL": written, "FIRST": dict(written[::-1]).items(), "LAST": dict(written).items()}[keep]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spill, "CHUNK_BYTES", chunk_bytes)
        result = compare(design, side(design, written), side(design, actual, 7), tmp_path)
        assert count_duplicates(design, side(design, written)(), tmp_path)[0] == len(written) - len(expected)
    assert (result.expected_rows, result.actual_rows) == (len(expected), len(actual))
    assert result.missing + result.changed == (Counter(iter(expected)) - Counter(actual)).total()
    assert result.extra + result.changed == (Counter(actual) - Counter(iter(expected))).total()


@pytest.mark.parametrize("distinct", [1, 10**9])
def test_memory_stays_far_below_the_size_of_the_difference(tmp_path, monkeypatch, distinct):
    monkeypatch.setattr(spill, "CHUNK_BYTES", 1 << 18)
    design = table(a="LONG", b="LONG", c="LONG")

    def rows(last):
        for start in range(0, 300_000, 5000):
            numbers = np.arange(start, start + 5000) % distinct
            yield pa.record_batch([numbers, numbers, np.full(5000, last)], names=design.names)

    compare(design, lambda: rows(1), lambda: rows(2), tmp_path)  # imports and compiles
    tracemalloc.start()
    result = compare(design, lambda: rows(1), lambda: rows(2), tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert outcome(result) == (0, 0, 300_000, ("c",))
    assert peak < 10e6  # the records take 29 MB
