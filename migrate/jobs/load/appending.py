"""This enqueues new slices, whose rows the table cannot have yet."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from itertools import groupby

from msgspec import structs

from ddbmigrate.jobs.load.routes import direct_routes, hold_in_memory
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.journal.change import Change, SliceRead, TooManyRejects, enqueue
from ddbmigrate.mappings.errors import Interrupted
from ddbmigrate.pipeline.findings import (
    NOTHING_WRITTEN,
    Finding,
    UndecidedError,
    add_up,
    stop_if_undecided,
    undecided,
)
from ddbmigrate.pipeline.inputs import SliceRange, are_small
from ddbmigrate.pipeline.spill import Spilled, spill
from ddbmigrate.session import Session


def append_slices(
    session: Session, ranges: Mapping[TableLoad, Sequence[SliceRange]]
) -> dict[TableLoad, tuple[dict[int, SliceRange], list[Finding]]]:
    """Enqueue each range as soon as it is spilled, so that a run that is killed keeps what it has read."""
    loads = [load for load, new in ranges.items() if new or _has_news(load)]
    added: dict[TableLoad, dict[int, SliceRange]] = {load: {} for load in loads}
    findings: dict[TableLoad, list[Finding]] = {load: [] for load in loads}

    def add(load: TableLoad, reads: Mapping[SliceRange, SliceRead]) -> None:
        change = Change(slices=list(reads.values()), max_rejects=load.request.settings.max_rejects)
        added[load] |= zip(enqueue(load.journal, change), reads, strict=True)

    def add_spilled(load: TableLoad, finished: Sequence[tuple[SliceRange, Spilled]]) -> None:
        findings[load] = add_up([*findings[load], *(f for _, each in finished for f in each.tally.findings)])
        if not undecided(findings[load]):
            add(load, {r: SliceRead(load.record_of(r), each.tally, each.blocks) for r, each in finished})

    firsts = {load: _first_change(load, session.target.address) for load in loads}
    with session.journal.transaction():
        for load, change in firsts.items():
            enqueue(load.journal, change)
    routes = {load: direct_routes(load, ranges[load]) for load in loads}
    to_sort = {load: [r for r in ranges[load] if r not in routes[load]] for load in loads}
    jobs = [(load.plan, own, load.journal.folder) for load, own in to_sort.items()]
    try:
        small = {job for job, own in enumerate(to_sort.values()) if are_small(own)}
        outcomes = spill(jobs, session.executor, durable=True, held=hold_in_memory(session.executor, to_sort))
        for is_small, run in groupby(outcomes, lambda outcome: outcome[0] in small):
            spilled = (list if is_small else iter)(run)
            with session.journal.transaction() if is_small else nullcontext():  # Small tables share a commit.
                for job, finished in spilled:
                    add_spilled(loads[job], finished)
        stop_if_undecided([finding for found in findings.values() for finding in found], NOTHING_WRITTEN)
    except (UndecidedError, TooManyRejects, Interrupted):
        for load in loads:  # the user will now change the plan or the source
            enqueue(load.journal, Change(load.state.record, forget=added[load]))
        raise
    with session.journal.transaction():
        for load in filter(routes.get, loads):
            direct = {
                r: [(key, each.start, each.stop) for key, each in route] for r, route in routes[load].items()
            }
            add(load, {r: SliceRead(load.record_of(r), direct=route) for r, route in direct.items()})
    return {load: (added[load], findings[load]) for load in loads}


def _first_change(load: TableLoad, target: str) -> Change:
    """Return the change that records the plan, and forgets the slices that have left nothing behind."""
    match, state = load.slices, load.state
    unwritten = (record for record in match.gone if not (state.written[record.id] or record.rejected))
    return structs.replace(load.first_change(target), forget=[r.id for r in (*match.outdated, *unwritten)])


def _has_news(load: TableLoad) -> bool:
    """Tell whether the journal must hear of a run that has no new slice for the table."""
    record, state = load.state.record, load.state
    is_decided_anew = record is not None and load.decision().after("held") != record.deletions
    return (
        state.existing is None
        or bool(load.slices.new and load.request.is_streamed)
        or bool(load.to_write(load.slices.known).pending() or load.slices.gone or state.moved)
        or is_decided_anew
    )
