"""`load` returns these records."""

from dataclasses import dataclass, field
from typing import Any

from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.connectors.target import Target
from ddbmigrate.journal.losses import Loss
from ddbmigrate.mappings.design import TableDesign
from ddbmigrate.pipeline.findings import Finding
from ddbmigrate.results.tables import Partitions, PlannedTable, WithFindings


@dataclass(frozen=True)
class LoadedTable:
    """These are one table's counts over every run so far: read = loaded + rejected + filtered."""

    name: str
    read: int
    loaded: int
    rejected: int
    filtered: int
    loaded_now: int
    rows_in_target: int  # counted afresh at the end
    rejects_file: str | None
    findings: list[Finding]  # those that this run met, all of them decided
    partitions: Partitions
    plan: PlannedTable
    script: str | None  # of a dry run: what would create the table
    losses: list[Loss]  # what the source no longer has, and its fate


@dataclass(frozen=True)
class LoadResult(WithFindings):
    source: str
    target: str
    dry_run: bool
    rows: int  # loaded by this run
    seconds: float
    tables: list[LoadedTable]
    removals: list[str]
    notes: list[str]
    _target: Target = field(repr=False, compare=False)
    _designs: dict[str, TableDesign] = field(repr=False, compare=False)

    @property
    def exit_code(self) -> int:
        return 5 if any(table.rejected for table in self.tables) else 0

    def table(self, name: str | None = None) -> Any:
        """Return a loaded table, to query: the DolphinDB SDK's `Table`, or a DuckDB relation for a stage."""
        name = next(iter(self._designs)) if name is None and len(self._designs) == 1 else name
        if name is None or name not in self._designs:
            raise unknown_name("table", name or "", self._designs)
        return self._target.handle(self._designs[name])
