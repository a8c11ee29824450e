"""This opens a chosen table in each of its sources, without the partitions that its filter skips."""

from functools import partial

import numpy as np
import pyarrow as pa
from msgspec.structs import astuple

from ddbmigrate.connectors.source import (
    Damage,
    Inferring,
    PartitionFilter,
    Source,
    SourceTable,
    Unpivoting,
)
from ddbmigrate.connectors.unpivot import UnpivotedSource
from ddbmigrate.jobs.chosen_tables import ChosenTable
from ddbmigrate.mappings.buffers import Mask
from ddbmigrate.mappings.errors import SourceError, UsageError
from ddbmigrate.mappings.records import replace as with_fields
from ddbmigrate.pipeline.table_plan import SOURCE_FILE
from ddbmigrate.planfile.patterns import for_columns, matching
from ddbmigrate.planning.expecting import expected_by, words_in
from ddbmigrate.rules import beyond_partition, partition_filter
from ddbmigrate.session import Session
from ddbmigrate.settings import VALUE_RULES, TableSettings


def _may_skip_by(column: str | None, settings: TableSettings) -> bool:
    """Tell whether a filter may skip whole partitions by this column.

    It may not if a rule changes the column, since a filter sees values after the rules, or if a fill needs
    all rows.
    """
    columns, by_type = settings.rules, list((settings.columns_of_type or {}).values())
    own = [*by_type, *(rule for key, rule in columns.items() if matching(key, [column or ""]))]
    fills = (rule.fill for rule in (*columns.values(), *by_type))
    fills_from_neighbours = any(fill and fill.method != "value" for fill in fills)
    return not fills_from_neighbours and all(
        getattr(each, rule) is None for each in own for rule in VALUE_RULES
    )


def _wanted(settings: TableSettings, column: str, values: pa.Array) -> Mask:
    if settings.where and _may_skip_by(column, settings):
        return partition_filter(settings.where)(column, values)
    return np.ones(len(values), np.bool_)


def wanted_partitions(settings: TableSettings) -> PartitionFilter | None:
    return partial(_wanted, settings) if settings.where else None


def reads_source_file(settings: TableSettings) -> bool:
    texts = [settings.where, *(rule.expression for rule in settings.rules.values())]
    return any(SOURCE_FILE in words_in(text) for text in texts)


def _is_in_target(session: Session, chosen: ChosenTable) -> bool:
    target = session.optional_target
    return target is not None and bool(target.describe(chosen.settings.database_suffix or "", chosen.name))


def describe_table(session: Session, chosen: ChosenTable) -> list[tuple[Source, SourceTable]]:
    name, settings = chosen.source_name, chosen.settings
    plans = [*chosen.former_rules, settings]
    unpivoting = Unpivoting(*astuple(settings.unpivot)) if settings.unpivot else None

    def open_table(source: Source) -> SourceTable:
        opened = partial(session.executor.retrying, source.table, name, wanted_partitions(settings))
        if not isinstance(source, Inferring):
            if settings.files:
                raise UsageError("`files` is for sources of plain files", f"table {name}")
            return opened()
        file_column = SOURCE_FILE if any(map(reads_source_file, plans)) else None
        source.reshape(name, file_column, unpivoting)
        source.ask_about_table(name, partial(_is_in_target, session, chosen))
        source.expect(name, expected_by(plans))
        table = opened()
        # Rules by pattern and by type are known only now.
        is_stale = source.expect(name, expected_by([*plans, for_columns(settings, table.columns)]))
        return opened() if is_stale else table

    def describe(source: Source) -> SourceTable:
        table = open_table(source)
        damaged = {each.slice for each in session.damage if each.table == name}
        if not (damaged or session.plan.exclude):
            return table
        excluded = dict.fromkeys(
            each.name for each in table.slices if session.access.excludes(name, each.name)
        )
        slices = tuple(
            each for each in table.slices if each.name not in excluded and each.name not in damaged
        )
        columns = table.columns if slices or not table.slices else ()  # nothing is left of it
        return with_fields(table, columns=columns, slices=slices, excluded=(*table.excluded, *excluded))

    def reshaped(source: Source, table: SourceTable) -> tuple[Source, SourceTable]:
        if not unpivoting or isinstance(source, Inferring):  # which unpivots each file by its own columns
            return source, table
        narrow = UnpivotedSource(source, table, unpivoting)
        return narrow, narrow.table(name)

    tables = [(source, describe(source)) for source in chosen.sources]
    return [reshaped(source, table) for source, table in tables if table.columns]


def described_or_noted(session: Session, chosen: ChosenTable) -> list[tuple[Source, SourceTable]]:
    """Describe a table. In a scan, one that cannot be opened is noted as damage, and left out."""
    try:
        return describe_table(session, chosen)
    except SourceError as error:
        if session.purpose != "scan":
            raise
        session.damage.append(Damage.of(error, chosen.source_name))
        return []


def row_filter_text(where: str, table: SourceTable, settings: TableSettings) -> str | None:
    """Return the part of the filter that must be tested row by row."""
    column = table.partition_column
    has_one_value = all(
        source_slice.span is not None and source_slice.span[0] == source_slice.span[-1]
        for source_slice in table.slices
    )
    return beyond_partition(where, column if has_one_value and _may_skip_by(column, settings) else None)
