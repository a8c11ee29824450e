"""Where an engine keeps one row for each key, this finds the source's rows that the target should hold."""

from collections.abc import Collection, Sequence

import numpy as np

from ddbmigrate.jobs.reconcile.sides import SourceSide, TargetSide
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.mappings.buffers import Numbers
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.inputs import SliceRange
from ddbmigrate.pipeline.multisets import hashes_of, only, repeat_numbers
from ddbmigrate.pipeline.table_plan import SOURCE_FILE, key_order


def merged(
    load: TableLoad,
    source: SourceSide,
    target: TargetSide,
    ranges: Sequence[SliceRange],
    keys: Collection[Key | None] | None = None,
) -> SourceSide:
    """Return the source's side without the rows that others with the same key replace, in these scopes."""
    plan = load.plan
    pairs = [(key, whole) for whole in ranges for key in sorted(source.keys_of(whole), key=key_order)]
    pairs = [pair for pair in pairs if keys is None or plan.has_moving_keys or pair[0] in keys]
    if not (plan.may_merge and pairs) or plan.keys_are_unique or source.survivors:
        return source
    hashes = [hashes_of(source.rows(*pair), plan.merge_columns) for pair in pairs]
    every, step = np.concatenate(hashes), 1 if plan.design.keeps_first else -1
    survives = (repeat_numbers(every[::step]) == 0)[::step]
    if may_hold_kept_files(load):
        written = {
            whole.place for id_, whole in load.slices.known.items() if id_ not in load.state.unfinished
        }
        is_written = np.repeat([whole.place in written for _, whole in pairs], list(map(len, hashes)))
        scopes = target.counts if plan.has_moving_keys else {key for key, _ in pairs}
        survives = survives & ~(is_written & np.isin(every, _keys_of_kept_files(load, target, scopes)))
    masks = np.split(survives, np.cumsum([len(each) for each in hashes])[:-1])
    return replace(
        source, survivors={pair: mask for pair, mask in zip(pairs, masks, strict=True) if not mask.all()}
    )


def may_hold_kept_files(load: TableLoad) -> bool:
    """Tell whether a file that has since gone may have replaced rows of the files that are still there."""
    return load.plan.may_merge and load.decision().choice == "keep" and SOURCE_FILE in load.plan.design.types


def _keys_of_kept_files(load: TableLoad, target: TargetSide, scopes: Collection[Key | None]) -> Numbers:
    """Hash the keys of the target's rows whose last writer is no longer in the source."""
    gone, names = {record.id for record in load.slices.gone}, load.plan.merge_columns
    present = {origin for record in load.state.slices if record.id not in gone for origin in record.origins}
    present |= {whole.slice.name for whole in load.slices.new}

    def of_scope(key: Key | None) -> Numbers:
        found = ((rows, *load.origins.of_rows(rows)) for rows in target.batches(key, [*names, SOURCE_FILE]))
        kept = (
            only(rows, np.array([origin not in present for origin in origins])[places])
            for rows, origins, places in found
        )
        return hashes_of(kept, names)

    return np.concatenate([np.empty(0, np.uint64), *map(of_scope, scopes)])
