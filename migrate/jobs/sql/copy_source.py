"""A COPY hands its rows to `load` as a source: one slice a file, under the table's own column names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import chain

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.arrow_columns import source_column
from ddbmigrate.connectors.files import DataFile
from ddbmigrate.connectors.source import BATCH_BYTES, WHOLE_ROW, Batch, OneTable, Slice, SourceTable
from ddbmigrate.jobs.sql.history import FileStatus, source_table
from ddbmigrate.jobs.sql.lineage import ANY_COLUMN
from ddbmigrate.jobs.sql.partition_clause import condition, partition_constants
from ddbmigrate.jobs.sql.queries import open_query, scan_stream
from ddbmigrate.jobs.sql.query_shapes import is_row_wise
from ddbmigrate.jobs.sql.scan_options import reader_options
from ddbmigrate.jobs.sql.scans import ScanReader, convertible, headers_of, is_text, name_key
from ddbmigrate.jobs.sql.statements import Copy, Query
from ddbmigrate.jobs.sql.workspace import Workspace
from ddbmigrate.mappings.design import Column, TableDesign
from ddbmigrate.mappings.errors import SourceError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import STRING
from ddbmigrate.mappings.units import counted
from ddbmigrate.pipeline.inputs import Place
from ddbmigrate.pipeline.table_plan import SOURCE_FILE, SOURCE_ROW


class _Rows(Struct, frozen=True):
    """These are the rows that the files or the query give, before they are fitted to the table."""

    schema: pa.Schema
    origins: Mapping[str, int]  # for each of the table's columns that it fills, the position here
    batches: Callable[[str, int, int], Iterator[Batch]]  # takes a path, the first row and a batch's size


class CopySource(OneTable):
    """This `Source` reads a COPY's files, and works only in the calling process.

    It may have no files, in which case a load of it only checks the table's counts.
    """

    def __init__(
        self,
        space: Workspace,
        copy: Copy,
        design: TableDesign,
        address: str,
        files: Mapping[DataFile, FileStatus],
        skipped: Sequence[str],
        loaded_elsewhere: frozenset[Place],
    ) -> None:
        self.address = address
        self.remarks: list[str] = []
        self._copy, self._design, self._stack = copy, design, ExitStack()
        self._constants = partition_constants(copy, design)
        self._to_fill = [column for column in design.columns if column.name not in self._constants]
        self._rows = _Rows(pa.schema([]), {}, lambda *_: iter(()))
        self.rows = self.size = 0  # of the files, before any query
        try:
            slices = self._open(space, files) if files else ()
            nothing = Batch(pa.RecordBatch.from_pylist([], self._rows.schema))
            fields = self._filled(nothing, design.names, "", 0).data.schema
        except BaseException:
            self.close()
            raise
        self._table = SourceTable(
            source_table(condition(self._constants)),
            copy.scan.format.lower(),
            tuple(
                replace(source_column(f), comment=c.comment)
                for f, c in zip(fields, design.columns, strict=True)
            ),
            slices,
            repeatable=copy.query is None,
            slices_are_files=True,
            unopened=tuple(skipped),
            loaded_elsewhere=loaded_elsewhere,
        )

    def _open(self, space: Workspace, files: Mapping[DataFile, FileStatus]) -> tuple[Slice, ...]:
        query = self._copy.query
        reader = self._open_query(space, query, list(files)) if query else self._open_scan(list(files))
        self.remarks += reader.notes
        slices = []
        for file, status in files.items():
            own = reader.slice_of(file.name)
            self.rows, self.size = self.rows + (own.rows or 0), self.size + own.size
            rows = None if query else own.rows or 0
            slices.append(Slice(status.slice, status.fingerprint, rows, own.size, locator=file.name))
        return tuple(slices)

    def _positional(self, count: int) -> list[Column] | None:
        """Return the columns that `count` values fill by position, or None if the number does not fit.

        Origin columns, which `load` adds, may be left out, since they can fill themselves.
        """
        data = [column for column in self._to_fill if column.name not in (SOURCE_FILE, SOURCE_ROW)]
        return next((columns for columns in (self._to_fill, data) if len(columns) == count), None)

    def _by_position(self, count: int, where: str) -> list[Column]:
        if (columns := self._positional(count)) is None:
            names = ", ".join(column.name for column in self._to_fill)
            raise SourceError(
                f"it has {counted(count, 'column')}, and the table takes {len(self._to_fill)}: {names}",
                where,
                "Check 'sep' and 'header' in OPTIONS, or choose the columns with FROM (SELECT ...).",
            )
        return columns

    def _fits_by_position(self, names: Sequence[str]) -> bool:
        """Tell whether columns with these names should fill the table by position and not by name.

        That is so if some names are not the table's, and those that are stand in their own places.
        """
        columns, own = self._positional(len(names)), {name_key(c.name) for c in self._design.columns}
        pairs = zip(map(name_key, names), columns or (), strict=False)
        in_place = all(name not in own or name == name_key(column.name) for name, column in pairs)
        return bool(columns) and in_place and not own.issuperset(map(name_key, names))

    def _open_scan(self, files: Sequence[DataFile]) -> ScanReader:
        scan, positional = self._copy.scan, None
        options = reader_options(scan)
        if scan.format == "CSV" and not (scan.columns or options.names):
            headers = headers_of(scan, files)
            first = next(iter(headers.values()), [])
            if not options.header:
                for path, names in headers.items():
                    positional = self._by_position(len(names), path)
            elif all(names == first for names in headers.values()) and self._fits_by_position(first):
                positional = self._positional(len(first))
                self.remarks.append(
                    "the header's names are not the table's, so columns are filled by position"
                )
        reader = ScanReader(
            scan, files, self.address, positional or self._to_fill, by_position=bool(positional)
        )
        self._stack.callback(reader.close)
        names = reader.schema.names
        if scan.columns and self._fits_by_position(names):
            names = [column.name for column in self._by_position(len(names), self.address)]
        self._rows = _Rows(reader.schema, self._by_name(names), reader.batches)
        return reader

    def _by_name(self, names: Sequence[str]) -> dict[str, int]:
        own = {name_key(column.name): column.name for column in self._to_fill}
        origins: dict[str, int] = {}
        for position, name in enumerate(names):
            if name_key(name) not in own or own[name_key(name)] in origins:
                raise SourceError(
                    f"column {name!r} has no place in the table, which takes {', '.join(own.values())}",
                    self.address,
                    "Choose and order the columns with FROM (SELECT ...).",
                )
            origins[own[name_key(name)]] = position
        filled = {*origins, SOURCE_FILE, SOURCE_ROW}
        if lacking := [name for name in own.values() if name not in filled]:
            self.remarks.append(f"the files have no column {', '.join(lacking)}, so it is NULL in these rows")
        return origins

    def _open_query(
        self, space: Workspace, query: Query, files: Sequence[DataFile], texts: Sequence[Column] = ()
    ) -> ScanReader:
        """Open the files under a query, reading the columns in `texts` as text.

        Only the query's result shows which columns must stay text, so the files may be opened twice.
        """
        scan = self._copy.scan
        name = next(name for name, relation in query.relations.items() if relation is scan)
        engine, streams = open_query(space, query, self._stack, self.remarks, name, texts)
        reader = self._stack.enter_context(closing(ScanReader(scan, files, self.address, texts)))
        with engine.run({**streams, ("", name): scan_stream(reader, [])}) as (schema, _):
            columns = self._by_position(len(schema), "the query")
        into_text = {n for n, column in enumerate(columns) if is_text(column.type)}
        passed = engine.passed_on(schema.names, into_text)
        scanned = [streams["", key].schema for key in query.relations if key != name]
        inferred = [
            Column(field.name, STRING)
            for field in chain(reader.schema, *scanned)
            if field.type != pa.string() and {field.name.lower(), ANY_COLUMN} & passed
        ]
        if inferred and not texts:
            self._stack.close()
            self.remarks.clear()
            return self._open_query(space, query, files, inferred)
        others = engine.passed_on(schema.names, set(range(len(columns))) - into_text)
        reader.check_notation(set(map(name_key, others)))
        alone = is_row_wise(query)

        def batches(path: str, start: int, batch_bytes: int) -> Iterator[Batch]:
            # The rows of a query across files are all put down to the first of them.
            if alone or path == files[0].name:
                stream = scan_stream(reader, [path] if alone else reader.paths)
                with engine.run({**streams, ("", name): stream}, path if alone else None) as (_, found):
                    yield from map(Batch, found)

        self._rows = _Rows(schema, {column.name: n for n, column in enumerate(columns)}, batches)
        return reader

    def _filled(self, batch: Batch, names: Sequence[str], path: str, start: int) -> Batch:
        data, origins = batch.data, self._rows.origins
        given_names = data.schema.names
        arrays, flaws = [], {WHOLE_ROW: batch.flaws[WHOLE_ROW]} if WHOLE_ROW in batch.flaws else {}
        for name in names:
            column_type = self._design.type_of(name)
            if name in origins:
                values = data.column(origins[name])
                if found := batch.flaws.get(given_names[origins[name]]):
                    flaws[name] = found
            elif name in self._constants or name == SOURCE_FILE:
                values = pa.repeat(self._constants.get(name, path), len(data))
            elif name == SOURCE_ROW:
                values = pa.array(np.arange(start, start + len(data)))
            else:  # an array cannot be NULL
                values = pa.repeat(
                    pa.scalar([], column_type.arrow) if column_type.is_array else None, len(data)
                )
            arrays.append(convertible(values, column_type))
        return Batch(pa.record_batch(arrays, list(names)), flaws)

    def read(
        self,
        table: SourceTable,
        part: Slice,
        columns: Sequence[str],
        start: int = 0,
        batch_bytes: int = BATCH_BYTES,
    ) -> Iterator[Batch]:
        for batch in self._rows.batches(part.locator, start, batch_bytes):
            yield self._filled(batch, columns, part.locator, start)
            start += len(batch.data)

    def close(self) -> None:
        self._stack.close()
