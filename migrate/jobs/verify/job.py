"""This verifies every chosen table of a session, and repairs it or rebuilds its journal if asked."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

from msgspec import Struct

from ddbmigrate.connectors.source import Checkable
from ddbmigrate.jobs.chosen_tables import left_out_tables
from ddbmigrate.jobs.consent import Consent
from ddbmigrate.jobs.history import record_run, recording
from ddbmigrate.jobs.load.checks import copies_among
from ddbmigrate.jobs.load.preparing import with_files
from ddbmigrate.jobs.reconcile.copies import leave_out_copies
from ddbmigrate.jobs.reconcile.merging import may_hold_kept_files, merged
from ddbmigrate.jobs.reconcile.narrowing import read_again, read_differences
from ddbmigrate.jobs.reconcile.sides import SourceSide, read_sources
from ddbmigrate.jobs.reconcile.whole_table import columns_to_mend
from ddbmigrate.jobs.scope import scope_of
from ddbmigrate.jobs.selection import select_tables
from ddbmigrate.jobs.spill_limit import SpillRoom
from ddbmigrate.jobs.table_load import TableLoad, plan_loads
from ddbmigrate.jobs.verify.accounts import Expectation
from ddbmigrate.jobs.verify.checked_table import CheckedTable, compared_scope, verified
from ddbmigrate.jobs.verify.checks import CANNOT_COMPARE, compare_scopes, count_scopes, recheck_scope
from ddbmigrate.jobs.verify.foreign import strict_if_foreign
from ddbmigrate.jobs.verify.repair import plan_repair
from ddbmigrate.jobs.verify.selecting import with_loaded_columns
from ddbmigrate.journal.change import enqueue
from ddbmigrate.journal.database import DamagedJournal, set_aside_damaged
from ddbmigrate.journal.rejects_file import write_rejects
from ddbmigrate.journal.state import TableState
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.findings import NOTHING_WRITTEN, stop_if_undecided
from ddbmigrate.pipeline.inputs import total_rows
from ddbmigrate.planning import continuity, fitting
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.planning.spelling import spelled_out
from ddbmigrate.results.scope import Scope
from ddbmigrate.results.verify import VerifiedTable
from ddbmigrate.session import Session
from ddbmigrate.writing.recovery import put_back_saved_rows, recover
from ddbmigrate.writing.sizing import readers_for
from ddbmigrate.writing.tables import write_tables


class VerifyOptions(Struct, frozen=True):
    quick: bool
    repairs: bool
    writes: bool  # the journal, in a repair or a rebuild
    consent: Consent


def verify_tables(session: Session, options: VerifyOptions) -> tuple[Scope, list[VerifiedTable], list[str]]:
    executor = session.executor
    session.target  # noqa: B018 (a wrong target is told before the source is read)
    requests, notes = select_tables(session, as_recorded=True)
    for source in session.sources:
        if isinstance(source, Checkable):  # a driver that changed the load's values would change ours alike
            source.check_reads()
    room = SpillRoom(session, requests)
    requests, prepare = room.requests, partial(_prepare, session, options, room)
    try:
        notes += _open_journal(session, requests, options.writes)
        loads = plan_loads(session, requests, prepare, lenient=True)
    except DamagedJournal as damage:
        notes.append(f"{damage.problem}, so it was {'set aside' if options.writes else 'not used'}")
        session.close_journal(goes_on_without=not options.writes)
        if options.writes:
            set_aside_damaged(session.state_folder)
        notes += _open_journal(session, requests, options.writes)
        loads = plan_loads(session, requests, prepare, lenient=True)
    targets = list(executor.map_small(partial(Expectation.of, session), loads))
    targets = targets if options.writes else list(map(strict_if_foreign, loads, targets))
    tables = [_table(session, *pair, options.writes) for pair in zip(loads, targets, strict=True)]
    if options.quick:
        tables = [_count(session, table) for table in tables]
    else:
        sources = _read(session, tables, is_mending=options.writes)
        tables = _compare(session, tables, sources, lambda table, source: table.target.keys(source.by_scope))
        if options.writes:
            tables = _mend(session, tables, sources, options)
        else:
            tables = list(map(partial(_recheck_live, session), tables, sources))
    results = [verified(session, table) for table in tables]
    scopes = list(map(compared_scope, tables, results))
    settings = {t.load.request.source_name: spelled_out(t.load.request, t.load.plan) for t in tables}
    return scope_of(session, scopes, settings), results, list(dict.fromkeys(notes))


def _open_journal(session: Session, requests: Sequence[TableRequest], writes: bool) -> list[str]:
    session.journal.check()
    notes = left_out_tables(session, {request.source_name for request in requests})
    if writes:
        session.claim([request.name for request in requests])
    return notes


def _prepare(
    session: Session, options: VerifyOptions, room: SpillRoom, asked: TableRequest, state: TableState
) -> tuple[TableRequest, TableState]:
    state = continuity.follow_moved_source(asked, state)
    request, state = fitting.fit_to_existing(replace(asked, digest=continuity.request_digest(asked)), state)
    request = request if options.writes else with_loaded_columns(request, session.overrides)
    request = with_files(session, fitting.inherit_rules(request), state)
    notes = [f"it was loaded from {state.moved[0][0]}"] if state.moved else []
    if options.writes:
        state = recover(session.target, session.executor, state, before_repair=True)
        state = put_back_saved_rows(
            session.target,
            session.executor,
            state,
            state.slices if options.repairs else (),
            options.consent.ask_to_remove,
        )
        state.journal.remove_copies()
        request = fitting.with_pinned_slices(request, state)
    elif holder := session.journal.holder(state.journal.name):
        notes.append(f"another run ({holder}) is writing it")
    used = {record.asked for record in state.slices}
    filters = [] if None in used else sorted(filter(None, used - {source.where for source in request.inputs}))
    if filters and not request.where:
        notes.append(
            f"it was loaded with a filter ({'; '.join(filters)}), and this compares all of the source"
        )
    return room.fit(replace(request.noting(*notes), ranges=request.all_ranges())), state


def _table(session: Session, load: TableLoad, target: Expectation, writes: bool) -> CheckedTable:
    """Set aside the copies that are left out by a decision. A repair must not add an undecided one."""
    ranges, may_have_copies = load.in_order_of_arrival(), writes or load.slices.gone or load.slices.outdated
    found = copies_among(session, load, ranges) if may_have_copies else {}
    stop_if_undecided(found.values() if writes else (), NOTHING_WRITTEN)
    copies = [whole for whole, finding in found.items() if finding.decision == "rejected"]
    return CheckedTable(load, [whole for whole in ranges if whole not in copies], target, copies)


def _count(session: Session, table: CheckedTable) -> CheckedTable:
    checks, tally, rejected = count_scopes(session.executor, table.load, table.ranges, table.target)
    return replace(table, checks=checks, tally=tally, rejected=rejected)


def _read(session: Session, tables: Sequence[CheckedTable], *, is_mending: bool = False) -> list[SourceSide]:
    def narrowed(table: CheckedTable) -> SourceSide:
        load, target = table.load, table.target
        names = columns_to_mend(load, load.decision()) if is_mending else target.columns
        return read_differences(
            session, load, table.ranges, target.side, names, CANNOT_COMPARE, is_exact=is_mending
        )

    small = [table for table in tables if not table.load.request.is_streamed]
    sides = read_sources(session, [(table.load, table.ranges) for table in small], CANNOT_COMPARE)
    found = dict(zip(small, sides, strict=True))
    return [_merged(table, found.get(table) or narrowed(table)) for table in tables]


def _merged(table: CheckedTable, source: SourceSide) -> SourceSide:
    """Leave out the rows that those of other scopes replace. A comparison merges one scope's by itself."""
    if source.plan.has_moving_keys or may_hold_kept_files(table.load):
        return merged(table.load, source, table.target.side, table.ranges)
    return source


def _compare(
    session: Session,
    tables: Sequence[CheckedTable],
    sources: Sequence[SourceSide],
    keys_of: Callable[[CheckedTable, SourceSide], Sequence[Key | None]],
) -> list[CheckedTable]:
    keys = list(map(keys_of, tables, sources))
    session.executor.start("Comparing", total_rows(whole for table in tables for whole in table.ranges))
    scopes = [
        (source, table.target, key)
        for table, source, own in zip(tables, sources, keys, strict=True)
        for key in own
    ]
    capacity = session.executor.retrying(lambda: session.target.capacity) if scopes else None
    compared = iter(list(compare_scopes(session.executor, scopes, readers_for(session.executor, capacity))))
    tallies = [source.total(table.ranges) for table, source in zip(tables, sources, strict=True)]
    return [
        replace(
            t, checks=t.checks | {key: next(compared) for key in own}, rejected=tally.rejected, tally=tally
        )
        for t, tally, own in zip(tables, tallies, keys, strict=True)
    ]


def _recheck_live(session: Session, table: CheckedTable, first: SourceSide) -> CheckedTable:
    keys = [key for key, check in table.checks.items() if check.differs]
    if not (keys and table.load.request.is_live):
        return table
    is_narrowed = table.load.request.is_streamed
    second = _merged(table, read_again(table.load, first)) if is_narrowed else _read(session, [table])[0]
    again = session.executor.map_retrying(partial(recheck_scope, first, second, table.target), keys)
    return replace(table, checks=table.checks | dict(zip(keys, again, strict=True)))


def _mend(
    session: Session, tables: Sequence[CheckedTable], sources: Sequence[SourceSide], options: VerifyOptions
) -> list[CheckedTable]:
    """Enqueue what differs. A repair then writes it, and confirms it by value like any other load."""
    plan = partial(plan_repair, session.target.address, yes=options.consent.yes, may_remove=options.repairs)
    repairs = list(map(plan, tables, sources))
    options.consent.ask_to_remove([line for repair in repairs for line in repair.removals])
    with recording(session, "verify --repair") if options.repairs else nullcontext():
        writes = []
        for table, repair in zip(tables, repairs, strict=True):
            load, found = table.load, repair.reconciled
            with load.journal.transaction(durable=True):
                ranges = dict(zip(enqueue(load.journal, found.change), found.ranges, strict=True))
                leave_out_copies(load, table.copies)
            writes.append(load.to_write(ranges, has_compared=True))
        # A rebuild changes no row, so it only confirms the tables that have nothing left to write.
        due = [write for write in writes if options.repairs or (write.exists and not write.pending())]
        written = write_tables(session.target, session.executor, due, keeps_files=True)
    mended, designs = [], {each.journal.name: each.design for each in written}
    for table, repair in zip(tables, repairs, strict=True):
        journal, state, found = table.load.journal, table.load.state, repair.reconciled
        load = replace(table.load, state=TableState.of(journal, designs.get(journal.name, state.existing)))
        repaired = [table.checks[key] for key in repair.keys] if options.repairs else []
        notes = [_STRAYS] if repair.leaves_strays else []
        mended.append(
            replace(table, load=load, target=Expectation.of(session, load), repaired=repaired, notes=notes)
        )
        write_rejects(journal)
        if options.repairs:
            record_run(session, journal, "verify --repair", found.change.rows_to_write, found.removed)
    if options.repairs and any(check.differs for table in tables for check in table.checks.values()):
        mended = _compare(
            session, mended, sources, lambda t, _: [k for k, c in t.checks.items() if c.differs]
        )
    for write in due:
        if not write.journal.unfinished_writes():
            write.journal.remove_files()
    return mended


_STRAYS = (
    "rows that are not the source's stay where they lie among rows of others or kept ones. "
    "Nothing in the table says which they are. --rebuild-journal accepts them"
)
