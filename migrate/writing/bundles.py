"""Small scopes of many tables are written as a bundle, with one upload, one grant and one request.

Each scope still has its own guard, transaction and record in the journal. So whatever goes wrong, the scopes'
own writers find out which batches landed, and go on one by one.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from msgspec import Struct, field

from ddbmigrate.connectors.target import Target, Upload
from ddbmigrate.journal.database import Journal
from ddbmigrate.journal.records import Intent
from ddbmigrate.mappings.errors import BatchTooLarge, CountMismatch, OutcomeUnknown, TransientError
from ddbmigrate.pipeline.findings import Finding
from ddbmigrate.pipeline.inputs import SMALL_BYTES
from ddbmigrate.pipeline.table_plan import scope_at, scope_level
from ddbmigrate.writing.scope_writer import ScopeWriter
from ddbmigrate.writing.sending import Step, recording_failure

MOST_SCOPES = 50


def suits_a_bundle(writer: ScopeWriter, rows: int) -> bool:
    """Tell whether a scope with so many rows left is small, and needs no other request than its insert."""
    design = writer.plan.design
    inner = [level for number, level in enumerate(design.levels) if number != scope_level(design)]
    return (
        0 < rows * writer.plan.row_bytes <= min(SMALL_BYTES, writer.batch_bytes // MOST_SCOPES)
        and (writer.coordinator.keys_are_new or not design.merge_key)
        and not any(level.kind == "VALUE" for level in inner)
    )


class Bundler(Struct, frozen=True):
    """This writes bundles on several threads. They run Python code one at a time, which is the quickest."""

    target: Target
    journal: Journal
    _turn: threading.Lock = field(default_factory=threading.Lock)

    def write(self, scopes: Sequence[ScopeWriter]) -> list[list[Finding]]:
        """Write the scopes, and return the findings of each."""
        found: dict[int, list[Finding]] = {}
        try:
            # A scope's own writer meets these errors again, and names the place.
            with suppress(BatchTooLarge, CountMismatch), self._turn:
                scopes[0].executor.pause(0)
                batches = {n: batch for n, scope in enumerate(scopes) if (batch := scope.only_batch())}
                if batches:
                    self._send([(scopes[n], batch) for n, batch in batches.items()])
                found = {n: scopes[n].coordinator.finish(scopes[n].key) for n in batches}
        except (TransientError, OutcomeUnknown) as fault:
            scopes[0].executor.back_off(fault, 1)
        return [found[n] if n in found else scope.write() for n, scope in enumerate(scopes)]

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        """Let another thread have the turn meanwhile."""
        self._turn.release()
        try:
            yield
        finally:
            self._turn.acquire()

    def _send(self, batches: Sequence[tuple[ScopeWriter, Step]]) -> None:
        journal, (first, _) = self.journal, batches[0]
        uploads = [Upload(s.plan.design, scope_at(s.plan.design, s.key), batch.rows) for s, batch in batches]
        with ExitStack() as borrowed:
            writer = borrowed.enter_context(first.writers.borrow()).writer
            tickets = writer.upload_each(uploads)
            granted = [(s.coordinator, s.key, each) for (s, _), each in zip(batches, tickets, strict=True)]
            journal.check_claims()
            with journal.transaction(durable=True):
                rows_before = [
                    coordinator.grant(key, Intent(ticket, len(b.rows or ()), b.advances), b.findings)
                    for (coordinator, key, ticket), (_, b) in zip(granted, batches, strict=True)
                ]
            # The connection goes back before the wait for a turn, or each bundle would log in anew.
            with recording_failure(granted), self._waiting(), borrowed:
                stored = writer.insert_each(tickets, rows_before)
                self.target.commit(*tickets)
        with journal.transaction():
            for (coordinator, key, ticket), rows in zip(granted, stored, strict=True):
                coordinator.confirm(key, ticket, rows)
        first.executor.advance(sum(batch.progress for _, batch in batches))
