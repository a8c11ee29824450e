"""This finds slices of the source that have the same rows as each other, before either is written."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import accumulate, combinations, pairwise

import numpy as np
import pyarrow as pa
from msgspec import structs

from ddbmigrate.connectors.source import BATCH_BYTES
from ddbmigrate.jobs.reconcile.recognition import TELLING_ROWS
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.journal.change import Change, SliceRead, enqueue
from ddbmigrate.journal.records import SliceDetails
from ddbmigrate.mappings.buffers import take
from ddbmigrate.mappings.convert import render
from ddbmigrate.mappings.digests import Digest
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.units import listed
from ddbmigrate.pipeline.checking import table_finding
from ddbmigrate.pipeline.conversion import typed_batches
from ddbmigrate.pipeline.executor import Executor
from ddbmigrate.pipeline.findings import Finding
from ddbmigrate.pipeline.groups import read_group, tasks_for
from ddbmigrate.pipeline.inputs import SliceRange, read_rows
from ddbmigrate.pipeline.multisets import digest_of
from ddbmigrate.pipeline.table_plan import TablePlan

_FIRST_BATCH_BYTES = 1 << 16
_TELLING_COLUMNS = 12
_BY_PATH = "if only their paths tell them apart, make columns of those: --option 'path={sym}/*.csv'"


def find_copies(
    plan: TablePlan, ranges: Sequence[SliceRange], executor: Executor
) -> dict[SliceRange, SliceRange]:
    """Map each range to an earlier one with the same rows.

    Only those alike in length and first row are hashed.
    """

    def outline(whole: SliceRange) -> Hashable:
        span = whole.slice.span
        return whole.rows, whole.where, whole.slice.parents, None if span is None else str(span[0])

    def digest(whole: SliceRange) -> Hashable:
        return digest_of((rows for rows, _ in typed_batches(plan, whole, executor)), plan.data_columns)

    if plan.design.merge_key:  # such an engine keeps no row twice
        return {}
    jobs = executor.most_readers((each.input.table for each in ranges), executor.jobs)
    alike = _flat(_groups([r for r in ranges if r.rows], lambda each: map(outline, each)))
    alike = _flat(
        _groups(alike, lambda each: zip(map(outline, each), _first_rows(plan, each, executor), strict=True))
    )
    order = {whole: number for number, whole in enumerate(ranges)}
    groups = _groups(
        sorted(alike, key=order.__getitem__), lambda each: executor.map_retrying(digest, each, jobs)
    )
    equal = (group for found, group in groups.items() if getattr(found, "count", 0))
    # Equal children of other parents are no copies.
    twins = (
        own
        for group in equal
        for own in _groups(group, lambda each: (r.slice.parents for r in each)).values()
    )
    return {
        copy: first
        for first, *rest in twins
        for copy in rest
        if copy.slice.series is None or copy.slice.series != first.slice.series
    }


def copied_segment(plan: TablePlan, whole: SliceRange, executor: Executor) -> list[Finding]:
    """Return a finding if two of a slice's segments have the same rows, or one has the start of the other's.

    Only those alike in length or first row are hashed. Nothing can leave out just one of them.
    """
    edges = pairwise(accumulate(whole.slice.segment_rows, initial=0))
    parts = {name: range(*ends) for name, ends in zip(whole.slice.segments, edges, strict=True)}

    def digest(rows: range, batch_bytes: int = BATCH_BYTES, where: str | None = whole.where) -> Digest:
        part = SliceRange(whole.input, whole.slice, where, rows.start, rows.stop)
        return digest_of(
            (data for data, _ in typed_batches(plan, part, executor, batch_bytes)), plan.data_columns
        )

    firsts = {name: digest(rows[:1], _FIRST_BATCH_BYTES, None) for name, rows in parts.items()}
    for (first, one), (second, other) in combinations(parts.items(), 2):
        length = min(len(one), len(other))
        is_alike = len(one) == len(other) or (length >= TELLING_ROWS and firsts[first] == firsts[second])
        if is_alike and (shared := digest(one[:length])).count and shared == digest(other[:length]):
            name = whole.slice.name
            problem = f"in {name}, which has the same rows in the segments {first} and {second}"
            (found,) = table_finding(
                plan, Kind.DUPLICATE_ROWS, problem, shared.count, {name: shared.count}, []
            )
            return [not_rejectable(found)]
    return []


def _groups(
    ranges: list[SliceRange], keys_of: Callable[[list[SliceRange]], Iterable[Hashable]]
) -> dict[Hashable, list[SliceRange]]:
    groups: dict[Hashable, list[SliceRange]] = {}
    for whole, key in zip(ranges, keys_of(ranges) if len(ranges) > 1 else (), strict=False):
        groups.setdefault(key, []).append(whole)
    return {key: group for key, group in groups.items() if len(group) > 1}


def _flat(groups: dict[Hashable, list[SliceRange]]) -> list[SliceRange]:
    return [whole for group in groups.values() for whole in group]


def _first_rows(plan: TablePlan, ranges: list[SliceRange], executor: Executor) -> list[Hashable]:
    data = set(plan.data_columns)
    names = [c.source for c in plan.columns if c.source and c.name in data][:_TELLING_COLUMNS]

    def texts(rows: pa.RecordBatch, starts: Sequence[int]) -> list[Hashable]:
        columns = [take(rows.column(name), np.array(starts)) for name in names if name in rows.schema.names]
        return list(
            zip(starts and [0] * len(starts), *(render(each).to_pylist() for each in columns), strict=True)
        )

    def read(task: list[SliceRange]) -> list[tuple[SliceRange, Hashable]]:
        task = [each for each in task if not each.start]
        if group := read_group(task, names, executor):
            starts = np.flatnonzero(group.positions == 0).tolist()
            return list(zip(task, texts(group.data, starts), strict=True))
        firsts = (
            next(read_rows(replace(each, stop=1), names, executor, _FIRST_BATCH_BYTES)) for each in task
        )
        return [(each, texts(rows.batch.data, [0])[0]) for each, rows in zip(task, firsts, strict=True)]

    tasks = [task for _, task in tasks_for([[SliceRange(each.input, each.slice, None) for each in ranges]])]
    jobs = executor.most_readers((each.input.table for each in ranges), executor.jobs)
    return [first for found in executor.map_retrying(read, tasks, jobs) for _, first in found]


def duplicate_rows(
    plan: TablePlan, ranges: Sequence[SliceRange], rows: int, others: Sequence[str]
) -> Finding:
    """Return the finding that some ranges repeat so many rows of these other slices, or of the table."""
    name = "the source" if ranges[0].input.is_live else listed([whole.slice.name for whole in ranges])
    problem = f"in {name}, which repeats rows of {listed(others) if others else 'the table'}"
    (finding,) = table_finding(plan, Kind.DUPLICATE_ROWS, problem, rows, {name: rows}, [])
    by_path = [_BY_PATH] if ranges[0].input.table.slices_are_files else []
    return replace(finding, ways_out=(finding.ways_out[0], *by_path, *finding.ways_out[1:]))


def not_rejectable(finding: Finding) -> Finding:
    """Return the finding for repeated rows that cannot be left out, which `--reject` does not decide."""
    ways = tuple(way for way in finding.ways_out if not way.startswith("--reject"))
    return replace(finding, decision="undecided", ways_out=ways)


def copy_left_out(load: TableLoad, whole: SliceRange) -> SliceRead:
    """Return a copy for a `Change`, which records it and writes none of its rows."""
    return SliceRead(structs.replace(load.record_of(whole, SliceDetails(is_copy=True)), rows=None))


def leave_out_copies(load: TableLoad, copies: Sequence[SliceRange]) -> None:
    """Record these copies in place of any earlier records of them."""
    if places := {whole.place for whole in copies}:
        forget = [record.id for record in load.state.slices if record.place in places]
        enqueue(load.journal, Change(forget=forget, slices=[copy_left_out(load, whole) for whole in copies]))
