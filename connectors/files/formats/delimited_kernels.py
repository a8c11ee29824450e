"""These loops split delimited text into records and cells. See `mappings.compiled` and `text_cells`.

They look at 64 bytes at once, so the text must have that many to spare.
"""

import numpy as np

from ddbmigrate.mappings.compiled import Bytes, Longs
from ddbmigrate.mappings.intrinsics import places_of, trailing_zeros

FAILED = NO_QUOTE = -1
NO_ROOM = -2

_LF, _CR = b"\n\r"
_HALF = 32
_NONE, _ONE, _ALL = np.uint64(0), np.uint64(1), ~np.uint64(0)
# From the last 64 bytes: all ones if they end in quotes, and a bit if with a mark, or with a closing quote.
_Carried = tuple[np.uint64, np.uint64, np.uint64]


def end_of_records(text: Bytes, size: int, separator: int, quote: int) -> int:
    """Return where the last line end outside quotes ends. It fails at a quote in the middle of a field."""
    carried, last_base, last_ends = (_NONE, _ONE, _NONE), 0, _NONE
    for base in range(0, size, 64):
        within = _ALL >> max(base + 64 - size, 0)
        marks, quotes = (
            places_of(text, base, separator, _LF, _CR) & within,
            places_of(text, base, quote, quote, quote) & within,
        )
        ends, is_stray, carried = _outside_quotes(marks, quotes, carried)
        if is_stray:
            return FAILED
        if ends := ends & places_of(text, base, _LF, _CR, _CR):
            last_base, last_ends = base, ends
    while last_ends & last_ends - _ONE:
        last_ends &= last_ends - _ONE
    return last_base + trailing_zeros(last_ends) + 1 if last_ends else 0


def split_rows(
    text: Bytes, size: int, separator: int, quote: int, width: int, most_rows: int, cells: Longs, nulls: Longs
) -> int:
    """Fill `most_rows` places for each column with cells, count its NULLs, and return the number of rows.

    It fails at a stray quote, and at a row that has another number of fields or no value at all.
    """
    row = column = start = row_start = 0
    carried = _NONE, _ONE, _NONE
    for base in range(0, size, 64):
        within = _ALL >> max(base + 64 - size, 0)
        ends = places_of(text, base, separator, _LF, _CR) & within
        if quote != NO_QUOTE:
            ends, is_stray, carried = _outside_quotes(
                ends, places_of(text, base, quote, quote, quote) & within, carried
            )
            if is_stray:
                return FAILED
        while ends:
            stop = base + trailing_zeros(ends)
            ends &= ends - _ONE
            ends_line = text[stop] != separator
            if ends_line and stop == row_start:  # a blank line, or the second half of a line end
                start = row_start = stop + 1
                continue
            if row == most_rows or ends_line != (column == width - 1):
                return NO_ROOM if row == most_rows else FAILED
            is_quoted = quote != NO_QUOTE and text[start] == quote
            cell = (start + is_quoted) << _HALF | stop - start - 2 * is_quoted
            if stop == start:
                cell = 0
                nulls[column] += 1
            cells[column * most_rows + row] = cell
            start, column = stop + 1, column + 1
            if ends_line:
                if start - row_start == width:
                    return FAILED
                row, column, row_start = row + 1, 0, start
    return row if row_start == size else FAILED


def _outside_quotes(
    ends: np.uint64, quotes: np.uint64, carried: _Carried
) -> tuple[np.uint64, bool, _Carried]:
    """Return the ends of fields that are not in quotes, and whether a quote is in the middle of a field."""
    in_quotes, after_mark, after_closing = carried
    inside, marks = quotes, ends | quotes
    for shift in range(6):
        inside ^= inside << (1 << shift)
    inside ^= in_quotes
    opening, closing = quotes & inside, quotes & ~inside
    strays = opening & ~(marks << 1 | after_mark) | (closing << 1 | after_closing) & ~marks
    return ends & ~inside, strays != 0, (_ALL if inside >> 63 else _NONE, marks >> 63, closing >> 63)
