"""This matches a source's slices with those that the journal knows, by name and fingerprint.

These are only shortcuts. What they leave open is settled by the rows; see `jobs.reconcile`.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from ddbmigrate.connectors.access import Access
from ddbmigrate.connectors.source import Growing, Watchable
from ddbmigrate.journal.records import SliceRecord
from ddbmigrate.journal.state import TableState
from ddbmigrate.mappings.errors import StateError, UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.units import listed
from ddbmigrate.pipeline.inputs import Input, Place, SliceRange
from ddbmigrate.planning.request import TableRequest

_Rereading = Literal["changed", "changed and live", "all"]


class SliceMatch(Struct, frozen=True):
    known: Mapping[int, SliceRange]  # by the id of their record, which still holds
    new: Sequence[SliceRange]  # to be read, in the source's order
    outdated: Sequence[SliceRecord]  # those that some of the new ranges take the place of
    gone: Sequence[SliceRecord]  # those that the source no longer has
    grown: Mapping[int, Sequence[SliceRange]]  # of the known ones, those that have gained only these rows

    @property
    def growth(self) -> list[SliceRange]:
        return [each for ranges in self.grown.values() for each in ranges]


def match_slices(request: TableRequest, state: TableState) -> SliceMatch:
    rereading = _rereading(request, state)
    records: dict[Place, list[SliceRecord]] = {}
    for record in state.slices:
        records.setdefault(record.place, []).append(record)
    known, new, outdated = dict[int, SliceRange](), list[SliceRange](), list[SliceRecord]()
    grown: dict[int, Sequence[SliceRange]] = {}
    for whole in request.all_ranges():
        recorded = records.pop(whole.place, [])
        stale = _outdated(request, whole, recorded, rereading) if recorded else []
        if stale and (added := _growth(request, state, whole, recorded)) is not None:
            stale, grown[recorded[0].id] = [], added
        earlier = [] if rereading == "all" else [record for record in recorded if record not in stale]
        outdated += stale
        known |= {record.id: SliceRange(whole.input, whole.slice, record.filter) for record in earlier}
        if request.only_upserts and whole.input.is_live:  # also the rows that other filters took
            earlier = [record for record in earlier if record.asked == whole.where]
        if not any(record.asked in (None, whole.where) for record in earlier):
            new.append(replace(whole, where=_remaining_filter(earlier, whole.input)) if earlier else whole)
    unlisted = [record for found in records.values() for record in found]
    gone = [record for source in request.inputs for record in _gone(request, source, unlisted)]
    # What a copy was left out for may be among those that changed.
    if outdated or gone:
        copies = [record for record in state.slices if record.details.is_copy and record.id in known]
        new += [known.pop(record.id) for record in copies]
        outdated += copies
    return SliceMatch(known, new, outdated, gone, grown)


def _growth(
    request: TableRequest, state: TableState, whole: SliceRange, recorded: Sequence[SliceRecord]
) -> list[SliceRange] | None:
    """Return the rows that a changed slice has gained, or None where it must be compared with the table."""
    (record, *others), source, details = recorded, whole.input, recorded[0].details
    may_merge = request.mode == "upsert" or (state.existing is not None and bool(state.existing.merge_key))
    is_plain = request.is_syncing and state.existing and not (may_merge or state.moved or others)
    is_settled = record.asked == record.filter == whole.where and not (details.is_unsure or details.is_copy)
    if not (is_plain and is_settled and isinstance(source.source, Growing)) or source.rules.needs_preparing:
        return None
    # A write that comes straight from the source would run on into the new rows.
    unfinished = state.journal.unfinished_writes() if record.id in state.unfinished else ()
    is_direct = any(write.slice_id == record.id and write.blocks is None for write in unfinished)
    if is_direct or record.read != record.rows:
        return None
    added = source.source.added_rows(source.table, whole.slice, record.fingerprint or "")
    return None if added is None else [replace(whole, start=rows.start, stop=rows.stop) for rows in added]


def _rereading(request: TableRequest, state: TableState) -> _Rereading:
    """Tell which of the slices that the journal knows are to be read again."""
    if request.replaces_rows:
        return "all"
    if not request.only_upserts:
        return "changed"
    # A second upsert of a row changes nothing, so whatever may have changed is written again.
    if any(record.source_key not in request.own_sources for record in state.slices[-1:]):
        return "all"  # another source has written since
    return "changed and live" if state.record and state.record.phase == "done" else "changed"


def _outdated(
    request: TableRequest, whole: SliceRange, recorded: list[SliceRecord], rereading: _Rereading
) -> list[SliceRecord]:
    if rereading == "all" or (rereading == "changed and live" and whole.input.is_live):
        return [record for record in recorded if whole.where in (None, record.asked)]
    if request.mode == "overwrite":  # begun on the slice as it is now; earlier loads are not its concern
        recorded = [record for record in recorded if record.asked == whole.where]
    has_changed = any(r.fingerprint != whole.slice.fingerprint or r.details.is_unsure for r in recorded)
    # Rows that were loaded before their table had a child lack their numbers.
    known = request.earlier.source_types if request.earlier else {}
    lacks_numbers = bool(known) and any(name not in known for name in whole.input.table.numbering)
    return recorded if has_changed or lacks_numbers else []


def _gone(request: TableRequest, source: Input, unlisted: Iterable[SliceRecord]) -> list[SliceRecord]:
    """Return the source's records that are missing from it, and were not just left unopened."""
    own = [record for record in unlisted if record.source_key == source.place]
    if not own or request.is_settling:
        return []
    present: Collection[str] = source.table.unopened
    if isinstance(source.source, Watchable):
        present = source.source.stamps(source.table.name)
    elif request.settings.where and not source.is_live:
        return []  # the filter may have skipped them
    excludes = Access(exclude=request.exclude).excludes
    present = {*present, *source.table.excluded}
    return [r for r in own if r.name not in present and not excludes(r.source_table, r.name)]


def read_again_by(
    request: TableRequest, ranges: Iterable[SliceRange], records: Iterable[SliceRecord]
) -> list[SliceRecord]:
    """Return the records whose rows are all among these ranges, under no filter or the same one."""
    filters = {whole.place: whole.where for whole in ranges}
    live = {source.place: source.where for source in request.inputs if source.is_live}
    return [r for r in records if live.get(r.source_key, filters.get(r.place, "")) in (None, r.asked)]


def _remaining_filter(earlier: list[SliceRecord], source: Input) -> str:
    """Return the user's filter, less the rows that earlier filters took."""
    terms = [f"({source.where})"] if source.where else []
    return " AND ".join(terms + [f"NOT coalesce(({record.asked}), false)" for record in earlier])


def check_filters(request: TableRequest, state: TableState, match: SliceMatch) -> None:
    """Refuse a filter under which this run would write rows that the user has left out."""
    where = f"table {request.name}"
    for record in state.slices:
        own = match.known.get(record.id)
        if own and record.id in state.unfinished and own.input.where not in (None, record.asked):
            earlier = f"the filter {record.asked}" if record.asked else "no row filter"
            raise StateError(
                f"an interrupted load of {record.name} had {earlier}, and is not finished",
                where,
                "Run that command again to finish it, or load with --restart to begin anew with this filter.",
            )
    narrowed = {each.place for each in match.new if each.where and not each.input.is_live}
    for record in match.outdated if request.is_syncing else ():
        if record.asked is None and record.place in narrowed:
            raise UsageError(
                f"{record.name} was loaded whole, so this sync would take the rows outside its"
                " filter for lost",
                where,
                "Leave out --where.",
            )
    for source in dict.fromkeys(each.input for each in match.new if request.is_syncing):
        filters = dict.fromkeys(record.asked for record in state.slices if record.source_key == source.place)
        if filters and not filters.keys() & {None, source.where}:
            raise UsageError(
                f"it was loaded with the filter {listed(list(map(str, filters)))}, which this sync lacks",
                where,
                "Repeat that --where. For other rows, first run `ddbmigrate load` with the new filter.",
            )


def mixed_with(state: TableState, records: Iterable[SliceRecord], *, by_origin: bool) -> list[SliceRecord]:
    """Return these slices, and all whose rows cannot be told from theirs in the target.

    Two slices are so mixed where they share a scope and, if the table has an origin column, an origin.
    """

    def places(record: SliceRecord) -> list[object]:
        origins = record.origins if by_origin else [None]
        return [(key, origin) for key in state.written[record.id] for origin in origins]

    found = {record.id: record for record in records}
    residents: dict[object, list[SliceRecord]] = {}
    for record in state.slices if found else ():
        for place in places(record):
            residents.setdefault(place, []).append(record)
    unvisited = list(found.values())
    while unvisited:
        for place in places(unvisited.pop()):
            neighbours = [record for record in residents.pop(place, ()) if record.id not in found]
            found |= {record.id: record for record in neighbours}
            unvisited += neighbours
    return list(found.values())


def check_no_other_work(state: TableState, superseded: Iterable[SliceRecord]) -> None:
    """Refuse to go on while an interrupted load has rows to write, which could be among ours."""
    pending = state.unfinished - {record.id for record in superseded}
    for record in state.slices:
        if record.id in pending:
            raise StateError(
                f"an earlier load of {record.name} from {record.source} is not finished",
                f"table {state.journal.name}",
                "Run that command again first.",
            )
