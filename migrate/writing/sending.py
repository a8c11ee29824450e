"""A batch is uploaded, granted, inserted and committed here, on one of several connections."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from queue import Empty, LifoQueue

import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.target import Target, Ticket, Writer
from ddbmigrate.journal.records import Advance
from ddbmigrate.mappings.design import Key, TableDesign
from ddbmigrate.mappings.errors import (
    BatchTooLarge,
    CountMismatch,
    MigrateError,
    OutcomeUnknown,
    TransientError,
)
from ddbmigrate.mappings.partitions import distinct_keys
from ddbmigrate.pipeline.findings import Finding
from ddbmigrate.pipeline.table_plan import scope_at
from ddbmigrate.writing.coordinator import Coordinator
from ddbmigrate.writing.insert_timer import InsertTimer

_RECHECK_SECONDS = 60
# Takes an upload's ticket, and whether the target's count must be checked. Returns the count for the guard.
Grant = Callable[[Ticket, bool], int | None]


class Step(Struct, frozen=True):
    """A step is some rows read for a scope, with the progress that their landing makes."""

    rows: pa.RecordBatch | None
    advances: tuple[Advance, ...]
    findings: Sequence[Finding] = ()

    @property
    def progress(self) -> int:
        """Return the number of rows that this step adds to the run's progress."""
        return sum(advance.read or advance.written for advance in self.advances)


class _Connection(Struct):
    writer: Writer
    opened: float | None = None  # when its first upload had arrived


class Writers:
    """This pool keeps connections beyond a task, since a small scope takes less time than a login."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self.timer = InsertTimer()
        self._idle: LifoQueue[_Connection] = LifoQueue()
        self.largest_batch: int | None = None  # in bytes, once the target has refused a larger one
        # When the count of each scope, or of a partition within it, was last confirmed.
        self.checked: defaultdict[tuple[str, Key | None], dict[Key | None, float]] = defaultdict(dict)

    def __reduce__(self) -> tuple[type, tuple[Target]]:
        return Writers, (self._target,)

    @contextmanager
    def borrow(self) -> Iterator[_Connection]:
        try:
            connection = self._idle.get_nowait()
        except Empty:
            connection = _Connection(self._target.writer())
        try:
            yield connection
        except BaseException:
            connection.writer.close()
            raise
        self._idle.put(connection)

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().writer.close()


class Sender(Struct):
    """This sends the batches of one try at a scope."""

    design: TableDesign
    key: Key | None
    coordinator: Coordinator
    writers: Writers
    has_landed_rows: bool = False
    failed_bytes: int = 0  # of the largest batch whose insert failed

    def send(
        self,
        rows: pa.RecordBatch,
        grant: Grant,
        after: Iterable[Future[None]] = (),
        partitions: Sequence[Key | None] = (None,),
    ) -> None:
        """Upload the rows at once, and insert them when the batches `after` have landed.

        A count costs more the larger it is. So it is checked only at the start, once a minute, and on a
        connection that is newer than the last check: a server that restarted may have lost rows.
        """
        design, scope = self.design, scope_at(self.design, self.key)
        for number, level in enumerate(design.levels):
            if level.kind == "VALUE":
                keys = [self.key] if number == scope.level else distinct_keys(rows, design, number)
                if missing := [
                    key for key in keys if key is not None and key not in design.levels[number].values
                ]:
                    design = self.design = self.coordinator.add_partitions(number, missing)
        with self.writers.borrow() as connection:
            ticket = connection.writer.upload(design, scope, rows)
            opened = connection.opened = connection.opened or time.monotonic()
            for earlier in after:
                earlier.result()
            checked, started = self.writers.checked[design.name, self.key], time.monotonic()
            since = max(opened, started - _RECHECK_SECONDS)
            must_check = any(checked.get(key, -math.inf) < since for key in partitions)
            rows_before = grant(ticket, must_check)
            size, granted = rows.nbytes, [(self.coordinator, self.key, ticket)]
            try:
                with recording_failure(granted), self.writers.timer.inserting(size):
                    stored = connection.writer.insert(ticket, rows_before)
            except MigrateError:
                self.failed_bytes = max(self.failed_bytes, size)
                raise
            self.coordinator.commit(self.key, ticket, stored)
        checked.update(dict.fromkeys(partitions, started) if must_check else {})
        self.has_landed_rows = True


@contextmanager
def recording_failure(granted: Sequence[tuple[Coordinator, Key | None, Ticket]]) -> Iterator[None]:
    """Record what an error of the block's insert says about these batches."""
    try:
        yield
    except (TransientError, BatchTooLarge, CountMismatch, OutcomeUnknown) as error:
        for coordinator, key, ticket in granted:
            if not isinstance(error, OutcomeUnknown):
                coordinator.withdraw(key, ticket)
            elif error.learnt:
                coordinator.amend(key, ticket, ticket | error.learnt)
        raise


class InFlight:
    """These are the batches that are on their way, each on a thread of its own."""

    def __init__(self, most: int, counts_reader: bool) -> None:
        """With `counts_reader`, no more than `most` threads work at once, the calling one included."""
        self._most, self._counts_reader = most, counts_reader
        self._pool = ThreadPoolExecutor(most, thread_name_prefix="ddbmigrate")
        self.futures: list[Future[None]] = []

    def __enter__(self) -> "InFlight":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """Wait for all batches, so that none asks for a grant in the next try. Raise the gravest error."""
        self._pool.shutdown()
        errors = [each for each in (*(future.exception() for future in self.futures), error) if each]
        if errors and (gravest := min(errors, key=_mildness)) is not error:
            raise gravest

    @property
    def has_room(self) -> bool:
        return len(self.futures) < self._most

    @property
    def lets_read(self) -> bool:
        return self.has_room or not self._counts_reader

    def start(self, send: Callable[[], None]) -> Future[None]:
        self.futures.append(self._pool.submit(send))
        return self.futures[-1]

    def landed(self, *, waits: bool) -> list[Future[None]]:
        """Return the batches that have landed since the last call, or raise the error of one that failed."""
        done = wait(self.futures, None if waits else 0, FIRST_COMPLETED).done
        for future in done:
            future.result()
        self.futures = [future for future in self.futures if future not in done]
        return list(done)


def is_too_large(error: BaseException) -> bool:
    return isinstance(error, BatchTooLarge) or (isinstance(error, OutcomeUnknown) and error.may_be_too_large)


def _mildness(error: BaseException) -> int:
    return 1 if is_too_large(error) else 2 if isinstance(error, TransientError | OutcomeUnknown) else 0
