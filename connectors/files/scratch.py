"""Temporary storage. Unless workers share it, its file has no name, and is freed however the process ends."""

import functools
import io
import itertools
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.source import Outline
from ddbmigrate.connectors.threads import most_threads
from ddbmigrate.mappings.buffers import Numbers
from ddbmigrate.mappings.errors import SourceError

MEMORY_BYTES = 64 << 20  # of parsed columns, with one thread
_SHARES_PER_THREAD, _MOST_SHARES = 2, 8  # a share is as much again, and the first thread adds none
_OUTLINE_BYTES = 32 << 20


class Scratch:
    """Bytes that any thread appends and reads."""

    def __init__(self) -> None:
        self.size = 0
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def append(self, data: Any) -> int:
        with self._lock:
            start = self.size
            try:
                self._file = self._file or self._create()
                self._file.seek(start)
                self.size += self._file.write(data)
                self._file.flush()
            except OSError as error:
                raise SourceError(
                    f"cannot write temporary data: {error.strerror}",
                    tempfile.gettempdir(),
                    "Free some space, or set TMPDIR to a folder with room for the unpacked data.",
                ) from None
            return start

    def _create(self) -> IO[bytes]:
        return tempfile.TemporaryFile()

    def read(self, start: int, size: int) -> bytes:
        with self._lock:
            if self._file is None:
                return b""
            self._file.seek(start)
            return self._file.read(size)

    def read_into(self, start: int, target: Any) -> int:
        with self._lock:
            if self._file is None:
                return 0
            self._file.seek(start)
            return self._file.readinto(target)  # type: ignore[attr-defined]

    def close(self) -> None:
        if self._file:
            self._file.close()


class SharedScratch(Scratch):
    """A scratch in a named file, which one of a cluster's workers writes and closes, and all then read."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    @classmethod
    def within(cls, folder: Path) -> "SharedScratch":
        return cls(folder / uuid.uuid4().hex)

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedScratch, (self._path,)

    def _create(self) -> IO[bytes]:
        return self._path.open("xb")

    def read(self, start: int, size: int) -> bytes:
        data = bytearray(size)
        return bytes(memoryview(data)[: self.read_into(start, data)])

    def read_into(self, start: int, target: Any) -> int:
        if not len(target):
            return 0
        with self._path.open("rb") as file:  # for each read, since a job has thousands of these
            file.seek(start)
            return file.readinto(target)


class RangeReader(io.RawIOBase):
    """A range of bytes as a file with a position of its own. `read_into` is as a scratch's."""

    def __init__(self, read_into: Callable[[int, Any], int], start: int, size: int) -> None:
        self._read_into, self._start, self._size, self._position = read_into, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, target: Any) -> int:
        view = memoryview(target)[: max(self._size - self._position, 0)]
        count = self._read_into(self._start + self._position, view) if len(view) else 0
        self._position += count
        return count


class Stored(NamedTuple):
    """Columns of the same rows. Little is kept of each, since a large wide file has millions."""

    positions: Mapping[str, int]  # by name
    fetch: Callable[[Sequence[str]], Sequence[pa.Array]]  # takes names


def _fetch_each(
    positions: Mapping[str, int], at: Callable[[int], pa.Array], names: Sequence[str]
) -> list[pa.Array]:
    return [at(positions[name]) for name in names]


class Spill:
    """Parsed columns: the first in memory, the rest on disk as Arrow IPC."""

    def __init__(self, shared: SharedScratch | None = None) -> None:
        """With a `shared` scratch, all columns go there."""
        self._scratch = shared or Scratch()
        self._in_memory = sys.maxsize if shared else 0
        self._outlined = 0
        self._positions: dict[tuple[str, ...], dict[str, int]] = {}
        self._types: dict[pa.DataType, pa.DataType] = {}

    def has_room(self, size: int) -> bool:
        """Tell whether this many bytes would stay in memory."""
        shares = min(1 + _SHARES_PER_THREAD * (most_threads() - 1), _MOST_SHARES)
        return self._in_memory + size <= MEMORY_BYTES * shares

    def takes_outlines(self, *outlines: Outline) -> bool:
        """Tell whether these outlines may stay in memory, and count them if so."""
        size = sum(outline.values.nbytes + outline.rows.nbytes for outline in outlines)
        if has_room := self._outlined + size <= _OUTLINE_BYTES:
            self._outlined += size
        return has_room

    def positions_of(self, names: Iterable[str]) -> Mapping[str, int]:
        names = tuple(names)
        return self._positions.setdefault(names, dict(zip(names, itertools.count())))

    def store(self, columns: Mapping[str, pa.Array]) -> Stored:
        positions = self.positions_of(columns)
        arrays = list(columns.values())
        size = sum(values.get_total_buffer_size() for values in arrays)
        if self.has_room(size):
            self._in_memory += size
            return Stored(positions, functools.partial(_fetch_each, positions, arrays.__getitem__))
        types = [self._types.setdefault(values.type, values.type) for values in arrays]
        places = np.array([self._write_column(values) for values in arrays])
        read = functools.partial(self._read_column, types, places)
        return Stored(positions, functools.partial(_fetch_each, positions, read))

    def _write_column(self, values: pa.Array) -> tuple[int, int, int, int]:
        if pa.types.is_dictionary(values.type):
            return *self._write(values.indices), *self._write(values.dictionary)
        return *self._write(values), 0, 0

    def _read_column(self, types: Sequence[pa.DataType], places: Numbers, position: int) -> pa.Array:
        arrow_type, place = types[position], places[position].tolist()
        if not pa.types.is_dictionary(arrow_type):
            return self._read(arrow_type, *place[:2])
        indices, dictionary = (
            self._read(arrow_type.index_type, *place[:2]),
            self._read(arrow_type.value_type, *place[2:]),
        )
        return pa.DictionaryArray.from_arrays(indices, dictionary, safe=False)

    def _write(self, values: pa.Array) -> tuple[int, int]:
        message = pa.record_batch([values], ["values"]).serialize()
        return self._scratch.append(message), message.size

    def _read(self, arrow_type: pa.DataType, start: int, length: int) -> pa.Array:
        buffer = pa.allocate_buffer(length)
        self._scratch.read_into(start, buffer)
        return pa.ipc.read_record_batch(buffer, pa.schema([("values", arrow_type)])).column(0)

    def close(self) -> None:
        self._scratch.close()
