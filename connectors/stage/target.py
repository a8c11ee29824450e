"""A folder of Parquet files as a target."""

import glob
import hashlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import pyarrow as pa

from ddbmigrate.connectors.stage import compaction, contents, layout, matching, writer
from ddbmigrate.connectors.stage.catalog import Catalog
from ddbmigrate.connectors.stage.manifest import Manifest
from ddbmigrate.connectors.stage.pending import PendingArea
from ddbmigrate.connectors.stage.records import AddPartitions, Change, Create, Drop, Rename
from ddbmigrate.connectors.target import Announce, Between, Lock, Ticket, Writer
from ddbmigrate.mappings.design import WHOLE_TABLE, Column, Engine, Key, Scheme, Scope, TableDesign
from ddbmigrate.mappings.errors import TargetError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.refusals import check_database_takes, check_design


class _NoLock:
    """A stage needs none, because every run claims its tables in the stage's one journal."""

    def check(self) -> None: ...

    def release(self) -> None: ...


class Stage:
    """Implements `Target`. Tables are found by name alone, and their stored design is what counts."""

    shared_kind = None
    capacity = None
    keeps_records = False  # its journal is inside it

    def __init__(self, root: Path, read_only: bool = False) -> None:
        self._root = root
        self._manifest = Manifest(root, read_only)
        self._pending = PendingArea(self._manifest)

    def __reduce__(self) -> tuple[Any, ...]:
        return Stage, (self._root, self._manifest.read_only)

    @property
    def address(self) -> str:
        return str(self._root)

    @property
    def state_folder(self) -> Path:
        return self._root / layout.STATE_FOLDER

    @property
    def engines(self) -> tuple[Engine, ...]:
        return get_args(Engine)

    def location(self, database: str, name: str) -> str:
        return str(self._root / name)

    has_iotany = False

    def table_names(self) -> list[str]:
        with self._manifest.reading() as catalog:
            return catalog.table_names()

    def scheme(self, database: str) -> Scheme | None:
        with self._manifest.reading() as catalog:
            return catalog.schemes.get(database)

    def is_empty(self, database: str) -> bool:
        return False  # A stage's databases are made by their first table.

    def describe(self, database: str, name: str) -> TableDesign | None:
        return self.describe_each([(database, name)])[0]

    def describe_each(self, places: Sequence[tuple[str, str]]) -> list[TableDesign | None]:
        with self._manifest.reading() as catalog:
            return [table.design if (table := catalog.find(name)) else None for _, name in places]

    def script(self, design: TableDesign) -> str:
        levels = list(zip(design.partition_columns, design.levels, strict=True))
        files = self._root.joinpath(design.name, *(f"<{name}>" for name, _ in levels), "*.parquet")
        details = {
            "engine": design.scheme.engine,
            "partitions": ", ".join(f"{level.kind} {level.type} on {name}" for name, level in levels),
            "sort columns": ", ".join(design.sort_columns),
            f"keeps the {'first' if design.keeps_first else 'last'} row per": ", ".join(design.merge_key),
            "columns": ", ".join(f"{column.name} {column.type}" for column in design.columns),
        }
        return "\n".join(
            [f"create {files}", *(f"  {name}: {text}" for name, text in details.items() if text)]
        )

    def rehearse(self, design: TableDesign) -> None:
        """Nothing to find out: no server stands between the rows and the files."""

    def create(self, *designs: TableDesign, awaits_rows: bool = False) -> None:
        for design in designs:
            check_design(design)
        with self._manifest.writing():
            records = []
            for design in designs:
                with self._manifest.reading() as catalog:
                    self._check_vacant(catalog, design.name)
                if not (scheme := catalog.schemes.get(design.database)):
                    self._manifest.record(Create(design, awaits_rows))  # the next must fit its database
                    continue
                check_database_takes(scheme, design)
                for number, level in enumerate(design.levels):
                    self._grow(design.database, number, level.values)
                # The catalog knows the levels.
                records.append(Create(replace(design, scheme=Scheme(scheme.engine)), awaits_rows))
            if records:
                self._manifest.record(*records)

    def _check_vacant(self, catalog: Catalog, name: str) -> None:
        folder = self._root / name
        if table := catalog.find(name):
            raise TargetError(f"the table {table.design.name} already exists", self.address)
        if folder.is_symlink() or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
            raise TargetError(
                "this already exists, and ddbmigrate did not make it",
                str(folder),
                "Move it away, name the table differently with --as, or load into another folder.",
            )

    def add_partitions(self, design: TableDesign, level: int, keys: Sequence[Key]) -> None:
        with self._manifest.writing():
            design = self._manifest.table(design.name).design
            if (kind := design.levels[level].kind) in ("HASH", "LIST"):
                raise TargetError(f"a {kind} level cannot grow", f"table {design.name}")
            self._grow(design.database, level, keys)

    def _grow(self, database: str, number: int, keys: Sequence[Key]) -> None:
        with self._manifest.reading() as catalog:
            level = catalog.schemes[database].levels[number]
        if not (new := tuple(sorted(set(keys).difference(level.values)))):
            return
        if level.kind == "RANGE" and new[0] < level.values[-1]:  # type: ignore[operator]
            raise TargetError("RANGE bounds can be added only above the last", self.address)
        self._manifest.record(AddPartitions(database, number, new))

    def add_columns(self, design: TableDesign, columns: Sequence[Column]) -> None:
        """Rewrites every file: other tools take a table's columns from whichever they open first."""
        with self._manifest.writing():
            old, files = contents.live_files(self._manifest, design.name, WHOLE_TABLE)
            added = tuple(column for column in columns if column not in old.columns)
            new = replace(old, columns=old.columns + added)
            check_design(new)
            if not added:
                return
            with self._pending.draft(new) as draft:
                for file in files:
                    batches = contents.read_file(self._manifest, old, file, old.names)
                    draft.add(file.keys, (_padded(rows, added) for rows in batches), file.bounds)
                    draft.removed.append(file.number)
                change = draft.change(added)
            self._manifest.record(change)

    def writer(self) -> Writer:
        return writer.StageWriter(self._manifest, self._pending)

    def commit(self, *tickets: Ticket) -> None:
        writer.commit(self._manifest, self._pending, [ticket["batch"] for ticket in tickets])

    def fence(self, ticket: Ticket) -> None:
        with self._manifest.writing():
            self._pending.discard(ticket["batch"])
        self._pending.claim()

    def count(self, design: TableDesign, scope: Scope) -> int:
        return contents.count(self._manifest, design.name, scope)

    def count_each(self, designs: Sequence[TableDesign]) -> list[int]:
        return [self.count(design, WHOLE_TABLE) for design in designs]

    def counts(
        self, design: TableDesign, level: int, within: Scope = WHOLE_TABLE, keys: Collection[Key] = ()
    ) -> dict[Scope, int]:
        design, files = contents.live_files(self._manifest, design.name, within)
        totals: Counter[Scope] = Counter()
        for file in files:
            scope = Scope(level, file.keys[level]) if file.keys else WHOLE_TABLE
            if not keys or scope.key in keys:
                totals[scope] += contents.count_file(self._manifest, design, file)
        return dict(+totals)

    def read(
        self, design: TableDesign, scope: Scope, columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Yield the rows in the order in which they were written."""
        stored, files = contents.live_files(self._manifest, design.name, scope)
        for file in files:
            yield from contents.read_file(self._manifest, stored, file, columns or design.names)

    def fingerprint(self, design: TableDesign, scope: Scope) -> str:
        """Changes with the scope's rows, and not when the stage is copied: batch names are random."""
        with self._manifest.reading():
            files = self._manifest.table(design.name).files(scope)
        return hashlib.blake2b(" ".join(file.batch for file in files).encode(), digest_size=12).hexdigest()

    def find(
        self, design: TableDesign, scope: Scope, match: pa.RecordBatch | Between, columns: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        return matching.find(self._manifest, design.name, scope, match, columns)

    def delete(
        self, design: TableDesign, scope: Scope, keys: pa.RecordBatch, announce: Announce = None
    ) -> None:
        matching.delete(self._manifest, self._pending, design.name, scope, keys)

    def clear(self, design: TableDesign, scope: Scope, announce: Announce = None) -> None:
        with self._manifest.writing():
            design, files = contents.live_files(self._manifest, design.name, scope)
            if files:
                self._manifest.record(Change(design.name, removed=tuple(file.number for file in files)))

    def compact(
        self, design: TableDesign, scope: Scope, small_bytes: int = compaction.SMALL_FILE_BYTES
    ) -> None:
        """Join the scope's small files and shorten the manifest, for a writer of many small batches."""
        compaction.compact(self._manifest, self._pending, design.name, scope, small_bytes)
        self._manifest.shorten()

    def rename(self, design: TableDesign, new_name: str, announce: Announce = None) -> None:
        with self._manifest.writing() as catalog:
            design = self._manifest.table(design.name).design
            check_design(replace(design, name=new_name))
            self._check_vacant(catalog, new_name)
            self._manifest.record(Rename(design.name, new_name))

    def drop(self, design: TableDesign, announce: Announce = None) -> None:
        """Removes only what the stage wrote; the folder stays if anything else is in it."""
        with self._manifest.writing() as catalog:
            if table := catalog.find(design.name):
                self._manifest.record(Drop(table.design.name))

    def record_numbers(self, database: str) -> dict[str, int]:
        return {}

    def read_records(self, database: str, names: Collection[str]) -> dict[str, tuple[int, bytes]]:
        return {}

    def write_records(self, database: str, records: Mapping[str, tuple[int, bytes]]) -> None:
        raise TargetError("a stage keeps no records beside its journal", self.address)

    def drop_records(self, database: str, names: Collection[str]) -> None:
        """A stage has none."""

    def lock(self, names: Collection[str], holder: str) -> Lock:
        return _NoLock()

    def handle(self, design: TableDesign) -> Any:
        import duckdb

        design, _ = contents.live_files(self._manifest, design.name, WHOLE_TABLE)
        pattern = f"{glob.escape(str(self._root / design.name))}/**/*.parquet"
        return duckdb.connect().read_parquet(pattern, hive_partitioning=False)

    def close(self) -> None:
        self._pending.close()


def _padded(rows: pa.RecordBatch, columns: Sequence[Column]) -> pa.RecordBatch:
    for column in columns:
        # An array row cannot be NULL; an empty one stands for it.
        blank = pa.scalar([] if column.type.is_array else None, column.type.arrow)
        rows = rows.append_column(column.name, pa.repeat(blank, len(rows)))
    return rows
