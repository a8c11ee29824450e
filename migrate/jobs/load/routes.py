"""This decides which rows go from their source straight to a scope.

All others are sorted: in memory if they fit there and can be read again, or else through spill files.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ddbmigrate.connectors.source import BATCH_BYTES
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.mappings.buffers import run_starts
from ddbmigrate.mappings.design import Key, Level
from ddbmigrate.mappings.partitions import is_finer, partition_keys
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.stored import from_stored
from ddbmigrate.mappings.types import DATE
from ddbmigrate.pipeline.executor import Executor, HeldBatches
from ddbmigrate.pipeline.inputs import SliceRange, total_rows
from ddbmigrate.pipeline.spill import known_scope
from ddbmigrate.pipeline.table_plan import TablePlan, scope_level
from ddbmigrate.planning.days import DaySpan

# Below this size a whole pass before the first write costs less than a stop half-way would.
CHECKED_WHOLE_BYTES = 64 << 20
SMALLEST_RANGE_BYTES = 2 << 20  # on average; smaller ones are quicker read in groups
_HELD_BYTES_PER_JOB, _MOST_HELD_BYTES = 192 << 20, 512 << 20  # The first job gets none.

# A slice cut into ranges, each with the one scope that it goes to.
Route = list[tuple[Key | None, SliceRange]]


def is_direct(plan: TablePlan, whole: SliceRange) -> bool:
    """Tell whether a range's rows can go straight to one scope, and be read again after a crash."""
    source = whole.input
    are_many_files = source.table.slices_are_files and len(source.table.slices) > 1  # quicker in groups
    return not (source.is_live or are_many_files) and known_scope(plan, whole) is not None


def direct_routes(load: TableLoad, ranges: Sequence[SliceRange]) -> dict[SliceRange, Route]:
    """Map each range that needs no spill to the scopes that it writes."""
    direct = (whole for whole in ranges if is_direct(load.plan, whole))
    routes = {whole: [(key, whole) for key in known_scope(load.plan, whole) or ()] for whole in direct}
    return routes or _routes_by_day(load, ranges)


def hold_in_memory(executor: Executor, ranges: Mapping[TableLoad, Sequence[SliceRange]]) -> list[int]:
    """Give the executor room for sorted rows, and return the positions of the tables that get it.

    A kill loses those rows. The next run then compares their slices with the table, and loads what it lacks.
    """
    room = min(_HELD_BYTES_PER_JOB * (executor.jobs - 1), _MOST_HELD_BYTES) if executor.is_local else 0
    room -= max((each.input.table.reader_bytes for own in ranges.values() for each in own), default=0)
    left, chosen = float(room), []
    for position, (load, own) in enumerate(ranges.items()):
        size = (total_rows(own) or math.inf) * load.plan.row_bytes
        is_first_load = not (load.state.slices or load.plan.design.merge_key)
        if is_first_load and CHECKED_WHOLE_BYTES < size <= left and all(map(_is_repeatable, own)):
            chosen.append(position)
            left -= size
    executor.held = HeldBatches(room) if chosen else None
    return chosen


def _is_repeatable(slice_range: SliceRange) -> bool:
    return slice_range.input.table.repeatable and not slice_range.input.is_live


def _routes_by_day(load: TableLoad, ranges: Sequence[SliceRange]) -> dict[SliceRange, Route]:
    """Route ranges straight to their scopes, if profiling found each scope's rows together.

    It routes all or none, so that rows keep their order.
    """
    design, size = load.plan.design, sum(slice_range.size for slice_range in ranges)
    if not design.levels or size <= CHECKED_WHOLE_BYTES:
        return {}
    number = scope_level(design)
    level, spans = design.levels[number], load.request.day_spans.get(design.partition_columns[number])
    if spans is None or level.kind not in ("VALUE", "RANGE") or not is_finer(DATE, level.type):
        return {}
    routes: dict[SliceRange, Route] = {}
    for slice_range in ranges:
        route = _route(slice_range, spans.get(slice_range.place, ()), level)
        if route is None or not _is_repeatable(slice_range):
            return {}
        routes[slice_range] = route
    subranges = [subrange for route in routes.values() for _, subrange in route]
    is_quicker = 2 * sum(map(_wasted_rows, subranges)) <= sum(each.rows or 0 for each in ranges)
    return routes if is_quicker and len(subranges) * SMALLEST_RANGE_BYTES <= size else {}


def _wasted_rows(subrange: SliceRange) -> float:
    """Count the rows that are decoded only to reach a range. Readers mostly share the smaller blocks."""
    whole = subrange.slice
    rows = subrange.start - whole.seam_before(subrange.start)
    return rows / 4 if whole.size <= BATCH_BYTES * (len(whole.seams or ()) - 1) else rows


def _route(slice_range: SliceRange, spans: Sequence[DaySpan], level: Level) -> Route | None:
    if not spans:
        return [] if slice_range.rows == 0 else None
    starts, *ends = np.array(spans).T
    first, last = (partition_keys(from_stored(days.astype(np.int32), DATE), DATE, level) for days in ends)
    if first.null_count or first != last:
        return None
    keys = first.to_numpy()
    changes = run_starts(keys)
    edges = starts[changes[1:]].tolist()
    return [
        (key, replace(slice_range, start=start, stop=stop))
        for key, start, stop in zip(keys[changes].tolist(), [0, *edges], [*edges, None], strict=True)
    ]
