"""COPY INTO a volume writes a query's rows as one new file."""

import posixpath
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.connectors.access import check_options
from ddbmigrate.connectors.files.listing import local_file
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.volumes.volume import inside, read_blocks
from ddbmigrate.jobs.sql.outcomes import Outcome, rows_of
from ddbmigrate.jobs.sql.queries import running
from ddbmigrate.jobs.sql.statements import Pick, Query
from ddbmigrate.jobs.sql.workspace import Workspace
from ddbmigrate.mappings.convert import render
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.names import unique_names

_OPTIONS = {"CSV": ("header", "sep", "escape", "compression"), "JSON": ("compression",), "PARQUET": ()}
_SUFFIXES = {"none": "", "gzip": ".gz", "zstd": ".zst"}


def export(space: Workspace, place: Pick, query: Query, kind: str, options: dict[str, str]) -> Outcome:
    check_options(options, _OPTIONS[kind], "FILE_FORMAT")
    if (codec := options.pop("compression", "none").lower()) not in _SUFFIXES:
        raise UsageError(f"the compression cannot be {codec!r}", "FILE_FORMAT", "Give gzip, zstd or none.")
    volume, folder = space.volume(place.volume), inside(place.folder)
    notes: list[str] = []
    with tempfile.TemporaryDirectory(dir=space.session.executor.scratch) as scratch:
        draft, rows = Path(scratch, "rows"), 0
        with running(space, query, notes) as (schema, batches), ExitStack() as stack:
            sink = stack.enter_context(pa.output_stream(draft, None if codec == "none" else codec))
            columns = unique_names(schema.names)  # a join can give two of one name
            write = _writer(kind, options, pa.schema(zip(columns, schema.types, strict=True)), sink, stack)
            for batch in batches:
                write(batch.rename_columns(columns))
                rows += len(batch)
        names = (f"part{n:05}.{kind.lower()}{_SUFFIXES[codec]}" for n in count(1))
        path = next(path for name in names if not volume.find(path := posixpath.join(folder, name)))
        stored = volume.write(path, read_blocks(local_file(str(draft), draft.name)))
    return Outcome(rows=rows_of("file rows size", [(stored.name, rows, stored.size)]), notes=notes)


def _writer(
    kind: str, given: Mapping[str, str], schema: pa.Schema, sink: Any, stack: ExitStack
) -> Callable[[pa.RecordBatch], None]:
    if kind == "PARQUET":
        from pyarrow import parquet

        try:
            return stack.enter_context(parquet.ParquetWriter(sink, schema)).write_batch
        except pa.ArrowNotImplementedError as error:
            problem = f"Parquet cannot hold a column of type {str(error).rpartition(': ')[2]}"
            raise UsageError(problem, "the query", "CAST that column to VARCHAR.") from None
    if kind == "JSON":
        return lambda batch: _write_lines(render(batch.to_struct_array()), sink)
    options = Options.parse({"header": "false", "sep": ",", "escape": "\\", **given}, "FILE_FORMAT")

    def write(columns: Iterable[pa.Array]) -> None:
        cells = (_csv_cells(column, options) for column in columns)
        _write_lines(pc.binary_join_element_wise(*cells, options.sep), sink)

    if options.header:
        write(pa.array([name]) for name in schema.names)
    return lambda batch: write(batch.columns)


def _csv_cells(values: pa.Array, options: Options) -> pa.Array:
    text = escaped = render(values)
    for mark in {'"', options.escape} - {""}:
        escaped = pc.replace_substring(escaped, mark, mark * 2)
    is_plain = pc.and_not(
        pc.match_substring_regex(text, r"^[\w.:+-]+$"), pc.match_substring(text, options.sep)
    )
    return pc.if_else(is_plain, text, pc.binary_join_element_wise('"', escaped, '"', "")).fill_null("")


def _write_lines(lines: pa.Array, sink: Any) -> None:
    ended = pc.binary_join_element_wise(lines, "", "\n")
    sink.write(pc.binary_join(pa.ListArray.from_arrays([0, len(ended)], ended), "")[0].as_buffer())
