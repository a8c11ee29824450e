"""One stored table, splayed or flat, as columns from which any range of rows can be read."""

import os
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from msgspec import Struct, field

from ddbmigrate.connectors.kdb import qtypes as q
from ddbmigrate.connectors.kdb.anymap import Heap
from ddbmigrate.connectors.kdb.faults import check_size, damaged, pages
from ddbmigrate.connectors.kdb.headers import Header, read_header
from ddbmigrate.connectors.kdb.layout import kind_of_file
from ddbmigrate.connectors.kdb.outline import Outlines, Pieces
from ddbmigrate.connectors.kdb.qtypes import Shape
from ddbmigrate.connectors.kdb.serialized import common_length
from ddbmigrate.connectors.kdb.storage import PAGE, File
from ddbmigrate.connectors.kdb.symbols import Domains, Vocabulary, file_name, name_bytes
from ddbmigrate.connectors.kdb.transcode import shown_name
from ddbmigrate.connectors.kdb.values import Cells, Column, Ragged, Symbols, Vector, elements
from ddbmigrate.mappings.buffers import Numbers
from ddbmigrate.mappings.errors import SourceError

_SAMPLE_ROWS, _SEARCH_ROWS, _SAMPLE_BYTES = 64, 1 << 16, 1 << 22


class ColumnFacts(Struct):
    """What is known of a column without reading its values."""

    size: int
    shape: Callable[[], Shape | None]
    attribute: str = ""
    domain: str = ""  # the name of the file that holds its symbols
    own_symbols: Vocabulary | None = None  # where it holds them itself
    link: str = ""  # the table whose row numbers it holds
    compression: str = ""
    has_gaps: bool = False  # some rows lack it


class StoredColumn(ColumnFacts, kw_only=True):
    rows: int
    read: Callable[[int, int, int], Column]  # from a row, up to a row, within so many bytes


class TableFacts(Struct):
    columns: Mapping[str, ColumnFacts]
    rows: int
    kind: str
    keys: tuple[str, ...] = ()


class Part(TableFacts):
    columns: Mapping[str, StoredColumn]
    stamps: list[object] = field(default_factory=list)  # of its own files, without any domain that it shares


def _items(file: File, offset: int, code: int, start: int, stop: int) -> Numbers:
    width = int(q.WIDTHS[code])
    return elements(file.read(offset + start * width, (stop - start) * width), code)


def _rows(file: File, header: Header, start: int, stop: int) -> Numbers:
    return _items(file, header.offset, header.stored, start, stop)


def _simple(file: File, header: Header, link: str = "") -> StoredColumn:
    def read(start: int, stop: int, _limit: int) -> Vector:
        return Vector(header.stored, _rows(file, header, start, stop))

    return StoredColumn(
        header.size, lambda: Shape(header.stored), header.attribute, link=link, rows=header.rows, read=read
    )


def _enumerated(file: File, header: Header, domains: Domains) -> StoredColumn:
    def read(start: int, stop: int, _limit: int) -> Symbols:
        return Symbols(_rows(file, header, start, stop), domains.get(header.domain, file.path), file.path)

    return StoredColumn(
        header.size, lambda: q.SYMBOLS, header.attribute, header.domain, rows=header.rows, read=read
    )


def _serialized(file: File, column: Header | Pieces, domains: Domains) -> StoredColumn:
    if isinstance(column, Header):
        return _enumerated(file, column, domains) if column.domain else _simple(file, column)
    size, read = column.offsets[-1] - column.offsets[0], partial(column.read, file, domains)
    return StoredColumn(
        size, lambda: column.shape, own_symbols=column.vocabulary, rows=column.rows, read=read
    )


def _old_nested(file: File, header: Header, heap: File, domains: Domains) -> StoredColumn:
    """Before 3.6: each row's end position, and the bare elements in a second file."""
    enumerated = header.code == q.NESTED_ENUMERATION
    code = q.INT if enumerated else header.code - q.ANYMAP
    width = int(q.WIDTHS[code])
    mismatch = f"its positions do not match the length of {os.path.basename(heap.path)}"
    if not header.rows and heap.size:
        raise damaged(mismatch, file.path)

    def read(start: int, stop: int, limit: int) -> Ragged:
        ends = _rows(file, header, max(0, start - 1), stop)
        bounds = ends if start else np.concatenate([[0], ends])
        first, last = int(bounds[0]), int(bounds[-1])
        ends_wrongly = last * width != heap.size if stop == header.rows else last * width > heap.size
        if ends_wrongly or (bounds[1:] < bounds[:-1]).any():
            raise damaged(mismatch, file.path)
        check_size((last - first) * width, limit)
        items = _items(heap, 0, code, first, last)
        flat = Symbols(items, domains.get("sym", file.path), file.path) if enumerated else Vector(code, items)
        return Ragged(bounds - first, flat)

    shape = q.MIXED if enumerated else q.list_of(code)
    return StoredColumn(file.size + heap.size, lambda: shape, header.attribute, rows=header.rows, read=read)


def _anymap(file: File, header: Header, heap_file: File, domains: Domains) -> StoredColumn:
    heap = Heap(heap_file, domains)

    def read(start: int, stop: int, limit: int) -> Cells:
        return heap.cells(_rows(file, header, start, stop), limit)

    def shape() -> Shape | None:
        """From the first cells that have a type. The rest are checked as they are read."""
        sampled = min(_SAMPLE_ROWS, header.rows)
        for start, stop in ((0, sampled), (sampled, header.rows)):
            for cells in pages(read, start, stop, _SEARCH_ROWS, _SAMPLE_BYTES, file.path):
                if found := cells.shape():
                    return found
        return None

    size = file.size + heap_file.size - 2 * PAGE
    return StoredColumn(size, shape, header.attribute, rows=header.rows, read=read)


def _open_column(file: File, domains: Domains, outlines: Outlines, stamps: list[object]) -> StoredColumn:
    stamps.append(file.stamp)
    header = read_header(file)
    if header is None:
        return _serialized(file, outlines.get(file, domains, is_table=False).columns[0], domains)
    if header.domain:
        # A link column looks like an enumeration, but over a table: one beside its own, or in the root.
        if header.domain != "sym":
            folders = (os.path.dirname(os.path.dirname(file.path)), *domains.folders)
            if any(os.path.exists(os.path.join(folder, header.domain, ".d")) for folder in folders):
                return _simple(file, header, link=header.domain)
        return _enumerated(file, header, domains)
    if header.code in q.FIXED_WIDTH:
        return _simple(file, header)
    if header.code == q.ANYMAP and not header.rows:
        return StoredColumn(0, lambda: None, rows=0, read=_simple(file, header).read)
    heap = File(file.path + "#", file.may_grow)
    stamps.append(heap.stamp)
    return (_anymap if header.code == q.ANYMAP else _old_nested)(file, header, heap, domains)


def _open_splayed(folder: str, domains: Domains, outlines: Outlines, may_grow: bool) -> Part:
    listing = File(f"{folder}/.d")
    stored_names = name_bytes(listing).tobytes().split(b"\0")[:-1]
    stamps: list[object] = [listing.stamp]
    columns = []
    for name in stored_names:
        file = File(f"{folder}/{file_name(name, listing.path)}", may_grow)
        columns.append(_open_column(file, domains, outlines, stamps))
        columns[-1].compression = file.compression
    names = [shown_name(name, domains.encoding) for name in stored_names]
    rows = common_length(names, [column.rows for column in columns], folder)
    return Part(dict(zip(names, columns, strict=True)), rows, "splayed", (), stamps)


def _open_flat(path: str, domains: Domains, outlines: Outlines) -> Part:
    file = File(path)
    outline = outlines.get(file, domains, is_table=True)
    columns = [_serialized(file, column, domains) for column in outline.columns]
    rows = common_length(outline.names, [column.rows for column in columns], path)
    for column in columns:
        column.compression = file.compression
    return Part(
        dict(zip(outline.names, columns, strict=True)), rows, outline.kind, outline.keys, [file.stamp]
    )


def open_part(path: str, domains: Domains, outlines: Outlines, may_grow: bool = False) -> Part:
    if os.path.isdir(path):
        return _open_splayed(path, domains, outlines, may_grow)
    if kind := kind_of_file(path):
        raise SourceError(f"this is {kind}, not a table", path, "Name its table's folder, or the database.")
    return _open_flat(path, domains, outlines)
