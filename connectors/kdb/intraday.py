"""An intraday write-down folder as a store: splayed tables that are appended to until the day ends.

A table lies in DAY/TABLE, in DAY/TABLE/SYMBOL (TorQ's partbyattr), or in DAY/NUMBER/TABLE (its partbyenum and
partbyfirstchar, and write-downs by the hour).
"""

import json
import os
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from ddbmigrate.connectors.kdb.database import fingerprint_of, read_part
from ddbmigrate.connectors.kdb.faults import MAX_CELL_BYTES, changed
from ddbmigrate.connectors.kdb.json_text import json_text
from ddbmigrate.connectors.kdb.layout import holds_tables, is_table
from ddbmigrate.connectors.kdb.outline import Outlines
from ddbmigrate.connectors.kdb.partitions import parse_partition
from ddbmigrate.connectors.kdb.parts import Part, open_part
from ddbmigrate.connectors.kdb.stamps import stamp_of
from ddbmigrate.connectors.kdb.storage import entries
from ddbmigrate.connectors.kdb.stores import Contents, StoredRows
from ddbmigrate.connectors.kdb.symbols import Domains
from ddbmigrate.connectors.source import Slice, SourceColumn, Stamp
from ddbmigrate.mappings.errors import SourceError

_FINGERPRINT = "intraday:"
_EDGE_ROWS = 4


class _Folder(NamedTuple):
    """One splayed folder as it was when a slice was listed. The slice's fingerprint is a list of these."""

    name: str
    first_row: int
    rows: int
    last_rows: int  # see `_last_rows`
    files: str  # a digest of their sizes and times


@lru_cache(64)
def _folders_in(fingerprint: str) -> list[_Folder]:
    return [_Folder(*fields) for fields in json.loads(fingerprint.removeprefix(_FINGERPRINT))]


def _is_day(name: str) -> bool:
    return (parse_partition(name) or ("", 0))[0] == "date"


def _tables_under(folder: str) -> Iterator[os.DirEntry[str]]:
    """A folder that is named after a symbol may be hidden or nested, as for `.SPX` and `EUR/USD`."""
    for entry in entries(folder, with_hidden=True):
        is_folder = entry.is_dir(follow_symlinks=False)
        if (is_folder or not entry.name.startswith(".")) and is_table(entry.path):
            yield entry
        elif is_folder:
            yield from _tables_under(entry.path)


def _last_rows(part: Part, rows: int) -> int:
    """Return a checksum of the rows just before row `rows`, which appending keeps and sorting does not."""
    first = max(0, rows - _EDGE_ROWS)
    values = [column.read(first, rows, MAX_CELL_BYTES) for column in part.columns.values()] if rows else []
    return zlib.crc32(json_text([*values], None), zlib.crc32(ascii(list(part.columns)).encode()))


class WriteDown:
    kind = "intraday"

    def __init__(self, folder: str, domains: Domains) -> None:
        """A sym file in the folder itself comes before the database's."""
        days = (
            [folder] if _is_day(os.path.basename(folder)) else [e.path for e in entries(folder) if e.is_dir()]
        )
        root = os.path.dirname(folder) if days == [folder] else folder
        self._domains = Domains((root, *domains.folders), domains.encoding)
        self._outlines = Outlines()
        self._tables: dict[str, dict[str, list[str]]] = {}
        self.partitions = {os.path.basename(day): day for day in days if _is_day(os.path.basename(day))}
        for other in set(days) - set(self.partitions.values()):
            if is_table(other) or holds_tables(other):
                remedy = "Name the folder that holds a folder for each day, such as 2024.01.02."
                raise SourceError(
                    "this folder holds tables, but its name does not give their day", other, remedy
                )

    def _folders(self, partition: str) -> dict[str, list[str]]:
        """Return the splayed folders of each table."""
        if partition not in self._tables:
            tables: dict[str, list[str]] = {}
            for entry in sorted(entries(self.partitions[partition]), key=lambda e: (len(e.name), e.name)):
                if is_table(entry.path):
                    tables.setdefault(entry.name, []).append(entry.path)
                elif entry.is_dir():
                    for inner in _tables_under(entry.path):
                        tables.setdefault(inner.name if entry.name.isdigit() else entry.name, []).append(
                            inner.path
                        )
            self._tables[partition] = tables
        return self._tables[partition]

    def _open_part(self, path: str) -> Part:
        return open_part(path, self._domains, self._outlines, may_grow=True)

    def table_names(self, partition: str) -> set[str]:
        return set(self._folders(partition))

    def has_rows(self, partition: str, table: str) -> bool:
        with suppress(SourceError):
            return any(self._open_part(path).rows for path in self._folders(partition).get(table, ()))
        return True

    def stamp(self, partition: str, table: str) -> Stamp | None:
        stamp = stamp_of(self._folders(partition).get(table, ()))
        return stamp and stamp._replace(grows=True)

    def open(self, partition: str, table: str) -> Contents | None:
        parts = {path: self._open_part(path) for path in self._folders(partition).get(table, ())}
        if not parts:
            return None
        day, first_rows = (
            self.partitions[partition],
            accumulate((part.rows for part in parts.values()), initial=0),
        )
        folders = [
            _Folder(
                os.path.relpath(path, day),
                first,
                part.rows,
                _last_rows(part, part.rows),
                fingerprint_of([part]),
            )
            for (path, part), first in zip(parts.items(), first_rows, strict=False)
        ]
        return Contents(parts, _FINGERPRINT + json.dumps(folders), {self.kind: day}, self._domains)

    def _grown(self, day: Slice, folder: _Folder) -> Part | None:
        """Open a folder if it still begins with the rows that it had then."""
        part = self._open_part(f"{day.locator[self.kind]}/{folder.name}")
        if part.rows > folder.rows:
            return part if _last_rows(part, folder.rows) == folder.last_rows else None
        return part if fingerprint_of([part]) == folder.files else None

    def added_rows(self, table: str, part: Slice, fingerprint: str) -> list[range] | None:
        if not fingerprint.startswith(_FINGERPRINT):
            return None
        before, added = {folder.name: folder for folder in _folders_in(fingerprint)}, []
        for folder in _folders_in(part.fingerprint):
            earlier = before.pop(folder.name, None)
            if earlier and earlier.files != folder.files and not self._grown(part, earlier):
                return None
            added.append(
                range(folder.first_row + (earlier.rows if earlier else 0), folder.first_row + folder.rows)
            )
        return None if before else [rows for rows in added if rows]

    def read(
        self, table: str, part: Slice, wanted: Mapping[str, SourceColumn], start: int, batch_bytes: int
    ) -> Iterator[StoredRows]:
        folders = _folders_in(part.fingerprint)
        for folder in folders[bisect_right(folders, start, key=lambda each: each.first_row) - 1 :]:
            path = f"{part.locator[self.kind]}/{folder.name}"
            if rows := range(max(0, start - folder.first_row), folder.rows):
                if (piece := self._grown(part, folder)) is None:
                    raise changed(path)
                yield from read_part(piece, path, wanted, rows, batch_bytes, self._domains.encoding)

    def close(self) -> None:
        """It holds nothing open."""
