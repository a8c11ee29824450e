"""Integers, and every type that counts whole steps: booleans, decimals, dates and times."""

import math
from fractions import Fraction
from functools import cache

import numpy as np
import pyarrow as pa

from ddbmigrate.mappings.buffers import Mask, Numbers, from_numpy
from ddbmigrate.mappings.convert.layouts import numbers_of
from ddbmigrate.mappings.convert.marks import Marks
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.types import DECIMAL_DIGITS, DdbType

SECOND = 10**9
DAY = 86_400 * SECOND
UNIT_NANOSECONDS = {"s": SECOND, "ms": 10**6, "us": 1000, "ns": 1}
# The step of each temporal type, in nanoseconds and in words. MONTH is counted in days.
STEPS = {
    "MONTH": (DAY, "month"),
    "DATE": (DAY, "day"),
    "DATEHOUR": (3600 * SECOND, "hour"),
    "MINUTE": (60 * SECOND, "minute"),
    "DATETIME": (SECOND, "second"),
    "SECOND": (SECOND, "second"),
    "TIMESTAMP": (10**6, "millisecond"),
    "TIME": (10**6, "millisecond"),
    "NANOTIMESTAMP": (1, "nanosecond"),
    "NANOTIME": (1, "nanosecond"),
}
_FIRST_MONTH = int(np.datetime64("-5877641-07-01").view(np.int64))  # the first that date32 holds whole


def bounds(target: DdbType) -> tuple[int, int]:
    """Return the lowest and highest count of steps that the type holds."""
    if target.family == "bool":
        return 0, 1
    if target.family == "clock":
        return 0, DAY // STEPS[target.name][0] - 1
    is_decimal = target.family == "decimal"
    high = (10 ** DECIMAL_DIGITS[target.name] if is_decimal else 2 ** (8 * target.width - 1)) - 1
    return _FIRST_MONTH if target.name == "MONTH" else -high, high


def flag_range(marks: Marks, target: DdbType, below: Mask, above: Mask) -> None:
    low, high = bounds(target)
    if target.family == "instant":
        start, end = (np.datetime64(count * STEPS[target.name][0] // DAY, "D") for count in (low, high))
        problems = f"earlier than {start}, the start of {target}", f"later than {end}, the end of {target}"
    elif target.family == "integer":
        problems = (
            f"below {low:,}, the least that {target} holds",
            f"above {high:,}, the most that {target} holds",
        )
    elif target.family == "decimal":
        digits = DECIMAL_DIGITS[target.name] - target.scale
        problems = (f"too large for {target}, which holds {digits} digits before the point",) * 2
    elif target.family == "clock":
        problems = "negative, so not a time of day", "24 hours or more, so not a time of day"
    else:
        problems = ("neither 0 nor 1",) * 2
    marks.flag(Kind.RANGE, problems[0], below)
    marks.flag(Kind.RANGE, problems[1], above)


def flag_sentinel(marks: Marks, target: DdbType, rows: Mask) -> None:
    marks.flag(Kind.RANGE, f"the number that {target} uses for NULL", rows)


def flag_rounded(marks: Marks, target: DdbType, rows: Mask) -> None:
    if target.name in STEPS:
        problem = f"finer than one {STEPS[target.name][1]}, the step of {target}"
    elif target.family == "float":
        problem = f"more precise than {target}"
    elif target.scale:
        problem = f"more precise than the {target.scale} decimal places of {target}"
    else:
        problem = f"not whole numbers, as {target} needs"
    marks.flag(Kind.PRECISION, problem, rows)


@cache
def _count_bounds(ratio: Fraction, target: DdbType) -> tuple[int, int]:
    low, high = bounds(target)
    most = math.ceil((high + 1) / ratio) - 1 if target.family == "clock" else math.floor(high / ratio)
    return math.ceil(low / ratio), most


def fit(counts: Numbers, ratio: Fraction, target: DdbType, marks: Marks) -> Numbers:
    """Counts as steps of the target. `ratio`, the steps per count, is a whole number or one over one."""
    low, high = bounds(target)
    least, most = _count_bounds(ratio, target)
    limits = np.iinfo(counts.dtype)
    if (least > limits.min and counts.min() < least) or (most < limits.max and counts.max() > most):
        if target.family == "integer" and ratio <= 1:
            flag_sentinel(marks, target, counts == int((low - 1) / ratio))
        flag_range(marks, target, counts < least, counts > most)
    if ratio == 1:
        return counts
    if ratio > 1:
        return np.multiply(counts, ratio.numerator, dtype=np.int64, casting="unsafe")
    return np.minimum(divide(counts, ratio.denominator, target, marks), high)


def divide(counts: Numbers, divisor: int, target: DdbType, marks: Marks) -> Numbers:
    """Round to the nearest step, halves away from zero. A moment stays in its own day."""
    counts = counts.astype(np.int64, copy=False)
    steps = counts // divisor
    rest = counts - steps * divisor
    if rest.any():
        flag_rounded(marks, target, rest != 0)
        if target.name not in ("DATE", "MONTH"):
            steps += 2 * rest + (counts >= 0) > divisor
    return steps


def from_steps(steps: Numbers, target: DdbType, marks: Marks) -> pa.Array:
    """Return the target's array for counts of its steps, which are within `bounds` wherever they matter."""
    if target.family == "bool":
        return from_numpy(steps != 0)
    if target.family == "decimal":
        words = np.empty((len(steps), 2), np.int64)
        words[:, 0] = steps
        np.right_shift(words[:, 0], 63, out=words[:, 1])
        return from_numpy(words, target.arrow)
    dtype = np.dtype(f"<i{target.arrow.byte_width}")
    steps = steps.view(dtype) if steps.itemsize == dtype.itemsize else steps.astype(dtype)
    if target.name == "MONTH":
        firsts = steps.astype("M8[D]").astype("M8[M]").astype("M8[D]").astype(dtype)
        flag_rounded(marks, target, firsts != steps)
        steps = firsts
    elif target.name in ("MINUTE", "DATEHOUR"):
        steps = steps * (STEPS[target.name][0] // SECOND)
    return from_numpy(steps, target.arrow)


def from_counts(values: pa.Array, target: DdbType, marks: Marks, ratio: Fraction = Fraction(1)) -> pa.Array:
    """Convert the raw numbers of a boolean, integer or temporal array."""
    counts = numbers_of(values)
    steps = fit(counts, ratio, target, marks)
    if steps is counts and target.name != "MONTH" and values.type == target.arrow:
        return values
    array = from_steps(steps, target, marks)
    if values.null_count and target.family != "bool" and array.buffers()[1].address == counts.ctypes.data:
        return values.view(target.arrow) if not pa.types.is_boolean(values.type) else array
    return array


def unit_of(arrow_type: pa.DataType) -> int:
    """Return the nanoseconds in one count of a temporal Arrow type."""
    if pa.types.is_date(arrow_type):
        return DAY if pa.types.is_date32(arrow_type) else UNIT_NANOSECONDS["ms"]
    return UNIT_NANOSECONDS[arrow_type.unit]


def from_times(values: pa.Array, target: DdbType, marks: Marks) -> pa.Array:
    return from_counts(values, target, marks, Fraction(unit_of(values.type), STEPS[target.name][0]))
