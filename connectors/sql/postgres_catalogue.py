"""The catalogue of PostgreSQL, however the server is reached."""

import re
from collections import defaultdict
from collections.abc import Callable
from itertools import groupby

import pyarrow as pa

from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.connectors.sql.ranges import Syntax
from ddbmigrate.connectors.sql.relation import Ask, Column, Index, KeyForm, Relation, named, quoted
from ddbmigrate.connectors.sql.row_hashes import postgres_row_hash
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.tables.odbc import POSTGRESQL, column_type

SYNTAX = Syntax(
    compares_rows=True,
    length="octet_length({})::int8",
    nul_place="0::int8",
    day="CASE WHEN isfinite({0}) THEN {0}::date - DATE '1970-01-01' END",
    exact_number="({})::text",
    widened="{}",
    row_hash=postgres_row_hash,
)
SESSION = (
    "SET TIME ZONE 'UTC'",
    "SET DateStyle = 'ISO'",
    "SET IntervalStyle = 'iso_8601'",
    "SET extra_float_digits = 3",
    # A statement lasts as long as the target takes to accept its rows. Older releases lack some of these.
    "SELECT count(set_config(name, '0', false)) FROM pg_settings WHERE name IN ('statement_timeout',"
    " 'transaction_timeout', 'idle_in_transaction_session_timeout')",
    "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY",
)
NOT_GRANTED = "Grant SELECT on the whole table, leave it out with --table, or name its columns in --query."

# A partition's rows are read through its parent. One that was never analysed is taken to have 100-byte rows.
_TABLES = """SELECT c.oid::int8, n.nspname, n.nspname = current_schema(), c.relname, c.relkind,
  c.relhassubclass, s.rows::int8, s.size::int8
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, LATERAL (
  SELECT sum(CASE WHEN p.reltuples > 0 THEN p.reltuples ELSE pg_relation_size(p.oid) / 100 END) AS rows,
    sum(pg_table_size(p.oid)) AS size FROM pg_class p
  WHERE p.relkind <> 'p' AND p.oid = ANY (
    ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid) WHERE c.relkind = 'p') || c.oid)) s
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition
  AND n.nspname <> 'information_schema' AND n.nspname !~ '^pg_'"""
_COLUMNS = """SELECT a.attrelid::int8, a.attname,
  CASE WHEN y.typtype = 'd' THEN format_type(y.typbasetype, y.typtypmod)
    ELSE format_type(y.oid, a.atttypmod) END,
  a.attnotnull AND c.relkind <> 'f', col_description(a.attrelid, a.attnum)
FROM pg_attribute a JOIN pg_type y ON y.oid = a.atttypid JOIN pg_class c ON c.oid = a.attrelid
WHERE a.attnum > 0 AND NOT a.attisdropped AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition
  AND c.relnamespace NOT IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)
ORDER BY a.attrelid, a.attnum"""
_INDEXES = """SELECT i.indrelid::int8, i.indexrelid::int8, i.indisunique,
  CASE WHEN pg_index_column_has_property(i.indexrelid, 1, 'orderable')
    THEN i.indoption[k.place - 1]::int END, a.attname
FROM pg_index i, unnest(i.indkey) WITH ORDINALITY k(number, place), pg_attribute a
WHERE a.attrelid = i.indrelid AND a.attnum = k.number AND k.place <= i.indnkeyatts
  AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
ORDER BY i.indrelid, i.indisprimary DESC, i.indisunique DESC, i.indexrelid, k.place"""
# Triggers that run before every update of every row, with their code.
_TRIGGERS = """SELECT g.tgrelid::int8, p.prosrc FROM pg_trigger g JOIN pg_proc p ON p.oid = g.tgfoid
WHERE g.tgtype & 19 = 19 AND g.tgenabled IN ('O', 'A') AND g.tgqual IS NULL AND g.tgattr = ''::int2vector"""
# Only a trigger that does nothing else is sure to set the column each time.
_STAMPING = re.compile(
    r'\s*BEGIN\s+NEW\.(?:"([^"]+)"|(\w+))\s*:?=\s*(?:now\(\)|current_timestamp|\w+_timestamp\(\))\s*;'
    r"\s*RETURN\s+NEW\s*;\s*END\s*;?\s*",
    re.IGNORECASE,
)
_SIZES = re.compile(r"\((\d+)(?:,(-?\d+))?\)")
_TYPE_NAMES = {
    "bytea": "binary",
    "time without time zone": "time",
    "timestamp without time zone": "timestamp",
    "timestamp with time zone": "timestamptz",
}
TEXT_TYPES = {"character": "bpchar", "bpchar": "bpchar", "character varying": "text", "text": "text"}
_MICROSECONDS = "(CASE WHEN isfinite({0}) THEN (extract(epoch FROM {0}) * 1000000)::int8 END)"


def _key_form(name: str, reference: str) -> KeyForm | None:
    if name in ("smallint", "integer", "bigint"):
        return KeyForm("integer", reference)
    if name in ("date", "timestamp", "timestamptz"):
        return KeyForm("instant", printed(name, reference), f"'{{}}'::{name}", _MICROSECONDS)
    if name in ("numeric", "uuid", "time"):
        return KeyForm("other", f"{reference}::text", f"'{{}}'::{name}")
    if name in TEXT_TYPES:
        literal = f"convert_from(decode('{{}}', 'hex'), 'UTF8')::{TEXT_TYPES[name]}"
        return KeyForm("other", f"encode(convert_to({reference}, 'UTF8'), 'hex')", literal)
    if name == "binary":
        return KeyForm("other", f"encode({reference}, 'hex')", "decode('{}', 'hex')")
    return None


def parsed_type(declared: str) -> tuple[str, int, int]:
    """Return a type's row in the type table, its declared size or 0, and its digits after the point."""
    sizes, bare = _SIZES.search(declared), _SIZES.sub("", declared)
    kind = _TYPE_NAMES.get(bare, bare)
    if not sizes:
        return kind, 0, 6
    return kind, int(sizes[1]), int(sizes[2] or 0) if kind == "numeric" else int(sizes[1])


def printed(kind: str, reference: str) -> str:
    """Return the expression for a date, time or id as short text, with no offset from UTC."""
    in_utc = f"({reference} AT TIME ZONE 'UTC')" if kind == "timestamptz" else reference
    return f"{in_utc}::varchar(48)"


def column_of(name: str, declared: str, nullable: bool = True, comment: str = "") -> Column:
    kind, size, scale = parsed_type(declared)
    exact, rule = column_type(POSTGRESQL, kind, declared, size, scale)
    reference = select = f"t.{quoted(name)}"
    if (
        exact == pa.string() or pa.types.is_list(exact)
    ) and kind not in TEXT_TYPES:  # char(n) keeps its padding
        select = f"{reference}{'::numeric' * (kind == 'money')}::text"
    is_label = rule.target.family == "text" and kind not in ("json", "jsonb", "xml")
    described = SourceColumn(name, exact, rule, nullable, is_label, comment=comment)
    return Column(described, reference, select, _key_form(kind, reference))


def catalogue(
    ask: Ask, only_schema: str | None, described: Callable[..., Column] = column_of
) -> dict[str, Relation]:
    tables = ask(_TABLES)
    columns, indexes = defaultdict(list), defaultdict(list)
    triggers = ((table, _STAMPING.fullmatch(code or "")) for table, code in ask(_TRIGGERS))
    stamped = {(table, found[1] or found[2].lower()) for table, found in triggers if found}
    for table, name, declared, required, comment in ask(_COLUMNS):
        column = described(name, declared, not required, comment or "")
        columns[table].append(replace(column, is_stamped=(table, name) in stamped))
    for (table, _), group in groupby(ask(_INDEXES), lambda row: row[:2]):
        _, _, unique, orders, names = zip(*group, strict=True)
        # An index whose columns all descend (3) is walked backwards.
        indexes[table].append(Index(names, unique[0], set(orders) in ({0}, {3})))
    relations = []
    for table, schema, is_default, name, kind, has_children, rows, size in tables:
        if only_schema in (None, schema):
            only = "ONLY " if kind == "r" and has_children else ""  # each child is a table of its own
            relation = Relation(
                "view" if kind in "vm" else "table",
                f"{only}{quoted(schema)}.{quoted(name)}",
                tuple(columns[table]),
                tuple(indexes[table]),
                None if kind in "vf" else rows or 0,
                size or 0,
                is_versioned=kind != "f",
            )
            relations.append((None if is_default or only_schema else schema, name, relation))
    return named(relations)
