"""Where the types of databases reached by ODBC go. MySQL and MariaDB use their own table."""

import pyarrow as pa

from ddbmigrate.mappings import types as t
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.tables.mysql import ANY_SCALE, WHOLE, Typed, decimal_type
from ddbmigrate.mappings.type_rule import TypeRule

STANDARD, POSTGRESQL, SQLITE, SQL_SERVER, ORACLE = "any", "PostgreSQL", "SQLite", "SQL Server", "Oracle"
CLICKHOUSE = "ClickHouse"

_TEXT, _BYTES, _MICROS = pa.string(), pa.binary(), pa.duration("us")
_ARRAY = "of one dimension"

# Database, its names for the type, the Arrow type, the target, wider types, a note. No Arrow type has both
# nanoseconds and the years 1 to 9999, so such times stay text until their target is known.
_ROWS: tuple[tuple[str, str, pa.DataType, t.DdbType, tuple[t.DdbType, ...], str], ...] = (
    (STANDARD, "boolean", pa.bool_(), t.BOOL, (), ""),
    (STANDARD, "smallint", pa.int16(), t.SHORT, (t.INT,), ""),
    (STANDARD, "integer", pa.int32(), t.INT, (t.LONG,), ""),
    (STANDARD, "bigint", pa.int64(), t.LONG, (WHOLE,), ""),
    (
        STANDARD,
        "numeric",
        _TEXT,
        WHOLE,
        ANY_SCALE,
        "with no declared scale: the first that holds every value",
    ),
    (STANDARD, "real", pa.float32(), t.FLOAT, (t.DOUBLE,), ""),
    (STANDARD, "double precision", pa.float64(), t.DOUBLE, (), ""),
    (STANDARD, "date", pa.date32(), t.DATE, (), "an infinite or BC date is a finding"),
    (STANDARD, "time(0-3)", _MICROS, t.TIME, (t.LONG,), "as LONG, in microseconds"),
    (STANDARD, "time(4-6)", _MICROS, t.NANOTIME, (t.LONG,), "as LONG, in microseconds"),
    (STANDARD, "time(7-9)", pa.duration("ns"), t.NANOTIME, (), ""),
    (STANDARD, "timestamp(0-3)", pa.timestamp("ms"), t.TIMESTAMP, (), ""),
    (STANDARD, "timestamp(4-6)", pa.timestamp("us"), t.NANOTIMESTAMP, (t.TIMESTAMP,), ""),
    (STANDARD, "timestamp(7-9)", _TEXT, t.NANOTIMESTAMP, (t.TIMESTAMP,), ""),
    (STANDARD, "timestamptz(0-3)", pa.timestamp("ms", "UTC"), t.TIMESTAMP, (), "in UTC"),
    (STANDARD, "timestamptz(4-6)", pa.timestamp("us", "UTC"), t.NANOTIMESTAMP, (t.TIMESTAMP,), "in UTC"),
    (STANDARD, "timestamptz(7-9)", _TEXT, t.NANOTIMESTAMP, (t.TIMESTAMP,), "in UTC"),
    (STANDARD, "uuid", _TEXT, t.UUID, (t.STRING,), ""),
    (STANDARD, "text", _TEXT, t.STRING, (t.BLOB,), "char, varchar, json, interval and any type not listed"),
    (STANDARD, "binary", _BYTES, t.BLOB, (), "varbinary, bytea, blob"),
    (POSTGRESQL, "smallint[]", pa.list_(pa.int16()), t.SHORT.array, (t.INT.array,), _ARRAY),
    (POSTGRESQL, "integer[]", pa.list_(pa.int32()), t.INT.array, (t.LONG.array,), _ARRAY),
    (POSTGRESQL, "bigint[]", pa.list_(pa.int64()), t.LONG.array, (WHOLE.array,), _ARRAY),
    (POSTGRESQL, "real[]", pa.list_(pa.float32()), t.FLOAT.array, (t.DOUBLE.array,), _ARRAY),
    (POSTGRESQL, "double precision[]", pa.list_(pa.float64()), t.DOUBLE.array, (), _ARRAY),
    (POSTGRESQL, "money", _TEXT, t.DdbType("DECIMAL128", 2), ANY_SCALE[1:], "its scale follows the locale"),
    (SQLITE, "integer", pa.int64(), t.LONG, (WHOLE,), "a value of another storage class is a finding"),
    (SQLITE, "boolean", pa.int64(), t.BOOL, (t.LONG,), ""),
    (SQLITE, "date", _TEXT, t.DATE, (), "ISO text; a number is a finding"),
    (
        SQLITE,
        "datetime, timestamp",
        _TEXT,
        t.TIMESTAMP,
        (t.NANOTIMESTAMP,),
        "ISO text; a number is a finding",
    ),
    (SQL_SERVER, "bit", pa.bool_(), t.BOOL, (), ""),
    (SQL_SERVER, "tinyint", pa.uint8(), t.SHORT, (), "0 to 255"),
    (SQL_SERVER, "money", pa.decimal128(19, 4), t.DdbType("DECIMAL128", 4), (), ""),
    (SQL_SERVER, "smallmoney", pa.decimal128(10, 4), t.DdbType("DECIMAL64", 4), (), ""),
    (SQL_SERVER, "datetime, smalldatetime", pa.timestamp("ms"), t.TIMESTAMP, (), "as the server prints it"),
    (SQL_SERVER, "datetime2", _TEXT, t.NANOTIMESTAMP, (t.TIMESTAMP,), ""),
    (SQL_SERVER, "datetimeoffset", _TEXT, t.NANOTIMESTAMP, (t.TIMESTAMP,), "in UTC, without the offset"),
    (SQL_SERVER, "uniqueidentifier", _TEXT, t.UUID, (t.STRING,), ""),
    (SQL_SERVER, "rowversion, timestamp, geometry, geography, hierarchyid", _BYTES, t.BLOB, (), ""),
    (ORACLE, "number, float", _TEXT, WHOLE, ANY_SCALE, "with no declared scale; FLOAT is decimal too"),
    (ORACLE, "binary_float", pa.float32(), t.FLOAT, (t.DOUBLE,), ""),
    (ORACLE, "binary_double", pa.float64(), t.DOUBLE, (), ""),
    (ORACLE, "date", pa.timestamp("s"), t.TIMESTAMP, (), "it has a time of day"),
    (ORACLE, "raw, long raw, blob", _BYTES, t.BLOB, (), ""),
    (CLICKHOUSE, "UInt64", pa.uint64(), t.LONG, (WHOLE,), "its arrays of numbers go as PostgreSQL's do"),
)
_TYPES: dict[tuple[str, str], Typed] = {
    (system, name): (
        arrow_type,
        TypeRule(names if system == STANDARD else f"{system} {names}", target, wider, note),
    )
    for system, names, arrow_type, target, wider, note in _ROWS
    for name in names.split(", ")
}
_NUMERIC = TypeRule(
    "numeric(p,s)",
    WHOLE,
    note="past 38 digits: DECIMAL128(s) where the data fits, else STRING; NaN is a finding",
    shown_target="DECIMAL32(s), DECIMAL64(s) or DECIMAL128(s)",
)


def rules_of(*systems: str) -> tuple[TypeRule, ...]:
    return _NUMERIC, *dict.fromkeys(rule for (system, _), (_, rule) in _TYPES.items() if system in systems)


RULES = rules_of(STANDARD, POSTGRESQL, SQLITE, SQL_SERVER, ORACLE, CLICKHOUSE)


def has_own_rule(system: str, name: str) -> bool:
    return (system, name) in _TYPES


def column_type(system: str, name: str, declared: str, precision: int = 0, scale: int = 0) -> Typed:
    """Return a column's type.

    For times, `scale` counts fractional digits. A `precision` of 0 is undeclared.
    """
    if name == "numeric" and precision:
        return decimal_type(precision, scale, declared)
    if name in ("time", "timestamp", "timestamptz") and not has_own_rule(system, name):
        name += "(0-3)" if scale <= 3 else "(4-6)" if scale <= 6 else "(7-9)"
    arrow_type, rule = _TYPES.get((system, name)) or _TYPES.get((STANDARD, name), _TYPES[STANDARD, "text"])
    return arrow_type, replace(rule, source=declared)
