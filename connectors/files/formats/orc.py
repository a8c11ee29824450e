"""ORC, a stripe at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pyarrow import orc

from ddbmigrate.connectors.files.data_file import open_seekable
from ddbmigrate.connectors.files.formats.blocks import cheapest_column, read_by_block
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.files.pieces import Part, TypedFile
from ddbmigrate.connectors.source import Batch


@contextmanager
def open_typed(part: Part, options: Options) -> Iterator[TypedFile]:
    with open_seekable(part.file) as stream:
        opened = orc.ORCFile(stream)
        names = opened.schema.names
        by_name = len(set(names)) == len(names) and not any("." in name for name in names)

        def read(number: int, columns: Sequence[int], step: int = 0) -> Iterator[Batch]:
            wanted = [names[position] for position in columns]
            stripe = opened.read_stripe(number, wanted if by_name else None)
            yield Batch(stripe.select(wanted if by_name else columns))

        def count_rows() -> list[int]:
            column = cheapest_column(opened.schema)
            counts = [len(next(read(number, column)).data) for number in range(opened.nstripes - 1)]
            return [*counts, opened.nrows - sum(counts)]

        size = max(part.file.size, 8 * opened.nrows * len(names))
        yield read_by_block(opened.schema, part.once(count_rows), size, read)
