"""A message's payload is parsed into records here, with every number kept as it is spelt."""

import csv
import io
import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ddbmigrate.connectors.files.formats.cells import MAX_DEPTH, Bare, Number, to_json
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.streams.feed import VALUE, BadPayload, Record
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.names import unique_names

PAYLOAD_OPTIONS = ("format", "encoding", "names", "header", "sep")
MAX_PAYLOAD_BYTES = 16 << 20


def _without_repeats(pairs: list[tuple[str, Any]]) -> Record:
    if len(record := dict(pairs)) < len(pairs):
        raise BadPayload("an object with the same key twice")
    return record


_JSON = json.JSONDecoder(
    object_pairs_hook=_without_repeats, parse_int=Number, parse_float=Number, parse_constant=Number
)


def reader_for(given: Mapping[str, str], where: str) -> Callable[[bytes], list[Record]]:
    options = Options.parse({key: given[key] for key in PAYLOAD_OPTIONS if key in given}, where)
    names_columns = bool(options.names or options.header)
    kind = options.format or ("csv" if names_columns else "json")
    if kind == "json" and not (names_columns or options.sep):
        return partial(_json_records, options.encoding or "utf-8")
    if kind == "csv" and names_columns and len(options.sep or ",") == 1:
        return partial(_csv_records, options, unique_names(options.names))
    raise UsageError(
        "these options do not describe JSON or CSV payloads",
        where,
        "JSON needs no option. CSV needs names=A,B,C or header=true, and takes a sep of one character.",
    )


def _text(payload: bytes, encoding: str) -> str:
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise BadPayload(f"in a payload of more than {MAX_PAYLOAD_BYTES >> 20} MB")
    try:
        text = payload.decode(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise BadPayload(f"not {encoding} text") from None
    if not text or text.isspace():
        raise BadPayload("an empty payload")
    return text


def _json_records(encoding: str, payload: bytes) -> list[Record]:
    """Return a row for a JSON object, several for a list of objects, or else a row of one column."""
    text = _text(payload, encoding)
    try:
        value = _JSON.decode(text)
        if "\\u" in text or text.count("{") + text.count("[") > MAX_DEPTH:
            to_json(value).encode()
    except RecursionError:
        raise BadPayload(f"nested over {MAX_DEPTH} deep") from None
    except UnicodeEncodeError:
        raise BadPayload("not valid JSON: a string holds half of a surrogate pair") from None
    except json.JSONDecodeError as error:
        raise BadPayload(f"not valid JSON: {error.msg}") from None
    if type(value) is dict:
        return [value]
    is_many = type(value) is list and set(map(type, value)) == {dict}
    return value if is_many else [{VALUE: value}]


def _csv_records(options: Options, names: list[str], payload: bytes) -> list[Record]:
    text = io.StringIO(_text(payload, options.encoding or "utf-8"), newline="")
    try:
        rows = list(filter(None, csv.reader(text, delimiter=options.sep or ",", strict=True)))
    except csv.Error as error:
        raise BadPayload(f"not valid CSV: {error}") from None
    if options.header:
        header, *rows = rows
        names = names or unique_names(header)
    if not rows:
        raise BadPayload("a header with no line after it")
    if any(len(row) != len(names) for row in rows):
        raise BadPayload("in a payload with a line of too many or too few fields")
    return [{name: Bare(cell) for name, cell in zip(names, row, strict=True) if cell} for row in rows]
