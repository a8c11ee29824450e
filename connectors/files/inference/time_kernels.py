"""These loops parse a column of dates or times. See `mappings.compiled` and `text_cells`."""

import numpy as np

from ddbmigrate.mappings.compiled import Bytes, Ints, Longs
from ddbmigrate.mappings.intrinsics import word_at

FAILED, NO_SUCH_MONTH = -1, -2
DAY, INSTANT, CLOCK = range(3)
YEAR_FIRST, DAY_FIRST, MONTH_FIRST, NO_DATE = range(4)

_SPACE, _MINUS, _POINT, _SLASH, _ZERO, _COLON, _A, _D, _M, _P, _T = b" -./0:ADMPT"
_HALF, _LOW_HALF = 32, (1 << 32) - 1
_CAPITAL = ~0x20
_POWERS = 10 ** np.arange(10)
_NONE, _ALL = np.uint64(0), ~np.uint64(0)
(_ZERO_CLOCK,) = np.frombuffer(b"00:00:00", "<u8")
# Added to bytes that count from their zero, this sets the top bit of each that is too large.
_OVER_CLOCK, _TOP_BITS = np.array([0x76767F76767F7676, 0x8080808080808080], np.uint64)


def parse_times(text: Bytes, cells: Longs, count: int, kind: int, times: Longs) -> int:
    """Parse cells as days, or as a count of the largest unit that will do, and return that unit's scale.

    It knows only such spellings as 2024-01-02 09:30:00.5, and the text must have 32 bytes to spare.
    """
    unit = days = 0
    last_date = _NONE, _ALL
    for row in range(count):
        times[row] = 0
        if not cells[row]:
            continue
        at = cells[row] >> _HALF
        stop = at + (cells[row] & _LOW_HALF)
        if kind != CLOCK:
            date = word_at(text, at), word_at(text, at + 8) & np.uint64(0xFFFF)
            if date[0] != last_date[0] or date[1] != last_date[1]:
                is_date, days = _days_at(text, at)
                if not is_date or (kind == INSTANT and abs(days) >= 106_751):  # the reach of nanoseconds
                    return FAILED
                last_date = date
            if kind == DAY:
                if at + 10 != stop:
                    return FAILED
                times[row] = days
                continue
            if not (text[at + 10] == _SPACE) | (text[at + 10] == _T) | (text[at + 10] == _D):
                return FAILED
            at += 11
        seconds = _seconds_at(text, at)
        end, fraction, scale = at + 8, 0, 0
        if text[end] == _POINT:
            end, scale, fraction = _digits_at(text, end + 1, stop)
        if seconds < 0 or end != stop or scale > 9 or (end > at + 8 and not scale):
            return FAILED
        while unit < scale:
            unit += 3
            for earlier in range(row):
                times[earlier] *= 1000
        times[row] = (days * 86_400 + seconds) * _POWERS[unit] + fraction * _POWERS[unit - scale]
    return unit


def _days_at(text: Bytes, at: int) -> tuple[bool, int]:
    """Tell whether a date such as 2024-01-02 is here, and return its days since 1970."""
    if text[at + 4] != text[at + 7] or not _MINUS <= text[at + 4] <= _SLASH:
        return False, 0
    year = _pair_at(text, at) * 100 + _pair_at(text, at + 2)
    month, day = _pair_at(text, at + 5), _pair_at(text, at + 8)
    return _days_of(year, month, day)


def _days_of(year: int, month: int, day: int) -> tuple[bool, int]:
    if not (1 <= year <= 9999 and 1 <= month <= 12 and day >= 1):
        return False, 0
    days = _days_before(year, month) + day - 1
    return day <= 28 or days < _days_before(year, month + 1), days


def _pair_at(text: Bytes, at: int) -> int:
    """Return the number that two digits spell, or one that is too large for any part of a date."""
    tens, ones = text[at] - _ZERO, text[at + 1] - _ZERO
    return tens * 10 + ones if (tens | ones | 9 - tens | 9 - ones) >= 0 else 10_000


def _days_before(year: int, month: int) -> int:
    """Count the days from 1970 to the first of a month, which may be the 13th."""
    # With March as the first month, a leap day comes last.
    years, months = (year, month - 3) if month > 2 else (year - 1, month + 9)
    return years * 365 + years // 4 - years // 100 + years // 400 + (153 * months + 2) // 5 - 719_468


def _seconds_at(text: Bytes, at: int) -> int:
    """Return the seconds of a time such as 09:30:00."""
    word = word_at(text, at) ^ _ZERO_CLOCK
    pairs = int(np.int64(word * np.uint64(10) + (word >> 8)))
    hour, minute, second = pairs & 0xFF, pairs >> 24 & 0xFF, pairs >> 48 & 0xFF
    if (word + _OVER_CLOCK | word) & _TOP_BITS or hour > 23 or minute > 59 or second > 59:
        return FAILED
    return (hour * 60 + minute) * 60 + second


def parse_loose_times(
    text: Bytes, offsets: Ints, nulls: Bytes, count: int, order: int, seconds: Longs, nanos: Longs
) -> int:
    """Parse an Arrow array of such texts as 1/2/2024 9:30 AM, with the parts of each date in this order.

    It returns 0 if none has a time of day, or else one more than the most digits of a second's fraction.
    """
    most = 0
    for row in range(count):
        at, stop, days = int(offsets[row]), int(offsets[row + 1]), 0
        seconds[row] = nanos[row] = 0
        if nulls[row]:
            continue
        if order != NO_DATE:
            at, days = _loose_date(text, at, stop, order)
            if at < 0:
                return at
            seconds[row] = days * 86_400
            if at == stop:
                continue
            if text[at] != _SPACE and text[at] != _T:
                return FAILED
            at += 1
        second, scale, fraction = _loose_clock(text, at, stop)
        if second < 0:
            return FAILED
        seconds[row] += second
        nanos[row], most = fraction * _POWERS[9 - scale], max(most, scale + 1)
    return most


def _digits_at(text: Bytes, at: int, stop: int) -> tuple[int, int, int]:
    """Return where the digits from here on end, their count, and their number, which may wrap round."""
    end, number = at, 0
    while end < stop and 0 <= text[end] - _ZERO <= 9:
        end, number = end + 1, number * 10 + text[end] - _ZERO
    return end, end - at, number


def _loose_date(text: Bytes, at: int, stop: int, order: int) -> tuple[int, int]:
    """Return where a date ends, or else why it fails, and its days since 1970."""
    one_end, one_size, one = _digits_at(text, at, stop)
    two_end, two_size, two = _digits_at(text, one_end + 1, stop)
    end, year_size, year = _digits_at(text, two_end + 1, stop)
    if not (year_size and _MINUS <= text[one_end] <= _SLASH and _MINUS <= text[two_end] <= _SLASH):
        return FAILED, 0
    if order == YEAR_FIRST:
        one_size, one, year_size, year = year_size, year, one_size, one
    if not (year_size == 4 and 1 <= one_size <= 2 and 1 <= two_size <= 2):
        return FAILED, 0
    month, day = (one, two) if order == MONTH_FIRST else (two, one)
    is_date, days = _days_of(year, month, day)
    return end if is_date else NO_SUCH_MONTH if month > 12 else FAILED, days


def _loose_clock(text: Bytes, at: int, stop: int) -> tuple[int, int, int]:
    """Return the seconds of a time that ends at `stop`, and the count and number of its fraction's digits."""
    colon, hour_size, hour = _digits_at(text, at, stop)
    at, minute_size, minute = _digits_at(text, colon + 1, stop)
    is_time, second, scale, fraction = (
        1 <= hour_size <= 2 and minute_size == 2 and text[colon] == _COLON,
        0,
        0,
        0,
    )
    if at < stop and text[at] == _COLON:
        at, second_size, second = _digits_at(text, at + 1, stop)
        is_time &= second_size == 2
        if at < stop and text[at] == _POINT:
            at, scale, fraction = _digits_at(text, at + 1, stop)
            is_time &= 1 <= scale <= 9
    if at + 2 + (at < stop and text[at] == _SPACE) == stop and text[stop - 1] & _CAPITAL == _M:
        half = text[stop - 2] & _CAPITAL
        is_time &= hour <= 12 and ((half == _A) | (half == _P))
        at, hour = stop, hour % 12 + 12 * (half == _P)
    if not is_time or at != stop or hour > 23 or minute > 59 or second > 59:
        return FAILED, 0, 0
    return (hour * 60 + minute) * 60 + second, scale, fraction
