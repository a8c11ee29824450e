"""Keeps each table's numbered record in one table of ours, in the same database.

A record is compressed, spelled in base64 (OLAP has no BLOB) and cut into rows that one transaction stores.
Each try at storing it has its own `attempt`, so a try that lands twice, or late, does no harm.
"""

import base64
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.dolphindb import scripts
from ddbmigrate.connectors.dolphindb.decode import Table
from ddbmigrate.connectors.dolphindb.encode import encode_table
from ddbmigrate.connectors.dolphindb.faults import NO_RIGHT, Busy, Refusal
from ddbmigrate.connectors.dolphindb.rows import Rows
from ddbmigrate.connectors.dolphindb.samples import edge_values
from ddbmigrate.connectors.dolphindb.schemas import ask_scheme
from ddbmigrate.connectors.dolphindb.server import Server
from ddbmigrate.mappings.design import Column, Level, Scheme, TableDesign
from ddbmigrate.mappings.errors import NotPermitted, StateError, TargetError
from ddbmigrate.mappings.stored import from_stored, stored_dtype
from ddbmigrate.mappings.types import INT, LONG, STRING

FORMAT_VERSION = 1
_PIECE_CHARACTERS = 60_000  # a STRING holds 65,535
_COLUMNS = (
    Column("table_name", STRING),
    Column("record", LONG),
    Column("attempt", LONG),
    Column("piece", INT),
    Column("format_version", INT),
    Column("content", STRING),
)
_PLAIN = TableDesign(scripts.RECORDS, _COLUMNS, Scheme("OLAP"))
# The table is one partition, in which concurrent writes would conflict.
_writing = threading.Lock()


class Records(Struct):
    """The records of the tables in the database at `path`."""

    server: Server
    path: str
    _written: TableDesign | None = None  # our table, as the last write found it

    @property
    def _where(self) -> str:
        return f"{self.path}/{scripts.RECORDS}"

    def _exists(self) -> bool:
        return self.server.ask(scripts.table_exists(self.path, scripts.RECORDS), bool)

    @contextmanager
    def _permitted(self) -> Iterator[None]:
        try:
            yield
        except Refusal as error:
            if NO_RIGHT.search(error.line):
                remedy = "Ask an administrator to let this user create, read and write that table."
                raise NotPermitted(error.problem, self._where, remedy) from None
            raise

    @contextmanager
    def _if_stored(self) -> Iterator[None]:
        """Let a call fail quietly where our table is missing. Asking first would cost a round trip."""
        with self._permitted():
            try:
                yield
            except Refusal:
                if self._exists():
                    raise

    def numbers(self) -> dict[str, int]:
        with self._if_stored():
            found = self.server.ask(scripts.record_numbers(self.path), Table).records()
            return {row["table_name"]: row["newest"] for row in found}
        return {}

    def read(self, names: Iterable[str]) -> dict[str, tuple[int, bytes]]:
        spelled = {name.lower(): name for name in names}
        tries: dict[str, dict[tuple[int, int], list[dict[str, Any]]]] = defaultdict(lambda: defaultdict(list))
        if spelled:
            with self._if_stored():
                rows = Rows(self.server, self.path, _PLAIN, self._where)
                for batch in rows.select(_PLAIN.names, scripts.record_terms(spelled)):
                    for row in batch.to_pylist():
                        tries[row["table_name"]][row["record"], row["attempt"]].append(row)
        return {spelled[name]: self._joined(each[max(each)]) for name, each in tries.items()}

    def _joined(self, pieces: list[dict[str, Any]]) -> tuple[int, bytes]:
        first = pieces[0]
        if (version := first["format_version"]) != FORMAT_VERSION:
            problem = f"the records have format {version}, and this release reads format {FORMAT_VERSION}"
            raise StateError(problem, self._where, "Upgrade ddbmigrate.")
        text = "".join(row["content"] or "" for row in sorted(pieces, key=lambda row: row["piece"]))
        try:
            return first["record"], zlib.decompress(base64.b64decode(text))
        except (ValueError, zlib.error):
            problem = f"the record of table {first['table_name']} is damaged"
            remedy = "Run `ddbmigrate verify --rebuild-journal` with the same source, target and options."
            raise StateError(problem, self._where, remedy) from None

    def write(self, records: Mapping[str, tuple[int, bytes]]) -> None:
        if not records:
            return
        attempt = time.time_ns()
        pieces = [
            (name.lower(), number, attempt, position, FORMAT_VERSION, piece)
            for name, (number, data) in records.items()
            for position, piece in enumerate(_pieces(data))
        ]
        columns = zip(zip(*pieces, strict=True), _COLUMNS, strict=True)
        arrays = [pa.array(values, column.type.arrow) for values, column in columns]
        with _writing, self._permitted():
            if not self._inserted_again(arrays):
                self._insert(self._created(), arrays)
        with suppress(NotPermitted, Busy):  # `read` passes over older ones, and the next write removes them.
            self.drop(records, below=min(number for number, _ in records.values()))

    def _inserted_again(self, arrays: list[pa.Array]) -> bool:
        """Try the table that the last write found, which spares two round trips unless it was dropped."""
        if self._written and not self._written.levels:
            with suppress(Refusal):
                self._insert(self._written, arrays)
                return True
        return False

    def _insert(self, design: TableDesign, arrays: list[pa.Array]) -> None:
        keys = [pa.repeat(_key_within(level), len(arrays[0])) for level in design.levels]
        rows = pa.record_batch(arrays + keys, names=design.names)
        with self.server.borrow() as connection:
            connection.upload(scripts.RECORD, encode_table(rows, list(design.types.values())))
            if (stored := connection.ask(scripts.insert_record(self.path), int)) != len(rows):
                raise TargetError(f"the server stored {stored} of {len(rows)} rows", self._where)
        self._written = design

    def drop(self, names: Iterable[str], below: int | None = None) -> None:
        if lowered := [name.lower() for name in names]:
            with _writing, self._if_stored():
                self.server.run(
                    scripts.delete(self.path, scripts.RECORDS, scripts.record_terms(lowered, below))
                )

    def _created(self) -> TableDesign:
        design = _design(ask_scheme(self.server, self.path))
        if not self._exists():
            try:
                self.server.run(scripts.create_table(self.path, design))
            except Refusal:
                if not self._exists():  # Another run may have just created it.
                    raise
        return design


def _pieces(data: bytes) -> list[str]:
    text = base64.b64encode(zlib.compress(data, 0)).decode()  # for its checksum; the caller has compressed it
    return [text[start : start + _PIECE_CHARACTERS] for start in range(0, len(text), _PIECE_CHARACTERS)]


def _design(scheme: Scheme) -> TableDesign:
    """Return a dimension table, except for IOTDB, whose databases hold only partitioned point tables."""
    if scheme.engine != "IOTDB":
        sort_columns = ("table_name", "record") if scheme.engine == "TSDB" else ()
        key = ("table_name", "record", "attempt", "piece") if scheme.engine == "PKEY" else ()
        return TableDesign(scripts.RECORDS, _COLUMNS, scheme, sort_columns=sort_columns, primary_key=key)
    keys = tuple(Column(f"level{number}", level.type) for number, level in enumerate(scheme.levels))
    return TableDesign(
        scripts.RECORDS,
        _COLUMNS + keys,
        scheme,
        partition_columns=tuple(column.name for column in keys),
        sort_columns=("table_name", keys[-1].name),
        latest_key_cache=True,
    )


def _key_within(level: Level) -> pa.Scalar:
    """Return a value that the level takes: its latest, which a retention policy removes last."""
    if level.kind == "HASH":
        return edge_values(level.type).drop_null()[-1]
    key = level.lists[-1][-1] if level.lists else level.values[-2 if level.kind == "RANGE" else -1]
    if level.type.family == "text":
        return pa.array([key], level.type.arrow)[0]
    return from_stored(np.array([key], stored_dtype(level.type)), level.type)[0]
