"""A request and its table's state give a plan.

Every job begins with these steps, and none changes the target.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import compress

from msgspec import Struct, structs

from ddbmigrate.journal.change import Change
from ddbmigrate.journal.in_target import incoming_name
from ddbmigrate.journal.losses import Decision, decision_for
from ddbmigrate.journal.records import SliceDetails, SliceRecord, SourceRecord, TableRecord
from ddbmigrate.journal.state import TableState, read_states
from ddbmigrate.journal.table_journal import TableJournal
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.inputs import SliceRange
from ddbmigrate.pipeline.table_plan import TablePlan
from ddbmigrate.planning.continuity import check_has_keys, check_units_agree, source_records
from ddbmigrate.planning.matching import SliceMatch, match_slices
from ddbmigrate.planning.origins import Origins
from ddbmigrate.planning.planner import plan_tables
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.planning.spelling import check_rules_agree, spelled_out
from ddbmigrate.session import Session
from ddbmigrate.settings import Deletions
from ddbmigrate.writing.removal import finish_removals
from ddbmigrate.writing.tables import TableWrite

# A job's way to check a table's state, and fit the request to it.
Prepare = Callable[[TableRequest, TableState], tuple[TableRequest, TableState]]


class TableLoad(Struct, frozen=True, eq=False, dict=True):
    """This is one table as it was planned: what is asked, where it stands, and every decision for it."""

    request: TableRequest
    state: TableState
    plan: TablePlan

    @property
    def name(self) -> str:
        return self.request.name

    @property
    def journal(self) -> TableJournal:
        return self.state.journal

    @cached_property
    def slices(self) -> SliceMatch:
        return match_slices(self.request, self.state)

    @cached_property
    def own_records(self) -> list[SliceRecord]:
        return self.state.slices_of(self.request.own_sources)

    @cached_property
    def origins(self) -> Origins:
        origins, existing = Origins.of(self.request, self.plan), self.state.existing
        column = origins.column
        is_new = column and column.content == "data" and existing and column.name not in existing.types
        return Origins() if is_new else origins  # the old rows have no partition to go by

    @property
    def needs_digests(self) -> bool:
        """Tell whether later files can replace a file's rows, so that only its digest could recognise it."""
        files = [source.table for source in self.request.inputs if source.table.slices_are_files]
        is_folder = self.origins.column is not None or any(len(table.slices) > 1 for table in files)
        return self.plan.may_merge and bool(files) and is_folder

    def decision(self, *, yes: bool = False) -> Decision:
        is_shared = not self.request.own_sources.issuperset(self.state.sources)
        return replace(decision_for(self.request.settings, self.state.record, yes=yes), is_shared=is_shared)

    def first_change(self, target: str, deletions: Deletions | None = None) -> Change:
        """Return the change that records the plan. A job adds its slices and scopes to it."""
        request, record, existing = self.request, self.state.record, self.state.existing
        table = TableRecord(
            target,
            existing or self.plan.design,
            request.mode,
            "writing" if existing else record.phase if record else "preparing",
            record.made_by_us if record else existing is None,
            request.digest,
            request.replaces,
            deletions or self.decision().after("held"),
        )
        sources: dict[tuple[str, str], SourceRecord | None] = {
            **source_records(request, self.state, self.plan)
        }
        # Otherwise rows that this source loses later would pass for those that it has replaced.
        is_keyed = self.plan.design.merge_key and all(source.table.unique_key for source in request.inputs)
        taken_over = self.state.taken_over(request.own_sources) if is_keyed else {}
        limit = request.settings.max_rejects
        return Change(table, self.state.moved, sources, taken_over=taken_over, max_rejects=limit)

    def in_order_of_arrival(self) -> list[SliceRange]:
        """Return the source's ranges in the order in which they were written, without the copies left out."""
        records, ranges = {record.place: record for record in self.state.slices}, self.request.all_ranges()
        if not (self.slices.gone or self.slices.outdated):
            copies = {(r.place, r.fingerprint) for r in records.values() if r.details.is_copy}
            ranges = [each for each in ranges if (each.place, each.slice.fingerprint) not in copies]
        if not (self.plan.may_merge and any(record.details.rank for record in records.values())):
            return ranges
        return sorted(ranges, key=lambda r: records[r.place].rank if r.place in records else float("inf"))

    def record_of(self, whole: SliceRange, details: SliceDetails = SliceDetails()) -> SliceRecord:  # noqa: B008
        """Return a new record for a slice. `details` may name the origins that its rows had before."""
        source, own = whole.slice, self.origins.of_range(whole)
        origins = tuple(dict.fromkeys([*details.origins, own]))
        if source.is_provisional or whole.place in self.state.provisional_places:
            details = structs.replace(details, is_provisional=True)
        if source.parents or source.families:
            details = structs.replace(details, parents=source.parents, families=source.families)
        if source.segments or origins != (source.name,):
            details = structs.replace(details, origins=origins, segments=source.segments)
        return SliceRecord(
            0, *whole.place, whole.input.where, whole.where, source.fingerprint, source.rows, details=details
        )

    def to_write(self, ranges: Mapping[int, SliceRange], *, has_compared: bool = False) -> TableWrite:
        may_merge = self.plan.may_merge or self.request.is_syncing or has_compared
        return TableWrite(self.journal, self.plan, ranges, self.state.existing is not None, may_merge)


def look_up(session: Session, requests: Sequence[TableRequest]) -> list[tuple[TableRequest, TableState]]:
    """Pair each request with its table's state, once no removal of an earlier run can still land."""
    target, executor = session.optional_target, session.executor
    if target:
        finish_removals(target, executor, session.journal, [request.name for request in requests])
    places = [(request.settings.database_suffix or "", request.name) for request in requests]
    return list(zip(requests, read_states(session.journal, target, executor, places), strict=True))


def plan_loads(
    session: Session, requests: Sequence[TableRequest], prepare: Prepare, *, lenient: bool = False
) -> list[TableLoad]:
    """Plan the tables together, so that they share databases. A `lenient` plan need not fit the mode."""
    target, executor = session.optional_target, session.executor
    prepared = list(executor.map_small(lambda pair: prepare(*pair), look_up(session, requests)))
    planned = plan_tables(target, executor, [request for request, _ in prepared], lenient=lenient)
    elsewhere = {
        asked: (plan.design.database, request.name)
        for asked, (request, plan) in zip(requests, planned, strict=True)
        if not (request.fixed or request.replaces)
        and plan.design.database != (asked.settings.database_suffix or "")
    }
    found = executor.retrying(target.describe_each, list(elsewhere.values())) if target else ()
    taken, loads = set(compress(elsewhere, found)), []
    for asked, (_, state), (request, plan) in zip(requests, prepared, planned, strict=True):
        if asked in taken:  # Its place is another database, and a table of its name is there already.
            settings = replace(asked.settings, database_suffix=plan.design.database)
            loads += plan_loads(session, [replace(asked, settings=settings)], prepare, lenient=lenient)
        else:
            loads.append(_checked(state, request, plan))
    return loads


def plan_prepared(session: Session, request: TableRequest, state: TableState) -> TableLoad:
    """Plan one table that exists, for a request that is fitted to its state."""
    return _checked(state, *plan_tables(session.target, session.executor, [request])[0])


def _checked(state: TableState, request: TableRequest, plan: TablePlan) -> TableLoad:
    check_rules_agree(request, spelled_out(request, plan))
    check_units_agree(request, state, plan)
    check_has_keys(request, plan)
    if request.replaces:
        plan = replace(plan, design=replace(plan.design, name=incoming_name(request.name)))
    return TableLoad(request, state, plan)
