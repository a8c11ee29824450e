"""This writes the partitions of one scope side by side, such as the buckets of a day.

The scope is still read once and in order. Each partition's rows queue up, and go in transactions of their
own. One partition can therefore be ahead of another. The journal records by how many rows each is ahead of a
pending write's position, which moves on when all have caught up, and `without_landed` leaves those rows out
when the write is made again.
"""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field, structs

from ddbmigrate.connectors.target import Ticket
from ddbmigrate.journal.records import Advance, Ahead, PartitionInsert
from ddbmigrate.mappings.buffers import joined, run_starts
from ddbmigrate.mappings.design import Key, TableDesign
from ddbmigrate.mappings.partitions import coded_keys, level_keys, split_by
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.executor import Executor
from ddbmigrate.pipeline.table_plan import inner_level
from ddbmigrate.writing.sending import InFlight, Sender, Step

_UPLOADS_PER_PARTITION = 2  # one being inserted, and the next on its way
_BATCHES_HELD = 12  # Sorted rows come one partition at a time, so reading must run well ahead.
_FEWEST_ROWS_IN_A_RUN = 2_000  # on average; shorter runs of one partition are quicker sorted than sliced


def without_landed(steps: Iterable[Step], design: TableDesign, landed: Ahead) -> Iterator[Step]:
    """Leave out the first so many rows of each partition from the steps of one pending write."""
    left = Counter(dict(landed))
    for step in steps:
        if step.rows is None or not +left:
            yield step
            continue
        keys, kept = level_keys(step.rows, design, inner_level(design)), np.ones(len(step.rows), bool)
        skipped: Counter[Key] = Counter()
        for key, rows in (+left).items():
            positions = pc.indices_nonzero(pc.equal(keys, key)).to_numpy()[:rows]
            kept[positions], skipped[key] = False, len(positions)
        left -= skipped
        advance = structs.replace(step.advances[0], written=int(kept.sum()), ahead=_caught_up(skipped))
        yield replace(step, rows=step.rows.filter(kept), advances=(advance,))


def _caught_up(rows: Counter[Key]) -> Ahead:
    return tuple((key, -count) for key, count in rows.items() if count)


def _by_partition(rows: pa.RecordBatch, design: TableDesign) -> Iterable[tuple[Key, pa.RecordBatch]]:
    keys, codes = coded = coded_keys(rows, design, inner_level(design))
    if isinstance(codes, int) or np.count_nonzero(codes[1:] != codes[:-1]) * _FEWEST_ROWS_IN_A_RUN > len(
        rows
    ):
        return ((key, part) for (key,), part in split_by(rows, [coded]))
    edges = pairwise([*run_starts(codes).tolist(), len(rows)])
    return ((keys[codes[start]], rows[start:stop]) for start, stop in edges)


class _OpenStep(Struct, eq=False):
    """An open step is one whose position the journal has yet to reach."""

    step: Step  # without its rows
    size: int
    waiting: int = 0  # pieces that have not landed


class _Piece(Struct, frozen=True):
    key: Key
    rows: pa.RecordBatch
    size: int
    origin: _OpenStep


class PartitionWriters(Struct):
    """This writes one scope's steps, several partitions at a time.

    Only the calling thread reads and schedules. Each step must belong to one pending write.
    """

    sender: Sender
    executor: Executor
    connections: int
    batch_bytes: int
    _steps: deque[_OpenStep] = field(default_factory=deque)
    _queued: dict[Key, deque[_Piece]] = {}  # the one that has waited longest first
    _sent: dict[Future[None], list[_Piece]] = {}

    def write(self, steps: Iterator[Step]) -> None:
        has_more = True
        with InFlight(self.connections, self.executor.has_set_jobs) as flying:
            while has_more or self._steps:
                held = sum(each.size for each in self._steps if each.waiting)
                can_read = has_more and held < _BATCHES_HELD * self.batch_bytes
                while flying.has_room and (pieces := self._next_batch(can_read)):
                    keys = {piece.key for piece in pieces}
                    earlier = [future for future, sent in self._sent.items() if keys & {p.key for p in sent}]
                    self._sent[flying.start(partial(self._send, pieces, earlier))] = pieces
                can_read = can_read and flying.lets_read
                if can_read and (has_more := (step := next(steps, None)) is not None):
                    assert step
                    self._queue(step)
                for future in flying.landed(waits=not can_read):
                    for piece in self._sent.pop(future):
                        piece.origin.waiting -= 1
                self._record_steps()

    def _queue(self, step: Step) -> None:
        (advance,) = step.advances
        if advance.rejects:  # before any of its rows land
            self.sender.coordinator.check_rejects(
                [a for each in self._steps for a in each.step.advances] + [advance]
            )
        rows = step.rows if step.rows is not None and len(step.rows) else None
        opened = _OpenStep(step, 0 if rows is None else rows.nbytes)
        counts = Counter({key: -count for key, count in advance.ahead})
        for key, part in () if rows is None else _by_partition(rows, self.sender.design):
            size = opened.size * len(part) // advance.written
            self._queued.setdefault(key, deque()).append(_Piece(key, part, size, opened))
            counts[key] += len(part)
            opened.waiting += 1
        opened.step = Step(
            None, (structs.replace(advance, written=0, ahead=_caught_up(counts)),), step.findings
        )
        self._steps.append(opened)

    def _next_batch(self, can_wait: bool) -> list[_Piece]:
        """Take one partition's rows, or those of several small ones. With `can_wait`, take no small batch."""
        busy = Counter(key for pieces in self._sent.values() for key in {piece.key for piece in pieces})
        sizes = {
            key: sum(piece.size for piece in queue)
            for key, queue in self._queued.items()
            if busy[key] < _UPLOADS_PER_PARTITION
        }
        enough = self.batch_bytes // 2 if can_wait else self.batch_bytes // 8
        keys = sorted((key for key in sizes if not can_wait or sizes[key] >= enough), key=busy.__getitem__)
        pieces: list[_Piece] = []
        size = 0
        for key in keys:
            if pieces and (size + sizes[key] > enough or busy[key] != busy[keys[0]]):
                break
            queue = self._queued.pop(key)
            while queue and (not pieces or size + queue[0].size <= self.batch_bytes):
                pieces.append(queue.popleft())
                size += pieces[-1].size
            self._queued |= {key: queue} if queue else {}
        return pieces

    def _send(self, pieces: list[_Piece], earlier: list[Future[None]]) -> None:
        by_write: dict[int, Counter[Key]] = {}
        for piece in pieces:
            by_write.setdefault(piece.origin.step.advances[0].write_id, Counter())[piece.key] += len(
                piece.rows
            )
        advances = tuple(
            Advance(write_id, None, rows.total(), False, ahead=tuple(rows.items()))
            for write_id, rows in by_write.items()
        )
        sender, keys = self.sender, tuple({piece.key: None for piece in pieces})

        def grant(ticket: Ticket, must_check: bool) -> None:
            sender.coordinator.grant_partitions(
                sender.key, PartitionInsert(ticket, keys, advances), must_check
            )

        sender.send(joined([piece.rows for piece in pieces]), grant, earlier, keys)
        self.executor.advance(sum(advance.written for advance in advances))

    def _record_steps(self) -> None:
        while self._steps and not self._steps[0].waiting:
            step = self._steps.popleft().step
            self.sender.coordinator.pass_over(self.sender.key, step.advances, step.findings)
            self.executor.advance(
                sum(each.filtered + sum(len(r.rows) for r in each.rejects) for each in step.advances)
            )
