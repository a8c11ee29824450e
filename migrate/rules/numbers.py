"""These rules read integers as dates and times, and text as lists of numbers."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.mappings.buffers import from_numpy, null_mask, true_mask
from ddbmigrate.mappings.convert import convert
from ddbmigrate.mappings.convert.layouts import family_of, list_parts
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import DOUBLE, LONG, DdbType
from ddbmigrate.rules.cells import Cells, Step, as_text, flag, is_text, text_at, with_nulls, with_originals
from ddbmigrate.rules.dates import read_digits, result_type
from ddbmigrate.rules.formats import read_format

_DIGIT_FORMATS = {"date": "yyyyMMdd", "time": "HHmmssSSS"}
_SERIAL_DAYS = range(61, 2_958_466)  # below these, spreadsheets disagree on whether 1900 was a leap year
_SERIAL_OF_1970 = 25_569


def retype_step(target: DdbType) -> Step:
    return Step(f"as {target}", target.arrow, partial(_retyped, target), target)


def _retyped(target: DdbType, values: pa.Array) -> Cells:
    converted = convert(values, target)
    return Cells(converted.array, with_originals(converted.flaws, values))


def integer_step(column: SourceColumn, meaning: str) -> Step:
    family = family_of(column.arrow_type)
    is_date = meaning.endswith("date") and pa.types.is_date(column.arrow_type)
    if is_date or (meaning, family) == ("time", "span"):
        return Step(f"as {meaning}", column.arrow_type, Cells)  # the reader has converted them already
    if family not in ("integer", "float", "decimal", "null") and not is_text(column):
        raise UsageError(
            f"integer: {meaning} reads whole numbers, and the column is {column.rule.source}",
            remedy="Remove the rule.",
        )
    if meaning == "excel_date":
        return Step(f"as {meaning}", pa.date32(), _read_serial_days)
    if meaning in _DIGIT_FORMATS:
        arrow_type = result_type(read_format(_DIGIT_FORMATS[meaning]))
    else:
        arrow_type = pa.timestamp(meaning.removeprefix("epoch_"))
    return Step(f"as {meaning}", arrow_type, partial(_read_integers, meaning, arrow_type))


def _read_integers(meaning: str, arrow_type: pa.DataType, values: pa.Array) -> Cells:
    whole, flaws = _retyped(LONG, values)
    if meaning not in _DIGIT_FORMATS:
        return Cells(whole.view(arrow_type), flaws)
    read = read_digits(read_format(_DIGIT_FORMATS[meaning]), _DIGIT_FORMATS[meaning], whole)
    return Cells(read.values, flaws + read.flaws)


def _read_serial_days(values: pa.Array) -> Cells:
    whole, flaws = _retyped(LONG, values)
    serials = whole.fill_null(_SERIAL_DAYS.start).to_numpy()
    is_odd = (serials < _SERIAL_DAYS.start) | (serials >= _SERIAL_DAYS.stop)
    problem = "is not a spreadsheet's day from 1900-03-01 to 9999-12-31"
    flaws += flag(partial(text_at, values), (is_odd, Kind.UNPARSABLE, problem))
    days = pc.subtract(with_nulls(whole, is_odd), _SERIAL_OF_1970)
    return Cells(days.cast(pa.int32()).view(pa.date32()), flaws)


def split_step(column: SourceColumn, separator: str, target: DdbType | None) -> Step:
    target = target or DOUBLE.array
    if not is_text(column):
        raise UsageError(
            f"split reads text, and the column is {column.rule.source}", remedy="Remove the rule."
        )
    if not separator:
        raise UsageError("split needs the text between the items", remedy='Write it like split: ",".')
    if not target.is_array:
        raise UsageError(f"split makes an array, and the type is {target}", remedy="Give one like DOUBLE[].")
    return Step(f"split at {separator!r}", target.arrow, partial(_split, separator, target), target)


def _split(separator: str, target: DdbType, values: pa.Array) -> Cells:
    """Split text into arrays. An empty cell gives an empty array, and an empty item a NULL in it."""
    text = as_text(values)[0]
    if not separator.isspace():
        text = pc.ascii_trim_whitespace(text)
    lists = pc.split_pattern(with_nulls(text, true_mask(pc.equal(text, ""))), separator)
    offsets, items = list_parts(lists)
    items = pc.ascii_trim_whitespace(items)
    converted = convert(with_nulls(items, true_mask(pc.equal(items, ""))), target.element)
    flaws = []
    for flaw in converted.flaws:
        rows = np.unique(np.searchsorted(offsets, flaw.rows, side="right") - 1)
        flaws.append(replace(flaw, rows=rows, originals=text_at(values, rows)))
    nulls = from_numpy(null_mask(text))
    return Cells(pa.ListArray.from_arrays(offsets, converted.array, target.arrow, mask=nulls), tuple(flaws))
