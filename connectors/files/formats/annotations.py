"""What Parquet and Arrow files say besides their types: pandas' index, extension types, calendars."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.connectors.files.data_file import DataFile, not_understood
from ddbmigrate.connectors.files.pieces import TypedFile
from ddbmigrate.connectors.source import Batch
from ddbmigrate.mappings.buffers import Numbers, from_numpy, null_mask, raw_values
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.records import replace

# Extension types whose stored values mean what they seem to.
_PLAIN_EXTENSIONS = ("arrow.", "geoarrow.", "ogc.wkb", "pandas.interval", "datasets.", "parquet.variant")
_PERIOD_UNITS = {
    "D": "D",
    "h": "h",
    "H": "h",
    "min": "m",
    "T": "m",
    "s": "s",
    "S": "s",
    "ms": "ms",
    "L": "ms",
}
_FIRST_GREGORIAN_DAY = -141_427  # 1582-10-15
_TICKS_PER_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6}


class Reading(NamedTuple):
    """How to get a column's true values from those stored."""

    arrow_type: pa.DataType
    read: Callable[[pa.Array], tuple[pa.Array, list[Flaw]]]


def as_annotated(opened: TypedFile, file: DataFile, rows: range | None = None, total: int = 0) -> TypedFile:
    """Obey a file's metadata. Where only some `rows` of its `total` are open, the index follows them."""
    schema = opened.schema
    readings = {n: reading for n, field in enumerate(schema) if (reading := _extension(field, file))}
    opened = with_readings(opened, readings)
    for name, index in _range_indexes(schema.metadata or {}):
        if len(index) == (total or opened.rows) and name not in schema.names:
            opened = _with_index(opened, name, index if rows is None else index[rows.start : rows.stop])
    return opened


def with_readings(opened: TypedFile, readings: Mapping[int, Reading]) -> TypedFile:
    if not readings:
        return opened
    schema = opened.schema
    for position, reading in readings.items():
        schema = schema.set(position, pa.field(schema.names[position], reading.arrow_type))

    def batches(columns: Sequence[int], start: int, step: int) -> Iterator[Batch]:
        for batch in opened.batches(columns, start, step):
            arrays, flaws = batch.data.columns, {name: list(own) for name, own in batch.flaws.items()}
            for place, position in enumerate(columns):
                if position in readings:
                    arrays[place], more = readings[position].read(arrays[place])
                    if more:
                        flaws.setdefault(schema.names[position], []).extend(more)
            yield Batch(pa.record_batch(arrays, batch.data.schema.names), flaws)

    return replace(opened, schema=schema, batches=batches)


def _range_indexes(metadata: Mapping[bytes, bytes]) -> list[tuple[str, range]]:
    """pandas stores an index that counts evenly in its metadata alone. One with no name only numbers rows."""
    with suppress(ValueError, KeyError, TypeError):
        return [
            (str(index["name"]), range(index["start"], index["stop"], index["step"]))
            for index in json.loads(metadata[b"pandas"])["index_columns"]
            if isinstance(index, dict) and index["kind"] == "range" and index["name"] is not None
        ]
    return []


def _with_index(opened: TypedFile, name: str, index: range) -> TypedFile:
    last = len(opened.schema)

    def batches(columns: Sequence[int], start: int, step: int) -> Iterator[Batch]:
        stored = [position for position in columns if position != last]
        for batch in opened.batches(stored or [0], start, step):
            own, data = index[start : start + len(batch.data)], batch.data.select(range(len(stored)))
            start += len(own)
            if last in columns:
                values = from_numpy(np.arange(len(own), dtype=np.int64) * own.step + own.start)
                data = data.add_column(columns.index(last), name, values)
            yield Batch(data, batch.flaws)

    return replace(opened, schema=opened.schema.append(pa.field(name, pa.int64(), False)), batches=batches)


def _extension(field: pa.Field, file: DataFile) -> Reading | None:
    """Arrow gives an extension type where its package is imported, and otherwise only metadata."""
    if isinstance(field.type, pa.ExtensionType):
        name, settings = field.type.extension_name, field.type.__arrow_ext_serialize__()
    elif field.metadata and b"ARROW:extension:name" in field.metadata:
        name = field.metadata[b"ARROW:extension:name"].decode(errors="replace")
        settings = field.metadata.get(b"ARROW:extension:metadata", b"")
    else:
        return None
    if name.startswith(_PLAIN_EXTENSIONS):
        return None
    if name == "pandas.period":
        with suppress(ValueError, KeyError, TypeError):
            if reading := _periods(json.loads(settings)["freq"]):
                return reading
    problem = f"column {field.name} has the extension type {name} {settings[:80].decode(errors='replace')}"
    raise not_understood(problem.strip(), file)


def _periods(frequency: str) -> Reading | None:
    """Read days and shorter periods as their start, and longer ones as pandas prints them."""

    def reading(arrow_type: pa.DataType, convert: Callable[[Numbers], Numbers]) -> Reading:
        def read(values: pa.Array) -> tuple[pa.Array, list[Flaw]]:
            counts = getattr(values, "storage", values)
            return pa.array(convert(counts.fill_null(0).to_numpy()), arrow_type, mask=null_mask(counts)), []

        return Reading(arrow_type, read)

    if unit := _PERIOD_UNITS.get(frequency):
        arrow_type = pa.date32() if unit == "D" else pa.timestamp("ms")
        return reading(
            arrow_type, lambda n: n.view(f"M8[{unit}]").astype("M8[D]" if unit == "D" else "M8[ms]")
        )
    if frequency in ("M", "A-DEC", "Y-DEC"):
        return reading(pa.string(), lambda n: n.view("M8[M]" if frequency == "M" else "M8[Y]").astype(str))
    if frequency == "Q-DEC":
        return reading(pa.string(), lambda n: (n // 4 + 1970).astype(str) + "Q" + (n % 4 + 1).astype(str))
    return None


def spark_readings(
    schema: pa.Schema, footer: Mapping[bytes, bytes], int96: Sequence[str]
) -> dict[int, Reading]:
    """Before version 3, and where its footer says so, Spark counts early days by the Julian calendar."""
    if not (version := footer.get(b"org.apache.spark.version")):
        return {}
    is_utc = footer.get(b"org.apache.spark.timeZone") in (b"UTC", b"Etc/UTC", b"GMT", b"Z")
    readings = {}
    for position, field in enumerate(schema):
        flag, since = (b"legacyINT96", b"3.1") if field.name in int96 else (b"legacyDateTime", b"3.0")
        is_timed = field.type == pa.date32() or getattr(field.type, "unit", "ns") != "ns"
        is_instant = pa.types.is_date(field.type) or pa.types.is_timestamp(field.type)
        if is_timed and is_instant and (version < since or b"org.apache.spark." + flag in footer):
            readings[position] = Reading(field.type, lambda values: _from_julian(values, is_utc))
    return readings


def _from_julian(values: pa.Array, is_utc: bool) -> tuple[pa.Array, list[Flaw]]:
    is_date = values.type == pa.date32()
    ticks = 1 if is_date else _TICKS_PER_DAY[values.type.unit]
    counts, nulls = raw_values(values, np.int32 if is_date else np.int64), null_mask(values)
    days = counts.astype(np.int64) // ticks
    if not (is_early := (days < _FIRST_GREGORIAN_DAY) & ~nulls).any():
        return values, []
    # Count from 1 March of the Julian year 0, so that each leap day ends a year.
    years, day_of_year = np.divmod(4 * (days + 719_470) + 3, 1461)
    day_of_year //= 4
    march = ((years - 1970) * 12 + 2).astype("M8[M]").astype("M8[D]").astype(np.int64)
    is_lost_leap_day = (day_of_year == 365) & ((years + 1) % 100 == 0) & ((years + 1) % 400 != 0)
    unknown = is_early & (is_lost_leap_day | (not (is_date or is_utc)))
    moved = np.where(is_early, counts + (march + day_of_year - days) * ticks, counts).astype(counts.dtype)
    problem = "in Spark's old calendar, with no one counterpart in today's"
    originals = pc.cast(values.filter(from_numpy(unknown)), pa.string())
    flaws = [Flaw(Kind.INVALID_DATE, problem, np.flatnonzero(unknown), originals)] if unknown.any() else []
    return from_numpy(moved, values.type, nulls | unknown), flaws
