"""What a format's reader hands over."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.access import Workers
from ddbmigrate.connectors.files.data_file import DataFile
from ddbmigrate.connectors.files.inference.profile import Form
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.files.paths import numbered_series
from ddbmigrate.connectors.source import WHOLE_ROW, Batch, Expected, Sample
from ddbmigrate.mappings.buffers import joined
from ddbmigrate.mappings.errors import SourceError
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.units import listed

MAX_COLUMNS = 20_000
_MOST_NAMED = 50
_LONG_COLUMN_BYTES = 1 << 20  # Joining longer ones costs more in copying than it saves in calls.
ROW_ID, PARENT_ROW_ID = "_row_id", "_parent_row_id"
KeyPath = tuple[str, ...]
Found = TypeVar("Found")
Reread = Callable[[Mapping[str, Form]], pa.RecordBatch]  # parses at least these columns again


@dataclass(frozen=True)
class Part:
    """A file, or one sheet or dataset of it."""

    file: DataFile
    section: str = ""
    # All the parts of its table, itself included, even when only some are read.
    siblings: list["Part"] = field(default_factory=list, compare=False, repr=False)
    _learnt: dict[object, Any] = field(default_factory=dict, compare=False, repr=False)

    def once(self, find: Callable[[], Found]) -> Found:
        """Return what this piece of code finds out about the file, which is opened again for every read."""
        if find.__code__ not in self._learnt:
            self._learnt[find.__code__] = find()
        return self._learnt[find.__code__]


class Piece(Struct, frozen=True):
    """Rows whose types are yet to be inferred."""

    batch: Batch
    table: KeyPath = ()  # the keys that lead to a child table
    rereader: Callable[[], Reread] | None = None  # where the files can take the place of a copy on disk


# A reader may put off the work on a piece, so that another thread can do it.
Pending = Piece | Callable[[], Piece]
Pieces = Iterator[Pending]
# Whose rows a piece holds: the number of each part, and how many in turn; None for all.
Owners = Sequence[tuple[int, int | None]]


class TypedFile(Struct, frozen=True):
    """An open file that knows its types."""

    schema: pa.Schema
    rows: int
    size: int
    # Takes the positions of columns, the first row, and the rows that a batch should have.
    batches: Callable[[Sequence[int], int, int], Iterator[Batch]]
    bounded: Collection[str] = ()  # integer columns that are known not to hold their type's lowest value
    seams: tuple[int, ...] | None = None  # see `Slice`
    reader_bytes: int = 0  # see `SourceTable`


def as_text(column: str) -> Form:
    return Form.TEXT


class Context(Struct):
    """What the files of one table share while they are read."""

    options: Options
    expected: Expected | None = None  # None where the reader is not told of a target
    has_known_types: bool = False  # from a plan or an earlier run; then plain text is not copied to disk
    notes: dict[str, list[str]] = {}  # each with the files that it is about
    left_out: dict[str, set[str]] = {}  # the names of files, by the reason
    separators: set[bytes] = set()  # of delimited files
    layouts: dict[bytes, Any] = {}  # of delimited files, by their first line
    child_paths: set[KeyPath] = set()
    column_paths: set[KeyPath] = set()
    samples: dict[str, tuple[Sample, Sample]] = {}  # by file; see `Slice.parents`
    numbered: Collection[str] = ()  # tables that keep their ids without a child, by their keys joined with _
    workers: Workers | None = None
    blocks: slice = slice(None)  # those of a large file that are to be read
    scanned_bytes: int = 0  # of all the files that are being scanned
    form_of: Callable[[str], Form] = as_text  # tells a reader in which form the scan wants a column, by name

    def take_in(self, other: "Context") -> None:
        """Add what was learnt from other files of the table."""
        for text, names in other.notes.items():
            self.notes.setdefault(text, []).extend(names)
        self.samples |= other.samples
        self.separators |= other.separators
        self.child_paths |= other.child_paths
        self.column_paths |= other.column_paths

    def note(self, text: str, file: DataFile) -> None:
        self.notes.setdefault(text, []).append(file.name)

    def leave_out(self, why: str, name: str) -> None:
        self.left_out.setdefault(why, set()).add(name)

    def shown_notes(self) -> list[str]:
        return [
            *(f"{_each_named(names)}: left out {why}" for why, names in sorted(self.left_out.items())),
            *(f"{listed(sorted(set(names)))}: {text}" for text, names in sorted(self.notes.items())),
        ]


def _each_named(names: Collection[str]) -> str:
    """Name every file. Where there are many, the last of each series stands for the others."""
    series: dict[str, list[str]] = {}
    for name in sorted(names):
        key = name if len(names) <= _MOST_NAMED else numbered_series(name) + name.rpartition(".")[2]
        series.setdefault(key, []).append(name)
    return ", ".join(
        own[-1] + (f" and {len(own) - 1:,} like it" if own[1:] else "") for own in series.values()
    )


class BadRow(Struct, frozen=True):
    problem: str
    text: str
    line: int


def malformed(bad_rows: Iterable[tuple[int, BadRow]]) -> dict[str, list[Flaw]]:
    """Return a batch's flaws, from the position of each bad row in it."""
    by_problem: dict[str, list[tuple[int, BadRow]]] = {}
    for position, row in bad_rows:
        by_problem.setdefault(row.problem, []).append((position, row))
    flaws = [
        Flaw(
            Kind.MALFORMED,
            problem,
            np.array([position for position, _ in rows], np.int64),
            pa.array([row.text for _, row in rows], pa.string()),
            np.array([row.line for _, row in rows], np.int64),
        )
        for problem, rows in by_problem.items()
    ]
    return {WHOLE_ROW: flaws} if flaws else {}


def rows_of(batches: Iterable[Batch], start: int, stop: int) -> Iterator[Batch]:
    """Rows `start` to `stop` of a stream, which is read no further. A batch outside them comes empty."""
    for batch in batches:
        yield batch.between(start, stop)
        start, stop = start - len(batch.data), stop - len(batch.data)
        if stop <= 0:
            return


def without_last(batches: Iterable[Batch], count: int) -> Iterator[Batch]:
    """Yield all but the last `count` rows. A batch within those comes empty."""
    held: deque[Batch] = deque()
    rows = 0
    for batch in batches:
        held.append(batch)
        rows += len(batch.data)
        while held and rows - len(held[0].data) >= count:
            rows -= len(held[0].data)
            yield held.popleft()
    yield from rows_of(held, 0, max(rows - count, 0))


def evened(batches: Iterable[Batch], size: int, total: int) -> Iterator[Batch]:
    """Yield the same `total` rows in batches of up to about `size` bytes, none of them empty."""
    held: list[pa.RecordBatch] = []
    held_size = 0
    for batch in (batch for batch in batches if len(batch.data)):
        rows = len(batch.data)
        least = 8 * rows * batch.data.schema.types.count(pa.null())  # such a column takes room once converted
        if not held and rows == total and batch.data.get_total_buffer_size() + least <= size:
            yield batch  # `nbytes` is slow enough to matter over thousands of small files
            continue
        own_size = batch.data.nbytes + least
        # Joining copies them, and a writer would join those below a quarter anyway.
        is_long = own_size > min(size // 4, _LONG_COLUMN_BYTES * batch.data.num_columns)
        goes_alone = bool(batch.flaws) or is_long
        if held and (goes_alone or held_size + own_size > size):
            yield _joined(held)
            held_size = 0
        if goes_alone:
            step = max(rows * size // max(own_size, 1), 1)
            yield from (batch.between(start, start + step) for start in range(0, rows, step))
        else:
            held.append(batch.data)
            held_size += own_size
    if held:
        yield _joined(held)


def _joined(batches: list[pa.RecordBatch]) -> Batch:
    """Join the batches and empty the list, so that they are not held twice."""
    batches[:] = [joined(batches)]
    return Batch(batches.pop())


def check_width(count: int, file: DataFile, remedy: str) -> None:
    if count > MAX_COLUMNS:
        raise SourceError(f"there are more than {MAX_COLUMNS:,} columns", file.name, remedy)
