"""A watch finds the partitions and files that are new or rewritten, and have come to rest."""

import time
from collections.abc import Collection
from functools import cached_property
from itertools import dropwhile

import msgspec
from msgspec import Struct

from ddbmigrate.connectors.source import Inferring, Source, SourceTable, Stamp, Watchable
from ddbmigrate.jobs.chosen_tables import ChosenTable
from ddbmigrate.jobs.describing import describe_table
from ddbmigrate.journal.records import Position
from ddbmigrate.journal.state import TableState
from ddbmigrate.journal.table_journal import TableJournal
from ddbmigrate.mappings.errors import SourceError, StateError, UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.units import listed
from ddbmigrate.pipeline.findings import UndecidedError
from ddbmigrate.pipeline.table_plan import SOURCE_FILE
from ddbmigrate.planning.continuity import check_marks, without_deletions
from ddbmigrate.planning.matching import mixed_with
from ddbmigrate.rules import beyond_partition
from ddbmigrate.session import Session

_LONGEST_SLEEP_SECONDS = 2.0
# A slice that cannot be read counts as half-written for this long after its last change, and then as damaged.
_HALF_WRITTEN_SECONDS = 3600


class Watch(Struct, eq=False, dict=True):
    """This watches one table of one source of files."""

    session: Session
    chosen: ChosenTable
    source: Source
    files: Watchable  # the same object
    journal: TableJournal
    stamps: dict[str, Stamp] = {}
    present: Collection[str] = ()  # the excluded slices too
    candidates: list[str] = []  # slices that may hold something new
    waiting: dict[str, str] = {}  # with the reason
    vanished: list[str] = []
    checked: float = 0
    _loaded: dict[str, None] = {}  # the slices that the journal had when the pass began, in order
    _seen: dict[str, str] = {}  # versions at the last complete pass

    @cached_property
    def place(self) -> tuple[str, str]:
        return self.session.key_of(self.source), self.chosen.source_name

    @property
    def _request(self) -> str:
        return msgspec.json.encode(
            (without_deletions(self.chosen.settings), self.session.public_options)
        ).decode()

    def look(self, *, trusts_versions: bool = True) -> None:
        """Find the slices that may have changed, opening none of their files."""
        self.checked = self.session.started
        table, access = self.chosen.source_name, self.session.access
        self.stamps = self.files.stamps(table)
        self.present = self.stamps.keys()
        if access.exclude:  # or they would count as seen, and be missed once they are no longer excluded
            self.stamps = {
                name: stamp for name, stamp in self.stamps.items() if not access.excludes(table, name)
            }
        position, record = self.journal.positions().get(self.place), self.journal.record()
        if (
            trusts_versions
            and position
            and record
            and record.phase == "done"
            and position.state.get("request") == self._request
        ):
            self._seen = position.state["versions"]
        self.candidates = [
            name for name, stamp in self.stamps.items() if self._seen.get(name) != stamp.version
        ]
        present = {*self.stamps, *(self.source.left_out(table) if isinstance(self.source, Inferring) else ())}
        self._loaded = dict.fromkeys(self.journal.slice_names(self.place))
        self.vanished = [
            name for name in self._loaded if not (name in present or access.excludes(table, name))
        ]
        if not self.candidates:
            check_marks(self.source, self.journal.sources().get(self.place), self.chosen.name)

    @property
    def _must_rest(self) -> list[str]:
        return [name for name in self.candidates if not self.stamps[name].grows]

    def unrest(self, settle: float) -> float:
        """Return how long to wait for a slice that was only just written, if that is short."""
        ages = [max(time.time() - self.stamps[name].modified, 0) for name in self._must_rest]
        return max((settle - age for age in ages if 0 < settle - age <= _LONGEST_SLEEP_SECONDS), default=0)

    def hold_back_restless(self, settle: float) -> None:
        now = self.files.stamps(self.chosen.source_name, afresh=self._must_rest)
        for name in self._must_rest:
            if now.get(name) != self.stamps[name] or 0 <= time.time() - self.stamps[name].modified < settle:
                self.waiting[name] = "it is still being written"

    def narrow_to_changes(self) -> None:
        """Leave the source showing the changed slices, and those whose rows are mixed with theirs."""
        self.files.narrow(self.chosen.source_name, self._wanted())

    def narrow_to_readable(self) -> None:
        """Have the changed slices that cannot be opened wait if they may be half-written, or else raise."""
        try:
            self._describe(self._wanted())
        except SourceError:
            self._hold_back_unreadable()
            try:
                self._describe(self._wanted())
            except SourceError:
                # A few files alone can be ambiguous where all together are not.
                self._describe(self.settled())

    def settled(self) -> list[str]:
        return [name for name in self.stamps if name not in self.waiting]

    def ready(self) -> list[str]:
        return [name for name in self.candidates if name not in self.waiting]

    @property
    def is_settling(self) -> bool:
        """Tell whether a new slice is still being written, which could be a vanished one under a new name."""
        return bool(self.waiting.keys() - self._loaded.keys())

    def _wanted(self) -> list[str]:
        changed, settled, table = {*self.ready(), *self.vanished}, self.settled(), self.journal.record()
        if table and not self._loaded.keys().isdisjoint(changed):
            state, design = TableState.of(self.journal, None), table.design
            own = state.slices_of([self.place])
            touched = [record for record in own if record.name in changed]
            by_file = SOURCE_FILE in design.names and not design.merge_key
            changed.update(
                record.name
                for record in (own if design.merge_key else mixed_with(state, touched, by_origin=by_file))
            )
            changed.update(record.name for record in own if record.details.is_copy)
        # With no change, the newest slice still lends its columns.
        return [name for name in settled if name in changed] or settled[-1:]

    def _describe(self, slices: Collection[str]) -> SourceTable | None:
        self.files.narrow(self.chosen.source_name, slices)
        if not slices:
            return None
        found = describe_table(self.session, replace(self.chosen, sources=[self.source]))
        return found[0][1] if found else None

    def _hold_back_unreadable(self) -> None:
        for name in self.ready():
            if time.time() - self.stamps[name].modified < _HALF_WRITTEN_SECONDS:
                try:
                    self._describe([name])
                except SourceError as error:
                    self.waiting[name] = f"it cannot be read yet ({error.where}: {error.problem})"

    def check_columns(self, is_decided: bool) -> None:
        """Refuse a newest slice that has lost or retyped a column of the newest one that was loaded."""
        loaded, order = self._loaded, self.settled()
        last_loaded = next((name for name in reversed(order) if name in loaded), None)
        if last_loaded in (None, *order[-1:]) or not self.files.has_fixed_columns(self.chosen.source_name):
            return
        recorded = self.journal.sources().get(self.place)
        try:
            after = self._describe(order[-1:])
            names = {column.name for column in after.columns} if after and after.slices_are_files else None
            if names and recorded and recorded.source_types and recorded.source_types.keys() <= names:
                return  # with no need to open the older file, which may lie in a large archive
            before = self._describe([last_loaded or ""])
        except SourceError:
            return  # told when the slice is opened to be loaded
        if not (before and after and all(table.slices and table.slices[0].rows for table in (before, after))):
            return
        types = {column.name.lower(): column.rule.source for column in after.columns}
        for column in before.columns:
            now = types.get(column.name.lower())
            # A file's types are inferred, and a value that the table cannot hold is a finding anyway.
            if now is None and not is_decided:
                raise column_is_gone(self.chosen.name, order[-1], column.name)
            if now and (now != column.rule.source and not after.slices_are_files):
                raise StateError(
                    f"in {order[-1]}, column {column.name} is {now}, and was {column.rule.source}",
                    f"table {self.chosen.name}",
                    "To go on with the table's columns as they are, run `ddbmigrate load` once."
                    "\nTo design the table anew, run `ddbmigrate load --restart`.",
                )

    def check_filter_is_kept(self, table: SourceTable, where: str | None) -> None:
        """Refuse to go back for partitions that a filter left out before the newest that was loaded."""
        column = table.partition_column
        if not column or (where and beyond_partition(where, column) != beyond_partition(where, None)):
            return
        loaded = self._loaded
        history = set(dropwhile(lambda name: name not in loaded, reversed(self.stamps))) - loaded.keys()
        unloaded = [
            source_slice.name
            for source_slice in table.slices
            if source_slice.rows and source_slice.name in history
        ]
        if left_out := self._passed_over(unloaded):
            raise UsageError(
                f"it was loaded without {listed(left_out)}, and this sync has no filter on {column}",
                f"table {self.chosen.name}",
                "Repeat the load's --where. To bring those partitions over too, first run `ddbmigrate load`.",
            )

    def _passed_over(self, names: list[str]) -> list[str]:
        """Return the slices among these that existed at the last sync or, before any, at the last load."""
        if not names:
            return []
        position, loaded_at = self.journal.positions().get(self.place), self.journal.updated()
        if position and "versions" in position.state:
            return [name for name in names if name in position.state["versions"]]
        return [name for name in names if self.stamps[name].modified < loaded_at]

    def remember(self, held: Collection[str]) -> str:
        """Record a pass, so that the next opens only the slices that it left, and return the position."""
        left = {*self.waiting, *held}.intersection(self.stamps)
        versions = {name: stamp.version for name, stamp in self.stamps.items() if name not in left}
        current_to = min((self.stamps[name].modified for name in left), default=self.checked)
        shown = next(reversed(versions), "")
        if self.journal.record() and self.place in self.journal.sources():
            state = {"request": self._request, "versions": versions}
            position = Position(shown, self.checked, current_to, state)
            self.journal.save_position(self.place, position, is_news=versions != self._seen)
        return shown


def column_is_gone(table: str, slice_name: str, column: str) -> UndecidedError:
    return UndecidedError(
        f"in {slice_name}, column {column} is gone",
        f"table {table}",
        "If the source lost it by mistake, restore it. Otherwise decide for this table with --keep-deleted or"
        " --mirror-deletions. The column is then NULL in the new rows, and the rows that have it"
        " keep their values.",
    )
