"""Temporary storage. The file has no name, so the system frees it however the process ends."""

import functools
import io
import tempfile
import threading
from collections.abc import Callable
from typing import IO, Any

import pyarrow as pa

from ddbmigrate.mappings.errors import SourceError

MEMORY_BYTES = 64 << 20

# Gives a stored column, or a part of one.
Fetch = Callable[[], pa.Array]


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
                self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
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

    def read_into(self, start: int, target: Any) -> int:
        with self._lock:
            if self._file is None:
                return 0
            self._file.seek(start)
            return self._file.readinto(target)  # type: ignore[attr-defined]

    def close(self) -> None:
        if self._file:
            self._file.close()


class ScratchReader(io.RawIOBase):
    """A scratch as a file with a position of its own."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch, self._position = scratch, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._scratch.size)[whence])
        return self._position

    def readinto(self, target: Any) -> int:
        count = self._scratch.read_into(self._position, target)
        self._position += count
        return count


def _coded(indices: Fetch, dictionary: Fetch) -> pa.Array:
    return pa.DictionaryArray.from_arrays(indices(), dictionary(), safe=False)


class Spill:
    """Parsed columns: the first in memory, the rest on disk as Arrow IPC."""

    def __init__(self) -> None:
        self._scratch = Scratch()
        self._in_memory = 0

    def store(self, values: pa.Array) -> Fetch:
        size = values.get_total_buffer_size()
        if self._in_memory + size <= MEMORY_BYTES:
            self._in_memory += size
            return lambda: values
        if pa.types.is_dictionary(values.type):
            return functools.partial(_coded, self.store(values.indices), self.store(values.dictionary))
        batch = pa.record_batch([values], ["values"])
        message, schema = batch.serialize(), batch.schema
        start, length = self._scratch.append(message), message.size
        return self._fetcher(start, length, schema)

    def _fetcher(self, start: int, length: int, schema: pa.Schema) -> Fetch:
        def fetch() -> pa.Array:
            buffer = pa.allocate_buffer(length)
            self._scratch.read_into(start, buffer)
            return pa.ipc.read_record_batch(buffer, schema).column(0)

        return fetch

    def close(self) -> None:
        self._scratch.close()
