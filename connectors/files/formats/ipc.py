"""Arrow IPC files (Feather 2) and streams."""

import functools
import mmap
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa

from ddbmigrate.connectors.files.data_file import DataFile, check_unchanged, open_seekable
from ddbmigrate.connectors.files.formats.annotations import as_annotated
from ddbmigrate.connectors.files.formats.bands import bands_of, decoded_in_bands, is_huge
from ddbmigrate.connectors.files.formats.blocks import cheapest_column, read_by_block
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.files.pieces import Part, TypedFile, rows_of
from ddbmigrate.connectors.source import Batch

_LARGE_BYTES = 16 << 20  # a smaller file is not mapped, and a smaller record batch is measured in one read
_MEASURED_BANDS = 8
_UNVIEWED = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


@contextmanager
def open_typed(part: Part, options: Options) -> Iterator[TypedFile]:
    with open_seekable(part.file) as stream:
        open_kind = _open_file if stream.read(6) == b"ARROW1" else _open_stream
        opened = open_kind(stream, _Mapped(stream, part.file), part)
        yield as_annotated(opened, part.file) if options.metadata == "obey" else opened


class _Mapped:
    """This maps a large file, so that an uncompressed record batch takes memory only where it is read."""

    def __init__(self, stream: Any, file: DataFile) -> None:
        self.source, self._file = stream, file
        self.map: mmap.mmap | None = None
        self.size = stream.seek(0, 2)
        if self.size > _LARGE_BYTES:
            with suppress(OSError):  # it is in a bucket, or its file system cannot do that
                self.map = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
                self.source = pa.BufferReader(self.map)

    def release(self) -> None:
        """Give back the pages that were read."""
        if sys.platform != "win32" and self.map:
            self.map.madvise(mmap.MADV_DONTNEED)

    def pieces(self, data: pa.RecordBatch, step: int) -> Iterator[pa.RecordBatch]:
        """Copy a record batch out a few rows at a time."""
        data.validate()
        for start in range(0, len(data), step):
            check_unchanged(self._file)  # reading past the end of a mapped file ends the process
            piece = _unviewed(_checked(pa.concat_batches([data.slice(start, step)])))
            self.release()
            yield piece


def _checked(data: pa.RecordBatch) -> pa.RecordBatch:
    data.validate(full=True)  # nothing else stands between a damaged offset and a crash
    return data


def _unviewed(data: pa.RecordBatch) -> pa.RecordBatch:
    """Copy the text of views, since any slice of them holds on to all of it."""
    fields = [field.with_type(_UNVIEWED.get(field.type, field.type)) for field in data.schema]
    columns = [values.cast(field.type) for values, field in zip(data.columns, fields, strict=True)]
    return pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields))


def _is_compressed(file: mmap.mmap) -> bool:
    """Tell whether a file's first record batch is compressed, which pyarrow does not say."""

    def number(kind: str, at: int) -> int:
        return struct.unpack_from(kind, file, at)[0]

    def field(pointer: int, position: int) -> int:
        """Return where a field of a FlatBuffers table lies, or 0 if it is absent."""
        table = pointer + number("<I", pointer)
        fields, entry = table - number("<i", table), 4 + 2 * position
        offset = number("<H", fields + entry) if entry < number("<H", fields) else 0
        return offset and table + offset

    try:
        blocks = field(len(file) - 10 - number("<i", len(file) - 10), 3)  # Footer.recordBatches
        message = number("<q", blocks + number("<I", blocks) + 4)
        header = field(message + 8, 2)  # Message.header
        # Before Arrow 0.15, a message had no such mark.
        return number("<i", message) != -1 or field(header, 3) > 0  # RecordBatch.compression
    except (struct.error, OverflowError):  # Arrow will say what is wrong
        return True


def _open_file(stream: Any, mapped: _Mapped, part: Part) -> TypedFile:
    @functools.cache
    def reader(source: Any, *columns: int) -> Any:
        """Return a reader of these rising columns, or of all. Others are not even decompressed."""
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=list(columns) or None)
        return pa.ipc.open_file(source, options=options)

    def decode(number: int, columns: Sequence[int]) -> pa.RecordBatch:
        places = {column: place for place, column in enumerate(sorted(columns))}
        return reader(stream, *places).get_batch(number).select([places[column] for column in columns])

    def in_place(number: int, columns: Sequence[int]) -> pa.RecordBatch:
        mapped.release()
        return reader(mapped.source).get_batch(number).select(columns)  # `included_fields` would copy them

    def measure() -> tuple[list[int], int]:
        look, narrow = in_place if is_in_place else decode, cheapest_column(schema)
        counts = [len(look(number, narrow)) for number in range(reader(stream).num_record_batches)]
        if not any(counts):
            return counts, 0
        bands = bands_of(
            range(len(schema)), _MEASURED_BANDS if mapped.size > _LARGE_BYTES * len(counts) else 1
        )
        largest = sum(look(counts.index(max(counts)), band).nbytes for band in bands)
        return counts, largest * sum(counts) // max(counts)

    def read(number: int, columns: Sequence[int], step: int) -> Iterator[Batch]:
        def band(some: Sequence[int]) -> pa.RecordBatch:
            return _unviewed(_checked(decode(number, some)))

        whole = size * counts[number] // sum(counts)
        if not is_huge(whole):
            yield Batch(_checked(decode(number, columns)))
        elif is_in_place:
            yield from map(Batch, mapped.pieces(in_place(number, columns), step))
        else:
            yield from map(Batch, decoded_in_bands(band, columns, whole * len(columns) // len(schema), step))

    schema, is_in_place = reader(stream).schema, mapped.map is not None and not _is_compressed(mapped.map)
    counts, size = part.once(measure)
    return read_by_block(schema, counts, size, read)


def _open_stream(stream: Any, mapped: _Mapped, part: Part) -> TypedFile:
    def reopened(source: Any) -> pa.RecordBatchReader:
        source.seek(0)
        return pa.ipc.open_stream(source)

    def measure() -> tuple[int, int, int]:
        rows, sizes = 0, [0]
        for data in reopened(mapped.source):
            rows += len(data)
            sizes.append(data.get_total_buffer_size())
            mapped.release()
        if mapped.source.read(1):  # zeros read as the mark that ends a stream
            raise EOFError("more follows the end of its stream")
        return rows, sum(sizes), max(sizes)

    def batches(columns: Sequence[int], start: int, step: int) -> Iterator[Batch]:
        if is_huge(largest):
            found = (p for data in reopened(mapped.source) for p in mapped.pieces(data.select(columns), step))
        else:
            found = (_checked(data.select(columns)) for data in reopened(stream))
        return rows_of(map(Batch, found), start, rows)

    rows, size, largest = part.once(measure)
    return TypedFile(reopened(stream).schema, rows, size, batches, seams=(0,))
