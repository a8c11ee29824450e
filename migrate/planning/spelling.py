"""A finished plan is spelt out as settings here, and later settings are checked against it."""

from msgspec.structs import replace

from ddbmigrate.mappings.design import Level, TableDesign
from ddbmigrate.mappings.partitions import value_text
from ddbmigrate.pipeline.table_plan import TablePlan
from ddbmigrate.planfile.merging import adds_column, merge
from ddbmigrate.planning.columns import changed_plan
from ddbmigrate.planning.levels import YEAR, is_yearly
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.settings import VALUE_RULES, LevelSettings, TableSettings

LAYOUT_SETTINGS = (
    "engine",
    "partition",
    "sort_columns",
    "sort_key_buckets",
    "keep_duplicates",
    "primary_key",
    "iotany",
    "latest_key_cache",
)


def _level_settings(column: str, level: Level) -> LevelSettings:
    def spelled(value: int | str) -> int | str:
        return value if level.type.family == "integer" else value_text(value, level.type)

    if is_yearly(level):
        return LevelSettings("RANGE", column, YEAR)
    return LevelSettings(
        level.kind,
        column,
        str(level.type) if level.type.family in ("instant", "clock") else None,
        tuple(map(spelled, level.values)) if level.kind == "RANGE" else None,
        tuple(tuple(map(spelled, group)) for group in level.lists) or None,
        level.buckets or None,
    )


def layout_settings(design: TableDesign) -> TableSettings:
    engine = design.scheme.engine
    if engine == "MEMORY" or engine == "STREAM":
        return TableSettings(primary_key=design.primary_key or None)
    return TableSettings(
        engine=engine,
        partition=tuple(map(_level_settings, design.partition_columns, design.levels)),
        sort_columns=design.sort_columns or None,
        sort_key_buckets=design.sort_key_buckets or None,
        keep_duplicates=design.keep_duplicates if design.sort_columns else None,
        primary_key=design.primary_key or None,
        iotany=design.iotany,
        latest_key_cache=design.latest_key_cache if engine == "IOTDB" else None,
    )


def spelled_out(request: TableRequest, plan: TablePlan) -> TableSettings:
    """Return settings that give this very plan again, whatever the data is by then."""
    planned = {column.source: column for column in plan.columns}
    columns = {}
    for source in request.columns():
        own = plan.settings.rule_for(source)
        if (column := planned.get(source)) is None:
            columns[source] = replace(own, drop=True)
            continue
        columns[source] = replace(
            own,
            name=column.name if column.name != source else None,
            type=str(column.type),
            empty_is_null=column.empty_is_null or None,
            compression=plan.design.compression.get(column.name),
        )
    contents = {column.content for column in plan.columns}
    return replace(
        merge(plan.settings, layout_settings(plan.design)),
        name=request.name if request.name != request.source_name else None,
        columns=columns,
        primary_key=plan.row_key if plan.has_moving_keys else plan.design.primary_key or None,
        database_suffix=plan.design.database or None,
        source_row=True if "source_row" in contents else plan.settings.source_row,
        source_file=True if "source_file" in contents else plan.settings.source_file,
    )


def check_layout_agrees(request: TableRequest, design: TableDesign) -> None:
    """Refuse a plan whose engine, keys or partitions are not those of the table that exists."""
    real = layout_settings(design)
    for name in LAYOUT_SETTINGS:
        asked, actual = getattr(request.settings, name), getattr(real, name)
        if name == "partition" and asked and actual and len(asked) == len(actual):
            agrees = all(map(_level_agrees, asked, actual))
        elif name == "primary_key" and asked:
            agrees = {*asked, *design.partition_columns} == {*design.merge_key, *design.partition_columns}
        else:
            agrees = asked is None or (asked or None) == (actual or None)
        if not agrees:
            raise changed_plan(request, f"the plan's `{name}` is not the table's")


def _level_agrees(asked: LevelSettings, actual: LevelSettings) -> bool:
    if actual.type == YEAR and (asked.type or "").upper() != YEAR:  # The plan lists the Januaries itself.
        actual = replace(actual, type="MONTH", bounds=asked.bounds)
    return (
        (asked.kind, asked.column) == (actual.kind, actual.column)
        and asked.buckets in (None, actual.buckets)
        and (asked.type is None or actual.type is None or asked.type.upper() == actual.type)
        and len(asked.bounds or ()) <= len(actual.bounds or ())
    )


def check_rules_agree(request: TableRequest, settings: TableSettings) -> None:
    """Refuse rules that differ from an earlier run's, since one column would then mean two things."""
    earlier = request.earlier
    if not (earlier and earlier.settings):
        return
    changed = {name for name, _ in earlier.options.items() ^ request.options.items()}
    if changed.difference(*(source.table.locating_options for source in request.inputs)):
        raise changed_plan(request, f"the reader's options were {earlier.options or 'none'}")
    before, after = earlier.settings.rules, settings.rules
    for name in dict.fromkeys([*before, *after]):
        old, new = before.get(name), after.get(name)
        if old is None or new is None:
            # A source may gain or lack a column; only the plan adds one by a rule.
            if adds_column(old or new):
                raise changed_plan(request, f"column {name} was {'added by a rule' if old else 'not there'}")
            continue
        for setting in ("drop", "name", *VALUE_RULES):
            if (was := getattr(old, setting)) != getattr(new, setting):
                shown = "not set" if was is None else was
                raise changed_plan(request, f"`{setting}` of column {name} was {shown}")
