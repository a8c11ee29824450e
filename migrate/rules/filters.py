"""A filter tests rows, except for the conditions that can be decided for a whole partition."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.source import WHOLE_ROW, PartitionFilter, SourceColumn
from ddbmigrate.mappings.buffers import Mask, null_mask, raw_values
from ddbmigrate.mappings.errors import UsageError, usage_errors_at
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.type_rule import TypeRule
from ddbmigrate.mappings.types import MONTH, STRING
from ddbmigrate.rules import syntax
from ddbmigrate.rules.cells import Cells, flawed_rows
from ddbmigrate.rules.dialect import conjuncts, join_conditions, normalise
from ddbmigrate.rules.infinities import stands_for_infinity


def _place(where: str) -> str:
    return f"where {where}" if len(where) <= 80 else f"where {where[:77]}..."


class RowFilter:
    """This tests a SQL condition on each row. `inputs` names the columns that it reads, which may be none."""

    def __init__(self, where: str, columns: Sequence[SourceColumn]) -> None:
        from ddbmigrate.rules.expression import Expression, parse_checked

        self._where = where
        by_name = {column.name: column for column in columns}
        with usage_errors_at(_place(where)):
            tree = parse_checked(normalise(where), list(by_name))
            self.inputs = syntax.column_names(tree)
            self._condition = Expression(tree, [by_name[name] for name in self.inputs])
            if not pa.types.is_boolean(self._condition.arrow_type):
                raise UsageError("this is a value, not a condition", remedy="Compare it, as in size > 0.")

    def mask(self, data: pa.RecordBatch, flaws: Mapping[str, Sequence[Flaw]] | None = None) -> Mask:
        """Return a mask of the rows to keep. A row whose condition is NULL is not kept."""
        flaws = flaws or {}
        inputs = {name: Cells(data.column(name), tuple(flaws.get(name, ()))) for name in self.inputs}
        with usage_errors_at(_place(self._where)):
            keep = self._condition.test(inputs, len(data))
        # The condition saw NULL for each flawed value but an infinity, so it cannot leave those rows out.
        unseen = (f for values, found in inputs.values() for f in found if not stands_for_infinity(f, values))
        return keep | flawed_rows([*unseen, *flaws.get(WHOLE_ROW, ())], len(data))


def partition_filter(where: str) -> PartitionFilter:
    """Return a test of partitions, from the conditions that read only the partition column."""
    return partial(_wanted_partitions, _conditions(where))


def beyond_partition(where: str, column: str | None) -> str | None:
    """Return the part of a filter that `partition_filter` leaves to be tested row by row."""
    remaining = [sql for sql, names in _conditions(where) if names != [column]]
    return join_conditions(remaining) if remaining else None


def _conditions(where: str) -> list[tuple[str, list[str]]]:
    """Return each condition of a filter, with its columns exactly as typed.

    Without the table, a name in another letter case could be another column.
    """
    with usage_errors_at(_place(where)):
        trees = [(sql, syntax.parse(sql)) for sql in conjuncts(where)]
        for _, tree in trees:
            syntax.check_row_wise(tree)
    return [(sql, syntax.column_names(tree)) for sql, tree in trees]


def _wanted_partitions(conditions: list[tuple[str, list[str]]], name: str, values: pa.Array) -> Mask:
    deciding = [sql for sql, names in conditions if names == [name]]
    if not deciding:
        return np.ones(len(values), np.bool_)
    rule = TypeRule(str(values.type), MONTH if _are_months(values) else STRING)
    row_filter = RowFilter(join_conditions(deciding), [SourceColumn(name, values.type, rule)])
    return row_filter.mask(pa.record_batch([values], [name]))


def _are_months(values: pa.Array) -> bool:
    if not pa.types.is_date32(values.type):
        return False
    days = raw_values(values, np.int32)[~null_mask(values)].astype("M8[D]")
    return bool((days.astype("M8[M]") == days).all())
