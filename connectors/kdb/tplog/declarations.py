"""Column names and types for messages that carry none: from a q schema file, or from a database."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from ddbmigrate.connectors.kdb import qtypes as q
from ddbmigrate.connectors.kdb.parts import Part
from ddbmigrate.connectors.kdb.qtypes import Shape
from ddbmigrate.connectors.kdb.storage import unreadable
from ddbmigrate.mappings.errors import UsageError

Columns = dict[str, Shape | None]  # in order; None where the messages decide the type

_MAX_SCHEMA_BYTES = 1 << 24
_LETTERS = dict(zip("bg xhijefcspmdznuvt", range(1, 20), strict=True))
_TYPE_NAMES = {kind.name: code for code, kind in q.FIXED_WIDTH.items()} | {"symbol": q.SYMBOL, "": q.SYMBOL}
_NAME = r"[A-Za-z]\w*"
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_COMMENT = re.compile(
    rf"({_STRING})|^/[ \t]*\n(?s:.*?)(?:^\\[ \t]*$|\Z)|^\\[ \t]*$(?s:.*)|(?<!\S)/.*", re.MULTILINE
)
_DEFINITION = re.compile(
    rf"(?<![\w.])({_NAME})(?:\s*::?|\s+set\b)\s*(?:update\b[^\n;]{{0,200}}?\bfrom\s*|(?:`\w+)+\s+xkey\s*|\d+[#!]\s*)?"
    rf'(?:(\(\s*\[)|flip\s*\(?((?:`{_NAME})+)\)?\s*!\s*\(?(?:"([A-Za-z* ]+)"\s*\$\\:)?)'
)
_TOKEN = re.compile(rf"{_STRING}|[][(){{}};]")
_CAST = re.compile(r'\s*(?:`[supg]\s*#\s*)?(?:`(\w*)|"([a-zA-Z])")\s*\$\s*\(\s*\)\s*')
_FIELD = re.compile(rf"\s*({_NAME})\s*(?::(.*))?", re.DOTALL)


class Declaration(Struct, frozen=True):
    """A table's columns. `orders` lists the orders that its messages may have, likeliest first."""

    origin: str
    columns: Columns
    orders: tuple[tuple[str, ...], ...]
    is_first_certain: bool = True  # whether the first order wins where several fit the messages' types


def read_schema_file(path: str) -> dict[str, Declaration]:
    """Find the tables that a q script defines, without running it."""
    try:
        if Path(path).stat().st_size > _MAX_SCHEMA_BYTES:
            raise UsageError(
                "a schema file may hold at most 16 MiB", path, "Name the q file of empty tables."
            )
        text = Path(path).read_text("utf-8-sig", "replace")
    except OSError as error:
        raise unreadable(error, path) from None
    text, tables, position = _COMMENT.sub(lambda match: match[1] or "", text), {}, 0
    while match := _DEFINITION.search(text, position):
        position = match.end()
        if match[2]:
            columns, position = _literal_columns(text, position)
        else:
            names = match[3].split("`")[1:]
            letters = match[4] if match[4] and len(match[4]) == len(names) else " " * len(names)
            columns = {name: _shape_of_letter(letter) for name, letter in zip(names, letters, strict=True)}
        if columns:
            tables[match[1]] = Declaration(path, columns, (tuple(columns),))
    if not tables:
        remedy = (
            "Name the tickerplant's schema, with lines such as trade:([]time:`timespan$();sym:`symbol$())."
        )
        raise UsageError("this file defines no table", path, remedy)
    return tables


def _shape_of_letter(letter: str) -> Shape | None:
    return Shape(_LETTERS[letter.lower()]) if letter.strip() and letter.lower() in _LETTERS else None


def _fields(text: str, start: int) -> Iterator[tuple[str, int]]:
    """Yield each field of a table literal, from just inside `([`, with the place where it ends."""
    depth, is_key = 0, True
    for token in _TOKEN.finditer(text, start):
        mark = token[0]
        if not depth and mark in (";", "]" if is_key else ")"):
            yield text[start : token.start()], token.end()
            if mark == ")":
                return
            start, is_key = token.end(), is_key and mark == ";"
        elif mark in "([{":
            depth += 1
        elif mark in ")]}":
            depth -= 1
    yield "?", len(text)  # it is never closed


def _literal_columns(text: str, start: int) -> tuple[Columns, int]:
    """Return the columns, or none if one has no name, and where the literal ends."""
    fields = list(_fields(text, start))
    columns: Columns = {}
    for written in filter(str.strip, (written for written, _ in fields)):
        if not (field := _FIELD.fullmatch(written)):
            return {}, fields[-1][1]
        cast = _CAST.fullmatch(field[2] or "")
        if cast and cast[2]:
            columns[field[1]] = _shape_of_letter(cast[2])
        else:
            columns[field[1]] = Shape(_TYPE_NAMES[cast[1]]) if cast and cast[1] in _TYPE_NAMES else None
    return columns, fields[-1][1]


def declaration_of(path: str, part: Part) -> Declaration:
    """Declare a stored table's columns. `.Q.dpft` moves the parted one to the front, from any place."""
    columns = {name: column.shape() for name, column in part.columns.items()}
    first, *rest = columns
    orders = [(*rest[:place], first, *rest[place:]) for place in range(len(columns))]
    if first == "sym" and rest[:1] == ["time"]:  # kdb+tick demands time and sym, in that order
        return Declaration(path, columns, (orders[1], orders[0], *orders[2:]))
    if part.columns[first].attribute == "p":
        return Declaration(path, columns, tuple(orders), is_first_certain=False)
    return Declaration(path, columns, tuple(orders if columns[first] == q.SYMBOLS else orders[:1]))
