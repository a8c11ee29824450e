"""Forward, backward and linear fills replace NULLs with values from other rows.

One pass writes the column to disk, DuckDB finds each gap's neighbours out of core, and the result is
a patch file in row order. A batch then needs only its own place to be filled.
"""

import tempfile
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.embedded_sql import connect
from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.mappings.buffers import Mask, from_numpy, null_mask, raw_values
from ddbmigrate.mappings.convert.layouts import family_of, value_type
from ddbmigrate.mappings.errors import MigrateError, UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.rules.cells import Cells, decoded, spliced, with_nulls
from ddbmigrate.rules.interpolation import can_interpolate, interpolate

# A batch: its first row's place, values, group columns, flawed values, and rows of no known group.
Unfilled = tuple[int, pa.Array, list[pa.Array], Mask, Mask]

_PATCH_ROWS = 1 << 16
_ROWS_FILE = "rows.arrows"


class Gaps:
    def __init__(self, column: SourceColumn, method: str, by: Sequence[SourceColumn]) -> None:
        for used in (column, *by):
            if pa.types.is_nested(value_type(used.arrow_type)):
                raise UsageError(f"a fill cannot use {used.name!r}, which is {used.rule.source}")
        if method == "linear" and not can_interpolate(value_type(column.arrow_type)):
            raise UsageError(
                f"a linear fill needs numbers or times, and the column is {column.rule.source}",
                remedy="Fill forward or backward, or give the column a numeric type.",
            )
        self.by = tuple(key.name for key in by)
        self._method = method
        self._patch: Path | None = None
        self._last_places: list[int] | None = None  # of each batch in the patch file

    def prepare(self, batches: Iterable[Unfilled], scratch: Path) -> None:
        import duckdb

        self._last_places = []
        try:
            scratch.mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix="fill-", dir=scratch)).resolve()
            if _write_rows(batches, folder / _ROWS_FILE):
                self._last_places = self._write_patch(folder)
            (folder / _ROWS_FILE).unlink(missing_ok=True)
        except (OSError, duckdb.Error) as error:
            raise MigrateError(
                f"the fill could not be worked out: {str(error).splitlines()[0]}",
                str(scratch),
                "Check that this folder has room for the column and its groups.",
            ) from None

    def _write_patch(self, folder: Path) -> list[int]:
        self._patch = folder / "patch.arrow"
        last_places = []
        with connect(folder) as connection, pa.OSFile(str(folder / _ROWS_FILE)) as rows:
            # As a bare stream, which DuckDB pulls from; a reader would be read ahead without limit.
            connection.register("written", pa.ipc.open_stream(rows).__arrow_c_stream__())
            reader = connection.sql(self._neighbours("written")).to_arrow_reader(_PATCH_ROWS)
            with pa.ipc.new_file(str(self._patch), reader.schema) as writer:
                for patch in filter(len, reader):
                    writer.write_batch(patch)
                    last_places.append(patch.column("place")[-1].as_py())
        return last_places

    def _neighbours(self, rows: str) -> str:
        """Return SQL that lists each gap with the neighbours that it needs, in row order."""
        keys = ", ".join(f"key{number}" for number in range(len(self.by)))
        group = f"{f'PARTITION BY {keys}' if keys else ''} ORDER BY place"
        before = f"IGNORE NULLS) OVER ({group} ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW)"
        after = f"IGNORE NULLS) OVER ({group} ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)"
        low, high = f"last_value(value {before} AS low", f"first_value(value {after} AS high"
        if self._method == "linear":
            rows = f"(SELECT *, row_number() OVER ({group}) AS step FROM {rows})"
            known = "if(value IS NULL, NULL, step)"
            found = f"""{low}, {high}, step - last_value({known} {before} AS since,
                first_value({known} {after} - step AS until"""
            sides = ["low", "high"]
        else:
            found, sides = (low, ["low"]) if self._method == "forward" else (high, ["high"])
        complete = " AND ".join(f"{side} IS NOT NULL" for side in sides)
        return f"SELECT place, {found} FROM {rows} QUALIFY is_gap AND {complete} ORDER BY place"

    def fill(self, cells: Cells, place: int) -> Cells:
        """Fill the batch whose first row is at `place`."""
        patch = self._patch_for(place, place + len(cells.values))
        if patch is None:
            return cells
        rows = raw_values(patch.column("place"), np.int64) - place
        names = [side for side in ("low", "high") if side in patch.schema.names]
        sides = [_restored(patch.column(side), cells.values.type) for side in names]
        found = Cells(sides[0])
        if self._method == "linear":
            since, until = (raw_values(patch.column(name), np.int64) for name in ("since", "until"))
            found = interpolate(sides[0], sides[1], since, since + until)
        flaws = tuple(replace(flaw, rows=rows[flaw.rows]) for flaw in found.flaws)
        return Cells(spliced(cells.values, rows, found.values), cells.flaws + flaws)

    def _patch_for(self, first: int, end: int) -> pa.RecordBatch | None:
        if self._last_places is None:
            raise RuntimeError("Rules.prepare must run before a batch is filled")
        last = self._last_places
        numbers = range(len(last))[bisect_left(last, first) : bisect_left(last, end) + 1]
        if not numbers:
            return None
        with pa.memory_map(str(self._patch)) as file:
            reader = pa.ipc.open_file(file)
            pieces = []
            for patch in map(reader.get_batch, numbers):
                start, stop = np.searchsorted(raw_values(patch.column("place"), np.int64), [first, end])
                pieces.append(patch[start:stop])
            found = pa.concat_batches(pieces)
        return found if len(found) else None


def _write_rows(batches: Iterable[Unfilled], path: Path) -> bool:
    """Write the rows that DuckDB needs, and say whether any is a gap."""
    has_gaps = False
    with ExitStack() as stack:
        writer = None
        for place, values, groups, flawed, ungrouped in batches:
            values = _opaque(values)
            is_gap = null_mask(values) & ~flawed
            has_gaps |= bool(is_gap.any())
            columns = {
                "place": from_numpy(np.arange(place, place + len(values))),
                "value": with_nulls(values, flawed),
                "is_gap": from_numpy(is_gap),
            }
            rows = pa.table(columns | {f"key{number}": _opaque(key) for number, key in enumerate(groups)})
            if writer is None:
                options = pa.ipc.IpcWriteOptions(compression="lz4")
                file = stack.enter_context(pa.OSFile(str(path), "wb"))
                writer = stack.enter_context(pa.ipc.new_stream(file, rows.schema, options=options))
            writer.write_table(rows.filter(from_numpy(~ungrouped)) if ungrouped.any() else rows, 1 << 17)
    return has_gaps


def _bits_type(arrow_type: pa.DataType) -> pa.DataType:
    """Return a type with the same layout and no meaning, so that DuckDB has nothing to round or check."""
    if family_of(arrow_type) in ("null", "bool", "text", "bytes"):
        return arrow_type
    width = arrow_type.byte_width
    return pa.type_for_alias(f"int{width * 8}") if width <= 8 else pa.binary(width)


def _opaque(values: pa.Array) -> pa.Array:
    values = decoded(values)
    bits = values.view(_bits_type(values.type))
    return bits if family_of(bits.type) in ("bool", "integer") else bits.cast(pa.binary())


def _restored(opaque: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    return opaque.cast(_bits_type(arrow_type)).view(arrow_type)
