"""Two streams of rows are compared in up to three passes: for digests, for differences and for examples."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from ddbmigrate.comparison.examples import EXAMPLES, Row, find_rows
from ddbmigrate.comparison.keys import KEY_WORDS, all_distinct, key_columns, key_of, key_words, merged
from ddbmigrate.comparison.likeness import pair_alike
from ddbmigrate.comparison.spill import Sides, Spill, pair_off, spill_folder, spilled
from ddbmigrate.mappings.buffers import Numbers
from ddbmigrate.mappings.design import TableDesign
from ddbmigrate.mappings.digests import Digest, row_hashes, value_hashes
from ddbmigrate.mappings.records import replace

Batches = Callable[[], Iterator[pa.RecordBatch]]

# A row's record: the hashes of its key, of the whole row, and of each column.
_ROW = KEY_WORDS
_FIRST_COLUMN = _ROW + 1
_PIECE_VALUES = 1 << 20  # records can be many times larger than their batch


@dataclass(frozen=True)
class RowExample:
    kind: Literal["missing", "extra", "changed"]
    expected: Row | None
    actual: Row | None


@dataclass(frozen=True)
class Comparison:
    """Each differing row counts once: as `missing`, `extra` or `changed`."""

    expected_rows: int  # after merging, where the engine merges
    actual_rows: int
    missing: int = 0
    extra: int = 0
    changed: int = 0
    columns: tuple[str, ...] = ()  # those that differ in changed rows
    examples: tuple[RowExample, ...] = ()
    signature: str = ""  # the same as long as the same rows differ; empty where none does
    digests: tuple[Digest, Digest] = field(default=(Digest(), Digest()), compare=False)  # expected, actual


class _Changes:
    def __init__(self, width: int) -> None:
        self.count = 0
        self.differs = np.zeros(width, bool)
        self.examples: list[tuple[int, int]] = []

    def add(self, expected: Numbers, actual: Numbers) -> None:
        self.count += len(expected)
        self.differs |= (expected != actual)[:, _FIRST_COLUMN:].any(axis=0)
        room = EXAMPLES - len(self.examples)
        self.examples += zip(expected[:room, _ROW].tolist(), actual[:room, _ROW].tolist(), strict=True)


def compare(
    design: TableDesign,
    expected: Batches,
    actual: Batches,
    scratch: Path,
    columns: Sequence[str] | None = None,
) -> Comparison:
    """Compare one scope's rows in these columns (all, by default). Each side is read up to three times.

    Where the design merges rows, `expected` gives them in the order in which they were written.
    """
    names = list(columns or design.names)
    merge_key = [name for name in design.merge_key if name in names]
    with spill_folder(scratch) as folder:
        ours, keys = Digest(), Spill(folder, 1)
        for rows in expected():
            ours += Digest.of(_hashes(rows, names))
            if merge_key:
                keys.add(row_hashes(key_columns(design, rows.select(names), merge_key))[:, None])
        theirs = sum((Digest.of(_hashes(rows, names)) for rows in actual()), Digest())
        if ours == theirs and all_distinct(keys):
            return Comparison(ours.count, theirs.count, digests=(ours, theirs))
        found = _differences(design, expected, actual, folder, names, merge_key)
        return replace(found, digests=(ours, theirs))


def _hashes(rows: pa.RecordBatch, names: Sequence[str]) -> Numbers:
    return row_hashes([rows.column(name) for name in names])


def _records(
    design: TableDesign, side: Batches, names: Sequence[str], key: Sequence[str]
) -> Iterator[Numbers]:
    step = max(1, _PIECE_VALUES // len(names))
    for batch in side():
        for start in range(0, len(batch), step):
            rows = batch.select(names).slice(start, step)
            whole = _hashes(rows, names)
            keys = key_words(design, rows, key) if key else [whole] * KEY_WORDS
            yield np.column_stack([*keys, whole, *map(value_hashes, rows.columns)])


def _row_of(records: Numbers) -> Numbers:
    return records[:, _ROW]


def _differences(
    design: TableDesign,
    expected: Batches,
    actual: Batches,
    folder: Path,
    names: Sequence[str],
    merge_key: Sequence[str],
) -> Comparison:
    origin = [name for name in ("source_file", "source_row") if name in names and "source_row" in names]
    key = merge_key or origin
    width = _FIRST_COLUMN + len(names)
    ours, theirs = (spilled(folder, width, _records(design, side, names, key)) for side in (expected, actual))
    if merge_key:
        ours = spilled(folder, width, (kept for kept, _ in merged(ours, design.keeps_first)))
    counts = ours.count, theirs.count

    rest = pair_off(Sides(ours, theirs), _row_of)
    if not any(spill.count for spill in rest):
        return Comparison(*counts)
    signature = "/".join(str(sum((Digest.of(_row_of(chunk)) for chunk in spill), Digest())) for spill in rest)
    changes = _Changes(len(names))
    if key:
        rest = pair_off(rest, key_of, changes.add)
    if not merge_key:
        rest = pair_alike(rest, _FIRST_COLUMN, changes.add)
    return Comparison(
        *counts,
        missing=rest.expected.count,
        extra=rest.actual.count,
        changed=changes.count,
        columns=tuple(name for name, differs in zip(names, changes.differs, strict=True) if differs),
        examples=_examples(design, expected, actual, names, rest, changes.examples),
        signature=signature,
    )


def _some_rows(spill: Spill) -> list[int]:
    return np.unique(_row_of(next(iter(spill), spill.nothing())))[:EXAMPLES].tolist()


def _examples(
    design: TableDesign,
    expected: Batches,
    actual: Batches,
    names: Sequence[str],
    rest: Sides,
    changed: Sequence[tuple[int, int]],
) -> tuple[RowExample, ...]:
    """Fetch a few differing rows of each kind, leaving out any that a live side no longer holds."""

    def find(side: Batches, wanted: set[int]) -> dict[int, Row]:
        return find_rows(design, side(), lambda rows: _hashes(rows, names), wanted, names) if wanted else {}

    missing, extra = map(_some_rows, rest)
    ours = find(expected, {*missing, *(before for before, _ in changed)})
    theirs = find(actual, {*extra, *(after for _, after in changed)})
    return (
        *(RowExample("changed", ours[a], theirs[b]) for a, b in changed if a in ours and b in theirs),
        *(RowExample("missing", ours[row], None) for row in missing if row in ours),
        *(RowExample("extra", None, theirs[row]) for row in extra if row in theirs),
    )
