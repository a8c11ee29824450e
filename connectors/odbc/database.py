"""A database behind an ODBC driver, which runs in child processes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.connectors.odbc import totals
from ddbmigrate.connectors.odbc.address import OdbcAddress
from ddbmigrate.connectors.odbc.dialect import MAX_BUFFER_BYTES, Dialect
from ddbmigrate.connectors.odbc.packing import Packing
from ddbmigrate.connectors.odbc.probe import probed
from ddbmigrate.connectors.odbc.process import DriverProcess, Login, Misread
from ddbmigrate.connectors.source import Batch
from ddbmigrate.connectors.sql.pages import RowSizes, measure
from ddbmigrate.connectors.sql.pool import Pool
from ddbmigrate.connectors.sql.ranges import KeyRange
from ddbmigrate.connectors.sql.relation import Column, Relation, Row
from ddbmigrate.connectors.sql.snapshots import INNODB, HeldSnapshots, PostgresSnapshots, Snapshots
from ddbmigrate.connectors.sql.values import batch_of
from ddbmigrate.mappings.records import replace

_FETCH_ROWS = 1 << 14
_BATCH_ROWS = 65_000  # with a power of two, the cells of packed columns compete for the same cache lines


def _ask(login: Login, process: DriverProcess, statement: str) -> list[Row]:
    return process.ask(login, statement)


def _run(login: Login, ways: Sequence[str], process: DriverProcess, statement: str) -> None:
    for way in ways:
        list(process.request(login, "run", way, statement))


class Odbc:
    def __init__(
        self, address: OdbcAddress, dialect: Dialect, schema: str | None, pool: Pool[DriverProcess]
    ) -> None:
        self.address, self.schema = str(address), schema
        self._address, self._dialect, self._pool = address, dialect, pool
        self._misread: set[str] = set()  # statements that must be read row by row
        if dialect.start_session:
            with pool.borrowed() as process:  # one process, which a refusal would otherwise end
                statements = dialect.start_session(partial(process.ask, self._login()))
            self._dialect = replace(dialect, statements=statements)
        if not dialect.is_known:
            self._dialect = probed(dialect, pool, self._login())
        self.syntax, self.checks_totals = self._dialect.syntax, not dialect.is_known
        self.snapshots = self._snapshots()

    def _snapshots(self) -> Snapshots[DriverProcess] | None:
        login = self._login()
        if self._dialect.snapshots == "InnoDB":  # each of a process's two connections begins one
            start = partial(_run, login, ["by_column", "by_row"])
            return HeldSnapshots(self._pool, partial(_ask, login), INNODB, start)
        # When the driver fetches through a cursor, it commits at the cursor's end.
        login = login._replace(settings=login.settings | {"UseDeclareFetch": "0"})
        return PostgresSnapshots(self._pool, partial(_ask, login)) if self._dialect.snapshots else None

    def _login(self, fetch_rows: int = _FETCH_ROWS) -> Login:
        dialect = self._dialect
        # Another number needs another connection, so only powers of two are used.
        rows = min(1 << (fetch_rows.bit_length() - 1), _FETCH_ROWS)
        fetch = {dialect.fetch_setting: str(rows)} if dialect.fetch_setting else {}
        return Login(self._address, {**dialect.settings, **fetch}, dialect.statements, dialect.encoding)

    def once(self, method: str, *arguments: Any) -> Any:
        with self._pool.borrowed() as process:
            (answer,) = process.request(self._login(), method, *arguments)
        return answer

    def ask(self, statement: str) -> list[Row]:
        with self._pool.borrowed() as process:
            return process.ask(self._login(), statement)

    def catalogue(self) -> dict[str, Relation]:
        return self._dialect.catalogue(self)

    def completed(self, relation: Relation) -> Relation:
        return self._dialect.completed(self, relation) if self._dialect.completed else relation

    def describe_query(self, query: str) -> Relation:
        return Relation("query", query, self._dialect.describe_query(self, query))

    def read(
        self, relation: Relation, names: Sequence[str], keys: KeyRange, batch_bytes: int
    ) -> Iterator[Batch]:
        packing = Packing(relation, names, self._dialect.pack)
        relation, names, read = packing.relation, packing.names, packing.wanted
        columns = relation.selecting(names, keys.clauses(self.syntax))[1]
        sizes = measure(self.ask, relation.origin + keys.where(self.syntax), columns, self.syntax.length)
        pages: Iterable[KeyRange] = [keys]
        if self._dialect.holds_whole_result and keys.key:
            pages = keys.pages(relation, sizes.rows_in(2 * batch_bytes), self.ask, self.syntax)
        # Setting up a large buffer would take longer than reading a small table.
        most_rows = _BATCH_ROWS if relation.rows is None else min(relation.rows + 512, _BATCH_ROWS)

        def batches(statement: str) -> Iterator[Batch]:
            for fetched in self._fetch(relation, statement, columns, sizes, most_rows, batch_bytes):
                yield batch_of([each.described for each in read], packing.parse(fetched, columns))

        for page in pages:
            statement = relation.selecting(names, page.clauses(self.syntax))[0]
            found = batches(statement)
            if self.checks_totals and not (self.snapshots and self.snapshots.readers):
                rows = relation.origin + page.where(self.syntax)
                found = totals.checked(found, read, rows, self.ask, self.syntax, self.address)
            try:
                yield from found
            except Misread:
                self._misread.add(statement)  # the slice is started again
                raise

    def _fetch(
        self,
        relation: Relation,
        statement: str,
        columns: Sequence[Column],
        sizes: RowSizes,
        most_rows: int,
        batch_bytes: int,
    ) -> Iterator[pa.RecordBatch]:
        schema = pa.schema([(f"c{place}", column.fetched) for place, column in enumerate(columns)])
        login, begun = self._login(sizes.rows_in(batch_bytes)), False
        fits_buffers = self._dialect.fills_columns and sizes.widest <= MAX_BUFFER_BYTES
        if fits_buffers and statement not in self._misread:
            buffer_bytes = sum(column.width or sizes.widest for column in columns)
            rows = max(1, min(batch_bytes // buffer_bytes, most_rows))
            try:
                with self._reading(relation, login, "by_column") as process:
                    for batch in process.request(login, "by_column", statement, schema, rows, sizes.widest):
                        self._check_whole(batch, columns, sizes.widest)
                        begun = True
                        yield batch
                return
            except Misread:
                if begun:
                    raise
                self._misread.add(statement)
        with self._reading(relation, login, "by_row") as process:
            yield from process.request(login, "by_row", statement, schema, batch_bytes)

    def _check_whole(self, batch: pa.RecordBatch, columns: Sequence[Column], widest: int) -> None:
        """A buffer has a byte more than was measured, so a value that fills it has grown, and may be cut.

        MariaDB's driver reports no such cut when it fetches several rows at once.
        """
        if not len(batch):
            raise Misread("the ODBC driver does not say how many rows it gave", self.address)
        for values, column in zip(batch.columns, columns, strict=True):
            if not column.width and (pc.max(pc.binary_length(values)).as_py() or 0) >= widest:
                raise Misread(f"a value of {column.described.name} does not fit its buffer", self.address)

    def _reading(self, relation: Relation, login: Login, way: str) -> AbstractContextManager[DriverProcess]:
        if self.snapshots is None:
            return self._pool.borrowed()
        return self.snapshots.reading(relation, partial(_run, login, [way]), way)

    def close(self) -> None:
        self._pool.close()
