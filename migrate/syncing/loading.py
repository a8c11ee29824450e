"""The part of a sync that is a load: new tables, and slices that are new or rewritten."""

from collections.abc import Sequence

from ddbmigrate.pipeline.examination import examine
from ddbmigrate.pipeline.inputs import total_rows
from ddbmigrate.session import Session
from ddbmigrate.syncing.jobs import Job, SyncManner, stopping_only
from ddbmigrate.syncing.results import SyncedTable
from ddbmigrate.writing.journal import Journal
from ddbmigrate.writing.ledger import Ledger
from ddbmigrate.writing.loading import Manner, run_loads
from ddbmigrate.writing.rejects_file import write_rejects
from ddbmigrate.writing.table_load import TableLoad


def load_tables(session: Session, journal: Journal, jobs: Sequence[Job], manner: SyncManner) -> None:
    """New tables are planned together, so that they share databases. If that stops, each tries alone."""
    first = [(result, work) for result, work in jobs if result.method == "first load"]
    alone = [(result, work) for result, work in jobs if result.method != "first load" or len(first) == 1]
    if len(first) > 1:
        untouched = [(result, work.fresh_copy()) for result, work in first]
        _load(session, journal, first, manner)
        alone += [(result, work) for result, work in untouched if result.error]
    for result, work in alone:
        result.error, result.exit_code, result.findings = None, 0, []
        _load(session, journal, [(result, work)], manner)


def _load(session: Session, journal: Journal, jobs: Sequence[Job], manner: SyncManner) -> None:
    with stopping_only([result for result, _ in jobs]):
        known = [{part.slice for part in Ledger(journal, work.name).parts()} for _, work in jobs]
        loads, _ = run_loads(session, journal, [work for _, work in jobs], Manner(dry_run=manner.dry_run))
        for (result, _), load, before in zip(jobs, loads, known, strict=True):
            _tell(session, result, load, before, manner.dry_run)


def _rows_to_write(session: Session, load: TableLoad) -> int:
    """As the source counts or estimates them. Only what it cannot, such as a view, is read."""
    if rows := total_rows(load.new):
        return rows
    (found,) = examine([(load.plan, load.new)], session.run, "Counting")
    return found.rows.total()


def _tell(session: Session, result: SyncedTable, load: TableLoad, known: set[str], dry_run: bool) -> None:
    names = dict.fromkeys(portion.slice.name for portion in load.new)
    result.new = [name for name in names if name not in known]
    result.rewritten = [name for name in names if name in known]
    result.findings, result.removed = load.findings, load.rows_removed
    result.notes += load.work.notes
    if dry_run:
        result.written = _rows_to_write(session, load)
        return
    result.written = load.written() - load.written_before
    if any(finding.decision == "rejected" for finding in load.findings):
        result.rejected = sum(part.rejected for part in load.ledger.parts() if part.slice in names)
        result.note_rejects(write_rejects(load.ledger))
