"""Microsoft SQL Server. Types go by their base type's name, since the driver gives an alias's own."""

import re

from ddbmigrate.connectors.odbc import standard
from ddbmigrate.connectors.odbc.dialect import Dialect, Driver
from ddbmigrate.connectors.odbc.standard import Declared
from ddbmigrate.connectors.sql.relation import Column, KeyForm, Relation
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.tables.odbc import SQL_SERVER, has_own_rule

_BASE_TYPES = """SELECT TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, DATA_TYPE, COLLATION_NAME
FROM INFORMATION_SCHEMA.COLUMNS"""
_RESULT = """SELECT COALESCE(system_type_name, user_type_name), max_length, precision, scale
FROM sys.dm_exec_describe_first_result_set(N'{}', NULL, 0) ORDER BY column_ordinal"""
_KINDS = {
    "int": "integer",
    "decimal": "numeric",
    "float": "double precision",
    **dict.fromkeys(("binary", "varbinary", "image"), "binary"),
    **{name: name for name in ("smallint", "bigint", "numeric", "real", "date", "time")},
}
_PRINTED = "CONVERT(varchar(27), {0}, 121)"
_IN_UTC = "CAST(SWITCHOFFSET({0}, '+00:00') AS datetime2)"
_PRINTERS = {
    "datetime2": _PRINTED,
    "datetimeoffset": _PRINTED.format(_IN_UTC),
    "time": "CAST({} AS varchar(16))",
    **dict.fromkeys(("geometry", "geography", "hierarchyid"), "CAST({} AS varbinary(max))"),
}
_MICROSECONDS = "DATEDIFF_BIG(microsecond, CAST('1970-01-01' AS datetime2), {0})"
_DATETIME2 = "CAST('{}' AS datetime2)"
# Compared with a datetime2, a datetime's .003 would count as .00333. Its years begin with 1753.
_DATETIME = f"COALESCE(TRY_CAST({_DATETIME2} AS datetime), '17530101')"
# The value to print and count from, and the literal to compare with.
_INSTANTS = {
    "date": ("{0}", "CAST('{}' AS date)"),
    **dict.fromkeys(("datetime", "smalldatetime"), ("CAST({0} AS datetime2(3))", _DATETIME)),
    "datetime2": ("{0}", _DATETIME2),
    "datetimeoffset": (_IN_UTC, f"TODATETIMEOFFSET({_DATETIME2}, 0)"),
}


def _key_form(name: str, reference: str, collation: str | None) -> KeyForm | None:
    in_hex = "CONVERT(varchar(8000), CAST({} AS varbinary(4000)), 2)"
    match name:
        case _ if name in _INSTANTS:
            value, literal = _INSTANTS[name]
            return KeyForm(
                "instant", _PRINTED.format(value.format(reference)), literal, _MICROSECONDS.format(value)
            )
        case "timestamp" | "rowversion":
            return KeyForm("integer", f"CAST({reference} AS bigint)", "CAST(CAST({} AS bigint) AS binary(8))")
        case "decimal" | "numeric":
            return KeyForm("other", f"CAST({reference} AS varchar(48))")
        case "uniqueidentifier":
            return KeyForm("other", f"CAST({reference} AS char(36))", "CAST('{}' AS uniqueidentifier)")
        case "binary" | "varbinary":
            return KeyForm("other", in_hex.format(reference), "0x{}")
        case "char" | "varchar" | "nchar" | "nvarchar" if collation and re.fullmatch(r"\w+", collation):
            literal = f"CAST(0x{{}} AS nvarchar(2000)) COLLATE {collation}"
            if not name.startswith("n"):  # some collations sort varchar and nvarchar differently
                literal = f"CAST({literal} AS varchar(4000))"
            return KeyForm("other", in_hex.format(f"CAST({reference} AS nvarchar(2000))"), literal)
    return None


def _column(declared: Declared, base_type: str, collation: str | None = None) -> Column:
    name = re.sub(r"\(.*?\)|\s*identity$", "", base_type.lower())
    unlisted = "binary" if declared.kind == "binary" else "text"
    kind = name if has_own_rule(SQL_SERVER, name) else _KINDS.get(name, unlisted)
    column = standard.column_of(SQL_SERVER, kind, declared, _PRINTERS.get(kind, "{}"))
    key = column.key or _key_form(name, declared.reference, collation)
    return replace(column, key=key, is_stamped=name in ("timestamp", "rowversion"))


def _catalogue(driver: Driver) -> dict[str, Relation]:
    base_types = {(schema, table, name): rest for schema, table, name, *rest in driver.ask(_BASE_TYPES)}

    def column(declared: Declared) -> Column:
        base_type, collation = base_types.get((*declared.table, declared.name), (None, None))
        return _column(declared, base_type or declared.type_name, collation)

    return standard.catalogue(driver, column, default=driver.ask("SELECT SCHEMA_NAME()")[0][0])


def _describe_query(driver: Driver, query: str) -> tuple[Column, ...]:
    found, columns = standard.declared_by_result(driver, query), []
    types = driver.ask(_RESULT.format(query.replace("'", "''")))
    for declared, (type_name, length, precision, scale) in zip(found, types, strict=True):
        size = precision or (length if length > 16 else 0)  # text and image give their pointer's 16 bytes
        columns.append(_column(declared._replace(type_name=type_name, size=size, scale=scale), type_name))
    return tuple(columns)


# Its COUNT has 32 bits.
DIALECT = Dialect(
    _catalogue,
    _describe_query,
    standard.completed,
    replace(
        standard.SYNTAX,
        one_row_after=standard.ONE_ROW_AFTER,
        count="COUNT_BIG(*)",
        exact_number="CAST({} AS varchar(48))",
    ),
    statements=("SET TEXTSIZE 2147483647", "SET ROWCOUNT 0"),
)
