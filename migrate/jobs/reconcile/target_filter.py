"""This applies the user's filter to rows that are already in the target."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.mappings.buffers import Mask, from_numpy
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.stored import from_stored, stored_dtype
from ddbmigrate.pipeline.table_plan import scope_level
from ddbmigrate.rules import RowFilter, beyond_partition, partition_filter
from ddbmigrate.rules.dialect import conjuncts, join_conditions


def _holds_only_matching_rows(load: TableLoad) -> bool:
    """Tell whether all the table's rows were loaded under this filter, yet may fail it as they are now.

    That is so where a finding was accepted, since the filter saw the values before they were changed.
    """
    request, state = load.request, load.state
    filters = {source.where for source in request.inputs} | {record.asked for record in state.slices}
    is_alone = all(record.source_key in request.own_sources for record in state.slices)
    is_alone &= bool(state.slices) and not any(scope.foreign for scope in state.scopes.values())
    accepts = request.settings.accept or any(each.accept for each in request.settings.rules.values())
    return is_alone and len(filters) == 1 and None not in filters and bool(accepts)


class TargetFilter:
    def __init__(self, load: TableLoad, where: str) -> None:
        self._plan = load.plan
        self._where = where
        self._names = {column.source: column.name for column in load.plan.columns if column.source}
        self._characters = {
            c.source for c in load.plan.columns if c.source and c.is_character and c.type.family == "integer"
        }
        originals = load.request.columns()
        columns = [
            SourceColumn(
                c.source,
                pa.uint8() if c.source in self._characters else c.type.arrow,
                replace(originals[c.source][0].rule, target=c.type),
            )
            for c in load.plan.columns
            if c.source
        ]
        try:
            self._filter = RowFilter(where, columns)
        except UsageError as error:
            raise UsageError(
                f"the filter cannot pick rows of the target: {error.problem}",
                f"table {load.name}",
                "Filter by columns that the target has.",
            ) from None
        self.columns = [self._names[name] for name in self._filter.inputs] or load.plan.design.names[:1]

    @classmethod
    def of(cls, load: TableLoad) -> "TargetFilter | None":
        """Return the load's filter, or None where the table is taken whole."""
        where = load.request.where
        if where and _holds_only_matching_rows(load):
            # An accepted change, such as rounding, may have taken a row's stored form out of the filter.
            row_wise = set(conjuncts(load.request.inputs[0].where or ""))
            where = join_conditions([each for each in conjuncts(where) if each not in row_wise] or ["true"])
        return cls(load, where) if where else None

    def _scope_column(self) -> str | None:
        """Return the source's name for the column of which each scope holds one value, if there is one."""
        design = self._plan.design
        if not design.levels:
            return None
        level, name = design.levels[scope_level(design)], design.partition_columns[scope_level(design)]
        is_exact = (
            level.kind == "VALUE" and level.type == design.type_of(name) and level.type.family != "text"
        )
        return self._plan.columns[design.names.index(name)].source if is_exact else None

    @property
    def takes_whole_scopes(self) -> bool:
        column = self._scope_column()
        return column is not None and beyond_partition(self._where, column) is None

    def scopes_among(self, keys: list[Key | None]) -> list[Key | None]:
        """Return those of the scopes that may hold a matching row."""
        if (column := self._scope_column()) is None or not keys:
            return keys
        column_type = self._plan.design.type_of(self._names[column])
        wanted = partition_filter(self._where)(
            column, from_stored(np.array(keys, stored_dtype(column_type)), column_type)
        )
        return [key for key, is_wanted in zip(keys, wanted, strict=True) if is_wanted]

    def mask(self, rows: pa.RecordBatch) -> Mask:
        inputs = self._filter.inputs
        if not inputs:
            return self._filter.mask(rows)
        columns = {name: rows.column(self._names[name]) for name in inputs}
        for name in self._characters & columns.keys():
            columns[name] = columns[name].cast(pa.uint8(), safe=False)
        return self._filter.mask(pa.record_batch(columns))

    def pick(self, batches: Iterator[pa.RecordBatch], *, matching: bool) -> Iterator[pa.RecordBatch]:
        if not self.takes_whole_scopes:
            yield from (rows.filter(from_numpy(self.mask(rows) == matching)) for rows in batches)
        elif matching:
            yield from batches
