"""Cuts a table into key ranges that are disjoint and complete, whatever is written to it later.

Only the server compares keys, so ranges follow its collation. Each holds the keys above `after`, up to and
including `through`; the first and the last are open-ended.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import pairwise

from msgspec import Struct

from ddbmigrate.connectors.source import Slice
from ddbmigrate.connectors.sql.relation import Ask, Column, KeyForm, Relation, answer_or_none
from ddbmigrate.mappings.errors import StateError
from ddbmigrate.mappings.records import replace

SLICE_BYTES = 48 << 20
_LEAST_SLICE_BYTES = 256 << 10
_FEWEST_SLICES = 32  # of a table of some size, so that no reader is left with a long last one
# A table past either takes long enough to be worth two readers.
SMALL_TABLE_BYTES = 8 << 20
SMALL_TABLE_ROWS = 100_000
_MOST_PAGES = 16  # of one range, if they are cut by counting ids, many of which may be missing
_MEASURED_ROWS, _FEWEST_MEASURED_ROWS = 32, 256  # of a table, which otherwise is not worth the round trip
WHOLE_TABLE = "all rows"

Bound = list[str] | None  # a value for each key column; None is an open end
_INERT = re.compile(r"[0-9A-Fa-f:.+ -]*")


class Syntax(Struct, frozen=True):
    one_row_after: str | None = "LIMIT 1 OFFSET {}"  # None where the database's way to skip rows is unknown
    first_rows: str | None = "LIMIT {}"  # in no order; None likewise
    compares_rows: bool = False  # whether `(a, b) > (x, y)` uses an index
    row_hash: Callable[[Sequence[Column]], str] | None = None  # see `row_hashes`
    count: str = "COUNT(*)"
    length: str | None = None  # gives a value's bytes, as a 64-bit integer
    nul_place: str | None = None  # gives the place of the first NUL in a text, or 0
    day: str | None = None  # a quick way to a time's days since 1970, which is NULL for an invalid one
    exact_number: str = "{}"  # makes the driver hand over every digit of a number
    widened: str = "CAST({} AS DECIMAL(38, {}))"  # a number and its scale, so that its sum cannot overflow


class KeyRange(Struct, frozen=True):
    key: Sequence[Column] = ()
    after: Bound = None
    through: Bound = None
    condition: str | None = None  # see `rows_where`

    @classmethod
    def of(cls, relation: Relation, part: Slice) -> "KeyRange":
        if part.locator is None:
            return cls(relation.slicing_key)
        if "condition" in part.locator:
            return cls(condition=part.locator["condition"])
        key = relation.pick(part.locator["key"])
        after, through = part.locator["after"], part.locator["through"]
        if any(column.key is None or column.described.nullable for column in key) or not all(
            _is_usable(key, bound) for bound in (after, through) if bound
        ):
            raise StateError(
                "the table's key changed after it was sliced", relation.text, "Load it with --mode overwrite."
            )
        return cls(key, after, through)

    def where(self, syntax: Syntax) -> str:
        ends = ((self.after, ">", ">"), (self.through, "<", "<="))
        tests = [self._compared(bound, sign, last, syntax) for bound, sign, last in ends if bound]
        tests += [f"({self.condition})"] if self.condition else []
        return f" WHERE {' AND '.join(tests)}" if tests else ""

    def clauses(self, syntax: Syntax) -> str:
        """WHERE and ORDER BY."""
        order = ", ".join(column.reference for column in self.key)
        return self.where(syntax) + (f" ORDER BY {order}" if order else "")

    def _compared(self, bound: list[str], sign: str, last_sign: str, syntax: Syntax) -> str:
        names = [column.reference for column in self.key]
        values = [form.literal.format(text) for form, text in zip(_forms(self.key), bound, strict=True)]
        if syntax.compares_rows:
            return f"({', '.join(names)}) {last_sign} ({', '.join(values)})"
        test = f"{names[-1]} {last_sign} {values[-1]}"
        for name, value in zip(names[-2::-1], values[-2::-1], strict=True):
            test = f"({name} {sign} {value} OR ({name} = {value} AND {test}))"
        return test

    def pages(self, relation: Relation, rows: int, ask: Ask, syntax: Syntax) -> Iterable["KeyRange"]:
        """Cut the range into ones of at most about `rows` rows. Dense ids spare the server a walk."""
        names = tuple(column.described.name for column in self.key)
        is_id = names == relation.unique_key and [form.family for form in _forms(self.key)] == ["integer"]
        if is_id and self.after and self.through:
            after, through = int(self.after[0]), int(self.through[0])
            if through - after <= _MOST_PAGES * rows:
                cuts = [[str(cut)] for cut in (*range(after, through, rows), through)]
                return [KeyRange(self.key, *ends) for ends in pairwise(cuts)]
        return self.split(relation, rows, ask, syntax)

    def split(self, relation: Relation, rows: int, ask: Ask, syntax: Syntax) -> Iterator["KeyRange"]:
        """Consecutive ranges of about `rows` rows each, found by walking the index."""
        assert syntax.one_row_after
        shown = ", ".join(form.as_text for form in _forms(self.key))
        rest, skip, seen = self, rows - 1, {tuple(self.after or ())}
        while found := ask(
            f"SELECT {shown} FROM {relation.origin}{rest.clauses(syntax)} {syntax.one_row_after.format(skip)}"
        ):
            bound = [str(value) for value in found[0]]
            if tuple(bound) not in seen and _is_usable(self.key, bound):
                seen.add(tuple(bound))
                yield KeyRange(self.key, rest.after, bound)
                rest, skip = KeyRange(self.key, bound, self.through), rows - 1
            else:
                skip += rows
        yield rest


def rows_where(name: str, condition: str) -> Slice:
    """Return a slice of the rows that pass a condition in the server's SQL. One statement reads them."""
    return Slice(name, None, locator={"condition": condition})


def _forms(key: Sequence[Column]) -> list[KeyForm]:
    return [column.key for column in key if column.key]


def _is_usable(key: Sequence[Column], bound: list[str]) -> bool:
    """False for a zero or infinite date, which may not compare as it sorts."""
    try:
        for form, text in zip(_forms(key), bound, strict=True):
            if form.family == "instant":
                datetime.fromisoformat(text)
    except ValueError:
        return False
    return all(_INERT.fullmatch(text) for text in bound)


def key_span(relation: Relation, ask: Ask) -> range:
    """Return the integers from the lowest to the highest that the slicing key begins with, if it has any."""
    key = relation.slicing_key
    if _forms(key)[0].family != "integer":
        return range(0)
    ends = [ask(f"SELECT {end}({key[0].reference}) FROM {relation.origin}")[0][0] for end in ("MIN", "MAX")]
    return range(0) if None in ends else range(int(ends[0]), int(ends[1]) + 1)


def _even_ranges(relation: Relation, count: int, ask: Ask, syntax: Syntax) -> list[KeyRange]:
    """Equal spans of an integer key, which spare the server a walk; none where gaps would skew them."""
    key = relation.slicing_key
    if (len(key) > 1 and syntax.one_row_after) or not (ids := key_span(relation, ask)):
        return []
    low, span = ids.start, ids.stop - ids.start
    if syntax.one_row_after and not count <= span <= 1.5 * (relation.rows or 0):
        return []
    cuts = sorted({low - 1 + span * step // count for step in range(1, count)} - {low - 1})
    bounds: list[Bound] = [None, *([str(cut)] for cut in cuts), None]
    return [KeyRange(key[:1], after, through) for after, through in pairwise(bounds)]


def _name(place: int, keys: KeyRange) -> str:
    names = ", ".join(column.described.name for column in keys.key)
    is_whole = all(re.fullmatch(r"-?\d+", bound[0]) for bound in (keys.after, keys.through) if bound)
    if [form.family for form in _forms(keys.key)] != ["integer"] or not is_whole:
        return f"part {place} by {names}"
    if not keys.through:
        return f"{names} from {int(keys.after[0]) + 1}" if keys.after else WHOLE_TABLE
    return f"{names} {int(keys.after[0]) + 1 if keys.after else 'up'} to {keys.through[0]}"


def _size_of_texts(relation: Relation, ask: Ask, syntax: Syntax) -> int:
    """Estimate the bytes of a table's text from its first rows. A catalogue's size lags, or is compressed."""
    texts = [column for column in relation.columns if column.described.rule.target.family in ("text", "blob")]
    if not (texts and syntax.length and syntax.first_rows and (relation.rows or 0) >= _FEWEST_MEASURED_ROWS):
        return 0
    lengths = ", ".join(syntax.length.format(column.select) for column in texts)
    first = syntax.first_rows.format(_MEASURED_ROWS)
    found = answer_or_none(ask, f"SELECT {lengths} FROM {relation.origin} {first}") or []
    return sum(int(size or 0) for row in found for size in row) * (relation.rows or 0) // max(len(found), 1)


def slices_of(relation: Relation, ask: Ask, syntax: Syntax, most_bytes: int | None) -> tuple[Slice, ...]:
    relation = replace(relation, size=max(relation.size, _size_of_texts(relation, ask, syntax)))
    size = min(max(most_bytes or SLICE_BYTES, _LEAST_SLICE_BYTES), SLICE_BYTES)
    size = min(size, max(relation.size // _FEWEST_SLICES, 2 * SMALL_TABLE_BYTES))
    rows, key = relation.rows or 0, relation.slicing_key
    ranges: list[KeyRange] = []
    if key and (relation.size > min(SMALL_TABLE_BYTES, 2 * size) or rows > SMALL_TABLE_ROWS):
        count = max(2, -(-relation.size // size))
        ranges = _even_ranges(relation, count, ask, syntax)
        if not ranges and syntax.one_row_after:
            ranges = list(KeyRange(key).split(relation, max(1, -(-rows // count)), ask, syntax))
    if len(ranges) < 2:
        return (Slice(WHOLE_TABLE, None, size=relation.size),)
    names = [column.described.name for column in ranges[0].key]
    return tuple(
        Slice(
            _name(place, keys),
            None,
            size=relation.size // len(ranges),
            locator={"key": names, "after": keys.after, "through": keys.through},
        )
        for place, keys in enumerate(ranges, 1)
    )
