"""This turns listed changes into a `Change` of deletions and writes, which any later run can finish."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
from msgspec import structs

from ddbmigrate.connectors.changes import NeedsComparing, Progress
from ddbmigrate.connectors.source import Batch
from ddbmigrate.jobs.reconcile.clashes import count_reused_ids
from ddbmigrate.jobs.reconcile.comparison import shown_rows
from ddbmigrate.jobs.sync.changed_rows import ChangedRows, among, count_set_aside, typed_keys
from ddbmigrate.jobs.sync.held import Held
from ddbmigrate.jobs.sync.outcome import rejected_rows, tell
from ddbmigrate.jobs.sync.scope_patch import ScopePatch, patch_scope
from ddbmigrate.jobs.sync.table_sync import TableSync
from ddbmigrate.journal import losses as loss_rules
from ddbmigrate.journal.change import Change, Removal, ScopeEdit, SliceRead, enqueue
from ddbmigrate.journal.losses import Loss, fate_of, removed_rows
from ddbmigrate.mappings.buffers import Mask
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.digests import row_hashes
from ddbmigrate.pipeline import batch_files
from ddbmigrate.pipeline.conversion import Rejects, Tally
from ddbmigrate.pipeline.multisets import only
from ddbmigrate.pipeline.spill import SpillReader, by_scope, rows_in
from ddbmigrate.pipeline.table_plan import scope_at, scope_name
from ddbmigrate.writing.tables import write_tables

_TINY_FILE_BYTES = 1 << 20  # larger files stay apart, since changing one row rewrites its whole file
_Patches = Mapping[Key | None, ScopePatch]
_Outcome = tuple[_Patches, pa.RecordBatch, list[Loss]]  # with the outlines of the lost rows


def apply_changes(
    changes: ChangedRows,
    progress: Progress,
    shown: str,
    cursor: str = "",
    in_ranges: Callable[[Batch], Mask] | None = None,
) -> None:
    """Replace the target's old rows with the new. Without a key, delete them by the column `cursor`.

    `in_ranges` tells of source rows whether they were read again, whatever their key.
    """
    table = changes.table
    session, load = table.session, table.load
    patches, lost, losses = _keyed_patches(changes) if table.identity() else _keyless_patches(changes, cursor)
    staying, withdrawn = _sort_rejects(changes, in_ranges)
    rejects = [*staying, *changes.new.tally.rejects]
    losses = count_set_aside(table, losses, [lost], rejects)
    before, after = rejected_rows(withdrawn), rejected_rows(changes.new.tally.rejects)
    is_held = fate_of(losses) == "held"
    saved = Held.of(lost, losses).stored_in(table, progress) if is_held else progress
    if not table.options.dry_run and (patches or before != after):
        change = _change(table, patches, rejects, removed_rows(losses))
        position = table.position_at(saved)
        enqueue(load.journal, structs.replace(change, positions={table.source.place: position}), durable=True)
        write_tables(session.target, session.executor, [load.to_write(load.slices.known)])
        for key in patches:  # each pass adds a file to a stage, which every later one opens
            session.target.compact(table.design, scope_at(table.design, key), _TINY_FILE_BYTES)
    table.record(saved, None if is_held else shown)
    findings, losses = changes.new.tally.findings, table.decision.news(losses)
    tell(table, _arriving_rows(patches.values()), (after - before).total(), findings, losses)


def _patches(changes: ChangedRows, old: pa.RecordBatch, by: list[str]) -> _Patches:
    table = changes.table
    scopes = dict.fromkeys(changes.new.blocks, old[:0]) | dict(by_scope(table.load.plan.design, old))
    found = table.session.executor.map_retrying(
        lambda key: patch_scope(changes, key, scopes[key], by), scopes
    )
    return {
        key: patch
        for key, patch in zip(scopes, found, strict=True)
        if patch.arriving or patch.keys is not None
    }


def _keyed_patches(changes: ChangedRows) -> _Outcome:
    """Return the patches and losses of a table with a key. An old row is lost if no new one has its key."""
    by = [column.name for column in changes.table.identity()]
    new = changes.outlines(changes.new_rows()) if len(changes.old) else changes.old
    is_lost = ~among(new.select(by))(changes.old)
    lost, losses = _judged(changes, only(changes.old, is_lost))
    load, old = changes.table.load, changes.old
    if count_reused_ids(load, changes.outline, lambda: iter([old]), lambda: iter([new]), bool(losses)):
        raise NeedsComparing("ids have come again with other times")
    return _patches(changes, old if removed_rows(losses) else only(old, ~is_lost), by), lost, losses


def _keyless_patches(changes: ChangedRows, cursor: str) -> _Outcome:
    """Return the patches and losses of a table without a key.

    Only a comparison of whole slices can tell which leaving rows have a successor, so this raises
    `NeedsComparing` if any may.
    """
    table, patches = changes.table, _patches(changes, changes.old, [cursor])
    lost, losses = _judged(changes, changes.outlines(patch.leaving for patch in patches.values()))
    is_removing = removed_rows(losses) > 0
    if losses and (table.kept_columns or not is_removing) and _may_have_successors(changes, patches):
        raise NeedsComparing("it has no key to tell a changed row from a deleted one")
    if is_removing or not losses:
        return patches, lost, losses
    nothing = changes.outlines([])
    return {key: ScopePatch(p.arriving, nothing) for key, p in patches.items() if p.arriving}, lost, losses


def _may_have_successors(changes: ChangedRows, patches: _Patches) -> bool:
    """Tell whether a leaving row has the times of an arriving one, or its value of an identifying column.

    After a purge none has, and the table need not be compared. See `reconcile.successors`.
    """
    times, first = changes.likeness
    arriving = changes.outlines(
        SpillReader(changes.table.journal.folder).read(
            b for patch in patches.values() for b in patch.arriving
        )
    )
    has_times, has_first = among(arriving.select(times) if times else None), among(arriving.select(first))
    for leaving in (patch.leaving for patch in patches.values() if len(patch.leaving)):
        identifies = len(np.unique(row_hashes(leaving.select(first).columns))) == len(leaving)
        if has_times(leaving).any() or (identifies and has_first(leaving).any()):
            return True
    return False


def _judged(changes: ChangedRows, lost: pa.RecordBatch) -> tuple[pa.RecordBatch, list[Loss]]:
    """Return the lost rows, with those that earlier passes held back, and the fate of all losses."""
    table, held = changes.table, Held.read(changes.table, changes.outlines([]))
    load, design = table.load, table.load.plan.design
    unread = only(held.rows, ~among(changes.old if len(held.rows) else None)(held.rows))
    lost = changes.outlines([unread, lost])
    losses = [Loss(load.name, count, name) for name, count in held.values.items()]
    if len(lost):
        places = [scope_name(design, key) for key, _ in by_scope(design, lost) if key is not None]
        losses.insert(0, Loss(load.name, len(lost), None, places, shown_rows(design, [lost])))
    losses = loss_rules.judge(losses, table.decision, sum(scope.rows for scope in load.state.scopes.values()))
    if (len(unread) or held.values) and fate_of(losses) == "removed":
        raise NeedsComparing("what was held back is now to be removed")
    return lost, losses


def _arriving_rows(patches: Iterable[ScopePatch]) -> int:
    return sum(rows_in(patch.arriving) for patch in patches)


def _sort_rejects(
    changes: ChangedRows, in_ranges: Callable[[Batch], Mask] | None
) -> tuple[list[Rejects], list[Rejects]]:
    """Split the rejected rows into those that stay set aside and those that were just read again.

    No replay may revive the latter.
    """
    table = changes.table
    sides: tuple[list[Rejects], list[Rejects]] = [], []
    for slice_id, rejects in table.journal.rejects():
        if slice_id not in table.load.slices.known:
            continue
        batch = batch_files.decode(rejects.originals)
        is_read = in_ranges(batch) if in_ranges else np.zeros(len(rejects.rows), np.bool_)
        if changes.keys is not None:
            with suppress(NeedsComparing):  # keys that do not fit are not among those read
                is_read = is_read | changes.has_key(typed_keys(table, batch))
        for side, chosen in zip(sides, map(np.flatnonzero, (~is_read, is_read)), strict=True):
            if len(chosen):
                rows = [rejects.rows[n] for n in chosen]
                places, reasons = ([each[n] for n in chosen] for each in (rejects.places, rejects.reasons))
                side.append(Rejects(rows, places, reasons, batch_files.encode(batch.at(chosen))))
    return sides


def _change(table: TableSync, patches: _Patches, rejects: list[Rejects], may_lose: int) -> Change:
    """Build the `Change`, counted towards the table's last slice so that a load finds nothing to do."""
    load, scopes = table.load, {}
    for key, patch in patches.items():
        if patch.keys is not None:
            record = load.state.scope(key)
            removal = Removal(
                batch_files.encode(Batch(patch.keys)), record.rows - patch.deleted, patch.put_back
            )
            scopes[key] = ScopeEdit(removal=removal)
    replaced = {key: -len(patch.leaving) for key, patch in patches.items() if len(patch.leaving)}
    rows = (
        _arriving_rows(patches.values()) + sum(replaced.values()) + sum(len(group.rows) for group in rejects)
    )
    last = max(
        (record for record in load.state.slices if record.id in load.slices.known),
        key=lambda record: record.id,
    )
    read = SliceRead(
        last, Tally(rows, 0, rejects), {key: p.arriving for key, p in patches.items() if p.arriving}, replaced
    )
    change = load.first_change(table.session.target.address)
    return structs.replace(change, reread=load.slices.known, slices=[read], scopes=scopes, may_lose=may_lose)
