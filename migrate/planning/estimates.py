"""This profiles a streamed table from its server's aggregates and a few slices, without reading all of it.

A column is profiled so only if its extremes show that its first type holds it. Any other is scanned.
"""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property

from ddbmigrate.connectors.source import Summarising, TableSummary
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import MAX_SYMBOL_BYTES
from ddbmigrate.pipeline.executor import Executor
from ddbmigrate.pipeline.inputs import Input, SliceRange
from ddbmigrate.planning.profiling import MAX_COUNTED_VALUES, Profile, Question, profile_of, profile_tables
from ddbmigrate.planning.request import TableRequest


class Estimates:
    def __init__(self, source: Input, server: Summarising, executor: Executor) -> None:
        self._source, self._server, self._executor = source, server, executor

    @classmethod
    def of(cls, request: TableRequest, executor: Executor) -> "Estimates | None":
        """Return the estimates for a request, or None if its table must be scanned.

        It must where the aggregates would be of other rows, where a layout needs every value, or where the
        only sample would be the whole table.
        """
        source = request.inputs[0]
        lists_values = any(
            level.kind == "LIST" and not level.lists for level in request.settings.partition or ()
        )
        has_samples = len(request.inputs) == 1 and len(source.table.slices) > 1
        if source.where or lists_values or not (source.is_streamed and has_samples):
            return None
        return cls(source, source.source, executor) if isinstance(source.source, Summarising) else None

    @cached_property
    def summary(self) -> TableSummary | None:
        self._executor.start("Asking the server", None)
        return self._executor.retrying(self._server.summary, self._source.table, self._source.fetched_columns)

    def profiles(self, questions: Mapping[str, Question]) -> dict[str, Profile]:
        """Answer the questions that need no scan."""
        source, summary = self._source, self.summary if questions else None
        if summary is None:
            return {}
        unruled = [column.name for column in source.table.columns if column in source.rules.columns]
        asked = {name: questions[name] for name in unruled if name in questions and name in summary.columns}
        slices = source.table.slices
        sample = [
            SliceRange(source, slices[place], None)
            for place in sorted({0, len(slices) // 2, len(slices) - 1})
        ]
        (sampled,) = profile_tables([(sample if asked else [], asked)], self._executor)
        found = {name: self._profile(name, asked[name], sampled.profiles[name], summary) for name in asked}
        return {name: profile for name, profile in found.items() if profile}

    def _profile(
        self, name: str, question: Question, sample: Profile, summary: TableSummary
    ) -> Profile | None:
        (nulls, extremes), first = summary.columns[name], question.candidates[0]
        ends = profile_of(extremes.data[name], extremes.flaws.get(name, ()), question)
        if ends.changes(first) or sample.changes(first) or not sample.rows:
            return None
        scale, counts = summary.rows / sample.rows, sample.counts or Counter()
        is_short = all(len(str(value)) <= MAX_SYMBOL_BYTES for value in ends.counts or ())
        is_repetitive = is_short and 2 * len(counts) <= counts.total()
        profile = Profile(
            summary.rows,
            nulls,
            ends.empties,
            nulls + ends.empties,
            round(sample.size * scale),
            low=ends.low,
            high=ends.high,
            counts=Counter({value: round(rows * scale) for value, rows in counts.items()}),
            is_estimated=True,
        )
        if first.family == "instant" and question.spread:
            return self._with_days(name, profile)
        return profile if is_repetitive and sample.counts is not None else replace(profile, counts=None)

    def _with_days(self, name: str, profile: Profile) -> Profile | None:
        """Have the server count each day's rows, since a few slices show only a few days."""
        days = self._executor.retrying(self._server.rows_per_day, self._source.table, name)
        if days is None or days.get(None, 0) > profile.nulls:  # some dates are invalid
            return None
        counts = Counter[int | str]({day: rows for day, rows in days.items() if day is not None})
        return replace(profile, counts=counts if len(counts) <= MAX_COUNTED_VALUES else None)
