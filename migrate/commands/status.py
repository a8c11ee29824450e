"""`status` shows what the journals say is done, pending and rejected. It reads nothing else."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from platformdirs import user_state_path

from ddbmigrate.commands.calling import command
from ddbmigrate.connectors.access import Access, without_secrets
from ddbmigrate.connectors.changes import ROUND_ENDED
from ddbmigrate.connectors.registry import open_target
from ddbmigrate.journal.database import FILE_NAME, Journal
from ddbmigrate.journal.records import TableRecord
from ddbmigrate.journal.rejects_file import rejects_path
from ddbmigrate.journal.slices import row_totals
from ddbmigrate.journal.table_journal import TableJournal
from ddbmigrate.mappings.errors import StateError
from ddbmigrate.mappings.units import moment_text
from ddbmigrate.options import Location
from ddbmigrate.planfile.addresses import is_plan_file
from ddbmigrate.planfile.merging import is_pattern
from ddbmigrate.planfile.reading import read_plan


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


@command
def status(target: Location | None = None, *, state: Location | None = None) -> StatusResult:
    """Report what is done, pending and rejected for a target, which may also be given as a plan file.

    With neither argument, it covers this user's servers and the stages in or right below this folder.
    """
    planned: list[str] = []
    if target is not None and is_plan_file(Path(target)):
        plan = read_plan(Path(target))
        named = (name for name in plan.tables or () if not is_pattern(name))
        is_excluded = Access(exclude=plan.exclude or ()).excludes
        target, planned = plan.target, [name for name in named if not is_excluded(name)]
    if state is not None:
        folders = [Path(state).expanduser()]
    elif target is not None:
        with closing(open_target(target, Access())) as opened:
            folders = [opened.state_folder]
    else:
        folders = sorted({path.parent for path in _known_journals()})
    if (state or target) and not (folders[0] / FILE_NAME).exists():
        remedy = "Check the address, and give --state if the load had it."
        raise StateError("no load has been recorded here", without_secrets(str(state or target)), remedy)
    tables = [table for folder in folders for table in _tables(folder)]
    begun = {name for table in tables for name in table.source_tables}
    return StatusResult(tables, [name for name in planned if name not in begun])


def _known_journals() -> Iterator[Path]:
    """Yield the journals of servers, and those of stages in or right below the working directory."""
    yield from user_state_path("ddbmigrate").glob(f"**/{FILE_NAME}")
    for pattern in ("", "*/"):
        yield from Path.cwd().glob(f"{pattern}_ddbmigrate/{FILE_NAME}")


def _tables(folder: Path) -> Iterator[TableStatus]:
    with closing(Journal(folder / FILE_NAME, folder, "")) as journal:
        for place, name in journal.table_names():
            journal.place = place
            with journal.snapshot():
                if record := (own := TableJournal(journal, name)).record():
                    yield _table(own, record, journal.holders())


def _table(journal: TableJournal, record: TableRecord, holders: dict[str, str]) -> TableStatus:
    slices, writes = {each.id: each for each in journal.slices()}, journal.writes()
    left = [write for write in writes if not write.is_done]
    pending_keys = {write.key for write in left}
    name = (record.replaces or record.design).name
    totals = row_totals(journal)
    positions = list(journal.positions().values())
    current_to = min((p.current_to for p in positions if p.current_to is not None), default=None)
    rounds = [ended for p in positions if (ended := (p.state.get("progress") or {}).get(ROUND_ENDED))]
    error = next((position.error for position in positions if position.error), None)
    loaded = {each.place for each in slices.values()}
    skipped = {
        name: rows
        for place, source in journal.sources().items()
        for name, rows in source.skipped.items()
        if (*place, name) not in loaded
    }
    finished = "partial" if skipped or totals.filtered else "done"
    at_rest = "stopped" if error else finished if record.phase == "done" and not left else "interrupted"
    return TableStatus(
        name,
        record.target,
        list(dict.fromkeys(source for source, _ in journal.sources())),
        record.mode,
        "running" if name.lower() in holders else at_rest,
        *totals,
        sum(w.rows_left(None if w.slice_id is None else slices[w.slice_id].rows) for w in left),
        len({write.key for write in writes} - pending_keys),
        len(pending_keys),
        sum(scope.intent is not None for scope in journal.scopes().values()),
        str(rejects_path(journal)) if totals.rejected and rejects_path(journal).exists() else None,
        moment_text(journal.updated()),
        ", ".join(position.shown for position in positions if position.shown) or None,
        None if current_to is None else max(time.time() - current_to, 0),
        error,
        sum(filter(None, skipped.values())),
        sorted(skipped),
        moment_text(min(rounds)) if rounds else None,
        tuple(dict.fromkeys(name for _, name in journal.sources())),
    )
