"""JSON and JSON Lines, read a record at a time with every number kept as it is spelt."""

import codecs
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any

from ddbmigrate.connectors.files.data_file import (
    CHARSET_REMEDY,
    MAX_RECORD_BYTES,
    DataFile,
    line_blocks,
    reading,
    record_too_long,
    utf8_blocks,
)
from ddbmigrate.connectors.files.formats.cells import Flat, Number
from ddbmigrate.connectors.files.formats.documents import (
    BLOCK_BYTES,
    FEWEST_RECORDS,
    MOST_JOINED_BLOCKS,
    KeyNames,
    may_be_flat,
    pieces_of,
)
from ddbmigrate.connectors.files.formats.extended_json import unwrapped
from ddbmigrate.connectors.files.formats.flat_json import read_flat
from ddbmigrate.connectors.files.pieces import BadRow, Context, Part, Pieces
from ddbmigrate.mappings.errors import SourceError

COMPILED_FROM_BYTES = 2 << 20  # of all files; below this, loading the compiled loops saves no time
_SPACE = re.compile(r"[ \t\r\n]*")
_FIRST_LINE_IS_A_RECORD = re.compile(rb"\s*(\{[^\r\n]*\}|\[[^\r\n]*\])[ \t]*[\r\n]\s*[^\s,\]}]")
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_LONGEST_TOKEN = 16  # an error this near the end of the text may only mean that a word or number goes on


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError("an object has the same key twice")
    return record


def _object_or_value(pairs: list[tuple[str, Any]]) -> Any:
    return unwrapped(dict(pairs)) if len(pairs) == 1 else _object(pairs)


def _decoder(context: Context) -> Callable[..., tuple[Any, int]]:
    """MongoDB's wrappers stay in JSON text, and in a table that has columns such as `_id.$oid`."""
    options = context.options
    keeps = (
        options.metadata == "ignore"
        or options.nested == "json"
        or any(".$" in name for name in context.expected or ())
    )
    hook = _object if keeps else _object_or_value
    return json.JSONDecoder(
        object_pairs_hook=hook, parse_float=Number, parse_constant=Number, strict=False
    ).raw_decode


def scan(part: Part, context: Context) -> Pieces:
    file, options, names = part.file, context.options, KeyNames(context)
    with reading(file):
        if options.root is None and _has_a_record_per_line(file, head := _head(file, options.encoding)):
            blocks = _line_records(file, context, names, len(head) // (head.count(b"\n") + 1))
        else:
            blocks = _Stream(file, context).blocks(options.root)
        yield from pieces_of(blocks, file, context, names)


def _head(file: DataFile, encoding: str | None) -> bytes:
    with closing(utf8_blocks(file, encoding, BLOCK_BYTES)) as blocks:
        return next(blocks, b"")


def _has_a_record_per_line(file: DataFile, head: bytes) -> bool:
    if file.extension in ("jsonl", "ndjson") and not re.match(rb"\s*(\[|\{\s*[\r\n])", head):
        return True
    return _FIRST_LINE_IS_A_RECORD.match(head) is not None


def _line_records(
    file: DataFile, context: Context, names: KeyNames, line_bytes: int
) -> Iterator[list[Any] | Flat]:
    first, encoding, decode = 1, context.options.encoding, _decoder(context)

    is_large = max(file.size, context.scanned_bytes) >= COMPILED_FROM_BYTES
    size = min(max(line_bytes * FEWEST_RECORDS, BLOCK_BYTES), MOST_JOINED_BLOCKS * BLOCK_BYTES)
    for block in line_blocks(file, encoding, size):
        if flat := is_large and may_be_flat(block, context) and read_flat(block, names):
            first += flat.rows
            yield flat
            continue
        lines, records = block.splitlines(), []
        has_surrogates = _SURROGATE.search(block)
        for number, line in enumerate(lines, first):
            try:
                if text := line.decode().strip():
                    record, end = decode(text)
                    if end < len(text):
                        raise ValueError("more follows the first value")
                    if has_surrogates and _SURROGATE.search(line):
                        json.dumps(
                            record, ensure_ascii=False, default=str
                        ).encode()  # fails at half of a pair
                    records.append(record)
            except ValueError as error:
                records.append(
                    BadRow(_problem(error, encoding), line.decode(errors="backslashreplace"), number)
                )
        first += len(lines)
        yield records


def _problem(error: ValueError, encoding: str | None) -> str:
    if isinstance(error, UnicodeEncodeError):
        return "holds a \\u escape that is half of a surrogate pair"
    if isinstance(error, UnicodeDecodeError):
        return f"is not {encoding or 'UTF-8'} text; --option encoding=NAME names another charset"
    return f"is not valid JSON: {getattr(error, 'msg', error)}".removesuffix(" at").removesuffix(" starting")


class _Stream:
    """Walks down to the rows, and decodes one at a time."""

    def __init__(self, file: DataFile, context: Context) -> None:
        self._file, self._encoding, self._decode = file, context.options.encoding, _decoder(context)
        self._blocks = utf8_blocks(file, self._encoding, BLOCK_BYTES)
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._text, self._position, self._line, self._refills = "", 0, 1, 0
        self._root_found = False

    def blocks(self, root: str | None) -> Iterator[list[Any]]:
        keys = [key for key in re.split(r"[./]", (root or "").removeprefix("$")) if key]
        records, refills = [], 0
        while self._peek():
            for record in self._records(keys):
                records.append(record)
                if self._refills != refills:
                    yield records
                    records, refills = [], self._refills
        if keys and not self._root_found:
            remedy = "Give the keys that lead to the rows, as in --option root=result.data."
            raise SourceError(f"there is nothing at the root {root!r}", self._file.name, remedy)
        yield records

    def _records(self, keys: Sequence[str]) -> Iterator[Any]:
        opening = self._peek()
        self._root_found |= not keys
        if opening == "[":
            for _ in self._items("]"):
                yield from self._records(keys) if keys else [self._value()]
        elif opening == "{" and keys:
            for _ in self._items("}"):
                key = self._value()
                self._expect(":")
                if key == keys[0]:
                    yield from self._records(keys[1:])
                else:
                    self._skip()
        elif (value := self._value()) is not None and not keys:
            yield value

    def _skip(self) -> None:
        for _ in self._items("]") if self._peek() == "[" else [None]:
            self._value()

    def _items(self, closing: str) -> Iterator[None]:
        """Stops before each member of an array or object."""
        self._position += 1
        if self._peek() == closing:
            self._position += 1
            return
        yield None
        while self._expect("," + closing) == ",":
            yield None

    def _expect(self, marks: str) -> str:
        if not (mark := self._peek()) or mark not in marks:
            found = repr(mark) if mark else "the end of the file"
            raise self._invalid(
                f"is not valid JSON: expected {' or '.join(marks)} but found {found}", self._position
            )
        self._position += 1
        return mark

    def _peek(self) -> str:
        while True:
            self._position = _SPACE.match(self._text, self._position).end()  # type: ignore[union-attr]
            if self._position < len(self._text) or not self._refill():
                return self._text[self._position : self._position + 1]

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = self._decode(self._text, self._position)
            except ValueError as error:
                at, problem = getattr(error, "pos", self._position), _problem(error, self._encoding)
                if not (
                    ("Unterminated" in problem or at + _LONGEST_TOKEN > len(self._text)) and self._refill()
                ):
                    raise self._invalid(problem, at) from None
                continue
            if end + _LONGEST_TOKEN < len(self._text) or not self._refill():
                self._position = end
                return value

    def _refill(self) -> bool:
        """At least doubles the unread text, so that a long record is not decoded again for each block."""
        unread = self._text[self._position :]
        if len(unread) > MAX_RECORD_BYTES:
            raise record_too_long(
                self._where(self._position), "Say where the rows are with --option root=PATH."
            )
        blocks = []
        for block in self._blocks:
            blocks.append(block)
            if sum(map(len, blocks)) >= len(unread):
                break
        try:
            more = self._decoder.decode(b"".join(blocks), final=not blocks)
        except UnicodeDecodeError as error:
            line = self._line + self._text.count("\n") + error.object.count(b"\n", 0, error.start)
            problem = f"this is not {self._encoding or 'UTF-8'} text"
            raise SourceError(problem, self._file.line(line), CHARSET_REMEDY) from None
        if blocks:
            self._line += self._text.count("\n", 0, self._position)
            self._text, self._position, self._refills = unread + more, 0, self._refills + 1
        return bool(blocks)

    def _where(self, position: int) -> str:
        return self._file.line(self._line + self._text.count("\n", 0, position))

    def _invalid(self, problem: str, position: int) -> SourceError:
        near = self._text[max(position - 20, 0) : position + 20]
        remedy = "Mend it or export it again. JSON has no comments, single quotes or trailing commas."
        return SourceError(f"this {problem}, near {near!r}", self._where(position), remedy)
