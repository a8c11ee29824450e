"""Files that are written but not committed. Each open target keeps its own under a lock of its own."""

import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
from filelock import FileLock, Timeout

from ddbmigrate.connectors.disk import disk_errors, make_folder, sync
from ddbmigrate.connectors.stage import contents, layout, parquet
from ddbmigrate.connectors.stage.manifest import Manifest
from ddbmigrate.connectors.stage.records import Bounds, Change, Keys, LiveFile, NewFile
from ddbmigrate.mappings.buffers import Mask
from ddbmigrate.mappings.design import Column, TableDesign
from ddbmigrate.mappings.errors import TargetError

_LOCK = "owner.lock"


class Draft:
    """A change to one table, whose new files wait under temporary names."""

    def __init__(self, manifest: Manifest, batch: str, design: TableDesign) -> None:
        self.batch = batch
        self.design = design
        self.removed: list[int] = []
        self._manifest = manifest
        self._added: list[NewFile] = []
        self._unflushed: list[Path] = []
        self._unwritten: dict[Path, pa.RecordBatch] = {}

    def add(self, keys: Keys, batches: Iterable[pa.RecordBatch], bounds: Bounds, symbols: int = 0) -> None:
        path = layout.pending_file(self._manifest.root, self.batch, len(self._added))
        if rows := parquet.write(path, self.design, batches):
            self._added.append(NewFile(keys, rows, bounds, symbols))
            self._unflushed.append(path)

    def add_later(self, keys: Keys, rows: pa.RecordBatch, bounds: Bounds, symbols: int) -> None:
        """Do as `add` does for some rows, but leave their file to `write`."""
        self._unwritten[layout.pending_file(self._manifest.root, self.batch, len(self._added))] = rows
        self._added.append(NewFile(keys, len(rows), bounds, symbols))

    def write(self) -> None:
        with disk_errors(self._manifest.root):
            while self._unwritten:
                path, rows = self._unwritten.popitem()
                parquet.write(path, self.design, [rows])
                self._unflushed.append(path)

    def thin_out(self, file: LiveFile, kept: Mask, at_hand: pa.RecordBatch) -> None:
        """Replace a file by one that has only these of its rows. For `at_hand`, see `read_chosen`."""
        if kept.any():
            rows = contents.read_chosen(self._manifest, self.design, file, self.design.names, kept, at_hand)
            self.add(file.keys, rows, file.bounds)
        self.removed.append(file.number)

    def flush(self) -> None:
        """Flush the new files to the disk, which must be done before their change is recorded."""
        self.write()
        with disk_errors(self._manifest.root):
            while self._unflushed:
                sync(self._unflushed.pop())

    def change(self, new_columns: tuple[Column, ...] = (), *, flushes: bool = True) -> Change:
        if flushes:
            self.flush()
        if self.removed:  # old files must not go before the names of their replacements are safe
            sync(layout.pending_file(self._manifest.root, self.batch, 0).parent)
        return Change(self.design.name, self.batch, tuple(self._added), tuple(self.removed), new_columns)


class PendingArea:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._folder = manifest.root / layout.PENDING
        self._own = self._folder / secrets.token_hex(8)
        self._lock = FileLock(self._own / _LOCK, thread_local=False)

    @contextmanager
    def draft(self, design: TableDesign) -> Iterator[Draft]:
        """Its files are removed if the block fails."""
        self.claim()
        draft = Draft(self._manifest, f"{self._own.name}/{secrets.token_hex(8)}", design)
        try:
            with disk_errors(self._folder):
                yield draft
        except BaseException:
            with suppress(TargetError):
                self.discard(draft.batch)
            raise

    def discard(self, batch: str) -> None:
        """Only for a batch that is not in the manifest, or is `Done` there."""
        with disk_errors(self._folder):
            for path in self._folder.glob(f"{batch}-*"):
                path.unlink(missing_ok=True)

    def claim(self) -> None:
        """Before the first write: sweep up after dead runs, and take a folder."""
        if self._lock.is_locked:
            return
        # `writing` first finishes a dead run's last commit, so what is left was never committed.
        with self._manifest.writing():
            if self._lock.is_locked:
                return
            for other in self._folder.glob("*/"):
                with suppress(Timeout), FileLock(other / _LOCK, timeout=0):
                    shutil.rmtree(other, ignore_errors=True)
            make_folder(self._own)
            self._lock.acquire()

    def close(self) -> None:
        """Batches that another process may yet commit stay, until a later run sweeps them."""
        if self._lock.is_locked:
            self._lock.release()
            with suppress(OSError):
                (self._own / _LOCK).unlink(missing_ok=True)
                self._own.rmdir()
