"""What DolphinDB would refuse, or drop without a word. Both targets run these checks before they write."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import pyarrow as pa

from ddbmigrate.mappings.design import Key, Level, Scheme, Scope, TableDesign
from ddbmigrate.mappings.errors import TargetError, UsageError
from ddbmigrate.mappings.names import is_legal, legal_name
from ddbmigrate.mappings.partitions import all_have_keys, distinct_keys, is_finer, key_text
from ddbmigrate.mappings.types import DdbType

_SCHEME_TYPES = {"CHAR", "SHORT", "INT", "DATE", "MONTH", "TIME", "MINUTE", "SECOND", "SYMBOL", "STRING"}
_SCHEME_TYPES |= {"DATETIME", "DATEHOUR"}
_HASH_TYPES = _SCHEME_TYPES | {"LONG", "UUID", "IPADDR", "INT128"}
_FINE_TIMES = {"TIME", "TIMESTAMP", "NANOTIME", "NANOTIMESTAMP"}
_SORTED_FAMILIES = ("integer", "instant", "clock", "text", "decimal")
_DROPPED_FROM_PATHS = str.maketrans("", "", ".:")
_IOTANY_FAMILIES = ("bool", "integer", "float", "text")


def _scheme_types(level: Level) -> set[str]:
    return _HASH_TYPES if level.kind == "HASH" else _SCHEME_TYPES


def can_partition(column_type: DdbType, level: Level) -> bool:
    if column_type.is_array or level.type.name not in _scheme_types(level):
        return False
    if column_type.family in ("instant", "clock"):
        return is_finer(column_type, level.type)
    return column_type == level.type or column_type.family == level.type.family == "text"


def _can_sort(column_type: DdbType) -> bool:
    return not column_type.is_array and column_type.family in _SORTED_FAMILIES


def can_be_sort_key(column_type: DdbType) -> bool:
    return _can_sort(column_type) and column_type.name not in _FINE_TIMES


def can_be_primary_key(column_type: DdbType) -> bool:
    return not column_type.is_array and column_type.family not in ("float", "blob")


def can_compress(column_type: DdbType, method: str) -> bool:
    if method == "delta":
        numeric = column_type.family in ("integer", "decimal", "instant", "clock")
        return numeric and not column_type.is_array and column_type.name != "CHAR"
    return method in ("lz4", "zstd") or (method == "chimp" and str(column_type) == "DOUBLE")


def delta_may_overflow(design: TableDesign, name: str) -> bool:
    """Where two steps of a column differ by more than 64 bits hold, delta compression stores NULL."""
    levels = dict(zip(design.partition_columns, design.levels, strict=False))
    is_confined = name in levels and levels[name].kind == "VALUE"
    return str(design.type_of(name)) in ("LONG", "NANOTIMESTAMP") and not is_confined


def check_design(design: TableDesign) -> None:
    """Raise `UsageError` where DolphinDB could not create this table."""
    for check in (_name_problems, _partition_problems, _engine_problems, _sort_problems):
        for problem in check(design):
            raise UsageError(problem, f"table {design.name}", "Change it in the plan, or by the options.")


def _name_problems(design: TableDesign) -> Iterator[str]:
    for name in (design.name, *design.names):
        if not is_legal(name):
            yield f"{name!r} is not a name that DolphinDB takes; {legal_name(name)!r} would be"
    if not design.columns:
        yield "it has no columns"
    seen: set[str] = set()
    for name in design.names:
        if name.lower() in seen:
            yield f"two columns are named {name!r}; DolphinDB ignores letter case"
        seen.add(name.lower())
    iotany = [design.iotany] if design.iotany else []
    for name in (
        *design.partition_columns,
        *design.sort_columns,
        *design.primary_key,
        *iotany,
        *design.compression,
    ):
        if name not in design.types:
            yield f"{name!r} is not among its columns ({', '.join(design.names)})"


def _partition_problems(design: TableDesign) -> Iterator[str]:
    columns = design.partition_columns
    if not len(design.levels) == len(columns) == len(set(columns)) <= 3:
        yield "it needs one to three partition levels, each on a column of its own"
    for name, level in zip(design.partition_columns, design.levels, strict=True):
        if not can_partition(design.type_of(name), level):
            takes = ", ".join(sorted(_scheme_types(level)))
            problem = f"{name} is {design.type_of(name)}, which cannot go under {level.kind} of {level.type}"
            yield f"{problem}; {level.kind} takes {takes}"
        if level.kind == "HASH" and level.buckets < 1:
            yield f"the HASH level on {name} needs `buckets`"
        rising = all(low < high for low, high in pairwise(level.values))  # type: ignore[operator]
        if level.kind == "RANGE" and (len(level.values) < 2 or not rising):
            yield f"the RANGE level on {name} needs two or more rising `bounds`"
        members = [member for group in level.lists for member in group]
        if level.kind == "LIST" and (not members or len(set(members)) < len(members)):
            yield f"the LIST level on {name} needs `lists` that share no value"


def _engine_problems(design: TableDesign) -> Iterator[str]:
    engine = design.scheme.engine
    for column in design.columns:
        if engine == "OLAP" and (column.type.is_array or column.type.family == "blob"):
            yield f"OLAP cannot store {column.name}, which is {column.type}; TSDB can"
        if not can_compress(column.type, design.compression.get(column.name, "lz4")):
            yield f"{design.compression[column.name]} cannot compress {column.name}, which is {column.type}"
        if column.name in design.primary_key and not can_be_primary_key(column.type):
            yield f"{column.name} is {column.type}, which cannot be in a primary key"
    if engine == "PKEY" and not (design.primary_key and {*design.partition_columns} <= {*design.primary_key}):
        yield "PKEY needs a `primary_key` that holds every partition column"
    if design.primary_key and engine not in ("PKEY", "STREAM"):
        yield f"{engine} takes no `primary_key`; PKEY does"
    if engine != "IOTDB" and (design.iotany or design.latest_key_cache):
        yield "`iotany` and `latest_key_cache` need the IOTDB engine"
    if engine == "IOTDB":
        if len(design.levels) < 2 or design.levels[-1].type.family != "instant":
            yield "IOTDB needs two or three partition levels, with time as the last"
        if len(design.sort_columns) < 2 or not design.latest_key_cache:
            yield "IOTDB needs `latest_key_cache`, and two or more `sort_columns`"
        if design.keep_duplicates == "FIRST":
            yield "IOTDB takes `keep_duplicates` ALL or LAST"
        value_type = design.type_of(design.iotany) if design.iotany else None
        if value_type and (value_type.is_array or value_type.family not in _IOTANY_FAMILIES):
            yield f"IOTANY cannot hold {value_type}"


def _sort_problems(design: TableDesign) -> Iterator[str]:
    engine = design.scheme.engine
    if engine not in ("TSDB", "IOTDB"):
        if design.sort_columns or design.keep_duplicates != "ALL":
            yield f"{engine} takes no `sort_columns` or `keep_duplicates`; TSDB does"
        return
    if not design.sort_columns:
        yield f"{engine} needs `sort_columns`"
    sort_key = design.sort_columns[:-1] or design.sort_columns
    for name in design.sort_columns:
        column_type = design.type_of(name)
        if not _can_sort(column_type) or (engine == "IOTDB" and column_type.family == "decimal"):
            yield f"{name} is {column_type}, which cannot be a sort column"
        if name in sort_key and not can_be_sort_key(column_type):
            yield f"{name} is {column_type}, which can only be the last of several sort columns"
        if name not in sort_key and column_type.family not in ("integer", "instant", "clock"):
            yield f"the last sort column must be a time or an integer, and {name} is {column_type}"
    if design.sort_key_buckets and len(design.sort_key_buckets) != len(sort_key):
        yield f"`sort_key_buckets` needs one number for each of {', '.join(sort_key)}"


def path_clash(values: Iterable[Key], present: Iterable[Key] = ()) -> str | None:
    """Say why these text values cannot each have a VALUE partition beside those present, or return None.

    A value becomes a folder's name, from which the server by default drops every `.` and `:`.
    """
    present = set(present)
    owners = {str(value).translate(_DROPPED_FROM_PATHS): value for value in present}
    for value in sorted(set(values) - present, key=str):
        folder = str(value).translate(_DROPPED_FROM_PATHS)
        if not folder or "/" in folder:
            return f"{value!r} cannot name a partition's folder"
        if owners.setdefault(folder, value) != value:
            return f"{owners[folder]!r} and {value!r} would share a folder, whose name drops . and :"
    return None


def check_database_takes(scheme: Scheme, design: TableDesign) -> None:
    if scheme.engine != design.scheme.engine or not scheme.has_levels(design.levels):
        raise TargetError(
            "its database already has another engine or partition scheme",
            f"table {design.name}",
            "Give the table a `database_suffix` in the plan, or load into a new target.",
        )


def check_rows(design: TableDesign, scope: Scope, rows: pa.RecordBatch) -> None:
    """Raise `TargetError` unless the rows have the table's exact columns and its partitions take them all."""
    where = f"table {design.name}"
    if rows.schema.names != design.names or rows.schema.types != [c.type.arrow for c in design.columns]:
        raise TargetError("the batch does not have the table's columns and types, in order", where)
    for number, level in enumerate(design.levels):
        name = design.partition_columns[number]
        takes_any_key = level.kind != "VALUE" and (number != scope.level or scope.key is None)
        if takes_any_key and all_have_keys(rows, design, number):
            continue
        for key in distinct_keys(rows, design, number):
            if key is None:
                raise TargetError(f"no partition takes some values of {name}, so rows would be lost", where)
            if level.kind == "VALUE" and key not in level.values:
                raise TargetError(f"partition {key_text(level, key)} of {name} does not exist yet", where)
            if number == scope.level and scope.key not in (None, key):
                raise TargetError(f"the batch has rows of {key_text(level, key)}, outside its scope", where)
