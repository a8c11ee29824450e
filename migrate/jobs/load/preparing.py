"""Before a load is planned, this finds its target table and checks it against the journal."""

from ddbmigrate.jobs.load.streaming import start_again
from ddbmigrate.journal.change import Change, enqueue
from ddbmigrate.journal.in_target import incoming_name
from ddbmigrate.journal.records import SourceRecord
from ddbmigrate.journal.state import TableState, place_of, read_state
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.planning import continuity, expecting, fitting
from ddbmigrate.planning.matching import SliceMatch, check_filters, check_no_other_work, match_slices
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.session import Session
from ddbmigrate.writing import removal
from ddbmigrate.writing.counts import check_counts, target_counts
from ddbmigrate.writing.recovery import put_back_saved_rows, recover


def locate(session: Session, request: TableRequest, state: TableState) -> tuple[TableRequest, TableState]:
    """Find the table that the rows go to. For an overwrite, that is usually a new one beside the old."""
    request, old = replace(request, digest=continuity.request_digest(request)), state.existing
    if request.mode != "overwrite" or old is None or _continues(session, request, state):
        return request, state
    target, executor = session.target, session.executor
    if request.where or target.shared_kind:
        if old.scheme.engine == "STREAM":
            problem = "a stream table's rows cannot be removed"
            raise UsageError(problem, place_of(target, old), "Use --mode append, or another name.")
        return replace(request, replaces_rows=True), state
    beside = read_state(session.journal, target, executor, incoming_name(request.name), old.database)
    if beside.record is None:
        removal.check_names_are_free(target, executor, old, beside.existing)
    elif beside.record.request != request.digest:
        removal.restart(target, executor, beside)  # what an overwrite with another plan left behind
        beside = TableState.of(beside.journal, None)
    keeps_design = not (state.record and state.record.made_by_us)
    return replace(request, replaces=old, keeps_design=keeps_design), beside


def _continues(session: Session, request: TableRequest, state: TableState) -> bool:
    """Tell whether this very overwrite was begun in place, or is done and still true."""
    record = state.record
    if record is None or record.mode != "overwrite" or record.request != request.digest:
        return False
    if record.phase != "done":
        return True
    recorded = {key: scope.rows for key, scope in state.scopes.items() if scope.rows}
    actual = target_counts(session.target, session.executor, state.existing or record.design)
    is_intact = recorded == actual or (request.where is not None and recorded.items() <= actual.items())
    return is_intact and not request.is_live


def fit(session: Session, request: TableRequest, state: TableState) -> tuple[TableRequest, TableState]:
    """Fit a located request to its table, and forget a record whose table was never made."""
    if record := state.record:
        never_made = not record.was_made and state.existing is None
        made_meanwhile = record.phase == "preparing" and state.existing is not None
        is_lost_beside = request.replaces and not (state.existing or never_made)
        is_useless = never_made and (record.request != request.digest or state.scopes_without_rows)
        if is_useless or made_meanwhile or is_lost_beside:
            state.journal.forget()
            state = state.reread()
    if request.mode != "overwrite":
        state = continuity.follow_moved_source(request, state)
    request, state = fitting.fit_to_existing(request, state)
    if request.is_syncing:
        request = fitting.inherit_rules(request)
    if request.replaces and request.keeps_design:
        request = fitting.keep_design_of(request, request.replaces)
    return request, state


def with_files(session: Session, request: TableRequest, state: TableState) -> TableRequest:
    """Settle how the source is read: what its columns are taken to be, and where local copies go."""
    request = expecting.awaiting_values(expecting.read_as_before(session.executor, request))
    return fitting.with_copies(session.executor, request, state)


def prepare(session: Session, asked: TableRequest, state: TableState) -> tuple[TableRequest, TableState]:
    """Check a table against its journal, recover writes in doubt, and find what is left to read."""
    target, executor = session.target, session.executor
    request, state = fit(session, asked, state)
    if not (request.replaces_rows or request.replaces):
        continuity.check_belongs(request, state, target)
    request = fitting.with_pinned_slices(with_files(session, request, state), state)
    adopts = continuity.is_adopting(request, state)
    state = recover(target, executor, state, before_repair=adopts)
    is_cut_short = [record.details.is_begun for record in state.slices] == [True]  # in its only statement
    if is_cut_short and start_again(session, state):
        return prepare(session, asked, TableState.of(state.journal, None))
    unpinned = [source for source in request.inputs if source.is_live and source.place not in state.sources]
    if any(len(source.table.slices) > 1 for source in unpinned):  # A whole table is always cut alike.
        enqueue(
            state.journal,
            Change(sources={s.place: SourceRecord(slices=continuity.slices_to_pin(s)) for s in unpinned}),
        )

    match = match_slices(request, state)
    if overtaken := _overtaken(request, state, match):
        enqueue(state.journal, Change(forget=overtaken))
        match = match_slices(request, state := state.reread())
    check_filters(request, state, match)
    if request.is_live and match.outdated:
        state.journal.remove_copies()
    if request.replaces_rows:
        check_no_other_work(state, match.outdated)
    if not adopts:
        _check_marks(request, state, match)
    if state.existing and not (request.replaces_rows or adopts):
        record = state.record
        is_resumed = record is not None and record.phase != "done" and not match.new
        check_counts(
            *(target, state.journal, state.existing, target_counts(target, executor, state.existing)),
            is_ours_alone=bool(record and record.made_by_us) and request.mode == "create",
            others_may_add=not is_resumed or request.mode == "upsert",
        )
        if request.is_live or state.journal.scopes() != state.scopes:
            state = state.reread()
    is_whole = compares_whole(request, state)
    if match.new or match.gone or is_whole:  # a comparison must see every row that is to stay
        theirs = (record for record in state.slices if record.source_key not in request.own_sources)
        state = put_back_saved_rows(
            target, executor, state, state.slices if is_whole else [*match.outdated, *match.gone, *theirs]
        )
    unread = [each for id_, each in match.known.items() if id_ in state.unfinished and not each.input.is_live]
    return replace(
        request, ranges=request.all_ranges() if is_whole else [*unread, *match.new, *match.growth]
    ), state


def _overtaken(request: TableRequest, state: TableState, match: SliceMatch) -> list[int]:
    """Return the slices that an interrupted run had not begun, and whose rows another source may have added.

    Those that were spilled are not among them, since that source wrote them before its own.
    """
    newest = max((r.id for r in state.slices if r.source_key not in request.own_sources), default=0)
    waiting = {write.slice_id for write in state.writes if write.blocks is None and not write.is_done}
    return [id_ for id_ in match.known if id_ < newest and id_ in waiting and not state.written[id_]]


def compares_whole(request: TableRequest, state: TableState) -> bool:
    """Tell whether the journal says too little of the table for its slices to be taken one by one."""
    if state.existing is None or request.mode == "overwrite":
        return False
    is_unsure = any(record.details.is_unsure for record in state.slices_of(request.own_sources))
    ends_keeping = request.is_syncing and state.is_keeping and bool(request.settings.mirror_deletions)
    return (
        continuity.is_adopting(request, state)
        or continuity.is_appending_again(request, state)
        or ends_keeping
        or (request.is_live and bool(state.moved or is_unsure))
    )


def _check_marks(request: TableRequest, state: TableState, match: SliceMatch) -> None:
    leaving = {record.id for record in [*match.outdated, *match.gone]}
    lasting = {
        r.source_key
        for r in state.slices
        if r.id not in leaving and (state.written[r.id] or r.id in state.unfinished)
    }
    for source in request.inputs:
        # With no partition column, the rows of slices that are gone may be back in others, among new rows.
        is_recut = not source.table.partition_column and any(r.source_key == source.place for r in match.gone)
        if source.place in lasting or is_recut:
            continuity.check_marks(source.source, state.sources.get(source.place), request.name)
