"""This creates the tables, makes every pending write, and confirms that the rows arrived."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from itertools import count

from msgspec import Struct

from ddbmigrate.connectors.target import Target
from ddbmigrate.journal.records import PendingWrite
from ddbmigrate.journal.state import place_of
from ddbmigrate.journal.table_journal import TableJournal
from ddbmigrate.journal.writes import confirm_writes, rewind
from ddbmigrate.mappings.design import Key, Scheme, TableDesign
from ddbmigrate.mappings.errors import StateError, TransientError
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.executor import Executor, RateLimit, log
from ddbmigrate.pipeline.findings import Finding, add_up
from ddbmigrate.pipeline.inputs import MANY_TABLES, SliceRange, tables_of
from ddbmigrate.pipeline.table_plan import TablePlan, key_order, scope_level
from ddbmigrate.writing import removal
from ddbmigrate.writing.bundles import Bundler
from ddbmigrate.writing.coordinator import REPAIR, Coordinator
from ddbmigrate.writing.counts import check_counts, counts_of_each
from ddbmigrate.writing.scheduling import PendingScope, write_scopes
from ddbmigrate.writing.scope_writer import ScopeWriter
from ddbmigrate.writing.sending import Writers
from ddbmigrate.writing.sizing import Sizing

_UNFLUSHED_SECONDS = 120  # well beyond the 30 s for which Linux holds unwritten data


class TableWrite(Struct, frozen=True, eq=False):
    """This describes one table's pending writes. Those of slices not in `ranges` are another command's."""

    journal: TableJournal
    plan: TablePlan
    ranges: Mapping[int, SliceRange]  # by the id of their record
    exists: bool
    may_merge: bool  # a keyed engine may find, among our rows, keys that it has
    is_partial: bool = False  # more slices will follow, so the table is not done after these

    def pending(self) -> dict[Key | None, list[PendingWrite]]:
        """Return the scopes with something left to do, and the writes left in each."""
        scopes: dict[Key | None, list[PendingWrite]] = {
            key: [] for key, record in self.journal.scopes().items() if record.must_clear
        }
        for write in self.journal.unfinished_writes():
            if write.slice_id is None or write.slice_id in self.ranges:
                scopes.setdefault(write.key, []).append(write)
        return scopes


class Written(Struct, frozen=True):
    journal: TableJournal
    design: TableDesign
    findings: Sequence[Finding] = ()  # of the rows that went straight from their source, all of them decided
    rows_in_target: int = 0


_Pending = Mapping[TableWrite, Mapping[Key | None, Sequence[PendingWrite]]]


def write_tables(
    target: Target,
    executor: Executor,
    tables: Sequence[TableWrite],
    *,
    newest_first: bool = False,
    rows_per_second: float | None = None,
    keeps_files: bool = False,
    is_quiet: bool = False,
) -> list[Written]:
    merging = [table for table in tables if table.may_merge and table.plan.design.merge_key]
    for table in merging:
        _distrust_last_writes(table, None)
    pending = {table: table.pending() for table in tables}
    designs = {table: table.plan.design for table in tables}
    designs |= _make_tables(target, executor, {t: pending[t] for t in tables if pending[t] or not t.exists})
    findings: dict[TableWrite, list[Finding]] = {table: [] for table in tables}
    for attempt in count(1):
        started = time.time()
        for table, found in _write(
            target, executor, pending, designs, newest_first, rows_per_second, is_quiet
        ):
            findings[table] = add_up(findings[table] + found)
        counted = zip(tables, counts_of_each(target, executor, [designs[t] for t in tables]), strict=True)
        rows = [_check_arrival(target, table, designs[table], actual) for table, actual in counted]
        if not (merging and (fault := executor.last_fault_time) > started):
            break
        executor.back_off(
            TransientError("the server keeps failing during an upsert", target.address), attempt
        )
        for table in merging:
            _distrust_last_writes(table, fault)
        pending = {table: table.pending() for table in tables}
    _record_as_done(tables, keeps_files)
    return [
        Written(*_in_place(target, executor, table, designs[table]), findings[table], found)
        for table, found in zip(tables, rows, strict=True)
    ]


def _distrust_last_writes(table: TableWrite, fault_time: float | None) -> None:
    """Have the last writes repeated. A server that crashes can forget updates that no count would miss.

    With no `fault_time`, the fault is whatever ended an earlier run.
    """
    if writes := [w for w in table.journal.writes() if w.written_at and w.slice_id in table.ranges]:
        since = (fault_time or max(write.written_at or 0 for write in writes)) - _UNFLUSHED_SECONDS
        with table.journal.transaction():
            rewind(table.journal, [write for write in writes if (write.written_at or 0) >= since])


def _write(
    target: Target,
    executor: Executor,
    pending: _Pending,
    designs: Mapping[TableWrite, TableDesign],
    newest_first: bool,
    rows_per_second: float | None,
    is_quiet: bool,
) -> list[tuple[TableWrite, list[Finding]]]:
    rate_limit = RateLimit(rows_per_second) if rows_per_second else None
    if not (scope_count := sum(map(len, pending.values()))):
        return []
    sizing = Sizing.of(executor, executor.retrying(lambda: target.capacity), scope_count, rows_per_second)
    with closing(Writers(target)) as writers:
        owners: dict[PendingScope, TableWrite] = {}
        for table, keys in pending.items():
            plan, journal = replace(table.plan, design=designs[table]), table.journal
            coordinator = Coordinator(
                journal,
                target,
                plan.design,
                keys_are_new=not table.may_merge,
                max_rejects=plan.settings.max_rejects,
            )
            for key, writes in keys.items():
                ranges = {w.slice_id: table.ranges[w.slice_id] for w in writes if w.slice_id is not None}
                rows = sum(w.rows_left(ranges[w.slice_id].slice.rows if w.slice_id else None) for w in writes)
                reads = tables_of(ranges[write.slice_id or 0] for write in writes if write.blocks is None)
                writer = ScopeWriter(
                    plan, key, ranges, journal.folder, coordinator, writers, executor, rate_limit
                )
                owners[PendingScope(sizing.fit(writer, writes, rows), rows, reads)] = table
        scopes = sorted(owners, key=lambda scope: key_order(scope.writer.key), reverse=newest_first)
        if not is_quiet:
            executor.start("Loading", sum(scope.rows for scope in scopes))
        is_bundled = executor.is_local and not rate_limit and len(pending) >= MANY_TABLES
        bundler = Bundler(target, journal.database) if is_bundled else None
        found = write_scopes(executor, scopes, sizing, writers.timer, bundler)
        return [(owners[scope], found[scope]) for scope in scopes]


def _make_tables(target: Target, executor: Executor, pending: _Pending) -> dict[TableWrite, TableDesign]:
    """Make the tables ready on one connection, since they share databases, and return their designs."""
    if not pending:
        return {}
    database, tried = next(iter(pending)).journal.database, set[object]()
    for table in pending:
        if not (types := set(table.plan.design.types.values())) <= tried:
            executor.retrying(target.rehearse, table.plan.design)
            tried |= types
    if new := {table for table in pending if not table.exists}:
        with database.transaction(durable=True):
            for table in new:
                table.journal.set_phase("creating")
    for awaits_rows in (True, False):
        some = [t for t in pending if t in new and awaits_rows == _has_spilled_rows(pending[t])]
        _create(target, executor, [table.plan.design for table in some], awaits_rows)
    designs, schemes = {}, dict[str, Scheme]()
    for table, scopes in pending.items():
        design = table.plan.design
        if table.exists:
            design = executor.retrying(_brought_up_to, target, design, scopes)
        elif design.levels:
            scheme = schemes.get(design.database) or executor.retrying(target.scheme, design.database)
            real = replace(design, scheme=scheme or design.scheme)
            design = executor.retrying(_with_partitions, target, design, scopes, real)
            schemes[design.database] = design.scheme
        designs[table] = design
    with database.transaction():
        for table, design in designs.items():
            record = table.journal.record()
            assert record is not None
            table.journal.save(replace(record, design=design, phase="writing"))
    database.publish()
    return designs


def _has_spilled_rows(scopes: Mapping[Key | None, Sequence[PendingWrite]]) -> bool:
    return any(write.blocks for writes in scopes.values() for write in writes)


def _create(target: Target, executor: Executor, designs: list[TableDesign], awaits_rows: bool) -> None:
    tries = count()

    def create() -> None:
        places = [(design.database, design.name) for design in designs] if next(tries) else []
        made = {real.name for real in target.describe_each(places) if real}  # by the last try
        target.create(*(design for design in designs if design.name not in made), awaits_rows=awaits_rows)

    for design in designs:
        log.info("creating %s", place_of(target, design))
    if designs:
        executor.retrying(create)


def _brought_up_to(target: Target, design: TableDesign, keys: Iterable[Key | None]) -> TableDesign:
    """Give an older table the design's columns, and a partition for every scope. It is safe to repeat."""
    if (real := target.describe(design.database, design.name)) is None:
        raise StateError("it was dropped during this run", place_of(target, design), "Run the command again.")
    if missing := [column for column in design.columns if column.name not in real.types]:
        target.add_columns(real, missing)
    return _with_partitions(target, design, keys, real)


def _with_partitions(
    target: Target, design: TableDesign, keys: Iterable[Key | None], real: TableDesign
) -> TableDesign:
    """Add the partitions that the `real` table lacks, and return the design with all that it then has."""
    level = scope_level(design)
    if design.levels and design.levels[level].kind == "VALUE":
        design = design.with_values(level, (key for key in keys if key is not None))
    for number, (planned, present) in enumerate(zip(design.levels, real.levels, strict=True)):
        if added := sorted(set(planned.values) - set(present.values)):
            target.add_partitions(real, number, added)
        design = design.with_values(number, present.values)
    return design


def _check_arrival(
    target: Target, table: TableWrite, design: TableDesign, actual: Mapping[Key | None, int]
) -> int:
    """Check the source's counts against the journal's, and those against the target's. Return its rows."""
    journal = table.journal
    written, record = journal.written(table.ranges), journal.record()
    for each in journal.slices(table.ranges):
        accounted = written[each.id] + each.rejected + each.filtered
        if each.read != accounted or each.rows not in (None, each.read):
            problem = f"{each.name} has {each.rows or each.read:,} rows, and {accounted:,} are accounted for"
            raise StateError(problem, f"table {design.name}", REPAIR)
    mode = table.plan.settings.mode
    is_ours_alone = bool(record and record.made_by_us) and mode in (None, "create")
    check_counts(
        target, journal, design, actual, is_ours_alone=is_ours_alone, others_may_add=mode == "upsert"
    )
    return sum(actual.values())


def _record_as_done(tables: Sequence[TableWrite], keeps_files: bool) -> None:
    """Confirm the writes of the tables that have none left. One that replaces another is done later."""
    if not (finished := [table for table in tables if not table.journal.unfinished_writes()]):
        return
    with finished[0].journal.transaction():
        for table in finished:
            confirm_writes(table.journal)
            record = None if table.is_partial else table.journal.record()
            if record and not record.replaces and record.phase != "done":
                table.journal.save(replace(record, phase="done"))
    for table in finished:
        if not (keeps_files or table.is_partial):
            table.journal.remove_files()


def _in_place(
    target: Target, executor: Executor, table: TableWrite, design: TableDesign
) -> tuple[TableJournal, TableDesign]:
    """Return a table's journal and design, once one that was loaded beside another has taken its place."""
    if table.is_partial or not (record := table.journal.record()) or not record.replaces:
        return table.journal, design
    return removal.swap(target, executor, table.journal), replace(design, name=record.replaces.name)
