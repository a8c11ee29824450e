"""The planner turns requests into plans, and reads only the columns that its decisions need."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec
import pyarrow as pa
from msgspec import Struct, field, structs

from ddbmigrate.connectors.embedded_sql import quote_name
from ddbmigrate.connectors.source import Batch
from ddbmigrate.connectors.target import Target
from ddbmigrate.mappings.design import Column, TableDesign
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.refusals import check_design
from ddbmigrate.pipeline.executor import Executor
from ddbmigrate.pipeline.inputs import Input, SliceRange, are_small, total_rows
from ddbmigrate.pipeline.table_plan import ColumnPlan, TablePlan, scope_level
from ddbmigrate.planfile.merging import merge
from ddbmigrate.planning.columns import (
    Draft,
    draft_columns,
    match_columns,
    may_overflow_symbols,
    notes_on_match,
    notes_on_zones,
    settle_column,
)
from ddbmigrate.planning.databases import Databases
from ddbmigrate.planning.days import DaySpans
from ddbmigrate.planning.estimates import Estimates
from ddbmigrate.planning.layout import propose_layout
from ddbmigrate.planning.levels import with_ranges_extended
from ddbmigrate.planning.limits import layout_warnings
from ddbmigrate.planning.profiling import Profile, Question, TableProfile, profile_of, profile_tables
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.planning.shape import Shape, entity_candidates, time_candidates
from ddbmigrate.planning.spelling import LAYOUT_SETTINGS, check_layout_agrees, layout_settings
from ddbmigrate.settings import ColumnSettings, TableSettings

_GUESSED_VALUE_BYTES = 24


class _Facts(Struct, eq=False):
    """These are the facts known of one table. A question that the first pass left open costs another pass."""

    executor: Executor
    request: TableRequest
    drafts: list[Draft]
    questions: dict[str, Question] = {}
    found: TableProfile = field(default_factory=TableProfile)
    pilots: dict[str, Profile] = {}  # of the largest slice, by column
    has_counted_rows: bool = False
    estimates: Estimates | None = None

    def profile(self, name: str, *, pilot: bool = False) -> Profile:
        if (draft := next((draft for draft in self.drafts if draft.name == name), None)) is None:
            return Profile(counts=None)
        column, question, ranges = draft.source, draft.question(spread=True, counts=True), self.request.ranges

        def scan(some: Sequence[SliceRange]) -> Profile:
            return profile_tables([(some, {column: question})], self.executor)[0].profiles[column]

        if self.questions.get(column) == question:
            return self.found.profiles[column]
        if pilot and len(ranges) > 1:
            if name not in self.pilots:
                self.pilots[name] = scan([max(ranges, key=lambda slice_range: slice_range.size)])
            return self.pilots[name]
        if column == _partition_column(self.request) and not draft.is_from_rule and _have_one_value(ranges):
            profile = _profile_of_spans(ranges, question)
        else:
            profile = self.estimated({column: question}).get(column) or scan(ranges)
        self.questions[column], self.found.profiles[column] = question, profile
        return profile

    def estimated(self, questions: dict[str, Question]) -> dict[str, Profile]:
        return self.estimates.profiles(questions) if self.estimates else {}


def plan_tables(
    target: Target | None, executor: Executor, requests: Sequence[TableRequest], *, lenient: bool = False
) -> list[tuple[TableRequest, TablePlan]]:
    """Plan each table, and return it with its request, which has gained any column that the plan derives.

    A `lenient` plan only reads an existing table, so it need not fit the mode.
    """
    all_facts = []
    for request in requests:
        with request.errors_in_plan():
            _prepare_rules(executor, request)
            facts = _Facts(
                executor, request, draft_columns(request), estimates=Estimates.of(request, executor)
            )
        facts.questions = _first_questions(request, facts.drafts)
        facts.has_counted_rows = bool(facts.questions) or (
            not request.fixed and any(slice_range.slice.rows is None for slice_range in request.ranges)
        )
        all_facts.append(facts)
    _profile_first(all_facts, executor)

    databases = Databases(target, executor)
    shapes = {facts: _shape(facts) for facts in all_facts}
    plans = {}
    # The largest table decides the main database's scheme.
    for facts in sorted(all_facts, key=lambda f: (not f.request.fixed, shapes[f].is_small, -shapes[f].size)):
        with facts.request.errors_in_plan():
            plans[facts] = _plan(facts, shapes[facts], target, databases, lenient)
    return [plans[facts] for facts in all_facts]


def _profile_first(all_facts: Sequence[_Facts], executor: Executor) -> None:
    """Answer every table's first questions, with one pass over the columns that no estimate covers."""
    jobs = []
    for facts in all_facts:
        facts.found.profiles = facts.estimated(facts.questions)
        if facts.has_counted_rows and facts.estimates:
            facts.found.rows = facts.estimates.rows
        left = {name: asked for name, asked in facts.questions.items() if name not in facts.found.profiles}
        is_scanned = left or (facts.has_counted_rows and not facts.found.rows)
        jobs.append((facts.request.ranges if is_scanned else [], left))
    for facts, found in zip(all_facts, profile_tables(jobs, executor), strict=True):
        profiles = facts.found.profiles | found.profiles
        facts.found = replace(found, rows=facts.found.rows or found.rows, profiles=profiles)


def _prepare_rules(executor: Executor, request: TableRequest) -> None:
    for source in request.inputs:
        if source.rules.needs_preparing:

            def batches(columns: Sequence[str], source: Input = source) -> Iterator[tuple[str, int, Batch]]:
                for source_slice in source.table.slices:
                    start = 0
                    for batch in source.source_batches(source_slice, columns, executor):
                        yield source_slice.name, start, batch
                        start += batch.data.num_rows

            folder = executor.scratch / f"fill-{id(source)}"
            folder.mkdir(exist_ok=True)
            source.rules.prepare(batches, folder)


def _partition_column(request: TableRequest) -> str | None:
    names = {source.table.partition_column for source in request.inputs}
    return names.pop() if len(names) == 1 else None


def _first_questions(request: TableRequest, drafts: list[Draft]) -> dict[str, Question]:
    """Choose what to profile first: the columns at risk, and those that the layout is likely to ask about."""
    known = request.earlier_rules
    questions = {}
    for draft in drafts:
        is_settled = draft.pinned_by is not None and draft.source in known
        if not is_settled and (draft.is_at_risk or draft.may_be_symbol):
            questions[draft.source] = draft.question()
        if not draft.pinned_by and may_overflow_symbols(draft):
            questions[draft.source] = draft.question(spread=True, counts=True)
    if not request.fixed and not _partition_column(request):
        typed = [(draft, draft.candidates[0]) for draft in drafts]
        indexed = [draft.name for draft in drafts if draft.source in request.inputs[0].table.indexed]
        keys = [draft for draft in drafts if draft.source in request.inputs[0].table.unique_key[:1]]
        texts = [draft for draft in drafts if draft.may_be_symbol]
        # A server counts each time's days in a scan of its own, so a second one is asked only if needed.
        stamped = [draft.name for draft in drafts if draft.source in request.inputs[0].table.stamped]
        times = time_candidates(typed, indexed, stamped)[: 1 if request.is_streamed else None]
        # The layout of a small table seldom asks about these, and a second pass over it costs little.
        dividers = () if are_small(request.ranges) else (*entity_candidates(typed, indexed), *keys)
        for draft in (*times, *dividers, *texts):
            questions[draft.source] = draft.question(spread=True, counts=True)
    elif request.fixed and request.fixed.levels and _may_go_straight(request):
        scope_column = request.fixed.partition_columns[scope_level(request.fixed)]
        for draft in drafts:
            if draft.name == scope_column and draft.candidates[0].family == "instant":
                questions[draft.source] = draft.question(spread=True, counts=True)
    return questions


def _may_go_straight(request: TableRequest) -> bool:
    """Tell whether knowing where each day lies may spare the first rows of a table that exists a spill."""
    is_repeatable = all(source.table.repeatable for source in request.inputs)
    return is_repeatable and not (are_small(request.ranges) or request.earlier or _partition_column(request))


def _have_one_value(ranges: Sequence[SliceRange]) -> bool:
    """Tell whether each slice knows its number of rows, and the one partition value that they have."""
    return all(r.slice.rows is not None and (span := r.slice.span) and span[0] == span[-1] for r in ranges)


def _profile_of_spans(ranges: Sequence[SliceRange], question: Question) -> Profile:
    """Profile a partition column without reading it, from the one value that each slice has."""
    total, rows_of = Profile(), Counter[pa.Scalar]()
    for slice_range in ranges:  # a day may be thousands of files
        assert slice_range.slice.span is not None
        rows_of[slice_range.slice.span[0]] += slice_range.slice.rows or 0
    for value, rows in rows_of.items():
        profile = profile_of(pa.repeat(value, 1), (), question)
        profile.rows = rows
        profile.counts = Counter(dict.fromkeys(profile.counts or (), rows))
        total.add(profile)
    return total


def _shape(facts: _Facts) -> Shape:
    request = facts.request
    tables = [source.table for source in request.inputs]
    columns = [
        settle_column(draft, facts.found.profiles.get(draft.source), len(draft.variants) == len(tables))
        for draft in facts.drafts
    ]
    if request.fixed:
        columns = match_columns(request, request.fixed, columns)
    names = {column.source: column.name for column in columns}
    unruled = {draft.source for draft in facts.drafts if not draft.is_from_rule}
    whole = [
        SliceRange(source, source_slice, None)
        for source in request.inputs
        for source_slice in source.table.slices
    ]
    rows = (
        facts.found.rows
        if facts.has_counted_rows and not request.is_sampled
        else total_rows(whole) or facts.found.rows
    )
    key = tables[0].unique_key if len(tables) == 1 and {*tables[0].unique_key} <= unruled else ()
    slices = [source_slice for table in tables for source_slice in table.slices]
    return Shape(
        request.name,
        _with_source_layout(request, columns),
        columns,
        rows,
        _row_bytes(
            columns,
            facts.found,
            sum(source_slice.size for source_slice in slices) / max(total_rows(whole) or rows, 1),
        ),
        max((rows if source_slice.rows is None else source_slice.rows for source_slice in slices), default=0),
        names.get(partition) if (partition := _partition_column(request)) in unruled else None,
        tuple(names[name] for name in key),
        tuple(names[name] for name in tables[0].indexed if name in names),
        all(table.repeatable and table.design is None for table in tables),
        any(source.is_many_files for source in request.inputs),
        facts.profile,
        lambda name: facts.profile(name, pilot=True),
        request.is_syncing,
        tuple(names[name] for name in tables[0].stamped if name in names),
    )


def _with_source_layout(request: TableRequest, columns: list[ColumnPlan]) -> TableSettings:
    """Return the settings, with the source's own layout if the table comes from a stage or a server.

    That layout is not kept if the plan has its own, or changes the columns that it uses.
    """
    design = request.inputs[0].table.design
    if (
        design is None
        or request.fixed
        or any(getattr(request.settings, name) is not None for name in LAYOUT_SETTINGS)
    ):
        return request.settings
    kept = {column.name: column.type for column in columns if column.source == column.name}
    used = (*design.partition_columns, *design.sort_columns, *design.primary_key)
    if any(kept.get(name) != design.type_of(name) for name in used):
        return request.settings
    methods = {
        name: msgspec.convert({"compression": method}, ColumnSettings)
        for name, method in design.compression.items()
        if kept.get(name) == design.type_of(name)
    }
    return merge(structs.replace(layout_settings(design), columns=methods), request.settings)


def _row_bytes(columns: list[ColumnPlan], found: TableProfile, source_row_bytes: float) -> float:
    total, is_guess = 0.0, False
    for column in columns:
        profile = found.profiles.get(column.source or "")
        if column.type.width and not column.type.is_array:
            total += column.type.width
        elif profile and profile.rows:
            total += profile.size / profile.rows
        else:
            total, is_guess = total + _GUESSED_VALUE_BYTES, True
    return max(total, source_row_bytes) if is_guess else total


def _plan(
    facts: _Facts, shape: Shape, target: Target | None, databases: Databases, lenient: bool
) -> tuple[TableRequest, TablePlan]:
    request = facts.request
    if request.fixed:
        check_layout_agrees(request, request.fixed)
        columns = tuple(Column(column.name, column.type, column.comment) for column in shape.columns)
        design, reasons = replace(request.fixed, columns=columns), {"engine": "the table exists"}
        databases.reserve(design.database, design.scheme)
    else:
        layout = propose_layout(
            shape, databases, target.shared_kind if target else None, request.mode == "upsert"
        )
        design, reasons = layout.design, layout.reasons
        if shape.settings is not request.settings:
            reasons = {
                name: reason.replace("set in the plan", "as in the source")
                for name, reason in reasons.items()
            }
        if layout.derived:
            request = _with_dates_derived(request, shape, layout.derived)
            _prepare_rules(facts.executor, request)
        check_design(design)
    if request.mode == "upsert" and (not design.merge_key or design.keeps_first) and not lenient:
        raise UsageError(
            "upsert needs an engine that keeps the newest row of each key, and this table's does not",
            f"table {request.name}",
            "Use --mode append, or a table that is PKEY, or TSDB with keepDuplicates LAST.",
        )
    renamed = [c for c in shape.columns if c.source and c.name != c.source and not _is_asked(request, c)]
    notes = [
        f"column {c.source!r} is named {c.name} in the target, whose names are stricter" for c in renamed
    ]
    notes += [] if request.fixed else layout_warnings(shape, design)
    if request.name != request.source_name and not request.settings.name:
        notes.append(f"it is named {request.name} in the target, whose names are stricter")
    notes = [*(notes_on_match(request.fixed, shape.columns) if request.fixed else ()), *notes]
    notes += notes_on_zones(facts.drafts)
    plan = TablePlan(
        request.source_name,
        request.settings,
        tuple(shape.columns),
        with_ranges_extended(design, shape),
        reasons,
        tuple(dict.fromkeys([*request.notes, *notes])),
        rows=shape.rows,
        row_bytes=shape.row_bytes,
        row_key=_row_key(request, shape, design),
    )
    return replace(request, day_spans=_day_spans(facts, shape.columns)), replace(
        plan,
        keys_are_unique=_keys_are_unique(plan, shape, design),
        may_have_findings=_may_have_findings(plan, facts),
    )


def _day_spans(facts: _Facts, columns: Sequence[ColumnPlan]) -> dict[str, DaySpans]:
    """Return where each day lies, for the times whose every value arrives as it was profiled."""
    found = facts.found
    if any(draft.is_at_risk and draft.source not in found.profiles for draft in facts.drafts):
        return {}  # only a spill would find its flaws before the first write
    return {
        column.name: found.day_spans[column.source]
        for column in columns
        if column.source in found.day_spans
        and not (profile := found.profiles[column.source]).target_nulls
        and not profile.changes(column.type)
    }


def _is_asked(request: TableRequest, column: ColumnPlan) -> bool:
    return request.settings.rule_for(column.source or "").name is not None


def _row_key(request: TableRequest, shape: Shape, design: TableDesign) -> tuple[str, ...]:
    """Return the columns that identify a row. An engine's own key also has the partition columns."""
    if not design.merge_key:
        return shape.unique_key
    whole = tuple(dict.fromkeys([*design.merge_key, *design.partition_columns]))
    stated = (request.settings.primary_key, request.recorded_key, shape.unique_key)
    key = min((key for key in stated if key and {*key} <= {*whole}), key=len, default=whole)
    # A source that is cut by date has each key once a day.
    return tuple(dict.fromkeys([*key, *filter(whole.__contains__, [shape.source_partition or ""])]))


def _with_dates_derived(request: TableRequest, shape: Shape, derived: dict[str, str]) -> TableRequest:
    sources = {column.name: column.source or "" for column in shape.columns}
    rules = {
        name: ColumnSettings(expression=f"CAST({quote_name(sources[time])} AS DATE)")
        for name, time in derived.items()
    }
    request = request.with_settings(merge(request.settings, TableSettings(columns=rules)))
    return replace(request, derived=(*request.derived, *derived))


def _keys_are_unique(plan: TablePlan, shape: Shape, design: TableDesign) -> bool:
    """Tell whether the source's key stays unique, as it does unless the plan lets its values change."""
    if not shape.unique_key or not {*shape.unique_key} <= {*design.merge_key}:
        return False
    sources = [column.source for column in plan.columns if column.name in shape.unique_key]
    return not any(plan.accepts(kind, source) for source in sources for kind in Kind)


def _may_have_findings(plan: TablePlan, facts: _Facts) -> bool:
    if facts.found.malformed and plan.decision(None, Kind.MALFORMED) == "undecided":
        return True
    for column in plan.columns:
        if (profile := facts.found.profiles.get(column.source or "")) is None:
            continue
        kinds = set(profile.changes(column.type))
        if profile.nulls if column.empty_is_null else profile.empties:
            kinds.add(Kind.EMPTY_TEXT)
        if profile.target_nulls and column.name in plan.design.partition_columns:
            kinds.add(Kind.NO_PARTITION)
        if any(plan.decision(column.source, kind) == "undecided" for kind in kinds):
            return True
    return False
