"""Partition levels are sized to suit the engine, from the amount of data and its skew."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.mappings.design import Engine, Key, Level, TableDesign
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.partitions import is_finer, parse_value, partition_keys, rescale
from ddbmigrate.mappings.refusals import can_partition, path_clash
from ddbmigrate.mappings.stored import stored_dtype
from ddbmigrate.mappings.types import DATE, INT, MONTH, STRING, DdbType
from ddbmigrate.mappings.units import bytes_text
from ddbmigrate.planning.profiling import MAX_COUNTED_VALUES
from ddbmigrate.planning.shape import MB, Shape
from ddbmigrate.settings import LevelSettings

YEAR = "YEAR"  # as a level's type in settings: a RANGE over months with a bound at each January
_MOST_SMALL_PARTITIONS = 366
_FEW_PARTITIONS = 100
_ROOM_FOR_GROWTH = 10  # a growing table without a time level may get so many times larger
_ROOM_FOR_BUSIER_DAYS = 1.5
_TRADING_DAYS, _TRADING_HOURS = 20, 4  # in a month, and in a day
_SPANS = {YEAR: "year", "MONTH": "month", "DATE": "day", "DATEHOUR": "hour"}
_PARTS_OF_A_DAY = {"DATEHOUR": _TRADING_HOURS, "DATETIME": _TRADING_HOURS * 3600}
_YEARS = (1900, 2000, 2300)  # Yearly bounds start between the first two, and end by the last.
_MOST_BUCKETS = 1024
_LONGEST_HASHED = 512  # bytes on average; no query names a longer text to find its bucket
_MOST_NEW_RANGES = 10_000
_MOST_LISTED_VALUES = 256
_FIRST_MONTH = 1900 * 12  # a RANGE cannot grow downwards, so it starts early
_SOME_DAY = 19_723  # 2024-01-01: a VALUE scheme needs one value even where the table is empty


class Placed(Struct, frozen=True):
    column: str
    level: Level


class Spread(NamedTuple):
    partitions: int
    size: float  # of a large one

    @property
    def is_too_fine(self) -> bool:
        return self.size < MB and self.partitions > _FEW_PARTITIONS


def spread(shape: Shape, levels: Sequence[Placed]) -> Spread:
    """Estimate how these levels divide the table, taking their columns to be independent."""
    partitions, size = 1, shape.size
    for placed in levels:
        level, rows = placed.level, Counter[Key]()
        if level.kind == "VALUE" or (level.kind == "RANGE" and level.type in (DATE, MONTH)):
            rows = rows_per_key(shape, placed.column, level.type)
        if level.kind == "RANGE":
            rows = _grouped(rows, (bisect_right(level.values, key) for key in rows))
        parts = len(rows) or level.buckets or len(level.lists) or max(len(level.values) - 2, 1)
        if level.kind == "VALUE" and not rows and shape.profile(placed.column).counts is None:
            parts = max(min(shape.rows, MAX_COUNTED_VALUES), 1)
        share = busy_bytes(shape, rows) / (shape.size or 1) if rows else 1 / parts
        per_day = _PARTS_OF_A_DAY.get(level.type.name, 1) if level.kind == "VALUE" else 1
        partitions, size = partitions * parts * per_day, size * share / per_day
    return Spread(min(partitions, max(shape.rows, 1)), size)


def _grouped(rows: Counter[Key], groups: Iterable[Key]) -> Counter[Key]:
    totals: Counter[Key] = Counter()
    for group, count in zip(groups, rows.values(), strict=True):
        totals[group] += count
    return totals


def rows_per_key(shape: Shape, column: str, scheme_type: DdbType) -> Counter[Key]:
    """Count the rows for each value of a column, in the scheme's unit, and times by day at the finest."""
    counts = shape.rows_per_value(column)
    if scheme_type != MONTH or not counts:
        return counts
    return _grouped(counts, rescale(np.array(list(counts)), DATE, MONTH).tolist())


def busy_bytes(shape: Shape, rows: Counter[Key]) -> float:
    """Return the size of a partition at the 90th percentile, so that a freak one does not count."""
    return sorted(rows.values())[math.ceil(0.9 * (len(rows) - 1))] * shape.row_bytes if rows else 0


def propose_levels(shape: Shape, engine: Engine, needs_partitions: bool) -> tuple[list[Placed], str]:
    """Propose partition levels, and give the reason. With `needs_partitions`, a small table gets some too."""
    most = shape.partition_bytes(engine)[1]
    if shape.is_small and engine != "IOTDB":
        if not (needs_partitions or shape.is_growing):
            return [], f"a dimension table: {shape.rows:,} rows, {bytes_text(shape.size)}"
        # A key is never NULL and never changes, and a time outside it may be or do both.
        if shape.key and shape.calendar not in shape.key:
            return _without_time(shape, engine)
    if engine != "IOTDB" and (by_factor := _by_factor(shape, engine)):
        levels, size, reason = by_factor
    elif lead := _lead_level(shape, engine):
        levels, size, reason = [lead[0]], *lead[1:]
    else:
        return _without_time(shape, engine)
    size *= _ROOM_FOR_BUSIER_DAYS if shape.is_growing else 1
    if size <= most and engine != "IOTDB":
        return levels, reason
    column = _hash_column(shape, besides=[placed.column for placed in levels])
    if column is None:
        return levels, f"{reason}; no short column without NULLs can divide that further"
    hashed = Placed(column, _hash_level(shape, column, size, engine))
    reason += f"{' and it grows' * shape.is_growing}, so it is split {hashed.level.buckets} ways by {column}"
    return ([hashed, *levels] if engine == "IOTDB" else [*levels, hashed]), reason


def _span_bytes(shape: Shape, column: str) -> dict[str, float]:
    """Return the size of a large year, month, day and hour. An unfinished month is judged by its days."""
    days, months = (rows_per_key(shape, column, unit) for unit in (DATE, MONTH))
    day, month = busy_bytes(shape, days), busy_bytes(shape, months)
    if len(months) < 3 and len(days) < _TRADING_DAYS and shape.types[column] != MONTH:
        month = max(month, day * _TRADING_DAYS)
    return {YEAR: 12 * month, "MONTH": month, "DATE": day, "DATEHOUR": day / _TRADING_HOURS}


def _by_time(shape: Shape, column: str, unit: str, engine: Engine) -> Placed:
    return Placed(
        column, level_for(shape, LevelSettings("RANGE" if unit == YEAR else "VALUE", column, unit), engine)
    )


def _takes_values(shape: Shape, column: str) -> bool:
    """Tell whether each of the column's values can have a VALUE partition."""
    column_type = shape.types[column]
    if not can_partition(column_type, Level("VALUE", column_type)):
        return False
    return column_type.family != "text" or not path_clash(shape.rows_per_value(column))


def can_be_value_level(shape: Shape, column: str) -> bool:
    """Tell whether a VALUE level takes every row of a column that the source is not partitioned by."""
    counts = shape.profile(column).counts
    is_plain = counts is not None and not any(" " in str(value) for value in counts)
    return is_plain and shape.is_complete(column) and _takes_values(shape, column)


def _by_factor(shape: Shape, engine: Engine) -> tuple[list[Placed], float, str] | None:
    """Partition a table of factors by time and factor, over the longest span that is not too large."""
    factor, column = shape.factor, shape.calendar
    if not (factor and column and can_be_value_level(shape, factor)) or factor not in (shape.key or [factor]):
        return None
    least, most = shape.partition_bytes(engine)
    share = busy_bytes(shape, shape.rows_per_value(factor)) / (shape.size or 1)
    sizes = {unit: size * share for unit, size in _span_bytes(shape, column).items()}
    limits = {YEAR: least * 1.25, "MONTH": least * 1.25, "DATE": most, "DATEHOUR": math.inf}
    units = [unit for unit in sizes if unit == YEAR or is_finer(shape.types[column], DdbType.parse(unit))]
    unit = next((unit for unit in units if sizes[unit] <= limits[unit]), units[-1])
    levels = [
        _by_time(shape, column, unit, engine),
        Placed(factor, level_for(shape, LevelSettings("VALUE", factor), engine)),
    ]
    reason = f"factors, by {_SPANS[unit]} and {factor}; a large partition has {bytes_text(sizes[unit])}"
    return levels, sizes[unit], reason


def _lead_level(shape: Shape, engine: Engine) -> tuple[Placed, float, str] | None:
    """Return the level that follows the source's partitions or time, the size of a large one, and why."""
    least, most = shape.partition_bytes(engine)
    column = shape.source_partition if engine != "IOTDB" else None
    if column and shape.types[column].family != "instant":
        if not _takes_values(shape, column):
            level = _hash_level(shape, column, shape.size, engine)
            return Placed(column, level), 0, f"by a hash of {column}, whose values cannot each be a partition"
        size = busy_bytes(shape, shape.rows_per_value(column))
        level = level_for(shape, LevelSettings("VALUE", column), engine)
        return (
            Placed(column, level),
            size,
            f"by {column}, as the source is; a large one has {bytes_text(size)}",
        )
    if (column := shape.calendar) is None:
        return None
    sizes, days = _span_bytes(shape, column), len(shape.rows_per_value(column))
    follows_source = column == shape.source_partition and (
        days <= _MOST_SMALL_PARTITIONS or sizes["DATE"] > MB
    )
    has_small_years = len(rows_per_key(shape, column, MONTH)) > 12 and sizes["MONTH"] < least / 10
    if (
        engine != "IOTDB"
        and sizes[YEAR] <= most
        and (shape.is_bars or (has_small_years and not follows_source))
    ):
        unit = YEAR
    elif shape.types[column] != MONTH and (follows_source or sizes["MONTH"] > most):
        unit = "DATE"
    else:
        unit = "MONTH"
    reason = f"by {_SPANS[unit]} of {column}; a large {_SPANS[unit]} has {bytes_text(sizes[unit])}"
    return _by_time(shape, column, unit, engine), sizes[unit], reason


def _without_time(shape: Shape, engine: Engine) -> tuple[list[Placed], str]:
    """Propose levels for a table that no time column can divide, and give the reason.

    A growing table is split only by a column that later rows cannot leave NULL.
    """
    column = _hash_column(shape, besides=())
    if shape.is_growing and not shape.key and shape.is_small:
        column = None  # not `source_file` either, since a renamed file's rows would belong elsewhere
    if column is None:
        why = "it may grow" if shape.is_small and shape.is_growing else "it is large"
        return [], f"a dimension table, though {why}: no column that is never NULL can partition it"
    reason = f"{bytes_text(shape.size)} with no time to divide it"
    if shape.is_small:
        reason = (
            "it will grow, so it is no dimension table" if shape.is_growing else "its sort keys need mapping"
        )
    counts = shape.rows_per_value(column)
    is_skewed = counts and max(counts.values()) * shape.row_bytes > shape.partition_bytes(engine)[0]
    if shape.types[column] == INT and shape.unique_key[:1] == (column,) and not shape.is_small:
        return [
            Placed(column, level_for(shape, LevelSettings("RANGE", column), engine))
        ], f"{reason}; by key range"
    # A LIST takes no new values.
    if (
        is_skewed
        and len(counts) <= _MOST_LISTED_VALUES
        and shape.types[column].family == "text"
        and not (shape.is_growing or shape.profile(column).is_estimated)
    ):
        level = level_for(shape, LevelSettings("LIST", column), engine)
        return [
            Placed(column, level)
        ], f"{reason}; by lists of {column}, whose few values differ much in size"
    level = _hash_level(shape, column, shape.size * (_ROOM_FOR_GROWTH if shape.is_growing else 1), engine)
    return [Placed(column, level)], f"{reason}; split {level.buckets} ways by {column}"


def _hash_column(shape: Shape, besides: Sequence[str]) -> str | None:
    """Choose a column for a HASH level, if any will do.

    A table with a key must use part of it: another column could change and leave a row in two partitions.
    """
    others = [column.name for column in shape.columns if column.content == "data"]
    for name in dict.fromkeys(shape.key or [*filter(None, [shape.entity]), *shape.indexed, *others]):
        column_type = shape.types.get(name)
        is_hashable = (
            column_type
            and column_type.family != "instant"
            and can_partition(column_type, Level("HASH", column_type))
        )
        if name not in besides and is_hashable and shape.is_complete(name):
            found = shape.profile(name)
            divides = found.counts is None or len(found.counts) != 1
            if (divides and found.size <= _LONGEST_HASHED * found.rows) or shape.key == (name,):
                return name
    return None


def _hash_level(shape: Shape, column: str, size: float, engine: Engine) -> Level:
    """Return a HASH level with enough buckets for the fullest to fit, unless one value is too large."""
    least, most = shape.partition_bytes(engine)
    column_type = shape.types[column]
    fewest = min(max(2, math.ceil(size / ((least + most) / 2))), _MOST_BUCKETS)
    counts = shape.rows_per_value(column)
    if not counts or column_type.family not in ("text", "integer"):
        return Level("HASH", column_type, buckets=fewest)
    plain_type = STRING if column_type.family == "text" else column_type
    values, weights = (
        pa.array(list(counts), plain_type.arrow),
        np.array(list(counts.values())) / counts.total(),
    )

    def fullest(buckets: int) -> float:
        keys = partition_keys(values, plain_type, Level("HASH", column_type, buckets=buckets))
        return max(size * float(np.bincount(keys.to_numpy(), weights).max()), most)

    return Level(
        "HASH", column_type, buckets=min(range(fewest, min(fewest * 2, fewest + 16) + 1), key=fullest)
    )


def level_for(shape: Shape, asked: LevelSettings, engine: Engine) -> Level:
    """Return the level that the settings ask for, and take whatever they leave open from the data."""
    column = asked.column
    if column not in shape.types:
        raise unknown_name("column", column, shape.types, f"table {shape.name}, partition")
    column_type = shape.types[column]
    if (asked.type or "").upper() == YEAR:
        if asked.kind != "RANGE" or asked.bounds:
            raise UsageError("a YEAR level is a RANGE, with no `bounds`", f"table {shape.name}, partition")
        return Level("RANGE", MONTH, _januaries(shape, column) if column_type.family == "instant" else ())
    scheme_type = DdbType.parse(asked.type) if asked.type else column_type
    if not asked.type and column_type.family == "instant" and column_type != MONTH:
        scheme_type = DATE
    if not can_partition(column_type, Level(asked.kind, scheme_type)):
        return Level(asked.kind, scheme_type)  # the design's check says why
    try:
        bounds = tuple(parse_value(bound, scheme_type) for bound in asked.bounds or ())
        lists = tuple(
            tuple(parse_value(value, scheme_type) for value in group) for group in asked.lists or ()
        )
    except ValueError as error:
        problem = f"a partition value of {column} is not a {scheme_type}: {error}"
        raise UsageError(
            problem, f"table {shape.name}", "Write dates as 2024-01-31 and months as 2024-01."
        ) from None
    if asked.kind == "HASH":
        return Level(
            "HASH",
            scheme_type,
            buckets=asked.buckets or _hash_level(shape, column, shape.size, engine).buckets,
        )
    if asked.kind == "RANGE":
        return Level("RANGE", scheme_type, bounds or _even_bounds(shape, column, scheme_type, engine))
    if asked.kind == "LIST":
        return Level("LIST", scheme_type, lists=lists or _packed_lists(shape, column, scheme_type, engine))
    return Level("VALUE", scheme_type, (_first_value(shape, column, scheme_type),))


def _januaries(shape: Shape, column: str) -> tuple[Key, ...]:
    """Return the bounds of a yearly RANGE level, whose first range takes all older rows.

    Tables without such rows get the same bounds, and so can share a database.
    """
    earliest, usual, latest = _YEARS
    low, high = _ends(shape, column, MONTH) or [usual * 12] * 2
    years = range(min(max(low // 12, earliest + 1), usual), min(max(high // 12, usual), latest) + 2)
    return tuple(
        sorted({min(low, _FIRST_MONTH), *(year * 12 for year in years), max(high // 12 + 1, usual) * 12})
    )


def is_yearly(level: Level) -> bool:
    bounds = (
        [int(bound) for bound in level.values[1:]] if level.kind == "RANGE" and level.type == MONTH else []
    )
    return _YEARS[1] * 12 in bounds and bounds == list(range(bounds[0], bounds[-1] + 1, 12))


def _first_value(shape: Shape, column: str, scheme_type: DdbType) -> Key:
    """Return the one value that a VALUE scheme starts with. The load adds others as it meets them."""
    if scheme_type.family == "text":
        plain = (str(value) for value in shape.rows_per_value(column) if str(value).isalnum())
        return min(plain, default="A")
    if scheme_type.family == "clock":
        return 0
    if ends := _ends(shape, column, scheme_type):
        return ends[0]
    return int(rescale(np.array([_SOME_DAY]), DATE, scheme_type)[0]) if scheme_type.family == "instant" else 0


def _ends(shape: Shape, column: str, scheme_type: DdbType) -> list[int]:
    """Return a column's lowest and highest value in the scheme's unit, or [] if it has no values."""
    profile = shape.profile(column)
    if profile.low is None or profile.high is None:
        return []
    given = DATE if scheme_type.family == "instant" else shape.types[column]
    if scheme_type.name in _PARTS_OF_A_DAY:  # The last day lasts until the next begins.
        low, end = rescale(np.array([profile.low, profile.high + 1]), given, scheme_type).tolist()
        return [low, end - 1]
    return rescale(np.array([profile.low, profile.high]), given, scheme_type).tolist()


def _even_bounds(shape: Shape, column: str, scheme_type: DdbType, engine: Engine) -> tuple[Key, ...]:
    if scheme_type.family == "text":
        return ()  # the design's check asks for them
    low, high = _ends(shape, column, scheme_type) or [int(_first_value(shape, column, scheme_type))] * 2
    count = max(1, math.ceil(shape.size / (sum(shape.partition_bytes(engine)) / 2)))
    step = math.ceil((high - low + 1) / count)
    if shape.is_growing and count == 1:  # Later ranges are as wide as this one, so it must be a full one.
        step = math.ceil(step * sum(shape.partition_bytes(engine)) / 2 / max(shape.size, MB))
    largest = int(np.iinfo(stored_dtype(scheme_type)).max)
    if scheme_type.family == "instant":
        floor = min(low, max(int(rescale(np.array([_FIRST_MONTH]), MONTH, scheme_type)[0]), -largest))
    else:
        floor = -largest if scheme_type.family == "integer" else 0
    # The last, empty range sets the width by which the scheme grows.
    return tuple(sorted({floor, *(min(low + step * n, largest) for n in range(1, count + 2))}))


def _packed_lists(
    shape: Shape, column: str, scheme_type: DdbType, engine: Engine
) -> tuple[tuple[Key, ...], ...]:
    """Pack a column's values into even lists: the most frequent first, each into the emptiest list."""
    count = max(2, math.ceil(shape.size / (sum(shape.partition_bytes(engine)) / 2)))
    lists: list[list[Key]] = [[] for _ in range(count)]
    sizes = [0] * count
    for value, rows in rows_per_key(shape, column, scheme_type).most_common():
        emptiest = sizes.index(min(sizes))
        lists[emptiest].append(value)
        sizes[emptiest] += rows
    return tuple(tuple(sorted(values)) for values in lists if values)


def covers_lowest(shape: Shape, column: str, level: Level) -> bool:
    ends = _ends(shape, column, level.type) if level.type.family != "text" else None
    return ends is not None and (not ends or ends[0] >= int(level.values[0]))


def with_ranges_extended(design: TableDesign, shape: Shape) -> TableDesign:
    """Add ranges as wide as the last, up to the data's highest value. Bounds in the plan stay as given."""
    pinned = {level.column for level in shape.settings.partition or () if level.bounds}
    for number, (column, level) in enumerate(zip(design.partition_columns, design.levels, strict=True)):
        if level.kind == "RANGE" and level.type.family != "text" and column not in pinned:
            before, last = map(int, level.values[-2:])
            high = max(_ends(shape, column, level.type), default=before)
            largest = int(np.iinfo(stored_dtype(level.type)).max)
            bounds = range(last, high + last - before + 1, last - before)[: _MOST_NEW_RANGES + 1]
            design = design.with_values(number, (min(bound, largest) for bound in bounds))
    return design
