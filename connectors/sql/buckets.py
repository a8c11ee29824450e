"""A count and a checksum for each range of cursor values: what the server held when those rows were read.

The buckets cover every value below a floor. They say nothing of the target, which may also hold rows that
the source has deleted, or lack rows that were filtered out.
"""

from collections.abc import Callable, Iterable
from math import isqrt

import numpy as np
from msgspec import Struct

from ddbmigrate.connectors.changes import LOWEST, Span
from ddbmigrate.connectors.sql.seen_rows import SeenRows
from ddbmigrate.mappings.buffers import Mask, Numbers
from ddbmigrate.mappings.records import replace

_FEWEST_ROWS = 256  # in a bucket that is full
_MOST_FULL_BUCKETS = 2048
_SAMPLES = 16  # of the values in a bucket, from which its edges are chosen
_PER_DOUBLING = 64  # graded buckets, as the distance from the floor doubles


def _full_rows(total: int) -> int:
    """Return the rows of a full bucket, in a table that has so many."""
    return max(_FEWEST_ROWS, 2 * isqrt(total), total // _MOST_FULL_BUCKETS)


class Buckets(Struct, frozen=True):
    highs: Numbers  # each holds the values below this, down to the one before; the last is the floor
    rows: Numbers
    sums: Numbers  # of the rows' hashes, which unlike XOR does not cancel identical rows
    peaks: Numbers  # the most rows that it has held, all of which the target may have kept

    @classmethod
    def of(cls, lists: list[list[int]]) -> "Buckets":
        return cls(*np.array(lists, np.int64))

    @classmethod
    def empty(cls, floor: int) -> "Buckets":
        return cls.of([[floor], [0], [0], [0]])

    @classmethod
    def graded(cls, floor: int, step: int) -> "Buckets":
        """Return empty buckets for values of any spread. They widen with their distance from the floor."""
        steps = np.unique(2.0 ** np.arange(0, 62 - step.bit_length(), 1 / _PER_DOUBLING) // 1)[::-1]
        highs = [high for each in steps.tolist() if (high := floor - int(each) * step) > LOWEST]
        return cls(np.array([*highs, floor]), *np.zeros((3, len(highs) + 1), np.int64))

    def with_totals(self, totals: Numbers, floor: int) -> "Buckets":
        """Return those up to a floor, with these counts and checksums. Small ones are joined."""
        is_kept = self.highs <= max(floor, self.highs[0])
        rows, sums = totals[:, is_kept]
        return Buckets(self.highs[is_kept], rows, sums, rows)._merged(_full_rows(int(rows.sum())))

    def as_lists(self) -> list[list[int]]:
        return np.array([self.highs, self.rows, self.sums, self.peaks]).tolist()

    @property
    def floor(self) -> int:
        return int(self.highs[-1])

    @property
    def lows(self) -> Numbers:
        return np.concatenate([[LOWEST], self.highs[:-1]])

    @property
    def is_empty(self) -> Mask:
        return (self.rows == 0) & (self.sums == 0)

    def spans(self, chosen: Mask) -> list[Span]:
        return list(zip(self.lows[chosen].tolist(), self.highs[chosen].tolist(), strict=True))

    def place_of(self, numbers: Numbers) -> Numbers:
        """Return the bucket of each value, and one past the last for those at the floor or above."""
        return np.searchsorted(self.highs, numbers, side="right")

    def plus(self, pieces: Iterable[SeenRows], sign: int = 1) -> "Buckets":
        """Add these rows, or take them away. Those at the floor or above do not count."""
        rows, sums = np.append(self.rows, 0), np.append(self.sums, 0)
        for piece in pieces:
            places = self.place_of(piece["cursor"])
            rows += sign * np.bincount(places, minlength=len(rows))
            np.add.at(sums, places, sign * piece["hash"].astype(np.int64))
        return replace(self, rows=rows[:-1], sums=sums[:-1])

    def refilled(self, is_read: Mask, floor: int, pieces: list[SeenRows], step: int) -> "Buckets":
        """Put rows that were just read in the place of the chosen buckets' rows, and raise the floor.

        New edges are multiples of `step`.
        """
        emptied = np.array([self.highs, self.rows * ~is_read, self.sums * ~is_read, self.peaks])
        was_empty = self.is_empty
        if floor > self.floor:
            emptied, was_empty = np.column_stack([emptied, [floor, 0, 0, 0]]), np.append(was_empty, True)
        whole = Buckets(*emptied)
        filled = whole.plus(pieces).rows
        full = _full_rows(int(filled.sum()))
        # Rows that come to an empty bucket get buckets of their own, apart from what the target has kept.
        is_cut = np.append(is_read, True)[: len(filled)] & (was_empty | (filled > 2 * full)) & (filled > 0)
        highs = np.union1d(whole.highs, whole._cuts(is_cut, pieces, full, step))
        parents = np.searchsorted(whole.highs, highs)
        cut = Buckets(highs, whole.rows[parents], whole.sums[parents], whole.peaks[parents]).plus(pieces)
        peaks = np.where(is_cut[parents] & (cut.rows > 0), cut.rows, np.maximum(cut.peaks, cut.rows))
        return replace(cut, peaks=peaks)._merged(full)

    def split(
        self, chosen: Mask, pieces: Callable[[], Iterable[SeenRows]], full: int, step: int
    ) -> tuple["Buckets", Numbers, Mask]:
        """Cut those of the chosen buckets finer whose totals these rows add up to.

        Returns the new buckets, the old one that each comes from, and which of them are such pieces.
        """

        def counted(highs: Numbers) -> Buckets:
            return Buckets(highs, *np.zeros((3, len(highs)), np.int64)).plus(pieces())

        known = counted(self.highs)
        is_known = chosen & (known.rows == self.rows) & (known.sums == self.sums)
        fine = counted(np.union1d(self.highs, self._cuts(is_known, pieces(), max(full, _SAMPLES), step)))
        parents = np.searchsorted(self.highs, fine.highs)
        is_cut = is_known[parents]
        rows, sums = np.where(is_cut, [fine.rows, fine.sums], [self.rows[parents], self.sums[parents]])
        gone = (self.peaks - self.rows)[parents] * (fine.highs == self.highs[parents])
        return Buckets(fine.highs, rows, sums, rows + gone), parents, is_cut

    def _cuts(self, is_cut: Mask, pieces: Iterable[SeenRows], full: int, step: int) -> Numbers:
        """Edges around the rows of the chosen buckets, and between them after about every `full` rows."""
        stride, samples, ends = full // _SAMPLES, [np.zeros(0, np.int64)], []
        for piece in pieces:
            numbers = piece["cursor"]
            numbers = np.sort(numbers[np.append(is_cut, False)[self.place_of(numbers)]])
            samples.append(numbers[::stride])
            ends += [numbers[0], numbers[-1] + step] if len(numbers) else []
        outermost = np.array([min(ends), max(ends)] if ends else [], np.int64)
        cuts = np.append(np.sort(np.concatenate(samples))[::_SAMPLES], outermost) // step * step
        return cuts[(cuts > LOWEST) & np.append(is_cut, False)[self.place_of(cuts)]]

    def _merged(self, full: int) -> "Buckets":
        """Join neighbours that are empty or small. The lowest stays empty, for the history below it."""
        peaks, is_empty = self.peaks.tolist(), self.is_empty.tolist()
        starts, peak, are_empty = [0], peaks[0], is_empty[0]
        for place in range(1, len(peaks)):
            if (are_empty and is_empty[place]) or (len(starts) > 1 and peak + peaks[place] <= full):
                peak, are_empty = peak + peaks[place], are_empty and is_empty[place]
            else:
                starts.append(place)
                peak, are_empty = peaks[place], is_empty[place]
        added = (np.add.reduceat(each, starts) for each in (self.rows, self.sums, self.peaks))
        return Buckets(np.maximum.reduceat(self.highs, starts), *added)
