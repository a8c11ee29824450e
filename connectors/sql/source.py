"""A SQL database as a source."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

from ddbmigrate.connectors.access import Access, unknown_name
from ddbmigrate.connectors.changes import Tracker, TrackingRequest
from ddbmigrate.connectors.source import BATCH_BYTES, Batch, PartitionFilter, Slice, SourceTable, TableSummary
from ddbmigrate.connectors.sql import summaries
from ddbmigrate.connectors.sql.cursor_tracker import cursor_tracker
from ddbmigrate.connectors.sql.ranges import KeyRange, Syntax, slices_of
from ddbmigrate.connectors.sql.recording import Recording
from ddbmigrate.connectors.sql.relation import Relation, Row
from ddbmigrate.connectors.sql.snapshots import Snapshots
from ddbmigrate.mappings.errors import SourceError, UsageError

QUERY_TABLE = "query"


class LoginRefused(SourceError):
    """The server wants another user or password."""


class Database(Protocol):
    """One way to reach a server. It pickles, and threads share it."""

    @property
    def address(self) -> str: ...

    @property
    def syntax(self) -> Syntax: ...

    @property
    def snapshots(self) -> Snapshots[Any] | None: ...

    def ask(self, statement: str) -> list[Row]: ...

    def catalogue(self) -> dict[str, Relation]:
        """Every table and view, in a few queries however many there are."""

    def completed(self, relation: Relation) -> Relation:
        """Return the relation with whatever can only be learned one table at a time."""

    def describe_query(self, query: str) -> Relation: ...

    def read(
        self, relation: Relation, names: Sequence[str], keys: KeyRange, batch_bytes: int
    ) -> Iterator[Batch]: ...

    def close(self) -> None: ...


@runtime_checkable
class Logging(Protocol):
    """A database whose log of changes can be followed."""

    def log_tracker(self, table: str, relation: Relation) -> Tracker: ...


@runtime_checkable
class Driven(Protocol):
    """A database that is read through a driver, whose rows can be held against the server's totals."""

    checks_totals: bool


class SqlSource:
    notes: Sequence[str] = ()

    def __init__(self, database: Database, access: Access) -> None:
        self.database, self._slice_bytes = database, access.slice_bytes
        self._described: dict[str, Relation] = {}
        self._known_slices: dict[str, tuple[Slice, ...] | None] = {}
        self.recordings: dict[str, Recording] = {}  # by table, while a sync takes checksums of what is read
        self._slices_read: dict[str, set[str]] = {}  # by table, since the snapshot began
        try:
            if access.query is None:
                self._listed = database.catalogue()
            elif statement := access.query.strip().rstrip("; \t\r\n"):
                self._listed = {QUERY_TABLE: database.describe_query(statement)}
            else:
                raise UsageError("the query is empty", "--query", "Give one SELECT statement.")
        except BaseException:
            database.close()
            raise

    def __repr__(self) -> str:
        return f"SqlSource({self.address!r})"

    @property
    def address(self) -> str:
        return self.database.address

    def table_names(self) -> list[str]:
        return sorted(self._listed)

    def relation(self, name: str) -> Relation:
        if name not in self._listed:
            raise unknown_name("table", name, self.table_names(), self.address)
        if name not in self._described:
            relation = self.database.completed(self._listed[name])
            if not relation.columns:
                remedy = "Check that the login has SELECT on it and, for a view, that its tables still exist."
                raise SourceError("none of its columns can be read", name, remedy)
            self._described[name] = relation
        return self._described[name]

    def table(self, name: str, wanted: PartitionFilter | None = None) -> SourceTable:
        relation = self.relation(name)
        return SourceTable(
            name,
            relation.kind,
            tuple(column.described for column in relation.columns),
            self._known_slices.get(name)
            or slices_of(relation, self.database.ask, self.database.syntax, self._slice_bytes),
            repeatable=False,
            unique_key=relation.unique_key,
            indexed=relation.indexed,
            stamped=tuple(column.described.name for column in relation.columns if column.is_stamped),
            estimated_rows=relation.rows,
            notes=relation.notes,
        )

    def read(
        self,
        table: SourceTable,
        part: Slice,
        columns: Sequence[str],
        start: int = 0,
        batch_bytes: int = BATCH_BYTES,
    ) -> Iterator[Batch]:
        if start:
            raise ValueError("a slice of a live database can only be read from its start")
        relation = self.relation(table.name)
        self._slices_read.setdefault(table.name, set()).add(part.name)
        if recording := self.recordings.get(table.name):
            yield from recording.read(part, columns, batch_bytes)
        else:
            yield from self.database.read(relation, columns, KeyRange.of(relation, part), batch_bytes)

    def begin_snapshot(self, readers: int) -> None:
        self._slices_read = {}
        if self.database.snapshots:
            self.database.snapshots.begin(readers)

    def end_snapshot(self) -> dict[str, str]:
        snapshots, read = self.database.snapshots, self._slices_read
        if snapshots:
            snapshots.end()
        if sum(map(len, read.values())) < 2:
            return {}  # one statement sees one moment
        if doubt := snapshots.doubt if snapshots else "this database gives us no snapshot":
            return dict.fromkeys(read, doubt)
        return {name: "its engine has no snapshots" for name in read if not self.relation(name).is_versioned}

    def why_local(self, table: SourceTable) -> str | None:
        snapshots = self.database.snapshots
        is_held = snapshots and snapshots.readers and not snapshots.is_portable
        return "its snapshot cannot be shared with another process" if is_held else None

    def summary(self, table: SourceTable, columns: Sequence[str]) -> TableSummary | None:
        return summaries.summary(self.database, self.relation(table.name), columns)

    def rows_per_day(self, table: SourceTable, column: str, is_exact: bool) -> dict[int | None, int] | None:
        return summaries.rows_per_day(self.database, self.relation(table.name), column, is_exact)

    def check_reads(self) -> None:
        if isinstance(self.database, Driven):
            self.database.checks_totals = True

    def keep_slices(self, name: str, slices: tuple[Slice, ...] | None) -> None:
        self._known_slices[name] = slices

    def tracker(self, request: TrackingRequest) -> Tracker:
        if not request.choice.get("binlog"):
            return cursor_tracker(self, request)
        if not isinstance(self.database, Logging):
            remedy = "Give the server as mysql://user@host/database, or sync without --binlog."
            raise UsageError("only a mysql:// source has a binary log to follow", self.address, remedy)
        return self.database.log_tracker(request.table.name, self.relation(request.table.name))

    def close(self) -> None:
        self.database.close()
