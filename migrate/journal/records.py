"""These are the records that the journal stores. Their shapes are part of its format."""

from typing import Any, Literal

from msgspec import Struct, field

from ddbmigrate.connectors.source import Sample, Slice
from ddbmigrate.connectors.target import Ticket
from ddbmigrate.mappings.design import Key, TableDesign
from ddbmigrate.pipeline.conversion import Rejects
from ddbmigrate.pipeline.spill import SpillBlock
from ddbmigrate.settings import Deletions, Mode, TableSettings

Phase = Literal["preparing", "creating", "writing", "swapping", "done", "removing"]
Ahead = tuple[tuple[Key, int], ...]  # rows, by the key of a partition within a scope
SourceKey = tuple[str, str]  # a source and one of its tables


class TableRecord(Struct, frozen=True):
    target: str
    design: TableDesign
    mode: Mode
    phase: Phase
    made_by_us: bool
    request: str = ""  # a digest of the last load's settings and slices
    replaces: TableDesign | None = None  # the table that this one is loaded beside, in an overwrite
    deletions: Deletions | None = None  # the user's decision on rows that the source loses
    keeps_history: bool = False  # with `replaces`: it is a copy of that table, whose records stay true

    @property
    def was_made(self) -> bool:
        """Tell whether the table is known to have existed."""
        return self.phase not in ("preparing", "creating")


class SourceRecord(Struct, frozen=True):
    """This says how one source table is mapped into a target table."""

    settings: TableSettings | None = None  # with every column spelled out
    derived: tuple[str, ...] = ()  # columns that the plan added unasked
    source_types: dict[str, str] = {}
    options: dict[str, str] = {}
    slices: tuple[Slice, ...] | None = None  # of a live source, whose slices would differ next time
    marks: dict[str, str] = {}  # see `SourceTable.marks`
    units: dict[str, str] = {}  # of the durations, by their column in the target
    skipped: dict[str, int | None] = {}  # see `SourceTable.skipped`; a later run may have loaded some


class Position(Struct, frozen=True):
    """This says how far a sync has followed one source table."""

    shown: str  # for `status`
    checked: float  # when the source was last looked at, in seconds since 1970
    current_to: float | None = None  # the target has every change up to this time
    state: dict[str, Any] = {}  # the method's own, made of JSON's types
    error: str | None = None  # why the last pass stopped


class RunRecord(Struct, frozen=True):
    """This is one entry of a table's history. Times are in seconds since 1970."""

    command: str
    started: float
    ended: float | None  # None while it runs, and if it was killed
    version: str
    passes: int = 1
    written: int | None = None  # None where it did not get to count
    removed: int | None = None
    error: str | None = None


class SliceDetails(Struct, frozen=True, omit_defaults=True):
    """These facts help a later run to recognise a slice's rows in the target."""

    origins: tuple[str, ...] = ()  # see `SliceRecord.origins`
    segments: tuple[str, ...] = ()  # see `Slice.segments`
    kept_columns: tuple[str, ...] = ()  # the target has values in these, and the slice no longer does
    is_copy: bool = False  # it has the same rows as another slice, and was left out by a decision
    is_unsure: bool = False  # nobody knows how much of it was written, so it must be compared
    is_begun: bool = False  # it is one statement's rows, and a table made for them has the first
    is_provisional: bool = False  # its rows came in another order than it may have now; see `Slice`
    # Where rows merge, the target may hold none of a slice's rows, and the order of slices matters.
    digest: str = ""
    rank: int | None = None
    parents: Sample = ()  # see `Slice`
    families: Sample = ()


class SliceRecord(Struct, frozen=True, gc=False):
    """This is one slice under one filter. No row of the source is in two of them."""

    id: int  # 0 until it is stored
    source: str
    source_table: str
    name: str
    asked: str | None  # the user's filter
    filter: str | None  # the same, less the rows that earlier records of the slice took
    fingerprint: str | None
    rows: int | None
    read: int = 0
    filtered: int = 0
    rejected: int = 0
    details: SliceDetails = SliceDetails()

    @property
    def source_key(self) -> SourceKey:
        return self.source, self.source_table

    @property
    def place(self) -> tuple[str, str, str]:
        return self.source, self.source_table, self.name

    @property
    def origins(self) -> tuple[str, ...]:
        """Return what its rows hold in the table's origin column. A moved file's keep its old name."""
        return self.details.origins or (self.name,)

    @property
    def rank(self) -> int:
        """Return its place in the order of arrival, which it keeps when it is moved or corrected."""
        return self.id if self.details.rank is None else self.details.rank


class PendingWrite(Struct, frozen=True, gc=False):
    """These are the rows of one slice that go to one scope. Once it is done, it records their number.

    Without `blocks` they come straight from the source, and `position` is a row of the slice.
    """

    id: int
    slice_id: int | None  # None for rows of the target that are put back after a removal
    key: Key | None
    blocks: tuple[SpillBlock, ...] | None
    position: int
    written: int  # negative where a sync has replaced rows that earlier writes count
    is_done: bool
    written_at: float | None  # of its last batch, until the load's final count has confirmed it
    start: int  # without `blocks`: the range of the slice, as in `SliceRange`
    stop: int | None
    ahead: Ahead = ()  # rows beyond `position` that are written already; see `partition_writers`

    @property
    def rows_ahead(self) -> int:
        return sum(rows for _, rows in self.ahead)

    def rows_left(self, slice_rows: int | None) -> int:
        """Return the rows that are not written yet, or 0 where only reading would tell."""
        end = sum(block.rows for block in self.blocks) if self.blocks else self.stop or slice_rows or 0
        return max(end - self.position - self.rows_ahead, 0)


class Advance(Struct, frozen=True):
    """An advance is the progress that a batch makes on one pending write, once it has landed."""

    write_id: int = field(name="share")
    position: int | None  # None leaves it where it is
    written: int
    is_done: bool
    read: int = 0
    filtered: int = 0
    rejects: tuple[Rejects, ...] = ()
    ahead: Ahead = ()  # to add to the write's


class PartitionInsert(Struct, frozen=True):
    """This is a granted batch for some of a scope's partitions, while others may have theirs."""

    ticket: Ticket
    keys: tuple[Key, ...]
    advances: tuple[Advance, ...]
    rows_before: int | None = None  # in those partitions; unknown where rows may merge

    @property
    def rows(self) -> int:
        return sum(advance.written for advance in self.advances)


class Intent(Struct, frozen=True):
    """These are the rows that were granted to a scope, and whose outcome is not recorded yet.

    They are one batch, with a ticket and advances, or several `inserts`. Where rows merge, they also include
    the `uncounted` rows of earlier batches, which have landed but may have replaced others.
    """

    ticket: Ticket
    rows: int
    advances: tuple[Advance, ...]
    inserts: tuple[PartitionInsert, ...] = ()
    uncounted: int = 0

    @property
    def tickets(self) -> list[Ticket]:
        return [ticket for ticket in (self.ticket, *(each.ticket for each in self.inserts)) if ticket]


class Deletion(Struct, frozen=True):
    keys: bytes  # for `Target.delete`; see `batch_files.encode`
    rows_left: int


class ScopeRecord(Struct, frozen=True):
    rows: int = 0  # what the target must hold now; with `must_clear`, what it held when that was decided
    foreign: int = 0  # of those, the rows that no load in this journal wrote
    must_clear: bool = False
    intent: Intent | None = None
    deletion: Deletion | None = None  # with `must_clear`, where only some rows go
    repeats: int = 0  # how many rows are known to equal rows of another source, or kept rows
    strays: int = 0  # unexplained rows that a repair had to leave among the kept ones
    is_open: bool = False  # a run with another journal was writing it, so it must be counted again
