"""A batch of messages becomes columns here. The first batch that has a value for a field sets its type."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from ddbmigrate.connectors.files.formats.cells import column_of, kinds_in
from ddbmigrate.connectors.files.inference.decide import decide_all
from ddbmigrate.connectors.files.inference.numbers import POINT
from ddbmigrate.connectors.files.inference.profile import Profiler
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.files.pieces import BadRow, malformed
from ddbmigrate.connectors.source import WHOLE_ROW, Batch
from ddbmigrate.connectors.streams.feed import RECEIVED_AT, BadPayload, Feed, Record
from ddbmigrate.connectors.streams.inbox import Message
from ddbmigrate.mappings.buffers import from_numpy, true_mask
from ddbmigrate.mappings.convert import convert
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import BOOL, DOUBLE, LONG, NANOTIMESTAMP, STRING, SYMBOL, DdbType

MAX_FIELDS = 1_000
_INFERENCE = Options(decimal=".", dates="dmy", null=())
_COUNTS_OR_NAMES = re.compile(r"(?i:(.*[\W_])?(id|seq|sequence|no|count|ts|timestamp))|.*[a-z](Id|ID)")
_LARGE = 10**9  # a whole number from here on is taken for an id or a time


class Parsed(Struct, frozen=True):
    """These are a batch's cells before they get types, with a row for each record and each bad payload."""

    envelope: dict[str, pa.Array]  # the columns that do not come from the payload
    cells: dict[str, list[Any]]  # the fields that have a value in some row
    bad: list[Flaw]

    @property
    def rows(self) -> int:
        return len(self.envelope[RECEIVED_AT])


def envelope_types(feed: Feed) -> dict[str, DdbType]:
    return {RECEIVED_AT: NANOTIMESTAMP, **dict.fromkeys([feed.subject, *feed.subject_columns()], SYMBOL)}


def parse(feed: Feed, messages: Sequence[Message], known: Mapping[str, DdbType], as_points: bool) -> Parsed:
    records: list[Record] = []
    counts, bad = [], []
    fields, reserved = set(known), envelope_types(feed).keys()
    for _, _, payload in messages:
        try:
            found = feed.records(payload, as_points)
            if not all(map(_is_plain, found, itertools.repeat(fields))):
                found = _admitted(found, fields, set(reserved))
        except BadPayload as error:
            found = [{}]
            bad.append((len(records), BadRow(str(error), payload.decode(errors="backslashreplace"), 0)))
        records += found
        counts.append(len(found))
    names = dict.fromkeys(itertools.chain.from_iterable(records))
    return Parsed(
        _envelope(feed, messages, counts),
        {name: [record.get(name) for record in records] for name in names if name in fields},
        [replace(flaw, lines=None) for flaw in malformed(bad).get(WHOLE_ROW, ())],
    )


def _is_plain(record: Record, fields: set[str]) -> bool:
    return fields.issuperset(record) and dict not in map(type, record.values())


def _admitted(records: list[Record], fields: set[str], reserved: set[str]) -> list[Record]:
    """Return the records with nested objects flattened. Their new names are added to `fields`."""
    flat = []
    for record in records:
        pairs = [(f"payload.{name}" if name in reserved else name, v) for name, v in _leaves(record, "")]
        flat.append(dict(pairs))
        if len(flat[-1]) < len(pairs):
            raise BadPayload("an object in which two fields would become one column")
    new = set(itertools.chain.from_iterable(flat)) - fields
    if len(fields) + len(new) > MAX_FIELDS:
        raise BadPayload(f"in a payload that would take the table past {MAX_FIELDS:,} fields")
    fields |= new
    return flat


def _leaves(record: Record, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if type(value) is dict:
            yield from _leaves(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key or "unnamed", value


def _envelope(feed: Feed, messages: Sequence[Message], counts: list[int]) -> dict[str, pa.Array]:
    of_row = np.repeat(np.arange(len(messages)), counts)
    times = np.array([message[0] for message in messages], np.int64)[of_row]
    subjects = pc.dictionary_encode(pa.array([message[1] for message in messages], pa.string()))
    codes = subjects.indices.take(from_numpy(of_row))
    parts = [feed.subject_parts(subject) for subject in subjects.dictionary.to_pylist()]
    return {
        RECEIVED_AT: from_numpy(times, NANOTIMESTAMP.arrow),
        feed.subject: pa.DictionaryArray.from_arrays(codes, subjects.dictionary),
        **{
            name: pc.dictionary_encode(pa.array([found[n] for found in parts], pa.string()).take(codes))
            for n, name in enumerate(feed.subject_columns())
        },
    }


def infer_type(name: str, cells: Sequence[Any]) -> DdbType:
    """Return the type that holds these values and those most likely to follow, such as 20.5 after 20."""
    text, metadata = column_of(cells, kinds := kinds_in(cells))
    if list in kinds:
        return STRING
    profile, _ = Profiler(_INFERENCE).read(pa.field(name, pa.string(), metadata=metadata), text)
    found = decide_all({name: profile}, _INFERENCE, POINT, name)[name].arrow_type
    candidates: tuple[DdbType, ...] = ()
    if pa.types.is_boolean(found):
        candidates = (BOOL,)
    elif pa.types.is_timestamp(found):
        candidates = (NANOTIMESTAMP,)
    elif pa.types.is_date(found):
        candidates = (DdbType("DATE"),)
    elif pa.types.is_decimal(found):
        candidates = (DdbType.parse(f"DECIMAL128({found.scale})"),)
    elif pa.types.is_floating(found):
        candidates = (DOUBLE,)
    elif pa.types.is_integer(found):
        is_large = pc.any(pc.greater_equal(pc.abs(convert(text, DOUBLE).array), _LARGE)).as_py()
        candidates = (
            (LONG, DdbType("DECIMAL128")) if is_large or _COUNTS_OR_NAMES.fullmatch(name) else (DOUBLE,)
        )
    return next((candidate for candidate in candidates if not convert(text, candidate).flaws), STRING)


def typed_batch(parsed: Parsed, fields: Mapping[str, DdbType], inferred: set[str]) -> Batch:
    """Convert the cells to their fields' types. A value that does not fit becomes a flaw, with its text."""
    columns = dict(parsed.envelope)
    flaws: dict[str, list[Flaw]] = {WHOLE_ROW: parsed.bad} if parsed.bad else {}
    for name, field_type in fields.items():
        if (cells := parsed.cells.get(name)) is None:
            columns[name] = pa.nulls(parsed.rows, field_type.arrow)
            continue
        text, _ = column_of(cells, kinds_in(cells))
        if field_type == STRING:
            columns[name] = text
            continue
        readable, found = text, list[Flaw]()
        if name in inferred and field_type.family in ("integer", "float", "decimal"):
            readable, found = _without_codes(text)
        converted = convert(readable, field_type)
        columns[name] = converted.array
        if found := [*found, *converted.flaws]:
            flaws[name] = [replace(flaw, originals=text.take(from_numpy(flaw.rows))) for flaw in found]
    return Batch(pa.record_batch(columns), flaws)


def _without_codes(text: pa.Array) -> tuple[pa.Array, list[Flaw]]:
    """Flag text with a leading zero, since a type that was only inferred must not turn 007 into 7."""
    is_code = pc.match_substring_regex(text, r"^0\d")
    if not len(rows := np.flatnonzero(true_mask(is_code))):
        return text, []
    return pc.if_else(is_code, None, text), [Flaw(Kind.UNPARSABLE, "text with a leading zero", rows)]
