"""These functions treat rows as multisets, by their hashes."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from ddbmigrate.mappings.buffers import Mask, Numbers, Positions, from_numpy
from ddbmigrate.mappings.digests import Digest, row_hashes


def hashes_of(batches: Iterable[pa.RecordBatch], columns: Sequence[str]) -> Numbers:
    hashes = [row_hashes([rows.column(name) for name in columns]) for rows in batches]
    return np.concatenate([np.empty(0, np.uint64), *hashes])


def known_among(known: Numbers, hashes: Numbers) -> Numbers:
    """Return the hashes that are among the known ones, which are sorted."""
    if not len(known):
        return known
    hashes = np.sort(hashes)  # the search then walks through memory in order
    return hashes[known.take(np.searchsorted(known, hashes), mode="clip") == hashes]


def digest_of(batches: Iterable[pa.RecordBatch], columns: Sequence[str]) -> Digest:
    return sum((Digest.of(hashes_of([rows], columns)) for rows in batches), Digest())


def repeat_numbers(hashes: Numbers) -> Positions:
    """Count, for each hash, the equal ones before it."""
    order = np.argsort(hashes, kind="stable")
    ranked, numbers = hashes[order], np.empty(len(hashes), np.int64)
    numbers[order] = np.arange(len(ranked)) - np.searchsorted(ranked, ranked)
    return numbers


def partners(ours: Numbers, theirs: Numbers, *, shared: bool = False) -> Positions:
    """Return, for each of our hashes, the position of an equal one of theirs, or -1.

    Each of theirs is used once, unless it may be `shared`.
    """
    if not len(theirs):
        return np.full(len(ours), -1)
    order = np.argsort(theirs, kind="stable")
    ranked = theirs[order]
    slots = np.searchsorted(ranked, ours) + (0 if shared else repeat_numbers(ours))
    is_found = (slots < len(ranked)) & (ranked.take(slots, mode="clip") == ours)
    return np.where(is_found, order.take(slots, mode="clip"), -1)


def without(
    rows: Iterable[pa.RecordBatch], others: Iterable[pa.RecordBatch], columns: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    """Yield the rows left when each of `others` has cancelled one equal row.

    It keeps one hash in memory for each row of `others`.
    """
    known, credit = np.unique(hashes_of(others, columns), return_counts=True)
    for batch in rows:
        if not len(known):
            yield batch
            continue
        own = hashes_of([batch], columns)
        slots = np.minimum(np.searchsorted(known, own), len(known) - 1)
        cancelled = (known[slots] == own) & (repeat_numbers(own) < credit[slots])
        np.subtract.at(credit, slots[cancelled], 1)
        yield only(batch, ~cancelled)


def only(rows: pa.RecordBatch, chosen: Mask) -> pa.RecordBatch:
    return rows if chosen.all() else rows.filter(from_numpy(chosen))


def masked(batches: Iterable[pa.RecordBatch], chosen: Mask) -> Iterator[pa.RecordBatch]:
    """Yield the chosen rows of a stream, given one mask for all of it."""
    start = 0
    for rows in batches:
        if (own := chosen[start : start + len(rows)]).any():
            yield only(rows, own)
        start += len(rows)


def count_rows(batches: Iterable[pa.RecordBatch]) -> int:
    return sum(batch.num_rows for batch in batches)
