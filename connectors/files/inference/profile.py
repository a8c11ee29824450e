"""Reads one run of a column's text: every spelling that fits all of it, and its values where one does."""

import itertools
import re
from collections.abc import Iterable, Mapping
from enum import Enum, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from ddbmigrate.connectors.files.inference import numbers, times
from ddbmigrate.connectors.files.inference.fit import Fit, all_match, has_empty, has_nul, longest, matches
from ddbmigrate.connectors.files.inference.numbers import COMMA, POINT
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.source import Expected
from ddbmigrate.mappings.buffers import from_numpy, null_mask, true_mask
from ddbmigrate.mappings.names import is_named_as_date
from ddbmigrate.mappings.records import replace

BOOL, ARRAY, BYTES, WHOLE = "bool", "array", "bytes", "whole"
# What a format says of its cells, as the metadata of their field. A field without any is bare text.
STRINGS = {b"cells": b"strings"}  # typed as text, so never numbers; but JSON has no other way to write a date
NUMBERS = {b"cells": b"numbers"}  # some are typed as fractions, whose points are therefore not in doubt
LISTS = {b"cells": b"lists"}  # lists of numbers, as JSON
PARSED = {b"cells": b"parsed"}  # bare text that the reader has parsed, since all of it is plainly of one type
MAY_BE_THOUSANDS = {b"cells": b"thousands"}  # likewise, but every point could be one between thousands
NULL_MARKERS: tuple[str, ...] = (
    "NULL",
    "null",
    "Null",
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "\\N",
    "None",
    "NaT",
    "<NA>",
)
NULL_MARKERS += ("-", "--", "—", "–", ".", "..", "...", "…", "n.a.", "N.A.", "nil", "***", ":", "---", "ND")
_PATTERNS = {**numbers.PATTERNS, **times.PATTERNS, BOOL: "(?i:true|false)"}
_COMPILED = {name: re.compile(pattern) for name, pattern in _PATTERNS.items()}
CODED_TEXT = pa.dictionary(pa.int32(), pa.string())
_STARTS_A_NUMBER = re.compile(r"-?\d")
_SAMPLE = 50
_JUDGED_VALUES = _JUDGED_LENGTH = 1000
_NO_SUCH_TIME = "a date or time that does not exist, or has a zone while others have none"
_FEWEST_CODED_ROWS = 1000
_TELLING_BYTES = 256 << 10
ROWS_PER_CODE = 2


class Form(Enum):
    """A reader that can do more than cut out text is asked for each column in one of these forms."""

    TYPED = auto()  # as PARSED, if it can
    CODED = auto()  # as a dictionary, if that pays
    TEXT = auto()


class Profile(Struct, frozen=True):
    fits: Mapping[str, Fit] | None = None  # by spelling; empty for text, None while there is no value
    stored_as: frozenset[str] = frozenset()  # the spellings by which runs were parsed and their text dropped
    markers: frozenset[str] = frozenset()  # the words for NULL that were seen
    has_null: bool = False
    has_nul: bool = False  # the character
    has_empty: bool = False  # text of no length, which is not NULL
    is_typed: bool = False  # as NUMBERS, so that it says nothing of how the file's text spells them
    is_quoted: bool = True  # every run with a value is STRINGS
    longest: int = 0
    example: str = ""  # the first value; for text, see `explained`
    odd: str | None = None  # a value that keeps a column of mostly numbers or dates as text
    repetition: int = 0  # rows in runs whose text pays a dictionary, less those in runs where it does not

    def merged(self, other: "Profile") -> "Profile":
        fits = self.fits if other.fits is None else other.fits
        if self.fits is not None and other.fits is not None:
            fits = {
                name: fit.merged(other.fits[name]) for name, fit in self.fits.items() if name in other.fits
            }
        return Profile(
            fits,
            self.stored_as | other.stored_as,
            self.markers | other.markers,
            self.has_null or other.has_null,
            self.has_nul or other.has_nul,
            self.has_empty or other.has_empty,
            self.is_typed or other.is_typed,
            self.is_quoted and other.is_quoted,
            max(self.longest, other.longest),
            self.example or other.example,
            None,
            self.repetition + other.repetition,
        )


class Profiler(Struct):
    options: Options
    keep_text: frozenset[str] = frozenset()  # columns to measure in full and to store unparsed
    expected: Expected | None = None
    _known_text: set[str] = set()
    _known_diverse: set[str] = set()

    def form_of(self, name: str) -> Form:
        options = self.options
        if self._is_text(name):
            is_as_asked = not (options.trim or options.null)
            return Form.CODED if is_as_asked and name not in self._known_diverse else Form.TEXT
        has_other_meanings = (
            options.decimal == "," or options.arrays or any(map(_STARTS_A_NUMBER.match, options.null or ()))
        )
        return Form.TEXT if has_other_meanings or name.casefold() in self.keep_text else Form.TYPED

    def read(self, column: pa.Field, values: pa.Array) -> tuple[Profile, pa.Array]:
        """Return the run's profile, and what to store of it."""
        profile = Profile(has_null=values.null_count > 0)
        if values.type == pa.binary():
            return replace(profile, fits={BYTES: Fit()}, longest=2 * longest(values) + 2), values
        if column.metadata == PARSED or values.type == pa.float64():
            profile, stored = self._of_parsed(column, values), values
        elif values.type == pa.int64():  # the row numbers that link tables
            return Profile({POINT: Fit()}), values
        else:
            profile, stored = self._of_text(column, self.as_asked(values))
        fits = profile.fits or {}
        if (
            POINT in fits
            and not fits[POINT].beyond_days
            and may_hold_compact_dates(column.name, self.expected)
        ):
            # Other files may spell it so.
            profile = replace(profile, fits={**fits, times.YEAR_FIRST: Fit(unzoned=True)})
        if profile.fits == {}:
            self._known_text.add(column.name)
        if stored.type not in (pa.string(), CODED_TEXT):
            return profile, stored
        repetition = 0
        if len(stored) >= _FEWEST_CODED_ROWS:  # whatever fits this run, since the column may yet be text
            coded = self._coded(column.name, stored)
            repetition = -len(stored) if coded is None else len(stored)
            stored = coded if coded is not None and profile.fits == {} else stored
        text = stored.dictionary if stored.type == CODED_TEXT else stored
        profile = replace(
            profile,
            longest=longest(text),
            has_nul=has_nul(text),
            has_empty=has_empty(text),
            repetition=repetition,
        )
        return profile, stored

    def _of_parsed(self, column: pa.Field, values: pa.Array) -> Profile:
        notations = [POINT] if self.options.decimal else [POINT, COMMA]
        if values.type == pa.int64():
            fits, stored_as = dict.fromkeys(notations, numbers.whole_fit(values)), WHOLE
        elif values.type == pa.float64():
            fits, stored_as = {POINT: Fit(fractional=True)}, POINT
            if COMMA in notations and column.metadata == MAY_BE_THOUSANDS:
                fits[COMMA] = Fit(grouped=True)
        else:
            (stored_as,) = fits = times.fits_of(values)
        return Profile(
            fits,
            frozenset([stored_as]),
            has_null=values.null_count > 0,
            is_typed=column.metadata == NUMBERS,
            is_quoted=False,
        )

    def _of_text(self, column: pa.Field, text: pa.Array) -> tuple[Profile, pa.Array]:
        profile = Profile(has_null=text.null_count > 0, is_typed=column.metadata == NUMBERS)
        if text.null_count == len(text):
            return replace(profile, fits={} if self._is_asked_as_text(column.name) else None), pa.nulls(
                len(text)
            )
        profile = replace(profile, is_quoted=column.metadata == STRINGS)
        if self._is_text(column.name):
            return replace(profile, fits={}), text
        keep = column.name.casefold() in self.keep_text
        found = self._read(column, text, profile, keep)
        if found[0].fits == {} and may_hold_compact_dates(column.name, self.expected):
            again = self._read(column, times.spelt_out(text), found[0], keep)
            return again if again[0].fits else found
        return found

    def explained(self, name: str, profile: Profile, runs: Iterable[pa.Array]) -> Profile:
        """Add to the profile of a text column its first value, and the first that keeps it from a type.

        Only the values decide this, and not how they were cut into runs or which thread saw which first.
        """
        if not self._may_be_typed(name):
            return profile
        column = pa.field(name, pa.string(), metadata=STRINGS if profile.is_quoted else None)
        texts, head = map(_shortened, runs), pa.array([], pa.string())
        rest = head
        while len(head) < _JUDGED_VALUES and (text := next(texts, None)) is not None:
            while len(head) < _JUDGED_VALUES and len(text):
                wanted = _JUDGED_VALUES - len(head)
                head = pa.concat_arrays([head, cleaned(text[:wanted], self.options).drop_null()])
                rest = text = text[wanted:]
        if not len(head):
            return profile
        ends = _ends(head)
        later = (cleaned(text, self.options) for text in itertools.chain([rest], texts))
        spellings = [each for value in ends for each in self._spellings(column, value) if each in _PATTERNS]
        return replace(profile, example=ends[0], odd=_odd_value(head, later, spellings))

    def _is_text(self, name: str) -> bool:
        return name in self._known_text or not self._may_be_typed(name)

    def _is_asked_as_text(self, name: str) -> bool:
        return any(asked.casefold() in ("*", name.casefold()) for asked in self.options.text)

    def _may_be_typed(self, name: str) -> bool:
        return not self._is_asked_as_text(name) and (self.expected or {}).get(name.casefold()) != "text"

    def _coded(self, name: str, text: pa.Array) -> pa.Array | None:
        """Return the text as a dictionary, for later passes to use, or None if that would not pay."""
        if name not in self._known_diverse:
            coded = pc.dictionary_encode(text)
            if len(coded.dictionary) * ROWS_PER_CODE <= len(text):
                return coded
            if text.nbytes >= _TELLING_BYTES:  # a short run may just have had no room to repeat itself
                self._known_diverse.add(name)
        return None

    def as_asked(self, values: pa.Array) -> pa.Array:
        if self.options.trim:
            values = pc.utf8_trim_whitespace(values)
        return _nulled(values, self.options.null) if self.options.null else values

    def _takes_compact(self, column: pa.Field, value: str) -> bool:
        """Tell whether 20240115 is a date already here. Where it may be a number, it is read as one first."""
        if len(value) == len("20240115"):
            return column.metadata == STRINGS and may_hold_compact_dates(column.name, self.expected)
        return self.expected is not None and self.expected.get(column.name.casefold()) in (
            None,
            "date",
            "days",
        )

    def _spellings(self, column: pa.Field, value: str) -> list[str]:
        """Return the spellings that the options and the format allow, and that one value may be in."""
        if column.metadata == LISTS:
            return [ARRAY]
        barred = {
            COMMA if column.metadata == NUMBERS else {".": COMMA, ",": POINT}.get(self.options.decimal or ""),
            None if self._takes_compact(column, value) else times.COMPACT,
            {"dmy": times.MONTH_FIRST, "mdy": times.DAY_FIRST}.get(self.options.dates or ""),
            *((POINT, COMMA, BOOL) if column.metadata == STRINGS else ()),
        }
        found = [
            name for name, pattern in _COMPILED.items() if name not in barred and pattern.fullmatch(value)
        ]
        return [*found, ARRAY] if self.options.arrays else found

    def _read(
        self, column: pa.Field, text: pa.Array, profile: Profile, keep: bool
    ) -> tuple[Profile, pa.Array]:
        values, (first, last) = text, _ends(text)
        for attempt in ("as it is", "cleaned"):
            spellings = self._spellings(column, first)
            if not keep and ARRAY not in spellings and (quick := _read_quickly(values, first, spellings)):
                fits, stored_as, parsed = quick
                if parsed.type == pa.string():
                    return replace(profile, fits=fits, example=first), text
                return replace(profile, fits=fits, stored_as=frozenset([stored_as]), example=first), parsed
            if attempt == "cleaned":
                break
            words = [word for word in (first.strip(), last.strip()) if word and word not in NULL_MARKERS]
            if len(words) == 2 and not any(
                self._spellings(column, word.translate(numbers.ASCII_FORMS)) for word in words
            ):
                return replace(profile, fits={}), text
            values = cleaned(text, self.options)
            if values.null_count > text.null_count:
                seen = pc.unique(pc.utf8_trim_whitespace(text.filter(values.is_null()).drop_null()))
                profile = replace(profile, markers=frozenset(seen.to_pylist()) - {""})
            if values.null_count == len(values):
                return profile, text
            first, last = _ends(values)
        found = {name: result for name in spellings if (result := self._measure(column, values, name))}
        profile = replace(profile, fits={name: fit for name, (fit, _) in found.items()}, example=first)
        if not found:
            return profile, text
        (name, (_, parsed)), *others = found.items()
        if keep or others or parsed is None:
            return profile, text
        return replace(profile, stored_as=frozenset([name])), parsed

    def _measure(self, column: pa.Field, text: pa.Array, spelling: str) -> tuple[Fit, pa.Array | None] | None:
        if spelling in times.PATTERNS:
            return times.read(text, spelling)
        if spelling == BOOL:
            return (Fit(), text.cast(pa.bool_())) if all_match(text, _PATTERNS[BOOL]) else None
        if spelling == ARRAY:
            fit = numbers.measure(numbers.split_cells(text, self.options.arrays or ",")[1], POINT)
            return (fit, None) if fit is not None and not fit.grouped else None
        if (fit := numbers.measure(text, spelling)) is None:
            return None
        return fit, None if fit.beyond_double else numbers.parse(text, spelling, numbers.type_for(fit))


def may_hold_compact_dates(name: str, expected: Expected | None) -> bool:
    """Tell whether the target takes a column as dates or, where it is new, its name says so."""
    if expected is None:
        return False
    return expected.get(name.casefold(), "date" if is_named_as_date(name) else None) in ("date", "days")


def _shortened(text: pa.Array) -> pa.Array:
    return pc.utf8_slice_codeunits(text, 0, _JUDGED_LENGTH) if longest(text) > _JUDGED_LENGTH else text


def _ends(text: pa.Array) -> tuple[str, str]:
    """Return the first and last value that is not null."""
    if not text.null_count:
        return text[0].as_py(), text[-1].as_py()
    nulls = null_mask(text)
    return text[nulls.argmin()].as_py(), text[-1 - int(nulls[::-1].argmin())].as_py()


def _read_quickly(
    text: pa.Array, first: str, spellings: list[str]
) -> tuple[dict[str, Fit], str, pa.Array] | None:
    for spelling in {times.YEAR_FIRST, times.CLOCK}.intersection(spellings):
        result = times.read_iso(text, first, spelling)
        return ({spelling: result[0]}, spelling, result[1]) if result else None
    notations = [name for name in spellings if name in numbers.PATTERNS]
    if not notations or not (result := numbers.read_plain(text)):
        return None
    fit, values = result
    if not fit.fractional:
        return dict.fromkeys(notations, fit), WHOLE, values
    if notations == [COMMA]:
        return None
    if fit.beyond_double and COMMA in notations:
        return None
    # 1.234 may be a thousand and more. A sample will do: if that reading wins, all is measured again.
    sample = text.slice(0, _SAMPLE).drop_null().to_pylist()
    thousands = COMMA in notations and all(map(_COMPILED[COMMA].fullmatch, sample))
    return {POINT: fit, **({COMMA: Fit(grouped=True)} if thousands else {})}, POINT, values


def _odd_value(head: pa.Array, later: Iterable[pa.Array], spellings: list[str]) -> str | None:
    """Return the first value that is not in a spelling that most of the first values are in."""
    for pattern in map(_PATTERNS.__getitem__, spellings):
        if 2 * matches(head, pattern).true_count >= len(head):
            odd = (text.filter(pc.invert(matches(text, pattern))) for text in itertools.chain([head], later))
            return next((found[0].as_py() for found in odd if len(found)), _NO_SUCH_TIME)
    return None


def _nulled(text: pa.Array, words: tuple[str, ...]) -> pa.Array:
    """Make these words NULL, and leave none of their bytes behind, which would mislead a look at all."""
    if not (found := true_mask(pc.is_in(text, pa.array(words)))).any():
        return text
    return text.take(from_numpy(np.arange(len(text)), nulls=found))


def cleaned(text: pa.Array, options: Options) -> pa.Array:
    """Return the text without padding, and with NULL for blanks and the usual words for it."""
    return _nulled(
        numbers.in_ascii(pc.utf8_trim_whitespace(text)), ("", *(NULL_MARKERS if options.null is None else ()))
    )
