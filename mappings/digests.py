"""64-bit hashes of typed values and rows, and a digest of rows in any order.

Floats count bit for bit, except that all NaNs are one. These hashes catch accidents, not forgeries.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ddbmigrate.mappings import digest_kernels
from ddbmigrate.mappings.buffers import Numbers, null_mask, offsets_of, raw_values
from ddbmigrate.mappings.compiled import run

SEED = 0x9E3779B97F4A7C15
# Words that no typed value gives: LONG's null sentinel, and a NaN other than the one we keep.
_NULL_WORD = np.uint64(1 << 63)
_NULL_FLOAT_WORD = np.uint64(2**64 - 1)


def row_hashes(columns: Sequence[pa.Array], seed: int = SEED) -> Numbers:
    """Return one uint64 for each row of one or more columns. Another seed gives independent hashes."""
    hashes = np.full(len(columns[0]), seed, np.uint64)
    if len(hashes):
        for values in columns:
            _fold(hashes, values, seed)
    return hashes


def value_hashes(values: pa.Array, seed: int = SEED) -> Numbers:
    return row_hashes([values], seed)


def _fold(hashes: Numbers, values: pa.Array, seed: int) -> None:
    if len(values) != len(hashes):
        raise ValueError("the columns differ in length")
    words = _words(values, seed)
    if values.null_count:
        null_word = _NULL_FLOAT_WORD if pa.types.is_floating(values.type) else _NULL_WORD
        words = np.where(null_mask(values), null_word, words)
    run(digest_kernels.fold, hashes, len(hashes), words.itemsize, *[words] * 4)


def _words(values: pa.Array, seed: int) -> Numbers:
    """Return an unsigned number for each value: its bits if they fit, else a hash. Any lies under a null."""
    kind = values.type
    if values.null_count == len(values):
        return np.zeros(len(values), np.uint64)
    if pa.types.is_dictionary(kind):
        if len(values.dictionary) > len(values):
            return _words(values.dictionary_decode(), seed)
        indices = raw_values(values.indices, f"i{kind.index_type.byte_width}")
        return _words(values.dictionary, seed).take(indices, mode="clip")
    if pa.types.is_list(kind):
        offsets = offsets_of(values)
        elements = values.values[offsets[0] : offsets[-1]]
        return _run_hashes(offsets - offsets[0], value_hashes(elements, seed), seed)
    if kind in (pa.string(), pa.binary()):
        return _run_hashes(offsets_of(values), np.frombuffer(values.buffers()[2] or b"", np.uint8), seed)
    if pa.types.is_boolean(kind):
        return raw_values(values, np.uint8)
    if kind.byte_width == 16:
        halves = raw_values(values, "V16").view(np.uint64)
        return _run_hashes(np.arange(0, len(halves) + 1, 2, dtype=np.int32), halves, seed)
    if pa.types.is_floating(kind):
        numbers = raw_values(values, f"f{kind.byte_width}")
        if (nans := np.isnan(numbers)).any():
            numbers = np.where(nans, np.nan, numbers)
        return numbers.view(f"u{kind.byte_width}")
    return raw_values(values, f"u{kind.byte_width}")


def _run_hashes(offsets: Numbers, items: Numbers, seed: int) -> Numbers:
    """Hash each run of bytes, or of 64-bit words, between 32-bit offsets."""
    hashes = np.full(len(offsets) - 1, seed, np.uint64)
    run(digest_kernels.fold_runs, hashes, len(hashes), offsets, items.itemsize, items, items)
    return hashes


class Digest(Struct, frozen=True):
    """Stands for a multiset of rows. Hashes are added, because XOR would cancel identical rows."""

    count: int = 0
    total: int = 0  # the exact sum

    @classmethod
    def of(cls, hashes: Numbers) -> "Digest":
        high = int((hashes >> 32).sum()) << 32
        low = (int(hashes.sum()) - high) % 2**64
        return cls(len(hashes), high + low)

    def __add__(self, other: "Digest") -> "Digest":
        return Digest(self.count + other.count, self.total + other.total)

    def __str__(self) -> str:
        return f"{self.count}:{self.total:x}"
