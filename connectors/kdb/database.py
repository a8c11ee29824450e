"""A database's splayed and flat tables as a store."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from ddbmigrate.connectors.kdb.arrays import to_arrow
from ddbmigrate.connectors.kdb.faults import MAX_CELL_BYTES, changed, pages
from ddbmigrate.connectors.kdb.layout import SYMBOL_LIST, Layout, holds_tables, is_table, kind_of_file
from ddbmigrate.connectors.kdb.names import SPLAYED_SUFFIX
from ddbmigrate.connectors.kdb.outline import Outlines
from ddbmigrate.connectors.kdb.parts import Part, open_part
from ddbmigrate.connectors.kdb.stamps import stamp_of
from ddbmigrate.connectors.kdb.storage import entries
from ddbmigrate.connectors.kdb.stores import WHOLE_TABLE, Contents, StoredRows
from ddbmigrate.connectors.kdb.symbols import Domains
from ddbmigrate.connectors.source import Slice, SourceColumn, Stamp
from ddbmigrate.mappings.errors import SourceError

_FILLER_BYTES = 8  # a row of the virtual column, or of one that the partition lacks


def fingerprint_of(parts: Sequence[Part]) -> str:
    return hashlib.blake2b(repr([part.stamps for part in parts]).encode(), digest_size=12).hexdigest()


def read_part(
    part: Part,
    path: str,
    wanted: Mapping[str, SourceColumn],
    rows: range,
    batch_bytes: int,
    encoding: str | None,
) -> Iterator[StoredRows]:
    stored = {name: part.columns[name] for name in wanted if name in part.columns}
    size = sum(column.size for column in stored.values()) + _FILLER_BYTES * part.rows * (
        len(wanted) - len(stored)
    )
    step = max(1, batch_bytes * part.rows // max(size, part.rows, 1))

    def read(first: int, stop: int, limit: int) -> StoredRows:
        arrays = {
            name: to_arrow(column.read(first, stop, limit), wanted[name], encoding, limit, path)
            for name, column in stored.items()
        }
        return StoredRows(stop - first, arrays)

    return pages(read, rows.start, rows.stop, step, min(2 * batch_bytes, MAX_CELL_BYTES), path)


def _is_present(path: str) -> bool:
    """Only a sure absence counts as one. After any other failure, opening it will say what is wrong."""
    try:
        os.lstat(path)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True


def _is_readable(folder: str) -> bool:
    return os.access(folder, os.R_OK | os.X_OK)


class Database:
    """The tables in the root are those of the partition `WHOLE_TABLE`."""

    kind = "database"

    def __init__(self, layout: Layout, encoding: str | None) -> None:
        self.layout = layout
        self.domains = Domains(layout.domain_folders, encoding)
        self.partitions = {partition.name: partition for partition in layout.partitions}
        self._outlines = Outlines()

    @cached_property
    def _root_contents(self) -> tuple[list[str], list[str]]:
        """Return the names of the tables, and of everything else."""
        layout = self.layout
        if not layout.has_root_tables or layout.only:
            return [layout.only] if layout.has_root_tables and layout.only else [], []
        taken = {folder for partition in layout.partitions for folder in partition.folders}
        taken |= {os.path.dirname(folder) for folder in taken} | {*layout.segments, *layout.passed_over}
        tables: list[str] = []
        others: list[str] = []
        for entry in entries(layout.root):
            if entry.path not in taken:
                (tables if is_table(entry.path) else others).append(entry.name)
        return tables, [name for name in others if name != "par.txt"]

    @cached_property
    def _partition_contents(self) -> tuple[set[str], set[str]]:
        if self.layout.only and self.partitions:
            return {self.layout.only}, set()
        tables: set[str] = set()
        others: set[str] = set()
        for partition in self.layout.partitions:
            # A folder that cannot be read stops each table that needs it, and no other.
            for folder in filter(_is_readable, partition.folders):
                for entry in entries(folder):
                    if entry.name not in tables:
                        (tables if is_table(entry.path) else others).add(entry.name)
        return tables, others - tables

    @property
    def partitioned_tables(self) -> set[str]:
        return self._partition_contents[0]

    @cached_property
    def root_tables(self) -> dict[str, str]:
        """Return the paths of the tables in the root, by the name that each goes by here."""
        stored = self._root_contents[0]
        named: dict[str, str] = {}
        for name in stored:
            shown = name
            while shown in self.partitioned_tables or shown in named or (shown != name and shown in stored):
                shown += SPLAYED_SUFFIX
            named[shown] = os.path.join(self.layout.root, name)
        return named

    @cached_property
    def empty_segments(self) -> list[str]:
        empty = dict(self.layout.segments)
        for partition in self.layout.partitions:
            for folder in partition.folders:
                segment = os.path.dirname(folder)
                if segment in empty and (not _is_readable(folder) or holds_tables(folder)):
                    del empty[segment]
        return list(empty.values())

    def _domains_in_use(self) -> set[str]:
        """Return the sym files that have been read, or that the root, first or last partition names."""
        names, ends = set(map(os.path.basename, self.domains.sizes())), list(self.partitions)
        paths = (
            path
            for end in ends[:1] + ends[-1:]
            for t in self.partitioned_tables
            for path in self.paths(end, t)
        )
        for path in (*self.root_tables.values(), *paths):
            with suppress(SourceError):
                names.update(column.domain for column in self.open_part(path).columns.values())
        return names

    @property
    def warnings(self) -> list[str]:
        return [
            f"the segment {line} in par.txt holds no table: check that its disk is mounted"
            for line in self.empty_segments
        ]

    @property
    def notes(self) -> list[str]:
        notes = self.warnings
        for name in self._root_contents[1]:
            path = os.path.join(self.layout.root, name)
            kind = kind_of_file(path)
            if name != "sym" and not (kind == SYMBOL_LIST and name in self._domains_in_use()):
                notes.append(f"{name} is {f'{kind}, ' if kind else ''}not a table, and is left out")
        others = sorted(self._partition_contents[1])
        return notes + [f"{name} in a partition is not a table, and is left out" for name in others]

    def table_names(self, partition: str) -> set[str]:
        return {name for name in self.partitioned_tables if self.paths(partition, name)}

    def paths(self, partition: str, table: str) -> list[str]:
        if partition == WHOLE_TABLE:
            return [self.root_tables[table]]
        return list(
            filter(_is_present, (f"{folder}/{table}" for folder in self.partitions[partition].folders))
        )

    def open_part(self, path: str) -> Part:
        return open_part(path, self.domains, self._outlines)

    def has_rows(self, partition: str, table: str) -> bool:
        with suppress(SourceError):
            return any(self.open_part(path).rows for path in self.paths(partition, table))
        return True

    def stamp(self, partition: str, table: str) -> Stamp | None:
        if partition == WHOLE_TABLE:
            return stamp_of([self.root_tables[table]]) or Stamp("", 0)
        return stamp_of(f"{folder}/{table}" for folder in self.partitions[partition].folders)

    def open(self, partition: str, table: str) -> Contents | None:
        parts = {path: self.open_part(path) for path in self.paths(partition, table)}
        return (
            Contents(parts, fingerprint_of(list(parts.values())), list(parts), self.domains)
            if parts
            else None
        )

    def added_rows(self, table: str, part: Slice, fingerprint: str) -> list[range] | None:
        return None

    def read(
        self, table: str, part: Slice, wanted: Mapping[str, SourceColumn], start: int, batch_bytes: int
    ) -> Iterator[StoredRows]:
        pieces = [self.open_part(path) for path in part.locator]
        if fingerprint_of(pieces) != part.fingerprint:
            raise changed(", ".join(part.locator))
        for path, piece in zip(part.locator, pieces, strict=True):
            yield from read_part(
                piece, path, wanted, range(start, piece.rows), batch_bytes, self.domains.encoding
            )
            start = max(0, start - piece.rows)

    def close(self) -> None:
        """It holds nothing open."""
