"""The design of a target table: columns, engine and partitioning."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Literal

import pyarrow as pa
from msgspec import Struct

from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import DdbType

TYPE_METADATA_KEY = b"dolphindb.type"

# MEMORY and STREAM are shared tables, which belong to no database.
Engine = Literal["OLAP", "TSDB", "PKEY", "IOTDB", "MEMORY", "STREAM"]
Key = int | str  # text, or the number that DolphinDB stores (see `stored`)


class Column(Struct, frozen=True):
    name: str
    type: DdbType
    comment: str = ""


class Level(Struct, frozen=True):
    """One level of a partition scheme. `type` is the scheme's; the column's may be a finer time."""

    kind: Literal["VALUE", "RANGE", "HASH", "LIST"]
    type: DdbType
    values: tuple[Key, ...] = ()  # VALUE: the partitions that exist; RANGE: the bounds
    lists: tuple[tuple[Key, ...], ...] = ()  # LIST
    buckets: int = 0  # HASH

    def divides_like(self, other: "Level") -> bool:
        """Tell whether rows fall alike, once both have the same VALUE partitions and RANGE bounds."""
        shared = min(len(self.values), len(other.values)) if self.kind == "RANGE" else 0
        return (
            (self.kind, self.buckets, self.lists) == (other.kind, other.buckets, other.lists)
            and self.values[:shared] == other.values[:shared]
            and (self.type == other.type or self.type.family == other.type.family == "text")
        )


class Scheme(Struct, frozen=True):
    """What a database fixes for all its tables. Two or three levels make it COMPO."""

    engine: Engine
    levels: tuple[Level, ...] = ()
    atomic: bool = True  # false for a database whose writes may land in part (atomic="CHUNK")

    def has_levels(self, levels: Sequence[Level]) -> bool:
        """Tell whether a table partitioned so can live here. A dimension table always can."""
        return len(levels) in (0, len(self.levels)) and all(map(Level.divides_like, levels, self.levels))


class Scope(Struct, frozen=True):
    """The partitions that share one key at one level: what one writer owns, counts and may clear.

    `key` is the value (VALUE), the index (RANGE, LIST) or the bucket (HASH). `None` is the whole table.
    """

    level: int = 0
    key: Key | None = None


WHOLE_TABLE = Scope()


class TableDesign(Struct, frozen=True, dict=True):
    name: str
    columns: tuple[Column, ...]
    scheme: Scheme
    database: str = ""  # "" is the address's database; "x" is that database's name plus "_x"
    partition_columns: tuple[str, ...] = ()  # one per level; none for a dimension or shared table
    sort_columns: tuple[str, ...] = ()
    keep_duplicates: Literal["ALL", "FIRST", "LAST"] = "ALL"
    sort_key_buckets: tuple[int, ...] = ()  # sortKeyMappingFunction: hashBucket for each sort key column
    primary_key: tuple[str, ...] = ()  # PKEY, or a keyed stream table
    compression: dict[str, str] = {}
    iotany: str | None = None  # the column declared IOTANY; it is written as its own type
    latest_key_cache: bool = False

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def types(self) -> dict[str, DdbType]:
        return {column.name: column.type for column in self.columns}

    def type_of(self, name: str) -> DdbType:
        return self.types[name]

    @property
    def levels(self) -> tuple[Level, ...]:
        """Return the levels that partition this table: none for a dimension table, in any database."""
        return self.scheme.levels if self.partition_columns else ()

    def with_types(self, types: Mapping[str, DdbType]) -> "TableDesign":
        """Return the design with other types for some of its columns."""
        return replace(self, columns=tuple(replace(c, type=types.get(c.name, c.type)) for c in self.columns))

    def with_values(self, level: int, values: Iterable[Key]) -> "TableDesign":
        """Return the design with more VALUE partitions, or RANGE bounds, at one level."""
        levels = list(self.scheme.levels)
        levels[level] = replace(levels[level], values=tuple(sorted({*levels[level].values, *values})))
        return replace(self, scheme=replace(self.scheme, levels=tuple(levels)))

    @property
    def merge_key(self) -> tuple[str, ...]:
        """Within a partition the engine keeps one row per value of these columns. Empty if it keeps all."""
        return self.primary_key or (self.sort_columns if self.keep_duplicates != "ALL" else ())

    @property
    def keeps_first(self) -> bool:
        """Tell whether the oldest of the rows that merge survives, not the newest."""
        return self.keep_duplicates == "FIRST" or self.scheme.engine == "STREAM"

    @property
    def arrow_schema(self) -> pa.Schema:
        return pa.schema(
            pa.field(column.name, column.type.arrow, metadata={TYPE_METADATA_KEY: str(column.type)})
            for column in self.columns
        )
