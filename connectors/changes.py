"""A live source tells a sync what has changed through these protocols.

A sync method is a `Tracker`, which a `Trackable` source hands out for one table and one pass. The tracker
never sees the target. It names the rows to read again, and the sync puts them in the place of the target's
rows that have the same keys or lie in the same ranges.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from ddbmigrate.connectors.source import Slice, SourceTable
from ddbmigrate.mappings.buffers import Mask, Numbers, from_numpy, null_mask, raw_values

Progress = dict[str, Any]  # a tracker's own account of what the target has, made of JSON's types
ROUND_ENDED = "round_ended"  # in a `Progress`: when every row had last been checked, in seconds since 1970
ROUND = "round"  # in a `Progress`: how far the next such check has come; an older value only repeats work
Span = tuple[int, int]  # from the first number up to, and without, the second; see `CursorColumn`
LOWEST, HIGHEST = -(2**63), 2**63 - 1  # the open ends of a span
# The keys of this many rows fit in memory. Beyond it, every row is compared.
MOST_CHANGED_ROWS = 1_000_000
_TIME_TEXT = r"^(\d{4})\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d).*"


class NeedsComparing(Exception):
    """A tracker raises this, with the reason, if it cannot list the changes. All rows are then compared."""


class TrackingRequest(Struct, frozen=True):
    table: SourceTable
    choice: Mapping[str, Any]  # the settings `cursor`, `overlap` and `binlog`, where the user gave them
    now: float  # when the pass began, in seconds since 1970
    scratch: Path  # a folder that is removed after the pass
    cache: Path  # a file that may last until the next pass; losing it must cost nothing but time
    may_use_threads: bool  # false under `-j 1`
    room: int | None = None  # the bytes that its notes of a whole reading may take, where that is limited


class Checkpoint(NamedTuple):
    """A checkpoint says where a table stands once the rows that were read have been written."""

    progress: Progress | None  # None has the next pass compare every row
    shown: str  # for `status`
    on_saved: Callable[[], None] = lambda: None  # called once `progress` is in the journal


class CursorColumn(NamedTuple):
    """A cursor is a column whose value rises with each change."""

    name: str
    is_time: bool  # or else a number

    def numbers(self, values: pa.Array) -> Numbers:
        """Return the source's or the target's values as whole numbers, and `HIGHEST` for NULL.

        A time gives microseconds since 1970. A value that has no such number raises `pa.ArrowInvalid`.
        """
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        numbers = _microseconds(values) if self.is_time else _whole_numbers(values)
        return np.where(null_mask(values), HIGHEST, raw_values(numbers, np.int64))


class Ranges(Struct, frozen=True):
    """This selects the rows whose cursor lies in one of the spans, which are sorted and do not overlap."""

    cursor: CursorColumn
    spans: Sequence[Span]
    with_nulls: bool

    def hold(self, values: pa.Array) -> Mask:
        """Tell which of these cursor values, from the source or the target, lie in the ranges."""
        try:
            return np.where(
                null_mask(values), self.with_nulls, within(self.cursor.numbers(values), self.spans)
            )
        except pa.ArrowInvalid as error:
            raise NeedsComparing(
                f"an earlier value of {self.cursor.name} cannot be placed ({error})"
            ) from None


class Outcome(NamedTuple):
    """Once the changed rows are read, this gives the new checkpoint and where rows may have gone."""

    checkpoint: Checkpoint
    # Where the source may have lost rows. The target is searched only there, and for the keys that were read.
    vacated: Ranges | None = None


class Changes(Struct, frozen=True):
    """These rows are to be read again. In a table with a key, each replaces the target's row with its key."""

    slices: Sequence[Slice]
    # Called after the slices have been read. It may give wider changes to read instead, or `NeedsComparing`.
    outcome: Callable[[], "Outcome | Changes"]
    keys: pa.RecordBatch | None = None  # the slices hold every row that still has one of these keys
    ranges: Ranges | None = None  # the slices hold every row that is still in these ranges


class Tracker(Protocol):
    """A tracker follows one table for one pass. Each call is repeated after a `TransientError`."""

    @property
    def name(self) -> str:
        """Return the method's name, as results show it."""

    @property
    def cursor(self) -> CursorColumn | None:
        """Return the column that its `Ranges` refer to, if any. The target must hold it unchanged."""

    @property
    def notes(self) -> Sequence[str]: ...

    def start(self, columns: Sequence[str]) -> Callable[[], Checkpoint]:
        """Prepare for a full read of these columns, by this process or by a cluster's workers.

        The function that it returns is called once those rows have been written.
        """

    def resume(self, progress: Progress, columns: Sequence[str], is_keyed: bool) -> None:
        """Go on from a checkpoint, which may be another method's.

        `is_keyed` says whether the target's rows can be found by the table's unique key. Every table is
        resumed before any is asked for its changes, so that they can share one look at a log.
        """

    def changes(self) -> Changes:
        """List what has changed since that checkpoint, or raise `NeedsComparing`."""


@runtime_checkable
class Trackable(Protocol):
    """Such a source is live, and can tell which rows of a table have changed."""

    def tracker(self, request: TrackingRequest) -> Tracker:
        """Choose a method for the table, or raise `NeedsComparing` if none suits it."""


def propose_cursor(table: SourceTable) -> tuple[str, str] | None:
    """Return the cursor that a sync takes unasked, and the reason.

    An id, or a time that only the application sets, is never taken, as updates may not move it.
    """
    if not table.stamped:
        return None
    column = min(table.stamped, key=lambda name: name not in table.indexed)
    advice = "" if column in table.indexed else "; an index on it would spare the server a scan"
    return column, f"the server sets it whenever a row changes{advice}"


def _microseconds(values: pa.Array) -> pa.Array:
    """Return times as microseconds since 1970.

    Text counts only to the second, since spans begin and end at whole seconds.
    """
    if pa.types.is_string(values.type):
        padded = pc.binary_join_element_wise(values, "000000", "")  # a date alone stands for its midnight
        values = pc.replace_substring_regex(padded, _TIME_TEXT, r"\1-\2-\3 \4:\5:\6").cast(pa.timestamp("s"))
    return values.cast(pa.timestamp("us", getattr(values.type, "tz", None)), safe=False).cast(pa.int64())


def _whole_numbers(values: pa.Array) -> pa.Array:
    if pa.types.is_binary(values.type):  # a version of eight bytes, the highest first
        filled = values.fill_null(bytes(8)).cast(pa.binary(8))
        return from_numpy(raw_values(filled, ">i8").astype(np.int64))
    if not pa.types.is_integer(values.type):
        values = pc.floor(values.cast(pa.decimal256(76, 38)))
    return values.cast(pa.int64())


def within(numbers: Numbers, spans: Sequence[Span]) -> Mask:
    edges = np.array([end for span in spans for end in span], np.int64)
    return np.searchsorted(edges[: -1 if HIGHEST in edges else None], numbers, side="right") % 2 == 1


def joined(spans: Sequence[Span], most: int | None = None) -> list[Span]:
    """Join the spans that touch, and then close the smallest gaps until at most `most` spans are left."""
    gaps = sorted(after[0] - before[1] for before, after in pairwise(spans))
    widest = gaps[-most] if most and len(gaps) >= most else 0
    result = list(spans[:1])
    for low, high in spans[1:]:
        result.append((result.pop()[0] if low - result[-1][1] <= widest else low, high))
    return result
