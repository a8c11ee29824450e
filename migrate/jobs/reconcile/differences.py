"""This pairs one scope's rows with the source's, and says which are left over on either side."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, repeat

import numpy as np
import pyarrow as pa
from msgspec import Struct, field

from ddbmigrate.jobs.reconcile.kept_columns import blanked, empty_columns, has_value
from ddbmigrate.jobs.reconcile.sides import SourceSide, TargetSide
from ddbmigrate.jobs.reconcile.sieve import Sieve
from ddbmigrate.mappings.buffers import Mask, Numbers, Positions
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.digests import Digest
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.inputs import SliceRange
from ddbmigrate.pipeline.multisets import digest_of, hashes_of, masked, only, partners
from ddbmigrate.pipeline.spill import SpillBlock, SpillFile, SpillReader, rows_in
from ddbmigrate.pipeline.table_plan import SOURCE_ROW
from ddbmigrate.planning.origins import Origins

NO_LINEAGE = -1
_SMALL_SCOPE_ROWS = 1_000_000  # a larger one is first compared by digest, which needs no memory or disk
_NONE: Mask = np.empty(0, np.bool_)


class Candidates(Struct, frozen=True):
    """This says which of the target's rows are compared, and whose they are.

    A lineage is a number for a slice with all its earlier and later forms, under any name.
    """

    origins: Origins
    lineages: Mapping[str, int]  # by origin
    of_range: Mapping[SliceRange, int]
    owned: Collection[str] | None = None  # the origins whose rows the source answers for; None for all
    taken: Collection[str] | None = None  # the origins that are compared; None for all but `left`
    left: Collection[str] = ()

    def of(self, rows: pa.RecordBatch) -> tuple[Mask, Mask, Numbers]:
        """Return, for each row, whether it is compared, whether it is owned, and its lineage."""
        origins, places = self.origins.of_rows(rows)
        if self.origins.column is None:
            return (
                np.ones(len(rows), np.bool_),
                np.full(len(rows), self.owned is None or bool(self.owned)),
                places,
            )
        is_taken = [
            origin not in self.left and (self.taken is None or origin in self.taken) for origin in origins
        ]
        is_owned = [self.owned is None or origin in self.owned for origin in origins]
        lineages = [self.lineages.get(origin, NO_LINEAGE) for origin in origins]
        return np.array(is_taken)[places], np.array(is_owned)[places], np.array(lineages)[places]

    def lineage_of(self, whole: SliceRange) -> int:
        return self.of_range[whole] if self.origins.column else 0


class ScopeDiff(Struct, frozen=True):
    """This says how the target's "old" rows of one scope differ from the source's "new" ones.

    The masks are empty where the two sides are equal.
    """

    key: Key | None
    old_rows: int
    owned_rows: int
    hidden: Counter[tuple[int, str]]  # by lineage and column, the values that only the target has
    borrowed: Mapping[SliceRange, set[str]]  # other lineages' origins under which a range's rows lie
    old: Sequence[SpillBlock] = ()
    new: Mapping[SliceRange, Sequence[SpillBlock]] = {}
    is_matched: Mask = field(default_factory=_NONE.copy)  # for each old row
    is_present: Mask = field(default_factory=_NONE.copy)  # for each new row
    is_owned: Mask = field(default_factory=_NONE.copy)  # for each old row that is left over
    lineages: Numbers = field(default_factory=_NONE.copy)  # likewise
    is_repeat: Mask = field(default_factory=_NONE.copy)  # likewise: it equals a new row, which has its match
    inexact: int = 0  # matched rows that differ in where they came from, or in a new column
    partners: Positions | None = None  # for each new row, its old one; only where values are hidden

    @property
    def is_equal(self) -> bool:
        return not (self.old or self.new)


class Differ(Struct, frozen=True, eq=False):
    source: SourceSide
    target: TargetSide
    candidates: Candidates
    exact: Sequence[str]  # the columns that must agree
    # By range, the columns whose values only the target may have. None stands for those that it leaves empty.
    keepable: Mapping[SliceRange, Collection[str] | None]
    given_up: Collection[str] = ()  # columns whose values the user has let go
    unnumbered: Collection[Key | None] = ()  # scopes in which `source_row` need not agree
    outside: Mapping[Key | None, Sequence[SpillBlock]] = {}  # old forms that the filter does not take

    @property
    def data(self) -> list[str]:
        """Return the columns by which a row is the same row."""
        plan, existing = self.source.plan, self.target.existing or self.target.design
        return [name for name in plan.data_columns if name in existing.types] or plan.data_columns

    def old_rows(self, diff: ScopeDiff) -> Iterator[pa.RecordBatch]:
        return SpillReader(self.source.executor.scratch).read(diff.old)

    def new_rows(self, diff: ScopeDiff) -> Iterator[pa.RecordBatch]:
        return SpillReader(self.source.folder).read(block for blocks in diff.new.values() for block in blocks)

    def leaving(self, diff: ScopeDiff) -> Iterator[pa.RecordBatch]:
        """Yield the target's rows that the source lacks."""
        return masked(self.old_rows(diff), ~diff.is_matched)

    def arriving(self, diff: ScopeDiff) -> Iterator[pa.RecordBatch]:
        """Yield the source's rows that the target lacks."""
        return masked(self.new_rows(diff), ~diff.is_present)

    def diff(self, key: Key | None, *, durable: bool) -> ScopeDiff:
        found, equal = self._diff(key, durable), self.source.sieve.equal_rows(key).count
        return replace(found, old_rows=found.old_rows + equal, owned_rows=found.owned_rows + equal)

    def _diff(self, key: Key | None, durable: bool) -> ScopeDiff:
        source, design = self.source, self.source.plan.design
        exact = [name for name in self.exact if name != SOURCE_ROW or key not in self.unnumbered]
        blank = self._blank_columns(key)
        if self.target.counts.get(key, 0) > _SMALL_SCOPE_ROWS:
            digest, owned, hidden = Digest(), 0, Counter[tuple[int, str]]()
            strangers, own = False, list(map(self.candidates.lineage_of, source.by_scope.get(key, ())))
            for _, visible, is_owned, lineages in self._candidates(key, blank, hidden):
                digest, owned = digest + digest_of([visible], exact), owned + int(is_owned.sum())
                strangers = strangers or not np.isin(lineages, own).all()
            if not strangers and digest == digest_of(source.batches(key), exact):
                return ScopeDiff(key, digest.count, owned, hidden, {})

        hidden, old = Counter(), list[SpillBlock]()
        found: list[tuple[Numbers, ...]] = [(np.empty(0, np.uint64),) * 2 + (_NONE, np.empty(0, np.int64))]
        with SpillFile(source.executor.scratch, durable=False) as file:
            for rows, visible, *facts in self._candidates(key, blank, hidden):
                old += file.save(design, key, [rows])
                found.append((hashes_of([visible], self.data), hashes_of([visible], exact), *facts))
        old_data, old_exact, is_owned, lineages = map(np.concatenate, zip(*found, strict=True))
        with SpillFile(source.folder, durable) as file:
            new = {
                whole: source.spilled[whole].blocks[key]
                if whole in source.spilled and (key, whole) not in source.survivors
                else file.save(design, key, batches)
                for whole, batches in source.by_range(key)
            }
        unread = ScopeDiff(key, len(old_data), int(is_owned.sum()), hidden, {}, old, new)
        new_data, new_exact = (hashes_of(self.new_rows(unread), names) for names in (self.data, exact))

        # Rows that agree in everything are paired first, so that of two equal ticks the right one is left.
        partner = partners(new_exact, old_exact)
        is_matched = np.zeros(len(old_data), np.bool_)
        is_matched[partner[partner >= 0]] = True
        free, unpaired = np.flatnonzero(~is_matched), np.flatnonzero(partner < 0)
        loosely = partners(new_data[unpaired], old_data[free])
        partner[unpaired[loosely >= 0]] = free[loosely[loosely >= 0]]
        is_matched[free[loosely[loosely >= 0]]] = True
        inexact = int((loosely >= 0).sum())
        borrowed = self._borrowed_origins(unread, partner, lineages)
        if not inexact and is_matched.all() and (partner >= 0).all():
            return ScopeDiff(key, unread.old_rows, unread.owned_rows, hidden, borrowed)
        left = ~is_matched
        return ScopeDiff(
            *(key, unread.old_rows, unread.owned_rows, hidden, borrowed, old, new, is_matched, partner >= 0),
            *(is_owned[left], lineages[left], partners(old_data[left], new_data, shared=True) >= 0, inexact),
            partner if hidden else None,
        )

    def lineages_of_new_rows(self, diff: ScopeDiff) -> Numbers:
        lineages = np.array(list(map(self.candidates.lineage_of, diff.new)), np.int64)
        return np.repeat(lineages, list(map(rows_in, diff.new.values())))

    def _borrowed_origins(
        self, diff: ScopeDiff, partner: Positions, lineages: Numbers
    ) -> dict[SliceRange, set[str]]:
        """Map each range to the origins that its rows have in the target, as a moved or merged file's do."""
        paired = np.flatnonzero(partner >= 0)
        paired = paired[lineages[partner[paired]] != self.lineages_of_new_rows(diff)[paired]]
        if not len(paired):
            return {}
        ranges, (codes, names) = list(diff.new), self.candidates.origins.numbered(self.old_rows(diff))
        owners = np.searchsorted(np.cumsum(list(map(rows_in, diff.new.values()))), paired, "right")
        borrowed: dict[SliceRange, set[str]] = {}
        for pair in np.unique(owners * len(names) + codes[partner[paired]]).tolist():
            borrowed.setdefault(ranges[pair // len(names)], set()).add(names[pair % len(names)])
        return borrowed

    def _blank_columns(self, key: Key | None) -> dict[int, set[str]]:
        """Map each lineage to the columns in which none of its slices has a value any more."""
        blank: dict[int, set[str]] = {}
        for whole in self.source.by_scope.get(key, ()):
            names = self.keepable[whole]
            empty = empty_columns(self.source.rows(key, whole), self.data) if names is None else set(names)
            lineage = self.candidates.lineage_of(whole)
            blank[lineage] = blank.get(lineage, empty) & empty
        return blank

    def _candidates(
        self, key: Key | None, blank: Mapping[int, set[str]], hidden: Counter[tuple[int, str]]
    ) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch, Mask, Numbers]]:
        """Yield the target's rows that are to be compared, batch by batch.

        With each come the same rows with NULL for values that only the target may have, a mask of those that
        may be this source's, and each row's lineage. Such values are counted in `hidden`.
        """
        plan, sieve = self.source.plan, self.source.sieve
        lacking = {column.name for column in plan.columns if column.content == "null"}
        outside = SpillReader(self.source.executor.scratch).read(self.outside.get(key, ()))
        has_none = (sieve.stops_all(key) and not lacking) or (key in self.outside and not self.target.is_cut)
        inside = () if has_none else self.target.batches(key)
        for rows, own_sieve in chain(zip(inside, repeat(sieve)), zip(outside, repeat(Sieve()))):
            is_taken, is_owned, lineages = self.candidates.of(rows)
            if not is_taken.any():
                continue
            rows, is_owned, lineages = only(rows, is_taken), is_owned[is_taken], lineages[is_taken]
            masks = {}
            for name in lacking.union(*blank.values()).difference(self.given_up):
                masks[name] = has_value(rows.column(name))
                if name not in lacking:
                    masks[name] &= np.isin(lineages, [n for n, empty in blank.items() if name in empty])
                for lineage, count in zip(*np.unique(lineages[masks[name]], return_counts=True), strict=True):
                    hidden[int(lineage), name] += int(count)
            visible, passes = blanked(plan, rows, masks), own_sieve.passes(key, rows)
            if passes.any():
                yield only(rows, passes), only(visible, passes), is_owned[passes], lineages[passes]
            self.source.executor.pause(0)
