"""`audit` returns these records."""

from dataclasses import dataclass

from ddbmigrate.connectors.source import Damage
from ddbmigrate.pipeline.findings import Finding, undecided
from ddbmigrate.results.tables import Partitions, PlannedColumn, PlannedTable, WithFindings


@dataclass(frozen=True)
class AuditedColumn(PlannedColumn):
    nulls: int
    lowest: str | None
    highest: str | None
    distinct: int | None  # of a SYMBOL column; None also where there are too many to count


@dataclass(frozen=True)
class AuditedTable:
    name: str
    read: int
    filtered: int
    rejected: int
    columns: list[AuditedColumn]
    findings: list[Finding]
    partitions: Partitions
    plan: PlannedTable


@dataclass(frozen=True)
class AuditResult(WithFindings):
    source: str
    target: str | None
    sampled: bool  # only some rows were read, so a clean result proves nothing of the rest
    seconds: float
    tables: list[AuditedTable]
    notes: list[str]
    damage: list[Damage]

    @property
    def exit_code(self) -> int:
        return 1 if self.damage else 3 if undecided(self.findings) else 0
