"""Without a key, a missing and an extra row count as one changed row if most columns agree."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ddbmigrate.comparison.spill import Sides, pair_off
from ddbmigrate.mappings.buffers import Numbers, from_numpy
from ddbmigrate.mappings.digests import row_hashes

_ROUNDS = 3
_SEARCH_BUDGET = 50_000_000  # values compared in a round, unless that is less than the fewest samples need
_SAMPLES = (4, 500)

Columns = tuple[int, ...]


def pair_alike(sides: Sides, first_column: int, on_pairs: Callable[[Numbers, Numbers], None]) -> Sides:
    """Learn from a sample which columns tend to differ, then pair all rows that agree in the others.

    A record's column hashes start at `first_column`. The records that are left over are returned.
    """
    for _ in range(_ROUNDS):
        for agreeing in _agreeing_columns(sides, first_column):
            sides = pair_off(sides, partial(_hash_of, agreeing), on_pairs)
    return sides


def _hash_of(columns: Columns, records: Numbers) -> Numbers:
    if not columns:
        return np.zeros(len(records), np.uint64)
    return row_hashes([from_numpy(records[:, column]) for column in columns])


def _agreeing_columns(sides: Sides, first_column: int) -> list[Columns]:
    """Return the sets of columns in which sampled rows agree with a near match, the nearest first."""
    fewer, more = sorted(sides, key=lambda spill: spill.count)
    if not fewer.count:
        return []
    pool = next(iter(fewer))[:, first_column:]
    width = pool.shape[1]
    wanted = np.clip(_SEARCH_BUDGET // (more.count * width), *_SAMPLES)
    samples = pool[:: -(-len(pool) // wanted)]
    # Between equally near matches, trust the earlier columns: they tend to say which row it is.
    weights = width * width + np.arange(width, 0, -1, dtype=np.float64)
    best = np.zeros(samples.shape, bool)
    for records in more:
        for sample, nearest in zip(samples, best, strict=True):
            agree = records[:, first_column:] == sample
            match = agree[(agree @ weights).argmax()]
            if match @ weights > nearest @ weights:
                nearest[:] = match
    near = [agree for agree in np.unique(best, axis=0) if (~agree).sum() <= max(1, (width - 1) // 2)]
    near.sort(key=lambda agree: -(agree @ weights))
    return [tuple((np.flatnonzero(agree) + first_column).tolist()) for agree in near]
