"""These steps clear scopes, drop tables and end an overwrite with its swap. Each is safe to kill."""

from collections.abc import Sequence

from msgspec import structs

from ddbmigrate.connectors.target import Target
from ddbmigrate.journal.database import Journal
from ddbmigrate.journal.in_target import incoming_name
from ddbmigrate.journal.removals import fence_removals, removing
from ddbmigrate.journal.state import TableState, place_of
from ddbmigrate.journal.table_journal import TableJournal
from ddbmigrate.mappings.design import Key, TableDesign
from ddbmigrate.mappings.errors import StateError
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.executor import Executor, log
from ddbmigrate.pipeline.table_plan import scope_at


def outgoing_name(name: str) -> str:
    return f"{name}_outgoing"


def finish_removals(target: Target, executor: Executor, database: Journal, names: Sequence[str]) -> None:
    """Before a look at these tables, wait out removals that were cut off, and end swaps that were begun."""
    for name in () if database.is_private else names:
        incoming = TableJournal(database, incoming_name(name))
        for journal in (TableJournal(database, name), incoming):
            executor.retrying(fence_removals, journal, target)
        if (record := incoming.record()) and record.phase == "swapping":
            swap(target, executor, incoming)


def written_scopes(state: TableState) -> set[Key | None]:
    """Return the scopes that a load has written to, or may have."""
    in_doubt = {key for key, record in state.scopes.items() if record.intent or record.is_open}
    return in_doubt | {key for counts in state.written.values() for key in counts}


def restart(target: Target, executor: Executor, state: TableState) -> None:
    """Drop a table that we made, or clear what we wrote in another's; then forget it."""
    journal, record, design = state.journal, state.record, state.existing
    if record and design and record.phase != "preparing" and journal.is_durable:
        with journal.transaction(durable=True):
            journal.set_phase("removing")
        journal.database.publish()
        log.warning("restarting %s", place_of(target, design))
        if record.made_by_us:
            executor.retrying(drop_table, target, journal, design)
        for key in () if record.made_by_us else written_scopes(state):
            executor.retrying(clear_scope, target, journal, design, key)
    journal.forget()


def clear_scope(target: Target, journal: TableJournal, design: TableDesign, key: Key | None) -> None:
    with removing(journal, target, key) as announce:
        target.clear(design, scope_at(design, key), announce)


def drop_table(target: Target, journal: TableJournal, design: TableDesign) -> None:
    with removing(journal, target) as announce:
        if target.describe(design.database, design.name):
            target.drop(design, announce)


def check_names_are_free(
    target: Target, executor: Executor, old: TableDesign, new: TableDesign | None
) -> None:
    if taken := new or executor.retrying(target.describe, old.database, outgoing_name(old.name)):
        raise StateError(
            "an overwrite needs this name for a while, and a table that it did not make has it",
            place_of(target, taken),
            "Rename or drop that table.",
        )


def swap(target: Target, executor: Executor, incoming: TableJournal) -> TableJournal:
    """Put the finished table in the old one's place, choosing each step from what exists."""
    record = incoming.record()
    assert record is not None and record.replaces is not None
    new, old = record.design, record.replaces
    outgoing = replace(old, name=outgoing_name(old.name))

    def steps() -> None:
        with removing(incoming, target) as announce:
            if target.describe(new.database, new.name):
                if target.describe(old.database, old.name):
                    target.rename(old, outgoing.name, announce)
                target.rename(new, old.name, announce)
        drop_table(target, incoming, outgoing)

    with incoming.transaction(durable=True):
        incoming.set_phase("swapping")
    incoming.database.publish()
    executor.retrying(steps)
    incoming.remove_files()
    final = TableJournal(incoming.database, old.name)
    design = replace(new, name=old.name)
    if record.keeps_history and (kept := final.record()):
        with incoming.transaction(durable=True):
            final.save(structs.replace(kept, design=design))
            incoming.forget()
    else:
        final.remove_files()
        with incoming.transaction(durable=True):
            final.take_over(incoming)
            final.save(structs.replace(record, design=design, phase="done", replaces=None))
    log.info("replaced %s", place_of(target, old))
    return final
