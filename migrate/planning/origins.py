"""A table's origin column says which slice each of its rows came from: by file name, or by partition."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from ddbmigrate.mappings.buffers import Positions, raw_values
from ddbmigrate.mappings.convert import can_convert, convert, render
from ddbmigrate.pipeline.inputs import Input, SliceRange
from ddbmigrate.pipeline.table_plan import ColumnPlan, TablePlan
from ddbmigrate.planning.request import TableRequest


class Origins(Struct, frozen=True):
    column: ColumnPlan | None = None  # None where the table has no such column

    @classmethod
    def of(cls, request: TableRequest, plan: TablePlan) -> "Origins":
        for column in plan.columns:
            if column.content == "source_file":
                return cls(column)
        usable = (c for c in plan.columns if all(_is_partition_of(source, c) for source in request.inputs))
        return cls(next(usable, None))

    def of_range(self, whole: SliceRange) -> str:
        """Return the origin that a slice's rows are written with."""
        column, span = self.column, whole.slice.span
        if column is None or column.content == "source_file" or span is None:
            return whole.slice.name
        return self._texts(convert(span[:1], column.type).array)[0]

    def of_rows(self, rows: pa.RecordBatch) -> tuple[Sequence[str], Positions]:
        """Return the distinct origins of typed rows, and each row's place among them."""
        if self.column is None or not len(rows):
            return [""], np.zeros(len(rows), np.int64)
        values = rows.column(self.column.name)
        coded = values if pa.types.is_dictionary(values.type) else pc.dictionary_encode(values)
        codes = raw_values(coded.indices.fill_null(len(coded.dictionary)), np.int32).astype(np.int64)
        return [*self._texts(coded.dictionary), ""], codes

    def numbered(self, batches: Iterable[pa.RecordBatch]) -> tuple[Positions, list[str]]:
        """Return each row's origin as a number, and the origins in the order of those numbers."""
        numbers, codes = dict[str, int](), [np.empty(0, np.int64)]
        for origins, places in map(self.of_rows, batches):
            codes.append(np.array([numbers.setdefault(origin, len(numbers)) for origin in origins])[places])
        return np.concatenate(codes), list(numbers)

    def _texts(self, values: pa.Array) -> list[str]:
        assert self.column is not None
        if self.column.content == "source_file":
            return values.to_pylist()
        # With points, a day is spelt as its kdb+ partition is named, and its record needs no origin.
        return [(text or "").replace("-", ".") for text in render(values, self.column.type).to_pylist()]


def _is_partition_of(source: Input, column: ColumnPlan) -> bool:
    """Tell whether the column is the source's unchanged partition column, with one value a slice."""
    table = source.table
    if column.source is None or column.source != table.partition_column:
        return False
    described = table.column(column.source)
    is_untouched = described in source.rules.columns and can_convert(described.arrow_type, column.type)
    return is_untouched and all(
        each.span is not None and each.span[0] == each.span[-1] for each in table.slices
    )
