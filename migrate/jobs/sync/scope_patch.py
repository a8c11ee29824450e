"""This works out what one scope must lose and gain for its old rows to become the new."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import pyarrow as pa
from msgspec import Struct

from ddbmigrate.jobs.reconcile.removals import check_removable
from ddbmigrate.jobs.sync.changed_rows import ChangedRows, among
from ddbmigrate.jobs.verify.accounts import compared_columns
from ddbmigrate.mappings.design import Key
from ddbmigrate.pipeline.multisets import count_rows, only, without
from ddbmigrate.pipeline.spill import SpillBlock, SpillFile
from ddbmigrate.pipeline.table_plan import scope_at


class ScopePatch(Struct, frozen=True):
    arriving: Sequence[SpillBlock]
    leaving: pa.RecordBatch  # outlines of the old rows that do not stay as they are
    keys: pa.RecordBatch | None = None  # to delete by
    deleted: int = 0
    put_back: Sequence[SpillBlock] = ()  # rows that are to stay, and that the deletion takes with it


def patch_scope(changes: ChangedRows, key: Key | None, old: pa.RecordBatch, by: list[str]) -> ScopePatch:
    """Work out the patch of one scope.

    `old` has the outlines of its old rows, and `by` names the columns to find and delete by.
    """
    table = changes.table
    design, columns = table.load.plan.design, compared_columns(table.load)

    def new() -> Iterator[pa.RecordBatch]:
        return changes.batches(changes.new.blocks.get(key, ()))

    def find(outlines: pa.RecordBatch, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return table.session.target.find(design, scope_at(design, key), outlines.select(by), names)

    # Only a row whose outline comes again can be unchanged, so only those are read whole.
    outlines = changes.outlines(new())
    comes_again = among(outlines.select([name for name in changes.outline if name in columns]))(old)
    alike, stale = only(old, comes_again), only(old, ~comes_again)
    with SpillFile(changes.folder, durable=False) as file:
        is_alike, found = among(alike), find(alike, design.names) if len(alike) else ()
        whole = file.save(design, key, (only(rows, is_alike(rows)) for rows in found))

    def altered() -> Iterable[pa.RecordBatch]:
        return without(changes.batches(whole), new(), columns) if whole else ()

    leaving = doomed = changes.outlines(chain([stale], altered()))
    if design.merge_key and not design.keeps_first:  # the engine replaces a row whose key comes again
        is_replaced = among(outlines.select([*{*design.merge_key, *design.partition_columns}]))
        doomed = only(leaving, ~is_replaced(leaving))

    with SpillFile(table.journal.folder, table.journal.is_durable) as file:
        arriving = file.save(design, key, without(new(), changes.batches(whole), columns))
        if not len(doomed):
            return ScopePatch(arriving, leaving)
        check_removable(design)
        keys, put_back = doomed.select(by), []
        are_all_old = len(by) == 1 and changes.has_key(doomed).all()  # the rows that the deletion takes
        deleted = int(among(keys)(old).sum()) if are_all_old else count_rows(find(doomed, by))
        if deleted > len(doomed):
            is_stale = among(stale)
            bystanders = (only(rows, ~is_stale(rows)) for rows in find(doomed, design.names))
            put_back = file.save(design, key, without(bystanders, altered(), design.names))
        return ScopePatch(arriving, leaving, keys, deleted, put_back)
