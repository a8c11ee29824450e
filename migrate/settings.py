"""These settings are all that a user can decide, in a plan file or by options.

Whatever is left unset is proposed from the data.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from ddbmigrate.mappings.kinds import Kind

PLAN_VERSION = 1

Mode = Literal["create", "append", "overwrite", "upsert", "adopt"]
Deletions = Literal["mirror", "keep"]
DELETION_SETTINGS = ("mirror_deletions", "keep_deleted")  # a table takes one of them
Constant = bool | int | float | str
Count = Annotated[int, Meta(ge=1)]


class _Settings(Struct, forbid_unknown_fields=True, omit_defaults=True, frozen=True):
    pass


class Fill(_Settings, frozen=True):
    """How a column's NULLs are filled, in the source's row order."""

    method: Literal["value", "forward", "backward", "linear"]
    value: Constant | None = None
    by: tuple[str, ...] = ()


class ColumnSettings(_Settings, frozen=True):
    """Rules for one column, listed under its name in the source, or under a new name to add a column."""

    name: str | None = None
    type: str | None = None
    drop: bool | None = None
    value: Constant | None = None
    expression: str | None = None
    gather: tuple[str, ...] | None = None
    format: str | None = None
    integer: Literal["date", "time", "excel_date", "epoch_s", "epoch_ms", "epoch_us", "epoch_ns"] | None = (
        None
    )
    timezone: str | None = None
    to_timezone: str | None = None
    split: str | None = None
    infinity: Constant | None = None
    negative_infinity: Constant | None = None
    fill: Fill | None = None
    # True for text that holds '' and never NULL, so that '' can become NULL with nothing lost.
    empty_is_null: bool | None = None
    compression: Literal["lz4", "zstd", "delta", "chimp"] | None = None
    accept: tuple[Kind, ...] | None = None
    reject: tuple[Kind, ...] | None = None


# The settings of a column that change its values.
VALUE_RULES = (
    *("value", "expression", "gather", "format", "integer", "timezone", "to_timezone", "split"),
    *("infinity", "negative_infinity", "fill"),
)


class LevelSettings(_Settings, frozen=True):
    """One level of partitioning. `type` is the scheme's, such as DATE or MONTH over a timestamp."""

    kind: Literal["VALUE", "RANGE", "HASH", "LIST"]
    column: str
    type: str | None = None
    bounds: tuple[int | str, ...] | None = None
    lists: tuple[tuple[int | str, ...], ...] | None = None
    buckets: Count | None = None


class Unpivot(_Settings, frozen=True):
    """Every column but those kept becomes rows, each with the column's name and one of its values."""

    keep: tuple[str, ...] = ()
    names_to: str = "name"
    values_to: str = "value"


class TableSettings(_Settings, frozen=True):
    """Rules name columns as the source does; engine, keys and partitions name them as the target does."""

    name: str | None = None
    mode: Mode | None = None
    files: tuple[str, ...] | None = None
    unpivot: Unpivot | None = None
    where: str | None = None
    select: tuple[str, ...] | None = None
    columns: dict[str, ColumnSettings] | None = None
    columns_of_type: dict[str, ColumnSettings] | None = None
    accept: tuple[Kind, ...] | None = None
    reject: tuple[Kind, ...] | None = None
    max_rejects: Annotated[int, Meta(ge=0)] | None = None
    source_row: bool | None = None
    source_file: bool | None = None
    database_suffix: str | None = None
    engine: Literal["OLAP", "TSDB", "PKEY", "IOTDB"] | None = None
    partition: tuple[LevelSettings, ...] | None = None  # an empty list makes a dimension table
    sort_columns: tuple[str, ...] | None = None
    sort_key_buckets: tuple[Count, ...] | None = None
    keep_duplicates: Literal["ALL", "FIRST", "LAST"] | None = None
    primary_key: tuple[str, ...] | None = None
    iotany: str | None = None
    latest_key_cache: bool | None = None
    cursor: str | None = None
    overlap: Annotated[int, Meta(ge=0)] | None = None
    binlog: bool | None = None
    mirror_deletions: bool | None = None
    keep_deleted: bool | None = None

    @property
    def rules(self) -> dict[str, ColumnSettings]:
        return self.columns or {}

    def rule_for(self, column: str) -> ColumnSettings:
        return self.rules.get(column, ColumnSettings())


class PlanSettings(_Settings, frozen=True):
    """A ddbmigrate plan. Several sources are shards: tables of the same name are merged."""

    source: str | tuple[str, ...]
    target: str | None = None
    version: int | None = None
    query: str | None = None
    exclude: tuple[str, ...] | None = None
    options: dict[str, str] | None = None
    defaults: TableSettings | None = None
    tables: dict[str, TableSettings] | None = None  # by name or wildcard; without it, every table
