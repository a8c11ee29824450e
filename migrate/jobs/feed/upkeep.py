"""These functions keep a feed's journal small, and in step with a table that others may trim."""

import shutil
from collections.abc import Callable
from pathlib import Path

from ddbmigrate.connectors.disk import sync
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.journal.change import Change, ScopeEdit, enqueue
from ddbmigrate.journal.rejects_file import write_rejects
from ddbmigrate.journal.slices import forget_rejects
from ddbmigrate.journal.table_journal import TableJournal
from ddbmigrate.session import Session
from ddbmigrate.writing.counts import target_counts
from ddbmigrate.writing.recovery import recover

_MOST_REJECT_GROUPS = 100
_MOST_REJECT_BYTES = 4 << 20


def adopt_counts(session: Session, load: TableLoad, note: Callable[[str], None]) -> None:
    """Recover what is in doubt, then go on from what the table holds, since a feed cannot be read again."""
    state = recover(session.target, session.executor, load.state, before_repair=True)
    if state.existing and any(record.intent for record in state.scopes.values()):
        note("the table changed while a batch was in doubt, so that batch may be there twice")
    actual = target_counts(session.target, session.executor, state.existing) if state.existing else {}
    edits = {}
    for key in {*state.scopes, *actual}:
        record, rows = state.scope(key), actual.get(key, 0)
        if rows != record.rows or record.intent:
            edits[key] = ScopeEdit(rows, record.foreign + max(rows - record.rows, 0))
        if rows != record.rows and state.existing and state.record:
            change = "added rows to" if rows > record.rows else "removed rows from"
            note(f"something else has {change} the table; the feed goes on from what is there")
    enqueue(state.journal, Change(scopes=edits))


def archive_rejects(journal: TableJournal) -> None:
    """Once the journal holds many rejected rows, move them to a file named after the first one's number."""
    groups = [rejects for _, rejects in journal.rejects()]
    if len(groups) < _MOST_REJECT_GROUPS and sum(len(g.originals) for g in groups) < _MOST_REJECT_BYTES:
        return
    current = write_rejects(journal)
    assert current is not None
    first = journal.rejected() - sum(len(group.rows) for group in groups) + 1
    with open(current, "rb") as source, open(f"{current[:-4]}.{first:012d}.csv", "wb") as archive:
        shutil.copyfileobj(source, archive)
    sync(Path(archive.name))
    with journal.transaction():
        for record in journal.slices():
            forget_rejects(journal, record.id)
