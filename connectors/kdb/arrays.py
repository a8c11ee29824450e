"""A decoded column as the Arrow array that its table promised, with the flaws that this shows."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.connectors.kdb import qtypes as q
from ddbmigrate.connectors.kdb.faults import changed, check_size
from ddbmigrate.connectors.kdb.json_text import json_text
from ddbmigrate.connectors.kdb.qtypes import Shape
from ddbmigrate.connectors.kdb.simple_arrays import Flawed, simple_array
from ddbmigrate.connectors.kdb.transcode import shown_name, to_utf8
from ddbmigrate.connectors.kdb.values import Atom, Cells, Column, Ragged, Symbols, Vector, distinct_codes
from ddbmigrate.connectors.source import Batch, SourceColumn
from ddbmigrate.mappings.buffers import Mask, Numbers, Positions, from_numpy, pooled
from ddbmigrate.mappings.errors import SourceError
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.records import replace

_SMALL_DOMAIN = 256
_ROWS_PER_UNUSED_SYMBOL = 64  # a domain this much smaller than its batch is cheaper to pass on whole
_NOT_IN_ENCODING = "not text in the given encoding"


def _undecodable(rows: Positions, raw: pa.Array) -> list[Flaw]:
    originals = pa.array([shown_name(text, "ascii") for text in raw.to_pylist()], pa.string())
    return [Flaw(Kind.ENCODING, _NOT_IN_ENCODING, rows, originals)] if len(rows) else []


def _used_only(indices: Numbers, names: pa.Array) -> tuple[Numbers, pa.Array]:
    if len(names) > 4 * len(indices):
        used, renumbered = np.unique(indices, return_inverse=True)
        return renumbered.astype(np.int32), names.take(from_numpy(used))
    is_used = np.zeros(len(names), np.bool_)
    is_used[indices] = True
    numbers = is_used.cumsum(dtype=np.int32) - 1
    renumbered = numbers.take(indices, out=pooled(len(indices), np.int32), mode="wrap")
    return renumbered, names.filter(from_numpy(is_used))


def _symbols(symbols: Symbols, value_type: pa.DataType) -> Flawed:
    domain, indices = symbols.domain, symbols.indices
    nulls = domain.check(indices, symbols.where)
    if nulls is not None:
        if nulls.all():
            return pa.nulls(len(indices), pa.dictionary(pa.int32(), value_type)), []
        indices = np.where(nulls, indices[nulls.argmin()], indices)
    names, undecodable = domain.decoded
    flaws = []
    if len(undecodable):
        rows = np.flatnonzero(np.isin(indices, undecodable) & (True if nulls is None else ~nulls))
        flaws = _undecodable(rows, domain.raw.take(from_numpy(indices[rows])))
    if len(domain.blanks):
        blank = indices == domain.blanks[0] if len(domain.blanks) == 1 else np.isin(indices, domain.blanks)
        nulls = blank if nulls is None else nulls | blank
    if domain.text is not None and len(domain) <= max(_SMALL_DOMAIN, len(indices) // _ROWS_PER_UNUSED_SYMBOL):
        narrow, names = pooled(len(indices), np.int32), domain.text
        np.copyto(narrow, indices, casting="unsafe")
    else:
        narrow, names = _used_only(indices, names)
    try:
        names = names.cast(value_type)
    except pa.ArrowInvalid:
        raise changed(domain.path) from None
    return pa.DictionaryArray.from_arrays(from_numpy(narrow, nulls=nulls), names, safe=False), flaws


def _binary(ragged: Ragged) -> pa.Array:
    assert isinstance(ragged.flat, Vector)
    buffers = [None, pa.py_buffer(ragged.offsets.astype(np.int32)), pa.py_buffer(ragged.flat.items)]
    return pa.Array.from_buffers(pa.binary(), len(ragged), buffers)


def _as_json(column: Column, rows: Positions, encoding: str | None, limit: int) -> pa.Array:
    texts, size = [], 0
    for row in rows.tolist():
        cell = Atom(column.cut(row, row + 1)) if isinstance(column, Vector | Symbols) else column.cell(row)
        texts.append(json_text(cell, encoding))
        size += len(texts[-1])
        check_size(size, limit)
    return pa.array(texts, pa.string())


def _with_nulls(array: pa.Array, nulls: Mask) -> pa.Array:
    return pc.if_else(from_numpy(nulls), pa.scalar(None, array.type), array)


def _text(column: Column, shape: Shape, encoding: str | None, limit: int) -> Flawed:
    """Text stays as it is; any other cell becomes JSON."""
    if isinstance(column, Symbols):
        array, flaws = _symbols(column, pa.binary())
        check_size(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0, limit)
        return array.dictionary_decode(), flaws
    is_text = np.full(len(column), not isinstance(column, Cells) and column.shape().code == q.CHAR)
    if isinstance(column, Cells):
        is_text = np.abs(column.codes) == q.CHAR
        raw = _binary(column.gather(q.CHAR, is_text, limit))
        if shape == q.STRING:
            is_text |= column.codes == q.GENERAL
    elif not is_text.all():
        raw = pa.repeat(pa.scalar(b""), len(column))
    else:
        raw = _binary(column if isinstance(column, Ragged) else Ragged(np.arange(len(column) + 1), column))
    array, undecodable = to_utf8(raw, encoding)
    flaws = []
    if len(undecodable):
        flaws = _undecodable(undecodable, raw.take(from_numpy(undecodable)))
        array = _with_nulls(array, np.isin(np.arange(len(array)), undecodable))
    if not is_text.all():
        is_json = ~is_text
        if isinstance(column, Vector):  # a null number stays a null
            own, own_flaws = simple_array(column, column.code)
            is_json = np.array(own.is_valid())
            for flaw in own_flaws:
                is_json[flaw.rows] = True
            array = pa.nulls(len(column), pa.binary())
        rows = np.flatnonzero(is_json)
        if len(rows):
            texts = _as_json(column, rows, encoding, limit)
            array = pc.replace_with_mask(array, from_numpy(is_json), texts.cast(pa.binary()))
            flaws.append(Flaw(Kind.MIXED, "a cell that no single column type holds", rows, texts))
    return array, flaws


def _lists(ragged: Ragged, shape: Shape) -> Flawed:
    if shape == q.BYTES and ragged.shape() == shape:
        return _binary(ragged), []
    assert isinstance(ragged.flat, Vector)
    items, item_flaws = simple_array(ragged.flat, shape.code)
    if shape == q.BYTES:
        return _binary(Ragged(ragged.offsets, Vector(q.BYTE, items.to_numpy()))), []
    flaws = []
    for flaw in item_flaws:
        assert flaw.originals is not None
        rows, first = np.unique(np.searchsorted(ragged.offsets, flaw.rows, "right") - 1, return_index=True)
        flaws.append(replace(flaw, rows=rows, originals=flaw.originals.take(from_numpy(first))))
    return pa.ListArray.from_arrays(from_numpy(ragged.offsets.astype(np.int32)), items), flaws


def _cells_as_lists(cells: Cells, shape: Shape, name: str, encoding: str | None, limit: int) -> Flawed:
    codes, fits = np.abs(cells.codes), cells.empty()
    present = [code for code in distinct_codes(codes[~fits]) if q.holds(shape, q.list_of(code))]
    array, flaws = None, []
    for code in present or [shape.code]:
        chosen = codes == code
        piece, piece_flaws = _lists(cells.gather(code, chosen, limit), shape)
        array = piece if array is None else pc.if_else(from_numpy(chosen), piece, array)
        flaws += piece_flaws
        fits |= chosen
    if not fits.all():
        # The column's type was taken from its first cells, and has no room for JSON.
        rows = np.flatnonzero(~fits)
        problem = f"not a {shape.name} (--option mixed={name} keeps the whole column as JSON text)"
        flaws.append(Flaw(Kind.RANGE, problem, rows, _as_json(cells, rows, encoding, limit)))
        array = _with_nulls(array, ~fits)
    return array, flaws


def to_arrow(column: Column, wanted: SourceColumn, encoding: str | None, limit: int, where: str) -> Flawed:
    shape = q.SHAPES[wanted.rule.source]
    if shape in (q.STRING, q.MIXED):
        return _text(column, shape, encoding, limit)
    if isinstance(column, Cells):
        if shape.nested:
            return _cells_as_lists(column, shape, wanted.name, encoding, limit)
    elif q.holds(shape, column.shape()):
        if isinstance(column, Symbols):
            return _symbols(column, wanted.arrow_type.value_type)
        return _lists(column, shape) if isinstance(column, Ragged) else simple_array(column, shape.code)
    raise SourceError(
        f"column {wanted.name!r} was a {shape.name} and is now a {(column.shape() or q.MIXED).name}",
        where,
        f"Keep all its values as text with --option mixed={wanted.name}.",
    )


def batch_of(columns: Mapping[str, Flawed]) -> Batch:
    data = pa.RecordBatch.from_arrays([array for array, _ in columns.values()], list(columns))
    return Batch(data, {name: flaws for name, (_, flaws) in columns.items() if flaws})
