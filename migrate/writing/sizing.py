"""This decides how many writers a load has and how large their batches are, from the size of the target."""

from collections.abc import Sequence

from msgspec import Struct

from ddbmigrate.connectors.source import BATCH_BYTES
from ddbmigrate.connectors.target import Capacity
from ddbmigrate.journal.records import PendingWrite
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.executor import MAX_DEFAULT_JOBS, Executor
from ddbmigrate.writing.scope_writer import ScopeWriter

_WRITERS_PER_WORKER = 2  # While a worker stores one batch, the next is on its way.
_MEMORY_SHARE = 8  # The batches in flight take at most one part in so many of the server's memory.
_MOST_UPLOADS_IN_ORDER = 3  # One is inserted at a time, so more would only wait.
_MOST_EXTRA_READERS = 8  # Each holds a scope's digests in memory.
_MOST_SMALL_WRITES = 16


class Sizing(Struct, frozen=True):
    writers: int
    batch_bytes: int
    scopes: int
    capacity: Capacity | None
    rows_per_second: float | None
    first_writers: int  # until they wait for the server
    first_batch_bytes: int

    @classmethod
    def of(
        cls, executor: Executor, capacity: Capacity | None, scopes: int, rows_per_second: float | None
    ) -> "Sizing":
        """Choose the number of writers and their batch size for a target.

        Writers mostly wait for the server, so their number follows its workers unless the user set one.
        """
        writers, batch_bytes, largest = executor.jobs, BATCH_BYTES, BATCH_BYTES
        if capacity:
            if not executor.has_set_jobs:
                writers = min(_WRITERS_PER_WORKER * capacity.workers, MAX_DEFAULT_JOBS) * capacity.nodes
            # The writers share the memory that the jobs would have, down to a quarter of a batch each.
            own = max(BATCH_BYTES * executor.jobs // writers, BATCH_BYTES // 4)
            theirs = capacity.memory * capacity.nodes // (_MEMORY_SHARE * writers)
            largest = max(min(BATCH_BYTES, theirs, capacity.batch_bytes), 1)
            batch_bytes = min(own, largest)
        may_grow = executor.is_local and not (rows_per_second or _has_spare(writers, scopes))
        first = (executor.jobs, largest) if may_grow else (writers, batch_bytes)
        return cls(writers, batch_bytes, scopes, capacity, rows_per_second, *first)

    def fit(self, writer: ScopeWriter, writes: Sequence[PendingWrite], rows: int) -> ScopeWriter:
        """Give a scope's writer its batch size and its number of connections, for `rows` rows left."""
        plan, has_spare = writer.plan, _has_spare(self.writers, self.scopes)
        share = self.writers / self.scopes
        connections = int(share) if writer.executor.has_set_jobs else round(share)
        has_spare &= connections > 1
        joins = not self.capacity or self.capacity.batch_bytes >= BATCH_BYTES
        writer = replace(writer, batch_bytes=self.batch_bytes, reads_ahead=has_spare, joins_writes=joins)
        if self.rows_per_second:  # Small batches keep the rate even.
            size = max(min(self.batch_bytes, int(self.rows_per_second * plan.row_bytes)), 1)
            return replace(writer, batch_bytes=size, joins_writes=joins and size == self.batch_bytes)
        size = int(rows * plan.row_bytes)
        # A stage merges a batch while it uploads, so it must by then have all rows that can share a key.
        may_meet = plan.design.merge_key and not (plan.keys_are_unique and writer.coordinator.keys_are_new)
        if not has_spare or size <= self.batch_bytes or (may_meet and not self.capacity):
            return writer
        by_partition = (
            self.capacity is not None
            and len(plan.design.levels) > 1
            and all(write.slice_id for write in writes)
            and len(writes) <= max(_MOST_SMALL_WRITES, _MOST_SMALL_WRITES * size // self.batch_bytes)
        )
        if self.capacity and not by_partition:
            connections = min(connections, _MOST_UPLOADS_IN_ORDER)
        return replace(writer, connections=connections, by_partition=by_partition)


def _has_spare(writers: int, scopes: int) -> bool:
    """Tell whether there are so many writers that a scope can have several."""
    return 3 * scopes <= 2 * writers


def readers_for(executor: Executor, capacity: Capacity | None) -> int:
    """Return how many scopes to compare at once: enough to keep the server's workers busy."""
    if capacity is None or executor.has_set_jobs:
        return executor.jobs
    return max(executor.jobs, min(capacity.workers, _MOST_EXTRA_READERS))
