"""What a table holds, from the server's aggregates. They are read as its rows are, and so exactly."""

import random
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from ddbmigrate.connectors.source import BATCH_BYTES, Batch, ColumnSummary, SourceColumn, TableSummary
from ddbmigrate.connectors.sql.ranges import KeyRange, Syntax, key_span
from ddbmigrate.connectors.sql.relation import Column, Relation, answer_or_none
from ddbmigrate.connectors.threads import in_threads, most_threads
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.type_rule import TypeRule
from ddbmigrate.mappings.types import LONG

if TYPE_CHECKING:
    from ddbmigrate.connectors.sql.source import Database

_DAY = 86_400 * 10**6
_FEWEST_COLUMNS, _MOST_SCANS = 4, 4  # each scan also has the cost of walking the table
_PROBED_KEYS = 20_000  # MySQL scans the table for a list of some 35,000
_LONGEST_MADE_UP = 1 << 20  # longer than any type's limit but BLOB's
_NUMBER = Column(SourceColumn("", pa.int64(), TypeRule("count", LONG)), "#", "#", fetched=pa.int64(), width=8)


def _is_ordered(column: Column) -> bool:
    """Tell whether the lowest and highest value say which types hold the others."""
    kind = column.described.arrow_type
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    is_bits = column.described.rule.source.startswith("bit")  # MySQL's MIN gives those as digits
    is_instant = column.key is not None and column.key.family == "instant"
    return (is_number and not is_bits) or is_instant or pa.types.is_duration(kind)


def _aggregates(column: Column, syntax: Syntax) -> list[tuple[str, Column]]:
    """Return the aggregates that sum a column up, each with the column that its result is read as."""
    value = column.reference
    if _is_ordered(column):
        ends = [(f"{end}({value})", column) for end in ("MIN", "MAX")]
    elif column.described.rule.target.family == "id":  # only the lowest can be the target's NULL
        ends = [(f"{end}({column.select})", column) for end in ("MIN", "MAX")]
    elif column.described.rule.target.family in ("text", "blob") and syntax.length and syntax.nul_place:
        value = column.select
        length, nul = syntax.length.format(value), syntax.nul_place.format(value)
        ends = [(each, _NUMBER) for each in (f"MIN({length})", f"MAX({length})", f"MAX({nul})")]
    else:
        return []
    return [(syntax.count.replace("*", value) if column.described.nullable else syntax.count, _NUMBER), *ends]


def _result_column(place: int, like: Column) -> Column:
    name = f"a{place}"
    described, reference = replace(like.described, name=name, nullable=True), f"t.{name}"
    return replace(
        like, described=described, reference=reference, select=like.select.replace(like.reference, reference)
    )


def _extremes(column: SourceColumn, found: Batch, names: Sequence[str]) -> Batch:
    cells = [found.data[name] for name in names]
    if len(cells) == 2:
        flaws = [
            replace(f, rows=f.rows + row) for row, name in enumerate(names) for f in found.flaws.get(name, ())
        ]
        return Batch(
            pa.record_batch({column.name: pa.concat_arrays(cells)}), {column.name: flaws} if flaws else {}
        )
    shortest, longest, nul = (cell[0].as_py() for cell in cells)
    texts = ["x" * min(size, _LONGEST_MADE_UP) for size in (shortest, longest) if size is not None]
    return Batch(pa.record_batch({column.name: pa.array(texts + ["\0"] * bool(nul), column.arrow_type)}))


def summary(database: "Database", relation: Relation, names: Sequence[str]) -> TableSummary | None:
    """Sum up these columns, or return None if the server lacks one of the aggregates.

    MySQL works out a statement on one core, so a wide table's columns are shared among several.
    """
    columns = sorted(relation.pick(names), key=_is_ordered)  # so that each statement gets its share of text
    count = max(min(most_threads(), len(columns) // _FEWEST_COLUMNS, _MOST_SCANS), 1)
    found = list(in_threads(lambda n: _scan(database, relation, columns[n::count]), range(count)))
    if not (found[0] and all(found)):
        return None
    return TableSummary(found[0].rows, {name: own for f in found if f for name, own in f.columns.items()})


def _scan(database: "Database", relation: Relation, chosen: Sequence[Column]) -> TableSummary | None:
    aggregates, names_of = [(database.syntax.count, _NUMBER)], {}
    for column in chosen:
        if own := _aggregates(column, database.syntax):
            names_of[column.described] = [f"a{len(aggregates) + place}" for place in range(len(own))]
            aggregates += own
    selected = ", ".join(f"{text} AS a{place}" for place, (text, _) in enumerate(aggregates))
    columns = tuple(_result_column(place, like) for place, (_, like) in enumerate(aggregates))
    query = Relation("query", f"SELECT {selected} FROM {relation.origin}", columns, rows=1)
    if answer_or_none(database.ask, f"SELECT COUNT(*) FROM ({query.text} WHERE 1 = 0) t") is None:
        return None
    (found,) = database.read(query, [column.described.name for column in columns], KeyRange(), BATCH_BYTES)
    rows = found.data["a0"][0].as_py()
    return TableSummary(
        rows,
        {
            column.name: ColumnSummary(rows - found.data[counted][0].as_py(), _extremes(column, found, ends))
            for column, (counted, *ends) in names_of.items()
        },
    )


def rows_per_day(
    database: "Database", relation: Relation, name: str, is_exact: bool
) -> dict[int | None, int] | None:
    """Count a time's rows by day. Unless that `is_exact`, random values of an id spare the server a scan."""
    (column,) = relation.pick([name])
    if not (column.key and column.key.as_microseconds):
        return None
    syntax, value = database.syntax, column.reference
    if syntax.day:
        day = syntax.day.format(value)
    else:  # counted from before the year 1, so that it does not matter which way the division rounds
        day = f"FLOOR(({column.key.as_microseconds.format(value)} + {800_000 * _DAY}) / {_DAY}) - 800000"

    def counted(where: str, scale: float) -> dict[int | None, int] | None:
        rows = f"(SELECT {day} AS d FROM {relation.origin}{where}) t"
        found = answer_or_none(database.ask, f"SELECT d, {syntax.count} FROM {rows} GROUP BY d")
        if found is None:
            return None
        return {None if at is None else int(at): round(int(n) * scale) for at, n in found}

    key = relation.slicing_key
    is_id = not is_exact and len(key) == 1 and relation.unique_key == (key[0].described.name,)
    ids = key_span(relation, database.ask) if is_id else range(0)
    if _PROBED_KEYS < ids.stop - ids.start <= 4 * (relation.rows or 0):
        probed = ", ".join(map(str, sorted(random.Random(0).sample(ids, _PROBED_KEYS))))
        if days := counted(f" WHERE {key[0].reference} IN ({probed})", len(ids) / _PROBED_KEYS):
            return days
    return counted("", 1)
