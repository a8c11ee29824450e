"""The self-test's own databases, shared tables and catalog, under a random name, and the tables in them."""

import secrets
from contextlib import closing

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.dolphindb import scripts
from ddbmigrate.connectors.dolphindb.checks import Verdict, expect
from ddbmigrate.connectors.dolphindb.endpoint import SharedKind
from ddbmigrate.connectors.dolphindb.server import Server
from ddbmigrate.connectors.dolphindb.target import ServerTarget
from ddbmigrate.mappings.design import WHOLE_TABLE, Column, Engine, Level, Scheme, Scope, TableDesign
from ddbmigrate.mappings.errors import MigrateError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import DATE, INT, TIMESTAMP

_DAY = 19_723
_DAY_START_MS = _DAY * 86_400_000
_LEVELS = (Level("HASH", INT, buckets=2), Level("VALUE", DATE, (_DAY,)))


class Scratch:
    def __init__(self, server: Server) -> None:
        self.name = f"ddbmigrate_selftest_{secrets.token_hex(6)}"
        self._server = server
        self._removals: dict[str, tuple[str, str]] = {}  # scripts that find and drop each place
        self._servers: list[Server] = []
        self.target = self.open()

    def open(self, catalog: str | None = None, shared_kind: SharedKind | None = None) -> ServerTarget:
        """Whatever catalog or kind the user's address has is left out."""
        endpoint = replace(self._server.endpoint, catalog=catalog, shared_kind=shared_kind)
        self._servers.append(self._server.at(endpoint))
        if catalog:
            self._note(f"catalog {catalog}", scripts.catalog_exists(catalog), scripts.drop_catalog(catalog))
        return ServerTarget(self._servers[-1], self.name)

    def create(self, design: TableDesign, target: ServerTarget | None = None) -> TableDesign:
        """The removal is noted first, because a failed creation can still leave something."""
        target = target or self.target
        if path := target.path(design.database):
            self._note(path, scripts.database_exists(path), scripts.drop_database(path))
        else:
            self.note_shared(design)
        target.create(design)
        return design

    def note_shared(self, design: TableDesign) -> None:
        self._note(design.name, scripts.table_exists("", design.name), scripts.drop_table("", design))

    def _note(self, place: str, exists: str, drop: str) -> None:
        self._removals[place] = exists, drop

    def _drop(self, exists: str, drop: str) -> None:
        with closing(self._server.connect()) as connection:
            if connection.ask(exists, bool):
                connection.run(drop)

    def remove(self) -> Verdict:
        for server in self._servers:
            server.close()
        left = []
        for place, removal in reversed(self._removals.items()):
            try:
                self._drop(*removal)
            except MigrateError as error:
                left.append(f"{place} ({error.problem})")
        return ("failed", f"remove by hand: {'; '.join(left)}") if left else ("ok", f"{self.name}* is gone")


def keyed_design(engine: Engine, name: str, *columns: Column) -> TableDesign:
    """Return a table that every engine takes: `id` and `ts`, then these columns."""
    return TableDesign(
        name,
        (Column("id", INT), Column("ts", TIMESTAMP), *columns),
        Scheme(engine, _LEVELS),
        engine.lower(),
        ("id", "ts"),
        sort_columns=("id", "ts") if engine in ("TSDB", "IOTDB") else (),
        primary_key=("id", "ts") if engine == "PKEY" else (),
        latest_key_cache=engine == "IOTDB",
    )


def keyed_rows(design: TableDesign, *arrays: pa.Array) -> pa.RecordBatch:
    ids = np.arange(len(arrays[0]), dtype=np.int32)
    times = pa.array(ids.astype(np.int64) + _DAY_START_MS, TIMESTAMP.arrow)
    return pa.record_batch([pa.array(ids), times, *arrays], schema=design.arrow_schema)


def append(
    target: ServerTarget,
    design: TableDesign,
    rows: pa.RecordBatch,
    scope: Scope = WHOLE_TABLE,
    rows_before: int | None = None,
) -> int:
    with closing(target.writer()) as writer:
        return writer.insert(writer.upload(design, scope, rows), rows_before)


def read_back(target: ServerTarget, design: TableDesign) -> dict[str, pa.Array]:
    """Every column, in the order of the column `id`."""
    rows = pa.Table.from_batches(target.read(design, WHOLE_TABLE), design.arrow_schema).sort_by("id")
    return {name: rows[name].combine_chunks() for name in design.names}


def expect_described(target: ServerTarget, design: TableDesign) -> None:
    found = target.describe(design.database, design.name)
    if found and found.scheme.engine == "PKEY" and not found.primary_key and len(design.primary_key) > 1:
        design = replace(design, primary_key=())  # a load takes such a key from its journal
    for field in design.__struct_fields__:
        what = f"{field} of table {design.name}, by schema()"
        expect(getattr(found, field, None), getattr(design, field), what)
