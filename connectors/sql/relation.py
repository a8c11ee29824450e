"""A table, view or query as its catalogue describes it, and the SELECT that reads it."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.mappings.errors import SourceError, UsageError

# Above this, reading through an index that is not the table's own order costs less than one endless slice.
LARGE_TABLE_BYTES = 1 << 30

Row = Sequence[Any]
Ask = Callable[[str], list[Row]]  # runs a small query


class KeyForm(Struct, frozen=True):
    """How values of a column that can bound a slice are written down, and put back into SQL."""

    family: Literal["integer", "instant", "other"]
    as_text: str  # an expression that gives a number, a date or hexadecimal digits
    literal: str = "{}"
    as_microseconds: str | None = None  # of the instant `{0}`, since 1970; NULL for an invalid one


class Column(Struct, frozen=True):
    described: SourceColumn
    reference: str  # quoted and qualified, so that it never picks an alias
    select: str  # the expression that gives its exact value
    key: KeyForm | None = None
    fetched: pa.DataType | None = None  # what an ODBC driver is asked to make of `select`
    width: int | None = None  # the most bytes that `select` gives; None where that is large or unknown
    is_stamped: bool = False  # see `SourceTable.stamped`
    is_in_hex: bool = False  # `select` gives the value's bytes as hexadecimal digits
    can_be_packed: bool = False  # the server prints `reference` exactly, and with no comma


class Index(Struct, frozen=True):
    columns: tuple[str, ...]
    unique: bool  # enforced over exactly these columns, on every row
    ordered: bool = True  # can be walked upwards by whole values
    is_clustered: bool = False  # the rows lie in this order, though it is not unique


class Relation(Struct, frozen=True):
    kind: str  # "table", "view" or "query"
    text: str  # the quoted name, or the query
    columns: tuple[Column, ...]
    indexes: tuple[Index, ...] = ()  # the primary key first
    rows: int | None = None  # estimated, as is `size`
    size: int = 0
    notes: tuple[str, ...] = ()
    is_versioned: bool = True  # false where a snapshot sees its rows as they are now
    place: tuple[str | None, str] = (None, "")  # schema and name unquoted, where a catalogue needs them

    @property
    def origin(self) -> str:
        """Return what follows FROM."""
        return subquery(self.text) if self.kind == "query" else f"{self.text} t"

    def pick(self, names: Sequence[str]) -> list[Column]:
        by_name = {column.described.name: column for column in self.columns}
        for name in names:
            if name not in by_name:
                raise SourceError(f"there is no column {name!r}", self.text, "Was the table altered?")
        return [by_name[name] for name in names]

    @property
    def unique_key(self) -> tuple[str, ...]:
        required = {column.described.name for column in self.columns if not column.described.nullable}
        keys = (index.columns for index in self.indexes if index.unique and required >= set(index.columns))
        return next(keys, ())

    @property
    def indexed(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for index in self.indexes for name in index.columns))

    @property
    def slicing_key(self) -> list[Column]:
        """Return the leading columns of the best index that can bound ranges. A NULL would fall in none."""
        for index in self.indexes:
            key = []
            is_worth_walking = index.unique or index.is_clustered or self.size > LARGE_TABLE_BYTES
            for column in self.pick(index.columns) if index.ordered and is_worth_walking else ():
                if column.key is None or column.described.nullable:
                    break
                key.append(column)
            if key:
                return key
        return []

    def selecting(self, names: Sequence[str], clauses: str = "") -> tuple[str, list[Column]]:
        """Return a statement that gives at least these columns, and the columns that it gives."""
        plain = all(column.select == column.reference for column in self.columns)
        if self.kind == "query" and plain and not clauses:
            return self.text, list(self.columns)  # as it stands: servers drop a subquery's ORDER BY
        columns = self.pick(names)
        selected = ", ".join(f"{column.select} AS c{place}" for place, column in enumerate(columns))
        return f"SELECT {selected} FROM {self.origin}{clauses}", columns


def answer_or_none(ask: Ask, statement: str) -> list[Row] | None:
    """Run a statement that the server may refuse. A lost connection is still an error."""
    try:
        return ask(statement)
    except SourceError:
        return None


def subquery(query: str) -> str:
    return f"({query}\n) t"  # the line break ends a trailing comment


def quoted(name: str, mark: str = '"') -> str:
    return f"{mark}{name.replace(mark, mark * 2)}{mark}"


def check_query_columns(names: Sequence[str]) -> None:
    if not names:
        raise UsageError("the query gives no rows to read", "--query", "Give one SELECT statement.")
    for place, name in enumerate(names):
        if not name or name in names[:place]:
            problem = f"two columns are named {name!r}" if name else "a column has no name"
            raise UsageError(problem, "--query", "Name each column with AS.")


def named(relations: Sequence[tuple[str | None, str, Relation]]) -> dict[str, Relation]:
    """Name each (schema, name, relation) as the user sees it. The default schema is given as None."""
    found: dict[str, Relation] = {}
    for schema, name, relation in sorted(relations, key=lambda each: (each[0] or "", each[1])):
        shown = f"{schema}.{name}" if schema else name
        found[relation.text if shown in found else shown] = relation
    return found
