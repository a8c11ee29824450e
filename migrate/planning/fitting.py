"""These steps fit a request to the table that exists, and to the rules of earlier runs."""

from msgspec import structs

from ddbmigrate.connectors.source import Snapshotting
from ddbmigrate.journal.records import SourceRecord
from ddbmigrate.journal.state import TableState
from ddbmigrate.mappings.design import TableDesign
from ddbmigrate.mappings.errors import StateError, UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.type_rule import is_only_resized
from ddbmigrate.mappings.units import listed
from ddbmigrate.pipeline.copies import Copies
from ddbmigrate.pipeline.executor import Executor
from ddbmigrate.pipeline.inputs import Input
from ddbmigrate.planfile.merging import merge
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.planning.spelling import LAYOUT_SETTINGS
from ddbmigrate.settings import TableSettings


def fit_to_existing(request: TableRequest, state: TableState) -> tuple[TableRequest, TableState]:
    """Make planning follow the table that exists, and how earlier runs mapped this source."""
    record, design = state.record, state.existing
    if design and design.iotany and record and design.iotany in record.design.types:
        design = design.with_types({design.iotany: record.design.types[design.iotany]})
    design = design and _with_key(request, design, request.settings.primary_key)
    recorded = {
        source: found.settings for source, found in state.sources.items() if record and found.settings
    }
    earlier = next((state.sources[source] for source in recorded if source in request.own_sources), None)
    keys = [settings.primary_key for settings in recorded.values() if settings.primary_key]
    request = replace(
        request,
        fixed=design or (record.design if record else None),
        may_add_columns=bool(record and record.made_by_us),
        earlier=earlier,
        recorded_key=min(keys, key=len, default=()),
    )
    if earlier and earlier.derived:
        derived = TableSettings(columns={name: request.earlier_rules[name] for name in earlier.derived})
        request = replace(request, derived=earlier.derived).with_settings(merge(derived, request.settings))
    return request, replace(state, existing=design)


def _with_key(request: TableRequest, design: TableDesign, asked: tuple[str, ...] | None) -> TableDesign:
    """Give a PKEY table whose server does not show its key the one that the user names."""
    if design.scheme.engine != "PKEY" or design.primary_key:
        return design
    where = f"table {request.name}"
    if not asked:
        problem = "the server does not show this PKEY table's key, so merged rows cannot be told from lost"
        raise UsageError(
            problem, where, "Name its columns with --primary-key, or with `primary_key` in the plan."
        )
    if unknown := [name for name in asked if name not in design.names]:
        raise UsageError(f"the primary key names {unknown[0]}, which the table lacks", where)
    return replace(design, primary_key=tuple(dict.fromkeys([*asked, *design.partition_columns])))


def keep_design_of(request: TableRequest, old: TableDesign) -> TableRequest:
    """Have an overwrite keep someone's own design, if the columns are the same and the plan has no other."""
    names = {(request.settings.rule_for(name).name or name).lower() for name in request.chosen_columns()}
    asks_for_design = any(getattr(request.settings, name) is not None for name in LAYOUT_SETTINGS)
    retypes = any(rule.type for rule in request.settings.rules.values())
    if request.fixed or asks_for_design or retypes or names != {name.lower() for name in old.names}:
        return request
    return replace(request, fixed=_with_key(request, old, None))


def inherit_rules(request: TableRequest) -> TableRequest:
    """Let a load's rules and decisions hold for its verification and its sync without being given again."""
    if not (request.earlier and (earlier := request.earlier.settings)):
        return request
    columns = {name: structs.replace(rule, type=None) for name, rule in earlier.rules.items()}
    for name in set(request.settings.select or ()) & columns.keys():  # so that it is not silently left out
        columns[name] = structs.replace(columns[name], drop=None)
    mode = None if earlier.mode in ("overwrite", "adopt") else earlier.mode
    inherited = TableSettings(
        mode=mode, select=earlier.select, columns=columns, accept=earlier.accept, reject=earlier.reject
    )
    return request.with_settings(merge(inherited, request.settings))


def with_copies(executor: Executor, request: TableRequest, state: TableState) -> TableRequest:
    """Say where slices that cannot be read twice are kept: beside the table's spill files."""
    folder, is_durable = state.journal.folder / "copies", state.journal.is_durable

    def with_folder(source: Input) -> Input:
        # A copy from a snapshot is of no use to a later run, which has another.
        outlasts = is_durable and not isinstance(source.source, Snapshotting)
        copies = Copies(folder, outlasts, executor.allowance)
        return source if source.is_streamed else replace(source, copies=copies)

    return request.with_inputs(with_folder)


def with_pinned_slices(request: TableRequest, state: TableState) -> TableRequest:
    """Give a live source the first run's slices, since it would be cut differently each time."""

    def pinned(source: Input) -> Input:
        stored = state.sources.get(source.place)
        if not (source.is_live and stored):
            return source
        if state.record and not request.replaces_rows:
            _check_columns(request, source, stored)
        if stored.slices is None:
            return source
        return replace(source, table=replace(source.table, slices=stored.slices))

    return request.with_inputs(pinned)


def _check_columns(request: TableRequest, source: Input, stored: SourceRecord) -> None:
    """Refuse a live source in which a column has another type now. Only a sync may add or lose columns."""
    types, where = source.source_types, f"table {request.name}"
    rules = stored.settings.rules if stored.settings else {}
    left_out = [name for name, rule in rules.items() if rule.drop]
    for name, old in stored.source_types.items():
        if name in types and name not in left_out and not is_only_resized(old, types[name]):
            raise StateError(
                f"in the source, column {name} is {types[name]}, and was {old}",
                where,
                f"Undo the change in the source, or run `ddbmigrate load --table {request.source_name}"
                f" {'--restart' if request.where else '--mode overwrite'}`.\nGive that load the"
                " first one's filter and rules again"
                f"{f', which left out {listed(left_out)}' if left_out else ''}.\n"
                "To keep the present table, with any rows that the source no longer has, load into"
                " another with --as.",
            )
    changed = sorted(stored.source_types.keys() ^ types.keys())
    if changed and stored.source_types and not request.is_syncing:
        problem = f"the source's columns have changed since it was loaded: {', '.join(changed)}"
        raise StateError(problem, where, "Run `ddbmigrate sync`, which follows such changes.")
