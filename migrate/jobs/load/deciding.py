"""This decides what a load or a sync must do to each planned table.

Where the journal cannot say, it compares the rows.
"""

from collections.abc import Collection, Sequence

from msgspec import Struct, structs

from ddbmigrate.jobs.consent import Consent
from ddbmigrate.jobs.load import overwrite
from ddbmigrate.jobs.load.checks import check_values, copies_among, merge_findings
from ddbmigrate.jobs.load.preparing import compares_whole
from ddbmigrate.jobs.load.streaming import is_continuing
from ddbmigrate.jobs.reconcile.reconciled import Reconciled
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.journal.losses import Decision, removed_rows
from ddbmigrate.journal.state import place_of
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.units import counted
from ddbmigrate.pipeline.findings import NOTHING_WRITTEN, Finding, stop_if_undecided, undecided
from ddbmigrate.pipeline.inputs import SliceRange
from ddbmigrate.planning.continuity import has_new_filter, is_adopting, is_appending_again
from ddbmigrate.session import Session


class Decided(Struct, frozen=True):
    """This is what is to be done to one table. Unless it was `compared`, its ranges are simply appended."""

    load: TableLoad
    ranges: Sequence[SliceRange]
    left_out: Sequence[SliceRange]  # copies
    findings: Sequence[Finding]
    held: Collection[str]
    compared: Reconciled | None
    removals: Sequence[str]
    additions: Sequence[str]
    streamed: Sequence[SliceRange]  # of the ranges, those that are written as they are read
    is_compared_later: bool  # a second pass follows the stream, and brings what that has left

    @property
    def is_read_later(self) -> bool:
        return bool(self.streamed) or self.is_compared_later

    @property
    def grown(self) -> list[int]:
        """Return the slices whose new rows are to be added, since no comparison has taken them in."""
        superseded = self.compared.change.forget if self.compared else ()
        return [slice_id for slice_id in self.load.slices.grown if slice_id not in superseded]

    @property
    def is_busy(self) -> bool:
        changes = self.compared is not None and (self.compared.removed or self.additions)
        return (
            bool(self.ranges or changes or self.load.request.replaces_rows)
            or self.load.state.existing is None
        )


def decide(session: Session, loads: Sequence[TableLoad], consent: Consent) -> list[Decided]:
    """Check the tables' values, compare what must be compared, and stop at a finding that is in the way."""
    whole = {load for load in loads if compares_whole(load.request, load.state)}
    ranges = {load: load.in_order_of_arrival() if load in whole else load.slices.new for load in loads}
    compared = whole.union(filter(_needs_comparing, loads))
    on_keys = check_values(session, ranges, compared)
    decided = []
    for load in loads:
        copies = copies_among(session, load, ranges[load])
        own, found = [each for each in ranges[load] if each not in copies], None
        removals, additions = list(overwrite.removals_of(session, load)), list[str]()
        findings = [*on_keys[load], *copies.values()]
        held = {copy.slice.name for copy, finding in copies.items() if undecided([finding])}
        if load in whole and held.intersection(record.name for record in load.state.slices):
            stop_if_undecided(findings, NOTHING_WRITTEN)  # or a held slice's rows would seem lost
        streamed = [] if load in whole else _streamed(session, load, own, is_compared=load in compared)
        is_later = load not in whole and has_new_filter(load.request, load.state)
        if load in compared and not (is_later or (streamed and streamed == own)):
            unshared = set(streamed)
            rest = [each for each in own if each not in unshared]
            found = _compare(session, load, rest, consent, is_whole=load in whole)
            stop_if_undecided(merges := _merge_findings(session, load, found), NOTHING_WRITTEN)
            findings += [*found.findings, *merges]
            held.update(found.held)
            reads = zip(found.ranges, found.change.slices, strict=True)
            own = [each for each, read in reads if read.spilled or read.direct] + streamed
            if is_adopting(load.request, load.state):
                removals, additions = _adoption(session, load, found)
        if not load.request.is_syncing:  # a sync holds back only the slices that a finding is about
            stop_if_undecided(findings, NOTHING_WRITTEN)
        left_out = [copy for copy in copies if copy.slice.name not in held]
        decided.append(
            Decided(load, own, left_out, findings, held, found, removals, additions, streamed, is_later)
        )
    return decided


def _streamed(
    session: Session, load: TableLoad, ranges: list[SliceRange], *, is_compared: bool
) -> list[SliceRange]:
    """Return the ranges to stream: those of a large live table that no comparison has to see."""
    if load.request.replaces_rows or not load.request.is_streamed:
        return []
    from ddbmigrate.jobs.load.overlap import unshared_ranges  # which smaller tables need not wait for

    return unshared_ranges(session, load, ranges) if is_compared else ranges


def _needs_comparing(load: TableLoad) -> bool:
    """Tell whether the table has rows that the slices to read could repeat or replace."""
    request, plan, match = load.request, load.plan, load.slices
    if request.replaces_rows or not (match.new or match.gone):
        return False
    if request.is_streamed and is_continuing(load):
        return False
    has_rows = any(scope.rows for scope in load.state.scopes.values())
    if plan.has_moving_keys and (has_rows or not plan.keys_are_unique):
        return True
    may_empty = bool(match.outdated) and (plan.lacks_columns or not request.is_live)
    return load.needs_digests or (has_rows and (not request.only_upserts or may_empty))


def _compare(
    session: Session, load: TableLoad, ranges: Sequence[SliceRange], consent: Consent, *, is_whole: bool
) -> Reconciled:
    """Compare under the decision that this command goes by. Only a sync or an adoption removes anything."""
    # A first load compares nothing, and need not wait for these.
    from ddbmigrate.jobs.reconcile.by_slice import compare_slices
    from ddbmigrate.jobs.reconcile.whole_table import reconcile_table

    compare, decision = reconcile_table if is_whole else compare_slices, load.decision(yes=consent.yes)
    if is_adopting(load.request, load.state):  # the user is asked about all that it would remove
        applied = decision if decision.choice == "keep" else replace(decision, asked="mirror", yes=True)
    elif load.request.is_syncing:
        return compare(session, load, ranges, decision)
    else:
        keeps = decision.choice == "keep" or load.request.mode == "upsert"
        keeps |= is_appending_again(load.request, load.state)
        applied = Decision("keep" if keeps else None, None)
    found = compare(session, load, ranges, applied)
    assert found.change.table is not None
    table = structs.replace(found.change.table, deletions=decision.after("held"))  # the user's own choice
    return replace(found, change=structs.replace(found.change, table=table))


def _merge_findings(session: Session, load: TableLoad, found: Reconciled) -> list[Finding]:
    """Check the keys of compared ranges. Only rows that are added to an untouched table can meet its own."""
    source, change = found.source, found.change
    replaces = change.removes_rows or any(read.present for read in change.slices)
    # An upsert is meant to replace the rows of earlier runs.
    earlier = {each.place for each in load.slices.known.values() if load.plan.settings.mode == "upsert"}
    ranges = [
        whole
        for whole, read in zip(found.ranges, change.slices, strict=True)
        if not (read.record.details.is_copy or whole.place in earlier)
    ]
    unmerged = replace(source, survivors={})
    return merge_findings(
        session,
        load,
        ranges,
        are_new=not replaces,
        read=lambda: (rows for whole in ranges for rows in unmerged.all_rows(whole)),
    )


def _adoption(session: Session, load: TableLoad, found: Reconciled) -> tuple[list[str], list[str]]:
    """Say what taking the table over would remove and change, and what it would add."""
    place, removed = place_of(session.target, load.plan.design), removed_rows(found.losses)
    examples = "".join(f"\n    {example}" for loss in found.losses for example in loss.examples)
    removals = (
        [f"{place}: {counted(removed, 'row')} that the source does not have{examples}"] if removed else []
    )
    if found.corrected:
        removals.append(
            f"{place}: the old values of {counted(found.corrected, 'row')} that the source has with others"
        )
    added = max(found.added - found.corrected, 0)
    return removals, [
        f"{place} is taken over: {added:,} rows to add, {found.corrected:,} to change, {removed:,} to remove"
    ]
