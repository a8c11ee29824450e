"""These checks raise a load's findings before anything is written."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain

import pyarrow as pa

from ddbmigrate.jobs.load.routes import CHECKED_WHOLE_BYTES, is_direct
from ddbmigrate.jobs.reconcile.copies import copied_segment, duplicate_rows, find_copies
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.mappings.design import WHOLE_TABLE
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.pipeline.checking import all_rows, check_rows, merged_rows_finding
from ddbmigrate.pipeline.findings import NOTHING_WRITTEN, Finding, stop_if_undecided, undecided
from ddbmigrate.pipeline.inputs import SliceRange, total_rows
from ddbmigrate.session import Session


def check_values(
    session: Session, ranges: Mapping[TableLoad, Sequence[SliceRange]], compared: Iterable[TableLoad]
) -> dict[TableLoad, list[Finding]]:
    """Raise for every undecided finding that can be known by now, and return the decided ones on keys.

    Spilling finds those of the other rows. The keys of `compared` tables are checked once they are spilled.
    """
    is_doubtful, later = any(load.plan.may_have_findings for load in ranges), set(compared)
    jobs = []
    for load, new in ranges.items():
        is_small = sum(each.size for each in new) <= CHECKED_WHOLE_BYTES
        is_whole = load.plan.may_have_findings or (is_doubtful and is_small)
        jobs.append(
            (load.plan, new if is_whole else [r for r in new if is_small and is_direct(load.plan, r)])
        )
    found, on_keys = list[Finding](), dict[TableLoad, list[Finding]]()
    for (load, new), (_, checked), result in zip(
        ranges.items(), jobs, check_rows(jobs, session.executor, "Checking"), strict=True
    ):
        can_be_read = not undecided(result.tally.findings) or checked is new
        on_keys[load] = merge_findings(session, load, new) if can_be_read and load not in later else []
        found += result.tally.findings + on_keys[load]
    stop_if_undecided(found, NOTHING_WRITTEN)
    return on_keys


def merge_findings(
    session: Session,
    load: TableLoad,
    ranges: Sequence[SliceRange],
    *,
    are_new: bool = True,
    read: Callable[[], Iterable[pa.RecordBatch]] | None = None,
) -> list[Finding]:
    """Return a finding for rows that an engine with a key would merge with each other.

    If they `are_new`, those that would merge with the table's own rows count too.
    """
    plan, state, executor = load.plan, load.state, session.executor
    if not (plan.design.merge_key and ranges):
        return []
    existing = state.existing if are_new and load.request.mode in ("create", "append") else None
    has_others = state.record is None or any(state.rows_of_others(load.request.own_sources).values())
    if plan.keys_are_unique and not (existing and has_others):
        return []
    executor.start("Checking keys", total_rows(ranges))
    columns = list(dict.fromkeys([*plan.design.merge_key, *plan.design.partition_columns]))

    def batches() -> Iterator[pa.RecordBatch]:
        present = session.target.read(existing, WHOLE_TABLE, columns) if existing else ()
        return chain(
            present, (rows.select(columns) for rows in (read() if read else all_rows(plan, ranges, executor)))
        )

    return executor.retrying(lambda: merged_rows_finding(plan, batches(), executor.scratch))


def copies_among(
    session: Session, load: TableLoad, ranges: Sequence[SliceRange]
) -> dict[SliceRange, Finding]:
    """Return the ranges that were never loaded and have the same rows as another, each with its finding.

    A range that has the same rows in two of its segments is among them, whether it was loaded or not.
    """
    state, plan = load.state, load.plan
    if plan.accepts(Kind.DUPLICATE_ROWS):
        return {}
    loaded = {record.place for record in state.slices if not record.details.is_copy}
    unwritten = [each for id_, each in load.slices.known.items() if id_ in state.unfinished]
    earlier = {each.place: each for each in [*unwritten, *ranges] if each.place in loaded}
    new = [each for each in ranges if each.place not in loaded]
    copies = find_copies(plan, [*earlier.values(), *new], session.executor) if new else {}
    joined = [each for each in ranges if len(each.slice.segment_rows) > 1 and not plan.design.merge_key]
    inner = session.executor.map_retrying(lambda each: copied_segment(plan, each, session.executor), joined)
    return {whole: found[0] for whole, found in zip(joined, inner, strict=True) if found} | {
        copy: duplicate_rows(plan, [copy], copy.rows or 0, [first.slice.name])
        for copy, first in copies.items()
        if copy.place not in loaded
    }
