"""A statement's rows as Arrow batches. Numbers and times come in binary, and the rest as text."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.postgresql.connection import Connection
from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.connectors.sql import cells as c
from ddbmigrate.connectors.sql import row_kernels as kernels
from ddbmigrate.connectors.sql.values import Parsed, changed_type, exact
from ddbmigrate.mappings.buffers import Numbers, from_numpy
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.records import replace

_BYTEA, _NUMERIC, _DATE, _TIME, _TIMESTAMP, _TIMESTAMPTZ = 17, 1700, 1082, 1083, 1114, 1184
# By type id, the Arrow type that has the same layout.
_FIXED = {
    16: pa.bool_(),
    21: pa.int16(),
    23: pa.int32(),
    20: pa.int64(),
    700: pa.float32(),
    701: pa.float64(),
    _DATE: pa.date32(),
    _TIME: pa.duration("us"),
    _TIMESTAMP: pa.timestamp("us"),
    _TIMESTAMPTZ: pa.timestamp("us", "UTC"),
}
_SPECIAL_NUMERICS = {b"\xc0\0": "NaN", b"\xd0\0": "Infinity", b"\xf0\0": "-Infinity"}
# In days: PostgreSQL's epoch from 1970, the years 1 and 10000 from that epoch, and 400 years.
_EPOCH, _FIRST, _END, _CYCLE = 10_957, -730_119, 2_921_940, 146_097
_DAY = 86_400 * 10**6


def _binary_type(column: SourceColumn) -> int | None:
    """Return the id of the type that the column must arrive as in binary, or None to have it as text."""
    declared = column.arrow_type
    if pa.types.is_decimal(declared):
        return _NUMERIC if declared.precision <= 18 else None
    if pa.types.is_timestamp(declared):
        return _TIMESTAMPTZ if declared.tz else _TIMESTAMP
    found = (oid for oid, same in _FIXED.items() if same == declared)
    return _BYTEA if declared == pa.binary() else next(found, None)


def _layout(oid: int | None) -> int:
    if oid in _FIXED:
        return max(_FIXED[oid].bit_width // 8, 1)
    return kernels.DECIMAL if oid == _NUMERIC else kernels.BYTES


def _printed_instant(value: int, per_day: int) -> str:
    """Print a date or timestamp outside the years 1 to 9999 as the server would."""
    if abs(value) >= (2**31 if per_day == 1 else 2**63) - 1:
        return "infinity" if value > 0 else "-infinity"
    cycles, rest = divmod(value, _CYCLE * per_day)
    text = str(np.datetime64("2000-01-01") + np.timedelta64(rest, "D" if per_day == 1 else "us"))
    year, text = int(text[:4]) + 400 * cycles, text[4:].replace("T", " ")
    text = text if per_day == 1 else text.rstrip("0").rstrip(".")
    return f"{year}{text}" if year > 0 else f"{1 - year:04}{text} BC"


def _flaws(printed: Mapping[int, str], column: SourceColumn) -> list[Flaw]:
    """Flag the values, by row, just as they would be flagged had they come as text."""
    _, flaws = exact(pa.array(printed.values(), pa.string()), column)
    rows = np.fromiter(printed, np.int64)
    return [replace(flaw, rows=rows[flaw.rows]) for flaw in flaws]


class Rows(c.RowStream):
    def __init__(
        self, connection: Connection, statement: str, columns: Sequence[SourceColumn], batch_bytes: int
    ) -> None:
        self._connection, self._types = connection, [_binary_type(column) for column in columns]
        layouts = [_layout(oid) for oid in self._types]
        scales = [getattr(column.arrow_type, "scale", 0) for column in columns]
        super().__init__(connection.stream, connection.is_encrypted, columns, layouts, scales, batch_bytes)
        connection.send(statement, [oid is not None for oid in self._types])

    def decode(self, data: Numbers, start: int, filled: int) -> tuple[int, int]:
        while True:
            start, outcome = self.run_loop(kernels.postgres_rows, data, start, filled)
            if outcome == kernels.MALFORMED:
                raise c.malformed_row()
            if outcome != kernels.NOT_A_ROW:
                return start, outcome
            kind, end = (
                bytes(data[start : start + 1]),
                start + 1 + int.from_bytes(data[start + 1 : start + 5]),
            )
            found = self._connection.handle(kind, data[start + 5 : end].tobytes())
            for column, wanted, oid in zip(self.columns, self._types, found, strict=False):
                if wanted not in (None, oid):
                    raise changed_type(column, f"its type's id is now {oid}")
            if kind == b"Z":  # ready for another query
                return end, outcome
            start = end

    def decode_large(self, begun: Numbers) -> Numbers:
        size = 1 + int.from_bytes(begun[1:5])
        data = np.frombuffer(
            bytearray(begun) + self.received(size - len(begun)) + bytes(kernels.SLACK), np.uint8
        )
        self.decode(data, 0, size)
        return data

    def column(self, data: Numbers, cells: Numbers, states: Numbers, place: int) -> Parsed:
        column, oid, layout = self.columns[place], self._types[place], self.layouts[place]
        nulls, printed = states != kernels.VALUE, {}
        if layout == kernels.BYTES:
            return c.from_bytes(data, cells, nulls if nulls.any() else None, column)
        if oid == _NUMERIC:
            unfit = c.unfit_values(data, cells, states)
            printed = {row: _SPECIAL_NUMERICS.get(value[4:6], "") for row, value in unfit.items()}
            if "" in printed.values() or not c.has_digits(cells, column.arrow_type.precision):
                raise changed_type(column, "it has more digits")
            values, arrow_type = c.as_decimals(cells), column.arrow_type
        else:
            values, arrow_type = c.narrowed(cells, layout), _FIXED[oid or 0]
        if oid in (_DATE, _TIMESTAMP, _TIMESTAMPTZ):
            per_day = 1 if oid == _DATE else _DAY
            if values.min() < _FIRST * per_day or values.max() >= _END * per_day:
                outside = np.flatnonzero((values < _FIRST * per_day) | (values >= _END * per_day))
                printed = {row: _printed_instant(int(values[row]), per_day) for row in outside.tolist()}
                values[outside], nulls[outside] = 0, True
            values += _EPOCH * per_day
        array = exact(
            from_numpy(values.view(np.bool_) if layout == 1 else values, arrow_type, nulls), column
        )[0]
        return array, _flaws(printed, column) if printed else []
