"""`plan` returns these records."""

from dataclasses import dataclass

from ddbmigrate.pipeline.findings import Finding
from ddbmigrate.results.tables import Partitions, PlannedTable, WithFindings


@dataclass(frozen=True)
class RuleSuggestion:
    """The values hint at this rule. It is never applied unasked."""

    column: str
    setting: str
    reason: str


@dataclass(frozen=True)
class ProposedTable:
    plan: PlannedTable
    seconds: float  # to read and convert it all, by a trial read; the target's own time comes on top
    suggestions: list[RuleSuggestion]
    cursor: str | None  # what `sync` would follow, and why
    findings: list[Finding]  # in every row of a table that is small or in doubt, and else in a trial read
    script: str | None  # what would create the table
    partitions: Partitions | None  # None where only reading every row would tell


@dataclass(frozen=True)
class PlanResult(WithFindings):
    source: str
    target: str | None
    sampled: bool
    size: int
    seconds: float
    tables: list[ProposedTable]
    notes: list[str]
    yaml: str
    exit_code = 0
