"""Arrow parses a block of delimited records as strings. Where it cannot, they are parsed one at a time."""

import codecs
import functools
import itertools
from collections.abc import Iterator
from contextlib import closing

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from pyarrow import csv

from ddbmigrate.connectors.files.columns import folder_values
from ddbmigrate.connectors.files.data_file import (
    CHARSET_REMEDY,
    MAX_RECORD_BYTES,
    DataFile,
    count_lines,
    line_blocks,
    reading,
)
from ddbmigrate.connectors.files.formats import headers
from ddbmigrate.connectors.files.formats.body import has_a_full_column
from ddbmigrate.connectors.files.formats.cells import batch_of
from ddbmigrate.connectors.files.formats.delimited_head import (
    TEXT_FORMULA,
    Layout,
    check_one_table,
    other_escape,
    read_layout,
)
from ddbmigrate.connectors.files.formats.stretches import Stretches
from ddbmigrate.connectors.files.inference.profile import STRINGS
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.files.pieces import (
    BadRow,
    Context,
    Piece,
    malformed,
)
from ddbmigrate.connectors.source import Batch
from ddbmigrate.mappings.errors import SourceError
from ddbmigrate.mappings.records import replace

STEP_BYTES = 4 << 20  # Arrow parses a wide file's large block faster in steps that fit the cache
_MANY_UNDECODABLE = 10
_MANY_UNEVEN = 3  # fewer are more likely to be damaged
_SEARCHED_BYTES = 4 << 20  # for a second table, in each of a file's first blocks


class Block(Struct):
    """Whole records, which are parsed when this is called."""

    data: bytes  # starts with the records
    size: int
    simple: bool  # whether Arrow's parser reads them as we do, unless the header is among them
    has_quotes: bool
    line: int  # but for the lines of the `stretches` before it
    lines: int  # only an estimate, for one of the `stretches`
    layout: Layout
    file: DataFile
    context: Context
    position: int | None  # in the file, where that is plain and it matters
    stretches: Stretches | None
    ragged_end: int = 0  # how many lines that end the file have the wrong number of fields

    @property
    def text(self) -> bytes:
        return self.data[: self.size]

    def __call__(self) -> Piece:
        is_simple = self.simple and self.size and not has_header(text := self.text, self.layout)
        if is_simple and (data := parse_with_arrow(text, self.layout)) is not None:
            batch = Batch(headers.with_empty_rows_settled(data, self.file, self.context, self.has_gaps))
        else:
            batch = _parse_by_record(self)
        return Piece(Batch(_without_formulas(batch.data), batch.flaws) if self.layout.has_formulas else batch)

    def has_gaps(self) -> bool:
        return _has_gaps(self.file, self.context.options)

    def is_like(self, other: "Block") -> bool:
        is_alike = self.layout is other.layout or self.layout == other.layout
        return is_alike and folder_values(self.file) == folder_values(other.file)

    @property
    def can_be_joined(self) -> bool:
        return self.simple and not self.layout.has_formulas and self.size > 0


def has_header(text: bytes, layout: Layout) -> bool:
    return layout.header is not None and layout.header in text


def _without_formulas(data: pa.RecordBatch) -> pa.RecordBatch:
    """Unwrap text such as `="000001"`, and keep the columns that have any from becoming numbers."""
    columns = [
        (pc.replace_substring_regex(text, TEXT_FORMULA, r"\1"), STRINGS)
        if pc.match_substring_regex(text, TEXT_FORMULA).true_count
        else (text, None)
        for text in data.columns
    ]
    return batch_of(data.schema.names, columns).data


@functools.lru_cache(maxsize=64)
def _has_gaps(file: DataFile, options: Options) -> bool:
    """Tell whether a file's rows of empty cells are gaps.

    Only its own head counts, whatever is read with it.
    """
    context = Context(options)
    with reading(file), closing(line_blocks(file, options.encoding, 1 << 16)) as blocks:
        head = head_of(blocks, file, context)
    if (layout := read_layout(head, file, context)) is None or len(layout.names) < 2:
        return False
    records = itertools.islice(layout.dialect.records(head, layout.start), headers.SAMPLE_ROWS // 2)
    return has_a_full_column([layout.cells(record.text) for record in records])


def head_of(blocks: Iterator[bytes], file: DataFile, context: Context) -> bytes:
    """Take as many of a file's first blocks as it needs to find the layout."""
    head, lines = [], 0
    for block in blocks:
        head.append(block)
        lines += count_lines(block) if len(block) != file.size else 0  # no more will come
        if (
            lines > (context.options.skip or 0) + headers.SAMPLE_ROWS
            or sum(map(len, head)) > MAX_RECORD_BYTES
        ):
            break
    return b"".join(head)


def line_at(line: int, position: int | None, stretches: Stretches | None) -> int:
    """Return the number of a line, with those of the stretches before its position counted in."""
    return line + stretches.lines_before(position) if stretches else line


@functools.lru_cache(maxsize=64)
def _arrow_options(
    names: tuple[str, ...], separator: bytes, quote: bytes, check_utf8: bool, step_bytes: int
) -> tuple[object, ...]:
    return (
        csv.ReadOptions(use_threads=False, block_size=step_bytes, column_names=names),
        csv.ParseOptions(
            delimiter=separator.decode(),
            quote_char=quote.decode() or False,
            newlines_in_values=True,
            ignore_empty_lines=len(names) > 1,
        ),
        csv.ConvertOptions(
            check_utf8=check_utf8,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )


def parse_with_arrow(block: bytes, layout: Layout) -> pa.RecordBatch | None:
    """Parse a block with Arrow, or return None if any row is bad."""
    dialect = layout.dialect
    if block.startswith(codecs.BOM_UTF8):  # it is part of a value, and Arrow drops the first
        block = codecs.BOM_UTF8 + block
    # Arrow drops the line feed of a \r\n that two of its steps share, even inside quotes.
    in_steps = len(block) > 2 * STEP_BYTES and not (b"\r" in block and dialect.quote in block)
    names = (*layout.names, *[""] * layout.has_spare_field)
    step_bytes = STEP_BYTES if in_steps else 1 << 30
    options = _arrow_options(names, dialect.separator, dialect.quote, not block.isascii(), step_bytes)
    try:
        batches = csv.read_csv(pa.BufferReader(block), *options).combine_chunks().to_batches()
    except pa.ArrowInvalid:
        return None
    if len(batches) != 1:
        return None
    if layout.has_spare_field:
        if batches[0].columns[-1].null_count < len(batches[0]):
            return None
        batches[0] = batches[0].remove_column(len(layout.names))
    if not dialect.padded:
        return batches[0]
    trimmed = (pc.ascii_ltrim(column, " ") for column in batches[0].columns)
    return pa.record_batch([pc.if_else(pc.equal(c, ""), None, c) for c in trimmed], layout.names)


def _is_comment(text: bytes, fields: int, layout: Layout) -> bool:
    """Tell whether a line that starts with # cannot be a row, even a broken one."""
    is_apart = layout.has_comments or (0 in layout.body.typed and text.startswith(b"# "))
    return is_apart and fields != len(layout.names)


def _is_title(record: bytes, layout: Layout) -> bool:
    return bool(record) and not layout.body.values_in(layout.cells(record))


def _parse_by_record(whole: Block) -> Batch:
    """Parse the slow way, which finds each bad row and its line, and reads what Arrow cannot."""
    block, layout, file, context = whole.text, whole.layout, whole.file, whole.context
    line = line_at(whole.line, whole.position, whole.stretches)
    width, options = len(layout.names), context.options
    not_text = f"is not {options.encoding or 'UTF-8'} text; --option encoding=NAME names another charset"
    rows: list[list[bytes | None]] = []
    bad: list[tuple[int, BadRow]] = []
    uneven: dict[int, int] = {}  # the fields of those bad rows whose values are in the right columns
    counted = beyond_ascii = 0
    previous, is_searched = b"", options.skip is not None or options.rows is not None
    for record in layout.dialect.records(block):
        fields, problem = layout.dialect.fields(record.text), ""
        if len(fields) != width and not record.text.strip():
            continue
        if layout.has_spare_field and fields[width:] == [None]:
            fields.pop()
        if record.text.removeprefix(codecs.BOM_UTF8) == layout.header:
            if not is_searched and _is_title(previous, layout):
                is_searched = True
                with reading(file), closing(line_blocks(file, options.encoding, _SEARCHED_BYTES)) as blocks:
                    check_one_table(b"".join(itertools.islice(blocks, 3)), layout, file, context)
            headers.note_repeated_header(file, context)
            continue
        if record.text.startswith(b"#") and _is_comment(record.text, len(fields), layout):
            context.note("left out as not data: comments, which start with #", file)
            continue
        previous = record.text if any(fields) else previous
        fields += [None] * (layout.fields - len(fields))
        if not record.well_quoted:
            problem = (
                f"has text after a closing quote; --option quote=none or {other_escape(options)} may fit"
            )
        elif len(fields) != width:
            problem = (
                f"has {'more' if len(fields) > width else 'fewer'} fields than the table's {width} columns"
            )
            if whole.ragged_end:
                problem += f"; --option skip_footer={whole.ragged_end} leaves out the last lines"
            elif layout.body.lines_up(layout.cells(record.text)):
                uneven[len(bad)] = len(fields)
        if not record.text.isascii():
            beyond_ascii += 1
            problem = problem if record.text.decode(errors="ignore").encode() == record.text else not_text
        if problem:
            line, counted = line + count_lines(block[counted : record.start]), record.start
            bad.append((len(rows), BadRow(problem, record.text.decode(errors="backslashreplace"), line)))
            fields = [None] * width
        elif fields.count(None) == width and not headers.keeps_empty_rows(file, context, whole.has_gaps):
            continue
        rows.append(fields)
    if len(uneven) >= _MANY_UNEVEN:
        advice = (
            f"; if lines differ only at their ends, --option fields={max(width, *uneven.values())} reads them"
        )
        bad = [
            (at, replace(row, problem=row.problem + advice * (n in uneven and row.problem != not_text)))
            for n, (at, row) in enumerate(bad)
        ]
    undecodable = [row for _, row in bad if row.problem == not_text]
    if 2 * len(undecodable) > beyond_ascii and len(undecodable) > min(_MANY_UNDECODABLE, len(rows) // 2):
        problem = f"this is not {options.encoding or 'UTF-8'} text"
        raise SourceError(problem, file.line(undecodable[0].line), CHARSET_REMEDY)
    columns = zip(*rows, strict=True) if rows else [()] * width
    arrays = [pa.array(column, pa.binary()).view(pa.string()) for column in columns]
    return Batch(pa.record_batch(arrays, layout.names), malformed(bad))
