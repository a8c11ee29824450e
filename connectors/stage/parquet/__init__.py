"""Typed rows to and from one Parquet file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.connectors.stage.parquet.writing import write
from ddbmigrate.mappings.design import TableDesign
from ddbmigrate.mappings.errors import TargetError

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

__all__ = ["count", "damaged", "read", "without_spare_symbols", "write"]


def without_spare_symbols(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Parquet stores a whole dictionary in every file, however little of it the rows use."""
    for position, values in enumerate(rows.columns):
        if pa.types.is_dictionary(values.type) and (
            len(values.dictionary) * 16 > len(values) or values.dictionary.null_count
        ):
            used = pc.dictionary_encode(values.indices)
            values = pa.DictionaryArray.from_arrays(used.indices, values.dictionary.take(used.dictionary))
            rows = rows.set_column(position, rows.field(position), values)
    return rows


def damaged(path: str, sign: str) -> TargetError:
    remedy = "Restore it from a copy, or delete it and run verify with --repair."
    return TargetError(f"this file is damaged ({sign})", path, remedy)


@contextmanager
def _opened(path: str) -> Iterator["ParquetFile"]:
    from pyarrow.parquet import ParquetFile

    try:
        with pa.OSFile(path) as source:
            yield ParquetFile(source, page_checksum_verification=True, pre_buffer=False)
    except (OSError, pa.ArrowException, KeyError, ValueError) as error:
        if getattr(error, "errno", None):
            raise
        raise damaged(path, str(error).strip()) from error


def count(path: str) -> int:
    with _opened(path) as file:
        return file.metadata.num_rows


def read(path: str, design: TableDesign, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    schema = pa.schema(map(design.arrow_schema.field, columns))
    with _opened(path) as file:
        for group in range(file.num_row_groups):
            rows = file.read_row_group(group, columns, use_threads=False).select(columns)
            # Parquet has no unit of seconds, and UUID comes back as an extension type.
            yield from (rows if rows.schema == schema else rows.cast(schema)).to_batches()
