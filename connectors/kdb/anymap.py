"""Nested columns since kdb+ 3.6: one reference a row, into a heap of cells that each state their type."""

import os
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ddbmigrate.connectors.kdb import qtypes as q
from ddbmigrate.connectors.kdb.faults import check_depth, check_size, damaged, unsupported
from ddbmigrate.connectors.kdb.storage import PAGE, File
from ddbmigrate.connectors.kdb.symbols import Domain, Domains, read_domain
from ddbmigrate.connectors.kdb.values import (
    OTHER,
    Atom,
    Cells,
    Dictionary,
    Symbols,
    Table,
    Value,
    Vector,
    elements,
)
from ddbmigrate.mappings.buffers import Numbers, Positions

_OFFSET_BITS = (1 << 56) - 1  # the top byte is a flag
_LONG_TAG, _LONG_HEADER, _SHORT_TAG_BIAS = 0xFB, 16, 127
_ENUMERATION, _GENERIC_NULL = 20, 101
_WIDEST_GAP = 1 << 20
_READ_AHEAD = 1 << 16


class _CellHeader(NamedTuple):
    code: int
    length: int
    items: int
    cell_bytes: int  # with the header


class Heap:
    """The files `column#` and `column##`."""

    def __init__(self, file: File, domains: Domains) -> None:
        self._file, self._domains, self._where = file, domains, file.path
        if file.size < PAGE or file.head(2) != b"\xfd\x20":
            raise damaged("this is not the heap of a nested column", file.path)
        self._size = file.size - PAGE
        self._held: tuple[int, Numbers] = (0, np.empty(0, np.uint8))
        self._allowance = 0

    def cells(self, references: Positions, limit: int) -> Cells:
        """At least one cell. Reads only the stretches of the heap that these lie in."""
        if even := self._even_cells(references, limit):
            return even
        offsets, order = references & _OFFSET_BITS, None
        if (offsets[1:] <= offsets[:-1]).any():
            offsets, order = np.unique(offsets, return_inverse=True)
        if offsets[-1] >= self._size:
            raise damaged("the file is shorter than its column says", self._where)
        runs = np.split(offsets, np.flatnonzero(np.diff(offsets) > _WIDEST_GAP) + 1)
        stretches = [
            (int(run[0]), int(run[-1] - run[0]) + self._header_at(int(run[-1])).cell_bytes) for run in runs
        ]
        check_size(sum(length for _, length in stretches), limit)
        windows = [self._file.read(PAGE + begin, length) for begin, length in stretches]
        data = windows[0] if len(windows) == 1 else np.concatenate(windows)
        bases = np.cumsum([0] + [len(window) for window in windows])
        places = np.concatenate([run - (run[0] - base) for run, base in zip(runs, bases, strict=False)])

        codes, starts, counts = self._headers(data, places)
        ends = starts + counts * q.WIDTHS[codes]
        if (ends[:-1] > places[1:]).any() or ends[-1] > len(data):
            raise damaged("two cells overlap", self._where)
        np.copyto(starts, offsets, where=codes == OTHER)
        if order is not None:
            codes, starts, counts = codes[order], starts[order], counts[order]
        return Cells(data, codes, starts, counts, self._decode, self._where)

    def _even_cells(self, references: Positions, limit: int) -> Cells | None:
        """Cells that lie end to end and all have the first one's header need no look at each."""
        rows, first = len(references), int(references[0]) & _OFFSET_BITS
        stride = (int(references[-1]) - int(references[0])) // max(1, rows - 1)
        if stride <= 0 or first + (rows - 1) * stride >= self._size or (np.diff(references) != stride).any():
            return None
        code, header_bytes, count, size = self._header_at(first)
        length = (rows - 1) * stride + size
        is_packed = header_bytes < size <= stride < size + _LONG_HEADER  # long cells are padded
        if not is_packed or first + length > self._size:
            return None
        check_size(length, limit)
        data, word = self._file.read(PAGE + first, length), min(header_bytes, 8)
        headers = np.ndarray((header_bytes // word, rows), f"<u{word}", data, strides=(word, stride))
        if (headers != headers[:, :1]).any():
            return None
        starts = np.arange(header_bytes, length, stride)
        codes, counts = np.full(rows, code, np.int8), np.broadcast_to(count, rows)
        return Cells(data, codes, starts, counts, self._decode, self._where, stride)

    def _headers(self, data: Numbers, places: Positions) -> tuple[Numbers, Positions, Positions]:
        tags = data[places]
        codes = (tags - np.uint8(_SHORT_TAG_BIAS)).view(np.int8)
        starts = places + 2
        counts = data.take(places + 1, mode="clip").astype(np.int64)
        atoms = np.flatnonzero(codes < 0)
        starts[atoms] -= 1
        counts[atoms] = 1
        long = np.flatnonzero(tags == _LONG_TAG)
        if len(long):
            at = places[long]
            if at[-1] + _LONG_HEADER > len(data):
                raise damaged("it ends in the middle of a cell", self._where)
            stated = np.ndarray(len(data) - 7, "<u8", data, strides=1)[at + 8]
            if stated.max() > self._size:
                raise damaged("a cell states an impossible length", self._where)
            codes[long] = np.minimum(data[at + 2], OTHER)
            starts[long], counts[long] = at + _LONG_HEADER, stated
        unsized = np.flatnonzero(q.WIDTHS[codes] == 0)
        empty = np.isin(codes[unsized], (q.GENERAL, q.ANYMAP)) & (counts[unsized] == 0)
        codes[unsized] = np.where(empty, q.GENERAL, OTHER)
        return codes, starts, counts

    def _header_at(self, offset: int) -> _CellHeader:
        data = self._file.read(PAGE + offset, min(_LONG_HEADER, self._size - offset))
        code, length, count = (int(each[0]) for each in self._headers(data, np.zeros(1, np.int64)))
        return _CellHeader(code, length, count, length + count * int(q.WIDTHS[code]))

    def _bytes(self, offset: int, length: int) -> Numbers:
        self._allowance -= length + _LONG_HEADER
        if self._allowance < 0:
            raise damaged("a cell expands to far more than the file holds", self._where)
        begin, held = self._held
        if not begin <= offset <= offset + length <= begin + len(held):
            begin = offset
            held = self._file.read(PAGE + offset, max(length, min(_READ_AHEAD, self._size - offset)))
            self._held = (begin, held)
        return held[offset - begin : offset - begin + length]

    @cached_property
    def _own_symbols(self) -> Domain:
        return read_domain(File(self._where + "#"), self._domains.encoding)

    @cached_property
    def _database_symbols(self) -> Domain:
        return self._domains.get("sym", self._where)

    @cached_property
    def _long_list_symbols(self) -> Domain:
        """Long lists of plain and of enumerated symbols look alike; only plain ones fill `column##`."""
        if os.path.exists(self._where + "#") and self._own_symbols.raw[:2].to_pylist() not in ([], [b"sym"]):
            return self._own_symbols
        return self._database_symbols

    def _decode(self, offset: int) -> Value:
        self._allowance = (1 << 20) + 32 * self._size  # parts may be shared, so nesting alone is no bound
        return self._value(offset, 0)

    def _value(self, offset: int, depth: int) -> Value:
        check_depth(depth, self._where)
        tag = int(self._bytes(offset, 1)[0])
        if tag == _LONG_TAG:
            header = self._bytes(offset, _LONG_HEADER).tobytes()
            return self._long(header[2], offset + _LONG_HEADER, int.from_bytes(header[8:], "little"), depth)
        code = tag - _SHORT_TAG_BIAS
        if code < 0:
            return Atom(self._vector(-code, offset + 1, 1))
        if code == _ENUMERATION:
            indices = self._integers(q.LONG, offset + 6, int(self._bytes(offset + 5, 1)[0]))
            return Symbols(indices, self._database_symbols, self._where)
        count = int(self._bytes(offset + 1, 1)[0])
        if count == 0 and code in (q.GENERAL, q.ANYMAP, _GENERIC_NULL):
            return None if code == _GENERIC_NULL else []
        return self._vector(code, offset + 2, count)

    def _integers(self, code: int, offset: int, count: int) -> Numbers:
        return elements(self._bytes(offset, count * int(q.WIDTHS[code])), code)

    def _vector(self, code: int, offset: int, count: int) -> Vector | Symbols:
        if code == q.SYMBOL:
            return Symbols(self._integers(q.INT, offset, count), self._own_symbols, self._where)
        if code not in q.FIXED_WIDTH:
            raise unsupported(f"a nested cell of q type {code}", self._where)
        return Vector(code, self._integers(code, offset, count))

    def _long(self, code: int, offset: int, count: int, depth: int) -> Value:
        if code == _ENUMERATION:
            return Symbols(self._integers(q.LONG, offset, count), self._long_list_symbols, self._where)
        if code not in (q.GENERAL, q.ANYMAP, q.TABLE, q.DICTIONARY):
            return self._vector(code, offset, count)
        references = self._integers(q.LONG, offset, count if code in (q.GENERAL, q.ANYMAP) else 2)
        parts = [self._value(part, depth + 1) for part in (references & _OFFSET_BITS).tolist()]
        if code == q.TABLE:
            return Table.of(parts[0], parts[1], self._where)
        return Dictionary(*parts) if code == q.DICTIONARY else parts
