"""Any database, through the driver's own catalogue and quoting. SQL Server and Oracle build on this."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from ddbmigrate.connectors.odbc.dialect import Dialect, Driver, fetched_as, result_columns
from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.connectors.sql.ranges import Syntax
from ddbmigrate.connectors.sql.relation import Column, Index, KeyForm, Relation, Row, named, quoted
from ddbmigrate.mappings.errors import SourceError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.tables.odbc import STANDARD, column_type

_BIGINT, _VARCHAR = -5, 12
# Places in the rows of ODBC's catalogue functions.
_COLUMN_NAME, _ORDINAL_POSITION = 3, 16
_INDEX_NAME, _INDEXED_COLUMN, _CARDINALITY = 5, 8, 10
# By ODBC's type code. The codes say nothing of signs, so each integer is taken for the next larger.
_KINDS = {
    -11: "uuid",
    -7: "boolean",
    -6: "smallint",
    5: "integer",
    4: "bigint",
    _BIGINT: "bigint",
    7: "real",
    **dict.fromkeys((2, 3), "numeric"),
    **dict.fromkeys((6, 8), "double precision"),
    **dict.fromkeys((9, 91), "date"),
    **dict.fromkeys((10, 92), "time"),
    **dict.fromkeys((11, 93), "timestamp"),
    **dict.fromkeys((-2, -3, -4), "binary"),
}
# For a query, by the name of the Python type that pyodbc would give.
_RESULT_TYPES = {"bool": -7, "int": _BIGINT, "float": 8, "Decimal": 2, "date": 91, "time": 92, "datetime": 93}
_RESULT_TYPES |= {"bytes": -3, "bytearray": -3, "UUID": -11}
_SYSTEM_SCHEMAS = ("sys", "information_schema", "pg_catalog")
_PRINTED_BYTES = 130  # enough for any number or time
PRINTED_NUMBER = f"CAST({{}} AS VARCHAR({_PRINTED_BYTES}))"
SYNTAX = Syntax(None, None)
ONE_ROW_AFTER = "OFFSET {} ROWS FETCH NEXT 1 ROWS ONLY"


class Declared(NamedTuple):
    """A column as the driver declares it."""

    name: str
    reference: str
    code: int
    type_name: str
    size: int = 0
    scale: int | None = None
    nullable: bool = True
    comment: str = ""
    table: tuple[str | None, str] = (None, "")

    @property
    def kind(self) -> str:
        """Return the row of the standard type table that its type code names."""
        return _KINDS.get(self.code, "text")


def column_of(system: str, kind: str, declared: Declared, printer: str = "{}") -> Column:
    """Describe a column by a row of a type table. With a `printer`, the server turns its values into text."""
    reference, size = declared.reference, declared.size
    scale = declared.scale if declared.scale is not None else 9 if kind.startswith("time") else 0
    exact, rule = column_type(system, kind, declared.type_name, size, scale)
    is_whole = pa.types.is_integer(exact) or (pa.types.is_decimal(exact) and exact.scale == 0)
    is_text = kind == "text"
    described = SourceColumn(declared.name, exact, rule, declared.nullable, is_text, comment=declared.comment)
    column = Column(described, reference, reference, KeyForm("integer", reference) if is_whole else None)
    select = printer.format(reference)
    if pa.types.is_floating(exact):
        # A 32-bit float that a driver widens through text is not the same number, so it is fetched as one.
        return fetched_as(column, select, exact, 8)
    if pa.types.is_boolean(exact):
        return fetched_as(column, select, exact, 1)
    if pa.types.is_binary(exact):
        return fetched_as(column, select, exact, size)
    if pa.types.is_integer(exact) and declared.code != _BIGINT and select == reference:
        return fetched_as(column, select, pa.int64(), 8)
    return fetched_as(column, select, pa.string(), 4 * size if is_text else _PRINTED_BYTES)


def _column(syntax: Syntax, declared: Declared) -> Column:
    kind, printer = declared.kind, "{}"
    if kind == "time" or (kind == "timestamp" and (declared.scale is None or declared.scale > 6)):
        printer = "CAST({} AS VARCHAR(48))"  # ODBC's structures and Python's would drop digits
    elif kind in ("bigint", "numeric"):
        printer = syntax.exact_number
    return column_of(STANDARD, kind, declared, printer)


def _mark(driver: Driver) -> str:
    return driver.once("info", "SQL_IDENTIFIER_QUOTE_CHAR").strip() or '"'


def _declared(row: Row, mark: str) -> Declared:
    _, schema, table, name, code, type_name, size, _, scale, _, nullable, comment = row[:12]
    reference, place = f"t.{quoted(name, mark)}", (schema or None, table)  # NULL and '' are one schema
    return Declared(name, reference, code, type_name, size or 0, scale, nullable != 0, comment or "", place)


def catalogue(
    driver: Driver, column: Callable[[Declared], Column], default: str | None = None, only: str | None = None
) -> dict[str, Relation]:
    """List the tables of every schema but the system's, or of `only`. Those in `default` get bare names."""
    mark, only = _mark(driver), driver.schema or only
    tables = [
        (schema or None, name, table_type)
        for _, schema, name, table_type, *_ in driver.once(
            "call", "tables", (), {"schema": only, "tableType": "TABLE,VIEW"}
        )
        if (schema == only if only else (schema or "").lower() not in _SYSTEM_SCHEMAS)
    ]
    schemas = {schema for schema, _, _ in tables}
    found: dict[tuple[str | None, str], dict[int, Declared]] = defaultdict(dict)
    for schema in schemas:  # a pattern, so it may match other schemas too
        for row in driver.once("call", "columns", (), {"schema": schema, "table": "%"}):
            declared = _declared(row, mark)
            found[declared.table][row[_ORDINAL_POSITION]] = declared
    relations = []
    for schema, name, table_type in tables:
        columns = tuple(column(declared) for _, declared in sorted(found[schema, name].items()))
        text = ".".join(quoted(part, mark) for part in (schema, name) if part)
        relation = Relation(table_type.lower(), text, columns, place=(schema, name))
        relations.append((None if len(schemas) == 1 or schema == default else schema, name, relation))
    return named(relations)


def _listed(driver: Driver, function: str, relation: Relation) -> list[Row]:
    """Return the rows of a catalogue function, or none where the driver lacks it."""
    schema, table = relation.place
    try:
        return driver.once("call", function, (table,), {"schema": schema})
    except SourceError:
        return []


def completed(driver: Driver, relation: Relation) -> Relation:
    """Add a table's indexes and size, which drivers give for one table at a time."""
    if relation.kind != "table":
        return relation
    rows = _listed(driver, "statistics", relation)
    known = {column.described.name for column in relation.columns}
    indexed = tuple(row[_INDEXED_COLUMN] for row in rows if row[_INDEXED_COLUMN] in known)
    # Not every driver tells of a partial index, so only the primary key is taken to be unique.
    primary = tuple(row[_COLUMN_NAME] for row in _listed(driver, "primaryKeys", relation))
    relation = replace(
        relation, indexes=(Index(primary, unique=bool(primary)), Index(indexed, False, ordered=False))
    )
    count = next((row[_CARDINALITY] for row in rows if not row[_INDEX_NAME] and row[_CARDINALITY]), None)
    if count is None and relation.slicing_key:
        count = int(driver.ask(f"SELECT {driver.syntax.count} FROM {relation.origin}")[0][0])
    row_bytes = sum(min(column.width or 64, 16) for column in relation.columns)
    return replace(relation, rows=count, size=(count or 0) * row_bytes)


def declared_by_result(driver: Driver, query: str) -> list[Declared]:
    """Declare a query's columns from what pyodbc would make of them."""
    mark, found = _mark(driver), []
    for name, kind, precision, scale in result_columns(driver, query):
        # A result's declared digits may be the driver's guess.
        size, digits = (0, None) if kind == "Decimal" else (precision, scale)
        code = _RESULT_TYPES.get(kind, _VARCHAR)
        found.append(Declared(name, f"t.{quoted(name, mark)}", code, kind.lower(), size, digits))
    return found


def _catalogue(driver: Driver) -> dict[str, Relation]:
    return catalogue(driver, partial(_column, driver.syntax))


def _describe_query(driver: Driver, query: str) -> tuple[Column, ...]:
    return tuple(_column(driver.syntax, declared) for declared in declared_by_result(driver, query))


DIALECT = Dialect(_catalogue, _describe_query, completed, SYNTAX, is_known=False)
