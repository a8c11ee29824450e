"""A user's SQL expression is checked once, and then evaluated on batches from any thread."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.mappings.buffers import Mask, Positions, from_numpy, null_mask, raw_values, take, true_mask
from ddbmigrate.mappings.convert.layouts import value_type
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.types import SYMBOL
from ddbmigrate.rules import exact, infinities, syntax
from ddbmigrate.rules.cells import (
    SECONDS_PER_DAY,
    Cells,
    as_text,
    carried_flaws,
    decoded,
    flag,
    is_character,
    is_text,
    text_at,
    with_nulls,
)

_MICROSECONDS = {"s": 10**6, "ms": 10**3}
_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])


def _resolve(name: str, known: Sequence[str]) -> str:
    """Return the column that SQL means by a name: the exact match, or else the only one in another case."""
    matching = [name] if name in known else [other for other in known if other.lower() == name.lower()]
    if len(matching) == 1:
        return matching[0]
    syntax.refuse_clock(name)
    error = unknown_name("column", name, known)
    raise UsageError(error.problem, remedy=f"{error.remedy} If it is text, write '{name}'.")


def parse_checked(sql: str, known: Sequence[str]) -> syntax.Node:
    """Parse and check plain SQL, and return its tree with each column under its exact name."""
    tree = syntax.parse(sql)
    syntax.check_row_wise(tree)
    return syntax.rename_columns(tree, lambda name: _resolve(name, known))


class Expression:
    def __init__(self, tree: syntax.Node, columns: Sequence[SourceColumn]) -> None:
        """Compile a tree, given the columns that it names."""
        # DuckDB ignores case, so names that differ only by it need telling apart.
        folded = [column.name.lower() for column in columns]
        self._inputs = {
            column.name if column.name and folded.count(column.name.lower()) == 1 else f"#{place}": column
            for place, column in enumerate(columns)
        }
        aliases = {column.name: alias for alias, column in self._inputs.items()}
        one_null_row, _ = self._table({c.name: pa.nulls(1, c.arrow_type) for c in columns}, 1)
        with syntax.cursor() as connection:
            connection.register("batch", one_null_row)
            engine_types = map(str, connection.sql("FROM batch").types)
            types = dict(zip(one_null_row.column_names, engine_types, strict=True))
            types |= {alias: own for alias, column in self._inputs.items() if (own := _own_type(column))}

            def type_of(node: syntax.Node) -> str:
                return str(connection.sql(f"SELECT {syntax.to_sql(node)} FROM batch").types[0])

            numbers = {
                alias: number * _MICROSECONDS.get(getattr(column.arrow_type, "unit", ""), 1)
                for alias, column in self._inputs.items()
                if (number := infinities.number_for(column))
            }
            aliased = syntax.rename_columns(tree, aliases.__getitem__)
            term = exact.Rewriter(types, type_of, numbers).rewrite(aliased)
            self._sql = syntax.to_sql(term.node)
            self._is_span = term.type == exact.SPAN
            # Refuses an aggregate that hides in a macro.
            connection.sql(f"SELECT 1 FROM batch WHERE ({self._sql}) IS NULL")
        # Also finds a literal that does not spell its type.
        self.arrow_type = self._finished(self._select(self._sql, one_null_row))[0].type

    def test(self, inputs: Mapping[str, Cells], rows: int) -> Mask:
        """Tell for each row whether a condition holds. Raise if it cannot be evaluated for some row."""
        arrays = {name: infinities.as_values(cells).values for name, cells in inputs.items()}
        if not infinities.infinite_rows(inputs.values(), rows).any():
            return true_mask(self._select(self._sql, self._table(arrays, rows)[0]))
        answers = self._select(f"TRY({self._sql})", self._table(arrays, rows)[0])
        holds, undecided = true_mask(answers).copy(), np.flatnonzero(null_mask(answers))
        # An infinity has no year and no distance from a date, so a far date answers for it.
        for dates, sql in zip(infinities.FAR_DATES, (f"TRY({self._sql})", self._sql), strict=True):
            far = {
                name: take(infinities.as_far_values(cells, dates), undecided)
                for name, cells in inputs.items()
            }
            answers = self._select(sql, self._table(far, len(undecided))[0])
            holds[undecided], undecided = true_mask(answers), undecided[null_mask(answers)]
        return holds

    def evaluate(self, inputs: Mapping[str, Cells], rows: int) -> Cells:
        """Evaluate the expression for each row.

        The result keeps its inputs' flaws, except for infinities from which it got a value.
        """
        arrays = {name: infinities.as_values(cells).values for name, cells in inputs.items()}
        is_infinite = infinities.infinite_rows(inputs.values(), rows)
        table, not_utf8 = self._table(arrays, rows)
        failed = np.zeros(rows, np.bool_)
        try:
            values = self._select(self._sql, table)
        except UsageError:
            # In a list, a NULL result and a failure look different.
            boxed = self._select(f"TRY([{self._sql}])", table)
            failed, values = null_mask(boxed) & ~not_utf8 & ~is_infinite, pc.list_element(boxed, 0)
        values, has_months = self._finished(values)
        reads_text = any(map(is_text, self._inputs.values()))
        flaws = flag(
            partial(_joined, arrays.values()),
            (not_utf8, Kind.ENCODING, "the expression reads bytes that are not UTF-8"),
            (failed, Kind.UNPARSABLE if reads_text else Kind.RANGE, "the expression fails on these values"),
            (has_months, Kind.RANGE, "an interval of months has no fixed length"),
        )
        flaws += carried_flaws(_without_answered(cells, values) for cells in inputs.values())
        return infinities.as_flaws(Cells(with_nulls(values, not_utf8 | has_months), flaws))

    def _table(self, arrays: Mapping[str, pa.Array], rows: int) -> tuple[pa.Table, Mask]:
        """Return the inputs in types that DuckDB keeps whole, and the rows whose text is not UTF-8."""
        columns: dict[str, pa.Array] = {}
        not_utf8 = np.zeros(rows, np.bool_)
        for alias, column in self._inputs.items():
            values = arrays[column.name]
            if is_text(column) and value_type(values.type) != pa.string():
                columns[alias], changed = as_text(values)
                not_utf8 |= changed
            else:
                columns[alias] = _for_engine(column, values)
        return pa.table(columns or {"#": pa.nulls(rows, pa.int8())}), not_utf8

    @staticmethod
    def _select(sql: str, table: pa.Table) -> pa.Array:
        with syntax.cursor() as connection:
            connection.register("batch", table)
            result = connection.sql(f"SELECT {sql} FROM batch").to_arrow_table(max(len(table), 1))
        return result.column(0).combine_chunks()

    def _finished(self, values: pa.Array) -> tuple[pa.Array, Mask]:
        """Return DuckDB's result in a type that the pipeline takes, and which intervals hold months."""
        has_months = np.zeros(len(values), np.bool_)
        if self._is_span and pa.types.is_integer(values.type):
            values = values.cast(pa.int64()).view(pa.duration("ns"))
        elif pa.types.is_interval(values.type):
            parts, nulls = raw_values(values, _INTERVAL), null_mask(values)
            micros = parts["days"].astype(np.int64) * (SECONDS_PER_DAY * 10**6) + parts["nanoseconds"] // 1000
            values, has_months = from_numpy(micros, pa.duration("us"), nulls), (parts["months"] != 0) & ~nulls
        return values, has_months


def _without_answered(cells: Cells, result: pa.Array) -> Cells:
    flaws = (
        flaw.narrowed(np.flatnonzero(null_mask(result)[flaw.rows]))
        if infinities.stands_for_infinity(flaw, cells.values)
        else flaw
        for flaw in cells.flaws
    )
    return Cells(cells.values, tuple(filter(None, flaws)))


def _joined(arrays: Iterable[pa.Array], rows: Positions) -> pa.Array | None:
    texts = [text_at(array, rows).fill_null("NULL") for array in arrays]
    return pc.binary_join_element_wise(*texts, ", ") if texts else None


def _own_type(column: SourceColumn) -> str | None:
    plain, target = value_type(column.arrow_type), column.rule.target
    if plain == pa.duration("ns"):
        return exact.SPAN
    if is_character(column):
        return exact.CHARACTER
    if target.name == "MONTH" and pa.types.is_date(plain):
        return exact.MONTH
    return exact.ID if target.family == "id" and plain == pa.binary(16) else None


def _for_engine(column: SourceColumn, values: pa.Array) -> pa.Array:
    if is_character(column):
        return pa.array([chr(code) for code in range(256)]).take(values)
    if values.type != SYMBOL.arrow:
        values = decoded(values)
    if values.type == pa.duration("ns"):
        return values.view(pa.int64())
    if pa.types.is_timestamp(values.type) and values.type.tz:
        return values.view(pa.timestamp(values.type.unit, "UTC"))
    if pa.types.is_decimal256(values.type) and values.type.precision <= 38:
        return values.cast(pa.decimal128(values.type.precision, values.type.scale))
    if pa.types.is_decimal256(values.type) or "duration[ns]" in str(values.type):
        raise UsageError(f"SQL cannot hold the values of {column.name!r} ({column.rule.source}) exactly")
    return values
