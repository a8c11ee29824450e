"""Column rules that are given by pattern or by type are spelled out here for a table's columns."""

import re
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import reduce

from msgspec.structs import replace

from ddbmigrate.connectors.embedded_sql import quote_name
from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.planfile.merging import is_pattern, merge_column
from ddbmigrate.settings import ColumnSettings, TableSettings

_RANGE = re.compile(r"\{([0-9]{1,4})\.\.([0-9]{1,4})\}")
_OWN_COLUMN = "{column}"


def matching(pattern: str, names: Collection[str]) -> list[str]:
    """Return the names that a wildcard or a range such as `bid{1..10}` stands for, with 2 before 10."""
    if pattern in names or not is_pattern(pattern):
        return [pattern] if pattern in names else []
    if _RANGE.search(pattern):
        return [name for each in _expand_range(pattern) for name in matching(each, names)]
    found = (name for name in names if fnmatchcase(name, pattern))
    return sorted(found, key=lambda name: re.sub(r"[0-9]+", lambda number: number[0].zfill(20), name))


def _expand_range(pattern: str) -> list[str]:
    """Return `bid1`, `bid2` and `bid3` for `bid{1..3}`. `{01..10}` keeps two digits."""
    ranges = list(_RANGE.finditer(pattern))
    if len(ranges) > 1:
        raise UsageError("a pattern may have one range of numbers", pattern)
    if not ranges:
        return [pattern]
    (first, last), (start, end) = ranges[0].groups(), ranges[0].span()
    step, digits = 1 if int(first) <= int(last) else -1, len(first) if first.startswith("0") else 1
    return [
        f"{pattern[:start]}{n:0{digits}}{pattern[end:]}" for n in range(int(first), int(last) + step, step)
    ]


def for_columns(settings: TableSettings, columns: Sequence[SourceColumn]) -> TableSettings:
    """Give each column the rules of its type, then those of each pattern that it matches, then its own."""
    names = dict.fromkeys(column.name for column in columns)
    given = settings.rules
    own = {name: rule for name, rule in given.items() if name in names or not is_pattern(name)}
    shared: dict[str, list[ColumnSettings]] = {}
    for kind, rule in (settings.columns_of_type or {}).items():
        for name in dict.fromkeys(column.name for column in columns if _is_of_type(column, kind)):
            shared.setdefault(name, []).append(_for_one(rule, name, kind))
    for pattern in (pattern for pattern in given if pattern not in own):
        for name in matching(pattern, names):
            shared.setdefault(name, []).append(_for_one(given[pattern], name, pattern))
    for name, rule in own.items():
        if rule.gather:
            own[name] = replace(rule, gather=_gathered(rule.gather, [*names, *own], name))
            for part in own[name].gather or ():
                shared.setdefault(part, []).insert(0, ColumnSettings(drop=True))
    if not shared and len(own) == len(given):
        return replace(settings, columns_of_type=None)
    merged = {
        name: reduce(merge_column, [*rules, own.get(name, ColumnSettings())])
        for name, rules in shared.items()
    }
    return replace(settings, columns=own | merged, columns_of_type=None)


def _is_of_type(column: SourceColumn, kind: str) -> bool:
    """Tell whether a column has this type, by the source's name for it or by the target's."""
    spellings = (column.rule.source, str(column.rule.target), column.rule.target.name)
    return any(kind.lower() == name or fnmatchcase(name, kind.lower()) for name in map(str.lower, spellings))


def _for_one(rule: ColumnSettings, name: str, key: str) -> ColumnSettings:
    if rule.name or rule.gather:
        raise UsageError("a rule for many columns cannot have `name` or `gather`", f"column {key}")
    expression = rule.expression and rule.expression.replace(_OWN_COLUMN, quote_name(name))
    return replace(rule, expression=expression)


def _gathered(items: Sequence[str], names: Sequence[str], column: str) -> tuple[str, ...]:
    """List the columns that a `gather` rule names.

    A range names each of its columns, so that a missing one is an error and shifts no other.
    """
    others = dict.fromkeys(name for name in names if name != column and not is_pattern(name))
    return tuple(
        name
        for item in items
        for each in ([item] if item in names else _expand_range(item))
        for name in matching(each, others) or [each]
    )


def unmatched(given: Mapping[str, ColumnSettings], names: Collection[str]) -> list[str]:
    """Return the patterns among these rules that no column matches."""
    return [key for key in given if is_pattern(key) and not matching(key, names)]
