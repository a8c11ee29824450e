"""MySQL and MariaDB through ODBC. Their drivers change many values, so those travel as text or bytes."""

from collections.abc import Sequence

import pyarrow as pa

from ddbmigrate.connectors.odbc.dialect import (
    PRINTED_BYTES,
    Dialect,
    Driver,
    about_result,
    fetched_as,
    result_columns,
)
from ddbmigrate.connectors.sql import mysql_catalogue
from ddbmigrate.connectors.sql.mysql_catalogue import Declared
from ddbmigrate.connectors.sql.mysql_session import start_session
from ddbmigrate.connectors.sql.ranges import SLICE_BYTES
from ddbmigrate.connectors.sql.relation import Column, Relation, quoted
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.tables.mysql import WHOLE
from ddbmigrate.mappings.type_rule import TypeRule
from ddbmigrate.mappings.types import LONG

_TYPE_NAMES = {
    "float": "double",
    "Decimal": "decimal",
    "date": "date",
    "datetime": "datetime",
    "time": "time",
}


def _column(declared: Declared) -> Column:
    column = mysql_catalogue.column_of(declared)
    value, exact = column.select, column.described.arrow_type
    if declared.data_type == "bit":
        value = f"CAST({value} AS UNSIGNED)"
    elif pa.types.is_integer(exact) or pa.types.is_decimal(exact) or pa.types.is_temporal(exact):
        column = replace(column, can_be_packed=True)
    if pa.types.is_floating(exact):
        return fetched_as(column, f"{value} * 1e0", pa.float64(), 8)
    if pa.types.is_boolean(exact) or (pa.types.is_integer(exact) and exact != pa.uint64()):
        return fetched_as(column, value if exact == pa.int64() else f"{value} + 0", pa.int64(), 8)
    if pa.types.is_string(exact) or pa.types.is_binary(exact):
        if declared.data_type in ("uuid", "inet4", "inet6"):
            return fetched_as(column, f"CAST({value} AS CHAR)", pa.string(), PRINTED_BYTES)
        growth = 1 if value == column.reference else 3  # converted to UTF-8
        return fetched_as(column, f"CAST({value} AS BINARY)", pa.binary(), declared.octets * growth)
    return fetched_as(column, f"CAST({value} AS CHAR)", pa.string(), max(declared.precision + 3, 27))


def _pack(columns: Sequence[Column]) -> str:
    """Join the values. CONCAT_WS leaves a NULL out with its comma, which only the last text may lose."""
    printed = (column for column in columns if column.can_be_packed)
    values = [f"IFNULL(CONCAT({c.reference}), '')" if c.described.nullable else c.reference for c in printed]
    values += [column.select for column in columns if not column.can_be_packed]
    return f"CONCAT_WS(_binary ',', {', '.join(values)}, '')"


def _catalogue(driver: Driver) -> dict[str, Relation]:
    relations = mysql_catalogue.catalogue(driver.ask, _column)
    note = "it has no key to page by, so the ODBC driver holds all of it in memory; mysql:// streams it"
    return {
        name: replace(relation, notes=(*relation.notes, note))
        if relation.size > SLICE_BYTES and not relation.slicing_key
        else relation
        for name, relation in relations.items()
    }


def _describe_query(driver: Driver, query: str) -> tuple[Column, ...]:
    found = result_columns(driver, query)
    charsets = about_result(driver, query, [f"CHARSET(t.{quoted(name, '`')})" for name, *_ in found])
    columns = []
    for (name, kind, precision, scale), charset in zip(found, charsets, strict=True):
        if kind in ("int", "bool"):  # the driver does not say whether it is unsigned
            column = _column(Declared(name, "decimal", "integer", precision=20))
            described = replace(column.described, rule=TypeRule("integer", LONG, (WHOLE,)))
            select = f"CAST({column.reference} + 0 AS CHAR)"  # it may be a BIT
            columns.append(replace(column, described=described, select=select, can_be_packed=False))
        else:
            data_type = _TYPE_NAMES.get(kind, "blob" if charset == "binary" else "varchar")
            digits = scale if kind == "Decimal" else 6
            columns.append(_column(Declared(name, data_type, data_type, True, precision, digits, 0, charset)))
    return tuple(columns)


DIALECT = Dialect(
    _catalogue,
    _describe_query,
    syntax=mysql_catalogue.SYNTAX,
    settings={"CHARSET": "utf8mb4", "AUTO_RECONNECT": "0"},  # a new session would lack our statements
    start_session=start_session,
    encoding="utf-8",
    snapshots="InnoDB",
    pack=_pack,
    holds_whole_result=True,
)
