"""This enqueues rows that the table cannot have yet: new slices, and rejected rows that are tried again."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import structs

from ddbmigrate.jobs.load.routes import direct_routes, hold_in_memory
from ddbmigrate.jobs.reconcile.sides import TargetSide
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.journal.change import Change, SliceRead, TooManyRejects, enqueue
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.errors import Interrupted
from ddbmigrate.pipeline import batch_files
from ddbmigrate.pipeline.conversion import Rejects, Tally, convert_rows
from ddbmigrate.pipeline.findings import (
    NOTHING_WRITTEN,
    Finding,
    UndecidedError,
    add_up,
    stop_if_undecided,
    undecided,
)
from ddbmigrate.pipeline.inputs import SliceRange, are_small, shape_rows
from ddbmigrate.pipeline.multisets import hashes_of
from ddbmigrate.pipeline.spill import Spilled, SpillFile, spill
from ddbmigrate.session import Session

_CHANGED = "the table has this row's earlier form, which `ddbmigrate sync` replaces"


class _Replayed(NamedTuple):
    """This is one rejected row, converted again."""

    typed: pa.RecordBatch
    tally: Tally
    set_aside: Rejects  # in case the table has its key


def append_slices(
    session: Session, ranges: Mapping[TableLoad, Sequence[SliceRange]]
) -> dict[TableLoad, tuple[dict[int, SliceRange], list[Finding]]]:
    """Enqueue each range as soon as it is spilled, so that a run that is killed keeps what it has read."""
    loads = [load for load, new in ranges.items() if new or _has_news(load)]
    added: dict[TableLoad, dict[int, SliceRange]] = {load: {} for load in loads}
    findings: dict[TableLoad, list[Finding]] = {load: [] for load in loads}

    def add(load: TableLoad, reads: Mapping[SliceRange, SliceRead]) -> None:
        change = Change(slices=list(reads.values()), max_rejects=load.request.settings.max_rejects)
        added[load] |= zip(enqueue(load.journal, change), reads, strict=True)

    def add_spilled(load: TableLoad, finished: Sequence[tuple[SliceRange, Spilled]]) -> None:
        findings[load] = add_up([*findings[load], *(f for _, each in finished for f in each.tally.findings)])
        if not undecided(findings[load]):
            add(load, {r: SliceRead(load.record_of(r), each.tally, each.blocks) for r, each in finished})

    firsts = {load: _first_change(load, session.target.address) for load in loads}
    with session.journal.transaction():
        for load, change in firsts.items():
            enqueue(load.journal, change)
    routes = {load: direct_routes(load, ranges[load]) for load in loads}
    to_sort = {load: [r for r in ranges[load] if r not in routes[load]] for load in loads}
    jobs = [(load.plan, own, load.journal.folder) for load, own in to_sort.items()]
    try:
        small = {job for job, own in enumerate(to_sort.values()) if are_small(own)}
        outcomes = spill(jobs, session.executor, durable=True, held=hold_in_memory(session.executor, to_sort))
        for is_small, run in groupby(outcomes, lambda outcome: outcome[0] in small):
            spilled = (list if is_small else iter)(run)
            with session.journal.transaction() if is_small else nullcontext():  # Small tables share a commit.
                for job, finished in spilled:
                    add_spilled(loads[job], finished)
        stop_if_undecided([finding for found in findings.values() for finding in found], NOTHING_WRITTEN)
    except (UndecidedError, TooManyRejects, Interrupted):
        for load in loads:  # the user will now change the plan or the source
            enqueue(load.journal, Change(load.state.record, forget=added[load]))
        raise
    with session.journal.transaction():
        for load in filter(routes.get, loads):
            direct = {
                r: [(key, each.start, each.stop) for key, each in route] for r, route in routes[load].items()
            }
            add(load, {r: SliceRead(load.record_of(r), direct=route) for r, route in direct.items()})
    return {load: (added[load], findings[load]) for load in loads}


def _first_change(load: TableLoad, target: str) -> Change:
    """Return the change that records the plan, and forgets the slices that have left nothing behind."""
    match, state = load.slices, load.state
    unwritten = (record for record in match.gone if not (state.written[record.id] or record.rejected))
    return structs.replace(load.first_change(target), forget=[r.id for r in (*match.outdated, *unwritten)])


def _has_news(load: TableLoad) -> bool:
    """Tell whether the journal must hear of a run that has no new slice for the table."""
    record, state = load.state.record, load.state
    is_decided_anew = record is not None and load.decision().after("held") != record.deletions
    return (
        state.existing is None
        or bool(load.slices.new and load.request.is_streamed)
        or bool(load.to_write(load.slices.known).pending() or load.slices.gone or state.moved)
        or is_decided_anew
    )


def replay_rejects(session: Session, load: TableLoad, ranges: Mapping[int, SliceRange]) -> list[Finding]:
    """Convert the rows that were set aside again, under today's decisions."""
    groups: dict[int, list[Rejects]] = {}
    for slice_id, rejects in load.journal.rejects():
        if slice_id in ranges and slice_id in load.state.written:
            groups.setdefault(slice_id, []).append(rejects)
    records = {record.id: record for record in load.state.slices}
    converted = {id_: list(_converted_again(load, ranges[id_], own)) for id_, own in groups.items()}
    changed = _keys_in_table(session, load, [each.typed for own in converted.values() for each in own])

    def joined(own: Sequence[_Replayed]) -> Iterator[tuple[pa.RecordBatch, Tally]]:
        total, new = Tally(), [own[0].typed[:0]]
        for each in own:
            is_changed = changed and changed.intersection(hashes_of([each.typed], load.plan.row_key).tolist())
            total.add(Tally(1, 0, [each.set_aside]) if is_changed else each.tally)
            new += [] if is_changed else [each.typed]
        yield pa.concat_batches(new), total

    with SpillFile(load.journal.folder, durable=True) as file:
        spilled = {id_: file.write(load.plan.design, joined(own)) for id_, own in converted.items()}
    findings = [finding for each in spilled.values() for finding in each.tally.findings]
    stop_if_undecided(findings, NOTHING_WRITTEN)
    if spilled:
        reads = [SliceRead(records[id_], each.tally, each.blocks) for id_, each in spilled.items()]
        first = load.first_change(load.state.record.target if load.state.record else "")
        enqueue(load.journal, structs.replace(first, reread=spilled, slices=reads))
    return findings


def _converted_again(load: TableLoad, whole: SliceRange, groups: Iterable[Rejects]) -> Iterator[_Replayed]:
    for rejects in groups:
        originals = batch_files.decode(rejects.originals)
        # Row by row, since a row's place in its slice decides its `source_row` and its fills.
        for index, (position, place) in enumerate(zip(rejects.rows, rejects.places, strict=True)):
            row = originals.between(index, index + 1)
            typed, tally = convert_rows(load.plan, shape_rows(whole, row, position, load.plan.source_columns))
            yield _Replayed(typed, tally, Rejects([position], [place], [_CHANGED], batch_files.encode(row)))


def _keys_in_table(session: Session, load: TableLoad, rows: Sequence[pa.RecordBatch]) -> set[int]:
    """Return the hashes of those rows' keys that the table has, as it does where an update was rejected."""
    plan, others = load.plan, load.state.rows_of_others(load.request.own_sources)
    if not (rows and plan.row_key and load.request.is_live) or (plan.may_merge and not plan.has_moving_keys):
        return set()
    target, ours = TargetSide.of(session, load), hashes_of(rows, plan.row_key)

    def held(key: Key | None) -> list[int]:
        found = (hashes_of([each], plan.row_key) for each in target.batches(key, plan.row_key))
        return [number for each in found for number in each[np.isin(each, ours)].tolist()]

    return set().union(*session.executor.map_retrying(held, [k for k in target.counts if not others[k]]))
