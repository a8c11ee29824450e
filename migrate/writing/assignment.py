"""Entering a load in the journal: which rows go to which scope, spilling those that need sorting."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from ddbmigrate.pipeline import batch_files
from ddbmigrate.pipeline.conversion import Rejects, Tally, convert_rows
from ddbmigrate.pipeline.findings import add_up, stop_if_undecided, undecided
from ddbmigrate.pipeline.inputs import Portion, shape_rows
from ddbmigrate.pipeline.spill import Spilled, SpillFile, spill
from ddbmigrate.session import Session
from ddbmigrate.writing.continuity import source_record
from ddbmigrate.writing.coordinator import check_reject_limit
from ddbmigrate.writing.preparation import NOTHING_WRITTEN
from ddbmigrate.writing.records import TableRecord
from ddbmigrate.writing.replacement import prepare_replacement
from ddbmigrate.writing.routes import Route, direct_routes
from ddbmigrate.writing.table_load import TableLoad


def save_plan(session: Session, load: TableLoad) -> None:
    made_by_us = load.record.made_by_us if load.record else load.existing is None
    phase = "writing" if load.existing else load.record.phase if load.record else "preparing"
    design = load.existing or load.plan.design
    with load.ledger.journal.transaction():
        load.ledger.save(
            TableRecord(
                session.target.address, design, load.work.mode, phase, made_by_us, load.request, load.replaces
            )
        )
        for source in load.work.inputs:
            load.ledger.save_source(*source.place, source_record(session, load, source))


def _add_direct(load: TableLoad, portion: Portion, route: Route) -> None:
    part = load.ledger.add_part(portion)
    for key, stretch in route:
        load.ledger.share_stretch(part, key, stretch)
    load.known[part] = portion


def add_spilled(load: TableLoad, portion: Portion, spilled: Spilled) -> None:
    check_reject_limit(load.ledger, spilled.tally.rejected, load.work.settings.max_rejects)
    part = load.ledger.add_part(portion, spilled.tally)
    load.ledger.share_out(part, spilled.pieces)
    load.known[part] = portion


def assign(session: Session, loads: Sequence[TableLoad]) -> None:
    """Give every new portion its shares. A replacement of rows takes effect whole, or not at all."""
    for load in loads:
        if not load.is_replacing:
            with load.ledger.journal.transaction():
                load.ledger.remove_parts(load.outdated)
                save_plan(session, load)
    direct = {portion: route for load in loads for portion, route in direct_routes(load).items()}
    jobs = [(load.plan, [p for p in load.new if p not in direct], load.ledger.folder) for load in loads]
    held: dict[TableLoad, list[tuple[Portion, Spilled]]] = {load: [] for load in loads if load.is_replacing}
    for job, finished in spill(jobs, session.run, durable=True):
        load = loads[job]
        load.findings = add_up(load.findings + [f for _, spilled in finished for f in spilled.tally.findings])
        if load in held:
            held[load] += finished
        elif not undecided(load.findings):
            with load.ledger.journal.transaction():
                for portion, spilled in finished:
                    add_spilled(load, portion, spilled)
    stop_if_undecided([finding for load in loads for finding in load.findings], NOTHING_WRITTEN)
    replacements = [prepare_replacement(session, load) for load in held]
    if loads:
        with loads[0].ledger.journal.transaction(durable=bool(replacements)):
            for replacement, (load, arrivals) in zip(replacements, held.items(), strict=True):
                save_plan(session, load)
                load.ledger.remove_parts(load.outdated)
                replacement.enter()
                for portion, spilled in arrivals:
                    add_spilled(load, portion, spilled)
            for load in loads:
                for portion in load.new:
                    if portion in direct:
                        _add_direct(load, portion, direct[portion])


def replay_rejects(load: TableLoad) -> None:
    """Convert the rows that were set aside again, under today's decisions."""
    by_part: dict[int, list[Rejects]] = {}
    for part, rejects in load.ledger.rejects():
        if part in load.known:
            by_part.setdefault(part, []).append(rejects)
    with SpillFile(load.ledger.folder, durable=True) as file:
        outcomes = {
            part: file.write(load.plan.design, _converted_again(load, load.known[part], groups))
            for part, groups in by_part.items()
        }
    found = [finding for spilled in outcomes.values() for finding in spilled.tally.findings]
    stop_if_undecided(found, NOTHING_WRITTEN)
    load.findings = add_up(load.findings + found)
    with load.ledger.journal.transaction():
        for part, spilled in outcomes.items():
            load.ledger.withdraw_rejects(part)
            load.ledger.count(part, spilled.tally)
            load.ledger.share_out(part, spilled.pieces)


def _converted_again(
    load: TableLoad, portion: Portion, groups: Iterable[Rejects]
) -> Iterator[tuple[pa.RecordBatch, Tally]]:
    for rejects in groups:
        originals = batch_files.decode(rejects.originals)
        # Row by row, since a row's place in its slice decides its `source_row` and its fills.
        rows = (
            shape_rows(portion, originals.between(index, index + 1), position, load.plan.source_columns)
            for index, position in enumerate(rejects.rows)
        )
        converted = [convert_rows(load.plan, row) for row in rows]
        total = Tally()
        for _, tally in converted:
            total.add(tally)
        yield pa.concat_batches([batch for batch, _ in converted]), total
