"""Which partition a row belongs to, as DolphinDB decides it."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise, starmap

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.mappings.buffers import Numbers, from_numpy, in_steps, null_mask, raw_values
from ddbmigrate.mappings.convert.counts import STEPS
from ddbmigrate.mappings.design import Key, Level, Scope, TableDesign
from ddbmigrate.mappings.grouping import by_group
from ddbmigrate.mappings.murmur import murmur2
from ddbmigrate.mappings.stored import from_stored, stored_dtype, to_stored
from ddbmigrate.mappings.types import DATE, SYMBOL, DdbType

# numpy's unit for the stored numbers of each temporal type
_UNITS = {
    "MONTH": "M8[M]",
    "DATE": "M8[D]",
    "DATEHOUR": "M8[h]",
    "DATETIME": "M8[s]",
    "TIMESTAMP": "M8[ms]",
    "NANOTIMESTAMP": "M8[ns]",
    "MINUTE": "m8[m]",
    "SECOND": "m8[s]",
    "TIME": "m8[ms]",
    "NANOTIME": "m8[ns]",
}
_ORIGINS = {"MONTH": 1970 * 12}
_MOST_KEYS_IN_RANGE = 1 << 15
CodedKeys = tuple[Sequence[Key], Numbers | int]
_INVISIBLE = r"[\x00-\x20\x7f]"


def is_finer(column_type: DdbType, scheme_type: DdbType) -> bool:
    """Tell whether a temporal column has at least the scheme's resolution."""
    order = list(_UNITS)
    return column_type.family == scheme_type.family and order.index(column_type.name) >= order.index(
        scheme_type.name
    )


def rescale(stored: Numbers, given: DdbType, wanted: DdbType) -> Numbers:
    """Stored numbers of one temporal type in the unit of another, rounded down. Others pass through."""
    stored = stored.astype(np.int64, copy=False)
    if given == wanted or given.name not in _UNITS:
        return stored
    if given.name != "MONTH" and is_finer(given, wanted):
        # numpy's own rounding is slow, and overflows on the first day that NANOTIMESTAMP holds.
        step = STEPS[wanted.name][0] // STEPS[given.name][0]
        stored = stored // step if step > 1 else stored
        return _months_of(stored) if wanted.name == "MONTH" else stored
    times = (stored - _ORIGINS.get(given.name, 0)).view(_UNITS[given.name])
    return times.astype(_UNITS[wanted.name]).view(np.int64)


def _months_of(days: Numbers) -> Numbers:
    def months(days: Numbers) -> Numbers:
        return days.view("M8[D]").astype("M8[M]").view(np.int64) + _ORIGINS["MONTH"]

    first, last = (int(days.min()), int(days.max())) if len(days) else (0, 0)
    # The calendar is slow, and many rows usually share few days.
    return months(np.arange(first, last + 1))[days - first] if last - first < len(days) else months(days)


def partition_keys(values: pa.Array, column_type: DdbType, level: Level) -> pa.Array:
    """Return each typed value's `Scope.key`, as int64 or string; null where no partition could take it.

    A VALUE key need not exist yet: the caller adds it.
    """
    if column_type.family == "text":
        encoded = pc.dictionary_encode(values)
        return _keys_of(encoded.dictionary, level).take(encoded.indices)
    if column_type.family == "id":
        stored = raw_values(values, "V16").view(np.uint8).reshape(-1, 16)[:, ::-1]
        return _keys_of(from_numpy(stored, values.type, null_mask(values)), level)
    numbers = rescale(to_stored(values, column_type), column_type, level.type)
    nulls = null_mask(values)
    if column_type.name == "TIMESTAMP" or level.type.name == "DATETIME":  # it reaches further than its scheme
        nulls |= abs(numbers) > np.iinfo(stored_dtype(level.type)).max
    return _keys_of(from_numpy(numbers, nulls=nulls), level)


def _keys_of(values: pa.Array, level: Level) -> pa.Array:
    is_number = pa.types.is_integer(values.type)
    if level.kind == "VALUE":
        return values if is_number else pc.if_else(pc.match_substring_regex(values, _INVISIBLE), None, values)
    if level.kind == "LIST":
        members = pa.array([member for group in level.lists for member in group], values.type)
        groups = np.repeat(np.arange(len(level.lists)), [len(group) for group in level.lists])
        return from_numpy(groups).take(pc.index_in(values, value_set=members))
    if level.kind == "RANGE":
        plain = raw_values(values, np.int64) if is_number else np.array(values.fill_null("").to_pylist(), "O")
        keys = np.searchsorted(np.array(level.values, plain.dtype), plain, side="right") - 1
        return from_numpy(keys, nulls=null_mask(values) | (keys < 0) | (keys >= len(level.values) - 1))
    if is_number:
        hashes = raw_values(values, np.int64).astype(np.uint64 if level.type.width == 8 else np.uint32)
    else:
        hashes = murmur2(values)
    return from_numpy((hashes % level.buckets).astype(np.int64), nulls=null_mask(values))


def level_keys(rows: pa.RecordBatch, design: TableDesign, level: int) -> pa.Array:
    name = design.partition_columns[level]
    return partition_keys(rows.column(name), design.type_of(name), design.levels[level])


def _end_keys(rows: pa.RecordBatch, design: TableDesign, level: int) -> tuple[Key, Key] | None:
    """Return the lowest and highest key, where they rise with the value and every row is sure to have one."""
    name = design.partition_columns[level]
    values, column_type, scheme = rows.column(name), design.type_of(name), design.levels[level]
    rises = scheme.kind in ("VALUE", "RANGE") and column_type.family != "text"
    if not rises or values.null_count or not len(values):
        return None
    stored = to_stored(values, column_type)
    ends = from_stored(np.array([stored.min(), stored.max()]), column_type)
    low, high = partition_keys(ends, column_type, scheme).to_pylist()
    return None if low is None or high is None else (low, high)


def distinct_keys(rows: pa.RecordBatch, design: TableDesign, level: int) -> list[Key | None]:
    """Return the keys that these rows have at one level, with None if some row has none."""
    if (ends := _end_keys(rows, design, level)) and ends[0] == ends[1]:
        return [ends[0]]
    name = design.partition_columns[level]
    column_type = design.type_of(name)
    values = pc.unique(rows.column(name)) if column_type.family == "text" else rows.column(name)
    return pc.unique(partition_keys(values, column_type, design.levels[level])).to_pylist()


def all_have_keys(rows: pa.RecordBatch, design: TableDesign, level: int) -> bool:
    name, scheme = design.partition_columns[level], design.levels[level]
    if (
        scheme.kind == "VALUE"
        and scheme.type == design.type_of(name)
        and scheme.type.name in ("DATE", "MONTH")
    ):
        return not rows.column(name).null_count  # each value is its own key
    if scheme.kind == "HASH" and design.type_of(name) == SYMBOL:
        symbols = rows.column(name)
        if not (symbols.null_count or symbols.dictionary.null_count):
            return True
    return _end_keys(rows, design, level) is not None or None not in distinct_keys(rows, design, level)


def coded_keys(rows: pa.RecordBatch, design: TableDesign, level: int) -> CodedKeys:
    """Keys, and the position among them of each row's key, or of all rows'."""
    name = design.partition_columns[level]
    if design.type_of(name).family == "text":
        values = pc.dictionary_encode(rows.column(name))
        encoded = pc.dictionary_encode(_keys_of(values.dictionary, design.levels[level]))
        codes = raw_values(encoded.indices, np.int32).astype(np.min_scalar_type(len(encoded.dictionary)))
        return encoded.dictionary.to_pylist(), raw_values(from_numpy(codes).take(values.indices), codes.dtype)
    ends = _end_keys(rows, design, level)
    if ends and ends[0] == ends[1]:
        return ends[:1], 0
    if ends and (by_day := _keys_by_day(rows.column(name), design.type_of(name), design.levels[level])):
        return by_day
    keys = level_keys(rows, design, level)
    if ends and (high := int(ends[1])) - (low := int(ends[0])) < _MOST_KEYS_IN_RANGE:
        return range(low, high + 1), raw_values(keys, np.int64) - low
    encoded = pc.dictionary_encode(keys)
    return encoded.dictionary.to_pylist(), raw_values(encoded.indices, np.int32)


def _keys_by_day(times: pa.Array, column_type: DdbType, level: Level) -> CodedKeys | None:
    """Code times that all have a key through a table of their days, if their partitions are whole days."""
    if level.type.name not in ("DATE", "MONTH") or column_type.name == "MONTH":
        return None
    stored = to_stored(times, column_type)
    first, last = rescale(np.array([stored.min(), stored.max()]), column_type, DATE).tolist()
    if last - first >= len(stored):
        return None
    each_day = partition_keys(from_stored(np.arange(first, last + 1, dtype=np.int32), DATE), DATE, level)
    keys, codes = np.unique(raw_values(each_day, np.int64), return_inverse=True)
    codes = codes.astype(np.promote_types(np.min_scalar_type(len(keys)), np.uint16))
    each_row = [codes.take(rescale(own, column_type, DATE) - first, mode="wrap") for own in in_steps(stored)]
    return keys.tolist(), np.concatenate(each_row)


def split(
    rows: pa.RecordBatch, design: TableDesign, levels: Sequence[int]
) -> Iterator[tuple[tuple[Key, ...], pa.RecordBatch]]:
    """Group rows by their keys at these levels, keeping their order. Every row must have its keys."""
    if rows.num_rows:
        yield from split_by(rows, [coded_keys(rows, design, level) for level in levels])


def split_by(
    rows: pa.RecordBatch, coded: Sequence[CodedKeys]
) -> Iterator[tuple[tuple[Key, ...], pa.RecordBatch]]:
    rows, runs = grouped(rows, coded)
    return ((keys, rows[run.start : run.stop] if len(runs) > 1 else rows) for keys, run in runs)


def grouped(
    rows: pa.RecordBatch, coded: Sequence[CodedKeys]
) -> tuple[pa.RecordBatch, list[tuple[tuple[Key, ...], range]]]:
    """Bring rows with the same keys together, in their order. Return them, and where each group lies."""
    shape = [len(keys) for keys, _ in coded]
    if all(count == 1 for count in shape):
        return rows, [(tuple(keys[0] for keys, _ in coded), range(len(rows)))]
    positions = [codes for keys, codes in coded if len(keys) > 1]  # the others add nothing to a number
    varying = [count for count in shape if count > 1]
    groups = np.asarray(positions[0] if len(varying) == 1 else np.ravel_multi_index(positions, varying))
    rows, used, starts = by_group(rows, groups, math.prod(shape))
    levels = zip(coded, np.unravel_index(used, shape), strict=True)
    found = zip(*([keys[code] for code in codes.tolist()] for (keys, _), codes in levels), strict=True)
    return rows, list(zip(found, starmap(range, pairwise([*starts.tolist(), len(rows)])), strict=True))


def value_text(value: Key, value_type: DdbType) -> str:
    """Return a partition value or bound as people write it: `2024-01-02`, `2024-01`, `09:30`, `42`."""
    if isinstance(value, str) or value_type.name not in _UNITS:
        return str(value)
    unit = "M" + _UNITS[value_type.name][1:]
    text = str(np.array(value - _ORIGINS.get(value_type.name, 0)).view(unit))
    return text.partition("T")[2] if value_type.family == "clock" else text


def parse_value(text: int | str, value_type: DdbType) -> Key:
    """Do the reverse of `value_text`, or raise ValueError. Dates may also have dots."""
    if value_type.family == "text":
        return str(text)
    if value_type.name not in _UNITS:
        number = int(text)
        if abs(number) > np.iinfo(stored_dtype(value_type)).max:
            raise ValueError(f"{number} is outside {value_type}")
        return number
    day, separator, clock = str(text).removesuffix("M").replace(" ", "T").partition("T")
    spelled = (
        f"1970-01-01T{text}" if value_type.family == "clock" else day.replace(".", "-") + separator + clock
    )
    if not re.match(r"-?\d{4}(-|$)", spelled):  # numpy would take "today", and 20240102 as a year
        raise ValueError(f"{text} is not a date such as 2024-01-02")
    exact = np.datetime64(spelled)
    moment = exact.astype("M" + _UNITS[value_type.name][1:])
    if moment != exact:
        raise ValueError(f"{text} is finer than {value_type}")
    return int(moment.view(np.int64)) + _ORIGINS.get(value_type.name, 0)


def key_text(level: Level, key: Key) -> str:
    """Return a partition's name within its level."""
    if level.kind == "VALUE":
        return value_text(key, level.type)
    if level.kind == "RANGE":
        return "_".join(value_text(bound, level.type) for bound in level.values[int(key) : int(key) + 2])
    return f"{'bucket' if level.kind == 'HASH' else 'list'}{key}"


def scope_text(design: TableDesign, scope: Scope) -> str:
    return "all rows" if scope.key is None else key_text(design.levels[scope.level], scope.key)
