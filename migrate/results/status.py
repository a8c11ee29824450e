"""`status` returns these records."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class TableStatus:
    name: str
    target: str
    sources: list[str]
    mode: str
    state: str  # "done", "partial" under a filter, "running", "interrupted", or "stopped" in a sync
    read: int
    loaded: int
    rejected: int
    filtered: int
    pending: int  # rows known to be left; slices that are not sorted yet come on top
    partitions_done: int
    partitions_pending: int
    batches_in_doubt: int
    rejects_file: str | None
    updated: str
    position: str | None  # of a sync
    lag_seconds: float | None  # the target has every change of the source that is older than this
    error: str | None
    left_out: int  # rows of the partitions that a filter has skipped, as far as they were counted
    slices_left_out: list[str]
    round_ended: str | None = None  # when a sync last finished checking every row for changes
    source_tables: tuple[str, ...] = ()


@dataclass(frozen=True)
class StatusResult:
    tables: list[TableStatus]
    not_begun: list[str] = field(default_factory=list)  # tables that the plan names, if one was given
    exit_code = 0
