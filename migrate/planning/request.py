"""A request says what a command asks of one table. Each step that adds to it makes a new one."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property

from msgspec import Struct, structs

from ddbmigrate.connectors.source import SourceColumn, SourceTable
from ddbmigrate.journal.records import SourceKey, SourceRecord
from ddbmigrate.mappings.design import TableDesign
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.inputs import Input, SliceRange
from ddbmigrate.planfile.locations import PlanFile, errors_in_plan
from ddbmigrate.planfile.merging import adds_column
from ddbmigrate.planning.days import DaySpans
from ddbmigrate.rules import Rules
from ddbmigrate.settings import ColumnSettings, Mode, TableSettings


class TableRequest(Struct, frozen=True, eq=False, dict=True):
    source_name: str
    name: str  # in the target
    settings: TableSettings
    inputs: Sequence[Input]
    where: str | None  # the user's filter, as far as it applies to this table
    options: dict[str, str]  # the reader's, without secrets
    plan_file: PlanFile | None = None
    notes: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()  # patterns of slices that are left out, and so are not missing
    ranges: Sequence[SliceRange] = ()  # the rows to plan for
    is_sampled: bool = False  # `ranges` are only some of the rows
    is_syncing: bool = False  # slices that changed replace their rows, and only those may be listed
    is_settling: bool = False  # new slices are still being written, and may be the missing ones moved
    may_start_again: bool = False  # a new table may be planned from a sample, and anew if that misled
    has_streamed: bool = False  # this run has added the slices that need no comparison

    # These follow from the table's state; see `fitting`.
    digest: str = ""  # see `request_digest`
    fixed: TableDesign | None = None  # the table that exists, and that the rows must fit
    replaces: TableDesign | None = None  # the table that an overwrite loads beside
    keeps_design: bool = False  # the new table is made like that one, if it can be
    replaces_rows: bool = False  # an overwrite of the rows that the filter matches
    may_add_columns: bool = False
    earlier: SourceRecord | None = None  # how an earlier run mapped this source
    recorded_key: tuple[str, ...] = ()  # the key that earlier upserts were given
    awaited: tuple[str, ...] = ()  # columns with no value yet, which are made once they have one

    # The planner adds these.
    derived: tuple[str, ...] = ()  # columns that the plan added unasked
    day_spans: Mapping[str, DaySpans] = {}  # of the profiled times, by column

    @property
    def mode(self) -> Mode:
        """Return the mode that the journal records. A table that was adopted is one of our own."""
        return "create" if self.settings.mode in (None, "adopt") else self.settings.mode or "create"

    @property
    def only_upserts(self) -> bool:
        """Tell whether rows are upserted from any source, and none is removed as it may be in a sync."""
        return self.mode == "upsert" and not self.is_syncing

    @cached_property
    def own_sources(self) -> set[SourceKey]:
        return {source.place for source in self.inputs}

    @property
    def is_live(self) -> bool:
        return any(source.is_live for source in self.inputs)

    @property
    def is_ordered(self) -> bool:
        """Tell whether every slice gives its rows in the same order each time."""
        return all(source.table.repeatable for source in self.inputs)

    @property
    def is_streamed(self) -> bool:
        return any(source.is_streamed for source in self.inputs)

    @property
    def earlier_rules(self) -> dict[str, ColumnSettings]:
        """Return the name, type and rules that an earlier run gave each of this source's columns."""
        return self.earlier.settings.rules if self.earlier and self.earlier.settings else {}

    def all_ranges(self) -> list[SliceRange]:
        return [
            SliceRange(source, each, source.where) for source in self.inputs for each in source.table.slices
        ]

    def columns(self) -> dict[str, list[SourceColumn]]:
        """Return the columns after the rules, each with one entry for each source that has it."""
        columns: dict[str, list[SourceColumn]] = {}
        for source in self.inputs:
            for column in source.rules.columns:
                columns.setdefault(column.name, []).append(column)
        return {name: variants for name, variants in columns.items() if name not in self.awaited}

    def chosen_columns(self) -> list[str]:
        settings, select, names = self.settings, self.settings.select, list(self.columns())
        if select:
            added = [name for name in names if name not in select and adds_column(settings.rule_for(name))]
            names = [name for name in dict.fromkeys(select) if name in names] + added
        return [name for name in names if not settings.rule_for(name).drop]

    def noting(self, *notes: str) -> "TableRequest":
        return replace(self, notes=(*self.notes, *notes))

    def with_inputs(self, change: Callable[[Input], Input]) -> "TableRequest":
        inputs = {source: change(source) for source in self.inputs}
        ranges = [SliceRange(inputs[r.input], r.slice, r.where, r.start, r.stop) for r in self.ranges]
        return replace(self, inputs=list(inputs.values()), ranges=ranges)

    def with_settings(self, settings: TableSettings) -> "TableRequest":
        """Return the request under other settings, with the rules and the columns to fetch that follow."""
        ruled = replace(self, settings=settings).with_inputs(
            lambda source: replace(source, rules=rules_for(source.table, settings))
        )
        chosen = ruled.chosen_columns()

        def fetching(source: Input) -> Input:
            read = replace(source, fetched_columns=()).columns_for(chosen, source.where)[1]
            return replace(source, fetched_columns=tuple(read or [source.table.columns[0].name]))

        return ruled.with_inputs(fetching)

    def errors_in_plan(self) -> AbstractContextManager[None]:
        return errors_in_plan(self.plan_file, self.source_name)


def rules_for(table: SourceTable, settings: TableSettings) -> Rules:
    """Compile the rules that bear on this table's columns."""
    names = {column.name for column in table.columns}
    own = {name: rule for name, rule in settings.rules.items() if name in names or adds_column(rule)}
    return Rules(table, structs.replace(settings, columns=own))
