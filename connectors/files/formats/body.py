"""Tells a table's rows from the lines around them, by the types of their cells.

A column is typed if most of its cells are numbers, dates or times. A row of the body has values there. A line
with words there instead is a header, a row of units, a total or a remark.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct

from ddbmigrate.connectors.files.inference.decide import TOTAL
from ddbmigrate.connectors.files.inference.numbers import ASCII_FORMS
from ddbmigrate.connectors.files.inference.profile import NULL_MARKERS
from ddbmigrate.connectors.files.inference.times import WEEKDAY

Row = Sequence[str]  # stripped cells
Rows = Sequence[Row]

_JUDGED_COLUMNS = 100
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_VALUE = re.compile(
    r"[-+(]?[$€£¥￥]?[-+]?\.?[0-9][0-9.,:/ TZeE+年月日'\u00a0-]*(?:[AP]M|UTC)?[%)]?"
    rf"|{WEEKDAY}(?:[0-9]{{1,2}}[- ]?)?{_MONTH}\.?[- ]?[0-9][0-9,:/. -]*(?:[AP]M)?"
)
_SPELT_DATE = re.compile(rf"[0-9][-/:][0-9]|[0-9][年月]|[0-9]\.[0-9]{{1,2}}\.[0-9]|{_MONTH}")
_DATE = re.compile(rf"{_SPELT_DATE.pattern}|^(?:19|20)[0-9]{{2}}[01][0-9][0-3][0-9]$")
_MISSING = frozenset(("", *NULL_MARKERS, "NaN", "nan", "NAN", "inf", "-inf", "INF", "-INF"))
_RULE = re.compile(r"[-_=*]{4,}|```\w*|\x1a")
_END_MARK = re.compile(r"\W*(END([ _][A-Z _]+)?|EOF)\W*")
_REMARK_MARKS = re.compile(r"^[#*]|^//|[:：©]")


@lru_cache(maxsize=4096)
def is_value(cell: str) -> bool:
    return len(cell) < 64 and _VALUE.fullmatch(cell.translate(ASCII_FORMS)) is not None


@lru_cache(maxsize=4096)
def is_date(cell: str) -> bool:
    """Tell whether a cell is a date, a period or a time that cannot be taken for a number."""
    return is_value(cell) and _SPELT_DATE.search(cell) is not None


def is_word(cell: str) -> bool:
    return cell not in _MISSING and not is_value(cell)


def filled(row: Row) -> int:
    return len(row) - row.count("")


def extent(row: Row) -> int:
    """Return a row's width without the empty cells that end it."""
    return next((len(row) - n for n, cell in enumerate(reversed(row)) if cell), 0)


def has_a_full_column(rows: Rows) -> bool:
    """Tell whether some column has a value in every row that has any, so that an empty row is only a gap."""
    used = [row for row in rows if any(row)]
    return len(used) > 2 and any(map(all, zip(*used, strict=False)))


class Body(Struct, frozen=True):
    """The shape of a table's rows."""

    width: int
    typed: tuple[int, ...]  # the positions of the typed columns
    dated: tuple[int, ...]  # of those that hold dates or times

    @classmethod
    def of(cls, rows: Rows, width: int | None = None) -> "Body":
        """Judge by a sample, in which the body is the largest block of like rows."""
        valued = [row for row in rows if any(map(is_value, row[:_JUDGED_COLUMNS]))]
        width = width or _width(rows, valued)
        valued = [row for row in valued if len(row) == width]
        fullest = max(map(filled, valued), default=0)
        valued = [row for row in valued if 2 * filled(row) > fullest]
        typed, dated = [], []
        for position, cells in enumerate(zip(*(row[:_JUDGED_COLUMNS] for row in valued), strict=True)):
            values = list(filter(is_value, cells))
            if 2 * len(values) + is_value(cells[-1]) > 2 * sum(map(is_word, cells)) + 0.5 and values:
                typed.append(position)
                dated += [position] * all(map(_DATE.search, (values[len(values) // 2], values[-1])))
        return cls(width, tuple(typed), tuple(dated))

    def values_in(self, row: Row) -> int:
        return sum(is_value(row[n]) for n in self.typed if n < len(row)) - self._dates_for_numbers(row)

    def words_in(self, row: Row) -> int:
        return sum(is_word(row[n]) for n in self.typed if n < len(row)) + self._dates_for_numbers(row)

    def _dates_for_numbers(self, row: Row) -> int:
        """Count the dates in columns of numbers. They are names, as in a table with a column a month."""
        return sum(is_date(row[n]) for n in self.typed if n < len(row) and n not in self.dated)

    def holds(self, row: Row) -> bool:
        """Tell whether a row is data by its types."""
        return len(row) == self.width and self.values_in(row) >= max(self.words_in(row), 1)

    def lines_up(self, row: Row) -> bool:
        """Whether a row of another width seems to differ only at its end."""
        is_anchored = len(row) < self.width or self.width - 1 in self.typed
        return is_anchored and not self.words_in([cell.rstrip("*#") for cell in row])  # footnotes' marks

    def surely_holds(self, row: Row) -> bool:
        """Tell whether a row is so like the body that the lines around it need no look."""
        if len(row) != self.width or not row[0] or any(map(TOTAL.fullmatch, row[:2])):
            return False
        if not self.typed:
            return 2 * filled(row) > self.width
        return is_value(row[self.typed[0]]) and not any(is_word(row[n]) for n in self.typed[1:3])


def _width(rows: Rows, valued: Rows) -> int:
    """A long list of labelled values may stand above a short table, so a wide block counts for more."""
    counts = Counter(map(len, valued or filter(any, rows)))
    headed = {
        len(row) for row in rows if 2 * sum(map(is_word, row[:_JUDGED_COLUMNS])) > len(row[:_JUDGED_COLUMNS])
    }
    return max(
        counts, key=lambda width: min(counts[width], 10) * (width**2 if width in headed else width), default=0
    )


class Footer(Struct, frozen=True):
    """The last rows of a table, which are not data or may not be."""

    rows: int = 0  # blank ones included
    what: str = ""
    is_plain: bool = False


def find_footer(rows: Rows, width: int, is_whole: bool) -> Footer:
    """`rows` are the last below the header; `is_whole` where they are all of them."""
    body = Body.of(rows[: max(len(rows) // 2, 10)], width)  # a long footer must not sway the types
    end = len(rows)
    while end and _may_be_footer(rows[end - 1], body):
        end -= 1
    above = [row for row in rows[:end] if len(row) == width and any(row)]
    if width < 2 or not above:
        return Footer()
    body, ragged = Body.of(above, width), None
    for position in range(end, len(rows)):
        row, is_apart = rows[position], not any(rows[position - 1])
        what = ""
        if _is_total(row, above, body, is_whole):
            what = "totals"
        elif any(row) and _is_remark(row, above, body, is_apart):
            what = "a remark"
        elif _total_label(row, above) is not None and body.values_in(row):
            return Footer(len(rows) - position, "totals")
        elif _is_summary(row, above, body):
            if not is_apart:
                return Footer(len(rows) - position, "a summary")
            return Footer(len(rows) - position + 1, "a summary", is_plain=True)
        elif any(row) and len(row) != width and ragged is None:
            ragged = position
        below = rows[position + 1 :]
        if what and not any(body.holds(other) and _total_label(other, above) is None for other in below):
            while not any(rows[position - 1]):
                position -= 1
            return Footer(len(rows) - position, what, is_plain=True)
    has_data = sum(0 < body.values_in(row) >= body.words_in(row) for row in rows[ragged:]) > 1
    return Footer() if ragged is None or has_data else Footer(len(rows) - ragged)


def _may_be_footer(row: Row, body: Body) -> bool:
    if len(row) != body.width or any(map(TOTAL.fullmatch, row[:3])) or not row[0]:
        return True
    if 0 in body.typed and is_word(row[0]):
        return True
    return not body.holds(row) and 2 * filled(row) <= max(body.width, 2)


def _is_summary(row: Row, above: Rows, body: Body) -> bool:
    """Tell whether a row has values under a label such as Mean, where others start with a day or number."""
    is_label = len(row) == body.width and is_word(row[0]) and not re.search("[0-9]", row[0])
    return (
        is_label
        and len(above) > 2
        and any(map(is_value, row))
        and not any(is_word(other[0]) for other in above)
        and 0 in body.typed
    )


def _total_label(row: Row, above: Rows) -> int | None:
    """Return where a row has a word such as Total, unless that is one of its column's usual values."""
    position = next((n for n, cell in enumerate(row[:3]) if is_word(cell)), None)
    if position is None or not TOTAL.fullmatch(row[position]):
        return None
    return (
        None
        if any(other[position : position + 1] == row[position : position + 1] for other in above)
        else position
    )


def _is_total(row: Row, above: Rows, body: Body, is_whole: bool) -> bool:
    label = _total_label(row, above)
    if not body.typed or not any(map(is_value, row)):
        return False
    if label is not None and (label in body.typed or len(row) != body.width):
        return True
    if len(row) != body.width:
        return False
    gaps = [n for n in range(body.width) if not row[n] and all(other[n] for other in above)]
    numbers = [n for n in body.typed if is_value(row[n])]
    sums = sum(_adds_up([other[n] for other in above], row[n]) for n in numbers) if is_whole else 0
    if label is not None:
        may_be_a_name = not TOTAL.fullmatch(row[label].split()[-1])  # as "Total SA" is
        return bool(gaps and not may_be_a_name) or (sums > may_be_a_name and len(above) > 1)
    return 0 in gaps and len(above) > 2 and sums == len(numbers) > (0 if 0 in body.dated else 1)


def _adds_up(cells: Sequence[str], total: str) -> bool:
    for thousands, point in (",.", ".,"):
        try:
            *parts, whole = (
                float(re.sub(r"[^-0-9.]", "", cell.replace(thousands, "").replace(point, ".")))
                for cell in (*filter(is_value, cells), total)
            )
        except ValueError:
            continue
        if whole and math.isclose(math.fsum(parts), whole, rel_tol=1e-6):
            return True
    return False


def _is_remark(row: Row, above: Rows, body: Body, is_apart: bool) -> bool:
    """A row that was cut off, or that lacks its values, still starts as the others do. A remark does not."""
    first, column = row[0], [other[0] for other in above]
    if len(row) >= body.width and (body.values_in(row) or 2 * filled(row) > body.width):
        return False
    if filled(row) == 1 and (_RULE.fullmatch(first) or (len(row) == 1 and _END_MARK.fullmatch(first))):
        return True
    if not first and all(column):  # notes below the columns that they are about
        return 0 < filled(row) == body.words_in(row) == sum(" " in cell for cell in row)
    more_words = first.count(" ") - max(cell.count(" ") for cell in column)
    if body.typed and filled(row) == 1 and len(row) == body.width and more_words > (2 if is_apart else 5):
        return True
    if not is_word(first) or any(cell[:2] == first[:2] for cell in column):
        return False
    is_marked = bool(_REMARK_MARKS.search(first)) and not any(
        map(_REMARK_MARKS.search, filter(is_word, column))
    )
    is_short, is_prose = len(row) < body.width, " " in first or (len(first) > 5 and not first.isascii())
    if 0 in body.typed:
        return is_marked or is_prose or (is_short and is_apart and not body.values_in(row))
    if is_short:
        return is_marked or (is_apart and is_prose)
    return bool(body.typed) and filled(row) == 1 and is_marked and is_prose
