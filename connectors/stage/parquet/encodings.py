"""This encodes the content of Parquet's pages, in the ways that all common readers know."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.connectors.stage.parquet import parquet_kernels
from ddbmigrate.connectors.stage.parquet.schema import BOOLEAN, BYTE_ARRAY, INT32, INT64, physical_type
from ddbmigrate.connectors.stage.parquet.thrift import varint
from ddbmigrate.mappings.buffers import Numbers, null_mask, offsets_of, pooled, raw_values, with_lengths
from ddbmigrate.mappings.compiled import run
from ddbmigrate.mappings.types import SYMBOL, DdbType

PLAIN, RLE, DELTA_BINARY_PACKED, RLE_DICTIONARY = 0, 3, 5, 8
Piece = bytes | memoryview
_FEWEST_FOR_A_KERNEL = 4096  # values; a run with only small tables then never loads one


def encoding_for(values: pa.Array, column_type: DdbType) -> int:
    """Choose the encoding of a column chunk."""
    if column_type == SYMBOL:
        return RLE_DICTIONARY
    is_integer = physical_type(column_type) in (INT32, INT64)
    return DELTA_BINARY_PACKED if is_integer and len(values) >= _FEWEST_FOR_A_KERNEL else PLAIN


def data_page(values: pa.Array, column_type: DdbType, encoding: int) -> tuple[int, list[Piece]]:
    """Return the number of entries of a page with these rows, and its content: levels, and then values."""
    if column_type.is_array:
        entries, levels, values = _list_levels(values)
    else:
        depths = ~null_mask(values) if values.null_count else 1
        entries, levels = len(values), [*_levels(depths, len(values), 1)]
    if encoding == RLE_DICTIONARY:
        width = max(len(values.dictionary) - 1, 1).bit_length()
        codes = raw_values(_without_nulls(values.indices), np.uint32)
        return entries, [*levels, bytes([width]), *(_packed_run(codes, width) if len(codes) else ())]
    encode = plain if encoding == PLAIN else _deltas
    return entries, [*levels, encode(_without_nulls(values), column_type.element)]


def _without_nulls(values: pa.Array) -> pa.Array:
    return values.drop_null() if values.null_count else values


def _list_levels(lists: pa.Array) -> tuple[int, list[Piece], pa.Array]:
    """Return the number of entries, their levels, and the elements. An empty list has an entry too."""
    offsets = offsets_of(lists)
    elements, is_empty = lists.values[offsets[0] : offsets[-1]], offsets[1:] == offsets[:-1]
    starts = offsets[:-1] - offsets[0] + np.cumsum(is_empty) - is_empty
    repeats = np.ones(len(elements) + int(is_empty.sum()), np.bool_)
    repeats[starts] = False
    # An entry's depth is 1 for an empty list, 2 for a NULL element, and 3 for a value.
    depths: Numbers | int = 3
    if elements.null_count or is_empty.any():
        depths = np.insert(np.uint32(3) - null_mask(elements), offsets[:-1][is_empty] - offsets[0], 1)
    return len(repeats), [*_levels(repeats, len(repeats), 1), *_levels(depths, len(repeats), 2)], elements


def _levels(levels: Numbers | int, count: int, width: int) -> Iterator[Piece]:
    """Yield a level for each entry, or one for all, behind their length in bytes."""
    run = [varint(count << 1), bytes([levels])] if isinstance(levels, int) else _packed_run(levels, width)
    yield sum(map(len, run)).to_bytes(4, "little")
    yield from run


def _packed_run(numbers: Numbers, width: int) -> list[Piece]:
    """Return a run of bit-packed numbers, which comes in whole groups of eight."""
    if width == 1:
        packed = np.packbits(numbers, bitorder="little")
    elif len(numbers) < _FEWEST_FOR_A_KERNEL:
        packed = np.packbits(numbers[:, None] >> np.arange(width) & 1, bitorder="little")
    else:
        packed = pooled(parquet_kernels.most_bytes(len(numbers), width), np.uint8)
        packed = packed[: run(parquet_kernels.pack, packed, numbers, len(numbers), width)]
    groups = -(-len(numbers) // 8)
    return [varint(groups << 1 | 1), packed.data, bytes(groups * width - len(packed))]


def _deltas(values: pa.Array, column_type: DdbType) -> Piece:
    if not len(values):  # A header alone, with a first value that counts for nothing.
        return b"".join(map(varint, (parquet_kernels.BLOCK, 1, 0, 0)))
    numbers, steps = _integers(values, column_type), np.empty(parquet_kernels.BLOCK, np.uint64)
    count, bits = len(numbers), 8 * numbers.itemsize
    packed = pooled(parquet_kernels.most_bytes(count, bits), np.uint8)
    return packed[: run(parquet_kernels.pack_deltas, packed, count, bits, numbers, numbers, steps)].data


def _integers(values: pa.Array, column_type: DdbType) -> Numbers:
    """Return the numbers that Parquet stores for values whose physical type is an integer."""
    if column_type.family == "decimal":
        numbers = raw_values(values, "V16").view(np.int64)[::2]
    else:
        numbers = raw_values(values, f"i{values.type.byte_width}")
    numbers = np.ascontiguousarray(numbers, np.int32 if physical_type(column_type) == INT32 else np.int64)
    return numbers * 1000 if getattr(values.type, "unit", None) == "s" else numbers  # Parquet has no seconds


def plain(values: pa.Array, column_type: DdbType) -> Piece:
    """Return values, of which none is NULL, one after another."""
    physical = physical_type(column_type)
    if physical == BYTE_ARRAY:
        stored = with_lengths(values.view(pa.binary()))
    elif physical == BOOLEAN:
        stored = np.packbits(raw_values(values, np.bool_), bitorder="little")
    elif physical in (INT32, INT64):
        stored = _integers(values, column_type)
    elif column_type.family == "decimal":  # with its highest byte first
        stored = raw_values(values, "V16").view(np.uint64).reshape(-1, 2)[:, ::-1].astype(">u8", order="C")
    else:
        stored = raw_values(values, f"V{column_type.width}")
    return stored.reshape(-1).view(np.uint8).data


def with_distinct_symbols(symbols: pa.DictionaryArray) -> pa.DictionaryArray:
    """Return the same rows with no NULL in their dictionary and no symbol twice, as Arrow's reader needs."""
    names = symbols.dictionary
    distinct = pc.dictionary_encode(names.fill_null("") if names.null_count else names)
    is_same = len(distinct.dictionary) == len(distinct)
    codes = symbols.indices if is_same else distinct.indices.take(symbols.indices)
    return pa.DictionaryArray.from_arrays(codes, distinct.dictionary, safe=False)
