"""Every rule works on cells, which are a column's values with their flaws, through these helpers."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.mappings.buffers import Mask, Positions
from ddbmigrate.mappings.convert import render
from ddbmigrate.mappings.convert.layouts import family_of, unwrapped
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import DdbType

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
SECONDS_PER_DAY = 86_400
_VIEWS = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}

Flaws = tuple[Flaw, ...]


class Cells(NamedTuple):
    values: pa.Array
    flaws: Flaws = ()


# This makes a column's first cells from its operands and the number of rows. They keep the operands' flaws.
Start = Callable[[Mapping[str, Cells], int], Cells]


class Step(NamedTuple):
    """A step is one rule for one column. `run` keeps the number of rows, and reports only its own flaws."""

    label: str
    arrow_type: pa.DataType
    run: Callable[[pa.Array], Cells]
    target: DdbType | None = None  # where the Arrow type alone does not tell


def text_at(values: pa.Array, rows: Positions) -> pa.Array:
    return render(decoded(values).take(rows))


def flag(originals: Callable[[Positions], pa.Array | None], *checks: tuple[Mask, Kind, str]) -> Flaws:
    """Return a flaw for each check that marks any row. `originals` gives the text of the marked rows."""
    found = ((np.flatnonzero(marked), kind, problem) for marked, kind, problem in checks)
    return tuple(Flaw(kind, problem, rows, originals(rows)) for rows, kind, problem in found if len(rows))


def with_originals(flaws: Iterable[Flaw], values: pa.Array) -> Flaws:
    """Return the flaws with their original values as text, so that `values` can then be replaced."""
    return tuple(
        replace(flaw, originals=text_at(values, flaw.rows)) if flaw.originals is None else flaw
        for flaw in flaws
    )


def flawed_rows(flaws: Iterable[Flaw], length: int) -> Mask:
    marked = np.zeros(length, np.bool_)
    for flaw in flaws:
        marked[flaw.rows] = True
    return marked


def decoded(values: pa.Array) -> pa.Array:
    """Return the values as a plain array, without any dictionary, runs, views or extension type."""
    values = unwrapped(values)
    if values.type in _VIEWS:
        return values.cast(_VIEWS[values.type])
    return decoded(values.dictionary_decode()) if pa.types.is_dictionary(values.type) else values


def is_character(column: SourceColumn) -> bool:
    """Tell whether the column holds q chars: single bytes that people read as text."""
    return pa.types.is_uint8(column.arrow_type) and column.rule.is_character


def is_text(column: SourceColumn) -> bool:
    family = family_of(column.arrow_type)
    return family == "text" or (family == "bytes" and column.rule.target.family == "text")


def as_text(values: pa.Array) -> tuple[pa.Array, Mask]:
    """Return text or bytes as strings, with U+FFFD for bad bytes, and the rows that are not UTF-8."""
    values = decoded(values)
    try:
        return values.cast(pa.string()), np.zeros(len(values), np.bool_)
    except pa.ArrowInvalid:
        cells = values.to_pylist()
    texts = [None if cell is None else cell.decode(errors="replace") for cell in cells]
    changed = [text is not None and text.encode() != cell for text, cell in zip(texts, cells, strict=True)]
    return pa.array(texts, pa.string()), np.array(changed)


def with_nulls(values: pa.Array, nulls: Mask) -> pa.Array:
    return values.take(pa.array(np.arange(len(values)), mask=nulls)) if nulls.any() else values


def spliced(values: pa.Array, rows: Positions, replacements: pa.Array) -> pa.Array:
    """Return the values, with those at `rows` replaced."""
    if not len(rows):
        return values
    order = np.arange(len(values))
    order[rows] = len(values) + np.arange(len(rows))
    return pa.concat_arrays([values, replacements]).take(order)


def carried_flaws(inputs: Iterable[Cells]) -> Flaws:
    """Return the inputs' flaws with their original values, listing a row once for each problem."""
    alike: dict[tuple[str, str], list[Flaw]] = {}
    for values, flaws in inputs:
        for flaw in with_originals(flaws, values):
            alike.setdefault((flaw.kind, flaw.problem), []).append(flaw)
    return tuple(flaws[0] if len(flaws) == 1 else _united(flaws) for flaws in alike.values())


def _united(flaws: list[Flaw]) -> Flaw:
    rows, firsts = np.unique(np.concatenate([flaw.rows for flaw in flaws]), return_index=True)
    originals = pa.concat_arrays([flaw.originals for flaw in flaws]).take(firsts)
    return Flaw(flaws[0].kind, flaws[0].problem, rows, originals)
