"""These checks stop a change in which arriving rows would take the keys or numbers of unrelated ones."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ddbmigrate.comparison import Batches
from ddbmigrate.jobs.reconcile.comparison import Comparison, Going
from ddbmigrate.jobs.reconcile.differences import Differ
from ddbmigrate.jobs.reconcile.recognition import TELLING_ROWS
from ddbmigrate.jobs.reconcile.successors import likeness_columns
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.checking import table_finding
from ddbmigrate.pipeline.findings import UndecidedError, stop_if_undecided
from ddbmigrate.pipeline.multisets import hashes_of

_OWN_TABLE = "to keep both, load this source into a table of its own, with --as NAME"


def check_clashes(comparison: Comparison, going: Going) -> None:
    _check_numbers_stay_unique(comparison, going)
    if _may_replace_by_key(comparison.load):
        return
    _check_keys_are_ours(comparison)
    load, has_losses = comparison.load, any(map(comparison.lost, comparison.successors))
    old, new = (partial(comparison.rows, side) for side in (Differ.leaving, Differ.arriving))
    if reused := count_reused_ids(load, load.plan.design.names, old, new, has_losses):
        problem = "with the ids of rows of other times, as when ids start again after a TRUNCATE"
        stop_at_keys(load, problem, reused)


def count_reused_ids(
    load: TableLoad, columns: Sequence[str], old: Batches, new: Batches, has_losses: bool
) -> int:
    """Count the new rows with the id of an old one, if there are many and each has other times.

    Updates can look so too, so this applies only where the target is known or likely to hold history.
    """
    plan, choice = load.plan, load.decision().choice
    has_history = choice == "keep" or (choice is None and has_losses)
    has_id = [plan.design.type_of(name).family for name in plan.row_key] == ["integer"]
    if not (has_history and has_id and load.request.is_live) or _may_replace_by_key(load):
        return 0
    chosen = [c for c in plan.columns if c.name in columns and c.source != plan.settings.cursor]
    times, _ = likeness_columns(load.request.inputs[0].table, chosen)

    def count_again(*names: str) -> int:
        names = (*plan.row_key, *names)
        return int(np.isin(hashes_of(old(), names), hashes_of(new(), names)).sum())

    reused = count_again() if times else 0
    return reused if reused >= TELLING_ROWS and not any(map(count_again, times)) else 0


def _may_replace_by_key(load: TableLoad) -> bool:
    return load.plan.settings.mode == "upsert" or load.plan.accepts(Kind.DUPLICATE_KEY)


def _check_keys_are_ours(comparison: Comparison) -> None:
    """Stop where a keyed engine would replace rows of others, which shows in too few of those being left."""
    if not comparison.load.plan.design.merge_key or comparison.differ.target.is_cut:
        return
    taken = 0
    for key in comparison.successors:
        is_corrected = comparison.is_corrected(key)
        short = comparison.accounts[key].others - int((~is_corrected).sum())
        taken += min(max(short, 0), int(is_corrected.sum()))
    stop_at_keys(
        comparison.load, "with the key of a row from another source, which they would replace", taken
    )


def stop_at_keys(load: TableLoad, problem: str, rows: int) -> None:
    """Stop unless the user lets these rows replace those with the same key."""
    for finding in table_finding(load.plan, Kind.DUPLICATE_KEY, problem, rows, {}, []):
        ways_out = _OWN_TABLE, f"only if they are to replace the old rows, {finding.ways_out[-1]}"
        stop_if_undecided([replace(finding, ways_out=ways_out)], "Nothing was written.")


def _check_numbers_stay_unique(comparison: Comparison, going: Going) -> None:
    """Stop before a slice's new rows take the numbers of its kept ones, which would mix up every join."""
    load = comparison.load
    numbering = [name for source in load.request.inputs for name in source.table.numbering]
    for key in (key for key in going if numbering and comparison.lost(key)):
        staying = set(comparison.diffs[key].lineages[comparison.is_orphan(key) & ~going[key]].tolist())
        for whole in (whole for each in going for whole in comparison.diffs[each].new):
            has_new_rows = comparison.matched(whole) < sum(comparison.differ.source.counts(whole).values())
            if has_new_rows and comparison.differ.candidates.lineage_of(whole) in staying:
                raise UndecidedError(
                    f"{whole.slice.name} has lost rows, and they cannot be kept, since its"
                    f" {numbering[0]} counts from 0 again and would join them to other rows",
                    f"table {load.name}",
                    "To keep the history of a file that is overwritten, sync it with --option nested=json"
                    " and --as NAME into a new table, which needs no ids. This table is as it was.",
                )
