"""This source reads one snapshot of a lake table, with a slice for each partition.

A slice is not a data file, since compaction and deletes move rows from one file to another.
"""

import hashlib
import itertools
import posixpath
from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.connectors.arrow_columns import source_column
from ddbmigrate.connectors.source import BATCH_BYTES, Batch, PartitionFilter, Slice, SourceTable, Stamp
from ddbmigrate.mappings.errors import MigrateError, SourceError

WHOLE_TABLE = "all rows"
_PARTITIONING = "its partitioning"


class LakeFile(NamedTuple):
    mark: str  # names the data file, and whatever deletes from it
    size: int
    rows: int | None  # as the log counts them; None where it does not
    locator: Any  # whatever the snapshot needs to read it


class Partition(list[LakeFile]):
    """This lists a partition's data files, the oldest first."""

    @property
    def rows(self) -> int | None:
        return None if any(file.rows is None for file in self) else self.starts[-1]

    @cached_property
    def starts(self) -> list[int]:
        """Return the first row of each file, and the end of the last."""
        return list(itertools.accumulate((file.rows or 0 for file in self), initial=0))

    @cached_property
    def fingerprints(self) -> list[str]:
        """Return the fingerprint that the partition had before each of its files was added, and has now."""
        digest, found = hashlib.sha256(), []
        for file in self:
            found.append(digest.hexdigest()[:32])
            digest.update(f"{file.mark}\n".encode())
        return [*found, digest.hexdigest()[:32]]


class Snapshot(Protocol):
    """A snapshot reads one version of a table. It pickles, and then opens the same version again."""

    kind: str
    schema: pa.Schema
    partitioning: str

    def partitions(self) -> dict[str, Partition]: ...

    @property
    def reads_by_file(self) -> bool:
        """Tell whether `batches` can read some of a partition's files, and gives their rows in order."""

    def batches(self, files: Sequence[LakeFile], columns: Sequence[str]) -> Iterator[pa.RecordBatch]: ...


@contextmanager
def library_faults(kind: str, where: str) -> Iterator[None]:
    """Turn any error of a lake library into a `SourceError`, since they report damage with all kinds."""
    try:
        yield
    except MigrateError:
        raise
    except Exception as error:
        remedy = "Check that the table is whole, or export its current rows as plain Parquet."
        raise SourceError(f"this {kind} table cannot be read: {str(error)[:500]}", where, remedy) from None


class LakeSource:
    notes: Sequence[str] = ()

    def __init__(self, address: str, snapshot: Snapshot) -> None:
        self.address, self._snapshot = address, snapshot
        self._name = posixpath.basename(address.replace("\\", "/"))
        self._narrowed: Collection[str] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return LakeSource, (self.address, self._snapshot)

    @cached_property
    def _partitions(self) -> dict[str, Partition]:
        with library_faults(self._snapshot.kind, self.address):
            found = self._snapshot.partitions()
        return dict(sorted(found.items())) or (
            {} if self._snapshot.partitioning else {WHOLE_TABLE: Partition()}
        )

    def table_names(self) -> list[str]:
        return [self._name]

    def table(self, name: str, wanted: PartitionFilter | None = None) -> SourceTable:
        if name != self._name:
            raise unknown_name("table", name, [self._name], self.address)
        shown = {n: p for n, p in self._partitions.items() if self._narrowed is None or n in self._narrowed}
        with library_faults(self._snapshot.kind, self.address):
            is_counted = all(own.rows is not None for own in shown.values())
            is_repeatable = is_counted and self._snapshot.reads_by_file
        slices = (
            Slice(
                n,
                own.fingerprints[-1],
                own.rows,
                sum(f.size for f in own),
                seams=tuple(own.starts[:-1] or [0]),
            )
            for n, own in shown.items()
        )
        return SourceTable(
            name,
            self._snapshot.kind.lower(),
            tuple(map(source_column, self._snapshot.schema)),
            tuple(slices),
            repeatable=is_repeatable,
            is_decoded=True,
            slices_are_files=bool(self._snapshot.partitioning),
            marks={_PARTITIONING: self._snapshot.partitioning},
        )

    def read(
        self,
        table: SourceTable,
        part: Slice,
        columns: Sequence[str],
        start: int = 0,
        batch_bytes: int = BATCH_BYTES,
    ) -> Iterator[Batch]:
        partition = self._partitions[part.name]
        first = bisect_right(partition.starts, start) - 1 if start else 0
        files, rows = partition[first:], partition.starts[first]
        schema = pa.schema([(name, table.column(name).arrow_type) for name in columns])
        held, size = list[pa.RecordBatch](), 0
        with library_faults(self._snapshot.kind, f"{self.address}, {part.name}"):
            for data in self._snapshot.batches(files, columns) if files else ():
                held.append(data.select(list(columns)).cast(schema)[max(start - rows, 0) :])
                rows, size = rows + len(data), size + held[-1].nbytes
                if 2 * size > batch_bytes:
                    yield Batch(pa.concat_batches(held))
                    held, size = [], 0
            if partition.rows not in (None, rows):
                raise ValueError(f"{rows:,} rows were read where its log counts {partition.rows:,}")
        if any(map(len, held)):
            yield Batch(pa.concat_batches(held))

    def added_rows(self, table: SourceTable, part: Slice, fingerprint: str) -> list[range] | None:
        partition = self._partitions[part.name]
        if not (table.repeatable and fingerprint in partition.fingerprints):
            return None
        rows = range(partition.starts[partition.fingerprints.index(fingerprint)], partition.starts[-1])
        return [rows] if rows else []

    def stamps(self, name: str, afresh: Collection[str] = ()) -> dict[str, Stamp]:
        return {name: Stamp(partition.fingerprints[-1], 0) for name, partition in self._partitions.items()}

    def narrow(self, name: str, slices: Collection[str] | None) -> None:
        self._narrowed = None if slices is None else set(slices)

    def rewritten(self, marks: Mapping[str, str]) -> list[str]:
        """Refuse a table whose partitioning has changed, since its rows would come again as new slices."""
        if marks.get(_PARTITIONING, self._snapshot.partitioning) != self._snapshot.partitioning:
            raise SourceError(
                "its partitioning has changed since it was loaded",
                self.address,
                "Load it into another table with --as, or replace the table's rows with `load --restart`.",
            )
        return []

    def has_fixed_columns(self, name: str) -> bool:
        return True

    def close(self) -> None:
        """Do nothing, since the libraries hold nothing open."""
