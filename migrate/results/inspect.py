"""`inspect` returns these records."""

from dataclasses import dataclass

from ddbmigrate.connectors.source import Damage
from ddbmigrate.results.scope import Scope


@dataclass(frozen=True)
class InspectedColumn:
    name: str
    source_type: str
    type: str  # by the type table; the data may call for a wider one


@dataclass(frozen=True)
class InspectedTable:
    name: str
    kind: str
    rows: int | None  # before any filter on rows
    rows_are_estimated: bool
    size: int
    slices: int
    first_slice: str | None
    last_slice: str | None
    key: list[str]
    columns: list[InspectedColumn]
    first_rows: list[dict[str, str | None]]
    notes: list[str]
    facts: dict[str, str]  # by heading, such as its compression


@dataclass(frozen=True)
class InspectResult:
    scope: Scope
    source: str
    tables: list[InspectedTable]
    notes: list[str]
    facts: dict[str, str]  # by heading, such as its gaps
    damage: list[Damage]

    @property
    def rows(self) -> int | None:
        counts = [table.rows for table in self.tables]
        return None if None in counts else sum(filter(None, counts))

    @property
    def exit_code(self) -> int:
        return 1 if self.damage else 0
