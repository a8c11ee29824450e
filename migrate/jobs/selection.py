"""This makes a request for each chosen table, from the plan and the options."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.connectors.source import (
    Source,
    SourceTable,
)
from ddbmigrate.jobs.chosen_tables import ChosenTable, choose_tables, gone_note, gone_tables, table_settings
from ddbmigrate.jobs.describing import (
    describe_table,
    described_or_noted,
    reads_source_file,
    row_filter_text,
    wanted_partitions,
)
from ddbmigrate.mappings.errors import SourceError, UsageError
from ddbmigrate.mappings.records import replace as with_fields
from ddbmigrate.pipeline.inputs import Input
from ddbmigrate.pipeline.table_plan import SOURCE_FILE
from ddbmigrate.planfile.locations import errors_in_plan
from ddbmigrate.planfile.merging import adds_column, is_pattern, merge, settings_for
from ddbmigrate.planfile.patterns import for_columns, unmatched
from ddbmigrate.planning.expecting import is_without_types
from ddbmigrate.planning.request import TableRequest, rules_for
from ddbmigrate.rules import beyond_partition
from ddbmigrate.session import Session
from ddbmigrate.settings import ColumnSettings, TableSettings


def select_tables(
    session: Session, chosen: Sequence[ChosenTable] | None = None, *, as_recorded: bool = False
) -> tuple[list[TableRequest], list[str]]:
    """Open the tables, and return a request for each, with notes on what was left out."""
    is_whole_plan = chosen is None
    chosen = choose_tables(session, as_recorded=as_recorded) if chosen is None else chosen
    notes = [note for source in session.sources for note in source.notes]
    try:
        tables = {table.source_name: described_or_noted(session, table) for table in chosen}
    except SourceError as error:
        hint = "To go on without this table, choose the others with --table." if len(chosen) > 1 else None
        raise type(error)(
            error.problem, error.where, "\n".join(filter(None, (error.remedy, hint))) or None
        ) from None
    by_name = {t.source_name: _with_skipped_columns(session, t, tables[t.source_name]) for t in chosen}
    partition_columns = {table.partition_column for found in tables.values() for _, table in found}
    columns = (column.name for found in tables.values() for _, table in found for column in table.columns)
    known_columns = dict.fromkeys(
        [*columns, *(name for table in by_name.values() for name in table.former_columns)]
    )
    if is_whole_plan and not session.options.get("table"):
        gone = [n for n in gone_tables(session, by_name) if not session.access.excludes(n)]
        notes += map(gone_note, gone)
        if not gone:  # or the plan's rules may name the columns of those
            _check_shared_columns(session, known_columns)
        for pattern in unmatched(session.overrides.rules, list(known_columns)):
            raise unknown_name("column", pattern, known_columns)
    requests = []
    for name, described in tables.items():
        is_filtered = bool(by_name[name].settings.where)
        found = [(source, table) for source, table in described if table.slices or not is_filtered]
        if not found:
            notes += [f"{name} has no partition that the filter takes"] if described else []
            continue
        with errors_in_plan(session.plan_file, name):
            _check_columns(session.overrides, known_columns, None)
            request = _request_for(session, by_name[name], found, partition_columns)
        if not by_name[name].former_rules and is_without_types(request):
            notes.append(f"{name} has no rows yet, so its table is made once it has")
        elif request.chosen_columns() or len(tables) == 1:
            requests.append(request)
        else:
            notes.append(f"{name} is left out: it has none of the chosen columns")
    _check_distinct(requests)
    if not requests and len(damage := session.all_damage()) == 1:
        raise SourceError(damage[0].problem, damage[0].where, damage[0].remedy)
    return requests, notes


def _with_skipped_columns(
    session: Session, chosen: ChosenTable, found: list[tuple[Source, SourceTable]]
) -> ChosenTable:
    """Let rules name a column that only the partitions which the filter skips have."""
    settings = chosen.settings
    named = {name for name, rule in settings.rules.items() if _needs_column(name, rule)}.union(
        settings.select or ()
    )
    known = {column.name for _, table in found for column in table.columns}.union(chosen.former_columns)
    if named <= known or not (settings.where and any(table.partition_column for _, table in found)):
        return chosen
    whole = describe_table(session, with_fields(chosen, settings=replace(settings, where=None)))
    return with_fields(
        chosen, former_columns=(*known, *(column.name for _, table in whole for column in table.columns))
    )


def _request_for(
    session: Session,
    chosen: ChosenTable,
    found: list[tuple[Source, SourceTable]],
    partition_columns: set[str | None],
) -> TableRequest:
    name = chosen.source_name
    names = list(dict.fromkeys(column.name for _, table in found for column in table.columns))
    planned = settings_for(session.plan, name, names) or TableSettings()
    _check_columns(planned, [*names, *chosen.former_columns], f"table {name}")
    settings = for_columns(
        table_settings(session, name, names), [c for _, table in found for c in table.columns]
    )
    if not chosen.former_rules:
        _check_new_rules(session, name, settings, names)
    if SOURCE_FILE in names and reads_source_file(settings):  # it is stored as any table's is
        settings = merge(TableSettings(columns={SOURCE_FILE: ColumnSettings(drop=True)}), settings)
    notes = [note for _, table in found for note in table.notes]
    where = settings.where
    added = [name for name, column in settings.rules.items() if adds_column(column)]
    for other in sorted(filter(None, partition_columns - {*names, *added})):
        if where and (rest := beyond_partition(where, other)) != beyond_partition(where, None):
            notes.append(f"it has no column {other}, so the filter on that column does not apply to it")
            where = rest
    inputs = [
        Input(
            source,
            session.key_of(source),
            table,
            rules_for(table, settings),
            where and row_filter_text(where, table, chosen.settings),
            wanted=wanted_partitions(chosen.settings),
        )
        for source, table in found
    ]
    request = TableRequest(
        name,
        settings.name or chosen.name,
        settings,
        inputs,
        where,
        session.public_options,
        session.plan_file,
        tuple(notes),
        session.plan.exclude or (),
    ).with_settings(settings)
    return with_fields(request, ranges=request.all_ranges())


def _check_columns(settings: TableSettings, known: Collection[str], where: str | None) -> None:
    columns = settings.rules
    added = [name for name in columns if adds_column(columns[name])]
    for name in [*(name for name in columns if not is_pattern(name)), *(settings.select or ())]:
        if name not in known and name not in added:
            raise unknown_name("column", name, dict.fromkeys([*known, *added]), where)


def _needs_column(name: str, rule: ColumnSettings) -> bool:
    return not (adds_column(rule) or is_pattern(name))


def _check_new_rules(session: Session, name: str, settings: TableSettings, columns: list[str]) -> None:
    """Refuse rules for a new table that would do nothing, or the opposite of what is meant."""
    own = (session.plan.tables or {}).get(name, TableSettings()).rules
    for pattern in unmatched(own, columns):
        raise unknown_name("column", pattern, columns, f"table {name}")
    for column, rule in settings.rules.items():
        if (rule.integer or "").startswith("epoch") and rule.timezone not in (None, "UTC"):
            raise UsageError(
                "an epoch counts from 1970 in UTC, and so is in no zone",
                f"{name}.{column}",
                f"To store its times as in {rule.timezone}, give to_timezone (--to-timezone) instead.",
            )


def _check_shared_columns(session: Session, known: Collection[str]) -> None:
    """Refuse a rule for many tables if none of them has its column."""
    plan = session.plan
    entries: dict[tuple[str, ...], TableSettings] = {
        ("tables", name): entry for name, entry in (plan.tables or {}).items()
    }
    added = [n for entry in entries.values() for n, rule in entry.rules.items() if adds_column(rule)]
    for keys, entry in {("defaults",): plan.defaults or TableSettings(), **entries}.items():
        for name, rule in entry.rules.items():
            if name not in known and name not in added and _needs_column(name, rule) and session.plan_file:
                place = session.plan_file.place_of([*keys, "columns", name])
                raise unknown_name("column", name, known, place)


def _check_distinct(requests: list[TableRequest]) -> None:
    first: dict[str, TableRequest] = {}
    for request in requests:
        if (other := first.setdefault(request.name.lower(), request)) is not request:
            problem = (
                f"{other.source_name} and {request.source_name} would both become the table {request.name}"
            )
            raise UsageError(problem, remedy="Give each a `name` of its own in the plan.")
