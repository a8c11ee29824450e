"""A clear, drop or rename is recorded before it is sent, so that a later run can wait it out."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.msgpack import encode

from ddbmigrate.connectors.target import Announce, Target, Ticket
from ddbmigrate.journal.table_journal import TableJournal
from ddbmigrate.mappings.design import Key


def fence_removals(journal: TableJournal, target: Target, key: str | None = None) -> None:
    """Wait out each clear, drop or rename that was cut off, which could land on rows written after it."""
    own = "FROM removals WHERE place = ? AND name = ? AND key = coalesce(?, key)"
    place = journal.database.place, journal.name
    for found, ticket in journal.execute(f"SELECT key, ticket {own}", *place, key):
        target.fence(journal.decode(ticket, dict))
        journal.execute(f"DELETE {own}", *place, found)


@contextmanager
def removing(journal: TableJournal, target: Target, key: Key | None = None) -> Iterator[Announce]:
    """Record a removal from one scope, or of the table. One that fails stays until it is fenced."""
    place = (journal.database.place, journal.name, json.dumps(key))

    def announce(ticket: Ticket) -> None:
        with journal.transaction(durable=True):
            journal.execute("REPLACE INTO removals VALUES (?, ?, ?, ?)", *place, encode(ticket))

    journal.database.check_claims()
    fence_removals(journal, target, place[2])
    yield announce
    journal.execute("DELETE FROM removals WHERE place = ? AND name = ? AND key = ?", *place)
