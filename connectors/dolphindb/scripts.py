"""The closed list of calls that ddbmigrate makes. Each cites the page of DolphinDB's manual that defines it.

A function's page has the function's name. `path` is a database's `dfs://` path, or "" for a shared table.
A script that would return a handle ends in `true`, because the manual does not say how a handle is sent.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ddbmigrate.connectors.dolphindb.literals import (
    column,
    identifier,
    is_reserved,
    text,
    texts,
    value,
    values,
    vector,
)
from ddbmigrate.connectors.scope_bounds import scope_bounds, stored_range
from ddbmigrate.mappings.design import Column, Key, Level, Scheme, Scope, TableDesign
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import SYMBOL

BATCH = "mig_b"  # the variable that holds an upload; as a script, it returns the upload
GUARD = "MIG_GUARD"
ADD_VALUES = "addValuePartitions"
GROUP_KEY, GROUP_ROWS = "mig_k", "mig_n"
RECORDS = "ddbmigrate_journal"  # our own table in each database
LOCK_PREFIX = "ddbmigrate_lock_"  # of our own shared tables
RECORD, LOCK = "mig_record", "mig_lock"  # the variables that hold their uploads
PROBE = "mig_probe"  # holds what is sent to try the link
READ_PROBE = f"select * from {PROBE}"
_VARIABLES = re.compile(rf"{PROBE}|{RECORD}|{LOCK}|mig_n|mig_[123]|mig_[abt]\d*")

# Functions called with arguments, so that no secret is ever script text. Manual: login, createUser.
SCRAM_FIRST, SCRAM_FINAL = "scramClientFirst", "scramClientFinal"
PUBLIC_KEY, LOGIN = "getDynamicPublicKey", "login"

# Each is the function's whole call, as on its page.
VERSION = "version()"
NODE_TYPE = "getNodeType()"
NODE_ALIAS = "getNodeAlias()"
SESSION_AND_USER = "getCurrentSessionAndUser()"
SETTINGS = "getConfig()"
LICENCE = "license()"
RIGHTS = "getUserAccess()"
JOBS = "getConsoleJobs()"
VARIABLES = "objs(true)"
CLUSTER_VARIABLES = "pnodeRun(objs{true})"
NOW = "long(gmtime(now()))"
# Manual: getClusterChunksStatus.
UNSETTLED_CHUNKS = (
    'select file from rpc(getControllerAlias(),getClusterChunksStatus) where state != "COMPLETE"'
)


def setting(name: str) -> str:
    return f"getConfig({text(name)})"


def _on_node(node: str | None, function: str, *arguments: str) -> str:
    """Manual: rpc. Without a node, it is this one."""
    return (
        f"rpc({','.join((text(node), function, *arguments))})"
        if node
        else f"{function}({','.join(arguments)})"
    )


def sessions(node: str | None) -> str:
    return _on_node(node, "getSessionMemoryStat")


def variables_of(node: str | None) -> str:
    return _on_node(node, "objs", "true")


def cancel_job(job: str) -> str:
    return f"cancelConsoleJob({text(job)})"


def close_session(session: int) -> str:
    return f"closeSessions({session:d}l)"


def _database(path: str) -> str:
    return f"database({text(path)})"


def table(path: str, name: str) -> str:
    """Manual: loadTable, share. A stored table is opened afresh each time, to see new partitions."""
    if path:
        return f"loadTable({text(path)},{text(name)})"
    if _VARIABLES.fullmatch(name):
        raise UsageError(f"ddbmigrate keeps the name {name} for itself", remedy="Rename the table.")
    return identifier(name)


# What exists


def database_exists(path: str) -> str:
    return f"existsDatabase({text(path)})"


def table_exists(path: str, name: str) -> str:
    """Manual: existsTable, defined."""
    return f"existsTable({text(path)},{text(name)})" if path else f"defined({text(name)},SHARED)"


def list_tables(path: str) -> str:
    return f"getTables({_database(path)})"


def database_schema(path: str) -> str:
    return f"schema({_database(path)})"


def table_schema(path: str, name: str) -> str:
    return f"schema({table(path, name)})"


def catalog_exists(catalog: str) -> str:
    return f"existsCatalog({text(catalog)})"


def catalog_schemas(catalog: str) -> str:
    return f"getSchemaByCatalog({text(catalog)})"


# Creating and changing


def create_catalog(catalog: str) -> str:
    return f"createCatalog({text(catalog)})"


def create_schema(catalog: str, path: str, name: str) -> str:
    return f"createSchema({text(catalog)},{text(path)},{text(name)})"


def _partitioning(level: Level) -> str:
    def members(keys: Sequence[Key]) -> str:
        return f"symbol({values(keys, level.type)})" if level.type == SYMBOL else values(keys, level.type)

    if level.kind == "HASH":
        return f"HASH,[{level.type},{level.buckets:d}]"
    if level.kind == "LIST":
        return f"LIST,{vector(map(members, level.lists))}"
    return f"{level.kind},{members(level.values)}"


def create_database(path: str, scheme: Scheme) -> str:
    """Manual: database."""
    options = f"engine={text(scheme.engine)},atomic={text('TRANS' if scheme.atomic else 'CHUNK')}"
    if len(scheme.levels) == 1:
        return f"database({text(path)},{_partitioning(scheme.levels[0])},{options}); true"
    handles = {f"mig_{number}": level for number, level in enumerate(scheme.levels, 1)}
    levels = "".join(f'{name}=database("",{_partitioning(level)}); ' for name, level in handles.items())
    return f"{levels}database({text(path)},COMPO,{vector(handles)},{options}); true"


def _by_column(entries: Mapping[str, str]) -> str:
    keys = (text(name) if is_reserved(name) else identifier(name) for name in entries)
    pairs = (f"{key}:{text(entry)}" for key, entry in zip(keys, entries.values(), strict=True))
    return "{" + ",".join(pairs) + "}"


def _shape(design: TableDesign) -> str:
    """Manual: table."""
    return f"1:0,{texts(design.names)},{texts(str(c.type) for c in design.columns)}"


def _engine_options(design: TableDesign, sort_columns: str) -> list[str]:
    options = []
    if design.sort_columns:
        options += [f"sortColumns={sort_columns}", f"keepDuplicates={identifier(design.keep_duplicates)}"]
    if design.sort_key_buckets and design.levels:
        functions = (f"hashBucket{{,{buckets:d}}}" for buckets in design.sort_key_buckets)
        options.append(f"sortKeyMappingFunction={vector(functions)}")
    if design.primary_key:
        options.append(f"primaryKey={texts(design.primary_key)}")
    if design.scheme.engine == "IOTDB":  # Manual: create. That engine takes no table without the cache.
        options.append("latestKeyCache=true")
    return options


def create_table(path: str, design: TableDesign) -> str:
    """Manual: createPartitionedTable, createDimensionTable (whose alias createTable is in every version)."""
    if not path:
        return _share(design)
    if design.iotany:
        return _create_with_iotany(path, design)
    arguments = [f"dbHandle={_database(path)}", f"table=table({_shape(design)})"]
    arguments.append(f"tableName={text(design.name)}")
    if design.levels:
        arguments.append(f"partitionColumns={texts(design.partition_columns)}")
    if design.compression:
        arguments.append(f"compressMethods={_by_column(design.compression)}")
    arguments += _engine_options(design, texts(design.sort_columns))
    return f"{'createPartitionedTable' if design.levels else 'createTable'}({','.join(arguments)}); true"


def _create_with_iotany(path: str, design: TableDesign) -> str:
    """Manual: create, iotdb. Only this statement declares IOTANY. Its examples use backticks."""
    columns = ", ".join(
        f"{column(c.name)} {'IOTANY' if c.name == design.iotany else c.type}"
        + (f"[compress={text(design.compression[c.name])}]" if c.name in design.compression else "")
        for c in design.columns
    )
    sort_columns = vector(f"`{identifier(name)}" for name in design.sort_columns)
    clauses = [*map(column, design.partition_columns), *_engine_options(design, sort_columns)]
    return (
        f"create table {text(path)}.{text(design.name)}({columns}) partitioned by {', '.join(clauses)}; true"
    )


def _share(design: TableDesign) -> str:
    """Manual: share, streamTable, keyedStreamTable."""
    if design.primary_key:
        empty = f"keyedStreamTable({texts(design.primary_key)},{_shape(design)})"
    else:
        empty = f"{'streamTable' if design.scheme.engine == 'STREAM' else 'table'}({_shape(design)})"
    return f"share {empty} as {table('', design.name)}"


def set_comments(path: str, name: str, comments: Mapping[str, str]) -> str:
    return f"mig_t={table(path, name)}; setColumnComment(mig_t,{_by_column(comments)}); true"


def add_columns(path: str, name: str, columns: Sequence[Column]) -> str:
    names, types = texts(identifier(c.name) for c in columns), vector(str(c.type) for c in columns)
    return f"mig_t={table(path, name)}; addColumn(mig_t,{names},{types}); true"


def add_partitions(path: str, number: int, level: Level, keys: Sequence[Key]) -> str:
    """Manual: addValuePartitions, addRangePartitions. New bounds start with the present last one."""
    function = ADD_VALUES if level.kind == "VALUE" else "addRangePartitions"
    return f"{function}({_database(path)},{values(keys, level.type)},{number:d})"


def rename_table(path: str, name: str, new_name: str) -> str:
    """Manual: renameTable, share. A table in memory cannot be renamed, so it is copied."""
    if path:
        return f"renameTable({_database(path)},{text(name)},{text(new_name)}); true"
    copy = f"mig_t=select * from {table('', name)}; share mig_t as {table('', new_name)}"
    return f"{copy}; {unshare(name)}"


# Rows. `terms` are conditions that must all hold.


class BucketTerm(str):
    """Selects a HASH bucket by `partition`, which prunes but is documented only in a plain select."""

    plain: str  # the same condition by `hashBucket`


def plain_terms(terms: Iterable[str]) -> list[str]:
    return [term.plain if isinstance(term, BucketTerm) else term for term in terms]


def _key_of(design: TableDesign, level: int) -> str:
    """Manual: date, month and the other temporal conversions, which have their type's name."""
    name, scheme_type = design.partition_columns[level], design.levels[level].type
    is_finer = scheme_type.family != "text" and design.type_of(name) != scheme_type
    return f"{scheme_type.name.lower()}({column(name)})" if is_finer else column(name)


def buckets_term(design: TableDesign, level: int, buckets: Sequence[Key]) -> BucketTerm:
    """Manual: partition, hashBucket."""
    chosen = str(int(buckets[0])) if len(buckets) == 1 else vector(str(int(each)) for each in buckets)
    term = BucketTerm(f"partition({column(design.partition_columns[level])},{chosen})")
    sign = "=" if len(buckets) == 1 else "in"
    term.plain = f"hashBucket({_key_of(design, level)},{design.levels[level].buckets:d}) {sign} {chosen}"
    return term


def scope_terms(design: TableDesign, scope: Scope) -> list[str]:
    """Manual: where. Bounds have the column's own type, as mixed comparisons are ill defined."""
    if scope.key is None:
        return []
    level, name = design.levels[scope.level], design.partition_columns[scope.level]
    column_type, subject = design.type_of(name), column(name)
    if level.kind == "HASH":
        return [buckets_term(design, scope.level, [scope.key])]
    if level.kind == "LIST":
        return [f"{_key_of(design, scope.level)} in {values(level.lists[int(scope.key)], level.type)}"]
    if level.kind == "VALUE" and (column_type == level.type or column_type.family == "text"):
        return [f"{subject} = {value(scope.key, level.type)}"]
    if column_type.family == "text":
        low, high = level.values[int(scope.key) :][:2]
        return [f"{subject} >= {text(str(low))}", f"{subject} < {text(str(high))}"]
    return between_terms(design, name, *scope_bounds(level, scope.key, column_type))


def values_terms(design: TableDesign, level: int, keys: Sequence[Key]) -> list[str]:
    """Select several VALUE partitions, which must be neighbours in the scheme's sorted values."""
    name, scheme = design.partition_columns[level], design.levels[level]
    column_type = design.type_of(name)
    if column_type.family == "text":
        return [f"{column(name)} in {values(keys, scheme.type)}"]
    scheme = replace(scheme, kind="VALUE")  # The keys may also be the months of a RANGE.
    low, high = scope_bounds(scheme, keys[0], column_type)[0], scope_bounds(scheme, keys[-1], column_type)[1]
    return between_terms(design, name, low, high)


def part_terms(design: TableDesign, parts: int) -> list[list[str]]:
    """Manual: hashBucket. Cut any rows into about so many parts. NULL has the bucket -1."""
    families = ("instant", "clock", "integer", "text")
    usable = [
        c
        for c in design.columns
        if c.type.family in families and not c.type.is_array and c.name != design.iotany
    ]
    if parts == 1 or not usable:
        return [[]]
    best = min(
        usable, key=lambda c: (c.type.name in ("DATE", "MONTH"), -c.type.width, families.index(c.type.family))
    )
    # Times are often whole seconds, so the number of buckets must share no factor with 10 or 60.
    buckets = next(n for n in range(parts, 2 * parts + 7) if math.gcd(n, 30) == 1)
    bucket = f"hashBucket({column(best.name)},{buckets})"
    return [[f"{bucket} <= 0"], *([f"{bucket} = {number}"] for number in range(1, buckets))]


def between_terms(design: TableDesign, name: str, low: int, high: int | None) -> list[str]:
    column_type = design.type_of(name)
    possible = stored_range(column_type)
    if low > possible[-1] or (high is not None and high <= possible[0]):
        return [f"{column(name)} > {value(possible[-1], column_type)}"]
    terms = [f"{column(name)} >= {value(max(low, possible[0]), column_type)}"]
    if high is not None and high <= possible[-1]:
        terms.append(f"{column(name)} < {value(high, column_type)}")
    return terms


def among_uploaded(names: Sequence[str]) -> tuple[str, list[str]]:
    """Manual: exec, in. Statements that name the upload's columns, and terms that test for their values."""
    vectors = {f"mig_v{number}": column(name) for number, name in enumerate(names)}
    naming = "".join(f"{variable}=exec {name} from {BATCH}; " for variable, name in vectors.items())
    return naming, [f"{name} in {variable}" for variable, name in vectors.items()]


def _where(terms: Sequence[str]) -> str:
    return f" where {', '.join(terms)}" if terms else ""


def count(path: str, name: str, terms: Sequence[str]) -> str:
    """Manual: exec, count. Never `count(1)`, which counts partitions."""
    return f"exec count(*) from {table(path, name)}{_where(terms)}"


def each_answer(scripts: Iterable[str]) -> str:
    """Manual: tuple. Returns the expressions' or queries' answers as a vector, or else as a tuple."""
    named = {f"mig_a{number}": script for number, script in enumerate(scripts)}
    if len(named) == 1:
        return named["mig_a0"]
    return "".join(f"{name}={script}; " for name, script in named.items()) + vector(named)


def count_by_value(path: str, design: TableDesign, level: int, terms: Sequence[str]) -> str:
    """Manual: groupby."""
    source = f"{table(path, design.name)}{_where(terms)}"
    return f"select count(*) as {GROUP_ROWS} from {source} group by {_key_of(design, level)} as {GROUP_KEY}"


def select(path: str, name: str, columns: Sequence[str], terms: Sequence[str]) -> str:
    return f"select {','.join(map(column, columns))} from {table(path, name)}{_where(terms)}"


class Insert(NamedTuple):
    """This is where an upload goes, and how many rows must meet the terms first, if that is known."""

    path: str
    name: str
    terms: Sequence[str]
    rows_before: int | None


def batch_variable(number: int) -> str:
    return f"{BATCH}{number or ''}"


def insert(*inserts: Insert) -> str:
    """Manual: tableInsert, if, throw. Inserts each upload, unless any count is not the expected one."""
    guards, calls = [], []
    for number, (path, name, terms, rows_before) in enumerate(inserts):
        target = f"mig_t{number or ''}" if path else table(path, name)
        guards += [f"{target}={table(path, name)}"] if path else []
        if rows_before is not None:
            guards.append(f"mig_n=exec count(*) from {target}{_where(terms)}")
            guards.append("mig_n=nullFill(sum(mig_n),0)")  # The manual does not say what no partition counts.
            guards.append(f'if(mig_n!={rows_before:d}){{throw "{GUARD} "+string(mig_n)}}')
        calls.append(f"tableInsert({target},{batch_variable(number)})")
    return "; ".join([*guards, each_answer(calls)])


# Removing


def clear(path: str, design: TableDesign, scope: Scope) -> str:
    """Manual: truncate, dropPartition, delete. The first two are faster, but take only some scopes."""
    if design.levels:
        if scope.key is None:
            return f"truncate({text(path)},{text(design.name)})"
        level = design.levels[scope.level]
        # dropPartition would read text that starts with a slash as a path.
        if scope.level == 0 and level.kind == "VALUE" and level.type.family != "text":
            return f"dropPartition({_database(path)},{value(scope.key, level.type)},{text(design.name)})"
    return delete(path, design.name, scope_terms(design, scope))


def delete(path: str, name: str, terms: Sequence[str]) -> str:
    """Manual: delete, delete_data."""
    terms = plain_terms(terms)
    if not path:
        return f"delete from {table(path, name)}{_where(terms)}"
    return f"mig_t={table(path, name)}; delete from mig_t{_where(terms)}"


def drop_table(path: str, design: TableDesign) -> str:
    """Manual: dropTable, dropStreamTable, undef."""
    if path:
        return f"dropTable({_database(path)},{text(design.name)})"
    if design.scheme.engine == "STREAM":
        return f"dropStreamTable({text(design.name)})"
    return unshare(design.name)


def unshare(name: str) -> str:
    return f"undef({text(name)},SHARED)"


# Our own records and locks


def record_terms(names: Iterable[str], below: int | None = None) -> list[str]:
    return [f"table_name in {texts(names)}", *([] if below is None else [f"record < {below:d}l"])]


def record_numbers(path: str) -> str:
    return f"select max(record) as newest from {table(path, RECORDS)} group by table_name"


def insert_record(path: str) -> str:
    return f"tableInsert({table(path, RECORDS)},{RECORD})"


def share_lock(name: str) -> str:
    """Manual: share. Sharing under a name again replaces the table."""
    return f"share {LOCK} as {identifier(name)}"


def shared_table(name: str, node: str | None) -> str:
    return _on_node(node, "objByName", text(name), "true")


# For the self-test alone


def drop_database(path: str) -> str:
    return f"dropDatabase({text(path)})"


def drop_catalog(catalog: str) -> str:
    return f"dropCatalog({text(catalog)})"
