"""This has a `load` leave a position behind, so that a first `sync` need not compare every row again."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from ddbmigrate.connectors.changes import NeedsComparing, Trackable
from ddbmigrate.jobs.consent import Consent
from ddbmigrate.jobs.load.loading import Loaded
from ddbmigrate.jobs.sync import listed_changes
from ddbmigrate.jobs.sync.jobs import SyncOptions
from ddbmigrate.jobs.sync.table_sync import TableSync
from ddbmigrate.mappings.errors import SourceError, TransientError
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.results.sync import SyncedTable
from ddbmigrate.session import Session

_NOTES_SHARE = 0.1  # of the spill limit, which a table's tracker may take for its notes


def start_tracking(session: Session, requests: Sequence[TableRequest]) -> Callable[[Sequence[Loaded]], None]:
    """Track the new tables that have a cursor, and return what records their positions after the load."""
    executor, started = session.executor, {}
    room = int(session.spill_limit * _NOTES_SHARE)
    for request in requests:
        if not isinstance(request.inputs[0].source, Trackable):
            continue
        options = SyncOptions(dry_run=False, settle=0, reconcile=False, consent=Consent())
        table = TableSync(session, SyncedTable(request.name, "first load"), request, options)
        if table.journal.record() is None:
            with suppress(NeedsComparing, SourceError):  # the sync will compare, or say what is wrong
                start = listed_changes.open_tracker(table, room).start
                started[request.name] = table, executor.retrying(start, table.source.fetched_columns)

    def record(outcomes: Sequence[Loaded]) -> None:
        for outcome in outcomes:
            load = outcome.load
            if load.name in started and load.state.existing is None and not load.request.replaces:
                with suppress(SourceError, TransientError):  # the rows have arrived all the same
                    listed_changes.save(*started[load.name])

    return record
