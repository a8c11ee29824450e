"""Where a table starts in a grid of cells, for delimited files and sheets alike."""

import re
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.connectors.files.data_file import DataFile
from ddbmigrate.connectors.files.inference.profile import NULL_MARKERS
from ddbmigrate.connectors.files.pieces import Context, check_width
from ddbmigrate.mappings.errors import SourceError, UsageError
from ddbmigrate.mappings.names import unique_names

SAMPLE_ROWS = 30
_VALUE = re.compile(r"[-+]?[0-9][0-9.,:/ TZe+-]*")
_YEAR = re.compile(r"(19|20)[0-9]{2}")
_TOTAL = re.compile(r"(?i)\W*((grand )?totals?|sum|合计|总计|合計|gesamt|summe|итого)\W*")
Rows = Sequence[Sequence[str]]  # stripped cells


def _has_values(row: Sequence[str]) -> bool:
    return any(_VALUE.fullmatch(cell) and not _YEAR.fullmatch(cell) for cell in row)


def find_header(rows: Rows, line_of: Callable[[int], int], file: DataFile, context: Context) -> int:
    """Which of the first rows holds the names. At least one row has a cell that is not empty."""
    filled = [sum(map(bool, row)) for row in rows]
    used = [position for position, count in enumerate(filled) if count]
    header = used[0]
    if context.options.skip is None:
        header = _below_title(rows, filled, used, line_of, file)
        if header != used[0]:
            text = (
                f"the header is taken from line {line_of(header)}, below a title; --option skip=N overrides"
            )
            context.note(text, file)
    below = next((rows[position] for position in used if position > header), None)
    if context.options.header is None and below and _looks_like_data(rows[header], below):
        raise SourceError(
            "the first row looks like data, not like column names",
            file.line(line_of(header)),
            "Give --option header=false (and --option names=A,B if you like), or --option header=true.",
        )
    return header


def _below_title(
    rows: Rows, filled: list[int], used: list[int], line_of: Callable[[int], int], file: DataFile
) -> int:
    wide = [position for position in used if 2 * filled[position] > max(filled)]
    for position in wide:
        above = max(filled[:position], default=0)
        if (
            0 < above <= min(2, filled[position] - 1)
            and not filled[position - 1]
            and not _has_values(rows[position])
        ):
            return position
    first, header = used[0], wide[0]
    gap = next((position for position in used[1:] if not filled[position - 1]), None)
    if gap in wide and gap is not None and not _has_values(rows[gap]):
        title = [rows[position] for position in used if position < gap]
        if _is_labelled_value(title[0]):
            return gap
        if (len(title) == 1 or max(filled[:gap]) <= 2) and _heads_values(rows[gap], rows[gap + 1 :]):
            raise _title_or_header("looks like column names", line_of(gap), line_of(first), file)
    unnamed_index = not rows[first][0] and filled[first] == max(filled) - 1
    if header in (first, used[-1]) or _has_values(rows[header]) or unnamed_index:
        return first
    if max(filled[:header]) == 1 and any(map(_has_values, rows[header + 1 :])):
        return header
    raise _title_or_header("has far more cells", line_of(header), line_of(first), file)


def _is_labelled_value(row: Sequence[str]) -> bool:
    """As in `Vendor:`, `ACME`."""
    return [cell.endswith((":", "\uff1a")) for cell in row if cell][:2] == [True, False]


def _heads_values(row: Sequence[str], below: Rows) -> bool:
    """Whether one of its cells is a word right above nothing but numbers or dates."""
    if not below or not any(below[0]):
        return False
    for position, name in enumerate(row):
        cells = [cell for other in below for cell in other[position : position + 1] if cell]
        if name and name not in NULL_MARKERS and cells and all(map(_VALUE.fullmatch, cells)):
            return True
    return False


def _title_or_header(sign: str, line: int, first_line: int, file: DataFile) -> SourceError:
    return SourceError(
        f"line {line} {sign}, so the lines above it may be a title or may be the header",
        file.line(first_line),
        f"Give --option skip={line - 1} to start at line {line}, or --option skip=0 to start at the top.",
    )


def _looks_like_data(first: Sequence[str], second: Sequence[str]) -> bool:
    pairs = [(a, b) for a, b in zip(first, second, strict=False) if a and b]
    return _has_values(first) and all(
        bool(_VALUE.fullmatch(a)) == bool(_VALUE.fullmatch(b)) for a, b in pairs
    )


def column_names(first_row: Sequence[str], file: DataFile, context: Context) -> list[str]:
    options = context.options
    check_width(len(first_row), file, "Check the separator and the line ends.")
    if options.names and len(options.names) != len(first_row):
        problem = f"the option names gives {len(options.names)} names for {len(first_row)} columns"
        raise UsageError(problem, file.name, "Give one name for each column.")
    return unique_names(options.names or [("" if options.header is False else cell) for cell in first_row])


def note_totals(last_row: Sequence[str], file: DataFile, context: Context) -> None:
    if not context.options.skip_footer and any(map(_TOTAL.fullmatch, last_row[:2])):
        text = "the last row looks like totals, and is read as data; --option skip_footer=1 leaves it out"
        context.note(text, file)


def empty_rows(data: pa.RecordBatch) -> pa.Array | None:
    """Which rows have no value at all, if any."""
    if not data.num_columns or not all(data.column(n).null_count for n in range(data.num_columns)):
        return None
    empty = data.column(0).is_null()
    for column in data.columns[1:]:
        empty = pc.and_(empty, column.is_null())
    return empty if empty.true_count else None


def with_empty_rows_settled(data: pa.RecordBatch, file: DataFile, context: Context) -> pa.RecordBatch:
    if (empty := empty_rows(data)) is None:
        return data
    if context.options.empty_rows == "skip":
        return data.filter(pc.invert(empty))
    note_empty_rows(file, context)
    return data


def note_empty_rows(file: DataFile, context: Context) -> None:
    context.note(
        "rows of empty cells are read as rows of NULL; --option empty_rows=skip leaves them out", file
    )
