"""These functions choose each column's name and type in the target, and record why."""

import re
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.mappings.convert import can_convert
from ddbmigrate.mappings.design import Column, TableDesign
from ddbmigrate.mappings.errors import StateError, UsageError
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.names import is_legal, legal_name, legal_names
from ddbmigrate.mappings.types import MAX_SYMBOL_BYTES, MAX_SYMBOLS_PER_PARTITION, STRING, SYMBOL, DdbType
from ddbmigrate.mappings.units import listed
from ddbmigrate.pipeline.table_plan import SOURCE_FILE, SOURCE_ROW, ColumnPlan
from ddbmigrate.planning.profiling import Profile, Question
from ddbmigrate.planning.request import TableRequest

_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_ROWS_PER_SYMBOL = 2  # text repeats enough for SYMBOL when each value has at least this many rows


class Draft(Struct, frozen=True):
    """A draft is a column whose type the data may still decide."""

    source: str
    name: str
    variants: Sequence[SourceColumn]  # one for each source that has it
    candidates: tuple[DdbType, ...]
    pinned_by: str | None  # why the type is not ours to choose
    empty_is_null: bool | None
    is_from_rule: bool
    may_be_empty: bool  # false where the source has no empty text but NULL, as DolphinDB has none

    @property
    def may_be_symbol(self) -> bool:
        is_text = self.candidates[0] == STRING
        return is_text and not self.pinned_by and all(column.may_be_symbol for column in self.variants)

    @property
    def is_character(self) -> bool:
        return all(column.rule.is_character for column in self.variants)

    @property
    def max_distinct(self) -> int | None:
        bounds = [column.max_distinct for column in self.variants]
        return None if None in bounds else sum(filter(None, bounds))

    @property
    def is_at_risk(self) -> bool:
        retyped = any(c.rule.wider or c.rule.target != self.candidates[0] for c in self.variants)
        return retyped or self.is_from_rule or self.needs_null_check

    @property
    def needs_null_check(self) -> bool:
        """Tell whether the column must be scanned to see if it has both empty text and NULL."""
        return (
            self.empty_is_null is None and self.candidates[0].family in ("text", "blob") and self.may_be_empty
        )

    def question(self, *, spread: bool = False, counts: bool = False) -> Question:
        return Question(self.candidates, spread, counts or self.may_be_symbol, self.is_character)


def draft_columns(request: TableRequest) -> list[Draft]:
    variants, chosen = request.columns(), request.chosen_columns()
    if not chosen:
        raise UsageError("no column is left", f"table {request.source_name}", "Select or keep at least one.")
    names, earlier = target_names(request), request.earlier_rules
    fixed = request.fixed.types if request.fixed else {}
    originals = {id(column) for source in request.inputs for column in source.table.columns}
    drafts = []
    for source in chosen:
        name, own = names[source], variants[source]
        pinned, pinned_by = _pinned_type(request, source, name)
        candidates = (pinned,) if pinned else _candidate_types(own)
        usable = tuple(c for c in candidates if all(can_convert(v.arrow_type, c) for v in own))
        if not usable:
            raise UsageError(
                f"column {source} is {_source_type(own)}, which cannot become {candidates[0]}",
                f"table {request.source_name}",
                "Give it another type, or a rule for reading it: `format`, `integer` or `expression`.",
            )
        empty_is_null = request.settings.rule_for(source).empty_is_null
        if empty_is_null is None and source in earlier and name in fixed:
            empty_is_null = bool(earlier[source].empty_is_null)
        is_from_rule = any(id(column) not in originals for column in own)
        are_symbols = all(column.rule.target == SYMBOL and not column.rule.wider for column in own)
        may_be_empty = not (are_symbols or all(s.table.design for s in request.inputs))
        drafts.append(Draft(source, name, own, usable, pinned_by, empty_is_null, is_from_rule, may_be_empty))
    return drafts


def _pinned_type(request: TableRequest, source: str, name: str) -> tuple[DdbType | None, str | None]:
    """Return the type that the plan or the existing table gives a column, if any, and the reason."""
    spelling, table = request.settings.rule_for(source).type, request.fixed
    asked = DdbType.parse(spelling) if spelling else None
    if not table or name not in table.types or (asked and table.iotany == name):
        return asked, "set in the plan" if asked else None
    if asked in (None, own := table.types[name]):
        return own, "the table's own type"
    error = changed_plan(request, f"the plan makes column {source} {asked}, and the table has {own}")
    if request.may_add_columns:
        error.remedy = (
            f"Give the plan the table's type, or the table the plan's: "
            f"ddbmigrate widen TARGET -t {request.name} --type '{name}={asked}'"
        )
    raise error


def changed_plan(request: TableRequest, problem: str) -> StateError | UsageError:
    where = f"table {request.name}"
    if request.earlier:
        remedy = "Go on with the earlier plan and options, or load the table anew with --restart."
        return StateError(f"the plan has changed since the table was loaded: {problem}", where, remedy)
    return UsageError(
        problem, where, "Make the plan agree with the table, or replace it with --mode overwrite."
    )


def target_names(request: TableRequest) -> dict[str, str]:
    """Map each chosen column to its name in the target."""
    settings = {name: request.settings.rule_for(name) for name in request.chosen_columns()}
    earlier = request.earlier_rules
    asked = {source: column.name or source for source, column in settings.items()}
    existing = request.fixed.types if request.fixed else {}
    uses = Counter(name.lower() for name in asked.values())
    for source, column in settings.items():
        if column.name and not is_legal(column.name) and column.name not in existing:
            problem = f"{column.name!r} is not a name that DolphinDB takes"
            raise UsageError(problem, f"column {source}", f"Use {legal_name(column.name)!r}, for example.")
        if column.name and uses[column.name.lower()] > 1:
            raise UsageError(f"two columns would be named {column.name!r}", f"column {source}", "Rename one.")
    # Names chosen in an earlier run come first, so that a new column cannot take one of them.
    kept = {
        source: name
        for source in asked
        if source in earlier
        and not (settings[source].name or earlier[source].drop)
        and legal_name(source) in (name := earlier[source].name or source, re.sub(r"_\d+$", "", name))
    }
    ordered = {**kept, **{source: name for source, name in asked.items() if source not in kept}}
    legal = dict(zip(ordered, legal_names(ordered.values()), strict=True))
    by_lower_case = {name.lower(): name for name in existing}
    return {
        source: name if name in existing else by_lower_case.get(legal[source].lower(), legal[source])
        for source, name in ordered.items()
    }


def _candidate_types(variants: Sequence[SourceColumn]) -> tuple[DdbType, ...]:
    """List the types to try for a column. Where sources disagree, the widest one's types come first."""
    rules = sorted((column.rule for column in variants), key=lambda rule: -(rule.target.width or 99))
    return tuple(dict.fromkeys(candidate for rule in rules for candidate in (rule.target, *rule.wider)))


def _source_type(variants: Sequence[SourceColumn]) -> str:
    return " or ".join(dict.fromkeys(column.rule.source for column in variants))


def settle_column(draft: Draft, profile: Profile | None, in_every_source: bool) -> ColumnPlan:
    """Choose a column's type from its profile, which is None if the column was not scanned."""
    first = chosen = draft.candidates[0]
    reason = draft.pinned_by or "the type table"
    if profile:
        # Cutting is the worse loss where two types change the same values.
        costs = {candidate: profile.changes(candidate) for candidate in draft.candidates}
        chosen = min(costs, key=lambda candidate: (costs[candidate].total(), costs[candidate][Kind.LENGTH]))
    if profile and chosen != first:
        lost = profile.changes(first)
        reason = f"{first} would change {lost.total():,} of its values ({', '.join(lost)})"
    arrow_type = draft.variants[0].arrow_type
    if pa.types.is_duration(arrow_type) and chosen.family == "integer":
        reason += f"; it counts {_UNIT_NAMES[arrow_type.unit]}"
    if profile and chosen == STRING and draft.may_be_symbol and _repeats(profile):
        chosen, reason = SYMBOL, f"{len(profile.counts or ()):,} distinct values in {profile.rows:,} rows"
    is_uncounted = profile is not None and profile.counts is None
    if is_uncounted and chosen == SYMBOL and not draft.pinned_by and may_overflow_symbols(draft):
        chosen, reason = STRING, "too many distinct values for a partition's symbols"
    empty_is_null = draft.empty_is_null
    if empty_is_null is None:
        never_null = in_every_source and not any(column.nullable for column in draft.variants)
        empty_is_null = bool(profile and profile.empties and not profile.nulls) or (
            never_null and not (profile and profile.nulls)
        )
    is_sure = all(column.rule.always_fits and column.rule.target == chosen for column in draft.variants)
    return ColumnPlan(
        draft.name,
        chosen,
        reason,
        source=draft.source,
        source_type=_source_type(draft.variants),
        empty_is_null=empty_is_null and chosen.family in ("text", "blob"),
        comment=draft.variants[0].comment,
        is_text_in_source=any(column.rule.target.family == "text" for column in draft.variants),
        is_character=draft.is_character,
        is_widened=chosen in draft.candidates[1:],
        sure_type=chosen if is_sure and not draft.is_from_rule else None,
    )


def _repeats(profile: Profile) -> bool:
    counts = profile.counts
    if not counts or len(counts) * _ROWS_PER_SYMBOL > counts.total() or profile.changes(STRING):
        return False
    return max(len(str(value).encode()) for value in counts) <= MAX_SYMBOL_BYTES


def may_overflow_symbols(draft: Draft) -> bool:
    """Tell whether a SYMBOL column may use over a quarter of the limit that a partition's columns share."""
    most = draft.max_distinct or MAX_SYMBOLS_PER_PARTITION
    return draft.candidates[0] == SYMBOL and most > MAX_SYMBOLS_PER_PARTITION // 4


def match_columns(request: TableRequest, fixed: TableDesign, columns: list[ColumnPlan]) -> list[ColumnPlan]:
    """Return the existing table's columns in its own order, followed by any new ones."""
    by_name = {column.name: column for column in columns}
    new = [column for column in columns if column.name not in fixed.types]
    if new and not request.may_add_columns:
        raise UsageError(
            f"it has no column {', '.join(c.name for c in new)}; its columns are {', '.join(fixed.names)}",
            f"table {request.name}",
            "Use --rename to match a column by name, or --drop to leave it out.",
        )
    return [by_name.get(column.name) or _unmatched(column) for column in fixed.columns] + new


def notes_on_match(fixed: TableDesign, columns: Sequence[ColumnPlan]) -> list[str]:
    """Name the columns that only the source or only the existing table has."""
    new = (column.name for column in columns if column.name not in fixed.types)
    lacking = (column.name for column in columns if column.content == "null")
    return [
        *(f"column {name} is new, and NULL in the rows loaded before" for name in new),
        *(f"the source has no column {name}, so it is NULL in these rows" for name in lacking),
    ]


def notes_on_zones(drafts: Sequence[Draft]) -> list[str]:
    """Warn where some times arrive as UTC and others as they are, since the target cannot tell them apart."""
    in_utc, local = list[str](), list[str]()
    for draft in drafts:
        column = draft.variants[0]
        if column.rule.target.family == "instant" and column.rule.target.name not in ("DATE", "MONTH"):
            has_zone = getattr(column.arrow_type, "tz", None) or column.rule.note.startswith("in UTC")
            (in_utc if has_zone else local).append(draft.source)
    note = (
        f"the times of {listed(in_utc)} arrive as UTC, and those of {listed(local)} stay as they are. "
        "If those are local, --timezone COLUMN=ZONE makes them UTC too"
    )
    return [note] if in_utc and local else []


def _unmatched(column: Column) -> ColumnPlan:
    if column.name == SOURCE_ROW and column.type.family == "integer":
        return source_row_column(column.type)
    if column.name == SOURCE_FILE and column.type.family == "text":
        return source_file_column(column.type)
    return ColumnPlan(column.name, column.type, "the table's own; the source lacks it", "null")


def source_row_column(column_type: DdbType) -> ColumnPlan:
    return ColumnPlan(
        SOURCE_ROW, column_type, "the row's place in its partition or file, from 0", "source_row"
    )


def source_file_column(column_type: DdbType = SYMBOL) -> ColumnPlan:
    return ColumnPlan(SOURCE_FILE, column_type, "the file that the row came from", "source_file")
