"""A worker runs a task here. Dask knows only its number: the worker asks the caller for the task."""

import pickle
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from distributed import Queue, get_client, get_worker

from ddbmigrate.cluster import outcomes
from ddbmigrate.cluster.leases import Revoked
from ddbmigrate.cluster.packing import Reference, unpack
from ddbmigrate.cluster.worker_checks import check_places, check_version, own_version
from ddbmigrate.mappings.errors import MigrateError
from ddbmigrate.pipeline.executor import Executor

_WATCH_SECONDS = 1.0
_IDLE_SECONDS = 3.0


def run_task(channel: str, version: str, phase: str, number: int) -> bytes:
    def attempt() -> object:
        worker = get_worker().address
        check_version(own_version(), version, worker)
        with closing(_Link(channel, number)) as link, _cache_for(phase) as cache:
            places, task = link.call("task")
            check_places(places, worker)  # it may have joined since the command began
            return unpack(task, partial(cache.resolve, link))()

    return outcomes.capture(attempt)


class _Link:
    """A link carries one attempt's calls to the calling process, through two queues on the scheduler."""

    def __init__(self, channel: str, number: int) -> None:
        self.users = 0  # the objects that make their calls through it
        self._number = number
        self._attempt = f"{channel}-{uuid.uuid4().hex}"
        self._requests = Queue(channel, get_client())
        self._replies = Queue(self._attempt, get_client())
        self._one_call = threading.Lock()
        self._closed = threading.Event()
        worker = get_worker()
        task = worker.state.tasks[worker.get_current_task()]
        threading.Thread(target=self._watch, args=[task], daemon=True).start()

    def call(self, name: str, *arguments: object) -> Any:
        with self._one_call:
            if not self._closed.is_set():
                self._requests.put(pickle.dumps((self._number, self._attempt, name, arguments)))
                if reply := self._replies.get():
                    return outcomes.unwrap(reply)
        raise Revoked("nobody waits for this task any more")

    def _watch(self, task: Any) -> None:
        """Stop waiting for replies once Dask cancels the task, as it does when the caller has gone."""
        while not self._closed.wait(_WATCH_SECONDS):
            if task.state == "cancelled":
                self._closed.set()
                self._replies.put(b"")

    def close(self) -> None:
        self._closed.set()
        self._requests.close()
        self._replies.close()


class _Proxy:
    def __init__(self, link: _Link, number: int) -> None:
        self._link, self._number = link, number
        link.users += 1

    def __getattr__(self, method: str) -> Any:
        return partial(self._link.call, "method", self._number, method)


class _RemoteExecutor(Executor):
    """On a worker, this leaves progress, waiting, retries and stopping to the calling process."""

    is_local = False

    def __init__(self, link: _Link, number: int) -> None:
        super().__init__(None, None, None)
        self.allowance = None
        self._link, self._caller = link, _Proxy(link, number)

    def advance(self, rows: int) -> None:
        self._caller.advance(rows)

    def pause(self, seconds: float) -> None:
        self._caller.pause(seconds)

    def back_off(self, fault: MigrateError, failures: int) -> None:
        self._caller.back_off(fault, failures)

    @contextmanager
    def making(self, path: Path) -> Iterator[Path]:
        draft = path.with_stem(uuid.uuid4().hex)
        try:
            yield draft
            self._link.call("keep_first", draft, path)
        finally:
            draft.unlink(missing_ok=True)


class _PhaseCache:
    """This holds the sources, plans and connections that one phase's tasks share on this worker."""

    def __init__(self) -> None:
        self.users = 0
        self.expiry: threading.Timer | None = None
        self.opened = ExitStack()
        self._objects: dict[int, object] = {}
        self._lock = threading.RLock()

    def resolve(self, link: _Link, reference: Reference) -> object:
        kind, number = reference
        if kind != "shared":
            return _RemoteExecutor(link, number) if kind == "executor" else _Proxy(link, number)
        with self._lock:
            if number in self._objects:
                return self._objects[number]
            users = link.users
            found = unpack(link.call("shared", number), partial(self.resolve, link))
            if link.users == users:  # or it would be of no use once this task's link is closed
                self._objects[number] = found
            if hasattr(found, "close"):
                self.opened.callback(found.close)
            return found


_caches: dict[str, _PhaseCache] = {}
_caches_lock = threading.Lock()


@contextmanager
def _cache_for(phase: str) -> Iterator[_PhaseCache]:
    """Lend a phase's cache, and close it once it is idle, since a killed caller could not ask for that."""

    def expire() -> None:
        with _caches_lock:
            if cache.expiry is not threading.current_thread():
                return
            del _caches[phase]
        cache.opened.close()

    with _caches_lock:
        cache = _caches.setdefault(phase, _PhaseCache())
        cache.users += 1
        if cache.expiry:
            cache.expiry.cancel()
            cache.expiry = None
    try:
        yield cache
    finally:
        with _caches_lock:
            cache.users -= 1
            if not cache.users:
                cache.expiry = threading.Timer(_IDLE_SECONDS, expire)
                cache.expiry.daemon = True
                cache.expiry.start()
