"""These functions parse CREATE TABLE, column lists and types."""

from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.jobs.sql.statements import CreateTable
from ddbmigrate.jobs.sql.tokens import MAX_NESTING, Cursor
from ddbmigrate.mappings.design import Column
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import DECIMAL_DIGITS, STRING, TYPE_NAMES, DdbType, decimal_for
from ddbmigrate.settings import LevelSettings

# Where the names clash, ClickZetta's meaning wins: its CHAR is text, and its TIMESTAMP has microseconds.
_TYPES = {
    **{name: name for name in TYPE_NAMES.values()},
    "TINYINT": "CHAR",
    "SMALLINT": "SHORT",
    "INTEGER": "INT",
    "BIGINT": "LONG",
    "REAL": "FLOAT",
    "BOOLEAN": "BOOL",
    "BINARY": "BLOB",
    "DECIMAL": "DECIMAL",
    "NUMERIC": "DECIMAL",
    **dict.fromkeys(("CHAR", "VARCHAR", "TEXT", "JSON", "MAP", "STRUCT", "ARRAY"), "STRING"),
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMP_NTZ", "TIMESTAMP_LTZ"), "NANOTIMESTAMP"),
}
_TIME_LEVELS = {"DAYS": "DATE", "MONTHS": "MONTH", "YEARS": "MONTH", "HOURS": "DATE"}
_MOST_BUCKETS = 1024


def column_type(cursor: Cursor, depth: int = 0) -> DdbType:
    start = cursor.peek()
    spelt = cursor.word("a type").upper()
    if spelt not in _TYPES:
        error = unknown_name("type", "" if cursor.has_secrets else spelt[:40], _TYPES)
        raise cursor.error(error.problem, error.remedy or "", start)
    if depth > MAX_NESTING:
        raise cursor.error(f"types are nested over {MAX_NESTING} deep", "Use JSON.", start)
    if spelt in ("ARRAY", "MAP", "STRUCT"):
        cursor.expect("<")
        element, *_ = cursor.several(lambda: _member(cursor, spelt == "STRUCT", depth + 1))
        cursor.expect(">")
        return (
            element.array if spelt == "ARRAY" and element.fits_in_array and not element.is_array else STRING
        )
    sizes = cursor.bracketed(cursor.number) if cursor.sees("(") else ()
    try:
        return _sized(_TYPES[spelt], sizes)
    except UsageError as error:
        raise cursor.error(error.problem, error.remedy or "Mend the type.", start) from None


def _member(cursor: Cursor, is_named: bool, depth: int) -> DdbType:
    if is_named:
        cursor.word("a field's name")
        cursor.take(":")
    return column_type(cursor, depth)


def _sized(name: str, sizes: tuple[int, ...]) -> DdbType:
    if name == "DECIMAL":
        precision, scale = (*(sizes or (10,)), 0)[:2]
        if (fitting := decimal_for(precision, scale)) is None:
            raise UsageError("a DECIMAL has at most 38 digits", remedy="Use fewer, or STRING.")
        return fitting
    if name == "NANOTIMESTAMP" and sizes and sizes[0] <= 3:
        return DdbType("TIMESTAMP")
    return DdbType.parse(f"{name}({sizes[-1]})" if name in DECIMAL_DIGITS and sizes else name)


def column(cursor: Cursor) -> Column:
    return Column(cursor.word("a column's name"), column_type(cursor))


def create_table(cursor: Cursor, name: str, if_missing: bool) -> CreateTable:
    columns: list[Column] = []
    required: list[str] = []
    key: list[str] = []

    def definition() -> None:
        if cursor.peek(1).key == "KEY" and cursor.phrase("PRIMARY KEY"):
            key.extend(cursor.bracketed(lambda: cursor.word("a column's name")))
            return
        new = column(cursor)
        while word := cursor.take("NOT", "NULL", "PRIMARY", "COMMENT"):
            if word == "COMMENT":
                new = replace(new, comment=cursor.text("a comment"))
            elif word != "NULL":
                cursor.expect("NULL" if word == "NOT" else "KEY")
                (required if word == "NOT" else key).append(new.name)
        columns.append(new)

    def level() -> LevelSettings:
        if cursor.peek(1).key == "(":
            return _transform(cursor)
        named = cursor.peek().value
        if cursor.peek(1).key in (",", ")"):
            cursor.word("a column's name")
        else:
            definition()
        return LevelSettings("VALUE", named)

    cursor.bracketed(definition)
    partition: tuple[LevelSettings, ...] = ()
    while word := cursor.take("PARTITIONED", "PARTITION", "COMMENT"):
        if word == "COMMENT":
            cursor.text("a comment")  # DolphinDB keeps comments on columns alone
        else:
            cursor.expect("BY")
            partition = cursor.bracketed(level)
    return CreateTable(name, if_missing, tuple(columns), tuple(required), tuple(key), partition)


def _transform(cursor: Cursor) -> LevelSettings:
    function = cursor.expect(*_TIME_LEVELS, "BUCKET")
    cursor.expect("(")
    if function == "BUCKET":
        start, buckets = cursor.peek(), cursor.number()
        if not 1 <= buckets <= _MOST_BUCKETS:
            raise cursor.error(f"there cannot be {buckets} buckets", f"Give 1 to {_MOST_BUCKETS}.", start)
        cursor.expect(",")
        level = LevelSettings("HASH", cursor.word("a column's name"), buckets=buckets)
    else:
        level = LevelSettings("VALUE", cursor.word("a column's name"), _TIME_LEVELS[function])
    cursor.expect(")")
    return level
