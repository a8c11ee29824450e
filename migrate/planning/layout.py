"""A layout is proposed here: a table's engine, keys and added columns, with a reason for each."""

import re

from msgspec import Struct, structs

from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.mappings.design import Column, Engine, Scheme, TableDesign
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.refusals import can_be_primary_key, can_compress, delta_may_overflow
from ddbmigrate.mappings.types import INT, LONG
from ddbmigrate.pipeline.table_plan import SOURCE_FILE, SOURCE_ROW, ColumnPlan
from ddbmigrate.planning.columns import source_file_column, source_row_column
from ddbmigrate.planning.databases import Databases, Placement, scheme_text
from ddbmigrate.planning.levels import Placed, level_for, propose_levels
from ddbmigrate.planning.shape import MOST_OLAP_COLUMNS, Shape
from ddbmigrate.planning.sort_keys import (
    ADVISED_SORT_KEYS,
    MOST_SORT_KEYS,
    are_too_many,
    as_sort_columns,
    keys_in_a_partition,
    leading_column,
    propose_buckets,
    propose_sort_columns,
)

_MOST_ROWS_FOR_INT = 100_000_000  # leaves later partitions room to be twenty times larger
_POINT_VALUE = re.compile(r"(?i)val(ue)?|reading")
_ASKED = "set in the plan"


class Layout(Struct):
    design: TableDesign
    reasons: dict[str, str]
    derived: dict[str, str] = {}  # a DATE column to add, and the time it comes from


def propose_layout(shape: Shape, databases: Databases, shared_kind: Engine | None, is_upsert: bool) -> Layout:
    """Propose a layout for a new table, and add any origin columns to `shape.columns`."""
    settings = shape.settings
    for name in (*(settings.sort_columns or ()), *(settings.primary_key or ())):
        if name not in (*shape.types, SOURCE_ROW, SOURCE_FILE):
            raise unknown_name("column", name, shape.types, f"table {shape.name}")
    reasons: dict[str, str] = {}
    shape.server_partition_bytes = None if shared_kind else databases.partition_bytes
    if settings.source_file or (settings.source_file is None and shape.is_many_files):
        _add(shape, source_file_column())
        reasons["source_file"] = "so that one file's rows can be found and replaced"
    if shared_kind:
        reasons["engine"] = "the address asks for a shared table"
        placement = Placement("", Scheme(shared_kind), ())
    else:
        shape, wanted, reasons["engine"] = _available_engine(shape, databases, is_upsert, reasons)
        settings = shape.settings
        placement = _place(shape, databases, wanted, is_upsert, reasons)
    engine = placement.scheme.engine

    primary_key: tuple[str, ...] = settings.primary_key or ()
    if engine == "PKEY":
        key = primary_key or shape.unique_key
        primary_key = tuple(dict.fromkeys([*key, *placement.columns])) if key else ()
        reasons["primary_key"] = _ASKED if settings.primary_key else "the source's key"
        if len(primary_key) > len(key):
            reasons["primary_key"] += ", and the partition columns, which PKEY requires"
    keep_duplicates = settings.keep_duplicates or (
        "LAST" if is_upsert and engine in ("TSDB", "IOTDB") else "ALL"
    )
    derived: dict[str, str] = {}
    sort_columns = settings.sort_columns or ()
    if engine == "TSDB" and keep_duplicates == "LAST" and {*primary_key} == {*sort_columns}:
        primary_key = ()  # the sort columns do its work
    if engine in ("TSDB", "IOTDB") and not sort_columns:
        if keep_duplicates == "ALL":
            sort_columns, reasons["sort_columns"] = propose_sort_columns(
                shape, bool(placement.columns), derived
            )
        elif sort_columns := shape.unique_key:
            reasons["sort_columns"] = "the source's key, since rows that agree in all of these merge"
        else:
            raise _needs_key(shape)
    if engine in ("TSDB", "IOTDB") and keep_duplicates == "ALL" and not settings.keep_duplicates:
        reasons["keep_duplicates"] = "identical rows are data too"

    loses_order = engine in ("TSDB", "IOTDB") and keep_duplicates == "ALL"
    keeps_order = settings.source_row is None and loses_order and shape.is_ordered and shape.clock
    if settings.source_row or keeps_order or SOURCE_ROW in (*sort_columns, *primary_key):
        _add(shape, source_row_column(INT if shape.largest_slice_rows < _MOST_ROWS_FOR_INT else LONG))
        reasons["source_row"] = f"{engine} does not keep the order of rows with equal times; this does"

    buckets = settings.sort_key_buckets or ()
    if not buckets and engine in ("TSDB", "IOTDB"):
        buckets, why = propose_buckets(shape, placement.levels, sort_columns)
        reasons |= {"sort_key_buckets": why} if buckets else {}

    design = TableDesign(
        shape.name,
        tuple(Column(column.name, column.type, column.comment) for column in shape.columns),
        placement.scheme,
        placement.database,
        placement.columns,
        sort_columns,
        keep_duplicates,
        buckets,
        primary_key,
        {},
        settings.iotany or (_point_value(shape) if engine == "IOTDB" else None),
        engine == "IOTDB" if settings.latest_key_cache is None else settings.latest_key_cache,
    )
    if not shared_kind:
        design = replace(design, compression=_compression(shape, design))
    if design.iotany and not settings.iotany:
        reasons["iotany"] = "so that later points may have values of other types"
    return Layout(design, reasons, derived)


def _add(shape: Shape, column: ColumnPlan) -> None:
    if column.name not in {name.lower() for name in shape.types}:
        shape.columns.append(column)


def _place(
    shape: Shape, databases: Databases, engine: Engine, is_upsert: bool, reasons: dict[str, str]
) -> Placement:
    asked = shape.settings.partition
    if asked is None:
        wanted, reasons["partition"] = propose_levels(shape, engine, _needs_mapping(shape, engine, is_upsert))
    else:
        wanted = [Placed(level.column, level_for(shape, level, engine)) for level in asked]
        reasons["partition"] = _ASKED
    placement = databases.place(shape, engine, wanted)
    if placement.scheme.engine != engine:
        reasons["engine"] = "its database has this engine"
    if placement.columns and [
        (level.kind, level.type, level.buckets) for level in placement.scheme.levels
    ] != [(placed.level.kind, placed.level.type, placed.level.buckets) for placed in wanted]:
        reasons["partition"] = f"it shares its database's scheme ({scheme_text(placement.scheme)})"
    if placement.database and shape.settings.database_suffix is None:
        reasons["database_suffix"] = "a database has one engine and scheme, and the main one's do not suit it"
    return placement


def _needs_mapping(shape: Shape, engine: Engine, is_upsert: bool) -> bool:
    """Tell whether a small TSDB table has so many sort keys that it needs partitions to map them.

    Only a partitioned one can map them.
    """
    if engine != "TSDB" or not shape.is_small or shape.rows <= ADVISED_SORT_KEYS:
        return False
    merges = is_upsert or shape.settings.keep_duplicates in ("FIRST", "LAST")
    if given := shape.settings.sort_columns or (shape.unique_key if merges else ()):
        return merges and are_too_many(*keys_in_a_partition(shape, (), given))
    return leading_column(shape, is_partitioned=False) is None


def _available_engine(
    shape: Shape, databases: Databases, is_upsert: bool, reasons: dict[str, str]
) -> tuple[Shape, Engine, str]:
    """Choose an engine that the server has, and return the shape for it, the engine and the reason.

    TSDB stands in for a proposed engine that the server lacks, which may change the shape's settings.
    """
    settings, where = shape.settings, f"table {shape.name}"
    engine, reason = _engine(shape, is_upsert)
    if databases.has_engine(engine):
        return shape, engine, reason
    lack = f"the server is too old for {engine}"
    if settings.engine or settings.iotany or settings.latest_key_cache:
        remedy = "Upgrade the server, or set `engine: TSDB` in the plan, without what only that engine takes."
        raise UsageError(f"{lack}, which this table's layout asks for", where, remedy)
    if engine != "PKEY":
        return shape, "TSDB", f"{lack}, which would suit it"
    key = settings.primary_key or shape.unique_key
    if sort_columns := as_sort_columns(shape, key):
        reasons["sort_columns"] = "the table's key, since rows that agree in all of these merge"
        reasons["keep_duplicates"] = "so that rows can be updated later"
        merging = structs.replace(settings, sort_columns=sort_columns, keep_duplicates="LAST")
        return replace(shape, settings=merging), "TSDB", f"{lack}; this also keeps one row for each key"
    lack += f", and TSDB cannot sort by the key ({', '.join(key)})"
    if is_upsert or settings.primary_key:
        remedy = "Upgrade the server, or load without upsert and without a primary key."
        raise UsageError(f"rows cannot be merged: {lack}", where, remedy)
    return shape, "TSDB", f"{lack}; so it keeps all rows, and takes no upsert"


def _engine(shape: Shape, is_upsert: bool) -> tuple[Engine, str]:
    settings = shape.settings
    key = settings.primary_key or shape.unique_key
    if settings.engine:
        return settings.engine, _ASKED
    if settings.iotany or settings.latest_key_cache:
        return "IOTDB", "IOTANY and the latest-key cache need it"
    if settings.sort_columns or settings.keep_duplicates:
        return "TSDB", "sort columns need it"
    if key and (settings.primary_key or all(can_be_primary_key(shape.types[name]) for name in key)):
        return "PKEY", f"each row has a key ({', '.join(key)}), so rows can be updated later"
    if is_upsert:
        raise _needs_key(shape)
    suits_olap = not shape.needs_arrays_or_blobs and len(shape.columns) <= MOST_OLAP_COLUMNS
    if shape.is_small and not (shape.is_growing and shape.calendar) and suits_olap:
        return "OLAP", "a small table needs no index, and OLAP keeps rows in the order written"
    if shape.is_bars and suits_olap:
        return "OLAP", "bars are read a whole span at a time, for which the vendor advises it"
    if _is_point_table(shape):
        return "IOTDB", f"it holds one value per time for many points ({shape.entity})"
    if shape.clock and (shape.entity or shape.source_partition):
        return "TSDB", "a time series: it is indexed for reads by " + (
            f"{shape.entity} and time" if shape.entity else "time"
        )
    if not suits_olap:
        return "TSDB", "OLAP takes no arrays or BLOBs, and is slow with very many columns"
    return "OLAP", "it has no series to index, and OLAP keeps rows in the order written"


def _needs_key(shape: Shape) -> UsageError:
    remedy = "Name the columns that identify a row with --primary-key, or with --sort-columns for TSDB."
    return UsageError("merging rows needs a key, and the source declares none", f"table {shape.name}", remedy)


def _point_value(shape: Shape) -> str | None:
    found = (c for c in shape.columns if _POINT_VALUE.fullmatch(c.name) and not c.type.is_array)
    return next((c.name for c in found if c.type.family in ("bool", "integer", "float", "text")), None)


def _is_point_table(shape: Shape) -> bool:
    if shape.is_small or not (_point_value(shape) and shape.is_narrow and shape.entity) or shape.factor:
        return False
    has_many = shape.distinct(shape.entity) > MOST_SORT_KEYS and not shape.is_unique(shape.entity)
    return has_many and shape.is_complete(shape.entity)


def _compression(shape: Shape, design: TableDesign) -> dict[str, str]:
    """Choose delta for the times that order or divide a table, where it is safe."""
    asked = shape.settings.rules
    times = [name for name in design.partition_columns if design.type_of(name).family in ("instant", "clock")]
    times += [shape.clock] if times and shape.clock and shape.types[shape.clock].family == "clock" else []
    rising = [
        name for name in (*design.sort_columns[1:][-1:], *times) if not delta_may_overflow(design, name)
    ]
    methods = {
        column.name: "delta"
        for column in shape.columns
        if (column.content == "source_row" or column.name in rising) and can_compress(column.type, "delta")
    }
    for column in shape.columns:
        if column.source in asked and (method := asked[column.source].compression):
            methods[column.name] = method
    return methods
