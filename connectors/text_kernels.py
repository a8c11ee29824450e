"""These loops copy and number the texts that cells point to. See `mappings.compiled` and `text_cells`."""

import numpy as np

from ddbmigrate.mappings.compiled import Bytes, Ints, Longs
from ddbmigrate.mappings.intrinsics import word_at

FAILED = -1

_HALF, _LOW_HALF = 32, (1 << 32) - 1
_NONE, _ALL, _MIXER = np.uint64(0), ~np.uint64(0), np.uint64(0x9E3779B97F4A7C15)


def gather_text(text: Bytes, quote: int, cells: Longs, count: int, offsets: Ints, gathered: Bytes) -> int:
    """Copy cells side by side, with doubled quotes made single, and return their number of bytes."""
    size = offsets[0] = 0
    for row in range(count):
        at = cells[row] >> _HALF
        stop = at + (cells[row] & _LOW_HALF)
        has_quote = False
        for step in range(stop - at):
            gathered[size + step] = text[at + step]
            has_quote |= text[at + step] == quote
        while has_quote and at < stop:
            gathered[size] = text[at]
            size += 1
            at += 2 if text[at] == quote else 1
        size += stop - at
        offsets[row + 1] = size
    return size


def code_text(
    text: Bytes, cells: Longs, count: int, slots: Ints, slot_bits: int, most: int, found: Longs, codes: Ints
) -> int:
    """Number cells, equal ones alike, and return how many differ. It fails if over `most` do.

    `slots` is a hash table of zeros with room to spare. `found` gets the first cell of each number. A NULL
    gets the number 0, and is not counted.
    """
    distinct = 0
    for row in range(count):
        cell, codes[row] = cells[row], 0
        if not cell:
            continue
        hashed = _word_of(text, cell, 0) * _MIXER if cell & _LOW_HALF else _NONE
        for step in range(8, cell & _LOW_HALF, 8):
            hashed = (hashed ^ hashed >> _HALF ^ _word_of(text, cell, step)) * _MIXER
        slot = int(np.int64(hashed >> 64 - slot_bits))
        while slots[slot] and not _is_same_text(text, cell, found[slots[slot] - 1]):
            slot = (slot + 1) & ((1 << slot_bits) - 1)
        if not slots[slot]:
            if distinct == most:
                return FAILED
            found[distinct] = cell
            distinct += 1
            slots[slot] = distinct
        codes[row] = slots[slot] - 1
    return distinct


def _word_of(text: Bytes, cell: int, step: int) -> np.uint64:
    """Return eight bytes of a cell from this one on, with zeros for those past its end."""
    return word_at(text, (cell >> _HALF) + step) & _ALL >> 64 - 8 * min((cell & _LOW_HALF) - step, 8)


def _is_same_text(text: Bytes, one: int, other: int) -> bool:
    if (one ^ other) & _LOW_HALF:
        return False
    differences = _word_of(text, one, 0) ^ _word_of(text, other, 0) if one & _LOW_HALF else _NONE
    for step in range(8, one & _LOW_HALF, 8):
        differences |= _word_of(text, one, step) ^ _word_of(text, other, step)
    return not differences
