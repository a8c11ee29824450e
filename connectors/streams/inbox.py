"""The inbox keeps messages on disk until the pipeline has them. One thread adds, and another takes them."""

import sqlite3
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from ddbmigrate.mappings.errors import StateError

Message = tuple[int, str, bytes]  # when it came, in nanoseconds since 1970; its topic or node; its payload
FORMAT_VERSION = 1  # in SQLite's user_version; the first release wrote the same format, and left that 0
CHUNK_BYTES = 1 << 20
REMEMBERED_MESSAGES = 10_000

_DECODER = msgspec.msgpack.Decoder(list[Message])
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA journal_size_limit = 16777216;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
CREATE TABLE IF NOT EXISTS chunks (last INTEGER PRIMARY KEY, first_time INTEGER, messages BLOB);
CREATE TABLE IF NOT EXISTS marks (last INTEGER PRIMARY KEY, marks BLOB);
CREATE TABLE IF NOT EXISTS facts (topic TEXT, name TEXT, value TEXT, PRIMARY KEY (topic, name));
"""


class Backlog(NamedTuple):
    messages: int
    oldest: int | None  # when the first of them came


class Inbox:
    """An inbox numbers its messages from 1, and stores them in chunks, one for each flush to disk."""

    def __init__(self, path: Path, most_bytes: int, chunk_messages: int) -> None:
        self.chunk_messages = chunk_messages
        self.arrival = threading.Event()
        self._path = path
        self._most_bytes = most_bytes
        self._lock = threading.Lock()
        self._last_time = 0
        path.parent.mkdir(parents=True, exist_ok=True)
        self._db = sqlite3.connect(path, check_same_thread=False)
        with self._transaction() as db:
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
                problem = (
                    f"the feed's inbox has format {version}, and this release reads up to {FORMAT_VERSION}"
                )
                raise StateError(problem, str(path), "Upgrade ddbmigrate.")
            db.executescript(f"{_SCHEMA}PRAGMA user_version = {FORMAT_VERSION};")
            db.execute("INSERT OR IGNORE INTO facts VALUES ('inbox', 'id', ?)", [uuid.uuid4().hex])
            (self.count,) = db.execute("SELECT coalesce(max(last), 0) FROM marks").fetchone()
            (self._bytes,) = db.execute("SELECT coalesce(sum(length(messages)), 0) FROM chunks").fetchone()
        self.id = self.facts("inbox")["id"]  # a new file counts from 1 again

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with _faults(self._path), self._lock, self._db:
            yield self._db

    @property
    def is_full(self) -> bool:
        return self._bytes >= self._most_bytes

    def now(self) -> int:
        """Return a time for a message. No two of a run are equal, so they keep the order of arrival."""
        self._last_time = max(time.time_ns(), self._last_time + 1)
        return self._last_time

    def add(
        self, messages: Sequence[Message], marks: bytes = b"", latest: Mapping[str, str] | None = None
    ) -> None:
        """Flush messages to disk. `marks` and `latest` outlast them, and serve for recognising repeats."""
        stored, last = msgspec.msgpack.encode(messages), self.count + len(messages)
        with self._transaction() as db:
            db.execute("INSERT INTO chunks VALUES (?, ?, ?)", [last, messages[0][0], stored])
            db.execute("INSERT INTO marks VALUES (?, ?)", [last, marks])
            db.execute("DELETE FROM marks WHERE last <= ?", [last - REMEMBERED_MESSAGES])
            if latest:
                _save_facts(db, "latest", latest)
            self._bytes += len(stored)
        self.count = last
        self.arrival.set()

    def marks(self) -> bytes:
        """Return the marks of at least the newest `REMEMBERED_MESSAGES`, oldest first."""
        with self._transaction() as db:
            return b"".join(marks for (marks,) in db.execute("SELECT marks FROM marks ORDER BY last"))

    def facts(self, topic: str) -> dict[str, str]:
        with self._transaction() as db:
            return dict(db.execute("SELECT name, value FROM facts WHERE topic = ?", [topic]))

    def save_facts(self, topic: str, facts: Mapping[str, str]) -> None:
        with self._transaction() as db:
            _save_facts(db, topic, facts)

    def backlog(self, after: int) -> Backlog:
        with self._transaction() as db:
            statement = "SELECT first_time FROM chunks WHERE last > ? ORDER BY last LIMIT 1"
            first = db.execute(statement, [after]).fetchone()
        return Backlog(max(self.count - after, 1), first[0]) if first else Backlog(0, None)

    def read(self, after: int, most: int, most_bytes: int) -> tuple[list[Message], int]:
        """Return whole chunks of messages until either limit is reached, and the last one's number."""
        chunks, last, size = [], after, 0
        with self._transaction() as db:
            cursor = db.execute("SELECT last, messages FROM chunks WHERE last > ? ORDER BY last", [after])
            for last, stored in cursor:
                chunks.append(stored)
                size += len(stored)
                if last - after >= most or size >= most_bytes:
                    break
            cursor.close()
        return [message for stored in chunks for message in _DECODER.decode(stored)], last

    def discard(self, last: int) -> None:
        with self._transaction() as db:
            statement = "SELECT coalesce(sum(length(messages)), 0) FROM chunks WHERE last <= ?"
            self._bytes -= db.execute(statement, [last]).fetchone()[0]
            db.execute("DELETE FROM chunks WHERE last <= ?", [last])

    def close(self) -> None:
        with self._lock:
            self._db.close()


def copy_inbox(path: Path, folder: Path) -> Path:
    """Copy the inbox to where a dry run can change it. A run may be using the original."""
    copy = folder / path.name
    if path.exists():
        with _faults(path), closing(sqlite3.connect(path)) as db:
            db.execute("VACUUM INTO ?", [str(copy)])
    return copy


@contextmanager
def _faults(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        remedy = "Free some disk space or mend the file, then run the same command again."
        raise StateError(f"the feed's inbox cannot be used: {error}", str(path), remedy) from None


def _save_facts(db: sqlite3.Connection, topic: str, facts: Mapping[str, str]) -> None:
    statement = "REPLACE INTO facts SELECT ?, key, value FROM json_each(?)"
    db.execute(statement, [topic, msgspec.json.encode(facts).decode()])
