"""This builds the records of a run's source and plan, and checks that a later run continues the same job."""

import hashlib

import msgspec
import pyarrow as pa
from msgspec import structs

from ddbmigrate.connectors.source import Slice, Source, Watchable
from ddbmigrate.connectors.target import Target
from ddbmigrate.journal.records import SourceKey, SourceRecord
from ddbmigrate.journal.state import TableState, place_of
from ddbmigrate.mappings.errors import StateError, UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.inputs import Input
from ddbmigrate.pipeline.table_plan import TablePlan
from ddbmigrate.planfile.merging import merge
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.planning.spelling import spelled_out
from ddbmigrate.settings import DELETION_SETTINGS, TableSettings

REBUILD = "ddbmigrate verify --rebuild-journal"
_OTHER_MODES = """Say what should happen to it:
  --mode adopt      compares it with the source, shows what differs, and takes it over
  --mode append     adds the rows that it does not have yet
  --mode upsert     adds rows, and replaces those with the same key
  --mode overwrite  replaces the table once the new one is complete
  --as NAME         leaves it alone, and loads under another name"""


def source_records(
    request: TableRequest, state: TableState, plan: TablePlan
) -> dict[SourceKey, SourceRecord]:
    settings, units = spelled_out(request, plan), _duration_units(request)
    if request.earlier and request.earlier.settings:
        # Columns and decisions that only earlier rows needed still hold for those.
        settings = structs.replace(merge(request.earlier.settings, settings), name=settings.name)
    return {
        source.place: SourceRecord(
            structs.replace(without_deletions(settings), where=None),
            request.derived,
            source.source_types,
            request.options,
            slices_to_pin(source) if source.is_live else None,
            {**state.sources.get(source.place, SourceRecord()).marks, **source.table.marks},
            {column.name: units[column.source] for column in plan.columns if column.source in units},
            {**state.sources.get(source.place, SourceRecord()).skipped, **source.table.skipped},
        )
        for source in request.inputs
    }


def without_deletions(settings: TableSettings) -> TableSettings:
    """Leave out the decision on deleted rows, which the table's own record remembers."""
    return structs.replace(settings, **dict.fromkeys(DELETION_SETTINGS))


def request_digest(request: TableRequest) -> str:
    """Return a digest that is equal for two runs of one command on slices with the same fingerprints."""
    slices = [
        (source.key, [] if source.is_live else [(s.name, s.fingerprint) for s in source.table.slices])
        for source in request.inputs
    ]
    undecided = structs.replace(request.settings, accept=None, reject=None, max_rejects=None)
    return hashlib.sha256(msgspec.json.encode((undecided, request.options, slices))).hexdigest()


def slices_to_pin(source: Input) -> tuple[Slice, ...]:
    return tuple(replace(each, span=None) for each in source.table.slices)


def _duration_units(request: TableRequest) -> dict[str, str]:
    types = {name: variants[0].arrow_type for name, variants in request.columns().items()}
    return {name: kind.unit for name, kind in types.items() if pa.types.is_duration(kind)}


def check_units_agree(request: TableRequest, state: TableState, plan: TablePlan) -> None:
    """Refuse durations for an integer column that counts another unit."""
    units = _duration_units(request)
    for column in plan.columns:
        if column.source in units and column.type.family == "integer":
            unit = units[column.source]
            for recorded in state.sources.values():
                if (before := recorded.units.get(column.name, unit)) != unit:
                    problem = f"column {column.name} counts {before} in the table, and {unit} in this source"
                    raise UsageError(problem, f"table {request.name}", "Give the column the table's unit.")


def loaded_columns(request: TableRequest) -> set[str]:
    """Return the target's columns that earlier runs have filled from this source."""
    return {rule.name or name for name, rule in request.earlier_rules.items() if not rule.drop}


def check_has_keys(request: TableRequest, plan: TablePlan) -> None:
    """Refuse a source that has lost a column by which the table places its rows or tells them apart."""
    design = plan.design
    needed = loaded_columns(request).intersection([*design.partition_columns, *design.merge_key])
    for column in plan.columns if request.inputs[0].table.slices and not request.replaces else ():
        if column.content == "null" and column.name in needed:
            new = [c.source for c in plan.columns if request.fixed and c.name not in request.fixed.types]
            raise StateError(
                f"the source no longer has the column {column.name}, by which the table is"
                " partitioned or keyed",
                f"table {request.name}",
                f"If it was renamed, give --rename {new[0] if len(new) == 1 else 'NEW'}={column.name} once."
                " Otherwise restore it, or load into another table with --as.",
            )


def is_adopting(request: TableRequest, state: TableState) -> bool:
    """Tell whether this run takes over a table. Once it has, `--mode adopt` is like `create`."""
    is_ours = state.record and state.record.made_by_us and request.earlier and not state.moved
    return request.settings.mode == "adopt" and state.existing is not None and not is_ours


def _adds_to_earlier_rows(request: TableRequest, state: TableState) -> bool:
    """Tell whether a load adds rows of a live source to a table that has had some of it before."""
    is_load = request.mode in ("create", "append") and request.is_live and not request.is_syncing
    is_load &= not request.inputs[0].table.partition_column  # for those, only a sync lists new partitions
    if not (is_load and state.existing and request.earlier):
        return False
    return request.own_sources <= {r.source_key for r in state.slices} or _has_unrecorded_rows(state)


def _has_unrecorded_rows(state: TableState) -> bool:
    """Tell whether some of our rows are of no slice, as when an upsert has not yet read theirs again."""
    recorded = state.rows_of(state.slices)
    return any(scope.rows - scope.foreign > recorded[key] for key, scope in state.scopes.items())


def _has_unread_slices(request: TableRequest, state: TableState) -> bool:
    loaded = {(record.place, record.asked) for record in state.slices}
    return any(loaded.isdisjoint({(r.place, None), (r.place, r.where)}) for r in request.all_ranges())


def has_new_filter(request: TableRequest, state: TableState) -> bool:
    """Tell whether a live table grows by another filter, into which rows that it has may have changed."""
    if not _adds_to_earlier_rows(request, state):
        return False
    filters = {source.place: (None, source.where) for source in request.inputs}
    has_others = any(record.asked not in filters[record.source_key] for record in state.slices_of(filters))
    return has_others and _has_unread_slices(request, state)


def is_appending_again(request: TableRequest, state: TableState) -> bool:
    """Tell whether a load compares a live source's rows with those that the table has of it.

    Under a new filter, a large table first streams the slices that need no comparison.
    """
    if not _adds_to_earlier_rows(request, state):
        return False
    if has_new_filter(request, state):
        return request.has_streamed or not request.is_streamed
    if _has_unread_slices(request, state) and _has_unrecorded_rows(state):
        return True
    filters = {source.place: source.where for source in request.inputs}
    has_only_streamed = any(r.filter != r.asked == filters[r.source_key] for r in state.slices_of(filters))
    is_done = state.record is not None and state.record.phase == "done"
    return has_only_streamed or (request.mode == "append" and is_done)


def check_belongs(request: TableRequest, state: TableState, target: Target) -> None:
    """Refuse a table that is gone or altered, and in mode `create` one that this migration did not make."""
    record, existing = state.record, state.existing
    if existing is None:
        if record and record.was_made:
            problem = "the journal says that it was loaded, but it no longer exists"
            remedy = "Load it anew with `ddbmigrate load --restart`, for this table alone."
            raise StateError(problem, place_of(target, record.design), remedy)
        return
    where = place_of(target, existing)
    if record and record.phase == "removing":
        raise StateError("a restart was interrupted", where, "Run the command again with --restart.")
    if is_adopting(request, state):
        return
    if record and not {(c.name, c.type) for c in record.design.columns} <= set(existing.types.items()):
        problem = "its columns are not those that were loaded: someone altered or replaced it"
        remedy = "Load this table alone anew with --restart, or with --mode overwrite."
        raise StateError(problem, where, remedy)
    if request.mode != "create":
        return
    if record is None or not record.made_by_us:
        remedy = f"{_OTHER_MODES}\nIf this migration did make it and its journal is lost, run `{REBUILD}`."
        raise StateError("the table exists, and this migration did not make it", where, remedy)
    if request.earlier is None:
        raise _another_source(", ".join(dict.fromkeys(source for source, _ in state.sources)), where)


def _another_source(sources: str, where: str) -> StateError:
    return StateError(
        f"the table exists, and was loaded from another source ({sources})", where, _OTHER_MODES
    )


def check_marks(source: Source, recorded: SourceRecord | None, table: str) -> None:
    """Refuse slices whose values have changed through something that all share, such as a sym file."""
    if recorded and isinstance(source, Watchable) and (rewritten := source.rewritten(recorded.marks)):
        raise StateError(
            f"{rewritten[0]} was rewritten since the table was loaded, so its old rows now read differently",
            f"table {table}",
            "If that was a mistake, restore the file. Otherwise run `ddbmigrate verify --repair`.",
        )


def follow_moved_source(request: TableRequest, state: TableState) -> TableState:
    """Treat an unknown source as one that the journal knows, now under a new address.

    That is done where the table has no other source, or where these very slices were being loaded from the
    old address or have left values that only the target has. The rows must then bear it out.
    """
    recorded = [source for source, found in state.sources.items() if found.settings]
    unknown = [source for source in request.inputs if source.place not in recorded]
    absent = [source for source in recorded if source not in request.own_sources]
    if not (state.record and unknown and absent):
        return state
    new = unknown[0]
    rows = {each.name: each.rows for each in new.table.slices}
    at_stake = (r for r in state.slices if r.id in state.unfinished or r.details.kept_columns)
    old = next(
        (r.source_key for r in at_stake if rows.get(r.name, -1) == r.rows and r.source_key in absent), None
    )
    if len(absent) == 1 and request.mode == "create" and state.record.made_by_us:
        before, now = set(state.sources[absent[0]].source_types), set(new.source_types)
        old = absent[0] if before <= now or now <= before else old
    return state.with_source_moved(old, new.place) if old else state


def check_moved_rows(state: TableState, target: Target, matched: int, compared: int) -> None:
    """Refuse a source at a new address unless the table has most of the rows that were compared."""
    if state.moved and state.existing and any(state.written.values()) and 2 * matched <= compared:
        raise _another_source(state.moved[0][0], place_of(target, state.existing))
