"""Typed rows to and from one Parquet file."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.connectors.source import BATCH_BYTES
from ddbmigrate.mappings.buffers import Numbers, raw_values
from ddbmigrate.mappings.convert.layouts import byte_parts
from ddbmigrate.mappings.design import Column, TableDesign
from ddbmigrate.mappings.errors import TargetError
from ddbmigrate.mappings.stored import to_stored
from ddbmigrate.mappings.types import SYMBOL, UUID, DdbType

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

_SAMPLED_BYTES = 1 << 15
_FEWEST_BYTES_TO_SAMPLE = 1 << 18  # of a column; a smaller one is written as quickly as it is sampled
_LARGEST_SHARE = 0.7  # of its size, that a column must shrink to
_MINIBLOCK = 64  # values


def _method(column: Column, values: pa.Array | None, is_delta: bool) -> tuple[str, str]:
    """Return the encoding and the codec that are cheapest for the size, of those that all readers know.

    Deltas and Snappy each double the time to write a column, so they are left out where they save little.
    """
    # Narrow integers shrink about as well under the codec alone.
    is_count = column.type.family in ("integer", "instant", "clock") or column.type.name == "DECIMAL64"
    suits_deltas = is_count and not column.type.is_array and (column.type.width == 8 or is_delta)
    if values is None or column.type == SYMBOL or values.get_total_buffer_size() < _FEWEST_BYTES_TO_SAMPLE:
        return "DELTA_BINARY_PACKED" if suits_deltas else "PLAIN", "snappy"
    sample = _sample(values, column.type)
    share = len(pa.compress(sample.tobytes(), "snappy")) / sample.nbytes if sample.size else 0
    # Snappy is quick over long runs, such as those of dates.
    if suits_deltas and share > 0.1 and _share_as_deltas(sample) <= _LARGEST_SHARE:
        return "DELTA_BINARY_PACKED", "snappy"
    return "PLAIN", "snappy" if share <= _LARGEST_SHARE else "none"


def _share_as_deltas(sample: Numbers) -> float:
    """Estimate the share of their size that deltas take. Each miniblock has the bits that its range needs."""
    steps = np.resize(np.diff(sample, prepend=sample[0]), (-(-len(sample) // _MINIBLOCK), _MINIBLOCK))
    _, bits = np.frexp(np.ptp(steps.astype(np.float64), axis=1))
    return float(bits.mean()) / (8 * sample.itemsize)


def _sample(values: pa.Array, column_type: DdbType) -> Numbers:
    """Return some values from the middle of a column, as numbers or bytes."""
    values = values.slice(len(values) // 2, max(len(values) * _SAMPLED_BYTES // values.nbytes, 1))
    values = (values.flatten() if column_type.is_array else values).drop_null()
    if column_type.family in ("text", "blob"):  # Parquet stores each value's length with it
        offsets, data = byte_parts(values)
        return np.append(np.diff(offsets).astype(np.int32).view(np.uint8), data[:_SAMPLED_BYTES])
    return raw_values(values, "V16") if column_type.width == 16 else to_stored(values, column_type.element)


def _options(design: TableDesign, first: pa.RecordBatch | None) -> dict[str, Any]:
    encodings, codecs = dict[str, str](), dict[str, str]()
    for position, column in enumerate(design.columns):
        values = None if first is None else first.column(position)
        encoding, codec = _method(column, values, design.compression.get(column.name) == "delta")
        codecs[column.name + ".list.element" * column.type.is_array] = codec
        encodings |= {} if column.type == SYMBOL else {column.name: encoding}
    return {
        "compression": codecs,
        "use_dictionary": [column.name for column in design.columns if column.type == SYMBOL],
        "column_encoding": encodings,
        # Enough for other tools to skip files by date.
        "write_statistics": [
            name for name in design.partition_columns if design.type_of(name).family == "instant"
        ],
        "store_decimal_as_integer": True,
        "write_page_checksum": True,
        "write_batch_size": 4096,
    }


def _file_schema(design: TableDesign) -> pa.Schema:
    return pa.schema(
        field.with_type(pa.uuid()) if column.type == UUID else field
        for field, column in zip(design.arrow_schema, design.columns, strict=True)
    )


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


def write(path: Path, design: TableDesign, batches: Iterable[pa.RecordBatch]) -> int:
    """Write a file, and return its number of rows. The caller flushes it."""
    from pyarrow.parquet import ParquetWriter  # which a sync with nothing to do never needs

    schema = _file_schema(design)
    batches, written = filter(len, batches), 0
    options = _options(design, rows := next(batches, None))
    with pa.OSFile(str(path), "wb") as sink, ParquetWriter(sink, schema, **options) as writer:
        while rows is not None:
            # `read` takes a row group at a time, so their size bounds its memory.
            groups = rows.nbytes // BATCH_BYTES + 1
            stored = pa.RecordBatch.from_arrays(rows.columns, schema=schema)
            writer.write_batch(stored, row_group_size=-(-len(rows) // groups))
            written, rows = written + len(rows), next(batches, None)
    return written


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
