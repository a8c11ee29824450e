"""A finding adds up a table's flaws of one kind, with examples and the ways out."""

import json
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from ddbmigrate.mappings.errors import MigrateError
from ddbmigrate.mappings.kinds import ACCEPTING, REJECTABLE, Kind
from ddbmigrate.mappings.names import is_legal
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.units import counted

MAX_EXAMPLES = 3
MAX_PLACES = 100
_SHOWN_PLACES = 4
_IN_PLAN = re.compile(r"in the plan, .*\{([^{}]*)\}+$")
STOPPED_HERE = (
    "The load stopped before this batch, so later rows may hold more; `ddbmigrate audit` counts them all. "
    "Decide, then run the same command again to continue.\nFor another type, see `ddbmigrate widen`."
)
NOTHING_WRITTEN = (
    "Nothing was written. Decide each of these, then run the command again.\n"
    "If the table exists, first give it the other type: ddbmigrate widen TARGET -t TABLE --type COLUMN=TYPE"
)

Decision = Literal["undecided", "accepted", "rejected"]


@dataclass(frozen=True)
class Example:
    place: str
    before: str | None
    after: str | None  # what accepting gives; None is NULL


@dataclass(frozen=True)
class Finding:
    table: str
    column: str | None  # as the source names it; None where whole rows are concerned
    kind: Kind
    problem: str
    decision: Decision
    count: int
    places: dict[str, int]  # the count in each slice, for the first `MAX_PLACES`
    examples: tuple[Example, ...]
    ways_out: tuple[str, ...]

    @property
    def subject(self) -> str:
        return f"{self.table}.{self.column}" if self.column else self.table

    @property
    def headline(self) -> str:
        amount = counted(self.count, "value" if self.column else "row")
        return f"{self.subject}: {amount}: {self.problem} [{self.kind}]"

    def ways_out_in(self, place: str) -> tuple[str, ...]:
        """Return the ways out with `place` before each setting, and without its path in the plan."""
        return tuple(_IN_PLAN.sub(rf"{place} \1", way) for way in self.ways_out)

    def describe(self) -> str:
        lines = []
        if len(self.places) > 1:
            shown = list(self.places.items())[:_SHOWN_PLACES]
            rest = self.count - sum(count for _, count in shown)
            places = ", ".join(f"{place} ({count:,})" for place, count in shown)
            lines.append(f"in {places}" + (f" and elsewhere ({rest:,})" if rest else ""))
        for example in self.examples:
            is_changed = self.kind in ACCEPTING and self.column and example.after != example.before
            change = f" -> {_shown(example.after)}" if is_changed else ""
            lines.append(f"{example.place}: {_shown(example.before)}{change}")
        if self.decision == "undecided":
            lines += self.ways_out
        else:
            aside = "not added again" if self.kind is Kind.DUPLICATE_ROWS else "set aside"
            lines.append(f"accepted: {ACCEPTING[self.kind]}" if self.decision == "accepted" else aside)
        return "\n".join([self.headline, textwrap.indent("\n".join(lines), "    ")])


def _shown(value: str | None) -> str:
    """Return a value for display, in quotes only if it could be mistaken without them."""
    if value is None:
        return "NULL"
    is_plain = value and value.isprintable() and value == value.strip() and value != "NULL"
    return value if is_plain else json.dumps(value, ensure_ascii=False)


def _yaml_key(name: str) -> str:
    return name if is_legal(name) else json.dumps(name, ensure_ascii=False)


def ways_out(table: str, column: str | None, kind: Kind, better_type: str | None = None) -> tuple[str, ...]:
    """List each way to decide a finding, as an option and as a line for the plan."""

    def in_plan(setting: str) -> str:
        inner = setting if column is None else f"columns: {{{_yaml_key(column)}: {{{setting}}}}}"
        return f"in the plan, {_yaml_key(table)}: {{{inner}}}"

    ways = []
    if better_type:
        ways.append(f"to keep the values, give the column another type; {in_plan(f'type: {better_type}')}")
    if kind is Kind.INFINITY and column:
        ways.append(f"to store dates in their place, --infinity {column}=2099-12-31,1900-01-01")
    if kind is Kind.SYMBOL_COUNT:
        ways.append("make a SYMBOL column STRING, or use smaller partitions")
    if kind is Kind.DUPLICATE_KEY:
        ways.append("to keep every row, use a longer key, or TSDB with keep_duplicates ALL")
    if kind is Kind.DUPLICATE_ROWS:
        ways.append("if they are there by mistake, take them out of the source")
    if kind is Kind.NO_PARTITION:
        ways.append("partition by another column, or fill or filter these values")
    if kind in ACCEPTING:
        ways.append(f"--accept {kind} ({ACCEPTING[kind]}), or {in_plan(f'accept: [{kind}]')}")
    if kind in REJECTABLE:
        effect = (
            "only rows that the table lacks are added"
            if kind is Kind.DUPLICATE_ROWS
            else "the rows are set aside"
        )
        ways.append(f"--reject {kind} ({effect}), or {in_plan(f'reject: [{kind}]')}")
    return tuple(ways)


def add_up(findings: Iterable[Finding]) -> list[Finding]:
    """Merge findings, so that there is one for each table, column and problem."""
    totals: dict[tuple[str, str | None, Kind, str], Finding] = {}
    for finding in findings:
        key = (finding.table, finding.column, finding.kind, finding.problem)
        if (known := totals.get(key)) is None:
            totals[key] = finding
            continue
        places = dict(known.places)
        for place, count in finding.places.items():
            if place in places or len(places) < MAX_PLACES:
                places[place] = places.get(place, 0) + count
        examples = (known.examples + finding.examples)[:MAX_EXAMPLES]
        totals[key] = replace(known, count=known.count + finding.count, places=places, examples=examples)
    return list(totals.values())


def undecided(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.decision == "undecided"]


class UndecidedError(MigrateError):
    """Values would change, and nobody has decided. `findings` lists them."""

    code = "undecided"
    exit_code = 3
    findings: tuple[Finding, ...] = ()


def stop_if_undecided(findings: Iterable[Finding], outcome: str) -> None:
    """Raise if any finding is undecided. `outcome` tells the user what has and has not been written."""
    if open_findings := undecided(add_up(findings)):
        listed = "\n\n".join(finding.describe() for finding in open_findings)
        are_doubles = all(finding.kind == Kind.DUPLICATE_ROWS for finding in open_findings)
        problem = "some rows would arrive twice" if are_doubles else "some values would not arrive intact"
        if not any(finding.column for finding in open_findings):  # no type is in question
            outcome = outcome.partition("\n")[0]
        error = UndecidedError(f"{problem}\n\n{listed}\n", remedy=outcome)
        error.findings = tuple(open_findings)
        raise error
