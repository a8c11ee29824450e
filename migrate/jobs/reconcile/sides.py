"""A comparison reads two sides scope by scope: what the source gives now, and what the target holds."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec import Struct, field

from ddbmigrate.connectors.target import Target
from ddbmigrate.jobs.load.routes import is_direct
from ddbmigrate.jobs.reconcile.sieve import Sieve
from ddbmigrate.jobs.reconcile.target_filter import TargetFilter
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.journal.change import SliceRead
from ddbmigrate.journal.records import SliceRecord
from ddbmigrate.journal.state import TableState
from ddbmigrate.mappings.buffers import Mask, Numbers
from ddbmigrate.mappings.design import Key, TableDesign
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.conversion import Tally, typed_batches
from ddbmigrate.pipeline.executor import Executor
from ddbmigrate.pipeline.findings import stop_if_undecided
from ddbmigrate.pipeline.inputs import SliceRange
from ddbmigrate.pipeline.multisets import hashes_of, known_among, masked, only
from ddbmigrate.pipeline.spill import Spilled, SpillReader, known_scope, rows_in, spill, widened
from ddbmigrate.pipeline.table_plan import TablePlan, scope_at
from ddbmigrate.session import Session
from ddbmigrate.writing.counts import target_counts


class SourceSide(Struct, frozen=True, eq=False):
    """These are some ranges' typed rows. Those that are not spilled are read from the source each time."""

    plan: TablePlan
    executor: Executor
    folder: Path
    remedy: str  # for an undecided finding
    by_scope: Mapping[Key | None, Sequence[SliceRange]]
    spilled: Mapping[SliceRange, Spilled]
    tallies: dict[SliceRange, Tally] = {}  # of the direct ranges read so far
    survivors: Mapping[tuple[Key | None, SliceRange], Mask] = {}  # see `merging`
    sieve: Sieve = field(default_factory=Sieve)  # rows that it holds back are not spilled; see `narrowing`
    sifted: Mapping[SliceRange, Mapping[Key | None, int]] = {}  # counts before that

    def rows(
        self, key: Key | None, whole: SliceRange, reader: SpillReader | None = None
    ) -> Iterator[pa.RecordBatch]:
        if whole in self.spilled:
            batches = (reader or SpillReader(self.folder)).read(self.spilled[whole].blocks[key])
        else:
            batches = self._read(whole)
        chosen = self.survivors.get((key, whole))
        return batches if chosen is None else masked(batches, chosen)

    def _read(self, whole: SliceRange) -> Iterator[pa.RecordBatch]:
        total = Tally()
        for rows, tally in typed_batches(self.plan, whole, self.executor):
            stop_if_undecided(tally.findings, self.remedy)
            total.add(tally)
            yield rows
            self.executor.advance(0 if whole in self.tallies else tally.read)
        self.tallies[whole] = total

    def by_range(self, key: Key | None) -> Iterator[tuple[SliceRange, Iterator[pa.RecordBatch]]]:
        reader = SpillReader(self.folder)
        return ((whole, self.rows(key, whole, reader)) for whole in self.by_scope.get(key, ()))

    def batches(self, key: Key | None) -> Iterator[pa.RecordBatch]:
        return (rows for _, batches in self.by_range(key) for rows in batches)

    def all_rows(self, whole: SliceRange) -> Iterator[pa.RecordBatch]:
        return (rows for key in self.keys_of(whole) for rows in self.rows(key, whole))

    def keys_of(self, whole: SliceRange) -> Iterable[Key | None]:
        return self.spilled[whole].blocks if whole in self.spilled else known_scope(self.plan, whole) or ()

    def direct(self, key: Key | None) -> list[SliceRange]:
        return [whole for whole in self.by_scope.get(key, ()) if whole not in self.spilled]

    def tally(self, whole: SliceRange) -> Tally:
        return self.spilled[whole].tally if whole in self.spilled else self.tallies.get(whole, Tally())

    def counts(self, whole: SliceRange) -> dict[Key | None, int]:
        """Count a range's rows by scope. A direct one must have been read."""
        if whole in self.sifted:
            return dict(self.sifted[whole])
        if whole in self.spilled:
            return {key: rows_in(blocks) for key, blocks in self.spilled[whole].blocks.items()}
        return dict.fromkeys(self.keys_of(whole), self.tally(whole).kept)

    def total(self, ranges: Iterable[SliceRange]) -> Tally:
        total = Tally()
        for whole in ranges:
            total.add(self.tally(whole))
        return total

    def to_append(self, whole: SliceRange, record: SliceRecord) -> SliceRead:
        """Return a range of which the target has nothing, for a `Change`."""
        if whole in self.spilled:
            return SliceRead(record, self.spilled[whole].tally, self.spilled[whole].blocks)
        return SliceRead(record, direct=[(key, 0, None) for key in self.keys_of(whole)])

    def of(
        self, ranges: Iterable[SliceRange], more: Mapping[SliceRange, Spilled] | None = None
    ) -> "SourceSide":
        """Return the side that has these ranges, in this order."""
        side = replace(self, by_scope={}, spilled={**self.spilled, **more} if more else self.spilled)
        by_scope: dict[Key | None, list[SliceRange]] = {}
        for whole in ranges:
            for key in side.keys_of(whole):
                by_scope.setdefault(key, []).append(whole)
        return replace(side, by_scope=by_scope)

    def only(self, key: Key | None) -> "SourceSide":
        """Return no more than is needed to read one scope."""
        ranges = self.by_scope.get(key, [])
        return replace(
            self,
            by_scope={key: ranges},
            spilled={r: Spilled({key: self.spilled[r].blocks[key]}) for r in ranges if r in self.spilled},
            tallies={r: self.tallies[r] for r in ranges if r in self.tallies},
            survivors={(key, r): self.survivors[key, r] for r in ranges if (key, r) in self.survivors},
            sieve=self.sieve.only(key),
            sifted={},
        )


def read_sources(
    session: Session,
    jobs: Sequence[tuple[TableLoad, Sequence[SliceRange]]],
    remedy: str,
    *,
    spills_all: bool = False,
) -> list[SourceSide]:
    """Sort each table's ranges by scope, into files from which they can also be written."""
    spilled: list[dict[SliceRange, Spilled]] = [{} for _ in jobs]
    to_spill = [
        (load.plan, [r for r in ranges if spills_all or not is_direct(load.plan, r)], load.journal.folder)
        for load, ranges in jobs
    ]
    durable, tables = not session.journal.is_private, len(session.journal.claimed)
    for job, finished in spill(to_spill, session.executor, durable=durable, tables=tables):
        spilled[job].update(finished)
    stop_if_undecided(
        (f for found in spilled for each in found.values() for f in each.tally.findings), remedy
    )
    return [
        SourceSide(load.plan, session.executor, load.journal.folder, remedy, {}, found).of(ranges)
        for (load, ranges), found in zip(jobs, spilled, strict=True)
    ]


class TargetSide(Struct, frozen=True, eq=False):
    """These are the target's rows that a filter takes, with every column of the plan."""

    target: Target
    existing: TableDesign | None
    design: TableDesign
    counts: Mapping[Key | None, int]  # of whole scopes
    filter: TargetFilter | None = None

    @classmethod
    def of(cls, session: Session, load: TableLoad, chosen: TargetFilter | None = None) -> "TargetSide":
        existing = load.state.existing
        counts = target_counts(session.target, session.executor, existing) if existing else {}
        return cls(session.target, existing, load.plan.design, counts, chosen)

    @property
    def rows(self) -> int:
        return sum(self.counts.values())

    @property
    def is_cut(self) -> bool:
        """Tell whether the filter takes only some of a scope's rows."""
        return self.filter is not None and not self.filter.takes_whole_scopes

    def occupied(self) -> list[Key | None]:
        """Return the scopes that may hold a row that the filter takes."""
        return self.filter.scopes_among(list(self.counts)) if self.filter else list(self.counts)

    def answered_for(self, state: TableState) -> list[Key | None]:
        """Return the occupied scopes, less those that hold only foreign rows in someone else's table."""
        is_theirs = state.record and not state.record.made_by_us
        return [
            key
            for key in self.occupied()
            if not is_theirs or state.scope(key).rows > state.scope(key).foreign
        ]

    def batches(self, key: Key | None, columns: Collection[str] | None = None) -> Iterator[pa.RecordBatch]:
        if not (self.existing and key in self.counts):
            return
        filtered = self.filter.columns if self.filter else ()
        names = None if columns is None else list(dict.fromkeys([*columns, *filtered]))
        batches = self.target.read(self.existing, scope_at(self.existing, key), names)
        if columns is None:
            batches = (widened(rows, self.design) for rows in batches)
        yield from self.filter.pick(batches, matching=True) if self.filter else batches

    def hashes_among(self, names: Sequence[str], known: Numbers, key: Key | None) -> Numbers:
        """Return those of these sorted hashes that the named columns have in a scope."""
        found = (known_among(known, hashes_of([rows], names)) for rows in self.batches(key, names))
        return np.concatenate([known[:0], *found])

    def outside(
        self, key: Key | None, names: Sequence[str], hashes: Numbers, *, whole: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """Yield a scope's rows that the filter does not take, and whose named columns have these hashes."""
        assert self.filter is not None
        for rows in replace(self, filter=None).batches(
            key, None if whole else [*names, *self.filter.columns]
        ):
            if (is_wanted := np.isin(hashes_of([rows], names), hashes)).any():
                yield only(rows, is_wanted & ~self.filter.mask(rows))
