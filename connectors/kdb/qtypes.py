"""q's simple types, the shapes that a column can take, and the shape that holds several others."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

GENERAL, BOOLEAN, GUID, BYTE, SHORT, INT, LONG, REAL, FLOAT, CHAR, SYMBOL = 0, 1, 2, 4, 5, 6, 7, 8, 9, 10, 11
TIMESTAMP, MONTH, DATE, DATETIME, TIMESPAN, MINUTE, SECOND, TIME = range(12, 20)
ENUMERATIONS = range(20, 77)
ANYMAP, NESTED_ENUMERATION, TABLE, DICTIONARY, SORTED_DICTIONARY = 77, 97, 98, 99, 127
ATTRIBUTES = ("", "s", "u", "p", "g")
_DAY = 86_400 * 10**9


class QType(Struct, frozen=True):
    name: str
    dtype: np.dtype[Any]  # as q stores it
    arrow: pa.DataType
    tick: int = 0  # for temporal types, the nanoseconds in one unit of `arrow`


FIXED_WIDTH = {
    BOOLEAN: QType("boolean", np.dtype("u1"), pa.bool_()),
    GUID: QType("guid", np.dtype("V16"), pa.binary(16)),
    BYTE: QType("byte", np.dtype("u1"), pa.uint8()),
    SHORT: QType("short", np.dtype("<i2"), pa.int16()),
    INT: QType("int", np.dtype("<i4"), pa.int32()),
    LONG: QType("long", np.dtype("<i8"), pa.int64()),
    REAL: QType("real", np.dtype("<f4"), pa.float32()),
    FLOAT: QType("float", np.dtype("<f8"), pa.float64()),
    CHAR: QType("char", np.dtype("u1"), pa.uint8()),
    TIMESTAMP: QType("timestamp", np.dtype("<i8"), pa.timestamp("ns"), 1),
    MONTH: QType("month", np.dtype("<i4"), pa.date32(), _DAY),
    DATE: QType("date", np.dtype("<i4"), pa.date32(), _DAY),
    DATETIME: QType("datetime", np.dtype("<f8"), pa.timestamp("ms"), 10**6),
    TIMESPAN: QType("timespan", np.dtype("<i8"), pa.duration("ns"), 1),
    MINUTE: QType("minute", np.dtype("<i4"), pa.int32(), 60 * 10**9),  # Arrow has no unit of minutes
    SECOND: QType("second", np.dtype("<i4"), pa.duration("s"), 10**9),
    TIME: QType("time", np.dtype("<i4"), pa.duration("ms"), 10**6),
}
# Bytes per element, indexed by a type byte of either sign; 0 where the width is not fixed.
WIDTHS = np.zeros(256, np.int64)
for _code, _type in FIXED_WIDTH.items():
    WIDTHS[_code] = WIDTHS[-_code] = _type.dtype.itemsize

# In each family a type holds the values of those before it.
INSTANTS = (MONTH, DATE, DATETIME, TIMESTAMP)
_FAMILIES = ((BOOLEAN, BYTE, SHORT, INT, LONG, REAL, FLOAT), (MINUTE, SECOND, TIME, TIMESPAN), INSTANTS)


class Shape(Struct, frozen=True):
    """What each cell of a column is: an atom of a type, or a list of them."""

    code: int
    nested: bool = False

    @property
    def name(self) -> str:
        """Return the name that the type table has for it."""
        if self in _SPECIAL_NAMES:
            return _SPECIAL_NAMES[self]
        return FIXED_WIDTH[self.code].name + " list" * self.nested


SYMBOLS, STRING, BYTES, MIXED = Shape(SYMBOL), Shape(CHAR, True), Shape(BYTE, True), Shape(GENERAL, True)
_SPECIAL_NAMES = {SYMBOLS: "symbol", STRING: "string", MIXED: "mixed"}


def list_of(code: int) -> Shape:
    return Shape(code, nested=True) if code in FIXED_WIDTH and code != GUID else MIXED


SHAPES = {s.name: s for code in (*FIXED_WIDTH, SYMBOL) for s in (Shape(code), list_of(code))}


def unify(shapes: Collection[Shape]) -> Shape:
    """Return the narrowest shape that holds the values of all these."""
    distinct = set(shapes)
    if len(distinct) == 1:
        return distinct.pop()
    if distinct <= {SYMBOLS, STRING, Shape(CHAR)}:
        return STRING
    codes, nesting = {shape.code for shape in distinct}, {shape.nested for shape in distinct}
    for family in _FAMILIES:
        if codes <= set(family) and len(nesting) == 1:
            widest = max(codes, key=family.index)
            return Shape(FLOAT if widest == REAL and codes & {INT, LONG} else widest, nesting.pop())
    return MIXED


def holds(wide: Shape, narrow: Shape) -> bool:
    return unify((wide, narrow)) == wide
