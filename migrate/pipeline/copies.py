"""Slices are kept for another pass: on disk if they cannot be read twice, in memory if small."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

import msgspec

from ddbmigrate.connectors.source import Batch
from ddbmigrate.pipeline.batch_files import batch_file, read_batches, write_batch
from ddbmigrate.pipeline.executor import Allowance, Executor

_TINY_BYTES = 1 << 20


class NoRoom(Exception):
    """A copy has outgrown the room for it, and was removed."""


@dataclass
class Copies:
    """These are the kept slices of one source table."""

    folder: Path
    durable: bool
    allowance: Allowance | None = None  # without one, nothing is held
    held: dict[str, list[Batch]] = field(default_factory=dict, repr=False)  # in memory, by slice
    room: Allowance | None = None  # on disk, where that is limited

    def path_of(self, identity: object) -> Path:
        return self.folder / f"{hashlib.sha256(msgspec.json.encode(identity)).hexdigest()[:32]}.arrows"

    def _take_room(self, size: int) -> bool:
        return self.allowance is not None and self.allowance.take(size)

    def holding(self, name: str, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield the batches, and keep them in memory afterwards if there was room for all."""
        kept: list[Batch] | None = []
        for batch in batches:
            kept = [*kept, batch] if kept is not None and self._take_room(batch.data.nbytes) else None
            yield batch
        if kept:
            self.held[name] = kept

    def read_once(
        self,
        name: str,
        path: Path,
        fetch: Callable[[], Iterator[Batch]],
        executor: Executor,
        *,
        may_hold: bool,
    ) -> Iterable[Batch]:
        """Return a slice's batches from its local copy, which is made first if it is missing.

        With `may_hold`, a tiny slice stays in memory instead. Pass that only where no later run depends on
        the copy, as for a live slice, which is spilled before it is written.
        """
        if not path.exists():
            batches = fetch()
            first = list(islice(batches, 1))
            if may_hold and (size := sum(b.data.get_total_buffer_size() for b in first)) <= _TINY_BYTES:
                first += islice(batches, 1)
                if len(first) <= 1 and self._take_room(size):
                    self.held[name] = first
                    return first
            with executor.making(path) as made, batch_file(made, self.durable) as file:
                # Popped, so that their memory is freed once they are written.
                for batch in self._fitting(chain((first.pop(0) for _ in range(len(first))), batches)):
                    write_batch(file, batch)
                    executor.pause(0)
        return read_batches(path)

    def _fitting(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        taken = 0
        for batch in batches:
            if self.room and not self.room.take(batch.data.nbytes):
                self.room.take(-taken)
                raise NoRoom
            taken += batch.data.nbytes
            yield batch
