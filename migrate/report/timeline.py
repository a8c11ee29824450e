"""Partitions are placed along an axis, with room left for the days or months that have no rows."""

import numpy as np
from msgspec import Struct

from ddbmigrate.mappings.buffers import Numbers
from ddbmigrate.results.tables import Partitions

_SATURDAY = 5
_WEEKDAY_OF_1970 = 3
_RARE = 1 / 4  # of the commonest weekday's partitions
_WIDEST_GAP = 1 / 20  # of the partitions, so that one stray date does not squeeze the rest
_ALWAYS_TO_SCALE = 5


class Gap(Struct, frozen=True):
    first: str
    last: str
    missing: int  # days or months
    slot: int
    width: int  # in slots; less than `missing` where the gap is long


class Timeline(Struct, frozen=True):
    slots: Numbers  # each partition's place on the axis, ascending
    gaps: list[Gap]
    skips_weekends: bool


def timeline_of(partitions: Partitions) -> Timeline:
    """Place partitions on an axis, at a cost that follows their number and not the span of their dates."""
    count = len(partitions.filled)
    if partitions.unit is None or count < 2:
        return Timeline(np.arange(count), [], False)
    names = [partition.name for partition in partitions.filled]
    dates = np.array(names, "M8[D]" if partitions.unit == "day" else "M8[M]")
    firsts, lasts = dates[:-1] + 1, dates[1:] - 1
    missing = absent = (dates[1:] - firsts).astype(np.int64)
    if partitions.unit == "day":
        week = _working_week(dates)
        missing = np.busday_count(firsts, dates[1:], week)
        firsts = np.busday_offset(firsts, 0, "forward", week)
        lasts = np.busday_offset(lasts, 0, "backward", week)
    widths = np.minimum(missing, max(_ALWAYS_TO_SCALE, int(count * _WIDEST_GAP)))
    slots = np.concatenate([[0], np.cumsum(widths + 1)])
    gaps = [
        Gap(str(firsts[at]), str(lasts[at]), int(missing[at]), int(slots[at]) + 1, int(widths[at]))
        for at in np.flatnonzero(missing)
    ]
    return Timeline(slots, gaps, bool((missing != absent).any()))


def _working_week(days: Numbers) -> list[bool]:
    """Mark Monday to Friday as working days, and Saturday or Sunday only if it often has rows."""
    counts = np.bincount((days.astype(np.int64) + _WEEKDAY_OF_1970) % 7, minlength=7)
    return [day < _SATURDAY or bool(counts[day] > counts.max() * _RARE) for day in range(7)]
