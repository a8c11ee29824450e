"""What differs between the databases behind ODBC."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol

import pyarrow as pa
from msgspec import Struct, field

from ddbmigrate.connectors.sql.ranges import Syntax
from ddbmigrate.connectors.sql.relation import Ask, Column, Relation, Row, check_query_columns, subquery
from ddbmigrate.mappings.records import replace

MAX_BUFFER_BYTES = 64 << 10  # longer values are read row by row
_SHORT_VALUE_BYTES = 4 << 10  # a column declared to hold more is measured, since it seldom does
PRINTED_BYTES = 48  # enough for any date, time or id

ResultColumn = tuple[str, str, int, int]  # name, the name of pyodbc's Python type, precision, scale


class Driver(Protocol):
    schema: str | None  # the one that the user chose
    syntax: Syntax

    def ask(self, statement: str) -> list[Row]: ...

    def once(self, method: str, *arguments: Any) -> Any:
        """Return the single answer of a method of `worker.Session`."""


class Dialect(Struct, frozen=True):
    catalogue: Callable[[Driver], dict[str, Relation]]
    describe_query: Callable[[Driver, str], tuple[Column, ...]]
    completed: Callable[[Driver, Relation], Relation] | None = None
    syntax: Syntax = field(default_factory=Syntax)
    settings: Mapping[str, str] = {}  # for the connection string
    statements: tuple[str, ...] = ()  # for each new connection
    start_session: Callable[[Ask], tuple[str, ...]] | None = None  # finds them, where servers differ
    encoding: str = "utf-16"  # of the text that the driver gives
    snapshots: Literal["PostgreSQL", "InnoDB"] | None = None  # whose way of taking one it has
    fetch_setting: str | None = None  # sets how many rows the driver holds at once
    pack: Callable[[Sequence[Column]], str] | None = None  # joins columns as `packing` describes
    holds_whole_result: bool = False
    fills_columns: bool = True  # false for a driver that can only be read row by row
    is_known: bool = True  # an unknown driver is probed, and its rows are checked against the server's totals


def fetched_as(column: Column, select: str, fetched: pa.DataType, width: int | None) -> Column:
    short = width if width and width <= _SHORT_VALUE_BYTES else None
    return replace(column, select=select, fetched=fetched, width=short)


def result_columns(driver: Driver, query: str) -> list[ResultColumn]:
    """As a subquery, a statement that writes is refused and not run."""
    columns: list[ResultColumn] = driver.once("describe", f"SELECT * FROM {subquery(query)} WHERE 1 = 0")
    check_query_columns([column[0] for column in columns])
    return columns


def about_result(driver: Driver, query: str, expressions: Sequence[str]) -> Row:
    """Expressions over one row of NULLs that have the types of a query's columns."""
    empty = f"(SELECT * FROM {subquery(query)} LIMIT 0) t"
    return driver.ask(f"SELECT {', '.join(expressions)} FROM (SELECT 1) one LEFT JOIN {empty} ON true")[0]
