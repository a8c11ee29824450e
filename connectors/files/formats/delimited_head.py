"""What the first lines of a delimited file settle: its separator, its names and where its rows start."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass

from ddbmigrate.connectors.files.data_file import CHARSET_REMEDY, DataFile, count_lines
from ddbmigrate.connectors.files.formats import headers
from ddbmigrate.connectors.files.formats.dialect import LINE, Dialect, Record, dialect_of
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.files.pieces import Context
from ddbmigrate.mappings.errors import SourceError

_SEPARATORS = (",", "\t", ";", "|")
_EXCEL_SEPARATOR = re.compile(rb'(?i)"?sep=([^\r\n])"?[,;\t]*(?:\r\n|\n|\r)')
_NOT_DELIMITED = re.compile(rb"(?i:\s*<(!doctype|html|\?xml))|PK\x03\x04|PAR1[\x00-\x1f]|\xd0\xcf\x11")


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    names: list[str]
    start: int  # of the first row of data


def other_escape(options: Options) -> str:
    return "--option escape=none" if options.escape else "--option escape=\\"


def quote_remedy(options: Options) -> str:
    case = f"if {options.escape} is plain text" if options.escape else 'for \\"'
    unquoted = "If quotes are plain text here, give --option quote=none"
    return f"Close the quote. {unquoted}; {case}, {other_escape(options)}."


def known_layout(head: bytes, context: Context) -> Layout | None:
    """That of an earlier file with the same header as its first line."""
    first_line = LINE.match(head)
    return context.layouts.get(first_line[0]) if first_line else None


def read_layout(head: bytes, file: DataFile, context: Context) -> Layout | None:
    """`head` is whole lines. None for a file with nothing in it."""
    if layout := known_layout(head, context):
        return layout
    layout = _find_layout(head, file, context)
    if layout and len(layout.names) > 1 and LINE.fullmatch(head, 0, layout.start):
        context.layouts[head[: layout.start]] = layout
    return layout


def _find_layout(head: bytes, file: DataFile, context: Context) -> Layout | None:
    options = context.options
    if _NOT_DELIMITED.match(head):
        remedy = "If it is a workbook, Parquet or XML, name that with --option format=NAME."
        raise SourceError("this is a web page or another format, not delimited text", file.name, remedy)
    start, separator = 0, options.sep
    for skipped in itertools.islice(LINE.finditer(head), options.skip or 0):
        start = skipped.end()
    if declared := _EXCEL_SEPARATOR.match(head):
        start, separator = max(start, declared.end()), separator or declared[1].decode(errors="replace")
    if not head[start:].strip():
        return None
    dialect = _choose_dialect(head, start, separator, file, context)
    records = _sample(dialect, head, start)
    rows = [_cells(dialect, record) for record in records]

    def line_of(position: int) -> int:
        return count_lines(head[: records[position].start]) + 1

    if not records or not records[0].well_quoted:
        raise SourceError(
            "a quote is not closed in the first row",
            file.line(count_lines(head[:start]) + 1),
            quote_remedy(options),
        )
    if options.header is False or not any(map(any, rows)):
        start = records[0].end if options.header is not False else records[0].start
        return Layout(dialect, headers.column_names(rows[0], file, context), start)
    position = headers.find_header(rows, line_of, file, context)
    try:
        records[position].text.decode()
    except UnicodeDecodeError:
        problem = f"the header is not {options.encoding or 'UTF-8'} text"
        raise SourceError(problem, file.line(line_of(position)), CHARSET_REMEDY) from None
    return Layout(dialect, headers.column_names(rows[position], file, context), records[position].end)


def _sample(dialect: Dialect, head: bytes, start: int) -> list[Record]:
    records = itertools.dropwhile(lambda record: not record.text.strip(b" "), dialect.records(head, start))
    return list(itertools.islice(records, headers.SAMPLE_ROWS))


def _cells(dialect: Dialect, record: Record) -> list[str]:
    return [(field or b"").decode(errors="replace").strip() for field in dialect.fields(record.text)]


def _choose_dialect(
    head: bytes, start: int, separator: str | None, file: DataFile, context: Context
) -> Dialect:
    """The separator that splits the most lines into equally many fields, above all the first line."""
    options = context.options
    preferred = {"tsv": "\t", "tab": "\t", "psv": "|"}.get(file.extension, ",")
    candidates = [separator] if separator else [preferred, *(s for s in _SEPARATORS if s != preferred)]
    best, best_score = dialect_of(candidates[0], options.quote, options.escape, False), 0.0
    for candidate in (candidate for candidate in candidates if candidate.encode() in head):
        dialect = dialect_of(candidate, options.quote, options.escape, False)
        lines = [record.text for record in _sample(dialect, head, start) if record.text.strip()]
        if not lines:
            continue
        spaced = dialect.separator + b" "
        if lines[0].count(dialect.separator) == lines[0].count(spaced) > 0 and spaced in lines[-1]:
            dialect = dialect_of(candidate, options.quote, options.escape, True)
        records = [record for record in _sample(dialect, head, start) if record.text.strip()]
        counts = [len(dialect.fields(record.text)) if record.well_quoted else 0 for record in records]
        usual, times = max(Counter(counts).items(), key=lambda item: (item[1], item[0] == counts[0]))
        score = (times / len(counts) if usual > 1 else 0) + (counts[0] > 1) * (
            0.5 if counts[0] == usual else 0.1
        )
        if score > best_score:
            best, best_score = dialect, score
    return best
