"""Trying an unknown driver on constants, to find a way of reading on which it changes none."""

from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from itertools import product
from typing import Any

import pyarrow as pa

from ddbmigrate.connectors.odbc.dialect import Dialect
from ddbmigrate.connectors.odbc.process import DriverProcess, Login, Misread
from ddbmigrate.connectors.odbc.standard import PRINTED_NUMBER
from ddbmigrate.connectors.sql.pool import Pool
from ddbmigrate.mappings.errors import SourceError
from ddbmigrate.mappings.records import replace

# Where a database wants a FROM, each has its own table of one row.
_ONE_ROW = ("", " FROM SYSIBM.SYSDUMMY1", " FROM dual", " FROM dummy", " FROM RDB$DATABASE")
_NUMBERS = ("4294967297", "-12.25")
_SCHEMA = pa.schema({"null": pa.int64(), "text": pa.string(), "whole": pa.string(), "part": pa.string()})
_ROOM = 256


def _statement(printer: str, origin: str) -> str:
    return f"SELECT CAST(NULL AS INTEGER), 'ok', {', '.join(map(printer.format, _NUMBERS))}{origin}"


def _is_intact(batches: Iterator[pa.RecordBatch]) -> bool:
    try:
        ((null, text, *numbers),) = (row.values() for batch in batches for row in batch.to_pylist())
        return (null, text, *map(Decimal, numbers)) == (None, "ok", *map(Decimal, _NUMBERS))
    except (Misread, SourceError, ValueError, TypeError, InvalidOperation):
        return False


def probed(dialect: Dialect, pool: Pool[DriverProcess], login: Login) -> Dialect:
    """Return the dialect, set up for this driver. One that spoils the constants every way is refused."""

    def read(login: Login, method: str, statement: str, *rest: Any) -> Iterator[pa.RecordBatch]:
        with pool.borrowed() as process:
            yield from process.request(login, method, statement, _SCHEMA, *rest)

    def is_accepted(origin: str) -> bool:
        try:
            with pool.borrowed() as process:
                return bool(list(process.request(login, "describe", _statement("{}", origin))))
        except SourceError:
            return False

    origin = next(filter(is_accepted, _ONE_ROW), None)
    if origin is None:
        return dialect
    for printer, encoding in product(("{}", PRINTED_NUMBER), ("utf-16", "utf-32")):
        tried, statement = login._replace(encoding=encoding), _statement(printer, origin)
        if _is_intact(read(tried, "by_row", statement, _ROOM)):
            return replace(
                dialect,
                syntax=replace(dialect.syntax, exact_number=printer),
                encoding=encoding,
                fills_columns=_is_intact(read(tried, "by_column", statement, 2, _ROOM)),
            )
    raise SourceError(
        "this ODBC driver changes a NULL, a text or a number as it hands it over",
        str(login.address),
        "It may be built for 32-bit lengths. For Db2, name libdb2o.so as the driver, not libdb2.so.",
    )
