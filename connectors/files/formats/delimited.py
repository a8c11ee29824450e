"""CSV and its kin. The text is cut into blocks of whole records, which threads parse."""

import functools
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.files.data_file import (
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
from ddbmigrate.connectors.files.formats.delimited_blocks import (
    Block,
    has_header,
    head_of,
    line_at,
    parse_with_arrow,
)
from ddbmigrate.connectors.files.formats.delimited_head import (
    Layout,
    known_layout,
    quote_remedy,
    read_layout,
)
from ddbmigrate.connectors.files.formats.delimited_tail import may_have_footer, without_footer
from ddbmigrate.connectors.files.formats.dialect import LINE, end_by_parity
from ddbmigrate.connectors.files.formats.stretches import Stretches
from ddbmigrate.connectors.files.inference.profile import Form
from ddbmigrate.connectors.files.pieces import (
    Context,
    Owners,
    Part,
    Pending,
    Piece,
    Pieces,
    Reread,
    without_last,
)
from ddbmigrate.connectors.source import Batch
from ddbmigrate.mappings.errors import MigrateError, SourceError
from ddbmigrate.mappings.records import replace

BLOCK_BYTES = 4 << 20
_COLUMNS_TO_A_BLOCK, _MOST_JOINED_BLOCKS = 128, 6
_MOST_CELLS = 6_000_000  # in a block of a wide file
_MOST_FOOTER_BYTES = 4 << 20
COMPILED_FROM_BYTES = 16 << 20  # of all files; below this, loading the compiled parser saves no time
FEWEST_COMPILED_BYTES = 64 << 10  # smaller pieces are profiled together, for which they must be text


def column_names(part: Part, context: Context) -> list[str]:
    file, encoding = part.file, context.options.encoding
    # Files of one series mostly start with the same line, which settles their layout.
    head = first_bytes(file)
    head = head.decode(encoding.split(",")[-1], "replace").encode() if encoding else head
    layout = known_layout(head, context)
    if layout is None:
        with reading(file), closing(line_blocks(file, encoding, 1 << 16)) as blocks:
            layout = read_layout(head_of(blocks, file, context), file, context)
    return layout.names if layout else []


def scan(part: Part, context: Context) -> Pieces:
    pieces, footer = _pieces(part, context), context.options.skip_footer
    return map(Piece, without_last((parse().batch for parse in pieces), footer)) if footer else pieces


def _pieces(part: Part, context: Context) -> Iterator[Block]:
    file, cutter = part.file, None
    try:
        blocks = line_blocks(file, context.options.encoding, BLOCK_BYTES)
        head = head_of(blocks, file, context)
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

    def cut(self, text: bytes) -> Block:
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

    def stretched(self, stretches: Stretches) -> Iterator[Block]:
        """Yield the bulk of the file. The text after it must then be read from `position` on."""
        self.rest = b""
        for data, end, has_quotes in stretches.read(
            self.position or 0, self.block_bytes, self._layout.dialect
        ):
            yield self._next(data, end, True, has_quotes, int(2 * end / self._line_bytes))

    def _next(self, data: bytes, size: int, simple: bool, has_quotes: bool, lines: int) -> Block:
        position, self.position = self.position, None if self.position is None else self.position + size
        origin = self._layout, self._file, self._context, position, self.stretches
        return Block(data, size, simple, has_quotes, self._line, lines, *origin)

    def where(self) -> str:
        return self._file.line(line_at(self._line, self.position, self.stretches))

    def not_closed(self) -> SourceError:
        problem = "a quote opens in this row and is not closed"
        return SourceError(problem, self.where(), quote_remedy(self._context.options))


def _may_hold_footer(held: deque[Block]) -> bool:
    """Tell whether the first of these blocks could have some of a footer, if the file ended with them."""
    later = list(held)[1:]
    return (
        sum(b.lines for b in later) < headers.SAMPLE_ROWS and sum(b.size for b in later) < _MOST_FOOTER_BYTES
    )


def _above_footer(last_blocks: list[Block], first_line: int) -> list[Block]:
    last = next((block for block in reversed(last_blocks) if block.data.lstrip(b"\r\n")), None)
    if last is None or len(last.layout.names) < 2 or not headers.looks_for_footer(last.context):
        return last_blocks
    if not may_have_footer(last.data, last.layout):
        return last_blocks
    first = last_blocks[0]
    line = line_at(first.line, first.position, first.stretches)
    text = b"".join(block.data for block in last_blocks)
    text, ragged = without_footer(text, line, line == first_line, last.layout, last.file, last.context)
    simple, has_quotes = all(b.simple for b in last_blocks), any(b.has_quotes for b in last_blocks)
    whole = replace(first, data=text, size=len(text), simple=simple, has_quotes=has_quotes)
    return [replace(whole, lines=count_lines(text), ragged_end=ragged)]


def parsed_together(pieces: Iterable[tuple[int, Pending]]) -> Iterator[tuple[Owners, Pending]]:
    """Yield the same numbered pieces, joined.

    Arrow takes as long to start on a small file as to parse several.
    """
    held: list[tuple[int, Block]] = []
    size = 0
    try:
        for number, piece in pieces:
            block = piece if isinstance(piece, Block) and piece.can_be_joined else None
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


def _joined(held: list[tuple[int, Block]]) -> Iterator[tuple[Owners, Pending]]:
    blocks = [block for _, block in held]
    if held and _is_compiled(sum(block.size for block in blocks), blocks[0].layout, blocks[0].context):
        piece = _parse_compiled(blocks)
        if piece and (len(held) == 1 or len(piece.batch.data) == sum(block.lines for block in blocks)):
            yield [(number, block.lines if held[1:] else None) for number, block in held], piece
            return
    text = b"".join(block.text for block in blocks)
    is_joined = len(held) > 1 and not has_header(text, blocks[0].layout)
    data = parse_with_arrow(text, blocks[0].layout) if is_joined else None
    # No block has more rows than lines, so where the totals agree, each has a row for each line.
    if data is None or len(data) != sum(b.lines for b in blocks) or headers.empty_rows(data) is not None:
        yield from (([(number, None)], block) for number, block in held)
    else:
        yield [(number, block.lines) for number, block in held], Piece(Batch(data))


def _parse_compiled(blocks: list[Block]) -> Piece | None:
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
    if not is_sure and any(has_header(block.text, layout) for block in blocks):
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
