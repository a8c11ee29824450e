"""Changed source rows are read here, together with the target's rows that they replace.

Of the target's rows only an outline is read: the few columns that say which row it is, where it lies and when
it changed. That nearly always shows that a row differs, and spares reading the rest of it.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.changes import MOST_CHANGED_ROWS, NeedsComparing
from ddbmigrate.connectors.source import Batch, Slice
from ddbmigrate.jobs.reconcile.kept_columns import with_cells
from ddbmigrate.jobs.reconcile.successors import likeness_columns
from ddbmigrate.jobs.sync.table_sync import TableSync
from ddbmigrate.journal.losses import Loss
from ddbmigrate.mappings.buffers import Mask, from_numpy
from ddbmigrate.mappings.design import WHOLE_TABLE
from ddbmigrate.mappings.digests import row_hashes
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline import batch_files
from ddbmigrate.pipeline.column_conversion import convert_column
from ddbmigrate.pipeline.conversion import Rejects, Tally, convert_rows
from ddbmigrate.pipeline.findings import NOTHING_WRITTEN, stop_if_undecided
from ddbmigrate.pipeline.inputs import SliceRange, read_rows
from ddbmigrate.pipeline.multisets import hashes_of, only, partners
from ddbmigrate.pipeline.spill import SpillBlock, Spilled, SpillFile, SpillReader


class ChangedRows:
    def __init__(self, table: TableSync, telling: Sequence[str] = ()) -> None:
        """Start with no rows.

        `telling` names columns to read of the target's rows, beside those that identify them.
        """
        design = table.load.plan.design
        stamped = filter(None, map(table.unchanged_column, table.source.table.stamped))
        names = [column.name for column in (*table.identity(), *stamped)]
        self.table = table
        # Without a key, a row's times and its first column say which row it is a new form of.
        self.likeness = likeness_columns(table.source.table, table.load.plan.columns)
        times, first = self.likeness
        names += times[:1] if table.identity() else [*times, *first]  # a time shows an id that is used again
        names += [*telling, *design.merge_key, *design.partition_columns, *table.kept_columns]
        self.outline = list(dict.fromkeys(names))
        self.folder = table.session.executor.scratch / f"changes-{uuid.uuid4().hex}"
        self.new = Spilled()  # from the source, typed
        self.old = self.outlines([])  # from the target
        self.keys: pa.RecordBatch | None = None  # the identity of every row in question, where rows have one
        self.has_key = among(None)

    def batches(self, blocks: Iterable[SpillBlock]) -> Iterator[pa.RecordBatch]:
        return SpillReader(self.folder).read(blocks)

    def new_rows(self) -> Iterator[pa.RecordBatch]:
        return self.batches([block for blocks in self.new.blocks.values() for block in blocks])

    def outlines(self, batches: Iterable[pa.RecordBatch]) -> pa.RecordBatch:
        schema = pa.schema(map(self.table.load.plan.design.arrow_schema.field, self.outline))
        found = [pa.record_batch(rows.select(self.outline).columns, schema=schema) for rows in batches]
        return pa.concat_batches(found) if found else pa.RecordBatch.from_pylist([], schema)

    def read_source(self, slices: Sequence[Slice]) -> None:
        table, source = self.table, self.table.source
        session, load = table.session, table.load
        ranges = [SliceRange(source, part, source.where) for part in slices]
        for part in slices:  # into its local copy, which is the one step that a lost connection repeats
            session.executor.retrying(
                lambda p: next(source.source_batches(p, [], session.executor), None), part
            )
        if any(level.kind == "RANGE" for level in load.plan.design.levels):
            table.plan_for(replace(load.request, ranges=ranges))
            load = table.load
        keys = []

        def typed() -> Iterator[tuple[pa.RecordBatch, Tally]]:
            for slice_range in ranges:
                for rows in read_rows(slice_range, load.plan.source_columns, session.executor):
                    if table.identity():
                        keys.append(typed_keys(table, rows.original))
                    yield convert_rows(load.plan, rows)
                source.drop_copy(slice_range.slice)

        with SpillFile(self.folder, durable=False) as file:
            self.new = file.write(load.plan.design, typed())
        stop_if_undecided(self.new.tally.findings, NOTHING_WRITTEN)
        if keys:
            self.add_keys(read := pa.concat_batches(keys))
            hashes = np.sort(row_hashes(read.columns))
            if (hashes[1:] == hashes[:-1]).any():
                raise NeedsComparing("two of the changed rows would have the same key in the target")

    def add_keys(self, keys: pa.RecordBatch) -> None:
        self.keys = keys if self.keys is None else pa.concat_batches([self.keys, keys])
        self.has_key = among(self.keys)

    def read_target(self, more: Callable[[list[str]], Iterable[pa.RecordBatch]] | None = None) -> None:
        """Read the rows that have one of the keys, and those that `more` finds, given the columns to read."""
        target, design, has_key = self.table.session.target, self.table.design, self.has_key

        def found() -> Iterator[pa.RecordBatch]:
            if self.keys is not None:
                for rows in target.find(design, WHOLE_TABLE, self.keys, self.outline):
                    yield only(rows, has_key(rows))
            for rows in more(self.outline) if more else ():
                yield only(rows, ~has_key(rows))

        self.old = self.table.session.executor.retrying(lambda: self.outlines(_limited(found())))
        if self.table.kept_columns and self.keys is not None and len(self.old):
            self._carry_kept_values()

    def _carry_kept_values(self) -> None:
        """Give each new row the values that only its old form has."""
        assert self.keys is not None
        table, by = self.table, self.keys.schema.names
        old_keys = hashes_of([self.old], by)

        def carried(rows: pa.RecordBatch) -> tuple[pa.RecordBatch, Tally]:
            olds = partners(hashes_of([rows], by), old_keys, shared=True)
            places = np.flatnonzero(olds >= 0)
            for name in table.kept_columns:
                rows = with_cells(rows, name, places, self.old.column(name).take(from_numpy(olds[places])))
            return rows, Tally()

        with SpillFile(self.folder, durable=False) as file:
            self.new.blocks = file.write(table.load.plan.design, map(carried, self.new_rows())).blocks


def _limited(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    total = 0
    for rows in batches:
        if (total := total + len(rows)) > 2 * MOST_CHANGED_ROWS:
            raise NeedsComparing(f"more than {MOST_CHANGED_ROWS:,} rows are gone")
        yield rows


def among(others: pa.RecordBatch | None) -> Callable[[pa.RecordBatch], Mask]:
    """Return a test that tells which typed rows equal one of `others`, in the columns that those have."""
    if others is None or not len(others):
        return lambda rows: np.zeros(len(rows), np.bool_)
    known = np.sort(row_hashes(others.columns))

    def test(rows: pa.RecordBatch) -> Mask:
        hashes = row_hashes(rows.select(others.schema.names).columns)
        return known.take(np.searchsorted(known, hashes), mode="clip") == hashes

    return test


def count_set_aside(
    table: TableSync, losses: Sequence[Loss], lost: Iterable[pa.RecordBatch], rejects: Sequence[Rejects]
) -> list[Loss]:
    """Say how many of the lost rows have the key of a rejected one, and so were changed and not deleted."""
    if not (losses and rejects and table.identity()):
        return list(losses)
    keys = []
    for group in rejects:
        with suppress(NeedsComparing):  # no row of the target has a key that does not fit
            keys.append(typed_keys(table, batch_files.decode(group.originals)))
    is_rejected = among(pa.concat_batches(keys) if keys else None)
    count = sum(int(is_rejected(rows).sum()) for rows in lost)
    return [loss if loss.column else replace(loss, set_aside=count) for loss in losses]


def typed_keys(table: TableSync, batch: Batch) -> pa.RecordBatch:
    """Return the keys of source rows in the target's types."""
    keys = {}
    for column in table.identity():
        values, flaws = batch.data.column(column.source), batch.flaws.get(column.source or "", ())
        keys[column.name], found = convert_column(values, flaws, column.type, column.empty_is_null)
        if found:
            raise NeedsComparing(f"a value of the key {column.source} does not fit its column")
    return pa.record_batch(keys)
