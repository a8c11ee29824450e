"""This cuts and parses blocks of plain delimited text with compiled loops."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.files.formats import delimited_kernels as kernels
from ddbmigrate.connectors.files.formats.delimited_head import Layout
from ddbmigrate.connectors.files.formats.dialect import Dialect
from ddbmigrate.connectors.files.formats.typed_cells import PADDING, column_of_cells, join
from ddbmigrate.connectors.files.inference.profile import Form
from ddbmigrate.mappings.buffers import Numbers, pooled
from ddbmigrate.mappings.compiled import run

_SEPARATORS = (b",", b";", b"|", b"\t")  # which no number or time has in it
_QUOTES = (b'"', b"'")


def can_parse(layout: Layout) -> bool:
    dialect = layout.dialect
    is_plain = dialect.separator in _SEPARATORS and dialect.quote in (*_QUOTES, b"") and not dialect.padded
    return is_plain and len(layout.names) > 1


def end_of_records(text: Numbers, dialect: Dialect) -> int | None:
    """Return where the last whole record of `padded` text ends, or None if a field has a stray quote."""
    end = run(kernels.end_of_records, text, len(text) - PADDING, dialect.separator[0], dialect.quote[0])
    return None if end == kernels.FAILED else end


def end_by_parity(data: bytes, dialect: Dialect) -> int | None:
    return end_of_records(join([data]), dialect)


def parse(
    text: Numbers, layout: Layout, lines: int, has_quotes: bool, forms: Mapping[str, Form]
) -> pa.RecordBatch | None:
    """Return the columns that `forms` names, of `padded` text. Return None if any row needs a closer look.

    It is quickest if the text has no more than this many `lines`.
    """
    names, separator = layout.names, layout.dialect.separator[0]
    quote = layout.dialect.quote[0] if has_quotes else kernels.NO_QUOTE
    size, width = len(text) - PADDING, len(names) + layout.has_spare_field
    for most_rows in (min(lines, size // width), size // width):
        cells, nulls = pooled((width, most_rows), np.int64), np.zeros(width, np.int64)
        rows = run(kernels.split_rows, text, size, separator, quote, width, most_rows, cells, nulls)
        if rows != kernels.NO_ROOM:
            break
    if rows <= 0 or (layout.has_spare_field and nulls[-1] < rows):
        return None
    try:
        columns = {
            name: column_of_cells(text, own[:rows], null_count, forms[name], quote)
            for name, own, null_count in zip(names, cells, nulls.tolist(), strict=False)
            if name in forms
        }
    except pa.ArrowInvalid:  # it is not UTF-8
        return None
    fields = [pa.field(name, values.type, metadata=said) for name, (values, said) in columns.items()]
    return pa.RecordBatch.from_arrays([values for values, _ in columns.values()], schema=pa.schema(fields))
