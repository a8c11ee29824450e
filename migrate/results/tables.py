"""These records describe a table's plan and its partitions, in the results of several commands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ddbmigrate.mappings.design import Key, TableDesign
from ddbmigrate.pipeline.findings import Finding
from ddbmigrate.pipeline.table_plan import key_order, scope_level, scope_name


class WithFindings:
    tables: Sequence[Any]

    @property
    def findings(self) -> list[Finding]:
        return [finding for table in self.tables for finding in table.findings]


@dataclass(frozen=True)
class PlannedColumn:
    name: str
    source: str | None
    source_type: str
    type: str
    reason: str
    is_widened: bool  # the type table's own type would have changed values


@dataclass(frozen=True)
class Choice:
    setting: str
    value: str
    reason: str


@dataclass(frozen=True)
class PlannedTable:
    source_name: str
    name: str
    location: str | None
    mode: str
    exists: bool
    rows: int | None
    size: int  # uncompressed bytes, estimated
    columns: list[PlannedColumn]
    layout: list[Choice]
    notes: list[str]


@dataclass(frozen=True)
class Partition:
    name: str
    rows: int
    size: int  # uncompressed bytes, from the table's mean row


@dataclass(frozen=True)
class Partitions:
    """These are a table's rows by scope, in order. With a `unit`, the gaps between them can be found."""

    unit: Literal["day", "month"] | None
    filled: list[Partition]


def partitions_of(design: TableDesign, rows: Mapping[Key | None, int], row_bytes: float) -> Partitions:
    level = design.levels[scope_level(design)] if design.levels else None
    units: dict[str, Literal["day", "month"]] = {"DATE": "day", "MONTH": "month"}
    return Partitions(
        units.get(level.type.name) if level and level.kind == "VALUE" else None,
        [
            Partition(scope_name(design, key), rows[key], round(rows[key] * row_bytes))
            for key in sorted(rows, key=key_order)
            if rows[key]
        ],
    )
