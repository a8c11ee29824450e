"""This makes one pass of a sync over every table. A table that stops does not stop the others."""

import time
from itertools import product

from msgspec import Struct, structs

from ddbmigrate.connectors.source import Watchable
from ddbmigrate.jobs.chosen_tables import ChosenTable, choose_tables, left_out_tables
from ddbmigrate.jobs.describing import describe_table
from ddbmigrate.jobs.history import past_runs, record_run, recording
from ddbmigrate.jobs.scope import recorded_scope, scope_of
from ddbmigrate.jobs.selection import select_tables
from ddbmigrate.jobs.sync.idle import idle_pass, is_intact, remember_if_in_step
from ddbmigrate.jobs.sync.jobs import Job, Pass, SyncOptions, stopping_only
from ddbmigrate.jobs.sync.watch import Watch
from ddbmigrate.journal.losses import Decision, decision_for
from ddbmigrate.journal.records import Position, TableRecord
from ddbmigrate.journal.table_journal import TableJournal
from ddbmigrate.mappings.errors import Interrupted, MigrateError, UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.findings import undecided
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.results.scope import Scope
from ddbmigrate.results.sync import SyncedTable
from ddbmigrate.session import Session


class _Table(Struct, eq=False):
    chosen: ChosenTable
    journal: TableJournal
    result: SyncedTable
    watches: list[Watch]
    decision: Decision
    is_intact: bool = True  # a glance at the target found it as the journal says

    @property
    def may_have_changed(self) -> bool:
        is_watched = len(self.watches) == len(self.chosen.sources)
        is_keeping = self.decision.remembered == "keep"
        has_news = any(watch.ready() or (watch.vanished and not is_keeping) for watch in self.watches)
        return (
            has_news
            or not (is_watched and self.is_intact)
            or self.decision.choice != self.decision.remembered
        )


def sync_once(session: Session, options: SyncOptions) -> Pass:
    if idle := idle_pass(session, options):
        return idle
    chosen = choose_tables(session, as_recorded=True, pins=True)
    if any(table.settings.mode == "overwrite" for table in chosen):
        raise UsageError(
            "a sync cannot overwrite", remedy="Run `ddbmigrate load --mode overwrite` once, then sync."
        )
    left_out = left_out_tables(session, {table.source_name for table in chosen})
    if not options.dry_run:
        session.claim([table.name for table in chosen])
    tables = [_table(session, each) for each in chosen]
    _look(session, tables, options.settle)
    notes = [note for source in session.sources for note in source.notes]
    left_out, notes = [*notes, *left_out], []
    if any(table.may_have_changed for table in _going(tables)):
        session.journal.check()
        with recording(session, "sync"):
            notes = _bring_over(session, tables, options)
    for table in _going(tables):
        _report_watches(table, options)
    for table in tables:
        _remember_outcome(session, table)
        result = table.result
        record_run(session, table.journal, "sync", result.written, result.removed, result.error)
        result.history = past_runs(table.journal)
    session.journal.publish(patient=False)
    outcome = Pass(
        session.source_address,
        _scope(session, tables),
        [table.result for table in tables],
        list(dict.fromkeys([*left_out, *notes, *session.journal.notes])),
        left_out,
    )
    remember_if_in_step(session, options, outcome)
    return outcome


def _scope(session: Session, tables: list[_Table]) -> Scope:
    """Return the scope of the tables as a pass has left them."""
    scopes = [
        recorded_scope(session, t.chosen, (name for w in t.watches for name in w.present), t.result.findings)
        for t in tables
    ]
    return scope_of(session, scopes, {table.chosen.source_name: table.chosen.settings for table in tables})


def _going(tables: list[_Table]) -> list[_Table]:
    return [table for table in tables if table.result.error is None]


def _table(session: Session, chosen: ChosenTable) -> _Table:
    journal = session.table_journal(chosen.name)
    record = journal.record()
    watches = [Watch(session, chosen, s, s, journal) for s in chosen.sources if isinstance(s, Watchable)]
    is_new = not record or (
        chosen.settings.mode == "adopt" and not _is_ours(session, chosen, journal, record)
    )
    method = "first load" if is_new else "slices" if watches else "reconcile"
    return _Table(
        chosen, journal, SyncedTable(chosen.name, method), watches, decision_for(chosen.settings, record)
    )


def _is_ours(session: Session, chosen: ChosenTable, journal: TableJournal, record: TableRecord) -> bool:
    return record.made_by_us and (session.key_of(chosen.sources[0]), chosen.source_name) in journal.sources()


def _report_watches(table: _Table, options: SyncOptions) -> None:
    result = table.result
    if options.reconcile and table.watches:
        result.notes.append("--reconcile does not compare files; `ddbmigrate verify --repair` does")
    for watch in table.watches:
        still_known = (
            set(table.journal.slice_names(watch.place))
            if watch.vanished and not options.dry_run
            else watch.vanished
        )
        is_removed = any(loss.fate == "removed" for loss in result.losses)
        result.waiting += watch.waiting
        result.vanished += [
            n
            for n in watch.vanished
            if table.decision.remembered != "keep" and (is_removed or n in still_known)
        ]
        result.notes += [f"{name} waits: {reason}" for name, reason in watch.waiting.items()]
        if not options.dry_run:
            result.position = watch.remember(result.held)


def _remember_outcome(session: Session, table: _Table) -> None:
    """Save why a table stopped or waits for a decision, which `status` would otherwise show as done."""
    result, journal = table.result, table.journal
    if result.is_undecided and not result.error:
        held = [loss.describe() for loss in result.losses if loss.fate == "held"]
        result.error = "\n".join(
            ["it waits for a decision:", *held, *(f.describe() for f in undecided(result.findings))]
        )
    place = (session.key_of(table.chosen.sources[0]), table.chosen.source_name)
    position = journal.positions().get(place, Position("", time.time()))
    if position.current_to is not None:
        result.lag_seconds = max(time.time() - position.current_to, 0)
    if position.error != result.error and place in journal.sources():
        journal.save_position(place, structs.replace(position, error=result.error))


def _look(session: Session, tables: list[_Table], settle: float) -> None:
    for table in tables:
        with stopping_only([table.result]):
            for watch in table.watches:
                watch.look(
                    trusts_versions=not (table.decision.ends_keeping or table.result.method == "first load")
                )
            if table.watches and not table.may_have_changed and table.journal.record():
                table.is_intact = session.executor.retrying(is_intact, session, table.journal)
    restless = [watch for table in _going(tables) for watch in table.watches if watch.candidates]
    session.executor.pause(max((watch.unrest(settle) for watch in restless), default=0))
    for watch in restless:
        watch.hold_back_restless(settle)


def _open(session: Session, tables: list[_Table]) -> tuple[list[TableRequest], list[str]]:
    """Open the tables, the unchanged ones too, since a filter or rule may be meant for them alone."""

    def select() -> tuple[list[TableRequest], list[str]]:
        opened = [table for table in _going(tables) if all(watch.settled() for watch in table.watches)]
        return select_tables(session, [table.chosen for table in opened])

    for table in _going(tables):
        with stopping_only([table.result]):
            for watch in table.watches:
                if watch.ready():
                    watch.check_columns(table.decision.choice is not None)
                watch.narrow_to_changes()
    try:
        return select()
    except Interrupted:
        raise
    except MigrateError:
        for table in _going(tables):  # to find those at fault
            with stopping_only([table.result]):
                for watch in table.watches:
                    watch.narrow_to_readable()
                if not table.watches:
                    describe_table(session, table.chosen)
        return select()


def _bring_over(session: Session, tables: list[_Table], options: SyncOptions) -> list[str]:
    requests, notes = _open(session, tables)
    by_name = {table.chosen.source_name: table for table in tables}
    live: list[Job] = []
    fixed: list[Job] = []
    for request in requests:
        if not (table := by_name[request.source_name]).may_have_changed:
            continue
        with stopping_only([table.result]):
            for watch, source in product(table.watches, request.inputs):
                if source.source == watch.source:
                    watch.check_filter_is_kept(source.table, request.where)
            asked = replace(
                request, is_syncing=True, is_settling=any(watch.is_settling for watch in table.watches)
            )
            (live if request.is_live else fixed).append((table.result, asked))
    if live:
        from ddbmigrate.jobs.sync.live import sync_live

        sync_live(session, live, options)
    if fixed:
        from ddbmigrate.jobs.sync.loading import load_tables

        load_tables(session, fixed, options)
    return notes
