"""Parquet's page headers and footer are Thrift structs in the compact protocol, which this writes."""

from typing import Any

# A struct's values by the numbers of their fields, which rise by at most 15. None leaves a field out.
Fields = dict[int, Any]

_TRUE, _FALSE, _BYTE, _I32, _I64, _BINARY, _LIST, _STRUCT = 1, 2, 3, 5, 6, 8, 9, 12
_LONG_LIST = 15


class Byte(int):
    """This number is stored in 8 bits. A plain `int` has 32."""


class Long(int):
    """This number is stored in 64 bits."""


def varint(number: int) -> bytes:
    """Return a number that is not negative in groups of seven bits, the lowest first."""
    groups = []
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*groups, number])


def struct(fields: Fields) -> bytes:
    encoded, last = bytearray(), 0
    for number, value in fields.items():
        if value is not None:
            kind, content = _typed(value)
            encoded.append(number - last << 4 | kind)
            encoded += content
            last = number
    encoded.append(0)
    return bytes(encoded)


def _typed(value: Any) -> tuple[int, bytes]:
    """Return the number of a value's type, and its bytes. An empty list counts as one of structs."""
    kind = type(value)
    if kind is int or kind is Long:
        return _I32 if kind is int else _I64, varint(value << 1 ^ value >> 63)
    if kind is dict:
        return _STRUCT, struct(value)
    if kind is bool:
        return _TRUE if value else _FALSE, b""
    if kind is Byte:
        return _BYTE, bytes([value])
    if kind is list:
        items = list(map(_typed, value))
        head = bytes([min(len(items), _LONG_LIST) << 4 | (items[0][0] if items else _STRUCT)])
        length = varint(len(items)) if len(items) >= _LONG_LIST else b""
        return _LIST, b"".join([head, length, *(content for _, content in items)])
    content = value.encode() if kind is str else value
    return _BINARY, varint(len(content)) + content
