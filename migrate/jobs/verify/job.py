"""This verifies every chosen table of a session, and repairs it or rebuilds its journal if asked."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

from msgspec import Struct, field

from ddbmigrate.connectors.source import Checkable
from ddbmigrate.jobs.chosen_tables import left_out_tables
from ddbmigrate.jobs.consent import Consent
from ddbmigrate.jobs.history import past_runs, record_run, recording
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
from ddbmigrate.jobs.table_load import TableLoad, look_up, plan_loads
from ddbmigrate.jobs.verify.accounts import Expectation
from ddbmigrate.jobs.verify.checks import CANNOT_COMPARE, Checks, compare_scopes, count_scopes, recheck_scope
from ddbmigrate.jobs.verify.coverage import compared_scope, total_tally
from ddbmigrate.jobs.verify.foreign import strict_if_foreign
from ddbmigrate.jobs.verify.repair import plan_repair
from ddbmigrate.jobs.verify.selecting import with_loaded_columns
from ddbmigrate.journal.change import enqueue
from ddbmigrate.journal.database import DamagedJournal, set_aside_damaged
from ddbmigrate.journal.rejects_file import write_rejects
from ddbmigrate.journal.state import TableState, place_of
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.conversion import Tally
from ddbmigrate.pipeline.findings import NOTHING_WRITTEN, stop_if_undecided
from ddbmigrate.pipeline.inputs import SliceRange, total_rows
from ddbmigrate.planning import continuity, fitting
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.planning.spelling import spelled_out
from ddbmigrate.results.scope import Scope
from ddbmigrate.results.tables import partitions_of
from ddbmigrate.results.verify import PartitionCheck, PartitionChecksum, VerifiedTable
from ddbmigrate.session import Session
from ddbmigrate.writing.recovery import put_back_saved_rows, recover
from ddbmigrate.writing.sizing import readers_for
from ddbmigrate.writing.tables import write_tables


class VerifyOptions(Struct, frozen=True):
    quick: bool
    repairs: bool
    writes: bool  # the journal, in a repair or a rebuild
    consent: Consent


class _Table(Struct, frozen=True, eq=False):
    load: TableLoad
    ranges: Sequence[SliceRange]
    target: Expectation
    checks: Checks = {}
    rejected: int = 0
    tally: Tally = field(default_factory=Tally)
    repaired: Sequence[PartitionCheck] = ()
    notes: Sequence[str] = ()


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
    targets = list(executor.map(partial(Expectation.of, session), loads))
    targets = targets if options.writes else list(map(strict_if_foreign, loads, targets))
    tables = [
        _Table(load, load.in_order_of_arrival(), target) for load, target in zip(loads, targets, strict=True)
    ]
    copies = [_copies(session, table, options.writes) for table in tables]
    tables = [
        replace(t, ranges=[r for r in t.ranges if r not in own])
        for t, own in zip(tables, copies, strict=True)
    ]
    if options.quick:
        counted = [count_scopes(executor, table.load, table.ranges, table.target) for table in tables]
        tables = [
            replace(t, checks=checks, tally=tally, rejected=rejected)
            for t, (checks, tally, rejected) in zip(tables, counted, strict=True)
        ]
    else:
        sources = _read(session, tables, is_mending=options.writes)
        tables = _compare(
            session,
            tables,
            sources,
            [t.target.keys(s.by_scope) for t, s in zip(tables, sources, strict=True)],
        )
        if options.writes:
            tables = _mend(session, tables, sources, copies, options)
        else:
            tables = [
                _recheck_live(session, table, source) for table, source in zip(tables, sources, strict=True)
            ]
    verified = [_verified(session, table) for table in tables]
    scopes = [
        compared_scope(t.load, t.tally, t.target, found) for t, found in zip(tables, verified, strict=True)
    ]
    settings = {t.load.request.source_name: spelled_out(t.load.request, t.load.plan) for t in tables}
    return scope_of(session, scopes, settings), verified, list(dict.fromkeys(notes))


def _open_journal(session: Session, requests: Sequence[TableRequest], writes: bool) -> list[str]:
    session.journal.check()
    notes = left_out_tables(session, {request.source_name for request in requests})
    if writes:
        session.claim([request.name for request in requests])
    return notes


def _prepare(
    session: Session, options: VerifyOptions, room: SpillRoom, asked: TableRequest
) -> tuple[TableRequest, TableState]:
    state = continuity.following_a_move(asked, look_up(session, asked))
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
    elif holder := session.journal.holders().get(state.journal.name):
        notes.append(f"another run ({holder}) is writing it")
    used = {record.asked for record in state.slices}
    filters = [] if None in used else sorted(filter(None, used - {source.where for source in request.inputs}))
    if filters and not request.where:
        notes.append(
            f"it was loaded with a filter ({'; '.join(filters)}), and this compares all of the source"
        )
    return room.fit(replace(request.noting(*notes), ranges=request.all_ranges())), state


def _copies(session: Session, table: _Table, writes: bool) -> list[SliceRange]:
    """Return the copies that are left out by a decision. A repair must not add one that nobody decided on."""
    found = (
        copies_among(session, table.load, table.ranges)
        if writes or table.load.slices.gone or table.load.slices.outdated
        else {}
    )
    if writes:
        stop_if_undecided(found.values(), NOTHING_WRITTEN)
    return [whole for whole, finding in found.items() if finding.decision == "rejected"]


def _read(session: Session, tables: Sequence[_Table], *, is_mending: bool = False) -> list[SourceSide]:
    def narrowed(table: _Table) -> SourceSide:
        load, target = table.load, table.target
        names = columns_to_mend(load, load.decision()) if is_mending else target.columns
        return read_differences(
            session, load, table.ranges, target.side, names, CANNOT_COMPARE, is_exact=is_mending
        )

    small = [table for table in tables if not table.load.request.is_streamed]
    sides = read_sources(session, [(table.load, table.ranges) for table in small], CANNOT_COMPARE)
    found = dict(zip(small, sides, strict=True))
    return [_merged(table, found.get(table) or narrowed(table)) for table in tables]


def _merged(table: _Table, source: SourceSide) -> SourceSide:
    """Leave out the rows that those of other scopes replace. A comparison merges one scope's by itself."""
    if source.plan.has_moving_keys or may_hold_kept_files(table.load):
        return merged(table.load, source, table.target.side, table.ranges)
    return source


def _compare(
    session: Session,
    tables: Sequence[_Table],
    sources: Sequence[SourceSide],
    keys: Sequence[Sequence[Key | None]],
) -> list[_Table]:
    session.executor.start("Comparing", total_rows(whole for table in tables for whole in table.ranges))
    scopes = [
        (source, table.target, key)
        for table, source, own in zip(tables, sources, keys, strict=True)
        for key in own
    ]
    capacity = session.executor.retrying(lambda: session.target.capacity) if scopes else None
    compared = iter(list(compare_scopes(session.executor, scopes, readers_for(session.executor, capacity))))
    return [
        replace(
            table,
            checks=table.checks | {key: next(compared) for key in own},
            rejected=sum(source.tally(whole).rejected for whole in table.ranges),
            tally=total_tally(source, table.ranges),
        )
        for table, source, own in zip(tables, sources, keys, strict=True)
    ]


def _recheck_live(session: Session, table: _Table, first: SourceSide) -> _Table:
    keys = [key for key, check in table.checks.items() if check.differs]
    if not (keys and table.load.request.is_live):
        return table
    is_narrowed = table.load.request.is_streamed
    second = _merged(table, read_again(table.load, first)) if is_narrowed else _read(session, [table])[0]
    again = session.executor.map_retrying(partial(recheck_scope, first, second, table.target), keys)
    return replace(table, checks=table.checks | dict(zip(keys, again, strict=True)))


def _mend(
    session: Session,
    tables: Sequence[_Table],
    sources: Sequence[SourceSide],
    copies: Sequence[Sequence[SliceRange]],
    options: VerifyOptions,
) -> list[_Table]:
    """Enqueue what differs. A repair then writes it, and confirms it by value like any other load."""
    address = session.target.address
    repairs = [
        plan_repair(
            *(address, table.load, table.ranges, source, table.target, table.checks),
            table.load.decision(yes=options.consent.yes),
            may_remove=options.repairs,
        )
        for table, source in zip(tables, sources, strict=True)
    ]
    options.consent.ask_to_remove([line for repair in repairs for line in repair.removals])
    with recording(session, "verify --repair") if options.repairs else nullcontext():
        writes = []
        for table, repair, left_out in zip(tables, repairs, copies, strict=True):
            load, found = table.load, repair.reconciled
            with load.journal.transaction(durable=True):
                ranges = dict(zip(enqueue(load.journal, found.change), found.ranges, strict=True))
                leave_out_copies(load, left_out)
            writes.append(load.to_write(ranges, has_compared=True))
        # A rebuild changes no row, so it only confirms the tables that have nothing left to write.
        due = [write for write in writes if options.repairs or (write.exists and not write.pending())]
        designs = {
            each.journal.name: each.design
            for each in write_tables(session.target, session.executor, due, keeps_files=True)
        }
    mended = []
    for table, repair in zip(tables, repairs, strict=True):
        state = replace(
            table.load.state.reread(),
            existing=designs.get(table.load.journal.name, table.load.state.existing),
        )
        load = replace(table.load, state=state)
        repaired = [table.checks[key] for key in repair.keys] if options.repairs else []
        notes = [_STRAYS] if repair.leaves_strays else []
        mended.append(
            replace(table, load=load, target=Expectation.of(session, load), repaired=repaired, notes=notes)
        )
        write_rejects(load.journal)
        if options.repairs:
            record_run(
                session,
                load.journal,
                "verify --repair",
                repair.reconciled.change.rows_to_write,
                repair.reconciled.removed,
            )
    again = [
        [key for key, check in table.checks.items() if check.differs and options.repairs] for table in tables
    ]
    mended = _compare(session, mended, sources, again) if any(again) else mended
    for write in due:
        if not write.journal.unfinished_writes():
            write.journal.remove_files()
    return mended


_STRAYS = (
    "rows that are not the source's stay where they lie among rows of others or kept ones. "
    "Nothing in the table says which they are. --rebuild-journal accepts them"
)


def _verified(session: Session, table: _Table) -> VerifiedTable:
    load, design, existing = table.load, table.load.plan.design, table.load.state.existing
    found = list(table.checks.values())
    totals = (
        "source_rows",
        "target_rows",
        "missing",
        "extra",
        "changed",
        "of_others",
        "kept",
        "copies",
        "changing",
    )
    notes = [*load.request.notes, *table.notes]
    if table.target.is_blind:
        notes.append("the filter uses columns that the target lacks, so extra rows are not looked for")
    if load.state.record is None and any(check.extra for check in found):
        notes.append(
            "no journal accounts for its other rows; `load --mode adopt` takes the table over, and"
            " `verify --mode append --rebuild-journal` accepts them as someone else's"
        )
    if table.target.misses_merged_rows and design.merge_key and any(check.missing for check in found):
        notes.append(
            f"it keeps one row for each {', '.join(design.merge_key)}, and any others count as missing;"
            " --accept duplicate-key compares only those that it keeps"
        )
    if table.target.kept_columns:
        notes.append(
            f"values that only the target still has are not compared: {', '.join(table.target.kept_columns)}"
        )
    return VerifiedTable(
        name=load.name,
        location=place_of(session.target, design),
        exists=existing is not None,
        **{total: sum(getattr(check, total) for check in found) for total in totals},
        rejected=table.rejected,
        missing_columns=[name for name in design.names if existing and name not in existing.types],
        differences=[check for check in found if check.differs or check.changing],
        repaired=list(table.repaired),
        partitions=partitions_of(
            design, {key: check.target_rows for key, check in table.checks.items()}, load.plan.row_bytes
        ),
        notes=list(dict.fromkeys(notes)),
        has_journal=load.state.record is not None,
        checksums=[
            PartitionChecksum(c.partition, c.source_rows, c.target_rows, c.source_checksum, c.target_checksum)
            for c in found
            if c.source_checksum
        ],
        history=past_runs(load.journal),
    )
