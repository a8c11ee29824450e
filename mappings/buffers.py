"""Views between Arrow and numpy that keep values and nulls apart, and copy only where they must."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

Numbers = npt.NDArray[Any]
Mask = npt.NDArray[np.bool_]
Positions = npt.NDArray[np.int64]
_RUN = 8192
_CACHED_VALUES = 1 << 16


def _bits(buffer: pa.Buffer, offset: int, length: int) -> Mask:
    packed = np.frombuffer(buffer, np.uint8)[offset // 8 :]
    skip = offset % 8
    return np.unpackbits(packed, count=skip + length, bitorder="little")[skip:].view(np.bool_)


def _bitmap(mask: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


def pooled(shape: int | tuple[int, ...], dtype: npt.DTypeLike) -> Numbers:
    """Uninitialised, from Arrow's pool, which reuses the pages that numpy would have cleared afresh."""
    count = math.prod(shape) if isinstance(shape, tuple) else shape
    return np.ndarray(shape, dtype, pa.allocate_buffer(count * np.dtype(dtype).itemsize))


def consecutive(start: int, count: int, dtype: npt.DTypeLike) -> Numbers:
    """Return so many whole numbers from `start` on, several times as fast as `arange`."""
    firsts = np.arange(start, start + count, _RUN, dtype=dtype)
    steps = np.arange(min(count, _RUN), dtype=dtype)
    return np.add.outer(firsts, steps, out=pooled((len(firsts), len(steps)), dtype)).reshape(-1)[:count]


def null_mask(array: pa.Array) -> Mask:
    """True where the array is null."""
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count > 0)
    return ~_bits(array.buffers()[0], array.offset, len(array))


def raw_values(array: pa.Array, dtype: npt.DTypeLike) -> Numbers:
    """Return the values of a fixed-width array, read-only. What lies under a null is arbitrary."""
    if len(array) == 0:
        return np.empty(0, dtype)
    if pa.types.is_boolean(array.type):
        return _bits(array.buffers()[1], array.offset, len(array)).view(dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * np.dtype(dtype).itemsize)


def true_mask(array: pa.Array) -> Mask:
    """True where a boolean array is true; a null counts as false."""
    values = raw_values(array, np.bool_)
    return values & ~null_mask(array) if array.null_count else values


def from_numpy(values: Numbers, arrow_type: pa.DataType | None = None, nulls: Mask | None = None) -> pa.Array:
    """Wrap values that already have the layout of a fixed-width Arrow type (by default, their own)."""
    arrow_type = arrow_type or pa.from_numpy_dtype(values.dtype)
    validity = _bitmap(~nulls) if nulls is not None and nulls.any() else None
    data = _bitmap(values) if pa.types.is_boolean(arrow_type) else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(arrow_type, len(values), [validity, data])


def take(array: pa.Array, positions: Positions) -> pa.Array:
    """Return the values at ascending positions, also for the layouts that Arrow cannot take from."""
    if pa.types.is_string_view(array.type) or pa.types.is_binary_view(array.type):
        return array.cast(pa.large_binary()).take(from_numpy(positions)).cast(array.type)
    try:
        return array.take(from_numpy(positions))
    except pa.ArrowNotImplementedError:
        runs = np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1)
        return pa.concat_arrays([array.slice(run[0] if len(run) else 0, len(run)) for run in runs])


def in_steps(values: Numbers, least: int = 0) -> Iterator[Numbers]:
    """Yield the values a stretch at a time, so that what numpy makes of each stays in the cache."""
    step = max(_CACHED_VALUES, least)
    return (values[start : start + step] for start in range(0, len(values), step))


def run_starts(values: Numbers) -> Positions:
    """Return where each run of equal values begins. There is at least one value."""
    return np.append(0, np.flatnonzero(values[1:] != values[:-1]) + 1)


def offsets_of(array: pa.Array) -> Numbers:
    """Return where each value of a string, binary or list array starts, and where the last ends."""
    if not len(array):
        return np.zeros(1, np.int32)
    return np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, array.offset * 4)


def joined(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
