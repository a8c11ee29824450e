"""Work of an even size: large slices in stretches, and tiny ones as one batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.source import BATCH_BYTES, Batch, Joining
from ddbmigrate.mappings.buffers import Positions
from ddbmigrate.pipeline.coded_text import cut_to_size
from ddbmigrate.pipeline.inputs import Portion, read_rows
from ddbmigrate.pipeline.run import Run

_TINY_BYTES = 1 << 20
_GROUP_BYTES = 8 << 20


def tasks_for(jobs: Sequence[Sequence[Portion]]) -> list[tuple[int, list[Portion]]]:
    """Each task with the position of its job."""
    tasks: list[tuple[int, list[Portion]]] = []
    for job, portions in enumerate(jobs):
        room = 0
        for stretch in (stretch for portion in portions for stretch in portion.stretches()):
            cost = max(stretch.size, _TINY_BYTES // 32)
            is_whole = stretch.start == 0 and stretch.stop is None
            is_tiny = is_whole and stretch.rows is not None and cost <= _TINY_BYTES
            if not (is_tiny and cost <= room):
                tasks.append((job, []))
                room = _GROUP_BYTES if is_tiny else 0
            tasks[-1][1].append(stretch)
            room -= cost
    return tasks


@dataclass(frozen=True)
class Group:
    """Whole tiny slices after the rules and the filter, as one batch, which costs little more than one."""

    data: pa.RecordBatch
    portions: Sequence[Portion]
    read: Sequence[int]  # rows of each portion
    kept: Sequence[int]  # of those, the ones in `data`
    positions: Positions  # of each row in its slice


def read_group(portions: Sequence[Portion], wanted: Sequence[str], run: Run) -> Group | None:
    """None where they must be read one by one: they have flaws, differ in columns, or only look tiny."""
    group = _joined(portions, wanted, run) if len(portions) > 1 else None
    return group if group and len(list(cut_to_size(Batch(group.data), BATCH_BYTES))) == 1 else None


def _joined(portions: Sequence[Portion], wanted: Sequence[str], run: Run) -> Group | None:
    if (data := _joined_by_source(portions, wanted)) is not None:
        sizes = [portion.slice.rows or 0 for portion in portions]
        starts = np.cumsum(sizes) - sizes
        return Group(data, portions, sizes, sizes, np.arange(len(data)) - np.repeat(starts, sizes))
    found = [rows for portion in portions for rows in read_rows(portion, wanted, run)]
    batches = [rows.batch for rows in found]
    if not batches or any(b.flaws or b.data.schema != batches[0].data.schema for b in batches):
        return None
    return Group(
        pa.concat_batches([batch.data for batch in batches]),
        [rows.portion for rows in found],
        [len(rows.original.data) for rows in found],
        [len(batch.data) for batch in batches],
        np.concatenate([rows.slice_positions() for rows in found]),
    )


def _joined_by_source(portions: Sequence[Portion], wanted: Sequence[str]) -> pa.RecordBatch | None:
    source = portions[0].input
    if source.rules.has_recipes or not isinstance(source.source, Joining):
        return None
    if any(portion.input is not source or portion.where for portion in portions):
        return None
    columns = source.columns_for(wanted, None)[1]
    return source.source.read_joined(source.table, [portion.slice for portion in portions], columns)
