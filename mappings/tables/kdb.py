"""The kdb+ type table."""

from ddbmigrate.mappings import types as ddb
from ddbmigrate.mappings.type_rule import TypeRule

_SHORT, _INT, _LONG = 2**15 - 1, 2**31 - 1, 2**63 - 1
_SIMPLE = (
    TypeRule("boolean", ddb.BOOL, always_fits=True),
    TypeRule("guid", ddb.UUID),
    TypeRule("byte", ddb.CHAR, (ddb.SHORT,), "never negative: SHORT where a byte is above 0x7f"),
    TypeRule("short", ddb.SHORT, note="0Wh stays 32767", infinity=_SHORT, always_fits=True),
    TypeRule("int", ddb.INT, note="0Wi stays 2147483647", infinity=_INT, always_fits=True),
    TypeRule("long", ddb.LONG, note="0W stays 9223372036854775807", infinity=_LONG, always_fits=True),
    TypeRule("real", ddb.FLOAT, (ddb.DOUBLE,), "DOUBLE where a value is FLOAT's NULL marker"),
    TypeRule("float", ddb.DOUBLE),
    TypeRule(
        "char",
        ddb.CHAR,
        (ddb.SHORT,),
        "a space stays a space; SHORT where a byte is above 0x7f",
        is_character=True,
    ),
    TypeRule(
        "symbol", ddb.SYMBOL, (ddb.STRING, ddb.BLOB), "STRING above 255 bytes; BLOB where it is not text"
    ),
    TypeRule(
        "timestamp",
        ddb.NANOTIMESTAMP,
        note="infinities, and times after 2262-04-11, are findings",
        always_fits=True,
    ),
    TypeRule("month", ddb.MONTH, note="infinities are findings"),
    TypeRule("date", ddb.DATE, note="infinities are findings", always_fits=True),
    TypeRule("datetime", ddb.TIMESTAMP, note="rounded to the nearest millisecond; infinities are findings"),
    TypeRule(
        "timespan",
        ddb.NANOTIME,
        (ddb.LONG,),
        "nanoseconds where a value lies outside one day",
        infinity=_LONG,
    ),
    TypeRule("minute", ddb.MINUTE, (ddb.INT,), "minutes where a value lies outside one day", infinity=_INT),
    TypeRule("second", ddb.SECOND, (ddb.INT,), "seconds where a value lies outside one day", infinity=_INT),
    TypeRule("time", ddb.TIME, (ddb.INT,), "milliseconds where a value lies outside one day", infinity=_INT),
)

RULES: tuple[TypeRule, ...] = (
    *_SIMPLE,
    TypeRule("string", ddb.STRING, (ddb.BLOB,), "BLOB above 65,535 bytes, or where it is not text"),
    TypeRule("byte list", ddb.BLOB),
    *(
        TypeRule(f"{rule.source} list", rule.target.array, tuple(wider.array for wider in rule.wider))
        for rule in _SIMPLE
        if rule.target.fits_in_array and rule.target != ddb.CHAR
    ),
    TypeRule(
        "mixed",
        ddb.STRING,
        (ddb.BLOB,),
        "dictionaries, tables, mixed lists and lists of text or guids are findings; accepted, they are JSON",
    ),
)
