"""This opens the journal's SQLite file, runs its transactions, and says which run holds which table."""

import os
import socket
import sqlite3
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from ddbmigrate.connectors.source import Recorded
from ddbmigrate.connectors.target import Target
from ddbmigrate.mappings.errors import Interrupted, MigrateError, StateError

if TYPE_CHECKING:
    from filelock import BaseFileLock

FORMAT_VERSION = 3
FILE_NAME = "journal.sqlite"
_BUSY_SECONDS = 60

_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS stored (
    place TEXT NOT NULL, name TEXT NOT NULL, number INTEGER, previous INTEGER, PRIMARY KEY (place, name));
CREATE TABLE IF NOT EXISTS runs (
    id INTEGER PRIMARY KEY, table_id INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
    record BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS runs_of_table ON runs (table_id);
CREATE TABLE IF NOT EXISTS claims (name TEXT PRIMARY KEY, run TEXT NOT NULL, holder TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS removals (
    place TEXT NOT NULL, name TEXT NOT NULL, key TEXT NOT NULL, ticket BLOB NOT NULL,
    PRIMARY KEY (place, name, key));
CREATE TABLE IF NOT EXISTS tables (
    id INTEGER PRIMARY KEY AUTOINCREMENT, place TEXT NOT NULL, name TEXT NOT NULL, record BLOB, updated REAL,
    UNIQUE (place, name));
CREATE INDEX IF NOT EXISTS tables_of_name ON tables (name);
CREATE TABLE IF NOT EXISTS sources (
    table_id INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
    source TEXT NOT NULL, source_table TEXT NOT NULL, record BLOB NOT NULL,
    PRIMARY KEY (table_id, source, source_table));
CREATE TABLE IF NOT EXISTS positions (
    table_id INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
    source TEXT NOT NULL, source_table TEXT NOT NULL, record BLOB NOT NULL,
    PRIMARY KEY (table_id, source, source_table));
CREATE TABLE IF NOT EXISTS parts (
    id INTEGER PRIMARY KEY AUTOINCREMENT, table_id INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
    source TEXT NOT NULL, source_table TEXT NOT NULL, slice TEXT NOT NULL, asked TEXT, filter TEXT,
    fingerprint TEXT, rows INTEGER, read INTEGER NOT NULL DEFAULT 0, filtered INTEGER NOT NULL DEFAULT 0,
    rejected INTEGER NOT NULL DEFAULT 0, details BLOB);
CREATE INDEX IF NOT EXISTS parts_of_table ON parts (table_id);
CREATE TABLE IF NOT EXISTS shares (
    id INTEGER PRIMARY KEY AUTOINCREMENT, table_id INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE,
    part INTEGER REFERENCES parts ON DELETE CASCADE, key TEXT NOT NULL, pieces BLOB,
    position INTEGER NOT NULL DEFAULT 0, written INTEGER NOT NULL DEFAULT 0,
    is_done INTEGER NOT NULL DEFAULT 0, written_at REAL, start INTEGER NOT NULL DEFAULT 0, stop INTEGER,
    ahead BLOB);
CREATE INDEX IF NOT EXISTS shares_of_scope ON shares (table_id, key);
CREATE INDEX IF NOT EXISTS shares_of_part ON shares (part);
CREATE TABLE IF NOT EXISTS scopes (
    table_id INTEGER NOT NULL REFERENCES tables ON DELETE CASCADE, key TEXT NOT NULL, record BLOB NOT NULL,
    PRIMARY KEY (table_id, key));
CREATE TABLE IF NOT EXISTS rejects (
    id INTEGER PRIMARY KEY, part INTEGER NOT NULL REFERENCES parts ON DELETE CASCADE, record BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS rejects_of_part ON rejects (part);
PRAGMA user_version = {FORMAT_VERSION}"""
# What brings a journal of each earlier format to the next, besides the tables and indexes that it lacks.
_UPGRADES = {2: ("ALTER TABLE parts ADD COLUMN details BLOB", "ALTER TABLE shares ADD COLUMN ahead BLOB")}


class DamagedJournal(StateError):
    code = "damaged-journal"


class _SourceFacts(msgspec.Struct):
    """These fields of a `SourceRecord` are quick to decode for every table."""

    marks: dict[str, str] = {}
    source_types: dict[str, str] = {}
    options: dict[str, str] = {}


class Journal:
    """This is the journal's database, which any thread may use.

    A `TableJournal` reads and writes one table's rows of it.
    """

    def __init__(self, path: Path | None, folder: Path, place: str) -> None:
        self.folder = folder
        self.spill_folder, self.is_private = folder / "spill", False
        self.place = place  # tells apart the targets that share a `--state` folder
        self.changed: set[str] = set()  # the tables that were written since `publish`
        self.claimed: set[str] = set()  # the tables that this run holds
        self.notes: list[str] = []
        self.open_run: bytes | None = None  # enters each changed table's history; see `entering_run`
        self.entered: set[int | None] = set()  # the ids of those tables
        self._path = path
        self._lock = threading.RLock()
        self._run = uuid.uuid4().hex
        self._run_lock: BaseFileLock | None = None
        self._closed = False
        with self._guarded():
            self._db = _connect(path or ":memory:")
            if (version := self._version()) > FORMAT_VERSION:
                problem = f"the journal has format {version}, and this release reads up to {FORMAT_VERSION}"
                raise StateError(problem, str(path), "Upgrade ddbmigrate.")
            self._db.execute("PRAGMA fullfsync = ON")  # only macOS needs it
            self._db.execute("PRAGMA synchronous = NORMAL")
            if 0 < version < min(_UPGRADES):
                raise self.damaged(f"no release wrote its format, {version}")
            if version == 0:
                self._use_wal()
            if version < FORMAT_VERSION:
                self._upgrade()
            self._db.execute("PRAGMA foreign_keys = ON")

    def _version(self) -> int:
        return self._db.execute("PRAGMA user_version").fetchone()[0]

    def _upgrade(self) -> None:
        """Bring a new or an older journal to the present format."""
        with self.transaction(durable=bool(self._version())):
            # The version is read again, since another run may have just done this.
            for version in range(self._version() or FORMAT_VERSION, FORMAT_VERSION):
                for statement in _UPGRADES[version]:
                    self._db.execute(statement)
            for statement in _SCHEMA.split(";"):
                self._db.execute(statement)

    def _use_wal(self) -> None:
        # Changing the journal mode ignores the busy timeout, and two first runs may do it at once.
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                self._db.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def keep_in_memory(self, scratch: Path) -> None:
        """Go on with a private copy, so that a command that only looks can take the same steps as a load."""
        self.spill_folder, self.is_private = scratch, True
        with self._guarded():
            stored, self._db = self._db, _connect(":memory:")
            stored.backup(self._db)
            stored.close()
            self._db.execute("PRAGMA foreign_keys = ON")

    def publish(self, *, patient: bool = True) -> None:
        """Store the changed tables' records in the target, where it keeps such records.

        Unless it is `patient`, it gives up at a transient error. A record that is behind only costs a
        comparison.
        """

    def check_claims(self) -> None:
        """Raise if a run on another machine has taken a table that this one claimed."""

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except sqlite3.DatabaseError as error:
                raise self._explained(error) from None

    def _explained(self, error: sqlite3.DatabaseError) -> MigrateError:
        if self._closed:
            return Interrupted("stopped")
        if isinstance(error, sqlite3.OperationalError) and error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
            remedy = "Free some disk space or mend the folder's rights, then run the same command again."
            return StateError(f"the journal cannot be used: {error}", str(self._path), remedy)
        return self.damaged(error)

    def damaged(self, cause: object) -> DamagedJournal:
        return DamagedJournal(
            f"the journal is damaged ({cause})",
            str(self._path),
            "Run `ddbmigrate verify --rebuild-journal` with the same source, target and options.",
        )

    @contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[None]:
        """Make the block's changes all or none. A durable one, and all before it, survives a power cut."""
        with self._lock:
            if not self._closed and self._db.in_transaction:
                yield
                return
        with self._guarded():
            if durable:
                self._db.execute("PRAGMA synchronous = FULL")
            try:
                self._db.execute("BEGIN IMMEDIATE")
                with self._db:
                    yield
            finally:
                if durable:
                    self._db.execute("PRAGMA synchronous = NORMAL")

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Let the block's reads see one moment, without holding up a writer."""
        with self._guarded(), self._db:
            self._db.execute("BEGIN")
            yield

    def execute(self, statement: str, *values: object) -> list[Any]:
        with self._lock:  # not `_guarded`, which costs as much as a statement
            try:
                return self._db.execute(statement, values).fetchall()
            except sqlite3.DatabaseError as error:
                raise self._explained(error) from None

    def execute_each(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        if rows:
            with self._guarded():
                self._db.executemany(statement, rows)

    def check(self) -> None:
        """Look for damage in every page, also in those that this run would not read."""
        if (verdict := self.execute("PRAGMA quick_check(1)")[0][0]) != "ok":
            raise self.damaged(verdict.splitlines()[-1])

    def claim(self, names: Sequence[str]) -> None:
        """Hold these tables until the journal is closed or the process dies."""
        if self._run_lock is None:
            self._run_lock = self._lock_of(self._run)
            self._run_lock.acquire()
        with self.transaction():
            for (run,) in self.execute("SELECT DISTINCT run FROM claims WHERE run != ?", self._run):
                if not self._is_alive(run):
                    self.execute("DELETE FROM claims WHERE run = ?", run)
                    self._lock_file(run).unlink(missing_ok=True)
            for name in names:
                if holder := self.holder(name):
                    raise StateError(
                        f"another run ({holder}) is writing this table",
                        f"table {name}",
                        "Wait for it to end, or stop it. `ddbmigrate status` shows how far it is.",
                    )
                self.execute("REPLACE INTO claims VALUES (?, ?, ?)", self._claim(name), self._run, this_run())
        self.claimed.update(map(str.lower, names))

    def _claim(self, name: str) -> str:
        return f"{self.place}\n{name.lower()}"

    def holder(self, name: str) -> str | None:
        """Return the process and host of another living run that holds this table, if there is one."""
        claims = self.execute("SELECT run, holder FROM claims WHERE name = ?", self._claim(name))
        return next((holder for run, holder in claims if run != self._run and self._is_alive(run)), None)

    def table_names(self) -> list[tuple[str, str]]:
        """Return the place and name of every table, of all the targets that share this journal."""
        return self.execute("SELECT place, name FROM tables WHERE record NOTNULL ORDER BY id")

    def places_of(self, name: str) -> list[str]:
        """Return the targets that have a table of this name, in the order in which they got it."""
        rows = self.execute("SELECT place FROM tables WHERE name = ? AND record NOTNULL ORDER BY id", name)
        return [place for (place,) in rows]

    def slices_by_table(self, source: str) -> dict[str, list[str]]:
        """Map each table of a source to the names of the slices that were loaded from it."""
        rows = self.execute(
            "SELECT source_table, slice FROM parts JOIN tables ON table_id = tables.id"
            " WHERE place = ? AND source = ?",
            *(self.place, source),
        )
        slices: dict[str, list[str]] = {}
        for table, name in rows:
            slices.setdefault(table, []).append(name)
        return slices

    def records_by_table(self, source: str) -> dict[str, Recorded]:
        """Map each table of a source to what its connector needs of its record."""
        rows = self.execute(
            "SELECT source_table, name, sources.record FROM sources JOIN tables ON table_id = id"
            " WHERE place = ? AND source = ?",
            *(self.place, source),
        )
        try:
            facts = [(row[0], row[1], msgspec.msgpack.decode(row[2], type=_SourceFacts)) for row in rows]
        except (msgspec.DecodeError, TypeError) as error:
            raise self.damaged(error) from None
        return {name: Recorded(r.marks, r.source_types, r.options, target) for name, target, r in facts}

    def tables_by_source(self) -> dict[tuple[str, str], list[str]]:
        """Map each source and table of it to the target's tables that it was loaded into."""
        rows = self.execute(
            "SELECT source, source_table, name FROM tables JOIN sources ON table_id = id"
            " WHERE place = ? AND tables.record NOTNULL",
            self.place,
        )
        tables: dict[tuple[str, str], list[str]] = {}
        for source, source_table, name in rows:
            tables.setdefault((source, source_table), []).append(name)
        return tables

    def _lock_file(self, run: str) -> Path:
        return self.folder / f"run-{run}.lock"

    def _lock_of(self, run: str) -> "BaseFileLock":
        from filelock import FileLock

        return FileLock(self._lock_file(run), timeout=0.05, thread_local=False)

    def _is_alive(self, run: str) -> bool:
        if not self._lock_file(run).exists():
            return False
        try:
            with self._lock_of(run):
                return False
        except TimeoutError:
            return True

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            self._db.close()
            if self._run_lock:
                self._run_lock.release()
                self._lock_file(self._run).unlink(missing_ok=True)


def _connect(path: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)


def this_run() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


def place_in(folder: Path, target: Target) -> str:
    """Name a target within a journal. One in the target's own folder follows a stage that is moved."""
    return f"{target.shared_kind or ''}{'' if folder == target.state_folder else target.state_folder}"


def set_aside_damaged(folder: Path) -> None:
    stamp = time.strftime("%Y%m%dT%H%M%S")
    for path in folder.glob(f"{FILE_NAME}*"):
        path.rename(path.with_name(f"damaged-{stamp}-{path.name}"))
