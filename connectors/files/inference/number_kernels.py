"""These loops parse a column of cells as numbers. See `mappings.compiled` and `text_cells`.

They know only the plainest spellings, whose meaning no option and no other value can change. They look at
eight bytes at once, so the text must have that many to spare.
"""

import numpy as np

from ddbmigrate.mappings.compiled import Bytes, Doubles, Longs
from ddbmigrate.mappings.intrinsics import trailing_zeros, word_at

FAILED = -1
THOUSANDS_OR_FRACTION, FRACTION = range(2)

_PLUS, _MINUS, _POINT, _ZERO, _E, _SMALL_E = b"+-.0Ee"
_HALF, _LOW_HALF = 32, (1 << 32) - 1
_MOST_DIGITS, _MOST_SCALE = 18, 60
_SURE_NUMBER, _EXACT_SCALE = 10**15, 22  # a double gives back all below the one, and is 10 to the other
_POWERS = 10 ** np.arange(_MOST_DIGITS + 1)
_TENS = np.array([float(10**scale) for scale in range(_MOST_SCALE + 1)])
_TENS_LEFT = np.array([float(10**scale - int(ten)) for scale, ten in enumerate(_TENS)])  # by rounding
_ONE, _BYTE, _EIGHT_DIGITS = np.array([1, 0xFF, 10**8], np.uint64)
_ZEROS, _POINTS = np.frombuffer(b"0" * 8 + b"." * 8, "<u8")
# Added to bytes that count from the digit 0, this sets the top bit of each that is over 9.
_OVER_DIGITS, _TOP_BITS = np.array([0x7676767676767676, 0x8080808080808080], np.uint64)


def parse_wholes(text: Bytes, cells: Longs, count: int, values: Longs) -> int:
    """Parse cells such as -12. It fails at a leading zero, which marks a code, and at -0."""
    for row in range(count):
        start, size = cells[row] >> _HALF, cells[row] & _LOW_HALF
        is_negative = text[start] == _MINUS
        number = 0
        if 0 < size - is_negative <= _MOST_DIGITS + 1:
            number = _number_at(text, start + is_negative, size - is_negative)
            if (number < 0) | (text[start + is_negative] == _ZERO) & (size > 1):
                return FAILED
        elif cells[row]:
            return FAILED
        values[row] = -number if is_negative else number
    return 0


def parse_fractions(text: Bytes, cells: Longs, count: int, values: Doubles) -> int:
    """Parse cells such as 12, -0.5 and 1.5e-07, and return whether their points could mark thousands.

    It fails unless some cell has a point, and each double gives all its digits back.
    """
    kind = FAILED
    for row in range(count):
        if not cells[row]:
            values[row] = 0
            continue
        start, size = cells[row] >> _HALF, cells[row] & _LOW_HALF
        is_negative = text[start] == _MINUS
        start, size = start + is_negative, size - is_negative
        wholes, scale, value = _short_fraction(text, start, size)
        if not scale:
            wholes, scale, value = _any_fraction(text, start, start + size)
        if (value < 0) | (wholes == 0) | (text[start] == _ZERO) & (wholes > 1):
            return FAILED
        if kind != FRACTION and scale:
            may_be_thousands = scale == 3 and wholes <= 3 and text[start] != _ZERO
            kind = THOUSANDS_OR_FRACTION if may_be_thousands else FRACTION
        values[row] = -value if is_negative else value
    return kind


def _not_digits(word: np.uint64) -> np.uint64:
    return (word + _OVER_DIGITS | word) & _TOP_BITS


def _value_of(word: np.uint64) -> np.uint64:
    """Join eight digits: neighbours into pairs, pairs into fours, and those into one number."""
    word = word * np.uint64(10 << 8 | 1) >> 8 & np.uint64(0x00FF00FF00FF00FF)
    word = word * np.uint64(100 << 16 | 1) >> 16 & np.uint64(0x0000FFFF0000FFFF)
    return word * np.uint64(10_000 << 32 | 1) >> 32


def _number_at(text: Bytes, at: int, size: int) -> int:
    """Return the number that 1 to 19 bytes spell, or a negative one unless they are digits of an int64."""
    first = (size - 1 & 7) + 1
    word = (word_at(text, at) ^ _ZEROS) << 64 - 8 * first
    number, others = _value_of(word), _not_digits(word)
    for step in (0, 8):
        if first + step < size:
            word = word_at(text, at + first + step) ^ _ZEROS
            number, others = number * _EIGHT_DIGITS + _value_of(word), others | _not_digits(word)
    return FAILED if others else int(np.int64(number))


def _short_fraction(text: Bytes, at: int, size: int) -> tuple[int, int, float]:
    """Return what `_any_fraction` does, for up to eight digits and a point. For other text the scale is 0."""
    word = (word_at(text, at) ^ _ZEROS) << (64 - 8 * size & 63)
    others = _not_digits(word)
    point = trailing_zeros(others) & 56
    word ^= (_POINTS ^ _ZEROS) & _BYTE << point
    if (size - 1 >> 3 != 0) | (others != np.uint64(0x80) << point) | (word & _BYTE << point != 0):
        return 0, 0, 0.0
    before, scale = word & (_ONE << point) - _ONE, 7 - (point >> 3)
    number = int(np.int64(_value_of(word ^ before | before << 8)))
    return size - 1 - scale, scale, number / _TENS[np.uint64(scale)]


def _end_of_digits(text: Bytes, at: int, stop: int) -> int:
    while at < stop and not _not_digits(word_at(text, at) ^ _ZEROS):
        at += 8
    return (
        stop if at >= stop else min(at + (trailing_zeros(_not_digits(word_at(text, at) ^ _ZEROS)) >> 3), stop)
    )


def _any_fraction(text: Bytes, at: int, stop: int) -> tuple[int, int, float]:
    """Return how many digits are before the point and after it, and the value, or -1 if it fails."""
    point = end = _end_of_digits(text, at, stop)
    if point < stop and text[point] == _POINT:
        end = _end_of_digits(text, point + 1, stop)
    wholes, scale, exponent = point - at, max(end - point - 1, 0), 0
    if not 0 < wholes <= _MOST_DIGITS or end == point + 1:
        return 0, 0, -1.0
    if end < stop:
        digits = end + 1 + ((text[end + 1] == _MINUS) | (text[end + 1] == _PLUS))
        exponent = _number_at(text, digits, stop - digits) if 0 < stop - digits <= 3 else FAILED
        if exponent < 0 or not (text[end] == _E or text[end] == _SMALL_E):
            return 0, 0, -1.0
        exponent = -exponent if text[end + 1] == _MINUS else exponent
    number, first, last = _number_at(text, at, wholes), point + 1, end
    while last > first and text[last - 1] == _ZERO:
        last -= 1
    exponent -= max(last - first, 0)
    while not number and first < last and text[first] == _ZERO:
        first += 1
    if first < last:
        if last - first + (wholes if number else 0) > _MOST_DIGITS:
            return 0, 0, -1.0
        number = number * _POWERS[last - first] + _number_at(text, first, last - first)
    return wholes, scale, _double_of(number, exponent)


def _double_of(number: int, exponent: int) -> float:
    """Return the double nearest to a number times a power of ten, or -1 unless it gives those digits back."""
    if 0 <= exponent <= _EXACT_SCALE and number * _TENS[exponent] < 2**53:
        return number * _TENS[exponent]
    if not 0 < -exponent <= _MOST_SCALE:
        return -1.0
    ten = _TENS[-exponent]
    guess = number / ten
    if number < _SURE_NUMBER and -exponent <= _EXACT_SCALE:
        return guess  # both are exact as doubles
    # What the guess falls short by, in units of the last digit, is worked out at twice a double's precision.
    product, lost = _product(guess, ten)
    short = (float(number) - product) - lost + (number - int(float(number))) - guess * _TENS_LEFT[-exponent]
    value = guess + short / ten * (1 - 2.0**-20)
    is_nearest = value == guess + short / ten * (1 + 2.0**-20)
    is_given_back = abs(short - (value - guess) * ten) < 0.499999
    return value if is_nearest and is_given_back and value < 2**53 else -1.0


def _product(one: float, other: float) -> tuple[float, float]:
    """Return a product and what its rounding lost, by Dekker's method."""
    product = one * other
    (high, low), (other_high, other_low) = _halves(one), _halves(other)
    return product, high * other_high - product + high * other_low + low * other_high + low * other_low


def _halves(value: float) -> tuple[float, float]:
    spread = value * (2**27 + 1)
    high = spread - (spread - value)
    return high, value - high
