"""Any frame that a caller passes becomes an Arrow table with distinct column names here."""

import mmap
import sys
import tempfile
from collections.abc import Sized
from typing import Any

import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.frames.pandas_columns import Cells, index_notes, named_columns
from ddbmigrate.mappings.errors import SourceError, UsageError
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.names import unique_names


class Frame(Struct, frozen=True):
    kind: str
    rows: pa.Table
    flaws: dict[str, list[Flaw]]  # by column; their rows count from the start of the table
    notes: tuple[str, ...]


def frame_of(given: Any, name: str) -> Frame:
    pandas = sys.modules.get("pandas")  # not imported: its objects exist only if the caller did that
    flaws: list[list[Flaw]]
    if pandas and isinstance(given, pandas.DataFrame | pandas.Series):
        given = pandas.DataFrame(given)
        columns: list[tuple[str, Cells]] = list(named_columns(given))
        rows = pa.table([cells.values for _, cells in columns], [label for label, _ in columns])
        kind, flaws, notes = "DataFrame", [cells.flaws for _, cells in columns], index_notes(given)
    else:
        rows = _arrow_table(given, name)
        kind, flaws, notes = "Arrow table", [[]] * rows.num_columns, []
    if not rows.num_columns:
        raise SourceError("it has no columns", f"table {name}", "Pass a frame with at least one column.")
    names = unique_names(rows.column_names)
    renamed = ((old, new) for old, new in zip(rows.column_names, names, strict=True) if old != new)
    notes += [f"another column is also named {old!r}, so this one is {new!r}" for old, new in renamed]
    return Frame(kind, rows.rename_columns(names), dict(zip(names, flaws, strict=True)), tuple(notes))


def _arrow_table(given: Any, name: str) -> pa.Table:
    if isinstance(given, pa.Table):
        return given
    if not hasattr(given, "__arrow_c_stream__"):
        raise UsageError(
            f"a {type(given).__name__} cannot be a source",
            f"table {name}",
            "Pass a path, an address, a DataFrame, an Arrow table, or a dict of frames by table name.",
        )
    _refuse_polars_objects(given, name)
    try:
        reader = given if isinstance(given, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(given)
        return reader.read_all() if isinstance(given, Sized) else _mapped(reader)
    except (pa.ArrowException, OSError) as error:
        remedy = "Pass a table whose columns have Arrow types, and that can be read to its end."
        raise SourceError(f"reading it as Arrow failed: {error}", f"table {name}", remedy) from error


def _refuse_polars_objects(given: Any, name: str) -> None:
    """Refuse a polars column of Python objects, since Arrow would get only their memory addresses."""
    polars = sys.modules.get("polars")
    if not (polars and isinstance(given, polars.DataFrame)):
        return
    for column, dtype in given.schema.items():
        if dtype == polars.Object:
            raise SourceError(
                "it holds Python objects, whose values polars does not hand over",
                f"table {name}, column {column}",
                "Pass frame.to_pandas(), or convert the column, as with map_elements(str, polars.String).",
            )


def _mapped(reader: pa.RecordBatchReader) -> pa.Table:
    """Map a temporary copy of a stream, since a stream can be read only once and may not fit in memory."""
    with tempfile.TemporaryFile() as file:
        with pa.ipc.new_stream(file, reader.schema) as writer:
            for batch in reader:
                writer.write_batch(batch)
        file.flush()
        return pa.ipc.open_stream(
            pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        ).read_all()
