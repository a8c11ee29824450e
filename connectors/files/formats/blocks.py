"""Formats whose rows lie in blocks, each of which can be decoded alone."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

import pyarrow as pa

from ddbmigrate.connectors.files.pieces import TypedFile, rows_of
from ddbmigrate.connectors.source import Batch

_COPIES_OF_A_BLOCK = 2  # as it is stored or unpacked, and as Arrow

# Takes a block's number, the positions of columns, and the rows that a batch should have.
BlockReader = Callable[[int, Sequence[int], int], Iterator[Batch]]


def read_by_block(
    schema: pa.Schema, counts: Sequence[int], size: int, read: BlockReader, reader_bytes: int | None = None
) -> TypedFile:
    """`counts` are the rows of each block. Without `reader_bytes`, a reader decodes a whole block at once."""
    starts = tuple(accumulate(counts, initial=0))

    def batches(columns: Sequence[int], start: int, step: int) -> Iterator[Batch]:
        for number in range(bisect_right(starts, start) - 1, len(counts)):
            if counts[number]:
                yield from rows_of(read(number, columns, step), start - starts[number], counts[number])

    if reader_bytes is None:
        reader_bytes = _COPIES_OF_A_BLOCK * size * max(counts, default=0) // max(starts[-1], 1)
    return TypedFile(schema, starts[-1], size, batches, seams=starts, reader_bytes=reader_bytes)


def cheapest_column(schema: pa.Schema) -> list[int]:
    """Return the column to read where only the number of rows is wanted, or none if there are none."""
    costs = [(not pa.types.is_floating(kind), not pa.types.is_primitive(kind)) for kind in schema.types]
    return [costs.index(min(costs))] if costs else []
