"""What a stage holds, built up by replaying its manifest. No I/O."""

from collections import Counter, defaultdict

from msgspec import Struct, field

from ddbmigrate.connectors.stage.records import (
    AddPartitions,
    Change,
    Create,
    Done,
    Drop,
    Keys,
    LiveFile,
    Record,
    Rename,
    Snapshot,
    TableState,
)
from ddbmigrate.mappings.design import WHOLE_TABLE, Scheme, Scope, TableDesign
from ddbmigrate.mappings.names import is_legal
from ddbmigrate.mappings.records import replace


class Partition(Struct):
    files: dict[int, LiveFile] = {}
    symbols: int = 0  # no fewer than its distinct symbols
    version: int = 0  # the record that last changed it


class Table(Struct):
    design: TableDesign
    version: int  # the record that last changed its columns or name
    partitions: dict[Keys, Partition] = {}
    _files: dict[Scope, dict[int, LiveFile]] = field(default_factory=lambda: defaultdict(dict))
    _rows: Counter[Scope] = field(default_factory=Counter)

    def files(self, scope: Scope = WHOLE_TABLE) -> list[LiveFile]:
        """Yield the rows in the order in which they were written."""
        return list(self._files[_canonical(scope)].values())

    def recorded_rows(self, scope: Scope = WHOLE_TABLE) -> int:
        return self._rows[_canonical(scope)]

    def partition(self, keys: Keys) -> Partition:
        return self.partitions.get(keys) or Partition()

    def add(self, file: LiveFile) -> None:
        self.partitions.setdefault(file.keys, Partition()).files[file.number] = file
        for scope in _scopes(file.keys):
            self._files[scope][file.number] = file
            self._rows[scope] += file.rows

    def remove(self, number: int) -> LiveFile:
        file = self._files[WHOLE_TABLE][number]
        partition = self.partitions[file.keys]
        del partition.files[number]
        if not partition.files:
            partition.symbols = 0
        for scope in _scopes(file.keys):
            del self._files[scope][number]
            self._rows[scope] -= file.rows
        return file


def _canonical(scope: Scope) -> Scope:
    return WHOLE_TABLE if scope.key is None else scope


def _scopes(keys: Keys) -> list[Scope]:
    return [WHOLE_TABLE, *(Scope(level, key) for level, key in enumerate(keys))]


class Effect(Struct, frozen=True):
    """What a record asks of a table's folder."""

    table: Table
    batch: str = ""
    added: tuple[LiveFile, ...] = ()
    removed: tuple[LiveFile, ...] = ()
    old_name: str | None = None
    dropped: bool = False
    awaits_rows: bool = False


class Catalog:
    def __init__(self) -> None:
        self.schemes: dict[str, Scheme] = {}
        self.batches: set[str] = set()  # those that were committed
        self.unfinished: list[Effect] = []
        self._tables: dict[str, Table] = {}
        self._records = 0
        self._last_file = 0

    def table_names(self) -> list[str]:
        return sorted(table.design.name for table in self._tables.values())

    def find(self, name: str) -> Table | None:
        """Return the table, with the partitions that its database has now."""
        table = self._tables.get(name.lower())
        if table and table.design.scheme is not (scheme := self.schemes[table.design.database]):
            table.design = replace(table.design, scheme=scheme)
        return table

    def apply(self, record: Record) -> None:
        """Raises LookupError or ValueError for a record that cannot follow those before it."""
        self._records += 1
        match record:
            case Create(design):
                self.schemes.setdefault(design.database, design.scheme)
                table = self._register(Table(design, self._records))
                self.unfinished.append(Effect(table, awaits_rows=record.awaits_rows))
            case AddPartitions(database, level, keys):
                levels = list(self.schemes[database].levels)
                levels[level] = replace(levels[level], values=tuple(sorted(levels[level].values + keys)))
                self.schemes[database] = replace(self.schemes[database], levels=tuple(levels))
            case Change():
                self.unfinished.append(self._change(self._existing(record.table), record))
            case Rename(name, new_name):
                table = self._existing(name)
                del self._tables[name.lower()]
                table.design, table.version = replace(table.design, name=new_name), self._records
                self.unfinished.append(Effect(self._register(table), old_name=_checked(name)))
            case Drop(name):
                table = self._existing(name)
                del self._tables[name.lower()]
                self.unfinished.append(Effect(table, removed=tuple(table.files()), dropped=True))
            case Done():
                self.unfinished = []
            case Snapshot():
                self._restore(record)

    def snapshot(self) -> Snapshot:
        tables = []
        for table in self._tables.values():
            # Its database has the levels.
            design = replace(table.design, scheme=Scheme(table.design.scheme.engine))
            partitions = tuple((keys, part.symbols, part.version) for keys, part in table.partitions.items())
            tables.append(TableState(design, table.version, tuple(table.files()), partitions))
        return Snapshot(self._records, self._last_file, self.schemes, tuple(tables))

    def _restore(self, snapshot: Snapshot) -> None:
        self._records, self._last_file = snapshot.records, snapshot.last_file
        self.schemes = dict(snapshot.schemes)
        for state in snapshot.tables:
            design = replace(state.design, scheme=self.schemes[state.design.database])
            partitions = {
                keys: Partition({}, symbols, version) for keys, symbols, version in state.partitions
            }
            table = self._register(Table(design, state.version, partitions))
            for file in state.files:
                table.add(file)
                self.batches.add(file.batch)

    def _existing(self, name: str) -> Table:
        if not (table := self.find(name)):
            raise LookupError(f"there is no table {name!r}")
        return table

    def _register(self, table: Table) -> Table:
        self._tables[_checked(table.design.name).lower()] = table
        return table

    def _change(self, table: Table, change: Change) -> Effect:
        added = []
        for new in change.added:
            self._last_file += 1
            added.append(LiveFile(self._last_file, new.keys, new.rows, new.bounds, change.batch))
            table.add(added[-1])
            table.partitions[new.keys].symbols += new.symbols
        removed = [table.remove(number) for number in change.removed]
        for file in added + removed:
            table.partitions[file.keys].version = self._records
        if change.new_columns:
            table.design = replace(table.design, columns=table.design.columns + change.new_columns)
            table.version = self._records
        self.batches.add(change.batch)
        return Effect(table, change.batch, tuple(added), tuple(removed))


def _checked(name: str) -> str:
    """A table's name is also a path, and a stage may come from elsewhere."""
    if not is_legal(name):
        raise ValueError(f"{name!r} is not a table name")
    return name
