"""These are the phases of a load, in order: plan, check, compare, ask, enqueue and write."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

from msgspec import Struct, field

from ddbmigrate.jobs.consent import Consent, Proposal
from ddbmigrate.jobs.load import overwrite
from ddbmigrate.jobs.load.appending import append_slices
from ddbmigrate.jobs.load.deciding import Decided, decide
from ddbmigrate.jobs.load.growing import append_growth
from ddbmigrate.jobs.load.preparing import locate, prepare
from ddbmigrate.jobs.load.replaying import replay_rejects
from ddbmigrate.jobs.load.streaming import PlanAgain, write_stream
from ddbmigrate.jobs.planned import planned_table
from ddbmigrate.jobs.reconcile.copies import leave_out_copies
from ddbmigrate.jobs.reconcile.reconciled import Reconciled
from ddbmigrate.jobs.snapshot import Snapshot
from ddbmigrate.jobs.spill_limit import SpillRoom, sampling
from ddbmigrate.jobs.table_load import TableLoad, plan_loads
from ddbmigrate.journal.change import TooManyRejects, enqueue
from ddbmigrate.journal.in_target import incoming_name
from ddbmigrate.journal.losses import Loss
from ddbmigrate.journal.state import TableState
from ddbmigrate.mappings.errors import Interrupted, StateError, TargetError, UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.executor import RateLimit
from ddbmigrate.pipeline.findings import (
    Finding,
    UndecidedError,
    add_up,
)
from ddbmigrate.pipeline.inputs import SliceRange, total_rows
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.results.tables import PlannedTable
from ddbmigrate.session import Session
from ddbmigrate.writing.tables import Written, write_tables


class LoadOptions(Struct, frozen=True):
    """These are the options of `ddbmigrate.load` that are not about one table."""

    consent: Consent = field(default_factory=Consent)
    restart: bool = False
    replay: bool = False
    newest_first: bool = False
    rate_limit: float | None = None


class Loaded(Struct, frozen=True):
    """This is what a load did to one table, or in a dry run would do."""

    load: TableLoad
    ranges: Sequence[SliceRange]  # those that it brought over
    written: Written
    ids: Collection[int]  # of the records of all the source's slices
    rows: int | None  # written by this run; None where only reading would tell
    findings: Sequence[Finding]
    removals: Sequence[str] = ()
    compared: Reconciled | None = None
    held: Collection[str] = ()  # the slices that wait for a decision
    doubt: str | None = None  # why a live source's rows were not read at one moment

    @property
    def losses(self) -> Sequence[Loss]:
        return self.compared.losses if self.compared else ()

    @property
    def notes(self) -> Sequence[str]:
        return self.compared.notes if self.compared else ()


def run_loads(
    session: Session, requests: Sequence[TableRequest], options: LoadOptions
) -> tuple[list[Loaded], list[str]]:
    """Load claimed tables, and return what became of each and what was removed.

    With the journal only read, this is a dry run: it takes the same steps, and stops before `enqueue`.
    """
    restarted, dropped = (
        overwrite.restart(session, requests, options.consent) if options.restart else ([], set())
    )

    room = SpillRoom(session, _with_rate_limit(requests, options.rate_limit))
    requests = room.requests if session.journal.is_private else list(map(sampling, room.requests))

    def prepared(request: TableRequest, state: TableState) -> tuple[TableRequest, TableState]:
        request, state = locate(session, request, state)
        if session.journal.is_private and state.journal.name in dropped:
            request, state = replace(request, replaces_rows=False), replace(state, existing=None)
        if snapshot.covers(request):
            state.journal.remove_copies()  # a killed run read them at another moment
        request, state = prepare(session, request, state)
        return room.fit(request), state

    def load_again(name: str, has_streamed: bool) -> Loaded:
        own = [replace(each, has_streamed=has_streamed) for each in room.requests if each.name == name]
        with _undoing_on_refusal(session, own):
            work = decide(session, plan_loads(session, own, prepared), options.consent)
        return _write(session, work, _enqueue(session, work, options.replay), options, load_again)[0]

    with _advising_for_overwrites(requests), Snapshot(requests, session.executor.jobs) as snapshot:
        with _undoing_on_refusal(session, requests):
            loads = plan_loads(session, requests, prepared)
            work = decide(session, loads, options.consent)
            removals = [text for each in work for text in each.removals]
            if session.journal.is_private:
                return list(map(_as_dry_run, work)), restarted + removals
            if busy := [each for each in work if each.is_busy]:
                tables = [_still_to_load(session, each) for each in busy if options.consent.confirm]
                options.consent.ask(
                    Proposal(tables, removals, [text for each in work for text in each.additions])
                )
            queued = _enqueue(session, work, options.replay)
        if not any(each.is_read_later for each in work):
            snapshot.end()
        outcomes = _write(session, work, queued, options, load_again)
    # Rows that an interrupted run read are of another moment than those that this one has.
    states = [load.state for load in loads if load.request.is_live]
    is_resumed = any(s.slices for s in states) and any(s.record and s.record.phase != "done" for s in states)
    return [
        replace(each, doubt=snapshot.doubt(each.load.request, is_resumed=is_resumed) if each.ranges else None)
        for each in outcomes
    ], restarted + removals


def _still_to_load(session: Session, decided: Decided) -> PlannedTable:
    """Describe a table without the rows of the slices that earlier runs have taken on."""
    load, table = decided.load, planned_table(session, decided.load)
    if not load.slices.known or (rows := total_rows(decided.ranges)) is None:
        return table
    return replace(table, rows=rows, size=round(rows * load.plan.row_bytes))


def _with_rate_limit(
    requests: Sequence[TableRequest], rows_per_second: float | None
) -> Sequence[TableRequest]:
    """Hold the reading of live sources to the rate too, since their rows are read ahead of the writing."""
    if not rows_per_second:
        return requests
    limit = RateLimit(rows_per_second)
    return [r.with_inputs(lambda each: replace(each, rate_limit=limit)) if r.is_live else r for r in requests]


def _write(
    session: Session,
    work: Sequence[Decided],
    queued: Sequence[tuple[dict[int, SliceRange], list[Finding]]],
    options: LoadOptions,
    load_again: Callable[[str, bool], Loaded],
) -> list[Loaded]:
    """Write what is enqueued, and then each streamed table as it is read."""
    writes = [
        replace(each.load.to_write(ranges), is_partial=bool(each.streamed))
        for each, (ranges, _) in zip(work, queued, strict=True)
    ]
    before = [write.journal.written(write.ranges).total() for write in writes]
    rate, outcomes = options.rate_limit, []
    written = write_tables(
        session.target, session.executor, writes, newest_first=options.newest_first, rows_per_second=rate
    )
    session.executor.held = None
    for each, (ranges, findings), write, done, rows in zip(
        work, queued, writes, written, before, strict=True
    ):
        findings = [*each.findings, *findings, *done.findings]
        if each.streamed:
            write = replace(write, plan=replace(write.plan, design=done.design))
            in_order = each.streamed[:: -1 if options.newest_first else 1]
            try:
                added, done = write_stream(session, each.load, in_order, write, rate)
            except PlanAgain:
                outcomes.append(load_again(each.load.name, False))
                continue
            ranges, findings = ranges | added, [*findings, *done.findings]
        rows = done.journal.written(ranges).total() - rows
        outcome = _loaded(each, done, ranges.keys(), rows, add_up(findings))
        if each.is_compared_later:
            rest = load_again(each.load.name, True)
            outcome = replace(rest, ranges=[*each.streamed, *rest.ranges], rows=rows + (rest.rows or 0))
        outcomes.append(outcome)
    return outcomes


def _as_dry_run(decided: Decided) -> Loaded:
    load, compared = decided.load, decided.compared
    rows = compared.change.rows_to_write if compared and not decided.streamed else None
    if gained := total_rows(each for slice_id in decided.grown for each in load.slices.grown[slice_id]):
        rows = gained + (rows or total_rows(decided.ranges) or 0)
    return _loaded(
        decided, Written(load.journal, load.plan.design), load.slices.known, rows, decided.findings
    )


def _loaded(
    decided: Decided, written: Written, ids: Collection[int], rows: int | None, findings: Sequence[Finding]
) -> Loaded:
    load, ranges, removals = decided.load, decided.ranges, decided.removals
    return Loaded(load, ranges, written, ids, rows, findings, removals, decided.compared, decided.held)


def _enqueue(
    session: Session, work: Sequence[Decided], replay: bool
) -> list[tuple[dict[int, SliceRange], list[Finding]]]:
    """Put every table's work in the journal. Return its source's ranges by record, and any new findings."""
    findings: dict[TableLoad, list[Finding]] = {each.load: [] for each in work}
    known = {each.load: dict(each.load.slices.known) for each in work}
    compared, appended = dict[TableLoad, Reconciled](), dict[TableLoad, Sequence[SliceRange]]()
    for each in work:
        if each.load.request.replaces_rows:
            compared[each.load] = overwrite.replace_rows(session, each.load, each.ranges)
        elif each.compared:
            compared[each.load] = each.compared
        else:
            appended[each.load] = [] if each.is_read_later else each.ranges
    for load, (ranges, found) in append_slices(session, appended).items():
        known[load] |= ranges
        findings[load] += found
    for each in work:
        load = each.load
        findings[load] += append_growth(session, load, each.grown)
        if found_change := compared.get(load):
            known[load] = {
                id_: whole for id_, whole in known[load].items() if id_ not in found_change.change.forget
            }
            known[load] |= zip(enqueue(load.journal, found_change.change), found_change.ranges, strict=True)
            findings[load] += [] if each.compared else found_change.findings
        leave_out_copies(load, each.left_out)
        if replay:
            findings[load] += replay_rejects(session, load, known[load])
    return [(known[each.load], findings[each.load]) for each in work]


@contextmanager
def _advising_for_overwrites(requests: Sequence[TableRequest]) -> Iterator[None]:
    """Replace advice to run `verify`, which looks at the old table and cannot mend the one beside it."""
    try:
        yield
    except (StateError, TargetError) as error:
        beside = [incoming_name(request.name) for request in requests if request.mode == "overwrite"]
        if "verify" in (error.remedy or "") and any(name in (error.where or "") for name in beside):
            remedy = "The old table is as it was. Run the command again with --restart."
            raise type(error)(error.problem, error.where, remedy) from None
        raise


@contextmanager
def _undoing_on_refusal(session: Session, requests: Sequence[TableRequest]) -> Iterator[None]:
    """Forget what was read before a refusal, since the user then changes the plan or the source."""
    try:
        yield
    except (UndecidedError, UsageError, TooManyRejects, Interrupted):
        for request in requests:
            for journal in map(session.table_journal, (request.name, incoming_name(request.name))):
                if journal.id is not None and (
                    (record := journal.record()) is None or record.phase == "preparing"
                ):
                    journal.forget()
                elif not journal.unfinished_writes():
                    journal.remove_files()
                elif request.is_live:
                    journal.remove_copies()
        raise
