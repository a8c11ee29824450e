"""What the server is asked about a column that rises with each change: its highest value, and checksums.

A value travels as a whole number: see `CursorColumn`.
"""

import math
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from ddbmigrate.connectors.changes import HIGHEST, LOWEST, CursorColumn, NeedsComparing, Span
from ddbmigrate.connectors.source import Batch
from ddbmigrate.connectors.sql.ranges import Syntax
from ddbmigrate.connectors.sql.relation import Ask, Column, KeyForm, Relation
from ddbmigrate.mappings.buffers import Numbers
from ddbmigrate.mappings.errors import SourceError
from ddbmigrate.mappings.records import replace

SECOND, _DAY = 10**6, 86_400 * 10**6
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_FIRST, _LAST = ((day - _EPOCH) // _MICROSECOND for day in (datetime(1, 1, 1), datetime(9999, 12, 31)))
_AHEAD_SECONDS = 26 * 3600  # no time zone is further ahead
_BRANCHES = 4  # of each CASE; SQL Server lets them nest only ten deep
# Text that sorts as its time does, provided that all values are laid out alike.
_SORTABLE_TIME = re.compile(r"(\d{4}[-/.]?\d\d[-/.]?\d\d(?:[ T_-]?\d\d:?\d\d:?\d\d)?)[.\dZ]*")
_ISO_LAYOUT = "0000-00-00 00:00:00"


class Cursor(Struct, frozen=True):
    ask: Ask
    syntax: Syntax
    relation: Relation
    column: Column
    form: KeyForm
    layout: str | None = None  # of a time that the server holds as text, with a 0 for each digit

    @classmethod
    def of(cls, ask: Ask, syntax: Syntax, relation: Relation, name: str) -> "Cursor":
        """Raises `NeedsComparing` for a column that holds neither numbers nor times."""
        (column,) = relation.pick([name])
        form, kind = column.key, column.described.arrow_type
        if form and (form.as_microseconds or form.family == "integer"):
            return cls(ask, syntax, relation, column, form)
        if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
            return cls(ask, syntax, relation, column, KeyForm("integer", column.reference))
        if pa.types.is_string(kind):
            text = cls(
                ask, syntax, relation, column, KeyForm("instant", column.reference, "'{}'"), _ISO_LAYOUT
            )
            if layout := text._found_layout():
                return replace(text, layout=layout)
        raise NeedsComparing(
            f"{name} is {column.described.rule.source}, and holds no numbers or sortable times"
        )

    def _found_layout(self) -> str | None:
        try:
            highest = self._highest_in([(LOWEST, HIGHEST)])
        except SourceError:  # a type that is only read as text, and has no order
            return None
        if highest is None:
            return self.layout
        found = _SORTABLE_TIME.fullmatch(str(highest))
        return found and re.sub(r"\d", "0", found[1])

    @property
    def described(self) -> CursorColumn:
        return CursorColumn(self.column.described.name, self.form.family == "instant")

    @property
    def step(self) -> int:
        """Spans begin and end at multiples of this, which every server compares exactly."""
        if not self.described.is_time:
            return 1
        is_date = (
            self.layout.count("0") == 8 if self.layout else pa.types.is_date(self.column.described.arrow_type)
        )
        return _DAY if is_date else SECOND

    def shown(self, number: int) -> str:
        if not self.described.is_time:
            return str(number)
        moment = _EPOCH + min(max(number, _FIRST), _LAST) * _MICROSECOND
        if self.layout:
            return self.layout.replace("0", "{}").format(*filter(str.isdigit, str(moment)))
        return str(moment.date() if self.step == _DAY else moment)

    def numbers(self, batch: Batch) -> Numbers | None:
        """Return each row's number, or None if the server may sort some row elsewhere than its number does.

        A zero or infinite date is read as NULL, and the server can tell those too.
        """
        name = self.column.described.name
        values = batch.data.column(name)
        if name in batch.flaws and not self.form.as_microseconds:
            return None
        if self.layout:
            values = values.cast(pa.string())
            pattern = re.escape(self.layout).replace("0", r"\d") + (r"[.\dZ]*" if self.step == SECOND else "")
            if not pc.all(pc.match_substring_regex(values, f"^{pattern}$"), min_count=0).as_py():
                return None
        try:
            return self.described.numbers(values)
        except pa.ArrowInvalid:
            return None

    def _number(self, value: str) -> str:
        """Return an expression that is NULL for an invalid date."""
        return (self.form.as_microseconds or "{}").format(value)

    def _compared(self, sign: str, number: int) -> str:
        return f"{self.column.reference} {sign} {self.form.literal.format(self.shown(number))}"

    def _within(self, spans: Sequence[Span]) -> str:
        """Many spans are tested in nested groups, so that a scan of the table tries few for each row."""
        size, tests = -(-len(spans) // (2 * _BRANCHES)), []
        for group in (spans[start : start + size] for start in range(0, len(spans), size)):
            low, high = group[0][0], group[-1][1]
            ends = [self._compared(">=", low)] if low > LOWEST else []
            ends += [self._compared("<", high)] if high < HIGHEST else []
            ends += [f"({self._within(group)})"] if len(group) > 1 else []
            tests.append(" AND ".join(ends) or f"{self.column.reference} IS NOT NULL")
        return " OR ".join(f"({test})" for test in tests)

    def condition(self, spans: Sequence[Span], with_invalid: bool) -> str:
        """Select the rows in these spans and those with no value. No index can find invalid dates."""
        tests, reference = [self._within(spans)], self.column.reference
        if with_invalid or self.column.described.nullable:
            tests.append(f"{self._number(reference) if with_invalid else reference} IS NULL")
        return " OR ".join(tests)

    def highest(self, now: float) -> int | None:
        """Return the highest value, leaving out times in the future, which must not drag the sync along."""
        is_time = self.described.is_time
        found = self._highest_in(
            [(_FIRST, int(now + _AHEAD_SECONDS) * SECOND) if is_time else (LOWEST, HIGHEST)]
        )
        try:
            if found is None:
                return None
            if self.layout:
                return int(self.described.numbers(pa.array([str(found)]))[0])
            return min(math.floor(Decimal(found)), HIGHEST - 1 - self.step)
        except (ArithmeticError, TypeError, ValueError):  # a stray value, which shows when its row is read
            return None

    def _highest_in(self, spans: Sequence[Span]) -> Any:
        form, value = self.form, f"MAX({self.column.reference})"
        if form.as_microseconds:
            value = self.syntax.exact_number.format(self._number(value))
        elif form.as_text != self.column.reference:
            value = form.as_text.replace(self.column.reference, value)
        elif not self.layout:
            value = self.syntax.exact_number.format(value)
        return self.ask(f"SELECT {value} FROM {self._rows(spans, without_invalid=False)}")[0][0]

    def _rows(self, spans: Sequence[Span], without_invalid: bool) -> str:
        valid = f" AND {self._number(self.column.reference)} IS NOT NULL" if without_invalid else ""
        return f"{self.relation.origin} WHERE ({self._within(spans)}){valid}"

    def count(self, condition: str) -> int:
        return int(
            self.ask(f"SELECT {self.syntax.count} FROM {self.relation.origin} WHERE {condition}")[0][0]
        )

    def totals(
        self, spans: Sequence[Span], edges: Sequence[int], term: str, without_invalid: bool
    ) -> list[tuple[int, int, int]]:
        """Cut the rows of `spans` at rising `edges`. Return each piece's place, rows and sum of `term`."""
        rows = f"SELECT {self._place(edges, 0, len(edges) + 1)} AS ddb_place, {term} AS ddb_term"
        rows += f" FROM {self._rows(spans, without_invalid)}"
        found = self.ask(
            f"SELECT ddb_place, {self.syntax.count}, SUM(ddb_term) FROM ({rows}) x GROUP BY ddb_place"
        )
        return [(int(place), int(count), int(total)) for place, count, total in found]

    def _place(self, edges: Sequence[int], first: int, stop: int) -> str:
        """Return a search tree that gives the number of edges at or below a row's value."""
        if stop - first == 1:
            return str(first)
        starts = range(first, stop, -(-(stop - first) // _BRANCHES))
        branches = " ".join(
            f"WHEN {self._compared('<', edges[end - 1])} THEN {self._place(edges, start, end)}"
            for start, end in pairwise(starts)
        )
        return f"CASE {branches} ELSE {self._place(edges, starts[-1], stop)} END"
