"""Columns of text from the Python values that row-wise libraries give."""

import contextlib
import datetime
import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.files.inference.profile import LISTS, NUMBERS, STRINGS
from ddbmigrate.connectors.source import Batch
from ddbmigrate.mappings.buffers import Mask, Numbers, from_numpy
from ddbmigrate.mappings.names import unique_names

MAX_DEPTH = 100
Column = tuple[pa.Array, dict[bytes, bytes] | None]


class Flat(Struct, frozen=True):
    """Records without nesting, with a column for each key, in the form that the scan wants."""

    rows: int
    columns: dict[str, Column]


def spans(data: bytes, starts: Numbers, stops: Numbers, nulls: Mask) -> pa.Array:
    """Return the text between ascending positions, which is not checked to be UTF-8."""
    edges = np.empty(2 * len(starts), np.int32)
    edges[::2], edges[1::2] = starts, stops
    with_gaps = pa.StringArray.from_buffers(len(edges) - 1, pa.py_buffer(edges), pa.py_buffer(data))
    return with_gaps.take(from_numpy(np.arange(0, len(edges), 2, dtype=np.int32), nulls=nulls))


class Number(str):
    """A number as its file spells it, with no digit lost."""

    __slots__ = ()


class Bare(str):
    """Text from a format without types, which may therefore be a number."""

    __slots__ = ()


def to_json(value: Any, depth: int = 0) -> str:
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        return "{" + ",".join(f"{to_json(k)}:{to_json(v, depth + 1)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(to_json(item, depth + 1) for item in value) + "]"
    if isinstance(value, Number):
        return value
    return json.dumps(value, ensure_ascii=False, default=text_of)


def _duration(value: datetime.timedelta) -> str:
    microseconds = abs(value) // datetime.timedelta(microseconds=1)
    seconds = f"{microseconds // 10**6}.{microseconds % 10**6:06}".rstrip("0").rstrip(".")
    return f"{'-' if value.days < 0 else ''}PT{seconds}S"


def _time(value: datetime.datetime | datetime.time) -> str:
    whole_milliseconds = value.microsecond and not value.microsecond % 1000
    return value.isoformat(timespec="milliseconds" if whole_milliseconds else "auto").replace("T", " ")


_WRITERS: dict[type, Callable[[Any], str]] = {
    bool: lambda value: "true" if value else "false",
    bytes: lambda value: f"0x{value.hex()}",
    dict: to_json,
    list: to_json,
    datetime.datetime: _time,
    datetime.time: _time,
    datetime.timedelta: _duration,
}


def text_of(value: Any) -> str:
    return _WRITERS.get(type(value), str)(value)


def kinds_in(values: Sequence[Any]) -> set[type]:
    return set(map(type, values)) - {type(None)}


def column_of(values: Sequence[Any], kinds: set[type]) -> Column:
    """Return the text, and the metadata that tells inference what the format knew of it."""
    if kinds == {bytes}:
        return pa.array(values, pa.binary()), None
    said = None if kinds.isdisjoint((float, Number)) else NUMBERS
    if kinds <= {str, Number, Bare}:
        return pa.array(values, pa.string()), STRINGS if kinds == {str} else said
    if kinds == {int}:
        with contextlib.suppress(OverflowError):
            return pa.array(values, pa.int64()).cast(pa.string()), None
    if kinds <= {int, float, Number}:
        return pa.array([None if value is None else f"{value}" for value in values], pa.string()), said
    text = pa.array([None if value is None else text_of(value) for value in values], pa.string())
    if kinds == {list} and kinds_in(list(itertools.chain(*filter(None, values)))) <= {Number, int, float}:
        return text, LISTS
    return text, STRINGS if kinds & {dict, list} else said


def batch_of(names: Sequence[str], columns: Sequence[Column]) -> Batch:
    fields = [
        pa.field(name, values.type, metadata=metadata)
        for name, (values, metadata) in zip(unique_names(names), columns, strict=True)
    ]
    return Batch(pa.record_batch([values for values, _ in columns], schema=pa.schema(fields)))
