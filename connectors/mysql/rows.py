"""Streams a result from the socket into Arrow batches, in bounded memory."""

import struct
import time
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from pymysql.constants import FIELD_TYPE, FLAG
from pymysql.err import raise_mysql_exception

from ddbmigrate.connectors.mysql import kernels
from ddbmigrate.connectors.mysql.connection import Connection, Field
from ddbmigrate.connectors.source import Batch, SourceColumn
from ddbmigrate.connectors.sql.values import INVALID_DATE, Parsed, batch_of, changed_type, exact, flaw
from ddbmigrate.mappings.buffers import Numbers, from_numpy, pooled
from ddbmigrate.mappings.errors import SourceError

_FULL_PACKET = 0xFFFFFF  # a packet of this length continues in the next
_BUFFER_BYTES = 12 << 20  # less than a full packet, so that `decode_rows` never meets one
_SIP_BYTES = 64 << 10
_END, _ERROR = 0xFE, 0xFF
_LAYOUTS = {
    FIELD_TYPE.TINY: 1,
    FIELD_TYPE.SHORT: 2,
    FIELD_TYPE.YEAR: 2,
    FIELD_TYPE.INT24: 4,
    FIELD_TYPE.LONG: 4,
    FIELD_TYPE.FLOAT: 4,
    FIELD_TYPE.LONGLONG: 8,
    FIELD_TYPE.DOUBLE: 8,
    FIELD_TYPE.DATE: kernels.DATE,
    FIELD_TYPE.NEWDATE: kernels.DATE,
    FIELD_TYPE.DATETIME: kernels.DATETIME,
    FIELD_TYPE.TIMESTAMP: kernels.DATETIME,
    FIELD_TYPE.TIME: kernels.TIME,
    FIELD_TYPE.BIT: kernels.BITS,
}


def _layout(field: Field, column: SourceColumn) -> int:
    declared = column.arrow_type
    if field.code == FIELD_TYPE.NEWDECIMAL and pa.types.is_decimal(declared):
        is_short = declared.precision <= 18 and declared.scale == field.scale
        return kernels.DECIMAL if is_short else kernels.BYTES
    return _LAYOUTS.get(field.code, kernels.BYTES)


def _bytes(data: Numbers, cells: Numbers, states: Numbers) -> pa.Array:
    offsets = np.zeros(len(cells) + 1, np.int32)
    np.cumsum(cells.astype(np.int32), out=offsets[1:])
    gathered = pa.allocate_buffer(int(offsets[-1]))
    kernels.gather(data, cells, offsets, np.frombuffer(gathered, np.uint8))
    validity = from_numpy(states == kernels.VALUE).buffers()[1] if states.any() else None
    return pa.Array.from_buffers(pa.binary(), len(cells), [validity, pa.py_buffer(offsets), gathered])


def _shown_date(packed: bytes, field: Field) -> str:
    year, month, day, hour, minute, second, micros = struct.unpack("<H5BI", packed.ljust(11, b"\0")[:11])
    date = f"{year:04}-{month:02}-{day:02}"
    if _LAYOUTS[field.code] == kernels.DATE:
        return date
    fraction = f".{micros:06}"[: field.scale + 1] if field.scale else ""
    return f"{date} {hour:02}:{minute:02}:{second:02}{fraction}"


def _fixed(cells: Numbers, field: Field, layout: int, declared: pa.DataType) -> tuple[Numbers, pa.DataType]:
    """A copy of the cells in the layout of an Arrow type."""
    if layout == kernels.DECIMAL:
        return np.stack([cells, cells >> 63], axis=1), declared
    if layout == kernels.DATE:
        return cells.astype(np.int32), pa.date32()
    if layout == kernels.DATETIME:
        return cells.copy(), pa.timestamp("us", getattr(declared, "tz", None))
    if layout == kernels.TIME:
        return cells.copy(), pa.duration("us")
    if layout == kernels.BITS:
        return cells.copy(), pa.uint64()
    is_float = field.code in (FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE)
    dtype = np.dtype(f"{'f' if is_float else 'u' if field.flags & FLAG.UNSIGNED else 'i'}{layout}")
    return cells.astype(f"i{layout}"), pa.from_numpy_dtype(dtype)


def _column(data: Numbers, cells: Numbers, states: Numbers, field: Field, column: SourceColumn) -> Parsed:
    layout = _layout(field, column)
    if layout == kernels.BYTES:
        return exact(_bytes(data, cells, states), column)
    flaws, nulls = [], states != kernels.VALUE if states.any() else None
    if nulls is not None and len(unfit := np.flatnonzero(states == kernels.UNFIT)):
        packed = [data[cell >> 32 :][: cell & 0xFFFFFFFF].tobytes() for cell in cells[unfit].tolist()]
        if layout not in (kernels.DATE, kernels.DATETIME):
            raise changed_type(column, repr(packed[0]))
        flaws.append(flaw(*INVALID_DATE, unfit, [_shown_date(value, field) for value in packed]))
        cells[unfit] = 0
    return exact(from_numpy(*_fixed(cells, field, layout, column.arrow_type), nulls), column)[0], flaws


def _large_packet(connection: Connection, begun: Numbers) -> Numbers:
    """The rest of a row that outgrew the buffer, as one header, its whole payload and slack."""
    packet, size = bytearray(begun), int.from_bytes(begun[:3], "little")
    missing = 4 + size - len(packet)
    while True:
        packet += _received(connection, missing)
        if size < _FULL_PACKET:
            packet += bytes(kernels.SLACK)
            return np.frombuffer(packet, np.uint8)
        missing = size = int.from_bytes(_received(connection, 4)[:3], "little")


def _received(connection: Connection, size: int) -> bytearray:
    rest = memoryview(content := bytearray(size))
    while rest:
        rest = rest[connection.receive(rest) :]
    return content


class _Decoder:
    """Holds the cells of one batch."""

    def __init__(self, fields: Sequence[Field], columns: Sequence[SourceColumn], capacity: int) -> None:
        self._fields, self._columns = fields, columns
        self._layouts = np.array([_layout(*pair) for pair in zip(fields, columns, strict=True)], np.int64)
        self._scales = np.array([field.scale for field in fields], np.int64)
        self._cells = pooled((len(fields), capacity), np.int64)
        self._states = pooled((len(fields), capacity), np.uint8)
        self.rows = 0

    def decode(self, data: Numbers, start: int, filled: int, joined: bool = False) -> tuple[int, int]:
        start, self.rows, outcome = kernels.decode_rows(
            data, start, filled, joined, self._layouts, self._scales, self._cells, self._states, self.rows
        )
        if outcome == kernels.NOT_A_ROW and data[start + 4] == _ERROR:
            raise_mysql_exception(data[start + 4 : filled].tobytes())
        if outcome == kernels.MALFORMED or (outcome == kernels.NOT_A_ROW and data[start + 4] != _END):
            raise SourceError("the server sent a malformed row", remedy="Connect to it without any proxy.")
        return start, outcome

    def take(self, data: Numbers, names: Sequence[str]) -> Batch:
        rows, self.rows = self.rows, 0
        place_of = {column.name: place for place, column in enumerate(self._columns)}
        places = [place_of[name] for name in names]
        parsed = [
            _column(
                data, self._cells[at, :rows], self._states[at, :rows], self._fields[at], self._columns[at]
            )
            for at in places
        ]
        return batch_of([self._columns[at] for at in places], parsed)


def batches(
    connection: Connection,
    statement: str,
    columns: Sequence[SourceColumn],
    names: Sequence[str],
    batch_bytes: int,
) -> Iterator[Batch]:
    """The named ones of a statement's columns. Only the server's end-of-rows packet ends them."""
    with connection.executed(statement) as fields:
        if len(fields) != len(columns):
            raise SourceError("the query's columns have changed", "--query", "Run again.")
        size = min(max(batch_bytes, 1024), _BUFFER_BYTES)
        data = pooled((size + kernels.SLACK,), np.uint8)
        # An odd capacity keeps the columns' cells from competing for the same cache lines.
        decoder = _Decoder(fields, columns, size // (8 * len(columns)) | 1)
        room = data.data[:size]
        start = filled = 0
        while True:
            start, outcome = decoder.decode(data, start, filled)
            if outcome == kernels.NEEDS_BYTES and filled < size:
                received = connection.receive(room[filled:])
                filled += received
                if received < _SIP_BYTES < filled < size and not connection.is_encrypted:
                    time.sleep(0.0005)  # waking for each of the server's small writes costs both sides
                continue
            if decoder.rows:
                yield decoder.take(data, names)
            if outcome == kernels.NOT_A_ROW:
                return
            if start == 0:
                large = _large_packet(connection, data[:filled])
                decoder.decode(large, 0, len(large) - kernels.SLACK, joined=True)
                yield decoder.take(large, names)
                start = filled
            data[: filled - start] = data[start:filled]
            start, filled = 0, filled - start
