"""This keeps the threads that work at once within `-j`, and lends the spare ones to a task that can use them.

The count is one for the whole process, as Arrow's own pool is.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import pyarrow as pa
from msgspec import Struct

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_LENT = 7  # to one task, since each holds a block of rows in memory


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Count(Struct):
    limits: list[int]  # of the commands that are running
    arrow_threads: int = 0  # what Arrow had before the first of them
    taken: int = 0  # besides the calling thread


_count, _lock = _Count([]), threading.Lock()


def most_threads() -> int:
    return min(_count.limits, default=cores())


@contextmanager
def limited_to(threads: int) -> Iterator[None]:
    """Let no more than this many threads work at once, Arrow's included."""
    with _lock:
        _count.arrow_threads = _count.arrow_threads if _count.limits else pa.cpu_count()
        _count.limits.append(threads)
        pa.set_cpu_count(min([_count.arrow_threads, *_count.limits]))
    try:
        yield
    finally:
        with _lock:
            _count.limits.remove(threads)
            pa.set_cpu_count(min([_count.arrow_threads, *_count.limits]))


@contextmanager
def spare_threads(wanted: int) -> Iterator[int]:
    """Take up to this many threads besides the caller's own, and yield how many were free."""
    with _lock:
        granted = max(min(wanted, most_threads() - 1 - _count.taken), 0)
        _count.taken += granted
    try:
        yield granted
    finally:
        with _lock:
            _count.taken -= granted


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield the result for each item in order, with spare threads working a few items ahead.

    A fault in taking an item is raised after the results before it.
    """
    with spare_threads(_MOST_LENT) as helpers:
        if not helpers:
            yield from map(work, items)
            return
        pool = ThreadPoolExecutor(helpers, thread_name_prefix="ddbmigrate")
        pending: deque[tuple[Future[Result], Callable[[], Result]]] = deque()
        try:
            for call in _calls(work, items):
                pending.append((pool.submit(call), call))
                if len(pending) > helpers + 2:
                    yield _first_result(pending)
            while pending:
                yield _first_result(pending)
        finally:
            pool.shutdown(cancel_futures=True)


def _calls(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Callable[[], Result]]:
    try:
        for item in items:
            yield partial(work, item)
    except Exception as fault:
        failed: Future[Result] = Future()
        failed.set_exception(fault)
        yield failed.result


def _first_result(pending: deque[tuple[Future[Result], Callable[[], Result]]]) -> Result:
    """Take the first result. Until it is there, this thread makes the calls that no other has begun."""
    for position in range(len(pending)):
        if pending[0][0].done():
            break
        if pending[position][0].cancel():
            own: Future[Result] = Future()
            try:
                own.set_result(pending[position][1]())
            except Exception as fault:
                own.set_exception(fault)
            pending[position] = own, own.result
    return pending.popleft()[0].result()
