"""Where the rows of a serialized file lie, found in one pass that holds a piece of the file at a time."""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from msgspec import Struct

from ddbmigrate.connectors.kdb import qtypes as q
from ddbmigrate.connectors.kdb.faults import MAX_CELL_BYTES, check_size, damaged, huge_cell, unsupported
from ddbmigrate.connectors.kdb.headers import Header
from ddbmigrate.connectors.kdb.qtypes import Shape
from ddbmigrate.connectors.kdb.serialized import CUT_SHORT, Decoder, check_nothing_left
from ddbmigrate.connectors.kdb.signatures import SERIALIZED
from ddbmigrate.connectors.kdb.storage import File
from ddbmigrate.connectors.kdb.symbols import Domains, Vocabulary, file_name
from ddbmigrate.connectors.kdb.transcode import shown_name
from ddbmigrate.connectors.kdb.values import Cells, Symbols, shape_of_cells

PIECE_BYTES = 1 << 18
_LONGEST_FILE_NAME = 255


def _decoder(file: File, offset: int, length: int, domains: Domains) -> Decoder:
    return Decoder(file.read(offset, length), file.path, domains.encoding, domains.get)


class Pieces(Struct, frozen=True):
    """A list of symbols or cells. These differ in width, so it can be entered only where a piece starts."""

    code: int
    first_rows: list[int]  # of each piece, and then the number of rows
    offsets: list[int]  # likewise
    shape: Shape | None
    vocabulary: Vocabulary | None

    @property
    def rows(self) -> int:
        return self.first_rows[-1]

    def read(self, file: File, domains: Domains, start: int, stop: int, limit: int) -> Symbols | Cells:
        first, last = bisect_right(self.first_rows, start) - 1, bisect_left(self.first_rows, stop)
        length, skipped = self.offsets[last] - self.offsets[first], self.first_rows[first]
        check_size(length - 2 * PIECE_BYTES, limit)
        items, _ = _decoder(file, self.offsets[first], length, domains).leading(self.code, stop - skipped)
        if len(items) != stop - skipped:
            raise damaged(CUT_SHORT, file.path)
        return items.cut(start - skipped, stop - skipped)


class Outline(Struct, frozen=True):
    """Of a table, with its key columns first; or of a column's own file, which has no names."""

    columns: list[Header | Pieces]
    names: list[str]
    keys: tuple[str, ...] = ()
    kind: str = "flat"


class _Walk:
    def __init__(self, file: File, domains: Domains) -> None:
        self._file, self._domains, self._position = file, domains, len(SERIALIZED)

    @property
    def left(self) -> int:
        return self._file.size - self._position

    def _skip(self, length: int) -> int:
        """Gives where these bytes start."""
        if length > self.left:
            raise damaged(CUT_SHORT, self._file.path)
        self._position += length
        return self._position - length

    def _number(self, length: int) -> int:
        return int.from_bytes(self._file.read(self._skip(length), length).tobytes(), "little")

    def _count(self) -> int:
        self._skip(1)  # the attribute
        return self._number(4)

    def _each_piece(self, code: int, count: int, appendable: bool) -> Iterator[Symbols | Cells]:
        rows, window = 0, PIECE_BYTES
        while rows < count or (appendable and self.left):
            # An item that needs a larger window is a piece alone, so that its neighbours stay cheap to read.
            most = 1 if window > PIECE_BYTES else sys.maxsize if appendable else count - rows
            decoder = _decoder(self._file, self._position, min(window, self.left), self._domains)
            items, length = decoder.leading(code, most)
            if length:
                self._skip(length)
                rows, window = rows + len(items), PIECE_BYTES
                yield items
            elif window >= self.left:
                raise damaged(CUT_SHORT, self._file.path)
            elif window >= MAX_CELL_BYTES:
                raise huge_cell(rows, self._file.path, "Write the table again without it.")
            else:
                window *= 2

    def _pieces(self, code: int, count: int, appendable: bool) -> Pieces:
        first_rows, offsets = [0], [self._position]
        kinds: set[tuple[int, bool]] = set()
        vocabulary = Vocabulary()
        for items in self._each_piece(code, count, appendable):
            first_rows.append(first_rows[-1] + len(items))
            offsets.append(self._position)
            if isinstance(items, Symbols):
                vocabulary += items.domain.vocabulary
            else:
                kinds |= items.kinds()
        if code == q.SYMBOL:
            return Pieces(code, first_rows, offsets, q.SYMBOLS, vocabulary)
        return Pieces(code, first_rows, offsets, shape_of_cells(kinds), None)

    def column(self, what: str, appendable: bool = False) -> Header | Pieces:
        """An `appendable` list may hold more items than it counts."""
        code, domain = self._number(1), ""
        if code in (q.SYMBOL, q.GENERAL):
            return self._pieces(code, self._count(), appendable)
        if code in q.ENUMERATIONS:
            ahead = self._file.read(self._position, min(_LONGEST_FILE_NAME, self.left))
            name = ahead.tobytes().partition(b"\0")[0]
            self._skip(len(name) + 1)
            domain = file_name(name, self._file.path)
        elif code not in q.FIXED_WIDTH:
            raise unsupported(f"{what}, which is not a list", self._file.path)
        stored = q.INT if domain else code
        width, count = int(q.WIDTHS[stored]), self._count()
        rows = max(count, self.left // width) if appendable and not domain else count
        return Header(code, "", rows, self._skip(rows * width), stored, domain)

    def _expect(self, code: int) -> None:
        if self._number(1) != code:
            raise damaged("this file does not hold a table", self._file.path)

    def _unkeyed(self) -> Outline:
        self._expect(q.TABLE)
        self._skip(1)  # the attribute
        self._expect(q.DICTIONARY)
        self._expect(q.SYMBOL)
        names = [
            shown_name(name or b"", self._domains.encoding)
            for piece in self._each_piece(q.SYMBOL, self._count(), appendable=False)
            if isinstance(piece, Symbols)
            for name in piece.names()
        ]
        self._expect(q.GENERAL)
        if self._count() != len(names):
            raise damaged("a table's column names do not match its columns", self._file.path)
        return Outline([self.column(f"column {name!r}") for name in names], names)

    def table(self) -> Outline:
        if self._file.head(len(SERIALIZED)) != SERIALIZED:
            raise damaged("this file does not hold a table", self._file.path)
        if self._number(1) not in (q.DICTIONARY, q.SORTED_DICTIONARY):
            self._position -= 1
            return self._unkeyed()
        keys, rest = self._side("key"), self._side("value")
        kind = "flat" if keys.kind == rest.kind == "flat" else "dictionary"
        if kind == "dictionary" and "key" in keys.names and "key" in rest.names:
            keys = Outline(keys.columns, ["dictionary_key"])
        return Outline(keys.columns + rest.columns, keys.names + rest.names, tuple(keys.names), kind)

    def _side(self, name: str) -> Outline:
        """Outline the keys or the values of a dictionary. A list becomes one column of this name."""
        is_table = self._number(1) == q.TABLE
        self._position -= 1
        return self._unkeyed() if is_table else Outline([self.column(f"the {name}s")], [name], kind="list")


class Outlines:
    """Keeps those of large files, each of which is opened again for every stretch of its rows."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[object, Outline]] = {}

    def get(self, file: File, domains: Domains, is_table: bool) -> Outline:
        if (kept := self._kept.get(file.path)) and kept[0] == file.stamp:
            return kept[1]
        walk = _Walk(file, domains)
        outline = walk.table() if is_table else Outline([walk.column("this column", appendable=True)], [])
        check_nothing_left(walk.left, file.path)
        if file.size > PIECE_BYTES:
            self._kept[file.path] = (file.stamp, outline)
        return outline
