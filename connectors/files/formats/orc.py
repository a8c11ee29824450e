"""This reads ORC a stripe at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import pyarrow as pa
from pyarrow import orc

from ddbmigrate.connectors.files.data_file import open_seekable
from ddbmigrate.connectors.files.formats.bands import decoded_in_bands
from ddbmigrate.connectors.files.formats.blocks import cheapest_column, read_by_block
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.files.pieces import Part, TypedFile
from ddbmigrate.connectors.source import Batch
from ddbmigrate.connectors.threads import in_threads

# A smaller stripe is not worth several threads, and each would keep the memory that a larger one took.
_SHARED_BYTES = range(4 << 20, 64 << 20)
_MOST_BANDS = 8


@contextmanager
def open_typed(part: Part, options: Options) -> Iterator[TypedFile]:
    with open_seekable(part.file) as stream:
        opened = orc.ORCFile(stream)
        names = opened.schema.names
        by_name = len(set(names)) == len(names) and not any("." in name for name in names)

        is_shared = by_name and part.file.size // max(opened.nstripes, 1) in _SHARED_BYTES
        is_shared &= isinstance(stream, pa.NativeFile)  # Others cannot be read at several places at once.

        def decode(number: int, columns: Sequence[int]) -> pa.RecordBatch:
            wanted = [names[position] for position in columns]
            if is_shared and len(wanted) > 1:
                return _in_threads(stream, number, wanted)
            stripe = opened.read_stripe(number, wanted if by_name else None)
            return stripe.select(wanted if by_name else columns)

        def read(number: int, columns: Sequence[int], step: int) -> Iterator[Batch]:
            share = size * counts[number] * len(columns) // (opened.nrows * len(names)) if by_name else 0
            return map(Batch, decoded_in_bands(partial(decode, number), columns, share, step))

        def count_rows() -> list[int]:
            column = cheapest_column(opened.schema)
            counts = [len(decode(number, column)) for number in range(opened.nstripes - 1)]
            return [*counts, opened.nrows - sum(counts)]

        size = max(part.file.size, 8 * opened.nrows * len(names))
        counts = part.once(count_rows)
        yield read_by_block(opened.schema, counts, size, read)


def _in_threads(stream: pa.NativeFile, number: int, names: Sequence[str]) -> pa.RecordBatch:
    """Decode a stripe a few columns at a time, so that spare threads can take some."""
    count = min(len(names), _MOST_BANDS)
    bands = list(in_threads(lambda n: orc.ORCFile(stream).read_stripe(number, names[n::count]), range(count)))
    found = {field.name: (field, band[field.name]) for band in bands for field in band.schema}
    fields, columns = zip(*map(found.__getitem__, names), strict=True)
    return pa.RecordBatch.from_arrays(list(columns), schema=pa.schema(fields))
