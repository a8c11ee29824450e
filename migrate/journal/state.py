"""This reads where one table stands: what the journal says of it, and what the target has."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from msgspec import Struct, structs

from ddbmigrate.connectors.target import Target
from ddbmigrate.journal.database import Journal
from ddbmigrate.journal.records import (
    PendingWrite,
    ScopeRecord,
    SliceRecord,
    SourceKey,
    SourceRecord,
    TableRecord,
)
from ddbmigrate.journal.table_journal import TableJournal
from ddbmigrate.mappings.design import Key, TableDesign
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.executor import Executor


class TableState(Struct, frozen=True, eq=False, dict=True):
    """This is one table at one moment. After a change to the journal, `reread` gives the next state."""

    journal: TableJournal
    existing: TableDesign | None  # the table that the rows go to, as it is now
    record: TableRecord | None
    sources: Mapping[SourceKey, SourceRecord]
    slices: Sequence[SliceRecord]
    writes: Sequence[PendingWrite]
    scopes: Mapping[Key | None, ScopeRecord]
    # The journal's name for a source that now comes under another address, and its name from now on.
    moved: tuple[SourceKey, SourceKey] | None = None

    @classmethod
    def of(cls, journal: TableJournal, existing: TableDesign | None) -> "TableState":
        if journal.id is None:
            return cls(journal, existing, None, {}, [], [], {})
        with journal.database.snapshot():
            record, sources = journal.record(), journal.sources()
            return cls(
                journal, existing, record, sources, journal.slices(), journal.writes(), journal.scopes()
            )

    def reread(self) -> "TableState":
        state = TableState.of(self.journal, self.existing)
        return (
            state.with_source_moved(*self.moved) if self.moved and self.moved[0] in state.sources else state
        )

    def with_source_moved(self, old: SourceKey, new: SourceKey) -> "TableState":
        """Return the state as it would be after `TableJournal.move_source`."""

        def renamed(record: SliceRecord) -> SliceRecord:
            fingerprint = record.fingerprint and "?"
            return structs.replace(record, source=new[0], source_table=new[1], fingerprint=fingerprint)

        sources = {key: record for key, record in self.sources.items() if key != old}
        slices = [renamed(record) if record.source_key == old else record for record in self.slices]
        return replace(self, sources=sources | {new: self.sources[old]}, slices=slices, moved=(old, new))

    @cached_property
    def written(self) -> dict[int, Counter[Key | None]]:
        """Map each slice's id to the number of rows that it has in each scope."""
        written: dict[int, Counter[Key | None]] = {record.id: Counter() for record in self.slices}
        for write in self.writes:
            if write.slice_id is not None and write.written:
                written[write.slice_id][write.key] += write.written
        return written

    @cached_property
    def by_origin(self) -> dict[str, list[SliceRecord]]:
        records: dict[str, list[SliceRecord]] = {}
        for record in self.slices:
            for origin in record.origins:
                records.setdefault(origin, []).append(record)
        return records

    @cached_property
    def places(self) -> set[tuple[str, str, str]]:
        return {record.place for record in self.slices}

    @cached_property
    def provisional_places(self) -> set[tuple[str, str, str]]:
        """Return the slices whose rows were numbered in another order than the source may have now."""
        return {record.place for record in self.slices if record.details.is_provisional}

    @cached_property
    def provisional_scopes(self) -> set[Key | None]:
        own = (record for record in self.slices if record.details.is_provisional)
        return {key for record in own for key in self.written[record.id]}

    def rows_of(self, records: Collection[SliceRecord]) -> Counter[Key | None]:
        """Count these slices' rows in each scope."""
        rows: Counter[Key | None] = Counter()
        for record in records:
            rows.update(self.written[record.id])
        return rows

    @cached_property
    def unfinished(self) -> set[int | None]:
        """Return the ids of the slices that have rows left to write. None stands for rows to put back."""
        return {write.slice_id for write in self.writes if not write.is_done}

    @property
    def scopes_without_rows(self) -> set[Key | None]:
        """Return the scopes whose pending rows were only in the memory of a run that has ended."""
        return {w.key for w in self.writes if not (w.is_done or all(block.file for block in w.blocks or ()))}

    @property
    def is_keeping(self) -> bool:
        """Tell whether the user has decided that the table keeps the rows that its source loses."""
        return self.record is not None and self.record.deletions == "keep"

    def slices_of(self, sources: Collection[SourceKey]) -> list[SliceRecord]:
        return [record for record in self.slices if record.source_key in sources]

    def scope(self, key: Key | None) -> ScopeRecord:
        return self.scopes.get(key) or ScopeRecord()

    def rows_of_others(self, own: Collection[SourceKey]) -> Counter[Key | None]:
        """Count the rows in each scope that are foreign, or came from another source than these."""
        ours = self.rows_of(self.slices_of(own))
        theirs = self.rows_of([record for record in self.slices if record.source_key not in own])
        # An upsert or an overwrite of rows may since have replaced some of what other sources wrote.
        return Counter(
            {
                key: scope.foreign + min(theirs[key], max(scope.rows - scope.foreign - ours[key], 0))
                for key, scope in self.scopes.items()
            }
        )

    def taken_over(self, own: Collection[SourceKey]) -> dict[int, int]:
        """Return the rows left of each write of another source that these sources have upserted over."""
        theirs = [record for record in self.slices if record.source_key not in own]
        if not theirs or self.unfinished:
            return {}
        excess = self.rows_of(theirs)
        excess.subtract({key: n - self.scope(key).foreign for key, n in self.rows_of_others(own).items()})
        return self.reduced_writes(theirs, excess)

    def reduced_writes(self, records: Collection[SliceRecord], by: Counter[Key | None]) -> dict[int, int]:
        """Take rows off these slices' writes in each scope, and map each such write to the rows left."""
        ids, excess, left = {record.id for record in records}, by.copy(), {}
        for write in self.writes if ids else ():
            if write.slice_id in ids and (rows := min(excess[write.key], write.written)) > 0:
                left[write.id] = write.written - rows
                excess[write.key] -= rows
        return left


def read_states(
    database: Journal, target: Target | None, executor: Executor, places: Sequence[tuple[str, str]]
) -> list[TableState]:
    """Look tables up in the journal and the target. A table's record overrides the database given here."""
    states = [TableState.of(TableJournal(database, name), None) for _, name in places]
    recorded = [state.record.design if state.record else None for state in states]
    places = [(own.database, own.name) if own else place for own, place in zip(recorded, places, strict=True)]
    for number, found in enumerate(executor.retrying(target.describe_each, places) if target else ()):
        if found and (own := recorded[number]) and found.scheme.engine == "PKEY" and not found.primary_key:
            found = replace(found, primary_key=own.primary_key)  # a server may hide a composite key
        states[number] = replace(states[number], existing=found)
    return states


def read_state(
    database: Journal, target: Target, executor: Executor, name: str, suffix: str = ""
) -> TableState:
    return read_states(database, target, executor, [(suffix, name)])[0]


def place_of(target: Target, design: TableDesign) -> str:
    return target.location(design.database, design.name)
