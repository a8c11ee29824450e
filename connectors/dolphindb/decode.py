"""DolphinDB's wire objects as Arrow and Python values."""

import io
import struct
import uuid
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from ddbmigrate.connectors.dolphindb import compression, objects
from ddbmigrate.connectors.dolphindb.incoming import Garbled, Incoming
from ddbmigrate.mappings.buffers import Numbers, from_numpy, raw_values
from ddbmigrate.mappings.convert.layouts import byte_parts, from_byte_parts
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.stored import from_stored, stored_dtype, to_stored
from ddbmigrate.mappings.types import BOOL, DECIMAL_DIGITS, INT, LONG, STRING, SYMBOL, DdbType

_PLAIN_SCALARS = {BOOL.code: "<b", INT.code: "<i", LONG.code: "<q"}
_MAX_DEPTH = 16
_OBJECT_COST = 1024  # charged for each object, so that a flood of tiny ones is refused too


class Vector(Struct, frozen=True):
    """Text has not been checked for UTF-8, nor numbers for their range."""

    type: DdbType
    array: pa.Array

    def __len__(self) -> int:
        return len(self.array)

    def plain(self) -> list[Any]:
        """Python values: a time is its stored number, an id and text are `str`, and NULL text is empty."""
        if self.type.is_array:
            return [Vector(self.type.element, row.values).plain() for row in self.array]
        if self.type.family in ("bool", "decimal", "float"):
            return self.array.to_pylist()
        if self.type.family in ("text", "blob"):
            strings = self.array.dictionary_decode() if self.type == SYMBOL else self.array
            return [(item or b"").decode(errors="replace") for item in strings.view(pa.binary()).to_pylist()]
        if self.type.family == "id":
            return [item and str(uuid.UUID(bytes=item)) for item in self.array.to_pylist()]
        stored = to_stored(self.array, self.type).tolist()
        return [n if valid else None for n, valid in zip(stored, self.array.is_valid().tolist(), strict=True)]


class Mixed(Struct, frozen=True):
    """An IOTANY vector: row i is value `order[i]` of the parts laid end to end."""

    parts: list[Vector]
    order: pa.Array

    def __len__(self) -> int:
        return len(self.order)


class Table(Struct, frozen=True):
    columns: dict[str, Any]
    rows: int

    def records(self) -> list[dict[str, Any]]:
        columns = {name: as_list(c) for name, c in self.columns.items() if not isinstance(c, Mixed)}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def as_list(value: Any) -> list[Any]:
    """The server gives a scalar where a vector would have one element, and nothing where it has none."""
    if isinstance(value, Vector):
        return value.plain()
    return value if isinstance(value, list) else [] if value is None else [value]


class Decoder:
    """Reads one reply. A scalar becomes a plain value, an ANY vector a list, and a dictionary a dict."""

    def __init__(self, incoming: Incoming) -> None:
        self._incoming = incoming
        self._bases: dict[int, pa.Array] = {}

    def value(self, depth: int = 0) -> Any:
        code, form = self._incoming.unpack("BB")
        return self.body(code, form, depth)

    def body(self, code: int, form: int, depth: int = 0) -> Any:
        self._incoming.spend(_OBJECT_COST)
        if depth > _MAX_DEPTH:
            raise Garbled("it is nested too deeply")
        if form == objects.SCALAR:
            if code == objects.VOID:
                self._incoming.unpack("B")
                return None
            return self._scalar(code)
        if form in (objects.VECTOR, objects.PAIR):
            return self._vector(code, depth)
        if form == objects.SET:
            return self.value(depth + 1)
        if form == objects.DICTIONARY:
            keys, values = as_list(self.value(depth + 1)), as_list(self.value(depth + 1))
            if len(keys) != len(values):
                raise Garbled("a dictionary's keys and values differ in number")
            return dict(zip(map(str, keys), values, strict=True))
        if form == objects.TABLE:
            return self._table(depth)
        raise Garbled(f"it holds an object of the unknown form {form}")

    def _scalar(self, code: int) -> Any:
        """Most answers are a flag or a count, for which Arrow would take longer than the round trip."""
        if code == STRING.code:
            return self._incoming.until(b"\0")
        if (layout := _PLAIN_SCALARS.get(code)) is None:
            return self._typed(code, 1).plain()[0]
        (number,) = self._incoming.unpack(layout)
        if number == -(1 << 8 * struct.calcsize(layout) - 1):
            return None
        return bool(number) if code == BOOL.code else number

    def _table(self, depth: int) -> Table:
        rows, width = self._incoming.unpack("<II")
        self._incoming.spend(width * _OBJECT_COST)
        _, *names = (self._incoming.until(b"\0") for _ in range(width + 1))
        columns = {name: self.value(depth + 1) for name in names}
        if not all(isinstance(c, Vector | Mixed | list) and len(c) == rows for c in columns.values()):
            raise Garbled("a table's columns differ in length")
        return Table(columns, rows)

    def _vector(self, code: int, depth: int) -> Vector | Mixed | list[Any]:
        if code == objects.COMPRESSED:
            return self._decompressed(compression.read_vector(self._incoming))
        rows, _ = self._incoming.unpack("<II")
        if code == objects.VOID:
            self._incoming.spend(_OBJECT_COST * rows)  # It has no bytes, so only this bounds its length.
            return [None] * rows
        if code in (objects.ANY, objects.IOTANY):
            items = [self.value(depth + 1) for _ in range(rows)]
            return items if code == objects.ANY else _mixed(items)
        if code == objects.SYMBOL_WITH_BASE:
            return Vector(SYMBOL, self._symbols(rows))
        return self._typed(code, rows)

    def _decompressed(self, vector: compression.Unpacked) -> Vector:
        ddb_type = DdbType.from_code(vector.code)
        scale = struct.pack("<i", vector.scale) if ddb_type and ddb_type.family == "decimal" else b""
        stream = io.BytesIO(scale + vector.values.data)
        try:
            return Decoder(Incoming(stream.readinto))._typed(vector.code, vector.rows)
        except ConnectionResetError:
            raise Garbled("a compressed vector has fewer values than it says") from None

    def _typed(self, code: int, rows: int) -> Vector:
        if (ddb_type := DdbType.from_code(code)) is None:
            raise Garbled(f"it holds values of the unknown type {code}")
        if ddb_type.family == "decimal":
            ddb_type = replace(ddb_type, scale=self._incoming.unpack("<I")[0])
            if ddb_type.scale > DECIMAL_DIGITS[ddb_type.name]:
                raise Garbled(f"it holds a {ddb_type.name} of scale {ddb_type.scale}")
        if ddb_type.is_array:
            array = self._arrays(ddb_type.element, rows)
        elif ddb_type.family == "text":
            array = _empty_as_null(self._incoming.strings(rows), pa.string())
            array = pc.dictionary_encode(array) if ddb_type == SYMBOL else array
        elif ddb_type.family == "blob":
            array = _empty_as_null(self._incoming.blobs(rows), pa.binary())
        else:
            array = _fixed_width(self._incoming.numbers(rows * ddb_type.width, np.uint8), ddb_type)
        return Vector(ddb_type, array)

    def _symbols(self, rows: int) -> pa.Array:
        number, size = self._incoming.unpack("<iI")
        if size or number not in self._bases:
            self._bases[number] = _empty_as_null(self._incoming.strings(size), pa.string())
        base, codes = self._bases[number], self._incoming.numbers(rows, np.int32)
        if rows and codes.view(np.uint32).max() >= len(base):
            raise Garbled("a symbol's code is outside its base")
        if base.null_count == 1 and not base[0].is_valid:
            nulls = codes == 0
            codes -= ~nulls
            return pa.DictionaryArray.from_arrays(from_numpy(codes, nulls=nulls), base[1:], safe=False)
        return pc.dictionary_encode(base).take(from_numpy(codes))

    def _arrays(self, element: DdbType, rows: int) -> pa.Array:
        counts, data = [np.zeros(1, np.uint8)], [np.empty(0, np.uint8)]
        while rows:
            block_rows, count_width = self._incoming.unpack("<HBx")
            if not 0 < block_rows <= rows or count_width not in (1, 2, 4):
                raise Garbled("a block of an array vector has an impossible header")
            counts.append(self._incoming.numbers(block_rows, f"<u{count_width}"))
            data.append(self._incoming.numbers(int(counts[-1].sum()) * element.width, np.uint8))
            rows -= block_rows
        offsets = np.cumsum(np.concatenate(counts), dtype=np.int32)
        return pa.ListArray.from_arrays(from_numpy(offsets), _fixed_width(np.concatenate(data), element))


def _empty_as_null(binary: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    offsets, data = byte_parts(binary)
    return from_byte_parts(offsets, data, arrow_type, offsets[1:] == offsets[:-1])


def _fixed_width(data: Numbers, ddb_type: DdbType) -> pa.Array:
    if ddb_type.width < 16:
        return from_stored(data.view(stored_dtype(ddb_type)), ddb_type)
    words = data.view(np.uint64).reshape(-1, 2)
    is_id = ddb_type.family == "id"
    nulls = (words[:, 0] == 0) & (words[:, 1] == (0 if is_id else objects.DECIMAL128_NULL[1]))
    return from_numpy(objects.reverse_ids(words) if is_id else words, ddb_type.arrow, nulls)


def _mixed(items: list[Any]) -> Mixed:
    """The first vector has the numbers of rows and parts, then each row's position, then its type."""
    if not items:
        return Mixed([], pa.array([], pa.int64()))
    if not all(isinstance(item, Vector) for item in items) or items[0].type != INT:
        raise Garbled("an IOTANY vector has no index")
    index, parts = raw_values(items[0].array, np.int32), items[1:]
    if len(index) < 2 or len(index) != 2 + 2 * int(index[0]):
        raise Garbled("an IOTANY vector's index has the wrong length")
    positions, codes = index[2:].reshape(2, -1).astype(np.int64)
    order = np.full(len(codes), -1)
    start = 0
    for part in parts:
        chosen = (codes == part.type.code) & (positions >= 0) & (positions < len(part))
        order[chosen] = positions[chosen] + start
        start += len(part)
    present = codes != objects.VOID
    if (order[present] < 0).any() or (np.bincount(order[present]) > 1).any():
        raise Garbled("an IOTANY vector's index does not match its values")
    return Mixed(parts, from_numpy(order, nulls=~present))
