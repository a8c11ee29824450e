"""This compares one scope, by value or by count."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from ddbmigrate.comparison import Batches, compare
from ddbmigrate.jobs.reconcile.sides import SourceSide
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.jobs.verify.accounts import Expectation
from ddbmigrate.jobs.verify.groups import MOST_GROUPED_ROWS, group_differences
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.digests import Digest
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.checking import check_rows
from ddbmigrate.pipeline.conversion import Tally
from ddbmigrate.pipeline.executor import Executor, Task
from ddbmigrate.pipeline.findings import stop_if_undecided
from ddbmigrate.pipeline.inputs import SliceRange, are_small, tables_of
from ddbmigrate.pipeline.multisets import count_rows, without
from ddbmigrate.pipeline.spill import known_scope
from ddbmigrate.pipeline.table_plan import scope_name
from ddbmigrate.results.verify import PartitionCheck

CANNOT_COMPARE = "These cannot be compared until they are decided. Give the load's --accept and --reject."
Checks = dict[Key | None, PartitionCheck]


def compare_scopes(
    executor: Executor, scopes: Sequence[tuple[SourceSide, Expectation, Key | None]], readers: int
) -> Iterator[PartitionCheck]:
    """Compare these scopes by value, so many at a time."""
    tasks = (
        Task(
            partial(
                executor.retrying, _compare_whole, source.only(key), target.only(key), key, executor.scratch
            ),
            tables_of(source.direct(key)),
            are_small(source.by_scope.get(key, ())),
        )
        for source, target, key in scopes
    )
    compared = executor.bulk(tasks, readers)
    for (source, _, key), (check, tallies) in zip(scopes, compared, strict=True):
        source.tallies.update(zip(source.direct(key), tallies, strict=True))
        for whole in source.direct(key):
            whole.input.drop_copy(whole.slice)
        yield check


def _compare_whole(
    source: SourceSide, target: Expectation, key: Key | None, scratch: Path
) -> tuple[PartitionCheck, list[Tally]]:
    check = _compare(source, target, key, partial(source.batches, key), _sifted(source, target, key), scratch)
    return check, [source.tallies[whole] for whole in source.direct(key)]


def _sifted(source: SourceSide, target: Expectation, key: Key | None) -> Batches:
    """Return the target's rows, without those that are already known to be the source's."""
    return lambda: source.sieve.sift(key, target.batches(key))


def _compare(
    source: SourceSide,
    target: Expectation,
    key: Key | None,
    expected: Batches,
    actual: Batches,
    scratch: Path,
) -> PartitionCheck:
    design, equal = target.plan.design, source.sieve.equal_rows(key)
    found = compare(design, expected, actual, scratch, target.columns_in(key))
    merged = found.digests[0].count - found.expected_rows if target.misses_merged_rows else 0
    check = PartitionCheck(
        scope_name(design, key),
        found.expected_rows + merged + equal.count,
        found.actual_rows + equal.count,
        found.missing + merged,
        found.extra,
        found.changed,
        source_checksum=_checksum(found.digests[0] + equal),
        target_checksum=_checksum(found.digests[1] + equal),
    )
    if found.changed and not design.merge_key and target.may_hold_more(key):
        # Without a key, rows that are not the source's may only be mistaken for changed ones.
        apart = replace(
            check, missing=found.missing + found.changed, extra=found.extra + found.changed, changed=0
        )
        check = check if target.account_for(key, apart).extra else apart
    check = target.with_copies(key, target.account_for(key, check), expected, actual)
    if not check.differs:
        return check
    examples = [example for example in found.examples if example.kind != "extra" or check.extra]
    is_grouped = max(check.source_rows, check.target_rows) <= MOST_GROUPED_ROWS and not (
        check.of_others or check.kept
    )
    by = [name for name in target.columns if name in target.plan.data_columns]
    groups = group_differences(target.plan, by, expected, actual) if is_grouped and by else []
    return replace(
        check, columns=list(found.columns) if check.changed else [], examples=examples, groups=groups
    )


def _checksum(digest: Digest) -> str:
    return f"{digest.total % 2**64:016x}"


def recheck_scope(
    first: SourceSide, second: SourceSide, target: Expectation, key: Key | None
) -> PartitionCheck:
    """Judge only the rows on which two readings of a live source agree."""
    plan, columns, scratch = target.plan, target.columns, first.executor.scratch
    before, after, held = (
        partial(first.batches, key),
        partial(second.batches, key),
        _sifted(first, target, key),
    )

    def less(rows: Batches, others: Batches, by: Sequence[str] = columns) -> Batches:
        return lambda: without(rows(), others(), by)

    drift = compare(plan.design, after, before, scratch, columns)
    if not (changing := drift.missing + drift.extra + drift.changed):
        return _compare(first, target, key, after, held, scratch)
    gone, arrived = less(before, after), less(after, before)
    steady = less(after, arrived)
    spare = less(held, steady)
    unexplained = less(spare, lambda: chain(gone(), arrived()), plan.row_key or columns)
    unsettled = less(spare, unexplained)  # forms of the rows that are changing
    return replace(
        _compare(first, target, key, steady, less(held, unsettled), scratch),
        source_rows=drift.expected_rows + first.sieve.equal_rows(key).count,
        target_rows=target.side.counts.get(key, 0),
        changing=changing,
        changing_examples=list(drift.examples),
    )


def count_scopes(
    executor: Executor, load: TableLoad, ranges: Sequence[SliceRange], target: Expectation
) -> tuple[Checks, Tally, int]:
    """Compare counts, and return them with a tally of the source's rows and the number set aside.

    Slices that know their rows and scope are not read.
    """
    plan, side = load.plan, target.side
    rows: dict[Key | None, int] = {}
    unknown: list[SliceRange] = []
    may_reject = any(
        plan.decision(column.source, kind) == "rejected" for column in plan.columns for kind in Kind
    )
    for whole in ranges:
        scope = known_scope(plan, whole)
        if scope and whole.rows is not None and not (whole.where or may_reject or whole.input.is_live):
            rows[scope[0]] = rows.get(scope[0], 0) + whole.rows
        else:
            unknown.append(whole)
    unread = sum(rows.values())
    (found,) = check_rows([(plan, unknown)], executor, "Counting")
    stop_if_undecided(found.tally.findings, CANNOT_COMPARE)
    for key, count in found.rows.items():
        rows[key] = rows.get(key, 0) + count
    may_merge = bool(plan.design.merge_key) and plan.accepts(Kind.DUPLICATE_KEY)

    def check(key: Key | None) -> PartitionCheck:
        expected = rows.get(key, 0)
        actual = count_rows(side.batches(key, ())) if side.is_cut else side.counts.get(key, 0)
        missing = 0 if may_merge and (actual or plan.has_moving_keys) else max(expected - actual, 0)
        counted = PartitionCheck(
            scope_name(plan.design, key), expected, actual, missing, max(actual - expected, 0)
        )
        return target.account_for(key, counted)

    keys = target.keys(rows)
    tally = replace(found.tally, read=found.tally.read + unread)
    return dict(zip(keys, executor.map_retrying(check, keys), strict=True)), tally, found.rejected
