"""These steps bring a table back to a known state after a run was cut off."""

from collections.abc import Callable, Collection, Sequence
from contextlib import closing

from msgspec import structs

from ddbmigrate.connectors.target import Target
from ddbmigrate.journal.change import Change, SliceRead, enqueue
from ddbmigrate.journal.records import PendingWrite, ScopeRecord, SliceDetails, SliceRecord
from ddbmigrate.journal.slices import count_rows, save_details
from ddbmigrate.journal.state import TableState
from ddbmigrate.journal.writes import NewWrite, add_writes, remove_writes, rewind
from ddbmigrate.mappings.design import Key, TableDesign
from ddbmigrate.mappings.errors import CountMismatch, StateError
from ddbmigrate.pipeline.conversion import Tally
from ddbmigrate.pipeline.executor import Executor
from ddbmigrate.pipeline.multisets import without
from ddbmigrate.pipeline.spill import SpillBlock, SpillFile, SpillReader, rows_in
from ddbmigrate.pipeline.table_plan import TablePlan, scope_at, scope_name
from ddbmigrate.settings import TableSettings
from ddbmigrate.writing.coordinator import Coordinator
from ddbmigrate.writing.counts import target_counts
from ddbmigrate.writing.scope_writer import ScopeWriter
from ddbmigrate.writing.sending import Writers

_REMOVED_SLICE = "an interrupted removal"


def recover(
    target: Target, executor: Executor, state: TableState, *, before_repair: bool = False
) -> TableState:
    """Resolve every batch that an earlier run left in doubt. A repair needs only that none can still land."""
    doubtful = {key: record for key, record in state.scopes.items() if record.intent or record.is_open}
    lost = state.scopes_without_rows
    if not (state.existing and (doubtful or lost) and state.journal.is_durable):
        return state
    coordinator = Coordinator(state.journal, target, state.existing)
    for key, record in doubtful.items():
        try:
            if record.intent and record.is_open:
                for ticket in record.intent.tickets:
                    executor.retrying(target.fence, ticket)
            elif record.intent:
                executor.retrying(coordinator.recover, key)
        except CountMismatch:
            if not before_repair:
                raise
    if keys := list(lost.union(key for key, record in doubtful.items() if record.is_open)):
        _recount(target, executor, state.reread(), state.existing, keys, before_repair)
    return state.reread()


def _recount(
    target: Target,
    executor: Executor,
    state: TableState,
    design: TableDesign,
    keys: list[Key | None],
    may_lose: bool,
) -> None:
    """Go on from a run whose pending rows we lack, since it was on another machine or held them in memory.

    The slices that it was writing are marked, so that they are compared with the table.
    """
    journal, counts = state.journal, target_counts(target, executor, design)
    doubtful: dict[Key | None, list[PendingWrite]] = {key: [] for key in keys}
    in_doubt = [w for w in state.writes if w.key in doubtful and (w.written_at or not w.is_done)]
    for write in in_doubt:
        doubtful[write.key].append(write)
    records = {record.id: record for record in state.slices}
    source = next(iter(state.sources), ("", ""))
    stray = SliceRecord(
        0, *source, _REMOVED_SLICE, None, None, "?", None, details=SliceDetails(is_unsure=True)
    )
    reads, missing = [], {}
    for key, writes in doubtful.items():
        rows = counts.get(key, 0)
        saved = [block for write in writes if write.slice_id is None for block in write.blocks or ()]
        missing[key] = _not_put_back(target, executor, state, design, key, saved, rows, may_lose)
        record = state.scope(key)
        base = record.rows if not record.must_clear else record.deletion.rows_left if record.deletion else 0
        to_put_back = sum(write.rows_left(None) for write in writes if write.slice_id is None)
        # Whatever the scope has beyond the rows that were to be there without those writes is theirs.
        settled = base + to_put_back - sum(write.written for write in writes if write.slice_id)
        owner = next((records[write.slice_id] for write in writes if write.slice_id), stray)
        if (unclaimed := rows + rows_in(missing[key]) - settled) > 0:
            reads.append(SliceRead(owner, Tally(unclaimed), present={key: unclaimed}))
    with journal.transaction(durable=True):
        remove_writes(journal, in_doubt)
        for write in in_doubt:
            if write.slice_id and write.blocks:
                count_rows(journal, write.slice_id, Tally(-rows_in(write.blocks)))
        for slice_id in {write.slice_id for write in in_doubt if write.slice_id}:
            save_details(journal, slice_id, structs.replace(records[slice_id].details, is_unsure=True))
        for key in keys:
            idle = structs.replace(
                state.scope(key), must_clear=False, deletion=None, intent=None, is_open=False
            )
            journal.save_scope(key, structs.replace(idle, rows=counts.get(key, 0)))
        add_writes(journal, [NewWrite(None, key, blocks) for key, blocks in missing.items() if blocks])
        enqueue(journal, Change(slices=reads))


def _not_put_back(
    target: Target,
    executor: Executor,
    state: TableState,
    design: TableDesign,
    key: Key | None,
    saved: Sequence[SpillBlock],
    rows: int,
    may_lose: bool,
) -> list[SpillBlock]:
    """Return those of the rows saved before a removal that the scope does not have now."""
    folder, record = state.journal.folder, state.scope(key)
    if all(block.is_at_hand(folder) for block in saved):

        def save() -> list[SpillBlock]:
            names = next(SpillReader(folder).read(saved)).schema.names
            held = target.read(design, scope_at(design, key), names)
            with SpillFile(folder, durable=True) as file:
                return file.save(design, key, without(SpillReader(folder).read(saved), held, names))

        return executor.retrying(save) if saved else []
    if may_lose or (record.must_clear and rows == record.rows):
        return []
    raise StateError(
        f"a run on another machine was stopped while it was putting {rows_in(saved):,} rows back",
        f"table {design.name}, {scope_name(design, key)}",
        "Run that command again there, where those rows are saved. If that machine's journal is gone for"
        " good, `ddbmigrate verify --repair` loads those that the source still has.",
    )


def put_back_saved_rows(
    target: Target,
    executor: Executor,
    state: TableState,
    superseded: Collection[SliceRecord] = (),
    ask: Callable[[list[str]], None] | None = None,
) -> TableState:
    """Finish what an interrupted removal began, so that the target holds all rows that are to stay.

    Those include the spilled rows of `superseded` slices, which the source may no longer have. With a way to
    `ask`, it also gets past a scope that has changed meanwhile.
    """
    journal, design = state.journal, state.existing
    keys = {key for key, record in state.scopes.items() if record.must_clear}
    keys |= {write.key for write in state.writes if write.slice_id is None}
    if not (design and journal.is_durable):
        return state
    ids = {record.id for record in superseded}
    spilled = [w for w in state.writes if w.slice_id in ids and w.blocks and not w.is_done]
    spilled = [w for w in spilled if all(block.is_at_hand(journal.folder) for block in w.blocks or ())]
    if not (keys or spilled):
        return state
    if ask:
        counts = target_counts(target, executor, design)
        _begin_again(state, design, counts, keys, ask)
        # A scope that has lost or gained rows takes no write until the repair has compared it.
        spilled = [w for w in spilled if w.key in keys or counts.get(w.key, 0) == state.scope(w.key).rows]
    coordinator = Coordinator(journal, target, design)
    plan = TablePlan(design.name, TableSettings(), (), design)
    ids = {write.slice_id or 0 for write in spilled}
    journal.database.publish()  # the run that enqueued these may have been killed before it did
    with closing(Writers(target)) as writers:
        tasks = [
            ScopeWriter(plan, key, {}, journal.folder, coordinator, writers, executor, None, superseded=ids)
            for key in {*keys, *(write.key for write in spilled)}
        ]
        executor.each(ScopeWriter.write, tasks)
    return state.reread()


def _begin_again(
    state: TableState,
    design: TableDesign,
    counts: dict[Key | None, int],
    keys: Collection[Key | None],
    ask: Callable[[list[str]], None],
) -> None:
    """Have each scope that lost or gained rows meanwhile cleared, and restored from the saved rows."""
    changed = {}
    for key in keys:
        record, rows = state.scope(key), counts.get(key, 0)
        if rows not in (record.rows, record.deletion and record.deletion.rows_left):
            changed[key] = rows
    if removals := [
        f"{design.name}, {scope_name(design, key)}: rows written while it was being replaced"
        for key, rows in changed.items()
        if rows > state.scope(key).rows or (rows and state.scope(key).must_clear)
    ]:
        ask(removals)
    with state.journal.transaction(durable=True):
        rewind(state.journal, [write for write in state.writes if write.key in changed and write.written_at])
        for key, rows in changed.items():
            state.journal.save_scope(key, ScopeRecord(rows, state.scope(key).foreign, must_clear=True))
