"""This brings over the changes that a source lists.

The methods of listing them are in `connectors.changes`.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import pyarrow as pa

from ddbmigrate.connectors.changes import (
    HIGHEST,
    MOST_CHANGED_ROWS,
    Changes,
    Checkpoint,
    CursorColumn,
    NeedsComparing,
    Outcome,
    Ranges,
    Trackable,
    Tracker,
    TrackingRequest,
    joined,
)
from ddbmigrate.connectors.source import Batch
from ddbmigrate.connectors.target import Between
from ddbmigrate.jobs.reconcile.reconciled import Reconciled
from ddbmigrate.jobs.sync.changed_rows import ChangedRows, typed_keys
from ddbmigrate.jobs.sync.held import HELD, Held
from ddbmigrate.jobs.sync.patching import apply_changes
from ddbmigrate.jobs.sync.table_sync import TableSync
from ddbmigrate.mappings.design import WHOLE_TABLE
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.refusals import can_be_primary_key
from ddbmigrate.pipeline.multisets import only
from ddbmigrate.pipeline.table_plan import ColumnPlan

_NANOSECONDS = {"DATE": 86_400 * 10**9, "DATETIME": 10**9, "TIMESTAMP": 10**6, "NANOTIMESTAMP": 1}
_MOST_SEARCHES = 4  # each may scan a column of the target


def open_tracker(table: TableSync, room: int | None = None) -> Tracker:
    """Have the source choose a method, or raise `NeedsComparing`."""
    source = table.source
    if not isinstance(source.source, Trackable):
        if table.choice.get("binlog"):
            raise UsageError("this source has no binary log", source.source.address, "Sync without --binlog.")
        raise NeedsComparing("its source cannot tell which rows have changed")
    executor = table.session.executor
    request = TrackingRequest(
        source.table, table.choice, table.started, executor.scratch, table.cache, executor.jobs > 1, room
    )
    tracker = executor.retrying(source.source.tracker, request)
    if len(table.asked.inputs) > 1:
        raise NeedsComparing("it is made of several sources")
    return tracker


def obstacle(table: TableSync, tracker: Tracker) -> str | None:
    """Say why the target's rows cannot be found by the tracker's cursor, if it has one."""
    if (cursor := tracker.cursor) is None:
        return None
    column, kind = table.unchanged_column(cursor.name), table.source.table.column(cursor.name).arrow_type
    if not (
        column and _holds(column, cursor, kind) and (table.identity() or can_be_primary_key(column.type))
    ):
        return f"the target does not hold its cursor, {cursor.name}, as the source does"
    changing = (Kind.RANGE, Kind.UNPARSABLE, *[Kind.PRECISION] * (not pa.types.is_integer(kind)))
    if any(table.load.plan.accepts(each, cursor.name) for each in changing):
        return f"the plan lets values of its cursor, {cursor.name}, change"
    return None


def _holds(column: ColumnPlan, cursor: CursorColumn, source_type: pa.DataType) -> bool:
    """Tell whether the target's values of the cursor give the same numbers as the source's."""
    if column.type.family == "text":
        return cursor.is_time and pa.types.is_string(source_type)
    if column.type.family == "blob":
        return pa.types.is_binary(source_type)
    is_number = column.type.family == "decimal" and not cursor.is_time
    return (is_number or _unit(cursor, column) is not None) and not column.type.is_array


def _unit(cursor: CursorColumn, column: ColumnPlan) -> int | None:
    """Return the size of one step of the column's stored numbers, or None if they are no numbers.

    A cursor counts microseconds or whole numbers, and the size is in thousandths of that.
    """
    if cursor.is_time:
        return _NANOSECONDS.get(column.type.name)
    return 1000 if column.type.family == "integer" else None


def _cursor_column(table: TableSync, tracker: Tracker) -> ColumnPlan | None:
    return table.unchanged_column(tracker.cursor.name) if tracker.cursor else None


def _no_changes(table: TableSync, tracker: Tracker) -> ChangedRows:
    cursor = _cursor_column(table, tracker)
    return ChangedRows(table, [cursor.name] if cursor else [])


def bring_changes(table: TableSync, tracker: Tracker) -> None:
    """Read the listed rows on both sides, and change the target's to match the source's.

    Raises `NeedsComparing` before anything is written.
    """
    retrying = table.session.executor.retrying
    cursor = _cursor_column(table, tracker)
    outcome: Outcome | Changes = retrying(tracker.changes)
    while isinstance(outcome, Changes):
        listed, changes = outcome, _no_changes(table, tracker)
        if listed.slices:
            changes.read_source(listed.slices)
        outcome = retrying(listed.outcome)
    (checkpoint, vacated), ranges = outcome, listed.ranges
    if not (listed.slices or HELD in (table.progress or {})):
        save(table, lambda: checkpoint)
        return
    if listed.keys is not None:
        changes.add_keys(typed_keys(table, Batch(listed.keys)))
    assert checkpoint.progress is not None
    # Among the rows of others, only a key says which are ours. Rows that stay for good need no finding.
    is_keeping = table.identity() and table.decision.remembered == table.decision.choice == "keep"
    if vacated and cursor and not (table.holds_rows_of_others() or is_keeping):
        changes.read_target(partial(_rows_in, table, vacated, cursor))
    else:
        changes.read_target()
    in_ranges = (lambda batch: ranges.hold(batch.data.column(ranges.cursor.name))) if ranges else None
    apply_changes(changes, checkpoint.progress, checkpoint.shown, cursor.name if cursor else "", in_ranges)
    _tell_if_saved(table, checkpoint)


def held_by(table: TableSync, tracker: Tracker, found: Reconciled) -> Held | None:
    """Return what a comparison has held back, unless it is too much, or lies among the rows of others."""
    count = sum(loss.count for loss in found.losses if not loss.column)
    if not table.result.is_undecided or count > MOST_CHANGED_ROWS or table.holds_rows_of_others():
        return None
    return Held.of(_no_changes(table, tracker).outlines(found.lost_rows()), found.losses)


def save(table: TableSync, make: Callable[[], Checkpoint], held: Held | None = None) -> None:
    """Record the checkpoint. If `held` does not say what waits for a decision, only a comparison finds it."""
    checkpoint = table.session.executor.retrying(make)
    if table.result.is_undecided:
        table.record(held.stored_in(table, checkpoint.progress) if held else None)
    else:
        table.record(checkpoint.progress, checkpoint.shown)
    _tell_if_saved(table, checkpoint)


def _tell_if_saved(table: TableSync, checkpoint: Checkpoint) -> None:
    saved = table.progress and {name: value for name, value in table.progress.items() if name != HELD}
    if not table.options.dry_run and saved == checkpoint.progress:
        with suppress(OSError):  # it only writes a cache
            checkpoint.on_saved()


def _rows_in(
    table: TableSync, ranges: Ranges, column: ColumnPlan, names: list[str]
) -> Iterator[pa.RecordBatch]:
    """Find the target's rows in these ranges, and read the named columns of them."""
    for rows in _rows_around(table, ranges, column, names):
        yield only(rows, ranges.hold(rows.column(column.name)))


def _rows_around(
    table: TableSync, ranges: Ranges, column: ColumnPlan, names: list[str]
) -> Iterator[pa.RecordBatch]:
    """Yield the target's rows in these ranges, and perhaps others.

    A target can be searched by an integer or a time. For another cursor, the columns are read whole.
    """
    target, design, unit = table.session.target, table.design, _unit(ranges.cursor, column)
    if unit is None:
        yield from target.read(design, WHOLE_TABLE, names) if ranges.spans else ()
        return
    for span in joined(ranges.spans, _MOST_SEARCHES):
        low, high = (-(-end * 1000 // unit) for end in span)
        between = Between(column.name, low, None if span[1] == HIGHEST else high)
        yield from target.find(design, WHOLE_TABLE, between, names)
    if ranges.with_nulls:
        null = pa.record_batch({column.name: pa.nulls(1, column.type.arrow)})
        yield from target.find(design, WHOLE_TABLE, null, names)
