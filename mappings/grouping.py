"""This brings together the rows of a batch that have the same group number, and keeps their order."""

from functools import cache

import numpy as np
import pyarrow as pa

from ddbmigrate.mappings import partition_kernels
from ddbmigrate.mappings.buffers import Numbers, Positions, from_numpy, pooled, raw_values, run_starts
from ddbmigrate.mappings.compiled import run

_FEWEST_FOR_A_KERNEL = 1 << 16  # rows; fewer are sorted before one is loaded
_MOST_COUNTED_GROUPS = 1 << 16


def by_group(rows: pa.RecordBatch, groups: Numbers, count: int) -> tuple[pa.RecordBatch, Numbers, Positions]:
    """Return the rows in the order of their groups, the groups that have any, and where each starts.

    Groups are numbered from 0, and below `count`.
    """
    if (groups[1:] < groups[:-1]).any():
        if len(rows) >= _FEWEST_FOR_A_KERNEL and count <= _MOST_COUNTED_GROUPS:
            return _by_counting(rows, groups, count)
        order = np.argsort(groups.astype(np.min_scalar_type(count)), kind="stable")  # by radix, if narrow
        rows, groups = rows.take(from_numpy(order)), groups[order]
    starts = run_starts(groups)
    return rows, groups[starts], starts


def _by_counting(
    rows: pa.RecordBatch, groups: Numbers, count: int
) -> tuple[pa.RecordBatch, Numbers, Positions]:
    """Sort by counting. Numbers are read in turn and put in their places, which suits the cache."""
    places, ends = pooled(len(rows), np.uint32), np.zeros(count, np.int64)
    run(
        partition_kernels.find_places, places, len(rows), np.ascontiguousarray(groups, np.uint16), ends, count
    )

    def scattered(numbers: Numbers) -> Numbers:
        out = pooled(len(numbers), numbers.dtype)
        run(partition_kernels.scatter, places, len(numbers), numbers.itemsize, *[numbers, out] * 3)
        return out

    order = cache(lambda: from_numpy(scattered(np.arange(len(rows), dtype=np.uint32))))

    def moved(values: pa.Array) -> pa.Array:
        if values.null_count or not pa.types.is_primitive(values.type) or values.type.bit_width == 16:
            return values.take(order())
        width = max(values.type.bit_width // 8, 1)  # booleans are moved as bytes
        return from_numpy(scattered(raw_values(values, f"u{width}")), values.type)

    columns = [
        pa.DictionaryArray.from_arrays(moved(values.indices), values.dictionary, safe=False)
        if pa.types.is_dictionary(values.type)
        else moved(values)
        for values in rows.columns
    ]
    starts = np.append(0, ends[:-1])
    used = np.flatnonzero(ends > starts)
    return pa.RecordBatch.from_arrays(columns, schema=rows.schema), used, starts[used]
