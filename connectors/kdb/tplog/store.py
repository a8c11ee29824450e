"""A log, or a folder of them, as the store of the days that they hold."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

from ddbmigrate.connectors.access import Access
from ddbmigrate.connectors.kdb.parts import ColumnFacts, TableFacts
from ddbmigrate.connectors.kdb.storage import File
from ddbmigrate.connectors.kdb.stores import WHOLE_TABLE, Contents, StoredRows
from ddbmigrate.connectors.kdb.symbols import Vocabulary
from ddbmigrate.connectors.kdb.tplog import files
from ddbmigrate.connectors.kdb.tplog.declarations import Declaration
from ddbmigrate.connectors.kdb.tplog.fitting import Fit, fit_table
from ddbmigrate.connectors.kdb.tplog.index import LogIndex, LogIndexes
from ddbmigrate.connectors.kdb.tplog.rows import TableRows
from ddbmigrate.connectors.kdb.tplog.walk import CUT
from ddbmigrate.connectors.source import Slice, SourceColumn, Stamp
from ddbmigrate.connectors.threads import in_threads
from ddbmigrate.mappings.errors import SourceError

_FUNCTIONS = ("upd", ".u.upd", "insert", "upsert")
_FINGERPRINT = "log:"
# A last message that stays cut for this long is no longer being written.
_CUT_SECONDS = 3600


class Logs:
    """Logs with no day in their names hold the partition `WHOLE_TABLE`."""

    kind = "log"

    def __init__(
        self, path: str, access: Access, encoding: str | None, declare: Callable[[str], Declaration | None]
    ) -> None:
        self._encoding, self._declare, self._is_sync = encoding, declare, access.is_sync
        self._functions = {*_FUNCTIONS, *map(str.strip, access.options.get("functions", "").split(","))}
        self._indexes = LogIndexes(access.cache, encoding)
        self._fits: dict[tuple[str, str], Fit] = {}
        self.partitions: dict[str, list[str]] = {}
        self.notes: list[str] = []
        for file, day in files.candidates(path):
            if access.excludes(os.path.basename(file)) or files.holds_no_updates(file):
                continue
            if reason := files.why_left_out(file, day):
                self.notes.append(f"{os.path.relpath(file, path)} {reason}, and is left out")
            else:
                self.partitions.setdefault(day or WHOLE_TABLE, []).append(file)

    def _index(self, path: str) -> LogIndex:
        return self._indexes.get(path)

    def _tables_in(self, path: str) -> set[str]:
        index = self._index(path)
        return {form.table for form in index.forms.values() if form.table}

    def table_names(self, partition: str) -> set[str]:
        """Only a log in which no table can be found is an error here. Other damage stops each table."""
        paths = self.partitions[partition]
        names = set().union(*map(self._tables_in, paths))
        for path in () if names else paths:
            self._check_whole(path)
            if self._index(path).forms:
                raise SourceError(
                    "no message in this log names a table", path, "Leave it out with --exclude."
                )
        return names

    def _paths(self, partition: str, table: str) -> list[str]:
        """Return the logs that hold the table, or may: one whose messages name no table could."""
        paths = self.partitions[partition]
        if not any(table in self._tables_in(path) for path in paths):
            return []
        return [
            p
            for p in paths
            if table in self._tables_in(p) or (self._index(p).forms and not self._tables_in(p))
        ]

    def has_rows(self, partition: str, table: str) -> bool:
        try:
            return bool(self._paths(partition, table)) or any(
                map(self._is_damaged, self.partitions[partition])
            )
        except SourceError:
            return True

    def stamp(self, partition: str, table: str) -> Stamp | None:
        if not self.has_rows(partition, table):
            return None
        try:
            self.open(partition, table)
        except SourceError:
            return Stamp("unreadable", 0)  # never a write in progress, so no time lets it wait
        indexes = list(map(self._index, self.partitions[partition]))
        version = " ".join(f"{index.stamp}-{index.checksum:x}" for index in indexes)
        return Stamp(version, max(index.modified for index in indexes), grows=True)

    def _is_damaged(self, path: str) -> bool:
        index = self._index(path)
        is_being_written = time.time() - index.modified < _CUT_SECONDS
        return bool(index.trouble) and not (index.trouble == CUT and self._is_sync and is_being_written)

    def _check_whole(self, path: str) -> None:
        if not self._is_damaged(path):
            return
        index = self._index(path)
        copy = (
            f"The first {index.end} bytes are whole messages: `head -c {index.end}` copies them to a new log."
        )
        if index.trouble != CUT:
            raise SourceError(f"the message at byte {index.end} is damaged", path, f"Restore the log. {copy}")
        remedy = f"If it is still being written, use `ddbmigrate sync`, which waits for the rest. {copy}"
        raise SourceError(f"the last message, at byte {index.end}, is cut short", path, remedy)

    def _fit(self, partition: str, table: str) -> Fit:
        if (partition, table) not in self._fits:
            paths = self._paths(partition, table)
            forms = {key: form for path in paths for key, form in self._index(path).forms.items()}
            self._fits[partition, table] = fit_table(
                table, forms, self._declare(table), self._functions, paths[0]
            )
        return self._fits[partition, table]

    def open(self, partition: str, table: str) -> Contents | None:
        every = self.partitions[partition]
        for path in every:
            self._check_whole(path)
        files.check_no_copies(every)
        if not (paths := self._paths(partition, table)):
            return None
        fit, indexes = self._fit(partition, table), [self._index(path) for path in paths]
        rows = [sum(map(fit.rows_in, index.windows)) for index in indexes]
        # What the log holds of other tables is not known by the byte, so each gets a share by its rows.
        all_rows = sum(
            abs(n) for index in indexes for window in index.windows for _, n in window.counts.values()
        )
        size = sum(index.end for index in indexes) * sum(rows) // max(all_rows, 1) // len(fit.columns)
        columns = {
            name: ColumnFacts(
                size,
                partial(fit.columns.get, name),
                own_symbols=Vocabulary(sum(rows), False),
                has_gaps=fit.has_gaps(name),
            )
            for name in fit.columns
        }
        states = [
            (
                os.path.basename(path),
                index.end,
                index.checksum,
                count,
                len(index.forms),
                fit.checksum(index.forms),
            )
            for path, index, count in zip(paths, indexes, rows, strict=True)
        ]
        notes = [
            f"the last message of {os.path.basename(path)}, at byte {index.end}, is not whole yet, and waits"
            for path, index in zip(paths, indexes, strict=True)
            if index.trouble
        ]
        facts = TableFacts(columns, sum(rows), self.kind)
        return Contents({paths[0]: facts}, _FINGERPRINT + json.dumps(states), {"log": paths}, notes=notes)

    def added_rows(self, table: str, part: Slice, fingerprint: str) -> list[range] | None:
        if not fingerprint.startswith(_FINGERPRINT):
            return None
        before: dict[str, Any] = {
            name: rest for name, *rest in json.loads(fingerprint.removeprefix(_FINGERPRINT))
        }
        fit, added, first = self._fit(part.name, table), [], 0
        for path in part.locator["log"]:
            index = self._index(path)
            rows = sum(map(fit.rows_in, index.windows))
            end, checksum, known, forms, reading = before.pop(os.path.basename(path), (0, 0, 0, 0, 0))
            if end and fit.checksum(islice(index.forms, forms)) != reading:
                return None
            if end and (end > index.end or index.checksum_to(File(path, may_grow=True), end) != checksum):
                return None
            added.append(range(first + known, first + rows))
            first += rows
        return None if before else [rows for rows in added if rows]

    def read(
        self, table: str, part: Slice, wanted: Mapping[str, SourceColumn], start: int, batch_bytes: int
    ) -> Iterator[StoredRows]:
        fit = self._fit(part.name, table)
        wanted = {name: column for name, column in wanted.items() if name in fit.columns}
        windows = []
        for path in part.locator["log"]:
            for number, window in enumerate(self._index(path).windows):
                if (count := fit.rows_in(window)) > start:
                    windows.append((path, number, start))
                start = max(0, start - count)

        def decode(window: tuple[str, int, int]) -> list[StoredRows]:
            path, number, skipped = window
            found = []
            for offset, data, messages in self._indexes.messages_in(path, number):
                rows = TableRows(data, messages, fit, path, offset, self._encoding, self._indexes.memo)
                if rows.count > skipped:
                    flaws = rows.malformed(os.path.basename(path))
                    found.append(StoredRows(rows.count, rows.columns(wanted), flaws, skipped))
                skipped = max(0, skipped - rows.count)
            return found

        for found in in_threads(decode, windows):
            yield from found

    def close(self) -> None:
        self._indexes.memo.close()
