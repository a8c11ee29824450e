"""Workbooks: XLSX, XLS, XLSB and ODS. The library holds one sheet in memory."""

import datetime
import functools
import itertools
import re
import struct
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ddbmigrate.connectors.access import import_extra, unknown_name
from ddbmigrate.connectors.files.data_file import DataFile, check_expansion, damaged, open_seekable, reading
from ddbmigrate.connectors.files.formats import headers, ods_cells, xls_cells, xlsb_cells, xlsx_cells
from ddbmigrate.connectors.files.formats.body import find_footer, has_a_full_column
from ddbmigrate.connectors.files.formats.cells import Bare, Column, batch_of, column_of, kinds_in, text_of
from ddbmigrate.connectors.files.formats.sheet_details import EXACT_INTEGERS, Detail, merged_down
from ddbmigrate.connectors.files.inference.fit import all_match
from ddbmigrate.connectors.files.inference.profile import NUMBERS, PARSED, Form
from ddbmigrate.connectors.files.pieces import Context, Part, Piece, Pieces, without_last
from ddbmigrate.connectors.source import Batch
from ddbmigrate.mappings.buffers import from_numpy, raw_values
from ddbmigrate.mappings.errors import SourceError
from ddbmigrate.mappings.names import unique_names
from ddbmigrate.mappings.units import listed

MAX_CELLS = 100_000_000
_CELLS_PER_PIECE = 200_000
_FEWEST_ROWS = 1000  # to a piece, since each of its columns has a fixed cost
_ALL = "all"
_SHEET_PART = re.compile(r"xl/worksheets/[^/]*\.(xml|bin)")


@contextmanager
def _workbook(file: DataFile) -> Iterator[Any]:
    calamine = import_extra("python_calamine", "excel")
    with reading(file, calamine.CalamineError, struct.error), open_seekable(file) as stream:
        if zipfile.is_zipfile(stream):
            _check_size(zipfile.ZipFile(stream), file)
        stream.seek(0)
        try:
            with calamine.CalamineWorkbook.from_filelike(stream) as book:
                yield book
        except BaseException as error:
            if type(error).__name__ != "PanicException":  # Rust's, which no module exports
                raise
            raise damaged(file.name, error) from None


def _check_size(archive: zipfile.ZipFile, file: DataFile) -> None:
    """The library allocates every cell up to the farthest one, and ends the process where it cannot."""
    check_expansion(file.name, file.size, sum(entry.file_size for entry in archive.infolist()))
    for path in filter(_SHEET_PART.fullmatch, archive.namelist()):
        if (xlsx_cells if path.endswith(".xml") else xlsb_cells).spans_over(archive, path, MAX_CELLS):
            remedy = "Delete stray cells far from the table, or save the sheet as CSV."
            raise SourceError(f"a sheet spans more than {MAX_CELLS:,} cells", file.name, remedy)


def _details(file: DataFile, sheet: str, context: Context) -> Iterator[Detail]:
    """Stops at a formula that was never calculated."""
    where, needs_results = f"{file.name}, sheet {sheet}", context.options.formulas == "stop"
    with (
        reading(file, ElementTree.ParseError, KeyError, ValueError, struct.error),
        open_seekable(file) as stream,
    ):
        if stream.read(len(xls_cells.SIGNATURE)) == xls_cells.SIGNATURE:
            stream.seek(0)
            yield from xls_cells.details(stream.read(), sheet, lambda text: context.note(text, file))
            return
        archive = zipfile.ZipFile(stream)
        if xlsx_cells.WORKBOOK in archive.namelist():
            yield from xlsx_cells.details(archive, sheet, where, needs_results)
        elif xlsb_cells.WORKBOOK in archive.namelist():
            yield from xlsb_cells.details(archive, sheet)
        elif ods_cells.CONTENT in archive.namelist():
            yield from ods_cells.details(archive, sheet, where, needs_results)


def _worksheets(book: Any, file: DataFile, context: Context) -> list[str]:
    sheets = [sheet for sheet in book.sheets_metadata if str(sheet.typ).endswith(".WorkSheet")]
    if hidden := [sheet.name for sheet in sheets if not str(sheet.visible).endswith(".Visible")]:
        context.note(
            f"hidden sheets are left out unless --option sheet=NAME names one: {listed(hidden)}", file
        )
    names = [sheet.name for sheet in sheets if sheet.name not in hidden]
    return (
        names
        if len(names) == 1
        else [name for name in names if book.get_sheet_by_name(name, load_merged_cells=False).height]
    )


def sections(file: DataFile, context: Context) -> list[str]:
    asked = context.options.sheet
    with _workbook(file) as book:
        if asked is None:
            return _worksheets(book, file, context)
        numbered = {str(number): name for number, name in enumerate(book.sheet_names, 1)}
        known = {_ALL: ""} | numbered | {name.casefold(): name for name in book.sheet_names}
        if asked.casefold() not in known:
            raise unknown_name("sheet", asked, book.sheet_names, file.name)
        return [known[asked.casefold()]]


def scan(part: Part, context: Context) -> Pieces:
    with _workbook(part.file) as book:
        for name in [part.section] if part.section else _worksheets(book, part.file, context):
            details = list(_details(part.file, name, context))
            sheet, merged = _sheet(book, name)
            for (top, left), (bottom, _) in merged if sheet.height else ():
                details += merged_down(range(top, min(bottom, sheet.end[0]) + 1), left)
            batches = _batches(sheet, _by_row(details), part.file, context)
            for batch in without_last(batches, context.options.skip_footer or 0):
                if not part.section:
                    values, _ = column_of([name] * len(batch.data), {str})
                    names = unique_names([*batch.data.schema.names, "sheet"])
                    batch = Batch(batch.data.append_column(names[-1], values))
                yield Piece(batch)


def _sheet(book: Any, name: str) -> tuple[Any, list[Any]]:
    """Return a sheet and its ranges of merged cells. Those of ODS are among its details instead."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    except import_extra("python_calamine", "excel").MergedCellsNotSupported:
        return book.get_sheet_by_name(name, load_merged_cells=False), []
    return sheet, sheet.merged_cell_ranges or []


def _plain(cell: Any) -> Any:
    """Workbooks store whole numbers as floats. An error cell keeps its text, such as #DIV/0!."""
    if type(cell) is float:
        return int(cell) if cell.is_integer() and abs(cell) <= EXACT_INTEGERS else cell
    return Bare(cell.value) if type(cell).__name__ == "CellError" else None if cell == "" else cell


def _texts(row: list[Any]) -> list[str]:
    return ["" if cell is None else text_of(cell).strip() for cell in map(_plain, row)]


def _clock(span: datetime.timedelta) -> Bare:
    minutes, rest = divmod(abs(span) // datetime.timedelta(microseconds=1), 60 * 10**6)
    seconds = f"{rest // 10**6:02}.{rest % 10**6:06}".rstrip("0").rstrip(".")
    return Bare(f"{'-' if span.days < 0 else ''}{minutes // 60:02}:{minutes % 60:02}:{seconds}")


def _whole_numbers(cells: Sequence[float]) -> pa.Array | None:
    """Return the cells as `_plain` would, if it would make integers of all."""
    numbers = np.array(cells)
    are_whole = (np.abs(numbers) <= EXACT_INTEGERS).all() and (np.trunc(numbers) == numbers).all()
    return from_numpy(numbers.astype(np.int64)) if are_whole else None


def _instants(cells: Sequence[datetime.datetime]) -> pa.Array:
    """Return the cells in the largest unit that holds them all."""
    ticks = raw_values(pa.array(cells, pa.timestamp("us")), np.int64)
    unit, size = next(each for each in (("s", 10**6), ("ms", 1000), ("us", 1)) if not (ticks % each[1]).any())
    return from_numpy(ticks // size, pa.timestamp(unit))


def _column(cells: tuple[Any, ...], form: Form = Form.TEXT) -> Column:
    """Durations are spelt as the sheet shows them, except among dates, where they would pass for times."""
    kinds = set(map(type, cells))
    if kinds == {float} and (whole := _whole_numbers(cells)) is not None:
        return (whole, PARSED) if form is Form.TYPED else (whole.cast(pa.string()), None)
    if kinds == {float} and form is Form.TYPED and np.abs(numbers := np.array(cells)).max() < EXACT_INTEGERS:
        return from_numpy(numbers + 0.0), NUMBERS  # which makes -0 the 0 that a sheet shows
    if kinds == {datetime.datetime} and form is Form.TYPED:
        return _instants(cells), PARSED
    values = cells if kinds == {str} and "" not in cells else list(map(_plain, cells))
    kinds = kinds_in(values)
    if datetime.timedelta in kinds and kinds.isdisjoint((datetime.date, datetime.datetime)):
        values = [_clock(value) if type(value) is datetime.timedelta else value for value in values]
        kinds = kinds_in(values)
    text, metadata = column_of(values, kinds)
    return text, None if kinds == {str} and not _are_codes(text) else metadata


def _are_codes(text: pa.Array) -> bool:
    """Numbers are often stored as text by mistake, but digits that all have one length are so on purpose."""
    lengths = pc.min_max(pc.utf8_length(text))
    return lengths["min"] == lengths["max"] and all_match(text, "[0-9]{4,}")


def _by_row(details: Iterable[Detail]) -> dict[int, list[Detail]]:
    found: dict[int, list[Detail]] = {}
    for detail in details:
        found.setdefault(detail.row, []).append(detail)
    return found


def _rows(sheet: Any, details: dict[int, list[Detail]]) -> Iterator[list[Any]]:
    """From the sheet's first row and its first used column, with codes as they are shown."""
    for number, row in enumerate(sheet.iter_rows(preserve_errors=True)):
        for _, column, mend in details.get(number, ()):
            if 0 <= (at := column - sheet.start[1]) < len(row):
                row[at] = mend(row[at])
        yield row


def _batches(
    sheet: Any, details: dict[int, list[Detail]], file: DataFile, context: Context
) -> Iterator[Batch]:
    if not sheet.height:
        return
    options = context.options
    skipped = max(sheet.start[0], options.skip or 0)
    rows = itertools.islice(_rows(sheet, details), skipped, None)
    head = list(itertools.islice(rows, min(headers.SAMPLE_ROWS, max(30, _CELLS_PER_PIECE // sheet.width))))
    texts = [_texts(row) for row in head]
    if not any(map(any, texts)):
        return
    first_row: Sequence[str] = texts[0]
    start, header = 0, None
    if options.header is not False:
        found = headers.find_head(texts, lambda position: skipped + position + 1, file, context)
        start, first_row = found.start, found.names
        header = (
            head[found.header] if len(first_row) > 1 and found.body.words_in(texts[found.header]) else None
        )
        for note in found.notes:
            context.note(note, file)
    names = headers.column_names(first_row, file, context)
    yield batch_of(names, [_column(())] * len(names))
    are_gaps = functools.partial(has_a_full_column, texts[start:] if len(names) > 1 else [])
    rows_left = _above_footer(itertools.chain(head[start:], rows), skipped + start + 1, file, context)
    while block := list(itertools.islice(rows_left, max(_CELLS_PER_PIECE // len(names), _FEWEST_ROWS))):
        if header in block:
            headers.note_repeated_header(file, context)
            block = [row for row in block if row != header]
        if block:
            columns = map(_column, zip(*block, strict=True), map(context.form_of, names))
            data = batch_of(names, list(columns)).data
            yield Batch(headers.with_empty_rows_settled(data, file, context, are_gaps))


def _above_footer(
    rows: Iterator[list[Any]], line: int, file: DataFile, context: Context
) -> Iterator[list[Any]]:
    last, count = list[list[Any]](), 0
    while more := list(itertools.islice(rows, headers.SAMPLE_ROWS)):
        last, count = last + more, count + len(more)
        yield from last[: -headers.SAMPLE_ROWS]
        del last[: -headers.SAMPLE_ROWS]
    dropped = 0
    if last and headers.looks_for_footer(context):
        footer = find_footer([_texts(row) for row in last], len(last[0]), count == len(last))
        dropped = headers.rows_to_drop(footer, footer.rows, line + count - footer.rows, file, context)
    yield from itertools.islice(last, len(last) - dropped)
