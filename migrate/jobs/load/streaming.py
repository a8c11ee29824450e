"""This writes a large live table while it is read, so that its spill files stay within a limit.

The table goes in waves of slices. One wave is written while the next is read, and no third is begun.
A view, a query or a table with no key is one statement, whose rows are cut into waves as they come.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from threading import Event
from typing import NamedTuple

import pyarrow as pa
from msgspec import structs

from ddbmigrate.connectors.source import BATCH_BYTES
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.journal.change import Change, SliceRead, enqueue
from ddbmigrate.journal.records import SliceDetails
from ddbmigrate.journal.slices import save_details
from ddbmigrate.journal.state import TableState
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.conversion import Tally, typed_batches
from ddbmigrate.pipeline.executor import Executor, ahead
from ddbmigrate.pipeline.findings import STOPPED_HERE, add_up, stop_if_undecided
from ddbmigrate.pipeline.inputs import SliceRange, total_rows
from ddbmigrate.pipeline.spill import Spilled, SpillFile, spill
from ddbmigrate.planning.estimates import Estimates
from ddbmigrate.session import Session
from ddbmigrate.writing import removal
from ddbmigrate.writing.counts import target_counts
from ddbmigrate.writing.tables import TableWrite, Written, write_tables

_FIRST_GROWTH = 2.0  # spilled bytes for each byte that the source estimates, until a wave has shown it
_WAVE_SHARE = 0.4  # of the limit; two waves leave room for slices that are larger than the last ones
_BATCHES_IN_WAVE = 4  # at least, of one statement


class PlanAgain(Exception):
    """A value does not fit the types or the layout that a sample gave, so the new table has been dropped."""


class _Wave(NamedTuple):
    spilled: Sequence[tuple[SliceRange, Spilled]]
    is_cut: bool = False  # more rows of its one range follow

    def paths(self, folder: Path) -> set[Path]:
        return {folder / name for _, each in self.spilled for name in each.files}


def is_continuing(load: TableLoad) -> bool:
    """Tell whether the table has only earlier slices of this very load, so that nothing needs comparing."""
    request, state, match = load.request, load.state, load.slices
    filters = {each.place: each.where for each in request.inputs}
    return (
        bool(state.record and state.record.phase != "done" and not (match.outdated or match.gone))
        and (load.plan.keys_are_unique or not load.plan.has_moving_keys)
        and all(filters.get(record.source_key, "") == record.asked for record in state.slices)
        and not any(state.rows_of_others(request.own_sources).values())
    )


def start_again(session: Session, state: TableState) -> bool:
    """Drop a table that a stream has made and cannot continue, and tell whether it had only those rows."""
    recorded = {key: scope.rows for key, scope in state.scopes.items() if scope.rows}
    if state.existing and recorded == target_counts(session.target, session.executor, state.existing):
        removal.restart(session.target, session.executor, state)
        return True
    return False


def write_stream(
    session: Session, load: TableLoad, ranges: Sequence[SliceRange], write: TableWrite, rate: float | None
) -> tuple[dict[int, SliceRange], Written]:
    """Add the ranges to a table that has no pending write. Return them by record, and what was written."""
    executor, journal, ids, stop = session.executor, load.journal, dict[SliceRange, int](), Event()
    journal.remove_files()  # a killed run may have left a wave that it had not recorded
    executor.start("Loading", total_rows(ranges))
    written, added = Written(journal, write.plan.design), dict[int, SliceRange]()
    estimates = None if load.state.existing else Estimates.of(load.request, executor)
    size = int(session.spill_limit * _WAVE_SHARE)
    with closing(ahead(_waves(load, deque(ranges), executor, size, stop))) as waves:
        try:
            for wave in waves:
                findings = [finding for _, each in wave.spilled for finding in each.tally.findings]
                if estimates and estimates.may_be_wrong(findings):
                    break  # The next wave is still read to its end: giving up a read ends the snapshot.
                stop_if_undecided(findings, STOPPED_HERE)
                ids |= _enqueue(load, wave, ids)
                added = {id_: whole for whole, id_ in ids.items()}
                step = replace(
                    write,
                    plan=replace(write.plan, design=written.design),
                    ranges={**write.ranges, **added},
                    exists=True,
                    is_partial=wave.is_cut or len(added) < len(ranges),
                )
                (done,) = write_tables(session.target, executor, [step], rows_per_second=rate, is_quiet=True)
                written = replace(done, findings=add_up([*written.findings, *findings]))
                for path in wave.paths(journal.folder):
                    path.unlink(missing_ok=True)
            else:
                return added, written
        except BaseException:
            stop.set()
            raise
    if not start_again(session, TableState.of(journal, written.design)):
        stop_if_undecided(findings, STOPPED_HERE)
    raise PlanAgain


def _enqueue(load: TableLoad, wave: _Wave, ids: Mapping[SliceRange, int]) -> dict[SliceRange, int]:
    """Record a wave, and return its ranges' ids. A range that an earlier wave began has one already."""
    details = SliceDetails(is_unsure=wave.is_cut, is_begun=wave.is_cut and load.state.existing is None)
    records = {r: structs.replace(load.record_of(r, details), id=ids.get(r, 0)) for r, _ in wave.spilled}
    reads = [SliceRead(records[whole], each.tally, each.blocks) for whole, each in wave.spilled]
    with load.journal.transaction():
        found = enqueue(load.journal, Change(slices=reads, max_rejects=load.request.settings.max_rejects))
        for record in (record for record in records.values() if record.id):
            save_details(load.journal, record.id, record.details)
    return dict(zip(records, found, strict=True))


def _waves(
    load: TableLoad, unread: deque[SliceRange], executor: Executor, wave_bytes: int, stop: Event
) -> Iterator[_Wave]:
    """Spill one wave at a time. The first are short, so that the target soon has rows."""
    folder, growth, most_slices = load.journal.folder, _FIRST_GROWTH, executor.jobs
    while unread:
        if _is_one_statement(unread[0]):
            yield from _statement_waves(load, unread.popleft(), executor, wave_bytes, stop)
            continue
        ranges, size = [unread[0]], unread.popleft().size
        while unread and len(ranges) < most_slices and not _is_one_statement(unread[0]):
            if (size + unread[0].size) * growth > wave_bytes:
                break
            size += unread[0].size
            ranges.append(unread.popleft())
        spilled: list[tuple[SliceRange, Spilled]] = []
        for _, finished in spill([(load.plan, ranges, folder)], executor, durable=True, is_quiet=True):
            if stop.is_set():
                return
            spilled += finished
        wave = _Wave(spilled)
        # Rows may be larger again, so a wave that was small lowers the estimate only by half.
        growth = max(sum(path.stat().st_size for path in wave.paths(folder)) / max(size, 1), growth / 2)
        most_slices = 2 * len(ranges)
        yield wave


def _is_one_statement(whole: SliceRange) -> bool:
    return whole.input.is_live and len(whole.input.table.slices) == 1


def _statement_waves(
    load: TableLoad, whole: SliceRange, executor: Executor, wave_bytes: int, stop: Event
) -> Iterator[_Wave]:
    """Cut one statement's rows into waves, while the server waits. Only the first can be tried again."""
    batch_bytes = min(wave_bytes // _BATCHES_IN_WAVE, BATCH_BYTES)

    def next_wave(batches: Iterator[tuple[pa.RecordBatch, Tally]], most_bytes: int) -> _Wave:
        spilled, size = Spilled(), 0
        with SpillFile(load.journal.folder, durable=True) as file:
            for rows, tally in batches:
                spilled.add(file.write(load.plan.design, [(rows, tally)]))
                size += rows.nbytes
                if size + rows.nbytes > most_bytes or stop.is_set():
                    return _Wave([(whole, spilled)], is_cut=True)
                executor.pause(0)
        return _Wave([(whole, spilled)])

    def begin() -> tuple[Iterator[tuple[pa.RecordBatch, Tally]], _Wave]:
        batches = typed_batches(load.plan, whole, executor, batch_bytes)
        return batches, next_wave(batches, _BATCHES_IN_WAVE * batch_bytes)

    batches, wave = executor.retrying(begin)
    while wave.is_cut:
        yield wave
        wave = next_wave(batches, wave_bytes)
    yield wave
