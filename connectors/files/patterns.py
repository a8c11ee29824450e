"""Path patterns such as `{date}/{sym}.csv`, which pick files and give their rows columns."""

import datetime
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.arrow_columns import source_column
from ddbmigrate.connectors.files.contents import Contents
from ddbmigrate.connectors.files.data_file import DataFile
from ddbmigrate.connectors.files.paths import unwrapped
from ddbmigrate.connectors.source import Batch, SourceColumn
from ddbmigrate.mappings.buffers import Numbers, from_numpy
from ddbmigrate.mappings.errors import SourceError, UsageError
from ddbmigrate.mappings.names import is_named_as_date
from ddbmigrate.mappings.records import replace

Value = datetime.date | int | str

_TOKEN = re.compile(r"\{(?P<name>[^\W\d]\w*)(?::(?P<type>\w+))?\}|\*\*/|\*\*|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:[^/]+/)*", "*": "[^/]*", "**": ".*", "?": "[^/]"}
_SPELLINGS = {
    "date": "(?:[0-9]{8}|[0-9]{4}[-_./][0-9]{2}[-_./][0-9]{2})",
    "int": "[0-9]{1,18}",
    "text": "[^/]+?",
}
_MOST_WILDCARDS = 12
_REMEDY = "Write fields as {sym}, {day:date}, {n:int} or {code:text}, and wildcards as *, ? and **/."


class PathPattern:
    """Matches the end of a file's path. Extensions of archives and compression count on neither side."""

    def __init__(self, text: str) -> None:
        self.types: dict[str, str] = {}
        parts = [self._regex(token, text) for token in _TOKEN.finditer(unwrapped(text).removeprefix("./"))]
        if sum("*" in part or "+" in part for part in parts if part[0] != "\\") > _MOST_WILDCARDS:
            raise UsageError(f"a pattern has at most {_MOST_WILDCARDS} fields and wildcards", text)
        self._pattern = re.compile(f"(?:^|(?<=/)){''.join(parts)}$", re.IGNORECASE)

    def _regex(self, token: re.Match[str], text: str) -> str:
        name = token["name"]
        if name is None:
            if token[0] in ("{", "}"):
                raise UsageError("the pattern has a brace that is not part of a field", text, _REMEDY)
            return _WILDCARDS.get(token[0], re.escape(token[0]))
        if name in self.types:
            return f"(?P={name})"
        kind = self.types[name] = token["type"] or ("date" if is_named_as_date(name) else "text")
        if kind not in _SPELLINGS:
            raise UsageError(f"a field cannot be of the type {kind!r}", text, _REMEDY)
        return f"(?P<{name}>{_SPELLINGS[kind]})"

    def fields_of(self, file: DataFile) -> dict[str, Value] | None:
        """Return the value of each field, or None for a file that does not match."""
        if not (match := self._pattern.search(unwrapped(file.place))):
            return None
        return {name: _value(match[name], kind, file) for name, kind in self.types.items()}


def _value(text: str, kind: str, file: DataFile) -> Value:
    if kind != "date":
        return int(text) if kind == "int" else text
    try:
        return datetime.date.fromisoformat(text if len(text) == 8 else f"{text[:4]}{text[5:7]}{text[8:]}")
    except ValueError:
        remedy = "Rename the file or its folder, or make the field text, as in {date:text}."
        raise SourceError(f"{text} in its path is not a date", file.name, remedy) from None


def field_arrays(fields: Sequence[Mapping[str, Value]], where: str) -> dict[str, pa.Array]:
    """Turn each file's fields into an array for each field, with one value to a file."""
    try:
        names = dict.fromkeys(name for own in fields for name in own)
        return {name: pa.array([own.get(name) for own in fields]) for name in names}
    except (pa.ArrowException, TypeError, UnicodeError):
        problem = "a field has different types in the table's patterns, or a path is not text"
        raise UsageError(problem, where, _REMEDY) from None


def with_fields(contents: Contents, fields: Mapping[str, pa.Array], where: str) -> Contents:
    """Put the path's columns before the files' own."""
    if not fields:
        return contents
    own = {column.name.casefold() for column in contents.columns}
    if clash := next((name for name in fields if name.casefold() in own), None):
        remedy = "Give the field another name in the pattern, or write * in its place."
        raise UsageError(f"the files have a column {clash}, and so has their path", where, remedy)
    coded = {name: v.dictionary_encode() if v.type == pa.string() else v for name, v in fields.items()}

    def in_files(names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in coded] or [contents.columns[0].name]

    def joined(data: pa.RecordBatch, names: Sequence[str], owners: Numbers) -> pa.RecordBatch:
        rows = from_numpy(owners)
        return pa.record_batch([coded[n].take(rows) if n in coded else data[n] for n in names], list(names))

    def read(part: int, names: Sequence[str], start: int, step: int) -> Iterator[Batch]:
        for batch in contents.read(part, in_files(names), start, step):
            flaws = {name: found for name, found in batch.flaws.items() if not name or name in names}
            yield Batch(joined(batch.data, names, np.full(len(batch.data), part, np.int32)), flaws)

    def read_joined(parts: Sequence[int], names: Sequence[str]) -> pa.RecordBatch | None:
        if (data := contents.read_joined(parts, in_files(names))) is None:
            return None
        return joined(data, names, np.repeat(np.array(parts, np.int32), [contents.rows[n] for n in parts]))

    columns = [*(_column(name, values) for name, values in coded.items()), *contents.columns]
    return replace(contents, columns=columns, read=read, read_joined=read_joined)


def _column(name: str, values: pa.Array) -> SourceColumn:
    column = source_column(pa.field(name, values.type, values.null_count > 0))
    return replace(column, rule=replace(column.rule, wider=()), max_distinct=len(values.unique()))
