"""An executor runs tasks side by side, with progress, retries and a prompt stop."""

import logging
import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Generic, NamedTuple, Protocol, TypeVar, TypeVarTuple

import pyarrow as pa

from ddbmigrate.connectors.access import Workers
from ddbmigrate.connectors.source import Source, SourceTable
from ddbmigrate.connectors.threads import cores, spare_threads
from ddbmigrate.mappings.errors import Interrupted, MigrateError, TransientError

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Arguments = TypeVarTuple("Arguments")

DEFAULT_RETRIES = 8
MAX_DEFAULT_JOBS = 16
MEMORY_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")  # v2, v1
_JOB_BYTES = 384 << 20  # about the most that a job adds to the peak
_KEPT_BYTES = 128 << 20
_READER_BYTES = 96 << 20  # for each job
_FIRST_DELAY_SECONDS = 0.1
_LONGEST_DELAY_SECONDS = 30.0
_SMALL_TASK_SECONDS = 0.05
_SHORTEST_TRIAL_SECONDS = 0.2
_GRACE_SECONDS = 2.0  # for workers to finish a batch; the journal covers those that cannot

log = logging.getLogger("ddbmigrate")
log.addHandler(logging.NullHandler())


class Progress(Protocol):
    def start(self, phase: str, total_rows: int | None) -> None: ...

    def advance(self, rows: int) -> None:
        """Count rows as done. Any thread may call it."""


class Task(NamedTuple, Generic[Outcome]):
    """A task is bulk work that may run on a cluster. `call` holds only what it needs, and may run twice."""

    call: Callable[[], Outcome]
    reads: Collection[tuple[Source, SourceTable]] = ()
    is_small: bool = False  # it has so few rows that its time goes to Python code

    def run(self) -> Outcome:
        outcome = self.call()
        if any(table.reader_bytes > _READER_BYTES for _, table in self.reads):
            pa.default_memory_pool().release_unused()  # or it would keep those huge blocks beside later ones
        return outcome


def default_jobs() -> int:
    """Return one more than the cores, since a worker often waits, or as many as fit a container's memory."""
    jobs = min(cores() + 1, MAX_DEFAULT_JOBS)
    for path in MEMORY_LIMIT_FILES:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            jobs = min(jobs, int(Path(path).read_bytes()) // _JOB_BYTES)
    return max(jobs, 1)


def delay_after(failures: int, longest: float = _LONGEST_DELAY_SECONDS) -> float:
    """Return the seconds to wait before another try. They double with each failure."""
    return min(_FIRST_DELAY_SECONDS * 2.0 ** min(failures - 1, 20), longest) * random.uniform(0.75, 1.25)


class Executor:
    """This runs one command's tasks on threads, since the bulk work releases the interpreter lock.

    `cluster.client.DaskExecutor` sends the bulk tasks to other machines instead.
    """

    is_local = True  # every task runs in this process
    held: "HeldBatches | None" = None  # the sorted rows of the load under way that no spill file has

    def __init__(self, jobs: int | None, retries: int | None, progress: Progress | None) -> None:
        self.jobs, self.has_set_jobs = jobs or default_jobs(), bool(jobs)
        self._retries = retries
        self._progress = progress
        self._halted = threading.Event()
        self.last_fault_time = 0.0
        self.allowance: Allowance | None = Allowance(_KEPT_BYTES)

    @cached_property
    def _scratch(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix="ddbmigrate-", ignore_cleanup_errors=True)

    @property
    def scratch(self) -> Path:
        """Return a folder that every task can reach, and that `close` removes."""
        return Path(self._scratch.name)

    def workers(self) -> AbstractContextManager[Workers | None]:
        """Lend a cluster's workers to the sources of one session."""
        return nullcontext()

    def check_readable(self, address: str) -> None:
        """Raise if the address is a path that some task could not read."""

    def check_shared(self, folder: Path, remedy: str) -> None:
        """Raise if some task could not write in this folder."""

    def close(self) -> None:
        if "_scratch" in vars(self):
            self._scratch.cleanup()

    def start(self, phase: str, total_rows: int | None) -> None:
        log.info("%s (%s rows)", phase, "unknown" if total_rows is None else total_rows)
        if self._progress:
            self._progress.start(phase, total_rows)

    def advance(self, rows: int) -> None:
        """Count rows as done after each batch, and raise if the run has been asked to stop."""
        if self._progress:
            self._progress.advance(rows)
        self.pause(0)

    def pause(self, seconds: float) -> None:
        if self._halted.wait(seconds) if seconds else self._halted.is_set():
            raise Interrupted("stopped")

    def back_off(self, fault: MigrateError, failures: int) -> None:
        """Wait before another try, or give up with the fault."""
        self.last_fault_time = time.time()
        patience = math.ceil(fault.may_last_seconds / _LONGEST_DELAY_SECONDS)
        if failures > (DEFAULT_RETRIES + patience if self._retries is None else self._retries):
            remedy = "Run the same command again when the cause is gone; it continues where it stopped."
            raise type(fault)(
                f"{fault.problem} (tried {failures} times)", fault.where, fault.remedy or remedy
            )
        delay = delay_after(failures)
        log.warning("trying again in about %.1f s: %s", delay, fault.problem)
        self.pause(delay)

    def retrying(self, action: Callable[[*Arguments], Outcome], *arguments: *Arguments) -> Outcome:
        failures = 0
        while True:
            try:
                return action(*arguments)
            except TransientError as fault:
                failures += 1
                self.back_off(fault, failures)

    def making(self, path: Path) -> AbstractContextManager[Path]:
        """Yield the path at which to write this file.

        In a cluster, another run of the task may write it too.
        """
        return nullcontext(path)

    def bulk(self, tasks: Iterable[Task[Outcome]], jobs: int | None = None) -> Iterator[Outcome]:
        """Run bulk tasks as `map` does, but the small ones first and as `map_small` does."""
        tasks = list(tasks)
        small = deque(self.map_small(Task.run, [task for task in tasks if task.is_small]))
        jobs = self.most_readers((table for task in tasks for _, table in task.reads), jobs or self.jobs)
        others = self.map(Task.run, [task for task in tasks if not task.is_small], jobs)
        with closing(others):
            for task in tasks:
                yield small.popleft() if task.is_small else next(others)

    def most_readers(self, tables: Iterable[SourceTable], wanted: int) -> int:
        """Return how many tasks may read at once. One with huge blocks takes the memory of several jobs."""
        largest = max((table.reader_bytes for table in tables), default=0)
        fitting = self.jobs * _READER_BYTES // largest if largest > _READER_BYTES else wanted
        return max(min(fitting, wanted), 1)

    def map_small(self, task: Callable[[Item], Outcome], items: Iterable[Item]) -> Iterator[Outcome]:
        """Run tasks as `map` does, but on this thread for as long as they are short and keep it busy.

        Threads that run Python code only take turns, and each change of turn costs time.
        """
        items, seconds, busy, long_tasks = iter(items), 0.0, 0.0, 0
        for item in items:
            self.pause(0)
            started, cpu_started = time.monotonic(), time.thread_time()
            outcome = task(item)
            taken = time.monotonic() - started
            seconds, busy = seconds + taken, busy + time.thread_time() - cpu_started
            long_tasks = long_tasks + 1 if taken > _SMALL_TASK_SECONDS else 0
            yield outcome
            # One long task may only have imported something.
            if long_tasks > 1 or (seconds > _SHORTEST_TRIAL_SECONDS and busy < seconds / 3):
                yield from self.map(task, items)

    def map(
        self, task: Callable[[Item], Outcome], items: Iterable[Item], jobs: int | None = None
    ) -> Generator[Outcome]:
        """Yield outcomes in the items' order. The first failure stops the other tasks and is raised."""
        failures: list[BaseException] = []

        def guarded(item: Item) -> Outcome:
            try:
                self.pause(0)
                return task(item)
            except BaseException as error:
                failures.append(error)
                self._halted.set()
                raise

        pool = ThreadPoolExecutor(jobs or self.jobs, thread_name_prefix="ddbmigrate")
        pending: deque[Future[Outcome]] = deque()
        items, counted = list(items), ExitStack()
        try:
            # The tasks can borrow only the threads that are left over.
            counted.enter_context(spare_threads(min(len(items), jobs or self.jobs) - 1))
            pending.extend(pool.submit(guarded, item) for item in items)
            while pending:
                while not failures and not wait([pending[0]], timeout=0.2).done:
                    pass
                if failures:
                    raise failures[0]
                yield pending.popleft().result()
        finally:
            counted.close()
            pool.shutdown(wait=False, cancel_futures=True)
            if pending:
                self._halted.set()
                running = [future for future in pending if not future.cancelled()]
                if not wait(running, timeout=_GRACE_SECONDS).not_done:
                    self._halted.clear()

    def map_retrying(
        self, task: Callable[[Item], Outcome], items: Iterable[Item], jobs: int | None = None
    ) -> Iterator[Outcome]:
        """Run tasks that are safe to repeat, and repeat each after a transient error."""
        return self.map(lambda item: self.retrying(task, item), items, jobs)

    def each(self, task: Callable[[Item], object], items: Iterable[Item]) -> None:
        deque(self.map(task, items), maxlen=0)


def ahead(items: Iterator[Item]) -> Generator[Item]:
    """Yield the same items, making each on another thread while the one before is in use.

    No item may be None.
    """
    with ThreadPoolExecutor(1, thread_name_prefix="ddbmigrate") as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


class Allowance:
    """This hands out the bytes of memory or disk that tasks may keep, first come first served."""

    def __init__(self, size: int) -> None:
        self.left = size
        self._lock = threading.Lock()

    def take(self, size: int) -> bool:
        with self._lock:
            if is_free := size <= self.left:
                self.left -= size
            return is_free


class HeldBatches(Allowance):
    """These batches stay in memory, up to a size, each under a number that no other run would give one."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.batches: dict[int, pa.RecordBatch] = {}


class RateLimit:
    """This spaces batches out so that all workers together stay under a number of rows a second."""

    def __init__(self, rows_per_second: float) -> None:
        self._rows_per_second = rows_per_second
        self._free_at = time.monotonic()
        self._lock = threading.Lock()

    def delay_for(self, rows: int) -> float:
        with self._lock:
            now = time.monotonic()
            # A second of credit keeps the time spent reading from counting twice.
            self._free_at = max(self._free_at, now - 1) + rows / self._rows_per_second
            return max(self._free_at - now, 0)
