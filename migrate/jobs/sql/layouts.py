"""The planner designs the table that CREATE TABLE makes, from what the statement declares.

DolphinDB cannot put NULL in a partition column, so a table that declares no column fit for one starts
without partitions. Its first large load shows which columns are always filled, and lays it out anew.
"""

from collections.abc import Sequence

import pyarrow as pa
from msgspec import structs

from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.jobs.selection import select_tables
from ddbmigrate.jobs.sql.statements import CreateTable
from ddbmigrate.jobs.sql.workspace import Workspace, table_name
from ddbmigrate.mappings.design import Column, Level, TableDesign
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.names import legal_names
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.refusals import can_be_sort_key, can_partition
from ddbmigrate.mappings.types import DATE
from ddbmigrate.planning.planner import plan_tables
from ddbmigrate.planning.shape import entity_candidates
from ddbmigrate.settings import LevelSettings, TableSettings

_BUCKETS = 16


def declared_design(space: Workspace, new: CreateTable) -> TableDesign:
    spelt = [column.name for column in new.columns]
    if len({name.lower() for name in spelt}) < len(spelt):
        raise UsageError("two columns have the same name", f"table {new.name}", "Rename one.")
    columns = [replace(c, name=name) for c, name in zip(new.columns, legal_names(spelt), strict=True)]
    known = {name.lower(): column for name, column in zip(spelt, columns, strict=True)}

    def column(name: str) -> Column:
        if name.lower() not in known:
            raise unknown_name("column", name, spelt, f"table {new.name}")
        return known[name.lower()]

    key = [column(name) for name in new.primary_key]
    levels = [_level(column(level.column), level) for level in new.partition]
    if key and not {level.column for level in levels} <= {c.name for c in key}:
        remedy = "Add the partition columns to the key, or leave out PARTITIONED BY."
        raise UsageError("the primary key lacks a partition column", f"table {new.name}", remedy)
    levels = levels or _levels_on(key or [column(name) for name in new.required])
    settings = TableSettings(partition=tuple(levels), primary_key=tuple(c.name for c in key) or None)
    empty = pa.schema((c.name, c.type.arrow) for c in columns).empty_table()
    return planned_design(space, empty, table_name(new.name), columns, settings)


def _level(column: Column, asked: LevelSettings) -> LevelSettings:
    """Return the level asked for, or a HASH level where VALUE cannot take the type, as for BIGINT."""
    is_plain = asked.kind == "VALUE" and column.type.family != "instant"
    if is_plain and not asked.type and not can_partition(column.type, Level("VALUE", column.type)):
        return LevelSettings("HASH", column.name, buckets=_BUCKETS)
    return structs.replace(asked, column=column.name)


def _levels_on(filled: Sequence[Column]) -> list[LevelSettings]:
    times = (
        LevelSettings("VALUE", c.name, "MONTH") for c in filled if can_partition(c.type, Level("VALUE", DATE))
    )
    hashes = (
        LevelSettings("HASH", c.name, buckets=_BUCKETS)
        for c in filled
        if can_partition(c.type, Level("HASH", c.type))
    )
    return [*times, *hashes][:1]


def planned_design(
    space: Workspace, rows: object, name: str, columns: Sequence[Column], layout: TableSettings
) -> TableDesign:
    """Have the planner design a table of exactly these columns for the source `rows`."""
    types = {column.name: str(column.type) for column in columns}
    session = space.session.with_source(rows, {**space.session.options, "as_name": name, "type": types})
    (request,), _ = select_tables(session)
    asked: dict[str, object] = {"partition": layout.partition, "primary_key": layout.primary_key}
    asked |= {"engine": "PKEY"} if layout.primary_key else _engine(space, columns)
    request = request.with_settings(
        structs.replace(request.settings, source_row=False, source_file=False, **asked)
    )
    ((_, plan),) = plan_tables(session.target, session.executor, [request])
    comments = {column.name: column.comment for column in columns}
    return replace(
        plan.design, columns=tuple(replace(c, comment=comments.get(c.name, "")) for c in plan.design.columns)
    )


def _engine(space: Workspace, columns: Sequence[Column]) -> dict[str, object]:
    """Choose OLAP, which keeps rows in order and needs no sort columns, unless TSDB is required."""
    main = space.session.executor.retrying(space.target.scheme, "")
    needs_tsdb = any(column.type.is_array or column.type.family == "blob" for column in columns)
    keys = entity_candidates([(column, column.type) for column in columns], ())
    keys += [column for column in columns if can_be_sort_key(column.type)]
    if not needs_tsdb and not (keys and main and main.engine == "TSDB"):
        return {"engine": "OLAP"}
    times = [c for c in columns if c.type.family == "instant" and not c.type.is_array]
    chosen = dict.fromkeys(column.name for column in keys[:1] + times[:1]) if keys else {}
    return {"engine": "TSDB", "sort_columns": tuple(chosen) or None}


def renaming_notes(new: CreateTable, design: TableDesign) -> list[str]:
    pairs = [(new.name, design.name), *zip((c.name for c in new.columns), design.names, strict=False)]
    return [
        f"{spelt} is named {name}, since DolphinDB's names are stricter"
        for spelt, name in pairs
        if spelt != name
    ]
