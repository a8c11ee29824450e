"""A slice is known by its rows.

This says what a slice with a new name is, by those that the table has of it.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from msgspec import Struct, field

from ddbmigrate.connectors.source import samples_differ
from ddbmigrate.connectors.target import Between
from ddbmigrate.jobs.reconcile.sides import SourceSide, TargetSide
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.journal.records import SliceRecord
from ddbmigrate.journal.slices import details_elsewhere
from ddbmigrate.mappings.buffers import Mask, Numbers, run_starts
from ddbmigrate.mappings.convert import convert
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.stored import to_stored
from ddbmigrate.pipeline.inputs import Input, SliceRange
from ddbmigrate.pipeline.multisets import count_rows, hashes_of, repeat_numbers
from ddbmigrate.pipeline.table_plan import scope_at

# Fewer equal rows in a row can be chance, since ticks repeat.
TELLING_ROWS = 16
_Found = tuple[Mask, dict[str, int], int]


class Recognised(Struct, frozen=True):
    """These ranges have rows that the table holds. They are one slice, or all of a live source's."""

    ranges: Sequence[SliceRange]
    rows: int
    held: Counter[Key | None]  # of their rows, those that each scope has already
    origins: Collection[str]  # of the rows that they equal
    continues: Sequence[SliceRecord] = ()  # slices that changed or vanished, and live on in these
    takes_over: Sequence[SliceRecord] | None = None  # all of some rows that are not this source's
    repeats: Sequence[SliceRecord] = ()  # slices that the source still has
    explained: int = 0  # of the held rows, those of slices that changed or vanished
    is_telling: bool = True  # false where so few rows are equal that it can be chance


class _Overlap(Struct):
    held: Counter[Key | None] = field(default_factory=Counter)
    by_origin: Counter[tuple[Key | None, str]] = field(default_factory=Counter)
    longest_run: int = 0
    repeats: int = 0  # rows that equal another on their own side, which shows how often that is chance


class _Rows:
    """These are one scope's rows, counted by hash and origin."""

    def __init__(self, hashes: Numbers, codes: Numbers, origins: Sequence[str]) -> None:
        order = np.lexsort((codes, hashes))
        hashes, codes = hashes[order], codes[order]
        starts = np.union1d(run_starts(hashes), run_starts(codes))
        self._hashes, self._codes = hashes[starts], codes[starts]
        self._counts, self._origins = np.diff(starts, append=len(hashes)), origins
        self.sizes = Counter(dict(zip(origins, np.bincount(codes).tolist(), strict=False)))
        self._repeats = len(hashes) - len(run_starts(hashes))

    def overlap(self, hashes: Numbers, is_chosen: Callable[[str], bool]) -> _Found:
        """Return which of these rows the chosen origins hold, how many each has, and both sides' repeats."""
        distinct, places, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        low, high = (np.searchsorted(self._hashes, distinct, side) for side in ("left", "right"))
        owners = np.repeat(np.arange(len(distinct)), high - low)
        entries = low[owners] + repeat_numbers(owners)
        met = np.unique(self._codes[entries]).tolist()
        chosen = np.isin(self._codes[entries], [code for code in met if is_chosen(self._origins[code])])
        owners, entries = owners[chosen], entries[chosen]
        in_all = np.bincount(owners, self._counts[entries], len(distinct))
        shared = np.bincount(self._codes[entries], np.minimum(self._counts[entries], counts[owners]))
        by_origin = {self._origins[code]: int(shared[code]) for code in np.flatnonzero(shared).tolist()}
        return repeat_numbers(hashes) < in_all[places], by_origin, self._repeats + len(hashes) - len(distinct)


def recognise(
    load: TableLoad,
    source: SourceSide,
    target: TargetSide,
    leaving: Sequence[SliceRecord],
    by: Sequence[str] = (),
) -> list[Recognised]:
    """Compare new slices with the scopes that they go to, `by` these columns or by all.

    `leaving` are the slices that changed or vanished.
    """
    keys = [key for key in source.by_scope if key in target.counts or load.plan.is_split_by_file]
    compared = source.executor.map_retrying(lambda key: _compare_scope(load, source, target, key, by), keys)
    overlaps: dict[Input | SliceRange, _Overlap] = {}
    sizes: dict[Key | None, Counter[str]] = {}
    for key, (sizes[key], found) in zip(keys, compared, strict=True):
        for unit, (is_held, by_origin, repeats) in found.items():
            overlap = overlaps.setdefault(unit, _Overlap())
            overlap.repeats += repeats
            overlap.held[key] = int(is_held.sum())
            overlap.by_origin.update({(key, origin): rows for origin, rows in by_origin.items()})
            gaps = np.flatnonzero(np.concatenate([[True], ~is_held, [True]]))
            overlap.longest_run = max(overlap.longest_run, int(np.diff(gaps).max()) - 1)
    units: dict[Input | SliceRange, dict[SliceRange, None]] = {}
    for whole in (whole for ranges in source.by_scope.values() for whole in ranges):
        units.setdefault(_unit_of(whole), {})[whole] = None
    residents: dict[tuple[Key | None, str], list[SliceRecord]] = {}
    for record in load.state.slices if overlaps else ():
        for key in load.state.written[record.id]:
            for origin in record.origins if load.origins.column else [""]:
                residents.setdefault((key, origin), []).append(record)
    # A slice's rows may come back spread over several new ones, as after a compaction.
    written, returned = load.state.written, Counter[int]()
    for overlap in overlaps.values():
        for (key, origin), equal in overlap.by_origin.items():
            returned.update({r.id: min(equal, written[r.id][key]) for r in residents.get((key, origin), ())})
    free = {record.id: 2 * returned[record.id] > written[record.id].total() for record in leaving}
    return [
        _classify(load, source, list(units[unit]), overlaps[unit], sizes, residents, free)
        for unit in overlaps
    ]


def _unit_of(whole: SliceRange) -> Input | SliceRange:
    """Return what is recognised as a whole: a slice, or all of a live source, whose slices vary by run."""
    return whole.input if whole.input.is_live else whole


def _compare_scope(
    load: TableLoad, source: SourceSide, target: TargetSide, key: Key | None, by: Sequence[str]
) -> tuple[Counter[str], dict[Input | SliceRange, _Found]]:
    keys = list(target.counts) if load.plan.is_split_by_file else [key]
    if keys == [key] and _are_all_later(load, source, target, key):
        return Counter(), {}
    existing = target.existing.types if target.existing else {}
    names = [c.name for c in load.plan.columns if c.content != "null" and c.name in existing]
    names = [name for name in names if name in (by or load.plan.data_columns)] or names
    wanted, hashes = [*names, *([column.name] if (column := load.origins.column) else [])], []

    def hashed(rows: pa.RecordBatch) -> pa.RecordBatch:
        hashes.append(hashes_of([rows], names))
        return rows

    codes, origins = load.origins.numbered(
        hashed(rows) for each in keys for rows in target.batches(each, wanted)
    )
    if not len(codes):
        return Counter(), {}
    held = _Rows(np.concatenate(hashes), codes, origins)
    units: dict[Input | SliceRange, list[Numbers]] = {}
    for whole, batches in source.by_range(key):
        units.setdefault(_unit_of(whole), []).append(hashes_of(batches, names))
    found = {
        unit: held.overlap(np.concatenate(own), partial(_may_be_one, load, unit))
        for unit, own in units.items()
    }
    return held.sizes, {unit: overlap for unit, overlap in found.items() if overlap[1]}


def _may_be_one(load: TableLoad, unit: Input | SliceRange, origin: str) -> bool:
    """Tell whether equal rows of this origin mean anything. A child's do only if they have its parents."""
    if isinstance(unit, Input) or not unit.slice.parents:
        return True
    records = load.state.by_origin.get(origin, ())
    if records and not any(record.details.parents for record in records):
        # With no sample to go by, the parents' table may already have told whether the file has moved.
        parents = [d for d in details_elsewhere(load.journal, unit.input.key, unit.slice.name) if d.families]
        return not parents or any(origin in (*d.origins, unit.slice.name) for d in parents)
    return not (records and all(samples_differ(r.details.parents, unit.slice.parents) for r in records))


def _are_all_later(load: TableLoad, source: SourceSide, target: TargetSide, key: Key | None) -> bool:
    """Tell whether the scope has no row from the new rows' stretch of time, which spares reading it."""
    design = target.existing
    assert design is not None
    times = [c for c in load.plan.columns if c.type.family == "instant" and not c.type.is_array]
    times = [c for c in times if c.name in design.types and c.content == "data"]
    column = min(times, key=lambda c: c.name not in design.partition_columns, default=None)
    if column is None:
        return False

    def values() -> Iterator[pa.Array]:
        for whole, batches in source.by_range(key):
            span = whole.slice.span
            if span is not None and column is load.origins.column:
                yield convert(span, column.type).array
            else:
                yield from (rows.column(column.name) for rows in batches if len(rows))

    ends = []
    for each in values():
        if each.null_count:
            return False
        ends += [int(to_stored(each, column.type).min()), int(to_stored(each, column.type).max())]
    between = Between(column.name, min(ends, default=0), max(ends, default=0) + 1)
    return not count_rows(target.target.find(design, scope_at(design, key), between, [column.name]))


def _classify(
    load: TableLoad,
    source: SourceSide,
    ranges: list[SliceRange],
    overlap: _Overlap,
    sizes: Mapping[Key | None, Counter[str]],
    residents: Mapping[tuple[Key | None, str], Sequence[SliceRecord]],
    leaving: Mapping[int, bool],  # whether the new slices together have most of its rows
) -> Recognised:
    written, own = load.state.written, load.request.own_sources
    rows, held = source.total(ranges).kept, overlap.held.total()
    shared: Counter[int] = Counter()  # by slice record, how many of its rows these equal
    unrecorded: dict[str, Counter[str]] = {}  # the same by origin, of foreign and kept rows
    records: dict[int, SliceRecord] = {}
    for (key, origin), equal in overlap.by_origin.items():
        for record in residents.get((key, origin), ()):
            shared[record.id] += min(equal, written[record.id][key])
            records[record.id] = record
        unrecorded.setdefault(origin, Counter())
    for origin, counts in unrecorded.items():
        for key in sizes.keys() & set().union(*map(source.keys_of, ranges)):
            size = sizes[key][origin] - sum(written[r.id][key] for r in residents.get((key, origin), ()))
            counts.update(size=max(size, 0), equal=min(overlap.by_origin[key, origin], max(size, 0)))

    def is_most_of(record: SliceRecord) -> bool:
        return shared[record.id] == rows or 2 * shared[record.id] > written[record.id].total()

    continued = [
        record for id_, record in records.items() if id_ in leaving and (leaving[id_] or is_most_of(record))
    ]
    elsewhere = ranges[0].input.table.loaded_elsewhere
    theirs = [r for r in records.values() if r.source_key not in own and r.place not in elsewhere]
    staying = [r for id_, r in records.items() if id_ not in leaving and r not in theirs]
    whole_slices = [r for r in theirs if shared[r.id] >= written[r.id].total()]
    home = {load.origins.of_range(whole) for whole in ranges} if load.origins.column else set()
    whole_groups = [
        counts["equal"]
        for origin, counts in unrecorded.items()
        if counts["size"]
        and (
            counts["equal"] == counts["size"]
            or (origin in home and held == rows and 2 * held > counts["size"])
        )
    ]
    # Rows that equal those of a slice that is still there make a copy, however well the others explain them.
    explained = sum(shared[r.id] for r in whole_slices) + sum(whole_groups)
    repeats = [record for record in staying if is_most_of(record)]
    # Without origins, the same equal rows may seem to be those of several slices.
    takes_over = whole_slices if explained and not repeats and 0 <= held - explained < TELLING_ROWS else None
    # Beside a slice that has just gone, far fewer rows make a move likely.
    run = 2 if any(id_ in leaving for id_ in records) else TELLING_ROWS
    is_telling = bool(repeats) or 2 * held > rows or overlap.longest_run >= run
    is_telling |= held >= max(TELLING_ROWS, 2 * overlap.repeats)
    own_rows = sum(shared[id_] for id_ in records if id_ in leaving)
    return Recognised(
        ranges,
        rows,
        overlap.held,
        list(unrecorded),
        continued,
        takes_over,
        repeats or staying,
        own_rows,
        is_telling,
    )
