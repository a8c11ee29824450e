"""This turns a column of cells, which lie in a block of text, straight into numbers or times if it can."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.files.formats.cells import Column
from ddbmigrate.connectors.files.inference import number_kernels, time_kernels, times
from ddbmigrate.connectors.files.inference.fit import Fit
from ddbmigrate.connectors.files.inference.profile import (
    MAY_BE_THOUSANDS,
    PARSED,
    ROWS_PER_CODE,
    STRINGS,
    Form,
)
from ddbmigrate.connectors.text_cells import NO_QUOTE, as_coded, as_strings
from ddbmigrate.mappings.buffers import Numbers, from_numpy, pooled
from ddbmigrate.mappings.compiled import run

PADDING = 64


def padded(size: int) -> Numbers:
    """Return room for this much text, with the bytes to spare that the loops need. They are zeros."""
    text = pooled(size + PADDING, np.uint8)
    text[size:] = 0
    return text


def join(texts: Sequence[bytes]) -> Numbers:
    """Return the texts as one, which is `padded`."""
    text, start = padded(sum(map(len, texts))), 0
    for own in texts:
        text[start : start + len(own)] = np.frombuffer(own, np.uint8)
        start += len(own)
    return text


def column_of_cells(
    text: Numbers,
    cells: Numbers,
    null_count: int,
    form: Form,
    quote: int = NO_QUOTE,
    said: dict[bytes, bytes] | None = None,
) -> Column:
    """Return a column in this form or as text, or raise `pa.ArrowInvalid` if that is not UTF-8.

    `said` is what the format says of the cells. `STRINGS` may be times, but not numbers.
    """
    if null_count == len(cells):
        return pa.nulls(len(cells), pa.string()), None
    nulls = cells == 0 if null_count else None
    if form is Form.TYPED:
        values = pooled(len(cells), np.int64)
        numbers = None if said == STRINGS else _numbers(text, cells, nulls, values, said)
        if found := numbers or _times(text, cells, nulls, values):
            return found
    coded = as_coded(text, cells, nulls, len(cells) // ROWS_PER_CODE, quote) if form is Form.CODED else None
    return as_strings(text, cells, nulls, quote) if coded is None else coded, said


def _numbers(
    text: Numbers, cells: Numbers, nulls: Numbers | None, values: Numbers, said: dict[bytes, bytes] | None
) -> Column | None:
    if run(number_kernels.parse_wholes, text, cells, len(cells), values) != number_kernels.FAILED:
        return from_numpy(values, pa.int64(), nulls), PARSED
    if (
        kind := run(number_kernels.parse_fractions, text, cells, len(cells), values)
    ) == number_kernels.FAILED:
        return None
    said = said or (PARSED if kind == number_kernels.FRACTION else MAY_BE_THOUSANDS)
    return from_numpy(values, pa.float64(), nulls), said


def _times(text: Numbers, cells: Numbers, nulls: Numbers | None, values: Numbers) -> Column | None:
    for kind in (time_kernels.INSTANT, time_kernels.DAY, time_kernels.CLOCK):
        if (
            scale := run(time_kernels.parse_times, text, cells, len(cells), kind, values)
        ) != time_kernels.FAILED:
            fit = Fit(scale, has_time=kind != time_kernels.DAY)
            arrow_type = times.type_for(fit, times.CLOCK if kind == time_kernels.CLOCK else times.YEAR_FIRST)
            assert arrow_type
            ticks = values.astype(f"i{arrow_type.byte_width}", copy=False)
            return from_numpy(ticks, arrow_type, nulls), PARSED
    return None
