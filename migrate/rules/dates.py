"""A format rule reads dates and times from text or digits."""

from collections.abc import Mapping
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.mappings.buffers import Mask, Numbers, from_numpy, null_mask, raw_values, true_mask
from ddbmigrate.mappings.convert.layouts import byte_parts, value_type
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.types import MONTH
from ddbmigrate.rules.cells import (
    SECONDS_PER_DAY,
    TICKS_PER_SECOND,
    Cells,
    Step,
    as_text,
    decoded,
    flag,
    is_text,
    text_at,
)
from ddbmigrate.rules.formats import MONTHS, Part, read_format, to_regex

Fields = Mapping[str, Numbers]  # by `Part.field`; a fraction is in nanoseconds, an offset as ±HHmm

OUTSIDE_NANOSECONDS = "outside 1677-09-21 to 2262-04-11, the range of nanosecond timestamps"
# Days from 1970 to the first of each month, from the year 0 to the end of 9999.
_MONTH_STARTS = (np.arange(10_000 * 12 + 1) - 1970 * 12).astype("M8[M]").astype("M8[D]").astype(np.int64)


def format_step(column: SourceColumn, spelling: str, empty_is_null: bool) -> Step:
    parts = read_format(spelling)
    arrow_type = result_type(parts)
    if pa.types.is_integer(value_type(column.arrow_type)) and all(part.most for part in parts):
        run = partial(read_digits, parts, spelling)
    elif is_text(column):
        run = partial(_read_text, parts, spelling, empty_is_null)
    else:
        raise UsageError(
            f"the format {spelling!r} reads text, and the column is {column.rule.source}",
            remedy="Remove the format. For an integer, give one of digits alone, such as yyyyMMdd.",
        )
    is_month = pa.types.is_date(arrow_type) and not any(part.field.startswith("day") for part in parts)
    return Step(f"as {spelling}", arrow_type, run, MONTH if is_month else None)


def result_type(parts: tuple[Part, ...]) -> pa.DataType:
    digits = {part.field: part.most for part in parts}
    if "hour" not in digits and "half_day_hour" not in digits:
        return pa.date32()
    unit = ("s", "ms", "us", "ns")[-(-digits.get("fraction", 0) // 3)]
    if "year" in digits:
        return pa.timestamp(unit, "UTC" if "offset" in digits else None)
    return pa.time32(unit) if unit in ("s", "ms") else pa.time64(unit)


def read_digits(parts: tuple[Part, ...], spelling: str, values: pa.Array) -> Cells:
    """Read integers as if padded with zeros to the format's width: 93000000 is 09:30:00.000."""
    values = decoded(values)
    nulls = null_mask(values)
    rest = raw_values(values.cast(pa.int64(), safe=False), np.int64)
    unread = rest < 0
    fields = {}
    for part in reversed(parts):
        higher = rest // 10**part.most
        fields[part.field], rest = _meaning(part, rest - higher * 10**part.most, part.most), higher
    unread |= rest != 0
    if parts[0].field == "year" and parts[0].most == 4:
        fields["year"] = np.where(fields["year"] < 1000, 0, fields["year"])  # 240102 is not in the year 24
    return _assemble(parts, spelling, fields, values, nulls, unread & ~nulls)


def _read_text(parts: tuple[Part, ...], spelling: str, empty_is_null: bool, values: pa.Array) -> Cells:
    text = pc.ascii_trim_whitespace(as_text(values)[0])
    fields, unmatched = _fields_by_position(parts, text) or _fields_by_pattern(parts, text)
    empty = true_mask(pc.equal(text, ""))
    absent = null_mask(text) | empty
    cells = _assemble(parts, spelling, fields, values, absent, unmatched & ~absent)
    if empty_is_null:
        return cells
    emptied = flag(partial(text_at, values), (empty, Kind.EMPTY_TEXT, "empty text becomes NULL"))
    return Cells(cells.values, cells.flaws + emptied)


def _fields_by_position(parts: tuple[Part, ...], text: pa.Array) -> tuple[Fields, Mask] | None:
    """Read the fields by position, or return None unless every cell has them all at full width.

    This is several times faster than a pattern.
    """
    widths = [part.most or len(part.fixed) for part in parts]
    offsets, data = byte_parts(text)
    lengths = np.diff(offsets)
    present = lengths > 0
    if not all(widths) or (lengths[present] != sum(widths)).any() or null_mask(text)[present].any():
        return None
    letters = iter(np.ascontiguousarray(data.reshape(-1, sum(widths)).T))
    fields = {}
    for part in parts:
        if any((next(letters) != expected).any() for expected in part.fixed):
            return None
        if part.most:
            digits = [next(letters) - np.uint8(ord("0")) for _ in range(part.most)]
            if any(digit.max(initial=0) > 9 for digit in digits):
                return None
            number = np.zeros(len(text), np.int64)
            number[present] = reduce(lambda total, digit: total * np.int32(10) + digit, digits)
            fields[part.field] = _meaning(part, number, part.most)
    return fields, ~present


def _fields_by_pattern(parts: tuple[Part, ...], text: pa.Array) -> tuple[Fields, Mask]:
    # Matching is the slow part, so each distinct text is matched once.
    encoded = text.dictionary_encode("encode")
    places = raw_values(encoded.indices, np.int32)
    matches = pc.extract_regex(encoded.dictionary, to_regex(parts))
    captured = dict(zip((field.name for field in matches.type), matches.flatten(), strict=True))
    fields = {part.field: _number(part, captured[part.field])[places] for part in parts if part.field}
    return fields, null_mask(matches)[places]


def _integers(text: pa.Array) -> Numbers:
    return raw_values(text.cast(pa.int64()).fill_null(0), np.int64)


def _number(part: Part, text: pa.Array) -> Numbers:
    if part.field == "month_name":
        short = pc.utf8_slice_codeunits(pc.utf8_lower(text), 0, 3)
        return _integers(pc.add(pc.index_in(short, pa.array([month[:3] for month in MONTHS])), 1))
    if part.field == "half_day":
        return true_mask(pc.equal(pc.ascii_lower(text), "pm")) * 12
    if part.field == "offset":
        digits = _integers(pc.ascii_rpad(pc.replace_substring_regex(text, r"\D", ""), 4, "0"))
        return np.where(true_mask(pc.starts_with(text, "-")), -digits, digits)
    return _meaning(part, _integers(text), _integers(pc.binary_length(text)))


def _meaning(part: Part, number: Numbers, digits: Numbers | int) -> Numbers:
    if part.field == "fraction":
        return number * 10 ** (9 - digits)
    if part.century_turn:
        return number + np.where(number < part.century_turn, 2000, 1900) * (digits == 2)
    return number


def _days(fields: Fields) -> tuple[Numbers, Mask]:
    """Return the days since 1970, and which of them are on the calendar."""
    year = fields["year"]
    month = fields.get("month", fields.get("month_name", np.int64(1)))
    day = fields.get("day", fields.get("day_of_year", np.int64(1)))
    months = year * 12 + (month - 1)
    days = _MONTH_STARTS.take(months, mode="clip") + (day - 1)
    end = _MONTH_STARTS.take(months + (12 if "day_of_year" in fields else 1), mode="clip")
    return days, (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1) & (days < end)


def _seconds(fields: Fields) -> tuple[Numbers, Mask]:
    """Return the seconds since midnight in UTC, and which of them are real times of day."""
    minute, second, offset = (fields.get(name, np.int64(0)) for name in ("minute", "second", "offset"))
    if "hour" in fields:
        hour, is_real = fields["hour"], fields["hour"] < 24
    else:
        hour, is_real = fields["half_day_hour"] % 12 + fields["half_day"], fields["half_day_hour"] <= 12
    offset_hours, offset_minutes = np.divmod(np.abs(offset), 100)
    minutes = hour * 60 + minute - np.sign(offset) * (offset_hours * 60 + offset_minutes)
    is_real &= (minute < 60) & (second < 60) & (offset_hours < 24) & (offset_minutes < 60)
    return minutes * 60 + second, is_real


def _assemble(
    parts: tuple[Part, ...], spelling: str, fields: Fields, originals: pa.Array, absent: Mask, unread: Mask
) -> Cells:
    arrow_type = result_type(parts)
    too_far = np.zeros(len(absent), np.bool_)
    if pa.types.is_date(arrow_type):
        ticks, is_real = _days(fields)
    else:
        seconds, is_real = _seconds(fields)
        if "year" in fields:
            days, is_real_day = _days(fields)
            seconds, is_real = seconds + days * SECONDS_PER_DAY, is_real & is_real_day
        per_second = TICKS_PER_SECOND[arrow_type.unit]
        ticks = seconds * per_second + fields.get("fraction", 0) // (10**9 // per_second)
        too_far = ticks // per_second != seconds  # the product wrapped
    impossible = ~(is_real | absent | unread)
    too_far &= ~(absent | unread | impossible)
    flaws = flag(
        partial(text_at, originals),
        (unread, Kind.UNPARSABLE, f"not in the format {spelling}"),
        (impossible, Kind.INVALID_DATE, "no such date or time"),
        (too_far, Kind.RANGE, OUTSIDE_NANOSECONDS),
    )
    ticks = ticks.astype(f"i{arrow_type.byte_width}", copy=False)
    return Cells(from_numpy(ticks, arrow_type, absent | unread | impossible | too_far), flaws)


def day_of(instants: pa.Array) -> Cells:
    """Return the UTC day of each timestamp."""
    days = raw_values(instants, np.int64) // (TICKS_PER_SECOND[instants.type.unit] * SECONDS_PER_DAY)
    narrow, nulls = days.astype(np.int32), null_mask(instants)
    too_far = (narrow != days) & ~nulls
    flaws = flag(partial(text_at, instants), (too_far, Kind.RANGE, "too far off for a date"))
    return Cells(from_numpy(narrow, pa.date32(), nulls | too_far), flaws)
