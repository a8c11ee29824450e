"""One pass over the tables of live sources: by cursor column, by binary log, or by comparing every row."""

from collections.abc import Sequence
from typing import Protocol

from ddbmigrate.connectors.sql.source import SqlSource
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.session import Session
from ddbmigrate.syncing.by_cursor import ByCursor
from ddbmigrate.syncing.by_log import ByLog, Logs
from ddbmigrate.syncing.follower import Follower, NeedsComparing, Progress
from ddbmigrate.syncing.jobs import Job, SyncManner, stopping_only
from ddbmigrate.syncing.loading import load_tables
from ddbmigrate.syncing.proposal import propose_cursor
from ddbmigrate.syncing.reconciling import reconcile
from ddbmigrate.syncing.schema_changes import take_in_new_columns
from ddbmigrate.writing.delivery import pending_scopes
from ddbmigrate.writing.journal import Journal

_COMPARED = "all rows compared"


class Method(Protocol):
    name: str

    def start(self) -> tuple[Progress, str]:
        """The progress, and how it is shown, of a target that gets every row read from now on."""

    def obstacle(self) -> str | None:
        """Why it cannot serve the table as that is planned."""

    def advance(self, progress: Progress) -> None:
        """Bring over what has changed since, and record that; or raise `NeedsComparing`."""


def sync_live(session: Session, journal: Journal, jobs: Sequence[Job], manner: SyncManner) -> None:
    """The tables must be claimed."""
    tables = [Follower(session, journal, result, work, manner.dry_run) for result, work in jobs]
    logs, methods = Logs(session), dict[Follower, Method | None]()
    logged = {table.source.key for table in tables if table.choice.get("binlog")}
    for table in tables:
        if table.source.key in logged and table.ledger.record() is None:
            table.choice.setdefault("binlog", True)  # a new table is followed as the others are
        with stopping_only([table.result]):
            methods[table] = _choose(table, tables, logs)
    first = {table: method for table, method in methods.items() if table.ledger.record() is None}
    _load_first(session, journal, first, manner)
    ready = []
    for table in (table for table in methods if table not in first):
        with stopping_only([table.result]):
            if _catch_up(table, manner):
                ready.append(table)
    logs.read([method for table in ready if isinstance(method := methods[table], ByLog)])
    for table in ready:
        if table.result.error is None:
            with stopping_only([table.result]):
                _follow(table, methods[table], manner)


def _choose(table: Follower, tables: Sequence[Follower], logs: Logs) -> Method | None:
    """None for comparing every row."""
    source, name, notes = table.source, table.choice.get("cursor"), table.result.notes
    reason: str | None
    if table.choice.get("binlog"):
        logs.open(source.source)
    if table.work.settings.cursor and not any(
        c.name == name for each in tables for c in each.source.table.columns
    ):
        raise UsageError(f"there is no column {name!r} to be the cursor", f"table {table.work.source_name}")
    if not isinstance(source.source, SqlSource):
        reason = "its source cannot tell which rows have changed"
    elif len(table.work.inputs) > 1:
        reason = "it is made of several sources"
    elif table.choice.get("binlog"):
        if source.table.kind == "table":
            return ByLog(table, logs.open(source.source))
        reason = f"the binary log has no rows of a {source.table.kind}"
    elif proposal := (name, "") if name else propose_cursor(source.table):
        if not (reason := ByCursor.unfitness(table, proposal[0])):
            notes += [] if name else [f"its cursor is {proposal[0]}: {proposal[1]}"]
            return ByCursor(table, proposal[0])
    else:
        reason = "no column is known to rise with every change (--cursor names one; MySQL has --binlog)"
    notes.append(f"each sync compares every row, since {reason}")
    return None


def _start(table: Follower, method: Method | None) -> tuple[Progress | None, str]:
    return table.session.run.retrying(method.start) if method else (None, _COMPARED)


def _load_first(
    session: Session, journal: Journal, tables: dict[Follower, Method | None], manner: SyncManner
) -> None:
    starts = {}
    for table, method in tables.items():
        with stopping_only([table.result]):
            if not manner.dry_run:
                table.ledger.remove_copies()  # of a run that was killed: they are older than this start
            starts[table] = _start(table, method)
    load_tables(session, journal, [(table.result, table.work) for table in starts], manner)
    for table, start in starts.items():
        if table.result.error:
            table.record(None)
        else:
            table.record(*start)


def _catch_up(table: Follower, manner: SyncManner) -> bool:
    """Finish what an earlier run left. False where the table can go no further in this pass."""
    if not take_in_new_columns(table):
        return False
    table.admit()
    load = table.load
    if load.new:
        table.record(None)
    if (
        load.new
        or pending_scopes(load)
        or not (load.existing and load.record and load.record.phase == "done")
    ):
        table.result.notes.append("an earlier load or sync is finished first")
        load_tables(table.session, table.journal, [(table.result, table.work)], manner)
        if table.result.error or manner.dry_run:
            return False
        table.admit()
    if not manner.dry_run and not table.load.ledger.unfinished_shares():
        table.load.ledger.remove_files()
    table.read_afresh()
    return True


def _follow(table: Follower, method: Method | None, manner: SyncManner) -> None:
    result = table.result
    if method and (obstacle := table.obstacle() or method.obstacle()):
        result.notes.append(f"every row is compared, since {obstacle}")
        method = None
    if method and not manner.reconcile:
        try:
            if table.progress is None:
                raise NeedsComparing("no position is recorded for the rows that it has")
            result.method = method.name
            method.advance(table.progress)
            return
        except NeedsComparing as reason:
            result.notes.append(f"every row is compared this once, since {reason}")
    result.method = "reconcile"
    start = _start(table, method)
    # Until the comparison is done, the target is not as the old progress describes it.
    reconcile(table, before_writing=lambda: table.record(None))
    table.record(*start)
