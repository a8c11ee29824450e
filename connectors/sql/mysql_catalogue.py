"""The catalogue of MySQL and MariaDB, however the server is reached."""

from collections import defaultdict
from collections.abc import Callable
from itertools import groupby

import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.connectors.sql.ranges import Syntax
from ddbmigrate.connectors.sql.relation import Ask, Column, Index, KeyForm, Relation, Row, quoted
from ddbmigrate.connectors.sql.row_hashes import mysql_row_hash
from ddbmigrate.connectors.sql.values import UNMAPPED
from ddbmigrate.mappings.tables.mysql import column_type

SYNTAX = Syntax(
    length="LENGTH({})",
    day="TO_DAYS({}) - 719528",
    nul_place="LOCATE(X'00', CAST({} AS BINARY))",
    exact_number="CAST({} AS CHAR)",
    row_hash=mysql_row_hash,
)
_TABLES = """SELECT table_name, table_type, engine, table_rows, data_length FROM information_schema.tables
WHERE table_schema = DATABASE() AND table_type NOT IN ('SEQUENCE', 'TEMPORARY')"""
_COLUMNS = """SELECT table_name, ordinal_position, column_name, data_type, column_type, is_nullable,
numeric_precision, COALESCE(numeric_scale, datetime_precision), character_octet_length, character_set_name,
collation_name, column_comment, extra FROM information_schema.columns WHERE table_schema = DATABASE()"""
_INDEXES = """SELECT table_name, index_name, seq_in_index, column_name, non_unique, sub_part,
collation, index_type FROM information_schema.statistics WHERE table_schema = DATABASE()"""
_UTF8 = ("utf8mb4", "utf8mb3", "utf8", "ascii")
_LOCKING_ENGINES = ("MyISAM", "MRG_MyISAM", "Aria", "MEMORY", "CSV")


class Declared(Struct, frozen=True):
    """A column as the server declares it."""

    name: str
    data_type: str
    spelled: str  # "int(10) unsigned"
    nullable: bool = True
    precision: int = 0
    scale: int = 0
    octets: int = 0
    charset: str | None = None
    collation: str | None = None
    comment: str = ""
    is_stamped: bool = False


def _as_utf8(reference: str, charset: str | None) -> str:
    """The server would turn a character that Unicode lacks into `?`; such text comes marked, as it is."""
    if charset is None or charset in _UTF8:
        return reference
    converted = f"CONVERT({reference} USING utf8mb4)"
    if charset == "latin1":  # all 256 bytes have a mapping
        return converted
    stored, back = f"CAST({reference} AS BINARY)", f"CAST(CONVERT({converted} USING {charset}) AS BINARY)"
    return f"IF({back} = {stored}, CAST({converted} AS BINARY), CONCAT(X'{UNMAPPED.hex()}', {stored}))"


def _key_form(declared: Declared, reference: str) -> KeyForm | None:
    """Return a key's form, or None if its type does not compare as it sorts (ENUM) or prints (FLOAT)."""
    printed, in_hex = f"CAST({reference} AS CHAR)", f"HEX({reference})"
    match declared.data_type:
        case "tinyint" | "smallint" | "mediumint" | "int" | "bigint":
            return KeyForm("integer", printed)
        case "decimal":
            return KeyForm("other", printed)
        case "date" | "datetime" | "timestamp":
            epoch = "TIMESTAMP '1970-01-01 00:00:00'"  # as plain text, it is parsed for every row
            return KeyForm("instant", printed, "'{}'", f"TIMESTAMPDIFF(MICROSECOND, {epoch}, {{0}})")
        case "time":
            return KeyForm("other", printed, "CAST('{}' AS TIME(6))")
        case "char" | "varchar" if declared.collation:
            return KeyForm("other", in_hex, f"_{declared.charset} X'{{}}' COLLATE {declared.collation}")
        case "binary" | "varbinary":
            return KeyForm("other", in_hex, "X'{}'")
        case "uuid":
            return KeyForm("other", printed, "'{}'")
    return None


def column_of(declared: Declared) -> Column:
    kind = declared.data_type
    unsigned = kind.endswith("int") and "unsigned" in declared.spelled
    shown = kind if kind in ("enum", "set") else declared.spelled
    arrow_type, rule = column_type(kind, unsigned, declared.precision, declared.scale, shown)
    described = SourceColumn(
        declared.name,
        arrow_type,
        rule,
        declared.nullable,
        may_be_symbol=kind in ("char", "varchar", "enum", "set", "tinytext", "text"),
        # The labels, and the empty text that stands for a rejected one.
        max_distinct=declared.spelled.count("','") + 2 if declared.spelled.startswith("enum(") else None,
        comment=declared.comment,
    )
    reference = f"t.{quoted(declared.name, '`')}"
    select = _as_utf8(reference, declared.charset) if pa.types.is_string(arrow_type) else reference
    return Column(
        described, reference, select, _key_form(declared, reference), is_stamped=declared.is_stamped
    )


def _indexes(rows: list[Row], known: set[str]) -> tuple[Index, ...]:
    found = []
    rows.sort(key=lambda row: (row[0] != "PRIMARY", int(row[3]), row[0], int(row[1])))
    for _, group in groupby(rows, lambda row: row[0]):
        _, _, names, non_unique, prefixes, orders, methods = zip(*group, strict=True)
        if methods[0] in ("BTREE", "HASH") and (visible := tuple(name for name in names if name in known)):
            unique = not int(non_unique[0]) and visible == names
            # An index whose columns all descend is walked backwards.
            ordered = methods[0] == "BTREE" and not any(prefixes) and set(orders) in ({"A"}, {"D"})
            found.append(Index(visible, unique, ordered))
    return tuple(found)


def _by_table(rows: list[Row]) -> dict[str, list[Row]]:
    grouped: dict[str, list[Row]] = defaultdict(list)
    for table, *rest in rows:
        grouped[table].append(rest)
    return grouped


def _declared(row: Row, in_view: bool) -> Declared:
    _, name, data_type, spelled, nullable, precision, scale, octets, charset, collation, comment, extra = row
    sizes = (int(precision or 0), int(scale or 0), int(octets or 0))
    may_be_null = in_view or nullable == "YES"
    is_stamped = not in_view and "on update" in (extra or "").lower()
    return Declared(
        name, data_type.lower(), spelled, may_be_null, *sizes, charset, collation, comment or "", is_stamped
    )


def catalogue(ask: Ask, column: Callable[[Declared], Column] = column_of) -> dict[str, Relation]:
    tables, columns_of, indexes_of = ask(_TABLES), _by_table(ask(_COLUMNS)), _by_table(ask(_INDEXES))
    relations = {}
    for name, table_type, engine, rows, size in tables:
        is_view = "VIEW" in table_type
        in_order = sorted(columns_of[name], key=lambda row: int(row[0]))
        columns = tuple(column(_declared(row, is_view)) for row in in_order)
        rows = None if rows is None else int(rows)
        locks = f"its engine, {engine}, can make writers wait while a slice is read"
        relations[name] = Relation(
            "view" if is_view else "table",
            quoted(name, "`"),
            columns,
            _indexes(indexes_of[name], {row[1] for row in in_order}),
            rows,
            max(int(size or 0), (rows or 0) * 8 * len(columns)),  # the length is updated later than the count
            (locks,) if engine in _LOCKING_ENGINES else (),
            engine not in _LOCKING_ENGINES,
        )
    return relations
