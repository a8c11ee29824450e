"""An overwrite with a filter replaces the rows that match it. A restart removes all that was loaded."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

import pyarrow as pa
from msgspec import structs

from ddbmigrate.jobs.consent import Consent
from ddbmigrate.jobs.load.preparing import locate
from ddbmigrate.jobs.reconcile.reconciled import Reconciled
from ddbmigrate.jobs.reconcile.sides import SourceSide, TargetSide, read_sources
from ddbmigrate.jobs.reconcile.target_filter import TargetFilter
from ddbmigrate.jobs.table_load import TableLoad, look_up
from ddbmigrate.journal.change import Removal, ScopeEdit
from ddbmigrate.journal.state import TableState, place_of
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.errors import StateError
from ddbmigrate.mappings.units import counted
from ddbmigrate.pipeline.findings import NOTHING_WRITTEN
from ddbmigrate.pipeline.inputs import SliceRange
from ddbmigrate.pipeline.multisets import count_rows, hashes_of, without
from ddbmigrate.pipeline.spill import SpillFile, rows_in
from ddbmigrate.pipeline.table_plan import scope_at
from ddbmigrate.planning.matching import read_again_by
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.session import Session
from ddbmigrate.writing import removal
from ddbmigrate.writing.counts import target_counts
from ddbmigrate.writing.recovery import put_back_saved_rows, recover


def removals_of(session: Session, load: TableLoad) -> Iterator[str]:
    """Say what an overwrite would remove."""
    request, target = load.request, session.target
    if request.replaces:
        rows = sum(target_counts(target, session.executor, request.replaces).values())
        yield f"{place_of(target, request.replaces)}: the table and its {counted(rows, 'row')}"
    elif request.replaces_rows and (rows := sum(_matching_rows(session, _side(session, load)).values())):
        condition = f" where {request.where}" if request.where else ""
        yield f"{place_of(target, load.plan.design)}: {counted(rows, 'row')}{condition}"


def _side(session: Session, load: TableLoad) -> TargetSide:
    return TargetSide.of(session, load, TargetFilter.of(load))


def _matching_rows(session: Session, side: TargetSide) -> dict[Key | None, int]:
    keys = side.occupied()
    if not side.is_cut:
        return {key: side.counts[key] for key in keys}
    counts = session.executor.map_retrying(lambda key: count_rows(side.batches(key, ())), keys)
    return {key: rows for key, rows in zip(keys, counts, strict=True) if rows}


def replace_rows(session: Session, load: TableLoad, ranges: Sequence[SliceRange]) -> Reconciled:
    """Convert all new rows to local files first, so that a bad source leaves the old ones as they are."""
    (source,) = read_sources(session, [(load, ranges)], NOTHING_WRITTEN, spills_all=True)
    side, state = _side(session, load), load.state
    matching, design, chosen = _matching_rows(session, side), state.existing, side.filter
    assert design is not None

    old_forms = _old_forms(session, load, source, side)

    def removal_in(key: Key | None) -> Removal:
        if not (chosen and (side.is_cut or key not in matching)):
            return Removal()
        staying: Iterable[pa.RecordBatch] = session.target.read(design, scope_at(design, key))
        if side.is_cut:
            staying = chosen.pick(iter(staying), matching=False)
        if key in old_forms:
            staying = without(staying, old_forms[key](whole=True), design.names)
        with SpillFile(load.journal.folder, durable=True) as file:
            return Removal(put_back=file.save(design, key, staying))

    losing = list({**matching, **old_forms})
    removals = dict(zip(losing, session.executor.map_retrying(removal_in, losing), strict=True))
    # Where rows are replaced, whatever happened to them before no longer matters.
    keys = list({*state.scopes, *side.counts})
    scopes = {}
    for key in {
        *(chosen.scopes_among(keys) if chosen else keys),
        *(side.counts.keys() - state.scopes.keys()),
        *old_forms,
    }:
        record, rows = state.scope(key), side.counts.get(key, 0)
        scopes[key] = ScopeEdit(rows, max(record.foreign + rows - record.rows, 0), removal=removals.get(key))
    removed = sum(side.counts[key] - rows_in(each.put_back) for key, each in removals.items())
    change = structs.replace(
        load.first_change(session.target.address),
        forget=[record.id for record in load.slices.outdated],
        slices=[source.to_append(whole, load.record_of(whole)) for whole in ranges],
        scopes=scopes,
        may_lose=removed,
    )
    return Reconciled(change, source, ranges, source.total(ranges).findings, removed=removed)


def _old_forms(
    session: Session, load: TableLoad, source: SourceSide, side: TargetSide
) -> dict[Key | None, Callable[..., Iterator[pa.RecordBatch]]]:
    """Find the scopes in which a new row's key lies outside the filter, and give a reader of those rows."""
    from ddbmigrate.jobs.reconcile.clashes import stop_at_keys  # which a first load need not wait for

    plan, state, own = load.plan, load.state, load.request.own_sources
    if not (side.filter and plan.row_key):
        return {}
    ours = state.rows_of(load.own_records if load.request.is_live else ())
    others, readers = state.rows_of_others(own), {}
    new_rows = (rows for key in source.by_scope for rows in source.batches(key))
    keys = hashes_of(new_rows if ours else (), plan.row_key)
    for key in side.counts.keys() - (() if side.is_cut else side.occupied()):
        if ours[key] and not others[key]:
            readers[key] = partial(side.outside, key, plan.row_key, keys)
        elif plan.design.merge_key and key in source.by_scope:  # the engine replaces a row whoever wrote it
            names = [*plan.design.merge_key, *plan.design.partition_columns]
            readers[key] = partial(side.outside, key, names, hashes_of(source.batches(key), names))
    found = session.executor.map_retrying(lambda key: count_rows(readers[key]()), readers)
    counts = {key: rows for key, rows in zip(readers, found, strict=True) if rows}
    theirs = sum(rows for key, rows in counts.items() if others[key] or not ours[key])
    stop_at_keys(load, "with the key of a row outside the filter, which they would replace", theirs)
    return {key: readers[key] for key in counts}


def restart(
    session: Session, requests: Sequence[TableRequest], consent: Consent
) -> tuple[list[str], set[str]]:
    """Remove what earlier runs loaded. Return what went, and the names of the tables that were dropped.

    `--restart` is consent to remove the rows that the command will load again. Others need more.
    """
    target, executor, is_dry = session.target, session.executor, session.journal.is_private
    states, removals, unasked = [], [], []
    for request, state in (locate(session, *pair) for pair in look_up(session, requests)):
        if state.record and state.existing:
            design, is_ours = state.existing, state.record.made_by_us
            state = recover(target, executor, state, before_repair=True)
            state = put_back_saved_rows(target, executor, state, ask=consent.ask_to_remove)
            place, counts = place_of(target, design), target_counts(target, executor, design)
            others = _rows_of_others(request, state, counts)
            if others and not is_ours:
                raise StateError(
                    f"its partitions hold {counted(others, 'row')} of others, which a restart would remove",
                    place,
                    "`ddbmigrate verify --repair` mends our rows; --mode overwrite replaces them all.",
                )
            removals.append(f"{place}: what earlier runs loaded")
            if others:
                unasked.append(f"{place}: {counted(others, 'row')} that this migration did not write")
            if counts and _holds_unselected_rows(request, state):
                unasked.append(f"{place}: rows loaded earlier that this command would not load again")
            elif counts and _may_hold_lost_rows(request, state):
                unasked.append(f"{place}: any rows that the source has lost since they were loaded")
        states.append(state)
    if not is_dry:
        consent.ask_to_remove(unasked)
    for state in states:
        removal.restart(target, executor, state)
    return removals, {state.journal.name for state in states if state.record and state.record.made_by_us}


def _rows_of_others(request: TableRequest, state: TableState, counts: Mapping[Key | None, int]) -> int:
    """Count the rows that a restart would remove and that this source's loads did not write."""
    assert state.record
    written = removal.written_scopes(state)
    others = state.rows_of([r for r in state.slices if r.source_key not in request.own_sources]).total()
    for key, rows in counts.items():
        if state.record.made_by_us or key in written:
            record = state.scope(key)
            others += max(
                rows - record.rows - (record.intent.rows if record.intent else 0) + record.foreign, 0
            )
    return others if counts else 0


def _holds_unselected_rows(request: TableRequest, state: TableState) -> bool:
    """Tell whether the table may have rows that the source has lost, or that today's filter leaves out."""
    ranges = request.all_ranges()
    rows = {whole.place: whole.slice.rows or 0 for whole in ranges}
    own = [record for record in state.slices_of(request.own_sources) if state.written[record.id]]
    has_shrunk = any(rows[r.place] < (r.rows or 0) for r in own if r.place in rows)
    return bool(own) and (state.is_keeping or has_shrunk or read_again_by(request, ranges, own) != own)


def _may_hold_lost_rows(request: TableRequest, state: TableState) -> bool:
    """Tell whether the last sync stopped, or a database, which shows no sign of its deletions, was loaded."""
    is_done = state.record is not None and state.record.phase == "done"
    positions = state.journal.positions().values()
    return any(each.error for each in positions) or (request.is_live and (is_done or bool(positions)))
