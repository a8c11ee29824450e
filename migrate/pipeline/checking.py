"""A check converts every row without writing it, to collect findings and facts about the table."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from ddbmigrate.connectors import embedded_sql
from ddbmigrate.mappings.buffers import from_numpy, raw_values
from ddbmigrate.mappings.convert import render
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.partitions import key_text, level_keys, split
from ddbmigrate.mappings.stored import from_stored, to_stored
from ddbmigrate.mappings.types import MAX_SYMBOLS_PER_PARTITION, SYMBOL, DdbType
from ddbmigrate.pipeline.conversion import Tally, typed_batches, typed_together
from ddbmigrate.pipeline.executor import Executor
from ddbmigrate.pipeline.findings import Example, Finding, ways_out
from ddbmigrate.pipeline.groups import run_tasks
from ddbmigrate.pipeline.inputs import SliceRange
from ddbmigrate.pipeline.spill import known_scope
from ddbmigrate.pipeline.table_plan import TablePlan, scope_level

MAX_COUNTED_SYMBOLS = 500_000


@dataclass
class ColumnFacts:
    type: DdbType
    nulls: int = 0
    ends: pa.Array | None = None  # the lowest and highest value
    symbols: set[str] | None = field(default_factory=set)  # None once there are too many to count

    def add(self, other: "ColumnFacts") -> None:
        self.nulls += other.nulls
        known = [ends for ends in (self.ends, other.ends) if ends is not None]
        self.ends = _ends(pa.concat_arrays(known), self.type.element) if known else None
        if self.symbols is not None and other.symbols is not None:
            self.symbols |= other.symbols
        if other.symbols is None or len(self.symbols or ()) > MAX_COUNTED_SYMBOLS:
            self.symbols = None

    def range(self) -> list[str] | None:
        return None if self.ends is None else render(self.ends, self.type.element).to_pylist()


class CheckResult(Struct):
    tally: Tally = msgspec.field(default_factory=Tally)  # without the rejected rows themselves
    rejected: int = 0
    columns: dict[str, ColumnFacts] = {}
    rows: Counter[Key | None] = msgspec.field(default_factory=Counter)  # by scope
    size: int = 0

    def add(self, other: "CheckResult") -> None:
        self.tally.add(other.tally)
        self.rejected += other.rejected
        self.rows.update(other.rows)
        self.size += other.size
        for name, facts in other.columns.items():
            self.columns.setdefault(name, ColumnFacts(facts.type)).add(facts)


def check_rows(
    jobs: Sequence[tuple[TablePlan, Sequence[SliceRange]]],
    executor: Executor,
    phase: str,
    *,
    describe_columns: bool = False,
) -> list[CheckResult]:
    work = [(ranges, partial(_check_ranges, plan, executor, describe_columns)) for plan, ranges in jobs]
    totals = [CheckResult() for _ in jobs]
    for job, _, found in run_tasks(executor, phase, work):
        totals[job].add(found)
    return totals


def _check_ranges(
    plan: TablePlan, executor: Executor, describe_columns: bool, ranges: list[SliceRange]
) -> CheckResult:
    total = CheckResult()
    scope = known_scope(plan, ranges[0]) if len(ranges) == 1 or not plan.design.levels else None
    for rows, tallies in typed_together(plan, ranges, executor):
        total.size += rows.nbytes
        for _, tally in tallies:
            total.tally.add(Tally(tally.read, tally.filtered, [], tally.findings))
            total.rejected += tally.rejected
        if scope:
            total.rows[scope[0]] += rows.num_rows
        else:
            counts = pc.value_counts(level_keys(rows, plan.design, scope_level(plan.design)))
            total.rows.update({each["values"]: each["counts"] for each in counts.to_pylist()})
        if describe_columns:
            total.add(CheckResult(columns={c.name: _facts(rows[c.name], c.type) for c in plan.columns}))
        executor.advance(sum(tally.read for _, tally in tallies))
    return total


def _facts(values: pa.Array, column_type: DdbType) -> ColumnFacts:
    facts = ColumnFacts(column_type, values.null_count)
    if column_type == SYMBOL:
        facts.symbols = set(_used_symbols(values).to_pylist())
    elif column_type.family not in ("text", "blob", "id"):
        facts.ends = _ends(values.flatten() if column_type.is_array else values, column_type.element)
    return facts


def _used_symbols(values: pa.Array) -> pa.Array:
    used = np.zeros(len(values.dictionary), np.bool_)
    used[raw_values(values.indices.drop_null() if values.null_count else values.indices, np.int32)] = True
    return values.dictionary.filter(from_numpy(used))


def _ends(values: pa.Array, column_type: DdbType) -> pa.Array | None:
    if values.null_count == len(values):
        return None
    if values.null_count or column_type.width > 8:
        return pa.array(pc.min_max(values).values(), values.type)
    numbers = to_stored(values, column_type)
    return from_stored(np.array([np.fmin.reduce(numbers), np.fmax.reduce(numbers)]), column_type)


def all_rows(plan: TablePlan, ranges: Iterable[SliceRange], executor: Executor) -> Iterator[pa.RecordBatch]:
    for slice_range in ranges:
        for rows, tally in typed_batches(plan, slice_range, executor):
            yield rows
            executor.advance(tally.read)


def merged_rows_finding(plan: TablePlan, batches: Iterator[pa.RecordBatch], scratch: Path) -> list[Finding]:
    """Return a finding for the rows that an engine with a key would merge away, if there are any."""
    from ddbmigrate.comparison import count_duplicates  # which most loads never need

    count, keys = count_duplicates(plan.key_design, batches, scratch)
    examples = [
        Example("key", ", ".join(f"{name}={value}" for name, value in key.items()), None) for key in keys
    ]
    problem = f"merged away, for having the key of another row ({', '.join(plan.key_design.merge_key)})"
    return table_finding(plan, Kind.DUPLICATE_KEY, problem, count, {}, examples)


def symbol_count_finding(
    plan: TablePlan, found: CheckResult, batches: Iterator[pa.RecordBatch], scratch: Path
) -> list[Finding]:
    """Return a finding if any partition would have more symbols than it can hold.

    `batches` is read only if the whole table has that many.
    """
    names = [column.name for column in plan.columns if column.type == SYMBOL]
    counted = [facts.symbols for facts in found.columns.values() if facts.type == SYMBOL]
    if (
        sum(found.rows.total() if symbols is None else len(symbols) for symbols in counted)
        <= MAX_SYMBOLS_PER_PARTITION
    ):
        return []
    design = plan.design
    schema = pa.schema({"place": pa.string(), "symbol": pa.string()})

    def symbols() -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for keys, rows in split(batch, design, range(len(design.levels))):
                place = "/".join(map(key_text, design.levels, keys)) or "all rows"
                for used in (_used_symbols(rows.column(name)) for name in names):
                    yield pa.record_batch([pa.repeat(place, len(used)), used], schema=schema)

    with embedded_sql.connect(scratch) as sql:
        sql.register("symbols", pa.RecordBatchReader.from_batches(schema, symbols()))
        query = (
            "SELECT place, count(DISTINCT symbol) - ? AS excess FROM symbols GROUP BY ALL HAVING excess > 0"
        )
        places = dict(sorted(sql.execute(query, [MAX_SYMBOLS_PER_PARTITION]).fetchall()))
    problem = f"bringing new symbols to a partition that already has its {MAX_SYMBOLS_PER_PARTITION:,}"
    return table_finding(plan, Kind.SYMBOL_COUNT, problem, sum(places.values()), places, [])


def table_finding(
    plan: TablePlan, kind: Kind, problem: str, count: int, places: dict[str, int], examples: list[Example]
) -> list[Finding]:
    ways = ways_out(plan.source_name, None, kind)
    finding = Finding(
        plan.source_name, None, kind, problem, plan.decision(None, kind), count, places, tuple(examples), ways
    )
    return [finding] if count else []
