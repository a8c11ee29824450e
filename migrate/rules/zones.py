"""Time zone rules convert local times to UTC, and back.

The rules come from `zoneinfo`, because Arrow's own lookup can stop applying summer time after 2037.
"""

import bisect
import datetime
import re
import zoneinfo
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.mappings.buffers import Mask, Numbers, from_numpy, null_mask, raw_values
from ddbmigrate.mappings.convert.layouts import value_type
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.rules.cells import SECONDS_PER_DAY, TICKS_PER_SECOND, Cells, Step, decoded, flag, text_at
from ddbmigrate.rules.dates import OUTSIDE_NANOSECONDS

_EPOCH = datetime.datetime(1970, 1, 1)
_FIRST_DAY, _LAST_DAY = (datetime.datetime.min - _EPOCH).days, (datetime.datetime.max - _EPOCH).days
_OFF_CALENDAR = "outside the years 1 to 9999, for which zones are known"
_FEW_DAYS = 400  # cheaper to look them all up than to find those in use


def zone_step(column: SourceColumn, name: str) -> Step:
    plain = value_type(column.arrow_type)
    if not pa.types.is_timestamp(plain):
        raise UsageError(
            f"timezone needs a date with a time, and the column is {column.rule.source}",
            remedy="Read one first with format, integer or an expression such as date + time.",
        )
    if plain.tz:
        raise UsageError(
            "the column has a zone already", remedy="Remove timezone. To store local times, give to_timezone."
        )
    return Step(f"in {name}", pa.timestamp(plain.unit, "UTC"), partial(_to_utc, _zone(name)))


def local_step(column: SourceColumn, name: str, is_epoch: bool) -> Step:
    plain = value_type(column.arrow_type)
    if not pa.types.is_timestamp(plain) or not (plain.tz or is_epoch):
        raise UsageError(
            f"to_timezone needs times whose zone is known, and the column is {column.rule.source}",
            remedy="Say which zone they are in with timezone, such as timezone: UTC.",
        )
    return Step(f"to {name}", pa.timestamp(plain.unit), partial(_to_local, _zone(name)))


def _zone(name: str) -> datetime.tzinfo:
    if fixed := re.fullmatch(r"([+-])([01]\d|2[0-3]):([0-5]\d)", name):
        offset = datetime.timedelta(hours=int(fixed[2]), minutes=int(fixed[3]))
        return datetime.timezone(-offset if fixed[1] == "-" else offset)
    if name != "localtime":  # the machine's own zone must never matter
        try:
            return zoneinfo.ZoneInfo(name)
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            pass
    raise unknown_name("time zone", name, sorted(zoneinfo.available_timezones() - {"localtime"}))


@lru_cache(maxsize=1 << 17)
def _offsets_of_day(zone: datetime.tzinfo, day: int, fold: int | None) -> tuple[int, int, int]:
    """Return the offset as a day begins, the second at which it changes, and the offset after.

    The day is a local one, or with no `fold` a day of UTC.
    """

    def offset(second: int) -> int:
        time = (_EPOCH + datetime.timedelta(day, second)).replace(tzinfo=zone, fold=fold or 0)
        local = zone.fromutc(time) if fold is None else time
        return (local.utcoffset() or datetime.timedelta()) // datetime.timedelta(seconds=1)

    first, last, change = offset(0), offset(SECONDS_PER_DAY - 1), 0
    if first != last:
        change = bisect.bisect(range(SECONDS_PER_DAY), False, key=lambda second: offset(second) != first)
    return first, day * SECONDS_PER_DAY + change, last


def _offsets(zone: datetime.tzinfo, seconds: Numbers, days: Numbers, fold: int | None) -> Numbers:
    """Return each second's offset from UTC.

    Local seconds have a `fold`: 0 takes the rule before a clock change, and 1 the rule after it.
    """
    if days.max() - days.min() < _FEW_DAYS:
        distinct, places = np.arange(days.min(), days.max() + 1), days - days.min()
    else:
        distinct, places = np.unique(days, return_inverse=True)
    first, change, last = np.array([_offsets_of_day(zone, day, fold) for day in distinct.tolist()]).T
    if (first == last).all():
        return first[places]
    return np.where(seconds < change[places], first[places], last[places])


def _days_of(seconds: Numbers, nulls: Mask, margin: int = 0) -> tuple[Numbers, Mask, Mask]:
    """Return a day for each second, which of them have offsets, and which lie outside the calendar."""
    days = seconds // SECONDS_PER_DAY
    off_calendar = ((days < _FIRST_DAY + margin) | (days > _LAST_DAY - margin)) & ~nulls
    usable = ~(nulls | off_calendar)
    if not usable.all():
        days = np.where(usable, days, days[usable.argmax()] if usable.any() else 0)
    return days, usable, off_calendar


def _to_local(zone: datetime.tzinfo, values: pa.Array) -> Cells:
    """Convert UTC to local times.

    Where the clocks go back, the second pass through an hour is a flaw: it looks like the first.
    """
    values = decoded(values)
    per_second, utc = TICKS_PER_SECOND[values.type.unit], raw_values(values, np.int64)
    if not len(values):
        return Cells(values.view(pa.timestamp(values.type.unit)))
    seconds = utc // per_second
    days, usable, off_calendar = _days_of(seconds, null_mask(values), margin=1)
    offset = _offsets(zone, seconds, days, None)
    first = _offsets(zone, seconds + offset, _days_of(seconds + offset, ~usable)[0], 0)
    local = utc + offset * per_second
    wrapped = ((local < utc) != (offset < 0)) & usable
    flaws = flag(
        partial(text_at, values),
        ((first != offset) & usable, Kind.LOCAL_TIME, f"a time that the clocks repeated in {zone}"),
        (off_calendar, Kind.RANGE, _OFF_CALENDAR),
        (wrapped, Kind.RANGE, OUTSIDE_NANOSECONDS),
    )
    return Cells(from_numpy(local, pa.timestamp(values.type.unit), ~usable | wrapped), flaws)


def _to_utc(zone: datetime.tzinfo, values: pa.Array) -> Cells:
    values = decoded(values)
    in_utc = pa.timestamp(values.type.unit, "UTC")
    per_second, local = TICKS_PER_SECOND[values.type.unit], raw_values(values, np.int64)
    seconds = local // per_second
    days, usable, off_calendar = _days_of(seconds, null_mask(values))
    before, after = (_offsets(zone, seconds, days, fold) if len(values) else days for fold in (0, 1))
    utc = local - before * per_second
    skipped = (before < after) & usable
    wrapped = ((utc < local) != (before > 0)) & usable
    flaws = flag(
        partial(text_at, values),
        (skipped, Kind.LOCAL_TIME, f"a time that the clocks skipped in {zone}"),
        ((before > after) & usable, Kind.LOCAL_TIME, f"a time that the clocks repeated in {zone}"),
        (off_calendar, Kind.RANGE, _OFF_CALENDAR),
        (wrapped, Kind.RANGE, OUTSIDE_NANOSECONDS),
    )
    return Cells(from_numpy(utc, in_utc, ~usable | skipped | wrapped), flaws)
