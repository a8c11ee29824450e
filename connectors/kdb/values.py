"""q values as they were decoded: views of the bytes read, with q's nulls and epochs."""

from collections.abc import Callable, Collection
from typing import Union

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.kdb import qtypes as q
from ddbmigrate.connectors.kdb.faults import check_size, damaged
from ddbmigrate.connectors.kdb.qtypes import Shape
from ddbmigrate.connectors.kdb.symbols import Domain
from ddbmigrate.mappings.buffers import Mask, Numbers, Positions, from_numpy, pooled
from ddbmigrate.mappings.records import replace

OTHER = 127  # in `Cells.codes`: neither an atom nor a vector of fixed width


def elements(data: Numbers, code: int) -> Numbers:
    """Bytes as items of a type, aligned as Arrow needs them."""
    items = data.view(q.FIXED_WIDTH[code].dtype)
    return items if items.flags.aligned else items.copy()


def joined_ranges(data: Numbers, starts: Numbers, stops: Numbers, order: Positions | None = None) -> Numbers:
    """Copy rising ranges of bytes end to end, or those of them that `order` lists."""
    # Seen as one binary array, the ranges alternate with the gaps between them.
    bounds = np.empty(2 * len(starts) + 1, np.int64)
    bounds[0:-1:2], bounds[1::2], bounds[-1] = starts, stops, len(data)
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
    chosen = np.arange(0, 2 * len(starts), 2) if order is None else 2 * order
    taken = pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers).take(from_numpy(chosen))
    return np.frombuffer(taken.buffers()[2] or b"", np.uint8, taken.total_values_length)


class Vector(Struct):
    code: int
    items: Numbers

    def __len__(self) -> int:
        return len(self.items)

    def cut(self, start: int, stop: int) -> "Vector":
        return Vector(self.code, self.items[start:stop])

    def shape(self) -> Shape:
        return Shape(self.code)


class Symbols(Struct):
    indices: Numbers  # signed, and not yet checked against the domain
    domain: Domain
    where: str

    @classmethod
    def of_names(cls, names: pa.Array, encoding: str | None, where: str) -> "Symbols":
        encoded = names.dictionary_encode()
        indices = np.frombuffer(encoded.indices.buffers()[1] or b"", np.int32, len(names))
        return cls(indices, Domain(encoded.dictionary, encoding, where), where)

    def __len__(self) -> int:
        return len(self.indices)

    def cut(self, start: int, stop: int) -> "Symbols":
        return Symbols(self.indices[start:stop], self.domain, self.where)

    def shape(self) -> Shape:
        return q.SYMBOLS

    def names(self) -> list[bytes | None]:
        nulls = self.domain.check(self.indices, self.where)
        return self.domain.raw.take(from_numpy(self.indices, nulls=nulls)).to_pylist()


class Ragged(Struct):
    """Lists of one type that lie end to end."""

    offsets: Positions
    flat: Vector | Symbols

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def shape(self) -> Shape:
        return q.list_of(self.flat.shape().code)

    def cell(self, row: int) -> "Value":
        return self.flat.cut(self.offsets[row], self.offsets[row + 1])


class Cells(Struct):
    """A general list. Cells of fixed-width types stay in `data`, so that they can be copied in bulk."""

    data: Numbers
    codes: Numbers  # per cell: its q type, 0 for an empty general list, or OTHER
    starts: Positions  # of its elements in `data`; for OTHER, the argument of `decode_other`
    counts: Positions
    decode_other: Callable[[int], "Value"]
    where: str
    stride: int = 0  # between starts, where all cells have one type and length, as in an order book

    def __len__(self) -> int:
        return len(self.codes)

    def cut(self, start: int, stop: int) -> "Cells":
        rows = slice(start, stop)
        return replace(self, codes=self.codes[rows], starts=self.starts[rows], counts=self.counts[rows])

    def empty(self) -> Mask:
        return (self.counts == 0) & (self.codes != OTHER)

    def kinds(self) -> set[tuple[int, bool]]:
        """Return each code that occurs, with whether its cell is empty."""
        empty = self.empty()
        return {(code, each) for each in (False, True) for code in distinct_codes(self.codes[empty == each])}

    def shape(self) -> Shape | None:
        return shape_of_cells(self.kinds())

    def cell(self, row: int) -> "Value":
        code, start = int(self.codes[row]), int(self.starts[row])
        if code == OTHER:
            return self.decode_other(start)
        if code == q.GENERAL:
            return []
        stored = self.data[start : start + int(self.counts[row]) * int(q.WIDTHS[code])]
        vector = Vector(abs(code), elements(stored, abs(code)))
        return Atom(vector) if code < 0 else vector

    def gather(self, code: int, chosen: Mask, limit: int) -> Ragged:
        """Return the chosen cells, all of this type, end to end. The other rows are left empty."""
        width, is_all = int(q.WIDTHS[code]), chosen.all()
        if self.stride and is_all:
            return self._gather_even(code, limit)
        counts = self.counts if is_all else np.where(chosen, self.counts, 0)
        offsets = np.zeros(len(self) + 1, np.int64)
        np.cumsum(counts, out=offsets[1:])
        check_size(int(offsets[-1]) * width, limit)
        starts, filled = self.starts, counts > 0
        if not filled.all():
            starts, counts = starts[filled], counts[filled]
        order = None
        if (starts[1:] <= starts[:-1]).any():  # rows may share a cell
            starts, first, order = np.unique(starts, return_index=True, return_inverse=True)
            counts = counts[first]
        stops = starts + counts * width
        if (starts[1:] < stops[:-1]).any() or stops.max(initial=0) > len(self.data):
            raise damaged("two cells overlap", self.where)
        return Ragged(offsets, Vector(code, elements(joined_ranges(self.data, starts, stops, order), code)))

    def _gather_even(self, code: int, limit: int) -> Ragged:
        count = int(self.counts[0])
        cell = np.dtype((np.void, count * int(q.WIDTHS[code])))
        check_size(len(self) * cell.itemsize, limit)
        stored = pooled(len(self), cell)
        np.copyto(stored, np.ndarray(len(self), cell, self.data, int(self.starts[0]), (self.stride,)))
        offsets = np.arange(0, (len(self) + 1) * count, count)
        return Ragged(offsets, Vector(code, elements(stored.view(np.uint8), code)))


def shape_of_cells(kinds: Collection[tuple[int, bool]]) -> Shape | None:
    """From `Cells.kinds`. None where no cell tells. Among lists, an atom counts as a list of one."""
    codes = {code for code, is_empty in kinds if not is_empty} or {code for code, _ in kinds} - {q.GENERAL}
    if not codes:
        return None
    if max(codes) < 0 and codes != {-q.CHAR}:
        return q.MIXED
    return q.unify([q.list_of(abs(code)) for code in codes])


def distinct_codes(codes: Numbers) -> list[int]:
    if len(codes) and codes.min() == codes.max():
        return [int(codes[0])]
    return np.unique(codes).tolist()


class Atom(Struct):
    vector: Vector | Symbols  # of one item


class Dictionary(Struct):
    keys: "Value"
    values: "Value"


class Table(Struct):
    names: list[bytes]
    columns: list["Value"]

    @classmethod
    def of(cls, names: "Value", columns: "Value", where: str) -> "Table":
        if isinstance(columns, Cells):
            columns = [columns.cell(number) for number in range(len(columns))]
        if not isinstance(names, Symbols) or not isinstance(columns, list) or len(names) != len(columns):
            raise damaged("a table's column names do not match its columns", where)
        return cls([name or b"" for name in names.names()], columns)


class Function(Struct):
    code: int
    parts: list["Value"]


Column = Vector | Symbols | Ragged | Cells
Value = Union[Column, Atom, Dictionary, Table, Function, list["Value"], None]  # noqa: UP007 (it is recursive)
