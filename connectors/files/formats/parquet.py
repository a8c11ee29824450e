"""Parquet, read in place."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ddbmigrate.connectors.files.data_file import DataFile, open_seekable
from ddbmigrate.connectors.files.formats.annotations import as_annotated, spark_readings, with_readings
from ddbmigrate.connectors.files.formats.blocks import read_by_block
from ddbmigrate.connectors.files.formats.parquet_groups import read_group, reader_bytes
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.files.pieces import Part, TypedFile
from ddbmigrate.connectors.source import Batch
from ddbmigrate.mappings.buffers import from_numpy, null_mask, raw_values
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.records import replace

_NANOSECOND_RANGE_MS = 2**63 // 10**6 - 1
_YEARS_1_TO_9999_MS = (-62_135_596_800_000, 253_402_300_800_000)
_DICTIONARY_BYTES_PER_ROW = 3
_BUFFERED_BYTES = 16 << 20  # of all columns together
Opener = Callable[..., Any]


@contextmanager
def open_typed(part: Part, options: Options) -> Iterator[TypedFile]:
    with open_seekable(part.file) as stream:
        metadata = pq.read_metadata(stream)
        asked = range(metadata.num_row_groups) if options.row_groups is None else options.row_groups
        numbers = range(metadata.num_row_groups)[asked.start : asked.stop]
        groups = [metadata.row_group(number) for number in numbers]
        opener = functools.partial(
            pq.ParquetFile,
            stream,
            metadata=metadata,
            buffer_size=_buffer_bytes(part.file, metadata.num_columns),
            pre_buffer=False,
            page_checksum_verification=True,
        )
        opened = opener(read_dictionary=part.once(lambda: _repetitive_text(metadata, groups)))
        schema = opened.schema_arrow
        bounded = part.once(lambda: _bounded(schema, metadata, groups))
        names = schema.names
        int96 = [
            leaf.path for leaf in metadata.schema if leaf.physical_type == "INT96" and leaf.path in names
        ]
        far = part.once(lambda: [name for name in int96 if _beyond_nanoseconds(opener, name)])
        for name in far:
            schema = schema.set(names.index(name), pa.field(name, pa.timestamp("us")))
        by_name = len(set(names)) == len(names)

        def read(position: int, columns: Sequence[int], step: int) -> Iterator[Batch]:
            wanted = [names[column] for column in columns]
            group = functools.partial(read_group, stream=stream, number=numbers[position], step=step)
            found: Iterator[Batch] = (
                Batch(data.select(wanted if by_name else columns))
                for data in group(opened, names=wanted if by_name else None)
            )
            for name in set(far).intersection(wanted):
                found = _with_far_times(
                    found, name, group(opener(coerce_int96_timestamp_unit="ms"), names=[name])
                )
            return found

        counts = [group.num_rows for group in groups]
        size = max(sum(group.total_byte_size for group in groups), 8 * sum(counts) * len(names))
        held = part.once(lambda: reader_bytes(stream, groups))
        found = replace(read_by_block(schema, counts, size, read, held), bounded=bounded)
        if options.metadata == "obey":
            all_counts = [metadata.row_group(number).num_rows for number in range(metadata.num_row_groups)]
            if sum(all_counts) != metadata.num_rows:
                raise OSError(f"it claims {metadata.num_rows:,} rows, and its row groups {sum(all_counts):,}")
            first = sum(all_counts[: numbers.start])
            found = with_readings(found, spark_readings(schema, metadata.metadata or {}, int96))
            found = as_annotated(found, part.file, range(first, first + found.rows), metadata.num_rows)
        yield found


def _buffer_bytes(file: DataFile, columns: int) -> int:
    """Size the buffer of each column. It saves requests to a bucket, and on a disk only copies each page."""
    shared = _BUFFERED_BYTES // max(columns, 1) if file.outermost.filesystem else 0
    return min(max(shared, 1 << 14), 1 << 20)


def _repetitive_text(metadata: Any, groups: list[Any]) -> list[str]:
    """Text that the file holds as a small dictionary, which is far cheaper to read as one."""
    return [
        leaf.path
        for position, leaf in enumerate(metadata.schema)
        if leaf.logical_type.type == "STRING"
        and leaf.path == leaf.name
        and any(
            g.column(position).total_uncompressed_size < _DICTIONARY_BYTES_PER_ROW * g.num_rows
            for g in groups[:1]
        )
        and all(g.column(position).has_dictionary_page for g in groups)
    ]


def _bounded(schema: pa.Schema, metadata: Any, groups: list[Any]) -> list[str]:
    lowest = {
        field.name: -(1 << field.type.bit_width - 1)
        for field in schema
        if pa.types.is_signed_integer(field.type)
    }
    return [
        leaf.path
        for position, leaf in enumerate(metadata.schema)
        if leaf.path in lowest
        and all(
            s and s.has_min_max and s.min > lowest[leaf.path]
            for s in (g.column(position).statistics for g in groups)
        )
    ]


def _beyond_nanoseconds(opener: Opener, name: str) -> bool:
    """Arrow wraps an INT96 time such as 9999-12-31 round when it reads nanoseconds."""
    for data in opener(coerce_int96_timestamp_unit="ms").iter_batches(columns=[name], use_threads=False):
        if (np.abs(raw_values(data.column(name).drop_null(), np.int64)) > _NANOSECOND_RANGE_MS).any():
            return True
    return False


def _with_far_times(batches: Iterator[Batch], name: str, coarse: Iterator[pa.RecordBatch]) -> Iterator[Batch]:
    """Rebuilds microseconds from whole milliseconds and the low digits of the wrapped nanoseconds."""
    held = pa.array([], pa.timestamp("ms"))
    for batch in batches:
        while len(held) < len(batch.data):
            held = pa.concat_arrays([held, next(coarse).column(name)])
        times, held = held[: len(batch.data)], held[len(batch.data) :]
        milliseconds, nulls = raw_values(times, np.int64), null_mask(times)
        nanoseconds = raw_values(batch.data.column(name), np.int64) - milliseconds * 10**6
        outside = ~nulls & (
            (milliseconds < _YEARS_1_TO_9999_MS[0]) | (milliseconds >= _YEARS_1_TO_9999_MS[1])
        )
        finer = ~nulls & ~outside & (nanoseconds % 1000 != 0)
        flaws = []
        if len(rows := np.flatnonzero(outside)):
            unspelt = pa.repeat("an INT96 time", len(rows))
            flaws.append(Flaw(Kind.RANGE, "outside the years 1 to 9999", rows, unspelt, is_exact=False))
        if len(rows := np.flatnonzero(finer)):
            exact = [f"{np.datetime64(int(milliseconds[n]), 'ms')}{nanoseconds[n]:06}" for n in rows.tolist()]
            flaws.append(Flaw(Kind.PRECISION, "finer than a microsecond", rows, pa.array(exact)))
        values = from_numpy(
            milliseconds * 1000 + (nanoseconds + 500) // 1000, pa.timestamp("us"), nulls | outside
        )
        data = batch.data.set_column(batch.data.schema.get_field_index(name), name, values)
        yield Batch(data, {**batch.flaws, name: flaws} if flaws else batch.flaws)
