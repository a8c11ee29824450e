"""A SQLite file that an ODBC address names. Its driver loses data, so Python's own module reads it."""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ddbmigrate.connectors.odbc.sqlite_values import parsed
from ddbmigrate.connectors.source import Batch, SourceColumn
from ddbmigrate.connectors.sql.pages import measure
from ddbmigrate.connectors.sql.pool import Pool
from ddbmigrate.connectors.sql.ranges import KeyRange, Syntax
from ddbmigrate.connectors.sql.relation import Column, Index, KeyForm, Relation, Row, quoted
from ddbmigrate.connectors.sql.snapshots import HeldSnapshots, Transactions
from ddbmigrate.connectors.sql.values import batch_of
from ddbmigrate.mappings.errors import SourceError, TransientError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.tables.odbc import SQLITE, column_type

_TABLES = "SELECT name, type FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
_TRANSACTIONS = Transactions(("BEGIN", "SELECT count(*) FROM sqlite_master"))
_BATCH_ROWS = 1 << 15
# The first pattern that a declared type matches names its rule; the last four follow SQLite's affinities.
_KINDS = (
    (r"^bool", "boolean"),
    (r"^date$", "date"),
    (r"^(datetime|timestamp)", "datetime"),
    (r"^(decimal|numeric)\s*\(\s*\d", "numeric"),
    (r"int", "integer"),
    (r"char|clob|text", "text"),
    (r"blob", "binary"),
    (r"real|floa|doub", "double precision"),
)
_KIND_OF_CLASSES = {"integer": "integer", "real": "real", "integer,real": "real", "blob": "blob"}


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?mode=ro", timeout=30, check_same_thread=False, uri=True)


def _ask(connection: sqlite3.Connection, statement: str) -> list[Row]:
    return connection.execute(statement).fetchall()


def _kind(declared: str) -> str | None:
    return next((kind for pattern, kind in _KINDS if re.search(pattern, declared.lower())), None)


def _column(name: str, declared: str, nullable: bool) -> Column:
    kind = _kind(declared) or "text"
    exact, rule = column_type(SQLITE, kind, declared, *map(int, re.findall(r"\d+", declared)[:2]))
    reference = f"t.{quoted(name)}"
    described = SourceColumn(name, exact, rule, nullable, may_be_symbol=kind == "text")
    return Column(described, reference, reference, width=None if kind in ("text", "binary") else 32)


class Sqlite:
    syntax = Syntax(length="length(CAST({} AS BLOB))")

    def __init__(self, address: str, path: Path) -> None:
        self.address = address
        self._pool = Pool(partial(_connect, path))
        self.snapshots: HeldSnapshots[sqlite3.Connection] | None = None
        if self.ask("PRAGMA journal_mode") == [("wal",)]:  # in the other modes a reader blocks writers
            self.snapshots = HeldSnapshots(self._pool, _ask, _TRANSACTIONS)

    @contextmanager
    def _connection(self, reads: Relation | None = None) -> Iterator[sqlite3.Connection]:
        try:
            lent = self.snapshots.reading(reads) if reads and self.snapshots else self._pool.borrowed()
            with lent as connection:
                connection.text_factory = bytes if reads else str
                yield connection
        except sqlite3.Error as error:
            is_busy = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))
            raise (TransientError if is_busy else SourceError)(str(error), self.address) from None

    def ask(self, statement: str, *values: str) -> list[Row]:
        with self._connection() as connection:
            return connection.execute(statement, values).fetchall()

    def catalogue(self) -> dict[str, Relation]:
        return {
            name: Relation(kind, quoted(name), (), place=(None, name)) for name, kind in self.ask(_TABLES)
        }

    def describe_query(self, query: str) -> Relation:
        with self._connection() as connection:  # only a view tells the declared types of a query
            connection.execute(f"CREATE TEMP VIEW described AS {query}")
            rows = connection.execute("SELECT name, type FROM pragma_table_info('described')").fetchall()
            connection.execute("DROP VIEW temp.described")
        return Relation("query", query, tuple(_column(name, declared, True) for name, declared in rows))

    def completed(self, relation: Relation) -> Relation:
        if relation.kind != "query":
            relation = self._with_columns(relation)
        return replace(relation, columns=tuple(self._typed(relation, column) for column in relation.columns))

    def _typed(self, relation: Relation, column: Column) -> Column:
        """A column that declares no known type takes that of its values."""
        if _kind(column.described.rule.source):
            return column
        found = self.ask(f"SELECT DISTINCT typeof({column.reference}) FROM {relation.origin}")
        classes = ",".join(sorted({row[0] for row in found} - {"null"}))
        return _column(
            column.described.name, _KIND_OF_CLASSES.get(classes, "text"), column.described.nullable
        )

    def _with_columns(self, relation: Relation) -> Relation:
        table = relation.place[1]
        rows = self.ask(
            'SELECT name, type, "notnull", pk FROM pragma_table_xinfo(?) WHERE hidden <> 1', table
        )
        listed = "SELECT l.name, l.origin, l.[unique] AND NOT l.partial, i.name FROM pragma_index_list(?) l"
        parts = defaultdict(list)
        for *index, name in self.ask(
            f"{listed}, pragma_index_info(l.name) i ORDER BY l.origin <> 'pk'", table
        ):
            parts[tuple(index)].append(name)
        indexes = [Index(tuple(names), bool(index[2])) for index, names in parts.items() if all(names)]
        columns = [_column(name, declared, not required) for name, declared, required, _ in rows]
        primary = [place for place, row in enumerate(rows) if row[3]]
        # A primary key with no index of its own is the row id: the one column sure to hold only integers.
        if len(primary) == 1 and all(index[1] != "pk" for index in parts):
            row_id = _column(rows[primary[0]][0], "integer", nullable=False)
            columns[primary[0]] = replace(row_id, key=KeyForm("integer", row_id.reference))
            indexes.insert(0, Index((row_id.described.name,), unique=True))
        count = (
            self.ask(f"SELECT count(*) FROM {relation.origin}")[0][0] if relation.kind == "table" else None
        )
        size = (count or 0) * sum(32 if column.width is None else 8 for column in columns)
        return replace(relation, columns=tuple(columns), indexes=tuple(indexes), rows=count, size=size)

    def read(
        self, relation: Relation, names: Sequence[str], keys: KeyRange, batch_bytes: int
    ) -> Iterator[Batch]:
        statement, columns = relation.selecting(names, keys.clauses(self.syntax))
        sizes = measure(self.ask, relation.origin + keys.where(self.syntax), columns, self.syntax.length)
        described = [column.described for column in relation.pick(names)]
        with self._connection(relation) as connection:
            cursor = connection.execute(statement)
            while rows := cursor.fetchmany(min(sizes.rows_in(batch_bytes), _BATCH_ROWS)):
                cells = dict(
                    zip((each.described.name for each in columns), zip(*rows, strict=True), strict=True)
                )
                yield batch_of(described, [parsed(cells[each.name], each) for each in described])

    def close(self) -> None:
        self._pool.close()
