"""This loop splits JSON Lines into cells. See `mappings.compiled` and `text_cells`.

It looks at eight bytes at once, so each text must be followed by sixteen zeros.
"""

import numpy as np

from ddbmigrate.mappings.compiled import Bytes, Longs
from ddbmigrate.mappings.intrinsics import trailing_zeros, word_at

FAILED = -1
NULL, STRING, ESCAPED_STRING, BARE, FRACTION, KINDS = range(6)

_QUOTE, _BACKSLASH, _PLUS, _MINUS, _POINT, _ZERO, _E, _SMALL_E, _SPACE = b'"\\+-.0Ee '
_HALF = 32
_MAX_NUMBER_BYTES = 600  # Python may refuse a longer whole number
_ALL, _FOUR_BYTES, _FIVE_BYTES = np.array([2**64 - 1, 2**32 - 1, 2**40 - 1], np.uint64)
_NULL, _TRUE, _FALSE = np.array([b"null", b"true", b"false"], "S8").view("<u8")
_ONES, _SPACES, _QUOTES, _BACKSLASHES, _ZEROS, _OVER_DIGITS, _TOP_BITS = np.repeat(
    np.frombuffer(b'\1 "\\0\x76\x80', np.uint8), 8
).view("<u8")


def split_members(
    text: Bytes, size: int, leads: Bytes, edges: Longs, width: int, most_rows: int, cells: Longs, kinds: Longs
) -> int:
    """Fill `most_rows` places for each key with cells, count its `KINDS`, and return the number of rows.

    The `edges` cut `leads` into what must stand before each value, and what must end each line.
    """
    at = row = 0
    while at < size:
        for column in range(width + 1):
            lead, length = edges[column], edges[column + 1] - edges[column]
            if at + length > size or row == most_rows or not _is_same(text, at, leads, lead, length):
                return FAILED
            at += length
            if column < width:
                end, kind = _value_at(text, at)
                if end == FAILED:
                    return FAILED
                is_quoted = kind < BARE
                cell = (at + is_quoted) << _HALF | end - at - 2 * is_quoted
                cells[column * most_rows + row] = 0 if kind == NULL else cell
                kinds[column * KINDS + kind] += 1
                at = end
        row += 1
    return row


def _is_same(text: Bytes, at: int, other: Bytes, start: int, length: int) -> bool:
    while length > 8:
        if word_at(text, at) != word_at(other, start):
            return False
        at, start, length = at + 8, start + 8, length - 8
    return not (word_at(text, at) ^ word_at(other, start)) & _ALL >> 64 - 8 * length


def _value_at(text: Bytes, at: int) -> tuple[int, int]:
    """Return where a value that is no object or array ends, and its kind."""
    if text[at] == _QUOTE:
        return _end_of_string(text, at + 1)
    if text[at] <= _ZERO + 9:
        return _end_of_number(text, at)
    word = word_at(text, at)
    if word & _FOUR_BYTES == _NULL:
        return at + 4, NULL
    return at + 4 if word & _FOUR_BYTES == _TRUE else at + 5 if word & _FIVE_BYTES == _FALSE else FAILED, BARE


def _end_of_string(text: Bytes, at: int) -> tuple[int, int]:
    """It fails at a control character. What an escape means is left to the caller."""
    kind = STRING
    while True:
        word = word_at(text, at)
        # Subtracting sets the top bit of the first byte that is a quote, a backslash or below a space.
        found = (
            ((word ^ _QUOTES) - _ONES | (word ^ _BACKSLASHES) - _ONES | word - _SPACES) & ~word & _TOP_BITS
        )
        at += trailing_zeros(found) >> 3
        if found:
            if text[at] == _QUOTE:
                return at + 1, kind
            if text[at] != _BACKSLASH or text[at + 1] < _SPACE:
                return FAILED, kind
            at, kind = at + 2, ESCAPED_STRING


def _end_of_digits(text: Bytes, at: int) -> int:
    """It fails where there is none."""
    end, step = at, 8
    while step == 8:
        word = word_at(text, end) ^ _ZEROS
        step = trailing_zeros((word + _OVER_DIGITS | word) & _TOP_BITS) >> 3
        end += step
    return end if end > at else FAILED


def _end_of_number(text: Bytes, start: int) -> tuple[int, int]:
    """It fails at -0, the one number that the general path does not keep as it is spelt."""
    first = start + (text[start] == _MINUS)
    end = whole = _end_of_digits(text, first)
    if end != FAILED and text[end] == _POINT:
        end = _end_of_digits(text, end + 1)
    if end != FAILED and (text[end] == _E) | (text[end] == _SMALL_E):
        end = _end_of_digits(text, end + 1 + ((text[end + 1] == _PLUS) | (text[end + 1] == _MINUS)))
    has_odd_zero = text[first] == _ZERO and (whole > first + 1 or (first > start and end == whole))
    has_failed = has_odd_zero or end - start > _MAX_NUMBER_BYTES
    return FAILED if has_failed else end, BARE if end == whole else FRACTION
