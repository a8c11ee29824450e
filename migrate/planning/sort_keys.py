"""A TSDB table's sort columns are chosen so that a partition has few sort keys with many rows each."""

import math
from collections.abc import Sequence

from ddbmigrate.mappings.design import Level
from ddbmigrate.mappings.names import legal_names
from ddbmigrate.mappings.refusals import can_be_sort_key
from ddbmigrate.mappings.types import DATE, LONG, MONTH, SYMBOL
from ddbmigrate.pipeline.table_plan import SOURCE_ROW, ColumnPlan
from ddbmigrate.planning.levels import Placed, spread
from ddbmigrate.planning.shape import Shape

# The vendor advises 1,000 sort keys in a partition, or up to 2,000 where each has many rows.
ADVISED_SORT_KEYS, MOST_SORT_KEYS = 1_000, 2_000
_ROWS_PER_KEY = 10_000
_BUCKETS = (499, 503)  # primes, so that one of them shares no factor with the HASH level
_SHARED_BUCKETS = {2: 31, 3: 7}  # for each of so many sort key columns: under 1,000 in all
_FEWEST_BUCKETS = 3
_MOST_COLUMNS_TRIED = 4


def as_sort_columns(shape: Shape, key: tuple[str, ...]) -> tuple[str, ...]:
    """Return the key in an order that TSDB takes, if any: the last of several is a time or an integer."""
    types = {SOURCE_ROW: LONG, **shape.types}
    for last in reversed(key):
        others = tuple(name for name in key if name != last)
        can_end = not types[last].is_array and types[last].family in ("integer", "instant", "clock")
        if (can_end or not others) and all(can_be_sort_key(types[name]) for name in others or key):
            return (*others, last)
    return ()


def leading_column(shape: Shape, is_partitioned: bool) -> str | None:
    """Return a column whose values repeat. Without partitions there is no mapping, so they must be few."""
    usable = [c for c in shape.columns if can_be_sort_key(c.type) and c.content == "data"]
    ranked = sorted(usable, key=lambda c: (c.type not in (DATE, MONTH), c.type != SYMBOL))
    names = [c.name for c in ranked if c.type.family in ("text", "integer") or c.type in (DATE, MONTH)]
    for name in [*dict.fromkeys(filter(None, [shape.entity, *names]))][:_MOST_COLUMNS_TRIED]:
        has_mapping = is_partitioned and (name == shape.entity or shape.types[name].family == "instant")
        if not shape.is_unique(name) and (has_mapping or shape.distinct(name) <= ADVISED_SORT_KEYS):
            return name
    return None


def propose_sort_columns(
    shape: Shape, is_partitioned: bool, derived: dict[str, str]
) -> tuple[tuple[str, ...], str]:
    """Propose sort columns for a table that keeps all rows, and give the reason.

    If that adds a date column to the shape, it is noted in `derived`.
    """
    clock, first = shape.clock, leading_column(shape, is_partitioned)
    reason = "TSDB needs some, and its first must have few values"
    if first and first == shape.entity:
        reason = f"reads usually ask for some {first}{' over a span of time' * bool(clock)}"
    elif not first and shape.rows <= ADVISED_SORT_KEYS and not is_partitioned:
        usable = (c.name for c in shape.columns if can_be_sort_key(c.type) and c.content != "source_row")
        first, reason = shape.entity or next(usable, None), "TSDB needs some, and so few rows make few keys"
    elif not first and is_partitioned and clock and shape.types[clock].family == "instant":
        first = legal_names([*shape.types, "date"])[-1]
        shape.columns.append(ColumnPlan(first, DATE, f"{clock} is too fine for a sort key", source=first))
        derived[first] = clock
    if first is None:
        return (SOURCE_ROW,), "TSDB needs one, and no column of the source has few enough values"
    return tuple(dict.fromkeys(filter(None, (first, clock)))), reason


def keys_in_a_partition(
    shape: Shape, levels: Sequence[Placed], sort_columns: Sequence[str]
) -> tuple[int, int]:
    """Estimate the sort keys of a large partition, before any mapping, and its rows."""
    rows = math.ceil(spread(shape, levels).size / (shape.row_bytes or 1))
    by_column: dict[str, Level] = {placed.column: placed.level for placed in levels}
    keys, times = 1.0, {each.type for each in by_column.values() if each.type.family == "instant"}
    for name in sort_columns[:-1] or sort_columns:
        level, column_type = by_column.get(name), shape.types.get(name, LONG)
        if level and level.kind == "VALUE" and (level.type == column_type or column_type.family == "text"):
            continue
        if column_type.name in ("DATE", "MONTH") and times:
            keys *= 1 if DATE in times else 31
        elif name == SOURCE_ROW or (column_type.family not in ("text", "integer") and column_type != DATE):
            keys *= rows
        else:
            keys *= max(shape.distinct(name) / ((level and level.buckets) or 1), 1)
    return min(int(keys), rows), rows


def are_too_many(keys: int, rows: int) -> bool:
    return keys > MOST_SORT_KEYS or (keys > ADVISED_SORT_KEYS and rows < keys * _ROWS_PER_KEY)


def propose_buckets(
    shape: Shape, levels: Sequence[Placed], sort_columns: Sequence[str]
) -> tuple[tuple[int, ...], str]:
    """Return the sort key mapping, if one is needed, and the reason. A dimension table can have none."""
    sort_key = sort_columns[:-1] or sort_columns
    if not (sort_key and levels) or any(shape.types[name].family == "decimal" for name in sort_key):
        return (), ""
    keys, rows = keys_in_a_partition(shape, levels, sort_columns)
    grows = shape.is_growing and {*sort_columns} == {*shape.key} and len(sort_columns) == 1
    if not (grows or are_too_many(keys, rows)):
        return (), ""
    reason = f"a partition would have {'ever more' if grows else f'about {keys:,}'} sort keys"
    reason += f", and {ADVISED_SORT_KEYS:,} are advised"
    if len(sort_key) > 1:
        return (_SHARED_BUCKETS.get(len(sort_key), _FEWEST_BUCKETS),) * len(sort_key), reason
    hashed = next((placed.level.buckets for placed in levels if placed.column == sort_key[0]), 0) or 1
    return (next(buckets for buckets in _BUCKETS if hashed % buckets),), reason
