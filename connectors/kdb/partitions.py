"""Partition folders: the value that a name stands for, and the virtual column that it gives."""

import datetime
import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.kdb import qtypes as q
from ddbmigrate.connectors.kdb.schema import source_column
from ddbmigrate.connectors.kdb.simple_arrays import instant_text, simple_array
from ddbmigrate.connectors.kdb.values import Vector
from ddbmigrate.connectors.source import PartitionFilter, SourceColumn
from ddbmigrate.mappings.buffers import Mask, from_numpy, pooled, raw_values
from ddbmigrate.mappings.records import replace

# The virtual column's name and its q type.
PARTITION_TYPES = {"date": q.DATE, "month": q.MONTH, "year": q.LONG, "int": q.LONG}
_EPOCH = datetime.date(2000, 1, 1)
_NAME = re.compile(r"(\d{4})\.(\d\d)(?:\.(\d\d))?|-?\d{1,19}", re.ASCII)


def parse_partition(name: str) -> tuple[str, int] | None:
    """Return the kind of a partition name, and its value as q stores it. A year passes as an int."""
    match = _NAME.fullmatch(name)
    if not match:
        return None
    if not match[1]:
        return ("int", int(name)) if abs(int(name)) < 1 << 63 else None
    try:
        day = datetime.date(int(match[1]), int(match[2]), int(match[3] or 1))
    except ValueError:
        return None
    return ("date", (day - _EPOCH).days) if match[3] else ("month", (day.year - 2000) * 12 + day.month - 1)


def value_of(name: str) -> int:
    """Return the stored value of a name that is known to be a partition's."""
    parsed = parse_partition(name)
    assert parsed is not None
    return parsed[1]


def partition_name(column: str, stored: int) -> str:
    code = PARTITION_TYPES[column]
    return instant_text(code, stored).replace("-", ".") if code in q.INSTANTS else str(stored)


def looks_like_years(names: Collection[str]) -> bool:
    return all(len(name) == 4 and name.isdigit() for name in names)


def partition_values(column: str, stored: Sequence[int]) -> pa.Array:
    code = PARTITION_TYPES[column]
    return simple_array(Vector(code, np.array(stored, q.FIXED_WIDTH[code].dtype)), code)[0]


def partition_column(name: str) -> SourceColumn:
    return replace(source_column(name, [q.Shape(PARTITION_TYPES[name])], gaps=False), nullable=False)


def span_of(values: pa.Array, number: int) -> pa.Array:
    return pa.repeat(values[number], 2)


def virtual_values(span: pa.Array, rows: int) -> pa.Array:
    """Many times faster than Arrow's `repeat`."""
    values = pooled(rows, f"<i{span.type.byte_width}")
    values.fill(raw_values(span, values.dtype)[0])
    return from_numpy(values, span.type)


def wanted_mask(wanted: PartitionFilter | None, column: str, values: pa.Array) -> Mask:
    return wanted(column, values) if wanted else np.ones(len(values), np.bool_)
