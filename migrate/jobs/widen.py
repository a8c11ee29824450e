"""This copies a table beside itself with other column types, and then puts the copy in its place.

The table keeps its history in the journal, so a sync goes on as before.
"""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import closing

import pyarrow as pa
from msgspec import Struct, structs

from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.connectors.target import Target
from ddbmigrate.journal.in_target import incoming_name
from ddbmigrate.journal.records import TableRecord
from ddbmigrate.journal.removals import fence_removals, removing
from ddbmigrate.journal.state import TableState, place_of, read_state
from ddbmigrate.journal.table_journal import TableJournal
from ddbmigrate.mappings.convert import can_convert, convert, render
from ddbmigrate.mappings.design import Key, TableDesign
from ddbmigrate.mappings.errors import OutcomeUnknown, StateError, TransientError, UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import DdbType
from ddbmigrate.pipeline.multisets import digest_of
from ddbmigrate.pipeline.table_plan import scope_at, scope_name
from ddbmigrate.results.widen import WidenedColumn, WidenResult
from ddbmigrate.session import Session
from ddbmigrate.writing import removal
from ddbmigrate.writing.counts import target_counts

_KEPT = "The table is as it was."
_NUMBERS = ("integer", "float", "decimal")
_TEXTS = ("text", "blob")


def widen_table(session: Session, name: str, types: Mapping[str, str]) -> WidenResult:
    started, target, executor = time.monotonic(), session.target, session.executor
    session.claim([name])
    removal.finish_removals(target, executor, session.journal, name)
    state = read_state(session.journal, target, executor, name)
    old, record = _table_at_rest(state, target, name)
    changes, place = _changes(old, types), place_of(target, old)
    if not changes:
        return WidenResult(place, 0, [], time.monotonic() - started)
    retyped = {column.name: DdbType.parse(column.after) for column in changes}
    compression = {column: how for column, how in old.compression.items() if column not in retyped}
    new = replace(old.with_types(retyped), name=incoming_name(old.name), compression=compression)
    incoming = _begin(session, old, structs.replace(record, design=new, replaces=old, keeps_history=True))
    counts = target_counts(target, executor, old)
    executor.start("Widening", sum(counts.values()))
    copy = _Copy(target, incoming, old, new)
    keys = {*counts, *target_counts(target, executor, new)}
    try:
        for key in executor.map_retrying(copy.copy_scope, keys):
            executor.advance(counts.get(key, 0))
    except UsageError:
        removal.restart(target, executor, TableState.of(incoming, new))
        raise
    if not counts == target_counts(target, executor, old) == target_counts(target, executor, new):
        raise StateError("it changed while it was being copied", place, "Run the command again.")
    removal.swap(target, executor, incoming)
    return WidenResult(place, sum(counts.values()), changes, time.monotonic() - started)


def _table_at_rest(state: TableState, target: Target, name: str) -> tuple[TableDesign, TableRecord]:
    design, record, where = state.existing, state.record, f"table {name}"
    if design is None:
        raise unknown_name("table", name, target.table_names(), target.address)
    if record is None or not record.made_by_us or target.shared_kind:
        remedy = "Copy it with `ddbmigrate load TARGET TARGET --table NAME --as NEW --type COLUMN=TYPE`."
        raise StateError("only a stored table that a load has made can be widened", where, remedy)
    is_in_doubt = any(scope.intent or scope.must_clear or scope.is_open for scope in state.scopes.values())
    if record.phase == "removing" or is_in_doubt:
        raise StateError("a run that wrote to it was interrupted", where, "Run that command again first.")
    if any(write.blocks for write in state.writes if not write.is_done):  # those rows have the old types
        raise StateError("a load into it is not finished", where, "Run that command again first.")
    return design, record


def _changes(design: TableDesign, types: Mapping[str, str]) -> list[WidenedColumn]:
    changes = []
    for name, spelling in types.items():
        if name not in design.types:
            raise unknown_name("column", name, design.names, f"table {design.name}")
        before, after = design.types[name], DdbType.parse(spelling)
        if before == after:
            continue
        if name in (*design.partition_columns, design.iotany):
            problem = f"column {name} partitions the table or is IOTANY, so its type belongs to the database"
            raise UsageError(problem, f"table {design.name}", "Load the source into another database.")
        changes.append(WidenedColumn(name, str(before), str(after)))
    return changes


def _begin(session: Session, old: TableDesign, record: TableRecord) -> TableJournal:
    """Make the copy's table, or keep the one that an interrupted run of this very command made."""
    target, executor, new = session.target, session.executor, record.design
    beside = read_state(session.journal, target, executor, new.name, old.database)
    if beside.record is None:
        removal.check_names_are_free(target, executor, old, beside.existing)
    elif not (
        beside.record.keeps_history and beside.record.design == new and beside.record.phase == "writing"
    ):
        removal.restart(target, executor, beside)
    executor.retrying(target.rehearse, new)
    with beside.journal.transaction(durable=True):
        beside.journal.save(structs.replace(record, phase="writing", request="widen"))
    session.journal.publish()
    executor.retrying(_create, target, new)
    return beside.journal


def _create(target: Target, design: TableDesign) -> None:
    if target.describe(design.database, design.name) is None:
        target.create(design)


def _keeps_meaning(before: DdbType, after: DdbType) -> bool:
    """Tell whether the new type is of the same kind, or text. Only an empty column may take any other."""
    kinds = {before.element.family, after.element.family}
    is_alike = before.is_array == after.is_array and (len(kinds) == 1 or kinds <= set(_NUMBERS))
    return (is_alike or after.family in _TEXTS) and can_convert(before.arrow, after)


class _Copy(Struct, frozen=True):
    target: Target
    journal: TableJournal
    old: TableDesign
    new: TableDesign

    def copy_scope(self, key: Key | None) -> Key | None:
        """Make one scope of the copy equal to the table's, and prove it. It is safe to repeat."""
        scope, names = scope_at(self.old, key), self.old.names
        fence_removals(self.journal, self.target, json.dumps(key))
        if self.target.count(self.new, scope):
            if digest_of(self._converted(key), names) == digest_of(self.target.read(self.new, scope), names):
                return key
            removal.clear_scope(self.target, self.journal, self.new, key)
        if digest_of(self._written(key), names) != digest_of(self.target.read(self.new, scope), names):
            raise UsageError(f"the copy of {scope_name(self.old, key)} differs from it", self.old.name, _KEPT)
        return key

    def _written(self, key: Key | None) -> Iterator[pa.RecordBatch]:
        scope, count = scope_at(self.new, key), 0
        with closing(self.target.writer()) as writer:
            for rows in filter(len, self._converted(key)):
                ticket = writer.upload(self.new, scope, rows)
                # Recorded as a removal is, so that the next try waits until the batch can no longer land.
                with removing(self.journal, self.target, key) as announce:
                    assert announce is not None
                    announce(ticket)
                    try:
                        writer.insert(ticket, None if self.new.merge_key else count)
                    except OutcomeUnknown as fault:
                        raise TransientError(fault.problem, fault.where) from None
                    self.target.commit(ticket)
                count += len(rows)
                yield rows

    def _converted(self, key: Key | None) -> Iterator[pa.RecordBatch]:
        for rows in self.target.read(self.old, scope_at(self.old, key)):
            arrays = [self._column(rows.column(name), name) for name in self.old.names]
            yield pa.record_batch(arrays, self.old.names)

    def _column(self, values: pa.Array, name: str) -> pa.Array:
        before, after, where = self.old.types[name], self.new.types[name], f"{self.old.name}.{name}"
        if before == after:
            return values
        if values.null_count == len(values) and not after.is_array:
            return convert(pa.nulls(len(values)), after).array
        if not _keeps_meaning(before, after):
            raise UsageError(f"its {before} values would mean something else as {after}", where, _KEPT)
        becomes_text = after.family in _TEXTS and before.family not in _TEXTS
        converted = convert(render(values, before) if becomes_text else values, after)
        for flaw in converted.flaws[:1]:
            example = render(values.take(flaw.rows[:1]), before)[0]
            raise UsageError(
                f"{after} would change {example}: {flaw.problem}", where, f"{_KEPT} Choose another type."
            )
        return converted.array
