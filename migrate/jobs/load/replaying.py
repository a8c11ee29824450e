"""This converts the rows that were set aside again, under today's decisions, and enqueues them."""

from collections.abc import Iterable, Iterator, Mapping, Set
from functools import partial

import numpy as np
import pyarrow as pa
from msgspec import structs

from ddbmigrate.jobs.reconcile.sides import TargetSide
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.journal.change import SliceRead, enqueue
from ddbmigrate.pipeline import batch_files
from ddbmigrate.pipeline.conversion import Rejects, Tally, convert_rows
from ddbmigrate.pipeline.findings import NOTHING_WRITTEN, Finding, stop_if_undecided
from ddbmigrate.pipeline.inputs import SliceRange, shape_rows
from ddbmigrate.pipeline.multisets import hashes_of
from ddbmigrate.pipeline.spill import SpillFile
from ddbmigrate.session import Session

_CHANGED = "the table has this row's earlier form, which `ddbmigrate sync` replaces"


def replay_rejects(session: Session, load: TableLoad, ranges: Mapping[int, SliceRange]) -> list[Finding]:
    groups: dict[int, list[Rejects]] = {}
    for slice_id, rejects in load.journal.rejects():
        if slice_id in ranges and slice_id in load.state.written:
            groups.setdefault(slice_id, []).append(rejects)
    if not groups:
        return []
    records = {record.id: record for record in load.state.slices}

    def converted(slice_id: int, taken: Set[int]) -> Iterator[tuple[pa.RecordBatch, Tally]]:
        return (_converted_again(load, ranges[slice_id], rejects, taken) for rejects in groups[slice_id])

    taken = _keys_in_table(session, load, (rows for id_ in groups for rows, _ in converted(id_, set())))
    with SpillFile(load.journal.folder, durable=True) as file:
        spilled = {id_: file.write(load.plan.design, converted(id_, taken)) for id_ in groups}
    findings = [finding for each in spilled.values() for finding in each.tally.findings]
    stop_if_undecided(findings, NOTHING_WRITTEN)
    reads = [SliceRead(records[id_], each.tally, each.blocks) for id_, each in spilled.items()]
    first = load.first_change(load.state.record.target if load.state.record else "")
    enqueue(load.journal, structs.replace(first, reread=spilled, slices=reads))
    return findings


def _converted_again(
    load: TableLoad, whole: SliceRange, rejects: Rejects, taken: Set[int]
) -> tuple[pa.RecordBatch, Tally]:
    """Convert a group of rejected rows. One stays set aside if the hash of its key is `taken`."""
    originals, converted, total = batch_files.decode(rejects.originals), [], Tally()
    # Row by row, since a row's place in its slice decides its `source_row` and its fills.
    for index, (position, place) in enumerate(zip(rejects.rows, rejects.places, strict=True)):
        row = originals.between(index, index + 1)
        typed, tally = convert_rows(load.plan, shape_rows(whole, row, position, load.plan.source_columns))
        if taken and not taken.isdisjoint(hashes_of([typed], load.plan.row_key).tolist()):
            set_aside = Rejects([position], [place], [_CHANGED], batch_files.encode(row))
            typed, tally = typed[:0], Tally(1, 0, [set_aside])
        converted.append(typed)
        total.add(tally)
    return pa.concat_batches(converted), total


def _keys_in_table(session: Session, load: TableLoad, rows: Iterable[pa.RecordBatch]) -> set[int]:
    """Return the hashes of those rows' keys that the table has, as it does where an update was rejected."""
    plan, others = load.plan, load.state.rows_of_others(load.request.own_sources)
    if not (plan.row_key and load.request.is_live) or (plan.may_merge and not plan.has_moving_keys):
        return set()
    target, ours = TargetSide.of(session, load), np.sort(hashes_of(rows, plan.row_key))
    scopes = [key for key in target.counts if not others[key]]
    found = session.executor.map_retrying(partial(target.hashes_among, plan.row_key, ours), scopes)
    return {number for hashes in found for number in hashes.tolist()}
