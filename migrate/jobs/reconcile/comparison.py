"""This compares ranges with the target in all their scopes, and says which rows are corrected or lost."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ddbmigrate.jobs.reconcile.differences import Differ, ScopeDiff
from ddbmigrate.jobs.reconcile.kept_columns import empty_columns
from ddbmigrate.jobs.reconcile.sides import SourceSide
from ddbmigrate.jobs.reconcile.successors import NO_SUCCESSOR, Account, find_successors
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.journal.losses import Fate, Loss, fate_of
from ddbmigrate.mappings.buffers import Mask, Positions
from ddbmigrate.mappings.convert import render
from ddbmigrate.mappings.design import Key, TableDesign
from ddbmigrate.mappings.errors import StateError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.units import counted
from ddbmigrate.pipeline.findings import MAX_EXAMPLES
from ddbmigrate.pipeline.inputs import SliceRange, are_small
from ddbmigrate.pipeline.multisets import count_rows, hashes_of, masked
from ddbmigrate.pipeline.spill import SpillBlock, SpillFile, rows_in
from ddbmigrate.pipeline.table_plan import SOURCE_FILE, SOURCE_ROW, scope_name
from ddbmigrate.planning.continuity import loaded_columns

_SHOWN_COLUMNS = 8
_SHOWN_CHARACTERS = 40
Going = Mapping[Key | None, Mask]  # for each scope that differs, which of its leaving rows are removed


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
            diff = partial(executor.retrying, partial(differ.diff, durable=load.journal.is_durable))
            each = executor.map_small if are_small(load.request.ranges) else executor.map
            return dict(zip(chosen, each(diff, chosen), strict=True))

        diffs = diffs_of(list(dict.fromkeys(keys)))
        others = [key for key in elsewhere if key not in diffs]
        if others and row_key and not {*load.plan.design.partition_columns} <= {*row_key}:
            arriving = hashes_of(chain.from_iterable(map(differ.arriving, diffs.values())), row_key)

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

    def rows(self, side: Callable[[Differ, ScopeDiff], Iterable[pa.RecordBatch]]) -> Iterator[pa.RecordBatch]:
        """Yield one side's rows of every scope that differs."""
        return (rows for key in self.successors for rows in side(self.differ, self.diffs[key]))

    def old_forms_outside(self, keys: Iterable[Key | None]) -> dict[Key | None, list[SpillBlock]]:
        """Find the rows of these scopes that have an arriving row's key and lie outside the filter."""
        target, plan, executor = self.differ.target, self.load.plan, self.differ.source.executor
        searched = [key for key in keys if target.is_cut or key not in self.diffs] if target.filter else []
        if not (searched and plan.row_key and any(map(self.arriving, self.successors))):
            return {}
        arriving = hashes_of(self.rows(Differ.arriving), plan.row_key)

        def save(key: Key | None) -> list[SpillBlock]:
            find = partial(target.outside, key, plan.row_key, arriving)
            with SpillFile(executor.scratch, durable=False) as file:
                return file.save(plan.design, key, find(whole=True)) if count_rows(find()) else []

        found = zip(searched, executor.map_retrying(save, searched), strict=True)
        return {key: blocks for key, blocks in found if blocks}

    def without_corrections(self) -> "Comparison":
        """Return the comparison in which each changed row counts as present, so that its old form stays."""
        numbers = np.concatenate([np.empty(0, np.int64), *self.successors.values()])
        diffs, first = dict(self.diffs), 0
        for key in self.successors:
            is_present, arriving = diffs[key].is_present.copy(), self.arriving(key)
            is_present[~is_present] = np.isin(np.arange(first, first + arriving), numbers)
            diffs[key] = replace(diffs[key], is_present=is_present, inexact=0, partners=None)  # no rewriting
            first += arriving
        orphans = {key: np.full_like(own, NO_SUCCESSOR) for key, own in self.successors.items()}
        return replace(self, diffs=diffs, successors=orphans)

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
        found = (self.present[key].get(whole) for key in counts if key in self.successors)
        return sum(counts.values()) - sum(int((~mask).sum()) for mask in found if mask is not None)

    @cached_property
    def present(self) -> dict[Key | None, dict[SliceRange, Mask]]:
        """Map each differing scope and each of its ranges to a mask of the rows that the target has."""

        def cut(diff: ScopeDiff) -> dict[SliceRange, Mask]:
            ends = np.cumsum([rows_in(blocks) for blocks in diff.new.values()], dtype=np.int64)
            return dict(zip(diff.new, np.split(diff.is_present, ends[:-1]), strict=False))

        return {key: cut(self.diffs[key]) for key in self.successors}

    @property
    def corrected(self) -> int:
        return sum(int(self.is_corrected(key).sum()) for key in self.successors)

    def outcome(self, losses: Sequence[Loss]) -> tuple[list[Loss], list[str]]:
        """Return the judged losses without the rows that cannot be removed, and a note on those."""
        shared = sum(self.lost(key) for key in self.successors if self.accounts[key].others)
        if not (shared and fate_of(losses) == "removed"):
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
        return chain.from_iterable(
            masked(self.differ.leaving(self.diffs[key]), self.is_orphan(key)) for key in keys
        )

    def going(self, fate: Fate) -> Going:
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
    left_out = {SOURCE_ROW: not load.request.is_ordered, SOURCE_FILE: not with_files}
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
