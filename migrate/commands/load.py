"""`load` migrates, or continues a migration."""

from collections.abc import Callable, Sequence
from typing import Unpack

from ddbmigrate.commands.calling import command
from ddbmigrate.commands.opening import consent_in, open_command
from ddbmigrate.commands.reporting import reported
from ddbmigrate.commands.stopwatch import Stopwatch
from ddbmigrate.jobs.consent import Confirm
from ddbmigrate.jobs.load.job import load_source
from ddbmigrate.jobs.load.loading import Loaded, LoadOptions
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.options import Location, Options
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.results.load import LoadResult
from ddbmigrate.session import Session


@command
@reported
def load(
    source: object,
    target: Location | None = None,
    *,
    dry_run: bool = False,
    yes: bool = False,
    restart: bool = False,
    replay: bool = False,
    newest_first: bool = False,
    rate_limit: float | None = None,
    confirm: Confirm | None = None,
    **options: Unpack[Options],
) -> LoadResult:
    """Move the source's tables into the target. Calling it again continues, or does nothing.

    `confirm` is asked once before anything is written. Without it, only `yes` allows rows to be removed.
    `rate_limit` is in rows a second.
    """
    if rate_limit is not None and not rate_limit > 0:
        raise UsageError("the rate limit must be a positive number of rows a second")
    stopwatch = Stopwatch(options)
    with open_command(source, target, options) as session:
        consent = consent_in(session, yes, stopwatch.pausing(confirm))
        own = LoadOptions(consent, restart, replay, newest_first, rate_limit)
        result = load_source(session, own, _start_tracking, dry_run=dry_run)
    return replace(result, seconds=stopwatch.seconds)


def _start_tracking(session: Session, requests: Sequence[TableRequest]) -> Callable[[Sequence[Loaded]], None]:
    if not any(request.is_live for request in requests):
        return lambda _: None
    from ddbmigrate.jobs.sync.handover import start_tracking  # all of sync is slow to import

    return start_tracking(session, requests)
