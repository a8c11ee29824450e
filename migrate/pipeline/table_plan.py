"""A plan holds every decision for one table: its columns, its layout and what to do about findings."""

from typing import Literal

from msgspec import Struct

from ddbmigrate.mappings.design import WHOLE_TABLE, Scope, TableDesign
from ddbmigrate.mappings.kinds import ACCEPTING, REJECTABLE, Kind
from ddbmigrate.mappings.partitions import scope_text
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import DdbType
from ddbmigrate.pipeline.findings import Decision
from ddbmigrate.settings import TableSettings

SOURCE_ROW = "source_row"
SOURCE_FILE = "source_file"


class ColumnPlan(Struct, frozen=True):
    name: str
    type: DdbType
    reason: str
    # "null" is a column of the target that the source lacks.
    content: Literal["data", "source_row", "source_file", "null"] = "data"
    source: str | None = None  # its name in the source, or in the rule that adds it
    source_type: str = ""
    empty_is_null: bool = False
    comment: str = ""
    is_widened: bool = False
    is_text_in_source: bool = False
    is_character: bool = False  # see `TypeRule`
    sure_type: DdbType | None = None  # one that is known to hold every value that can come


class TablePlan(Struct, frozen=True):
    source_name: str
    settings: TableSettings  # as asked, with any column that the plan derives
    columns: tuple[ColumnPlan, ...]  # in the order of the design's
    design: TableDesign
    reasons: dict[str, str] = {}  # by the name of the setting
    notes: tuple[str, ...] = ()
    keys_are_unique: bool = False  # the source vouches that the engine will merge none of its rows
    may_have_findings: bool = False  # profiling saw some, or could not rule out too many symbols
    rows: int | None = None
    row_bytes: float = 0
    row_key: tuple[str, ...] = ()  # the target's columns that say which row of the source a row is

    @property
    def lacks_columns(self) -> bool:
        """Tell whether the table has columns that the source does not fill."""
        return any(column.content == "null" for column in self.columns)

    @property
    def is_split_by_file(self) -> bool:
        return SOURCE_FILE in self.design.partition_columns

    @property
    def has_moving_keys(self) -> bool:
        """Tell whether an upserted row can belong in another partition than its old form does."""
        is_upsert = self.settings.mode == "upsert" and bool(self.row_key)
        return is_upsert and not {*self.design.partition_columns} <= {*self.row_key}

    @property
    def key_design(self) -> TableDesign:
        """Return the design by which rows are merged, also across partitions where keys move."""
        if not self.has_moving_keys:
            return self.design
        return replace(self.design, primary_key=self.row_key, partition_columns=())

    @property
    def merge_columns(self) -> list[str]:
        """Return the columns in which rows must agree to be merged."""
        design = self.key_design
        return list(dict.fromkeys([*design.merge_key, *design.partition_columns]))

    @property
    def may_merge(self) -> bool:
        """Tell whether the user has allowed rows to replace those with the same key."""
        is_allowed = self.settings.mode == "upsert" or self.accepts(Kind.DUPLICATE_KEY)
        return is_allowed and bool(self.design.merge_key)

    @property
    def data_columns(self) -> list[str]:
        """Return the columns that make a row what it is, without those that say where it came from."""
        return [
            name for name in self.design.names if name not in (SOURCE_FILE, SOURCE_ROW)
        ] or self.design.names

    @property
    def source_columns(self) -> list[str]:
        return [column.source for column in self.columns if column.source is not None]

    def decision(self, column: str | None, kind: Kind) -> Decision:
        """Return the user's decision on a kind of finding. A column's own comes before its table's."""
        own = self.settings.rule_for(column or "")
        for settings in (own, self.settings):
            if kind in (settings.reject or ()) and kind in REJECTABLE:
                return "rejected"
            if kind in (settings.accept or ()) and kind in ACCEPTING:
                return "accepted"
        return "undecided"

    def accepts(self, kind: Kind, column: str | None = None) -> bool:
        return self.decision(column, kind) == "accepted"


def scope_level(design: TableDesign) -> int:
    """Return the level by which rows are written, counted and compared: time, where the table has it."""
    ranks = [(level.kind == "HASH", level.type.family != "instant") for level in design.levels]
    return ranks.index(min(ranks)) if ranks else 0


def inner_level(design: TableDesign) -> int:
    """Return the level by which a scope can have several writers. The table must have two levels or more."""
    return int(scope_level(design) == 0)


def scope_at(design: TableDesign, key: int | str | None) -> Scope:
    return WHOLE_TABLE if key is None else Scope(scope_level(design), key)


def scope_name(design: TableDesign, key: int | str | None) -> str:
    return scope_text(design, scope_at(design, key))


def key_order(key: int | str | None) -> tuple[int, str]:
    return (key, "") if isinstance(key, int) else (0, key or "")
