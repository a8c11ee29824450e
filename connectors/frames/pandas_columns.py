"""The columns of a pandas DataFrame are converted to Arrow arrays here.

Arrow's own guess at an object column can change values (a datetime among dates loses its time), so it is used
only where all cells are of one kind.
"""

import contextlib
import datetime
import json
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import chain
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pyarrow as pa

from ddbmigrate.mappings.buffers import Numbers, from_numpy, null_mask
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.kinds import Kind

_REFUSALS = (pa.ArrowException, ValueError, TypeError, OverflowError)
# In order: a bool is also an int, and a datetime a date.
_KINDS: dict[str, Any] = {
    "bool": bool | np.bool_,
    "timedelta": datetime.timedelta | np.timedelta64,
    "int": int | np.integer,
    "float": float | np.float32 | np.float16,
    "decimal": Decimal,
    "str": str,
    "bytes": bytes | bytearray,
    "uuid": UUID,
    "datetime": datetime.datetime | np.datetime64,
    "date": datetime.date,
    "time": datetime.time,
    "list": list | tuple | np.ndarray,
}


class Cells(NamedTuple):
    values: pa.Array | pa.ChunkedArray
    flaws: list[Flaw]


def _label_text(label: object) -> str:
    parts = label if isinstance(label, tuple) else (label,)
    return "_".join(filter(None, map(str, parts)))


def _is_row_numbers(index: Any) -> bool:
    return index.nlevels == 1 and index.name is None and (index.dtype.kind in "iu" or len(index) == 0)


def index_notes(frame: Any) -> list[str]:
    if _is_row_numbers(frame.index) and not np.array_equal(frame.index, np.arange(len(frame))):
        return ["the index has no name and holds integers, so it is left out; name it to keep it"]
    return []


def named_columns(frame: Any) -> Iterator[tuple[str, Cells]]:
    """Yield the index, unless it only numbers the rows or repeats a column, and then the columns."""
    for level, label in enumerate([] if _is_row_numbers(frame.index) else frame.index.names):
        values = frame.index.get_level_values(level).to_series()
        if not any(name == label and column.array.equals(values.array) for name, column in frame.items()):
            unnamed = f"level_{level}" if frame.index.nlevels > 1 else "index"
            yield unnamed if label is None else _label_text(label), _cells(values)
    for label, column in frame.items():
        yield _label_text(label), _cells(column)


def _cells(column: Any) -> Cells:
    import pandas as pd

    if isinstance(column.dtype, pd.CategoricalDtype):
        categories, codes = _cells(column.cat.categories.to_series()), column.cat.codes.to_numpy()
        if isinstance(categories.values, pa.Array) and not categories.flaws:
            return Cells(
                pa.DictionaryArray.from_arrays(from_numpy(codes, nulls=codes < 0), categories.values), []
            )
    elif isinstance(column.dtype, pd.PeriodDtype | pd.IntervalDtype):
        return Cells(
            pa.array(column.astype(str).to_numpy(object), pa.string(), mask=column.isna().to_numpy()), []
        )
    elif isinstance(column.dtype, pd.SparseDtype):
        return _cells(column.sparse.to_dense())
    elif column.dtype != object:
        with contextlib.suppress(*_REFUSALS):
            return Cells(pa.array(column, from_pandas=True), [])
    return _from_objects(column.to_numpy(object))


def _from_objects(objects: Numbers, in_list: bool = False) -> Cells:
    import pandas as pd

    missing = pd.isna(objects)
    present = objects[~missing]
    kinds = {
        next((name for name, types in _KINDS.items() if issubclass(cls, types)), "other")
        for cls in set(map(type, present))
    }
    cells = np.where(missing, None, objects).tolist()  # type: ignore[call-overload]
    if len(kinds) > 1 and kinds in ({"int", "float"}, {"int", "decimal"}):
        kinds.remove("int")
    if len(kinds) <= 1 and kinds != {"other"} and not (in_list and kinds == {"list"}):
        with contextlib.suppress(*_REFUSALS):
            return _READERS.get(next(iter(kinds), ""), _as_arrow_infers)(cells)
    texts = _texts([None if cell is None else _json(cell) for cell in cells]).values
    problem = "Python objects that no one column type holds"
    return Cells(texts, [Flaw(Kind.MIXED, problem, np.flatnonzero(~missing))])


def _as_arrow_infers(cells: list[Any]) -> Cells:
    return Cells(pa.array(cells), [])


def _integers(cells: list[Any]) -> Cells:
    with contextlib.suppress(*_REFUSALS):
        return Cells(pa.array(cells, pa.int64()), [])
    return _decimals(cells)


def _floats(cells: list[Any]) -> Cells:
    """Convert numbers to doubles. Arrow raises for an integer that a double would round."""
    return Cells(
        pa.array([cell.item() if isinstance(cell, np.generic) else cell for cell in cells], pa.float64()), []
    )


def _decimals(cells: list[Any]) -> Cells:
    numbers = [cell if cell is None or isinstance(cell, Decimal) else Decimal(int(cell)) for cell in cells]
    infinite = [row for row, number in enumerate(numbers) if number is not None and number.is_infinite()]
    originals = pa.array([str(numbers[row]) for row in infinite], pa.string())
    flaws = [Flaw(Kind.INFINITY, "infinite decimals", np.array(infinite), originals)] if infinite else []
    for row in infinite:
        numbers[row] = None
    with contextlib.suppress(*_REFUSALS):
        return Cells(pa.array(numbers), flaws)
    return Cells(pa.array([None if number is None else str(number) for number in numbers]), flaws)


def _texts(cells: list[Any]) -> Cells:
    try:
        return Cells(pa.array(cells, pa.large_string()), [])
    except UnicodeEncodeError:
        # Lone surrogates stay, as bytes that the conversion reports.
        encoded = [cell and cell.encode(errors="surrogatepass") for cell in cells]
        return Cells(pa.array(encoded, pa.large_binary()).view(pa.large_string()), [])


def _times(cells: list[Any]) -> Cells:
    """Convert datetimes, times or timedeltas, without dropping nanoseconds or zones as Arrow alone would."""
    zoned = {getattr(cell, "tzinfo", None) is not None for cell in cells if cell is not None}
    inferred = pa.array(cells)
    if True in zoned and (False in zoned or pa.types.is_time(inferred.type)):
        raise ValueError("no one type holds these zones")
    if not any(getattr(cell, "nanosecond", 0) or getattr(cell, "nanoseconds", 0) for cell in cells):
        return Cells(inferred, [])
    finest = (
        pa.duration("ns") if pa.types.is_duration(inferred.type) else pa.timestamp("ns", inferred.type.tz)
    )
    return Cells(pa.array(cells, finest), [])


def _lists(cells: list[Any]) -> Cells:
    rows = [cell for cell in cells if cell is not None]
    dtypes = {
        row.dtype if isinstance(row, np.ndarray) and row.ndim == 1 else np.dtype(object) for row in rows
    }
    if len(dtypes) == 1 and np.dtype(object) not in dtypes:
        elements = Cells(pa.array(np.concatenate(rows), from_pandas=True), [])
    else:
        elements = _from_objects(np.fromiter(chain.from_iterable(rows), object), in_list=True)
    if elements.flaws:
        raise ValueError("no one type holds these elements")
    lengths = pa.array([None if cell is None else len(cell) for cell in cells], pa.int64())
    offsets = np.concatenate([[0], np.cumsum(lengths.fill_null(0))])
    return Cells(
        pa.LargeListArray.from_arrays(offsets, elements.values, mask=from_numpy(null_mask(lengths))), []
    )


def _json(cell: object) -> str:
    try:
        return json.dumps(cell, ensure_ascii=False, separators=(",", ":"), default=_plain)
    except (TypeError, ValueError, RecursionError):  # keys that JSON lacks, or a cell that holds itself
        return json.dumps(str(cell), ensure_ascii=False)


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray):
        return list(np.atleast_1d(value))
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    is_number = isinstance(value, np.generic) and value.dtype.kind in "biuf" and value.itemsize <= 8
    return value.item() if is_number else str(value)  # type: ignore[attr-defined]


_READERS: dict[str, Callable[[list[Any]], Cells]] = {
    "int": _integers,
    "float": _floats,
    "decimal": _decimals,
    "str": _texts,
    "uuid": lambda cells: Cells(pa.array([cell and cell.bytes for cell in cells], pa.uuid()), []),
    "datetime": _times,
    "time": _times,
    "timedelta": _times,
    "list": _lists,
}
