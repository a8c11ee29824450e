"""This stores a table's slice records, and counts the rows that were read from each."""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import structs
from msgspec.msgpack import encode

from ddbmigrate.journal.records import SliceDetails, SliceRecord
from ddbmigrate.journal.table_journal import NO_DETAILS, SLICE_COLUMNS, TableJournal
from ddbmigrate.pipeline.conversion import Tally

_TOTALS = """
SELECT sum(rows), sum(min(written, rows - rejected)), sum(rejected), sum(rows - min(taken, rows)) FROM (
    SELECT max(read) AS rows, sum(rejected) AS rejected, sum(read - filtered) AS taken,
        coalesce(sum((SELECT sum(written) FROM shares WHERE part = parts.id)), 0) AS written
    FROM parts WHERE table_id = ?1 AND (?2 ISNULL OR id IN (SELECT value FROM json_each(?2)))
    GROUP BY slice, source, source_table)"""


class Totals(NamedTuple):
    read: int
    loaded: int
    rejected: int
    filtered: int


def add_slices(journal: TableJournal, records: Sequence[SliceRecord]) -> range:
    """Store new records, and return their ids. Call it within a transaction."""
    if not records:
        return range(0)
    table_id = journal.id_to_write()
    journal.database.execute_each(
        f"INSERT INTO parts (table_id, {SLICE_COLUMNS}) VALUES (?{', ?' * 11})",
        (
            (table_id, *values, None if details == NO_DETAILS else encode(details))
            for _, *values, details in map(structs.astuple, records)
        ),
    )
    last = journal.execute("SELECT last_insert_rowid()")[0][0]
    return range(last - len(records) + 1, last + 1)


def remove_slices(journal: TableJournal, ids: Iterable[int]) -> None:
    journal.database.execute_each("DELETE FROM parts WHERE id = ?", [(id_,) for id_ in ids])


def save_extent(journal: TableJournal, record: SliceRecord) -> None:
    statement = "UPDATE parts SET fingerprint = ?, rows = ? WHERE id = ? AND table_id = ?"
    journal.execute(statement, record.fingerprint, record.rows, record.id, journal.id_to_write())


def save_details(journal: TableJournal, slice_id: int, details: SliceDetails) -> None:
    journal.execute("UPDATE parts SET details = ? WHERE id = ?", encode(details), slice_id)


def count_rows(journal: TableJournal, slice_id: int, tally: Tally) -> None:
    """Add rows that were read to a slice's counts, and keep those that were set aside."""
    journal.execute(
        "UPDATE parts SET read = read + ?, filtered = filtered + ?, rejected = rejected + ? WHERE id = ?",
        *(tally.read, tally.filtered, tally.rejected, slice_id),
    )
    for rejects in tally.rejects:
        journal.execute("INSERT INTO rejects (part, record) VALUES (?, ?)", slice_id, encode(rejects))


def withdraw_rejects(journal: TableJournal, slice_id: int) -> None:
    """Make a slice's rejected rows unread, so that they can be counted again."""
    journal.execute("UPDATE parts SET read = read - rejected, rejected = 0 WHERE id = ?", slice_id)
    forget_rejects(journal, slice_id)


def forget_rejects(journal: TableJournal, slice_id: int) -> None:
    """Remove a slice's rejected rows. Their count stays."""
    journal.execute("DELETE FROM rejects WHERE part = ?", slice_id)


def row_totals(journal: TableJournal, chosen: Iterable[int] | None = None) -> Totals:
    """Add up the chosen slices, or all. A slice that was read under several filters counts once."""
    (sums,) = journal.execute(_TOTALS, journal.id, None if chosen is None else json.dumps(list(chosen)))
    return Totals(*(total or 0 for total in sums))


def details_elsewhere(journal: TableJournal, source: str, name: str) -> list[SliceDetails]:
    """Return what the target's other tables have recorded of a slice with this name."""
    rows = journal.execute(
        "SELECT details FROM parts JOIN tables ON table_id = tables.id"
        " WHERE place = ? AND table_id != ? AND source = ? AND slice = ? AND details NOTNULL",
        *(journal.database.place, journal.id, source, name),
    )
    return [journal.decode(stored, SliceDetails) for (stored,) in rows]
