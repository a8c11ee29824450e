"""`sync` brings over what has changed, once or for as long as it runs."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Unpack

from ddbmigrate.commands.calling import command
from ddbmigrate.commands.opening import consent_in, open_command
from ddbmigrate.commands.reporting import reported
from ddbmigrate.commands.stopwatch import Stopwatch
from ddbmigrate.connectors.access import without_secrets
from ddbmigrate.connectors.registry import is_feed
from ddbmigrate.jobs.consent import Confirm
from ddbmigrate.jobs.sync.jobs import Pass, SyncOptions
from ddbmigrate.jobs.sync.passes import sync_once
from ddbmigrate.mappings.errors import Interrupted, OutcomeUnknown, TransientError, UsageError
from ddbmigrate.options import Location, Options
from ddbmigrate.pipeline.executor import log
from ddbmigrate.results.sync import SyncResult


@command
def sync(
    source: object,
    target: Location | None = None,
    *,
    follow: bool = False,
    interval: float = 10,
    settle: float = 1,
    reconcile: bool = False,
    dry_run: bool = False,
    yes: bool = False,
    confirm: Confirm | None = None,
    stop: threading.Event | None = None,
    on_pass: Callable[[SyncResult], None] | None = None,
    **options: Unpack[Options],
) -> SyncResult:
    """Make the first load if there was none, and otherwise bring over what has changed since.

    With `follow`, a pass starts `interval` seconds after the last until `stop` is set or Ctrl-C is pressed;
    `on_pass` gets each pass's result, and the last is returned. A file waits until it has not changed for
    `settle` seconds. With `reconcile`, the first pass compares every value of a live source, and mends it.
    `yes` allows mirroring to remove over half of a table, a column or a segment. `confirm` is asked before a
    table is adopted.
    """
    if follow and dry_run:
        raise UsageError("a dry run makes one pass", remedy="Leave out --follow.")
    for option, seconds in (("--interval", interval), ("--settle", settle)):
        if not 0 <= seconds <= threading.TIMEOUT_MAX:
            raise UsageError(f"{option} cannot be {seconds}", remedy="Give a number of seconds, 0 or more.")
    stopping = stop or threading.Event()

    @reported
    def make_pass(reconcile: bool, **own: Unpack[Options]) -> SyncResult:
        """Make one pass, which opens everything anew, the plan file too."""
        stopwatch = Stopwatch(own)
        with open_command(source, target, own, "dry sync" if dry_run else "sync") as session:
            address = session.target.address
            if any(map(is_feed, session.origins)):
                from ddbmigrate.jobs.feed.following import follow_feed

                tables = follow_feed(session, follow=follow, dry_run=dry_run, stop=stopping)
                done = Pass(without_secrets(str(session.origins[0])), None, tables, [], [])
            else:
                consent = consent_in(session, yes, stopwatch.pausing(confirm))
                done = sync_once(session, SyncOptions(dry_run, settle, reconcile, consent))
        return SyncResult(**done._asdict(), target=address, dry_run=dry_run, seconds=stopwatch.seconds)

    result = make_pass(reconcile, **options)
    # A feed's one pass lasts for as long as it is followed.
    while follow and not any(table.method == "feed" for table in result.tables):
        if on_pass:
            on_pass(result)
        if (following := _next_pass(lambda: make_pass(False, **options), interval, stopping)) is None:
            break
        result = following
    return result


def _next_pass(make: Callable[[], SyncResult], interval: float, stop: threading.Event) -> SyncResult | None:
    """Make the next pass, waiting for a server that is down, or return None once it is asked to stop."""
    with suppress(KeyboardInterrupt, Interrupted):
        while not stop.wait(interval):
            try:
                return make()
            except (TransientError, OutcomeUnknown) as fault:
                log.warning("this pass failed, and the next will try again: %s", fault)
    return None
