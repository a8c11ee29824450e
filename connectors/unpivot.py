"""Wide tables as narrow ones: a column for each stock becomes a row for each stock."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.connectors.arrow_columns import common_type, plain_type, source_column
from ddbmigrate.connectors.source import (
    BATCH_BYTES,
    WHOLE_ROW,
    Batch,
    PartitionFilter,
    Slice,
    Source,
    SourceColumn,
    SourceTable,
    Unpivoting,
)
from ddbmigrate.mappings.buffers import from_numpy
from ddbmigrate.mappings.errors import SourceError, UsageError
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.units import listed

CELLS_PER_BATCH = 2_000_000  # how many cells of a wide table are turned into rows at once
# What a source can do for whole slices holds for their narrow rows too. What it does for rows does not.
_PASSED_ON = (
    "stamps",
    "narrow",
    "rewritten",
    "has_fixed_columns",
    "why_local",
    "begin_snapshot",
    "end_snapshot",
)
WideReader = Callable[[Sequence[str], int, int], Iterator[Batch]]  # takes columns, a first row and a step


class Unpivot:
    """The narrow form of a table's columns, and of its batches."""

    def __init__(self, columns: Sequence[SourceColumn], asked: Unpivoting, where: str) -> None:
        by_name = {column.name: column for column in columns}
        for name in asked.keep:
            if name not in by_name:
                raise unknown_name("column to keep", name, by_name, where)
        if len({*asked.keep, asked.names_to, asked.values_to}) < len(set(asked.keep)) + 2:
            problem = "unpivot would make two columns of one name"
            raise UsageError(problem, where, "Change names_to or values_to.")
        self._asked, self._where = asked, where
        self.wide = {name: column.arrow_type for name, column in by_name.items() if name not in asked.keep}
        self._value_type = _value_type(self.wide, where)
        self.columns = [
            *(by_name[name] for name in dict.fromkeys(asked.keep)),
            source_column(pa.field(asked.names_to, pa.dictionary(pa.int32(), pa.string()), nullable=False)),
            source_column(pa.field(asked.values_to, self._value_type)),
        ]

    def batches(
        self, read: WideReader, wide: list[str], names: Sequence[str], start: int, step: int
    ) -> Iterator[Batch]:
        """Yield the columns `names` of the rows that the columns `wide` make, from narrow row `start`."""
        if not (width := len(wide)):
            return
        kept, first = [name for name in names if name in self._asked.keep], start % width
        rows = max(min(step, CELLS_PER_BATCH) // width, 1)
        for whole in read([*kept, *wide], start // width, rows):
            for at in range(0, len(whole.data), rows):
                some = whole.between(at, at + rows)
                batch = _narrow(some, kept, wide, self._asked, self._value_type, self._where)
                flaws = {name: found for name, found in batch.flaws.items() if name in (WHOLE_ROW, *names)}
                yield Batch(batch.data.select(names), flaws).between(first, len(batch.data))
                first = 0


class UnpivotedSource:
    """One table of any source, with a row for each cell outside the kept columns.

    It equals the source that it wraps, so that both share one snapshot.
    """

    def __init__(self, source: Source, wide: SourceTable, asked: Unpivoting) -> None:
        self._source, self._wide, self._asked = source, wide, asked
        self.address, self.notes = source.address, source.notes
        vars(self).update({name: getattr(source, name) for name in _PASSED_ON if hasattr(source, name)})
        keep = tuple(filter(None, (wide.partition_column, *asked.keep)))
        self._unpivot = Unpivot(wide.columns, asked._replace(keep=keep), f"table {wide.name}")
        self._slices = {part.name: part for part in wide.slices}

    def __reduce__(self) -> tuple[Any, ...]:
        return UnpivotedSource, (self._source, self._wide, self._asked)

    def __eq__(self, other: object) -> bool:
        return self._source is (other._source if isinstance(other, UnpivotedSource) else other)

    def __hash__(self) -> int:
        return hash(self._source)

    def table_names(self) -> list[str]:
        return [self._wide.name]

    def table(self, name: str, wanted: PartitionFilter | None = None) -> SourceTable:
        wide, columns, width = self._wide, tuple(self._unpivot.columns), len(self._unpivot.wide)
        # A new column adds rows to every slice.
        mark = hashlib.sha256("\0".join(self._unpivot.wide).encode()).hexdigest()[:16]
        slices = tuple(
            replace(
                part,
                fingerprint=part.fingerprint and f"{part.fingerprint} {mark}",
                rows=part.rows and part.rows * width,
                size=part.size * len(columns) if wide.repeatable else part.size,
                seams=part.seams and tuple(row * width for row in part.seams),
                segment_rows=tuple(rows * width for rows in part.segment_rows),
            )
            for part in wide.slices
        )
        return replace(
            wide,
            columns=columns,
            slices=slices,
            unique_key=(),
            indexed=tuple(name for name in wide.indexed if name not in self._unpivot.wide),
            stamped=(),
            estimated_rows=wide.estimated_rows and wide.estimated_rows * width,
            design=None,
            skipped={name: rows and rows * width for name, rows in wide.skipped.items()},
        )

    def read(
        self,
        table: SourceTable,
        part: Slice,
        columns: Sequence[str],
        start: int = 0,
        batch_bytes: int = BATCH_BYTES,
    ) -> Iterator[Batch]:
        def read_wide(names: Sequence[str], first: int, _: int) -> Iterator[Batch]:
            return self._source.read(self._wide, self._slices.get(part.name, part), names, first, batch_bytes)

        return self._unpivot.batches(read_wide, list(self._unpivot.wide), columns, start, CELLS_PER_BATCH)

    def close(self) -> None:
        self._source.close()


def _value_type(wide: dict[str, pa.DataType], where: str) -> pa.DataType:
    by_type: dict[pa.DataType, list[str]] = {}
    for name, arrow_type in wide.items():
        by_type.setdefault(plain_type(arrow_type), []).append(name)
    by_type.pop(pa.null(), None)
    if (common := common_type(set(by_type)) if by_type else pa.null()) is not None:
        return common
    kinds = "; ".join(f"{listed(names)}: {kind}" for kind, names in by_type.items())
    remedy = (
        "List those that are not values under `keep`, or name the word for no value with --option null=WORD."
    )
    raise SourceError(f"no one type holds the columns to unpivot ({kinds})", where, remedy)


def _narrow(
    batch: Batch, kept: list[str], wide: list[str], asked: Unpivoting, value_type: pa.DataType, where: str
) -> Batch:
    rows, width = len(batch.data), len(wide)
    of_row, of_column = np.divmod(np.arange(rows * width, dtype=np.int32), width)
    try:
        cells = pa.concat_arrays([values.cast(value_type) for values in batch.data.columns[len(kept) :]])
    except pa.ArrowInvalid as error:
        remedy = "List its column under `keep`. For files, --option text=* reads all values as text."
        raise SourceError(f"a value does not fit {value_type}: {error}", where, remedy) from None
    columns = {name: batch.data[name].take(from_numpy(of_row)) for name in kept}
    columns[asked.names_to] = pa.DictionaryArray.from_arrays(from_numpy(of_column), pa.array(wide))
    columns[asked.values_to] = cells.take(from_numpy(of_column * rows + of_row))
    flaws: dict[str, list[Flaw]] = {}
    for name, found in batch.flaws.items():
        if name in (WHOLE_ROW, *kept):
            flaws[name] = [_for_each_cell(flaw, width) for flaw in found]
        else:
            moved = (replace(flaw, rows=flaw.rows * width + wide.index(name)) for flaw in found)
            flaws.setdefault(asked.values_to, []).extend(moved)
    return Batch(pa.record_batch(columns), flaws)


def _for_each_cell(flaw: Flaw, width: int) -> Flaw:
    each = np.arange(len(flaw.rows)).repeat(width)
    return replace(
        flaw,
        rows=flaw.rows[each] * width + np.tile(np.arange(width), len(flaw.rows)),
        originals=None if flaw.originals is None else flaw.originals.take(each),
        lines=None if flaw.lines is None else flaw.lines[each],
    )
