"""BSON whose documents all have the first one's keys and no nesting, read a column at a time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.connectors.files.formats.cells import Column, Flat, spans
from ddbmigrate.connectors.files.formats.documents import MAX_KEYS, KeyNames
from ddbmigrate.connectors.files.inference.profile import NUMBERS, PARSED, STRINGS, Form
from ddbmigrate.mappings.buffers import Mask, Numbers, from_numpy

_DOUBLE, _STRING, _ID, _BOOL, _TIME, _NULL, _INT32, _INT64 = 1, 2, 7, 8, 9, 10, 16, 18
_SIZES = {_DOUBLE: 8, _STRING: 4, _ID: 12, _BOOL: 1, _TIME: 8, _NULL: 0, _INT32: 4, _INT64: 8}
_SIZE_OF_TYPE = np.array([_SIZES.get(code, -1) for code in range(256)])
_YEAR_1000, _YEAR_10000 = np.array(["1000", "10000"], "M8[ms]").view(np.int64)
_PADDING = bytes(12)  # lets a value of any size be read at a null


def read_flat(block: bytes, bounds: list[int], names: KeyNames) -> Flat | None:
    """`bounds` are where each document starts, and the last ends. None if any differs or is damaged."""
    block += _PADDING
    data, edges = np.frombuffer(block, np.uint8), np.array(bounds)
    at, last = edges[:-1] + 4, edges[1:] - 1
    places: dict[str, tuple[Numbers, Numbers, Numbers]] = {}  # the types of its values, their starts and ends
    while at[0] < last[0]:
        name = block[at[0] + 1 : block.find(b"\0", at[0] + 1) + 1]
        types, starts = data.take(at), at + 1 + len(name)
        if len(places) == MAX_KEYS or (starts > last).any():
            return None
        sizes, is_string = _SIZE_OF_TYPE.take(types), types == _STRING
        if sizes.min() < 0 or (_values(block, at + 1, f"S{len(name)}") != name).any():
            return None
        at = starts + sizes + _values(block, starts, "<u4") * is_string
        if (at > last).any() or (is_string & ((at == starts + 4) | (data.take(at - 1) != 0))).any():
            return None
        key = name[:-1].decode(errors="replace")
        if key.encode() != name[:-1] or key in places or key == "$ref":  # that makes a document a reference
            return None
        places[key] = types, starts, at
    if (at != last).any() or data.take(last).any():
        return None
    try:
        each = zip(places.items(), names.forms(places), strict=True)
        columns = {
            key: column for (key, own), form in each if (column := _column(block, *own, form is Form.TYPED))
        }
    except pa.ArrowInvalid:
        return None
    return Flat(len(at), columns) if len(columns) == len(places) else None


def _values(block: bytes, starts: Numbers, dtype: str) -> Numbers:
    at_every_byte: Numbers = np.ndarray(len(block) - np.dtype(dtype).itemsize + 1, dtype, block, strides=(1,))
    return at_every_byte[starts]


def _column(block: bytes, types: Numbers, starts: Numbers, stops: Numbers, is_typed: bool) -> Column | None:
    nulls = types == _NULL
    kinds = set(np.flatnonzero(np.bincount(types)).tolist()) - {_NULL}
    if kinds == {_STRING}:
        text = spans(block, np.where(nulls, starts, starts + 4), np.where(nulls, starts, stops - 1), nulls)
        text.validate(full=True)
        return text, STRINGS
    if kinds == {_ID}:
        digits = _values(block, starts, "V12").tobytes().hex().encode()
        edges = np.arange(len(starts) + 1) * 24
        return spans(digits, edges[:-1], edges[1:], nulls), STRINGS
    if kinds <= {_INT32, _INT64}:
        whole = np.where(types == _INT32, _values(block, starts, "<i4"), _values(block, starts, "<i8"))
        numbers = from_numpy(whole * ~nulls, nulls=nulls)
        return (numbers, PARSED) if is_typed and kinds else (numbers.cast(pa.string()), None)
    if kinds == {_DOUBLE}:
        doubles = np.where(nulls, 0, _values(block, starts, "<f8"))
        if is_typed and np.abs(doubles).max() < 2**53:
            return from_numpy(doubles, nulls=nulls), NUMBERS
        return pa.array(list(map(repr, doubles.tolist())), pa.string(), nulls), NUMBERS
    if kinds == {_BOOL} and (flags := _values(block, starts, "u1") * ~nulls).max() <= 1:
        return from_numpy(flags == 1, nulls=nulls).cast(pa.string()), None
    return _times(_values(block, starts, "<i8") * ~nulls, nulls, is_typed) if kinds == {_TIME} else None


def _times(milliseconds: Numbers, nulls: Mask, is_typed: bool) -> Column | None:
    if milliseconds.min() < _YEAR_1000 or milliseconds.max() >= _YEAR_10000:
        return None
    if is_typed:
        return from_numpy(milliseconds, pa.timestamp("ms", "UTC"), nulls), PARSED
    text = from_numpy(milliseconds, pa.timestamp("ms"), nulls).cast(pa.string())
    return pc.binary_join_element_wise(pc.binary_replace_slice(text, 10, 11, "T"), "Z", ""), None
