"""People type filters and expressions with q's literals and phrases. Here they become plain SQL."""

import datetime
import re
from collections.abc import Iterator
from typing import NamedTuple

from ddbmigrate.connectors.embedded_sql import quote_name, quote_text
from ddbmigrate.mappings.errors import UsageError

MAX_LENGTH = 1_000_000
MAX_NESTING = 40

_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d{1,9})?)?"
_END = r"(?![\w.])"
# It is compiled on first use, since most commands have no expression.
_TOKEN = rf"""(?sx)(?P<space>\s+|--[^\n]*|/\*.*?\*/)
    |(?P<text>[eE]'(?:[^'\\]|\\.|'')*+'|'(?:[^']|'')*+'|\$(?P<tag>\w*)\$.*?\$(?P=tag)\$)
    |(?P<name>"(?:[^"]|"")*+")
    |(?P<backticked>`\w[\w ]*+`(?![\w.`]))
    |(?P<symbol>`[\w.:/]*)
    |(?P<date>(?P<year>\d{{4}})(?P<mark>[-./])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)
        (?:[DT ](?P<at>{_CLOCK})(?:Z|(?P<offset>[-+]\d\d(?::?\d\d)?))?|D)?{_END})
    |(?P<whole_month>\d{{4}}\.\d\d[mM]{_END})
    |(?P<doubtful>(?:\d{{4}}[-/](?:0\d|1[0-2])|\d\d?[-./]\d\d?[-./]\d{{4}}){_END})
    |(?P<span>\d{{1,6}}D(?:{_CLOCK})?{_END})
    |(?P<clock>{_CLOCK}{_END})
    |(?P<infinity>-?0W[dmpz]{_END}|0W[hij]?{_END}|0w{_END})
    |(?P<boolean>[01]b{_END})
    |(?P<number>(?:\d++\.?\d*+|\.\d+)(?:[eE][-+]?\d+)?[hijf]?{_END})
    |(?P<word>\w+)
    |(?P<unclosed>['"]|/\*|\$\w*\$)
    |(?P<sign>.)"""
_INFINITE_NUMBERS = {"0w": "CAST('inf' AS DOUBLE)", "0Wh": str(2**15 - 1), "0Wi": str(2**31 - 1)}
_INFINITE_NUMBERS |= dict.fromkeys(("0W", "0Wj"), str(2**63 - 1))
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class _Token(NamedTuple):
    kind: str  # "space", "value" (a literal that q would list by juxtaposition), "text", "word" or "sign"
    sql: str

    def means(self, word: str) -> bool:
        return self.kind in ("word", "sign") and self.sql.lower() == word


_SPACE = _Token("space", " ")


def normalise(where: str) -> str:
    """Return a filter as plain SQL with no comments, safe to put in brackets and combine with others."""
    tokens = _strip(_tokens(where))
    if tokens and tokens[0].means("where"):
        tokens = tokens[1:]
    parts = _split(tokens, ",")
    if not all(parts):
        raise UsageError("a condition is missing", remedy="Write one such as date >= 2024.01.02.")
    return join_conditions([_sql(part) for part in parts])


def plain_expression(expression: str) -> str:
    return _sql(_tokens(expression))


def conjuncts(where: str) -> list[str]:
    """Split a filter into the conditions that must all hold, as plain SQL."""
    return [_sql(part) for part in _conjuncts(_tokens(normalise(where)))]


def join_conditions(conditions: list[str]) -> str:
    if len(conditions) == 1:
        return conditions[0]
    return " AND ".join(f"({sql})" if len(_split(_tokens(sql), "or")) > 1 else sql for sql in conditions)


def _conjuncts(tokens: list[_Token]) -> Iterator[list[_Token]]:
    parts = _split(tokens, "and")
    if len(_split(tokens, "or")) > 1:
        yield tokens
    elif len(parts) > 1:
        for part in parts:
            yield from _conjuncts(part)
    elif tokens and tokens[0].means("(") and _group_end(tokens, 0) == len(tokens):
        yield from _conjuncts(_strip(tokens[1:-1]))
    else:
        yield tokens


def _sql(tokens: list[_Token]) -> str:
    return "".join(token.sql for token in tokens).strip()


def _strip(tokens: list[_Token]) -> list[_Token]:
    solid = [place for place, token in enumerate(tokens) if token.kind != "space"]
    return tokens[solid[0] : solid[-1] + 1] if solid else []


def _depth_change(token: _Token) -> int:
    if token.kind == "sign":
        return (token.sql in _CLOSERS) - (token.sql in _CLOSERS.values())
    return token.means("case") - token.means("end")


def _group_end(tokens: list[_Token], start: int) -> int:
    """Return the position after the bracket that closes the one at `start`."""
    depth = 0
    for place in range(start, len(tokens)):
        depth += _depth_change(tokens[place])
        if depth == 0:
            return place + 1
    return len(tokens)


def _split(tokens: list[_Token], separator: str) -> list[list[_Token]]:
    """Split outside brackets and CASE, and not at the AND of a BETWEEN."""
    parts: list[list[_Token]] = [[]]
    depth = open_betweens = 0
    for token in tokens:
        depth += _depth_change(token)
        if depth == 0 and token.means("between"):
            open_betweens += 1
        elif depth == 0 and open_betweens and token.means("and"):
            open_betweens -= 1
        elif depth == 0 and token.means(separator):
            parts.append([])
            continue
        parts[-1].append(token)
    return [_strip(part) for part in parts]


def _tokens(text: str) -> list[_Token]:
    if len(text) > MAX_LENGTH:
        raise UsageError(f"the SQL is longer than {MAX_LENGTH:,} characters")
    if re.search("[\0\ud800-\udfff]", text):
        raise UsageError("the SQL holds a NUL, or bytes that are not UTF-8")
    tokens: list[_Token] = []
    awaited: list[str] = []
    for match in re.finditer(_TOKEN, text):
        is_slice = match.lastgroup == "clock" and awaited[-1:] == ["]"]
        token = _Token("word", match[0]) if is_slice else _translate(match)
        if token.kind == "sign" and token.sql in _CLOSERS:
            awaited.append(_CLOSERS[token.sql])
            if len(awaited) > MAX_NESTING:
                raise UsageError(f"brackets are nested more than {MAX_NESTING} deep")
        elif token.kind == "sign" and token.sql in ")]}" and (not awaited or awaited.pop() != token.sql):
            raise UsageError(f"a {token.sql} closes nothing")
        tokens.append(token)
    if awaited:
        raise UsageError(f"a closing {awaited[-1]} is missing")
    tokens = _with_sql_phrases(tokens)
    if any(token.means(";") for token in tokens):
        raise UsageError("only one expression is allowed, with no ;", remedy="Join conditions with AND.")
    return tokens


def _translate(match: re.Match[str]) -> _Token:
    kind, typed = match.lastgroup, match[0]
    match kind:
        case "space":
            return _SPACE
        case "unclosed":
            raise UsageError(f"a {typed} is never closed")
        case "doubtful":
            raise UsageError(
                f"{typed} could be a date or arithmetic",
                remedy="Write a date as 2024.01.02 and a month as 2024.01m, or put spaces around the signs.",
            )
        case "name":
            return _Token("word", typed)
        case "backticked":
            return _Token("word", quote_name(typed[1:-1]))
        case "symbol" if typed == "`":
            raise UsageError("a ` has no symbol after it", remedy="Test for the empty symbol with IS NULL.")
        case "symbol":
            return _Token("value", quote_text(typed[1:]))
        case "date" if match["offset"]:
            raise UsageError(
                f"{match['offset']} could be a zone or arithmetic",
                remedy=f"For a zone, write '{typed}' in quotes. Otherwise put spaces around the sign.",
            )
        case "date":
            day = _day(typed, match["year"], match["month"], match["day"])
            at = _with_seconds(match["at"] or "00:00")
            is_instant = match["at"] or typed.endswith("D")
            return _Token("value", f"TIMESTAMP '{day} {at}'" if is_instant else f"DATE '{day}'")
        case "whole_month":
            return _Token("value", f"DATE '{_day(typed, typed[:4], typed[5:7], '1')}'")
        case "span":
            days, _, clock = typed.partition("D")
            hours, _, rest = _with_seconds(clock or "00:00").partition(":")
            return _Token("value", f"INTERVAL '{int(days) * 24 + int(hours):02}:{rest}'")
        case "clock":
            return _Token("value", quote_text(_with_seconds(typed)))
        case "infinity" if typed in _INFINITE_NUMBERS:
            return _Token("value", _INFINITE_NUMBERS[typed])
        case "infinity":
            sign = typed.partition("0")[0]
            return _Token("value", f"{'DATE' if typed[-1] in 'dm' else 'TIMESTAMP'} '{sign}infinity'")
        case "boolean":
            return _Token("value", "true" if typed == "1b" else "false")
        case "number":
            return _Token("value", typed.rstrip("hijf"))
    return _Token(str(kind), typed)


def _day(typed: str, year: str, month: str, day: str) -> datetime.date:
    try:
        return datetime.date(int(year), int(month), int(day))
    except ValueError:
        raise UsageError(f"{typed} is not on the calendar", remedy="Write year, month, then day.") from None


def _with_seconds(clock: str) -> str:
    return clock if clock.count(":") == 2 else f"{clock}:00"


def _with_sql_phrases(tokens: list[_Token]) -> list[_Token]:
    """Rewrite `within a b` as BETWEEN, and give `in a b c` its brackets."""
    result: list[_Token] = []
    place = 0
    while place < len(tokens):
        token = tokens[place]
        place += 1
        items, end = _q_list(tokens, place) if token.means("within") or token.means("in") else ([], place)
        if not items:
            result.append(token)
            continue
        place = end
        if token.means("in"):
            listed = [part for item in items for part in (_Token("sign", ","), _SPACE, *item)][2:]
            result += [token, _SPACE, _Token("sign", "("), *listed, _Token("sign", ")")]
        elif len(items) == 2:
            between, conjunction = _Token("word", "BETWEEN"), _Token("word", "AND")
            result += [between, _SPACE, *items[0], _SPACE, conjunction, _SPACE, *items[1]]
        else:
            raise UsageError("within takes two values", remedy="Write date within 2024.01.01 2024.01.31.")
    return result


def _q_list(tokens: list[_Token], start: int) -> tuple[list[list[_Token]], int]:
    """Return the items of `a b c` or `(a;b;c)` at `start`, and the position after them."""
    items: list[list[_Token]] = []
    end = start
    for place in range(start, len(tokens)):
        token = tokens[place]
        if token.kind == "value":
            items.append([tokens[place - 1], token] if tokens[place - 1].means("-") else [token])
            end = place + 1
        elif token.means("(") and not items:
            end = _group_end(tokens, place)
            inside = _strip(tokens[place + 1 : end - 1])
            if all(part.kind in ("value", "space") or part.means("-") for part in inside):
                listed, listed_end = _q_list(inside, 0)
                if listed_end == len(inside):
                    return listed, end
            parts = [item for part in _split(inside, ";") for item in _split(part, ",")]
            return [_with_sql_phrases(part) for part in parts], end
        elif token.kind != "space" and not _signs_a_value(tokens, place):
            break
    return items, end


def _signs_a_value(tokens: list[_Token], place: int) -> bool:
    before_value = place + 1 < len(tokens) and tokens[place + 1].kind == "value"
    return tokens[place].means("-") and before_value and (place == 0 or tokens[place - 1].kind != "value")
