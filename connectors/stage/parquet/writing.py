"""This writes typed rows as a Parquet file.

pyarrow's writer takes three times as long, since it goes through every value for its NULL and packs integers
one by one. The numbers of fields are those of `parquet.thrift` in the format's specification.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import deflate
import pyarrow as pa

from ddbmigrate.connectors.source import BATCH_BYTES
from ddbmigrate.connectors.stage.parquet import encodings, schema, thrift
from ddbmigrate.connectors.stage.parquet.encodings import PLAIN, RLE, RLE_DICTIONARY, Piece
from ddbmigrate.connectors.stage.parquet.thrift import Fields, Long
from ddbmigrate.mappings.buffers import from_numpy, raw_values
from ddbmigrate.mappings.design import Column, TableDesign

_MAGIC = b"PAR1"
_PAGE_BYTES, _MOST_PAGE_ROWS = 1 << 20, 1 << 18
_SAMPLED_BYTES = 1 << 15
_DATA_PAGE, _DICTIONARY_PAGE = 0, 2


def write(path: Path, design: TableDesign, batches: Iterable[pa.RecordBatch]) -> int:
    """Write a file, and return its number of rows. The caller flushes it."""
    groups, written = list[Fields](), 0
    with path.open("wb") as file:
        file.write(_MAGIC)
        for rows in filter(len, batches):
            # Reading takes a row group at a time, so their size bounds its memory.
            size = rows.nbytes if rows.get_total_buffer_size() >= BATCH_BYTES else 0
            step = -(-len(rows) // (size // BATCH_BYTES + 1))
            groups += [_write_group(file, design, rows[at : at + step]) for at in range(0, len(rows), step)]
            written += len(rows)
        footer = thrift.struct(
            {
                1: 2,
                2: list(schema.elements(design)),
                3: Long(written),
                4: groups,
                5: [schema.for_arrow(design)],
                6: "ddbmigrate",
                7: [{1: {}}] * len(design.columns),  # statistics follow the order of each column's type
            }
        )
        file.writelines([footer, len(footer).to_bytes(4, "little"), _MAGIC])
    return written


def _write_group(file: BinaryIO, design: TableDesign, rows: pa.RecordBatch) -> Fields:
    chunks, size = [], 0
    for column, values in zip(design.columns, rows.columns, strict=True):
        chunk = _write_chunk(file, column, values)
        if column.name in design.partition_columns and column.type.family == "instant":
            chunk[12] = _statistics(values, column)  # enough for other tools to skip files by date
        chunks.append({2: Long(0), 3: chunk})
        size += chunk[6]
    return {1: chunks, 2: Long(size), 3: Long(len(rows))}


def _statistics(values: pa.Array, column: Column) -> Fields | None:
    if values.null_count:
        return None
    numbers = raw_values(values, f"i{values.type.byte_width}")
    low, high = (
        bytes(encodings.plain(from_numpy(end(keepdims=True), values.type), column.type))
        for end in (numbers.min, numbers.max)
    )
    return {3: Long(0), 5: high, 6: low}


def _write_chunk(file: BinaryIO, column: Column, values: pa.Array) -> Fields:
    """Write one column of a row group, and return its description for the footer."""
    encoding = encodings.encoding_for(values, column.type)
    if is_coded := encoding == RLE_DICTIONARY:
        values = encodings.with_distinct_symbols(values)
    size = (values.indices if is_coded else values).nbytes
    step = min(max(len(values) * _PAGE_BYTES // size, 1), _MOST_PAGE_ROWS)
    pages = (
        encodings.data_page(values[at : at + step], column.type, encoding)
        for at in range(0, len(values), step)
    )
    first, start = next(pages), file.tell()
    writer = _PageWriter(file, _is_worth_compressing(first[1]))
    if is_coded:
        symbols = values.dictionary
        writer.write(
            _DICTIONARY_PAGE, {7: {1: len(symbols), 2: PLAIN}}, [encodings.plain(symbols, column.type)]
        )
    data_start, total = start + writer.stored, 0
    for entries, content in chain([first], pages):
        writer.write(_DATA_PAGE, {5: {1: entries, 2: encoding, 3: RLE, 4: RLE}}, content)
        total += entries
    return {
        1: schema.physical_type(column.type),
        2: [PLAIN, RLE, encoding] if is_coded else [RLE, encoding],
        3: schema.path_of(column),
        4: int(writer.compresses),  # 1 is Snappy
        5: Long(total),
        6: Long(writer.unpacked),
        7: Long(writer.stored),
        9: Long(data_start),
        11: Long(start) if is_coded else None,
    }


def _is_worth_compressing(content: Sequence[Piece]) -> bool:
    """Tell from a sample of a page whether Snappy would save enough for its time."""
    largest = max(content, key=len)
    if len(largest) < 2 * _SAMPLED_BYTES:
        return True
    sample = largest[len(largest) // 2 :][:_SAMPLED_BYTES]
    return len(pa.compress(sample, "snappy")) < 0.85 * _SAMPLED_BYTES


@dataclass
class _PageWriter:
    """This writes the pages of one column chunk, each with a checksum, and adds up their sizes."""

    file: BinaryIO
    compresses: bool
    unpacked: int = 0
    stored: int = 0

    def write(self, kind: int, details: Fields, content: Sequence[Piece]) -> None:
        unpacked, checksum = sum(map(len, content)), 0
        if self.compresses:
            content = [pa.compress(b"".join(content), "snappy", asbytes=True)]
        for piece in content:
            checksum = deflate.crc32(piece, checksum)
        stored, signed = sum(map(len, content)), checksum - (checksum >> 31 << 32)
        header = thrift.struct({1: kind, 2: unpacked, 3: stored, 4: signed, **details})
        self.file.writelines([header, *content])
        self.unpacked += len(header) + unpacked
        self.stored += len(header) + stored
