"""This finds the slices of a large live table that need no comparison, and so can be streamed.

It reads every slice once and keeps a hash of each row, or of its key where the engine merges rows.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ddbmigrate.jobs.reconcile.sides import TargetSide
from ddbmigrate.jobs.spill_limit import check_room
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.mappings.buffers import Numbers
from ddbmigrate.mappings.design import Key
from ddbmigrate.pipeline.conversion import Tally, typed_batches
from ddbmigrate.pipeline.executor import Executor, Task
from ddbmigrate.pipeline.findings import NOTHING_WRITTEN, stop_if_undecided
from ddbmigrate.pipeline.inputs import SliceRange, tables_of, total_rows
from ddbmigrate.pipeline.multisets import hashes_of, known_among
from ddbmigrate.pipeline.spill import by_scope
from ddbmigrate.pipeline.table_plan import TablePlan
from ddbmigrate.planning.continuity import has_new_filter
from ddbmigrate.session import Session

_ROWS_AT_ONCE = 1 << 24  # whose hashes are in memory; the target is read once for each such round


def unshared_ranges(session: Session, load: TableLoad, ranges: Sequence[SliceRange]) -> list[SliceRange]:
    """Return the ranges that share no row with the table, and no key with it or with another source row.

    Stop if there is no room on disk to compare the others.
    """
    plan, executor, target = load.plan, session.executor, TargetSide.of(session, load)
    had = {record.place for record in load.slices.outdated}
    new = [] if load.slices.gone else [whole for whole in ranges if whole.place not in had]
    existing = (target.existing or plan.design).types
    filled = [column.name for column in plan.columns if column.content != "null" and column.name in existing]
    data = [name for name in filled if name in plan.data_columns] or filled
    is_widened = has_new_filter(load.request, load.state)  # a row that the table has may come in a new form
    names = plan.merge_columns if plan.design.merge_key else data
    names = list(plan.row_key) if is_widened and plan.row_key else names
    is_anywhere = plan.has_moving_keys or plan.is_split_by_file
    is_anywhere |= is_widened and not {*plan.design.partition_columns} <= {*names}
    may_repeat = bool(plan.design.merge_key) and not plan.keys_are_unique
    rows, sizes, unshared = total_rows(new), {whole: whole.size for whole in ranges}, list[SliceRange]()
    step = max(len(new) if may_repeat else len(new) * _ROWS_AT_ONCE // (rows or 1), 1)
    read = partial(_hash_range, plan, names, executor)
    executor.start("Comparing", rows)
    for own in (new[start : start + step] for start in range(0, len(new), step)):
        tasks = (Task(partial(executor.retrying, read, whole), tables_of([whole])) for whole in own)
        hashes, scopes, bytes_read, tallies = zip(*executor.bulk(tasks), strict=True)
        stop_if_undecided((finding for tally in tallies for finding in tally.findings), NOTHING_WRITTEN)
        sizes |= zip(own, bytes_read, strict=True)
        ours, counts = np.unique(np.concatenate(hashes), return_counts=True)
        keys = target.counts if is_anywhere else target.counts.keys() & set().union(*scopes)
        found = executor.map_retrying(partial(target.hashes_among, names, ours), keys if len(ours) else ())
        shared = np.unique(np.concatenate([ours[(counts > 1) & may_repeat], *found]))
        pairs = zip(own, hashes, strict=True)
        unshared += [whole for whole, each in pairs if not len(known_among(shared, each))]
    needed = sum(sizes.values()) - sum(map(sizes.__getitem__, unshared))
    check_room(session, load, needed, "some of its source's slices share rows or keys with it or each other")
    return unshared


def _hash_range(
    plan: TablePlan, names: Sequence[str], executor: Executor, whole: SliceRange
) -> tuple[Numbers, set[Key | None], int, Tally]:
    """Return a range's hashes, the scopes that it goes to, its bytes, and a tally with its findings."""
    hashes, scopes, size, total = [hashes_of((), names)], set[Key | None](), 0, Tally()
    for rows, tally in typed_batches(plan, whole, executor):
        hashes.append(hashes_of([rows], names))
        scopes.update(key for key, _ in by_scope(plan.design, rows))
        size += rows.nbytes
        total.add(Tally(findings=tally.findings))
        executor.advance(tally.read)
    return np.concatenate(hashes), scopes, size, total
