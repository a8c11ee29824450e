"""Any other database, through the driver's own catalogue and quoting; SQL Server and Oracle among them."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import partial

import pyarrow as pa

from ddbmigrate.connectors.odbc.dialect import Dialect, Driver, fetched_as, named, result_columns
from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.connectors.sql.ranges import Syntax
from ddbmigrate.connectors.sql.relation import Column, Index, KeyForm, Relation, Row, quoted
from ddbmigrate.mappings.tables.odbc import ORACLE, SQL_SERVER, STANDARD, column_type, has_own_rule

_BIGINT, _VARCHAR = -5, 12
# Places in the rows of ODBC's catalogue functions.
_COLUMN_NAME, _ORDINAL_POSITION = 3, 16
_INDEX_NAME, _INDEXED_COLUMN, _CARDINALITY = 5, 8, 10
# By ODBC's type code. The codes say nothing of signs, so each integer is taken for the next larger.
_TYPE_NAMES = {
    -11: "uuid",
    -7: "boolean",
    -6: "smallint",
    5: "integer",
    4: "bigint",
    _BIGINT: "bigint",
    7: "real",
    -154: "time",  # SQL Server's own
    **dict.fromkeys((2, 3), "numeric"),
    **dict.fromkeys((6, 8), "double precision"),
    **dict.fromkeys((9, 91), "date"),
    **dict.fromkeys((10, 92), "time"),
    **dict.fromkeys((11, 93), "timestamp"),
    **dict.fromkeys((-2, -3, -4), "binary"),
}
_SIGNED = {(SQL_SERVER, 5): "smallint", (SQL_SERVER, 4): "integer"}
# For a query, by the name of the Python type that pyodbc would give.
_RESULT_TYPES = {"bool": -7, "int": _BIGINT, "float": 8, "Decimal": 2, "date": 91, "time": 92, "datetime": 93}
_RESULT_TYPES |= {"bytes": -3, "bytearray": -3, "UUID": -11}
_SQL_SERVER_TIME = "CONVERT(varchar(27), {}, 121)"
_ORACLE_TIME = """REPLACE(TO_CHAR({}, 'SYYYY-MM-DD"T"HH24:MI:SS%s'), ' ')"""
_PRINTERS = {
    (SQL_SERVER, "datetime2"): _SQL_SERVER_TIME,
    (SQL_SERVER, "datetimeoffset"): _SQL_SERVER_TIME.format("CAST(SWITCHOFFSET({}, '+00:00') AS datetime2)"),
    (SQL_SERVER, "time"): "CAST({} AS varchar(16))",
    **{(SQL_SERVER, name): "CAST({} AS varbinary(max))" for name in ("geometry", "geography", "hierarchyid")},
    (ORACLE, "number"): "TO_CHAR({}, 'TM9')",
    (ORACLE, "float"): "TO_CHAR({}, 'TM9')",
    (ORACLE, "date"): _ORACLE_TIME % "",
    (ORACLE, "timestamp"): _ORACLE_TIME % ".FF9",
    (ORACLE, "timestamptz"): _ORACLE_TIME.format("SYS_EXTRACT_UTC({})") % ".FF9",
}
_SYSTEM_SCHEMAS = ("sys", "information_schema", "pg_catalog")
_DEFAULT_SCHEMA = {SQL_SERVER: "SELECT SCHEMA_NAME()", ORACLE: "SELECT USER FROM dual"}
_PRINTED_BYTES = 130  # enough for any number or time


def _kind(system: str, code: int, declared: str) -> str:
    name = re.sub(r"\(.*?\)| identity$", "", declared.lower())
    if system == ORACLE and name.startswith("timestamp"):
        return "timestamptz" if name.endswith("time zone") else "timestamp"
    if system != STANDARD and has_own_rule(system, name):
        return name
    return _SIGNED.get((system, code)) or _TYPE_NAMES.get(code, "text")


def column_of(system: str, mark: str, row: Row) -> Column:
    """From a row of SQLColumns, starting at COLUMN_NAME."""
    name, code, declared, size, _, scale, _, nullable, comment = row[:9]
    kind = _kind(system, code, declared)
    if kind == "number" and size and scale is not None and -84 <= scale < 38 and (size, scale) != (38, 0):
        kind = "numeric"  # drivers report an undeclared NUMBER as (38, 0), or with a scale of -127
    if kind.startswith("time") and (scale is None or system == ORACLE):
        scale = 9
    exact, rule = column_type(system, kind, declared, size or 0, scale or 0)
    reference = f"t.{quoted(name, mark)}"
    is_whole = pa.types.is_integer(exact) or (pa.types.is_decimal(exact) and exact.scale == 0)
    described = SourceColumn(name, exact, rule, nullable != 0, kind == "text", comment=comment or "")
    column = Column(described, reference, reference, KeyForm("integer", reference) if is_whole else None)
    select = _PRINTERS.get((system, kind), "{}").format(reference)
    if select == reference and system == STANDARD and (kind == "time" or (kind == "timestamp" and scale > 6)):
        select = f"CAST({reference} AS VARCHAR(48))"  # ODBC's structures and Python's would drop digits
    if pa.types.is_floating(exact):
        # A 32-bit float that a driver widens through text is not the same number, so it is fetched as one.
        return fetched_as(column, select, exact, 8)
    if pa.types.is_boolean(exact):
        return fetched_as(column, select, exact, 1)
    if pa.types.is_binary(exact):
        return fetched_as(column, select, exact, size)
    if pa.types.is_integer(exact) and code != _BIGINT:
        return fetched_as(column, select, pa.int64(), 8)
    return fetched_as(column, select, pa.string(), 4 * (size or 0) if kind == "text" else _PRINTED_BYTES)


def _mark(driver: Driver) -> str:
    return driver.once("info", "SQL_IDENTIFIER_QUOTE_CHAR").strip() or '"'


def _catalogue(system: str, driver: Driver) -> dict[str, Relation]:
    mark = _mark(driver)
    default = driver.ask(_DEFAULT_SCHEMA[system])[0][0] if system in _DEFAULT_SCHEMA else None
    only = driver.schema or (default if system == ORACLE else None)  # Oracle's schemas are its users
    tables = [
        row
        for row in driver.once("call", "tables", (), {"schema": only, "tableType": "TABLE,VIEW"})
        if (row[1] == only if only else (row[1] or "").lower() not in _SYSTEM_SCHEMAS)
    ]
    schemas = {row[1] for row in tables}
    rows_of: dict[tuple[str, str], dict[int, Row]] = defaultdict(dict)
    for schema in schemas:  # a pattern, so it may match other schemas too
        for row in driver.once("call", "columns", (), {"schema": schema, "table": "%"}):
            rows_of[row[1], row[2]][row[_ORDINAL_POSITION]] = row[_COLUMN_NAME:]
    relations = []
    for _, schema, name, table_type, *_ in tables:
        columns = tuple(column_of(system, mark, row) for _, row in sorted(rows_of[schema, name].items()))
        text = ".".join(quoted(part, mark) for part in (schema, name) if part)
        relation = Relation(table_type.lower(), text, columns, place=(schema, name))
        relations.append((None if len(schemas) == 1 or schema == default else schema, name, relation))
    return named(relations)


def _completed(syntax: Syntax, driver: Driver, relation: Relation) -> Relation:
    """With its indexes and size, which drivers give for one table at a time."""
    if relation.kind != "table":
        return relation
    schema, table = relation.place
    rows = driver.once("call", "statistics", (table,), {"schema": schema})
    known = {column.described.name for column in relation.columns}
    indexed = tuple(row[_INDEXED_COLUMN] for row in rows if row[_INDEXED_COLUMN] in known)
    # Not every driver tells of a partial index, so only the primary key is taken to be unique.
    primary = tuple(
        row[_COLUMN_NAME] for row in driver.once("call", "primaryKeys", (table,), {"schema": schema})
    )
    relation = replace(relation, indexes=(Index(primary, unique=bool(primary)), Index(indexed, unique=False)))
    count = next((row[_CARDINALITY] for row in rows if not row[_INDEX_NAME] and row[_CARDINALITY]), None)
    if count is None and relation.slicing_key:
        count = int(driver.ask(f"SELECT {syntax.count} FROM {relation.origin}")[0][0])
    row_bytes = sum(min(column.width or 64, 16) for column in relation.columns)
    return replace(relation, rows=count, size=(count or 0) * row_bytes)


def _describe_query(system: str, driver: Driver, query: str) -> tuple[Column, ...]:
    mark, columns = _mark(driver), []
    for name, kind, precision, scale in result_columns(driver, query):
        declared = "number" if system == ORACLE and kind in ("float", "Decimal") else kind.lower()
        # A result's declared digits may be the driver's guess.
        size, digits = (0, None) if kind == "Decimal" else (precision, scale)
        row = (name, _RESULT_TYPES.get(kind, _VARCHAR), declared, size, 0, digits, 0, 1, "")
        columns.append(column_of(system if declared == "number" else STANDARD, mark, row))
    return tuple(columns)


def dialect(system: str) -> Dialect:
    syntax = Syntax(
        None if system == STANDARD else "OFFSET {} ROWS FETCH NEXT 1 ROWS ONLY",
        remainder="CAST({{fn MOD({}, {})}} AS DECIMAL(19))",
        count="COUNT_BIG(*)" if system == SQL_SERVER else "COUNT(*)",  # its COUNT has 32 bits
    )
    return Dialect(
        partial(_catalogue, system),
        partial(_describe_query, system),
        partial(_completed, syntax),
        syntax,
        statements={
            SQL_SERVER: ("SET TEXTSIZE 2147483647", "SET ROWCOUNT 0"),
            ORACLE: ("ALTER SESSION SET NLS_NUMERIC_CHARACTERS = '.,'",),
        }.get(system, ()),
    )
