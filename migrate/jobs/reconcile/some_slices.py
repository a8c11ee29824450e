"""This compares the slices that replace others with the target, and with them all that they lie among."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

from msgspec import Struct

from ddbmigrate.jobs.reconcile.comparison import Comparison, exact_columns, keepable_columns
from ddbmigrate.jobs.reconcile.differences import Candidates, Differ, ScopeDiff
from ddbmigrate.jobs.reconcile.merging import merged
from ddbmigrate.jobs.reconcile.sides import read_sources
from ddbmigrate.jobs.reconcile.sorting import Replacement, Sorting, recognitions
from ddbmigrate.jobs.reconcile.successors import Account
from ddbmigrate.journal.losses import Decision
from ddbmigrate.journal.records import SliceRecord
from ddbmigrate.mappings.design import Key
from ddbmigrate.pipeline.findings import NOTHING_WRITTEN
from ddbmigrate.planning.matching import mixed_with
from ddbmigrate.planning.origins import Origins
from ddbmigrate.session import Session


class SomeSlices(Struct, frozen=True):
    comparison: Comparison
    replacements: Sequence[Replacement] = ()  # also unchanged slices that are mixed with the others
    superseded: Sequence[SliceRecord] = ()

    def losing(self) -> list[SliceRecord]:
        """Return the superseded slices that have lost rows or values, or may have."""
        lineages, candidates = self.comparison.lineages_with_losses(), self.comparison.differ.candidates
        if -1 in lineages or (lineages and not candidates.origins.column):
            return list(self.superseded)
        return [
            r for r in self.superseded if lineages.intersection(candidates.lineages[o] for o in r.origins)
        ]

    def copies(self) -> list[Replacement]:
        """Return the slices that only seemed to have moved, since one that is still there has their rows."""
        return [
            each
            for each in self.replacements
            if (found := each.recognised) and found.continues
            if 2 * sum(map(self.comparison.matched, found.ranges)) < found.held.total()
        ]


def compare_replacements(
    session: Session, sorting: Sorting, decision: Decision, given_up: Collection[str] = ()
) -> SomeSlices:
    """Compare the sorting's replacements with the target's rows of the slices that they replace.

    The target's values in the columns that are `given_up` are not to be kept.
    """
    load, state, plan = sorting.load, sorting.load.state, sorting.load.plan
    replacements = list(sorting.replacements)
    own = [r for each in replacements for r in each.records if r.source_key in load.request.own_sources]
    is_mirrored = load.request.is_syncing and decision.choice == "mirror"
    records = {record.id: record for record in [*own, *(sorting.gone if is_mirrored else ())]}
    if plan.has_moving_keys or (plan.design.merge_key and records):  # a new row may succeed an old one
        replacements += map(Replacement, sorting.appended)
    if not (replacements or records):
        nothing = Differ(sorting.source, sorting.target, Candidates(sorting.origins, {}, {}), (), {})
        return SomeSlices(Comparison(load, nothing, {}, {}, {}))
    neighbours = _neighbours(sorting, records.values())
    unread = [each.whole for each in neighbours if each.whole not in sorting.source.spilled]
    (more,) = read_sources(session, [(load, unread)], NOTHING_WRITTEN)
    sorting.source = sorting.source.of([], more.spilled)
    superseded = [*records.values(), *(each.records[0] for each in neighbours)]
    # A slice that is still there keeps its rows, before one with a new name can claim them.
    replacements = sorted([*neighbours, *replacements], key=_rank if plan.may_merge else _is_recognised)
    ranges = [each.whole for each in replacements]
    source = merged(load, sorting.source.of(ranges), sorting.target, ranges)

    candidates = _candidates(sorting, replacements, superseded)
    kept = {each.whole: each.records[0].details.kept_columns for each in neighbours}
    keepable = {whole: kept[whole] if whole in kept else keepable_columns(source, whole) for whole in ranges}
    exact, ours = exact_columns(load, with_files=False), state.rows_of(superseded)
    comparison = Comparison.of(
        load,
        Differ(source, sorting.target, candidates, exact, keepable, given_up, state.provisional_scopes),
        [*source.by_scope, *ours],
        _accounting(sorting, replacements, superseded, candidates, is_keeping=decision.choice == "keep"),
        elsewhere=sorting.target.counts if plan.has_moving_keys else (),
        shrunk=[candidates.lineage_of(each.whole) for each in replacements if _has_lost_a_segment(each)],
    )
    is_short = any(diff.owned_rows < ours[key] for key, diff in comparison.diffs.items())
    if is_short and sorting.origins.column and not plan.design.merge_key:  # the origins are not as recorded
        sorting.origins = Origins()
        return compare_replacements(session, sorting, decision, given_up)
    return SomeSlices(comparison, replacements, superseded)


def _neighbours(sorting: Sorting, records: Collection[SliceRecord]) -> list[Replacement]:
    """Return the unchanged slices whose rows cannot be told from those of these records."""
    load, state, plan = sorting.load, sorting.load.state, sorting.load.plan
    by_origin = bool(sorting.origins.column) and not plan.may_merge
    mixed = (
        state.slices if plan.has_moving_keys and records else mixed_with(state, records, by_origin=by_origin)
    )
    known = {**load.slices.known, **{each.records[0].id: each.whole for each in sorting.unchanged}}
    ids = {record.id for record in records}
    return [Replacement(known[r.id], [r]) for r in mixed if r.id in known and r.id not in ids]


def _rank(replacement: Replacement) -> float:
    return min((record.rank for record in replacement.records), default=float("inf"))


def _is_recognised(replacement: Replacement) -> float:
    return replacement.recognised is not None


def _has_lost_a_segment(replacement: Replacement) -> bool:
    present = set(replacement.whole.slice.segments)
    return not all(present.issuperset(record.details.segments) for record in replacement.records)


def _candidates(
    sorting: Sorting, replacements: Sequence[Replacement], superseded: Sequence[SliceRecord]
) -> Candidates:
    """Choose the target's rows to compare by their origin, and link each origin to its present range."""
    origins, groups = sorting.origins, list(map(sorting.origins_of, replacements))
    lineages = _numbered([*groups, *(record.origins for record in superseded)])
    of_range = {each.whole: lineages[group[0]] for each, group in zip(replacements, groups, strict=True)}
    ids = {record.id for record in superseded}
    if any(record.details.is_unsure for record in superseded):  # so are the origins of its rows
        left = {origin for r in sorting.load.state.slices if r.id not in ids for origin in r.origins}
        return Candidates(origins, lineages, of_range, left=left.difference(lineages))
    owned = {origin for record in superseded for origin in record.origins}
    owned |= {origins.of_range(each.whole) for each in replacements if any(r.id in ids for r in each.records)}
    claimed = (origin for found in recognitions(replacements) for origin in found.origins)
    taken = None if sorting.load.plan.has_moving_keys else {*lineages, *claimed}
    return Candidates(origins, lineages, of_range, owned, taken)


def _accounting(
    sorting: Sorting,
    replacements: Sequence[Replacement],
    superseded: Sequence[SliceRecord],
    candidates: Candidates,
    *,
    is_keeping: bool,
) -> Callable[[ScopeDiff], Account]:
    """Return a function that says how many of a scope's compared rows are those of others, or kept."""
    state, has_origins = sorting.load.state, bool(sorting.origins.column)
    is_narrowed = has_origins and candidates.owned is not None
    kept_slices = {record.id for record in sorting.gone} if is_keeping else set()
    leaving = kept_slices.union(record.id for record in superseded)
    mixed = [
        record
        for record in state.slices
        if record.id not in leaving
        and not (has_origins and candidates.lineages.keys().isdisjoint(record.origins))
    ]
    others: Counter[Key | None] = state.rows_of(mixed)
    others.update({key: scope.foreign for key, scope in state.scopes.items()})
    for found in recognitions(replacements):
        if not (found.continues or is_narrowed):
            others.subtract(found.held)
    ours = state.rows_of(superseded)
    accounted = state.rows_of([record for record in state.slices if record.id not in kept_slices])

    def account(diff: ScopeDiff) -> Account:
        key, scope = diff.key, state.scope(diff.key)
        kept = max(scope.rows - scope.foreign - accounted[key], 0)
        if not is_narrowed:
            return Account(max(others[key], 0), kept)
        beyond = max(diff.owned_rows - ours[key], 0)
        theirs = min(max(beyond - kept, 0), others[key])
        return Account(theirs, beyond - theirs)

    return account


def _numbered(groups: Iterable[Sequence[str]]) -> dict[str, int]:
    """Number the names so that two get the same number if a group, or a chain of groups, has both."""
    parents: dict[str, str] = {}

    def root(name: str) -> str:
        while (parent := parents.setdefault(name, name)) != name:
            parents[name], name = parents[parent], parent
        return name

    for first, *rest in groups:
        parents.update(dict.fromkeys(map(root, rest), root(first)))
    numbers: dict[str, int] = {}
    return {name: numbers.setdefault(root(name), len(numbers)) for name in list(parents)}
