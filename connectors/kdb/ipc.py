"""A running q process as a source: `kdb://user@host:port`."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial

import numpy as np

from ddbmigrate.connectors.access import CLEARTEXT, Access, ServerAddress, check_options, unknown_name
from ddbmigrate.connectors.kdb import qtypes as q
from ddbmigrate.connectors.kdb import queries
from ddbmigrate.connectors.kdb.arrays import batch_of, to_arrow
from ddbmigrate.connectors.kdb.connection import RESPONSE, Connection, LoginRefused, QError, Reply, connect
from ddbmigrate.connectors.kdb.faults import MAX_CELL_BYTES, pages
from ddbmigrate.connectors.kdb.partitions import (
    PARTITION_TYPES,
    partition_column,
    partition_name,
    partition_values,
    span_of,
    wanted_mask,
)
from ddbmigrate.connectors.kdb.schema import mixed_columns, source_column, with_key
from ddbmigrate.connectors.kdb.serialized import HeldTable, held_table
from ddbmigrate.connectors.kdb.transcode import checked_encoding, shown_name
from ddbmigrate.connectors.kdb.values import Atom, Cells, Symbols, Value, Vector
from ddbmigrate.connectors.source import BATCH_BYTES, Batch, PartitionFilter, Slice, SourceColumn, SourceTable
from ddbmigrate.mappings.errors import SourceError, TransientError, UsageError
from ddbmigrate.mappings.records import replace

_DEFAULT_PORT, _DEFAULT_TIMEOUT = 5000, "3600"
_QUERY_TABLE, _WHOLE_TABLE = "query", "all"
_SAMPLE_ROWS = 1000


def _longs(*numbers: int) -> np.ndarray[tuple[int], np.dtype[np.int64]]:
    return np.array(numbers, np.int64)


class ProcessSource:
    notes = ()

    def __init__(self, server: ServerAddress, timeout: float, access: Access) -> None:
        settings = {name: value for name, value in server.settings.items() if name != CLEARTEXT}
        self.address = str(replace(server, settings=settings))  # allowing it makes no other source
        self._server, self._timeout = server, timeout
        self._encoding = checked_encoding(access.options.get("encoding"))
        self._mixed = mixed_columns(access.options.get("mixed"))
        try:
            self._query = None if access.query is None else access.query.encode(self._encoding or "utf-8")
        except UnicodeError:
            raise UsageError("the query cannot be written in the encoding", self.address) from None

    def connected(self) -> AbstractContextManager[Connection]:
        return connect(self._server, self._encoding, self._timeout)

    def _unexpected(self, what: str) -> SourceError:
        remedy = "Connect to the q process that holds the data, and make a query give a table."
        return SourceError(f"q did not answer with {what}", self.address, remedy)

    def _names(self, value: Value) -> list[bytes]:
        symbols = value.vector if isinstance(value, Atom) else value
        if isinstance(symbols, Cells) and not len(symbols):
            return []
        if not isinstance(symbols, Symbols):
            raise self._unexpected("names")
        return [name or b"" for name in symbols.names()]

    def _numbers(self, value: Value, count: int | None = None) -> list[int]:
        if (
            not isinstance(value, Vector)
            or value.code not in (q.INT, q.LONG)
            or count not in (None, len(value))
        ):
            raise self._unexpected("numbers")
        return value.items.tolist()

    def _table(self, value: Value) -> HeldTable:
        table = held_table(value, self.address, self._encoding)
        if table is None:
            raise self._unexpected("a table")
        return table

    @cached_property
    def _stored_names(self) -> dict[str, np.bytes_]:
        """qpython sends numpy's bytes as a symbol."""
        with self.connected() as connection:
            names = self._names(connection.call(queries.TABLES).value)
        return {shown_name(name, self._encoding): np.bytes_(name) for name in names}

    def table_names(self) -> list[str]:
        return list(self._stored_names) if self._query is None else [_QUERY_TABLE]

    def _columns(self, sample: HeldTable) -> tuple[SourceColumn, ...]:
        columns = []
        for name, values in sample.columns.items():
            shape = q.MIXED if name in self._mixed else values.shape()
            column = source_column(name, [shape] if shape else [], gaps=self._encoding is not None)
            # A column read as text may turn out to hold nulls of another type.
            columns.append(replace(column, nullable=True) if shape in (None, q.MIXED) else column)
        return tuple(columns)

    def _unpartitioned(self, name: str, kind: str, reply: Reply, rows: int | None) -> SourceTable:
        sample = self._table(reply.value)
        row_bytes = reply.size // max(1, sample.rows) + 1
        whole = Slice(_WHOLE_TABLE, None, size=row_bytes * (rows or 0), locator={"row_bytes": row_bytes})
        return SourceTable(
            name, kind, self._columns(sample), (whole,), False, indexed=sample.keys, estimated_rows=rows
        )

    def _repeats(self, connection: Connection, subject: bytes) -> int:
        return self._numbers(connection.call(queries.REPEATED_KEYS, subject).value, 1)[0]

    def table(self, name: str, wanted: PartitionFilter | None = None) -> SourceTable:
        if name not in self.table_names():
            raise unknown_name("table", name, self.table_names(), self.address)
        with self.connected() as connection:
            if self._query is not None:
                reply = connection.call(queries.QUERY_SAMPLE, self._query, np.int64(_SAMPLE_ROWS))
                table = self._unpartitioned(name, "query", reply, None)
                return with_key(table, table.indexed, partial(self._repeats, connection, self._query))
            stored = self._stored_names[name]
            facts = connection.call(queries.DESCRIBE, stored).value
            if not isinstance(facts, Cells) or len(facts) != 3:
                raise self._unexpected("a description of the table")
            if virtual := shown_name(b"".join(self._names(facts.cell(0))), None):
                return self._partitioned(connection, name, virtual, self._numbers(facts.cell(1)), wanted)
            (rows,) = self._counts(connection, stored, None)
            table = self._unpartitioned(
                name, "table", self._page(connection, stored, None, 0, _SAMPLE_ROWS), rows
            )
            keys = tuple(shown_name(key, self._encoding) for key in self._names(facts.cell(2)))
            return with_key(replace(table, indexed=keys), keys, partial(self._repeats, connection, stored))

    def _partitioned(
        self,
        connection: Connection,
        name: str,
        virtual: str,
        every: list[int],
        wanted: PartitionFilter | None,
    ) -> SourceTable:
        if virtual not in PARTITION_TYPES or not every:
            raise self._unexpected("the table's partitions")
        stored, every = self._stored_names[name], sorted(set(every))
        chosen = np.compress(wanted_mask(wanted, virtual, partition_values(virtual, every)), every).tolist()
        counts = self._counts(connection, stored, chosen) if chosen else []
        filled = [value for value, rows in zip(chosen, counts, strict=True) if rows]
        value, size = self._page(connection, stored, (filled or every)[-1], 0, _SAMPLE_ROWS)
        sample, values = self._table(value), partition_values(virtual, chosen)
        row_bytes = size // max(1, sample.rows) + 1
        slices = tuple(
            Slice(
                partition_name(virtual, partition),
                None,
                size=rows * row_bytes,
                span=span_of(values, number),
                locator={"row_bytes": row_bytes, "partition": partition},
            )
            for number, (partition, rows) in enumerate(zip(chosen, counts, strict=True))
        )
        columns = (partition_column(virtual), *(c for c in self._columns(sample) if c.name != virtual))
        skipped = dict.fromkeys(partition_name(virtual, value) for value in sorted({*every} - {*chosen}))
        return SourceTable(
            name, "partitioned", columns, slices, False, virtual, estimated_rows=sum(counts), skipped=skipped
        )

    def _counts(self, connection: Connection, stored: np.bytes_, partitions: list[int] | None) -> list[int]:
        if partitions is None:
            return self._numbers(connection.call(queries.COUNT, stored).value, 1)
        reply = connection.call(queries.PARTITION_COUNTS, stored, _longs(*partitions)).value
        return self._numbers(reply, len(partitions))

    def _page(
        self, connection: Connection, stored: np.bytes_, partition: int | None, start: int, rows: int
    ) -> Reply:
        if partition is None:
            return connection.call(queries.PAGE, stored, _longs(start, rows))
        return connection.call(
            queries.PARTITION_PAGE, stored, np.int64(partition), _longs(start, start + rows - 1)
        )

    def _shrunk(self, name: str) -> TransientError:
        return TransientError(f"{name} changed while it was being read", self.address, "Run again.")

    def _table_pages(
        self, connection: Connection, name: str, part: Slice, batch_bytes: int
    ) -> Iterator[HeldTable]:
        """Yield the rows that were there at the start. Rows appended meanwhile are left for a later run."""
        stored, partition = self._stored_names[name], part.locator.get("partition")
        partitions = None if partition is None else [partition]
        (total,) = self._counts(connection, stored, partitions)
        step, start, received = max(1, batch_bytes // part.locator["row_bytes"]), 0, 0
        while received < total:
            rows = min(step, total - start)
            value, size = self._page(connection, stored, partition, start, rows)
            page = self._table(value)
            # A partition that spans segments numbers the rows of each from 0, so pages can be longer.
            start, received = start + rows, received + page.rows
            if not page.rows or received > total or (page.rows < rows and partition is None):
                raise self._shrunk(name)
            step = max(1, min(4 * step, rows * batch_bytes // size))
            yield page
        if self._counts(connection, stored, partitions)[0] < total:
            raise self._shrunk(name)

    def _query_pages(self, connection: Connection, part: Slice, batch_bytes: int) -> Iterator[HeldTable]:
        step, received = np.int64(max(1, batch_bytes // part.locator["row_bytes"])), 0
        try:
            for message in connection.messages(queries.QUERY_PAGES, self._query, step):
                value = connection.decode(message)
                if message.kind == RESPONSE:
                    if self._numbers(value, 1) == [received]:
                        return
                elif value is not None:  # some implementations of q send their flush as `::`
                    page = self._table(value)
                    received += page.rows
                    yield page
        except QError:
            if received:
                raise
        if received:
            raise self._unexpected("as many rows as it counted")
        # No page came, so this q cannot push. If the query is at fault, it fails again here.
        yield self._table(connection.call(queries.QUERY_WHOLE, self._query).value)

    def _batches(
        self, page: HeldTable, table: SourceTable, names: Sequence[str], step: int
    ) -> Iterator[Batch]:
        if missing := [name for name in names if name not in page.columns]:
            raise self._unexpected(f"the column {missing[0]!r}")

        def read(start: int, stop: int, limit: int) -> Batch:
            cut = {name: page.columns[name].cut(start, stop) for name in names}
            return batch_of(
                {n: to_arrow(cut[n], table.column(n), self._encoding, limit, self.address) for n in names}
            )

        return pages(read, 0, page.rows, step, MAX_CELL_BYTES, self.address)

    def read(
        self,
        table: SourceTable,
        part: Slice,
        columns: Sequence[str],
        start: int = 0,
        batch_bytes: int = BATCH_BYTES,
    ) -> Iterator[Batch]:
        assert start == 0, "a live table is not repeatable"
        with self.connected() as connection:
            if self._query is None:
                received = self._table_pages(connection, table.name, part, batch_bytes)
            else:
                received = self._query_pages(connection, part, batch_bytes)
            for page in received:
                yield from self._batches(
                    page, table, columns, 4 * batch_bytes // part.locator["row_bytes"] + 1
                )

    def close(self) -> None:
        """Each call has a connection of its own."""


def open_source(address: str, access: Access) -> ProcessSource:
    server = ServerAddress.parse(address, _DEFAULT_PORT, ("timeout", "tls", CLEARTEXT))
    check_options(access.options, ("encoding", "mixed"), str(server))
    timeout = server.settings.get("timeout", _DEFAULT_TIMEOUT)
    is_timeout = timeout.isdecimal() and len(timeout) < 9 and int(timeout) > 0
    if server.path or not is_timeout or server.settings.get("tls", "false") not in ("true", "false"):
        remedy = "Write it as kdb://user@host:port?tls=true&timeout=SECONDS, and choose tables with --table."
        raise UsageError("the address is malformed", str(server), remedy)
    source = ProcessSource(server, int(timeout), access)
    try:
        with source.connected():
            return source
    except LoginRefused:
        if server.password is not None or access.ask_password is None:
            raise
    password = access.ask_password(f"Password for {server}: ")
    return ProcessSource(replace(server, password=password), int(timeout), access)
