"""Choosing the buckets to read again, by asking the server for their counts and checksums."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from msgspec import Struct

from ddbmigrate.connectors import changes as limits
from ddbmigrate.connectors.changes import HIGHEST, LOWEST, NeedsComparing, joined, within
from ddbmigrate.connectors.source import BATCH_BYTES
from ddbmigrate.connectors.sql.buckets import Buckets
from ddbmigrate.connectors.sql.cursor import Cursor
from ddbmigrate.connectors.sql.ranges import SMALL_TABLE_ROWS, KeyRange
from ddbmigrate.connectors.sql.recording import key_hashes
from ddbmigrate.connectors.sql.seen_rows import RowCache
from ddbmigrate.mappings.buffers import Mask, Numbers

if TYPE_CHECKING:
    from ddbmigrate.connectors.sql.source import Database

WHOLE_CHECK_ROWS = 1_000_000  # a table up to this size is checked whole in every pass
# A larger one is checked at the pace of one round in half a day. A round ends with a pass, which can add
# up to as much again.
ROUND_SECONDS = 12 * 3600
_MOST_SPANS = 2000  # in one statement
# Into which the buckets that differ are cut for a closer look. MySQL takes long to plan for many more.
_MOST_PIECES = 4096


class Round(NamedTuple):
    """How far the check of every row has come. Times are in seconds since 1970."""

    at: int  # it goes on with the bucket of this value
    due: float  # when that bucket is to be checked
    ended: float  # when the last round did


def due(buckets: Buckets, turn: Round, now: float) -> tuple[Mask, Round]:
    """Choose the buckets whose checksums this pass asks for, and move the round on.

    Each bucket has a share of a round's time, by its rows. A pass takes those whose time has come.
    """
    rows, count = np.maximum(buckets.rows, 1), len(buckets.rows)
    # A time further ahead than a round was taken from a clock that has since been put back.
    if buckets.rows.sum() <= WHOLE_CHECK_ROWS or abs(now - turn.due) >= ROUND_SECONDS:
        return np.ones(count, np.bool_), Round(LOWEST, now, now)
    first = int(buckets.place_of(np.array(turn.at)))
    order = np.roll(np.arange(count), -first)
    times = turn.due + np.append(0, np.cumsum(rows[order])) * (ROUND_SECONDS / rows.sum())
    taken = int(np.searchsorted(times[:-1], now))
    following, ended = (
        int(buckets.lows[(first + taken) % count]),
        now if first + taken >= count else turn.ended,
    )
    return np.isin(np.arange(count), order[:taken]), Round(following, float(times[taken]), ended)


class Check(Struct):
    database: "Database"
    cursor: Cursor
    cache: RowCache
    key: Sequence[str]
    with_invalid: bool  # whether zero and infinite dates count among the newest rows
    _newest: int = 0  # rows from the floor upwards
    _first_answer: Callable[[], Numbers] | None = None

    def begin(self, buckets: Buckets, is_due: Mask, row_hash: str | None, may_use_threads: bool) -> None:
        """Prepare the first question of `choose`, which is about all buckets.

        A large table's is put at once, on another connection, while the newest rows are read.
        """
        self._first_answer = partial(
            self._totals, buckets, np.ones_like(is_due), row_hash if is_due.all() else None
        )
        self._newest = self.cursor.count(self._newest_condition(buckets))
        _check_few(self._newest)
        if may_use_threads and buckets.rows.sum() > SMALL_TABLE_ROWS:
            pool = ThreadPoolExecutor(1, thread_name_prefix="ddbmigrate")
            self._first_answer = pool.submit(self._first_answer).result
            pool.shutdown(wait=False)  # closing the source ends a query that nobody waits for

    def choose(
        self, buckets: Buckets, is_due: Mask, row_hash: str | None, keys: Numbers
    ) -> tuple[Buckets, Mask]:
        """Return the buckets, some perhaps cut finer, and say which to read. `keys` are the newest rows'.

        Those are the ones whose count differs, and the due ones unless their checksum is as it was.
        """
        few, whole_hash = WHOLE_CHECK_ROWS // 10, row_hash if is_due.all() else None
        answer, self._first_answer = self._first_answer, None
        # Counting alone needs only the index, and shows deleted and late rows at once.
        if answer:
            differs, rows = self._judge(buckets, answer(), keys, whole_hash)
        else:  # it failed, and this is another try
            differs, rows = self._compare(buckets, np.ones_like(is_due), whole_hash)
        if row_hash and not whole_hash:  # always of the newest rows too, since late commits land there
            chosen = (is_due | (np.cumsum(rows[::-1])[::-1] <= few)) & ~differs
            differs[chosen], rows[chosen] = self._compare(buckets, chosen, row_hash)
        is_unchecked = is_due & ~buckets.is_empty & (not row_hash)
        is_coarse = differs & ~is_unchecked & (rows > 0)
        differs |= is_unchecked
        if (coarse_rows := int(rows[is_coarse].sum())) > few:
            buckets, parents, is_cut = buckets.split(
                is_coarse, self.cache.rows, coarse_rows // _MOST_PIECES, self.cursor.step
            )
            differs, rows = differs[parents], rows[parents]
            differs[is_cut], rows[is_cut] = self._compare(buckets, is_cut, row_hash)
        is_read = within(buckets.lows, joined(buckets.spans(differs), _MOST_SPANS))
        _check_few(self._newest + int(rows[is_read].sum()))
        return buckets, is_read

    def _compare(self, buckets: Buckets, chosen: Mask, row_hash: str | None) -> tuple[Mask, Numbers]:
        """Say of each chosen bucket whether it differs, leaving out rows that moved up, and its rows now."""
        if not chosen.any():
            return chosen[chosen], buckets.rows[chosen]
        # Right before the question, which the server answers for the moment that it is put.
        keys = self._newest_keys(buckets)
        differs, rows = self._judge(buckets, self._totals(buckets, chosen, row_hash), keys, row_hash)
        return differs[chosen], rows[chosen]

    def _totals(self, buckets: Buckets, chosen: Mask, row_hash: str | None) -> Numbers:
        """Ask for the chosen buckets' counts and checksums, and return a row of each."""
        theirs, spans = np.zeros((2, len(chosen)), np.int64), joined(buckets.spans(chosen), _MOST_SPANS)
        places = np.flatnonzero(within(buckets.lows, spans))
        edges = buckets.highs[places[:-1]].tolist()
        for place, *totals in self.cursor.totals(spans, edges, row_hash or "0", self.with_invalid):
            theirs[:, places[place]] = totals
        return theirs

    def _judge(
        self, buckets: Buckets, theirs: Numbers, keys: Numbers, row_hash: str | None
    ) -> tuple[Mask, Numbers]:
        ours = buckets.plus(self.cache.find(keys) if self.key else [], -1)
        return (theirs[0] != ours.rows) | (bool(row_hash) & (theirs[1] != ours.sums)), theirs[0]

    def _newest_condition(self, buckets: Buckets) -> str:
        return self.cursor.condition([(buckets.floor, HIGHEST)], self.with_invalid)

    def _newest_keys(self, buckets: Buckets) -> Numbers:
        rows = KeyRange(condition=self._newest_condition(buckets))
        batches = self.database.read(self.cursor.relation, self.key, rows, BATCH_BYTES) if self.key else ()
        return np.concatenate(
            [np.zeros(0, np.uint64), *(key_hashes(each.data, self.key) for each in batches)]
        )


def _check_few(rows: int) -> None:
    if rows > limits.MOST_CHANGED_ROWS:
        raise NeedsComparing(f"more than {limits.MOST_CHANGED_ROWS:,} rows may have changed")
