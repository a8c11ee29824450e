"""This reads one row group of a Parquet file in bounded memory, however wide it is and however long its text.

Arrow holds a page or two of every column that it is reading. Where those are too much together, the columns
are read in `bands`.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from ddbmigrate.connectors.files.contents import has_known_size
from ddbmigrate.connectors.files.formats.bands import joined_on_disk
from ddbmigrate.mappings.buffers import joined

PAGES_BYTES = 96 << 20  # what Arrow may hold for the columns that it reads together
_READ_BYTES = 8 << 20  # of rows whose size is not known before they are read
_MOST_ROWS_OF_UNKNOWN_SIZE = 1024
# A page is held as it is stored and unpacked, and a dictionary also decoded.
_COPIES_OF_A_PAGE, _COPIES_OF_A_CHUNK = 5, 3
_HEADER_BYTES = 16


def read_group(
    opened: Any, stream: Any, number: int, names: Sequence[str] | None, step: int
) -> Iterator[pa.RecordBatch]:
    """Yield these columns of a `ParquetFile`, or all, in batches of up to `step` rows. It reads `stream`."""
    group = opened.metadata.row_group(number)
    step = math.ceil(group.num_rows / math.ceil(group.num_rows / step))  # so that no small batch is left over
    if names is None or _COPIES_OF_A_CHUNK * group.total_byte_size <= PAGES_BYTES:
        return _read_band(opened, number, names, step, _READ_BYTES)
    if len(bands := _bands(opened, stream, group, names)) == 1:
        return _read_band(opened, number, names, step, _READ_BYTES)
    size = min(_READ_BYTES, 4 * _READ_BYTES // len(bands))
    return joined_on_disk(_read_band(opened, number, band, step, size) for band in bands)


def reader_bytes(stream: Any, groups: Sequence[Any]) -> int:
    """Estimate what a reader of these row groups holds, where a single column is too much for a band."""
    group = max(groups, key=lambda each: each.total_byte_size, default=None)
    if group is None or _COPIES_OF_A_CHUNK * group.total_byte_size <= PAGES_BYTES:
        return 0
    chunks = map(group.column, range(group.num_columns))
    large = (chunk for chunk in chunks if _COPIES_OF_A_CHUNK * chunk.total_uncompressed_size > PAGES_BYTES)
    return max((_held_bytes(stream, chunk) for chunk in large), default=0)


def _bands(opened: Any, stream: Any, group: Any, names: Sequence[str]) -> list[list[str]]:
    chunks: dict[str, list[Any]] = {}
    for position, path in enumerate(opened.reader.column_paths):
        chunks.setdefault(path[0], []).append(group.column(position))
    bands, room = list[list[str]](), 0
    for name in names:
        held = sum(_held_bytes(stream, chunk) for chunk in chunks.get(name, ()))
        if not bands or held > room:
            bands.append([])
            room = PAGES_BYTES
        bands[-1].append(name)
        room -= held
    return bands


def _held_bytes(stream: Any, chunk: Any) -> int:
    """Estimate the memory of a column chunk's reader, from the sizes of its first pages."""
    offsets = filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset))
    page = max((_page_bytes(stream, offset) for offset in offsets), default=0)
    return min(_COPIES_OF_A_PAGE * page, _COPIES_OF_A_CHUNK * chunk.total_uncompressed_size)


def _page_bytes(stream: Any, offset: int) -> int:
    """Return a page's unpacked size, which is the second field of its header in Thrift's compact form."""
    stream.seek(offset)
    zigzag = 0
    for place, byte in enumerate(stream.read(_HEADER_BYTES)[3:8]):
        zigzag |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            break
    return zigzag >> 1


def _read_band(
    opened: Any, number: int, names: Sequence[str] | None, step: int, size: int
) -> Iterator[pa.RecordBatch]:
    """Yield up to `step` rows at a time, and about `size` bytes where the types do not bound them."""
    fields = (field for field in opened.schema_arrow if names is None or field.name in names)
    if all(has_known_size(field.type) for field in fields):
        yield from opened.iter_batches(step, [number], names, use_threads=False)
        return
    # The file gives only the size of values as they are coded, and text may be a thousand times that.
    # No value is longer than its row group is as it is coded. Later reads go by the last one.
    most, longest = min(step, _MOST_ROWS_OF_UNKNOWN_SIZE), opened.metadata.row_group(number).total_byte_size
    rows = min(max(size // max(longest, 1), 1), most)
    held: list[pa.RecordBatch] = []
    held_rows = held_size = 0
    for data in opened.iter_batches(rows, [number], names, use_threads=False):
        held.append(data)
        own_size = data.get_total_buffer_size()
        held_rows, held_size = held_rows + len(data), held_size + own_size
        rows = min(max(len(data) * size // max(own_size, 1), 1), 8 * rows, most)
        if held_rows + rows > step or 2 * held_size > size:
            yield joined(held)
            held, held_rows, held_size = [], 0, 0
        opened.reader.set_batch_size(rows)
    if held:
        yield joined(held)
