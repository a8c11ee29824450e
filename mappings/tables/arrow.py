"""Where each Arrow type goes. Parquet files, DataFrames and Arrow tables use this table."""

import pyarrow as pa

from ddbmigrate.mappings.convert.dispatch import is_mixed
from ddbmigrate.mappings.convert.layouts import family_of, value_type
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.type_rule import TypeRule
from ddbmigrate.mappings.types import (
    BLOB,
    BOOL,
    CHAR,
    DATE,
    DECIMAL_DIGITS,
    DOUBLE,
    FLOAT,
    INT,
    LONG,
    NANOTIME,
    NANOTIMESTAMP,
    SECOND,
    SHORT,
    STRING,
    SYMBOL,
    TIME,
    TIMESTAMP,
    UUID,
    DdbType,
    decimal_for,
)

_WHOLE_128 = DdbType("DECIMAL128")
_MINIMUM = "the lowest value is DolphinDB's NULL"
_SPAN = "outside one day: LONG, counting its own unit"

RULES = (
    TypeRule("bool", BOOL),
    TypeRule("int8", CHAR, (SHORT,), _MINIMUM),
    TypeRule("int16", SHORT, (INT,), _MINIMUM),
    TypeRule("int32", INT, (LONG,), _MINIMUM),
    TypeRule("int64", LONG, (_WHOLE_128,), _MINIMUM),
    TypeRule("uint8", SHORT),
    TypeRule("uint16", INT),
    TypeRule("uint32", LONG),
    TypeRule("uint64", LONG, (_WHOLE_128,), "DolphinDB has no unsigned types"),
    TypeRule("float16", FLOAT),
    TypeRule("float32", FLOAT, (DOUBLE,), _MINIMUM),
    TypeRule("float64", DOUBLE, note=_MINIMUM),
    TypeRule("decimal", _WHOLE_128, (STRING,), "text only past 38 digits", "DECIMAL32, 64 or 128"),
    TypeRule("date32", DATE),
    TypeRule("date64", DATE, (TIMESTAMP,)),
    TypeRule("timestamp[s]", TIMESTAMP, note="DATETIME would end in 2038; zoned times arrive as UTC"),
    TypeRule("timestamp[ms]", TIMESTAMP),
    TypeRule("timestamp[us]", NANOTIMESTAMP, (TIMESTAMP,), "NANOTIMESTAMP holds 1677 to 2262"),
    TypeRule("timestamp[ns]", NANOTIMESTAMP),
    TypeRule("time32[s]", SECOND),
    TypeRule("time32[ms]", TIME),
    TypeRule("time64[us]", NANOTIME),
    TypeRule("time64[ns]", NANOTIME),
    TypeRule("duration[s]", SECOND, (LONG,), _SPAN),
    TypeRule("duration[ms]", TIME, (LONG,), _SPAN),
    TypeRule("duration[us]", NANOTIME, (LONG,), _SPAN),
    TypeRule("duration[ns]", NANOTIME, (LONG,), _SPAN),
    TypeRule("interval", STRING, note="ISO 8601 text, such as P14M3DT0.5S"),
    TypeRule("string", STRING, (BLOB,), "SYMBOL if it repeats enough"),
    TypeRule("dictionary of string", SYMBOL, (STRING, BLOB), "other dictionaries go as their values do"),
    TypeRule("binary", BLOB),
    TypeRule("uuid", UUID, note="all zeros is DolphinDB's NULL"),
    TypeRule("list", DOUBLE.array, note="of booleans, numbers, dates or times", shown_target="array vector"),
    TypeRule("struct, map, union, other lists", STRING, (BLOB,), "JSON text, with --accept mixed"),
    TypeRule("null", STRING),
)
_BY_SOURCE = {rule.source: rule for rule in RULES}
_FAMILY_SOURCES = {"text": "string", "bytes": "binary", "interval": "interval", "uuid": "uuid"}


def rule_for(arrow_type: pa.DataType) -> TypeRule:
    """Return the rule for one type, named as Arrow names it."""
    return replace(_rule(arrow_type), source=str(arrow_type), shown_target="")


def _rule(arrow_type: pa.DataType) -> TypeRule:
    family, plain = family_of(arrow_type), value_type(arrow_type)
    if is_mixed(plain):
        return _BY_SOURCE["struct, map, union, other lists"]
    if family == "list":
        element = _BY_SOURCE["float64"] if family_of(plain.value_type) == "null" else _rule(plain.value_type)
        target, *wider = (
            step.array if step.fits_in_array else step for step in (element.target, *element.wider)
        )
        return replace(element, target=target, wider=tuple(wider))
    if family == "decimal":
        return _decimal_rule(plain.precision, plain.scale)
    if family == "text" and pa.types.is_dictionary(arrow_type):
        return _BY_SOURCE["dictionary of string"]
    if family == "float":
        return _BY_SOURCE[f"float{plain.bit_width}"]
    if family == "instant":
        return _BY_SOURCE[f"date{plain.bit_width}" if pa.types.is_date(plain) else f"timestamp[{plain.unit}]"]
    return _BY_SOURCE[_FAMILY_SOURCES.get(family, str(plain))]


def _decimal_rule(precision: int, scale: int) -> TypeRule:
    rule, most = _BY_SOURCE["decimal"], DECIMAL_DIGITS["DECIMAL128"]
    if fitting := decimal_for(precision, scale):
        return replace(rule, target=fitting, wider=(), note="")
    # Columns declared this wide seldom use all their places, so fewer may make room for the whole part.
    scales = dict.fromkeys(min(max(scale, 0), places) for places in (most, 18, 9, 0))
    target, *wider = (DdbType("DECIMAL128", places) for places in scales)
    return replace(rule, target=target, wider=(*wider, STRING))
