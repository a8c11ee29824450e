"""CREATE, DROP, TRUNCATE, DESC and SHOW act on the target's tables, and keep the journal in step."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import structs

from ddbmigrate.jobs.sql.layouts import declared_design, planned_design, renaming_notes
from ddbmigrate.jobs.sql.outcomes import Outcome, absent, created, rows_of
from ddbmigrate.jobs.sql.statements import CreateTable
from ddbmigrate.jobs.sql.workspace import Workspace
from ddbmigrate.journal.in_target import incoming_name
from ddbmigrate.journal.records import SourceRecord, TableRecord
from ddbmigrate.journal.state import place_of
from ddbmigrate.journal.table_journal import TableJournal
from ddbmigrate.mappings.design import TableDesign
from ddbmigrate.mappings.units import counted
from ddbmigrate.planning.databases import level_text
from ddbmigrate.planning.shape import MAX_DIMENSION_BYTES, MAX_DIMENSION_ROWS
from ddbmigrate.settings import TableSettings
from ddbmigrate.writing import removal

# Among a table's sources in the journal, this says that its user left its partitions open.
_OPEN_LAYOUT = ("CREATE TABLE", "")


def _begin_anew(space: Workspace, journal: TableJournal, design: TableDesign, *, is_open: bool) -> None:
    """Forget every load of a table, and keep only a record that tells which database it is in."""
    with journal.transaction(durable=True):
        journal.forget()
        journal.save(TableRecord(space.target.address, design, "append", "done", made_by_us=False))
        if is_open:
            journal.save_source(_OPEN_LAYOUT, SourceRecord())


def _layout_text(design: TableDesign) -> str:
    levels = zip(design.partition_columns, design.levels, strict=True)
    return " and ".join(f"{level_text(level)} on {name}" for name, level in levels)


def _make(space: Workspace, journal: TableJournal, design: TableDesign, *, is_open: bool) -> str:
    _begin_anew(space, journal, design, is_open=is_open)
    space.target.create(design)
    layout = f"partitioned by {_layout_text(design)}" if design.levels else "without partitions"
    return f"{place_of(space.target, design)}, {design.scheme.engine}, {layout}"


def create(space: Workspace, new: CreateTable) -> Outcome:
    if space.find_table(new.name):
        return created("table", new.name, False, new.if_missing)
    design = declared_design(space, new)
    journal = space.claim(design.name)
    if space.find_table(new.name):  # another run was quicker
        return created("table", new.name, False, new.if_missing)
    made = _make(space, journal, design, is_open=not (design.levels or design.primary_key))
    notes = renaming_notes(new, design)
    if {name.lower() for name in new.required} - {name.lower() for name in design.partition_columns}:
        notes.append("NOT NULL is checked only in partition columns")
    return Outcome(f"Created table {design.name}: {made}.", notes=notes)


def is_large(rows: int, size: int) -> bool:
    return rows > MAX_DIMENSION_ROWS or size > MAX_DIMENSION_BYTES


def lay_out_for(space: Workspace, design: TableDesign, rows: object) -> list[str]:
    """Partition an empty table for a large load, if its user left that open."""
    journal = space.claim(design.name)
    is_open = _OPEN_LAYOUT in journal.sources() and not journal.slices()
    if is_open and not space.counts(design):
        better = planned_design(space, rows, design.name, design.columns, TableSettings())
        if better.levels:
            _drop(space, journal, design)
            made = _make(space, journal, better, is_open=False)
            return [f"the empty table was laid out for this load: {made}"]
    return [f"{design.name} has no partitions, which suits small tables; CREATE TABLE takes PARTITIONED BY"]


@contextmanager
def _removing(space: Workspace, design: TableDesign, what: str) -> Iterator[TableJournal]:
    """Claim a table, wait until no batch can still land, and mark it as `removing`.

    If the block is cut short, loads refuse the table.
    """
    journal = space.claim(design.name)
    _fence_inserts(space, journal)
    rows = sum(space.counts(design).values())
    if rows or what:
        space.ask(f"{place_of(space.target, design)}: {counted(rows, 'row')}{what}")
    _discard_overwrite(space, TableJournal(journal.database, incoming_name(design.name)))
    with journal.transaction(durable=True):
        journal.set_phase("removing")
    journal.database.publish()
    yield journal


def _fence_inserts(space: Workspace, journal: TableJournal) -> None:
    for record in journal.scopes().values():
        for ticket in record.intent.tickets if record.intent else ():
            space.session.executor.retrying(space.target.fence, ticket)


def _drop(space: Workspace, journal: TableJournal, design: TableDesign) -> None:
    space.session.executor.retrying(removal.drop_table, space.target, journal, design)


def _discard_overwrite(space: Workspace, incoming: TableJournal) -> None:
    if (record := incoming.record()) and record.replaces:
        _fence_inserts(space, incoming)
        _drop(space, incoming, record.design)
        incoming.forget()


def truncate(space: Workspace, name: str, if_present: bool) -> Outcome:
    if (design := space.find_table(name)) is None:
        return absent("table", name, if_present)
    with _removing(space, design, "") as journal:
        counts = space.counts(design)
        for key in counts:
            space.session.executor.retrying(removal.clear_scope, space.target, journal, design, key)
        _begin_anew(space, journal, design, is_open=_OPEN_LAYOUT in journal.sources())
    return Outcome(f"Removed {counted(sum(counts.values()), 'row')} from {design.name}.")


def drop(space: Workspace, name: str, if_present: bool) -> Outcome:
    if (design := space.find_table(name)) is None:
        return absent("table", name, if_present)
    with _removing(space, design, ", the table and its volume") as journal:
        _drop(space, journal, design)
        journal.forget()
        shutil.rmtree(space.table_volume(design.name).root, ignore_errors=True)
    return Outcome(f"Dropped table {design.name}.")


def prepare_overwrite(space: Workspace, design: TableDesign) -> None:
    """Keep `load` from planning anew a table that it made, and from passing over a repeat of a query."""
    journal = space.claim(design.name)
    if record := journal.record():
        request = "" if record.phase == "done" else record.request
        journal.save(structs.replace(record, made_by_us=False, request=request))


def describe(space: Workspace, name: str) -> Outcome:
    design = space.table(name)
    rows = [(column.name, str(column.type), column.comment or None) for column in design.columns]
    notes = [f"partitioned by {_layout_text(design)}"] if design.levels else []
    notes += [f"one row is kept for each {', '.join(design.merge_key)}"] if design.merge_key else []
    return Outcome(rows=rows_of("column_name data_type comment", rows), notes=notes)


def show(space: Workspace) -> Outcome:
    rows = [(design.name, design.scheme.engine, place_of(space.target, design)) for design in space.designs()]
    return Outcome(rows=rows_of("table_name engine location", rows))
