"""Numbers in text: which notation they are in, and the narrowest type that gives every digit back."""

from decimal import Decimal, InvalidOperation

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.connectors.files.inference.fit import Fit, all_match, bytes_of, extremes
from ddbmigrate.connectors.files.inference.times import compact_days
from ddbmigrate.mappings.buffers import Mask, from_numpy, null_mask, offsets_of, raw_values, true_mask

POINT, COMMA = "point", "comma"
_SURE_DIGITS = 15  # a double gives back any number of this many digits
_DECIMAL_DIGITS = 38
_SAMPLE = 5
_SPACES = " \u00a0\u202f'’"
# The full-width forms of East Asian keyboards, and the typographic minus sign.
ASCII_FORMS = {ord(mark) + 0xFEE0: mark for mark in "0123456789+-.,/:"} | {0x2212: "-"}
_OTHER_FORMS = "".join(map(chr, ASCII_FORMS))
_GROUP_MARKS = {POINT: f"[,{_SPACES}]", COMMA: f"[.{_SPACES}]"}


def _pattern(mark: str, group: str) -> str:
    # No leading zero, and no + before a long whole number: those are codes and telephone numbers.
    whole = rf"(?:0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+)"
    fraction = rf"(?:{whole}{mark}[0-9]*|{mark}[0-9]+)"
    return (
        rf"-?{whole}|\+(?:0|[1-9][0-9]{{0,5}})|[-+]?{fraction}|[-+]?(?:{fraction}|{whole})[eE][-+]?[0-9]{{1,4}}"
        r"|[-+]?(?:nan|NaN|NAN|inf|Inf|INF|[iI]nfinity)"
    )


PATTERNS = {POINT: _pattern(r"\.", _GROUP_MARKS[POINT]), COMMA: _pattern(",", _GROUP_MARKS[COMMA])}


def in_ascii(text: pa.Array) -> pa.Array:
    """Respell the values that are numbers or dates but for the form of their digits and signs."""
    if text.null_count == len(text) or bytes_of(text).max(initial=0) < 0xE2:
        return text
    others = pc.match_substring_regex(text, rf"^[-+.,/: 0-9]*[{_OTHER_FORMS}][-+.,/: 0-9{_OTHER_FORMS}]*$")
    if not others.true_count:
        return text
    return pc.if_else(others, pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\u2212", "-"), text)


def read_plain(text: pa.Array, counts_digits: bool = False) -> tuple[Fit, pa.Array] | None:
    """Read digits with at most a minus and a point the fast way: one cast, and a look at the first bytes.

    Where a double would not give all the digits back, they are counted, and the values are the text itself.
    """
    if not _has_plain_bytes(text):
        return None
    data, offsets = bytes_of(text), offsets_of(text) - offsets_of(text)[0]
    starts = offsets[:-1].astype(np.intp)
    first = data.take(starts, mode="clip")
    if (negative := first == ord("-")).any():
        starts += negative
        first = data.take(starts, mode="clip")
    zeros = np.flatnonzero(first == ord("0"))
    after_zero = starts[zeros] + 1
    if ((after_zero < offsets[zeros + 1]) & (data.take(after_zero, mode="clip") != ord("."))).any():
        return None
    try:
        values = text.cast(pa.float64() if (data == ord(".")).any() else pa.int64())
    except pa.ArrowInvalid:
        return None
    if values.type == pa.int64():
        return whole_fit(values), values
    exact = _given_back(text, values, np.diff(offsets) > _SURE_DIGITS + 1)
    if exact and not counts_digits:
        return Fit(fractional=True), values
    lengths, filled = offsets[1:] - starts, ~null_mask(text)
    points = raw_values(pc.find_substring(text, "."), np.int32)
    wholes = np.where(points < 0, lengths, points - negative)
    scale = max(int((lengths - wholes - 1)[filled].max()), 0)
    return Fit(
        scale, int(wholes[filled].max()), fractional=True, beyond_double=not exact
    ), values if exact else text


def _has_plain_bytes(text: pa.Array) -> bool:
    data = bytes_of(text)
    return len(data) > 0 and bool(ord("-") <= data.min() and data.max() <= ord("9"))


def whole_fit(values: pa.Array) -> Fit:
    low, high = extremes(values, np.int64)
    size = max(-low, high)
    may_be_days = 1900_01_01 <= high <= 9999_12_31 and pc.min(values).as_py() >= 1900_01_01
    # A sample first, since most columns of such numbers are not days.
    are_days = may_be_days and all(
        compact_days(part) is not None for part in (values.drop_null()[:20], values)
    )
    return Fit(whole_digits=len(str(size)), beyond_double=size > 2**53, beyond_days=not are_days)


def _given_back(text: pa.Array, doubles: pa.Array, doubtful: Mask) -> bool:
    """Tell whether each double, printed with as many digits as its text has, is the number in the text."""
    size = np.abs(raw_values(doubles, np.float64))
    doubtful = (doubtful | (size >= 2**53)) & ~null_mask(doubles)
    if not doubtful.any():
        return True
    chosen = from_numpy(doubtful)
    text, doubles = text.filter(chosen), doubles.filter(chosen)
    if not all(map(_prints_as, text[:_SAMPLE].to_pylist())):
        return False
    unlike = pc.not_equal(doubles.cast(pa.string()), text)
    return all(map(_prints_as, pc.unique(text.filter(unlike)).to_pylist()))


def _prints_as(text: str) -> bool:
    try:
        number = Decimal(text)
    except InvalidOperation:
        return False
    if not number.is_finite() or number == Decimal(repr(float(text))):
        return True
    digits = len(bytes(number.as_tuple().digits).rstrip(b"\0"))
    if number == Decimal(f"{float(text):.{max(digits - 1, 0)}e}"):
        return True
    # Some programs cut a double's digits off, or round them twice: 55.2 becomes 55.200000000000002.
    exact, last_place = Decimal(float(text)), Decimal(1).scaleb(number.adjusted() - digits + 1)
    if digits <= _SURE_DIGITS + 1 or not exact.is_finite() or abs(exact - number) >= last_place:
        return False
    return abs(number) < abs(exact) or float(f"{float(text):.{_SURE_DIGITS}g}") == float(text)


def _plain(text: pa.Array, notation: str) -> pa.Array:
    if notation == POINT and _has_plain_bytes(text):
        return text
    text = pc.replace_substring_regex(text, _GROUP_MARKS[notation] + r"|^\+", "")
    return pc.replace_substring(text, ",", ".") if notation == COMMA else text


def measure(text: pa.Array, notation: str) -> Fit | None:
    if notation == POINT and (plain := read_plain(text, counts_digits=True)):
        return plain[0]
    if not all_match(text, PATTERNS[notation]):
        return None
    grouped = bool(pc.any(pc.match_substring_regex(text, _GROUP_MARKS[notation])).as_py())
    text = _plain(text.drop_null(), notation)
    unsigned = pc.ascii_ltrim(text, "-")
    lengths = np.diff(offsets_of(unsigned))
    points = raw_values(pc.find_substring(unsigned, "."), np.int32)
    lettered = true_mask(pc.match_substring_regex(text, "[a-zA-Z]"))
    whole = int(np.where(points < 0, lengths, points)[~lettered].max(initial=0))
    scale = int((lengths - points - 1)[~lettered & (points >= 0)].max(initial=0))
    if not lettered.any() and (points < 0).all():
        try:
            return whole_fit(text.cast(pa.int64()))._replace(grouped=grouped)
        except pa.ArrowInvalid:
            return Fit(whole_digits=whole, grouped=grouped, beyond_long=True, beyond_double=True)
    for number in map(Decimal, pc.unique(text.filter(from_numpy(lettered))).to_pylist()):
        whole = max(whole, number.adjusted() + 1 if number.is_finite() else _DECIMAL_DIGITS + 1)
        scale = max(scale, -int(number.as_tuple().exponent) if number.is_finite() else 0)
    doubles = text.cast(pa.float64())
    tiny = np.abs(raw_values(doubles, np.float64)) < 1e-300
    exact = _given_back(text, doubles, (lengths > _SURE_DIGITS + 1) | (lettered & tiny))
    return Fit(scale, whole, fractional=True, grouped=grouped, beyond_double=not exact)


def type_for(fit: Fit) -> pa.DataType | None:
    if not (fit.fractional or fit.beyond_long):
        return pa.int64()
    if not fit.beyond_double:
        return pa.float64()
    digits = fit.whole_digits + fit.scale
    return pa.decimal128(max(digits, 1), fit.scale) if digits <= _DECIMAL_DIGITS else None


def parse(text: pa.Array, notation: str, arrow_type: pa.DataType) -> pa.Array:
    return _plain(text, notation).cast(arrow_type)


def split_cells(text: pa.Array, separator: str) -> tuple[pa.Array, pa.Array]:
    """Array cells, with or without brackets, as offsets and the elements' text."""
    inner = pc.ascii_trim(text, "[]{} ")
    lists = pc.split_pattern(pc.if_else(pc.equal(inner, ""), None, inner), separator)
    elements = pc.ascii_trim_whitespace(lists.flatten())
    return lists.offsets, pc.if_else(pc.is_in(elements, pa.array(["", "null", "NULL"])), None, elements)
