"""A scope writer is the task that writes what is left of one scope, in order, until it is done."""

from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path

from msgspec import Struct, structs

from ddbmigrate.connectors.source import BATCH_BYTES
from ddbmigrate.connectors.target import Ticket
from ddbmigrate.connectors.threads import spare_threads
from ddbmigrate.journal.records import Advance, Intent, PendingWrite
from ddbmigrate.mappings.buffers import joined
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.errors import BatchTooLarge, CountMismatch, OutcomeUnknown, TransientError
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.batch_files import lost_rows_error
from ddbmigrate.pipeline.conversion import typed_batches
from ddbmigrate.pipeline.executor import Executor, RateLimit, ahead, log
from ddbmigrate.pipeline.findings import STOPPED_HERE, Finding, stop_if_undecided
from ddbmigrate.pipeline.inputs import SliceRange
from ddbmigrate.pipeline.spill import SpillReader, widened
from ddbmigrate.pipeline.table_plan import TablePlan, scope_name
from ddbmigrate.writing.coordinator import REPAIR, Coordinator
from ddbmigrate.writing.partition_writers import PartitionWriters, without_landed
from ddbmigrate.writing.sending import InFlight, Sender, Step, Writers, is_too_large

_SMALL_BATCH_BYTES = 1 << 18


def _adjacent(writes: Iterable[PendingWrite]) -> Iterator[list[PendingWrite]]:
    """Group the writes whose rows lie side by side in one spilled batch, as those of tiny files do."""
    group: list[PendingWrite] = []
    end = None
    for write in writes:
        block = write.blocks[0] if write.blocks and len(write.blocks) == 1 and not write.written else None
        if group and (block is None or end != (block.file, block.offset, block.start)):
            yield group
            group = []
        group.append(write)
        end = block and (block.file, block.offset, block.start + block.rows)
    if group:
        yield group


class ScopeWriter(Struct):
    plan: TablePlan
    key: Key | None
    ranges: Mapping[int, SliceRange]  # by the id of their record
    folder: Path
    coordinator: Coordinator
    writers: Writers
    executor: Executor
    rate_limit: RateLimit | None
    batch_bytes: int = BATCH_BYTES
    connections: int = 1  # how many batches may be on their way at once
    by_partition: bool = False  # whether they may be inserted side by side; see `partition_writers`
    reads_ahead: bool = False  # for a single connection, when there are more workers than scopes
    joins_writes: bool = True  # whether tiny ones are read together, up to a spilled batch at a time
    superseded: Collection[int] = ()  # the slices without a range whose spilled rows are written too

    def _is_ours(self, write: PendingWrite) -> bool:
        """Tell whether a pending write is this command's, and not one that another left unfinished."""
        if write.slice_id is None or write.slice_id in self.ranges:
            return True
        return bool(write.blocks) and write.slice_id in self.superseded

    def write(self) -> list[Finding]:
        """Write the scope and return its findings.

        Each try starts from the journal, so none repeats a row.
        """
        failures = 0
        while True:
            sender = Sender(self.plan.design, self.key, self.coordinator, self.writers)
            self.batch_bytes = min(self.batch_bytes, self.writers.largest_batch or self.batch_bytes)
            try:
                self._try(sender, list(filter(self._is_ours, self.coordinator.begin(self.key))))
                return self.coordinator.finish(self.key)
            except (BatchTooLarge, TransientError, OutcomeUnknown) as fault:
                self.writers.checked.pop((self.plan.design.name, self.key), None)
                size = min(self.batch_bytes, sender.failed_bytes or self.batch_bytes) // 2
                is_refused = isinstance(fault, BatchTooLarge)
                if is_refused and not size:
                    raise
                # Someone else may have taken the memory for a while, which must not leave us crawling.
                if is_refused or (is_too_large(fault) and (size >= _SMALL_BATCH_BYTES or not failures)):
                    log.warning("a batch was too large for the target; trying %d bytes", size)
                    self.batch_bytes, self.joins_writes = max(size, 1), False
                    self.writers.largest_batch = max(size, _SMALL_BATCH_BYTES)
                if not is_refused:
                    failures = 1 if sender.has_landed_rows else failures + 1
                    self.executor.back_off(fault, failures)
            except CountMismatch as mismatch:
                if mismatch.remedy == REPAIR:
                    raise
                place = scope_name(self.plan.design, self.key)
                problem = f"someone else added or removed rows during the load: {mismatch.problem}"
                raise CountMismatch(problem, f"table {self.plan.design.name}, {place}", REPAIR) from None

    def only_batch(self) -> Step | None:
        """Return all that is left to write as one batch, or None if it makes several or has no rows."""
        with closing(self._batches(list(filter(self._is_ours, self.coordinator.begin(self.key))))) as batches:
            first = list(islice(batches, 2))
        batch = _as_one(first[0]) if len(first) == 1 else None
        return batch if batch and batch.rows is not None else None

    def _try(self, sender: Sender, writes: Sequence[PendingWrite]) -> None:
        own_threads = max(self.connections - 1, self.reads_ahead)
        with spare_threads(own_threads if self.executor.has_set_jobs else 0):  # which no reader may borrow
            self._send_all(sender, writes)

    def _send_all(self, sender: Sender, writes: Sequence[PendingWrite]) -> None:
        if self.by_partition:
            spill = SpillReader(self.folder, self.executor.held)
            steps = (_decided(step) for write in writes for step in self._steps([write], spill))
            PartitionWriters(sender, self.executor, self.connections, self.batch_bytes).write(steps)
        elif self.connections == 1:
            batches = self._batches(writes)
            with closing(ahead(batches) if self.reads_ahead else batches) as batches:
                for batch in batches:
                    self._append(sender, batch, ())
        else:
            with InFlight(self.connections, self.executor.has_set_jobs) as flying:
                for batch in self._batches(writes):
                    flying.landed(waits=not flying.has_room)
                    flying.start(partial(self._append, sender, batch, flying.futures[-1:]))
                    flying.landed(waits=not flying.lets_read)

    def _batches(self, writes: Sequence[PendingWrite]) -> Generator[list[Step]]:
        """Gather small steps into one batch, and let a large one go alone, uncopied."""
        steps: list[Step] = []
        size = 0
        spill = SpillReader(self.folder, self.executor.held)
        joins = self.joins_writes and not self.writers.largest_batch
        for group in _adjacent(writes) if joins else ([write] for write in writes):
            for step in self._steps(group, spill):
                step_size = step.rows.nbytes if step.rows is not None else 0
                if size and step_size > min(self.batch_bytes - size, self.batch_bytes // 4):
                    yield steps
                    steps, size = [], 0
                steps.append(step)
                size += step_size
                if size >= self.batch_bytes // 4:
                    yield steps
                    steps, size = [], 0
        if steps:
            yield steps

    def _steps(self, group: Sequence[PendingWrite], spill: SpillReader) -> Iterable[Step]:
        if len(group) == 1:
            (write,) = group
            steps = self._from_source(write) if write.blocks is None else self._from_spill(write, spill)
            return without_landed(steps, self.plan.design, write.ahead) if write.ahead else steps
        blocks = [block for write in group for block in write.blocks or ()]
        (rows,) = spill.read([structs.replace(blocks[0], rows=sum(block.rows for block in blocks))])
        advances = (
            Advance(s.id, block.rows, block.rows, True) for s, block in zip(group, blocks, strict=True)
        )
        return [Step(widened(rows, self.plan.design), tuple(advances))]

    def _from_source(self, write: PendingWrite) -> Iterator[Step]:
        assert write.slice_id is not None
        slice_range = replace(self.ranges[write.slice_id], start=write.position, stop=write.stop)
        copy = slice_range.input.copy_of(slice_range.slice)
        if copy and (write.position or write.ahead) and not copy.exists():
            raise lost_rows_error(copy)
        position = write.position
        for rows, tally in typed_batches(self.plan, slice_range, self.executor, self.batch_bytes):
            position += tally.read
            advance = Advance(
                write.id, position, rows.num_rows, False, tally.read, tally.filtered, tuple(tally.rejects)
            )
            yield Step(rows, (advance,), tally.findings)
        yield Step(None, (Advance(write.id, position, 0, True),))

    def _from_spill(self, write: PendingWrite, spill: SpillReader) -> Iterator[Step]:
        position = write.position
        total = sum(block.rows for block in write.blocks or ())
        for rows in spill.read(write.blocks or (), position, self.batch_bytes):
            position += rows.num_rows
            advance = Advance(write.id, position, rows.num_rows, position == total)
            yield Step(widened(rows, self.plan.design), (advance,))

    def _append(self, sender: Sender, steps: list[Step], after: Sequence[Future[None]]) -> None:
        """Write a batch once those `after` have landed, so that rows keep their order."""
        batch = _as_one(steps)
        advances, findings = batch.advances, batch.findings
        if (rows := batch.rows) is not None:
            if self.rate_limit:
                self.executor.pause(self.rate_limit.delay_for(len(rows)))

            def grant(ticket: Ticket, must_check: bool) -> int | None:
                rows_before = self.coordinator.grant(self.key, Intent(ticket, len(rows), advances), findings)
                return rows_before if must_check else None

            sender.send(rows, grant, after)
        else:
            for earlier in after:
                earlier.result()
            self.coordinator.pass_over(self.key, advances, findings)
        self.executor.advance(batch.progress)


def _as_one(steps: Sequence[Step]) -> Step:
    findings = [finding for step in steps for finding in step.findings]
    stop_if_undecided(findings, STOPPED_HERE)
    batches = [step.rows for step in steps if step.rows is not None and step.rows.num_rows]
    advances = tuple(advance for step in steps for advance in step.advances)
    return Step(joined(batches) if batches else None, advances, findings)


def _decided(step: Step) -> Step:
    stop_if_undecided(step.findings, STOPPED_HERE)
    return step
