"""A table's settings are merged from a plan's defaults, its wildcards and the table's own entry."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from functools import reduce
from typing import Any, TypeVar

from msgspec.structs import asdict, replace

from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.settings import ColumnSettings, PlanSettings, TableSettings

Kinds = tuple[Kind, ...]
Rules = dict[str, ColumnSettings]
Settings = TypeVar("Settings", TableSettings, ColumnSettings)

# A column takes one rule of each group.
RIVAL_RULES = (("value", "expression", "gather"), ("format", "integer", "split"))


def settings_for(
    plan: PlanSettings, table: str, columns: Collection[str] | None = None
) -> TableSettings | None:
    """Return a table's merged settings, or None if the plan leaves the table out.

    Given the table's `columns`, rules for others are dropped, unless its own entry names them.
    """
    entries = plan.tables or {}
    own = entries.get(table)
    matching = [
        entry for pattern, entry in entries.items() if pattern != table and fnmatchcase(table, pattern)
    ]
    if plan.tables is not None and own is None and not matching:
        return None
    own = own or TableSettings()
    merged = reduce(merge, [*matching, own], plan.defaults or TableSettings())
    if columns is None or merged.columns is None:
        return merged
    kept = {
        name: rules
        for name, rules in merged.columns.items()
        if name in columns or name in own.rules or is_pattern(name) or adds_column(rules)
    }
    return replace(merged, columns=kept)


def is_pattern(name: str) -> bool:
    """Tell whether a column's key could stand for several. One that names a column of the table does not."""
    return re.search(r"[*?]|\[.+\]|\{[0-9]+\.\.[0-9]+\}", name) is not None


def adds_column(settings: ColumnSettings | None) -> bool:
    return settings is not None and any(getattr(settings, rule) is not None for rule in RIVAL_RULES[0])


def merge(base: TableSettings, over: TableSettings) -> TableSettings:
    """Merge settings so that `over` wins, field by field and column by column. Decisions add up."""
    if over.mirror_deletions or over.keep_deleted:
        base = replace(base, mirror_deletions=None, keep_deleted=None)
    return replace(
        _overlaid(base, over),
        columns=_merged_rules(base.columns, over.columns),
        columns_of_type=_merged_rules(base.columns_of_type, over.columns_of_type),
    )


def _merged_rules(base: Rules | None, over: Rules | None) -> Rules | None:
    if base is None or over is None:
        return over if base is None else base
    return base | over | {name: merge_column(base[name], over[name]) for name in over if name in base}


def merge_column(base: ColumnSettings, over: ColumnSettings) -> ColumnSettings:
    for rivals in RIVAL_RULES:
        if any(getattr(over, rule) is not None for rule in rivals):
            base = replace(base, **dict.fromkeys(rivals))
    return _overlaid(base, over)


def _overlaid(base: Settings, over: Settings) -> Settings:
    changes: dict[str, Any] = {name: value for name, value in asdict(over).items() if value is not None}
    if base.accept:
        changes["accept"] = _added_up(base.accept, over.accept, over.reject)
    if base.reject:
        changes["reject"] = _added_up(base.reject, over.reject, over.accept)
    return replace(base, **changes)


def _added_up(earlier: Kinds, later: Kinds | None, overruled: Kinds | None) -> Kinds:
    kept = [kind for kind in earlier if kind not in (overruled or ())]
    return tuple(dict.fromkeys([*kept, *(later or ())]))
