"""These are the compiled loops that pack Parquet's integers. See `compiled` for what they may do.

Numbers fill bytes from the lowest bit up.
"""

from typing import Any

import numpy as np

from ddbmigrate.mappings.compiled import Bytes, Ints, Longs, Uints32, Words

BLOCK, _MINIBLOCK = 256, 64  # values, which share their least step, and their width
_MOST_HEADER_BYTES = 32


def most_bytes(count: int, width: int) -> int:
    """Return the room that either kernel needs for so many numbers of up to `width` bits."""
    return (count // BLOCK + 2) * (width * BLOCK // 8 + _MOST_HEADER_BYTES)


def _put_word(out: Bytes, at: int, word: np.uint64) -> int:
    for place in range(8):
        out[at + place] = np.uint8(word >> np.uint64(8 * place))
    return at + 8


def _put_varint(out: Bytes, at: int, number: np.uint64) -> int:
    while number > np.uint64(0x7F):
        out[at] = np.uint8(number | np.uint64(0x80))
        at, number = at + 1, number >> np.uint64(7)
    out[at] = np.uint8(number)
    return at + 1


def _put_signed(out: Bytes, at: int, number: int) -> int:
    return _put_varint(out, at, np.uint64((number << 1) ^ (number >> 63)))


def _put_packed(out: Bytes, at: int, numbers: Any, start: int, stop: int, width: int) -> int:
    word, filled = np.uint64(0), 0
    for place in range(start, stop):
        number = np.uint64(numbers[place])
        word |= number << np.uint64(filled)
        filled += width
        if filled >= 64:
            at, filled = _put_word(out, at, word), filled - 64
            word = number >> np.uint64(1) >> np.uint64(width - filled - 1)  # a shift by 64 is not defined
    _put_word(out, at, word)
    return at + (filled + 7) // 8


def pack(out: Bytes, numbers: Uints32, count: int, width: int) -> int:
    """Write `width` bits for each number, and return how many bytes that took."""
    return _put_packed(out, 0, numbers, 0, count, width)


def _put_deltas(out: Bytes, numbers: Any, count: int, bits: int, steps: Words) -> int:
    at = _put_varint(out, 0, np.uint64(BLOCK))
    at = _put_varint(out, at, np.uint64(BLOCK // _MINIBLOCK))
    at = _put_signed(out, _put_varint(out, at, np.uint64(count)), numbers[0])
    for first in range(1, count, BLOCK):
        size, least = min(BLOCK, count - first), 2**63 - 1
        for place in range(size):
            wrapped = np.uint64(numbers[first + place]) - np.uint64(numbers[first + place - 1])
            step: Any = np.int64(wrapped << np.uint64(64 - bits)) >> 64 - bits
            steps[place], least = step, min(least, step)
        for place in range(size, BLOCK):
            steps[place] = least
        widths_at = _put_signed(out, at, least)
        at = widths_at + BLOCK // _MINIBLOCK
        for start in range(0, BLOCK, _MINIBLOCK):
            used, width = np.uint64(0), 0
            for place in range(start, start + _MINIBLOCK):
                steps[place] -= np.uint64(least)
                used |= steps[place]
            while used:
                used, width = used >> np.uint64(1), width + 1
            out[widths_at + start // _MINIBLOCK] = width
            if width:
                at = _put_packed(out, at, steps, start, start + _MINIBLOCK, width)
    return at


def pack_deltas(out: Bytes, count: int, bits: int, of_32: Ints, of_64: Longs, steps: Words) -> int:
    """Write one or more numbers as DELTA_BINARY_PACKED, and return how many bytes that took.

    The same numbers are passed under each width that they may have. Their steps wrap round at that width, as
    they do when they are read. `steps` is room for a block of them.
    """
    if bits == 32:
        return _put_deltas(out, of_32, count, 32, steps)
    return _put_deltas(out, of_64, count, 64, steps)
