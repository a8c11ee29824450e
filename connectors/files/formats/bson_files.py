"""BSON, as mongodump writes it."""

import struct
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from ddbmigrate.connectors.access import import_extra
from ddbmigrate.connectors.files.data_file import MAX_RECORD_BYTES, DataFile, open_stream, reading
from ddbmigrate.connectors.files.formats.cells import Bare, Flat, Number
from ddbmigrate.connectors.files.formats.documents import (
    BLOCK_BYTES,
    FEWEST_RECORDS,
    MOST_JOINED_BLOCKS,
    KeyNames,
    may_be_flat,
    pieces_of,
)
from ddbmigrate.connectors.files.formats.flat_bson import read_flat
from ddbmigrate.connectors.files.pieces import Context, Part, Pieces

_size_at = struct.Struct("<I").unpack_from
_PLAIN = frozenset((str, int, float, bool, bytes, type(None)))


def scan(part: Part, context: Context) -> Pieces:
    bson = import_extra("bson", "bson")
    extended = import_extra("bson.json_util", "bson")
    # Without this, one date beyond Python's range stops the file.
    codec = bson.CodecOptions(datetime_conversion=bson.DatetimeConversion.DATETIME_MS)
    names = KeyNames(context)
    writers: dict[type, Callable[[Any], Any]] = {
        dict: lambda value: {k: v if type(v) in _PLAIN else plain(v) for k, v in value.items()},
        list: lambda value: [v if type(v) in _PLAIN else plain(v) for v in value],
        bson.ObjectId: str,
        bson.Int64: int,
        bson.Binary: bytes,
        bson.Decimal128: Number,
        bson.DatetimeMS: lambda value: Bare(f"{np.datetime64(int(value), 'ms')}Z"),
    }

    def plain(value: Any) -> Any:
        return writers.get(type(value), extended.dumps)(value)

    def lots() -> Iterator[list[Any] | Flat]:
        for data, bounds in _whole_documents(part.file):
            if flat := may_be_flat(data, context) and read_flat(data, bounds, names):
                yield flat
                continue
            # As Python objects they take many times the room, so they are decoded a block at a time.
            cuts = {bounds[bisect_left(bounds, at)] for at in range(0, len(data), BLOCK_BYTES)}
            for start, stop in pairwise(sorted({*cuts, len(data)})):
                yield plain(bson.decode_all(data[start:stop], codec))

    with reading(part.file, bson.errors.BSONError):
        yield from pieces_of(lots(), part.file, context, names)


def _whole_documents(file: DataFile) -> Iterator[tuple[bytes, list[int]]]:
    """Lots, each with where its documents start and the last ends. Wide documents get larger lots."""
    with open_stream(file) as stream:
        data, bounds = b"", [0]
        while block := stream.read(max(BLOCK_BYTES, _shortfall(bounds))):
            data += block
            end, length = bounds[-1], len(data)
            while end + 4 <= length:
                (size,) = _size_at(data, end)
                if not 5 <= size <= MAX_RECORD_BYTES:
                    raise OSError(f"a document claims {size:,} bytes")
                if end + size > length:
                    break
                end += size
                bounds.append(end)
            if end and _shortfall(bounds) <= 0:
                yield data[:end], bounds
                data, bounds = data[end:], [0]
        if len(data) > bounds[-1]:
            raise EOFError("it ends in the middle of a document")
        yield data, bounds


def _shortfall(bounds: list[int]) -> int:
    """About how many more bytes make a lot that is worth the fixed cost of each column."""
    wanted = bounds[-1] * FEWEST_RECORDS // max(len(bounds) - 1, 1)
    return min(wanted, MOST_JOINED_BLOCKS * BLOCK_BYTES) - bounds[-1]
