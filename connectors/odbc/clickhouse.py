"""ClickHouse. Its driver knows no keys and few types, so both come from the server, which prints values."""

import re
from collections import defaultdict
from itertools import takewhile

import pyarrow as pa

from ddbmigrate.connectors.odbc.dialect import PRINTED_BYTES, Dialect, Driver, fetched_as, result_columns
from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.connectors.sql.ranges import Syntax
from ddbmigrate.connectors.sql.relation import Column, Index, KeyForm, Relation, quoted, subquery
from ddbmigrate.connectors.sql.values import UNMAPPED
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.tables.odbc import CLICKHOUSE, POSTGRESQL, column_type, has_own_rule

# Selecting from a queue's table would consume its messages.
_TABLES = """SELECT name, engine, sorting_key, toString(total_rows), toString(total_bytes) FROM system.tables
WHERE database = currentDatabase() AND NOT is_temporary AND NOT startsWith(name, '.inner')
  AND engine NOT IN ('Kafka', 'RabbitMQ', 'NATS', 'FileLog', 'S3Queue', 'AzureQueue', 'Null', 'Set')"""
_COLUMNS = """SELECT table, name, type, comment FROM system.columns
WHERE database = currentDatabase() AND default_kind != 'EPHEMERAL' ORDER BY table, position"""
_WRAPPER = re.compile(r"(?:LowCardinality\(|Nullable\(|SimpleAggregateFunction\(\w+, )(.*)\)", re.DOTALL)
_MERGES_ROWS = re.compile(r"(Replacing|Collapsing|Summing|Aggregating|Coalescing|Graphite)MergeTree$")
_KINDS = {
    "Bool": "boolean",
    **dict.fromkeys(("Int8", "UInt8", "Int16"), "smallint"),
    **dict.fromkeys(("UInt16", "Int32"), "integer"),
    **dict.fromkeys(("UInt32", "Int64"), "bigint"),
    **dict.fromkeys(("Decimal", "Int128", "UInt128", "Int256", "UInt256"), "numeric"),
    "UInt64": "UInt64",
    "Float32": "real",
    "Float64": "double precision",
    **dict.fromkeys(("Date", "Date32"), "date"),
    **dict.fromkeys(("DateTime", "DateTime64"), "timestamptz"),
    "UUID": "uuid",
}
_PRINTERS = {"real": "toString(toFloat64({}))", "timestamptz": "toString({}, 'UTC')"}
_PRINTED_LIST = "arrayStringConcat(arrayMap(v -> ifNull(toString(v), 'NULL'), {}), ',')"
_PRINTED_NUMBER_BYTES = 80
_NANOSECOND_LITERAL = "toDateTime64(greatest('{}', '1700-01-01'), 9, 'UTC')"  # the year 1 would overflow


def _quoted(name: str) -> str:
    return quoted(name.replace("\\", "\\\\"))


def _parsed(declared: str) -> tuple[str, str, bool]:
    """Return a type's name, what stands in its brackets, and whether it can be NULL."""
    nullable = False
    while wrapped := _WRAPPER.fullmatch(declared):
        nullable, declared = nullable or declared.startswith("Nullable"), wrapped[1]
    name, _, arguments = declared.partition("(")
    return name, arguments[:-1], nullable or name in ("Dynamic", "Variant")


def _key_form(name: str, kind: str, scale: int, reference: str, printed: str) -> KeyForm | None:
    if kind in ("smallint", "integer", "bigint", "UInt64"):
        return KeyForm("integer", printed)
    if kind == "date":
        return KeyForm("instant", printed, "toDate32('{}')", "(toInt64(toDate32({0})) * 86400000000)")
    if kind == "timestamptz":
        literal = _NANOSECOND_LITERAL if scale > 6 else "toDateTime64('{}', 6, 'UTC')"
        microseconds = "toUnixTimestamp64Micro(toDateTime64({0}, 6, 'UTC'))"
        return KeyForm("instant", printed, literal, microseconds)
    return KeyForm("other", f"hex({reference})", "unhex('{}')") if name == "String" else None


def _column(column_name: str, declared: str, comment: str = "") -> Column:
    name, arguments, nullable = _parsed(declared)
    system, kind = CLICKHOUSE, _KINDS.get(name, "text")
    if name == "Array" and has_own_rule(POSTGRESQL, listed := f"{_KINDS.get(_parsed(arguments)[0])}[]"):
        system, kind = POSTGRESQL, listed
    numbers = [int(number) for number in re.findall(r"(?:^|, )(\d+)", arguments)]
    size, scale = numbers if name == "Decimal" else (0, numbers[0] if name == "DateTime64" else 0)
    exact, rule = column_type(system, kind, declared, size, scale)
    reference = f"t.{_quoted(column_name)}"
    printed = _PRINTERS.get(kind, "toString({})").format(reference)
    described = SourceColumn(column_name, exact, rule, nullable, kind == "text", comment=comment)
    column = Column(described, reference, reference, _key_form(name, kind, scale, reference, printed))
    if kind in ("boolean", "smallint", "integer", "bigint"):
        return fetched_as(column, f"toInt64({reference})", pa.int64(), 8)
    if pa.types.is_list(exact):
        return fetched_as(column, _PRINTED_LIST.format(reference), pa.string(), None)
    if kind == "text":  # a String holds any bytes, which the driver would take for UTF-8
        marked = f"if(isValidUTF8({printed}), {printed}, concat(unhex('{UNMAPPED.hex()}'), {printed}))"
        return replace(fetched_as(column, f"hex({marked})", pa.string(), None), is_in_hex=True)
    return fetched_as(
        column, printed, pa.string(), _PRINTED_NUMBER_BYTES if kind == "numeric" else PRINTED_BYTES
    )


def _catalogue(driver: Driver) -> dict[str, Relation]:
    columns_of = defaultdict(list)
    for table, *declared in driver.ask(_COLUMNS):
        columns_of[table].append(_column(*declared))
    relations = {}
    for name, engine, sorting_key, rows, size in driver.ask(_TABLES):
        columns, text, notes = tuple(columns_of[name]), _quoted(name), []
        names = [column.described.name for column in columns]
        if _MERGES_ROWS.search(engine):
            text = f"(SELECT {', '.join(map(_quoted, names))} FROM {text} FINAL)"
            notes.append(f"it is read with FINAL, as its engine, {engine}, will leave it after merging")
        key = tuple(takewhile(names.__contains__, sorting_key.split(", ")))
        relations[name] = Relation(
            "view" if engine.endswith("View") else "table",
            text,
            columns,
            (Index(key, unique=False, is_clustered=True),),
            rows and int(rows),
            max(int(size or 0), int(rows or 0) * 8 * len(columns)),  # the size on disk is compressed
            tuple(notes),
        )
    return relations


def _describe_query(driver: Driver, query: str) -> tuple[Column, ...]:
    result_columns(driver, query)
    described = driver.ask(f"DESCRIBE (SELECT * FROM {subquery(query)})")
    return tuple(_column(name, declared) for name, declared, *_ in described)


DIALECT = Dialect(
    _catalogue,
    _describe_query,
    syntax=Syntax(exact_number="toString({})", widened="toDecimal256({}, {})", length="length({})"),
)
