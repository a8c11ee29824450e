"""`--select` and `--drop` narrow a verification to some of the columns that were loaded."""

from msgspec.structs import replace

from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.planfile.patterns import matching
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.settings import TableSettings


def _left_out(names: list[str], options: TableSettings) -> set[str]:
    patterns = (pattern for pattern, rule in options.rules.items() if rule.drop)
    dropped = {name for pattern in patterns for name in matching(pattern, names)}
    return dropped.union(name for name in names if options.select and name not in options.select)


def with_loaded_columns(request: TableRequest, options: TableSettings) -> TableRequest:
    """Plan every column that was loaded, so that the same rows are set aside as in the load."""
    loaded = [name for name, rule in request.earlier_rules.items() if not rule.drop]
    if not (left_out := _left_out(loaded, options)):
        return request
    settings = request.settings
    columns = {n: replace(rule, drop=None) if n in left_out else rule for n, rule in settings.rules.items()}
    select = tuple(dict.fromkeys([*loaded, *options.select])) if options.select else settings.select
    return request.with_settings(replace(settings, select=select, columns=columns))


def selected(load: TableLoad, names: list[str], options: TableSettings) -> list[str]:
    """Return those of the target's columns that the options leave. Rows that merge need all of their key."""
    if not load.request.earlier:
        return names
    left_out = _left_out([column.source for column in load.plan.columns if column.source], options)
    others = {column.name for column in load.plan.columns if column.source in left_out}
    return [name for name in names if name not in others or name in load.plan.design.merge_key]
