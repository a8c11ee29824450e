"""This source reads one or more frames, each as a table."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.access import Access, check_options, unknown_name
from ddbmigrate.connectors.arrow_columns import source_column
from ddbmigrate.connectors.frames.fingerprint import fingerprint
from ddbmigrate.connectors.frames.frame import Frame, frame_of
from ddbmigrate.connectors.source import BATCH_BYTES, Batch, PartitionFilter, Slice, SourceTable
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.records import replace

LONE_TABLE = "data"


def open_source(given: object, access: Access) -> "FrameSource":
    """Open a frame, or a dict of frames by table name."""
    check_options(access.options, (), "a frame")
    if access.query:
        raise UsageError("a frame takes no query", remedy="Filter the frame first, or use `where`.")
    named = given if isinstance(given, Mapping) else {LONE_TABLE: given}
    if not named or not all(isinstance(name, str) for name in named):
        raise UsageError("a dict of frames needs table names as keys", remedy='Write {"trades": frame}.')
    return FrameSource({name: frame_of(frame, name) for name, frame in named.items()})


class FrameSource(Struct, frozen=True, dict=True):
    frames: dict[str, Frame]
    notes: Sequence[str] = ()

    @cached_property
    def _fingerprints(self) -> dict[str, str]:
        return {name: fingerprint(frame.rows) for name, frame in self.frames.items()}

    @property
    def address(self) -> str:
        """Return an address made from the frames' content, so that other rows count as another source."""
        return "frames:" + ",".join(
            f"{name}#{mark[:16]}" for name, mark in sorted(self._fingerprints.items())
        )

    def why_local(self, table: SourceTable) -> str:
        return "it is in this process's memory"

    def table_names(self) -> list[str]:
        return list(self.frames)

    def table(self, name: str, wanted: PartitionFilter | None = None) -> SourceTable:
        if name not in self.frames:
            raise unknown_name("table", name, self.frames, self.address)
        frame = self.frames[name]
        rows = frame.rows
        columns = tuple(
            source_column(field.with_nullable(_may_hold_null(column)))
            for field, column in zip(rows.schema, rows.columns, strict=True)
        )
        whole = Slice("all rows", self._fingerprints[name], rows.num_rows, rows.nbytes)
        return SourceTable(name, frame.kind, columns, (whole,), repeatable=True, notes=frame.notes)

    def read(
        self,
        table: SourceTable,
        part: Slice,
        columns: Sequence[str],
        start: int = 0,
        batch_bytes: int = BATCH_BYTES,
    ) -> Iterator[Batch]:
        frame = self.frames[table.name]
        rows = frame.rows.select(list(columns))
        step = max(1, batch_bytes * rows.num_rows // max(rows.nbytes, rows.num_rows, 1))
        for first in range(start, rows.num_rows, step):
            piece = rows.slice(first, step)
            with contextlib.suppress(pa.ArrowException):  # some dictionaries cannot be merged
                piece = piece.combine_chunks()
            for data in piece.to_batches():
                flaws = {name: _within(frame.flaws[name], first, data.num_rows) for name in columns}
                yield Batch(data, {name: found for name, found in flaws.items() if found})
                first += data.num_rows

    def close(self) -> None:
        """Do nothing, since the frames belong to the caller."""


def _may_hold_null(column: pa.ChunkedArray) -> bool:
    """Tell whether a column may hold a null. Runs, unions and dictionaries hide them from `null_count`."""
    if pa.types.is_dictionary(column.type):
        return column.null_count > 0 or any(chunk.dictionary.null_count for chunk in column.chunks)
    return column.null_count > 0 or pa.types.is_nested(column.type)


def _within(flaws: list[Flaw], first: int, count: int) -> list[Flaw]:
    """Return the flaws of `count` rows from `first`, counted from there."""
    cut = (flaw.narrowed(np.arange(*np.searchsorted(flaw.rows, [first, first + count]))) for flaw in flaws)
    return [replace(flaw, rows=flaw.rows - first) for flaw in cut if flaw]
