"""This remembers a table's undecided losses, so that later passes need not compare every row to tell of them.

The rows are in a cache file, whose checksum is in the progress. Without the file, a comparison finds them.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import xxhash
from msgspec import Struct

from ddbmigrate.connectors.changes import MOST_CHANGED_ROWS, NeedsComparing, Progress
from ddbmigrate.connectors.source import Batch
from ddbmigrate.jobs.sync.table_sync import TableSync
from ddbmigrate.journal.losses import Loss
from ddbmigrate.pipeline import batch_files

HELD = "held"  # in a table's progress, beside what its tracker has put there


class Held(Struct, frozen=True):
    rows: pa.RecordBatch  # outlines of the rows that only the target has
    values: Mapping[str, int]  # by column, the values that only the target has

    @classmethod
    def of(cls, rows: pa.RecordBatch, losses: Sequence[Loss]) -> "Held":
        return cls(rows, {loss.column: loss.count for loss in losses if loss.column})

    @classmethod
    def read(cls, table: TableSync, nothing: pa.RecordBatch) -> "Held":
        """Return what earlier passes have held back, in the columns of `nothing`."""
        if not (saved := (table.progress or {}).get(HELD)):
            return cls(nothing, {})
        with suppress(OSError):
            stored = _path(table).read_bytes()
            if xxhash.xxh3_64_hexdigest(stored) == saved["checksum"]:
                rows = batch_files.decode(stored).data
                if rows.schema == nothing.schema:
                    return cls(rows, saved["values"])
        raise NeedsComparing("the list of the rows that wait for a decision is gone")

    def stored_in(self, table: TableSync, progress: Progress | None) -> Progress | None:
        """Write the file, and return the progress that points to it, or None if it cannot be kept."""
        if progress is None or table.options.dry_run or len(self.rows) > MOST_CHANGED_ROWS:
            return None
        stored, path = batch_files.encode(Batch(self.rows)), _path(table)
        with suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(stored)
            return progress | {
                HELD: {"checksum": xxhash.xxh3_64_hexdigest(stored), "values": dict(self.values)}
            }
        return None


def _path(table: TableSync) -> Path:
    return table.cache.with_name(f"{table.cache.name}.held")
