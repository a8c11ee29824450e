"""XML, streamed. A row's attributes and child elements are both its columns."""

import re
from collections.abc import Iterator
from typing import Any
from xml.parsers import expat

from ddbmigrate.connectors.files.data_file import (
    CHARSET_REMEDY,
    MAX_RECORD_BYTES,
    DataFile,
    first_bytes,
    reading,
    record_too_long,
    utf8_blocks,
)
from ddbmigrate.connectors.files.formats.cells import MAX_DEPTH, Bare
from ddbmigrate.connectors.files.formats.documents import BLOCK_BYTES, VALUE, KeyNames, pieces_of
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.files.pieces import Context, Part, Pieces
from ddbmigrate.mappings.errors import SourceError, UsageError

_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!(?i:utf-?16))([\w.-]+)""")
_SCHEMA_INSTANCE = "http://www.w3.org/2001/XMLSchema-instance"
_ROOT_REMEDY = "Name the element of a row, as in --option root=order or --option root=orders/order."


def scan(part: Part, context: Context) -> Pieces:
    with reading(part.file):
        yield from pieces_of(
            _Rows(part.file, context.options).blocks(), part.file, context, KeyNames(context)
        )


def _encoding(file: DataFile, options: Options) -> str | None:
    if options.encoding or not (declared := _DECLARED_ENCODING.match(first_bytes(file))):
        return options.encoding
    try:
        return Options.parse({"encoding": declared[1].decode()}, file.name).encoding
    except UsageError:
        raise SourceError("it declares an unknown charset", file.name, CHARSET_REMEDY) from None


def _local(name: str) -> str:
    return name.rpartition(":")[2]


class _Rows:
    def __init__(self, file: DataFile, options: Options) -> None:
        self._file, self._options = file, options
        self._root = [_local(tag) for tag in (options.root or "").split("/") if tag]
        self._row_tag: str | None = None
        self._above: list[str] = []  # the open elements outside a row
        self._open: list[tuple[dict[str, str], dict[str, Any], list[str]]] = []  # attributes, children, text
        self._records: list[Any] = []
        self._nil_marks = {"xsi:nil"}
        self._parser = parser = expat.ParserCreate("utf-8")
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._text
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._refuse_entity

    def blocks(self) -> Iterator[list[Any]]:
        pending, started = 0, False
        try:
            for block in utf8_blocks(self._file, _encoding(self._file, self._options), BLOCK_BYTES):
                self._parser.Parse(block if started else block.lstrip())
                pending, started = 0 if self._records else pending + len(block), True
                if pending > MAX_RECORD_BYTES and (self._open or not self._above):
                    raise record_too_long(self._where(), _ROOT_REMEDY)
                records, self._records = self._records, []
                yield records
            self._parser.Parse(b"", True)
        except expat.ExpatError as error:
            raise SourceError(
                f"this is not well-formed XML: {expat.ErrorString(error.code)}, at column {error.offset + 1}",
                self._file.line(error.lineno),
                "Mend it or export it again. For another charset, give --option encoding=NAME.",
            ) from None
        if self._root and self._row_tag is None:
            raise SourceError(f"there is no element {self._options.root!r}", self._file.name, _ROOT_REMEDY)
        yield self._records

    def _where(self) -> str:
        return self._file.line(self._parser.CurrentLineNumber)

    def _refuse_entity(self, name: str, *_: object) -> None:
        remedy = "Only the five that XML defines are read. Expand the others first, as xmllint --noent does."
        raise SourceError(f"the entity {name!r} is refused", self._where(), remedy)

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        if len(self._open) + len(self._above) > MAX_DEPTH:
            raise RecursionError
        if attributes:
            self._drop_nil_marks(attributes)
        if self._open or self._is_row(_local(name)):
            self._open.append((attributes, {}, []))
        else:
            self._above.append(_local(name))

    def _drop_nil_marks(self, attributes: dict[str, str]) -> None:
        """An element that is marked as nil is empty, and so NULL already. The mark may have any prefix."""
        if _SCHEMA_INSTANCE in attributes.values():
            self._nil_marks |= {f"{_local(k)}:nil" for k, v in attributes.items() if v == _SCHEMA_INSTANCE}
        for mark in self._nil_marks:
            attributes.pop(mark, None)

    def _is_row(self, tag: str) -> bool:
        if not ([*self._above, tag][-len(self._root) :] == self._root if self._root else self._above):
            return False
        if self._row_tag not in (None, tag):
            problem = (
                f"both <{self._row_tag}> and <{tag}> are under the top element, so the rows are not clear"
            )
            raise SourceError(problem, self._where(), _ROOT_REMEDY)
        self._row_tag = tag
        return True

    def _text(self, text: str) -> None:
        if self._open:
            self._open[-1][2].append(text)

    def _end(self, name: str) -> None:
        if not self._open:
            self._above.pop()
            return
        attributes, children, texts = self._open.pop()
        text = "".join(texts)
        value = _record(attributes, children, text) if attributes or children else Bare(text) or None
        if not self._open:
            self._records.append({} if value is None else value)
            return
        siblings, tag = self._open[-1][1], _local(name)
        if tag not in siblings:
            siblings[tag] = value
        elif type(siblings[tag]) is list:
            siblings[tag].append(_repeated(value))
        else:
            siblings[tag] = [_repeated(siblings[tag]), _repeated(value)]


def _repeated(value: Any) -> dict[str, Any]:
    return value if type(value) is dict else {VALUE: value}


def _record(attributes: dict[str, str], children: dict[str, Any], text: str) -> Any:
    record: dict[str, Any] = {}
    for name, value in attributes.items():
        if name != "xmlns" and not name.startswith("xmlns:"):
            short = _local(name)
            record[f"@{name}" if short in children or short in record else short] = Bare(value)
    record |= children
    if not record:
        return Bare(text) or None
    if text.strip():
        record["#text" if VALUE in record else VALUE] = Bare(text.strip() if children else text)
    return record
