"""This reads a table that is too large for the spill limit, and spills only the rows that may differ.

A first reading sums up each bucket of rows on both sides. A second keeps the buckets whose sums differ.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from msgspec import Struct

from ddbmigrate.jobs.reconcile.sides import SourceSide, TargetSide
from ddbmigrate.jobs.reconcile.sieve import Sieve
from ddbmigrate.jobs.spill_limit import COPIES, check_room
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.mappings.buffers import Mask, Numbers
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.digests import Digest
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.conversion import typed_batches
from ddbmigrate.pipeline.executor import Executor, Task
from ddbmigrate.pipeline.findings import stop_if_undecided
from ddbmigrate.pipeline.inputs import SliceRange, tables_of, total_rows
from ddbmigrate.pipeline.spill import Spilled, SpillFile, by_scope
from ddbmigrate.pipeline.table_plan import TablePlan
from ddbmigrate.session import Session

_FEWEST_ROWS = 16  # in a bucket, on average
_MOST_BUCKETS = 1 << 21  # in a table; each takes 16 bytes for each side and worker

_Totals = dict[Key | None, Numbers]  # see `Sieve.totals`


class _Reading(Struct):
    """This is what one reading of some ranges has found."""

    spilled: dict[SliceRange, Spilled] = {}
    counts: dict[SliceRange, Mapping[Key | None, int]] = {}
    totals: _Totals = {}
    size: int = 0


def read_differences(
    session: Session,
    load: TableLoad,
    ranges: Sequence[SliceRange],
    target: TargetSide,
    columns: Sequence[str],
    remedy: str,
    *,
    is_exact: bool,
) -> SourceSide:
    """Return the source's side, without the buckets of rows that the target has alike in these columns.

    With `is_exact`, those buckets must be alike in the very reading whose other rows are kept. Otherwise
    they may have changed since the first.
    """
    plan, executor = load.plan, session.executor
    size = max(_FEWEST_ROWS, sum(target.counts.values()) // _MOST_BUCKETS)
    closed = {key: np.zeros(max(rows // size, 1), np.bool_) for key, rows in target.counts.items()}
    sieve = Sieve(columns, plan.row_key or columns, closed)
    reading = _read(load, ranges, executor, sieve, remedy, keeps_rows=False)

    def sum_up(key: Key | None) -> Numbers:
        return sieve.totals(key, target.batches(key))

    theirs = dict(zip(reading.totals, executor.map_retrying(sum_up, list(reading.totals)), strict=True))
    # A row that the target rightly lacks looks missing, unless the one that replaces it is seen too.
    needs_all = plan.has_moving_keys and not plan.keys_are_unique
    passing = {key: np.full(sieve.buckets_in(key), needs_all) for key in theirs}
    for attempt in range(3):
        differing = _differing(reading.totals, theirs, passing)
        if not any(mask.any() for mask in differing.values()) and (attempt or not needs_all):
            break
        # If the source is being written, whole scopes are kept next, and then every row.
        passing = {
            key: mask | differing[key] | (attempt == 1 and differing[key].any()) | (attempt == 2)
            for key, mask in passing.items()
        }
        counts = {key: totals[0] for key, totals in reading.totals.items()}
        rows = sum(int(each[passing.get(key, slice(None))].sum()) for key, each in counts.items())
        needed = COPIES * reading.size * rows // max(sum(int(each.sum()) for each in counts.values()), 1)
        problem = f"{rows:,} of its source's rows lie in groups that the table does not have exactly"
        check_room(session, load, needed, problem)
        for name in (name for spilled in reading.spilled.values() for name in spilled.files):
            (load.journal.folder / name).unlink(missing_ok=True)
        reading = _read(load, ranges, executor, replace(sieve, passing=passing), remedy, keeps_rows=True)
        if not is_exact:
            break
    held_back = {key: Digest(*map(int, theirs[key][:, ~mask].sum(axis=1))) for key, mask in passing.items()}
    return _side(load, executor, remedy, reading, replace(sieve, passing=passing, held_back=held_back))


def read_again(load: TableLoad, side: SourceSide) -> SourceSide:
    """Read the same buckets once more."""
    reading = _read(load, list(side.spilled), side.executor, side.sieve, side.remedy, keeps_rows=True)
    return _side(load, side.executor, side.remedy, reading, side.sieve)


def _side(load: TableLoad, executor: Executor, remedy: str, reading: _Reading, sieve: Sieve) -> SourceSide:
    side = SourceSide(load.plan, executor, load.journal.folder, remedy, {}, reading.spilled)
    return replace(side, sieve=sieve, sifted=reading.counts).of(reading.spilled)


def _differing(ours: _Totals, theirs: _Totals, passing: Mapping[Key | None, Mask]) -> dict[Key | None, Mask]:
    """Say which of the buckets that do not pass yet are not alike."""
    return {key: (theirs[key] != ours.get(key, 0)).any(axis=0) & ~mask for key, mask in passing.items()}


def _read(
    load: TableLoad,
    ranges: Sequence[SliceRange],
    executor: Executor,
    sieve: Sieve,
    remedy: str,
    *,
    keeps_rows: bool,
) -> _Reading:
    """Sum up the ranges' buckets. With `keeps_rows`, also spill the rows that pass the sieve."""
    executor.start("Sorting" if keeps_rows else "Summing up", total_rows(ranges))
    where = load.journal.folder, load.journal.is_durable
    read = partial(_read_range, load.plan, executor, sieve, keeps_rows, *where)
    outcomes = executor.bulk(
        Task(partial(executor.retrying, read, whole), tables_of([whole])) for whole in ranges
    )
    reading = _Reading()
    for whole, (spilled, totals, size) in zip(ranges, outcomes, strict=True):
        reading.spilled[whole], reading.size = spilled, reading.size + size
        reading.counts[whole] = {key: int(each[0].sum()) for key, each in totals.items()}
        _add(reading.totals, totals)
    stop_if_undecided((f for each in reading.spilled.values() for f in each.tally.findings), remedy)
    return reading


def _read_range(
    plan: TablePlan,
    executor: Executor,
    sieve: Sieve,
    keeps_rows: bool,
    folder: Path,
    durable: bool,
    whole: SliceRange,
) -> tuple[Spilled, _Totals, int]:
    spilled, totals, size = Spilled(), _Totals(), 0
    with SpillFile(folder, durable) as file:
        for batch, tally in typed_batches(plan, whole, executor):
            spilled.tally.add(tally)
            size += batch.nbytes
            for key, rows in by_scope(plan.design, batch):
                _add(totals, {key: sieve.totals(key, [rows])})
                kept = sieve.sift(key, [rows]) if keeps_rows else ()
                spilled.blocks.setdefault(key, []).extend(file.save(plan.design, key, kept))
            executor.advance(tally.read)
    return spilled, totals, size


def _add(totals: _Totals, more: _Totals) -> None:
    for key, each in more.items():
        totals[key] = totals[key] + each if key in totals else each
