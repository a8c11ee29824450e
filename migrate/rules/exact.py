"""An expression is rewritten here so that DuckDB computes it on the values as they are.

Left alone, DuckDB keeps intervals in microseconds, rounds nanoseconds before it takes a date (so the
last instant of a year falls in the next), and rounds a literal to the type of the column beside it.
"""

import re
from collections.abc import Callable, Iterable, Mapping

from msgspec import Struct

from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.rules.syntax import Node, constant, fill_in, functions, map_operands, operands, parse

# Types of our own, beside DuckDB's.
SPAN = "SPAN"  # a duration, as a BIGINT of nanoseconds
MONTH = "MONTH"  # a DATE that stands for its month
CHARACTER = "CHARACTER"  # a VARCHAR of one character, which also compares with its code
ID = "ID"  # a BLOB of 16 bytes, which also compares with its hexadecimal spelling

_ZONED = {"TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ_NS"}
_NANO_INSTANTS = {"TIMESTAMP_NS", "TIMESTAMPTZ_NS"}
_INSTANTS = {MONTH, "DATE", "TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS"} | _ZONED | _NANO_INSTANTS
_NANO_CLOCKS = {SPAN, "TIME_NS"}
_CLOCKS = {"TIME", "INTERVAL"} | _NANO_CLOCKS
_NUMBER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|NUMERIC|DECIMAL\(.*\)")
_CLOCK_TEXT = re.compile(r"(-?)(\d{1,6}):([0-5]\d)(?::([0-5]\d)(?:\.(\d{1,9}))?)?")
_FINER_THAN_MICROSECONDS = re.compile(r":\d\d\.\d{6}0*[1-9]")
_NANO_TYPES = {
    "TIME": "TIME_NS",
    "TIME_NS": "TIME_NS",
    "TIMESTAMP": "TIMESTAMP_NS",
    "DATETIME": "TIMESTAMP_NS",
    "TIMESTAMPTZ": "TIMESTAMPTZ_NS",
    "TIMESTAMP WITH TIME ZONE": "TIMESTAMPTZ_NS",
}
_KEEP_NANOSECONDS = {"epoch_ns", "nanosecond", "strftime", "timezone", "date_part", "datepart"}
_SIGNS = {"+": "+", "add": "+", "date_add": "+", "-": "-", "subtract": "-"}
_CHOOSERS = {"OPERATOR_COALESCE", "CASE_EXPR", "greatest", "least", "nullif", "if", "ifnull", "abs", "-"}


def clock_nanoseconds(text: str) -> int | None:
    """Return the nanoseconds in text such as 09:30 or 25:00:00.123456789, or None for other text."""
    match = _CLOCK_TEXT.fullmatch(text)
    if not match:
        return None
    seconds = int(match[2]) * 3600 + int(match[3]) * 60 + int(match[4] or 0)
    return (seconds * 10**9 + int((match[5] or "").ljust(9, "0"))) * (-1 if match[1] else 1)


class Term(Struct, frozen=True):
    node: Node
    type: str

    @property
    def text(self) -> str | None:
        """Return the value if this is a literal in quotes, or else None."""
        return self.node["literal"].get("text", "") if self.type == "STRING" else None

    @property
    def is_fine_text(self) -> bool:
        return bool(_FINER_THAN_MICROSECONDS.search(self.text or ""))

    @property
    def is_number(self) -> bool:
        return bool(_NUMBER.fullmatch(self.type))


class Rewriter(Struct, frozen=True):
    column_types: Mapping[str, str]
    type_of: Callable[[Node], str]
    infinities: Mapping[str, int]  # by column, the number that stands for one; an INTERVAL's in microseconds

    def rewrite(self, node: Node) -> Term:
        if node["class"] == "CONSTANT":
            return Term(node, node["literal"]["kind"])
        if node["class"] == "COLUMN_REF":
            column, *fields = node["column_names"]
            column_type = self.column_types.get(column, "")
            if not fields:
                return Term(node, column_type)
            if column_type in _INSTANTS | _CLOCKS:
                remedy = f"Write CAST({column} AS DATE), CAST({column} AS TIME), year({column}) or the like."
                raise UsageError(f"{column}.{fields[0]} is q's spelling, which SQL lacks", remedy=remedy)
        if node["class"] == "LAMBDA":
            return Term(node, "")
        terms = [self.rewrite(operand) for operand in operands(node)]
        name = node.get("function_name", "").lower()
        if node["class"] in ("COMPARISON", "BETWEEN") or node["type"] in ("COMPARE_IN", "COMPARE_NOT_IN"):
            return Term(_with(node, _comparable(terms)), "BOOLEAN")
        if node["class"] == "CONJUNCTION":
            return Term(_with(node, [term.node for term in terms]), "BOOLEAN")
        if name in ("isinf", "isfinite") and len(terms) == 1 and (test := self._is_infinite(terms[0])):
            return Term(test if name == "isinf" else fill_in("NOT $1", test), "BOOLEAN")
        if node["class"] == "CAST":
            return self._cast(node, terms[0])
        if _SIGNS.get(name) == "-" and len(terms) == 2 and {term.type for term in terms} <= {"DATE", MONTH}:
            # DuckDB's minus would count the days to the number that stands for an infinity.
            return self._typed(fill_in("date_diff('day', $2, $1)", terms[0].node, terms[1].node))
        if name in _SIGNS and len(terms) == 2:
            return _nanosecond_sum(_SIGNS[name], *terms) or self._typed(_with(node, map(_as_addend, terms)))
        if (name or node["type"]) in _CHOOSERS and any(term.type == SPAN for term in terms):
            return Term(_with(node, map(_nanoseconds, terms)), SPAN)
        if name == "epoch_ns" and terms and terms[0].type == SPAN:
            return Term(terms[0].node, "BIGINT")
        if name and functions()[name].takes_timestamp:
            return self._typed(_with(node, (_for_calendar(name, term) for term in terms)))
        return self._typed(_with(node, [term.node for term in terms]))

    def _is_infinite(self, term: Term) -> Node | None:
        """Return a test of a column in which a number stands for infinity, and None for any other term."""
        if not (number := self.infinities.get(".".join(term.node.get("column_names", ())))):
            return None
        count = "epoch_us($1)" if term.type == "INTERVAL" else "$1"
        return fill_in(f"{count} IN ({number}, -{number})", term.node)

    def _typed(self, node: Node) -> Term:
        return Term(node, self.type_of(node))

    def _cast(self, node: Node, term: Term) -> Term:
        wanted = node["type_expr"].get("type_name", "").upper()
        if wanted == "INTERVAL" and (term.is_fine_text or term.type in _NANO_CLOCKS):
            return Term(_nanoseconds(term), SPAN)
        if term.type in (SPAN, "INTERVAL") and _NANO_TYPES.get(wanted) == "TIME_NS":
            return term
        operand = term.node
        if wanted in _NANO_TYPES and (term.is_fine_text or term.type in _NANO_INSTANTS | _NANO_CLOCKS):
            node = {**node, "type_expr": fill_in(f"NULL::{_NANO_TYPES[wanted]}")["type_expr"]}
            operand = fill_in("$1::TIMESTAMP_NS", operand) if term.type in _ZONED else operand
        elif wanted == "DATE":
            operand = _for_calendar("date", term)
        elif term.text is not None and wanted in _NANO_TYPES:
            return Term(_with(node, [operand]), self.type_of(fill_in(f"NULL::{wanted}")))
        cast = _with(node, [operand])
        return Term(cast, "DATE") if wanted == "DATE" else self._typed(cast)


def _with(node: Node, replacements: Iterable[Node]) -> Node:
    remaining = iter(replacements)
    return map_operands(node, lambda _: next(remaining))


def _for_calendar(function: str, term: Term) -> Node:
    """Truncate an argument to the precision of a function that would otherwise round it."""
    if function == "epoch_ms" and term.type in _INSTANTS:
        return fill_in("date_trunc('millisecond', $1)", _for_calendar("date_trunc", term))
    if term.type == SPAN:
        return fill_in("to_microseconds($1 // 1000)", term.node)
    if term.type in _NANO_INSTANTS and function not in _KEEP_NANOSECONDS:
        # An infinity has no epoch, and is cast as it is.
        floored = fill_in(
            "coalesce(make_timestamp(epoch_us($1::TIMESTAMP_NS)), $1::TIMESTAMP_NS::TIMESTAMP)", term.node
        )
        return fill_in("$1::TIMESTAMPTZ", floored) if term.type in _ZONED else floored
    return term.node


def _nanoseconds(term: Term) -> Node:
    if term.text is not None:
        count = clock_nanoseconds(term.text)
        return fill_in("epoch_ns($1::INTERVAL)", term.node) if count is None else constant(count)
    if term.type != SPAN and term.type in _CLOCKS | _INSTANTS:
        return fill_in("epoch_ns($1)", term.node)
    return term.node


def _is_clock_text(term: Term) -> bool:
    return clock_nanoseconds(term.text or "") is not None


def _as_addend(term: Term) -> Node:
    return fill_in("$1::INTERVAL", term.node) if _is_clock_text(term) else term.node


def _nanosecond_sum(sign: str, left: Term, right: Term) -> Term | None:
    """Rewrite in nanoseconds a sum or difference that DuckDB would refuse or round, or return None."""
    if sign == "+" and right.type in _INSTANTS:
        left, right = right, left
    types = {left.type, right.type}
    is_fine = types & _NANO_CLOCKS or left.is_fine_text or right.is_fine_text
    is_length = right.type in _CLOCKS or _is_clock_text(right)
    total = fill_in(f"$1::BIGINT {sign} $2", _nanoseconds(left), _nanoseconds(right))
    if left.type in _INSTANTS and is_length and is_fine:
        result = "TIMESTAMPTZ_NS" if left.type in _ZONED else "TIMESTAMP_NS"
        return Term(fill_in(f"make_timestamp_ns($1)::{result}", total), result)
    if sign == "-" and types <= _INSTANTS and types & _NANO_INSTANTS:
        return Term(total, SPAN)
    if (left.type in _CLOCKS or _is_clock_text(left)) and is_length and (is_fine or types == {"TIME"}):
        return Term(total, SPAN)
    if types in ({SPAN, "INTEGER"}, {SPAN, "BIGINT"}):
        return Term(total, SPAN)
    return None


def _comparable(terms: list[Term]) -> list[Node]:
    types = {term.type for term in terms}
    has_number = any(term.is_number for term in terms)
    if has_number and types & (_INSTANTS | _CLOCKS - {SPAN}):
        raise UsageError(
            "a date or time is compared with a number",
            remedy="Write a date as 2024.01.02, a month as 2024.01m and a time as 09:30:00.",
        )
    if types & _INSTANTS and (types & _CLOCKS or any(map(_is_clock_text, terms))):
        raise UsageError(
            "a date or timestamp is compared with a time of day",
            remedy="Take a timestamp's time of day with CAST(column AS TIME).",
        )
    if types & _INSTANTS:
        return [term.node if term.text is None else _instant(term.text, types) for term in terms]
    if types & (_CLOCKS - {"INTERVAL"}) or ("INTERVAL" in types and any(term.is_fine_text for term in terms)):
        return [_nanoseconds(term) for term in terms]
    if has_number and CHARACTER in types:
        return [fill_in("unicode($1)", t.node) if t.type in (CHARACTER, "STRING") else t.node for t in terms]
    if ID in types:
        return [t.node if t.text is None else fill_in("unhex(replace($1, '-', ''))", t.node) for t in terms]
    if any(term.is_number and "INT" in term.type for term in terms):
        # DuckDB would round '2.5' to compare it with an integer.
        return [parse(str(t.text)) if re.fullmatch(r"-?\d*\.\d+", t.text or "") else t.node for t in terms]
    return [term.node for term in terms]


def _instant(text: str, compared_types: set[str]) -> Node:
    """Return a quoted date or timestamp in a type that keeps all of it."""
    if re.fullmatch(r"\d{4}[-.]\d\d", text):
        if MONTH not in compared_types:
            raise UsageError(
                f"'{text}' is a month, and is compared with days",
                remedy="Give the first and last day, or test strftime(column, '%Y-%m').",
            )
        text = f"{text[:4]}-{text[5:]}-01"
    text = re.sub(r"^(\d{4})\.(\d\d)\.(\d\d)D?", r"\1-\2-\3 ", text).strip()
    if ":" not in text:
        return fill_in("$1::DATE", constant(text))
    text = re.sub(r"([ T]\d\d?:\d\d)(?![:\d])", r"\1:00", text, count=1)
    suffix = "_NS" if _FINER_THAN_MICROSECONDS.search(text) else ""
    return fill_in(f"$1::TIMESTAMPTZ{suffix}::TIMESTAMP{suffix}", constant(text))
