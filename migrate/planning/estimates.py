"""This profiles a streamed table from a few slices and its server's aggregates, without reading all of it.

A column is profiled so only if its first type holds those values. Any other is scanned.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

from ddbmigrate.connectors.source import ColumnSummary, Summarising
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import MAX_SYMBOL_BYTES, STRING
from ddbmigrate.pipeline.executor import Executor
from ddbmigrate.pipeline.findings import Finding
from ddbmigrate.pipeline.inputs import SliceRange
from ddbmigrate.planning.profiling import MAX_COUNTED_VALUES, Profile, Question, profile_of, profile_tables
from ddbmigrate.planning.request import TableRequest


class Estimates:
    def __init__(self, request: TableRequest, server: Summarising, executor: Executor) -> None:
        self._source, self._server, self._executor = request.inputs[0], server, executor
        self._trusts_sample = request.may_start_again and not request.fixed
        self.rows = 0  # in the table, once a question has been answered

    @classmethod
    def of(cls, request: TableRequest, executor: Executor) -> "Estimates | None":
        """Return the estimates for a request, or None if its table must be scanned.

        It must where the aggregates would be of other rows, where a layout needs every value, or where the
        only sample would be the whole table.
        """
        source, levels = request.inputs[0], request.settings.partition or ()
        lists_values = any(level.kind == "LIST" and not level.lists for level in levels)
        has_samples = len(request.inputs) == 1 and len(source.table.slices) > 1
        if source.where or lists_values or not (source.is_streamed and has_samples):
            return None
        return cls(request, source.source, executor) if isinstance(source.source, Summarising) else None

    def profiles(self, questions: Mapping[str, Question]) -> dict[str, Profile]:
        """Answer the questions that need no scan."""
        source, slices = self._source, self._source.table.slices
        unruled = [column.name for column in source.table.columns if column in source.rules.columns]
        asked = {name: questions[name] for name in unruled if name in questions}
        places = sorted({0, len(slices) // 2, len(slices) - 1}) if asked else []
        (sample,) = profile_tables(
            [([SliceRange(source, slices[n], None) for n in places], asked)], self._executor
        )
        if not sample.rows:
            return {}
        self.rows = self.rows or sample.rows * len(slices) // len(places)
        fitting = [name for name in asked if not sample.profiles[name].changes(asked[name].candidates[0])]
        unsettled = [name for name in fitting if not self._is_settled(name, sample.profiles[name])]
        sums: Mapping[str, ColumnSummary] = {}
        if unsettled:
            self._executor.start("Asking the server", None)
            self.rows, sums = self._executor.retrying(self._server.summary, source.table, unsettled) or (
                0,
                {},
            )
        found = {
            name: self._profile(name, asked[name], sample.profiles[name], sums.get(name))
            for name in fitting
            if name in sums or name not in unsettled
        }
        return {name: profile for name, profile in found.items() if profile}

    def may_be_wrong(self, findings: Iterable[Finding]) -> bool:
        """Tell whether a plan that is made from all values could be free of one of these findings."""
        wider = {column.name: column.rule.wider for column in self._source.table.columns}
        return self._trusts_sample and any(
            finding.kind is Kind.NO_PARTITION
            or (wider.get(finding.column or "") and finding.kind in (Kind.RANGE, Kind.LENGTH, Kind.PRECISION))
            or (STRING in wider.get(finding.column or "", ()) and finding.kind is not Kind.EMPTY_TEXT)
            for finding in findings
        )

    def _is_settled(self, name: str, sample: Profile) -> bool:
        """Tell whether the sample will do. For text that may be NULL, it must show a NULL or an empty one."""
        column = self._source.table.column(name)
        may_have_either = column.nullable and column.rule.target.family in ("text", "blob")
        return self._trusts_sample and not (may_have_either and not (sample.nulls or sample.empties))

    def _profile(
        self, name: str, question: Question, sample: Profile, summary: ColumnSummary | None
    ) -> Profile | None:
        scale, counts, first = self.rows / sample.rows, sample.counts or Counter(), question.candidates[0]
        nulls, ends = round(sample.nulls * scale), sample
        if summary:
            nulls, extremes = summary
            ends = profile_of(extremes.data[name], extremes.flaws.get(name, ()), question)
        if ends.changes(first):
            return None
        profile = Profile(self.rows, nulls, ends.empties, nulls + ends.empties, round(sample.size * scale))
        profile = replace(profile, low=ends.low, high=ends.high, counts=None, is_estimated=True)
        if first.family == "instant" and question.spread:
            return self._with_days(name, profile)
        is_short = all(len(str(value)) <= MAX_SYMBOL_BYTES for value in ends.counts or ())
        if is_short and sample.counts is not None and 2 * len(counts) <= counts.total():
            profile.counts = Counter({value: round(rows * scale) for value, rows in counts.items()})
        return profile

    def _with_days(self, name: str, profile: Profile) -> Profile | None:
        """Have the server count each day's rows, since a few slices show only a few days."""
        count, is_exact = self._server.rows_per_day, not self._trusts_sample
        days = self._executor.retrying(count, self._source.table, name, is_exact)
        if days is None or (days.get(None, 0) > profile.nulls and (is_exact or not profile.nulls)):
            return None  # some dates are invalid, or NULL where the sample had none
        known = {day: rows for day, rows in days.items() if day is not None}
        ends = [end for end in (profile.low, profile.high, *known) if end is not None]
        profile = replace(profile, low=min(ends, default=None), high=max(ends, default=None))
        return replace(profile, counts=Counter(known) if len(known) <= MAX_COUNTED_VALUES else None)
