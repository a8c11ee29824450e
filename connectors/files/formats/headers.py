"""Where a table starts and ends in a grid of cells, for delimited files and sheets alike."""

import re
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from ddbmigrate.connectors.files.advice import Choice, Unclear, unclear
from ddbmigrate.connectors.files.data_file import DataFile
from ddbmigrate.connectors.files.formats import several_tables, titles
from ddbmigrate.connectors.files.formats.body import (
    Body,
    Footer,
    Row,
    Rows,
    filled,
    is_value,
    is_word,
)
from ddbmigrate.connectors.files.pieces import Context, check_width
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.names import unique_names
from ddbmigrate.mappings.units import counted

SAMPLE_ROWS = 300
_UNIT = re.compile(r"[%°²³/]|^[(\[].*[)\]]$|^[-=_]+$")


class Head(Struct, frozen=True):
    """Positions are among the rows of the sample."""

    header: int
    start: int  # of the body
    names: Row
    body: Body
    notes: tuple[str, ...]


def find_head(rows: Rows, line_of: Callable[[int], int], file: DataFile, context: Context) -> Head:
    """Find the header and the first row of data among a file's first rows, of which one is not empty."""
    return _Finder(rows, line_of, file, context).head()


class _Finder:
    def __init__(self, rows: Rows, line_of: Callable[[int], int], file: DataFile, context: Context) -> None:
        self._rows, self._line_of, self._file, self._options = rows, line_of, file, context.options
        self._used = [position for position, row in enumerate(rows) if any(row)]
        is_given = self._options.skip is not None
        self._body = Body.of(rows, len(rows[self._used[0]]) if is_given else None)
        self._data = [position for position in self._used if self._body.holds(rows[position])]
        self._breadth = max((filled(rows[position]) for position in self._data), default=0)

    def head(self) -> Head:
        rows, first, notes = self._rows, self._used[0], []
        header = first if self._options.skip is not None else self._header()
        if header != first:
            notes.append(
                f"the header is taken from line {self._line_of(header)}, below lines that are not data; "
                "--option skip=N overrides"
            )
        below = [position for position in self._used if position > header]
        if self._options.header is None and below and titles.looks_like_data(rows[header], rows[below[0]]):
            raise self._no_header(header)
        count = self._options.skip_below_header
        labels = self._labels_below(header, below) if count is None else below[:count]
        names = list(rows[header])
        if header != first and names[0].startswith("#"):
            names[0] = names[0].lstrip("# ")
        last = rows[labels[-1]] if labels else []
        if len(last) == len(names) and filled(last) == 1 and last[0] and (labels[1:] or not names[0]):
            names[0] = last[0]  # pandas writes the name of its index below the other names
        if labels and count is None:
            notes.append(
                f"left out as not data: {counted(len(labels), 'row')} of words below the header; "
                "--option skip_below_header=N overrides"
            )
        start = max([header, *labels]) + 1
        if self._options.skip is None and self._options.rows is None:
            self._check_one_table(header, start)
        return Head(header, start, names, self._body, tuple(notes))

    def _is_label(self, row: Row) -> bool:
        """Tell whether a row could be a header: it spans the table, with words above the body's values."""
        body = self._body
        lacks_only_keys = filled(row) == body.words_in(row) > 1 and all(row[-filled(row) :])
        spans = len(row) == body.width and (2 * filled(row) > self._breadth or lacks_only_keys)
        return spans and body.words_in(row) > body.values_in(row)

    def _has_names(self, row: Row) -> bool:
        """Tell whether a row has a different word for each column, the first aside."""
        cells = set(filter(is_word, row[1:]))
        return self._is_label(row) and len(cells) == filled(row[1:]) >= self._breadth - 1

    def _header(self) -> int:
        rows, body = self._rows, self._body
        blocks = self._label_blocks() if len(body.typed) > 1 else []
        if not blocks:
            return self._header_by_widths()
        headers = [self._header_in(block) for block in blocks]
        clean = [n for n in self._data if not body.words_in(rows[n]) and 2 * filled(rows[n]) > self._breadth]
        rivals = [n for n in blocks[-1] if n < headers[-1] and self._has_names(rows[n])]
        is_first = (not clean or clean[0] > headers[-1]) and not several_tables.hold_a_table(
            rows[: headers[-1]]
        )
        if is_first and not rivals:
            return headers[-1]
        if several_tables.hold_a_table(rows[: headers[0]]):
            headers.insert(0, self._used[0])
        raise self._several_tables(headers, [*rivals, self._used[0]])

    def _check_one_table(self, header: int, start: int) -> None:
        """Stop at another table or a heading below the first row of data."""
        rows, first = self._rows, next((position for position in self._data if position > header), None)
        if first is None:
            return
        if later := several_tables.later_headers(rows, header, first):
            raise self._several_tables([header, *later], [header])
        if found := several_tables.headings(rows, start, self._body):
            choices = several_tables.section_choices(rows, header, start, found, self._line_of)
            choices.append(Choice(self._skip_to(header), "if it is data"))
            where = self._file.line(self._line_of(found[0]))
            raise unclear("this row looks like a heading amid the data", where, choices, self._file)

    def _several_tables(self, headers: list[int], others: list[int]) -> Unclear:
        """Ask which table is meant. `others` are further places at which one might start."""
        whole = [
            Choice(self._skip_to(n), f"to read all from line {self._line_of(n)} as one table")
            for n in dict.fromkeys(others)
            if n != headers[-1]
        ]
        return unclear(
            f"line {self._line_of(headers[-1])} looks like column names, so the lines above it may not be "
            "part of the table",
            self._file.line(self._line_of(self._used[0])),
            [*several_tables.table_choices(self._rows, headers, self._line_of), *whole],
            self._file,
        )

    def _label_blocks(self) -> list[list[int]]:
        """Return the runs of labels that have data below them. One amid the data must look like names."""
        blocks, run, data = list[list[int]](), list[int](), set(self._data)
        for position in self._used:
            if self._is_label(self._rows[position]):
                run.append(position)
            elif position in data:
                seen = [self._rows[n] for block in blocks for n in block]
                names = [n for n in run if self._has_names(self._rows[n]) and self._rows[n] not in seen]
                if names or (
                    run and not blocks and sum(n < run[0] for n in self._data) < len(self._data) / 4
                ):
                    blocks.append(run)
                run = []
        return blocks

    def _header_in(self, block: list[int]) -> int:
        """Return the first of the labels right above the body that has mostly different words."""
        rows = self._rows
        group = block[max(n for n in range(len(block)) if not n or block[n - 1] != block[n] - 1) :]
        words = {n: len(set(filter(is_word, rows[n]))) for n in group}
        pure = [n for n in group if not any(map(is_value, rows[n]))] or group
        return next((n for n in pure if words[n] > 0.7 * self._breadth), max(pure, key=words.__getitem__))

    def _header_by_widths(self) -> int:
        rows, first = self._rows, self._used[0]
        start, width = self._data[0] if self._data else first, self._body.width
        above = [rows[n] for n in self._used if n < start]
        if (
            above
            and all(len(row) != width or filled(row) == 1 < self._breadth - 1 for row in above)
            and self._data[1:]
            and not several_tables.hold_a_table(above)
            and len(above[-1]) <= width
            and titles.looks_like_data(rows[start], rows[self._data[1]])
        ):
            raise self._no_header(start, above[-1])
        header, rival = titles.below_title(rows)
        if rival is None:
            return header
        as_one_column = {"sep": "tab"} if len(rows[header]) == 1 else {}
        raise unclear(
            f"line {self._line_of(rival)} looks like column names, so the lines above it may be a title or "
            "may be the header",
            self._file.line(self._line_of(header)),
            [
                Choice(self._skip_to(rival), f"to start at line {self._line_of(rival)}"),
                Choice({"skip": 0, **as_one_column}, "to start at the top"),
            ],
            self._file,
        )

    def _skip_to(self, position: int) -> dict[str, object]:
        return several_tables.skip_to(position, self._rows, self._line_of)

    def _no_header(self, position: int, above: Row = ()) -> Unclear:
        skip = self._skip_to(position) if position != self._used[0] else {}
        choices = [
            Choice({**skip, "header": "false"}, "to number the columns (--option names=A,B names them)"),
            Choice({**skip, "header": "true"}, "if these are their names"),
        ]
        is_one_short = len(above) == len(self._rows[position]) - 1 > 1
        if is_one_short and position == self._used[1]:  # as R writes a table with its rows' names
            names = ",".join(["row", *above])
            choices.insert(0, Choice({**skip, "header": "false", "names": names}, "if the first has no name"))
        problem = "the first row looks like data, not like column names"
        return unclear(problem, self._file.line(self._line_of(position)), choices, self._file)

    def _labels_below(self, header: int, below: list[int]) -> list[int]:
        """Return the rows of units or further names between the header and the body."""
        rows, body = self._rows, self._body
        start = next((position for position in self._data if position > header), None)
        if start is None or self._options.rows is not None:  # a range of rows counts from the header
            return []
        labels: list[int] = []
        for position in (position for position in below if position < start):
            row = rows[position]
            names_index = filled(row) == 1 and 0 in body.typed and is_word(row[0])
            if len(row) > body.width or body.values_in(row):
                break
            is_one_unit = not row[0] and body.words_in(row) == sum(map(is_word, row)) == 1 < len(body.typed)
            if not (
                body.words_in(row) > 1 or is_one_unit or (names_index and (labels or not rows[header][0]))
            ):
                break
            labels.append(position)
        doubtful = [n for n in labels if not self._is_plainly_not_data(rows[n])]
        rivals = [n for n in labels if self._has_names(rows[n]) and not any(map(_UNIT.search, rows[n]))]
        if not (doubtful or rivals):
            return labels
        line = self._line_of((doubtful or rivals)[0])
        choices = [
            Choice({"skip_below_header": len(labels)}, "to leave it out"),
            *(
                Choice(
                    {**self._skip_to(n), "skip_below_header": labels[::-1].index(n)},
                    "to take the names from it",
                )
                for n in rivals[:1]
            ),
            Choice({"skip_below_header": 0}, "if it is data"),
        ]
        problem = "this row has words where the rows below it have numbers or dates"
        raise unclear(problem, self._file.line(line), choices, self._file)

    def _is_plainly_not_data(self, row: Row) -> bool:
        body = self._body
        texts = [
            cell
            for position, cell in enumerate(row)
            if position not in body.typed and (is_word(cell) or is_value(cell))
        ]
        has_units = sum(bool(_UNIT.search(cell)) for cell in row) > 1
        return not texts or has_units or (bool(body.dated) and body.words_in(row) > 2)


def column_names(first_row: Sequence[str], file: DataFile, context: Context) -> list[str]:
    options = context.options
    check_width(len(first_row), file, "Check the separator and the line ends.")
    if options.names and len(options.names) != len(first_row):
        problem = f"the option names gives {len(options.names)} names for {len(first_row)} columns"
        raise UsageError(problem, file.name, "Give one name for each column.")
    return unique_names(options.names or [("" if options.header is False else cell) for cell in first_row])


def looks_for_footer(context: Context) -> bool:
    """Tell whether the user has left it to us where the table ends."""
    options = context.options
    return options.skip_footer is None and options.rows_within(1 << 61).stop == 1 << 61


def rows_to_drop(footer: Footer, count: int, line: int, file: DataFile, context: Context) -> int:
    """Note a plain footer and return its rows, or stop at a doubtful one, which `count` rows make."""
    if footer.is_plain:
        text = f"left out as not data: {footer.what} below the table; --option skip_footer=N overrides"
        context.note(text, file)
        return footer.rows
    if footer.what:
        choices = [
            Choice({"skip_footer": count}, "to leave it out"),
            Choice({"skip_footer": 0}, "if it is data"),
        ]
        raise unclear(f"this row looks like {footer.what}", file.line(line), choices, file)
    return 0


def note_repeated_header(file: DataFile, context: Context) -> None:
    context.note("left out as not data: lines that repeat the header", file)


def empty_rows(data: pa.RecordBatch) -> pa.Array | None:
    """Return which rows have no value at all, if any."""
    if not data.num_columns or not all(data.column(n).null_count for n in range(data.num_columns)):
        return None
    empty = data.column(0).is_null()
    for column in data.columns[1:]:
        empty = pc.and_(empty, column.is_null())
    return empty if empty.true_count else None


def with_empty_rows_settled(
    data: pa.RecordBatch, file: DataFile, context: Context, are_gaps: Callable[[], bool]
) -> pa.RecordBatch:
    empty = empty_rows(data)
    return (
        data if empty is None or keeps_empty_rows(file, context, are_gaps) else data.filter(pc.invert(empty))
    )


def keeps_empty_rows(file: DataFile, context: Context, are_gaps: Callable[[], bool]) -> bool:
    """Decide about a file's rows of empty cells. `are_gaps` tells whether its other rows show them to be."""
    if context.options.empty_rows:
        return context.options.empty_rows == "keep"
    if are_gaps():
        context.note("left out as not data: rows of empty cells; --option empty_rows=keep overrides", file)
        return False
    context.note(
        "rows of empty cells are read as rows of NULL; --option empty_rows=skip leaves them out", file
    )
    return True
