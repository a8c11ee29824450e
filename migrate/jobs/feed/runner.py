"""A feed runs on three threads: one listens, one writes, and the caller's waits for the stop."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from dataclasses import dataclass

from msgspec import Struct

from ddbmigrate.connectors.streams.feed import Feed, Listening
from ddbmigrate.jobs.feed.planning import for_feed
from ddbmigrate.jobs.feed.table import FeedTable, NoReadableMessage
from ddbmigrate.mappings.errors import CountMismatch, OutcomeUnknown, TargetError, TransientError, UsageError
from ddbmigrate.pipeline.executor import Executor, delay_after, log
from ddbmigrate.results.sync import SyncedTable
from ddbmigrate.session import Session

BATCH_BYTES = 8 << 20  # of payloads; parsed, they take many times that
_BATCH_CELLS = 2_000_000
_BACKLOG = "some messages are not written yet; they are on disk, and the next run writes them"
_POLL_SECONDS = 0.1
_HEARTBEAT_SECONDS = 2.0
_LAST_WRITE_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 5.0
_QUICK_RETRIES = 2  # within one try at the target; after these the table starts again from the journal


class Limits(Struct, frozen=True):
    batch_messages: float = 20_000
    batch_seconds: float = 1
    inbox_mb: float = 4096

    @classmethod
    def of(cls, options: Mapping[str, str]) -> "Limits":
        given = {}
        for name in options.keys() & cls.__annotations__.keys():
            with suppress(ValueError):
                given[name] = float(options[name])
            if not 0 < given.get(name, 0) < math.inf:
                raise UsageError(
                    f"the option {name} cannot be {options[name]!r}", remedy="Give a number above 0."
                )
        return cls(**given)

    def batch_size(self, fields: int) -> int:
        """Return the most messages in a batch with so many fields."""
        return math.ceil(min(self.batch_messages, _BATCH_CELLS / max(fields, 1)))


def _in_thread(task: Callable[[], None]) -> Future[None]:
    """Run a task on a daemon thread, since a stalled server must not hold up the exit."""
    future: Future[None] = Future()

    def run() -> None:
        try:
            task()
            future.set_result(None)
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="ddbmigrate-feed", daemon=True).start()
    return future


@dataclass
class FeedRunner:
    session: Session
    feed: Feed
    listening: Listening
    limits: Limits
    result: SyncedTable

    def __post_init__(self) -> None:
        self._no_more = threading.Event()  # the inbox will not grow
        self._given_up = threading.Event()
        self._failures = self._refusals = 0  # since the last batch was written

    def run(self, stop: threading.Event) -> None:
        stopping = self.listening.stop
        listener, writer = _in_thread(self._listen), _in_thread(self._write)
        try:
            with suppress(KeyboardInterrupt):
                while not (stop.is_set() or writer.done() or (listener.done() and listener.exception())):
                    wait([writer], _POLL_SECONDS)
            stopping.set()
            wait([listener, writer], _LAST_WRITE_SECONDS)
        finally:
            stopping.set()
            self._given_up.set()
        wait([writer], _HEARTBEAT_SECONDS)
        for task in (writer, listener):
            if task.done():
                task.result()
        if not writer.done():
            self.listening.note(_BACKLOG)

    def _listen(self) -> None:
        listening, failures = self.listening, 0
        try:
            while not listening.stop.is_set():
                if listening.inbox.is_full:
                    listening.note("the inbox reached inbox_mb, so the feed was left until there was room")
                    while listening.inbox.is_full and not listening.stop.wait(_POLL_SECONDS):
                        pass
                    continue
                heard = listening.last_heard
                try:
                    self.feed.listen(listening)
                    if listening.mode == "collect" and not listening.inbox.is_full:
                        return
                except TransientError as fault:
                    failures = 1 if listening.last_heard > heard else failures + 1
                    if listening.stop.is_set():
                        return
                    if listening.mode == "follow" and listening.last_heard:
                        log.warning("connecting again: %s", fault)
                        listening.stop.wait(delay_after(failures, _LONGEST_PAUSE_SECONDS))
                    else:
                        self.session.executor.back_off(fault, failures)
        finally:
            self._no_more.set()
            listening.inbox.arrival.set()

    def _write(self) -> None:
        while True:
            executor = Executor(self.session.executor.jobs, _QUICK_RETRIES, None)
            session = for_feed(self.session, self.feed, executor)
            try:
                with (
                    closing(executor),
                    closing(FeedTable(session, self.feed, self.listening, self.result)) as table,
                ):
                    table.resume()
                    self._drain(table)
                return None
            except (TransientError, OutcomeUnknown, CountMismatch, TargetError) as fault:
                self._failures += 1
                # A shared table that a restart took away shows as a refusal; the next try makes it anew.
                is_passing = isinstance(fault, TransientError | OutcomeUnknown)
                self._refusals += not is_passing
                if self._refusals > _QUICK_RETRIES:
                    raise
                if self.listening.stop.is_set() and is_passing:
                    return self.listening.note(_BACKLOG)
                if self.listening.mode == "follow":
                    log.warning("writing again soon: %s", fault)
                    self.listening.stop.wait(delay_after(self._failures, _LONGEST_PAUSE_SECONDS))
                else:
                    self.session.executor.back_off(fault, self._failures)

    def _drain(self, table: FeedTable) -> None:
        """Write a batch whenever one is large enough, or its first message has waited long enough."""
        inbox, limits = self.listening.inbox, self.limits
        beat = 0.0
        while not self._given_up.is_set():
            inbox.arrival.clear()
            is_last, heard, now = self._no_more.is_set(), self.listening.last_heard, time.time()
            backlog = inbox.backlog(table.taken)
            if backlog.oldest is None:
                if heard > beat + (0 if is_last else _HEARTBEAT_SECONDS):
                    table.mark_current(beat := heard)
                if is_last:
                    return
                inbox.arrival.wait(_HEARTBEAT_SECONDS)
                continue
            age = now - backlog.oldest / 1e9
            is_large = backlog.messages >= limits.batch_messages or inbox.is_full
            if is_last or is_large or not 0 <= age < limits.batch_seconds:
                self._write_batch(table, may_wait=not (is_last or is_large))
            else:
                self._no_more.wait(min(limits.batch_seconds - age, _POLL_SECONDS / 2))
        self.listening.note(_BACKLOG)

    def _write_batch(self, table: FeedTable, *, may_wait: bool) -> None:
        inbox = self.listening.inbox
        try:
            table.add(*inbox.read(table.taken, self.limits.batch_size(table.width), BATCH_BYTES))
        except NoReadableMessage:
            if not may_wait:
                raise
            log.warning("no payload so far could be read; waiting for one to plan the table by")
            inbox.arrival.wait()
        self._failures = self._refusals = 0
