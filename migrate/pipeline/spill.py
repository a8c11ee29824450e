"""This sorts rows by scope, through local files or in memory, for slices whose rows go to many scopes."""

import secrets
import uuid
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec import Struct, field

from ddbmigrate.connectors.disk import sync
from ddbmigrate.connectors.source import BATCH_BYTES, Batch
from ddbmigrate.mappings.convert import can_convert, convert
from ddbmigrate.mappings.design import Key, TableDesign
from ddbmigrate.mappings.partitions import coded_keys, grouped, partition_keys, split
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.batch_files import batch_file, decode, encode, read_batch, write_batch
from ddbmigrate.pipeline.conversion import Tally, typed_together
from ddbmigrate.pipeline.executor import Executor, HeldBatches
from ddbmigrate.pipeline.groups import run_tasks
from ddbmigrate.pipeline.inputs import MANY_TABLES, SMALL_BYTES, SliceRange, are_small, cut_from
from ddbmigrate.pipeline.table_plan import TablePlan, scope_level

_MOST_EMBEDDED_BYTES = 32 << 20  # of all tables together


class SpillBlock(Struct, frozen=True, array_like=True, omit_defaults=True):
    """A block is a run of consecutive rows of one batch in a spill file. The journal stores this."""

    file: str  # empty for a batch that is only in the memory of the run that made it
    offset: int
    start: int
    rows: int
    embedded: bytes | None = None  # the batch itself, if it is so small that no file was made

    def is_at_hand(self, folder: Path) -> bool:
        return self.embedded is not None or (folder / self.file).is_file()


def rows_in(blocks: Iterable[SpillBlock]) -> int:
    return sum(block.rows for block in blocks)


class Spilled(Struct):
    """This says where the spilled rows of one range are, by scope."""

    blocks: dict[Key | None, list[SpillBlock]] = {}
    tally: Tally = field(default_factory=Tally)

    @property
    def files(self) -> set[str]:
        return {b.file for blocks in self.blocks.values() for b in blocks if b.file and b.embedded is None}

    def add(self, other: "Spilled") -> None:
        for key, blocks in other.blocks.items():
            self.blocks.setdefault(key, []).extend(blocks)
        self.tally.add(other.tally)


def known_scope(plan: TablePlan, slice_range: SliceRange) -> tuple[Key | None] | None:
    """Return the one scope that all the range's rows go to, if that is known without reading them."""
    design, source, span = plan.design, slice_range.input, slice_range.slice.span
    if not design.levels:
        return (None,)
    level = scope_level(design)
    scheme = design.levels[level]
    column = plan.columns[design.names.index(design.partition_columns[level])]
    name = source.table.partition_column
    untouched = name is not None and source.table.column(name) in source.rules.columns
    if span is None or column.source != name or not untouched or not can_convert(span.type, column.type):
        return None
    converted = convert(span, column.type)
    keys = set(partition_keys(converted.array, column.type, scheme).to_pylist())
    rises = scheme.kind in ("VALUE", "RANGE") or span[0] == span[-1]
    return (keys.pop(),) if rises and len(keys) == 1 and None not in keys and not converted.flaws else None


def by_scope(design: TableDesign, rows: pa.RecordBatch) -> Iterator[tuple[Key | None, pa.RecordBatch]]:
    for keys, group in split(rows, design, [scope_level(design)] if design.levels else []):
        yield (keys[0] if keys else None), group


def widened(rows: pa.RecordBatch, design: TableDesign) -> pa.RecordBatch:
    """Give rows the design's columns. Those from before a column was added get it as NULL."""
    rows = rows.select(range(len(design.columns))) if rows.num_columns > len(design.columns) else rows
    for column in design.columns[rows.num_columns :]:
        rows = rows.append_column(column.name, pa.nulls(rows.num_rows, column.type.arrow))
    return rows


class SpillFile(ExitStack):
    """This file is made when the first rows arrive, and is whole when the `with` block ends."""

    def __init__(
        self, folder: Path, durable: bool, embedded_bytes: int = 0, held: HeldBatches | None = None
    ) -> None:
        """A first batch of up to `embedded_bytes` for one scope goes into its block, and not the file.

        With `held`, batches stay in memory for as long as that has room.
        """
        super().__init__()
        self._path, self._durable = folder / f"{uuid.uuid4().hex}.arrows", durable
        self._embedded_bytes, self._held = embedded_bytes, held
        self._file: pa.NativeFile | None = None

    def write(self, design: TableDesign, batches: Iterable[tuple[pa.RecordBatch, Tally]]) -> Spilled:
        spilled = Spilled()
        for rows, tally in batches:
            spilled.tally.add(tally)
            self.distribute(design, rows, [spilled], [rows.num_rows])
        return spilled

    def save(
        self, design: TableDesign, key: Key | None, batches: Iterable[pa.RecordBatch]
    ) -> list[SpillBlock]:
        """Write typed rows that all belong to one scope."""
        return self.write(design, ((rows, Tally()) for rows in batches)).blocks.get(key, [])

    def distribute(
        self, design: TableDesign, rows: pa.RecordBatch, owners: Sequence[Spilled], sizes: Sequence[int]
    ) -> None:
        """Write rows of which each owner in turn has `sizes`, and add the blocks to their owners."""
        if not len(rows):
            return
        numbers = np.repeat(np.arange(len(owners)), sizes) if len(owners) > 1 else 0
        scopes = [coded_keys(rows, design, scope_level(design))] if design.levels else []
        rows, runs = grouped(rows, [*scopes, (range(len(owners)), numbers)])
        whole = self._store(rows, len(runs))
        for (*key, owner), run in runs:
            block = replace(whole, start=run.start, rows=len(run))
            owners[int(owner)].blocks.setdefault(key[0] if key else None, []).append(block)

    def _store(self, rows: pa.RecordBatch, blocks: int) -> SpillBlock:
        """Keep a batch in its block, in memory or in the file, and return a block of all its rows."""
        room, self._embedded_bytes, size = self._embedded_bytes, 0, rows.get_total_buffer_size()
        if blocks == 1 and size <= room:
            return SpillBlock(self._path.name, -1, 0, len(rows), encode(Batch(rows)))
        if self._held and self._held.take(size):
            self._held.batches[number := secrets.randbits(62)] = rows
            return SpillBlock("", number, 0, len(rows))
        self._file = self._file or self.enter_context(batch_file(self._path, self._durable))
        return SpillBlock(self._path.name, write_batch(self._file, Batch(rows)), 0, len(rows))


def spill(
    jobs: Sequence[tuple[TablePlan, Sequence[SliceRange], Path]],
    executor: Executor,
    *,
    durable: bool,
    is_quiet: bool = False,
    held: Container[int] = (),
    tables: int = 0,
) -> Iterator[tuple[int, list[tuple[SliceRange, Spilled]]]]:
    """Spill each job's ranges into its folder, and yield the finished ones in order.

    Each comes with the position of its job. With `is_quiet`, progress is left to another phase. The jobs at
    the `held` positions keep their rows in `executor.held`. `tables` counts those of the whole command.
    """
    wholes = (slice_range for _, ranges, _ in jobs for slice_range in ranges)
    total = Spilled()
    # The journal's commit then keeps a small table's rows, which spares it a file and two flushes.
    tables = max(tables, len(jobs))
    room = min(SMALL_BYTES, _MOST_EMBEDDED_BYTES // tables) if tables >= MANY_TABLES else 0
    # Flushing here keeps the workers busy meanwhile. Only its own machine can flush a file.
    flushes_here = durable and executor.is_local
    work = []
    for job, (plan, ranges, folder) in enumerate(jobs):
        kept = room if are_small(ranges) else 0, executor.held if job in held else None
        new_file = partial(SpillFile, folder, durable and not flushes_here, *kept)
        work.append((ranges, partial(_spill_ranges, plan, new_file, executor, is_quiet)))
    for job, subranges, outcomes in run_tasks(executor, None if is_quiet else "Sorting", work):
        finished, folder = [], jobs[job][2]
        files = [folder / name for each in outcomes for name in each.files if flushes_here]
        for path in dict.fromkeys([*files, folder] if files else ()):
            sync(path)
        for subrange, spilled in zip(subranges, outcomes, strict=True):
            total.add(spilled)
            if subrange.stop is None:  # the last of its slice
                finished.append((next(wholes), total))
                total = Spilled()
        yield job, finished
        for slice_range, _ in finished:
            slice_range.input.drop_copy(slice_range.slice)


def _spill_ranges(
    plan: TablePlan,
    new_file: Callable[[], SpillFile],
    executor: Executor,
    is_quiet: bool,
    ranges: list[SliceRange],
) -> list[Spilled]:
    outcomes = {slice_range: Spilled() for slice_range in ranges}
    with new_file() as file:
        for rows, tallies in typed_together(plan, ranges, executor):
            sizes = [tally.kept for _, tally in tallies] if len(tallies) > 1 else [rows.num_rows]
            file.distribute(plan.design, rows, [outcomes[slice_range] for slice_range, _ in tallies], sizes)
            for slice_range, tally in tallies:
                outcomes[slice_range].tally.add(tally)
            executor.advance(0 if is_quiet else sum(tally.read for _, tally in tallies))
    return list(outcomes.values())


class SpillReader:
    """This reads spilled blocks, and keeps the last batch, which the next blocks often share."""

    def __init__(self, folder: Path, held: HeldBatches | None = None) -> None:
        self._folder, self._held = folder, held
        self._last: tuple[tuple[str, int], pa.RecordBatch] | None = None

    def _rows(self, block: SpillBlock) -> Batch:
        if self._held and block.offset in self._held.batches:
            self._last = (block.file, block.offset), self._held.batches[block.offset]
        elif self._last is None or self._last[0] != (block.file, block.offset):
            path = self._folder / block.file
            batch = decode(block.embedded) if block.embedded else read_batch(path, block.offset)[0]
            self._last = (block.file, block.offset), batch.data
        return Batch(self._last[1].slice(block.start, block.rows))

    def read(
        self, blocks: Iterable[SpillBlock], start: int = 0, batch_bytes: int = BATCH_BYTES
    ) -> Iterator[pa.RecordBatch]:
        """Yield the blocks' rows from position `start` on."""
        return (batch.data for batch in cut_from(map(self._rows, blocks), start, batch_bytes))
