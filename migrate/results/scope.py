"""These records say what a command covered and what it left out, so that its verdict claims no more."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class AcceptedChange:
    column: str | None
    kind: str
    problem: str
    effect: str
    count: int


@dataclass(frozen=True)
class TableScope:
    name: str  # in the source
    where: str | None
    rows: int | None  # those that are covered; None where only reading would tell
    rows_in_source: int | None  # None where those that are left out were not counted
    slices: int  # the source's partitions or files that are covered
    slices_left_out: list[str]
    columns: list[str]
    columns_left_out: list[str]
    rules: list[str]  # every rule that renames, adds or changes a column
    changed_columns: list[str]  # those of the source whose values a rule changes
    accepted: list[AcceptedChange] = field(default_factory=list)
    filtered: int = 0
    rejected: int = 0
    kept: int | None = 0  # rows that only the target still has, by a decision; None where not counted
    of_others: int = 0
    limits: list[str] = field(default_factory=list)  # anything else that narrows it


@dataclass(frozen=True)
class Scope:
    qualifications: list[str]  # each way in which it is less than the whole source, unchanged
    tables: list[TableScope]
    tables_left_out: dict[str, str]  # with the reason
    rows: int | None
    rows_in_source: int | None
    plan_hash: str  # SHA-256 of the source, the target and every setting, from the plan file or options
    plan_file: str | None
    plan_file_hash: str | None  # SHA-256 of its bytes
    versions: dict[str, str]

    @property
    def rows_text(self) -> str:
        """Return the covered rows as a share of the source's, such as "335 of 4,000"."""
        if self.rows is None:
            return "not known"
        is_share = self.rows_in_source not in (None, self.rows)
        return f"{self.rows:,} of {self.rows_in_source:,}" if is_share else f"{self.rows:,}"
