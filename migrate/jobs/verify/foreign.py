"""A table with no journal was filled by someone else's feed, so no decision of ours excuses a difference."""

import numpy as np
import pyarrow as pa

from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.jobs.verify.accounts import Expectation
from ddbmigrate.mappings.buffers import from_numpy
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import DATE
from ddbmigrate.pipeline.table_plan import scope_level


def strict_if_foreign(load: TableLoad, target: Expectation) -> Expectation:
    """Expect every row of the source in a table that has no journal, and no others on the chosen days."""
    plan, design = load.plan, load.plan.design
    if load.state.record or not load.state.existing:
        return target
    if design.levels and (column := design.partition_columns[scope_level(design)]) not in target.columns:
        raise UsageError(
            f"it is compared by its partition column, {column}, which the chosen columns lack",
            f"table {load.name}",
            f"Choose it, with --rename NAME={column} if need be, or use --derive '{column}=date + time'.",
        )
    if not set(design.merge_key) <= set(target.columns):  # rows would be merged by a part of the key
        target = replace(
            target, plan=replace(plan, design=replace(design, keep_duplicates="ALL", primary_key=()))
        )
    elif load.request.mode != "upsert" and plan.decision(None, Kind.DUPLICATE_KEY) != "accepted":
        target = replace(target, misses_merged_rows=True)
    if target.is_blind and (days := _days_taken(load, target)) is not None:
        target = replace(target, is_blind=False, occupied=days)
    return target


def _days_taken(load: TableLoad, target: Expectation) -> list[Key | None] | None:
    """Return the target's days that pass a filter on the source's days alone, or None for another filter."""
    design, (source, *others) = load.plan.design, load.request.inputs
    level, column = design.levels and design.levels[scope_level(design)], source.table.partition_column
    if others or source.where or not (level and (level.kind, level.type) == ("VALUE", DATE)):
        return None
    if not (column and source.wanted and source.table.column(column).arrow_type == pa.date32()):
        return None
    days = np.array([key for key in target.side.occupied() if key is not None], np.int32)
    return days[source.wanted(column, from_numpy(days, pa.date32()))].tolist()
