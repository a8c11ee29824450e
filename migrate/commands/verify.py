"""`verify` compares source and target afresh, and mends what differs."""

from typing import Unpack

from ddbmigrate.commands.calling import command
from ddbmigrate.commands.opening import consent_in, open_command
from ddbmigrate.commands.reporting import reported
from ddbmigrate.commands.stopwatch import Stopwatch
from ddbmigrate.jobs.consent import Confirm
from ddbmigrate.jobs.verify.job import VerifyOptions, verify_tables
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.options import Location, Options
from ddbmigrate.results.verify import VerifyResult


@command
@reported
def verify(
    source: object,
    target: Location | None = None,
    *,
    quick: bool = False,
    repair: bool = False,
    rebuild_journal: bool = False,
    yes: bool = False,
    confirm: Confirm | None = None,
    **options: Unpack[Options],
) -> VerifyResult:
    """Compare every value, or with `quick` only the counts.

    `repair` reloads the partitions that differ. `rebuild_journal` records what the target holds, so that a
    load can continue, and changes no row.
    """
    stopwatch = Stopwatch(options)
    writes = repair or rebuild_journal
    if quick and writes:
        raise UsageError("a repair or a rebuild needs every value compared", remedy="Leave out --quick.")
    with open_command(source, target, options) as session:
        consent = consent_in(session, yes, stopwatch.pausing(confirm))
        scope, tables, notes = verify_tables(session, VerifyOptions(quick, repair, writes, consent))
        source, target = session.source_address, session.target.address
        equal = not any(table.differs for table in tables)
        return VerifyResult(scope, source, target, quick, equal, writes, stopwatch.seconds, tables, notes)
