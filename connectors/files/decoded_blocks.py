"""Readers of neighbouring ranges of a file share the block, such as a row group, in which they meet."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise

from msgspec import Struct, field

from ddbmigrate.connectors.files.pieces import TypedFile, rows_of
from ddbmigrate.connectors.source import BATCH_BYTES, Batch
from ddbmigrate.connectors.threads import most_threads

_MOST_BLOCKS = 8


class _Block(Struct):
    batches: list[Batch] | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class DecodedBlocks:
    """This keeps the last few blocks of a table's files, once some read has begun inside one."""

    def __init__(self) -> None:
        self._is_needed = False
        self._blocks: dict[Hashable, _Block] = {}  # the one that was used last comes last
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return DecodedBlocks, ()

    def batches(
        self, name: str, file: TypedFile, columns: Sequence[int], start: int, step: int
    ) -> Iterator[Batch]:
        """Yield what `file.batches` yields."""
        seams = file.seams or ()
        self._is_needed |= len(seams) > 2 and start not in seams
        if not (self._is_needed and len(seams) > 2):
            yield from file.batches(columns, start, step)
            return
        for first, stop in pairwise(seams):
            if max(start, first) < stop:
                decode = partial(_decoded, file, columns, first, stop, step)
                yield from rows_of(self._block((name, first, *columns), decode), start - first, stop - first)

    def _block(self, key: Hashable, decode: Callable[[], Iterator[Batch]]) -> Iterator[Batch]:
        with self._lock:
            block = self._blocks[key] = self._blocks.pop(key, _Block())
            if len(self._blocks) > min(most_threads(), _MOST_BLOCKS):
                del self._blocks[next(iter(self._blocks))]
        with block.lock:
            if block.batches is None:
                batches, size = list[Batch](), 0
                for batch in (rest := decode()):
                    batches.append(batch)
                    if (size := size + batch.data.get_total_buffer_size()) > BATCH_BYTES:
                        return chain(batches, rest)
                block.batches = batches
            return iter(block.batches)


def _decoded(file: TypedFile, columns: Sequence[int], first: int, stop: int, step: int) -> Iterator[Batch]:
    return rows_of(file.batches(columns, first, step), 0, stop - first)
