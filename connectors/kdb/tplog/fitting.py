"""The columns of one table in one day's logs, and how each form of message fits them."""

import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import Struct

from ddbmigrate.connectors.kdb import qtypes as q
from ddbmigrate.connectors.kdb.qtypes import Shape
from ddbmigrate.connectors.kdb.tplog.declarations import Columns, Declaration
from ddbmigrate.connectors.kdb.tplog.forms import Cell, Form
from ddbmigrate.connectors.kdb.tplog.index import Window
from ddbmigrate.mappings.errors import SourceError

_GIVE_SCHEMA = "Name the tickerplant's q schema file with --option schema=FILE. It is read, and never run."


class Fit(Struct, frozen=True):
    """A message with a problem takes up one row, which is flagged as malformed."""

    table: str
    columns: Columns
    cells: dict[int, dict[str, tuple[int, Cell]]]  # by key and column: the cell and its place in the message
    problems: dict[int, str]  # by key

    def rows_in(self, window: Window) -> int:
        counts = window.counts.items()
        return sum(
            rows if key in self.cells else count * (key in self.problems) for key, (count, rows) in counts
        )

    def checksum(self, keys: Iterable[int]) -> int:
        """Return a number that changes if messages of these forms come to be read as other rows."""
        readings = [(list(self.cells.get(key, ())), key in self.problems) for key in keys]
        return zlib.crc32(ascii(readings).encode())

    def has_gaps(self, name: str) -> bool:
        return any(name not in cells for cells in self.cells.values())


def fit_table(
    table: str,
    forms: Mapping[int, Form],
    declared: Declaration | None,
    functions: Collection[str],
    where: str,
) -> Fit:
    """As in q, a column with no declared type takes that of its first message."""
    own = {key: form for key, form in forms.items() if form.table in (table, None)}
    problems = {key: problem for key, form in own.items() if (problem := _problem(form, functions))}
    updates = {key: form for key, form in own.items() if key not in problems}
    order = _order(table, list(updates.values()), declared, where)
    columns: Columns = {name: declared.columns[name] if declared else None for name in order}
    cells = {}
    for key, form in updates.items():
        if form.names is None and len(form.cells) != len(order):
            problems[key] = f"a message of {len(form.cells)} columns, where the table has {len(order)}"
            continue
        named = dict(zip(form.names or order, enumerate(form.cells), strict=True))
        if wrong := [name for name, (_, cell) in named.items() if not _fits(cell, columns.get(name))]:
            found, wanted = named[wrong[0]][1].shape or q.MIXED, columns[wrong[0]] or q.MIXED
            problems[key] = f"a message whose {wrong[0]} is {found.name}, where the table's is {wanted.name}"
            continue
        columns |= {name: columns.get(name) or cell.shape for name, (_, cell) in named.items()}
        cells[key] = named
    if not cells:
        reason = next(problems[key] for key in (*updates, *problems) if own[key].table)
        against = f" as {declared.origin} has it" if declared and updates else ""
        remedy = _GIVE_SCHEMA if updates else "Leave the table out with --exclude."
        raise SourceError(f"no message fits the table {table}{against}; the first is {reason}", where, remedy)
    return Fit(table, columns, cells, problems)


def _problem(form: Form, functions: Collection[str]) -> str | None:
    if form.table is None:
        return "a message that names no table"
    if form.function not in functions:
        return f"a call of {form.function} (if that adds rows, give --option functions={form.function})"
    return None if form.cells else "a message whose data is not a row, a table or columns of one length"


def _fits(cell: Cell, shape: Shape | None) -> bool:
    """The cells of a general list are checked one by one as they are read."""
    if shape is None or shape == q.MIXED:
        return True
    if cell.code == q.GENERAL or (cell.is_atom and shape.nested):
        return shape.nested
    return q.holds(shape, Shape(cell.code))


def _order(table: str, forms: Sequence[Form], declared: Declaration | None, where: str) -> tuple[str, ...]:
    """Return the names of the columns of messages that name none."""
    unnamed = [form.cells for form in forms if form.names is None]
    if declared is None:
        names = next((form.names for form in forms if form.names), ())
        if unnamed and not names:
            types = ", ".join((cell.shape or q.MIXED).name for cell in unnamed[0])
            remedy = f"{_GIVE_SCHEMA} A database that has the table will do too."
            raise SourceError(f"the messages do not name the columns of {table} ({types})", where, remedy)
        return names
    for cells in (cells for cells in unnamed if len(cells) == len(declared.columns)):
        fitting = [
            order for order in declared.orders if all(map(_fits, cells, map(declared.columns.get, order)))
        ]
        if len(fitting) == 1 or (fitting and declared.is_first_certain and fitting[0] == declared.orders[0]):
            return fitting[0]
        if fitting:
            choices = " or ".join(f"({', '.join(order)})" for order in fitting[:2])
            raise SourceError(f"the columns of {table} may be in the order {choices}", where, _GIVE_SCHEMA)
    return declared.orders[0]
