"""The two layouts of `DataFrame.to_hdf`: "table" has records, and "fixed" has an array for each type."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.connectors.files.data_file import DataFile
from ddbmigrate.connectors.files.formats.fixed_width import Columns, read_by_range, to_arrow
from ddbmigrate.connectors.files.formats.hdf5_pickles import Inert, attribute_of, flag_of, unpickled
from ddbmigrate.connectors.files.formats.hdf5_rows import BITFIELD, read_rows
from ddbmigrate.connectors.files.pieces import TypedFile
from ddbmigrate.mappings.buffers import Numbers, from_numpy
from ddbmigrate.mappings.errors import SourceError
from ddbmigrate.mappings.records import replace

Reader = Callable[[int, int], list[pa.Array]]  # some columns, from one row up to another

_TIME_KIND = re.compile(r"(datetime|timedelta)64(?:\[(\w+)(,)?)?")
_NOT_A_TIME = np.iinfo(np.int64).min
_ORDINAL_OF_1970 = 719_163
_END = 1 << 62


def open_frame(group: Any, file: DataFile) -> TypedFile:
    return _open_table(group, file) if "table" in group else _open_fixed(group, file)


def _name(label: Any) -> str:
    if isinstance(label, Inert):
        raise ValueError("a column's name is a pickled object")
    return "_".join(filter(None, map(_name, label))) if isinstance(label, tuple) else str(label)


def _converter(
    kind: str | None, zoned: bool, missing: str | None, group: Any, file: DataFile
) -> Callable[[Numbers], pa.Array]:
    time, encoding = _TIME_KIND.match(kind or ""), attribute_of(group, "encoding")

    def convert(values: Numbers) -> pa.Array:
        if time:
            unit, zone = time[2] or "ns", "UTC" if zoned or time[3] else None
            arrow_type = pa.timestamp(unit, zone) if time[1] == "datetime" else pa.duration(unit)
            return from_numpy(values.astype(np.int64), arrow_type, values == _NOT_A_TIME)
        if kind == "date":
            return from_numpy((values - _ORDINAL_OF_1970).astype(np.int32), pa.date32())
        if kind == "bool" or values.dtype.kind == "f":
            return pa.array(values.astype(bool) if kind == "bool" else values, from_pandas=True)
        array = to_arrow(values, None if encoding == "UTF-8" else encoding, file.name)
        if missing and values.dtype.kind == "S":
            return pc.if_else(pc.equal(array, missing), None, array)
        return array

    return convert


def _by_code(levels: pa.Array, codes: pa.Array) -> pa.Array:
    return levels.take(pc.if_else(pc.less(codes, 0), None, codes)) if len(codes) else levels[:0]


def _periods(file: DataFile) -> SourceError:
    return SourceError("the index holds pandas periods", file.name, "Save it after DataFrame.to_timestamp().")


def _in_order(names: list[str], order: list[str], read: Reader) -> Callable[[int, int], Columns]:
    """pandas stores columns by type. Those that `order` lacks are the index, which comes first."""
    place = {name: position for position, name in enumerate(order)}

    def read_in_order(start: int, stop: int) -> Columns:
        return sorted(zip(names, read(start, stop), strict=True), key=lambda pair: place.get(pair[0], -1))

    return read_in_order


def _open_table(group: Any, file: DataFile) -> TypedFile:
    read = _table_reader(group, file)
    return read_by_range(len(group["table"]), group["table"].nbytes, read)


def _table_reader(group: Any, file: DataFile) -> Callable[[int, int], Columns]:
    table = group["table"]
    if attribute_of(table, "index_kind") == "date":  # stored in a type that h5py cannot read
        raise SourceError("the index holds Python dates", file.name, "Save it after pandas.to_datetime().")
    info = attribute_of(group, "info") or {}
    members = {member: _member(member, info.get(member, {}), group, file) for member in table.dtype.names}

    def read(start: int, stop: int) -> list[pa.Array]:
        records = read_rows(table, start, stop)
        return [
            convert(values)
            for member, (names, convert) in members.items()
            for values in records[member].reshape(len(records), len(names)).T
        ]

    order = [_name(label) for _, labels in attribute_of(group, "non_index_axes") or () for label in labels]
    return _in_order([name for names, _ in members.values() for name in names], order, read)


def _member(
    member: str, about: dict[str, Any], group: Any, file: DataFile
) -> tuple[list[str], Callable[[Numbers], pa.Array]]:
    """Return the columns that one member of the records holds, and what converts each."""
    table = group["table"]
    kind = attribute_of(table, f"{member}_kind")
    names = list(map(_name, kind if isinstance(kind, list) else [about.get("index_name") or member]))
    kind = attribute_of(table, f"{member}_dtype") or kind
    if kind == "integer" and about.get("freq") is not None:
        raise _periods(file)
    missing = attribute_of(table, f"{member}_nan_rep") or attribute_of(group, "nan_rep")
    convert = _converter(kind, about.get("tz") is not None, missing, group, file)
    if attribute_of(table, f"{member}_meta") != "category":
        return names, convert
    if f"meta/{member}/meta/table" not in group:  # there are no categories
        return names, lambda codes: pa.nulls(len(codes), pa.string())
    _, levels = _table_reader(group[f"meta/{member}/meta"], file)(0, _END)[-1]
    return names, lambda codes: _by_code(levels, convert(codes))


def _open_fixed(group: Any, file: DataFile) -> TypedFile:
    def labels(key: str) -> list[str]:
        _, read_levels = _axis(group, key, file)
        return list(map(_name, zip(*(level.to_pylist() for level in read_levels(0, _END)), strict=True)))

    if attribute_of(group, "pandas_type") == "series":
        key, order = "index", [_name(attribute_of(group, "name") or "value")]
        blocks = [(order, group["values"])]
    else:
        key, order = "axis1", labels("axis0")
        numbers = range(attribute_of(group, "nblocks"))
        blocks = [(labels(f"block{n}_items"), group[f"block{n}_values"]) for n in numbers]
    index_names, read_index = _axis(group, key, file)
    readers = [_array_reader(node, len(names), group, file) for names, node in blocks]
    read_values = _in_order(
        [name for names, _ in blocks for name in names],
        order,
        lambda start, stop: [column for reader in readers for column in reader(start, stop)],
    )

    def read(start: int, stop: int) -> Columns:
        return [*zip(index_names, read_index(start, stop), strict=True), *read_values(start, stop)]

    index = group[key if key in group else f"{key}_label0"]
    rows = len(read_index(0, _END)[0]) if _is_empty(index) or _is_pickle(index) else len(index)
    opened = read_by_range(rows, 8 * rows * (len(order) + len(index_names)), read)
    has_pickles = _is_pickle(index) or any(_is_pickle(node) for _, node in blocks)
    return replace(opened, seams=(0,)) if has_pickles else opened


def _axis(group: Any, key: str, file: DataFile) -> tuple[list[str], Reader]:
    """Return an index, as one column for each of its levels."""

    def reader(name: str) -> Reader:
        return _array_reader(group[name], 1, group, file)

    if attribute_of(group, f"{key}_variety") != "multi":
        return [_name(attribute_of(group[key], "name") or "index")], reader(key)
    numbers = range(attribute_of(group, f"{key}_nlevels"))
    names = [_name(attribute_of(group[f"{key}_level{n}"], "name") or f"level_{n}") for n in numbers]
    levels = [(reader(f"{key}_level{n}")(0, _END)[0], reader(f"{key}_label{n}")) for n in numbers]
    return names, lambda start, stop: [_by_code(level, codes(start, stop)[0]) for level, codes in levels]


def _is_empty(node: Any) -> bool:
    """pandas stores a placeholder for an array without rows."""
    return "shape" in node.attrs


def _is_pickle(node: Any) -> bool:
    return node.dtype.kind == "O"


def _array_reader(node: Any, width: int, group: Any, file: DataFile) -> Reader:
    no_rows = [pa.array([], pa.string())] * width
    if _is_empty(node):
        return lambda start, stop: no_rows
    if _is_pickle(node):  # it can only be decoded whole, so that waits until rows are wanted
        texts = cache(lambda: _pickled_text(node, width, file))
        return lambda start, stop: [text[start:stop] for text in texts()] if start < stop else no_rows
    if attribute_of(node, "index_class") == "period":
        raise _periods(file)
    kind = attribute_of(node, "value_type") or attribute_of(node, "kind")
    kind = "bool" if node.id.get_type().get_class() == BITFIELD else kind
    zoned, missing = attribute_of(node, "tz") is not None, attribute_of(node, "nan_rep")
    convert = _converter(kind, zoned, missing, group, file)
    rows_first = node.ndim == 1 or flag_of(node, "transposed")

    def read(start: int, stop: int) -> list[pa.Array]:
        block = read_rows(node, start, stop) if rows_first else node[:, start:stop].T
        return list(map(convert, block.reshape(-1, width).T))

    return read


def _pickled_text(node: Any, width: int, file: DataFile) -> list[pa.Array]:
    """Return the columns of a pickled numpy array, whose state ends with its cells in a list."""
    state = getattr(unpickled(node[0].tobytes()), "state", None)
    cells = state[-1] if isinstance(state, tuple) else None
    if not isinstance(cells, list) or any(not (c is None or isinstance(c, str) or c != c) for c in cells):
        remedy = "Only pickled text is read. Save the frame with format='table', or as Parquet."
        raise SourceError(f"{node.name} holds pickled Python objects", file.name, remedy)
    return [pa.array(cells[position::width], pa.string(), from_pandas=True) for position in range(width)]
