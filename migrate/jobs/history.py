"""Each table's journal lists the runs that changed it or stopped, for the record that an auditor signs."""

import time
from contextlib import AbstractContextManager

from msgspec import structs

from ddbmigrate.journal.records import RunRecord
from ddbmigrate.journal.runs import entering_run, read_runs, save_runs
from ddbmigrate.journal.table_journal import TableJournal
from ddbmigrate.mappings.errors import MigrateError
from ddbmigrate.mappings.units import moment_text
from ddbmigrate.results.history import PastRun
from ddbmigrate.session import Session
from ddbmigrate.version import VERSION

_DAY_SECONDS = 86_400


def _summary(error: object) -> str:
    return " ".join(str(error).splitlines()[:2])


def recording(session: Session, command: str) -> AbstractContextManager[None]:
    """List the run from its first change to each claimed table, so that a kill leaves it in the history."""
    run = RunRecord(command, session.started, None, VERSION)

    def ended(failure: BaseException | None) -> RunRecord:
        told = failure if isinstance(failure, MigrateError) else "it was stopped before it was finished"
        return structs.replace(run, ended=time.time(), error=_summary(told) if failure else None)

    return entering_run(session.journal, run, ended)


def record_run(
    session: Session,
    journal: TableJournal,
    command: str,
    written: int,
    removed: int,
    error: str | None = None,
) -> None:
    """Give a run that has ended its counts, or take it out of the history if it did nothing.

    One day's similar passes of a sync become one entry.
    """
    if session.journal.is_private or not journal.record():
        return
    last = read_runs(journal, last=2)
    runs = [each for each in last if not (each.started == session.started and each.written is None)]
    run = RunRecord(
        command, session.started, time.time(), VERSION, 1, written, removed, error and _summary(error)
    )

    def kind(each: RunRecord) -> tuple[object, ...]:
        return each.command, each.started // _DAY_SECONDS, each.version, each.error, each.written is None

    if written or removed or error:
        if runs and command == "sync" and kind(runs[-1]) == kind(run):
            earlier = runs.pop()
            sums = {
                name: getattr(earlier, name) + getattr(run, name) for name in ("passes", "written", "removed")
            }
            run = structs.replace(earlier, ended=run.ended, **sums)
        runs.append(run)
    if runs != last:
        save_runs(journal, runs, len(last))


def past_runs(journal: TableJournal) -> list[PastRun]:
    runs = [run for run in read_runs(journal) if run.error or not run.ended or run.written is not None]

    def remark(run: RunRecord) -> str | None:
        if run.ended:
            return run.error
        is_running = run is runs[-1] and journal.database.holder(journal.name)
        return "it is still running" if is_running else "it recorded no end, as after a kill or a power cut"

    return [
        PastRun(
            r.command,
            moment_text(r.started),
            moment_text(r.ended) if r.ended else None,
            r.version,
            r.passes,
            r.written,
            r.removed,
            remark(r),
        )
        for r in runs
    ]
