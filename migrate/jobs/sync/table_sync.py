"""This holds one live table's state during a pass: its position, and what its rows are matched by."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ddbmigrate.connectors.changes import ROUND, ROUND_ENDED, Progress
from ddbmigrate.jobs.load.preparing import locate, prepare
from ddbmigrate.jobs.sync.jobs import SyncOptions
from ddbmigrate.jobs.table_load import TableLoad, look_up, plan_prepared
from ddbmigrate.journal.losses import Decision
from ddbmigrate.journal.records import Position
from ddbmigrate.journal.state import TableState
from ddbmigrate.mappings.design import TableDesign
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.refusals import can_be_primary_key
from ddbmigrate.pipeline.copies import Copies
from ddbmigrate.pipeline.inputs import Input
from ddbmigrate.pipeline.table_plan import ColumnPlan
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.results.sync import SyncedTable
from ddbmigrate.session import Session
from ddbmigrate.settings import VALUE_RULES


@dataclass(eq=False)
class TableSync:
    session: Session
    result: SyncedTable
    asked: TableRequest
    options: SyncOptions
    started: float = field(default_factory=time.time)
    load: TableLoad = field(init=False)  # once `plan` has been called

    def __post_init__(self) -> None:
        self.journal = self.session.table_journal(self.asked.name)
        self.source: Input = self.asked.inputs[0]
        positions = self.journal.positions()
        self.position = positions.get(self.source.place) or Position("", self.started)
        # A source at a new address is followed as it was at the old.
        earlier = (
            positions.get(self.source.place) or next(iter(positions.values()), self.position)
        ).state.get("choice", {})
        settings = self.asked.settings
        # Naming a cursor is also the way back from the binary log.
        asked = {"binlog": False} if settings.cursor else {}
        given = {name: getattr(settings, name) for name in ("cursor", "overlap", "binlog")}
        self.choice: dict[str, Any] = earlier | asked | {k: v for k, v in given.items() if v is not None}

    @property
    def design(self) -> TableDesign:
        """Return the design of the target's table as it is now."""
        assert self.load.state.existing is not None
        return self.load.state.existing

    @property
    def cache(self) -> Path:
        """Return the path of a file that may last until the next pass."""
        return self.journal.database.folder / "sync" / self.journal.folder.name

    @property
    def kept_columns(self) -> list[str]:
        """Return the columns that the source does not have, and in which the target has values."""
        kept = {name for record in self.load.state.slices for name in record.details.kept_columns}
        return [c.name for c in self.load.plan.columns if c.content == "null" and c.name in kept]

    @property
    def decision(self) -> Decision:
        return self.load.decision(yes=self.options.consent.yes)

    @property
    def progress(self) -> Progress | None:
        return self.position.state.get("progress")

    def position_at(self, progress: Progress | None, shown: str | None = None) -> Position:
        """Return a position. With `shown`, the target has all that had changed when the pass began."""
        state = {"choice": self.choice, "progress": progress}
        if shown is None:
            return Position(self.position.shown, self.started, self.position.current_to, state)
        return Position(shown, self.started, self.started, state)

    def record(self, progress: Progress | None, shown: str | None = None) -> None:
        """Save a position. Without progress, the next pass compares every row."""
        before, self.position = self.position, self.position_at(progress, shown)
        self.result.position = shown or self.result.position
        if self.journal.record() and self.source.place in self.journal.sources():
            self.journal.save_position(
                self.source.place, self.position, is_news=_gist(before) != _gist(self.position)
            )

    def prepare(self, state: TableState | None = None) -> tuple[TableRequest, TableState]:
        """Check the table against its journal, reading no row. Its `state` may have been looked up."""
        state = state or look_up(self.session, [self.asked])[0][1]
        return prepare(self.session, *locate(self.session, self.asked, state))

    def plan(self, request: TableRequest, state: TableState) -> None:
        """Plan the table for the source as it is now.

        Local copies go to the scratch folder, since one that outlived this run would pass for current rows.
        """
        slices = {source.place: source.table.slices for source in self.asked.inputs}
        copies = self.session.executor.scratch / "copies"
        request = replace(request, ranges=()).with_inputs(
            lambda each: replace(
                each, copies=Copies(copies, False), table=replace(each.table, slices=slices[each.place])
            )
        )
        self.load = plan_prepared(self.session, request, state)
        self.source = self.load.request.inputs[0]

    def plan_for(self, request: TableRequest) -> None:
        """Plan again for the rows that a request names, whose values may need new RANGE partitions."""
        self.load = plan_prepared(self.session, request, self.load.state)

    def unchanged_column(self, name: str) -> ColumnPlan | None:
        """Return the target's column that holds this one of the source, unless a rule changes it."""
        rule = self.load.request.settings.rules.get(name)
        if rule and any(getattr(rule, setting) is not None for setting in VALUE_RULES):
            return None
        return next((column for column in self.load.plan.columns if column.source == name), None)

    def identity(self) -> list[ColumnPlan]:
        """Return the source's key, where the target can be searched by it."""
        key = self.source.table.unique_key
        columns = [c for c in map(self.unchanged_column, key) if c and can_be_primary_key(c.type)]
        return columns if len(columns) == len(key) else []

    def holds_rows_of_others(self) -> bool:
        return any(self.load.state.rows_of_others([self.source.place]).values())

    def obstacle(self) -> str | None:
        """Say why changed rows cannot be brought over alone."""
        source, design, slices = self.source, self.load.plan.design, self.load.state.slices
        identity = {column.name for column in self.identity()}
        if source.rules.needs_preparing:
            return "a fill draws on other rows"
        if any(record.asked != source.where for record in slices if record.source == source.key):
            return "it holds rows that were loaded under another filter"
        if design.merge_key and not (identity and identity <= set(design.merge_key)):
            return "the target merges rows by a key that the source does not enforce"
        if self.holds_rows_of_others() and not (identity and self.load.request.mode == "upsert"):
            return "it holds rows of others"
        return None


def _gist(position: Position) -> object:
    """Return the part of a position whose change is worth storing in the target.

    That leaves out how far the round has come, or every idle pass would store the journal.
    """
    progress = position.state.get("progress")
    return position.state.get("choice"), progress and progress | dict.fromkeys((ROUND, ROUND_ENDED))
