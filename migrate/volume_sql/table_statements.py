"""CREATE, DROP, TRUNCATE, DESC and SHOW for the target's tables. Each keeps the journal true."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import structs

from ddbmigrate.mappings.design import TableDesign
from ddbmigrate.mappings.units import counted
from ddbmigrate.planning.databases import level_text
from ddbmigrate.planning.shape import MAX_DIMENSION_BYTES, MAX_DIMENSION_ROWS
from ddbmigrate.settings import TableSettings
from ddbmigrate.volume_sql import statements as s
from ddbmigrate.volume_sql.layouts import declared_design, planned_design, renaming_notes
from ddbmigrate.volume_sql.outcomes import Outcome, absent, created, rows_of
from ddbmigrate.volume_sql.workspace import Workspace
from ddbmigrate.writing import removal
from ddbmigrate.writing.counts import target_counts
from ddbmigrate.writing.ledger import Ledger
from ddbmigrate.writing.records import SourceRecord, TableRecord
from ddbmigrate.writing.table_load import place_of

# Among a table's sources in the journal, this says that its user left its partitions open.
_OPEN_LAYOUT = ("CREATE TABLE", "")


def _record_of(space: Workspace, design: TableDesign) -> TableRecord:
    return TableRecord(space.target.address, design, "append", "done", made_by_us=False)


def _begin_anew(space: Workspace, ledger: Ledger, design: TableDesign, *, is_open: bool) -> None:
    """Forget every load. What is left tells in which database the table is."""
    with ledger.journal.transaction(durable=True):
        ledger.forget()
        ledger.save(_record_of(space, design))
        if is_open:
            ledger.save_source(*_OPEN_LAYOUT, SourceRecord())


def _layout_text(design: TableDesign) -> str:
    levels = zip(design.partition_columns, design.levels, strict=True)
    return " and ".join(f"{level_text(level)} on {name}" for name, level in levels)


def _make(space: Workspace, ledger: Ledger, design: TableDesign, *, is_open: bool) -> str:
    _begin_anew(space, ledger, design, is_open=is_open)
    space.target.create(design)
    layout = f"partitioned by {_layout_text(design)}" if design.levels else "without partitions"
    return f"{place_of(space.target, design)}, {design.scheme.engine}, {layout}"


def create(space: Workspace, new: s.CreateTable) -> Outcome:
    if space.find_table(new.name):
        return created("table", new.name, False, new.if_missing)
    design = declared_design(space, new)
    with space.ledger(design.name, claimed=True) as ledger:
        if space.find_table(new.name):  # another run was quicker
            return created("table", new.name, False, new.if_missing)
        made = _make(space, ledger, design, is_open=not (design.levels or design.primary_key))
    notes = renaming_notes(new, design)
    if {name.lower() for name in new.required} - {name.lower() for name in design.partition_columns}:
        notes.append("NOT NULL is checked only in partition columns")
    return Outcome(f"Created table {design.name}: {made}.", notes=notes)


def is_large(rows: int, size: int) -> bool:
    return rows > MAX_DIMENSION_ROWS or size > MAX_DIMENSION_BYTES


def lay_out_for(space: Workspace, design: TableDesign, rows: object) -> list[str]:
    """Before a large load: partition a table that is empty, and whose user left that open."""
    with space.ledger(design.name, claimed=True) as ledger:
        is_open = _OPEN_LAYOUT in ledger.sources() and not ledger.parts()
        if is_open and not target_counts(space.session, design):
            better = planned_design(space, rows, design.name, design.columns, TableSettings())
            if better.levels:
                _drop(space, ledger, design)
                made = _make(space, ledger, better, is_open=False)
                return [f"the empty table was laid out for this load: {made}"]
    return [f"{design.name} has no partitions, which suits small tables; CREATE TABLE takes PARTITIONED BY"]


@contextmanager
def _removing(space: Workspace, design: TableDesign, what: str) -> Iterator[Ledger]:
    """Under the table's claim, once no batch can still land. If this is cut short, loads refuse the table."""
    with space.ledger(design.name, claimed=True) as ledger:
        _fence_inserts(space, ledger)
        rows = sum(target_counts(space.session, design).values())
        if rows or what:
            space.ask(f"{place_of(space.target, design)}: {counted(rows, 'row')}{what}")
        _discard_overwrite(space, Ledger(ledger.journal, removal.incoming_name(design.name)))
        with ledger.journal.transaction(durable=True):
            ledger.enter("removing")
        yield ledger


def _fence_inserts(space: Workspace, ledger: Ledger) -> None:
    for record in ledger.scopes().values():
        if record.intent:
            space.session.run.retrying(space.target.fence, record.intent.ticket)


def _drop(space: Workspace, ledger: Ledger, design: TableDesign) -> None:
    space.session.run.retrying(removal.drop_table, space.session, ledger, design)


def _discard_overwrite(space: Workspace, incoming: Ledger) -> None:
    if (record := incoming.record()) and record.replaces:
        _fence_inserts(space, incoming)
        _drop(space, incoming, record.design)
        incoming.forget()


def truncate(space: Workspace, statement: s.Truncate) -> Outcome:
    if (design := space.find_table(statement.table)) is None:
        return absent("table", statement.table, statement.if_present)
    with _removing(space, design, "") as ledger:
        counts = target_counts(space.session, design)
        for key in counts:
            space.session.run.retrying(removal.clear_scope, space.session, ledger, design, key)
        _begin_anew(space, ledger, design, is_open=_OPEN_LAYOUT in ledger.sources())
    return Outcome(f"Removed {counted(sum(counts.values()), 'row')} from {design.name}.")


def drop(space: Workspace, statement: s.Drop) -> Outcome:
    if (design := space.find_table(statement.name)) is None:
        return absent("table", statement.name, statement.if_present)
    with _removing(space, design, ", the table and its volume") as ledger:
        _drop(space, ledger, design)
        ledger.forget()
        shutil.rmtree(space.table_volume(design.name).root, ignore_errors=True)
    return Outcome(f"Dropped table {design.name}.")


def adopt(space: Workspace, design: TableDesign) -> None:
    """`load` refuses to repeat the rows of a table that no journal knows."""
    with space.ledger(design.name, claimed=True) as ledger:
        if ledger.record() is None:
            ledger.save(_record_of(space, design))


def prepare_overwrite(space: Workspace, design: TableDesign) -> None:
    """`load` would plan anew a table that it made, and pass over a repeat, whose joined rows may differ."""
    with space.ledger(design.name, claimed=True) as ledger:
        if record := ledger.record():
            request = "" if record.phase == "done" else record.request
            ledger.save(structs.replace(record, made_by_us=False, request=request))


def describe(space: Workspace, name: str) -> Outcome:
    design = space.table(name)
    rows = [(column.name, str(column.type), column.comment or None) for column in design.columns]
    notes = [f"partitioned by {_layout_text(design)}"] if design.levels else []
    notes += [f"one row is kept for each {', '.join(design.merge_key)}"] if design.merge_key else []
    return Outcome(rows=rows_of("column_name data_type comment", rows), notes=notes)


def show(space: Workspace) -> Outcome:
    rows = [(design.name, design.scheme.engine, place_of(space.target, design)) for design in space.designs()]
    return Outcome(rows=rows_of("table_name engine location", rows))
