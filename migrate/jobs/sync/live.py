"""A pass over a live source applies the changes that the source lists, or else compares every row."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec import structs

from ddbmigrate.connectors.changes import ROUND_ENDED, Checkpoint, NeedsComparing, Tracker
from ddbmigrate.jobs.load.preparing import compares_whole
from ddbmigrate.jobs.snapshot import Snapshot
from ddbmigrate.jobs.sync import listed_changes
from ddbmigrate.jobs.sync.jobs import Job, SyncOptions, stopping_only
from ddbmigrate.jobs.sync.loading import load_tables
from ddbmigrate.jobs.sync.reconciling import compare, mend
from ddbmigrate.jobs.sync.table_sync import TableSync
from ddbmigrate.jobs.table_load import look_up
from ddbmigrate.journal.state import TableState
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.pipeline.inputs import are_small
from ddbmigrate.planning.matching import match_slices
from ddbmigrate.session import Session

_COMPARED = "all rows compared"
_SMALL_TABLES = 100  # that share a snapshot, which takes longer than reading one of them


def sync_live(session: Session, jobs: Sequence[Job], options: SyncOptions) -> None:
    """Bring claimed tables in step."""
    tables = [TableSync(session, result, request, options) for result, request in jobs]
    methods: dict[TableSync, Tracker | None] = {}
    logged = {table.source.key for table in tables if table.choice.get("binlog")}
    for table in tables:
        if table.source.key in logged and table.result.method == "first load":
            table.choice.setdefault("binlog", True)  # a new table is followed as the others are
        with stopping_only([table.result]):
            methods[table] = _choose(table, tables)
    first = {table: method for table, method in methods.items() if table.result.method == "first load"}
    _load_first(session, first, options)
    known, states, ready, compared = [table for table in methods if table not in first], {}, [], {}
    with stopping_only([]):  # After an error each table is looked up alone, which finds those at fault.
        states = dict(look_up(session, [table.asked for table in known]))
    for table in known:
        with stopping_only([table.result]):
            if _catch_up(table, states.get(table.asked)):
                methods[table] = _resume(table, methods[table])
                ready.append(table)
    for table in ready:
        with stopping_only([table.result]):
            if not _follow(table, methods[table]):
                compared[table] = methods[table]
    small = [table for table in compared if are_small(table.load.request.all_ranges())]
    groups = [small[start : start + _SMALL_TABLES] for start in range(0, len(small), _SMALL_TABLES)]
    for group in [*groups, *([table] for table in compared if table not in small)]:
        _reconcile(session, {table: compared[table] for table in group})


def _choose(table: TableSync, tables: Sequence[TableSync]) -> Tracker | None:
    """Return the table's method, or None where every row must be compared."""
    if (name := table.asked.settings.cursor) and not any(
        c.name == name for each in tables for c in each.source.table.columns
    ):
        raise UsageError(f"there is no column {name!r} to be the cursor", f"table {table.asked.source_name}")
    try:
        method = listed_changes.open_tracker(table)
    except NeedsComparing as reason:
        table.result.notes.append(f"each sync compares every row, since {reason}")
        return None
    table.result.notes += method.notes
    return method


def _start_each(tables: dict[TableSync, Tracker | None]) -> dict[TableSync, Callable[[], Checkpoint]]:
    """Prepare for every row to be read, and return the function to call once a table's are written."""
    starts: dict[TableSync, Callable[[], Checkpoint]] = {}
    for table, method in tables.items():
        with stopping_only([table.result]):
            if method:
                starts[table] = table.session.executor.retrying(method.start, table.source.fetched_columns)
            else:
                starts[table] = partial(Checkpoint, {ROUND_ENDED: table.started}, _COMPARED)
    return starts


def _load_first(session: Session, tables: dict[TableSync, Tracker | None], options: SyncOptions) -> None:
    for table in tables:
        table.journal.remove_copies()  # a killed run left them, before this start
    starts = _start_each(tables)
    load_tables(session, [(table.result, table.asked) for table in starts], options)
    for table, checkpoint in starts.items():
        if table.result.error:
            table.record(None)
        else:
            listed_changes.save(table, checkpoint)


def _catch_up(table: TableSync, state: TableState | None) -> bool:
    """Finish what an earlier run left, and plan the table.

    Return False if it can go no further in this pass.
    """
    request, state = table.prepare(state)
    match, is_whole = match_slices(request, state), compares_whole(request, state)
    has_other_columns = any(
        s.source_types != state.sources[s.place].source_types
        for s in request.inputs
        if s.place in state.sources
    )
    if match.new or is_whole or has_other_columns:
        table.record(None)  # rows that look unchanged may not be as the progress describes them
    is_done = state.existing and state.record and state.record.phase == "done" and not state.unfinished
    if not is_whole and (match.new or not is_done):
        table.result.notes.append("an earlier load or sync is finished first")
        load_tables(table.session, [(table.result, table.asked)], table.options)
        if table.result.error or table.result.is_undecided or table.options.dry_run:
            return False
        request, state = table.prepare()
    if not state.unfinished:
        state.journal.remove_files()
    table.plan(request, state)
    if state.record and not is_whole and table.decision.choice != state.record.deletions:
        state.journal.save(structs.replace(state.record, deletions=table.decision.choice))
    return True


def _resume(table: TableSync, method: Tracker | None) -> Tracker | None:
    """Resume the tracker from its progress, or return None if it cannot serve the table as planned."""
    if method and (obstacle := table.obstacle() or listed_changes.obstacle(table, method)):
        table.result.notes.append(f"every row is compared, since {obstacle}")
        return None
    if method and table.progress and not table.options.reconcile:
        table.session.executor.retrying(
            method.resume, table.progress, table.source.fetched_columns, bool(table.identity())
        )
    return method


def _follow(table: TableSync, method: Tracker | None) -> bool:
    """Apply the changes that the tracker lists. Return False if every row must be compared instead."""
    result = table.result
    if method and not table.options.reconcile:
        try:
            if table.progress is None:
                raise NeedsComparing("no position is recorded for the rows that it has")
            result.method = method.name
            listed_changes.bring_changes(table, method)
            return True
        except NeedsComparing as reason:
            result.notes.append(f"every row is compared this once, since {reason}")
    result.method = "reconcile"
    return False


def _reconcile(session: Session, tables: dict[TableSync, Tracker | None]) -> None:
    """Compare the tables at one moment, so that a row whose key changes is read once. Then mend them."""
    starts, differences = _start_each(tables), {}
    with Snapshot([table.load.request for table in starts], session.executor.jobs):
        for table in starts:
            with stopping_only([table.result]):
                differences[table] = compare(table)
    for table, found in differences.items():
        with stopping_only([table.result]):
            mend(table, found)
            held = listed_changes.held_by(table, method, found) if (method := tables[table]) else None
            listed_changes.save(table, starts[table], held)
