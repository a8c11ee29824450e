"""A prepared statement's rows as Arrow batches."""

import struct
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pymysql.constants import FIELD_TYPE, FLAG
from pymysql.err import raise_mysql_exception

from ddbmigrate.connectors.mysql.connection import Connection, Field
from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.connectors.sql import cells as c
from ddbmigrate.connectors.sql import row_kernels as kernels
from ddbmigrate.connectors.sql.values import INVALID_DATE, Parsed, changed_type, exact, flaw
from ddbmigrate.mappings.buffers import Numbers, from_numpy
from ddbmigrate.mappings.errors import SourceError

_FULL_PACKET = 0xFFFFFF  # a packet of this length continues in the next
_END, _ERROR = 0xFE, 0xFF
_UNITS = {scale: unit for unit, scale in c.SCALES.items()}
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


def _scale(field: Field, column: SourceColumn) -> int:
    """Return the digits after the point that a decimal or a time is counted in."""
    if _LAYOUTS.get(field.code) != kernels.DATETIME:
        return field.scale
    declared = c.SCALES.get(getattr(column.arrow_type, "unit", ""), 6)
    return declared if field.scale <= declared else 6


def _shown_date(packed: bytes, field: Field) -> str:
    year, month, day, hour, minute, second, micros = struct.unpack("<H5BI", packed.ljust(11, b"\0")[:11])
    date = f"{year:04}-{month:02}-{day:02}"
    if _LAYOUTS[field.code] == kernels.DATE:
        return date
    fraction = f".{micros:06}"[: field.scale + 1] if field.scale else ""
    return f"{date} {hour:02}:{minute:02}:{second:02}{fraction}"


def _arrow_type(field: Field, layout: int, scale: int, declared: pa.DataType) -> pa.DataType:
    """Return the type whose values the cells hold."""
    if layout == kernels.DATETIME:
        return pa.timestamp(_UNITS[scale], getattr(declared, "tz", None))
    if layout > kernels.BYTES:
        return {kernels.DATE: pa.date32(), kernels.TIME: pa.duration("us"), kernels.BITS: pa.uint64()}[layout]
    if field.code in (FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE):
        return pa.float32() if layout == 4 else pa.float64()
    return pa.type_for_alias(f"{'uint' if field.flags & FLAG.UNSIGNED else 'int'}{8 * layout}")


def _packet_size(data: Numbers | bytearray) -> int:
    """Return the bytes of the packet that the data begins with, its header included."""
    return 4 + int.from_bytes(data[:3], "little")


class Rows(c.RowStream):
    def __init__(
        self,
        connection: Connection,
        fields: Sequence[Field],
        columns: Sequence[SourceColumn],
        batch_bytes: int,
        replies: int,
    ) -> None:
        """After the rows come so many `replies`, of one packet each, to statements sent ahead."""
        if len(fields) != len(columns):
            raise SourceError("the query's columns have changed", "--query", "Run again.")
        layouts, scales = (list(map(each, fields, columns)) for each in (_layout, _scale))
        super().__init__(connection.stream, connection.is_encrypted, columns, layouts, scales, batch_bytes)
        self._fields, self._replies = fields, replies

    def decode(self, data: Numbers, start: int, filled: int, joined: bool = False) -> tuple[int, int]:
        start, outcome = self.run_loop(kernels.mysql_rows, data, start, filled, joined)
        if outcome == kernels.NOT_A_ROW and data[start + 4] == _ERROR:
            raise_mysql_exception(data[start:][4 : _packet_size(data[start:])].tobytes())
        if outcome == kernels.MALFORMED or (outcome == kernels.NOT_A_ROW and data[start + 4] != _END):
            raise c.malformed_row()
        if outcome == kernels.NOT_A_ROW:
            self._check_replies(bytearray(data[start:filled]))
        return start, outcome

    def _check_replies(self, arrived: bytearray) -> None:
        """Pass over the packet that ends the rows, receive the replies, and raise any error among them."""
        for _ in range(self._replies):
            del arrived[: _packet_size(arrived)]
            arrived += self.received(max(4 - len(arrived), 0))
            arrived += self.received(max(_packet_size(arrived) - len(arrived), 0))
            if arrived[4] == _ERROR:
                raise_mysql_exception(bytes(arrived[4:]))

    def decode_large(self, begun: Numbers) -> Numbers:
        """The row's packets are joined, as one header and its whole payload."""
        packet, size = bytearray(begun), int.from_bytes(begun[:3], "little")
        packet += self.received(4 + size - len(packet))
        while size == _FULL_PACKET:
            size = int.from_bytes(self.received(4)[:3], "little")
            packet += self.received(size)
        packet += bytes(kernels.SLACK)
        data = np.frombuffer(packet, np.uint8)
        self.decode(data, 0, len(data) - kernels.SLACK, joined=True)
        return data

    def column(self, data: Numbers, cells: Numbers, states: Numbers, place: int) -> Parsed:
        field, column, layout = self._fields[place], self.columns[place], int(self.layouts[place])
        flaws, nulls = [], states != kernels.VALUE if np.count_nonzero(states) else None
        if layout == kernels.BYTES:
            return c.from_bytes(data, cells, nulls, column)
        if nulls is not None and (unfit := c.unfit_values(data, cells, states)):
            if layout not in (kernels.DATE, kernels.DATETIME):
                raise changed_type(column, repr(next(iter(unfit.values()))))
            flaws.append(flaw(*INVALID_DATE, unfit, [_shown_date(value, field) for value in unfit.values()]))
        if layout == kernels.DECIMAL:
            return from_numpy(c.as_decimals(cells), column.arrow_type, nulls), flaws
        kind = _arrow_type(field, layout, int(self.scales[place]), column.arrow_type)
        return exact(from_numpy(c.narrowed(cells, kind.byte_width), kind, nulls), column)[0], flaws
