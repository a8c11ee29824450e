"""This turns a comparison into a `Change`: what each scope loses and gains, and where each
range's rows are.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import count

import numpy as np
import pyarrow as pa
from msgspec import Struct, structs

from ddbmigrate.jobs.reconcile.clashes import check_clashes
from ddbmigrate.jobs.reconcile.comparison import Comparison, Going
from ddbmigrate.jobs.reconcile.differences import Differ
from ddbmigrate.jobs.reconcile.kept_columns import has_value, with_cells
from ddbmigrate.jobs.reconcile.reconciled import Reconciled
from ddbmigrate.jobs.reconcile.removals import removal_of
from ddbmigrate.jobs.reconcile.sides import SourceSide
from ddbmigrate.journal.change import Change, Removal, ScopeEdit, SliceRead
from ddbmigrate.journal.records import SliceDetails, SliceRecord
from ddbmigrate.mappings.buffers import Mask, from_numpy, joined
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.refusals import can_be_primary_key
from ddbmigrate.pipeline.inputs import SliceRange
from ddbmigrate.pipeline.multisets import masked
from ddbmigrate.pipeline.spill import SpillBlock, SpillFile, rows_in

_Pending = dict[SliceRange, Sequence[SpillBlock]]


class _ScopeWork(Struct, frozen=True):
    removal: Removal | None
    pending: _Pending
    removed: int  # also rows that are written again


def reconciled(
    comparison: Comparison,
    going: Going,
    change: Change,
    details: Mapping[SliceRange, SliceDetails],
    claimed: set[str],
    appended: Collection[SliceRange] = (),
) -> Reconciled:
    """Add the compared scopes and ranges to a change, which already says what records it forgets.

    `details` has what was known of each range before. No range may borrow a `claimed` origin. The target
    has nothing of the `appended` ones.
    """
    source = comparison.differ.source
    check_clashes(comparison, going)
    planned = source.executor.map_retrying(lambda key: _work(comparison, key, going[key]), going)
    work = dict(zip(going, planned, strict=True))
    records = _records(comparison, details, claimed)
    reads = [
        source.to_append(whole, record) if whole in appended else _slice_read(source, whole, record, work)
        for whole, record in records.items()
    ]
    reduced = _overlap(comparison, reads, work, change.forget)
    shared, filtered = Counter[Key | None](), Counter[int]()
    for write in (write for write in comparison.load.state.writes if write.id in reduced):
        shared[write.key] += write.written - reduced[write.id]
        filtered[write.slice_id or 0] += write.written - reduced[write.id]
    change = structs.replace(
        change,
        slices=reads,
        scopes={**change.scopes, **_scope_edits(comparison, going, work, change.forget, shared)},
        taken_over={**change.taken_over, **reduced},
        filtered=filtered,
        may_lose=_may_lose(comparison, going),
    )
    return Reconciled(
        change,
        source,
        list(records),
        source.total(records).findings,
        added=sum(map(comparison.arriving, comparison.successors)),
        inexact=sum(diff.inexact for diff in comparison.diffs.values()),
        corrected=comparison.corrected,
        removed=sum(each.removed for each in work.values()),
        lost_rows=comparison.lost_rows,
    )


def _records(
    comparison: Comparison, details: Mapping[SliceRange, SliceDetails], claimed: set[str]
) -> dict[SliceRange, SliceRecord]:
    """Make each range's record from what was known of it, and what the comparison has shown."""
    load, candidates, hidden = comparison.load, comparison.differ.candidates, comparison.hidden_columns()
    ranks, records = count(max((record.rank for record in load.state.slices), default=0) + 1), {}
    for whole, known in details.items():
        kept = hidden.get(candidates.lineage_of(whole), ()) if whole in candidates.of_range else ()
        shown = SliceDetails(
            (*known.origins, *sorted(comparison.borrowed_origins(whole) - claimed)),
            kept_columns=tuple(sorted({*kept, *known.kept_columns})),
            digest=known.digest,
            rank=next(ranks) if known.digest and known.rank is None else known.rank,
        )
        records[whole] = load.record_of(whole, shown)
    return records


def _slice_read(
    source: SourceSide, whole: SliceRange, record: SliceRecord, work: Mapping[Key | None, _ScopeWork]
) -> SliceRead:
    """Say which of a range's rows are to be written, and how many are there."""
    counts = source.counts(whole)
    pending = {key: work[key].pending[whole] for key in counts if key in work and whole in work[key].pending}
    present = {key: rows - rows_in(pending.get(key, ())) for key, rows in counts.items()}
    return SliceRead(record, source.tally(whole), pending, {key: n for key, n in present.items() if n})


def _may_lose(comparison: Comparison, going: Going) -> int:
    """Count the rows that go with no successor, and all but one of those that have the same successor."""
    numbers = np.concatenate([np.empty(0, np.int64), *comparison.successors.values()])
    orphans = sum(int((rows & ~comparison.is_corrected(key)).sum()) for key, rows in going.items())
    return orphans + comparison.corrected - len(np.unique(numbers[numbers >= 0]))


def _overlap(
    comparison: Comparison,
    reads: Sequence[SliceRead],
    work: Mapping[Key | None, _ScopeWork],
    forgotten: Collection[int],
) -> dict[int, int]:
    """Map each write under an overlapping filter to its rows, less those that the new records count.

    Counted twice, those rows would crowd the rows of others out of the journal, and a sync would remove them.
    """
    load, state = comparison.load, comparison.load.state
    places = {read.record.place for read in reads if read.record.filter == read.record.asked}
    staying = [record for record in load.own_records if record.id not in forgotten]
    if not (overlapping := [record for record in staying if record.place in places]):
        return {}
    excess = state.rows_of(staying) + state.rows_of_others(load.request.own_sources)
    for read in reads:
        excess.update(read.present)
    excess.update({key: each.removed for key, each in work.items()})
    return state.reduced_writes(overlapping, excess - Counter(comparison.differ.target.counts))


def _scope_edits(
    comparison: Comparison,
    going: Going,
    work: Mapping[Key | None, _ScopeWork],
    forgotten: Collection[int],
    shared: Counter[Key | None],
) -> dict[Key | None, ScopeEdit]:
    """Return what the journal must say of each scope that was read."""
    load, state, edits = comparison.load, comparison.load.state, {}
    # Where rows merge, the journal counts more for a slice than the target has.
    staying = [] if load.plan.design.merge_key or not comparison.diffs else state.slices
    remaining = state.rows_of([record for record in staying if record.id not in forgotten]) - shared
    for key, diff in comparison.diffs.items():
        rows, scope = comparison.differ.target.counts.get(key, 0), state.scope(key)
        unmatched, repeats, removal = rows - diff.old_rows, 0, None
        if key in work:
            unmatched, removal = unmatched + int((~going[key]).sum()), work[key].removal
            if not comparison.accounts[key].others:
                repeats = int((diff.is_repeat & diff.is_owned & ~going[key]).sum())
        foreign = min(scope.foreign, max(unmatched - remaining[key], 0))
        edits[key] = ScopeEdit(rows, foreign, None, max(repeats - scope.repeats, 0), removal)
    return edits


def _work(comparison: Comparison, key: Key | None, going: Mask) -> _ScopeWork:
    load, differ, diff = comparison.load, comparison.differ, comparison.diffs[key]
    is_ordered, origin = load.request.is_ordered, differ.candidates.origins.column
    by = [origin.name] if origin else [] if is_ordered else _identifying_columns(differ)
    # Where a slice has an order, rows can only be added at its end.
    is_mixed = any((mask[1:] > mask[:-1]).any() for mask in comparison.present[key].values())
    is_mixed &= not comparison.accounts[key].others
    rewrites = diff.inexact > 0 or (is_ordered and is_mixed and load.plan.design.scheme.engine != "STREAM")
    rewrites |= bool(going.any()) and (is_ordered or not by)
    doomed = diff.is_matched & rewrites
    doomed[~diff.is_matched] = going
    with SpillFile(load.journal.folder, load.journal.is_durable) as file:
        pending = _pending(comparison, key, ~diff.is_present | rewrites, file)
        if not (doomed.any() and differ.target.existing):
            return _ScopeWork(None, pending, 0)
        removal = removal_of(differ.target, key, lambda: masked(differ.old_rows(diff), doomed), by, file)
    return _ScopeWork(removal, pending, int(doomed.sum()))


def _identifying_columns(differ: Differ) -> list[str]:
    plan = differ.source.plan
    names = plan.row_key or [c.name for c in plan.columns if c.type.family == "instant"][:1]
    can_be_found = all(n in differ.data and can_be_primary_key(plan.design.type_of(n)) for n in names)
    return list(names) if can_be_found else []


def _pending(comparison: Comparison, key: Key | None, is_written: Mask, file: SpillFile) -> _Pending:
    diff, design = comparison.diffs[key], comparison.load.plan.design
    carried = _with_kept_values(comparison, key) if is_written.any() else None
    pending, start = {}, 0
    for whole, blocks in diff.new.items():
        stop = start + rows_in(blocks)
        own = is_written[start:stop]
        if own.all() and carried is None:
            pending[whole] = blocks
        elif own.any():
            batches = comparison.differ.new_rows(replace(diff, new={whole: blocks}))
            pending[whole] = file.save(
                design, key, masked(batches if carried is None else [carried[start:stop]], own)
            )
        start = stop
    return {whole: blocks for whole, blocks in pending.items() if blocks}


def _with_kept_values(comparison: Comparison, key: Key | None) -> pa.RecordBatch | None:
    """Return a scope's new rows with the values that only their old forms have, if there are any."""
    differ, diffs, successors = comparison.differ, comparison.diffs, comparison.successors
    if not (holders := [each for each in successors if diffs[each].hidden]):
        return None
    diff, rows = diffs[key], joined(list(differ.new_rows(diffs[key])))
    first = sum(map(comparison.arriving, list(successors)[: list(successors).index(key)]))
    arriving = np.flatnonzero(~diff.is_present)
    for holder in holders:
        old, numbers = diffs[holder], successors[holder] - first
        is_here = (successors[holder] >= 0) & (numbers >= 0) & (numbers < len(arriving))
        ours, theirs = arriving[numbers[is_here]], np.flatnonzero(~old.is_matched)[is_here]
        if old is diff and diff.partners is not None:
            ours = np.append(ours, np.flatnonzero(diff.is_present))
            theirs = np.append(theirs, diff.partners[diff.is_present])
        for name in {name for _, name in old.hidden} if len(ours) else ():
            values = pa.concat_arrays([each.column(name) for each in differ.old_rows(old)])
            is_blank = ~has_value(rows.column(name))[ours]
            rows = with_cells(rows, name, ours[is_blank], values.take(from_numpy(theirs[is_blank])))
    return rows
