"""A row that leaves the target is corrected if one that arrives is its successor, and otherwise it is lost.

With a key, the successor has the same key. Without one it comes from the same slice, and agrees in
- every time column, if the times tell most rows apart, or else in
- the first column, if that identifies the rows and some of them have not changed, or else in
- every time column and at least half of all columns, the same ones for all rows, if those tell most apart.
Where fewer rows arrive with such a value than leave, nobody can tell which are lost, so all of them are.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.source import SourceTable
from ddbmigrate.jobs.reconcile.differences import Differ, ScopeDiff
from ddbmigrate.mappings.buffers import Mask, Numbers, Positions, from_numpy
from ddbmigrate.mappings.convert import render
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.digests import row_hashes
from ddbmigrate.pipeline.multisets import hashes_of, masked, partners
from ddbmigrate.pipeline.spill import rows_in
from ddbmigrate.pipeline.table_plan import ColumnPlan
from ddbmigrate.planning.request import TableRequest

NO_SUCCESSOR, IN_PLACE = -1, -2  # IN_PLACE: the target has the successor already


class Account(Struct, frozen=True):
    """This counts the rows among a scope's compared ones that are not of the slices that are superseded."""

    others: int = 0  # foreign, or of other slices
    kept: int = 0


class _Likeness(Struct, frozen=True):
    """These are hashes of what one scope's leaving and arriving rows would have to agree in."""

    leaving: Numbers
    arriving: Numbers
    is_eligible: Mask  # for each leaving row


def find_successors(
    request: TableRequest,
    differ: Differ,
    diffs: Mapping[Key | None, ScopeDiff],
    accounts: Mapping[Key | None, Account],
    shrunk: Collection[int],
) -> dict[Key | None, Positions]:
    """Return, for each leaving row, the number of its successor among all the scopes' arriving rows.

    `shrunk` are the lineages that have lost a segment, whatever else they have gained.
    """
    plan = differ.source.plan
    numbered, steady = list(enumerate(diffs.values())), _with_unchanged_rows(differ, diffs.values())
    rounds = list(
        differ.source.executor.map(
            lambda pair: _rounds(request, differ, *pair, accounts[pair[1].key], shrunk, steady), numbered
        )
    )
    sizes = [len(diff.is_owned) for diff in diffs.values()]
    successors = np.full(sum(sizes), NO_SUCCESSOR)
    is_free = np.ones(sum(int((~diff.is_present).sum()) for diff in diffs.values()), np.bool_)
    for found in zip(*rounds, strict=True):
        leaving, arriving, is_eligible = (
            np.concatenate([getattr(each, name) for each in found])
            for name in ("leaving", "arriving", "is_eligible")
        )
        open_rows, free = np.flatnonzero(is_eligible & (successors == NO_SUCCESSOR)), np.flatnonzero(is_free)
        partner = partners(leaving[open_rows], arriving[free], shared=bool(plan.row_key))
        is_paired = ~np.isin(leaving[open_rows], leaving[open_rows][partner < 0])
        successors[open_rows[is_paired]] = free[partner[is_paired]]
        is_free[free[partner[is_paired]]] = False
    by_scope = dict(zip(diffs, np.split(successors, np.cumsum(sizes)[:-1]), strict=False))
    for (key, own), (first, *_) in zip(by_scope.items(), rounds, strict=True):
        diff, account = diffs[key], accounts[key]
        if plan.row_key:
            if (is_open := own == NO_SUCCESSOR).any():
                keys = hashes_of(differ.new_rows(diff), plan.row_key)
                own[first.is_eligible & is_open & np.isin(first.leaving, keys)] = IN_PLACE
        elif (own >= 0).sum() > diff.is_owned.sum() - account.kept:  # some of those are kept rows
            own[:] = NO_SUCCESSOR
    return by_scope


def _with_unchanged_rows(differ: Differ, diffs: Collection[ScopeDiff]) -> list[int]:
    """Return the lineages of which the target has some row as it is, in any scope."""
    rows = Counter[int]()
    for whole in {whole for diff in diffs for whole in diff.new} if differ.candidates.origins.column else ():
        rows[differ.candidates.lineage_of(whole)] += sum(differ.source.counts(whole).values())
    for diff in diffs if rows else ():
        arriving = np.unique(differ.lineages_of_new_rows(diff)[~diff.is_present], return_counts=True)
        rows.subtract(dict(zip(*(each.tolist() for each in arriving), strict=True)))
    return list(+rows)


def _rounds(
    request: TableRequest,
    differ: Differ,
    number: int,
    diff: ScopeDiff,
    account: Account,
    shrunk: Collection[int],
    steady: Sequence[int],
) -> list[_Likeness]:
    plan, table = differ.source.plan, request.inputs[0].table
    arriving_lineages = differ.lineages_of_new_rows(diff)[~diff.is_present]

    def hashes(names: list[str]) -> tuple[Numbers, Numbers]:
        if not names:
            return np.zeros(len(diff.is_owned), np.uint64), np.zeros(len(arriving_lineages), np.uint64)
        return hashes_of(differ.leaving(diff), names), hashes_of(differ.arriving(diff), names)

    if plan.row_key:
        # A keyed engine replaces a row whoever wrote it. Elsewhere others may have a row with the same key.
        is_ours = diff.is_owned & (not account.others)
        return [_Likeness(*hashes(list(plan.row_key)), is_ours | bool(plan.design.merge_key))]

    def likeness(names: list[str], scope: int, applies: Mask) -> _Likeness:
        sides = zip(hashes(names), (diff.lineages, arriving_lineages), strict=True)
        leaving, arriving = (
            row_hashes(
                [from_numpy(own), from_numpy(lineage.astype(np.int64)), from_numpy(np.full(len(own), scope))]
            )
            for own, lineage in sides
        )
        return _Likeness(leaving, arriving, applies & (not account.others))

    @cache
    def count_distinct(*names: str, only_leaving: bool) -> int:
        origin = differ.candidates.origins.column
        rows = differ.leaving(diff) if only_leaving else differ.old_rows(diff)
        return len(np.unique(hashes_of(rows, [*names, *([origin.name] if origin else [])])))

    def distinct_share(*names: str, only_leaving: bool = False) -> float:
        """Return how well these columns tell the scope's different old rows apart, from 0 to 1."""
        count = partial(count_distinct, only_leaving=only_leaving)
        return count(*names) / count(*differ.data)

    columns = [c for c in plan.columns if c.name in differ.data and c.content == "data"]
    columns = [c for c in columns if c.source not in table.numbering]  # other rows take the same numbers
    times, first = likeness_columns(table, columns)
    # A time of day, or a symbol beside one, comes again tomorrow, so it says nothing if no row is the same.
    is_dated = any(plan.design.type_of(name).family == "instant" for name in times)
    is_same_data = bool(diff.is_matched.any())
    may_be_same_day = is_dated or (is_same_data and not request.is_live)  # a live table holds other days
    is_open = diff.is_owned & ~np.isin(diff.lineages, list(shrunk))
    if table.slices_are_files and is_open.any() and len(columns) > 1:
        is_open &= ~_are_cut_short(differ, diff, columns)
    has_open = bool(is_open.any())
    by_times = has_open and bool(times) and may_be_same_day and distinct_share(*times) > 0.5
    # Row numbers come again too, and with a time they may start again in each scope.
    here = np.unique(differ.lineages_of_new_rows(diff)[diff.is_present]).tolist()
    steady = here if times else [*here, *steady]
    is_first_sure = is_open & (np.isin(diff.lineages, steady) | bool(table.unique_key and not times))
    by_first = bool(is_first_sure.any()) and distinct_share(*first) == 1
    by_first &= is_dated or not set(first) <= set(times)

    def unchanged_among(names: list[str]) -> Iterator[str]:
        """Yield, one by one, columns in all of which every leaving row agrees with some arriving row."""
        agreed = hashes([])
        for name in sorted(names, key=lambda name: name not in times):
            pairs = zip(agreed, hashes([name]), strict=True)
            leaving, arriving = (row_hashes(list(map(from_numpy, pair))) for pair in pairs)
            if (partners(leaving[is_open], arriving) >= 0).all():
                agreed = leaving, arriving
                yield name

    names = [column.name for column in columns if column is not differ.candidates.origins.column]
    may_be_restated = has_open and len(arriving_lineages) > 0 and (may_be_same_day or not times)
    unchanged = list(unchanged_among(names)) if may_be_restated else []
    by_most = 2 * len(unchanged) >= len(names) > 0 and set(times).intersection(names) <= set(unchanged)
    by_most = by_most and distinct_share(*unchanged) > 0.5
    by_most = by_most and distinct_share(*unchanged, only_leaving=True) > 0.5
    return [
        likeness(times, 0, is_open & by_times),
        likeness(first, number if times else 0, is_first_sure & by_first),
        # A row that agrees in both has only moved, as where the time of its last change is the partition.
        likeness([*times, *first], 0, is_first_sure & (by_first and bool(times))),
        likeness(unchanged, number, is_open & by_most),
    ]


def likeness_columns(table: SourceTable, planned: Sequence[ColumnPlan]) -> tuple[list[str], list[str]]:
    """Return the time columns that an update leaves alone, and the column or key that comes first."""
    columns = [column for column in planned if column.content == "data"]
    times = [
        c.name for c in columns if c.type.family in ("instant", "clock") and c.source not in table.stamped
    ]
    return times, [c.name for c in columns if c.source in table.unique_key] or [c.name for c in columns[:1]]


def _are_cut_short(differ: Differ, diff: ScopeDiff, columns: Sequence[ColumnPlan]) -> Mask:
    """Tell which leaving rows end a file again with only the start of their last value, as after a cut."""
    is_last = np.zeros(len(diff.is_present), np.bool_)
    is_last[np.cumsum([size for size in map(rows_in, diff.new.values()) if size], dtype=np.int64) - 1] = True
    new = list(masked(differ.new_rows(diff), is_last & ~diff.is_present))
    names, last = [column.name for column in columns[:-1]], columns[-1]

    def texts(batches: Iterable[pa.RecordBatch]) -> list[str]:
        cells = (
            text or "" for rows in batches for text in render(rows.column(last.name), last.type).to_pylist()
        )
        return [re.sub(r"\.0*$|(?<=\.\d)0+$", "", text) for text in cells]

    partner = partners(hashes_of(differ.leaving(diff), names), hashes_of(new, names))
    is_cut, starts = partner >= 0, texts(new)
    pairs = zip(texts(masked(differ.leaving(diff), is_cut)), partner[is_cut], strict=True)
    is_cut[is_cut] = [text.startswith(starts[number]) for text, number in pairs]
    return is_cut
