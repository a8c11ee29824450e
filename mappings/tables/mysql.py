"""Where MySQL and MariaDB types go."""

import pyarrow as pa

from ddbmigrate.mappings import types as t
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.type_rule import TypeRule

Typed = tuple[pa.DataType, TypeRule]  # the Arrow type that holds a column exactly, and its rule

WHOLE = t.DdbType("DECIMAL128", 0)
# For numbers with no declared scale: the first scale that holds every value.
ANY_SCALE = (*(t.DdbType("DECIMAL128", scale) for scale in (2, 4, 8, 12, 18, 24)), t.STRING)

_DECIMAL = TypeRule(
    "DECIMAL(p,s)", WHOLE, note="up to 38 digits", shown_target="DECIMAL32(s), DECIMAL64(s) or DECIMAL128(s)"
)
_LONG_DECIMAL = TypeRule("DECIMAL(p,s), p over 38", WHOLE, (t.STRING,), shown_target="DECIMAL128(s)")

_TYPES: dict[str, Typed] = {
    rule.source: (arrow_type, rule)
    for arrow_type, rule in (
        (pa.int8(), TypeRule("TINYINT", t.CHAR, (t.SHORT,), "TINYINT(1) and BOOLEAN too: they can hold 2")),
        (pa.uint8(), TypeRule("TINYINT UNSIGNED", t.SHORT)),
        (pa.int16(), TypeRule("SMALLINT", t.SHORT, (t.INT,))),
        (pa.uint16(), TypeRule("SMALLINT UNSIGNED", t.INT)),
        (pa.int32(), TypeRule("MEDIUMINT", t.INT)),
        (pa.uint32(), TypeRule("MEDIUMINT UNSIGNED", t.INT)),
        (pa.int32(), TypeRule("INT", t.INT, (t.LONG,))),
        (pa.uint32(), TypeRule("INT UNSIGNED", t.LONG)),
        (pa.int64(), TypeRule("BIGINT", t.LONG, (WHOLE,))),
        (pa.uint64(), TypeRule("BIGINT UNSIGNED", t.LONG, (WHOLE,))),
        (pa.float32(), TypeRule("FLOAT", t.FLOAT, (t.DOUBLE,))),
        (pa.float64(), TypeRule("DOUBLE", t.DOUBLE, note="DOUBLE(m,d) gives the stored value, unrounded")),
        (pa.bool_(), TypeRule("BIT(1)", t.BOOL)),
        (pa.uint64(), TypeRule("BIT(2-64)", t.LONG, (WHOLE,))),
        (pa.int16(), TypeRule("YEAR", t.SHORT)),
        (pa.date32(), TypeRule("DATE", t.DATE, note="a zero or impossible date is a finding")),
        (None, TypeRule("DATETIME(0-3)", t.TIMESTAMP)),
        (None, TypeRule("DATETIME(4-6)", t.NANOTIMESTAMP, (t.TIMESTAMP,))),
        (None, TypeRule("TIMESTAMP(0-3)", t.TIMESTAMP, note="in UTC")),
        (None, TypeRule("TIMESTAMP(4-6)", t.NANOTIMESTAMP, note="in UTC")),
        (pa.duration("us"), TypeRule("TIME(0-3)", t.TIME, (t.LONG,), "as LONG, in microseconds")),
        (pa.duration("us"), TypeRule("TIME(4-6)", t.NANOTIME, (t.LONG,), "as LONG, in microseconds")),
        (pa.string(), TypeRule("CHAR, VARCHAR", t.STRING, (t.BLOB,), "any character set, as UTF-8")),
        (pa.string(), TypeRule("TEXT, JSON", t.STRING, (t.BLOB,), "TINYTEXT to LONGTEXT")),
        (pa.string(), TypeRule("ENUM, SET", t.STRING, (t.BLOB,), "the labels")),
        (pa.string(), TypeRule("UUID", t.UUID, (t.STRING,), "MariaDB")),
        (pa.string(), TypeRule("INET4, INET6", t.STRING, note="MariaDB")),
        (pa.binary(), TypeRule("BINARY, VARBINARY, BLOB", t.BLOB, note="and any type not listed here")),
        (pa.binary(), TypeRule("GEOMETRY", t.BLOB, note="4 bytes of SRID, then WKB")),
    )
}
RULES: tuple[TypeRule, ...] = (*(rule for _, rule in _TYPES.values()), _DECIMAL, _LONG_DECIMAL)

_ROW_OF = {name: source for source in _TYPES for name in source.split(", ")}
_ROW_OF |= dict.fromkeys(("TINYTEXT", "MEDIUMTEXT", "LONGTEXT"), "TEXT, JSON")


def decimal_type(precision: int, scale: int, source: str) -> Typed:
    """Return the type for any SQL database's exact number with these declared digits."""
    precision, scale = max(precision - min(scale, 0), scale, 1), max(scale, 0)
    if fitting := t.decimal_for(precision, scale):
        return pa.decimal128(precision, scale), TypeRule(source, fitting)
    if precision > 76 or scale > 38:
        return pa.string(), TypeRule(source, WHOLE, ANY_SCALE)
    return pa.decimal256(precision, scale), TypeRule(source, t.DdbType("DECIMAL128", scale), (t.STRING,))


def column_type(name: str, unsigned: bool, precision: int, scale: int, declared: str) -> Typed:
    """`name` is the catalogue's DATA_TYPE. For times, `scale` counts the digits after the second."""
    name = name.upper()
    if name == "DECIMAL":
        return decimal_type(precision, scale, declared)
    if name == "BIT":
        row = "BIT(1)" if precision == 1 else "BIT(2-64)"
    elif name in ("DATETIME", "TIMESTAMP", "TIME"):
        row = f"{name}(0-3)" if scale <= 3 else f"{name}(4-6)"
    else:
        row = f"{name} UNSIGNED" if unsigned and name.endswith("INT") else name
    arrow_type, rule = _TYPES[_ROW_OF.get(row, _ROW_OF["BLOB"])]
    if arrow_type is None:
        unit = "s" if scale == 0 else "ms" if scale <= 3 else "us"
        arrow_type = pa.timestamp(unit, "UTC" if name == "TIMESTAMP" else None)
    return arrow_type, replace(rule, source=declared)
