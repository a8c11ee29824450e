"""An input reads a source table, and applies its rules and filter.

A table that cannot be read twice goes through a local copy.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from msgspec import Struct

from ddbmigrate.connectors.source import (
    BATCH_BYTES,
    WHOLE_ROW,
    Batch,
    PartitionFilter,
    Slice,
    Source,
    SourceTable,
)
from ddbmigrate.connectors.threads import spare_threads
from ddbmigrate.mappings.buffers import Positions, consecutive
from ddbmigrate.mappings.errors import SourceError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import LONG, DdbType
from ddbmigrate.pipeline.coded_text import cut_to_size
from ddbmigrate.pipeline.copies import Copies
from ddbmigrate.pipeline.executor import Executor, RateLimit, ahead
from ddbmigrate.rules import RowFilter, Rules

RANGE_BYTES = 128 << 20
_AHEAD_BYTES = 16 << 20
SMALL_BYTES = 256 << 10  # below this, the fixed cost of a step exceeds that of its rows
MANY_TABLES = 8  # from so many on, small tables share their round trips and flushes
_PACED_BYTES = 1 << 20  # small batches keep a limited rate even
Place = tuple[str, str, str]  # a source, its table and a slice, as the journal names them


@dataclass(frozen=True, eq=False)
class Input:
    """An input is one source table that feeds a target table, with its rules and filter."""

    source: Source
    key: str  # names the source in the journal: its address, and its query if it has one
    table: SourceTable
    rules: Rules
    where: str | None  # what is left of the user's filter once partitions are skipped
    copies: Copies | None = None  # None reads the slices unkept
    fetched_columns: tuple[str, ...] = ()
    is_streamed: bool = False  # too large to keep, so it gets no copies
    rate_limit: RateLimit | None = None  # on reading a live source
    wanted: PartitionFilter | None = None  # by which `table` was described
    _filters: dict[str, RowFilter] = field(default_factory=dict, init=False, repr=False)
    _columns: dict[object, tuple[list[str], list[str]]] = field(default_factory=dict, init=False, repr=False)

    @property
    def place(self) -> tuple[str, str]:
        """Return the source and its table, as the journal names them."""
        return self.key, self.table.name

    @property
    def source_types(self) -> dict[str, str]:
        return {column.name: column.rule.source for column in self.table.columns}

    @property
    def is_live(self) -> bool:
        """Tell whether the rows can change without our noticing. A table's slices are alike in this."""
        return bool(self.table.slices) and self.table.slices[0].fingerprint is None

    @property
    def is_many_files(self) -> bool:
        """Tell whether the table is made of a folder of files, even while that holds only one."""
        slices = self.table.slices
        is_one_named_file = len(slices) == 1 and slices[0].name.rpartition("/")[2] in self.source.address
        return self.table.slices_are_files and not is_one_named_file

    def row_filter(self, where: str) -> RowFilter:
        if where not in self._filters:
            self._filters[where] = RowFilter(where, self.rules.columns)
        return self._filters[where]

    def columns_for(self, wanted: Sequence[str], where: str | None) -> tuple[list[str], list[str]]:
        """Return the columns that the wanted ones and the filter need: after the rules, and as read."""
        if (key := (self.rules, where, *wanted)) not in self._columns:
            present = {column.name for column in self.rules.columns}
            tested = self.row_filter(where).inputs if where else []
            shaped = [name for name in dict.fromkeys([*wanted, *tested]) if name in present]
            read = self.rules.inputs(shaped)
            if self.fetched_columns and set(read).isdisjoint(self.fetched_columns):
                read = [self.fetched_columns[0]]  # any column will do, but a copy has only these
            self._columns[key] = shaped, read
        return self._columns[key]

    def copy_of(self, source_slice: Slice) -> Path | None:
        """Return the path of the local copy of a slice that cannot be read twice."""
        if self.table.repeatable or self.copies is None:
            return None
        columns = [(name, str(self.table.column(name).arrow_type)) for name in self.fetched_columns]
        return self.copies.path_of(
            (*self.place, source_slice.name, source_slice.fingerprint, source_slice.locator, columns)
        )

    def drop_copy(self, source_slice: Slice) -> None:
        was_held = self.copies is not None and self.copies.held.pop(source_slice.name, None) is not None
        if not was_held and (copy := self.copy_of(source_slice)):
            copy.unlink(missing_ok=True)

    def source_batches(
        self,
        source_slice: Slice,
        columns: Sequence[str],
        executor: Executor,
        start: int = 0,
        batch_bytes: int = BATCH_BYTES,
    ) -> Iterator[Batch]:
        if (kept := self._kept_batches(source_slice, columns, executor, start)) is None:
            yield from self._read(source_slice, columns, executor, start, batch_bytes)
        else:
            yield from cut_from((Batch(b.data.select(columns), b.flaws) for b in kept), start, batch_bytes)

    def _read(
        self,
        source_slice: Slice,
        columns: Sequence[str],
        executor: Executor,
        start: int = 0,
        batch_bytes: int = BATCH_BYTES,
    ) -> Iterator[Batch]:
        if self.rate_limit:
            batch_bytes = min(batch_bytes, _PACED_BYTES)
        batches = self.source.read(self.table, source_slice, columns, start, batch_bytes)
        for number, batch in enumerate(batches):
            # A tiny table troubles no server, and later batches wait for the first one's rows.
            if self.rate_limit and (delay := self.rate_limit.delay_for(len(batch.data))) and number:
                executor.pause(delay)
            yield batch

    def _kept_batches(
        self, source_slice: Slice, columns: Sequence[str], executor: Executor, start: int
    ) -> Iterable[Batch] | None:
        """Return the whole slice from its copy, or None if it had best be read from the source."""
        if (copies := self.copies) is None:
            return None
        held = copies.held.get(source_slice.name)
        if held is not None and all(set(columns) <= set(batch.data.schema.names) for batch in held[:1]):
            return held
        if copy := self.copy_of(source_slice):
            fetch = partial(self._read, source_slice, self.fetched_columns, executor)
            return copies.read_once(source_slice.name, copy, fetch, executor, may_hold=self.is_live)
        has_room = copies.allowance is not None and source_slice.size <= copies.allowance.left
        if has_room and self.table.is_decoded and not start and set(columns) <= set(self.fetched_columns):
            return copies.holding(source_slice.name, self._read_ahead(source_slice, executor))
        return None

    def _read_ahead(self, whole: Slice, executor: Executor) -> Iterator[Batch]:
        """Read a slice that is too small to share out, decoding it on a spare thread if there is one."""
        with spare_threads(int(whole.size > _AHEAD_BYTES)) as spare:
            size = _AHEAD_BYTES if spare else BATCH_BYTES
            batches = self._read(whole, self.fetched_columns, executor, 0, size)
            yield from ahead(batches) if spare else batches


class SliceRange(Struct, frozen=True, eq=False):
    """These are the rows of one slice that pass a filter, from row `start` up to `stop`."""

    input: Input
    slice: Slice
    where: str | None
    start: int = 0
    stop: int | None = None

    @property
    def place(self) -> Place:
        return self.input.key, self.input.table.name, self.slice.name

    @property
    def rows(self) -> int | None:
        end = self.slice.rows if self.stop is None else self.stop
        return None if end is None else end - self.start

    @property
    def size(self) -> int:
        if not self.slice.rows or (self.start == 0 and self.stop is None):
            return self.slice.size
        return self.slice.size * (self.rows or 0) // self.slice.rows

    def split(self) -> list["SliceRange"]:
        """Cut a large slice into ranges that workers can read side by side."""
        if self.slice.size <= RANGE_BYTES:
            return [self]
        rows, count = self.rows, -(-self.size // RANGE_BYTES)
        if not self.input.table.repeatable or not rows or count < 2:
            return [self]
        seams = (self.slice.seam_before(self.start + rows * number // count) for number in range(count))
        edges = sorted({max(seam, self.start) for seam in seams})
        stops = [*edges[1:], self.stop]
        return [replace(self, start=start, stop=stop) for start, stop in zip(edges, stops, strict=True)]


class Rows(Struct, frozen=True):
    """This is a batch after the rules and the filter."""

    slice_range: SliceRange
    batch: Batch
    original: Batch  # as read: unfiltered, and before the rules
    start: int  # the position of `original` in its slice
    kept: Positions | None = None  # where the rows of `batch` are in `original`; None if all are kept

    def positions(self, rows: Positions) -> Positions:
        """Return where these rows of `batch` are in `original`."""
        return rows if self.kept is None else self.kept[rows]

    def slice_positions(self, wanted: DdbType = LONG) -> Positions:
        """Return where each row of `batch` is in its slice, in 32 bits if the type and the slice allow."""
        dtype = np.int32 if wanted.width == 4 and self.start + len(self.original.data) < 2**31 else np.int64
        if self.kept is not None:
            return self.kept + self.start
        return consecutive(self.start, len(self.batch.data), dtype)


def cut_from(batches: Iterable[Batch], start: int, size: int) -> Iterator[Batch]:
    """Yield the rows from position `start` on, and cut batches down to about `size` bytes."""
    for batch in batches:
        rows = len(batch.data)
        fits = size >= BATCH_BYTES or batch.data.get_total_buffer_size() <= size  # far quicker than `nbytes`
        step = max(rows if fits else rows * size // max(batch.data.nbytes, 1), 1)
        yield from (batch.between(first, first + step) for first in range(start, rows, step))
        start = max(start - rows, 0)


def read_rows(
    slice_range: SliceRange, wanted: Sequence[str], executor: Executor, batch_bytes: int = BATCH_BYTES
) -> Iterator[Rows]:
    """Read a range, with those of the wanted columns that its source has."""
    source, source_slice = slice_range.input, slice_range.slice
    columns = source.columns_for(wanted, slice_range.where)[1]
    position = slice_range.start
    if source.rules.has_recipes:  # a rule works with several times the bytes that it reads
        batch_bytes = max(batch_bytes // 4, 1)
    batches = source.source_batches(source_slice, columns, executor, position, batch_bytes)
    for batch in (piece for whole in batches for piece in cut_to_size(whole, BATCH_BYTES)):
        if slice_range.stop is not None:
            batch = batch.between(0, slice_range.stop - position)
        if batch.data.num_rows:
            yield shape_rows(slice_range, batch, position, wanted)
        position += batch.data.num_rows
        if position == slice_range.stop:
            return
    if source.table.repeatable and source_slice.rows not in (None, position):
        raise SourceError(
            f"it had {source_slice.rows:,} rows when it was listed and {position:,} when it was read",
            f"{source.table.name}, {source_slice.name}",
            "Wait until it is no longer being written, then run the command again.",
        )


def shape_rows(slice_range: SliceRange, original: Batch, start: int, wanted: Sequence[str]) -> Rows:
    source = slice_range.input
    columns = source.columns_for(wanted, slice_range.where)[0]
    batch = source.rules.apply(original, columns, slice_range.slice.name, start) if columns else original
    if batch.flaws or original.flaws:
        # Where a rule made the column, a flaw's originals are the rule's input and not its value.
        ruled = {column.name for column in source.rules.columns if column not in source.table.columns}
        flaws = {
            name: [replace(flaw, is_exact=False) for flaw in found] if name in ruled else found
            for name, found in batch.flaws.items()
        }
        batch = Batch(
            batch.data, flaws | {name: found for name, found in original.flaws.items() if name == WHOLE_ROW}
        )
    if slice_range.where is None:
        return Rows(slice_range, batch, original, start)
    row_filter = source.row_filter(slice_range.where)
    kept = np.flatnonzero(row_filter.mask(batch.data, batch.flaws))
    return Rows(slice_range, batch.at(kept), original, start, kept)


def tables_of(ranges: Iterable[SliceRange]) -> list[tuple[Source, SourceTable]]:
    """Return what a task that reads these ranges must open."""
    return [(source.source, source.table) for source in dict.fromkeys(each.input for each in ranges)]


def are_small(ranges: Iterable[SliceRange]) -> bool:
    """Tell whether the sources give these ranges a size, and that is small."""
    return 0 < sum(each.size for each in ranges) <= SMALL_BYTES


def total_rows(ranges: Iterable[SliceRange]) -> int | None:
    """Count the rows where slices know theirs, and otherwise take the sources' estimate, if any."""
    total = 0.0
    for slice_range in ranges:
        table = slice_range.input.table
        if slice_range.rows is not None:
            total += slice_range.rows
        elif table.estimated_rows is not None:
            total += table.estimated_rows / len(table.slices)
        else:
            return None
    return round(total)
