"""A date format, in strftime's spelling or DolphinDB's, is parsed into fields and fixed text."""

import re
from itertools import pairwise
from typing import NamedTuple

from ddbmigrate.mappings.errors import UsageError

MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


class Part(NamedTuple):
    field: str  # empty for text that carries no value
    pattern: str = ""  # empty for digits
    fewest: int = 0  # digits
    most: int = 0
    century_turn: int = 0  # two-digit years below this are 20xx
    fixed: bytes = b""  # text that stands for itself


def _digits(field: str, fewest: int, most: int, century_turn: int = 0) -> Part:
    return Part(field, "", fewest, most, century_turn)


def _names(field: str, names: tuple[str, ...]) -> Part:
    return Part(field, f"(?i:{'|'.join(f'{name[:3]}(?:{name[3:]})?' for name in names)})")


_SHARED = [
    ("%Y", "yyyy YYYY uuuu", _digits("year", 4, 4)),
    ("%y", "", _digits("year", 2, 2, 69)),
    ("", "yy", _digits("year", 2, 2, 40)),
    ("", "y", Part("year", r"\d{4}|\d\d", century_turn=40)),
    ("%m", "M MM", _digits("month", 1, 2)),
    ("%b %B", "MMM MMMM", _names("month_name", MONTHS)),
    ("%d %e", "d dd", _digits("day", 1, 2)),
    ("%j", "DDD", _digits("day_of_year", 1, 3)),
    ("%a %A", "E EEE EEEE", _names("", _WEEKDAYS)),
    ("%H", "H HH", _digits("hour", 1, 2)),
    ("%I", "h hh", _digits("half_day_hour", 1, 2)),
    ("%p", "a aa", Part("half_day", "(?i:am|pm)")),
    ("%M", "m mm", _digits("minute", 1, 2)),
    ("%S", "s ss", _digits("second", 1, 2)),
    ("%f %N", "", _digits("fraction", 1, 9)),
    ("%z", "X XX XXX Z", Part("offset", r"Z|[+-]\d\d(?::?\d\d)?")),
    *(("", f"{'S' * count} {'n' * count}", _digits("fraction", count, count)) for count in range(1, 10)),
]
_CODES = {code: part for strftime, java, part in _SHARED for code in f"{strftime} {java}".split()}
_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%R": "%H:%M", "%D": "%m/%d/%y"}
_STRFTIME = re.compile(r"%(?P<quoted>%)|(?P<code>%-?.?)|.", re.DOTALL)
_JAVA = re.compile(r"'(?P<quoted>[^']+)'|(?P<code>([A-SU-Za-z])\3*)|.", re.DOTALL)
_EXAMPLES = "Write it like dd/MM/yyyy HH:mm:ss.SSS or %d/%m/%Y %H:%M:%S.%f."
MAX_LENGTH = 200


def read_format(spelling: str) -> tuple[Part, ...]:
    if len(spelling) > MAX_LENGTH:
        raise UsageError(f"the format is longer than {MAX_LENGTH} characters", remedy=_EXAMPLES)
    expanded = re.sub("%.", lambda code: _SHORTHANDS.get(code[0], code[0]), spelling)
    parts = []
    for match in (_STRFTIME if "%" in spelling else _JAVA).finditer(expanded):
        if not match["code"]:
            parts += [
                Part("", f"\\x{{{ord(letter):x}}}", fixed=letter.encode())
                for letter in match["quoted"] or match[0]
            ]
        elif (code := match["code"].replace("%-", "%")) in _CODES:
            parts.append(_CODES[code])
        else:
            raise UsageError(f"the format {spelling!r} has an unknown code, {code}", remedy=_EXAMPLES)
    if problem := _problem_with([part.field for part in parts if part.field]):
        remedy = f"{_EXAMPLES} MM is the month, mm the minute and HH the hour of 24."
        raise UsageError(f"the format {spelling!r} {problem}", remedy=remedy)
    # Digits that touch other digits need their full width: 2024111 could be January or November.
    for place, (left, right) in enumerate(pairwise(parts)):
        if left.most and right.most:
            parts[place] = parts[place]._replace(fewest=left.most)
            parts[place + 1] = right if right.field == "fraction" else right._replace(fewest=right.most)
    return tuple(parts)


def _problem_with(fields: list[str]) -> str | None:
    if ("half_day_hour" in fields) != ("half_day" in fields):
        return "needs both the hour of 12 and AM or PM, or neither"
    same = {"month_name": ["month"], "half_day_hour": ["hour"], "day_of_year": ["month", "day"]}
    fields = [plain for field in fields for plain in same.get(field, [field])]
    if twice := [field for field in fields if fields.count(field) > 1]:
        return f"has the {twice[0]} twice"
    needs = [("year", "month"), ("month", "year"), ("day", "month"), ("minute", "hour"), ("second", "minute")]
    needs += [("fraction", "second"), ("offset", "hour"), ("offset", "day")]
    needs += [("hour", "day")] if "year" in fields else []
    missing = (
        f"has the {has} but no {lacks}" for has, lacks in needs if has in fields and lacks not in fields
    )
    return next(missing, None if fields else "has no date or time in it")


def to_regex(parts: tuple[Part, ...]) -> str:
    patterns = ((part.field, part.pattern or rf"\d{{{part.fewest},{part.most}}}") for part in parts)
    return "^" + "".join(f"(?P<{field}>{text})" if field else text for field, text in patterns) + "$"
