"""Partition levels of the size that the engine wants, judged from the data and its skew."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.mappings.design import Engine, Key, Level, TableDesign
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.partitions import parse_value, partition_keys, rescale
from ddbmigrate.mappings.refusals import can_partition
from ddbmigrate.mappings.stored import stored_dtype
from ddbmigrate.mappings.types import DATE, INT, MONTH, STRING, DdbType
from ddbmigrate.mappings.units import bytes_text
from ddbmigrate.planning.shape import Shape
from ddbmigrate.settings import LevelSettings

MB = 1 << 20
# Uncompressed bytes in a partition, least and most, as the manual advises.
PARTITION_BYTES = {
    "OLAP": (100 * MB, 300 * MB),
    "TSDB": (400 * MB, 1024 * MB),
    "IOTDB": (400 * MB, 1024 * MB),
    "PKEY": (100 * MB, 1024 * MB),
}
_MOST_SMALL_PARTITIONS = 366
_MOST_BUCKETS = 1024
_MOST_NEW_RANGES = 10_000
_MOST_LISTED_VALUES = 256
_FIRST_MONTH = 1900 * 12  # a RANGE cannot grow downwards, so it starts early
_SOME_DAY = 19_723  # 2024-01-01: a VALUE scheme needs one value even where the table is empty


@dataclass(frozen=True)
class Placed:
    column: str
    level: Level


def partition_bytes(engine: Engine) -> tuple[int, int]:
    return PARTITION_BYTES[engine]


def rows_per_key(shape: Shape, column: str, scheme_type: DdbType) -> Counter[Key]:
    """Rows for each value of a column, in the scheme's unit."""
    counts = shape.rows_per_value(column)
    if scheme_type != MONTH or not counts:
        return counts
    months: Counter[Key] = Counter()
    for month, rows in zip(
        rescale(np.array(list(counts)), DATE, MONTH).tolist(), counts.values(), strict=True
    ):
        months[month] += rows
    return months


def busy_bytes(shape: Shape, rows: Counter[Key]) -> float:
    """The size of a large partition, but not of a freak one."""
    return sorted(rows.values())[math.ceil(0.9 * (len(rows) - 1))] * shape.row_bytes if rows else 0


def propose_levels(shape: Shape, engine: Engine) -> tuple[list[Placed], str]:
    most = partition_bytes(engine)[1]
    if shape.is_small and engine != "IOTDB":
        return [], f"a dimension table: {shape.rows:,} rows, {bytes_text(shape.size)}"
    lead = _lead_level(shape, engine)
    if lead is None:
        return _without_time(shape, engine)
    placed, size, reason = lead
    if size <= most and engine != "IOTDB":
        return [placed], reason
    column = _hash_column(shape, besides=placed.column)
    if column is None:
        return [placed], f"{reason}; no column without NULLs can divide that further"
    hashed = Placed(column, _hash_level(shape, column, size, engine))
    reason += f", so it is split {hashed.level.buckets} ways by {column}"
    return ([hashed, placed] if engine == "IOTDB" else [placed, hashed]), reason


def _lead_level(shape: Shape, engine: Engine) -> tuple[Placed, float, str] | None:
    """The level that follows the source's partitions or time, and the size of a large one."""
    least, most = partition_bytes(engine)
    column = shape.source_partition if engine != "IOTDB" else None
    if column and shape.types[column].family != "instant":
        level = level_for(shape, LevelSettings("VALUE", column), engine)
        if not can_partition(shape.types[column], level):
            level = _hash_level(shape, column, shape.size, engine)
            return Placed(column, level), 0, f"by a hash of {column}, since {level.type} cannot be a VALUE"
        size = busy_bytes(shape, shape.rows_per_value(column))
        return (
            Placed(column, level),
            size,
            f"by {column}, as the source is; a large one has {bytes_text(size)}",
        )
    if (column := shape.calendar) is None:
        return None
    days, months = (rows_per_key(shape, column, unit) for unit in (DATE, MONTH))
    day_size, month_size = busy_bytes(shape, days), busy_bytes(shape, months)
    follows_source = column == shape.source_partition and (
        len(days) <= _MOST_SMALL_PARTITIONS or day_size > MB
    )
    # With under a month of data, a month's size is judged by its days.
    full_month = max(month_size, day_size * 20 if len(months) < 3 and len(days) < 20 else 0)
    if shape.types[column] != MONTH and (follows_source or full_month > most):
        level = level_for(shape, LevelSettings("VALUE", column, "DATE"), engine)
        return Placed(column, level), day_size, f"by day of {column}; a large day has {bytes_text(day_size)}"
    if len(months) > _MOST_SMALL_PARTITIONS and month_size * 12 < least and engine != "IOTDB":
        level = level_for(shape, LevelSettings("RANGE", column, "MONTH"), engine)
        return (
            Placed(column, level),
            0,
            f"by ranges of {column}: its {len(months):,} months are too small alone",
        )
    level = level_for(shape, LevelSettings("VALUE", column, "MONTH"), engine)
    return (
        Placed(column, level),
        month_size,
        f"by month of {column}; a large month has {bytes_text(month_size)}",
    )


def _without_time(shape: Shape, engine: Engine) -> tuple[list[Placed], str]:
    column = _hash_column(shape, besides=None)
    if column is None:
        return [], "a dimension table, though it is large: no column without NULLs can partition it"
    reason = f"{bytes_text(shape.size)} with no time to divide it"
    counts = shape.rows_per_value(column)
    is_skewed = counts and max(counts.values()) * shape.row_bytes > partition_bytes(engine)[0]
    if shape.types[column] == INT and shape.unique_key[:1] == (column,):
        return [
            Placed(column, level_for(shape, LevelSettings("RANGE", column), engine))
        ], f"{reason}; by key range"
    if is_skewed and len(counts) <= _MOST_LISTED_VALUES and shape.types[column].family == "text":
        level = level_for(shape, LevelSettings("LIST", column), engine)
        return [
            Placed(column, level)
        ], f"{reason}; by lists of {column}, whose few values differ much in size"
    level = _hash_level(shape, column, shape.size, engine)
    return [Placed(column, level)], f"{reason}; split {level.buckets} ways by {column}"


def _hash_column(shape: Shape, besides: str | None) -> str | None:
    """With a key, only its columns will do: another could change and leave a row in two partitions."""
    key = shape.settings.primary_key or shape.unique_key
    others = [column.name for column in shape.columns if column.content == "data"]
    for name in dict.fromkeys(key or [*filter(None, [shape.entity]), *shape.indexed, *others]):
        column_type = shape.types[name]
        is_hashable = column_type.family != "instant" and can_partition(
            column_type, Level("HASH", column_type)
        )
        if name != besides and is_hashable and shape.is_complete(name):
            counts = shape.profile(name).counts
            if counts is None or len(counts) != 1:
                return name
    return None


def _hash_level(shape: Shape, column: str, size: float, engine: Engine) -> Level:
    """Enough buckets for the fullest to fit, unless one value alone is too large."""
    least, most = partition_bytes(engine)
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
    """A level as asked, with whatever it leaves open taken from the data."""
    column = asked.column
    if column not in shape.types:
        raise unknown_name("column", column, shape.types, f"table {shape.name}, partition")
    column_type = shape.types[column]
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


def _first_value(shape: Shape, column: str, scheme_type: DdbType) -> Key:
    """A VALUE scheme starts with one value; the load adds the others as it meets them."""
    if scheme_type.family == "text":
        plain = (str(value) for value in shape.rows_per_value(column) if str(value).isalnum())
        return min(plain, default="A")
    if scheme_type.family == "clock":
        return 0
    if ends := _ends(shape, column, scheme_type):
        return ends[0]
    return int(rescale(np.array([_SOME_DAY]), DATE, scheme_type)[0]) if scheme_type.family == "instant" else 0


def _ends(shape: Shape, column: str, scheme_type: DdbType) -> list[int]:
    """The lowest and highest value in the scheme's unit, or nothing where there are no values."""
    profile = shape.profile(column)
    if profile.low is None or profile.high is None:
        return []
    given = DATE if scheme_type.family == "instant" else shape.types[column]
    return rescale(np.array([profile.low, profile.high]), given, scheme_type).tolist()


def _even_bounds(shape: Shape, column: str, scheme_type: DdbType, engine: Engine) -> tuple[Key, ...]:
    if scheme_type.family == "text":
        return ()  # the design's check asks for them
    low, high = _ends(shape, column, scheme_type) or [int(_first_value(shape, column, scheme_type))] * 2
    count = max(1, math.ceil(shape.size / (sum(partition_bytes(engine)) / 2)))
    step = math.ceil((high - low + 1) / count)
    largest = int(np.iinfo(stored_dtype(scheme_type)).max)
    if scheme_type.family == "instant":
        floor = min(low, int(rescale(np.array([_FIRST_MONTH]), MONTH, scheme_type)[0]))
    else:
        floor = -largest if scheme_type.family == "integer" else 0
    # The last, empty range sets the width by which the scheme grows.
    return tuple(sorted({floor, *(min(low + step * n, largest) for n in range(1, count + 2))}))


def _packed_lists(
    shape: Shape, column: str, scheme_type: DdbType, engine: Engine
) -> tuple[tuple[Key, ...], ...]:
    """Largest values first, each into the emptiest list."""
    count = max(2, math.ceil(shape.size / (sum(partition_bytes(engine)) / 2)))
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
