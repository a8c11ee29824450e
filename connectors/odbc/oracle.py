"""Oracle. Its driver gives a NUMBER as a double and drops zones, so the server prints numbers and times."""

import re

from ddbmigrate.connectors.odbc import standard
from ddbmigrate.connectors.odbc.dialect import Dialect, Driver
from ddbmigrate.connectors.odbc.standard import Declared
from ddbmigrate.connectors.sql.relation import Column, KeyForm, Relation
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.tables.odbc import ORACLE, has_own_rule

_NUMBER = "TO_CHAR({}, 'TM9')"
_IN_UTC = "SYS_EXTRACT_UTC({0})"
_DATE = "TRIM(TO_CHAR({0}, 'SYYYY-MM-DD HH24:MI:SS'))"
_TIMESTAMP = "TRIM(TO_CHAR({0}, 'SYYYY-MM-DD HH24:MI:SS.FF9'))"
_PRINTERS = {
    "number": _NUMBER,
    "float": _NUMBER,
    "date": _DATE,
    "timestamp": _TIMESTAMP,
    "timestamptz": _TIMESTAMP.format(_IN_UTC),
}
_DATE_MICROSECONDS = "(ROUND(({0} - DATE '1970-01-01') * 86400) * 1000000)"
_MINUTES = _DATE_MICROSECONDS.format("TRUNC({0}, 'MI')")
_MICROSECONDS = f"({_MINUTES} + TRUNC(EXTRACT(SECOND FROM {{0}}) * 1000000))"
_INSTANTS = {
    "date": ("CAST(TIMESTAMP '{}' AS DATE)", _DATE_MICROSECONDS),
    "timestamp": ("TIMESTAMP '{}'", _MICROSECONDS),
    "timestamptz": ("TIMESTAMP '{} +00:00'", _MICROSECONDS.format(_IN_UTC)),
}


def _kind(name: str, declared: Declared) -> str:
    if name.startswith("timestamp"):
        return "timestamptz" if name.endswith("time zone") else "timestamp"
    size, scale = declared.size, declared.scale
    # Drivers report an undeclared NUMBER as (38, 0), or with a scale of -127.
    if name == "number" and size and scale is not None and -84 <= scale < 38 and (size, scale) != (38, 0):
        return "numeric"
    return name if has_own_rule(ORACLE, name) else declared.kind


def _key_form(name: str, kind: str, declared: Declared) -> KeyForm | None:
    reference = declared.reference
    if kind in _INSTANTS:
        return KeyForm("instant", _PRINTERS[kind].format(reference), *_INSTANTS[kind])
    if kind in ("number", "numeric"):  # ids are seldom declared whole; ranges hold a fraction all the same
        return KeyForm(
            "other" if kind == "numeric" and (declared.scale or 0) > 0 else "integer",
            _NUMBER.format(reference),
        )
    if name in ("varchar2", "char"):
        as_text = f"RAWTOHEX(UTL_RAW.CAST_TO_RAW({reference}))"
        return KeyForm("other", as_text, "UTL_RAW.CAST_TO_VARCHAR2(HEXTORAW('{}'))")
    return KeyForm("other", f"RAWTOHEX({reference})", "HEXTORAW('{}')") if name == "raw" else None


def _column(declared: Declared) -> Column:
    name = re.sub(r"\(.*?\)", "", declared.type_name.lower())
    kind = _kind(name, declared)
    if kind.startswith("timestamp"):
        declared = declared._replace(scale=9)
    column = standard.column_of(ORACLE, kind, declared, _PRINTERS.get(kind, "{}"))
    return replace(column, key=_key_form(name, kind, declared))


def _catalogue(driver: Driver) -> dict[str, Relation]:
    user = driver.ask("SELECT USER FROM dual")[0][0]  # Oracle's schemas are its users
    return standard.catalogue(driver, _column, default=user, only=user)


def _result_column(declared: Declared) -> Column:
    if declared.kind in ("numeric", "double precision"):
        return _column(declared._replace(type_name="number", size=0))
    if declared.kind != "timestamp":
        return _column(declared)
    # The driver does not tell which times have a zone. The session's is UTC, so this changes only those.
    column = _column(declared._replace(type_name="timestamp" if declared.scale else "date"))
    in_utc = _IN_UTC.format(f"CAST({declared.reference} AS TIMESTAMP(9) WITH TIME ZONE)")
    return replace(column, select=(_TIMESTAMP if declared.scale else _DATE).format(in_utc), key=None)


def _describe_query(driver: Driver, query: str) -> tuple[Column, ...]:
    return tuple(map(_result_column, standard.declared_by_result(driver, query)))


DIALECT = Dialect(
    _catalogue,
    _describe_query,
    standard.completed,
    replace(standard.SYNTAX, one_row_after=standard.ONE_ROW_AFTER, exact_number=_NUMBER),
    statements=(
        "ALTER SESSION SET NLS_NUMERIC_CHARACTERS = '.,'",
        "ALTER SESSION SET TIME_ZONE = '+00:00'",
        # Otherwise text may sort by the client's language while it compares by bytes.
        "ALTER SESSION SET NLS_SORT = BINARY NLS_COMP = BINARY",
    ),
)
