"""This lays out a chart of rows and bytes per partition. Positions are percentages of its width."""

import numpy as np
from msgspec import Struct

from ddbmigrate.mappings.buffers import Numbers
from ddbmigrate.mappings.units import bytes_text
from ddbmigrate.report.timeline import Gap, timeline_of
from ddbmigrate.results.tables import Partition, Partitions

_MOST_BARS = 160
_BAR_SHARE = 0.8
_WIDEST_BAR = 10
_LOWEST_BAR = 1.5  # a small partition must not look like none
_MOST_MARKS = 100
_LABEL_PLACES = (25, 50, 75)
_LABEL_LEEWAY = 4
_FEW_LABELS = 5


class Chart(Struct, frozen=True):
    bars: str  # an SVG path in a box of 100 by 100
    peaks: str  # where a bar stands for several partitions, `bars` has the smallest and this the largest
    bands: list[tuple[float, float]]  # the start and width of each gap that is wide enough to draw
    marks: list[float]  # under the gaps, narrow ones too
    labels: list[tuple[str, float, str]]  # class, position, partition
    scale: list[tuple[str, str]]  # rows and bytes, from the top
    extremes: dict[str, Partition]
    gaps: list[Gap]
    skips_weekends: bool


def chart_of(partitions: Partitions) -> Chart:
    """Lay out a chart of one or more partitions. Its size is bounded, however many there are."""
    filled, timeline = partitions.filled, timeline_of(partitions)
    rows = np.array([partition.rows for partition in filled])
    used = int(timeline.slots[-1]) + 1
    step = -(-used // _MOST_BARS)
    slot_width = 100 / (-(-used // step) * step)
    bar_width = slot_width * step
    bars, starts = np.unique(timeline.slots // step, return_index=True)
    order = np.argsort(rows, kind="stable")
    smallest, median, largest = (filled[order[at]] for at in (0, len(order) // 2, -1))
    top = _round_up(largest.rows)

    def path(heights: Numbers) -> str:
        width = min(bar_width * _BAR_SHARE, _WIDEST_BAR)
        lefts = (bars + 0.5) * bar_width - width / 2
        tops = 100 - np.maximum(heights / top * 100, _LOWEST_BAR)
        return "".join(f"M{x:.2f} 100V{y:.1f}h{width:.2f}V100z" for x, y in zip(lefts, tops, strict=True))

    spans = [(gap.slot * slot_width, gap.width * slot_width) for gap in timeline.gaps]
    marks = {int((start + width / 2) / 100 * _MOST_MARKS): start + width / 2 for start, width in spans}
    return Chart(
        path(np.minimum.reduceat(rows, starts)),
        path(np.maximum.reduceat(rows, starts)) if step > 1 else "",
        [(round(start, 2), round(width, 2)) for start, width in spans if width >= bar_width],
        [round(position, 2) for position in marks.values()],
        _labels(filled, (timeline.slots + 0.5) * slot_width),
        [(_short(level), bytes_text(level * largest.size / largest.rows)) for level in (top, top // 2, 0)],
        {"Smallest": smallest, "Median": median, "Largest": largest},
        timeline.gaps,
        timeline.skips_weekends,
    )


def _labels(filled: list[Partition], middles: Numbers) -> list[tuple[str, float, str]]:
    """Label the two ends of the axis, and between them only the partitions whose names have room."""
    if middles[0] >= 50 / _FEW_LABELS:
        styles = ["end", *["between"] * (len(filled) - 2), "end"]
        return [(style, round(x, 2), p.name) for style, x, p in zip(styles, middles, filled, strict=False)]
    nearest = {place: np.abs(middles - place).argmin() for place in _LABEL_PLACES}
    between = [
        ("between", round(middles[at], 2), filled[at].name)
        for place, at in nearest.items()
        if abs(middles[at] - place) <= _LABEL_LEEWAY
    ]
    return [("first", 0, filled[0].name), *between, ("last", 100, filled[-1].name)]


def _round_up(rows: int) -> int:
    """Round up to a round number whose half is round too."""
    power = 10 ** (len(str(rows)) - 1)
    tops = (power * tenths // 10 for tenths in (10, 12, 16, 20, 30, 40, 50, 60, 80, 100))
    return next(top for top in tops if top >= rows and top % 2 == 0)


def _short(rows: int) -> str:
    for size, suffix in ((10**9, " bn"), (10**6, " m")):
        if rows >= size:
            return f"{rows / size:g}{suffix}"
    return f"{rows:,}"
