"""A table as the source serves it, whether from a spill or from the files themselves."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.arrow_columns import plain_type, source_column
from ddbmigrate.connectors.source import Batch, Outline, Sample, SourceColumn, Unpivoting
from ddbmigrate.connectors.unpivot import Unpivot
from ddbmigrate.mappings.records import replace


class Contents(Struct, frozen=True):
    columns: list[SourceColumn]
    rows: list[int]  # of each part
    sizes: list[int]
    notes: list[str]
    # Takes a part's number, names of columns, the first row, and the rows that a batch should have.
    read: Callable[[int, Sequence[str], int, int], Iterator[Batch]]
    columns_of: Callable[[int], Sequence[str]]  # names those that a part has itself, in its own order
    seams: list[tuple[int, ...] | None] | None = None  # of each part; see `Slice`
    parents: Mapping[str, Sample] = {}  # by file; see `Slice`
    families: Mapping[str, Sample] = {}
    # Takes the numbers of parts and names of columns; see `Joining`.
    read_joined: Callable[[Sequence[int], Sequence[str]], pa.RecordBatch | None] = lambda *_: None
    outline: Callable[[int, str], Outline | None] = lambda *_: None  # of a column in a part; see `Outlining`
    reader_bytes: int = 0  # see `SourceTable`


def has_known_size(arrow_type: pa.DataType) -> bool:
    """Tell whether each row of a column takes the same room, besides any dictionary."""
    return (
        pa.types.is_primitive(arrow_type)
        or pa.types.is_decimal(arrow_type)
        or pa.types.is_dictionary(arrow_type)
    )


def column_for(field: pa.Field, is_bounded: bool) -> SourceColumn:
    """`is_bounded` where the values are known to fit the first type, which spares a scan."""
    # Text that is coded as a dictionary is still any text, not yet a SYMBOL.
    column = replace(source_column(field.with_type(plain_type(field.type))), arrow_type=field.type)
    return replace(column, rule=replace(column.rule, wider=())) if is_bounded else column


def unpivoted(contents: Contents, asked: Unpivoting, where: str) -> Contents:
    """Give each cell outside the kept columns a row, in the order in which its file has them."""
    unpivot = Unpivot(contents.columns, asked, where)
    # Only a file's own columns count, so that its rows do not depend on which other files are read.
    own = [[n for n in contents.columns_of(part) if n in unpivot.wide] for part in range(len(contents.rows))]

    def read(part: int, names: Sequence[str], start: int, step: int) -> Iterator[Batch]:
        return unpivot.batches(partial(contents.read, part), own[part], names, start, step)

    return Contents(
        unpivot.columns,
        [rows * len(names) for rows, names in zip(contents.rows, own, strict=True)],
        [size * len(unpivot.columns) for size in contents.sizes],
        [note for note in contents.notes if ": no column " not in note],
        read,
        lambda part: [column.name for column in unpivot.columns],
        [(0,)] * len(own),
        reader_bytes=contents.reader_bytes,
    )
