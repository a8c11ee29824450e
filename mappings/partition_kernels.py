"""These are the compiled loops that hash and group rows. See `compiled` for what they may do."""

from typing import Any

import numpy as np

from ddbmigrate.mappings.compiled import Bytes, Longs, Shorts, Uints32, Words

MURMUR_MULTIPLIER = 0x5BD1E995


def murmur_words(hashes: Uints32, count: int, text: Bytes, starts: Longs, stops: Longs) -> int:
    """Mix into each hash the whole words of four bytes between its start and its stop."""
    for row in range(count):
        state = np.uint32(hashes[row])
        for at in range(starts[row], stops[row] - 3, 4):
            word = np.uint32(text[at] | text[at + 1] << 8 | text[at + 2] << 16 | text[at + 3] << 24)
            word = np.uint32(word * MURMUR_MULTIPLIER)
            state = np.uint32(state * MURMUR_MULTIPLIER ^ np.uint32(word ^ word >> 24) * MURMUR_MULTIPLIER)
        hashes[row] = state
    return 0


def find_places(places: Uints32, rows: int, groups: Shorts, ends: Longs, count: int) -> int:
    """Give each row its place in a stable sort by group, of which there are `count`.

    `ends` comes as zeros, and is left with the place at which each group ends.
    """
    for row in range(rows):
        ends[groups[row]] += 1
    start = 0
    for group in range(count):
        ends[group], start = start, start + ends[group]
    for row in range(rows):
        place = ends[groups[row]]
        places[row], ends[groups[row]] = place, place + 1
    return 0


def _scatter(places: Uints32, rows: int, values: Any, out: Any) -> int:
    for row in range(rows):
        out[places[row]] = values[row]
    return 0


def scatter(
    places: Uints32,
    rows: int,
    width: int,
    of_1: Bytes,
    to_1: Bytes,
    of_4: Uints32,
    to_4: Uints32,
    of_8: Words,
    to_8: Words,
) -> int:
    """Put each number in its place. The same two arrays are passed under each width that they may have."""
    if width == 1:
        return _scatter(places, rows, of_1, to_1)
    return _scatter(places, rows, of_4, to_4) if width == 4 else _scatter(places, rows, of_8, to_8)
