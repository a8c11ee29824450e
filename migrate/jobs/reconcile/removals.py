"""The target deletes by a few columns, or clears a whole scope.

Rows that this takes too are saved and put back.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ddbmigrate.comparison import Batches
from ddbmigrate.connectors.source import Batch
from ddbmigrate.jobs.reconcile.sides import TargetSide
from ddbmigrate.journal.change import Removal
from ddbmigrate.mappings.buffers import from_numpy
from ddbmigrate.mappings.design import Key, TableDesign
from ddbmigrate.mappings.errors import StateError
from ddbmigrate.pipeline import batch_files
from ddbmigrate.pipeline.multisets import count_rows, hashes_of, without
from ddbmigrate.pipeline.spill import SpillFile, rows_in
from ddbmigrate.pipeline.table_plan import scope_at

MOST_KEYS = 1_000_000


def check_removable(design: TableDesign) -> None:
    if design.scheme.engine == "STREAM":
        raise StateError(
            "rows would have to be replaced or removed, and a stream table's cannot be",
            f"table {design.name}",
            "Sync into a stored table. A stream table can only follow new rows, by --cursor or --binlog.",
        )


def removal_of(
    side: TargetSide, key: Key | None, doomed: Batches, by: Sequence[str], file: SpillFile
) -> Removal:
    """Plan to take the doomed rows out of a scope, deleting `by` these columns if any."""
    target, design, rows = side.target, side.existing, side.counts[key]
    assert design is not None
    check_removable(design)
    if (count := count_rows(doomed())) == rows:
        return Removal()
    scope = scope_at(design, key)
    keys = _distinct(pa.concat_batches([_distinct(each.select(by)) for each in doomed()])) if by else None
    if keys is not None and len(keys) > MOST_KEYS:
        keys = None
    taken = target.read(design, scope) if keys is None else target.find(design, scope, keys, design.names)
    put_back = file.save(design, key, without(taken, doomed(), design.names))
    if keys is None:
        return Removal(put_back=put_back)
    return Removal(batch_files.encode(Batch(keys)), rows - count - rows_in(put_back), put_back)


def _distinct(rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows.take(from_numpy(np.unique(hashes_of([rows], rows.schema.names), return_index=True)[1]))
