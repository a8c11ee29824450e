"""A DolphinDB server as a target."""

import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import compress, zip_longest
from pathlib import Path
from typing import Any
from urllib.parse import quote

import platformdirs
import pyarrow as pa

from ddbmigrate.connectors.dolphindb import scripts
from ddbmigrate.connectors.dolphindb.connection import Connection
from ddbmigrate.connectors.dolphindb.decode import Table, as_list
from ddbmigrate.connectors.dolphindb.encode import encode_table
from ddbmigrate.connectors.dolphindb.endpoint import SharedKind
from ddbmigrate.connectors.dolphindb.faults import NO_RIGHT, SELF_TEST_REMEDY, Refusal
from ddbmigrate.connectors.dolphindb.fence import fence, identify
from ddbmigrate.connectors.dolphindb.literals import identifier
from ddbmigrate.connectors.dolphindb.locks import ServerLock
from ddbmigrate.connectors.dolphindb.records import Records
from ddbmigrate.connectors.dolphindb.releases import engines_of, parse_release
from ddbmigrate.connectors.dolphindb.rows import Rows, typed
from ddbmigrate.connectors.dolphindb.samples import edge_values, same_values
from ddbmigrate.connectors.dolphindb.schemas import ask_scheme, read_design
from ddbmigrate.connectors.dolphindb.sdk import sdk_table
from ddbmigrate.connectors.dolphindb.server import STATEMENTS_PER_SCRIPT, Server
from ddbmigrate.connectors.dolphindb.writer import ServerWriter
from ddbmigrate.connectors.target import Announce, Between, Capacity, Lock, Ticket, Writer
from ddbmigrate.mappings.design import WHOLE_TABLE, Column, Engine, Key, Scheme, Scope, TableDesign
from ddbmigrate.mappings.errors import TargetError, UsageError
from ddbmigrate.mappings.refusals import check_database_takes, check_design, path_clash
from ddbmigrate.mappings.types import DdbType

_WIDEN_PKEY = (
    "Load it anew with `ddbmigrate load --mode overwrite`. "
    "A TSDB table with `keep_duplicates: LAST` also merges by key, and can gain columns."
)


class ServerTarget:
    """Implements `Target`, for one database and those named after it, or for shared tables."""

    def __init__(self, server: Server, database: str) -> None:
        self.server = server
        self._database = database
        self._catalog = server.endpoint.catalog
        self._registered: dict[str, str] = {}  # the catalog's schemas and their paths
        self._schemes: dict[str, Scheme] = {}  # as last seen, by path
        self._records: dict[str, Records] = {}  # by path
        self._rehearsed: set[DdbType] = set()
        # Concurrent changes to one database's scheme can fail.
        self._changing = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return ServerTarget, (self.server, self._database)

    @property
    def address(self) -> str:
        return str(self.server.endpoint)

    @property
    def state_folder(self) -> Path:
        address = self.server.endpoint.address
        database = f"{self._catalog}:{self._database}" if self._catalog else self._database
        names = (f"{address.host}_{address.port}", "+shared" if self.shared_kind else f"db-{database}")
        return platformdirs.user_state_path("ddbmigrate").joinpath(*(quote(name, safe="+") for name in names))

    @property
    def shared_kind(self) -> SharedKind | None:
        return self.server.endpoint.shared_kind

    @cached_property
    def engines(self) -> tuple[Engine, ...]:
        return engines_of(parse_release(self.server.ask(scripts.VERSION, str)))

    @property
    def capacity(self) -> Capacity:
        return self.server.capacity._replace(nodes=len(self.server.endpoint.nodes) or 1)

    def _name(self, database: str) -> str:
        return f"{self._database}_{database}" if database else self._database

    def path(self, database: str) -> str:
        """Return the `dfs://` path, which in a catalog is the schema's; empty for shared tables."""
        name = self._name(database)
        if not self._catalog:
            return "" if self.shared_kind else f"dfs://{name}"
        if name not in self._registered and self.server.ask(scripts.catalog_exists(self._catalog), bool):
            for schema in self.server.ask(scripts.catalog_schemas(self._catalog), Table).records():
                self._registered[str(schema.get("schema"))] = str(schema.get("dbUrl"))
        return self._registered.get(name, f"dfs://{self._catalog}_{name}")

    def location(self, database: str, name: str) -> str:
        if self.shared_kind:
            return f"shared table {name}"
        if self._catalog:
            return f"{self._catalog}.{self._name(database)}.{name}"
        return f"{self.path(database)}/{name}"

    has_iotany = True

    def compact(self, design: TableDesign, scope: Scope, small_bytes: int = 0) -> None:
        """Do nothing, since the server joins its own files."""

    def table_names(self) -> list[str]:
        return [name for _, name in self.list_tables()] if self.scheme("") else []

    def list_tables(self) -> list[tuple[str, str]]:
        if self.shared_kind:
            variables = self.server.ask(scripts.VARIABLES, Table).records()
            names = [v["name"] for v in variables if v.get("shared") and v.get("form") == "TABLE"]
            return [("", name) for name in names if not name.startswith(scripts.LOCK_PREFIX)]
        path = self.path("")
        if not self.server.ask(scripts.database_exists(path), bool):
            raise TargetError("there is no such database", self.address, "Check its name, and letter case.")
        return [
            ("", name)
            for name in as_list(self.server.run(scripts.list_tables(path)))
            if name != scripts.RECORDS
        ]

    def scheme(self, database: str) -> Scheme | None:
        if self.shared_kind:
            return Scheme(self.shared_kind)
        path = self.path(database)
        return self._scheme_at(path) if self.server.ask(scripts.database_exists(path), bool) else None

    def is_empty(self, database: str) -> bool:
        return not {*as_list(self.server.run(scripts.list_tables(self.path(database))))} - {scripts.RECORDS}

    def _scheme_at(self, path: str) -> Scheme:
        if self.shared_kind:
            return Scheme(self.shared_kind)
        self._schemes[path] = ask_scheme(self.server, path)
        return self._schemes[path]

    def _existing(self, *places: tuple[str, str]) -> list[tuple[str, str]]:
        if kept := [name for _, name in places if name.lower() == scripts.RECORDS]:
            raise UsageError(f"ddbmigrate keeps the name {kept[0]} for itself", remedy="Rename the table.")
        paths = {database: self.path(database) for database in {database for database, _ in places}}
        if len(places) > STATEMENTS_PER_SCRIPT and not self.shared_kind:  # A first load has no database yet.
            paths = {
                d: path for d, path in paths.items() if self.server.ask(scripts.database_exists(path), bool)
            }
        asked = [(database, name) for database, name in places if database in paths]
        found = self.server.ask_each([scripts.table_exists(paths[base], name) for base, name in asked], bool)
        return list(compress(asked, found))

    def _check_vacant(self, *places: tuple[str, str]) -> None:
        if taken := self._existing(*places):
            raise TargetError("the table already exists", self.location(*min(taken)))

    def describe(self, database: str, name: str) -> TableDesign | None:
        return self.describe_each([(database, name)])[0]

    def describe_each(self, places: Sequence[tuple[str, str]]) -> list[TableDesign | None]:
        existing = self._existing(*places)
        paths = {database: self.path(database) for database in {database for database, _ in existing}}
        schemas = self.server.ask_each(
            [scripts.table_schema(paths[base], name) for base, name in existing], dict
        )
        schemes = {database: self._scheme_at(path) for database, path in paths.items()}
        designs = {
            place: read_design(schema, schemes[place[0]], *place, self.location(*place))
            for place, schema in zip(existing, schemas, strict=True)
        }
        return [designs.get(place) for place in places]

    def script(self, design: TableDesign) -> str:
        return "\n".join([*self._preparation(design), *self._creation(design)])

    def _preparation(self, design: TableDesign, was_just_seen: bool = False) -> list[str]:
        """Return the scripts that make the database ready for a new table."""
        path = self.path(design.database)
        # Only a scheme's partitions change, and a dimension table has none.
        is_known = was_just_seen or not design.levels
        scheme = (is_known and self._schemes.get(path)) or self.scheme(design.database)
        where = self.location(design.database, design.name)
        if scheme is None:
            if not design.scheme.levels:
                raise UsageError("a new database needs a partition scheme", where, "Give one in the plan.")
            steps = [scripts.create_database(path, design.scheme)]
        else:
            check_database_takes(scheme, design)
            wanted = enumerate(level.values for level in design.levels)
            steps = [step for number, keys in wanted for step in self._growth(path, scheme, number, keys)]
        if self._catalog and self._name(design.database) not in self._registered:
            if not self.server.ask(scripts.catalog_exists(self._catalog), bool):
                steps.insert(0, scripts.create_catalog(self._catalog))
            steps.append(scripts.create_schema(self._catalog, path, self._name(design.database)))
        return steps

    def _creation(self, design: TableDesign) -> list[str]:
        path = self.path(design.database)
        return [scripts.create_table(path, design), *_commenting(path, design.name, design.columns)]

    def create(self, *designs: TableDesign, awaits_rows: bool = False) -> None:
        for design in designs:
            check_design(design)
        with self._changing:
            if self.shared_kind or len(designs) == 1:  # The server itself refuses to replace a stored table.
                self._check_vacant(*((design.database, design.name) for design in designs))
            is_unchanged: dict[str, bool] = {}  # by database, since its scheme was read
            for design in designs:
                changes = self._preparation(design, is_unchanged.get(design.database, False))
                for script in changes:
                    self._change(script)
                if changes or design.levels:
                    is_unchanged[design.database] = not changes
            for start in range(0, len(designs), STATEMENTS_PER_SCRIPT):
                some = map(self._creation, designs[start : start + STATEMENTS_PER_SCRIPT])
                for steps in zip_longest(*some):  # the tables, and then their comments
                    self.server.run("; ".join(filter(None, steps)))

    def _change(self, script: str) -> None:
        """A user who may not add a VALUE partition needs none where the server adds them on insert."""
        try:
            self.server.run(script)
        except Refusal as error:
            if not (script.startswith(scripts.ADD_VALUES) and NO_RIGHT.search(error.line)):
                raise
            if self.server.setting("newValuePartitionPolicy") != "add":
                remedy = "Ask an administrator for DB_MANAGE, or to set newValuePartitionPolicy=add."
                raise TargetError(error.problem, error.where, remedy) from None

    def rehearse(self, design: TableDesign) -> None:
        types = list({column.type: None for column in design.columns if column.type not in self._rehearsed})
        if not types:
            return
        sent = pa.record_batch({f"c{number}": edge_values(each) for number, each in enumerate(types)})
        with self.server.borrow() as connection:
            connection.upload(scripts.BATCH, encode_table(sent, types))
            returned = connection.ask(scripts.BATCH, Table).columns
        for name, ddb_type in zip(sent.schema.names, types, strict=True):
            if not same_values(sent[name], typed(returned.get(name), ddb_type, self.address)):
                raise TargetError(f"{ddb_type} values came back changed", self.address, SELF_TEST_REMEDY)
        self._rehearsed.update(types)

    def add_partitions(self, design: TableDesign, level: int, keys: Sequence[Key]) -> None:
        path = self.path(design.database)
        if (kind := design.levels[level].kind) in ("HASH", "LIST"):
            raise TargetError(f"a {kind} level cannot grow", path)
        with self._changing:
            for script in self._growth(path, self._scheme_at(path), level, keys):
                self._change(script)

    def _growth(self, path: str, scheme: Scheme, number: int, keys: Sequence[Key]) -> list[str]:
        level = scheme.levels[number]
        if not (new := sorted(set(keys).difference(level.values))):
            return []
        if level.kind == "RANGE":
            new.insert(0, level.values[-1])
            if new != sorted(new):
                raise TargetError("RANGE bounds can be added only above the last", path)
        elif level.type.family == "text" and (clash := path_clash(new, level.values)):
            keeps_dots = self.server.setting("ignoreSpecialCharacterInPartitionId") in ("0", "false")
            if not keeps_dots or any("/" in str(key) or key in (".", "..") for key in new):
                remedy = "Load into a new table, with --partition-by HASH:COLUMN for that column."
                raise TargetError(clash, path, remedy)
        return [scripts.add_partitions(path, number, level, new)]

    def add_columns(self, design: TableDesign, columns: Sequence[Column]) -> None:
        present = self.describe(design.database, design.name) or design
        held = {(column.name, column.type) for column in present.columns}
        if not (new := [column for column in columns if (column.name, column.type) not in held]):
            return
        # The table's present names need not be ones that we would create.
        check_design(
            TableDesign("t", tuple(new), Scheme("OLAP" if design.scheme.engine == "OLAP" else "MEMORY"))
        )
        path = self.path(design.database)
        try:
            self.server.run(scripts.add_columns(path, design.name, new))
        except Refusal as error:
            if design.scheme.engine != "PKEY" or error.remedy:
                raise
            problem = f"this PKEY table cannot gain {', '.join(c.name for c in new)}; {error.problem}"
            raise TargetError(problem, self.location(design.database, design.name), _WIDEN_PKEY) from None
        for script in _commenting(path, design.name, new):
            self.server.run(script)

    def writer(self) -> Writer:
        return ServerWriter(self.server, self.path)

    def commit(self, *tickets: Ticket) -> None:
        """The insert was the commit."""

    def fence(self, ticket: Ticket) -> None:
        self.server.close()  # What cut off the writer may have cut off the idle connections too.
        fence(self.server, ticket)

    def _rows(self, design: TableDesign) -> Rows:
        return Rows(
            self.server, self.path(design.database), design, self.location(design.database, design.name)
        )

    def count(self, design: TableDesign, scope: Scope) -> int:
        return self._rows(design).count(scope)

    def count_each(self, designs: Sequence[TableDesign]) -> list[int]:
        queries = [scripts.count(self.path(design.database), design.name, ()) for design in designs]
        return self.server.ask_each(queries, int)

    def counts(
        self, design: TableDesign, level: int, within: Scope = WHOLE_TABLE, keys: Collection[Key] = ()
    ) -> dict[Scope, int]:
        return self._rows(design).counts(level, scripts.scope_terms(design, within), keys)

    def read(
        self, design: TableDesign, scope: Scope, columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        return self._rows(design).read(scope, columns or design.names)

    def find(
        self, design: TableDesign, scope: Scope, match: pa.RecordBatch | Between, columns: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        if isinstance(match, Between):
            return self._rows(design).read(scope, columns, scripts.between_terms(design, *match))
        return self._rows(design).find(scope, match, columns)

    def delete(
        self, design: TableDesign, scope: Scope, keys: pa.RecordBatch, announce: Announce = None
    ) -> None:
        self._check_removable(design)
        with self._removing(design, announce) as connection:
            naming, among = self._rows(design).upload_keys(connection, keys)
            terms = scripts.scope_terms(design, scope) + among
            connection.run(naming + scripts.delete(self.path(design.database), design.name, terms))

    def clear(self, design: TableDesign, scope: Scope, announce: Announce = None) -> None:
        if self.count(design, scope):
            self._check_removable(design)
            path = self.path(design.database)
            quickest = scripts.clear(path, design, scope)
            plainest = scripts.delete(path, design.name, scripts.scope_terms(design, scope))
            try:
                self._remove(design, quickest, announce)
            except Refusal as error:  # dropPartition needs a right on the database, and delete on the table.
                if quickest == plainest or not NO_RIGHT.search(error.line):
                    raise
                self._remove(design, plainest, announce)

    def _check_removable(self, design: TableDesign) -> None:
        if self.shared_kind == "STREAM":
            where = self.location(design.database, design.name)
            raise TargetError("rows cannot be removed from a stream table", where, "Drop it, and load again.")

    def rename(self, design: TableDesign, new_name: str, announce: Announce = None) -> None:
        if self.shared_kind and (self.shared_kind == "STREAM" or design.primary_key):
            where = self.location(design.database, design.name)
            raise TargetError("a stream or keyed table cannot be renamed", where, "Drop it, and load again.")
        self._check_vacant((design.database, identifier(new_name)))
        self._remove(
            design, scripts.rename_table(self.path(design.database), design.name, new_name), announce
        )

    def drop(self, design: TableDesign, announce: Announce = None) -> None:
        if self._existing((design.database, design.name)):
            self._remove(design, scripts.drop_table(self.path(design.database), design), announce)

    def _remove(self, design: TableDesign, script: str, announce: Announce) -> None:
        with self._removing(design, announce) as connection:
            connection.run(script)

    @contextmanager
    def _removing(self, design: TableDesign, announce: Announce) -> Iterator[Connection]:
        path = self.path(design.database)
        with self.server.borrow() as connection:
            if announce:
                announce(identify(connection) | {"path": path})
            yield connection

    @property
    def keeps_records(self) -> bool:
        return not self.shared_kind

    def _records_in(self, database: str) -> Records:
        path = self.path(database)
        return self._records.setdefault(path, Records(self.server, path))

    def record_numbers(self, database: str) -> dict[str, int]:
        return self._records_in(database).numbers()

    def read_records(self, database: str, names: Collection[str]) -> dict[str, tuple[int, bytes]]:
        return self._records_in(database).read(names)

    def write_records(self, database: str, records: Mapping[str, tuple[int, bytes]]) -> None:
        self._records_in(database).write(records)

    def drop_records(self, database: str, names: Collection[str]) -> None:
        self._records_in(database).drop(names)

    def lock(self, names: Collection[str], holder: str) -> Lock:
        path = self.path("")
        return ServerLock(self.server, {f"{path}/{name.lower()}": name for name in names}, holder)

    def handle(self, design: TableDesign) -> Any:
        return sdk_table(self.server, scripts.table(self.path(design.database), design.name))

    def close(self) -> None:
        self.server.close()


def _commenting(path: str, name: str, columns: Sequence[Column]) -> list[str]:
    """A shared table has no comments."""
    comments = {column.name: column.comment for column in columns if column.comment}
    return [scripts.set_comments(path, name, comments)] if path and comments else []
