"""This loads every chosen table of a session, and says what became of each."""

import time
from collections.abc import Callable, Sequence

from ddbmigrate.jobs.history import record_run, recording
from ddbmigrate.jobs.load.loading import Loaded, LoadOptions, run_loads
from ddbmigrate.jobs.planned import planned_table
from ddbmigrate.jobs.selection import select_tables
from ddbmigrate.jobs.snapshot import not_one_moment
from ddbmigrate.journal.rejects_file import write_rejects
from ddbmigrate.journal.slices import row_totals
from ddbmigrate.mappings.units import listed
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.results.load import LoadedTable, LoadResult
from ddbmigrate.results.tables import partitions_of
from ddbmigrate.session import Session

# This is told of the tables before any row is read, and what it returns is told what became of them.
Tracking = Callable[[Session, Sequence[TableRequest]], Callable[[Sequence[Loaded]], None]]


def load_source(
    session: Session, options: LoadOptions, tracking: Tracking | None = None, *, dry_run: bool = False
) -> LoadResult:
    started, target = time.monotonic(), session.target  # a wrong target is told before the source is read
    requests, notes = select_tables(session)
    if not dry_run:
        session.claim([request.name for request in requests])
        session.journal.check()
    record_positions = tracking(session, requests) if tracking and not dry_run else None
    with recording(session, "load"):
        outcomes, removals = run_loads(session, requests, options)
        if record_positions:
            record_positions(outcomes)
    with session.journal.transaction():
        for outcome in outcomes:
            removed, mode = outcome.compared.removed if outcome.compared else 0, outcome.load.request.mode
            command = "load" if mode == "create" else f"load --mode {mode}"
            record_run(session, outcome.written.journal, command, outcome.rows or 0, removed)
    session.journal.publish(patient=False)
    tables = [_loaded_table(session, outcome, dry_run) for outcome in outcomes]
    return LoadResult(
        session.source_address,
        target.address,
        dry_run,
        sum(table.loaded_now for table in tables),
        time.monotonic() - started,
        tables,
        removals,
        [*notes, *session.journal.notes, *_doubts(outcomes)],
        target,
        {outcome.load.name: outcome.written.design for outcome in outcomes},
    )


def _doubts(outcomes: Sequence[Loaded]) -> list[str]:
    reasons = dict.fromkeys(each.doubt for each in outcomes if each.doubt)
    return [not_one_moment(listed([e.load.name for e in outcomes if e.doubt == why]), why) for why in reasons]


def _loaded_table(session: Session, outcome: Loaded, dry_run: bool) -> LoadedTable:
    load, journal, design = outcome.load, outcome.written.journal, outcome.written.design
    planned, rows = planned_table(session, load), 0 if dry_run else outcome.rows or 0
    planned.notes.extend(
        [*outcome.notes, *(loss.describe() for loss in outcome.losses if loss.fate != "removed")]
    )
    is_widened = any(each.where != each.input.where for each in load.slices.new)  # by another filter
    if load.request.is_live and not outcome.compared and (is_widened or not (load.slices.new or rows > 0)):
        what = "the rows of earlier filters were" if is_widened else "it was"
        planned.notes.append(f"{what} loaded before; `ddbmigrate sync` brings over what has changed since")
    shows_script = dry_run and not load.state.existing
    return LoadedTable(
        load.name,
        *row_totals(journal, outcome.ids),
        rows,
        outcome.written.rows_in_target,
        None if dry_run else write_rejects(journal),
        list(outcome.findings),
        partitions_of(
            design, {key: scope.rows for key, scope in journal.scopes().items()}, load.plan.row_bytes
        ),
        planned,
        session.executor.retrying(session.target.script, design) if shows_script else None,
        list(outcome.losses),
    )
