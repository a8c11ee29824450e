"""This compares ranges with the target in all their scopes, and builds the edits for a decision."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ddbmigrate.jobs.reconcile.differences import Differ, ScopeDiff
from ddbmigrate.jobs.reconcile.kept_columns import empty_columns, has_value, with_cells
from ddbmigrate.jobs.reconcile.removals import removal_of
from ddbmigrate.jobs.reconcile.sides import SourceSide
from ddbmigrate.jobs.reconcile.successors import NO_SUCCESSOR, Account, find_successors
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.journal.change import Removal, ScopeEdit, SliceRead
from ddbmigrate.journal.losses import Fate, Loss
from ddbmigrate.journal.records import SliceRecord
from ddbmigrate.mappings.buffers import Mask, Positions, from_numpy, joined
from ddbmigrate.mappings.convert import render
from ddbmigrate.mappings.design import Key, TableDesign
from ddbmigrate.mappings.errors import StateError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.refusals import can_be_primary_key
from ddbmigrate.mappings.units import counted
from ddbmigrate.pipeline.findings import MAX_EXAMPLES
from ddbmigrate.pipeline.inputs import SliceRange
from ddbmigrate.pipeline.multisets import hashes_of, masked
from ddbmigrate.pipeline.spill import SpillBlock, SpillFile, rows_in
from ddbmigrate.pipeline.table_plan import SOURCE_FILE, SOURCE_ROW, scope_name
from ddbmigrate.planning.continuity import loaded_columns

_SHOWN_COLUMNS = 8
_SHOWN_CHARACTERS = 40


class ScopeWork(Struct, frozen=True):
    """This is what one scope loses and gains."""

    removal: Removal | None
    pending: Mapping[SliceRange, Sequence[SpillBlock]]
    removed: int  # also rows that are written again


class Comparison(Struct, frozen=True, eq=False, dict=True):
    load: TableLoad
    differ: Differ
    diffs: Mapping[Key | None, ScopeDiff]  # of every scope that was read
    accounts: Mapping[Key | None, Account]
    successors: Mapping[Key | None, Positions]  # of the scopes that differ; see `find_successors`

    @classmethod
    def of(
        cls,
        load: TableLoad,
        differ: Differ,
        keys: Iterable[Key | None],
        account: Callable[[ScopeDiff], Account],
        *,
        elsewhere: Iterable[Key | None] = (),
        shrunk: Collection[int] = (),
    ) -> "Comparison":
        """Compare these scopes, and those `elsewhere` that have a row with the key of an arriving one."""
        executor, row_key = differ.source.executor, load.plan.row_key

        def diffs_of(chosen: list[Key | None]) -> dict[Key | None, ScopeDiff]:
            found = executor.map_retrying(
                lambda key: differ.diff(key, durable=load.journal.is_durable), chosen
            )
            return dict(zip(chosen, found, strict=True))

        diffs = diffs_of(list(dict.fromkeys(keys)))
        others = [key for key in elsewhere if key not in diffs]
        if others and row_key and not {*load.plan.design.partition_columns} <= {*row_key}:
            arriving = hashes_of(
                (rows for d in diffs.values() for rows in masked(differ.new_rows(d), ~d.is_present)), row_key
            )

            def has_old_form(key: Key | None) -> bool:
                return any(
                    np.isin(hashes_of([rows], row_key), arriving).any()
                    for rows in differ.target.batches(key, row_key)
                )

            found = executor.map_retrying(has_old_form, others if len(arriving) else [])
            diffs |= diffs_of([key for key, has in zip(others, found, strict=False) if has])
        accounts = {key: account(diff) for key, diff in diffs.items()}
        differing = {key: diff for key, diff in diffs.items() if not diff.is_equal}
        return cls(
            load, differ, diffs, accounts, find_successors(load.request, differ, differing, accounts, shrunk)
        )

    def is_corrected(self, key: Key | None) -> Mask:
        return self.successors[key] != NO_SUCCESSOR

    def is_orphan(self, key: Key | None) -> Mask:
        """Tell which of the target's unmatched rows may have come from this source, and have no successor."""
        return self.diffs[key].is_owned & ~self.is_corrected(key)

    def lost(self, key: Key | None) -> int:
        return max(int(self.is_orphan(key).sum()) - self.accounts[key].others, 0)

    def arriving(self, key: Key | None) -> int:
        return int((~self.diffs[key].is_present).sum())

    def matched(self, whole: SliceRange) -> int:
        """Count the range's rows that the target has."""
        counts = self.differ.source.counts(whole)
        found = (self._present[key].get(whole) for key in counts if key in self.successors)
        return sum(counts.values()) - sum(int((~mask).sum()) for mask in found if mask is not None)

    @cached_property
    def _present(self) -> dict[Key | None, dict[SliceRange, Mask]]:
        """Map each differing scope and each of its ranges to a mask of the rows that the target has."""

        def cut(diff: ScopeDiff) -> dict[SliceRange, Mask]:
            ends = np.cumsum([rows_in(blocks) for blocks in diff.new.values()], dtype=np.int64)
            return dict(zip(diff.new, np.split(diff.is_present, ends[:-1]), strict=False))

        return {key: cut(self.diffs[key]) for key in self.successors}

    @property
    def corrected(self) -> int:
        return sum(int(self.is_corrected(key).sum()) for key in self.successors)

    def may_lose(self, going: Mapping[Key | None, Mask]) -> int:
        """Count the rows by which the table may shrink.

        They are the rows that go with no successor, and all but one of those that have the same successor.
        """
        numbers = np.concatenate([np.empty(0, np.int64), *self.successors.values()])
        orphans = sum(int((rows & ~self.is_corrected(key)).sum()) for key, rows in going.items())
        return orphans + self.corrected - len(np.unique(numbers[numbers >= 0]))

    def outcome(self, losses: Sequence[Loss]) -> tuple[list[Loss], list[str]]:
        """Return the judged losses without the rows that cannot be removed, and a note on those."""
        shared = sum(self.lost(key) for key in self.successors if self.accounts[key].others)
        if not (shared and losses and losses[0].fate == "removed"):
            return list(losses), []
        rows, done = counted(shared, "row"), [replace(losses[0], count=losses[0].count - shared), *losses[1:]]
        note = f"{rows} that the source no longer has stay, since they lie among rows of others"
        return [loss for loss in done if loss.count > 0], [note]

    def lineages_with_losses(self) -> set[int]:
        lost = (self.diffs[key].lineages[self.is_orphan(key)] for key in self.successors if self.lost(key))
        loaded = loaded_columns(self.load.request)
        values = {lineage for lineage, names in self.hidden_columns().items() if names & loaded}
        return values.union(*(np.unique(lineages).tolist() for lineages in lost))

    def borrowed_origins(self, whole: SliceRange) -> set[str]:
        """Return the origins of other slices under which the target has rows of this range."""
        diffs = (self.diffs.get(key) for key in self.differ.source.keys_of(whole))
        return {origin for diff in diffs if diff for origin in diff.borrowed.get(whole, ())}

    def hidden_columns(self) -> dict[int, set[str]]:
        """Map each lineage to the columns in which only the target has values."""
        columns: dict[int, set[str]] = {}
        for lineage, name in chain.from_iterable(diff.hidden for diff in self.diffs.values()):
            columns.setdefault(lineage, set()).add(name)
        return columns

    def losses(self, places: Sequence[str] = ()) -> list[Loss]:
        """Return the lost rows, and the lost values of each column that the source once had."""
        load, design = self.load, self.load.plan.design
        losses = []
        if keys := [key for key in self.successors if self.lost(key)]:
            examples = shown_rows(design, self.lost_rows())
            where = places or [scope_name(design, key) for key in keys if key is not None]
            losses.append(Loss(load.name, sum(map(self.lost, keys)), None, where, examples))
        values, loaded = Counter[str](), loaded_columns(self.load.request)
        for diff in self.diffs.values():
            for (_, name), count in diff.hidden.items():
                values[name] += count if name in loaded else 0
        return losses + [Loss(load.name, count, name, places) for name, count in values.items() if count]

    def lost_rows(self) -> Iterable[pa.RecordBatch]:
        """Yield the lost rows, except among the rows of others, where they cannot be told from theirs."""
        keys = (key for key in self.successors if self.lost(key) and not self.accounts[key].others)
        return chain.from_iterable(masked(self.left_over(key), self.is_orphan(key)) for key in keys)

    def left_over(self, key: Key | None) -> Iterable[pa.RecordBatch]:
        return masked(self.differ.old_rows(self.diffs[key]), ~self.diffs[key].is_matched)

    def work(self, going: Mapping[Key | None, Mask]) -> dict[Key | None, ScopeWork]:
        """Plan the scopes that differ, given which of each one's left-over rows are to go."""
        planned = self.differ.source.executor.map_retrying(lambda key: self._work(key, going[key]), going)
        return dict(zip(going, planned, strict=True))

    def edits(
        self,
        going: Mapping[Key | None, Mask],
        work: Mapping[Key | None, ScopeWork],
        superseded: Collection[SliceRecord],
    ) -> dict[Key | None, ScopeEdit]:
        """Return what the journal must say of each scope that was read."""
        state, edits = self.load.state, {}
        ids = {record.id for record in superseded}
        # Where rows merge, the journal counts more for a slice than the target has.
        remaining = state.rows_of(
            [] if self.load.plan.design.merge_key else [r for r in state.slices if r.id not in ids]
        )
        for key, diff in self.diffs.items():
            rows, scope = self.differ.target.counts.get(key, 0), state.scope(key)
            unmatched, repeats = rows - diff.old_rows, 0
            if key in work:
                unmatched += int((~going[key]).sum())
                repeats = (
                    0
                    if self.accounts[key].others
                    else int((diff.is_repeat & diff.is_owned & ~going[key]).sum())
                )
            foreign = min(scope.foreign, max(unmatched - remaining[key], 0))
            removal = work[key].removal if key in work else None
            edits[key] = ScopeEdit(rows, foreign, None, max(repeats - scope.repeats, 0), removal)
        return edits

    def going(self, fate: Fate) -> dict[Key | None, Mask]:
        """Say which left-over rows go under a verdict on the losses.

        Among rows of others, no lost one can.
        """
        going = {}
        for key in self.successors:
            if fate != "kept":
                self.check_old_forms_can_go(key)
            may_go = fate == "removed" and not self.accounts[key].others
            going[key] = self.is_corrected(key) | (self.is_orphan(key) & may_go)
        return going

    def check_old_forms_can_go(self, key: Key | None) -> None:
        """Stop where rows have changed among those of others, since both forms would stay."""
        design = self.load.plan.design
        if self.accounts[key].others and self.lost(key) and self.arriving(key) and not design.merge_key:
            raise StateError(
                "rows have changed in the source, and their old forms cannot be told from the rows of others",
                f"table {self.load.name}, {scope_name(design, key)}",
                "--keep-deleted keeps the old forms beside the new. To avoid this, sync into a table of its"
                " own with --as, or into one with a key with --mode upsert.",
            )

    def _work(self, key: Key | None, going: Mask) -> ScopeWork:
        load, diff, target = self.load, self.diffs[key], self.differ.target
        design, present, origin = load.plan.design, self._present[key], self.differ.candidates.origins.column
        is_ordered = all(source.table.repeatable for source in load.request.inputs)
        by = [origin.name] if origin else [] if is_ordered else self._identifying_columns()
        # Where a slice has an order, rows can only be added at its end.
        is_mixed = (
            any((mask[1:] > mask[:-1]).any() for mask in present.values()) and not self.accounts[key].others
        )
        rewrites = diff.inexact > 0 or (is_ordered and is_mixed and design.scheme.engine != "STREAM")
        rewrites |= bool(going.any()) and (is_ordered or not by)
        doomed = diff.is_matched & rewrites
        doomed[~diff.is_matched] = going
        is_written = ~diff.is_present | rewrites
        with SpillFile(load.journal.folder, load.journal.is_durable) as file:
            pending = self._pending(key, is_written, file)
            if not (doomed.any() and target.existing):
                return ScopeWork(None, pending, 0)
            rows = target.counts[key]
            removal = removal_of(
                target.target,
                target.existing,
                key,
                rows,
                lambda: masked(self.differ.old_rows(diff), doomed),
                by,
                file,
            )
        return ScopeWork(removal, pending, int(doomed.sum()))

    def _identifying_columns(self) -> list[str]:
        plan, data = self.load.plan, self.differ.data
        names = plan.row_key or [c.name for c in plan.columns if c.type.family == "instant"][:1]
        return (
            list(names)
            if all(n in data and can_be_primary_key(plan.design.type_of(n)) for n in names)
            else []
        )

    def _pending(
        self, key: Key | None, is_written: Mask, file: SpillFile
    ) -> dict[SliceRange, Sequence[SpillBlock]]:
        diff, design = self.diffs[key], self.load.plan.design
        carried = self._with_kept_values(key) if is_written.any() else None
        pending, start = {}, 0
        for whole, blocks in diff.new.items():
            stop = start + rows_in(blocks)
            own = is_written[start:stop]
            if own.all() and carried is None:
                pending[whole] = blocks
            elif own.any():
                batches = (
                    self.differ.new_rows(replace(diff, new={whole: blocks}))
                    if carried is None
                    else [carried[start:stop]]
                )
                pending[whole] = file.save(design, key, masked(batches, own))
            start = stop
        return {whole: blocks for whole, blocks in pending.items() if blocks}

    def _with_kept_values(self, key: Key | None) -> pa.RecordBatch | None:
        """Return a scope's new rows with the values that only their old forms have, if there are any."""
        holders = [each for each in self.successors if self.diffs[each].hidden]
        if not holders:
            return None
        diff, rows = self.diffs[key], joined(list(self.differ.new_rows(self.diffs[key])))
        first = sum(map(self.arriving, list(self.successors)[: list(self.successors).index(key)]))
        arriving = np.flatnonzero(~diff.is_present)
        for holder in holders:
            old, numbers = self.diffs[holder], self.successors[holder] - first
            is_here = (self.successors[holder] >= 0) & (numbers >= 0) & (numbers < len(arriving))
            ours, theirs = arriving[numbers[is_here]], np.flatnonzero(~old.is_matched)[is_here]
            if old is diff and diff.partners is not None:
                ours = np.append(ours, np.flatnonzero(diff.is_present))
                theirs = np.append(theirs, diff.partners[diff.is_present])
            for name in {name for _, name in old.hidden} if len(ours) else ():
                values = pa.concat_arrays([each.column(name) for each in self.differ.old_rows(old)])
                is_blank = ~has_value(rows.column(name))[ours]
                rows = with_cells(rows, name, ours[is_blank], values.take(from_numpy(theirs[is_blank])))
        return rows


def slice_read(
    source: SourceSide, whole: SliceRange, record: SliceRecord, work: Mapping[Key | None, ScopeWork]
) -> SliceRead:
    """Return a range's entry in a `Change`: which of its rows are to be written, and how many are there."""
    counts = source.counts(whole)
    pending = {key: work[key].pending[whole] for key in counts if key in work and whole in work[key].pending}
    present = {key: rows - rows_in(pending.get(key, ())) for key, rows in counts.items()}
    return SliceRead(
        record, source.tally(whole), pending, {key: rows for key, rows in present.items() if rows}
    )


def keepable_columns(source: SourceSide, whole: SliceRange) -> Collection[str] | None:
    """Return the columns in which a changed slice has no value, so that only the target may have any.

    For a slice that is not spilled it returns None, and `Differ` finds them as it reads. A live source's
    catalogue says which columns it has, so there an empty one is no loss.
    """
    if whole.input.is_live:
        return ()
    return (
        empty_columns(source.all_rows(whole), source.plan.data_columns) if whole in source.spilled else None
    )


def exact_columns(load: TableLoad, *, with_files: bool) -> list[str]:
    """Return the columns that must agree.

    A row's number means nothing where the source has no stable order.
    """
    is_ordered = all(source.table.repeatable for source in load.request.inputs)
    left_out = {SOURCE_ROW: not is_ordered, SOURCE_FILE: not with_files}
    return [column.name for column in load.plan.columns if not left_out.get(column.content)]


def shown_rows(design: TableDesign, batches: Iterable[pa.RecordBatch]) -> list[str]:
    """Return the first few rows as text."""

    def shown(rows: pa.RecordBatch) -> Iterable[str]:
        names = [name for name in rows.schema.names if name != SOURCE_ROW][:_SHOWN_COLUMNS]
        cells = [render(rows.column(name)[:MAX_EXAMPLES], design.type_of(name)).to_pylist() for name in names]
        for row in zip(*cells, strict=True):
            texts = ("NULL" if text is None else text[:_SHOWN_CHARACTERS] for text in row)
            yield ", ".join(f"{name}={text}" for name, text in zip(names, texts, strict=True))

    return list(islice(chain.from_iterable(map(shown, batches)), MAX_EXAMPLES))
