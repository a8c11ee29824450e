"""This formats the result of `inspect` as text."""

from typing import TYPE_CHECKING

from ddbmigrate.cli.screen import Screen
from ddbmigrate.cli.shortening import SEE_DETAIL, alike_table, damage, first_columns, grouped, notes
from ddbmigrate.cli.text import PREVIEW_CHARACTERS, indented, lines, paragraphs, when
from ddbmigrate.mappings.units import bytes_text, counted

if TYPE_CHECKING:
    from ddbmigrate.results.inspect import InspectedTable, InspectResult


def show_inspect(screen: Screen, result: "InspectResult") -> str:
    rows = "" if result.rows is None else f", {counted(result.rows, 'row')}"
    about = when(any(found.rows_are_estimated for found in result.tables) and rows, " (estimated)")
    size = bytes_text(sum(found.size for found in result.tables))
    totals = f"{result.source}: {counted(len(result.tables), 'table')}{rows}{about}, {size}"
    opening = lines(totals, indented(_facts(result.facts))), damage(result.damage)
    if screen.is_verbose or len(result.tables) <= 1:
        return paragraphs(*opening, notes(screen, result.notes), *(_table(screen, t) for t in result.tables))
    overview = alike_table(
        screen,
        ("columns", "kind", "slices"),
        grouped(result.tables, lambda found: (found.kind, *found.columns)),
        lambda found: (found.name, found.rows, found.size),
        lambda group: (len(group[0].columns), group[0].kind, sum(found.slices for found in group)),
    )
    remarks = ((found.name, note) for found in result.tables for note in found.notes)
    return paragraphs(*opening, overview, notes(screen, result.notes, remarks), SEE_DETAIL)


def _facts(facts: dict[str, str]) -> str:
    return lines(*(f"{heading}: {text}" for heading, text in facts.items()))


def _table(screen: Screen, found: "InspectedTable") -> str:
    rows = "rows not known" if found.rows is None else counted(found.rows, "row")
    about = when(found.rows_are_estimated and found.rows is not None, "about ")
    span = f", {found.slices:,} slices from {found.first_slice} to {found.last_slice}"
    shown, more = first_columns(screen, found.columns)
    names = [column.name for column in shown]
    columns = ((c.name, c.source_type, c.type, when(c.name in found.key, "key")) for c in shown)
    first_rows = [["NULL" if row[n] is None else row[n] or "''" for n in names] for row in found.first_rows]
    return lines(
        f"{found.name}: {found.kind}, {about}{rows}, {bytes_text(found.size)}{when(found.slices > 1, span)}",
        indented(
            _facts(found.facts),
            lines(screen.table(("column", "source type", "DolphinDB type", ""), columns), more),
            screen.table(names, first_rows, PREVIEW_CHARACTERS),
            notes(screen, found.notes),
        ),
    )
