"""This reads one target table's rows of the journal, and saves its record, its sources and its scopes.

Format 2 named the SQLite tables: `parts` holds the slice records, and `shares` the pending writes.
"""

import hashlib
import json
import shutil
import time
from collections import Counter
from collections.abc import Callable, Container, Iterable
from contextlib import AbstractContextManager
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from ddbmigrate.journal.database import Journal
from ddbmigrate.journal.records import (
    Ahead,
    PendingWrite,
    Phase,
    Position,
    ScopeRecord,
    SliceDetails,
    SliceRecord,
    SourceKey,
    SourceRecord,
    TableRecord,
)
from ddbmigrate.mappings.design import Key
from ddbmigrate.pipeline.conversion import Rejects
from ddbmigrate.pipeline.spill import SpillBlock

Record = TypeVar("Record")
_encode = msgspec.msgpack.encode
_key_of = lru_cache(maxsize=1024)(json.loads)
_decoder: Callable[[Any], Any] = cache(msgspec.msgpack.Decoder)
_Blocks = tuple[SpillBlock, ...]
NO_DETAILS = SliceDetails()
SLICE_COLUMNS = (
    "source, source_table, slice, asked, filter, fingerprint, rows, read, filtered, rejected, details"
)


class TableJournal:
    """This is one table in the journal. `slices`, `writes`, `removals` and `runs` change its other rows."""

    def __init__(self, database: Journal, name: str) -> None:
        self.database = database
        self.name = name.lower()
        self.execute = database.execute
        self._found_id: int | None = None

    @property
    def id(self) -> int | None:
        if self._found_id is None:
            statement = "SELECT max(id) FROM tables WHERE place = ? AND name = ?"
            ((self._found_id,),) = self.execute(statement, self.database.place, self.name)
        return self._found_id

    def id_to_write(self) -> int | None:
        """Return the id of a table that is about to change, and enter it and the open run if they are new."""
        self.database.changed.add(self.name)
        if self.id is None:
            self.execute("INSERT INTO tables (place, name) VALUES (?, ?)", self.database.place, self.name)
        if self.database.open_run and self.id not in self.database.entered:
            self.database.entered.add(self.id)
            self.execute("INSERT INTO runs VALUES (NULL, ?, ?)", self.id, self.database.open_run)
        return self.id

    def decode(self, stored: bytes, shape: type[Record]) -> Record:
        try:
            return _decoder(shape).decode(stored)
        except (msgspec.DecodeError, TypeError) as error:
            raise self.database.damaged(error) from None

    def transaction(self, *, durable: bool = False) -> AbstractContextManager[None]:
        return self.database.transaction(durable=durable)

    @cached_property
    def folder(self) -> Path:
        """Return the folder for the table's rows on their way: local copies and spill files."""
        digest = hashlib.sha256(f"{self.database.place} {self.name}".encode()).hexdigest()[:8]
        return self.database.spill_folder / f"{self.name}-{digest}"

    @property
    def is_durable(self) -> bool:
        """Tell whether the files in `folder` must survive a power cut."""
        return not self.database.is_private

    def remove_files(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def remove_copies(self) -> None:
        shutil.rmtree(self.folder / "copies", ignore_errors=True)

    def record(self) -> TableRecord | None:
        rows = self.execute("SELECT record FROM tables WHERE id = ? AND record NOTNULL", self.id)
        return self.decode(rows[0][0], TableRecord) if rows else None

    def updated(self) -> float:
        return self.execute("SELECT updated FROM tables WHERE id = ?", self.id)[0][0]

    def save(self, record: TableRecord) -> None:
        statement = "UPDATE tables SET record = ?, updated = ? WHERE id = ?"
        self.execute(statement, _encode(record), time.time(), self.id_to_write())

    def set_phase(self, phase: Phase) -> None:
        if (record := self.record()) and record.phase != phase:
            self.save(replace(record, phase=phase))

    def forget(self) -> None:
        """Remove all that the journal says of the table, and its spill files."""
        with self.transaction(durable=True):
            self.execute("DELETE FROM tables WHERE id = ?", self.id_to_write())
        self._found_id = None
        self.remove_files()

    def take_over(self, other: "TableJournal") -> None:
        """Put the other table's history in place of this one's."""
        self.execute("DELETE FROM tables WHERE id = ?", self.id_to_write())
        self.execute("UPDATE tables SET name = ? WHERE id = ?", self.name, other.id_to_write())
        self._found_id = other._found_id = None

    def _by_source(self, table: str, shape: type[Record]) -> dict[SourceKey, Record]:
        rows = self.execute(f"SELECT source, source_table, record FROM {table} WHERE table_id = ?", self.id)
        return {(source, name): self.decode(stored, shape) for source, name, stored in rows}

    def sources(self) -> dict[SourceKey, SourceRecord]:
        return self._by_source("sources", SourceRecord)

    def save_source(self, source: SourceKey, record: SourceRecord) -> None:
        self.execute("REPLACE INTO sources VALUES (?, ?, ?, ?)", self.id_to_write(), *source, _encode(record))

    def move_source(self, old: SourceKey, new: SourceKey) -> None:
        """File a source under its new address. Its slices keep no fingerprint that could pass for proof."""
        own = "WHERE table_id = ? AND source = ? AND source_table = ?"
        self.execute(f"UPDATE parts SET fingerprint = '?' {own} AND fingerprint NOTNULL", self.id, *old)
        for table in ("sources", "positions", "parts"):
            statement = f"UPDATE OR REPLACE {table} SET source = ?, source_table = ? {own}"
            self.execute(statement, *new, self.id_to_write(), *old)

    def remove_source(self, source: SourceKey) -> None:
        for table in ("sources", "positions"):
            statement = f"DELETE FROM {table} WHERE table_id = ? AND source = ? AND source_table = ?"
            self.execute(statement, self.id_to_write(), *source)

    def positions(self) -> dict[SourceKey, Position]:
        return self._by_source("positions", Position)

    def forget_progress(self, sources: Container[SourceKey]) -> None:
        """Drop the sync progress of these sources.

        It describes the rows that the sync read, and not those that another job has read since.
        """
        for source, position in self.positions().items() if sources else ():
            if source in sources and position.state.get("progress"):
                self.save_position(source, replace(position, state=position.state | {"progress": None}))

    def save_position(self, source: SourceKey, position: Position, *, is_news: bool = True) -> None:
        """Save a position. One that only has later times is no news, and is not stored in the target."""
        table_id = self.id_to_write() if is_news else self.id
        self.execute("REPLACE INTO positions VALUES (?, ?, ?, ?)", table_id, *source, _encode(position))

    def slices(self, chosen: Iterable[int] | None = None) -> list[SliceRecord]:
        """Return the records with these ids, or all."""
        statement = f"SELECT id, {SLICE_COLUMNS} FROM parts WHERE {self._among('id', chosen)} ORDER BY id"
        return [
            SliceRecord(*row[:-1], details=self.decode(row[-1], SliceDetails) if row[-1] else NO_DETAILS)  # type: ignore[misc]
            for row in self.execute(statement, self.id)
        ]

    def _among(self, column: str, chosen: Iterable[int] | None) -> str:
        """Return a condition on the table and its slices. The plus has SQLite search by the slices."""
        return (
            "table_id = ?"
            if chosen is None
            else f"+table_id = ? AND {column} IN ({','.join(map(str, chosen))})"
        )

    def slice_names(self, source: SourceKey) -> list[str]:
        statement = "SELECT DISTINCT slice FROM parts WHERE table_id = ? AND source = ? AND source_table = ?"
        return [name for (name,) in self.execute(statement, self.id, *source)]

    def writes(self) -> list[PendingWrite]:
        return self._writes("")

    def unfinished_writes(self) -> list[PendingWrite]:
        return self._writes("AND NOT is_done")

    def pending_writes(self, key: Key | None) -> list[PendingWrite]:
        return self._writes("AND key = ? AND NOT is_done", json.dumps(key))

    def written(self, chosen: Iterable[int] | None = None) -> Counter[int | None]:
        """Count the rows written of each slice with these ids, or of all."""
        statement = f"SELECT part, sum(written) FROM shares WHERE {self._among('part', chosen)} AND written"
        return Counter(dict(self.execute(f"{statement} GROUP BY part", self.id)))

    def _writes(self, condition: str, *values: object) -> list[PendingWrite]:
        # Rows that are put back go first, so that newer rows win where the engine merges.
        rows = self.execute(
            "SELECT id, part, key, pieces, position, written, is_done, written_at, start, stop, ahead"
            f" FROM shares WHERE table_id = ? {condition} ORDER BY part NOTNULL, id",
            *(self.id, *values),
        )
        return [self._pending_write(*row) for row in rows]

    def _pending_write(
        self, id_: int, slice_id: int | None, key: str, blocks: Any, *progress: Any
    ) -> PendingWrite:
        *counts, ahead = progress
        counts.append(self.decode(ahead, Ahead) if ahead else ())
        return PendingWrite(id_, slice_id, _key_of(key), blocks and self.decode(blocks, _Blocks), *counts)

    def scopes(self) -> dict[Key | None, ScopeRecord]:
        rows = self.execute("SELECT key, record FROM scopes WHERE table_id = ?", self.id)
        return {_key_of(key): self.decode(stored, ScopeRecord) for key, stored in rows}

    def scope(self, key: Key | None) -> ScopeRecord:
        rows = self.execute(
            "SELECT record FROM scopes WHERE table_id = ? AND key = ?", self.id, json.dumps(key)
        )
        return self.decode(rows[0][0], ScopeRecord) if rows else ScopeRecord()

    def newest_scope(self) -> tuple[Key | None, ScopeRecord] | None:
        rows = self.execute(
            "SELECT key, record FROM scopes WHERE table_id = ? ORDER BY rowid DESC LIMIT 1", self.id
        )
        return (_key_of(rows[0][0]), self.decode(rows[0][1], ScopeRecord)) if rows else None

    def save_scope(self, key: Key | None, record: ScopeRecord) -> None:
        self.execute(
            "REPLACE INTO scopes VALUES (?, ?, ?)", self.id_to_write(), json.dumps(key), _encode(record)
        )

    def slice_ids(self, source: SourceKey) -> list[tuple[int, str]]:
        """Return the id and the name of each of a source's slice records."""
        statement = "SELECT id, slice FROM parts WHERE table_id = ? AND source = ? AND source_table = ?"
        return self.execute(statement, self.id, *source)

    def rejected(self) -> int:
        return self.execute("SELECT coalesce(sum(rejected), 0) FROM parts WHERE table_id = ?", self.id)[0][0]

    def rejects(self) -> list[tuple[int, Rejects]]:
        """Return each group of rejected rows, with the id of its slice."""
        rows = self.execute(
            "SELECT part, rejects.record FROM rejects JOIN parts ON parts.id = part"
            " WHERE table_id = ? ORDER BY part, rejects.id",
            self.id,
        )
        return [(slice_id, self.decode(stored, Rejects)) for slice_id, stored in rows]
