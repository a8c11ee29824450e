"""Type names, stored numbers and legal names."""

import datetime as dt
import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.names import is_legal, legal_name, legal_names
from ddbmigrate.mappings.stored import from_stored, to_stored
from ddbmigrate.mappings.types import DdbType, decimal_for

# type, code, bytes, a value, its stored number, the stored NULL
STORED = [
    ("BOOL", 1, 1, True, 1, -128),
    ("CHAR", 2, 1, -127, -127, -128),
    ("SHORT", 3, 2, 32_767, 32_767, -32_768),
    ("INT", 4, 4, -5, -5, -(2**31)),
    ("LONG", 5, 8, 2**53 + 1, 2**53 + 1, -(2**63)),
    ("DATE", 6, 4, dt.date(1969, 12, 31), -1, -(2**31)),
    ("MONTH", 7, 4, dt.date(1970, 1, 1), 23_640, -(2**31)),
    ("MONTH", 7, 4, dt.date(1600, 3, 1), 19_202, -(2**31)),
    ("TIME", 8, 4, dt.time(0, 0, 1, 5000), 1005, -(2**31)),
    ("MINUTE", 9, 4, dt.time(9, 30), 570, -(2**31)),
    ("SECOND", 10, 4, dt.time(9, 30), 34_200, -(2**31)),
    ("DATETIME", 11, 4, dt.datetime(1901, 12, 13, 20, 45, 53), 1 - 2**31, -(2**31)),
    ("TIMESTAMP", 12, 8, dt.datetime(1970, 1, 2), 86_400_000, -(2**63)),
    ("NANOTIME", 13, 8, dt.time(0, 0, 1), 10**9, -(2**63)),
    ("NANOTIMESTAMP", 14, 8, dt.datetime(1969, 12, 31, 23, 59, 59), -(10**9), -(2**63)),
    ("FLOAT", 15, 4, float("-inf"), float("-inf"), -3.4028234663852886e38),
    ("DOUBLE", 16, 8, 0.1, 0.1, -1.7976931348623157e308),
    ("DATEHOUR", 28, 4, dt.datetime(2100, 1, 1, 1), 1_139_569, -(2**31)),
    ("DECIMAL32(2)", 37, 4, Decimal("-1.25"), -125, -(2**31)),
    ("DECIMAL64(18)", 38, 8, Decimal("0.999999999999999999"), 10**18 - 1, -(2**63)),
]


@pytest.mark.parametrize(("name", "code", "width", "value", "number", "null"), STORED)
def test_stored_numbers(name, code, width, value, number, null):
    ddb_type = DdbType.parse(name)
    stored = to_stored(pa.array([None, value, None], ddb_type.arrow)[1:], ddb_type)
    assert (ddb_type.code, stored.itemsize, stored.tolist()) == (code, width, [number, null])
    typed = from_stored(np.array([number, null], stored.dtype), ddb_type)
    assert (typed.type, typed.to_pylist()) == (ddb_type.arrow, [value, None])
    assert from_stored(to_stored(typed[:0], ddb_type), ddb_type).to_pylist() == []


@pytest.mark.parametrize(
    ("text", "name", "code"),
    [("symbol", "SYMBOL", 17), (" Decimal32 ( 2 ) [ ] ", "DECIMAL32(2)[]", 101), ("IPADDR", "IPADDR", 30)],
)
def test_spellings(text, name, code):
    assert (str(DdbType.parse(text)), DdbType.parse(text).code) == (name, code)


@pytest.mark.parametrize(
    "text", ["", "VARCHAR", "DECIMAL32", "DECIMAL32(10)", "INT(4)", "STRING[]", "INT[][]"]
)
def test_wrong_spellings(text):
    with pytest.raises(UsageError):
        DdbType.parse(text)


def test_the_narrowest_decimal():
    sizes = [(9, 9), (10, 0), (3, 19), (8, -2), (39, 0)]
    expected = ["DECIMAL32(9)", "DECIMAL64(0)", "DECIMAL128(19)", "DECIMAL64(0)", "None"]
    assert [str(decimal_for(*size)) for size in sizes] == expected


def test_nearest_legal_names():
    names = ["价格", "2024", "a b", "Order", "é%", "", "_x", "a\n"]
    assert [legal_name(name) for name in names] == ["价格", "c2024", "a_b", "Order_", "e", "c", "x", "a"]


def test_a_renamed_column_never_takes_the_name_of_another():
    assert legal_names(["a b", "a", "A", "a_b", "A_2"]) == ["a_b_2", "a", "A_3", "a_b", "A_2"]
    assert legal_names(["цена", "c_3", "объём", "дата"]) == ["c", "c_3", "c_2", "c_4"]


@given(st.lists(st.text("aA_2 é", max_size=3) | st.text() | st.just("x" * 100), max_size=8))
def test_names_come_out_legal_and_distinct(names):
    chosen = legal_names(names)
    assert all(re.fullmatch("[A-Za-z一-鿿][A-Za-z一-鿿0-9_]{0,79}", name) for name in chosen)
    assert len({name.lower() for name in chosen}) == len(names)
    lower = [name.lower() for name in names]
    for name, new in zip(names, chosen, strict=True):
        assert new == name or not is_legal(name) or lower.count(name.lower()) > 1
