"""The journal says which files a table already holds.

COPY names a slice by its file's path, and a forced repeat by `path//2`, which no file can be. Its fingerprint
is the file's content tag and a digest of how it was read. `load` has its own names and fingerprints.
"""

import re
from collections.abc import Mapping
from typing import Literal

import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.files import DataFile
from ddbmigrate.connectors.volumes import path_of_slice
from ddbmigrate.jobs.sql.outcomes import rows_of
from ddbmigrate.jobs.sql.workspace import Workspace
from ddbmigrate.journal.records import SliceRecord
from ddbmigrate.journal.state import TableState
from ddbmigrate.journal.table_journal import TableJournal
from ddbmigrate.mappings.errors import StateError

_REPEAT = "//"
_COPY_FINGERPRINT = re.compile(r".* [0-9a-f]{16}|\?", re.DOTALL)
_FILES, _FILES_FOR = "files", "files for "
_LOAD_AGAIN = (
    "FORCE = TRUE adds its rows to those that it gave before; COPY OVERWRITE replaces the table's rows."
)
_HISTORY = pa.schema(
    {"volume": pa.string(), "file": pa.string(), "status": pa.string()}
    | {"rows_loaded": pa.int64(), "rows_rejected": pa.int64()}
)


class Entry(Struct, frozen=True):
    record: SliceRecord
    is_done: bool

    @property
    def path(self) -> str:
        return self.record.name.partition(_REPEAT)[0]

    @property
    def is_copied(self) -> bool:
        """Tell whether a COPY made this slice. `load` may use the same names, but never such fingerprints."""
        record = self.record
        is_named_so = record.source_table == _FILES or record.source_table.startswith(_FILES_FOR)
        return is_named_so and bool(_COPY_FINGERPRINT.fullmatch(record.fingerprint or ""))

    @property
    def loaded(self) -> int:
        return self.record.read - self.record.rejected


class FileStatus(Struct, frozen=True):
    state: Literal["new", "unfinished", "loaded"]
    slice: str
    fingerprint: str


def source_table(partition: str) -> str:
    """Return the source table under which the journal keeps a COPY's slices. Each PARTITION has its own."""
    return _FILES_FOR + partition if partition else _FILES


def entries(journal: TableJournal) -> list[Entry]:
    state = TableState.of(journal, None)
    return [
        Entry(record, record.id not in state.unfinished and not record.details.is_unsure)
        for record in state.slices
    ]


def by_path(journal: TableJournal, volume: str, partition: str) -> Mapping[str, list[Entry]]:
    found: dict[str, list[Entry]] = {}
    for entry in entries(journal):
        record = entry.record
        if entry.is_copied and record.source_key == (volume, source_table(partition)):
            found.setdefault(entry.path, []).append(entry)
        elif not (entry.is_copied or partition) and (
            path := path_of_slice(volume, record.source, record.name)
        ):
            found.setdefault(path, []).append(entry)
    return found


def status(path: str, content: str, digest: str, earlier: list[Entry], is_forced: bool) -> FileStatus:
    """Tell from its earlier COPYs whether a file is new, unfinished or loaded. Raise if it has changed."""
    fingerprint = f"{content} {digest}"
    for entry in earlier:
        if not entry.is_done:
            return FileStatus("unfinished", entry.record.name, fingerprint)
    if not earlier:
        return FileStatus("new", path, fingerprint)
    if is_forced:
        return FileStatus("new", f"{path}{_REPEAT}{len(earlier) + 1}", fingerprint)
    for entry in reversed(earlier):
        if entry.record.fingerprint == fingerprint:
            return FileStatus("loaded", entry.record.name, fingerprint)
    is_same_file = any((entry.record.fingerprint or "").startswith(f"{content} ") for entry in earlier)
    raise StateError(
        "it was loaded before, with other options or another query"
        if is_same_file
        else "its content has changed since it was loaded",
        path,
        _LOAD_AGAIN,
    )


def status_after_load(file: DataFile, earlier: list[Entry], has_query: bool) -> FileStatus:
    """Recognise by its size and time a file that `ddbmigrate load` has loaded whole, or else raise."""
    stamp = f"{file.size}-{file.version}"
    for entry in () if has_query else earlier:
        if entry.is_done and (entry.record.asked, entry.record.fingerprint) == (None, stamp):
            return FileStatus("loaded", entry.record.name, stamp)
    problem = f"`ddbmigrate load {earlier[0].record.source}` has loaded it, in part or in another form"
    raise StateError(problem, file.name, _LOAD_AGAIN)


def load_history(space: Workspace, table: str) -> pa.Table:
    journal = space.journal_of(space.table(table).name)
    rows = [
        (e.record.source, e.path, "LOADED" if e.is_done else "UNFINISHED", e.loaded, e.record.rejected)
        for e in entries(journal)
    ]
    return rows_of(_HISTORY, rows)
