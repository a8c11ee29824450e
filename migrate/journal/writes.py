"""This records a table's pending writes, how far each has got, and which are confirmed."""

import json
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.msgpack import encode

from ddbmigrate.journal.records import Advance, Ahead, PendingWrite
from ddbmigrate.journal.slices import count_rows
from ddbmigrate.journal.table_journal import TableJournal
from ddbmigrate.mappings.design import Key
from ddbmigrate.pipeline.conversion import Rejects, Tally
from ddbmigrate.pipeline.spill import SpillBlock

_CONFIRMED = "table_id = ? AND is_done AND written_at ISNULL"


class NewWrite(NamedTuple):
    """These are a slice's rows in one scope: spilled blocks, a range to read, or rows that are there."""

    slice_id: int | None
    key: Key | None
    blocks: Sequence[SpillBlock] | None = None
    start: int = 0
    stop: int | None = None
    written: int | None = None


def add_writes(journal: TableJournal, writes: Sequence[NewWrite]) -> None:
    if not writes:
        return
    table_id, keys = journal.id_to_write(), {key: json.dumps(key) for key in {each.key for each in writes}}
    journal.database.execute_each(
        "INSERT INTO shares (table_id, part, key, pieces, position, start, stop, written, is_done)"
        " VALUES (?1, ?2, ?3, ?4, ?5, ?5, ?6, coalesce(?7, 0), ?7 NOTNULL)",
        (
            (table_id, slice_id, keys[key], None if blocks is None else encode(blocks), *rest)
            for slice_id, key, blocks, *rest in writes
        ),
    )


def save_written(journal: TableJournal, rows: Mapping[int, int]) -> None:
    journal.database.execute_each("UPDATE shares SET written = ?2 WHERE id = ?1", rows.items())


def remove_writes(journal: TableJournal, writes: Iterable[PendingWrite]) -> None:
    journal.database.execute_each("DELETE FROM shares WHERE id = ?", ((write.id,) for write in writes))


def save_advances(journal: TableJournal, advances: Sequence[Advance]) -> None:
    now = time.time()
    journal.database.execute_each(
        "UPDATE shares SET position = coalesce(?, position), written = written + ?, is_done = ?,"
        " written_at = ? WHERE id = ?",
        ((step.position, step.written, step.is_done, now, step.write_id) for step in advances),
    )
    for advance in advances:
        if advance.ahead:
            _add_ahead(journal, advance.write_id, advance.ahead)
        if advance.read:
            ((slice_id,),) = journal.execute("SELECT part FROM shares WHERE id = ?", advance.write_id)
            count_rows(journal, slice_id, Tally(advance.read, advance.filtered, list(advance.rejects)))
    journal.execute("UPDATE tables SET updated = ? WHERE id = ?", now, journal.id_to_write())


def _add_ahead(journal: TableJournal, write_id: int, more: Ahead) -> None:
    ((stored,),) = journal.execute("SELECT ahead FROM shares WHERE id = ?", write_id)
    rows = Counter(dict(journal.decode(stored, Ahead) if stored else ()))
    rows.update(dict(more))
    ahead = tuple((+rows).items())
    journal.execute("UPDATE shares SET ahead = ? WHERE id = ?", encode(ahead) if ahead else None, write_id)


def rewind(journal: TableJournal, writes: Iterable[PendingWrite]) -> None:
    """Have unconfirmed writes made again from their start."""
    for write in writes:
        fresh = "position = start, written = 0, is_done = 0, written_at = NULL, ahead = NULL"
        journal.execute(f"UPDATE shares SET {fresh} WHERE id = ?", write.id)
        if write.blocks is None:
            _uncount(journal, write)


def _uncount(journal: TableJournal, write: PendingWrite) -> None:
    """Take back what a write read of its slice. Other ranges of the slice keep their counts."""
    read, rejected = write.position - write.start, 0
    for id_, stored in journal.execute("SELECT id, record FROM rejects WHERE part = ?", write.slice_id):
        rows = journal.decode(stored, Rejects).rows
        if write.start <= rows[0] < write.position:
            rejected += len(rows)
            journal.execute("DELETE FROM rejects WHERE id = ?", id_)
    journal.execute(
        "UPDATE parts SET read = read - ?, filtered = filtered - ?, rejected = rejected - ? WHERE id = ?",
        *(read, read - write.written + write.rows_ahead - rejected, rejected, write.slice_id),
    )


def confirm_writes(journal: TableJournal, *keys: Key | None) -> None:
    """Record that the finished writes to these scopes, or to all, need never be made again.

    They are folded into one for each slice and scope, so that the journal does not grow with each pass.
    """
    finished = "table_id = ? AND is_done AND written_at NOTNULL AND key = coalesce(?, key)"
    scopes: list[str | None] = [json.dumps(key) for key in keys]
    for key in scopes or [None]:
        journal.execute(f"DELETE FROM shares WHERE part ISNULL AND {finished}", journal.id, key)
        journal.execute(
            f"UPDATE shares SET pieces = NULL, written_at = NULL WHERE {finished}", journal.id, key
        )
    many = f"SELECT part, key, sum(written) FROM shares WHERE {_CONFIRMED} GROUP BY 1, 2 HAVING count() > 1"
    for slice_id, key, rows in () if keys else journal.execute(many, journal.id):
        journal.execute(
            f"DELETE FROM shares WHERE {_CONFIRMED} AND part = ? AND key = ?", journal.id, slice_id, key
        )
        add_writes(journal, [NewWrite(slice_id, json.loads(key), written=rows)])
