"""Each batch of a feed is planned, converted, enqueued and written here."""

import sys
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import Struct, structs

from ddbmigrate.connectors.source import Batch
from ddbmigrate.connectors.streams import columns
from ddbmigrate.connectors.streams.feed import Feed, Listening
from ddbmigrate.connectors.streams.inbox import Message
from ddbmigrate.jobs.feed import planning, upkeep
from ddbmigrate.jobs.feed.batches import MESSAGES, BatchSource
from ddbmigrate.jobs.feed.points import POINT_TYPES, PointTypes, with_value_type
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.journal.change import Change, SliceRead, enqueue
from ddbmigrate.journal.records import Position, SliceRecord
from ddbmigrate.journal.rejects_file import write_rejects
from ddbmigrate.journal.writes import confirm_writes
from ddbmigrate.mappings.design import Key, TableDesign
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import STRING, DdbType
from ddbmigrate.pipeline.conversion import typed_batches
from ddbmigrate.pipeline.findings import add_up, stop_if_undecided
from ddbmigrate.pipeline.inputs import SliceRange, shape_rows
from ddbmigrate.pipeline.spill import Spilled, SpillFile
from ddbmigrate.pipeline.table_plan import TablePlan, scope_at
from ddbmigrate.results.sync import SyncedTable
from ddbmigrate.session import Session
from ddbmigrate.writing.coordinator import Coordinator
from ddbmigrate.writing.scope_writer import ScopeWriter
from ddbmigrate.writing.sending import Writers
from ddbmigrate.writing.tables import TableWrite, write_tables


class _SlicePlan(Struct, frozen=True):
    """A feed's table has one slice in the journal, or one for each value type if it has an IOTANY column."""

    plan: TablePlan
    whole: SliceRange


class NoReadableMessage(UsageError):
    """Planning failed, perhaps only because no message so far could be read."""


class FeedTable:
    """This writes a feed's batches to its table. After any fault, a new one resumes from the journal."""

    def __init__(self, session: Session, feed: Feed, listening: Listening, result: SyncedTable) -> None:
        self._session, self._journal, self._feed = session, session.table_journal(result.name), feed
        self._listening, self._result = listening, result
        self._settings = planning.asked_settings(session, feed)
        record = self._journal.record()
        design = record.design if record else None
        self._foreign_table: TableDesign | None = None
        if not (record and record.made_by_us):
            database = design.database if design else self._settings.database_suffix or ""
            self._foreign_table = session.executor.retrying(session.target.describe, database, result.name)
        self._points = planning.point_field(self._settings, design or self._foreign_table)
        self._point_types = PointTypes(listening.inbox)
        self._position = self._journal.positions().get((feed.address, feed.name), Position("", 0))
        state = self._position.state
        self.taken: int = state["taken"] if state.get("inbox") == listening.inbox.id else 0
        known = feed.known_fields(self._points is not None)
        declared = planning.declared_fields(self._settings) | ({self._points: STRING} if self._points else {})
        stored = {name: DdbType.parse(kind) for name, kind in state.get("fields", {}).items()}
        self._declared = {*known, *declared}
        self._fields = stored  # in the order of the table's columns
        for name, kind in (*known.items(), *declared.items()):
            if name not in columns.envelope_types(feed):
                self._fields.setdefault(name, kind)
        self._load: TableLoad | None = None
        self._source: BatchSource
        self._slices: dict[str, _SlicePlan] = {}
        self._coordinators: dict[str, Coordinator] = {}  # of the slices that the table is ready for
        self._writers = Writers(session.target)
        self._exists = False

    def resume(self) -> None:
        """Check the plan, and write what an earlier run had enqueued."""
        if self._position.state:
            self._plan(self._typed(self._parse([])))
            for name in self._slices:
                if keys := list(self._to_write(name).pending()):
                    self._write(name, keys)
            write_rejects(self._journal)
            self._discard_written()

    def _discard_written(self) -> None:
        """Remove the local copies of rows that the target now has."""
        with self._journal.transaction(durable=True):
            confirm_writes(self._journal)
        self._journal.remove_files()
        self._listening.inbox.discard(self.taken)

    @property
    def width(self) -> int:
        return len(self._fields)

    def _parse(self, messages: Sequence[Message]) -> columns.Parsed:
        return columns.parse(self._feed, messages, self._fields, self._points is not None)

    def _typed(self, parsed: columns.Parsed) -> Batch:
        """Give a batch's fields their types, and drop the plan if a field is new."""
        for name, cells in parsed.cells.items():
            if name not in self._fields:
                given = planning.type_in_table(self._settings, self._foreign_table, name)
                self._fields[name] = given or columns.infer_type(name, cells)
                self._load = None
        return columns.typed_batch(parsed, self._fields, self._fields.keys() - self._declared)

    def _plan(self, batch: Batch) -> None:
        self._source = BatchSource(self._feed, self._fields, batch)
        load = planning.plan_feed(self._session, self._feed, self._source, self._listening, self._points)
        if self._listening.mode != "sample":
            upkeep.adopt_counts(self._session, load, self._listening.note)
        self._listening.notes |= dict.fromkeys(load.plan.notes)
        plans = {MESSAGES.name: load.plan}
        if load.plan.design.iotany and self._session.target.has_iotany:
            plans = {str(kind): with_value_type(load.plan, kind) for kind in POINT_TYPES}
        self._load, self._coordinators, self._exists = load, {}, load.state.existing is not None
        (source,) = load.request.inputs
        self._slices = {
            name: _SlicePlan(plan, SliceRange(source, replace(MESSAGES, name=name), source.where))
            for name, plan in plans.items()
        }

    def _record_of(self, name: str) -> SliceRecord:
        assert self._load is not None
        whole = self._slices[name].whole
        known = (record for record in self._journal.slices() if record.place == whole.place)
        return next(known, None) or self._load.record_of(whole)

    def _to_write(self, name: str) -> TableWrite:
        own, slice_id = self._slices[name], self._record_of(name).id
        return TableWrite(self._journal, own.plan, {slice_id: own.whole}, self._exists, may_merge=True)

    def _convert(self, messages: Sequence[Message]) -> dict[str, Spilled]:
        parsed = self._parse(messages)
        batch = self._typed(parsed)
        if is_planned_anew := self._load is None:
            try:
                self._plan(batch)
            except UsageError as error:
                raise error if parsed.cells else NoReadableMessage(*error.args) from None
        spilled = self._spill(parsed, batch)
        kinds = {finding.kind for found in spilled.values() for finding in found.tally.findings}
        levels = next(iter(self._slices.values())).plan.design.levels
        if Kind.NO_PARTITION in kinds and not is_planned_anew and any(lv.kind == "RANGE" for lv in levels):
            self._plan(batch)  # which adds ranges up to this batch's highest value
            return self._spill(parsed, batch)
        return spilled

    def _spill(self, parsed: columns.Parsed, batch: Batch) -> dict[str, Spilled]:
        batches = {MESSAGES.name: batch}
        if self._points and MESSAGES.name not in self._slices:
            own = self._slices[str(STRING)]
            keys = [c.source or "" for c in own.plan.columns if c.name in own.plan.design.sort_columns[:-1]]
            shaped = shape_rows(replace(own.whole, where=None), batch, 0, keys).batch.data
            cells = parsed.cells.get(self._points, [])
            batches = self._point_types.split(batch, shaped.columns, self._points, cells)
        spilled = {}
        with SpillFile(self._journal.folder, self._journal.is_durable) as file:
            for name, rows in batches.items():
                own, self._source.batch = self._slices[name], rows
                typed = typed_batches(own.plan, own.whole, self._session.executor)
                spilled[name] = file.write(own.plan.design, typed)
        return spilled

    def _count(self, spilled: dict[str, Spilled]) -> None:
        for found in spilled.values():
            self._result.rejected += found.tally.rejected
            self._result.findings = add_up(self._result.findings + found.tally.findings)

    def dry_run(self, messages: Sequence[Message], last: int) -> None:
        """Count what `add` would do."""
        spilled = self._convert(messages)
        self.taken = last
        self._count(spilled)
        self._result.written += sum(s.tally.kept for s in spilled.values())

    def end_dry_run(self) -> None:
        """Count what `resume` would write, and show the table that would be made."""
        for write in self._journal.unfinished_writes():
            self._result.written += write.rows_left(None)
        if self._load and not self._exists:
            script = self._session.target.script(self._load.plan.design)
            self._listening.notes[f"it would run:\n{script}"] = None

    def add(self, messages: Sequence[Message], last: int) -> None:
        """Write a batch of messages, the last of which has the number `last` in the inbox."""
        spilled = self._convert(messages)
        findings = [finding for found in spilled.values() for finding in found.tally.findings]
        stop_if_undecided(findings, "The messages are kept. Decide, then run the same command again.")
        if rejected := any(found.tally.rejects for found in spilled.values()):
            upkeep.archive_rejects(self._journal)
        position = self._position_at(last, messages[-1][0])
        # One step takes the messages from the inbox and gives their rows to the writers.
        enqueue(self._journal, self._change(spilled, position), durable=True)
        self.taken, self._position = last, position
        self._count(spilled)
        if rejected:
            write_rejects(self._journal)
        for name, found in spilled.items():
            if found.blocks:
                self._write(name, list(found.blocks))
        self._discard_written()
        self.mark_current(messages[-1][0] / 1e9)

    def _change(self, spilled: dict[str, Spilled], position: Position) -> Change:
        assert self._load is not None
        change = Change()
        if not self._coordinators:  # the plan is not recorded yet
            state = replace(self._load.state.reread(), existing=self._load.state.existing)
            change = replace(self._load, state=state).first_change(self._session.target.address)
        limit = self._settings.max_rejects
        return structs.replace(
            change,
            slices=[
                SliceRead(self._record_of(name), found.tally, found.blocks) for name, found in spilled.items()
            ],
            positions={(self._feed.address, self._feed.name): position},
            max_rejects=sys.maxsize if limit is None else limit,
        )

    def _write(self, name: str, keys: list[Key | None]) -> None:
        """Write a slice's scopes. Only its first batch takes all the steps of a load."""
        table, target, executor = self._to_write(name), self._session.target, self._session.executor
        if coordinator := self._coordinators.get(name):
            plan = replace(table.plan, design=coordinator.design)
            for key in keys:
                ScopeWriter(
                    plan, key, table.ranges, self._journal.folder, coordinator, self._writers, executor, None
                ).write()
        else:
            (written,) = write_tables(target, executor, [table])
            self._coordinators[name], self._exists = Coordinator(self._journal, target, written.design), True
        for key in keys:
            target.compact(table.plan.design, scope_at(table.plan.design, key))

    def _position_at(self, taken: int, newest: int) -> Position:
        received = datetime.fromtimestamp(newest / 1e9, UTC).isoformat(timespec="milliseconds")
        fields = {name: str(kind) for name, kind in self._fields.items()}
        state = {"inbox": self._listening.inbox.id, "taken": taken, "fields": fields}
        shown = f"message {taken:,}, received {received}"
        return Position(shown, time.time(), self._position.current_to, state)

    def mark_current(self, moment: float) -> None:
        """Record that the table has every message that came before this moment."""
        if self._load and (known := self._position).state:
            self._position = Position(known.shown, time.time(), moment, known.state)
            self._journal.save_position((self._feed.address, self._feed.name), self._position)
            self._result.position = known.shown

    def close(self) -> None:
        self._writers.close()
