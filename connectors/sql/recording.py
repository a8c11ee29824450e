"""Reading a table's rows together with the server's hash of each.

One statement gives both, so a checksum stands for exactly the rows that were read, whatever is written to
the table meanwhile.
"""

import hashlib
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.source import Batch, Slice, SourceColumn
from ddbmigrate.connectors.sql.buckets import Buckets
from ddbmigrate.connectors.sql.cursor import Cursor
from ddbmigrate.connectors.sql.ranges import KeyRange
from ddbmigrate.connectors.sql.relation import Column
from ddbmigrate.connectors.sql.seen_rows import SEEN_ROW, SeenRows, pieces_of
from ddbmigrate.mappings.buffers import Numbers, raw_values
from ddbmigrate.mappings.digests import row_hashes
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.type_rule import TypeRule
from ddbmigrate.mappings.types import LONG

if TYPE_CHECKING:
    from ddbmigrate.connectors.sql.source import Database

_HASH = "\0hash"  # no column has this name
_INVALID, _OUT_OF_ORDER = ".invalid", ".unordered"  # suffixes of a file
_PROCESS = uuid.uuid4()


def key_hashes(rows: pa.RecordBatch, key: Sequence[str]) -> Numbers:
    columns = map(rows.column, key)
    return row_hashes([c.cast(pa.string()) if pa.types.is_decimal256(c.type) else c for c in columns])


class Recorded(NamedTuple):
    pieces: list[SeenRows]
    has_invalid: bool  # whether a row's cursor was a zero or infinite date
    is_in_order: bool  # whether the server sorts every row where its cursor's number does
    totals: Numbers | None = None  # in the place of `pieces`: each bucket's count, and its checksum


class Recording:
    """Writes down the rows of each slice that is read to its end, in files that a cluster's workers share.

    In this process, a later reading replaces an earlier one. A worker's task may run twice, and then either
    run's rows may be the ones that are written.

    Given `buckets`, it writes down only their totals, whose size does not grow with the rows.
    """

    def __init__(
        self,
        database: "Database",
        cursor: Cursor,
        row_hash: str | None,
        folder: Path,
        buckets: Buckets | None = None,
    ) -> None:
        self._buckets = buckets
        self._database, self._cursor, self._folder = database, cursor, folder / uuid.uuid4().hex
        self._relation = relation = cursor.relation
        self._names = [cursor.described.name, *relation.unique_key]
        if row_hash:
            described = SourceColumn(_HASH, pa.int64(), TypeRule("hash", LONG), nullable=False)
            column = Column(described, _HASH, row_hash, fetched=pa.int64(), width=8)
            self._relation = replace(relation, columns=(*relation.columns, column))
            self._names.append(_HASH)
        self._folder.mkdir()
        self._process = _PROCESS

    def _folder_of(self, part: Slice) -> Path:
        return self._folder / hashlib.sha256(part.name.encode()).hexdigest()[:32]

    def read(self, part: Slice, columns: Sequence[str], batch_bytes: int) -> Iterator[Batch]:
        names, draft = list(dict.fromkeys([*columns, *self._names])), self._folder / uuid.uuid4().hex
        keys, has_invalid, is_in_order = KeyRange.of(self._relation, part), False, True
        buckets = self._buckets
        with draft.open("wb") as file:
            for batch in self._database.read(self._relation, names, keys, batch_bytes):
                numbers = self._cursor.numbers(batch)
                is_in_order &= numbers is not None
                has_invalid |= self._cursor.described.name in batch.flaws
                seen = self._seen(batch.data, 0 if numbers is None else numbers)
                if buckets:
                    buckets = buckets.plus([seen])
                else:
                    file.write(seen.tobytes())
                flaws = {name: found for name, found in batch.flaws.items() if name in columns}
                yield Batch(batch.data.select(columns), flaws)
            if buckets:
                places = np.flatnonzero(buckets.rows)
                file.write(np.array([places, buckets.rows[places], buckets.sums[places]]).tobytes())
        folder = self._folder_of(part)
        folder.mkdir(exist_ok=True)
        if self._process == _PROCESS:
            for earlier in folder.iterdir():
                earlier.unlink()
        draft.rename(folder / f"{draft.name}{_INVALID * has_invalid}{_OUT_OF_ORDER * (not is_in_order)}")

    def recorded(self, slices: Sequence[Slice]) -> Recorded | None:
        """Return the slices' rows, unless it is not known which reading of one was written."""
        readings = [list(self._folder_of(part).glob("*")) for part in slices]
        if any(len(paths) != 1 for paths in readings):
            return None
        marks = {mark for (path,) in readings for mark in path.suffixes}
        found = Recorded([], _INVALID in marks, _OUT_OF_ORDER not in marks)
        if self._buckets is None:
            return found._replace(pieces=[piece for (path,) in readings for piece in pieces_of(path)])
        totals = np.zeros((2, len(self._buckets.highs)), np.int64)
        for (path,) in readings:
            places, *own = np.fromfile(path, np.int64).reshape(3, -1)
            totals[:, places] += own
        return found._replace(totals=totals)

    def _seen(self, rows: pa.RecordBatch, numbers: Numbers | int) -> SeenRows:
        seen = np.zeros(len(rows), SEEN_ROW)
        seen["cursor"] = numbers
        if self._relation.unique_key:
            seen["key"] = key_hashes(rows, self._relation.unique_key)
        # Without the server's hash, any number will do that keeps a bucket with rows from looking empty.
        seen["hash"] = raw_values(rows.column(_HASH), np.int64) if _HASH in self._names else seen["key"] | 1
        return seen
