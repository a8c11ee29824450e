"""This cuts the bulk of a plain local file into whole records, without copying it or counting its lines."""

import threading
from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from ddbmigrate.connectors.files.data_file import DataFile, count_lines, open_raw, reading
from ddbmigrate.connectors.files.formats import delimited_cells
from ddbmigrate.connectors.files.formats.dialect import Dialect
from ddbmigrate.connectors.files.formats.typed_cells import PADDING


class Stretches:
    """These are consecutive runs of records in a file of uncompressed UTF-8."""

    def __init__(self, file: DataFile) -> None:
        self._file, self._lock = file, threading.Lock()
        self._edges: list[int] = []  # where each starts in the file, and the last ends
        self._lines = [0]  # before each edge, as far as anyone has asked

    def read(self, start: int, size: int, dialect: Dialect) -> Iterator[tuple[bytes, int, bool]]:
        """Yield text, where its whole records end, and whether it has quotes. `PADDING` bytes are to spare.

        It stops `size` bytes or more before the file ends, and at text that needs a closer look.
        """
        self._edges.append(start)
        with open_raw(self._file) as stream:
            while start + 2 * size < self._file.size:
                stream.seek(start)
                data = stream.read(size)
                end: int | None = data.rfind(b"\n", 0, -PADDING) + 1
                if has_quotes := bool(dialect.quote) and dialect.quote in data:
                    text = np.frombuffer(data, np.uint8)[: (end or 0) + PADDING]
                    is_escaped = dialect.escape and dialect.escape in data
                    end = None if is_escaped else delimited_cells.end_of_records(text, dialect)
                if not end:
                    return
                self._edges.append(start := start + end)
                yield data, end, has_quotes

    def lines_before(self, position: int | None) -> int:
        """Count the lines of those before this place in the file. Only a message needs that."""
        wanted = min(bisect_left(self._edges, position or 0), len(self._edges) - 1)
        with self._lock:
            while len(self._lines) <= wanted:
                start, stop = self._edges[len(self._lines) - 1 : len(self._lines) + 1]
                with reading(self._file), open_raw(self._file) as stream:
                    stream.seek(start)
                    self._lines.append(self._lines[-1] + count_lines(stream.read(stop - start)))
            return self._lines[max(wanted, 0)]
