"""A layout is judged from a table's shape: its size, and the columns that could order or divide it."""

import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Protocol, TypeVar

from msgspec import Struct

from ddbmigrate.mappings.design import Engine
from ddbmigrate.mappings.refusals import can_be_sort_key
from ddbmigrate.mappings.types import SYMBOL, DdbType
from ddbmigrate.pipeline.table_plan import ColumnPlan
from ddbmigrate.planning.profiling import Profile
from ddbmigrate.settings import TableSettings

MAX_DIMENSION_ROWS = 200_000
MAX_DIMENSION_BYTES = 100 << 20
MOST_OLAP_COLUMNS = 100
MB = 1 << 20
# Uncompressed bytes in a partition, least and most, as the manual advises.
PARTITION_BYTES = {
    "OLAP": (100 * MB, 300 * MB),
    "TSDB": (400 * MB, 1024 * MB),
    "IOTDB": (400 * MB, 1024 * MB),
    "PKEY": (100 * MB, 1024 * MB),
}
_CANDIDATES = 2
_RECENT_DAYS = 7  # A table with rows this recent is still being written.
_MOST_NARROW_COLUMNS = 5
_FACTOR_NAME = re.compile(r"(?i)(factor|alpha|feature|indicator)(_?(id|code|name))?|因子名?")
_BAR_PRICE = re.compile(r"(?i)(open|high|low|close)(_?(price|px))?")
_QUOTE = re.compile(r"(?i)bid|ask|offer")
_ENTITY_NAME = re.compile(
    r"(?i)(sym|symbol|ticker|instrument|security|contract|stock|ts_?code|code|device|sensor|tag|point|meter)"
    r"(_?(id|code|name|no))?"
)


class Named(Protocol):
    @property
    def name(self) -> str: ...


Item = TypeVar("Item", bound=Named)


def time_candidates(
    columns: Sequence[tuple[Item, DdbType]], indexed: Sequence[str], stamped: Collection[str]
) -> list[Item]:
    """Return the first few date and timestamp columns, with indexed ones ahead of the others.

    The `stamped` ones are left out, since each changed row would move to another partition.
    """
    columns = [each for each in columns if each[0].name not in stamped]
    found = [column for column, kind in columns if kind.family == "instant" and not kind.is_array]
    return sorted(found, key=lambda column: column.name not in indexed)[:_CANDIDATES]


def entity_candidates(columns: Sequence[tuple[Item, DdbType]], indexed: Sequence[str]) -> list[Item]:
    """Return the columns most likely to say what a row is about, such as a symbol or a device."""
    ranked = []
    for column, kind in columns:
        rank = (not _ENTITY_NAME.fullmatch(column.name), column.name not in indexed, kind != SYMBOL)
        if kind.family in ("text", "integer") and can_be_sort_key(kind) and not all(rank):
            ranked.append((rank, column))
    return [column for _, column in sorted(ranked, key=lambda entry: entry[0])][:_CANDIDATES]


class Shape(Struct, dict=True):
    """A shape holds what a layout is chosen from. It knows columns by their names in the target."""

    name: str
    settings: TableSettings
    columns: list[ColumnPlan]
    rows: int
    row_bytes: float
    largest_slice_rows: int
    source_partition: str | None
    unique_key: tuple[str, ...]
    indexed: tuple[str, ...]
    is_ordered: bool  # the source's row order is stable, and so worth keeping
    is_many_files: bool
    profile: Callable[[str], Profile]  # of every row; scans the column if profiling has not
    pilot: Callable[[str], Profile]  # of the largest slice at least
    is_synced: bool = False
    stamped: tuple[str, ...] = ()  # times that the source sets whenever a row changes
    server_partition_bytes: int | None = None  # the most that the server's memory allows

    def partition_bytes(self, engine: Engine) -> tuple[int, int]:
        """Return the least and the most that a partition should hold."""
        least, most = PARTITION_BYTES[engine]
        most = min(most, self.server_partition_bytes or most)
        return min(least, most * 2 // 5), most

    @property
    def key(self) -> tuple[str, ...]:
        return self.settings.primary_key or self.unique_key

    @cached_property
    def is_growing(self) -> bool:
        if self.is_synced:
            return True
        latest = self.profile(self.calendar).high if self.calendar else None
        return latest is not None and -1 <= time.time() // 86_400 - latest <= _RECENT_DAYS

    @property
    def size(self) -> float:
        return self.rows * self.row_bytes

    @property
    def is_small(self) -> bool:
        return (
            not self.source_partition and self.rows <= MAX_DIMENSION_ROWS and self.size <= MAX_DIMENSION_BYTES
        )

    @property
    def types(self) -> dict[str, DdbType]:
        return {column.name: column.type for column in self.columns}

    @property
    def needs_arrays_or_blobs(self) -> bool:
        return any(column.type.is_array or column.type.family == "blob" for column in self.columns)

    def _data_columns(self) -> list[tuple[ColumnPlan, DdbType]]:
        return [(column, column.type) for column in self.columns if column.content == "data"]

    def is_complete(self, name: str) -> bool:
        """Tell whether every row has a value in this column, as a partition column needs."""
        return not self.profile(name).target_nulls

    @cached_property
    def calendar(self) -> str | None:
        """Return the column by which the table can be partitioned in time, if there is one."""
        if self.source_partition and self.types[self.source_partition].family == "instant":
            return self.source_partition
        candidates = time_candidates(self._data_columns(), self.indexed, self.stamped)
        usable = (
            c.name for c in candidates if self.is_complete(c.name) and self.profile(c.name).counts is not None
        )
        return next(usable, None)

    @cached_property
    def clock(self) -> str | None:
        """Return the column that orders rows in time: the first one finer than a day, or else any time."""
        times = [
            c for c, kind in self._data_columns() if kind.family in ("instant", "clock") and not kind.is_array
        ]
        return next((c.name for c in sorted(times, key=lambda c: c.type.name in ("DATE", "MONTH"))), None)

    @cached_property
    def entity(self) -> str | None:
        others = [each for each in self._data_columns() if not _FACTOR_NAME.fullmatch(each[0].name)]
        candidates = entity_candidates(others, self.indexed)
        return next((column.name for column in candidates if column.name != self.source_partition), None)

    @property
    def is_narrow(self) -> bool:
        """Tell whether the table has few columns, among them a time and an entity."""
        return len(self._data_columns()) <= _MOST_NARROW_COLUMNS and bool(self.entity and self.calendar)

    @cached_property
    def factor(self) -> str | None:
        """Return the column that names the factor, if this is a narrow table of factor values."""
        named = (c.name for c, kind in self._data_columns() if _FACTOR_NAME.fullmatch(c.name))
        return next(named, None) if self.is_narrow else None

    @cached_property
    def is_bars(self) -> bool:
        """Tell whether the table has open, high, low and close prices, and not a snapshot's quotes too."""
        prices = {match[1].lower() for name in self.types if (match := _BAR_PRICE.fullmatch(name))}
        return len(prices) == 4 and not any(map(_QUOTE.search, self.types)) and bool(self.calendar)

    def distinct(self, name: str) -> int:
        """Return the number of a column's values in the largest slice, or its rows if they are too many."""
        profile = self.pilot(name)
        return profile.rows if profile.counts is None else len(profile.counts)

    def is_unique(self, name: str) -> bool:
        """Tell whether most rows have a value of their own in this column.

        Devices and the like that are too many to count are taken to repeat.
        """
        profile = self.pilot(name)
        if profile.counts is None:
            return self.key == (name,) or not (self.clock and _ENTITY_NAME.fullmatch(name))
        are_mostly_distinct = len(profile.counts) > max(profile.rows / 2, 1)
        return self.key == (name,) or (are_mostly_distinct and not self.source_partition)

    def rows_per_value(self, name: str) -> Counter[int | str]:
        return self.profile(name).counts or Counter()
