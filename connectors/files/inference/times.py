"""Dates and times in text. Every spelling is rewritten as ISO 8601, which Arrow parses strictly."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.connectors.files.inference import time_kernels as kernels
from ddbmigrate.connectors.files.inference.fit import Fit, extremes, longest
from ddbmigrate.mappings.buffers import from_numpy, null_mask, offsets_of, pooled
from ddbmigrate.mappings.compiled import run

CLOCK, YEAR_FIRST, DAY_FIRST, MONTH_FIRST, COMPACT = "clock", "ymd", "dmy", "mdy", "compact"
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH_NAME = (
    r"(?P<month>(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?))\.?"
)
WEEKDAY = r"(?:(?i:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?i:day)?,? )?"
_YEAR, _MONTH, _DAY = r"(?P<year>[0-9]{4})", r"(?P<month>[0-9]{1,2})", r"(?P<day>[0-9]{1,2})"
_TIME = (
    r"(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]{1,9}))?)?"
    r"(?: ?(?P<half>[AaPp])[Mm])?"
)
_ZONE = r"Z|UTC|[-+][0-9]{2}(?::?[0-9]{2})?"
_THEN_TIME = rf"(?:(?:[TD]|,? +){_TIME}(?: ?(?P<zone>{_ZONE}))?)?"
PATTERNS = {
    YEAR_FIRST: rf"{_YEAR}[-/.年]{_MONTH}[-/.月]{_DAY}日?{_THEN_TIME}",
    DAY_FIRST: rf"{_DAY}[-/.]{_MONTH}[-/.]{_YEAR}{_THEN_TIME}",
    MONTH_FIRST: rf"{_MONTH}[-/.]{_DAY}[-/.]{_YEAR}{_THEN_TIME}",
    "day month": rf"{WEEKDAY}{_DAY}[- ]?{_MONTH_NAME}[- ]?{_YEAR}{_THEN_TIME}",
    "month day": rf"{WEEKDAY}{_MONTH_NAME} {_DAY},? {_YEAR}{_THEN_TIME}",
    COMPACT: r"(?P<year>(?:19|2[01])[0-9]{2}|9999)(?P<month>[0-9]{2})(?P<day>[0-9]{2})" + _THEN_TIME,
    CLOCK: _TIME,
}
_ISO = re.compile(rf"\d{{4}}-\d\d-\d\d(?:[T ]\d\d:\d\d[:.\d]*({_ZONE})?)?|\d\d:\d\d:\d\d[.\d]*")
_EPOCH = "1970-01-01 "
TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
COMPILED_FROM_ROWS = 20_000  # below this, loading the compiled loop saves no time
_ORDERS = {
    YEAR_FIRST: kernels.YEAR_FIRST,
    DAY_FIRST: kernels.DAY_FIRST,
    MONTH_FIRST: kernels.MONTH_FIRST,
    CLOCK: kernels.NO_DATE,
}
_SAMPLE = 200


def _unit(fit: Fit) -> str:
    return list(TICKS)[(fit.scale + 2) // 3]


def type_for(fit: Fit, spelling: str) -> pa.DataType | None:
    unit = _unit(fit)
    if spelling == CLOCK:
        return pa.time32(unit) if fit.scale <= 3 else pa.time64(unit)
    if (fit.zoned and fit.unzoned) or (fit.beyond_nanoseconds and unit == "ns"):
        return None
    return pa.timestamp(unit, "UTC" if fit.zoned else None) if fit.has_time else pa.date32()


def _cast(iso: pa.Array, fit: Fit, spelling: str) -> tuple[Fit, pa.Array] | None:
    arrow_type = type_for(fit, spelling)
    try:
        if spelling == CLOCK:
            dated = pc.binary_join_element_wise(_EPOCH, iso, "")
            return fit, dated.cast(pa.timestamp(_unit(fit))).cast(arrow_type)
        return _measured(iso.cast(arrow_type), fit, spelling)
    except pa.ArrowInvalid:
        return None


def _measured(values: pa.Array, fit: Fit, spelling: str) -> tuple[Fit, pa.Array]:
    if fit.has_time and spelling in (DAY_FIRST, MONTH_FIRST):
        low, high = pc.min_max(values.view(pa.int64())).as_py().values()
        fit = fit._replace(seconds=((high or 0) - (low or 0)) // TICKS[_unit(fit)])
    return _with_reach(fit, values), values


def _with_reach(fit: Fit, values: pa.Array) -> Fit:
    low, high = extremes(values, f"i{values.type.byte_width}")
    nanoseconds = max(-low, high) * (10**9 // TICKS[_unit(fit)] if fit.has_time else 86_400 * 10**9)
    return fit._replace(beyond_nanoseconds=nanoseconds >= 2**63)


def fits_of(values: pa.Array) -> dict[str, Fit]:
    """Return the spelling and the fit of times that a reader has parsed."""
    has_time = values.type != pa.date32()
    scale, zoned = (
        3 * list(TICKS).index(values.type.unit) if has_time else 0,
        bool(getattr(values.type, "tz", None)),
    )
    fit = Fit(scale, has_time=has_time, zoned=zoned, unzoned=not zoned)
    return {CLOCK if pa.types.is_time(values.type) else YEAR_FIRST: _with_reach(fit, values)}


def read_iso(text: pa.Array, first: str, spelling: str) -> tuple[Fit, pa.Array] | None:
    """Read ISO 8601 text the fast way: by one cast, in the unit that the longest value needs."""
    if not (match := _ISO.fullmatch(first)):
        return None
    zone = match[1] or ""
    length = longest(text) - len(zone) + len(_EPOCH) * (spelling == CLOCK)
    scale = min(max(length - len("1970-01-01 00:00:00."), 0), 9)
    return _cast(text, Fit(scale, has_time=length > 10, zoned=bool(zone), unzoned=not zone), spelling)


def compact_days(numbers: pa.Array) -> pa.Array | None:
    """Return numbers such as 20240115 as dates, or None unless all are days of 1900 to 2199, or of 9999."""
    coded = numbers.dictionary_encode()
    found = read(coded.dictionary.cast(pa.string()), COMPACT)
    return found[1].take(coded.indices) if found else None


def spelt_out(text: pa.Array) -> pa.Array:
    """Give dates such as 20240115 their hyphens."""
    coded = text.dictionary_encode()
    return pc.replace_substring_regex(coded.dictionary, r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3").take(
        coded.indices
    )


def _padded(digits: pa.Array) -> pa.Array:
    return pc.ascii_lpad(digits, 2, "0")


def _hours(hour: pa.Array, half: pa.Array) -> pa.Array:
    """On the 24-hour clock. An impossible hour such as 13 AM comes out as 99."""
    if not longest(half):
        return hour
    number = _padded(hour).cast(pa.int32())
    shift = pc.if_else(pc.equal(pc.ascii_lower(half), "p"), 12, 0)
    shifted = pc.if_else(
        pc.greater(number, 12), 99, pc.add(pc.if_else(pc.equal(number, 12), 0, number), shift)
    )
    return pc.if_else(pc.equal(half, ""), hour, shifted.cast(pa.string()))


def read(text: pa.Array, spelling: str) -> tuple[Fit, pa.Array] | None:
    """Return the fit and the values, or None unless all are dates or times in this spelling."""
    if len(text) >= COMPILED_FROM_ROWS and spelling in _ORDERS and text.null_count < len(text):
        seconds, nanos = pooled(len(text), np.int64), pooled(len(text), np.int64)
        data = np.frombuffer(text.buffers()[2] or b"", np.uint8)
        arguments = offsets_of(text), null_mask(text), len(text), _ORDERS[spelling], seconds, nanos
        if (digits := run(kernels.parse_loose_times, data, *arguments)) == kernels.NO_SUCH_MONTH:
            return None
        fit = Fit(max(digits - 1, 0), has_time=digits > 0, unzoned=spelling != CLOCK)
        ticks, arrow_type = TICKS[_unit(fit)], type_for(fit, spelling)
        if arrow_type and digits != kernels.FAILED and (int(np.abs(seconds).max()) + 1) * ticks < 2**63:
            counts = seconds * ticks + nanos // (10**9 // ticks) if fit.has_time else seconds // 86_400
            values = from_numpy(
                counts.astype(f"i{arrow_type.byte_width}", copy=False), arrow_type, null_mask(text)
            )
            return (fit, values) if spelling == CLOCK else _measured(values, fit, spelling)
    if len(text) > _SAMPLE and 2 * len(pc.unique(text[:_SAMPLE])) < _SAMPLE:  # each is then read once
        coded = text.dictionary_encode()
        found = _read_by_pattern(coded.dictionary, spelling)
        return found and (found[0], found[1].take(coded.indices))
    return _read_by_pattern(text, spelling)


def _read_by_pattern(text: pa.Array, spelling: str) -> tuple[Fit, pa.Array] | None:
    found = pc.extract_regex(text, f"^{PATTERNS[spelling]}$")
    if found.null_count > text.null_count:
        return None
    part = dict(zip(found.type.names, found.flatten(), strict=True))
    join = pc.binary_join_element_wise
    fit = Fit(longest(part["fraction"]), has_time=longest(part["hour"]) > 0)
    time = join(*map(_padded, (_hours(part["hour"], part["half"]), part["minute"], part["second"])), ":")
    if fit.scale:
        time = join(time, pc.ascii_rpad(part["fraction"], 1, "0"), ".")
    if spelling == CLOCK:
        return _cast(time, fit, spelling)
    month = part["month"]
    if longest(month) > 2:
        named = pc.index_in(pc.ascii_lower(pc.utf8_slice_codeunits(month, 0, 3)), pa.array(_MONTHS))
        month = pc.add(named, 1).cast(pa.string())
    date = join(part["year"], _padded(month), _padded(part["day"]), "-")
    zone = pc.replace_substring(part["zone"], "UTC", "Z")
    fit = fit._replace(zoned=longest(zone) > 0, unzoned=bool(pc.any(pc.equal(zone, "")).as_py()))
    if fit.zoned and fit.unzoned:
        return None
    return _cast(join(date, " ", time, zone, "") if fit.has_time else date, fit, spelling)
