"""This brings a live table in step by comparing every value."""

from ddbmigrate.jobs.load.checks import merge_findings
from ddbmigrate.jobs.reconcile.reconciled import Reconciled
from ddbmigrate.jobs.reconcile.whole_table import reconcile_table
from ddbmigrate.jobs.spill_limit import SpillRoom
from ddbmigrate.jobs.sync.changed_rows import count_set_aside
from ddbmigrate.jobs.sync.outcome import rejected_rows, tell
from ddbmigrate.jobs.sync.table_sync import TableSync
from ddbmigrate.journal.change import enqueue
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.findings import NOTHING_WRITTEN, add_up, stop_if_undecided
from ddbmigrate.writing.tables import write_tables


def compare(table: TableSync) -> Reconciled:
    session = table.session
    room = SpillRoom(session, [table.load.request])
    (request,) = room.requests
    table.plan_for(room.fit(replace(request, ranges=request.all_ranges())))
    load, ranges = table.load, table.load.request.ranges
    merged = merge_findings(session, load, ranges, are_new=False)
    stop_if_undecided(merged, NOTHING_WRITTEN)
    found = reconcile_table(session, load, ranges, table.decision)
    return replace(found, findings=add_up([*merged, *found.findings]))


def mend(table: TableSync, found: Reconciled) -> None:
    """Write what `compare` has found, and enter it in the table's result."""
    session, load = table.session, table.load
    before = rejected_rows(rejects for _, rejects in load.journal.rejects())
    rejected = [rejects for read in found.change.slices for rejects in read.tally.rejects]
    after, losses = rejected_rows(rejected), count_set_aside(table, found.losses, found.lost_rows(), rejected)
    if not table.options.dry_run:
        with load.journal.transaction(durable=found.change.removes_rows):
            ids = enqueue(load.journal, found.change)
            table.record(None)  # until the rows are written, the target is not as any progress describes it
        write = load.to_write(dict(zip(ids, found.ranges, strict=True)))
        (written,) = write_tables(session.target, session.executor, [write])
        table.load = replace(load, state=replace(load.state.reread(), existing=written.design))
    old = (load.state.existing or load.plan.design).types
    notes = [f"column {name} is new, and was added" for name in load.plan.design.names if name not in old]
    table.result.notes += [*notes, *found.notes]
    losses = load.decision().news(losses)
    tell(table, found.added + found.inexact, (after - before).total(), found.findings, losses)
