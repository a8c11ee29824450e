"""A linear fill computes points on the line between two values, in the values' own type."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.mappings.buffers import Numbers, Positions, from_numpy, raw_values
from ddbmigrate.mappings.convert import render
from ddbmigrate.mappings.convert.layouts import family_of, numbers_of
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.rules.cells import Cells, flag, with_nulls
from ddbmigrate.rules.infinities import signs

_WORD = (1 << 64) - 1


def can_interpolate(arrow_type: pa.DataType) -> bool:
    is_linear = family_of(arrow_type) in ("integer", "float", "decimal", "instant", "span")
    return is_linear and not pa.types.is_decimal256(arrow_type)


def interpolate(low: pa.Array, high: pa.Array, step: Numbers, steps: Numbers) -> Cells:
    """Return the values `step / steps` of the way from `low` to `high`, which must hold no nulls."""
    if pa.types.is_floating(low.type):
        start, end = (raw_values(side.cast(pa.float64()), np.float64) for side in (low, high))
        endless, inexact = ~(np.isfinite(start) & np.isfinite(end)), np.zeros(len(low), np.bool_)
        values = from_numpy(_between_floats(start, end, step, steps), nulls=endless).cast(low.type)
    else:
        endless = (signs(low) != 0) | (signs(high) != 0)
        nearest, inexact = _between_integers(_integers(low), _integers(high), step, steps)
        values = with_nulls(_from_integers(nearest, low.type), endless)

    def originals(rows: Positions) -> pa.Array:
        part, whole, first, last = (render(pa.array(side).take(rows)) for side in (step, steps, low, high))
        return pc.binary_join_element_wise(part, "/", whole, " of the way from ", first, " to ", last, "")

    flaws = flag(
        originals,
        (endless, Kind.RANGE, "a linear fill beside an infinity or NaN has no value"),
        (inexact & ~endless, Kind.PRECISION, "the linear fill falls between two values of the type"),
    )
    return Cells(values, flaws)


def _between_floats(start: Numbers, end: Numbers, step: Numbers, steps: Numbers) -> Numbers:
    with np.errstate(over="ignore", invalid="ignore"):
        direct = start + (end - start) * step / steps
        weighted = start * ((steps - step) / steps) + end * (step / steps)  # less exact, but cannot overflow
    return np.where(np.isfinite(direct), direct, weighted)


def _between_integers(start: Numbers, end: Numbers, step: Numbers, steps: Numbers) -> tuple[Numbers, Numbers]:
    """Interpolate to the nearest integers, with ties to even, and return them with which are inexact.

    Quotients and remainders are weighted apart, so a product that wraps is undone by the sum.
    """
    step, steps = step.astype(start.dtype), steps.astype(start.dtype)
    rest = steps - step
    remainders = start % steps * rest + end % steps * step
    floor = start // steps * rest + end // steps * step + remainders // steps
    twice_left = remainders % steps * 2
    is_up = (twice_left > steps) | ((twice_left == steps) & (floor % 2 == 1))
    return floor + is_up.astype(start.dtype), twice_left != 0


def _integers(values: pa.Array) -> Numbers:
    if pa.types.is_uint64(values.type):
        return raw_values(values, np.uint64)
    if values.type.byte_width <= 8:
        return numbers_of(values).astype(np.int64)
    words = raw_values(values, [("low", "u8"), ("high", "i8")])
    return words["high"].astype(object) << 64 | words["low"].astype(object)


def _from_integers(numbers: Numbers, arrow_type: pa.DataType) -> pa.Array:
    if arrow_type.byte_width <= 8:
        return from_numpy(numbers.astype(f"i{arrow_type.byte_width}"), arrow_type)
    words = np.stack([numbers & _WORD, numbers >> 64 & _WORD], axis=1)
    return from_numpy(words.astype(np.uint64), arrow_type)
