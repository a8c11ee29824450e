"""kdb+ databases, splayed tables, flat files and tickerplant logs, read from disk with no q."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial

import pyarrow as pa

from ddbmigrate.connectors.access import Access, unknown_name
from ddbmigrate.connectors.kdb.arrays import batch_of
from ddbmigrate.connectors.kdb.database import Database
from ddbmigrate.connectors.kdb.health import across_tables, database_facts
from ddbmigrate.connectors.kdb.names import kept_names
from ddbmigrate.connectors.kdb.partitions import (
    partition_column,
    partition_values,
    span_of,
    value_of,
    virtual_values,
    wanted_mask,
)
from ddbmigrate.connectors.kdb.schema import mixed_columns, with_key
from ddbmigrate.connectors.kdb.stores import WHOLE_TABLE, Contents, Store
from ddbmigrate.connectors.kdb.survey import Survey, listed_briefly
from ddbmigrate.connectors.source import (
    BATCH_BYTES,
    WHOLE_ROW,
    Batch,
    Damage,
    PartitionFilter,
    Recorded,
    Slice,
    SourceTable,
    Stamp,
)
from ddbmigrate.mappings.errors import SourceError
from ddbmigrate.mappings.records import replace

_STORED_SUFFIX = "_stored"
_LOCATING_OPTIONS = ("functions", "intraday", "log", "schema", "segments", "sym")


class DiskSource:
    """A day comes from the first store that has rows for it: the database, and then the recent ones."""

    def __init__(
        self,
        address: str,
        database: Database,
        recent: Sequence[Store],
        access: Access,
        notes: Sequence[str] = (),
    ) -> None:
        self.address = address
        self._database, self._recent, self._notes = database, recent, notes
        self._access = replace(access, ask_password=None)
        self._mixed = mixed_columns(access.options.get("mixed"))
        self._virtual = database.layout.column or "date"
        self._narrowed: dict[str, Collection[str] | None] = {}
        self._earlier: Mapping[str, Collection[str]] = {}
        self._table_facts: dict[str, Mapping[str, str]] = {}  # of the tables described so far
        self._stamps: dict[str, dict[str, Stamp | None]] = {}  # by table and partition
        self._damage: dict[Damage, None] = {}
        for name, error in database.layout.faults:
            if not access.excludes(name):
                with self._going_on():
                    raise error

    @contextmanager
    def _going_on(self, table: str | None = None, partition: str | None = None) -> Iterator[None]:
        """Note damage in place of raising it, where the command only looks."""
        try:
            yield
        except SourceError as error:
            if not self._access.goes_past_damage:
                raise
            self._damage[Damage.of(error, table, partition)] = None

    @property
    def damage(self) -> list[Damage]:
        return list(self._damage)

    @property
    def facts(self) -> dict[str, str]:
        recent = {
            store.kind: [name for name, stores in self._stores.items() if store in stores]
            for store in self._recent
        }
        return database_facts(self._database, recent) | across_tables(self._table_facts)

    @property
    def warnings(self) -> list[str]:
        return self._database.warnings

    @property
    def notes(self) -> list[str]:
        return [*self._database.notes, *self._notes]

    @cached_property
    def _stores(self) -> dict[str, list[Store]]:
        """Return the stores to look in for each partition, in order.

        The database has the last word on all its days but the newest, which it may be in the midst of saving.
        """
        stores: dict[str, list[Store]] = {name: [self._database] for name in self._database.partitions}
        settled = set(list(stores)[:-1])
        for store in self._recent:
            for name in store.partitions:
                if name not in settled and name != WHOLE_TABLE:
                    stores.setdefault(name, []).append(store)
        return {
            name: stores[name] for name in sorted(stores, key=value_of) if not self._access.excludes(name)
        }

    def _store_of(self, partition: str, table: str) -> Store:
        if partition == WHOLE_TABLE:
            return self._whole_tables[table]
        first, *others = stores = self._stores[partition]
        return (
            next((store for store in stores if store.has_rows(partition, table)), first) if others else first
        )

    @cached_property
    def _whole_tables(self) -> dict[str, Store]:
        tables: dict[str, Store] = dict.fromkeys(self._database.root_tables, self._database)
        for store in (store for store in self._recent if WHOLE_TABLE in store.partitions):
            with self._going_on():
                tables |= dict.fromkeys(store.table_names(WHOLE_TABLE), store)
        return tables

    @cached_property
    def _partitioned_tables(self) -> set[str]:
        names = set(self._database.partitioned_tables)
        for partition, stores in self._stores.items():
            for store in (store for store in stores if store is not self._database):
                try:
                    with self._going_on(partition=partition):
                        names |= store.table_names(partition)
                except SourceError:
                    if (
                        not self._database.partitioned_tables
                    ):  # otherwise each table that needs the day says so
                        raise
        if clashing := sorted(names & self._whole_tables.keys()):
            problem = f"{clashing[0]} is both a table by day and one with no day"
            raise SourceError(
                problem, self.address, "Leave a log out with --exclude, or put the day in its name."
            )
        return names

    def keep_names(
        self, earlier: Mapping[str, Collection[str]], recorded: Mapping[str, Recorded] | None = None
    ) -> None:
        self._earlier = earlier

    @cached_property
    def _names(self) -> dict[str, str]:
        """Map the name that each table goes by to its name in the stores."""
        return kept_names(self._whole_tables, self._partitioned_tables, self._earlier)

    def _stored(self, name: str) -> str:
        return self._names.get(name, name) if self._earlier else name

    def table_names(self) -> list[str]:
        names = sorted(self._names)
        if not names and not self._recent and not self._damage:
            remedy = "Name a database's root, a partition, a splayed table, a flat table's file or a log."
            raise SourceError(
                "; ".join(["there is no kdb+ table here", *self.notes[:3]]), self.address, remedy
            )
        return names

    def _partitions_of(self, name: str) -> list[str]:
        if name in self._whole_tables:
            return [WHOLE_TABLE]
        if name not in self._partitioned_tables:
            raise unknown_name("table", name, self.table_names(), self.address)
        return [partition for partition in self._stores if not self._access.excludes(name, partition)]

    def stamps(self, name: str, afresh: Collection[str] = ()) -> dict[str, Stamp]:
        name = self._stored(name)
        if name not in self._stamps:
            afresh = self._partitions_of(name)
        known = self._stamps.get(name, {}) | {
            each: self._store_of(each, name).stamp(each, name) for each in afresh
        }
        self._stamps[name] = known
        return {partition: stamp for partition, stamp in known.items() if stamp}

    def narrow(self, name: str, slices: Collection[str] | None) -> None:
        self._narrowed[self._stored(name)] = None if slices is None else set(slices)

    def rewritten(self, marks: Mapping[str, str]) -> list[str]:
        domains = ((self._database.domains.get(name, self.address), mark) for name, mark in marks.items())
        return [domain.path for domain, mark in domains if not domain.continues(mark)]

    def has_fixed_columns(self, name: str) -> bool:
        return True

    def _slice(self, partition: str, contents: Contents, span: pa.Array | None = None) -> Slice:
        parts = contents.parts
        size = sum(column.size for part in parts.values() for column in part.columns.values())
        lines = ((self._database.layout.segment_of(path), part.rows) for path, part in parts.items())
        segments = {line: rows for line, rows in lines if line and rows}
        rows = sum(part.rows for part in parts.values())
        return Slice(
            partition,
            contents.fingerprint,
            rows,
            size,
            span,
            contents.locator,
            segments=tuple(segments),
            segment_rows=tuple(segments.values()),
            is_provisional=isinstance(contents.locator, dict),
        )

    def _surveyed(self, partition: str, table: str, survey: Survey) -> Contents | None:
        if contents := self._store_of(partition, table).open(partition, table):
            survey.add(partition, contents)
        return contents

    def _described(self, name: str, kind: str, survey: Survey, slices: list[Slice]) -> SourceTable:
        domains, self._table_facts[name] = self._database.domains, survey.facts()
        return SourceTable(
            name,
            kind,
            tuple(survey.column(column, domains.encoding, self._mixed) for column in survey.names()),
            tuple(slices),
            repeatable=True,
            indexed=tuple(survey.indexed()),
            marks=survey.marks(domains),
            notes=tuple(survey.notes()),
            facts=self._table_facts[name],
            locating_options={name: self._access.options.get(name) for name in _LOCATING_OPTIONS},
        )

    def table(self, name: str, wanted: PartitionFilter | None = None) -> SourceTable:
        """A table of which nothing can be read has no columns, where the command goes past damage."""
        stored = self._stored(name)
        partitions = self._partitions_of(stored)
        if stored not in self._whole_tables:
            return replace(self._partitioned(stored, partitions, wanted), name=name)
        with self._going_on(name):
            survey = Survey()
            contents = self._surveyed(WHOLE_TABLE, stored, survey)
            assert contents is not None
            (part,) = contents.parts.values()
            table = self._described(name, part.kind, survey, [self._slice(WHOLE_TABLE, contents)])
            return with_key(table, part.keys, partial(self._repeats, table, part.keys))
        return SourceTable(name, "damaged", (), (), repeatable=True)

    def _repeats(self, table: SourceTable, keys: tuple[str, ...]) -> int:
        if not (batches := [batch.data for batch in self.read(table, table.slices[0], keys)]):
            return 0
        values = pa.Table.from_batches(batches).unify_dictionaries()
        return len(values) - len(values.group_by(list(keys), use_threads=False).aggregate([]))

    def _partitioned(self, name: str, every: list[str], wanted: PartitionFilter | None) -> SourceTable:
        """The partitions that are not wanted still give their headers, so that the types hold them all."""
        virtual, only = self._virtual, self._narrowed.get(name)
        shown = [partition for partition in every if only is None or partition in only]
        values = partition_values(virtual, list(map(value_of, shown)))
        is_wanted = wanted_mask(wanted, virtual, values)
        survey, slices, absent, skipped = Survey(), [], [], dict[str, int | None]()
        for number, partition in enumerate(shown):
            if not is_wanted[number]:
                skipped[partition] = None
                with suppress(SourceError):
                    is_saved = partition in self._database.partitions
                    headers = self._surveyed(partition, name, survey if is_saved else Survey())
                    skipped[partition] = sum(part.rows for part in headers.parts.values()) if headers else 0
                continue
            with self._going_on(name, partition):
                if contents := self._surveyed(partition, name, survey):
                    slices.append(self._slice(partition, contents, span_of(values, number)))
                else:
                    absent.append(partition)
        for partition in reversed(every):  # the newest that holds the table lends its columns
            if survey.names():
                break
            with self._going_on(name, partition):
                self._surveyed(partition, name, survey)
        if not survey.names():
            return SourceTable(name, "damaged", (), (), repeatable=True)
        kind = "segmented" if self._database.layout.segments else "partitioned"
        table = self._described(
            name, kind if self._database.partitions else self._recent[0].kind, survey, slices
        )
        notes = list(table.notes)
        if absent and only is None:
            notes.append(f"the table is absent from {listed_briefly(absent)}")
        alias = virtual + _STORED_SUFFIX
        if virtual in survey.names():
            if alias in survey.names():
                raise SourceError(
                    f"{name} stores both {virtual} and {alias}", self.address, "Rename one in q."
                )
            notes.append(f"the stored column {virtual} is named {alias}, since the partition has its name")
        stored = [replace(c, name=alias) if c.name == virtual else c for c in table.columns]
        return replace(
            table,
            columns=(partition_column(virtual), *stored),
            partition_column=virtual,
            skipped={partition: rows for partition, rows in skipped.items() if rows != 0},
            excluded=self._excluded(name),
            indexed=tuple(alias if column == virtual else column for column in table.indexed),
            notes=tuple(notes),
        )

    def _excluded(self, table: str) -> tuple[str, ...]:
        stores: list[Store] = [self._database, *self._recent]
        names = dict.fromkeys(name for store in stores for name in store.partitions)
        strays = (name for name, _ in self._database.layout.faults)
        return tuple(name for name in (*names, *strays) if self._access.excludes(table, name))

    def _store_for(self, part: Slice) -> Store:
        stores = (
            store for store in self._recent if isinstance(part.locator, dict) and store.kind in part.locator
        )
        return next(stores, self._database)

    def added_rows(self, table: SourceTable, part: Slice, fingerprint: str) -> list[range] | None:
        return self._store_for(part).added_rows(self._stored(table.name), part, fingerprint)

    def read(
        self,
        table: SourceTable,
        part: Slice,
        columns: Sequence[str],
        start: int = 0,
        batch_bytes: int = BATCH_BYTES,
    ) -> Iterator[Batch]:
        virtual = table.partition_column
        alias = f"{virtual}{_STORED_SUFFIX}"
        wanted = {name: table.column(name) for name in columns if name != virtual}
        if virtual and alias in wanted:  # it is stored under one of these names
            wanted[virtual] = wanted[alias]
        for rows in self._store_for(part).read(self._stored(table.name), part, wanted, start, batch_bytes):
            arrays = dict(rows.columns)
            if virtual in arrays:
                arrays[alias] = arrays[virtual]
            if virtual and virtual in columns:
                arrays[virtual] = virtual_values(part.span, rows.length), []
            for name in set(columns) - arrays.keys():
                arrays[name] = pa.nulls(rows.length, wanted[name].arrow_type), []
            batch = batch_of({name: arrays[name] for name in columns})
            if rows.malformed:
                batch = Batch(batch.data, {**batch.flaws, WHOLE_ROW: rows.malformed})
            # A log is decoded in windows of one size, whatever is asked for.
            step = rows.length // max(batch.data.get_total_buffer_size() // (2 * batch_bytes), 1) + 1
            yield from (
                batch.between(first, first + step) for first in range(rows.skipped, rows.length, step)
            )

    def close(self) -> None:
        for store in self._recent:
            store.close()
