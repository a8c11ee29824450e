"""This decides which scopes are written together, and how many at a time."""

import math
import threading
from collections.abc import Collection, Mapping, Sequence
from itertools import chain

from msgspec import Struct

from ddbmigrate.connectors.source import Source, SourceTable
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.executor import Executor, Task
from ddbmigrate.pipeline.findings import Finding
from ddbmigrate.writing.bundles import MOST_SCOPES, Bundler, suits_a_bundle
from ddbmigrate.writing.insert_timer import InsertTimer
from ddbmigrate.writing.scope_writer import ScopeWriter
from ddbmigrate.writing.sizing import Sizing

_LOOK_SECONDS = 0.02


class PendingScope(Struct, frozen=True, eq=False):
    writer: ScopeWriter
    rows: int  # that are left to write, where that is known
    reads: Collection[tuple[Source, SourceTable]]


Found = Mapping[PendingScope, list[Finding]]


def write_scopes(
    executor: Executor,
    scopes: Sequence[PendingScope],
    sizing: Sizing,
    timer: InsertTimer,
    bundler: Bundler | None,
) -> Found:
    """Write the scopes in order, and return their findings. With a `bundler`, the small ones go first."""
    found = _in_bundles(executor, scopes, sizing.writers, bundler) if bundler else {}
    left = [scope for scope in scopes if scope not in found]
    most = executor.most_readers((table for scope in left for _, table in scope.reads), sizing.writers)
    if sizing.first_writers < min(most, len(left)):
        return {**found, **_by_few_or_many(executor, left, sizing, timer)}
    outcomes = executor.bulk((Task(scope.writer.write, scope.reads) for scope in left), sizing.writers)
    return {**found, **dict(zip(left, outcomes, strict=True))}


def _in_bundles(
    executor: Executor, scopes: Sequence[PendingScope], connections: int, bundler: Bundler
) -> Found:
    small = [scope for scope in scopes if suits_a_bundle(scope.writer, scope.rows)]
    size = max(min(MOST_SCOPES, math.ceil(len(small) / connections)), 1)
    bundles = [[each.writer for each in small[start : start + size]] for start in range(0, len(small), size)]
    outcomes = chain.from_iterable(executor.map(bundler.write, bundles, connections))
    return dict(zip(small, outcomes, strict=True))


def _by_few_or_many(
    executor: Executor, scopes: Sequence[PendingScope], sizing: Sizing, timer: InsertTimer
) -> Found:
    """Write with the first few writers, and with the others too while the server is slow.

    Many writers must share the same memory in smaller batches, which costs CPU time.
    """
    left, lock, are_all_taken = iter(scopes), threading.Lock(), threading.Event()
    found: dict[PendingScope, list[Finding]] = {}

    def work(number: int) -> None:
        while not are_all_taken.is_set():
            executor.pause(0)
            is_slow = timer.is_server_slow
            if number >= sizing.first_writers and not is_slow:
                are_all_taken.wait(_LOOK_SECONDS)
                continue
            with lock:
                scope = next(left, None)
            if scope is None:
                are_all_taken.set()
            else:
                size = scope.writer.batch_bytes if is_slow else sizing.first_batch_bytes
                reads_ahead = scope is scopes[-1]  # on the core that the other writers leave
                found[scope] = replace(scope.writer, batch_bytes=size, reads_ahead=reads_ahead).write()

    list(executor.map(work, range(sizing.writers), sizing.writers))
    return found
