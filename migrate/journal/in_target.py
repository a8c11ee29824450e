"""A server keeps each table's record too, so that a run with a new journal goes on where the last stopped."""

import threading
import time
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from ddbmigrate.connectors.target import Lock, Target
from ddbmigrate.journal.database import FILE_NAME, FORMAT_VERSION, Journal, place_in, this_run
from ddbmigrate.journal.records import TableRecord
from ddbmigrate.journal.table_journal import TableJournal
from ddbmigrate.mappings.errors import MigrateError, NotPermitted, StateError, TransientError
from ddbmigrate.pipeline.executor import Executor
from ddbmigrate.pipeline.spill import SpillBlock

_MOST_FILE_BYTES = 32 << 20
_UNSTORED = (
    "this login may not keep ddbmigrate's record or locks in the database, so a run elsewhere cannot see this"
    " one; slices are checked against the table before they are added"
)
# What belongs to a table, in the order in which it is stored and restored.
_Blocks = tuple[SpillBlock, ...]
_SELECTIONS = {
    "sources": "source, source_table, record FROM sources",
    "positions": "source, source_table, record FROM positions",
    "runs": "record FROM runs",
    "scopes": "key, record FROM scopes",
    "parts": "id, source, source_table, slice, asked, filter, fingerprint, rows, read, filtered, rejected,"
    " details FROM parts",
    "shares": "part, key, pieces, position, written, is_done, written_at, start, stop FROM shares",
    "rejects": "part, record FROM rejects JOIN (SELECT id AS part, table_id FROM parts) USING (part)",
}


class _Version(msgspec.Struct):
    version: int


class _Stored(_Version):
    record: TableRecord
    rows: dict[str, list[list[Any]]]
    files: dict[str, bytes]  # the spill files with rows to put back, which may be in no other place


def open_journal(folder: Path, target: Target | None, executor: Executor, *, writing: bool) -> Journal:
    """Open a target's journal. Unless `writing`, it is a private copy, and nothing is created."""
    if writing:
        folder.mkdir(parents=True, exist_ok=True)
    path = folder / FILE_NAME if target and (writing or (folder / FILE_NAME).exists()) else None
    if target and target.keeps_records:
        journal: Journal = _JournalInTarget(path, folder, target, executor)
    else:
        journal = Journal(path, folder, place_in(folder, target) if target else "")
    if not writing:
        with ExitStack() as failing:
            failing.callback(journal.close)
            journal.keep_in_memory(executor.scratch)
            if isinstance(journal, _JournalInTarget):
                journal.fetch(None)
            failing.pop_all()
    return journal


class _JournalInTarget(Journal):
    """This journal works in a local file, which it updates from the target and stores there again."""

    def __init__(self, path: Path | None, folder: Path, target: Target, executor: Executor) -> None:
        super().__init__(path, folder, place_in(folder, target))
        self._target, self._executor = target, executor
        self._locks: list[Lock] = []
        self._arrived: dict[str, int] = {}  # by table, the number of the record that the target has
        self._publishing = threading.Lock()  # or an older record could arrive after a newer one
        self._has_database = False  # as far as is known

    @contextmanager
    def _as_permitted(self) -> Iterator[None]:
        try:
            yield
        except NotPermitted:
            self.notes[:] = [_UNSTORED]

    def claim(self, names: Sequence[str]) -> None:
        new = {name.lower() for name in names} - self.claimed
        super().claim(names)
        with self._as_permitted():
            self._locks.append(self._executor.retrying(self._target.lock, new, this_run()))
        self.fetch({*new, *map(incoming_name, new)})

    def check_claims(self) -> None:
        for lock in self._locks:
            lock.check()

    def _numbers(self) -> dict[str, tuple[int, int | None]]:
        """Return the number of each table's last record, and of the last that is known to have arrived."""
        rows = self.execute("SELECT name, number, previous FROM stored WHERE place = ?", self.place)
        return {name: (number, previous) for name, number, previous in rows}

    def _save_number(self, name: str, number: int, previous: int | None) -> None:
        self.execute("REPLACE INTO stored VALUES (?, ?, ?, ?)", self.place, name, number, previous)

    def fetch(self, claimed: Collection[str] | None) -> None:
        """Restore the target's newer records of the claimed tables, or of all tables."""
        with self._as_permitted():
            theirs, ours = self._executor.retrying(self._target.record_numbers, ""), self._numbers()
            local = {name for place, name in self.table_names() if place == self.place}
            self._arrived |= theirs
            newer = {name for name in theirs if theirs[name] not in ours.get(name, ())}
            for name in local.difference(newer).intersection(claimed or ()):
                if name not in ours or theirs.get(name) != ours[name][0]:
                    self.changed.add(name)
            if not (wanted := newer if claimed is None else newer.intersection(claimed)):
                return
            for name, (number, data) in self._executor.retrying(
                self._target.read_records, "", wanted
            ).items():
                stored = self._unpack(name, data)
                with self.transaction():
                    self._save_number(name, number, None)
                    if name in local or incoming_name(name) in theirs or self._is_in_force(stored.record):
                        self._restore(TableJournal(self, name), stored)
                self.changed.discard(name)

    def _is_in_force(self, record: TableRecord) -> bool:
        """Tell whether a record still has its table. One that outlived it must not stop a new load."""
        design = record.design
        found = self._executor.retrying(self._target.describe, design.database, design.name)
        return found is not None or record.phase == "swapping"

    def _unpack(self, name: str, data: bytes) -> _Stored:
        where = f"table {name}"
        try:
            packed = zlib.decompress(data)
            if (version := msgspec.msgpack.decode(packed, type=_Version).version) > FORMAT_VERSION:
                problem = f"its record has format {version}, and this release reads up to {FORMAT_VERSION}"
                raise StateError(problem, where, "Upgrade ddbmigrate.")
            return msgspec.msgpack.decode(packed, type=_Stored)
        except (zlib.error, msgspec.DecodeError) as error:
            remedy = (
                "Delete its rows from the table ddbmigrate_journal, then run this again with --mode adopt."
            )
            raise StateError(f"its record in the database is damaged ({error})", where, remedy) from None

    def _restore(self, journal: TableJournal, stored: _Stored) -> None:
        self.execute("DELETE FROM tables WHERE place = ? AND name = ?", self.place, journal.name)
        journal.save(msgspec.structs.replace(stored.record, target=self._target.address))
        # Slices keep their order, and get ids that this journal has never used.
        ((last,),) = self.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'parts'")
        for table, selection in _SELECTIONS.items():
            columns, rows = selection.partition(" FROM")[0], stored.rows[table]
            if table in ("parts", "shares", "rejects"):
                rows = [[id_ and id_ + last, *rest] for id_, *rest in rows]
            if table != "rejects":
                columns, rows = f"{columns}, table_id", [[*row, journal.id] for row in rows]
            places = ", ".join("?" for _ in columns.split(","))
            self.execute_each(f"INSERT INTO {table} ({columns}) VALUES ({places})", rows)
        scopes = journal.scopes()
        keys = {write.key for write in journal.writes() if write.written_at or not write.is_done}
        for key in keys | {key for key, scope in scopes.items() if scope.must_clear}:
            journal.save_scope(key, msgspec.structs.replace(journal.scope(key), is_open=True))
        for name, content in stored.files.items():
            journal.folder.mkdir(parents=True, exist_ok=True)
            (journal.folder / Path(name).name).write_bytes(content)

    def _rows_of(self, journals: Iterable[TableJournal]) -> dict[int | None, dict[str, list[Any]]]:
        """Read all that belongs to these tables, by their id, with one query for each kind of row."""
        found: dict[int | None, dict[str, list[Any]]] = {j.id: {t: [] for t in _SELECTIONS} for j in journals}
        chosen = f"WHERE table_id IN ({', '.join(map(str, found))})"
        for table, selection in _SELECTIONS.items():
            for table_id, *row in self.execute(
                f"SELECT table_id, {selection} {chosen} ORDER BY {table}.rowid"
            ):
                found[table_id][table].append(row)
        return found

    def _pack(self, journal: TableJournal, record: TableRecord, rows: dict[str, list[Any]]) -> bytes:
        # Pending rows stay on this machine, since others may read the record who may not read the table.
        rows["shares"] = [(*row[:2], self._without_rows(journal, row[2]), *row[3:]) for row in rows["shares"]]
        puts_back = any(slice_id is None for slice_id, *_ in rows["shares"])
        saved = (
            [write for write in journal.unfinished_writes() if write.slice_id is None] if puts_back else []
        )
        paths = {journal.folder / block.file for write in saved for block in write.blocks or ()}
        is_small = sum(path.stat().st_size for path in paths) <= _MOST_FILE_BYTES
        files = {path.name: path.read_bytes() for path in paths if is_small}
        return zlib.compress(msgspec.msgpack.encode(_Stored(FORMAT_VERSION, record, rows, files)), 1)

    def _without_rows(self, journal: TableJournal, stored: bytes | None) -> bytes | None:
        blocks = journal.decode(stored, _Blocks) if stored else ()
        if not any(block.embedded for block in blocks):
            return stored
        return msgspec.msgpack.encode([msgspec.structs.replace(b, embedded=None) for b in blocks])

    def publish(self, *, patient: bool = True) -> None:
        with self._publishing:
            if self.changed and not self.is_private:
                self._publish(patient)

    def _publish(self, patient: bool) -> None:
        names, known = set(self.changed), self._numbers()
        records, gone = {}, []
        with self.transaction(durable=True):  # or our own record could pass for a newer one
            journals = {name: TableJournal(self, name) for name in names}
            rows = self._rows_of(journal for journal in journals.values() if journal.id is not None)
            for name, journal in journals.items():
                if (record := journal.record()) and record.was_made:
                    number = max(time.time_ns() // 1000, known.get(name, (0,))[0] + 1)
                    records[name] = number, self._pack(journal, record, rows[journal.id])
                    self._save_number(name, number, self._arrived.get(name))
                elif name in known:
                    gone.append(name)

        def store() -> None:
            self.check_claims()
            self._has_database = self._has_database or bool(records and self._target.scheme(""))
            if records and self._has_database:
                self._target.write_records("", records)
                self._arrived |= {name: number for name, (number, _) in records.items()}
            elif records:
                self.notes[:] = [
                    f"{self._target.address} does not exist, so the record is only in {self.folder}"
                ]
            if gone:
                self._target.drop_records("", gone)

        with self._as_permitted(), suppress(*() if patient else [TransientError]):
            if records or gone:
                self._executor.retrying(store) if patient else store()
        self.changed -= names

    def close(self) -> None:
        super().close()
        while self._locks:
            with suppress(MigrateError):  # a lock ends with its connection anyway
                self._locks.pop().release()


def incoming_name(name: str) -> str:
    """Name the table that an overwrite loads beside this one."""
    return f"{name}_incoming"
