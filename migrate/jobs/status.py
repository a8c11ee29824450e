"""This reads from a journal how far each of its tables has come."""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from ddbmigrate.connectors.changes import ROUND_ENDED
from ddbmigrate.journal.database import FILE_NAME, Journal
from ddbmigrate.journal.in_target import incoming_name
from ddbmigrate.journal.records import TableRecord
from ddbmigrate.journal.rejects_file import rejects_path
from ddbmigrate.journal.slices import row_totals
from ddbmigrate.journal.table_journal import TableJournal
from ddbmigrate.mappings.units import moment_text
from ddbmigrate.results.status import TableStatus


def statuses_in(folder: Path) -> Iterator[TableStatus]:
    with closing(Journal(folder / FILE_NAME, folder, "")) as journal:
        for place, name in journal.table_names():
            journal.place = place
            with journal.snapshot():
                if record := (own := TableJournal(journal, name)).record():
                    overwrite = TableJournal(journal, incoming_name(name))
                    if not _stands_in(overwrite):
                        yield _table(own, record)


def _stands_in(journal: TableJournal) -> bool:
    """Tell whether this is an overwrite that is listed in the old table's place, since that is not in use."""
    record = journal.record()
    if not (record and record.replaces):
        return False
    old = TableJournal(journal.database, record.replaces.name)
    return old.record() is None or old.updated() <= journal.updated()


def _table(journal: TableJournal, record: TableRecord) -> TableStatus:
    slices, writes = {each.id: each for each in journal.slices()}, journal.writes()
    left = [write for write in writes if not write.is_done]
    pending_keys = {write.key for write in left}
    name = record.replaces.name if record.replaces and _stands_in(journal) else record.design.name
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
        "running" if journal.database.holder(name) else at_rest,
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
