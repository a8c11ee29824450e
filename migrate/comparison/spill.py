"""Any number of records of 64-bit hashes can be kept and matched by key here, in bounded memory."""

import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ddbmigrate.mappings.buffers import Numbers, Positions

CHUNK_BYTES = 16 << 20
_MAX_BUCKETS = 256

KeyOf = Callable[[Numbers], Numbers]  # from records to one hash each


@contextmanager
def spill_folder(scratch: Path) -> Iterator[Path]:
    """Yield a folder for the first writer to make, since that takes longer than a small comparison."""
    folder = scratch / f"compare-{secrets.token_hex(8)}"
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class Spill:
    """A spill keeps records of `width` uint64 in order, and moves to a file once it outgrows a chunk."""

    def __init__(self, folder: Path, width: int) -> None:
        self.count = 0
        self.chunk_rows = max(1, CHUNK_BYTES // (8 * width))
        self._width = width
        self._path = folder / secrets.token_hex(8)
        self._held: list[Numbers] = []
        self._written = 0

    def sibling(self) -> "Spill":
        return Spill(self._path.parent, self._width)

    def add(self, records: Numbers) -> None:
        if len(records):
            self._held.append(records)
            self.count += len(records)
        if self.count - self._written > self.chunk_rows:
            self.flush()

    def flush(self) -> None:
        if self._held:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                file.writelines(np.ascontiguousarray(records).data for records in self._held)
            self._held, self._written = [], self.count

    def nothing(self) -> Numbers:
        return np.empty((0, self._width), np.uint64)

    def __iter__(self) -> Iterator[Numbers]:
        """Yield the records in chunks, all but the last of `chunk_rows` records."""
        if self._held and self.count <= self.chunk_rows and not self._written:
            yield np.concatenate(self._held)
            return
        self.flush()
        words = self.chunk_rows * self._width
        for start in range(0, self.count * self._width, words):
            yield np.fromfile(self._path, np.uint64, words, offset=start * 8).reshape(-1, self._width)

    def drain(self) -> Iterator[Numbers]:
        """Iterate for the last time, and free the space."""
        yield from self
        self._path.unlink(missing_ok=True)
        self._held, self._written, self.count = [], 0, 0


def buckets(spills: Sequence[Spill], key_of: KeyOf) -> Iterator[Sequence[Spill]]:
    """Split the spills alike, keeping their order, until each part is one chunk or has only one key."""
    chunks = max(-(-spill.count // spill.chunk_rows) for spill in spills)
    if chunks <= 1:
        yield spills
        return
    ends = [end for spill in spills for keys in map(key_of, spill) for end in (keys.min(), keys.max())]
    low, high = int(min(ends)), int(max(ends))
    if low == high:
        yield spills
        return
    number = min(2 * chunks, _MAX_BUCKETS)
    step = (high - low) // number + 1
    parts = [_scatter(spill, lambda records: (key_of(records) - low) // step, number) for spill in spills]
    for bucket in zip(*parts, strict=True):
        yield from buckets(bucket, key_of)


def _scatter(spill: Spill, bucket_of: KeyOf, number: int) -> list[Spill]:
    parts = [spill.sibling() for _ in range(number)]
    for records in spill.drain():
        chosen = bucket_of(records).astype(np.uint8)
        ordered = records.take(np.argsort(chosen, kind="stable"), axis=0)
        edges = np.cumsum(np.bincount(chosen, minlength=number))[:-1]
        for part, piece in zip(parts, np.split(ordered, edges), strict=True):
            part.add(piece)
            part.flush()
    return parts


class Sides(NamedTuple):
    expected: Spill
    actual: Spill


def pair_off(
    sides: Sides, key_of: KeyOf, on_pairs: Callable[[Numbers, Numbers], None] | None = None
) -> Sides:
    """Pair records that have equal keys, one to one, and return those left over. This empties `sides`."""
    if not (sides.expected.count and sides.actual.count):
        return sides
    rest = Sides(sides.expected.sibling(), sides.actual.sibling())
    for left, right in buckets(sides, key_of):
        # Where there are several chunks all keys are equal, so chunks of equal length pair up whole.
        for ours, theirs in zip_longest(left.drain(), right.drain(), fillvalue=left.nothing()):
            mine, others = _pairs(key_of(ours), key_of(theirs))
            if on_pairs and len(mine):
                on_pairs(ours[mine], theirs[others])
            rest.expected.add(np.delete(ours, mine, axis=0))
            rest.actual.add(np.delete(theirs, others, axis=0))
    return rest


def _pairs(left: Numbers, right: Numbers) -> tuple[Positions, Positions]:
    """Return the positions that pair each key's nth record on the left with its nth on the right."""
    left_order, right_order = np.argsort(left), np.argsort(right)
    left, right = left[left_order], right[right_order]
    partner = np.searchsorted(right, left) + np.arange(len(left)) - np.searchsorted(left, left)
    found = partner < np.searchsorted(right, left, side="right")
    return left_order[found], right_order[partner[found]]


def spilled(folder: Path, width: int, chunks: Iterable[Numbers]) -> Spill:
    spill = Spill(folder, width)
    for records in chunks:
        spill.add(records)
    return spill
