"""Every source implements `Source`, and says what more it can do through the other protocols here."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ddbmigrate.mappings.buffers import Mask, Numbers, Positions, take
from ddbmigrate.mappings.design import TableDesign
from ddbmigrate.mappings.errors import MigrateError
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.type_rule import TypeRule

BATCH_BYTES = 48 << 20
WHOLE_ROW = ""  # the key in `Batch.flaws` for rows that could not be split into columns

# Hashes of the records at a few fixed positions of a nested file. None where a record was not looked at.
Sample = tuple[int | None, ...]
# Given a partition column's name and values, says which partitions are wanted.
PartitionFilter = Callable[[str, pa.Array], Mask]
# What the plan or the target takes a column to be. "number" and "date" are kept to, and a value that is
# otherwise becomes a finding. "digits" and "days" only say whether 20240115 is a number or a date.
Expectation = Literal["text", "number", "decimal", "date", "digits", "days"]
Expected = Mapping[str, Expectation]  # by the column's name in the source


def samples_differ(one: Sample, other: Sample) -> bool:
    """Tell whether two samples show that their files mostly have other records."""
    pairs = [pair for pair in zip(one, other, strict=False) if None not in pair]
    return 2 * sum(first != second for first, second in pairs) > len(pairs)


class SourceColumn(Struct, frozen=True):
    name: str
    arrow_type: pa.DataType  # the same in every batch of the table, but that text may come with a dictionary
    rule: TypeRule  # from the type table; `wider` is emptied where a catalogue or bound rules out the risk
    nullable: bool = True  # false where no batch can hold a null, so that '' is free to become NULL
    may_be_symbol: bool = False  # text that the plan may store as SYMBOL if it repeats enough
    max_distinct: int | None = None  # an upper bound, where one is known without reading the column
    comment: str = ""


class Slice(Struct, frozen=True):
    """A slice is a part of a source table that can be read again alone."""

    name: str  # stable between runs, and fit to show: "2024.01.02", "id 1000 to 2000", "march/a.csv"
    # Changes when the rows do; cheap to get. None where that cannot be known (a live database): the
    # journal then keeps the first run's slices, which must therefore cover rows added later too.
    fingerprint: str | None
    rows: int | None = None  # exact; None where only reading would tell
    size: int = 0  # uncompressed bytes, estimated
    span: pa.Array | None = None  # the lowest and highest value of the table's `partition_column`
    locator: Any = None  # whatever `read` needs, made of JSON's types
    # The rising rows, from 0, at which a read can begin without decoding earlier ones. None where any can.
    seams: tuple[int, ...] | None = None
    segments: tuple[str, ...] = ()  # the named places that its rows come from, such as lines of par.txt
    segment_rows: tuple[int, ...] = ()  # how many come from each of those, in order
    is_provisional: bool = False  # its rows may come back in another order, as a log's do from a database
    # Slices of one series were delivered together, and their paths tell them apart even if their rows do not.
    series: str | None = None
    parents: Sample = ()  # of a child table: the records that its rows belong to, without their children
    families: Sample = ()  # of a table that has child tables: its records with their children

    def seam_before(self, row: int) -> int:
        """Return the row at which decoding must begin in order to read from this row."""
        return row if self.seams is None else self.seams[bisect_right(self.seams, row) - 1]


@dataclass(frozen=True)
class SourceTable:
    name: str
    kind: str  # to show: "partitioned", "splayed", "view", "csv"
    columns: tuple[SourceColumn, ...]
    slices: tuple[Slice, ...]
    # True where every read of a slice gives the same rows in the same order, and is cheap. Otherwise the
    # pipeline reads each slice once into a local file, and `read` is always asked for `start=0`.
    repeatable: bool
    partition_column: str | None = None  # the column that `Slice.span` bounds
    unique_key: tuple[str, ...] = ()  # only where the source enforces it
    indexed: tuple[str, ...] = ()  # columns that the source indexes, groups or sorts by, best first
    stamped: tuple[str, ...] = ()  # time columns that the source itself sets whenever a row changes
    numbering: tuple[str, ...] = ()  # columns that number a slice's rows or their parents, for joins
    estimated_rows: int | None = None  # for when slices do not know theirs
    slices_are_files: bool = False  # a table made of several such slices gets a `source_file` column
    is_decoded: bool = False  # each read decodes anew, so the pipeline may keep a small table in memory
    reader_bytes: int = 0  # what one read holds to decode a block, if that is large; fewer then run at once
    design: TableDesign | None = None  # where the source is itself a stage or DolphinDB
    # What the slices' values depend on and share, such as a sym file's state or a sheet's name. A later run
    # hands it back; see `Watchable` and `Renaming`.
    marks: Mapping[str, str] = field(default_factory=dict)
    # Options that say where rows are found and not how a value is read, so that they may change between runs.
    # Each has its value, if it was given, with any path made absolute.
    locating_options: Mapping[str, str | None] = field(default_factory=dict)
    skipped: Mapping[str, int | None] = field(default_factory=dict)  # by `wanted`: slices, and their rows
    excluded: tuple[str, ...] = ()  # the slices that `--exclude` or a narrower pattern leaves out
    unopened: tuple[str, ...] = ()  # slices that exist but are not in `slices`; a `Watchable` need not say
    # Slices that the source still has, and that were loaded under another address: source, table and name.
    loaded_elsewhere: frozenset[tuple[str, str, str]] = frozenset()
    notes: tuple[str, ...] = ()  # what the user should know, such as schema drift
    facts: Mapping[str, str] = field(default_factory=dict)  # for `inspect`, by heading: "compression"
    handle: Any = field(default=None, compare=False, repr=False)  # whatever `read` needs of the description

    def column(self, name: str) -> SourceColumn:
        return self._by_name[name]

    @cached_property
    def _by_name(self) -> dict[str, SourceColumn]:
        return {column.name: column for column in self.columns}


class Batch(Struct, frozen=True):
    """A batch holds consecutive rows of a slice.

    A value that the column's Arrow type cannot hold (an infinite date, a zero date, a mixed cell) is
    listed in `flaws` with its original as text; `data` holds what `--accept` would make of it.
    """

    data: pa.RecordBatch
    flaws: Mapping[str, Sequence[Flaw]] = {}

    def between(self, start: int, stop: int) -> "Batch":
        """Return rows `start` to `stop`, clipped to the batch."""
        start, stop = max(start, 0), min(max(stop, 0), len(self.data))
        if (start, stop) == (0, len(self.data)):
            return self
        return Batch(self.data[start:stop], self._flaws_at(np.arange(start, stop)) if self.flaws else {})

    def at(self, positions: Positions) -> "Batch":
        """Return the rows at these positions, which must be ascending."""
        if len(positions) == len(self.data):
            return self
        columns = [take(column, positions) for column in self.data.columns]
        return Batch(pa.RecordBatch.from_arrays(columns, schema=self.data.schema), self._flaws_at(positions))

    def _flaws_at(self, positions: Positions) -> dict[str, list[Flaw]]:
        flaws: dict[str, list[Flaw]] = {}
        for column, found in self.flaws.items():
            for flaw in found:
                if kept := flaw.narrowed(np.flatnonzero(np.isin(flaw.rows, positions))):
                    moved = replace(kept, rows=np.searchsorted(positions, kept.rows))
                    flaws.setdefault(column, []).append(moved)
        return flaws


@runtime_checkable
class Source(Protocol):
    """A source lists, describes and reads tables, and never writes to them.

    `read` is called from several threads at once, and the object must pickle. A failure worth another try is
    a `TransientError`; any other is a `SourceError`.
    """

    @property
    def address(self) -> str:
        """Return the absolute address, without secrets, that names it in plans, journals and messages."""

    @property
    def notes(self) -> Sequence[str]:
        """Return notes on what was found and left out, such as files that are not tables."""

    def table_names(self) -> list[str]:
        """List the tables, reading as little as possible so that a damaged one cannot hide the others."""

    def table(self, name: str, wanted: PartitionFilter | None = None) -> SourceTable:
        """Describe a table, without the slices of the partitions that `wanted` excludes."""

    def read(
        self,
        table: SourceTable,
        part: Slice,
        columns: Sequence[str],
        start: int = 0,
        batch_bytes: int = BATCH_BYTES,
    ) -> Iterator[Batch]:
        """Yield these columns (at least one) in order, from row `start` to the true end, or raise."""

    def close(self) -> None: ...


class OneTable:
    """A `Source` whose single table is described beforehand can inherit these methods."""

    notes: Sequence[str] = ()
    _table: SourceTable

    def table_names(self) -> list[str]:
        return [self._table.name]

    def table(self, name: str, wanted: PartitionFilter | None = None) -> SourceTable:
        return self._table

    def close(self) -> None:
        """Do nothing, since nothing is open."""


@runtime_checkable
class Joining(Protocol):
    """Such a source may store tiny slices side by side, and then reads many at the cost of one."""

    def read_joined(
        self, table: SourceTable, parts: Sequence[Slice], columns: Sequence[str]
    ) -> pa.RecordBatch | None:
        """Return all these slices' rows in order, as one batch.

        Return None if any has a flaw, or if this would be no quicker than `read`.
        """


class Outline(NamedTuple):
    """An outline sums up a column as a few values, each with the number of rows that it stands for.

    Text has each distinct value once, in any order. Times have one value for each run of rows in one day.
    """

    values: pa.Array
    rows: Numbers


@runtime_checkable
class Outlining(Protocol):
    """Such a source has seen every value already, and may have kept what planning would read them for."""

    def outline(self, table: SourceTable, part: Slice, column: str) -> Outline | None:
        """Return the outline of a column in a slice that has no flaws, if that is quicker than `read`."""


@runtime_checkable
class Slicing(Protocol):
    """Such a source cuts its tables into slices itself, which can cost its server a walk of an index."""

    def keep_slices(self, name: str, slices: tuple[Slice, ...] | None) -> None:
        """Have `table(name)` give these slices of an earlier run from now on, or cut new ones for None."""


@runtime_checkable
class Local(Protocol):
    """Such a source has tables that a worker on another machine should not read."""

    def why_local(self, table: SourceTable) -> str | None:
        """Return the reason why only the calling process should read the table, if there is one."""


@runtime_checkable
class Snapshotting(Protocol):
    """Such a source is live, and may be able to read all its tables as they were at one moment."""

    def begin_snapshot(self, readers: int) -> None:
        """Have reads see one moment until `end_snapshot`. `readers` is how many may want to read at once."""

    def end_snapshot(self) -> dict[str, str]:
        """Return, for each table whose rows were not all read at that moment, the reason."""


class ColumnSummary(NamedTuple):
    nulls: int
    extremes: Batch  # made-up rows of the one column: a type that holds these holds all its values


class TableSummary(NamedTuple):
    rows: int
    columns: Mapping[str, ColumnSummary]  # those that the server can sum up


@runtime_checkable
class Summarising(Protocol):
    """Such a source has a server that can say what a large table holds without sending its rows."""

    def summary(self, table: SourceTable, columns: Sequence[str]) -> TableSummary | None: ...

    def rows_per_day(self, table: SourceTable, column: str, is_exact: bool) -> dict[int | None, int] | None:
        """Count or estimate a time's rows by days since 1970, with None for NULL and invalid dates."""


@runtime_checkable
class Checkable(Protocol):
    """Such a source reads through someone else's driver, and can have its server check the result."""

    def check_reads(self) -> None:
        """Have every later read fail unless it agrees with the server's own counts and sums."""


class Stamp(NamedTuple):
    version: str  # changes whenever the slice does, and may change when it does not
    modified: float  # in seconds since 1970; 0 where it is not known
    grows: bool = False  # it can be read while rows are appended, so it need not come to rest


@runtime_checkable
class Watchable(Protocol):
    """Such a source is made of files, and can tell what has changed without opening them."""

    def stamps(self, name: str, afresh: Collection[str] = ()) -> dict[str, Stamp]:
        """Return a stamp for each of a table's slices, in order, from the files' sizes and times alone.

        They may be those of an earlier call, but for the slices in `afresh`.
        """

    def narrow(self, name: str, slices: Collection[str] | None) -> None:
        """Have `table(name)` open and list only these slices from now on, or all again for None."""

    def rewritten(self, marks: Mapping[str, str]) -> list[str]:
        """List the things in an earlier `SourceTable.marks` that have changed other than by growing."""

    def has_fixed_columns(self, name: str) -> bool:
        """Tell whether every slice has all columns. JSON leaves out those that it has no value for."""


@runtime_checkable
class Listed(Protocol):
    """Such a source can be found unchanged without being opened, which for many files costs far more."""

    @property
    def listing_digest(self) -> str | None:
        """Return what `registry.listing_digest` gives for its address while no file changes, if it can."""


@runtime_checkable
class Growing(Protocol):
    """Such a source can tell when a slice has only gained rows, without reading the earlier ones."""

    def added_rows(self, table: SourceTable, part: Slice, fingerprint: str) -> list[range] | None:
        """Return the rows that the slice has gained since it had this fingerprint, in rising order.

        None means that its earlier rows may have changed too.
        """


@dataclass(frozen=True)
class Damage:
    """This describes something in a source that cannot be read."""

    table: str | None
    slice: str | None
    where: str | None
    problem: str
    remedy: str | None

    @classmethod
    def of(cls, error: MigrateError, table: str | None = None, part: str | None = None) -> "Damage":
        return cls(table, part, error.where, error.problem, error.remedy)


@runtime_checkable
class Scanning(Protocol):
    """Such a source reports on its own health, once its tables have been described."""

    @property
    def facts(self) -> Mapping[str, str]:
        """Return an overview for `inspect`, by heading."""

    @property
    def warnings(self) -> Sequence[str]:
        """Return those of its notes which say that rows may be out of sight."""

    @property
    def damage(self) -> Sequence[Damage]:
        """Return what was left out because `Access.goes_past_damage` is set."""


class Unpivoting(NamedTuple):
    keep: tuple[str, ...]
    names_to: str
    values_to: str


class Recorded(NamedTuple):
    """This is what the journal says of a source table that was loaded."""

    marks: Mapping[str, str] = {}  # see `SourceTable.marks`
    columns: Collection[str] = ()
    options: Collection[str] = ()  # the names of those that the reader was given
    target: str = ""  # the name of the table that it was loaded into, in lower case


@runtime_checkable
class Renaming(Protocol):
    """Such a source makes up its tables' names, which must not change with what lies beside them."""

    def keep_names(
        self, earlier: Mapping[str, Collection[str]], recorded: Mapping[str, Recorded] | None = None
    ) -> None:
        """Keep these names for the tables that hold these slices."""


@runtime_checkable
class Inferring(Protocol):
    """Such a source works out its tables and their types from files."""

    def plan_tables(self, patterns: Mapping[str, Sequence[str]]) -> None:
        """Take the tables that a plan names, each with any patterns that pick its files."""

    def ask_about_table(self, name: str, exists: Callable[[], bool]) -> None:
        """Take a way to learn whether the target has the table. If so, large text gets no temporary copy."""

    def expect(self, name: str, expected: Expected) -> bool:
        """Have `table(name)` read these columns as expected from now on, and tell if that may change it."""

    def reshape(self, name: str, file_column: str | None, unpivoting: Unpivoting | None) -> None:
        """Have `table(name)` add a column with each row's file, and unpivot its rows, if so asked."""

    def left_out(self, name: str) -> Collection[str]:
        """Name the files that a table was loaded from, and that exist but no longer match its patterns."""
