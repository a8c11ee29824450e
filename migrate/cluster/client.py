"""The calling process checks the cluster, hands it tasks, and answers its workers."""

import logging
import os
import pickle
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, Queue
from msgspec import Struct

from ddbmigrate.cluster import outcomes
from ddbmigrate.cluster.leases import Revoked
from ddbmigrate.cluster.packing import Packer
from ddbmigrate.cluster.remote_task import RemoteTask
from ddbmigrate.cluster.worker import run_task
from ddbmigrate.cluster.worker_checks import PACKAGE, SharedPath, check_places, check_version, own_version
from ddbmigrate.connectors.access import Workers, without_secrets
from ddbmigrate.mappings.errors import Interrupted, MigrateError, UsageError
from ddbmigrate.pipeline.executor import Executor, Outcome, Progress, Task, log

CONNECT_SECONDS = 5  # how long to wait for the scheduler to answer
_LOOK_SECONDS = 0.2
_GRACE_SECONDS = 1.5  # within that of `Executor.map`
_TASKS_PER_THREAD = 2  # one at work, and one at hand
_CALLS_PER_THREAD = 32  # that are made before the first error is looked for
_SHARED_SCRATCH = "Scratch files go there. Set TMPDIR to a folder that every worker has at the same path."
_AGAIN = "Run the same command again when the cause is gone; it continues where it stopped."


class DaskExecutor(Executor):
    """This sends bulk tasks to Dask workers. All others, and every call to the journal, run here."""

    is_local = False

    def __init__(
        self, address: str, jobs: int | None, retries: int | None, progress: Progress | None
    ) -> None:
        super().__init__(jobs, retries, progress)
        self.allowance = None  # workers could not see what this process keeps in memory
        self._address = address
        self._where = f"the cluster at {without_secrets(address)}"
        self._channel = f"ddbmigrate-{uuid.uuid4().hex}"
        self._version = own_version()
        self._remote_tasks: dict[int, RemoteTask] = {}
        self._numbers = count()
        self._written_places: list[SharedPath] = []

    @contextmanager
    def connected(self) -> Iterator["DaskExecutor"]:
        with ExitStack() as self._stack:
            self._stack.enter_context(_quiet_client())
            self._client = self._connect()
            self._stack.callback(self._client.close)
            self._threads()
            for worker, found in self._on_workers(metadata.version, PACKAGE).items():
                check_version(found, self._version, worker)
            requests = Queue(self._channel, self._client)
            listener = threading.Thread(target=self._listen, args=[requests], daemon=True)
            listener.start()
            try:
                self.check_shared(self.scratch, _SHARED_SCRATCH)
                yield self
            finally:
                with suppress(Exception):  # the scheduler may be what failed
                    requests.put(b"", callback_timeout=_GRACE_SECONDS)
                    listener.join(_GRACE_SECONDS)
                    requests.close()

    def _connect(self) -> Any:
        remedy = "Start one with `dask scheduler`, and give its address, as in tcp://host:8786."
        try:
            return Client(self._address, timeout=CONNECT_SECONDS, set_as_default=False)
        except OSError:
            raise MigrateError("no Dask scheduler answers", self._where, remedy) from None
        except (ValueError, TypeError) as error:
            problem = f"Dask cannot use this address: {without_secrets(str(error))}"
            remedy += " tls:// needs certificates in Dask's configuration."
            raise UsageError(problem, self._where, remedy) from None

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (OSError, CancelledError):
            raise MigrateError("the scheduler was lost", self._where, _AGAIN) from None

    def _threads(self) -> int:
        with self._reaching():
            threads = sum(self._client.nthreads().values())
        if not threads:
            remedy = f"Start some with `dask worker {without_secrets(self._address)}`."
            raise MigrateError("it has no workers", self._where, remedy)
        return threads

    def _on_workers(self, function: Callable[..., object], *arguments: object) -> dict[str, Any]:
        """Call a function on all workers but those that are leaving. Each task checks its worker again."""
        with self._reaching():
            answers = self._client.run(function, *arguments, on_error="return")
        return {worker: answer for worker, answer in answers.items() if not isinstance(answer, OSError)}

    @contextmanager
    def workers(self) -> Iterator[Workers]:
        with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as folder:
            yield _Workers(self, Path(folder), self._threads())

    def check_readable(self, address: str) -> None:
        """Check a path, or the folder above a glob. Any other address is not a place on a disk."""
        if os.path.isabs(address):
            path = next(path for path in (Path(address), *Path(address).parents) if path.exists())
            probe = min(path.glob("[!.]*"), default=path)
            self._check(
                SharedPath(str(path), str(probe), False, "Mount it at the same path on every worker.")
            )

    def check_shared(self, folder: Path, remedy: str) -> None:
        if all(place.path != str(folder) for place in self._written_places):
            folder.mkdir(parents=True, exist_ok=True)
            handle, probe = tempfile.mkstemp(prefix=".probe-", dir=folder)
            os.close(handle)
            self._stack.callback(Path(probe).unlink, missing_ok=True)
            self._written_places.append(SharedPath(str(folder), probe, True, remedy))
            self._check(self._written_places[-1])

    def _check(self, place: SharedPath) -> None:
        for answer in self._on_workers(_check_here, place).values():
            if isinstance(answer, Exception):
                raise answer
            outcomes.unwrap(answer)

    def bulk(self, tasks: Iterable[Task[Outcome]], jobs: int | None = None) -> Iterator[Outcome]:
        """Run the tasks through `map`, which keeps their order. Its threads here only wait for Dask."""
        packer, phase = Packer(), uuid.uuid4().hex
        local_jobs = threading.Semaphore(jobs or self.jobs)

        def place(task: Task[Outcome]) -> Outcome:
            if all(packer.can_send(*table) for table in task.reads):
                return self._send(phase, RemoteTask(packer.pack(task.call), packer, self._written_places))
            with local_jobs:
                self.pause(0)
                return task.call()

        tasks = list(tasks)
        in_flight = max(_TASKS_PER_THREAD * self._threads(), jobs or self.jobs) if tasks else 1
        return self.map(place, tasks, in_flight)

    def _send(self, phase: str, remote_task: RemoteTask) -> Any:
        number = next(self._numbers)
        self._remote_tasks[number] = remote_task
        try:
            while True:
                try:
                    return outcomes.unwrap(self._attempt(phase, number))
                except Revoked:
                    # The attempt that took over is not the one that Dask reports on, so overtake it in turn.
                    log.warning("a task ran twice at once; running it again")
                    self.pause(0)
        finally:
            del self._remote_tasks[number]
            remote_task.lease.end()

    def _attempt(self, phase: str, number: int) -> bytes:
        done = threading.Event()
        with self._reaching():
            key = f"ddbmigrate-{uuid.uuid4().hex}"
            future = self._client.submit(run_task, self._channel, self._version, phase, number, key=key)
            future.add_done_callback(lambda _: done.set())
            try:
                while not (done.wait(_LOOK_SECONDS) or future.done()):
                    self.pause(0)
                return future.result()
            except Interrupted:
                done.wait(_GRACE_SECONDS)  # for a batch under way to be recorded
                raise
            except KilledWorker:
                problem = "one worker after another died on the same task"
                raise MigrateError(problem, self._where, f"See their logs and memory. {_AGAIN}") from None
            finally:
                future.release()

    def _listen(self, requests: Any) -> None:
        """Answer each call on a thread of its own, since it can wait for a fence or the rate limit."""
        with suppress(OSError, CancelledError):  # the tasks report a lost scheduler
            while request := requests.get():
                threading.Thread(target=self._answer, args=pickle.loads(request), daemon=True).start()

    def _answer(self, number: int, attempt: str, name: str, arguments: tuple[object, ...]) -> None:
        def call() -> object:
            if (remote_task := self._remote_tasks.get(number)) is None:
                raise Revoked("this task is over")
            return getattr(remote_task, name)(attempt, *arguments)

        reply = outcomes.capture(call)
        with suppress(OSError, CancelledError, RuntimeError):  # the command may have ended meanwhile
            replies = Queue(attempt, self._client)
            replies.put(reply)
            replies.close()


class _Workers(Struct):
    executor: DaskExecutor
    folder: Path
    threads: int

    def run(self, calls: Sequence[Callable[[], Outcome]]) -> list[Outcome]:
        """Make the calls on workers. Errors travel as values, so that one does not stop the whole run."""
        found: list[Outcome] = []
        step = _CALLS_PER_THREAD * self.threads
        for start in range(0, len(calls), step):
            tasks = [Task(partial(outcomes.capture, call)) for call in calls[start : start + step]]
            found += map(outcomes.unwrap, list(self.executor.bulk(tasks)))
        return found


@contextmanager
def _quiet_client() -> Iterator[None]:
    """Silence the tracebacks that Dask prints for a lost scheduler, which we report in a line."""

    def has_no_traceback(record: logging.LogRecord) -> bool:
        return not record.exc_info

    logger = logging.getLogger("distributed.client")
    logger.addFilter(has_no_traceback)
    try:
        yield
    finally:
        logger.removeFilter(has_no_traceback)


def _check_here(place: SharedPath, dask_worker: Any) -> bytes:
    return outcomes.capture(lambda: check_places([place], dask_worker.address))
