"""From chosen tables to settled plans, scanning only what the decisions need."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import msgspec
from msgspec import structs

from ddbmigrate.connectors.embedded_sql import quote_name
from ddbmigrate.connectors.source import Batch
from ddbmigrate.mappings.design import Column, TableDesign
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.refusals import check_design
from ddbmigrate.pipeline.inputs import Input, Portion, total_rows
from ddbmigrate.pipeline.table_plan import ColumnPlan, TablePlan
from ddbmigrate.planfile.merging import merge
from ddbmigrate.planning.columns import (
    Draft,
    draft_columns,
    match_columns,
    may_overflow_symbols,
    settle_column,
)
from ddbmigrate.planning.databases import Databases
from ddbmigrate.planning.days import DaySpans
from ddbmigrate.planning.layout import propose_layout
from ddbmigrate.planning.levels import with_ranges_extended
from ddbmigrate.planning.selection import TableWork, blaming_the_plan
from ddbmigrate.planning.shape import Shape, entity_candidates, time_candidates
from ddbmigrate.planning.spelling import LAYOUT_SETTINGS, check_layout_agrees, layout_settings
from ddbmigrate.planning.survey import Profile, Question, Survey, profile_of, survey
from ddbmigrate.session import Session
from ddbmigrate.settings import ColumnSettings, TableSettings

_GUESSED_VALUE_BYTES = 24


@dataclass(eq=False)
class _Facts:
    """What has been learnt of one table. A question that the first pass left open costs another."""

    session: Session
    work: TableWork
    drafts: list[Draft]
    questions: dict[str, Question] = field(default_factory=dict)
    found: Survey = field(default_factory=Survey)
    has_counted_rows: bool = False

    def draft_named(self, name: str) -> Draft | None:
        return next((draft for draft in self.drafts if draft.name == name), None)

    def profile(self, name: str, *, pilot: bool = False) -> Profile:
        if (draft := self.draft_named(name)) is None:
            return Profile(counts=None)
        question = draft.question(spread=True, counts=True)
        if self.questions.get(draft.source) == question:
            return self.found.profiles[draft.source]
        portions = self.work.portions
        if pilot and len(portions) > 1:
            largest = max(portions, key=lambda portion: portion.size)
            return survey([([largest], {draft.source: question})], self.session.run)[0].profiles[draft.source]
        if draft.source == _partition_column(self.work) and draft.name in self._spanned():
            profile = _profile_of_spans(portions, question)
        else:
            profile = survey([(portions, {draft.source: question})], self.session.run)[0].profiles[
                draft.source
            ]
        self.questions[draft.source], self.found.profiles[draft.source] = question, profile
        return profile

    def _spanned(self) -> list[str]:
        slices = [portion.slice for portion in self.work.portions]
        exact = all(s.rows is not None and s.span is not None and s.span[0] == s.span[-1] for s in slices)
        return [draft.name for draft in self.drafts if exact and not draft.is_from_rule]


def plan_tables(session: Session, works: Sequence[TableWork], *, lenient: bool = False) -> list[TablePlan]:
    """A `lenient` plan only reads an existing table, so it need not fit the mode."""
    all_facts = []
    for work in works:
        with blaming_the_plan(session, work.source_name):
            _prepare_rules(session, work)
            facts = _Facts(session, work, draft_columns(work))
        facts.questions = _first_questions(work, facts.drafts)
        facts.has_counted_rows = bool(facts.questions) or (
            not work.fixed and any(portion.slice.rows is None for portion in work.portions)
        )
        all_facts.append(facts)
    jobs = [(facts.work.portions if facts.has_counted_rows else [], facts.questions) for facts in all_facts]
    for facts, found in zip(all_facts, survey(jobs, session.run), strict=True):
        facts.found = found

    databases = Databases(session.optional_target, session.run)
    shapes = {facts: _shape(facts) for facts in all_facts}
    plans = {}
    # The largest table decides the main database's scheme.
    for facts in sorted(all_facts, key=lambda f: (not f.work.fixed, shapes[f].is_small, -shapes[f].size)):
        with blaming_the_plan(session, facts.work.source_name):
            plans[facts] = _plan(facts, shapes[facts], databases, lenient)
    return [plans[facts] for facts in all_facts]


def _prepare_rules(session: Session, work: TableWork) -> None:
    for source in work.inputs:
        if source.rules.needs_preparing:

            def batches(columns: Sequence[str], source: Input = source) -> Iterator[tuple[str, int, Batch]]:
                for part in source.table.slices:
                    start = 0
                    for batch in source.source_batches(part, columns, session.run):
                        yield part.name, start, batch
                        start += batch.data.num_rows

            folder = session.scratch / f"fill-{id(source)}"
            folder.mkdir(exist_ok=True)
            source.rules.prepare(batches, folder)


def _partition_column(work: TableWork) -> str | None:
    names = {source.table.partition_column for source in work.inputs}
    return names.pop() if len(names) == 1 else None


def _first_questions(work: TableWork, drafts: list[Draft]) -> dict[str, Question]:
    """Columns at risk, and those that the layout is likely to ask about."""
    known = (work.earlier and work.earlier.settings and work.earlier.settings.columns) or {}
    questions = {}
    for draft in drafts:
        is_settled = draft.pinned_by is not None and draft.source in known
        if not is_settled and (draft.is_at_risk or draft.may_be_symbol):
            questions[draft.source] = draft.question()
        if not draft.pinned_by and may_overflow_symbols(draft):
            questions[draft.source] = draft.question(spread=True, counts=True)
    if not work.fixed and not _partition_column(work):
        typed = [(draft, draft.candidates[0]) for draft in drafts]
        indexed = [draft.name for draft in drafts if draft.source in work.inputs[0].table.indexed]
        keys = [draft for draft in drafts if draft.source in work.inputs[0].table.unique_key[:1]]
        texts = [draft for draft in drafts if draft.may_be_symbol]
        for draft in (*time_candidates(typed, indexed), *entity_candidates(typed, indexed), *keys, *texts):
            questions[draft.source] = draft.question(spread=True, counts=True)
    return questions


def _profile_of_spans(portions: Sequence[Portion], question: Question) -> Profile:
    """Each slice holds one value of its partition column, so nothing need be read."""
    total = Profile()
    for portion in portions:
        assert portion.slice.span is not None
        profile = profile_of(portion.slice.span[:1], (), question)
        profile.rows = rows = portion.slice.rows or 0
        profile.counts = Counter(dict.fromkeys(profile.counts or (), rows))
        total.add(profile)
    return total


def _shape(facts: _Facts) -> Shape:
    work = facts.work
    tables = [source.table for source in work.inputs]
    columns = [
        settle_column(draft, facts.found.profiles.get(draft.source), len(draft.variants) == len(tables))
        for draft in facts.drafts
    ]
    if work.fixed:
        columns = match_columns(work, work.fixed, columns)
    names = {column.source: column.name for column in columns}
    unruled = {draft.source for draft in facts.drafts if not draft.is_from_rule}
    whole = [Portion(source, part, None) for source in work.inputs for part in source.table.slices]
    rows = (
        facts.found.rows
        if facts.has_counted_rows and not work.is_sampled
        else total_rows(whole) or facts.found.rows
    )
    key = tables[0].unique_key if len(tables) == 1 and {*tables[0].unique_key} <= unruled else ()
    slices = [part for table in tables for part in table.slices]
    return Shape(
        work.name,
        _with_source_layout(work, columns),
        columns,
        rows,
        _row_bytes(
            columns, facts.found, sum(part.size for part in slices) / max(total_rows(whole) or rows, 1)
        ),
        max((rows if part.rows is None else part.rows for part in slices), default=0),
        names.get(partition) if (partition := _partition_column(work)) in unruled else None,
        tuple(names[name] for name in key),
        tuple(names[name] for name in tables[0].indexed if name in names),
        all(table.repeatable and table.design is None for table in tables),
        any(_is_many_files(source) for source in work.inputs),
        facts.profile,
        lambda name: facts.profile(name, pilot=True),
    )


def _is_many_files(source: Input) -> bool:
    """A folder counts even while it holds one file."""
    slices = source.table.slices
    is_one_named_file = len(slices) == 1 and slices[0].name.rpartition("/")[2] in source.source.address
    return source.table.slices_are_files and not is_one_named_file


def _with_source_layout(work: TableWork, columns: list[ColumnPlan]) -> TableSettings:
    """A table from a stage or a server keeps its layout, unless the plan has one or changes its columns."""
    design = work.inputs[0].table.design
    if (
        design is None
        or work.fixed
        or any(getattr(work.settings, name) is not None for name in LAYOUT_SETTINGS)
    ):
        return work.settings
    kept = {column.name: column.type for column in columns if column.source == column.name}
    used = (*design.partition_columns, *design.sort_columns, *design.primary_key)
    if any(kept.get(name) != design.type_of(name) for name in used):
        return work.settings
    methods = {
        name: msgspec.convert({"compression": method}, ColumnSettings)
        for name, method in design.compression.items()
        if kept.get(name) == design.type_of(name)
    }
    return merge(structs.replace(layout_settings(design), columns=methods), work.settings)


def _row_bytes(columns: list[ColumnPlan], found: Survey, source_row_bytes: float) -> float:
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


def _plan(facts: _Facts, shape: Shape, databases: Databases, lenient: bool) -> TablePlan:
    work = facts.work
    target = facts.session.optional_target
    if work.fixed:
        check_layout_agrees(work, work.fixed)
        columns = tuple(Column(column.name, column.type, column.comment) for column in shape.columns)
        design, reasons = replace(work.fixed, columns=columns), {"engine": "the table exists"}
        databases.reserve(design.database, design.scheme)
    else:
        layout = propose_layout(
            shape, databases, target.shared_kind if target else None, work.mode == "upsert"
        )
        design, reasons = layout.design, layout.reasons
        if shape.settings is not work.settings:
            reasons = {
                name: reason.replace("set in the plan", "as in the source")
                for name, reason in reasons.items()
            }
        if layout.derived:
            _derive_dates(facts, shape, layout.derived)
        check_design(design)
    if work.mode == "upsert" and (not design.merge_key or design.keeps_first) and not lenient:
        raise UsageError(
            "upsert needs an engine that keeps the newest row of each key, and this table's does not",
            f"table {work.name}",
            "Use --mode append, or a table that is PKEY, or TSDB with keepDuplicates LAST.",
        )
    renamed = [c for c in shape.columns if c.source and c.name != c.source and not _is_asked(work, c)]
    notes = [
        f"column {c.source!r} is named {c.name} in the target, whose names are stricter" for c in renamed
    ]
    if work.name != work.source_name and not work.settings.name:
        notes.append(f"it is named {work.name} in the target, whose names are stricter")
    work.day_spans = _day_spans(facts.found, shape.columns)
    plan = TablePlan(
        work.source_name,
        work.settings,
        tuple(shape.columns),
        with_ranges_extended(design, shape),
        reasons,
        tuple(dict.fromkeys([*work.notes, *notes])),
        rows=shape.rows,
        row_bytes=shape.row_bytes,
    )
    return replace(
        plan,
        keys_are_unique=_keys_are_unique(plan, shape, design),
        may_have_findings=_may_have_findings(plan, facts),
    )


def _day_spans(found: Survey, columns: Sequence[ColumnPlan]) -> dict[str, DaySpans]:
    """Of the times whose every value arrives as the survey saw it."""
    return {
        column.name: found.day_spans[column.source]
        for column in columns
        if column.source in found.day_spans
        and not (profile := found.profiles[column.source]).target_nulls
        and not profile.changes(column.type)
    }


def _is_asked(work: TableWork, column: ColumnPlan) -> bool:
    return (work.settings.columns or {}).get(column.source or "", ColumnSettings()).name is not None


def _derive_dates(facts: _Facts, shape: Shape, derived: dict[str, str]) -> None:
    sources = {column.name: column.source or "" for column in shape.columns}
    rules = {
        name: ColumnSettings(expression=f"CAST({quote_name(sources[time])} AS DATE)")
        for name, time in derived.items()
    }
    facts.work.apply(merge(facts.work.settings, TableSettings(columns=rules)))
    facts.work.derived += derived
    _prepare_rules(facts.session, facts.work)


def _keys_are_unique(plan: TablePlan, shape: Shape, design: TableDesign) -> bool:
    """A source's key stays unique unless the plan lets its values change."""
    if not shape.unique_key or not {*shape.unique_key} <= {*design.merge_key}:
        return False
    sources = [column.source for column in plan.columns if column.name in shape.unique_key]
    return not any(plan.decision(source, kind) == "accepted" for source in sources for kind in Kind)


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
