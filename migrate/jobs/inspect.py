"""This describes one table of a source, with its first rows as text."""

from msgspec.structs import replace

from ddbmigrate.connectors.source import WHOLE_ROW, Damage
from ddbmigrate.mappings.convert import render
from ddbmigrate.mappings.errors import SourceError
from ddbmigrate.pipeline.column_conversion import as_characters
from ddbmigrate.pipeline.inputs import Rows, read_rows, total_rows
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.results.inspect import InspectedColumn, InspectedTable
from ddbmigrate.session import Session

_PREVIEW_BYTES = 1 << 18


def inspect_table(session: Session, wanted: int, request: TableRequest) -> InspectedTable:
    table, names, variants = request.inputs[0].table, request.chosen_columns(), request.columns()
    types = {name: variants[name][0].rule for name in names}
    slices = [slice_range.slice for slice_range in request.ranges]
    first_rows: list[dict[str, str | None]] = []
    # Fills need a pass over the whole table, which a look at its first rows does not repay.
    unfilled = {name: replace(column, fill=None) for name, column in request.settings.rules.items()}
    request = request.with_settings(replace(request.settings, columns=unfilled))
    for whole in request.ranges:
        if len(first_rows) >= wanted:
            break
        try:
            for rows in read_rows(whole, names, session.executor, _PREVIEW_BYTES):
                first_rows += _as_text(rows, names, wanted - len(first_rows))
                if len(first_rows) >= wanted:
                    break
        except SourceError as error:
            session.damage.append(Damage.of(error, request.source_name, whole.slice.name))
    return InspectedTable(
        request.source_name,
        table.kind,
        total_rows(request.ranges),
        any(source_slice.rows is None for source_slice in slices),
        sum(source_slice.size for source_slice in slices),
        len(slices),
        slices[0].name if slices else None,
        slices[-1].name if slices else None,
        list(table.unique_key),
        [InspectedColumn(name, rule.source, str(rule.target)) for name, rule in types.items()],
        first_rows,
        list(request.notes),
        dict(table.facts),
    )


def _as_text(rows: Rows, names: list[str], count: int) -> list[dict[str, str | None]]:
    data = rows.batch.data[:count]
    rules = {column.name: column.rule for column in rows.slice_range.input.rules.columns}
    texts = {}
    for name in filter(rules.__contains__, names):
        values = as_characters(data.column(name)) if rules[name].is_character else data.column(name)
        texts[name] = render(values, rules[name].target).to_pylist()
    for name, flaws in rows.batch.flaws.items():
        cells = texts.get(names[0] if name == WHOLE_ROW else name, [])
        for flaw in flaws:
            originals = [] if flaw.originals is None else flaw.originals[:count].to_pylist()
            for row, original in zip(flaw.rows[:count].tolist(), originals, strict=False):
                if row < len(cells):
                    cells[row] = original
    return [
        {name: texts[name][row] if name in texts else None for name in names} for row in range(data.num_rows)
    ]
