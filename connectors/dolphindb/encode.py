"""Typed Arrow data as DolphinDB's wire objects. Fixed-width columns without nulls are not copied."""

import struct
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.connectors.dolphindb import compression, objects
from ddbmigrate.mappings.buffers import Numbers, from_numpy, null_mask, offsets_of, raw_values
from ddbmigrate.mappings.errors import TargetError
from ddbmigrate.mappings.stored import to_stored
from ddbmigrate.mappings.types import BOOL, STRING, DdbType

Piece = bytes | memoryview
_ROWS_PER_ARRAY_BLOCK = 65_535
_ROWS_PER_SPARE_SYMBOL = 64


def encode_scalar(value: str | bool) -> bytes:
    if isinstance(value, bool):
        return bytes([BOOL.code, objects.SCALAR, value])
    return bytes([STRING.code, objects.SCALAR]) + bytes(_terminated(pa.array([value])))


def encode_table(rows: pa.RecordBatch, types: Sequence[DdbType], compress: bool = False) -> list[Piece]:
    """With `compress`, each column for which it pays is compressed. The wire never compresses a SYMBOL."""
    kind = objects.COMPRESSED_TABLE if compress else 0
    header = struct.pack("<BBii", kind, objects.TABLE, rows.num_rows, rows.num_columns)
    pieces: list[Piece] = [header, "\0".join(["", *rows.schema.names, ""]).encode()]
    bases = 0
    for array, ddb_type in zip(rows.columns, types, strict=True):
        if ddb_type.name == "SYMBOL" and len(array):
            pieces += _symbols(array, bases)
            bases += 1
        else:
            pieces += (compress and len(array) and _compressed(array, ddb_type)) or _vector(array, ddb_type)
    return pieces


def _view(values: Numbers) -> memoryview:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


def _header(code: int, rows: int, columns: int = 1) -> bytes:
    return struct.pack("<BBii", code, objects.VECTOR, rows, columns)


def _vector(array: pa.Array, ddb_type: DdbType) -> Iterator[Piece]:
    offsets = offsets_of(array) if ddb_type.is_array else None
    yield _header(ddb_type.code, len(array), 1 if offsets is None else offsets[-1] - offsets[0])
    if ddb_type.family == "decimal":
        yield struct.pack("<i", ddb_type.scale)
    if not len(array):
        return
    if offsets is not None:
        edges = [*range(0, len(array), _ROWS_PER_ARRAY_BLOCK), len(array)]
        for block in _array_blocks(array, ddb_type, edges):
            yield from block
    elif ddb_type.family in ("text", "blob"):
        yield _terminated(array) if ddb_type.family == "text" else _with_lengths(array)
    else:
        yield _view(_fixed_width(array, ddb_type))


def _compressed(array: pa.Array, ddb_type: DdbType) -> list[bytes] | None:
    """Each block holds whole values, as the vendor's client sends them."""
    if not ddb_type.is_array and ddb_type.family not in ("text", "blob"):
        return compression.fixed_width_vector(ddb_type, _fixed_width(array, ddb_type))
    array = array if ddb_type.is_array else array.view(pa.binary()).fill_null(b"")
    offsets, rows = offsets_of(array).astype(np.int64), np.arange(len(array) + 1)
    if ddb_type.is_array:  # A row's count takes up to 2 bytes here, and its share of the block's header 4.
        ends = offsets * ddb_type.element.width + 6 * rows
    else:
        ends = offsets - offsets[0] + rows * (1 if ddb_type.family == "text" else 4)
    if not (edges := compression.block_edges(ends)):
        return None
    if ddb_type.is_array:
        blocks = [memoryview(b"".join(block)) for block in _array_blocks(array, ddb_type, edges)]
    else:
        data = _terminated(array) if ddb_type.family == "text" else _with_lengths(array)
        blocks = [data[start:stop] for start, stop in pairwise(ends[edges].tolist())]
    return compression.lz4_vector(ddb_type, len(array), blocks)


def _with_lengths(blobs: pa.Array) -> memoryview:
    blobs = blobs.fill_null(b"")
    return _joined(from_numpy(np.diff(offsets_of(blobs)), pa.binary(4)).cast(pa.binary()), blobs).data


def _fixed_width(array: pa.Array, ddb_type: DdbType) -> Numbers:
    if ddb_type.width < 16:
        return to_stored(array, ddb_type)
    words = raw_values(array, "V16").view(np.uint64).reshape(-1, 2)
    if array.null_count:
        words = words.copy()
        words[null_mask(array)] = 0 if ddb_type.family == "id" else objects.DECIMAL128_NULL
    return objects.reverse_ids(words) if ddb_type.family == "id" else words


def _array_blocks(
    array: pa.ListArray, ddb_type: DdbType, edges: Sequence[int]
) -> Iterator[tuple[Piece, ...]]:
    """Yield the pieces of the block of rows between each two edges."""
    offsets = offsets_of(array)
    elements = _fixed_width(array.values[offsets[0] : offsets[-1]], ddb_type.element)
    offsets = offsets - offsets[0]
    for start, stop in pairwise(edges):
        counts = np.diff(offsets[start : stop + 1])
        counts = counts.astype(np.min_scalar_type(counts.max()))
        head = struct.pack("<HBx", len(counts), counts.itemsize)
        yield head, _view(counts), _view(elements[offsets[start] : offsets[stop]])


def _joined(heads: pa.Array, tails: pa.Array | bytes) -> Numbers:
    """Return the bytes of each head followed by its tail; a null counts as empty."""
    joined = pc.binary_join_element_wise(heads, tails, b"", null_handling="replace")
    return np.frombuffer(joined.buffers()[2], np.uint8, offsets_of(joined)[-1])


def _terminated(strings: pa.Array) -> memoryview:
    data = _joined(strings.view(pa.binary()), b"\0")
    # A NUL inside a value would end it early, and the server would read the rest as further data.
    if len(data) - np.count_nonzero(data) != len(strings):
        raise TargetError("text holds a NUL byte, which only a BLOB can store")
    return data.data


def _symbols(array: pa.DictionaryArray, base: int) -> Iterator[Piece]:
    names, codes = _whole_base(array) or _used_base(array)
    yield _header(objects.SYMBOL_WITH_BASE, len(array)) + struct.pack("<ii", base, len(names))
    yield _terminated(names)
    yield _view(codes)


def _whole_base(array: pa.DictionaryArray) -> tuple[pa.Array, Numbers] | None:
    """NULL and then the dictionary as it is, where that is small and sound: it saves two passes."""
    if array.null_count or len(array.dictionary) > len(array) // _ROWS_PER_SPARE_SYMBOL:
        return None
    names = pa.concat_arrays([pa.array([""]), array.dictionary])
    if (
        names.null_count
        or len(pc.unique(names)) < len(names)
        or pc.any(pc.match_substring(names, "\0")).as_py()
    ):
        return None
    return names, raw_values(pc.add(array.indices, pa.scalar(1, pa.int32())), np.int32)


def _used_base(array: pa.DictionaryArray) -> tuple[pa.Array, Numbers]:
    """NULL and then each symbol in use, once. Unused entries can be many, or not even valid."""
    null = len(array.dictionary)
    indices = raw_values(array.indices, np.int32).astype(np.intp)
    if array.null_count:
        indices[null_mask(array)] = null
    used = np.zeros(null + 1, np.bool_)
    used[indices] = True
    used[null] = False
    symbols = array.dictionary.filter(from_numpy(used[:null])).fill_null("")
    merged = pc.dictionary_encode(pa.concat_arrays([pa.array([""]), symbols]))
    codes = np.zeros(null + 1, np.int32)
    codes[used] = raw_values(merged.indices, np.int32)[1:]
    return merged.dictionary, codes.take(indices)
