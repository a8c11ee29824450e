"""These functions let rules work on infinite dates and timestamps.

Arrow has none, so a source hands each over as a NULL with a flaw. For rules to see one, it is written as
DuckDB stores it, which is the type's highest number or the negative of that, and turned back afterwards.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.mappings.buffers import Mask, Numbers, from_numpy, null_mask, raw_values, true_mask
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.rules.cells import Cells, flawed_rows, spliced

# Dates that stand in for infinities. The second pair fits in nanoseconds, as does its distance from today.
FAR_DATES = (np.array(["0001-01-01", "9999-12-31"], "M8[D]"), np.array(["1780-01-01", "2250-01-01"], "M8[D]"))


def is_instant(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_date32(arrow_type) or pa.types.is_timestamp(arrow_type))


def number_for(column: SourceColumn) -> int | None:
    """Return the number that stands for infinity in a column of whole numbers or durations, if any does."""
    is_counted = pa.types.is_signed_integer(column.arrow_type) or pa.types.is_duration(column.arrow_type)
    return column.rule.infinity if is_counted else None


def _counts(values: pa.Array) -> Numbers:
    return raw_values(values, f"<i{values.type.byte_width}")


def stands_for_infinity(flaw: Flaw, values: pa.Array) -> bool:
    return flaw.kind == Kind.INFINITY and flaw.originals is not None and is_instant(values.type)


def as_values(cells: Cells) -> Cells:
    """Return the cells with each infinity as a value in place of a flaw."""
    found = [flaw for flaw in cells.flaws if stands_for_infinity(flaw, cells.values)]
    if not found:
        return cells
    counts, nulls = _counts(cells.values).copy(), null_mask(cells.values).copy()
    highest = np.iinfo(counts.dtype).max
    for flaw in found:
        counts[flaw.rows] = np.where(true_mask(pc.starts_with(flaw.originals, "-")), -highest, highest)
        nulls[flaw.rows] = False
    others = tuple(flaw for flaw in cells.flaws if not stands_for_infinity(flaw, cells.values))
    return Cells(from_numpy(counts, cells.values.type, nulls), others)


def signs(values: pa.Array, infinity: int | None = None) -> Numbers:
    """Return 1 for each infinity among the values, -1 for each negative one, and otherwise 0.

    `infinity` is the number that stands for one among whole numbers or durations, if any does.
    """
    highest: float
    if infinity:
        numbers, highest = _counts(values), infinity
    elif pa.types.is_floating(values.type):
        numbers, highest = raw_values(values.cast(pa.float64()), np.float64), np.inf
    elif is_instant(values.type):
        numbers = _counts(values)
        highest = np.iinfo(numbers.dtype).max
    else:
        return np.zeros(len(values), np.int8)
    return ((numbers == highest).astype(np.int8) - (numbers == -highest)) * ~null_mask(values)


def as_flaws(cells: Cells) -> Cells:
    """Return the cells with each infinite date or timestamp as a NULL with a flaw. It undoes `as_values`."""
    values = cells.values
    if not is_instant(values.type) or not len(rows := np.flatnonzero(found := signs(values))):
        return cells
    problem = f"an infinite {'date' if pa.types.is_date(values.type) else 'timestamp'}"
    flaw = Flaw(Kind.INFINITY, problem, rows, pa.array(np.where(found[rows] > 0, "inf", "-inf"), pa.string()))
    nulls = null_mask(values) | (found != 0)
    return Cells(from_numpy(_counts(values), values.type, nulls), (*cells.flaws, flaw))


def replaced(low: pa.Array | None, high: pa.Array | None, cells: Cells, infinity: int | None = None) -> Cells:
    """Put these values, of one item each, in place of the negative and the positive infinities."""
    values, flaws = as_values(cells)
    found = signs(values, infinity)
    for sign, value in ((-1, low), (1, high)):
        if value is not None:
            rows = np.flatnonzero(found == sign)
            values = spliced(values, rows, pa.repeat(value[0], len(rows)))
    return as_flaws(Cells(values, flaws))


def as_far_values(cells: Cells, dates: Numbers) -> pa.Array:
    """Return the values with one of a pair of `FAR_DATES` for each infinite one."""
    if not is_instant(arrow_type := cells.values.type):
        return cells.values
    far = pa.array(FAR_DATES[-1] if getattr(arrow_type, "unit", "") == "ns" else dates).cast(arrow_type)
    return replaced(far[:1], far[1:], cells).values


def infinite_rows(inputs: Iterable[Cells], rows: int) -> Mask:
    return flawed_rows((f for values, flaws in inputs for f in flaws if stands_for_infinity(f, values)), rows)
