"""From the profile of a whole column to its type, and from stored runs to arrays of that type."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from ddbmigrate.connectors.files.advice import Choice, unclear
from ddbmigrate.connectors.files.inference import numbers, times
from ddbmigrate.connectors.files.inference.fit import all_match, longest
from ddbmigrate.connectors.files.inference.numbers import COMMA, POINT
from ddbmigrate.connectors.files.inference.profile import (
    ARRAY,
    BOOL,
    BYTES,
    CODED_TEXT,
    WHOLE,
    Profile,
    cleaned,
    may_hold_compact_dates,
)
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.source import Expected
from ddbmigrate.mappings.names import is_named_as_date
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import MAX_STRING_BYTES
from ddbmigrate.mappings.units import listed

UNCLEAR = "unclear"  # the notation of files that may well have a decimal comma, and do not show it
UNCLEAR_POINT = (
    "is text, because its points may separate thousands or decimals; "
    "say which with --option decimal=. or --option decimal=,"
)
TOTAL = re.compile(
    r"(?i)\W*(?:(?:\w+ |sub-?)?totals?|sum|summe|gesamt|insgesamt|totale?|итого|"
    r"\w{0,2}[合总總小]\s*[计計]\w{0,4})"
    r"(?:\W*|\W.{0,40})"
)
_LONG_DIGITS = 19
_TRIED_VALUES = 100
_SERIAL_DIGITS = 5
_SERIAL_DAYS = "holds numbers; if they are a spreadsheet's serial days, give --integer COLUMN=excel_date"
_HEADING = re.compile(r"\W*[^\W\d]\S*( +\S+){2,}")
_NO_VALUES = "no values"
_SHORT_DATE = re.compile(r"(\d\d?([-/])\d\d?\2|\d\d\.\d\d\.|\d\d?[- ][A-Za-z]{3}[- ])\d\d( +\d\d?:\d\d.*)?")
_AMOUNT = re.compile(r"-?[$€£¥￥] ?-?[\d.,]+|-?[\d.,]+( ?[$€£%元]| [A-Za-z]{1,3})|-?\d[\d.,\s]*[.,]\d{1,2}")


class Decision(Struct, frozen=True):
    arrow_type: pa.DataType
    spelling: str | None = None  # None for text
    note: str = ""

    def needs_text(self, profile: Profile) -> bool:
        """Tell whether runs were parsed in a way that this decision cannot build on."""
        usable = (
            {self.spelling, WHOLE}
            if self.spelling in (*numbers.PATTERNS, times.YEAR_FIRST)
            else {self.spelling}
        )
        if pa.types.is_decimal(self.arrow_type):
            usable = {WHOLE}
        return not profile.stored_as <= usable

    def is_bounded(self, profile: Profile) -> bool:
        """Tell whether the profile shows that the type table's first choice holds every value."""
        fit = (profile.fits or {}).get(self.spelling or "")
        if fit is None:
            return profile.longest <= MAX_STRING_BYTES and not profile.has_nul
        return fit.whole_digits < _LONG_DIGITS and not fit.beyond_nanoseconds and self.spelling != ARRAY

    def notes(self, profile: Profile) -> list[str]:
        notes = [self.note] if self.note else []
        if self.spelling and profile.markers:
            notes.append(
                f"holds {', '.join(sorted(profile.markers))}, read as NULL; --option null=WORDS overrides"
            )
        return notes

    def finish(self, stored: pa.Array, options: Options) -> pa.Array:
        if stored.type == self.arrow_type:
            return stored
        if self.arrow_type == pa.null():
            return pa.nulls(len(stored))
        if self.arrow_type == CODED_TEXT:
            return pc.dictionary_encode(_text().finish(stored, options))
        if stored.type == pa.binary():
            return pa.array([None if v is None else f"0x{v.hex()}" for v in stored.to_pylist()], pa.string())
        if stored.type == pa.int64() and pa.types.is_decimal(self.arrow_type):
            stored = stored.cast(pa.decimal128(19))
        if stored.type == pa.int64() and pa.types.is_temporal(self.arrow_type):
            return (times.compact_days(stored) or pa.nulls(len(stored))).cast(self.arrow_type)
        if stored.type != pa.string():
            return stored.cast(self.arrow_type)
        if self.spelling in (POINT, times.YEAR_FIRST):
            with suppress(pa.ArrowInvalid):
                stored[:_TRIED_VALUES].cast(self.arrow_type)  # Arrow is slow to refuse many values
                return stored.cast(self.arrow_type)
        text = cleaned(stored, options)
        if text.null_count == len(text):
            return pa.nulls(len(text), self.arrow_type)
        if pa.types.is_temporal(self.arrow_type) and longest(text) == 8 and all_match(text, "[0-9]{8}"):
            return self.finish(text.cast(pa.int64()), options)
        if self.spelling in numbers.PATTERNS:
            return numbers.parse(text, self.spelling, self.arrow_type)
        if self.spelling == ARRAY:
            offsets, elements = numbers.split_cells(text, options.arrays or ",")
            values = numbers.parse(elements, POINT, self.arrow_type.value_type)
            return pa.ListArray.from_arrays(offsets, values, mask=text.is_null())
        parsed = times.read(text, self.spelling) if self.spelling in times.PATTERNS else None
        if self.spelling == times.YEAR_FIRST and not parsed:
            parsed = times.read(times.spelt_out(text), self.spelling)
        return (parsed[1] if parsed else text).cast(self.arrow_type)


def _text(note: str = "") -> Decision:
    return Decision(pa.string(), note=note)


def shown_notation(profiles: Iterable[Profile], separators: Collection[bytes]) -> str | None:
    """One column that can be read in only one way settles 1,234 and 1.234 in the others."""
    if b"," in separators:
        return POINT
    fits = [profile.fits for profile in profiles if profile.fits and not profile.is_typed]
    for notation, other in ((COMMA, POINT), (POINT, COMMA)):
        if any(notation in fit and other not in fit and fit[notation].fractional for fit in fits):
            return notation
    return None


def has_unclear_points(profile: Profile) -> bool:
    """Tell whether it has values such as 1.250, and none that tells thousands from decimals."""
    fits = profile.fits or {}
    return POINT in fits and COMMA in fits and fits[POINT].fractional and fits[COMMA].grouped


def decide_all(
    profiles: Mapping[str, Profile],
    options: Options,
    shown: str | None,
    where: str,
    expected: Expected | None = None,
) -> dict[str, Decision]:
    """Decide each column's type, by its name. `shown` is the notation of the files as a whole."""
    _check_no_rows_of_words(profiles, options, where)
    point_fits = [
        profile.fits[POINT] for profile in profiles.values() if POINT in (profile.fits or {}) and profile.fits
    ]
    if shown == POINT and any(fit.grouped and fit.fractional for fit in point_fits):
        options = replace(options, decimal=".")  # 1,234.5 in one column shows what 1,234 is in another
    decisions = {}
    for name, profile in profiles.items():
        decision = _decide(name, where, profile, options, shown)
        decision = _as_expected(decision, name, profile, expected)
        is_coded = profile.repetition > 0 and decision.arrow_type == pa.string()
        decisions[name] = replace(decision, arrow_type=CODED_TEXT) if is_coded else decision
    return decisions


def _check_no_rows_of_words(profiles: Mapping[str, Profile], options: Options, where: str) -> None:
    """Stop where words keep most columns of numbers or dates as text, as those of another header do.

    A heading does so only to the first column, and leaves the others empty.
    """
    odd = {name: p.odd for name, p in profiles.items() if p.odd and not re.search(r"\d| exist", p.odd)}
    is_header = len(set(odd.values())) == len(odd) > max(1, sum(bool(p.fits) for p in profiles.values()))
    name, first = next(iter(profiles.items()), ("", Profile()))
    has_gaps = len(profiles) > 2 and all(p.has_null for other, p in profiles.items() if other != name)
    if has_gaps and first.odd and _HEADING.fullmatch(first.odd) and " exist" not in first.odd:
        is_header, odd = True, odd | {name: first.odd[:80]}
    if is_header and options.skip is None and options.rows is None and options.skip_below_header is None:
        raise unclear(
            f"among its numbers or dates are words, so some rows may not be data: {listed(odd.values())}",
            where,
            [
                Choice(
                    {"text": ",".join([*options.text, *odd])},
                    "to read all as text; --where can leave rows out",
                )
            ],
        )


def _as_expected(decision: Decision, name: str, profile: Profile, expected: Expected | None) -> Decision:
    """Read a column as its earlier values were read. Text makes a finding of each value that is otherwise."""
    fit, family = (profile.fits or {}).get(decision.spelling or ""), (expected or {}).get(name.casefold())
    has_no_text = not (profile.longest or profile.markers) or family in ("number", "decimal", "date")
    if expected is not None and profile.fits is None and has_no_text and family != "text":
        return Decision(pa.null(), _NO_VALUES)
    is_number = decision.spelling in numbers.PATTERNS
    if fit and is_number and fit.whole_digits == _SERIAL_DIGITS and not family and is_named_as_date(name):
        return replace(decision, note=_SERIAL_DAYS)
    if fit and is_number and may_hold_compact_dates(name, expected):
        if not fit.beyond_days:
            return Decision(pa.date32(), decision.spelling)
        return _text() if family == "date" else decision
    if family in ("number", "decimal") and decision.spelling in (*times.PATTERNS, BOOL):
        return _text()
    if fit and family == "decimal" and decision.arrow_type == pa.float64():
        return replace(
            decision, arrow_type=numbers.type_for(fit._replace(beyond_double=True)) or pa.float64()
        )
    return decision


def _decide(name: str, where: str, profile: Profile, options: Options, shown: str | None) -> Decision:
    fits, example = profile.fits, profile.example
    if not fits:
        if _SHORT_DATE.fullmatch(example):
            return _text(
                f"is text, because dates such as {example} do not give their century; "
                "export four-digit years, or give the column a format with yy in a plan"
            )
        if not profile.odd and _AMOUNT.fullmatch(example):
            return _text(f"is text, because numbers such as {example} carry a unit or are stored as text")
        odd = profile.odd and profile.odd[:80]
        if odd and TOTAL.fullmatch(odd) and re.fullmatch(times.PATTERNS[times.YEAR_FIRST], example):
            raise unclear(
                f"among its dates is {odd}, so some rows may be totals and not data",
                f"{where}, column {name}",
                [
                    Choice(
                        {"text": ",".join([*options.text, name])},
                        f"to read them, and --where \"{name} <> '{odd}'\" to leave them out",
                    )
                ],
            )
        return _text(f"is text, because among its numbers or dates is: {odd}" if odd else "")
    if BYTES in fits:
        return Decision(pa.binary(), BYTES)
    if BOOL in fits:
        return Decision(pa.bool_(), BOOL)
    if ARRAY in fits and (POINT not in fits or fits[POINT].grouped):
        element = numbers.type_for(fits[ARRAY])
        return Decision(pa.list_(element), ARRAY) if element else _text()
    if POINT in fits or COMMA in fits:
        return _decide_number(profile, options, shown)
    spelling, *others = sorted(fits.keys() - {ARRAY})
    if others:
        raise unclear(
            f"dates such as {example} may have the day or the month first, and no value settles it",
            f"{where}, column {name}",
            [
                *(
                    Choice(
                        {"dates": order}, f"for the {'day' if order == times.DAY_FIRST else 'month'} first"
                    )
                    # Times that lie closer together are likelier.
                    for order in sorted((spelling, *others), key=lambda order: fits[order].seconds)
                ),
                Choice({"text": ",".join([*options.text, name])}, "to keep the column as text"),
            ],
        )
    if arrow_type := times.type_for(fits[spelling], spelling):
        return Decision(arrow_type, spelling)
    return _text("is text, because no one type holds its times: only some have a zone, or they span too far")


def _decide_number(profile: Profile, options: Options, shown: str | None) -> Decision:
    if shown == UNCLEAR and has_unclear_points(profile):
        return _text(UNCLEAR_POINT)
    fits, uses_comma = profile.fits or {}, shown == COMMA
    notation = COMMA if POINT not in fits or (uses_comma and COMMA in fits) else POINT
    fit = fits[notation]
    if notation == COMMA:
        settled = uses_comma and (fit.fractional or POINT in fits)
    else:  # 1,234 may be a fraction, and 100,200,300 a list
        settled = fit.fractional or not fit.grouped
    if not (settled or options.decimal):
        return _text(
            "is text, because its marks may separate thousands, decimals or array elements; "
            "say which with --option decimal=. or --option decimal=, or --option arrays=,"
        )
    if arrow_type := numbers.type_for(fit):
        guessed = notation == COMMA and (fit.fractional or fit.grouped) and not options.decimal
        return Decision(arrow_type, notation, "is read with a decimal comma" if guessed else "")
    return _text("is text, because neither a double nor a decimal of 38 digits holds all its numbers")
