"""The grammar of delimited text: where its records end, and what their fields are."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ddbmigrate.connectors.files.data_file import count_lines

LINE = re.compile(rb"([^\r\n]*+)(?:\r\n|\n|\r)")
_FindEnd = Callable[[bytes, "Dialect"], int | None]


class Record(NamedTuple):
    start: int
    end: int  # after its line end
    text: bytes
    well_quoted: bool


class Cut(NamedTuple):
    """The whole records with which some text starts."""

    end: int
    lines: int
    has_quotes: bool
    is_simple: bool  # whether Arrow's parser reads them as we do


class Dialect:
    """Works on UTF-8 that ends with a line end. `padded` text has spaces after each separator."""

    def __init__(self, separator: str, quote: str, escape: str, padded: bool) -> None:
        self.separator, self.quote, self.padded = (
            separator.encode(),
            quote.encode(),
            padded or separator == " ",
        )
        self.escape = b"" if escape == quote else escape.encode()
        sep, mark, esc = (re.escape(text) for text in (self.separator, self.quote, self.escape))
        lead = rb" *+" if self.padded else b""
        field = rb"[^%b\r\n]*+" % sep if len(self.separator) == 1 else rb"(?:(?!%b)[^\r\n])*+" % sep
        if quote:
            inner = rb"(?:[^%b%b]++|%b%b%b)*+" % (mark, esc, mark, mark, rb"|%b[\s\S]" % esc if esc else b"")
            field = rb"(?:%b%b%b|(?!%b)%b)" % (mark, inner, mark, mark, field)
            self._open = re.compile(rb"(?:%b%b%b)*+%b%b%b\Z" % (lead, field, sep, lead, mark, inner))
            self._escaped = re.compile(
                rb"%b(%b)" % (mark, mark) + (rb"|%b([%b%b])" % (esc, mark, esc) if esc else b"")
            )
        record = rb"%b%b(?:%b%b%b)*+" % (lead, field, sep, lead, field)
        self._record = re.compile(rb"(%b)(?:\r\n|\n|\r)" % record)
        self._records = re.compile(rb"(?:%b(?:\r\n|\n|\r))*+" % record)
        self._field = re.compile(rb"%b(%b)%b" % (lead, field, sep))

    def records(self, data: bytes, start: int = 0) -> Iterator[Record]:
        """Stops early at a quote that is not closed."""
        while start < len(data):
            match = self._record.match(data, start)
            well_quoted = match is not None
            if match is None:
                match = LINE.match(data, start)
                if match is None or match[1].count(self.quote) % 2:
                    return
            yield Record(start, match.end(), match[1], well_quoted)
            start = match.end()

    def is_open_at(self, data: bytes, start: int) -> bool:
        """Tell whether this record's quote is still open where the data ends, so that more may close it."""
        return self._open.match(data, start) is not None

    def fields(self, record: bytes) -> list[bytes | None]:
        """Return the record's fields, with None for one that is empty and has no quotes."""
        record = record.rstrip(b" ") if self.separator == b" " else record
        return [
            self._escaped.sub(_unescaped, field[1:-1])
            if self.quote and field.startswith(self.quote)
            else field or None
            for field in self._field.findall(record + self.separator)
        ]

    def cut(self, data: bytes, by_parity: _FindEnd) -> Cut:
        """Find where the last whole record ends. `by_parity` is `end_by_parity`, or its compiled twin."""
        end, simple = len(data), len(self.separator) == 1 and self.separator != b" "
        if has_quotes := bool(self.quote) and self.quote in data:
            end, simple = self._end_of_quoted(data, simple, by_parity)
        return Cut(end, count_lines(data[:end]), has_quotes, simple)

    def _end_of_quoted(self, data: bytes, simple: bool, by_parity: _FindEnd) -> tuple[int, bool]:
        simple = simple and not self.padded and not (self.escape and self.escape in data)
        if simple and (end := by_parity(data, self)) is not None:
            return end, True
        end = 0
        while True:
            end = self._records.match(data, end).end()  # type: ignore[union-attr]
            if (badly_quoted := next(self.records(data, end), None)) is None:
                return end, simple
            end, simple = badly_quoted.end, False


def end_by_parity(data: bytes, dialect: Dialect) -> int | None:
    """Return where the last whole record ends, or None if a quote stands in the middle of a field."""
    text = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(text == dialect.quote[0])
    border = np.zeros(256, np.bool_)
    border[list(dialect.separator + dialect.quote + b"\r\n")] = True
    if not (border[text[quotes[::2] - 1]].all() and border[text[quotes[1::2] + 1]].all()):
        return None
    end, before = len(data), len(quotes)
    while before % 2:
        opening = int(quotes[before - 1])
        end = max(data.rfind(b"\n", 0, opening), data.rfind(b"\r", 0, opening)) + 1
        before = int(np.searchsorted(quotes, end))
    return end


def _unescaped(match: re.Match[bytes]) -> bytes:
    return match[match.lastindex or 0]


dialect_of = functools.lru_cache(maxsize=64)(Dialect)
