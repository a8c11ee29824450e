"""Profiling scans the columns that a plan depends on, for their types and the spread of their values."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field

from ddbmigrate.connectors.source import WHOLE_ROW, Batch, Outline, Outlining
from ddbmigrate.mappings.buffers import Numbers, Positions, in_steps, null_mask, run_starts, take
from ddbmigrate.mappings.convert.layouts import family_of, lengths_of, numbers_of
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.stored import to_stored
from ddbmigrate.mappings.types import DdbType
from ddbmigrate.pipeline.column_conversion import convert_column
from ddbmigrate.pipeline.executor import Executor
from ddbmigrate.pipeline.groups import read_group, run_tasks
from ddbmigrate.pipeline.inputs import SMALL_BYTES, Place, SliceRange, read_rows
from ddbmigrate.planning.days import DaySpan, DaySpans, days_of

MAX_COUNTED_VALUES = 100_000
_COUNTED_BYTES = 96 << 20  # of the distinct values of a table's text columns, which share it evenly
_BYTES_PER_COUNT = 100  # besides the value's own
_LONGEST_COUNTED = 1 << 10  # on average; such text is no symbol and no key
_HEAD_ROWS = 20_000
_OFFSET_BYTES = 4
_LONG_RUN = 16  # equal values in a row, from which counting the runs is quicker


class Question(Struct, frozen=True):
    candidates: tuple[DdbType, ...]  # narrowest first
    spread: bool = False  # the range, and rows per day of a time
    counts: bool = False  # rows per value
    is_character: bool = False
    has_too_many: bool = False  # other rows have shown that its values are too many to count


class Profile(Struct):
    rows: int = 0
    nulls: int = 0  # in the source
    empties: int = 0
    target_nulls: int = 0
    size: int = 0
    changed: dict[DdbType, Counter[Kind]] = {}  # by candidate; empty text apart
    low: int | None = None  # of integers, and of times as days
    high: int | None = None
    counts: Counter[int | str] | None = field(default_factory=Counter)  # times by day; None if too many
    is_estimated: bool = False  # from a sample, so that `counts` may lack values

    def add(self, other: "Profile") -> None:
        self.rows += other.rows
        self.nulls += other.nulls
        self.empties += other.empties
        self.target_nulls += other.target_nulls
        self.size += other.size
        for candidate, kinds in other.changed.items():
            self.changed.setdefault(candidate, Counter()).update(kinds)
        ends = [end for end in (self.low, self.high, other.low, other.high) if end is not None]
        self.low, self.high = min(ends, default=None), max(ends, default=None)
        if self.counts is not None and other.counts is not None:
            self.counts.update(other.counts)
        if other.counts is None or len(self.counts or ()) > MAX_COUNTED_VALUES:
            self.counts = None

    def changes(self, candidate: DdbType) -> Counter[Kind]:
        return self.changed.get(candidate, Counter())


class TableProfile(Struct):
    rows: int = 0  # that pass the filter
    malformed: int = 0
    profiles: dict[str, Profile] = {}
    day_spans: dict[str, DaySpans] = {}  # by column

    def add(self, other: "TableProfile") -> None:
        self.rows += other.rows
        self.malformed += other.malformed
        for name, profile in other.profiles.items():
            if self.profiles.setdefault(name, profile) is not profile:
                self.profiles[name].add(profile)
        for name, by_slice in other.day_spans.items():
            for place, spans in by_slice.items():
                self.day_spans.setdefault(name, {}).setdefault(place, []).extend(spans)


def profile_tables(
    jobs: Sequence[tuple[Sequence[SliceRange], Mapping[str, Question]]], executor: Executor
) -> list[TableProfile]:
    """Profile each job's table, in one pass over its ranges."""
    outlined = [_from_outlines(ranges, questions) for ranges, questions in jobs]
    asked = [
        {name: question for name, question in questions.items() if name not in known.profiles}
        for (_, questions), known in zip(jobs, outlined, strict=True)
    ]
    tables = [TableProfile(profiles={name: Profile() for name in questions}) for questions in asked]
    work = [
        (ranges if questions or not known.profiles else [], partial(_profile_ranges, questions, executor))
        for (ranges, _), questions, known in zip(jobs, asked, outlined, strict=True)
    ]
    for job, _, found in run_tasks(executor, "Scanning", work):
        tables[job].add(found)
        _stop_counting(asked[job], tables[job])
    for table, known in zip(tables, outlined, strict=True):
        table.add(replace(known, rows=0 if table.rows else known.rows))
    return tables


def _from_outlines(ranges: Sequence[SliceRange], questions: Mapping[str, Question]) -> TableProfile:
    """Profile the columns of which every range's source has an outline."""
    found = TableProfile()
    for name, question in questions.items():
        own = TableProfile()
        for slice_range in ranges:
            if (outline := _outline(slice_range, name, question)) is None:
                break
            profile, spans = _measure(outline.values, (), question, outline.rows)
            own.add(TableProfile(0, 0, {name: profile}, {name: {slice_range.place: spans}} if spans else {}))
        else:
            found.add(own)
    return replace(found, rows=max((profile.rows for profile in found.profiles.values()), default=0))


def _outline(whole: SliceRange, name: str, question: Question) -> Outline | None:
    """Return a column's outline, if it has one that answers the question as its rows would."""
    source = whole.input
    if whole.where or whole.rows != whole.slice.rows or whole.size < SMALL_BYTES:
        return None
    column = next((each for each in source.rules.columns if each.name == name), None)
    if not (isinstance(source.source, Outlining) and column and column in source.table.columns):
        return None
    is_text = family_of(column.arrow_type) == "text"
    if not is_text and (column.rule.wider or question.candidates != (column.rule.target,)):
        return None  # a type may not hold the times that are not in the outline
    if is_text and any(candidate.family not in ("text", "blob") for candidate in question.candidates):
        return None
    return source.source.outline(source.table, whole.slice, name)


def _stop_counting(questions: dict[str, Question], found: TableProfile) -> None:
    """Stop counting the values of a column that has too many, in all tasks that share these questions."""
    texts = {name for name, question in questions.items() if question.candidates[0].family == "text"}
    for name, profile in found.profiles.items():
        if name in texts and profile.counts:
            size = len(profile.counts) * (_BYTES_PER_COUNT + profile.size / profile.rows)
            profile.counts = None if size * len(texts) > _COUNTED_BYTES else profile.counts
        if profile.counts is None and questions[name].counts:
            questions[name] = replace(questions[name], counts=False, has_too_many=True)


def _profile_ranges(
    questions: dict[str, Question], executor: Executor, ranges: Sequence[SliceRange]
) -> TableProfile:
    if group := read_group(ranges, list(questions), executor):
        executor.advance(sum(group.read))
        starts = {slice_range.place: 0 for slice_range in group.ranges}
        return _profile_batch(Batch(group.data), questions, starts, None)
    total = TableProfile()
    for slice_range in ranges:
        for rows in read_rows(slice_range, list(questions), executor):
            read = len(rows.original.data)
            total.add(_profile_batch(rows.batch, questions, {slice_range.place: rows.start}, read))
            _stop_counting(questions, total)
            executor.advance(read)
    return total


def _profile_batch(
    batch: Batch, questions: Mapping[str, Question], starts: Mapping[Place, int], read: int | None
) -> TableProfile:
    """Profile one batch, which begins at `starts` in each of its slices.

    If it is of one slice, `read` is how many rows it had before the filter.
    """
    count = len(batch.data)
    if malformed := [flaw.rows for flaw in batch.flaws.get(WHOLE_ROW, ())]:
        batch = batch.at(np.delete(np.arange(count), np.concatenate(malformed)))
    found = TableProfile(len(batch.data), count - len(batch.data))
    columns = dict(zip(batch.data.schema.names, batch.data.columns, strict=True))
    for name, question in questions.items():
        values = columns[name] if name in columns else pa.nulls(found.rows)
        found.profiles[name], spans = _measure(values, batch.flaws.get(name, ()), question)
        if spans and found.rows != read:  # so a row's position says nothing of its place
            spans = [DaySpan(0, min(span.first_day for span in spans), max(span.last_day for span in spans))]
        if spans:
            found.day_spans[name] = {
                place: [DaySpan(start + offset, first, last) for offset, first, last in spans]
                for place, start in starts.items()
            }
    return found


def profile_of(values: pa.Array, flaws: Sequence[Flaw], question: Question) -> Profile:
    return _measure(values, flaws, question)[0]


def _measure(
    values: pa.Array, flaws: Sequence[Flaw], question: Question, weights: Numbers | None = None
) -> tuple[Profile, list[DaySpan]]:
    """Profile some values, and return where each day lies if the question asks for a time's spread.

    Those spans are right only if no value is NULL. With `weights`, the values are those of an `Outline`.
    """
    profile = Profile(len(values), values.null_count, counts=None if question.has_too_many else Counter())
    if weights is not None:
        present = ~null_mask(values) & (weights > 0)
        profile.rows, profile.nulls = int(weights.sum()), int(weights[~present].sum())
        values, weights = take(values, np.flatnonzero(present)), weights[present]
    elif not flaws and _is_worth_coding(values, question):
        values, weights = _distinct(values)
    if weights is None:
        profile.size = values.nbytes
    elif family_of(values.type) == "text":
        profile.size = int(lengths_of(values) @ weights) + _OFFSET_BYTES * profile.rows
    else:
        profile.size = values.type.byte_width * profile.rows

    def rows_at(positions: Positions) -> int:
        return len(positions) if weights is None else int(weights[positions].sum())

    tried = []
    for candidate in question.candidates:
        array, found = convert_column(values, flaws, candidate, False, question.is_character)
        kinds: Counter[Kind] = Counter()
        for flaw in found:
            kinds[flaw.kind] += rows_at(flaw.rows)
        profile.empties = max(profile.empties, kinds.pop(Kind.EMPTY_TEXT, 0))
        profile.changed[candidate] = kinds
        tried.append((kinds.total(), candidate, array))
        # A wider type holds all that a narrower one does, but times trade range against precision.
        if not kinds and candidate.family != "instant":
            break
    _, best, array = min(tried, key=lambda attempt: attempt[0])
    profile.target_nulls = (
        array.null_count if weights is None else profile.nulls + rows_at(np.flatnonzero(null_mask(array)))
    )
    if best.is_array or array.null_count == len(array):
        return profile, []
    spans: list[DaySpan] = []
    if question.spread and best.family in ("integer", "instant", "clock"):
        numbers = to_stored(array.drop_null() if array.null_count else array, best)
        if best.family == "instant":
            days = days_of(numbers, best, MAX_COUNTED_VALUES, weights)
            profile.low, profile.high, spans, profile.counts = days
        else:
            profile.low, profile.high = int(numbers.min()), int(numbers.max())
    if question.counts and best.family in ("integer", "text"):
        profile.counts = _value_counts(array, weights)
    return profile, spans


def _is_worth_coding(values: pa.Array, question: Question) -> bool:
    """Tell whether this is text so repetitive that it pays to look at each distinct value only once."""
    if family_of(values.type) != "text" or any(c.family not in ("text", "blob") for c in question.candidates):
        return False
    is_plain = values.type in (pa.string(), pa.large_string())
    return pa.types.is_dictionary(values.type) or (is_plain and question.counts and _is_repetitive(values))


def _is_repetitive(values: pa.Array) -> bool:
    if values.nbytes > _LONGEST_COUNTED * (len(values) + 1):
        return False
    head = values[:_HEAD_ROWS]
    return len(values) <= _HEAD_ROWS or len(pc.unique(head)) <= 0.95 * (len(head) - head.null_count) + 1


def _distinct(values: pa.Array) -> tuple[pa.Array, Numbers]:
    """Return the distinct values other than NULL, and how many rows hold each.

    A value may still come twice, if the source's own dictionary repeats it.
    """
    if not pa.types.is_dictionary(values.type):
        values = pc.dictionary_encode(values)
    codes = numbers_of(values.indices.drop_null() if values.null_count else values.indices)
    counts = np.zeros(len(values.dictionary), np.int64)
    if len(codes) > _HEAD_ROWS and len(run_starts(codes[:_HEAD_ROWS])) * _LONG_RUN < _HEAD_ROWS:
        starts = run_starts(codes)  # as in ticks that are sorted by symbol
        np.add.at(counts, codes[starts], np.diff(starts, append=len(codes)))
    else:
        for own in in_steps(codes, len(counts)):
            counts += np.bincount(own.astype(np.intp), minlength=len(counts))
    used = np.flatnonzero(counts)
    return values.dictionary if len(used) == len(counts) else take(values.dictionary, used), counts[used]


def _value_counts(values: pa.Array, weights: Numbers | None) -> Counter[int | str] | None:
    if weights is None:
        if not (pa.types.is_dictionary(values.type) or _is_repetitive(values)):
            return None
        values, weights = _distinct(values)
    if len(values) > MAX_COUNTED_VALUES or values.nbytes > _COUNTED_BYTES // 4:
        return None
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    counts = Counter(dict(zip(values.to_pylist(), weights.astype(np.int64).tolist(), strict=True)))
    if values.null_count or len(counts) < len(values):  # conversion merged some
        coded, present = pc.dictionary_encode(values.drop_null()), ~null_mask(values)
        return _value_counts(coded.dictionary, np.bincount(numbers_of(coded.indices), weights[present]))
    return counts
