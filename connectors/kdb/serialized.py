"""q's serialized form, which flat files and IPC messages share."""

from collections.abc import Callable

import numpy as np
from msgspec import Struct

from ddbmigrate.connectors.kdb import qtypes as q
from ddbmigrate.connectors.kdb.faults import check_depth, damaged, unsupported
from ddbmigrate.connectors.kdb.loops import walk_cells
from ddbmigrate.connectors.kdb.symbols import Domain, file_name, split_names
from ddbmigrate.connectors.kdb.transcode import shown_name
from ddbmigrate.connectors.kdb.values import (
    OTHER,
    Atom,
    Cells,
    Dictionary,
    Function,
    Symbols,
    Table,
    Value,
    Vector,
    elements,
)
from ddbmigrate.mappings.buffers import Numbers

_LAMBDA, _PRIMITIVES, _PROJECTIONS, _ADVERBS = 100, (101, 102, 103), (104, 105), range(106, 112)
_SMALLEST_OBJECT = 2
_SCAN_BYTES = 1 << 22
CUT_SHORT = "it ends in the middle of a value"


class _OutOfData(Exception):
    """A fault in a whole message, and no fault in a window on a file."""


def check_nothing_left(left: int, where: str) -> None:
    if left:
        raise damaged(f"{left} bytes follow the end of its value", where)


class Decoder:
    def __init__(
        self,
        data: Numbers,
        where: str,
        encoding: str | None,
        find_domain: Callable[[str, str], Domain] | None = None,  # only files hold enumerations
    ) -> None:
        self._data, self._where, self._encoding, self._find_domain = data, where, encoding, find_domain
        self._position = 0
        self._others: list[Value] = []

    def whole(self) -> Value:
        """Return the one object that fills the data."""
        try:
            value = self._object(0)
        except _OutOfData:
            raise damaged(CUT_SHORT, self._where) from None
        check_nothing_left(self._left(), self._where)
        return value

    def leading(self, code: int, most: int) -> tuple[Symbols | Cells, int]:
        """Return the whole items in data from inside a symbol or general list, and their bytes."""
        if code == q.GENERAL:
            return self._cells(most, 0), self._position
        return self._symbols(min(most, len(self._data) - int(np.count_nonzero(self._data)))), self._position

    def _left(self) -> int:
        return len(self._data) - self._position

    def _need(self, length: int) -> None:
        if length > self._left():
            raise _OutOfData

    def _take(self, length: int) -> Numbers:
        self._need(length)
        self._position += length
        return self._data[self._position - length : self._position]

    def _count(self) -> int:
        return int.from_bytes(self._take(4).tobytes(), "little")

    def _terminated(self, count: int) -> Numbers:
        """Return the bytes of the next `count` names."""
        end, step = self._position, min(16 * count + 64, _SCAN_BYTES)
        while count:
            self._need(end - self._position + count)
            zeros = np.flatnonzero(self._data[end : end + step] == 0)[:count]
            count -= len(zeros)
            end += step if count else int(zeros[-1]) + 1
            step = min(2 * step, _SCAN_BYTES)
        return self._take(end - self._position)

    def _symbols(self, count: int) -> Symbols:
        return Symbols.of_names(split_names(self._terminated(count)), self._encoding, self._where)

    def _vector(self, code: int, count: int) -> Vector | Symbols:
        if code == q.SYMBOL:
            return self._symbols(count)
        return Vector(code, self._take(count * int(q.WIDTHS[code])).view(q.FIXED_WIDTH[code].dtype))

    def _object(self, depth: int) -> Value:
        check_depth(depth, self._where)
        code = int(self._take(1).view(np.int8)[0])
        if abs(code) in q.FIXED_WIDTH or abs(code) in (q.SYMBOL, q.GENERAL):
            return Atom(self._vector(-code, 1)) if code < 0 else self._list(code, depth)
        if code in q.ENUMERATIONS and self._find_domain:
            name = file_name(self._terminated(1)[:-1].tobytes(), self._where)
            self._take(1)
            indices = elements(self._take(4 * self._count()), q.INT)
            return Symbols(indices, self._find_domain(name, self._where), self._where)
        if code in (q.DICTIONARY, q.SORTED_DICTIONARY):
            return Dictionary(self._object(depth + 1), self._object(depth + 1))
        if code == q.TABLE:
            self._take(1)
            flipped = self._object(depth + 1)
            if not isinstance(flipped, Dictionary):
                raise damaged("a table does not hold columns", self._where)
            return Table.of(flipped.keys, flipped.values, self._where)
        return self._function(code, depth)

    def _function(self, code: int, depth: int) -> Function | None:
        if code == _LAMBDA:
            return Function(code, [Atom(self._vector(q.SYMBOL, 1)), self._object(depth + 1)])
        if code in _PRIMITIVES:
            number = Vector(q.BYTE, self._take(1))
            return None if (code, number.items[0]) == (_PRIMITIVES[0], 0) else Function(code, [Atom(number)])
        if code in _PROJECTIONS or code in _ADVERBS:
            count = self._count() if code in _PROJECTIONS else 1
            return Function(code, [self._object(depth + 1) for _ in range(count)])
        raise unsupported(f"a value of q type {code}", self._where)

    def _list(self, code: int, depth: int) -> Value:
        self._take(1)
        count = self._count()
        if code != q.GENERAL:
            return self._vector(code, count)
        self._need(count * _SMALLEST_OBJECT)
        cells = self._cells(count, depth)
        if len(cells) < count:
            raise _OutOfData
        return cells

    def _cells(self, most: int, depth: int) -> Cells:
        """Return as many cells as the data holds whole."""
        # Room grows as cells are found, so that a damaged count allocates nothing.
        codes, starts, counts = np.empty(0, np.int8), np.empty(0, np.int64), np.empty(0, np.int64)
        row, most = 0, min(most, self._left())
        while row < most and self._left():
            steps = 1
            if row == len(codes):
                more = (0, min(most, max(1024, 4 * row)) - row)
                codes, starts, counts = np.pad(codes, more), np.pad(starts, more), np.pad(counts, more)
                steps = 4 * more[1]
            state = np.array([self._position, row], np.int64)
            row = walk_cells(
                steps, self._data, len(self._data), q.WIDTHS, len(codes), codes, starts, counts, state
            )
            position = self._position = int(state[0])
            if row < len(codes):
                try:
                    self._others.append(self._object(depth + 1))
                except _OutOfData:
                    self._position = position
                    break
                codes[row], starts[row] = OTHER, len(self._others) - 1
                row += 1
        return Cells(
            self._data, codes[:row], starts[:row], counts[:row], self._others.__getitem__, self._where
        )


class HeldTable(Struct, frozen=True):
    """A table in a message, with its key columns first."""

    columns: dict[str, Vector | Symbols | Cells]
    keys: tuple[str, ...]
    rows: int


def held_table(value: Value, where: str, encoding: str | None) -> HeldTable | None:
    """Return the table that a value is, or None where it is none."""
    if isinstance(value, Table):
        keys, rest = Table([], []), value
    elif isinstance(value, Dictionary) and isinstance(value.keys, Table) and isinstance(value.values, Table):
        keys, rest = value.keys, value.values
    else:
        return None
    names = [shown_name(name, encoding) for name in keys.names + rest.names]
    columns = {}
    for name, column in zip(names, keys.columns + rest.columns, strict=True):
        if isinstance(column, list) and not column:
            nothing = np.empty(0, np.int64)
            column = Cells(nothing.view(np.uint8), nothing.view(np.int8), nothing, nothing, column.pop, where)
        if not isinstance(column, Vector | Symbols | Cells):
            raise unsupported(f"column {name!r}, which is not a list", where)
        columns[name] = column
    rows = common_length(names, [len(column) for column in columns.values()], where)
    return HeldTable(columns, tuple(names[: len(keys.names)]), rows)


def common_length(names: list[str], lengths: list[int], where: str) -> int:
    """Return the rows of a table with these columns."""
    if not names or len(set(names)) < len(names):
        raise damaged("the table has no columns, or two of one name", where)
    if len(set(lengths)) > 1:
        named = {length: name for name, length in zip(names[::-1], lengths[::-1], strict=True)}
        shown = ", ".join(f"{name} has {length} rows" for length, name in sorted(named.items()))
        raise damaged(f"its columns differ in length: {shown}", where)
    return lengths[0]
