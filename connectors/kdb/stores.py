"""A store holds tables by partition: a database, or a place where today's rows wait for it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from ddbmigrate.connectors.kdb.parts import TableFacts
from ddbmigrate.connectors.kdb.simple_arrays import Flawed
from ddbmigrate.connectors.kdb.symbols import Domains
from ddbmigrate.connectors.source import Slice, SourceColumn, Stamp
from ddbmigrate.mappings.flaws import Flaw

WHOLE_TABLE = "all"  # the one slice of a table that is not partitioned


class Contents(NamedTuple):
    """One table in one partition."""

    parts: Mapping[str, TableFacts]  # by path, in the order of their rows
    fingerprint: str
    locator: Any
    domains: Domains | None = None  # where its enumerations are resolved
    notes: Sequence[str] = ()


class StoredRows(NamedTuple):
    length: int
    columns: dict[str, Flawed]  # those of the wanted ones that are stored
    malformed: Sequence[Flaw] = ()
    skipped: int = 0  # rows at the front that lie before the first that was asked for


class Store(Protocol):
    @property
    def kind(self) -> str:
        """To show, and the key of its slices' locators."""

    @property
    def partitions(self) -> Collection[str]: ...

    def table_names(self, partition: str) -> set[str]: ...

    def has_rows(self, partition: str, table: str) -> bool:
        """Also true where damage leaves it open, so that the table gets an error and is not passed over."""

    def stamp(self, partition: str, table: str) -> Stamp | None: ...

    def open(self, partition: str, table: str) -> Contents | None:
        """Return None where the partition lacks the table."""

    def added_rows(self, table: str, part: Slice, fingerprint: str) -> list[range] | None:
        """See `Growing.added_rows`."""

    def read(
        self, table: str, part: Slice, wanted: Mapping[str, SourceColumn], start: int, batch_bytes: int
    ) -> Iterator[StoredRows]:
        """Read the wanted columns, which are given under their stored names."""

    def close(self) -> None: ...
