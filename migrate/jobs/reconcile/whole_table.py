"""This compares all of a source with its table, to reconcile, adopt or repair it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from msgspec import Struct, structs

from ddbmigrate.jobs.reconcile.comparison import Comparison, Going, exact_columns, keepable_columns
from ddbmigrate.jobs.reconcile.differences import Candidates, Differ, ScopeDiff
from ddbmigrate.jobs.reconcile.edits import reconciled
from ddbmigrate.jobs.reconcile.merging import merged
from ddbmigrate.jobs.reconcile.narrowing import read_differences
from ddbmigrate.jobs.reconcile.recognition import recognise
from ddbmigrate.jobs.reconcile.reconciled import Reconciled
from ddbmigrate.jobs.reconcile.sides import SourceSide, TargetSide, read_sources
from ddbmigrate.jobs.reconcile.sorting import slice_digest
from ddbmigrate.jobs.reconcile.successors import Account
from ddbmigrate.jobs.reconcile.target_filter import TargetFilter
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.journal import losses as loss_rules
from ddbmigrate.journal.change import ScopeEdit
from ddbmigrate.journal.losses import Decision
from ddbmigrate.journal.records import Phase, SliceDetails, SliceRecord
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.errors import StateError, UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.units import counted
from ddbmigrate.pipeline.findings import NOTHING_WRITTEN
from ddbmigrate.pipeline.inputs import SliceRange
from ddbmigrate.planning.continuity import (
    check_moved_rows,
    is_adopting,
    is_appending_again,
    loaded_columns,
)
from ddbmigrate.planning.matching import check_no_other_work, read_again_by
from ddbmigrate.session import Session
from ddbmigrate.settings import Deletions


def usable_filter(load: TableLoad) -> TargetFilter | None:
    """Return the filter, unless it uses columns that the target lacks."""
    try:
        return TargetFilter.of(load)
    except UsageError:
        return None


class WholeTable(Struct, frozen=True, eq=False, dict=True):
    load: TableLoad
    ranges: Sequence[SliceRange]
    comparison: Comparison
    superseded: Sequence[SliceRecord]
    moves: Mapping[SliceRange, Sequence[SliceRecord]]

    @classmethod
    def compare(
        cls,
        load: TableLoad,
        ranges: Sequence[SliceRange],
        source: SourceSide,
        target: TargetSide,
        keys: Sequence[Key | None],
        *,
        is_keeping: bool,
        with_files: bool = False,
        elsewhere: Sequence[Key | None] = (),
        given_up: Collection[str] = (),
    ) -> "WholeTable":
        """Compare these scopes. The table must be known to have the source's rows of all others."""
        request, state, origins = load.request, load.state, load.origins
        source, adopts = merged(load, source, target, ranges, set(keys)), is_adopting(request, state)
        recorded = {record.place: record for record in state.slices}
        superseded = (
            list(state.slices) if adopts and not request.where else _superseded(load, ranges, is_keeping)
        )
        check_no_other_work(state, superseded)
        if request.where and state.moved:
            problem = "the journal can pass to another source only for the whole table"
            raise StateError(problem, f"table {load.name}", "Leave out --where.")

        listed, ids = {whole.place for whole in ranges}, {record.id for record in superseded}
        moves = _moves(load, source, target, [whole for whole in ranges if whole.place not in recorded])
        gone = {record.id for record in load.slices.gone} - {r.id for own in moves.values() for r in own}
        unopened = [
            r
            for r in load.own_records
            if r.id not in ids | gone and r.place not in listed and not request.where
        ]
        lineages = {
            origin: number
            for number, whole in enumerate(ranges)
            for origin in (
                *(recorded[whole.place].origins if whole.place in recorded else ()),
                *(origin for record in moves.get(whole, ()) for origin in record.origins),
                origins.of_range(whole),
            )
        }
        left = {origin for record in unopened for origin in record.origins}.difference(lineages)
        candidates = Candidates(
            origins, lineages, {whole: number for number, whole in enumerate(ranges)}, left=left
        )

        others: Counter[Key | None] = Counter() if adopts else state.rows_of_others(request.own_sources)
        others += Counter() if origins.column else state.rows_of(unopened)
        if state.record is None and request.mode in ("append", "upsert"):
            others = Counter(target.counts)
        accounted = state.rows_of([record for record in state.slices if record.id not in gone])

        def account(diff: ScopeDiff) -> Account:
            scope = state.scope(diff.key)
            kept = scope.rows - scope.foreign - scope.strays - accounted[diff.key]
            return Account(others[diff.key], 0 if adopts or request.is_live else max(kept, 0))

        def keepable(whole: SliceRange) -> Collection[str] | None:
            record = recorded.get(whole.place)
            is_same = record and whole.slice.fingerprint and record.fingerprint == whole.slice.fingerprint
            return record.details.kept_columns if record and is_same else keepable_columns(source, whole)

        exact = exact_columns(load, with_files=with_files)
        differ = Differ(
            source, target, candidates, exact, {whole: keepable(whole) for whole in ranges}, given_up
        )
        comparison = Comparison.of(load, differ, keys, account, elsewhere=elsewhere)
        # A row that another filter took may have changed since, so that this filter takes it now.
        earlier = state.rows_of([r for r in load.own_records if r.id not in ids and request.is_live])
        if outside := comparison.old_forms_outside(key for key in +earlier if not others[key]):
            differ = replace(differ, outside=outside)
            comparison = Comparison.of(load, differ, [*comparison.diffs, *outside], account)
        if request.where and target.filter is None and comparison.successors:
            problem = "nobody can tell which of the target's rows the filter takes"
            raise StateError(problem, f"table {load.name}", "Filter by columns that the target has.")
        return cls(load, ranges, comparison, superseded, moves)

    def reconciled(self, address: str, going: Going, deletions: Deletions | None) -> Reconciled:
        """Build the change that takes out the `going` rows."""
        load, request, state = self.load, self.load.request, self.load.state
        source, counts = self.comparison.differ.source, self.comparison.differ.target.counts
        scopes = {key: ScopeEdit(rows, rows) for key, rows in counts.items() if key not in state.scopes}
        scopes |= {key: ScopeEdit(counts.get(key, 0), state.scope(key).foreign) for key in source.by_scope}
        scopes |= {key: ScopeEdit(0) for key in state.scopes.keys() - counts.keys() if not request.where}

        change, adopts = load.first_change(address, deletions), is_adopting(request, state)
        assert change.table is not None
        is_ours = change.table.made_by_us or (request.mode in ("create", "overwrite") and not state.record)
        phase: Phase = "writing" if state.existing else "creating"
        former = state.sources.keys() - change.sources.keys() if adopts and not request.where else ()
        change = structs.replace(
            change,
            table=structs.replace(change.table, made_by_us=is_ours or adopts, phase=phase),
            sources={**change.sources, **dict.fromkeys(former)},
            forget={record.id for record in self.superseded},
            scopes=scopes,
        )
        recorded, listed = {r.place: r for r in state.slices}, {whole.place for whole in self.ranges}
        details = {whole: self._details(whole, recorded.get(whole.place)) for whole in self.ranges}
        claimed = {origin for r in recorded.values() if r.place in listed for origin in r.origins}
        return reconciled(self.comparison, going, change, details, claimed)

    def _details(self, whole: SliceRange, record: SliceRecord | None) -> SliceDetails:
        """Carry over what a slice's record knew, as far as the comparison has not shown it anew."""
        source, old = self.comparison.differ.source, record.details if record else SliceDetails()
        origins = (*old.origins, *(origin for each in self.moves.get(whole, ()) for origin in each.origins))
        is_compared = self.comparison.diffs.keys() >= set(source.keys_of(whole))
        kept = () if is_compared else (*self._lost_columns, *old.kept_columns)
        digest = old.digest if record and record.fingerprint == whole.slice.fingerprint else ""
        digest = digest or slice_digest(self.load, source, whole)
        return SliceDetails(
            origins, kept_columns=kept, digest=digest, rank=record.rank if record and digest else old.rank
        )

    @cached_property
    def _lost_columns(self) -> set[str]:
        return loaded_columns(self.load.request) & {
            c.name for c in self.load.plan.columns if c.content == "null"
        }


def _moves(
    load: TableLoad, source: SourceSide, target: TargetSide, new: Sequence[SliceRange]
) -> dict[SliceRange, Sequence[SliceRecord]]:
    """Map each slice with a new name to the vanished ones whose rows it has."""
    gone = load.slices.gone
    found = recognise(load, source.of(new), target, gone) if gone and load.origins.column else []
    return {whole: each.continues for each in found for whole in each.ranges}


def _superseded(load: TableLoad, ranges: Sequence[SliceRange], is_keeping: bool) -> list[SliceRecord]:
    """Return the records that the ranges take the place of.

    Those of kept slices stay, unless one has moved.
    """
    superseded = read_again_by(load.request, ranges, load.own_records)
    has_new = not {whole.place for whole in ranges} <= {record.place for record in load.own_records}
    stays = is_keeping and not has_new
    gone = [
        r
        for r in load.slices.gone
        if not (stays and r.id not in load.state.unfinished) and not load.request.where
    ]
    return list({record.id: record for record in [*superseded, *gone]}.values())


def columns_to_mend(load: TableLoad, decision: Decision) -> list[str]:
    """Return the columns in which a row must be as the source has it. Only mirroring clears a lost one."""
    lost = [c.name for c in load.plan.columns if c.content == "null" and decision.choice != "mirror"]
    return [name for name in exact_columns(load, with_files=False) if name not in lost]


def reconcile_table(
    session: Session, load: TableLoad, ranges: Sequence[SliceRange], decision: Decision
) -> Reconciled:
    """Compare every row. Corrections go ahead, and losses get the fate that the decision gives them."""
    target = TargetSide.of(session, load, usable_filter(load))
    if load.request.is_streamed:
        names = columns_to_mend(load, decision)
        source = read_differences(session, load, ranges, target, names, NOTHING_WRITTEN, is_exact=True)
    else:
        (source,) = read_sources(session, [(load, ranges)], NOTHING_WRITTEN)
    state, is_keeping = load.state, decision.choice == "keep"
    occupied = target.occupied() if is_adopting(load.request, state) else target.answered_for(state)
    # Where rows are kept, a scope that the source has nothing for is read only for old forms of its rows.
    keys = [*source.by_scope, *(() if is_keeping else occupied)]
    session.executor.start("Comparing", source.total(ranges).kept or None)

    def compare(given_up: Collection[str] = ()) -> WholeTable:
        return WholeTable.compare(
            load, ranges, source, target, keys, is_keeping=is_keeping, elsewhere=occupied, given_up=given_up
        )

    table = compare()
    comparison = table.comparison
    if not is_adopting(load.request, state):
        read, had = source.total(ranges).kept, sum(diff.old_rows for diff in comparison.diffs.values())
        check_moved_rows(state, session.target, sum(map(comparison.matched, ranges)), min(read, had))
    losses = loss_rules.judge(comparison.losses(), decision, target.rows)
    fate, given_up = loss_rules.fate_of(losses), loss_rules.columns_given_up(losses)
    table = compare(given_up) if given_up else table
    changed = comparison.corrected if is_appending_again(load.request, state) else 0
    table = replace(table, comparison=comparison.without_corrections()) if changed else table
    found = table.reconciled(session.target.address, table.comparison.going(fate), decision.after(fate))
    losses, notes = table.comparison.outcome(losses)
    if changed:
        notes.append(f"{counted(changed, 'row')} changed in the source; `ddbmigrate sync` brings that over")
    return replace(found, losses=losses, notes=notes)
