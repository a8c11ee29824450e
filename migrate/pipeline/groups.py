"""Tasks get an even size: large slices are cut into ranges, and tiny ones are read as one batch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.source import BATCH_BYTES, Batch, Joining
from ddbmigrate.mappings.buffers import Positions
from ddbmigrate.pipeline.coded_text import cut_to_size
from ddbmigrate.pipeline.executor import Executor, Outcome, Task
from ddbmigrate.pipeline.inputs import SliceRange, are_small, read_rows, tables_of, total_rows

_TINY_BYTES = 1 << 20
_GROUP_BYTES = 8 << 20


def tasks_for(jobs: Sequence[Sequence[SliceRange]]) -> list[tuple[int, list[SliceRange]]]:
    """Divide each job's ranges into tasks, and return each task with the position of its job."""
    tasks: list[tuple[int, list[SliceRange]]] = []
    for job, ranges in enumerate(jobs):
        room = 0
        for subrange in (subrange for slice_range in ranges for subrange in slice_range.split()):
            cost = max(subrange.size, _TINY_BYTES // 128)
            is_whole = subrange.start == 0 and subrange.stop is None
            is_tiny = is_whole and subrange.rows is not None and cost <= _TINY_BYTES
            if not (is_tiny and cost <= room):
                tasks.append((job, []))
                room = _GROUP_BYTES if is_tiny else 0
            tasks[-1][1].append(subrange)
            room -= cost
    return tasks


def run_tasks(
    executor: Executor,
    phase: str | None,
    jobs: Sequence[tuple[Sequence[SliceRange], Callable[[list[SliceRange]], Outcome]]],
) -> Iterator[tuple[int, list[SliceRange], Outcome]]:
    """Run each job's function on its ranges, a task at a time, as a phase of the progress or as none.

    Yield in order the position of each task's job, its ranges and its outcome.
    """
    tasks = tasks_for([ranges for ranges, _ in jobs])
    if tasks and phase:
        executor.start(phase, total_rows(each for _, ranges in tasks for each in ranges))
    _fetch_small((ranges for _, ranges in tasks), executor)
    outcomes = executor.bulk(
        Task(partial(executor.retrying, jobs[job][1], ranges), tables_of(ranges), are_small(ranges))
        for job, ranges in tasks
    )
    return ((*task, outcome) for task, outcome in zip(tasks, outcomes, strict=True))


def _fetch_small(jobs: Iterable[Sequence[SliceRange]], executor: Executor) -> None:
    """Copy small live tables one after another. Taking turns with the work on their rows is slower."""

    def fetch(whole: SliceRange) -> None:
        next(whole.input.source_batches(whole.slice, whole.input.fetched_columns, executor), None)

    small = (whole for ranges in jobs if executor.is_local and are_small(ranges) for whole in ranges)
    live = [r for r in small if r.input.is_live and not r.input.table.repeatable]
    unread = [r for r in live if r.input.copies and r.slice.name not in r.input.copies.held]
    list(executor.map_small(lambda whole: executor.retrying(fetch, whole), unread))


class Group(Struct, frozen=True):
    """A group is several tiny slices as one batch, after the rules and the filter.

    Converting it costs little more than converting one of them.
    """

    data: pa.RecordBatch
    ranges: Sequence[SliceRange]
    read: Sequence[int]  # rows of each range
    kept: Sequence[int]  # of those, the ones in `data`
    positions: Positions  # of each row in its slice


def read_group(ranges: Sequence[SliceRange], wanted: Sequence[str], executor: Executor) -> Group | None:
    """Read tiny slices as one group, or return None if they must be read one by one.

    That is so if they have flaws, differ in their columns, or only look tiny.
    """
    group = _joined(ranges, wanted, executor) if len(ranges) > 1 else None
    return group if group and len(list(cut_to_size(Batch(group.data), BATCH_BYTES))) == 1 else None


def _joined(ranges: Sequence[SliceRange], wanted: Sequence[str], executor: Executor) -> Group | None:
    if (data := _joined_by_source(ranges, wanted)) is not None:
        sizes = [slice_range.slice.rows or 0 for slice_range in ranges]
        starts = np.cumsum(sizes) - sizes
        return Group(data, ranges, sizes, sizes, np.arange(len(data)) - np.repeat(starts, sizes))
    found, size = [], 0
    for rows in (rows for slice_range in ranges for rows in read_rows(slice_range, wanted, executor)):
        found.append(rows)
        if (size := size + rows.original.data.get_total_buffer_size()) > BATCH_BYTES:
            return None
    batches = [rows.batch for rows in found]
    if not batches or any(b.flaws or b.data.schema != batches[0].data.schema for b in batches):
        return None
    return Group(
        pa.concat_batches([batch.data for batch in batches]),
        [rows.slice_range for rows in found],
        [len(rows.original.data) for rows in found],
        [len(batch.data) for batch in batches],
        np.concatenate([rows.slice_positions() for rows in found]),
    )


def _joined_by_source(ranges: Sequence[SliceRange], wanted: Sequence[str]) -> pa.RecordBatch | None:
    source = ranges[0].input
    if source.rules.has_recipes or not isinstance(source.source, Joining):
        return None
    if any(slice_range.input is not source or slice_range.where for slice_range in ranges):
        return None
    columns = source.columns_for(wanted, None)[1]
    return source.source.read_joined(source.table, [slice_range.slice for slice_range in ranges], columns)
