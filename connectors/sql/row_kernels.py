"""These loops decode MySQL's and PostgreSQL's rows, and values that a server prints. See `mappings.compiled`.

Each value becomes a 64-bit cell and a state, at `column * capacity + row`. Text is not copied: its cell
holds `start << 32 | length`, as does that of a value that does not fit. `place` holds the next byte and the
next row, and a loop over rows returns why it stopped. All read up to `SLACK` bytes past the data.
"""

import numpy as np

from ddbmigrate.mappings.compiled import Bytes, Longs
from ddbmigrate.mappings.intrinsics import trailing_zeros, word_at

SLACK = 16
VALUE, NULL, UNFIT = range(3)
NEEDS_BYTES, FULL, NOT_A_ROW, MALFORMED = range(4)
# How a column is laid out. 1, 2, 4 and 8 are values of that many bytes, in the protocol's byte order.
BYTES, DATE, DATETIME, TIME, DECIMAL, BITS = range(9, 15)

_DATA_ROW, _NEGATIVE, _NULL_LENGTH = ord("D"), 0x4000, 0xFFFFFFFF
_COMMAS, _LOW_BITS = np.uint64(0x2C2C2C2C2C2C2C2C), np.uint64(0x0101010101010101)
_ZEROS, _OVER_DIGITS = np.uint64(0x3030303030303030), np.uint64(0x7676767676767676)
_PRINTED = np.frombuffer(b"0000-00-00" + bytes(6) + b"00:00:00", "<u8")
# Added to bytes that count from those, these set the top bit of each that is no digit, or another mark.
_OVER = np.frombuffer(bytes.fromhex("767676767f76767f 7676000000000000 76767f76767f7676"), "<u8")
_POWERS = 10 ** np.arange(19, dtype=np.int64)
_ODD_BYTES, _ODD_PAIRS = np.uint64(0x00FF00FF00FF00FF), np.uint64(0x0000FFFF0000FFFF)


def _little(data: Bytes, at: int, size: int) -> int:
    """Return one to eight bytes as a number, with the first as its lowest."""
    return int(np.int64(word_at(data, at) << 64 - 8 * size >> 64 - 8 * size))


def _big(data: Bytes, at: int, size: int) -> int:
    """Return one to eight bytes as a number, with the first as its highest."""
    word = word_at(data, at)
    word = (word & _ODD_BYTES) << 8 | word >> 8 & _ODD_BYTES
    word = (word & _ODD_PAIRS) << 16 | word >> 16 & _ODD_PAIRS
    return int(np.int64((word << 32 | word >> 32) >> 64 - 8 * size))


def mysql_rows(
    data: Bytes,
    filled: int,
    is_joined: int,
    width: int,
    layouts: Longs,
    scales: Longs,
    capacity: int,
    cells: Longs,
    states: Bytes,
    place: Longs,
) -> int:
    """Decode whole packets. If `is_joined`, the data is one header and a row that may have spanned several.

    A decimal is counted in steps of its scale, and so is a time.
    """
    start, last_date, days, is_day = place[0], 0, 0, False
    for row in range(place[1], capacity):
        place[0], place[1] = start, row
        end = filled if is_joined else start + 4 + _little(data, start, 3)
        if start + 4 > filled or end > filled:
            return NEEDS_BYTES
        nulls = start + 5
        at = nulls + (width + 9 >> 3)
        if data[start + 4] != 0:
            return NOT_A_ROW
        if at > end:
            return MALFORMED
        for column in range(width):
            slot = column * capacity + row
            if data[nulls + (column + 2 >> 3)] >> (column + 2 & 7) & 1:
                cells[slot], states[slot] = 0, NULL
                continue
            layout = size = layouts[column]
            if layout >= BYTES:
                size = int(data[at])
                at += 1
                if size > 251:
                    prefix = 2 if size == 252 else 3 if size == 253 else 8
                    size = _little(data, at, prefix)
                    at += prefix
            if size < 0 or size > end - at:
                return MALFORMED
            cell, fits = at << 32 | size, True
            if layout < BYTES:
                cell = _little(data, at, size)
            elif layout == DECIMAL:
                cell, fits = _from_digits(data, at, size, scales[column])
            elif DATE <= layout <= DATETIME:
                date = _little(data, at, 4) if size >= 4 else 0
                if date != last_date:
                    last_date, (days, is_day) = date, _day(date)
                cell, fits = days, is_day
                if layout == DATETIME:
                    cell, is_whole = _ticks(data, at + 4, size - 4, days, scales[column])
                    if not is_whole:
                        return MALFORMED
            elif layout == TIME:
                whole_days = _little(data, at + 1, 4) if size >= 8 else 0
                cell, _ = _ticks(data, at + 5, size - 5, whole_days, 6)
                cell = -cell if size >= 8 and data[at] else cell
            elif layout == BITS:
                cell, fits = _big(data, at, size) if 0 < size <= 8 else 0, size <= 8
            cells[slot], states[slot] = (cell, VALUE) if fits else (at << 32 | size, UNFIT)
            at += size
        if at != end:
            return MALFORMED
        start = end
    place[0], place[1] = start, capacity
    return FULL


def _ticks(data: Bytes, at: int, size: int, days: int, scale: int) -> tuple[int, bool]:
    """Add a clock's time to days, at a scale of 0, 3 or 6, and say if that holds it. Zeros are left out."""
    seconds = days * 86_400
    if size >= 3:
        seconds += (int(data[at]) * 60 + int(data[at + 1])) * 60 + int(data[at + 2])
    micros = _little(data, at + 3, 4) if size >= 7 else 0
    if scale == 6:
        return seconds * 1_000_000 + micros, True
    if scale == 3:
        return seconds * 1000 + micros // 1000, micros % 1000 == 0
    return seconds, micros == 0


def _day(date: int) -> tuple[int, bool]:
    """Return the days since 1970 of a packed year, month and day, and whether the calendar has that day."""
    year, month, day = date & 0xFFFF, date >> 16 & 0xFF, date >> 24
    last = 30 + (month + month // 8) % 2
    if month == 2:
        last = 29 if year % 4 == 0 and (year % 100 != 0 or year % 400 == 0) else 28
    # Counting years from March puts the leap day last.
    years = year + 400 - (month <= 2)
    days = years * 365 + years // 4 - years // 100 + years // 400 + (153 * ((month + 9) % 12) + 2) // 5 + day
    return days - 865_566, 1 <= month <= 12 and 1 <= day <= last


def _from_digits(data: Bytes, start: int, size: int, scale: int) -> tuple[int, bool]:
    """Return a decimal's digits as one integer, and whether it has this scale and at most 18 digits."""
    is_negative, point = data[start] == 45, start + size - scale - (scale > 0)
    if point < start + is_negative or (scale > 0 and data[point] != 46):
        return 0, False
    whole, is_whole = _with_digits(0, data, start + is_negative, point)
    value, fits = _with_digits(whole, data, point + 1, start + size)
    return -value if is_negative else value, is_whole & fits


def _with_digits(value: int, data: Bytes, at: int, stop: int) -> tuple[int, bool]:
    """Append digits to a number, eight at a time, and say whether they are digits and it has at most 18."""
    fits = True
    while at < stop:
        count = min(stop - at, 8)
        word = (word_at(data, at) ^ _ZEROS) << 64 - 8 * count
        fits &= ((word + _OVER_DIGITS | word) & _LOW_BITS << 7 == 0) & (value < _POWERS[18 - count])
        # Neighbours are joined: digits into pairs, pairs into fours, and those into one number.
        word = word * np.uint64(10 << 8 | 1) >> 8 & _ODD_BYTES
        word = word * np.uint64(100 << 16 | 1) >> 16 & _ODD_PAIRS
        value = value * _POWERS[count] + int(np.int64(word * np.uint64(10_000 << 32 | 1) >> 32))
        at += count
    return value, fits


def postgres_rows(
    data: Bytes,
    filled: int,
    width: int,
    layouts: Longs,
    scales: Longs,
    capacity: int,
    cells: Longs,
    states: Bytes,
    place: Longs,
) -> int:
    """Decode whole messages."""
    start = place[0]
    for row in range(place[1], capacity):
        place[0], place[1] = start, row
        end = start + 1 + _big(data, start + 1, 4)
        if start + 5 > filled or end > filled:
            return NEEDS_BYTES
        if data[start] != _DATA_ROW:
            return NOT_A_ROW if end >= start + 5 else MALFORMED
        at = start + 7
        for column in range(width):
            slot, layout, size = column * capacity + row, layouts[column], _big(data, at, 4)
            at += 4
            if size == _NULL_LENGTH and at <= end:
                cells[slot], states[slot] = 0, NULL
                continue
            if size > end - at or (layout < BYTES and size != layout):
                return MALFORMED
            cell, fits = at << 32 | size, True
            if layout < BYTES:
                cell = _big(data, at, size)
            elif layout == DECIMAL:
                cell, fits = _from_numeric(data, at, size, scales[column])
            cells[slot], states[slot] = (cell, VALUE) if fits else (at << 32 | size, UNFIT)
            at += size
        if at != end:
            return MALFORMED
        start = end
    place[0], place[1] = start, capacity
    return FULL


def _from_numeric(data: Bytes, start: int, size: int, scale: int) -> tuple[int, bool]:
    """Return a numeric, whose digits are of base 10,000, as a whole number at this scale, and if it fits."""
    sign = _big(data, start + 4, 2)
    fits = sign & ~_NEGATIVE == 0 and size == 8 + 2 * _big(data, start, 2)
    value, exponent = 0, 4 * ((_big(data, start + 2, 2) ^ 0x8000) - 0x8000) + scale
    for at in range(start + 8, start + size - 1, 2):
        digit = _big(data, at, 2)
        if 0 <= exponent < 18:
            fits &= digit < _POWERS[18 - exponent]
            value += digit * _POWERS[exponent]
        elif -4 < exponent < 0:
            whole = digit // _POWERS[-exponent]
            fits &= whole * _POWERS[-exponent] == digit
            value += whole
        else:
            fits &= digit == 0
        exponent -= 4
    return -value if sign else value, fits


def split_at_commas(data: Bytes, offsets: Longs, count: int, width: int, has_rest: int, cells: Longs) -> int:
    """Cut each text into `width` cells, each of which ends with a comma. Tell whether all are like that.

    If it `has_rest`, one more cell takes all up to a last comma, and is NULL if nothing is left.
    """
    for row in range(count):
        start = at = offsets[row]
        for column in range(width):
            while at < offsets[row + 1]:
                word = word_at(data, at) ^ _COMMAS
                before = trailing_zeros(word - _LOW_BITS & ~word & _LOW_BITS << 7) >> 3
                at += before
                if before < 8:
                    break
            if at >= offsets[row + 1]:
                return False
            cells[column * count + row] = start << 32 | at - start if at > start else 0
            start = at = at + 1
        rest = offsets[row + 1] - at
        if rest and not (has_rest and data[at + rest - 1] == 44):
            return False
        if has_rest:
            cells[width * count + row] = at << 32 | rest - 1 if rest else 0
    return True


def parse_printed(data: Bytes, cells: Longs, count: int, layout: int, scale: int, values: Longs) -> int:
    """Parse decimals, dates or times in steps of this scale. Tell whether all were plain, and fitted."""
    last_date, days, is_day = 0, 0, False
    for row in range(count):
        at, size = cells[row] >> 32, cells[row] & 0xFFFFFFFF
        value, fits = 0, cells[row] == 0
        if size and layout == DECIMAL:
            value, fits = _from_digits(data, at, size, scale)
            fits &= size > (data[at] == 45) + (scale > 0)
        elif size >= 10:
            date = _printed_date(data, at)
            if date != last_date:
                last_date, (days, is_day) = date, _day(date)
            value, fits = days, size == 10
            if layout == DATETIME:
                value, fits = _printed_ticks(data, at + 10, size - 10, days, scale)
            fits &= is_day
        if not fits:
            return False
        values[row] = value
    return True


def _pairs(word: np.uint64, part: int) -> int:
    """Give each byte the number of the two digits that begin there. Return -1 unless it is as `_PRINTED`."""
    word ^= _PRINTED[part]
    if (word + _OVER[part] | word) & _LOW_BITS << 7:
        return -1
    return int(np.int64(word * np.uint64(10) + (word >> 8)))


def _printed_date(data: Bytes, at: int) -> int:
    """Pack a date such as 2024-01-02 as `_day` takes it. Anything else gives 0."""
    month, day = _pairs(word_at(data, at), 0), _pairs(word_at(data, at + 8) & np.uint64(0xFFFF), 1)
    if month < 0 or day < 0:
        return 0
    return (month & 0xFF) * 100 + (month >> 16 & 0xFF) | (month >> 40 & 0xFF) << 16 | (day & 0xFF) << 24


def _printed_ticks(data: Bytes, at: int, size: int, days: int, scale: int) -> tuple[int, bool]:
    """Add a time such as ` 09:30:00.5` to days, in steps of this scale, and say whether it is one."""
    clock, digits = _pairs(word_at(data, at + 1), 2), max(size - 10, 0)
    hour, minute, second = clock & 0xFF, clock >> 24 & 0xFF, clock >> 48 & 0xFF
    if size < 9 or data[at] != 32 or clock < 0 or hour > 23 or minute > 59 or second > 59 or digits > scale:
        return 0, False
    fraction, fits = _from_digits(data, at + 9, size - 9, digits) if digits else (0, size == 9)
    seconds = days * 86_400 + (hour * 60 + minute) * 60 + second
    return seconds * _POWERS[scale] + fraction * _POWERS[scale - digits], fits
