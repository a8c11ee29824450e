"""These functions convert one column, and add the flaws that only the source or the plan can know of."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.mappings.buffers import Mask, Positions, from_numpy, null_mask, raw_values, true_mask
from ddbmigrate.mappings.convert import convert, render
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.refusals import delta_may_overflow
from ddbmigrate.mappings.types import DdbType
from ddbmigrate.pipeline.table_plan import ColumnPlan, TablePlan

_CODE = r"^\s*(\+|-?0\d)"
_MAY_BE_THOUSANDS = r"^\s*-?[1-9]\d{0,2}\.\d{3}\s*$"
_DELTA_SAFE = (-(2**60), 3 * 2**60)  # 2^62 wide, so no step's change overflows: the years 1933 to 2079


def as_characters(codes: pa.Array) -> pa.Array:
    return from_numpy(raw_values(codes, np.uint8), pa.binary(1), null_mask(codes)).cast(pa.binary())


def convert_column(
    values: pa.Array, flaws: Sequence[Flaw], target: DdbType, empty_is_null: bool, is_character: bool = False
) -> tuple[pa.Array, list[Flaw]]:
    """Convert values to the target type, and return them with the source's flaws and the new ones."""
    if is_character and target.family in ("text", "blob") and pa.types.is_uint8(values.type):
        values = as_characters(values)
    remaining = []
    for flaw in flaws:
        unwritable = flaw.kind in (
            Kind.INFINITY,
            Kind.INVALID_DATE,
            Kind.RANGE,
            Kind.PRECISION,
            Kind.UNPARSABLE,
        )
        if target.family == "text" and unwritable and flaw.is_exact and flaw.originals is not None:
            # Text holds what the source's own Arrow type could not.
            at = np.zeros(len(values), np.bool_)
            at[flaw.rows] = True
            values = pc.replace_with_mask(render(values), from_numpy(at), flaw.originals)
        else:
            remaining.append(flaw)
    converted = convert(values, target, empty_is_null=empty_is_null)
    if not remaining:
        return converted.array, list(converted.flaws)
    flawed = np.concatenate([flaw.rows for flaw in remaining])
    return converted.array, remaining + outside(converted.flaws, flawed[null_mask(values)[flawed]])


def typed_column(
    plan: TablePlan, column: ColumnPlan, values: pa.Array, source_flaws: Sequence[Flaw]
) -> tuple[pa.Array, list[Flaw]]:
    is_sure = column.type == column.sure_type or column.content == "source_row"
    if is_sure and values.type == column.type.arrow:
        array, flaws = values, list(source_flaws)
    else:
        array, flaws = convert_column(
            values, source_flaws, column.type, column.empty_is_null, column.is_character
        )
    if (
        column.is_text_in_source
        and column.type.family in ("integer", "float", "decimal")
        and not column.type.is_array
    ):
        flawed = np.concatenate([np.empty(0, np.int64), *(flaw.rows for flaw in flaws)])
        flaws += outside(_spellings_lost(render(values), is_all_numbers=not len(flawed)), flawed)
    if plan.design.compression.get(column.name) == "delta" and delta_may_overflow(plan.design, column.name):
        numbers, nulls = raw_values(array, np.int64), null_mask(array)
        far = ~nulls & ((numbers < _DELTA_SAFE[0]) | (numbers >= _DELTA_SAFE[1]))
        if far.any():
            array = from_numpy(numbers, array.type, nulls | far)
            problem = "too far from 0 or 1970 for the column's delta compression"
            flaws.append(Flaw(Kind.RANGE, problem, np.flatnonzero(far)))
    return array, flaws


def _spellings_lost(texts: pa.Array, is_all_numbers: bool) -> list[Flaw]:
    """Flag text that parses as a number but may not be one, such as `007`, `+49` or `1.250`."""

    def matching(pattern: str) -> Mask:
        return true_mask(pc.match_substring_regex(texts, pattern))

    problem = "written with a leading 0 or +, which a number does not keep"
    flaws = [Flaw(Kind.PRECISION, problem, np.flatnonzero(matching(_CODE)))]
    if is_all_numbers and np.array_equal(unclear := matching(_MAY_BE_THOUSANDS), matching(r"\.")):
        problem = "written with a dot that may separate thousands (a file's `decimal` option settles it)"
        flaws.append(Flaw(Kind.PRECISION, problem, np.flatnonzero(unclear)))
    return flaws


def outside(flaws: Sequence[Flaw], rows: Positions) -> list[Flaw]:
    """Return the flaws without these rows, whose NULLs stand for a flaw that is already counted."""
    narrowed = (flaw.narrowed(np.flatnonzero(~np.isin(flaw.rows, rows))) for flaw in flaws)
    return [flaw for flaw in narrowed if flaw]
