"""`verify` returns these records."""

from dataclasses import dataclass, field

from ddbmigrate.comparison import RowExample
from ddbmigrate.results.history import PastRun
from ddbmigrate.results.scope import Scope
from ddbmigrate.results.tables import Partitions


@dataclass(frozen=True)
class GroupDifference:
    """These rows of one day and symbol are on only one side. A changed row counts on both."""

    day: str | None
    symbol: str | None
    only_in_source: int
    only_in_target: int


@dataclass(frozen=True)
class PartitionChecksum:
    """A checksum adds up a 64-bit hash of each row's compared values, so the rows' order does not matter."""

    partition: str
    source_rows: int
    target_rows: int
    source: str
    target: str


@dataclass(frozen=True)
class PartitionCheck:
    partition: str
    source_rows: int
    target_rows: int
    missing: int = 0
    extra: int = 0
    changed: int = 0
    of_others: int = 0  # rows that were there before an append, or came from another source
    kept: int = 0  # rows that the source no longer has, and that the user keeps
    copies: int = 0  # of the extra rows, those that repeat a row of the source
    changing: int = 0  # rows that a live source changed while it was read; they are not judged
    columns: list[str] = field(default_factory=list)
    examples: list[RowExample] = field(default_factory=list)
    changing_examples: list[RowExample] = field(default_factory=list)
    groups: list[GroupDifference] = field(default_factory=list)
    source_checksum: str = ""  # empty where only rows were counted
    target_checksum: str = ""

    @property
    def differs(self) -> bool:
        return bool(self.missing or self.extra or self.changed)


@dataclass(frozen=True)
class VerifiedTable:
    name: str
    location: str
    exists: bool
    source_rows: int
    target_rows: int
    missing: int
    extra: int
    changed: int
    of_others: int
    kept: int
    copies: int
    changing: int
    rejected: int  # rows that the plan sets aside, and that are therefore not looked for
    missing_columns: list[str]
    differences: list[PartitionCheck]  # the partitions that differ, or are still changing
    repaired: list[PartitionCheck]  # as they were before the repair
    partitions: Partitions
    notes: list[str]
    has_journal: bool  # false for a table that something else has filled
    checksums: list[PartitionChecksum]
    history: list[PastRun]

    @property
    def differs(self) -> bool:
        return bool(self.missing or self.extra or self.changed or self.missing_columns) or not self.exists


@dataclass(frozen=True)
class VerifyResult:
    scope: Scope
    source: str
    target: str
    quick: bool  # only counts were compared
    equal: bool
    journal_rebuilt: bool
    seconds: float
    tables: list[VerifiedTable]
    notes: list[str]

    @property
    def is_repairable(self) -> bool:
        """Tell whether a repair may be advised, which it must not be for a table of someone else's."""
        return all(table.has_journal or not table.exists for table in self.tables if table.differs)

    @property
    def exit_code(self) -> int:
        return 0 if self.equal else 4
