"""This works out what new, changed and vanished slices mean for a table that already has rows."""

from collections.abc import Sequence

from msgspec import structs

from ddbmigrate.connectors.source import Watchable
from ddbmigrate.jobs.reconcile.comparison import Comparison
from ddbmigrate.jobs.reconcile.copies import copy_left_out
from ddbmigrate.jobs.reconcile.edits import reconciled
from ddbmigrate.jobs.reconcile.reconciled import Reconciled
from ddbmigrate.jobs.reconcile.sides import TargetSide, read_sources
from ddbmigrate.jobs.reconcile.some_slices import SomeSlices, compare_replacements
from ddbmigrate.jobs.reconcile.sorting import Replacement, Sorting
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.journal import losses as loss_rules
from ddbmigrate.journal.change import ScopeEdit
from ddbmigrate.journal.losses import Decision, Fate, Loss
from ddbmigrate.journal.records import SliceRecord
from ddbmigrate.mappings.errors import StateError, UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.units import listed
from ddbmigrate.pipeline.findings import NOTHING_WRITTEN
from ddbmigrate.pipeline.inputs import SliceRange
from ddbmigrate.planning.continuity import check_moved_rows
from ddbmigrate.session import Session

ALREADY_THERE = "the table already has rows of"
PARTLY_THERE = "an interrupted run has left only part of"


def compare_slices(
    session: Session, load: TableLoad, ranges: Sequence[SliceRange], decision: Decision
) -> Reconciled:
    """Compare the ranges that are to be read with the table. Only a sync corrects or removes a row."""
    state, request = load.state, load.request
    (source,) = read_sources(session, [(load, ranges)], NOTHING_WRITTEN)
    sorting = Sorting.of(load, ranges, source, TargetSide.of(session, load))
    compared = compare_replacements(session, sorting, decision)
    while copies := compared.copies():
        sorting.make_copies_of(copies)
        compared = compare_replacements(session, sorting, decision)
    comparison, replacing = compared.comparison, [each.whole for each in sorting.replacements]
    if state.moved and not request.only_upserts:
        matched = sum(map(comparison.matched, replacing)) + len(sorting.unchanged)
        read, had = source.total(replacing).kept, state.rows_of(compared.superseded)
        check_moved_rows(state, session.target, matched, min(read, had.total()))
        _check_is_not_narrower(sorting, decision)

    losses = loss_rules.judge(_losses(sorting, compared, decision), decision, sorting.target.rows)
    fate = loss_rules.fate_of(losses)
    if not (request.is_syncing or request.mode == "upsert"):
        _check_only_adds(comparison, sorting.replacements)
    if not request.is_syncing:
        _check_nothing_is_left(sorting, decision, fate)
    if fate == "held":
        comparison.going(fate)  # stops where old forms could never be told from the rows of others
        sorting.hold(compared.losing())
        compared = compare_replacements(session, sorting, decision)
    elif columns := loss_rules.columns_given_up(losses):
        compared = compare_replacements(session, sorting, decision, columns)
    found = _reconciled(session.target.address, sorting, compared, decision, fate)
    losses, notes = compared.comparison.outcome(losses)
    return replace(found, losses=losses, notes=[*_notes(sorting, compared, decision), *notes])


def _check_is_not_narrower(sorting: Sorting, decision: Decision) -> None:
    """Stop before a sync removes slices that a new address, such as a glob, may only leave out."""
    load, moved = sorting.load, sorting.load.state.moved
    is_mirrored = load.request.is_syncing and decision.choice == "mirror"
    if moved and sorting.gone and is_mirrored and not decision.yes:
        raise UsageError(
            f"it was loaded from {moved[0][0]}, and this address lacks {listed(_names(sorting.gone))}",
            f"table {load.name}",
            "Use the earlier address. If the source has really moved and lost them, --yes removes"
            " their rows.",
        )


def _check_nothing_is_left(sorting: Sorting, decision: Decision, fate: Fate) -> None:
    """Stop a load that cannot finish an interrupted one, since the source has lost rows meanwhile."""
    can_sync = isinstance(sorting.load.request.inputs[0].source, Watchable)
    cut_short = _cut_short(sorting) if can_sync and decision.choice != "keep" else []
    if cut_short or fate == "held":
        left = f"only part of {listed(cut_short)}, which" if cut_short else "rows that"
        raise StateError(
            f"an interrupted run has left {left} the source no longer has",
            f"table {sorting.load.name}",
            "Restore the source, and run this again. Otherwise `ddbmigrate sync` finishes the work, and asks"
            " what is to become of those rows.",
        )


def _cut_short(sorting: Sorting) -> list[str]:
    """Name the vanished slices that an interrupted run had begun to write."""
    unfinished = sorting.load.state.unfinished
    return _names([record for record in sorting.gone if record.id in unfinished or record.details.is_unsure])


def _check_only_adds(comparison: Comparison, replacements: Sequence[Replacement]) -> None:
    """Stop a load, which never changes a row, at a slice that is not as it was."""
    differ, losing = comparison.differ, comparison.lineages_with_losses()
    for key in comparison.successors:
        losing.update(comparison.diffs[key].lineages[comparison.is_corrected(key)].tolist())
    for each in replacements:
        is_sure = each.records and not any(record.details.is_unsure for record in each.records)
        has_grown = (
            not each.recognised and comparison.matched(each.whole) < differ.source.tally(each.whole).kept
        )
        if is_sure and (has_grown or differ.candidates.lineage_of(each.whole) in losing):
            raise StateError(
                f"{each.whole.slice.name} has changed in the source since it was loaded",
                f"table {comparison.load.name}",
                "`ddbmigrate sync` brings over what has changed, and asks before any row is lost.",
            )


def _losses(sorting: Sorting, compared: SomeSlices, decision: Decision) -> list[Loss]:
    load, state, gone = sorting.load, sorting.load.state, sorting.gone
    losses = compared.comparison.losses(_names(compared.losing()))
    if not load.request.is_syncing:
        return losses
    is_news = decision.choice is None or (decision.choice == "keep" != decision.remembered)
    if gone and is_news:
        losses.insert(0, Loss(load.name, state.rows_of(gone).total(), None, _names(gone)))
    leaving = {record.id for record in [*compared.superseded, *gone]}
    arriving = [*sorting.appended, *(each.whole for each in compared.replacements)]
    segments = {segment for r in state.slices if r.id in leaving for segment in r.details.segments}
    segments -= {segment for r in state.slices if r.id not in leaving for segment in r.details.segments}
    segments -= {segment for whole in arriving for segment in whole.slice.segments}
    return [replace(loss, segments=sorted(segments)) for loss in losses[:1]] + losses[1:]


def _names(records: Sequence[SliceRecord]) -> list[str]:
    return list(dict.fromkeys(record.name for record in records))


def _reconciled(
    address: str, sorting: Sorting, compared: SomeSlices, decision: Decision, fate: Fate
) -> Reconciled:
    """Build the change: a new record for each range, the records that they replace, and each scope's edit."""
    load, state, source, comparison = sorting.load, sorting.load.state, sorting.source, compared.comparison
    compared_ranges = {each.whole for each in compared.replacements}
    uncompared = [each for each in sorting.unchanged if each.whole not in compared_ranges]
    replacements = [*compared.replacements, *uncompared]
    appended = [whole for whole in sorting.appended if whole not in compared_ranges]
    details = {each.whole: sorting.details_of(each) for each in [*replacements, *map(Replacement, appended)]}
    for each in uncompared:
        kept = each.records[0].details.kept_columns
        details[each.whole] = structs.replace(details[each.whole], kept_columns=kept)

    places = {whole.place for whole in [*details, *sorting.copies]}
    is_keeping = fate == "kept" and decision.choice is not None
    forget = [*compared.superseded, *(record for each in replacements for record in each.records)]
    forget += [r for r in load.slices.gone if not (state.written[r.id] or r.rejected)]
    forget += [r for r in sorting.gone if is_keeping and r.id in state.unfinished]
    forget += [r for r in load.slices.outdated if r.place in places]
    change = structs.replace(load.first_change(address, decision.after(fate)), forget={r.id for r in forget})
    claimed = {origin for each in replacements for origin in sorting.origins_of(each)}
    found = reconciled(comparison, comparison.going(fate), change, details, claimed, set(appended))

    scopes = dict(found.change.scopes)
    for key, rows in sorting.repeats.items():
        scopes[key] = structs.replace(scopes.get(key, ScopeEdit()), more_repeats=rows)
    reads = [*found.change.slices, *(copy_left_out(load, whole) for whole in sorting.copies)]
    ranges = [*found.ranges, *sorting.copies]
    return replace(
        found,
        change=structs.replace(found.change, slices=reads, scopes=scopes),
        ranges=ranges,
        findings=[*source.total(ranges).findings, *sorting.findings],
        held=sorting.held,
    )


def _notes(sorting: Sorting, compared: SomeSlices, decision: Decision) -> list[str]:
    moved = [each.whole.slice.name for each in [*compared.replacements, *sorting.unchanged] if each.has_moved]
    notes = [f"{ALREADY_THERE} {listed(dict.fromkeys(moved))}, and does not get them twice"] if moved else []
    if sorting.gone and not sorting.load.request.is_syncing and decision.choice != "keep":
        names = listed(_names(sorting.gone))
        notes.append(f"no longer in the source: {names}; rows that were loaded from there stay")
        if cut_short := _cut_short(sorting):
            notes.append(f"{PARTLY_THERE} {listed(cut_short)} in the table")
    return notes
