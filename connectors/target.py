"""Every target implements `Target`. The checks above these calls are shared by all targets."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import pyarrow as pa

from ddbmigrate.mappings.design import WHOLE_TABLE, Column, Engine, Key, Scheme, Scope, TableDesign

# Says who holds an uploaded batch, so that a later run can fence it. Made of JSON's types; no secrets.
Ticket = dict[str, Any]
# Is told, before a removal is sent, of the connection that could carry it out after we have gone.
Announce = Callable[[Ticket], None] | None


class Between(NamedTuple):
    """This selects rows whose integer or time column stores a number from `low` to just below `high`."""

    column: str
    low: int
    high: int | None = None


class Capacity(NamedTuple):
    """This describes a server by the size of one of its nodes."""

    memory: int  # bytes
    workers: int
    batch_bytes: int  # the most that one insert should hold
    nodes: int = 1  # of this size, that take the writes

    @property
    def partition_bytes(self) -> int:
        """Return the largest uncompressed size of a partition that the vendor advises."""
        return self.memory // (8 * self.workers)


class Upload(NamedTuple):
    """These are typed rows that all lie within one scope of a table."""

    design: TableDesign
    scope: Scope
    rows: pa.RecordBatch


class Writer(Protocol):
    """A writer is one worker's connection. After any error but `BatchTooLarge` it is closed and replaced."""

    def upload(self, design: TableDesign, scope: Scope, rows: pa.RecordBatch) -> Ticket:
        """Send typed rows, all within `scope`, and return their ticket. They cannot land before `insert`."""

    def insert(self, ticket: Ticket, rows_before: int | None) -> int:
        """Store the uploaded rows, all or none, and return how many the target says it stored.

        Unless `rows_before` is None, this or `Target.commit` raises `CountMismatch` and writes nothing
        where the scope holds another number of rows. `TransientError` and `BatchTooLarge` mean that nothing
        was written; `OutcomeUnknown` means that only `Target.fence` and a recount can tell.
        """

    def upload_each(self, uploads: Sequence[Upload]) -> list[Ticket]:
        """Upload batches of different scopes in one round trip, each as `upload` does."""

    def insert_each(self, tickets: Sequence[Ticket], rows_before: Sequence[int | None]) -> list[int]:
        """Insert those batches in one round trip, each as `insert` does.

        Each is stored whole or not at all. After `OutcomeUnknown`, some may have landed and others not.
        """

    def close(self) -> None: ...


class Lock(Protocol):
    """A lock is the sole right to write some tables, until it is released or its process dies."""

    def check(self) -> None:
        """Raise `StateError` if another run took a table while this one was cut off. It is nearly free."""

    def release(self) -> None: ...


class Target(Protocol):
    """A target creates, writes, counts and reads tables.

    Opening one creates nothing, and every method may be called from several threads at once. A lost
    connection is a `TransientError` from every call here: each is safe to repeat after a look at what exists.
    A refusal is a `TargetError`.
    """

    @property
    def address(self) -> str:
        """Return the absolute address, without secrets."""

    @property
    def state_folder(self) -> Path:
        """Return the journal's default folder, which is the same for every login and working directory."""

    @property
    def shared_kind(self) -> Literal["MEMORY", "STREAM"] | None:
        """Return the engine of every table if the address asks for shared tables, or else None."""

    @property
    def engines(self) -> Collection[Engine]:
        """Return the engines that a new table can have. The first call may ask the server."""

    @property
    def capacity(self) -> Capacity | None:
        """Return the server's size, or None if only this machine sets limits. The first call may ask."""

    def location(self, database: str, name: str) -> str:
        """Return a table's place for display, such as `dfs://ticks/trade` or a folder."""

    def scheme(self, database: str) -> Scheme | None:
        """Return the scheme of a database, or None if it does not exist."""

    def is_empty(self, database: str) -> bool:
        """Tell whether an existing database has no tables yet."""

    def describe(self, database: str, name: str) -> TableDesign | None:
        """Return a table's real design, with its present partitions, or None if it does not exist.

        A PKEY table's `primary_key` is empty where the server does not show it.
        """

    def describe_each(self, places: Sequence[tuple[str, str]]) -> list[TableDesign | None]:
        """Do as `describe` does for these tables, each given by its database and name, in few round trips."""

    def script(self, design: TableDesign) -> str:
        """Return exactly the script that `create` would run now."""

    def rehearse(self, design: TableDesign) -> None:
        """Send edge values of the design's types there and back, storing nothing; raise if one changes."""

    def create(self, *designs: TableDesign, awaits_rows: bool = False) -> None:
        """Create the tables, and any of their databases that is missing. It never replaces either.

        With `awaits_rows` each is certain to get rows next, so nothing need be done to show it empty.
        """

    def add_partitions(self, design: TableDesign, level: int, keys: Sequence[Key]) -> None:
        """Add VALUE partitions, or RANGE bounds above the last. Those that exist are passed over."""

    def add_columns(self, design: TableDesign, columns: Sequence[Column]) -> None:
        """Append columns, which are NULL in the rows already there."""

    def writer(self) -> Writer: ...

    def commit(self, *tickets: Ticket) -> None:
        """Finish batches after `Writer.insert`. A stage publishes their files here."""

    def fence(self, ticket: Ticket) -> None:
        """Return only once the ticket's batch or removal has landed or never can, or raise `TargetError`."""

    def count(self, design: TableDesign, scope: Scope) -> int:
        """Count a scope's rows afresh from the data, never from a record of what was written."""

    def count_each(self, designs: Sequence[TableDesign]) -> list[int]:
        """Count the rows of each of these tables, which have no partitions, as `count` does."""

    def counts(
        self, design: TableDesign, level: int, within: Scope = WHOLE_TABLE, keys: Collection[Key] = ()
    ) -> dict[Scope, int]:
        """Count the rows of each scope at this level that has any, or of `WHOLE_TABLE` if it has no level.

        Only the rows `within` a scope of another level count, and only these `keys` if any are given.
        """

    def read(
        self, design: TableDesign, scope: Scope, columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Yield a scope's typed rows in any order, in batches of bounded size."""

    def find(
        self, design: TableDesign, scope: Scope, match: pa.RecordBatch | Between, columns: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        """Yield the scope's rows that match. Given keys, those are the rows that `delete` would remove."""

    def delete(
        self, design: TableDesign, scope: Scope, keys: pa.RecordBatch, announce: Announce = None
    ) -> None:
        """Remove the scope's rows in which every column of `keys` holds one of that column's values.

        With several columns, that can be more rows than `keys` lists. NULL equals NULL. `keys` is not empty.
        """

    def clear(self, design: TableDesign, scope: Scope, announce: Announce = None) -> None:
        """Remove the scope's rows, if it has any. Its partitions stay in the scheme."""

    def compact(self, design: TableDesign, scope: Scope, small_bytes: int = 16 << 20) -> None:
        """Join what many small writes have left in a scope, if the target does not do so by itself."""

    def table_names(self) -> list[str]:
        """List the tables of the address's own database, which need not exist."""

    @property
    def has_iotany(self) -> bool:
        """Tell whether an IOTANY column holds each value in its own type, and not as text."""

    def rename(self, design: TableDesign, new_name: str, announce: Announce = None) -> None: ...

    def drop(self, design: TableDesign, announce: Announce = None) -> None: ...

    @property
    def keeps_records(self) -> bool:
        """Tell whether the target can store the journal's records, through the next four calls.

        Those raise `NotPermitted` if the login lacks a right.
        """

    def record_numbers(self, database: str) -> dict[str, int]:
        """Return the number of each table's record, by its name in lower case, in one round trip."""

    def read_records(self, database: str, names: Collection[str]) -> dict[str, tuple[int, bytes]]:
        """Return the number and bytes of the newest record of those tables that have one."""

    def write_records(self, database: str, records: Mapping[str, tuple[int, bytes]]) -> None:
        """Store numbered records in an existing database, all or none. The highest number counts."""

    def drop_records(self, database: str, names: Collection[str]) -> None: ...

    def lock(self, names: Collection[str], holder: str) -> Lock:
        """Take all these tables, which need not exist, or raise a `StateError` that names who holds one.

        It raises `NotPermitted` to a login that may not take locks.
        """

    def handle(self, design: TableDesign) -> Any:
        """Return the table for Python users: the SDK's `Table`, or a DuckDB relation."""

    def close(self) -> None: ...
