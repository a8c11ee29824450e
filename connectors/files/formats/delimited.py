"""CSV and its kin. The text is cut into blocks of whole records, which threads parse as strings."""

import codecs
import functools
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from pyarrow import csv

from ddbmigrate.connectors.files.columns import folder_values
from ddbmigrate.connectors.files.data_file import (
    CHARSET_REMEDY,
    MAX_RECORD_BYTES,
    READ_FAULTS,
    DataFile,
    count_lines,
    damaged,
    first_bytes,
    line_blocks,
    reading,
    record_too_long,
)
from ddbmigrate.connectors.files.excerpts import Excerpt, Span, start_of_text
from ddbmigrate.connectors.files.formats import delimited_cells, headers, typed_cells
from ddbmigrate.connectors.files.formats.body import has_a_full_column
from ddbmigrate.connectors.files.formats.cells import batch_of
from ddbmigrate.connectors.files.formats.delimited_head import (
    TEXT_FORMULA,
    Layout,
    check_one_table,
    known_layout,
    other_escape,
    quote_remedy,
    read_layout,
)
from ddbmigrate.connectors.files.formats.delimited_tail import may_have_footer, without_footer
from ddbmigrate.connectors.files.formats.dialect import LINE, end_by_parity
from ddbmigrate.connectors.files.formats.stretches import Stretches
from ddbmigrate.connectors.files.inference.profile import STRINGS, Form
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.files.pieces import (
    BadRow,
    Context,
    Owners,
    Part,
    Pending,
    Piece,
    Pieces,
    Reread,
    malformed,
    without_last,
)
from ddbmigrate.connectors.source import Batch
from ddbmigrate.mappings.errors import MigrateError, SourceError
from ddbmigrate.mappings.records import replace

BLOCK_BYTES = 4 << 20
_COLUMNS_TO_A_BLOCK, _MOST_JOINED_BLOCKS = 128, 6
_MOST_CELLS = 4_000_000  # in a block of a wide file
_MOST_FOOTER_BYTES = 4 << 20
STEP_BYTES = 4 << 20  # Arrow parses a wide file's large block faster in steps that fit the cache
COMPILED_FROM_BYTES = 16 << 20  # of all files; below this, loading the compiled parser saves no time
FEWEST_COMPILED_BYTES = 64 << 10  # smaller pieces are profiled together, for which they must be text
_MANY_UNDECODABLE = 10
_MANY_UNEVEN = 3  # fewer are more likely to be damaged


class _Block(Struct):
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
        is_simple = self.simple and self.size and not _has_header(text := self.text, self.layout)
        if is_simple and (data := _parse_with_arrow(text, self.layout)) is not None:
            batch = Batch(headers.with_empty_rows_settled(data, self.file, self.context, self.has_gaps))
        else:
            batch = _parse_by_record(self)
        return Piece(Batch(_without_formulas(batch.data), batch.flaws) if self.layout.has_formulas else batch)

    def has_gaps(self) -> bool:
        return _has_gaps(self.file, self.context.options)

    def is_like(self, other: "_Block") -> bool:
        is_alike = self.layout is other.layout or self.layout == other.layout
        return is_alike and folder_values(self.file) == folder_values(other.file)

    @property
    def can_be_joined(self) -> bool:
        """Arrow drops a byte-order mark, but only at the start of what it is given."""
        is_simple = self.simple and not self.layout.has_formulas
        return is_simple and self.size > 0 and not self.data.startswith(codecs.BOM_UTF8)


def _has_header(text: bytes, layout: Layout) -> bool:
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


def column_names(part: Part, context: Context) -> list[str]:
    file, encoding = part.file, context.options.encoding
    # Files of one series mostly start with the same line, which settles their layout.
    head = first_bytes(file)
    head = head.decode(encoding.split(",")[-1], "replace").encode() if encoding else head
    layout = known_layout(head, context)
    if layout is None:
        with reading(file), closing(line_blocks(file, encoding, 1 << 16)) as blocks:
            layout = read_layout(_head(blocks, file, context), file, context)
    return layout.names if layout else []


@functools.lru_cache(maxsize=64)
def _has_gaps(file: DataFile, options: Options) -> bool:
    """Tell whether a file's rows of empty cells are gaps.

    Only its own head counts, whatever is read with it.
    """
    context = Context(options)
    with reading(file), closing(line_blocks(file, options.encoding, 1 << 16)) as blocks:
        head = _head(blocks, file, context)
    if (layout := read_layout(head, file, context)) is None or len(layout.names) < 2:
        return False
    records = itertools.islice(layout.dialect.records(head, layout.start), headers.SAMPLE_ROWS // 2)
    return has_a_full_column([layout.cells(record.text) for record in records])


def _head(blocks: Iterator[bytes], file: DataFile, context: Context) -> bytes:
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


def scan(part: Part, context: Context) -> Pieces:
    pieces, footer = _pieces(part, context), context.options.skip_footer
    return map(Piece, without_last((parse().batch for parse in pieces), footer)) if footer else pieces


def _pieces(part: Part, context: Context) -> Iterator[_Block]:
    file, cutter = part.file, None
    try:
        blocks = line_blocks(file, context.options.encoding, BLOCK_BYTES)
        head = _head(blocks, file, context)
        if (layout := read_layout(head, file, context)) is None:
            return
        context.separators.add(layout.dialect.separator)
        cutter = _Cutter(file, layout, context, head)
        held = deque([cutter.cut(head[layout.start :])])
        first_line = held[0].line
        del head  # it may be large
        if cutter.stretches:
            for block in cutter.stretched(cutter.stretches):
                yield from held
                held.clear()
                yield block
            blocks.close()
            blocks = line_blocks(file, None, BLOCK_BYTES, cutter.position or 0)
        while text := b"".join(itertools.islice(blocks, cutter.block_bytes // BLOCK_BYTES)):
            held.append(cutter.cut(text))
            while not _may_hold_footer(held):
                yield held.popleft()
    except READ_FAULTS as error:
        raise damaged(cutter.where() if cutter else file.line(1), error) from None
    if cutter.rest.strip():
        raise cutter.not_closed()
    yield from _above_footer(list(held), first_line)


class _Cutter:
    """This cuts a file's text into blocks of whole records, and keeps track of where they lie."""

    def __init__(self, file: DataFile, layout: Layout, context: Context, head: bytes) -> None:
        self._file, self._layout, self._context = file, layout, context
        self._line, self.rest = 1 + count_lines(head[: layout.start]), b""
        is_long = file.size > 2 * BLOCK_BYTES and _is_compiled(file.size, layout, context)
        start = start_of_text(file, context.options.encoding) if context.has_known_types or is_long else None
        self.position = None if start is None else start + layout.start  # of `rest`
        self.stretches = Stretches(file) if is_long and start is not None else None
        self.block_bytes = BLOCK_BYTES
        self._line_bytes = len(head) / count_lines(head) if len(head) != file.size else len(head)
        if (width := len(layout.names)) > _COLUMNS_TO_A_BLOCK:
            # Each column of each block has a fixed cost, so a wide file gets larger blocks.
            most = min(_MOST_JOINED_BLOCKS, int(_MOST_CELLS * self._line_bytes / width / BLOCK_BYTES))
            self.block_bytes *= max(min(width // _COLUMNS_TO_A_BLOCK, most), 1)

    def cut(self, text: bytes) -> _Block:
        """Return the whole records that the next lines complete."""
        data, layout = self.rest + text, self._layout
        by_parity = (
            delimited_cells.end_by_parity if _is_compiled(len(data), layout, self._context) else end_by_parity
        )
        end, lines, has_quotes, simple = layout.dialect.cut(data, by_parity)
        is_broken = end < len(data) and not layout.dialect.is_open_at(data, end)
        if (
            len(layout.names) == 1 and not is_broken
        ):  # here a blank line is a NULL, unless no value follows it
            value_end = len(data[:end].rstrip(b"\r\n"))
            end = LINE.match(data, value_end).end() if value_end else 0  # type: ignore[union-attr]
            lines = count_lines(data[:end])
        block = self._next(data[:end], end, simple, has_quotes, lines)
        self._line, self.rest = self._line + lines, data[end:]
        if is_broken:
            raise self.not_closed()
        if len(self.rest) > MAX_RECORD_BYTES:
            raise record_too_long(self.where(), quote_remedy(self._context.options))
        return block

    def stretched(self, stretches: Stretches) -> Iterator[_Block]:
        """Yield the bulk of the file. The text after it must then be read from `position` on."""
        self.rest = b""
        for data, end, has_quotes in stretches.read(
            self.position or 0, self.block_bytes, self._layout.dialect
        ):
            yield self._next(data, end, True, has_quotes, int(2 * end / self._line_bytes))

    def _next(self, data: bytes, size: int, simple: bool, has_quotes: bool, lines: int) -> _Block:
        position, self.position = self.position, None if self.position is None else self.position + size
        origin = self._layout, self._file, self._context, position, self.stretches
        return _Block(data, size, simple, has_quotes, self._line, lines, *origin)

    def where(self) -> str:
        return self._file.line(_line_at(self._line, self.position, self.stretches))

    def not_closed(self) -> SourceError:
        problem = "a quote opens in this row and is not closed"
        return SourceError(problem, self.where(), quote_remedy(self._context.options))


def _line_at(line: int, position: int | None, stretches: Stretches | None) -> int:
    return line + stretches.lines_before(position) if stretches else line


def _may_hold_footer(held: deque[_Block]) -> bool:
    """Tell whether the first of these blocks could have some of a footer, if the file ended with them."""
    later = list(held)[1:]
    return (
        sum(b.lines for b in later) < headers.SAMPLE_ROWS and sum(b.size for b in later) < _MOST_FOOTER_BYTES
    )


def _above_footer(last_blocks: list[_Block], first_line: int) -> list[_Block]:
    last = next((block for block in reversed(last_blocks) if block.data.lstrip(b"\r\n")), None)
    if last is None or len(last.layout.names) < 2 or not headers.looks_for_footer(last.context):
        return last_blocks
    if not may_have_footer(last.data, last.layout):
        return last_blocks
    first = last_blocks[0]
    line = _line_at(first.line, first.position, first.stretches)
    text = b"".join(block.data for block in last_blocks)
    text, ragged = without_footer(text, line, line == first_line, last.layout, last.file, last.context)
    simple, has_quotes = all(b.simple for b in last_blocks), any(b.has_quotes for b in last_blocks)
    whole = replace(first, data=text, size=len(text), simple=simple, has_quotes=has_quotes)
    return [replace(whole, lines=count_lines(text), ragged_end=ragged)]


def parsed_together(pieces: Iterable[tuple[int, Pending]]) -> Iterator[tuple[Owners, Pending]]:
    """Yield the same numbered pieces, joined.

    Arrow takes as long to start on a small file as to parse several.
    """
    held: list[tuple[int, _Block]] = []
    size = 0
    try:
        for number, piece in pieces:
            block = piece if isinstance(piece, _Block) and piece.can_be_joined else None
            if held and (block is None or not block.is_like(held[0][1]) or size > BLOCK_BYTES):
                yield from _joined(held)
                held, size = [], 0
            if block is None:
                yield [(number, None)], piece
            else:
                held.append((number, block))
                size += block.size
    except MigrateError:
        yield from _joined(held)  # a fault in an earlier file comes first
        raise
    yield from _joined(held)


def _is_compiled(size: int, layout: Layout, context: Context) -> bool:
    is_large = context.scanned_bytes >= COMPILED_FROM_BYTES and size >= FEWEST_COMPILED_BYTES
    return is_large and delimited_cells.can_parse(layout)


def _joined(held: list[tuple[int, _Block]]) -> Iterator[tuple[Owners, Pending]]:
    blocks = [block for _, block in held]
    if held and _is_compiled(sum(block.size for block in blocks), blocks[0].layout, blocks[0].context):
        piece = _parse_compiled(blocks)
        if piece and (len(held) == 1 or len(piece.batch.data) == sum(block.lines for block in blocks)):
            yield [(number, block.lines if held[1:] else None) for number, block in held], piece
            return
    text = b"".join(block.text for block in blocks)
    is_joined = len(held) > 1 and not _has_header(text, blocks[0].layout)
    data = _parse_with_arrow(text, blocks[0].layout) if is_joined else None
    # No block has more rows than lines, so where the totals agree, each has a row for each line.
    if data is None or len(data) != sum(b.lines for b in blocks) or headers.empty_rows(data) is not None:
        yield from (([(number, None)], block) for number, block in held)
    else:
        yield [(number, block.lines) for number, block in held], Piece(Batch(data))


def _parse_compiled(blocks: list[_Block]) -> Piece | None:
    layout, lines = blocks[0].layout, sum(block.lines for block in blocks)
    has_quotes, size = any(block.has_quotes for block in blocks), blocks[0].size + typed_cells.PADDING
    is_padded = len(blocks) == 1 and len(blocks[0].data) >= size
    text = (
        np.frombuffer(blocks[0].data, np.uint8, size)
        if is_padded
        else typed_cells.join([b.text for b in blocks])
    )
    forms = {name: blocks[0].context.form_of(name) for name in layout.names}
    if (data := delimited_cells.parse(text, layout, lines, has_quotes, forms)) is None:
        return None
    # A column of numbers or times under a name that starts with a letter rules out a second header.
    headed = zip(data.schema, layout.cells(layout.header or b""), strict=False)
    is_sure = any(column.metadata and name[:1].isalpha() for column, name in headed)
    if not is_sure and any(_has_header(block.text, layout) for block in blocks):
        return None
    spans = [Span(block.file, block.position, block.size) for block in blocks if block.position is not None]
    if len(spans) < len(blocks) or not blocks[0].context.has_known_types:
        return Piece(Batch(data))

    def note_for_rereading() -> Reread:
        return functools.partial(_parse_again, Excerpt.of(spans, text), layout, len(data), has_quotes)

    return Piece(Batch(data), rereader=note_for_rereading)


def _parse_again(
    excerpt: Excerpt, layout: Layout, lines: int, has_quotes: bool, forms: Mapping[str, Form]
) -> pa.RecordBatch:
    excerpt.read_into(text := typed_cells.padded(excerpt.size))
    has_any = not forms.keys().isdisjoint(layout.names)  # the others are in the names of folders
    data = delimited_cells.parse(
        text, layout, lines, has_quotes, forms if has_any else {layout.names[0]: Form.TEXT}
    )
    assert data is not None  # the same text was parsed before
    return data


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


def _parse_with_arrow(block: bytes, layout: Layout) -> pa.RecordBatch | None:
    """Parse a block with Arrow, or return None if any row is bad."""
    dialect = layout.dialect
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


def _parse_by_record(whole: _Block) -> Batch:
    """Parse the slow way, which finds each bad row and its line, and reads what Arrow cannot."""
    block, layout, file, context = whole.text, whole.layout, whole.file, whole.context
    line = _line_at(whole.line, whole.position, whole.stretches)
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
                with reading(file), closing(line_blocks(file, options.encoding, BLOCK_BYTES)) as blocks:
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
