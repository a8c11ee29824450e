"""A block that is too large for memory is read in bands of columns, which meet again in a temporary file."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing

import pyarrow as pa

from ddbmigrate.connectors.files.scratch import Scratch
from ddbmigrate.connectors.threads import most_threads

_HUGE_BYTES = 128 << 20  # for each job
_BAND_BYTES = 48 << 20


def is_huge(size: int) -> bool:
    """Tell whether a block of this many bytes is too large to be decoded at once."""
    return size > _HUGE_BYTES * most_threads()


def bands_of(columns: Sequence[int], count: int) -> Iterator[Sequence[int]]:
    """Cut columns into runs, about this many or one for each, which are to be decoded in turn."""
    width = max(len(columns) // count, 1)
    for start in range(0, len(columns), width):
        if count > 1:
            pa.default_memory_pool().release_unused()  # or it would keep the last band beside this one
        yield columns[start : start + width]


def decoded_in_bands(
    decode: Callable[[Sequence[int]], pa.RecordBatch], columns: Sequence[int], size: int, step: int
) -> Iterator[pa.RecordBatch]:
    """Yield columns that take about `size` bytes together, and that can only be decoded whole."""

    def pieces(band: Sequence[int]) -> Iterator[pa.RecordBatch]:
        data = decode(band)
        yield from (data.slice(start, step) for start in range(0, len(data), step))

    if len(columns) == 1 or not is_huge(size):
        return iter([decode(columns)])
    return joined_on_disk(map(pieces, bands_of(columns, math.ceil(size / _BAND_BYTES))))


def joined_on_disk(bands: Iterable[Iterator[pa.RecordBatch]]) -> Iterator[pa.RecordBatch]:
    """Read bands of the same rows one after another, and yield them side by side."""
    with closing(Scratch()) as scratch:
        places = [[_put(scratch, data) for data in band] for band in bands]
        yield from _side_by_side([(_get(scratch, *place) for place in own) for own in places])


def _put(scratch: Scratch, data: pa.RecordBatch) -> tuple[int, int]:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, data.schema) as writer:
        writer.write_batch(data)
    return scratch.append(stored := sink.getvalue()), stored.size


def _get(scratch: Scratch, start: int, size: int) -> pa.RecordBatch:
    scratch.read_into(start, stored := pa.allocate_buffer(size))
    return pa.ipc.open_stream(stored).read_next_batch()


def _side_by_side(bands: Sequence[Iterator[pa.RecordBatch]]) -> Iterator[pa.RecordBatch]:
    """Join bands of the same rows, whose batches may end at different rows."""
    ended = pa.record_batch([])
    heads = [next(band, ended) for band in bands]
    while rows := min(map(len, heads)):
        fields = [field for head in heads for field in head.schema]
        columns = [column for head in heads for column in head[:rows].columns]
        yield pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields))
        pairs = zip(heads, bands, strict=True)
        heads = [head[rows:] if len(head) > rows else next(band, ended) for head, band in pairs]
