"""What a run of values needs from a type."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.mappings.buffers import Numbers, offsets_of, raw_values


class Fit(NamedTuple):
    """Each field only grows, so the fit of two runs is the greater of each."""

    scale: int = 0  # digits after the point, of a number or of seconds
    whole_digits: int = 0
    fractional: bool = False
    grouped: bool = False  # has thousands separators
    beyond_long: bool = False
    beyond_double: bool = False
    has_time: bool = False
    zoned: bool = False
    unzoned: bool = False
    beyond_nanoseconds: bool = False
    beyond_days: bool = True  # false for whole numbers that all spell days, as 20240115 does
    seconds: int = 0  # that a run's times span, where they may have the day or the month first

    def merged(self, other: "Fit") -> "Fit":
        return Fit._make(map(max, self, other))


def longest(text: pa.Array) -> int:
    return int(np.diff(offsets_of(text)).max(initial=0))


def bytes_of(text: pa.Array) -> Numbers:
    offsets = offsets_of(text)
    return np.frombuffer(text.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def has_nul(text: pa.Array) -> bool:
    return bool(bytes_of(text).min(initial=1) == 0)


def has_empty(text: pa.Array) -> bool:
    return int(np.count_nonzero(np.diff(offsets_of(text)) == 0)) > text.null_count


def all_match(text: pa.Array, pattern: str) -> bool:
    return pc.all(matches(text, pattern)).as_py() is not False


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, f"^(?:{pattern})$")


def extremes(values: pa.Array, dtype: type | str) -> tuple[int, int]:
    """Return the lowest and highest of values that were just parsed, which leaves 0 under a null."""
    raw = raw_values(values, dtype)
    return int(raw.min(initial=0)), int(raw.max(initial=0))
