"""Every row of the target is the source's, someone else's by the journal, or kept by a decision.

All others differ.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ddbmigrate.comparison import Batches
from ddbmigrate.jobs.reconcile.comparison import exact_columns
from ddbmigrate.jobs.reconcile.kept_columns import blanked
from ddbmigrate.jobs.reconcile.recognition import TELLING_ROWS
from ddbmigrate.jobs.reconcile.sides import TargetSide
from ddbmigrate.jobs.reconcile.whole_table import usable_filter
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.jobs.verify.selecting import selected
from ddbmigrate.journal.records import ScopeRecord
from ddbmigrate.journal.state import TableState
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.kinds import Kind
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.multisets import hashes_of, partners, without
from ddbmigrate.pipeline.table_plan import SOURCE_ROW, TablePlan, key_order
from ddbmigrate.planning.origins import Origins
from ddbmigrate.results.verify import PartitionCheck
from ddbmigrate.session import Session


class Expectation(Struct, frozen=True, eq=False):
    """This is the target's side of a verification, with the journal's account of its other rows."""

    plan: TablePlan
    side: TargetSide
    columns: Sequence[str]  # those that are compared
    scopes: Mapping[Key | None, ScopeRecord]
    others: Mapping[Key | None, int]
    occupied: Sequence[Key | None]  # the scopes with rows that this source answers for
    origins: Origins
    kept_columns: Mapping[str, Collection[str]]  # by column, the origins for which only the target has values
    is_keeping: bool
    is_blind: bool  # the filter uses columns that the target lacks, so extra rows cannot be looked for
    unnumbered: Collection[Key | None]  # scopes in which `source_row` need not agree
    has_distinct_parents: bool  # each of its slices holds the children of other rows, so none is a copy
    misses_merged_rows: bool = False  # a row that the engine would merge with another counts as missing

    @classmethod
    def of(cls, session: Session, load: TableLoad) -> "Expectation":
        request, state = load.request, load.state
        side = TargetSide.of(session, load, usable_filter(load))
        is_blind, own = bool(request.where) and side.filter is None, load.own_records
        kept_columns: dict[str, list[str]] = {}
        for record in own:
            for name in record.details.kept_columns:
                kept_columns.setdefault(name, []).extend(record.origins if load.origins.column else [""])
        others = state.rows_of_others(request.own_sources)
        excluded = {(*source.place, name) for source in request.inputs for name in source.table.excluded}
        others += state.rows_of([record for record in own if record.place in excluded])
        is_keeping = state.record is not None and load.decision().choice == "keep"
        columns = selected(load, compared_columns(load), session.overrides)
        return cls(
            load.plan,
            side,
            columns,
            state.scopes,
            others,
            [] if is_blind else side.answered_for(state),
            load.origins,
            kept_columns,
            is_keeping,
            is_blind,
            state.provisional_scopes,
            _have_distinct_parents(state),
        )

    def columns_in(self, key: Key | None) -> list[str]:
        return [name for name in self.columns if name != SOURCE_ROW or key not in self.unnumbered]

    def keys(self, source_keys: Collection[Key | None]) -> list[Key | None]:
        return sorted({*source_keys, *self.occupied}, key=key_order)

    def only(self, key: Key | None) -> "Expectation":
        """Return no more than is needed to judge one scope."""
        side = replace(
            self.side, counts={each: self.side.counts[each] for each in self.side.counts.keys() & {key}}
        )
        scopes = {each: self.scopes[each] for each in self.scopes.keys() & {key}}
        return replace(self, side=side, scopes=scopes, others={key: self.others.get(key, 0)}, occupied=())

    def batches(self, key: Key | None) -> Iterator[pa.RecordBatch]:
        for rows in self.side.batches(key):
            if self.kept_columns:
                origins, places = self.origins.of_rows(rows)
                masks = {name: np.isin(origins, list(own))[places] for name, own in self.kept_columns.items()}
                rows = blanked(self.plan, rows, masks)
            yield rows

    def may_hold_more(self, key: Key | None) -> bool:
        return self.is_blind or self.is_keeping or self.others.get(key, 0) > 0

    def account_for(self, key: Key | None, check: PartitionCheck) -> PartitionCheck:
        """Sort a check's extra rows into those of others, kept ones and unexplained ones."""
        extra, missing, record = check.extra, check.missing, self.scopes.get(key) or ScopeRecord()
        if self.is_blind:
            return replace(check, extra=0, of_others=extra)
        of_others, kept = min(extra, self.others.get(key, 0)), 0
        beyond = self.side.counts.get(key, 0) - record.rows
        may_be_fewer = self.side.is_cut or bool(self.plan.design.merge_key)
        if self.is_keeping or (self.others.get(key) and not may_be_fewer):
            missing = max(missing, -beyond)  # rows that were kept, or those of others, have gone
        if self.is_keeping:
            kept = max(extra - of_others - record.strays - max(beyond + check.missing, 0) * (beyond > 0), 0)
        if of_others or kept:  # an example could be one of those, and must not be taken for a row to delete
            check = replace(check, examples=[each for each in check.examples if each.kind != "extra"])
        return replace(check, missing=missing, extra=extra - of_others - kept, of_others=of_others, kept=kept)

    def with_copies(
        self, key: Key | None, check: PartitionCheck, expected: Batches, actual: Batches
    ) -> PartitionCheck:
        """Count as extra those rows of others, and kept ones, that only repeat the source's."""
        plan = self.plan
        is_allowed = plan.design.merge_key or plan.accepts(Kind.DUPLICATE_ROWS)
        if is_allowed or self.is_blind or self.has_distinct_parents or not (check.of_others or check.kept):
            return check
        names = [name for name in self.columns if name in plan.data_columns]
        surplus = hashes_of(without(actual(), expected(), names), names)
        repeated = surplus[partners(surplus, hashes_of(expected(), names)) >= 0]
        # A kept tick may happen to equal one that the source still has, and nobody counted those.
        is_telling = (
            check.of_others or 2 * len(repeated) > len(surplus) or len(np.unique(repeated)) >= TELLING_ROWS
        )
        record = self.scopes.get(key) or ScopeRecord()
        copies = min(len(repeated) - record.repeats - check.extra, check.of_others + check.kept)
        if copies <= 0 or not is_telling:
            return check
        from_others = min(copies, check.of_others)
        of_others, kept = check.of_others - from_others, check.kept - (copies - from_others)
        return replace(check, extra=check.extra + copies, copies=copies, of_others=of_others, kept=kept)


def _have_distinct_parents(state: TableState) -> bool:
    samples = [record.details.parents for record in state.slices if state.written[record.id]]
    samples = list(filter(None, samples))
    has_foreign = any(scope.foreign for scope in state.scopes.values())
    return bool(samples) and len(set(samples)) == len(samples) and not has_foreign


def has_true_file_names(load: TableLoad) -> bool:
    """Tell whether each file's rows carry its present name, as they do unless one has been moved."""
    own = load.own_records
    has_new = not {whole.place for whole in load.request.all_ranges()} <= {record.place for record in own}
    may_be_renamed = has_new and (load.slices.gone or len(own) < len(load.state.slices))
    has_moves = may_be_renamed or any(len(record.origins) > 1 for record in own)
    # A merged row has the name of its last writer.
    return bool(own) and not (has_moves or load.plan.design.merge_key)


def compared_columns(load: TableLoad) -> list[str]:
    """Return the columns to compare: those that must agree, and that both sides have."""
    present = (load.state.existing or load.plan.design).types
    exact = exact_columns(load, with_files=has_true_file_names(load))
    return [
        c.name for c in load.plan.columns if c.name in exact and c.name in present and c.content != "null"
    ]
