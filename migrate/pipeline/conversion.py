"""Source rows become the target's typed rows here, and every value that changes is counted."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.source import BATCH_BYTES, WHOLE_ROW, Batch
from ddbmigrate.mappings.buffers import Positions, from_numpy, null_mask, take
from ddbmigrate.mappings.convert import can_convert, render
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.partitions import all_have_keys, level_keys
from ddbmigrate.mappings.types import BLOB, DOUBLE, LONG, NANOTIMESTAMP, STRING, TIMESTAMP, DdbType
from ddbmigrate.pipeline import batch_files
from ddbmigrate.pipeline.column_conversion import convert_column, outside, typed_column
from ddbmigrate.pipeline.executor import Executor
from ddbmigrate.pipeline.findings import MAX_EXAMPLES, Example, Finding, add_up, ways_out
from ddbmigrate.pipeline.groups import read_group
from ddbmigrate.pipeline.inputs import Rows, SliceRange, read_rows
from ddbmigrate.pipeline.table_plan import ColumnPlan, TablePlan

_EXAMPLE_CHARACTERS = 80
_TYPES_TO_SUGGEST = {
    "integer": (LONG, DdbType("DECIMAL128"), DOUBLE, STRING),
    "instant": (TIMESTAMP, NANOTIMESTAMP, STRING),
    "clock": (LONG, STRING),
    "float": (DOUBLE, STRING),
}


class Rejects(Struct, frozen=True):
    """These rows of one slice were set aside. The journal stores this."""

    rows: list[int]  # positions in the slice
    places: list[str]
    reasons: list[str]
    originals: bytes  # see `batch_files.encode`


class Tally(Struct):
    """A tally counts what became of the rows read: read = written + filtered + rejected."""

    read: int = 0
    filtered: int = 0
    rejects: list[Rejects] = []
    findings: list[Finding] = []

    @property
    def rejected(self) -> int:
        return sum(len(rejects.rows) for rejects in self.rejects)

    @property
    def kept(self) -> int:
        return self.read - self.filtered - self.rejected

    def add(self, other: "Tally") -> None:
        self.read += other.read
        self.filtered += other.filtered
        self.rejects += other.rejects
        if other.findings:
            self.findings = add_up(self.findings + other.findings)


class _Trouble(Struct, frozen=True):
    column: ColumnPlan | None
    flaw: Flaw
    before: pa.Array | None
    after: pa.Array | None

    @property
    def column_name(self) -> str | None:
        return (self.column.source or self.column.name) if self.column else None


def typed_batches(
    plan: TablePlan, slice_range: SliceRange, executor: Executor, batch_bytes: int = BATCH_BYTES
) -> Iterator[tuple[pa.RecordBatch, Tally]]:
    for rows in read_rows(slice_range, plan.source_columns, executor, batch_bytes):
        yield convert_rows(plan, rows)


def typed_together(
    plan: TablePlan, ranges: Sequence[SliceRange], executor: Executor
) -> Iterator[tuple[pa.RecordBatch, list[tuple[SliceRange, Tally]]]]:
    """Yield converted batches in order, each with a tally for every range that it holds.

    Tiny ranges without findings are joined into one batch.
    """
    group = read_group(ranges, plan.source_columns, executor)
    if group:
        data, troubles = _typed(plan, Batch(group.data), group.ranges, group.kept, lambda _: group.positions)
        if not (troubles or any(_without_partition(plan, data, _rows_of(())))):
            sizes = zip(group.ranges, group.read, group.kept, strict=True)
            yield data, [(slice_range, Tally(read, read - kept)) for slice_range, read, kept in sizes]
            return
    for slice_range in ranges:
        for data, tally in typed_batches(plan, slice_range, executor):
            yield data, [(slice_range, tally)]


def _typed(
    plan: TablePlan,
    batch: Batch,
    ranges: Sequence[SliceRange],
    sizes: Sequence[int],
    positions: Callable[[DdbType], Positions],
) -> tuple[pa.RecordBatch, list[_Trouble]]:
    """Convert a batch in which each range has `sizes` rows. `positions` gives the values of `source_row`."""
    troubles = [_Trouble(None, flaw, None, None) for flaw in batch.flaws.get(WHOLE_ROW, ())]
    malformed, arrays = _rows_of(troubles), []
    for column in plan.columns:
        if column.content == "source_row":
            values = from_numpy(positions(column.type))
        elif column.content == "source_file":
            names = pa.array([slice_range.slice.name for slice_range in ranges]).dictionary_encode()
            codes = from_numpy(np.repeat(names.indices.to_numpy(), sizes))
            values = pa.DictionaryArray.from_arrays(codes, names.dictionary, safe=False)
        else:
            index = -1 if column.source is None else batch.data.schema.get_field_index(column.source)
            values = batch.data.column(index) if index >= 0 else pa.nulls(len(batch.data))
        source_flaws = batch.flaws.get(column.source, ()) if column.source is not None else ()
        array, flaws = typed_column(plan, column, values, source_flaws)
        if flaws and column.content != "null":
            troubles += [_Trouble(column, flaw, values, array) for flaw in outside(flaws, malformed)]
        arrays.append(array)
    return pa.RecordBatch.from_arrays(arrays, names=plan.design.names), troubles


def convert_rows(plan: TablePlan, rows: Rows) -> tuple[pa.RecordBatch, Tally]:
    """Convert a batch to the target's types, and return it with its tally.

    Rejected rows are left out. Undecided ones stay in as if accepted, so check the findings first.
    """
    data, troubles = _typed(
        plan, rows.batch, [rows.slice_range], [len(rows.batch.data)], rows.slice_positions
    )
    broken = [trouble for trouble in troubles if trouble.column is None]

    def is_rejected(trouble: _Trouble) -> bool:
        return plan.decision(trouble.column_name, trouble.flaw.kind) == "rejected"

    homeless = list(_without_partition(plan, data, _rows_of([*broken, *filter(is_rejected, troubles)])))
    troubles += homeless
    read, findings = len(rows.original.data), [_finding(plan, rows, trouble) for trouble in troubles]
    rejected = list(filter(is_rejected, troubles))
    tally = Tally(read, read - len(data), [_set_aside(rows, rejected)] if rejected else [], findings)
    # Rows that no partition takes have no accepted form, so they are left out even while undecided.
    left_out = _rows_of(broken + rejected + homeless)
    if len(left_out):
        data = data.take(from_numpy(np.delete(np.arange(data.num_rows), left_out)))
    return data, tally


def _rows_of(troubles: Sequence[_Trouble]) -> Positions:
    if not troubles:
        return np.empty(0, np.int64)
    return np.unique(np.concatenate([trouble.flaw.rows for trouble in troubles]).astype(np.int64))


def _without_partition(plan: TablePlan, data: pa.RecordBatch, gone: Positions) -> Iterator[_Trouble]:
    design = plan.design
    for number, name in enumerate(design.partition_columns):
        if all_have_keys(data, design, number):
            continue
        column = plan.columns[design.names.index(name)]
        values = data.column(name)
        homeless = np.setdiff1d(np.flatnonzero(null_mask(level_keys(data, design, number))), gone)
        is_null = null_mask(values)[homeless]
        kind = design.levels[number].kind
        outside = (
            "text with a space or control character" if kind == "VALUE" else f"outside the {kind} scheme"
        )
        for problem, found in (("NULL", homeless[is_null]), (outside, homeless[~is_null])):
            if len(found):
                flaw = Flaw(Kind.NO_PARTITION, f"{problem}, which no partition takes", found)
                yield _Trouble(column, flaw, values, values)


def _places(rows: Rows, flaw: Flaw, count: int) -> list[str]:
    table = rows.slice_range.input.table
    is_whole_table = len(table.slices) == 1 and not (table.partition_column or table.slices_are_files)
    prefix = "" if is_whole_table else f"{rows.slice_range.slice.name}, "
    if flaw.lines is not None:
        return [f"{prefix}line {line}" for line in flaw.lines[:count].tolist()]
    return [f"{prefix}row {row}" for row in (rows.positions(flaw.rows[:count]) + rows.start + 1).tolist()]


def _finding(plan: TablePlan, rows: Rows, trouble: _Trouble) -> Finding:
    flaw, column = trouble.flaw, trouble.column
    name = trouble.column_name
    first = flaw.rows[:MAX_EXAMPLES]

    def texts(values: pa.Array | None, ddb_type: DdbType | None = None) -> list[str | None]:
        rendered = [None] * len(first) if values is None else render(values, ddb_type).to_pylist()
        return [_shortened(text) for text in rendered]

    before = None if trouble.before is None else take(trouble.before, first)
    after = None if trouble.after is None else take(trouble.after, first)
    originals = before if flaw.originals is None else flaw.originals[:MAX_EXAMPLES]
    examples = zip(
        _places(rows, flaw, MAX_EXAMPLES),
        texts(originals),
        texts(after, column.type if column else None),
        strict=True,
    )
    return Finding(
        plan.source_name,
        name,
        flaw.kind,
        flaw.problem,
        plan.decision(name, flaw.kind),
        len(flaw.rows),
        {rows.slice_range.slice.name: len(flaw.rows)},
        tuple(Example(*example) for example in examples),
        ways_out(plan.source_name, name, flaw.kind, _better_type(trouble)),
    )


def _shortened(text: str | None) -> str | None:
    if text is None or len(text) <= _EXAMPLE_CHARACTERS:
        return text
    return f"{text[:_EXAMPLE_CHARACTERS]}... ({len(text.encode()):,} bytes)"


def _better_type(trouble: _Trouble) -> str | None:
    """Suggest a type that would hold this batch of the column unchanged, if there is one."""
    column, values, flaw = trouble.column, trouble.before, trouble.flaw
    if column is None or values is None or flaw.kind in (Kind.NO_PARTITION, Kind.EMPTY_TEXT, Kind.MIXED):
        return None
    values = values[: int(flaw.rows[0]) + 1000]
    from_source = flaw.narrowed(np.flatnonzero(flaw.rows < len(values))) if flaw.originals else None
    texts = (STRING, BLOB)
    for candidate in texts if column.is_text_in_source else _TYPES_TO_SUGGEST.get(column.type.family, texts):
        if candidate != column.type and can_convert(values.type, candidate):
            _, flaws = convert_column(values, [from_source] if from_source else [], candidate, False)
            if all(found.kind is Kind.EMPTY_TEXT for found in flaws):
                return str(candidate)
    return None


def _set_aside(rows: Rows, troubles: list[_Trouble]) -> Rejects:
    reasons: dict[int, list[str]] = {}
    places: dict[int, str] = {}
    for trouble in troubles:
        flaw = trouble.flaw
        subject = trouble.column_name or "the row"
        found = rows.positions(flaw.rows).tolist()
        places.update(zip(found, _places(rows, flaw, len(found)), strict=True))
        for position in found:
            reasons.setdefault(position, []).append(f"{subject} is {flaw.problem} [{flaw.kind}]")
    positions = sorted(reasons)
    return Rejects(
        [rows.start + position for position in positions],
        [places[position] for position in positions],
        ["; ".join(reasons[position]) for position in positions],
        batch_files.encode(rows.original.at(np.array(positions, np.int64))),
    )
