"""Text and tables are fitted to the terminal here. Output to a file or a pipe is never wrapped."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Self

import click
from msgspec import Struct

from ddbmigrate.mappings.units import printable

_NUMBER = re.compile(r"-?[\d,.]+( [KMGT]?B)?")
_GAP = _INDENT = 2
_NARROWEST_SCREEN = 20
_NARROWEST_PROSE = 16
_LONGEST_WHOLE_WORD = 30  # a time in nanoseconds fits
_UP_TO_A_COMMA = re.compile(r'(?:"(?:\\.|[^"\\])*"|[^,])*(?:, ?|$)')


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _wrapped(text: str, width: int) -> list[str]:
    """Break text at spaces, and inside a word only if that is wider than a line."""
    if _width(text) <= width:
        return [text]
    from rich import get_console
    from rich.text import Text

    return [line.plain.rstrip() for line in Text(text).wrap(get_console(), width) if line.plain.strip()]


def _cell(value: object, limit: int | None) -> str:
    text = "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
    text = printable(text).replace("\n", "\\n")
    return text if limit is None or len(text) <= limit else f"{text[: limit - 3]}..."


@dataclass
class _Column:
    cells: list[str]
    is_numeric: bool
    width: int
    least_width: int

    def lines_of(self, row: int) -> list[str]:
        wrapped = _wrapped(self.cells[row], self.width)
        paddings = (" " * (self.width - _width(line)) for line in wrapped)
        return [
            pad + line if self.is_numeric else line + pad for line, pad in zip(wrapped, paddings, strict=True)
        ]


def _column(title: str | None, body: list[str]) -> _Column:
    is_numeric = bool(title) and all(_NUMBER.fullmatch(cell) for cell in body if cell)
    cells = body if title is None else [title, *body]
    width = max(map(_width, cells))
    whole = [*(body if is_numeric else ()), *" ".join(cells).split()]
    least = max([*map(_width, whole), min(max(map(_width, body)), _NARROWEST_PROSE)])
    return _Column(cells, is_numeric, width, min(least, _LONGEST_WHOLE_WORD))


def _blocks(columns: list[_Column], room: int) -> list[list[_Column]]:
    """Divide columns that cannot stand side by side among blocks, each of which repeats the first column."""
    blocks = [columns[:1]]
    for column in columns[1:]:
        if blocks[-1][1:] and sum(each.least_width + _GAP for each in blocks[-1]) + column.least_width > room:
            blocks.append([_Column(**vars(columns[0]))])
        blocks[-1].append(column)
    return blocks


def _narrow(columns: list[_Column], room: int) -> None:
    for column in columns:
        column.width = min(column.width, room)
    for _ in range(sum(column.width + _GAP for column in columns) - _GAP - room):
        max(columns, key=lambda column: (column.width > column.least_width, column.width)).width -= 1


def _grid(columns: list[_Column], *, is_continued: bool) -> str:
    lines = []
    for row in range(len(columns[0].cells)):
        if is_continued and not any(column.cells[row] for column in columns[1:]):
            continue
        for parts in zip_longest(*(column.lines_of(row) for column in columns)):
            padded = (part or " " * column.width for part, column in zip(parts, columns, strict=True))
            lines.append((" " * _GAP).join(padded).rstrip())
    return "\n".join(lines)


class Screen(Struct, frozen=True):
    """A screen says how much room an output stream has, and how much the user has asked to see."""

    width: int | None = None
    height: int | None = None
    is_stderr: bool = False
    is_verbose: bool = False

    @classmethod
    def measure(cls, *, is_stderr: bool = False, is_verbose: bool = False) -> Self:
        stream = sys.stderr if is_stderr else sys.stdout
        if not stream.isatty():
            return cls(None, None, is_stderr, is_verbose)
        size = os.get_terminal_size(stream.fileno())
        size = size if size.columns else shutil.get_terminal_size()
        return cls(max(size.columns, _NARROWEST_SCREEN), size.lines, is_stderr, is_verbose)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]], limit: int | None = None) -> str:
        """Return rows as aligned columns, with numbers to the right, leaving room to be indented once.

        A column with nothing in it is left out. `limit` is the most characters that a cell keeps.
        """
        room = self.width and self.width - _INDENT
        body = [[_cell(value, limit) for value in row] for row in rows]
        columns = [
            _column(_cell(title, None) if any(header) else None, list(cells))
            for title, cells in zip(header, zip(*body, strict=True), strict=False)
            if any(cells)
        ]
        if not (room and columns):
            return _grid(columns, is_continued=False) if columns else ""
        blocks = _blocks(columns, room)
        for block in blocks:
            _narrow(block, room)
        return "\n\n".join(_grid(block, is_continued=block is not blocks[0]) for block in blocks)

    def script(self, text: str) -> str:
        """Break a script's long lines after commas outside quotes, where a break leaves its meaning alone."""
        if self.width is None:
            return text
        lines = []
        for line in text.splitlines():
            lines.append("")
            for piece in _UP_TO_A_COMMA.findall(line):
                if lines[-1].strip() and _width(lines[-1] + piece) > self.width:
                    lines.append(" " * 2 * _INDENT)
                lines[-1] += piece
        return "\n".join(line.rstrip() for line in lines)

    def fit(self, text: str) -> str:
        """Wrap each line that is too wide, and indent its continuation."""
        if self.width is None:
            return text
        lines = []
        for line in text.split("\n"):
            if _width(line) <= self.width:
                lines.append(line)
                continue
            words = line.lstrip(" ")
            indent = min(len(line) - len(words), self.width // 3)
            first, *rest = _wrapped(words, self.width - indent - _INDENT) or [""]
            lines += [" " * indent + first, *(" " * (indent + _INDENT) + more for more in rest)]
        return "\n".join(lines)

    def echo(self, text: str, *, repeats_first_line: bool = False) -> None:
        """Print text. With `repeats_first_line`, that line comes again at the end if it has scrolled away."""
        fitted = self.fit(printable(text))
        if repeats_first_line and self.height and fitted.count("\n") + 2 > self.height:
            fitted += "\n\n" + self.fit(printable(text.partition("\n")[0]))
        click.echo(fitted, err=self.is_stderr)
