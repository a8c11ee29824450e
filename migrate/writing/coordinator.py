"""This is the only code that grants an insert, records its outcome, or recovers one in doubt.

A worker uploads a batch and asks for a grant. The grant is on disk before the insert is sent, so after any
crash the journal names every batch that may have landed, and the connection that may still land it.
"""

import threading
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from ddbmigrate.connectors.target import Target, Ticket
from ddbmigrate.journal.change import check_reject_limit
from ddbmigrate.journal.records import Advance, Intent, PartitionInsert, PendingWrite, ScopeRecord
from ddbmigrate.journal.removals import removing
from ddbmigrate.journal.table_journal import TableJournal
from ddbmigrate.journal.writes import save_advances
from ddbmigrate.mappings.design import Key, TableDesign
from ddbmigrate.mappings.errors import CountMismatch, TargetError
from ddbmigrate.pipeline import batch_files
from ddbmigrate.pipeline.executor import log
from ddbmigrate.pipeline.findings import Finding, add_up
from ddbmigrate.pipeline.table_plan import inner_level, scope_at, scope_name

REPAIR = (
    "Run `ddbmigrate verify` with the same source and target to see what differs, and `--repair` to mend it."
)
_NO_INTENT = Intent({}, 0, ())


class Coordinator:
    """This coordinates one table. Each scope has one task at a time, and each partition one grant."""

    def __init__(
        self,
        journal: TableJournal,
        target: Target,
        design: TableDesign,
        *,
        keys_are_new: bool = False,
        max_rejects: int | None = None,
    ) -> None:
        """Pass `keys_are_new` if an engine with a key has nothing to merge among the rows to write."""
        self._journal = journal
        self._target = target
        self.keys_are_new = keys_are_new
        self._max_rejects = max_rejects
        self._partitions_lock = threading.Lock()
        self._offered: dict[Key | None, Sequence[Finding]] = {}  # of each scope's latest batch
        self._counting = threading.Lock()
        self._partition_rows: dict[Key | None, Counter[Key]] = {}  # of the scopes written by partition
        self._findings: dict[Key | None, list[Finding]] = {}
        self.design = design

    def begin(self, key: Key | None) -> list[PendingWrite]:
        """Bring a scope to a known state, and list what is left to write to it."""
        self._partition_rows.pop(key, None)
        if (record := self.recover(key)).must_clear:
            scope, deletion = scope_at(self.design, key), record.deletion
            left = deletion.rows_left if deletion else 0
            with removing(self._journal, self._target, key) as announce:
                if (rows := self._target.count(self.design, scope)) not in (left, record.rows):
                    problem = (
                        f"it held {record.rows:,} rows when it was to be cleared, and holds {rows:,} now"
                    )
                    raise CountMismatch(problem, self._place(key), REPAIR)
                if deletion:
                    self._target.delete(self.design, scope, batch_files.decode(deletion.keys).data, announce)
                else:
                    self._target.clear(self.design, scope, announce)
            with self._journal.transaction(durable=True):
                self._journal.save_scope(key, replace(record, rows=left, must_clear=False, deletion=None))
        return self._journal.pending_writes(key)

    def add_partitions(self, level: int, keys: Sequence[Key]) -> TableDesign:
        """Add missing partitions, one call at a time, since the server can fail concurrent additions."""
        with self._partitions_lock:
            if missing := sorted(set(keys) - set(self.design.levels[level].values)):
                self._target.add_partitions(self.design, level, missing)
                self.design = self.design.with_values(level, missing)
            return self.design

    def finish(self, key: Key | None) -> list[Finding]:
        """Count any rows that are still uncounted, and return the findings of this run's batches."""
        if (record := self._journal.scope(key)).intent:
            self._record(key, self._counted(key, record), ())
        return self._findings.get(key, [])

    def grant(self, key: Key | None, intent: Intent, findings: Sequence[Finding] = ()) -> int | None:
        """Record a batch, and return the number of rows that the scope must hold now, if that is known."""
        self._journal.database.check_claims()
        with self._journal.transaction(durable=True):
            self.check_rejects(intent.advances)
            record = self._journal.scope(key)
            uncounted = (record.intent or _NO_INTENT).uncounted
            intent = replace(intent, rows=intent.rows + uncounted, uncounted=uncounted)
            self._journal.save_scope(key, replace(record, intent=intent))
        self._offered[key] = findings
        return None if uncounted else record.rows

    def grant_partitions(self, key: Key | None, insert: PartitionInsert, must_check: bool) -> None:
        """Record a batch for partitions that have no other in flight."""
        self._journal.database.check_claims()
        with self._counting:
            if is_first := key not in self._partition_rows:
                found, expected = self._count_partitions(key), self._journal.scope(key).rows
                self._check_count(found.total(), expected)
                self._partition_rows[key] = found
        if self.keys_are_new or not self.design.merge_key:
            rows_before = sum(self._partition_rows[key][each] for each in insert.keys)
            if must_check and not is_first:
                self._check_count(self._count_partitions(key, insert.keys).total(), rows_before)
            insert = replace(insert, rows_before=rows_before)
        with self._journal.transaction(durable=True):
            record = self._journal.scope(key)
            old = record.intent or _NO_INTENT
            intent = _intent_of([*old.inserts, insert], old.uncounted)
            self._journal.save_scope(key, replace(record, intent=intent))

    def _count_partitions(self, key: Key | None, only: Sequence[Key] = ()) -> Counter[Key]:
        design = self.design
        counts = self._target.counts(design, inner_level(design), scope_at(design, key), only)
        return Counter({scope.key: rows for scope, rows in counts.items() if scope.key is not None})

    def _check_count(self, rows: int, expected: int) -> None:
        if rows != expected:
            raise CountMismatch(f"the target holds {rows:,} rows where {expected:,} were expected")

    def commit(self, key: Key | None, ticket: Ticket, stored: int) -> None:
        try:
            self._target.commit(ticket)
        except CountMismatch:
            self.withdraw(key, ticket)
            raise
        self.confirm(key, ticket, stored)

    def confirm(self, key: Key | None, ticket: Ticket, stored: int) -> None:
        """Record that a batch is committed, and that the target says it stored so many rows."""
        record = self._journal.scope(key)
        intent = record.intent
        assert intent is not None
        if intent.inserts:
            self._commit_partitions(
                key, next(each for each in intent.inserts if each.ticket == ticket), stored
            )
            return
        if self.design.merge_key and not (self.keys_are_new and stored == intent.rows):
            # What an insert returns where rows merge is not documented. Counting each time the scope may have
            # grown by half keeps the cost of all counts in proportion to its size.
            is_due = self.keys_are_new or 2 * intent.rows >= record.rows
            record = (
                self._counted(key, record) if is_due else replace(record, intent=_intent_of((), intent.rows))
            )
        else:
            self._check_kept(key, intent.rows, stored)
            record = replace(record, rows=record.rows + stored, intent=None)
        self._record(key, record, intent.advances)
        log.info("%s: wrote %d rows", self._place(key), intent.rows - intent.uncounted)

    def _commit_partitions(self, key: Key | None, insert: PartitionInsert, stored: int) -> None:
        """Record a batch of some partitions. Where its rows may have merged, `finish` counts them."""
        if insert.rows_before is None:
            stored = 0
        else:
            if self.design.merge_key and stored != insert.rows:
                stored = self._count_partitions(key, insert.keys).total() - insert.rows_before
            self._check_kept(key, insert.rows, stored)
        with self._journal.transaction():
            record = _without(self._journal.scope(key), insert.ticket, insert.rows - stored)
            self._journal.save_scope(key, replace(record, rows=record.rows + stored))
            save_advances(self._journal, insert.advances)
            for advance in insert.advances:
                self._partition_rows[key].update(dict(advance.ahead))
        log.info("%s: wrote %d rows", self._place(key), insert.rows)

    def _counted(self, key: Key | None, record: ScopeRecord) -> ScopeRecord:
        """Return the record of a scope whose rows merge, once all that was granted has landed."""
        assert record.intent
        rows = self._target.count(self.design, scope_at(self.design, key))
        if self.keys_are_new or not max(record.rows, 1) <= rows <= record.rows + record.intent.rows:
            self._check_kept(key, record.intent.rows, rows - record.rows)
        return replace(record, rows=rows, intent=None)

    def _check_kept(self, key: Key | None, sent: int, kept: int) -> None:
        if kept != sent:
            raise TargetError(
                f"{sent:,} rows were sent, and the target kept {kept:,}", self._place(key), REPAIR
            )

    def withdraw(self, key: Key | None, ticket: Ticket) -> None:
        """Forget a grant whose batch is certain not to have landed."""
        with self._journal.transaction(durable=True):
            self._journal.save_scope(key, _without(self._journal.scope(key), ticket))

    def amend(self, key: Key | None, ticket: Ticket, better: Ticket) -> None:
        """Note what a writer has learnt of a batch in doubt, which may spare the fence some work."""
        with self._journal.transaction():
            record = self._journal.scope(key)
            intent = record.intent
            assert intent is not None
            inserts = tuple(
                replace(each, ticket=better) if each.ticket == ticket else each for each in intent.inserts
            )
            intent = replace(intent, ticket=intent.ticket and better, inserts=inserts)
            self._journal.save_scope(key, replace(record, intent=intent))

    def pass_over(
        self, key: Key | None, advances: Sequence[Advance], findings: Sequence[Finding] = ()
    ) -> None:
        """Record progress over source rows that leave nothing to write."""
        self._offered[key] = findings
        with self._journal.transaction():
            self.check_rejects(advances)
            self._record(key, self._journal.scope(key), advances)

    def recover(self, key: Key | None) -> ScopeRecord:
        """Find out what became of the batches that were granted and never confirmed. Return the record."""
        record = self._journal.scope(key)
        intent = record.intent
        if intent is None:
            return record
        for ticket in intent.tickets:
            self._target.fence(ticket)
        if known := [(each, each.rows_before) for each in intent.inserts if each.rows_before is not None]:
            counts = self._count_partitions(key)
            gains = [(each, sum(counts[k] for k in each.keys) - before) for each, before in known]
            advances = [advance for each, gain in gains if gain for advance in each.advances]
            rows = counts.total()
            is_explained = all(gain in (0, each.rows) for each, gain in gains)
            is_explained &= rows == record.rows + sum(gain for _, gain in gains)
        else:
            rows = self._target.count(self.design, scope_at(self.design, key))
            landed = rows == record.rows + intent.rows
            advances = list(intent.advances) if landed else []
            # Where rows merge, a count cannot tell; but there a second copy of the batch changes nothing.
            merged = bool(self.design.merge_key) and record.rows <= rows < record.rows + intent.rows
            is_explained = landed or merged or rows == record.rows
        if not is_explained:
            raise CountMismatch(
                f"it holds {rows:,} rows after an interrupted write of {intent.rows:,} to {record.rows:,}: "
                "the write landed in part, rows were lost, or someone else wrote",
                self._place(key),
                REPAIR,
            )
        if intent.tickets:
            log.warning("%s: a batch in doubt had %slanded", self._place(key), "" if advances else "not ")
        self._record(key, record := replace(record, rows=rows, intent=None), advances)
        return record

    def _record(self, key: Key | None, record: ScopeRecord, advances: Sequence[Advance]) -> None:
        with self._journal.transaction():
            self._journal.save_scope(key, record)
            save_advances(self._journal, advances)
        if (offered := self._offered.pop(key, ())) and advances:
            self._findings[key] = add_up([*self._findings.get(key, ()), *offered])

    def check_rejects(self, advances: Sequence[Advance]) -> None:
        more = sum(len(rejects.rows) for advance in advances for rejects in advance.rejects)
        check_reject_limit(self._journal, more, self._max_rejects)

    def _place(self, key: Key | None) -> str:
        return f"table {self.design.name}, {scope_name(self.design, key)}"


def _intent_of(inserts: Sequence[PartitionInsert], uncounted: int) -> Intent | None:
    rows = uncounted + sum(each.rows for each in inserts)
    return Intent({}, rows, (), tuple(inserts), uncounted) if rows else None


def _without(record: ScopeRecord, ticket: Ticket, more_uncounted: int = 0) -> ScopeRecord:
    assert record.intent
    others = [each for each in record.intent.inserts if each.ticket != ticket]
    return replace(record, intent=_intent_of(others, record.intent.uncounted + more_uncounted))
