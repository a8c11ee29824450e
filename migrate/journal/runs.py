"""This keeps each table's history of runs in the journal."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from msgspec.msgpack import encode

from ddbmigrate.journal.database import Journal
from ddbmigrate.journal.records import RunRecord
from ddbmigrate.journal.table_journal import TableJournal
from ddbmigrate.mappings.errors import MigrateError


@contextmanager
def entering_run(
    database: Journal, run: RunRecord, ended: Callable[[BaseException | None], RunRecord]
) -> Iterator[None]:
    """Enter a run in the history of each table as the block first changes it, and then say how it ended."""
    entry, failure = encode(run), None
    database.open_run, database.entered = entry, set()
    try:
        yield
    except BaseException as error:
        failure = error
        raise
    finally:
        database.open_run = None
        with suppress(MigrateError):  # the entry then reads as that of a killed run
            if database.entered:
                database.execute("UPDATE runs SET record = ? WHERE record = ?", encode(ended(failure)), entry)


def read_runs(journal: TableJournal, last: int = -1) -> list[RunRecord]:
    """Return the table's history in order, or only so many of its last entries."""
    rows = journal.execute(
        "SELECT record FROM runs WHERE table_id = ? ORDER BY id DESC LIMIT ?", journal.id, last
    )
    return [journal.decode(stored, RunRecord) for (stored,) in reversed(rows)]


def save_runs(journal: TableJournal, runs: Sequence[RunRecord], replaced: int) -> None:
    """Put these entries in place of so many at the end of the table's history."""
    with journal.transaction():
        last = "SELECT id FROM runs WHERE table_id = ? ORDER BY id DESC LIMIT ?"
        journal.execute(f"DELETE FROM runs WHERE id IN ({last})", journal.id_to_write(), replaced)
        for run in runs:
            journal.execute("INSERT INTO runs VALUES (NULL, ?, ?)", journal.id, encode(run))
