"""`sync` returns these records."""

from dataclasses import dataclass, field

from ddbmigrate.journal.losses import Loss
from ddbmigrate.pipeline.findings import Finding, UndecidedError
from ddbmigrate.results.history import PastRun
from ddbmigrate.results.scope import Scope
from ddbmigrate.results.tables import WithFindings


@dataclass
class SyncedTable:
    name: str
    method: str  # "first load", "slices", "cursor", "binary log", "reconcile" or "feed"
    written: int = 0  # rows added or replaced; in a dry run, those that would be, as far as is known
    removed: int = 0
    rejected: int = 0
    new: list[str] = field(default_factory=list)  # slices: partitions or files
    rewritten: list[str] = field(default_factory=list)
    grown: list[str] = field(default_factory=list)  # only their new rows were read
    handed_over: list[str] = field(default_factory=list)  # days that now come from the database, not the log
    waiting: list[str] = field(default_factory=list)  # still being written
    vanished: list[str] = field(default_factory=list)
    held: list[str] = field(default_factory=list)  # slices that wait for a decision
    losses: list[Loss] = field(default_factory=list)  # what the source no longer has, and its fate
    position: str | None = None
    lag_seconds: float | None = None  # at the end of the pass, the target had every change older than this
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: str | None = None  # why this table stopped, while the others went on
    exit_code: int = 0
    history: list[PastRun] = field(default_factory=list)

    @property
    def is_undecided(self) -> bool:
        return self.exit_code == UndecidedError.exit_code

    def note_rejects(self, path: str | None) -> None:
        self.exit_code = 5
        self.notes.append(f"rows were set aside, and are listed in {path}")


@dataclass(frozen=True)
class SyncResult(WithFindings):
    scope: Scope | None  # None for a feed
    source: str
    target: str
    dry_run: bool
    seconds: float
    tables: list[SyncedTable]
    notes: list[str]
    left_out: list[str] = field(default_factory=list)  # the notes that name something not brought over

    @property
    def exit_code(self) -> int:
        """Return the gravest code: a failure comes before an undecided finding, and that before rejects."""
        return min((table.exit_code for table in self.tables if table.exit_code), default=0)

    @property
    def has_news(self) -> bool:
        return any(t.written or t.removed or t.handed_over or t.exit_code for t in self.tables)
