"""One table's rows out of a stretch of messages, a column at a time."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.kdb import qtypes as q
from ddbmigrate.connectors.kdb.arrays import to_arrow
from ddbmigrate.connectors.kdb.faults import MAX_CELL_BYTES
from ddbmigrate.connectors.kdb.json_text import json_text
from ddbmigrate.connectors.kdb.loops import number_symbols
from ddbmigrate.connectors.kdb.serialized import Decoder
from ddbmigrate.connectors.kdb.simple_arrays import Flawed
from ddbmigrate.connectors.kdb.symbols import Domain, split_names
from ddbmigrate.connectors.kdb.tplog.fitting import Fit
from ddbmigrate.connectors.kdb.tplog.memo import Memo
from ddbmigrate.connectors.kdb.tplog.walk import Messages
from ddbmigrate.connectors.kdb.values import Column, Symbols, Vector, elements, joined_ranges
from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.mappings.buffers import Mask, Numbers, Positions, from_numpy, pooled
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.records import replace

_ABSENT = -1
_FEW_SYMBOLS = 1 << 15  # a hash table for this many stays in the processor's cache


class TableRows:
    """The messages of one table among those in `data`, which starts at byte `offset` of the log."""

    def __init__(
        self,
        data: Numbers,
        messages: Messages,
        fit: Fit,
        path: str,
        offset: int,
        encoding: str | None,
        memo: Memo,
    ) -> None:
        self._data, self._messages, self._fit = data, messages, fit
        self._path, self._offset, self._encoding, self._memo = path, offset, encoding, memo
        # By layout: its key's place in `_keys`, whether it has rows of the table, and how many.
        keys, self._forms = np.unique(messages.keys, return_inverse=True)
        self._keys: list[int] = keys.tolist()
        is_malformed, fits = (np.isin(messages.keys, list(each)) for each in (fit.problems, fit.cells))
        self._is_own = (is_malformed | fits) & (messages.rows != 0)
        self._rows = np.where(is_malformed, 1, messages.rows)
        # By message of the table: its layout, and where it starts.
        self._layouts, self._starts = messages.layouts.astype(np.int64), messages.bounds()[:-1]
        self._layouts, self._starts = self._among(self._is_own, np.True_)
        self.count = self._rows_of(self._layouts)
        self._last_places = (np.empty(0, np.int64),) * 2  # offsets by layout, and the places that they give

    def _among(self, is_chosen: Mask, of_all: Mask | np.bool_) -> tuple[Positions, Positions]:
        """Return the layouts and starts of the messages whose layouts are chosen, out of all those here."""
        if (is_chosen == of_all).all():
            return self._layouts, self._starts
        chosen = np.flatnonzero(is_chosen.take(self._layouts))
        return self._layouts.take(chosen), self._starts.take(chosen)

    def _rows_of(self, layouts: Positions) -> int:
        return len(layouts) if (self._rows[self._is_own] == 1).all() else int(self._rows.take(layouts).sum())

    def column(self, name: str, wanted: SourceColumn) -> Flawed:
        """Messages that give the column in different types are decoded apart, and then put in order."""
        codes, places, headers = np.array([self._way(key, name) for key in self._keys])[self._forms].T
        pieces = []
        for code in set(codes[self._is_own].tolist()) - {_ABSENT}:
            has_code = self._is_own & (codes == code)
            cells = np.zeros((2, len(codes)), np.int64)
            cells[:, has_code] = self._messages.cells(np.flatnonzero(has_code), places[has_code])
            values = self._values(name, code, has_code, cells[0] + headers, cells[1])
            flawed = to_arrow(values, wanted, self._encoding, 2 * MAX_CELL_BYTES - 1, self._path)
            if len(values) == self.count:
                return flawed
            pieces.append((np.flatnonzero(has_code[self._layouts].repeat(self._rows[self._layouts])), flawed))
        return _interleaved(pieces, self.count, wanted.arrow_type)

    def _way(self, key: int, name: str) -> tuple[int, int, int]:
        """Return the type of a form's items for a column, the cell's place, and its header's length."""
        if name not in self._fit.cells.get(key, ()):
            return _ABSENT, 0, 0
        (place, cell), shape = self._fit.cells[key][name], self._fit.columns[name]
        is_among_lists = cell.is_atom and shape is not None and shape.nested
        return (q.GENERAL, place, 0) if is_among_lists else (cell.code, place, cell.header)

    def _values(self, name: str, code: int, has_code: Mask, begins: Positions, ends: Positions) -> Column:
        """Decode the items that lie, in the messages of each chosen layout, between these offsets."""
        layouts, starts = self._among(has_code, self._is_own)
        rows = self._rows_of(layouts)

        def places(offsets: Positions) -> Positions:
            if not offsets[has_code].any():
                return starts
            found = offsets.take(layouts, out=pooled(len(layouts), np.int64), mode="clip")
            return np.add(found, starts, out=found)

        if code in q.FIXED_WIDTH and rows == len(layouts):
            # Neighbouring cells of fixed width lie at the same places, but for one shift.
            dtype, shift = q.FIXED_WIDTH[code].dtype, begins[has_code].min()
            offsets = np.where(has_code, begins - shift, -1)
            if not np.array_equal(offsets, self._last_places[0]):
                self._last_places = offsets, places(offsets)
            length = len(self._data) - shift - dtype.itemsize + 1
            return Vector(code, np.ndarray(length, dtype, self._data, shift, (1,))[self._last_places[1]])
        if code == q.SYMBOL:
            key = (self._path, self._offset, self._fit.table, name)
            if (numbered := self._memo.get(key)) is None:
                self._memo.put(key, numbered := _numbered(self._data, places(begins), places(ends), rows))
            numbers, names = numbered
            domain = Domain(split_names(names), self._encoding, self._path)
            return Symbols(numbers, domain, self._path)
        stored = joined_ranges(self._data, places(begins), places(ends))
        if code == q.GENERAL:
            return Decoder(stored, self._path, self._encoding).leading(code, rows)[0]
        return Vector(code, elements(stored, code))

    def malformed(self, file_name: str) -> list[Flaw]:
        forms: dict[str, list[int]] = {}
        for form, key in enumerate(self._keys):
            if key in self._fit.problems:
                forms.setdefault(self._fit.problems[key], []).append(form)
        flaws = []
        for problem, own in forms.items():
            if len(among := np.flatnonzero(np.isin(self._forms, own)[self._layouts])):
                rows = self._rows[self._layouts].cumsum()[among] - 1
                flaws.append(Flaw(Kind.MALFORMED, problem, rows, self._originals(among, file_name)))
        return flaws

    def _originals(self, among: Positions, file_name: str) -> pa.Array:
        texts, lengths = [], self._messages.lengths[self._layouts[among]]
        for start, length in zip(self._starts[among].tolist(), lengths.tolist(), strict=True):
            place = f"byte {self._offset + start} of {file_name}"
            value = Decoder(self._data[start : start + length], self._path, self._encoding).whole()
            texts.append(f"{place}: ".encode(errors="backslashreplace") + json_text(value, self._encoding))
        return pa.array(texts, pa.string())

    def columns(self, wanted: Mapping[str, SourceColumn]) -> dict[str, Flawed]:
        return {name: self.column(name, column) for name, column in wanted.items()}


def _numbered(data: Numbers, starts: Positions, stops: Positions, rows: int) -> list[Numbers]:
    """Return a number for each of the symbols in these ranges, and the bytes of the distinct ones."""
    for room, dtype in ((_FEW_SYMBOLS, np.int16), (1 << rows.bit_length(), np.int32)):
        numbers, names = pooled(rows, np.int32), pooled(3 * room, np.int64)
        slots = np.full(4 * room, -1, np.int32)
        cells = len(starts), starts, stops
        distinct = number_symbols(4 * rows, data, len(data), *cells, rows, numbers, room, slots, names)
        if distinct >= 0:
            firsts, ends, _ = names[: 3 * distinct].reshape(-1, 3).T
            return [numbers.astype(dtype), joined_ranges(data, firsts, ends)]
    raise AssertionError("there is room for every row")


def _interleaved(pieces: list[tuple[Positions, Flawed]], count: int, arrow_type: pa.DataType) -> Flawed:
    """Put each piece's values at its rows. The rows of no piece are null."""
    if not pieces:
        return pa.nulls(count, arrow_type), []
    order = np.full(count, -1, np.int64)
    rows = np.concatenate([rows for rows, _ in pieces])
    order[rows] = np.arange(len(rows))
    values = pa.concat_arrays([array for _, (array, _) in pieces]).take(from_numpy(order, nulls=order < 0))
    return values, [replace(flaw, rows=rows[flaw.rows]) for rows, (_, flaws) in pieces for flaw in flaws]
