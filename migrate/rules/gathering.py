"""A `gather` rule joins several columns, such as ten levels of bids, into one array vector."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.mappings.buffers import from_numpy
from ddbmigrate.mappings.convert import can_convert
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.tables.arrow import rule_for
from ddbmigrate.mappings.types import DOUBLE, DdbType
from ddbmigrate.rules.cells import Cells, Start, carried_flaws
from ddbmigrate.rules.numbers import retype_step


def gathered(name: str, parts: Sequence[SourceColumn], target: DdbType | None) -> tuple[SourceColumn, Start]:
    """Return the new column, and what makes its values. A NULL stays in its place as a NULL element."""
    if target and not target.is_array:
        raise UsageError(f"gather makes an array, and the type is {target}", remedy="Give one like DOUBLE[].")
    element = target.element if target else _element(parts)
    if unfit := next((part for part in parts if not can_convert(part.arrow_type, element)), None):
        raise UsageError(f"column {unfit.name} is {unfit.rule.source}, which cannot become {element}")
    source = f"{len(parts)} columns from {parts[0].name}"
    rule = replace(rule_for(element.array.arrow), source=source, target=element.array, wider=())
    names = [part.name for part in parts]
    return SourceColumn(name, element.array.arrow, rule, nullable=False), partial(_gather, names, element)


def _element(parts: Sequence[SourceColumn]) -> DdbType:
    types = {part.rule.target for part in parts if not pa.types.is_null(part.arrow_type)}
    families = {kind.family for kind in types}
    if families <= {"integer", "float"} and families != {"integer"} and len(types) != 1:
        return DOUBLE
    if (len(types) == 1 or families == {"integer"}) and all(kind.fits_in_array for kind in types):
        return max(types, key=lambda kind: kind.width or 0)
    shown = " and ".join(sorted(map(str, types)))
    raise UsageError(
        f"the columns to gather are {shown}", remedy='Give the array a type, such as "DOUBLE[]".'
    )


def _gather(names: Sequence[str], element: DdbType, operands: Mapping[str, Cells], rows: int) -> Cells:
    converted = [retype_step(element).run(operands[name].values) for name in names]
    order = np.arange(rows * len(names), dtype=np.int32).reshape(len(names), rows).T.ravel()
    items = pa.concat_arrays([cells.values for cells in converted]).take(from_numpy(order))
    offsets = from_numpy(np.arange(rows + 1, dtype=np.int32) * len(names))
    lists = pa.ListArray.from_arrays(offsets, items, element.array.arrow)
    return Cells(lists, carried_flaws([*operands.values(), *converted]))
